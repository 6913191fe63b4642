"""Data that moves by itself: to nodes that return, join or take another's place."""

import os
import shutil
from pathlib import Path
from statistics import mean

import pytest

from cluster import KIB, MIB, end_process, noise, overwrite, wait_until
from comparison.load import Load

FILE_BYTES = 16 * MIB  # A chunk on each of its chains.


def fill(cluster, files=2):
    for number in range(files):
        (cluster.a / f"ballast-{number}").write_bytes(noise(FILE_BYTES, number))


def is_intact(cluster, files=2):
    return all(cluster.read(f"ballast-{n}") == noise(FILE_BYTES, n) for n in range(files))


def test_a_returning_node_is_sent_only_what_differs(cluster, a):
    fill(cluster)
    end_process(cluster.nodes()[0]["pid"])
    cluster.wait_until_down()
    expected = bytearray(noise(FILE_BYTES, 1))
    for offset in (0, 5 * MIB, 9 * MIB):
        overwrite(a / "ballast-1", b"changed", offset)
        expected[offset : offset + 7] = b"changed"
    cluster.up()
    wait_until(lambda: sum(cluster.counters("resynced_bytes")) >= 3 * MIB)
    assert sum(cluster.counters("resynced_bytes")) == 3 * MIB
    for _ in cluster.each_survivor():
        assert cluster.read("ballast-1") == expected


def test_a_dead_nodes_replicas_are_made_again_elsewhere_after_the_delay(new_cluster):
    cluster = new_cluster().up("--nodes", "4", "--replace-after", "2s")
    fill(cluster)
    first, *rest = cluster.nodes()
    end_process(first["pid"])
    wait_until(lambda: cluster.used_bytes() == [2 * FILE_BYTES] * 3)
    cluster.wait_until_healthy()
    for node in rest[:2]:
        end_process(node["pid"])
    assert is_intact(cluster)


def wipe(disk):
    shutil.rmtree(disk)


def damage_index(disk):
    for path in (disk / "index").iterdir():
        path.write_bytes(noise(path.stat().st_size))


@pytest.mark.parametrize("harm", [wipe, damage_index])
def test_a_disk_that_has_lost_its_contents_is_rebuilt_without_an_operator(new_cluster, harm):
    cluster = new_cluster().up("--replace-after", "2s")
    fill(cluster)
    victim, *rest = cluster.nodes()
    end_process(victim["pid"])
    harm(Path(victim["disks"][0]))
    cluster.up()
    wait_until(lambda: cluster.used_bytes() == [2 * FILE_BYTES] * 3)
    cluster.wait_until_healthy()
    for node in rest:
        end_process(node["pid"])
    assert is_intact(cluster)


def test_growing_from_three_nodes_to_five_under_load_levels_the_disks(cluster, a):
    def is_level():
        used = cluster.used_bytes()
        return all(abs(each - mean(used)) <= 0.15 * mean(used) for each in used)

    fill(cluster, 8)
    with Load(a) as load:
        cluster.up("--nodes", "5")
        wait_until(lambda: is_level() and cluster.is_settled())
        load.advance()
    assert len(cluster.used_bytes()) == 5
    assert is_intact(cluster, 8)
    cluster.check_replicas()


def test_draining_a_node_under_load_empties_it_and_loses_nothing(new_cluster):
    cluster = new_cluster().up("--nodes", "4")
    fill(cluster)
    wait_until(lambda: all(cluster.used_bytes()))
    leaver = cluster.nodes()[1]
    with Load(cluster.a) as load:
        cluster.run("node", "drain", str(leaver["id"]))
        wait_until(lambda: cluster.used_bytes()[1] == 0)
        end_process(leaver["pid"])
        cluster.run("node", "remove", str(leaver["id"]))
        load.advance()
    assert leaver["id"] not in [node["id"] for node in cluster.nodes()]
    cluster.wait_until_healthy()
    assert is_intact(cluster)
    cluster.check_replicas()


def test_racks_keep_replicas_apart_so_that_a_whole_rack_may_fail(hosted):
    cluster = hosted.start([["--rack", rack] for rack in "aabbcc"])
    fill(cluster, 4)
    racks = [cluster.storage[first : first + 2] for first in (0, 2, 4)]

    def used_by(rack):
        return sum(cluster.node_on(host)["disk_usage"][0]["used_bytes"] for host in rack)

    wait_until(lambda: [used_by(rack) for rack in racks] == [4 * FILE_BYTES] * 3)
    with Load(cluster.a) as load:
        for host in racks[0]:
            host.kill()
        cluster.wait_until_down(2)
        load.advance()
    for host in racks[1]:
        host.kill()
    assert is_intact(cluster, 4)


# The length that a file of three chunks is cut to, and where a byte is then written.
GAPS = [(100, 2 * MIB + 5 * KIB), (MIB, 2 * MIB), (0, 3 * MIB - 1), (MIB - 1, 2 * MIB)]


def make_gap(path, length, offset):
    """Gives what the file should then hold."""
    os.truncate(path, length)
    overwrite(path, b"!", offset)
    return noise(3 * MIB)[:length].ljust(offset, b"\0") + b"!"


def test_a_gap_left_by_a_truncate_is_zeros_on_every_replica_even_one_that_was_resyncing(hosted):
    cluster = hosted.start([["--resync-rate", "2M"]] * 3)
    victim = cluster.storage[2]
    moments = ("healthy", "away", "resyncing")
    for moment in moments:
        for number in range(len(GAPS)):
            (cluster.a / f"{moment}-{number}").write_bytes(noise(3 * MIB))
    expected = {}

    def make_gaps(moment):
        for number, gap in enumerate(GAPS):
            expected[f"{moment}-{number}"] = make_gap(cluster.a / f"{moment}-{number}", *gap)

    make_gaps("healthy")
    victim.kill()
    make_gaps("away")
    fill(cluster, 1)  # So that the resync has work to do.
    cluster.launch(victim)
    wait_until(lambda: sum(cluster.counters("resynced_bytes")))
    assert not cluster.status()["healthy"]
    make_gaps("resyncing")

    for _ in cluster.each_survivor():
        assert [name for name, data in expected.items() if cluster.read(name) != data] == []

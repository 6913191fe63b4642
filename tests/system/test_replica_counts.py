"""Directories with a count of replicas of their own."""

import errno
import shutil

import pytest

from cluster import MIB, end_process, noise, wait_until

# Chunks on so many chains that every node has some, even with one replica.
FILES = 3
FILE_BYTES = 16 * MIB


def make_folder(cluster, replicas):
    folder = cluster.a / str(replicas)
    folder.mkdir()
    cluster.run("layout", folder, "--replicas", str(replicas))
    return folder


def fill(folder, files=FILES):
    for number in range(files):
        (folder / str(number)).write_bytes(noise(FILE_BYTES, number))


def is_intact(cluster, folder, files=FILES):
    return all(cluster.read(f"{folder.name}/{n}") == noise(FILE_BYTES, n) for n in range(files))


def test_data_takes_the_space_and_survives_the_failures_that_its_count_says(new_cluster):
    cluster = new_cluster().up("--nodes", "4")
    assert b"REPLICAS" not in cluster.run("status").stdout
    assert "too few storage nodes" in cluster.error_of("layout", cluster.a, "--replicas", "5")

    folders = {}
    for replicas in (1, 2, 4):
        folders[replicas] = make_folder(cluster, replicas)
        fill(folders[replicas], 1)
        wait_until(lambda: sum(cluster.used_bytes()) == sum(folders) * FILE_BYTES)
    wait_until(lambda: cluster.status()["used_bytes"] == 3 * FILE_BYTES)
    tables = {
        t["replicas"]: (t["min_replicas"], t["used_bytes"]) for t in cluster.status()["tables"]
    }
    assert tables == {1: (1, FILE_BYTES), 2: (2, FILE_BYTES), 3: (2, 0), 4: (2, FILE_BYTES)}
    assert b"3 (default)" in cluster.run("status").stdout

    first, *others, last = cluster.nodes()
    assert "for 4 replicas" in cluster.error_of("node", "drain", str(last["id"]))
    wait_until(lambda: cluster.is_settled() and not any(cluster.counters("pending_chunks")))
    end_process(first["pid"])
    assert is_intact(cluster, folders[2], 1)
    for node in others:
        end_process(node["pid"])
    assert is_intact(cluster, folders[4], 1)


def test_a_drain_moves_single_replicas_and_an_empty_wide_table_lets_it(new_cluster):
    cluster = new_cluster().up("--nodes", "4")
    make_folder(cluster, 4)
    single = make_folder(cluster, 1)
    fill(single)
    wait_until(lambda: all(cluster.used_bytes()))
    leaver = cluster.nodes()[0]
    cluster.run("node", "drain", str(leaver["id"]))
    end_process(leaver["pid"])
    assert is_intact(cluster, single)
    cluster.wait_until_healthy()
    cluster.check_replicas()


def test_a_lost_single_replica_gives_errors_and_can_be_given_up(cluster):
    single = make_folder(cluster, 1)
    fill(single)
    victim = cluster.nodes()[0]
    end_process(victim["pid"])
    shutil.rmtree(victim["disks"][0])
    cluster.spawn("storage", "--disk", victim["disks"][0], "--listen", "127.0.0.1:0")
    wait_until(lambda: any("only copy" in note for note in cluster.status()["notes"]))
    assert "lost for good" in cluster.error_of("node", "abandon", str(victim["id"]))
    assert not cluster.status()["healthy"]

    (single / "new").write_bytes(noise(FILE_BYTES))
    cluster.run("node", "abandon", str(victim["id"]), "--force")
    cluster.wait_until_healthy()
    assert cluster.status()["recovery"]["lost_chains"] > 0

    fresh = cluster.mount("b") / single.name
    assert (fresh / "new").read_bytes() == noise(FILE_BYTES)
    with pytest.raises(OSError) as failure:
        for number in range(FILES):
            assert (fresh / str(number)).read_bytes() == noise(FILE_BYTES, number)
    assert failure.value.errno == errno.EIO
    found = cluster.run("fsck", check=False)
    assert found.returncode == 1
    assert f"/{single.name}/{number}".encode() in found.stdout

    for number in range(FILES):
        (single / str(number)).unlink()
    cluster.check_replicas()

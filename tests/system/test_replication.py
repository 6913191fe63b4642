"""Chains of real processes."""

import errno
import itertools
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster import KIB, MIB, SPATE, damage, end_process, noise, overwrite, wait_until
from comparison.load import read_direct


def test_reads_of_one_chunk_are_served_by_all_three_replicas(cluster, a):
    data = noise(MIB)
    (a / "file").write_bytes(data)
    for offset in range(0, MIB, 4 * KIB):
        assert read_direct(a / "file", 4 * KIB, offset) == data[offset : offset + 4 * KIB]
    wait_until(lambda: sum(cluster.counters("chunk_reads")) == 256)
    assert min(cluster.counters("chunk_reads")) > 40


def test_a_read_during_a_write_gives_a_committed_version(cluster, a, b):
    size = 64 * KIB
    (a / "file").write_bytes(bytes(size))
    acknowledged = 0

    def read_until_done():
        last = 0
        while acknowledged >= 0:
            floor = max(last, acknowledged)
            data = read_direct(b / "file", size)
            last = int.from_bytes(data[:4])
            assert data == data[:4] * (size // 4), "a mixture of two versions"
            assert last >= floor, "an older version than was already acknowledged or read"

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read_until_done) for _ in range(3)]
        try:
            while sum(cluster.counters("version_queries")) < 100:
                for _ in range(50):
                    overwrite(a / "file", (acknowledged + 1).to_bytes(4) * (size // 4))
                    acknowledged += 1
        finally:
            acknowledged = -1
        for reader in readers:
            reader.result()


def test_any_one_replica_is_enough_to_read_everything(cluster, a):
    data = noise(20 * MIB)
    (a / "file").write_bytes(data)
    for _ in cluster.each_survivor():
        assert cluster.read("file") == data


def test_reads_go_round_a_node_that_hangs(cluster, a):
    data = noise(20 * MIB)
    (a / "file").write_bytes(data)
    os.kill(cluster.nodes()[0]["pid"], signal.SIGSTOP)
    assert cluster.run("cat", "spate:///file").stdout == data
    wait_until(lambda: not cluster.status()["healthy"])


def test_a_damaged_block_is_read_from_another_replica_and_repaired(cluster, a):
    data = noise(16 * KIB)
    (a / "file").write_bytes(data)
    for node in cluster.nodes()[:2]:
        damage(node, data[4 * KIB : 5 * KIB])

    def read_and_count_repairs():
        for _ in range(10):
            assert read_direct(a / "file", 16 * KIB) == data
        return cluster.counters("repaired_chunks")

    wait_until(lambda: read_and_count_repairs() == [1, 1, 0])
    for _ in cluster.each_survivor():
        assert cluster.read("file") == data


def test_the_scrub_repairs_a_block_that_nobody_reads(new_cluster):
    cluster = new_cluster().up("--scrub-interval", "1s")
    data = noise(3 * MIB)
    (cluster.a / "file").write_bytes(data)
    damage(cluster.nodes()[1], data[2 * MIB : 2 * MIB + KIB])
    wait_until(lambda: cluster.counters("repaired_chunks") == [0, 1, 0])
    for _ in cluster.each_survivor():
        assert cluster.read("file") == data


def test_a_block_that_is_damaged_on_every_replica_is_an_error_and_spares_the_rest(cluster, a):
    data = noise(16 * KIB)
    (a / "file").write_bytes(data)
    for node in cluster.nodes():
        damage(node, data[4 * KIB : 5 * KIB])
    with pytest.raises(OSError) as failure:
        read_direct(a / "file", 16 * KIB)
    assert failure.value.errno == errno.EIO
    assert "checksum" in cluster.error_of("cat", "spate:///file")
    assert read_direct(a / "file", 4 * KIB, 8 * KIB) == data[8 * KIB : 12 * KIB]


@pytest.mark.parametrize("role", ["meta", "storage"])
def test_calls_wait_out_an_outage(cluster, a, b, role):
    (a / "old").write_bytes(noise(5 * MIB))
    victims = cluster.nodes(role)
    # Started now, because a child would inherit the open file and wait in closing it.
    up = [SPATE, "up", a, "--data", cluster.data, "--detach"]
    restart = subprocess.Popen(
        ["sh", "-c", 'read -r _ && exec "$@"', "sh", *up], stdin=subprocess.PIPE
    )
    with restart, open(b / "new", "wb", buffering=0) as new, ThreadPoolExecutor() as pool:
        for node in victims:
            end_process(node["pid"])
        new.write(noise(5 * MIB, 1))
        syncing = pool.submit(os.fsync, new.fileno())
        reading = pool.submit((b / "old").read_bytes)
        restart.communicate(b"now\n")
        syncing.result()
        assert reading.result() == noise(5 * MIB)
    assert (a / "new").read_bytes() == noise(5 * MIB, 1)


def test_past_the_deadline_calls_give_eio_and_later_ones_work(cluster, a):
    b = cluster.mount("b", "--deadline", "1s")
    (a / "old").write_bytes(b"old")
    (b / "cached").write_bytes(bytes(4 * KIB))
    for node in cluster.nodes():
        end_process(node["pid"])
    for call in [
        (b / "old").read_bytes,
        lambda: (b / "new").write_bytes(noise(40 * MIB)),
        lambda: overwrite(b / "cached", noise(4 * KIB)),
    ]:
        with pytest.raises(OSError) as failure:
            call()
        assert failure.value.errno == errno.EIO

    cluster.up()
    assert (a / "new").read_bytes() == b""
    assert (b / "cached").read_bytes() == bytes(4 * KIB)
    assert (b / "old").read_bytes() == b"old"
    (b / "new").write_bytes(b"kept")
    assert (a / "new").read_bytes() == b"kept"


def test_a_read_under_way_outlives_all_its_replicas_or_fails_cleanly_at_its_deadline(cluster, a):
    data = noise(96 * MIB)  # More than `cat` reads ahead.
    (a / "file").write_bytes(data)
    patient, hasty = (
        cluster.spawn("cat", "spate:///file", "--deadline", deadline, stdout=subprocess.PIPE)
        for deadline in ("120s", "2s")
    )
    assert patient.stdout.read(MIB) == hasty.stdout.read(MIB) == data[:MIB]
    for node in cluster.nodes():
        end_process(node["pid"])
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(patient.stdout.read)
        assert data[MIB:].startswith(hasty.stdout.read())
        assert hasty.wait() == 1
        cluster.wait_until_down(3)
        assert not rest.done()
        cluster.up()
        assert rest.result() == data[MIB:]
    assert patient.wait() == 0
    assert cluster.read("file") == data


def test_a_full_cluster_gives_enospc_and_works_again_after_a_removal(new_cluster):
    cluster = new_cluster().up("--capacity", "64M")
    (cluster.a / "kept").write_bytes(noise(8 * MIB))
    data = noise(100 * MIB)
    with pytest.raises(OSError) as failure:
        (cluster.a / "too big").write_bytes(data)
    assert failure.value.errno == errno.ENOSPC
    assert data.startswith(cluster.run("cat", "spate:///too big").stdout)

    wait_until(lambda: cluster.status()["used_bytes"] > 32 * MIB)
    (cluster.a / "too big").unlink()
    wait_until(lambda: cluster.status()["used_bytes"] == 8 * MIB)
    (cluster.a / "fits").write_bytes(data[: 32 * MIB])
    assert cluster.run("cat", "spate:///kept").stdout == noise(8 * MIB)


def test_one_disk_fills_and_then_all_and_removing_files_makes_room_again(hosted):
    cluster = hosted.start([["--capacity", size] for size in ("16M", "48M", "48M", "48M")])
    pids, names, kept = cluster.pids(), itertools.count(), []

    def write_one():
        path = cluster.a / str(next(names))
        try:
            path.write_bytes(noise(MIB, path.name))
        except OSError as error:
            assert error.errno == errno.ENOSPC
            path.unlink(missing_ok=True)
            return False
        kept.append(path)
        return True

    # The small disk fills first, and the others go on taking files until they are full too.
    wait_until(lambda: not write_one() and sorted(cluster.used_bytes())[1] > 32 * MIB)
    wait_until(lambda: not any(write_one() for _ in range(10)))
    assert all(cluster.read(path.name) == noise(MIB, path.name) for path in kept)

    while len(kept) > 4:
        kept.pop().unlink()
    wait_until(lambda: sum(cluster.used_bytes()) == 3 * 4 * MIB)
    assert all(write_one() for _ in range(8))
    assert all(cluster.read(path.name) == noise(MIB, path.name) for path in kept)
    assert cluster.pids() == pids


def test_a_node_that_joins_later_takes_a_share_of_new_files(cluster, a):
    (a / "before").write_bytes(noise(20 * MIB))
    cluster.up("--nodes", "5")
    wait_until(cluster.is_settled)
    for number in range(4):
        (a / f"after-{number}").write_bytes(noise(20 * MIB, number))
    wait_until(lambda: cluster.is_settled() and sum(cluster.used_bytes()) == 3 * 100 * MIB)
    assert [used > 20 * MIB for used in cluster.used_bytes()] == [True] * 5, "more than `before`"
    assert cluster.run("cat", "spate:///before").stdout == noise(20 * MIB)


def test_roles_started_by_hand_form_a_cluster_with_several_disks_a_node(new_cluster):
    cluster = new_cluster()
    key = cluster.folder / "key"
    key.write_text("a key that an operator chose\n")
    cluster.environment |= {"SPATE_CLUSTER": "127.0.0.1:7533", "SPATE_KEY_FILE": str(key)}
    for node, flags in enumerate([[], [], ["--no-io-uring"]]):
        disks = [cluster.folder / f"disk-{node}-{number}" for number in range(2)]
        cluster.spawn("storage", "--listen", "127.0.0.1:0", *flags, "--disk", *disks)
    cluster.spawn("meta", "--store", cluster.folder / "meta", "--listen", "127.0.0.1:7533")
    wait_until(lambda: cluster.run("status", check=False).returncode == 0)
    wait_until(lambda: cluster.status()["healthy"])

    mount = cluster.mount("b", "--io-threads", "3")
    (mount / "file").write_bytes(noise(40 * MIB + 1))
    assert (mount / "file").read_bytes() == noise(40 * MIB + 1)
    wait_until(lambda: cluster.status()["used_bytes"] == 40 * MIB + 4 * KIB)
    assert all(disk["used_bytes"] for node in cluster.nodes() for disk in node["disk_usage"])
    for process in reversed(cluster.children):
        process.terminate()
        assert process.wait() == 0

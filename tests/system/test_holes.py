"""Sparse files, the room under a quota, and many writers of one file."""

import ctypes
import errno
import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from test_c_api import WRITE, api, make  # noqa: F401

from cluster import KIB, MIB, end_process, noise, wait_until

BLOCK = 4 * KIB
PIB = 1 << 50
PUNCH_HOLE_AND_KEEP_SIZE = 3


def opened(path):
    return open(os.open(path, os.O_RDWR | os.O_CREAT), "r+b", buffering=0)


def punch(file, offset, size):
    libc = ctypes.CDLL(None, use_errno=True)
    bounds = ctypes.c_int64(offset), ctypes.c_int64(size)
    failed = libc.fallocate64(file.fileno(), PUNCH_HOLE_AND_KEEP_SIZE, *bounds)
    assert not failed, os.strerror(ctypes.get_errno())


def extents(file):
    found, end = [], 0
    while True:
        try:
            start = os.lseek(file.fileno(), end, os.SEEK_DATA)
        except OSError as error:
            assert error.errno == errno.ENXIO
            return found
        end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
        found.append((start, end))


def errno_of(action, *arguments):
    with pytest.raises(OSError) as raised:
        action(*arguments)
    return raised.value.errno


def test_a_full_cluster_punches_and_every_replica_returns_the_space(new_cluster):
    cluster = new_cluster().up("--capacity", "8M")
    data = bytearray(noise(8 * MIB))
    with opened(cluster.a / "file") as file:
        for offset in range(0, len(data), MIB):
            file.write(data[offset : offset + MIB])
            os.fsync(file.fileno())
        assert errno_of((cluster.a / "more").write_bytes, b"x") == errno.ENOSPC
        before = os.fstat(file.fileno())
        punch(file, 100, 6 * MIB)
        data[100 : 100 + 6 * MIB] = bytes(6 * MIB)
        after = os.fstat(file.fileno())
        assert extents(file) == [(0, BLOCK), (6 * MIB, 8 * MIB)]
    assert (after.st_size, after.st_blocks * 512) == (8 * MIB, 2 * MIB + BLOCK)
    assert after.st_mtime_ns > before.st_mtime_ns
    wait_until(lambda: cluster.used_bytes() == [2 * MIB + BLOCK] * 3)
    (cluster.a / "more").write_bytes(noise(2 * MIB))
    assert cluster.read("file") == data
    cluster.check_replicas()


def test_holes_punched_while_a_replica_is_away_take_no_space_on_it(cluster, a):
    data = bytearray(noise(4 * MIB))
    (a / "file").write_bytes(data)
    end_process(cluster.nodes()[0]["pid"])
    with opened(a / "file") as file:
        punch(file, MIB // 2, 2 * MIB)
    data[MIB // 2 : 5 * MIB // 2] = bytes(2 * MIB)
    cluster.up().wait_until_healthy()
    wait_until(lambda: cluster.used_bytes() == [2 * MIB] * 3)
    cluster.check_replicas()
    for node in cluster.nodes()[1:]:
        end_process(node["pid"])
    assert cluster.read("file") == data


def test_a_petabyte_of_holes_costs_nothing_to_seek_copy_or_punch(cluster, a, b):
    places = [5 * BLOCK, 1 << 40, PIB - BLOCK]
    with opened(a / "huge") as file:
        for place in places:
            os.pwrite(file.fileno(), b"x", place + 7)
        expected = [(place, min(place + BLOCK, PIB - BLOCK + 8)) for place in places]
        assert extents(file) == expected, "buffered writes count"
    subprocess.run(["cp", b / "huge", b / "copy"], check=True, timeout=60)
    with opened(a / "copy") as file:
        assert extents(file) == expected
        assert [os.pread(file.fileno(), 2, place + 6) for place in places] == [b"\0x"] * 3
        assert errno_of(os.lseek, file.fileno(), PIB, os.SEEK_HOLE) == errno.ENXIO
        punch(file, 0, PIB)
        assert (extents(file), os.fstat(file.fileno()).st_size) == ([], PIB - BLOCK + 8)
    wait_until(lambda: cluster.used_bytes() == [3 * BLOCK] * 3)


def test_random_writes_punches_and_growth_agree_with_a_model_on_both_mounts(cluster, a, b):
    cluster.run("layout", a, "--chunk-size=64K", "--stripe-width=3")
    choose, model = random.Random(1), bytearray()
    for step in range(40):
        with opened(choose.choice([a, b]) / "file") as file:
            for action in choose.choices(["write", "punch", "allocate"], [4, 4, 1], k=4):
                offset, size = choose.randrange(500 * KIB), choose.randrange(1, 150 * KIB)
                if action == "punch":
                    punch(file, offset, size)
                    model[offset : offset + size] = bytes(len(model[offset : offset + size]))
                    continue
                model += bytes(max(0, offset + size - len(model)))
                if action == "allocate":
                    os.posix_fallocate(file.fileno(), offset, size)
                else:
                    model[offset : offset + size] = noise(size, step)
                    os.pwrite(file.fileno(), noise(size, step), offset)
            assert os.pread(file.fileno(), MIB, 0) == model
            outside = bytearray(model)
            for start, end in extents(file):
                outside[start:end] = bytes(end - start)
            assert not any(outside), "data was called a hole"
    cluster.check_replicas()


def test_a_buffered_write_shows_at_once_in_the_space_and_the_time(a):
    with opened(a / "file") as file:
        os.utime(file.fileno(), (1, 1))
        os.pwrite(file.fileno(), bytes(BLOCK), MIB)
        seen = os.fstat(file.fileno())
    assert seen.st_blocks * 512 == BLOCK
    assert seen.st_mtime > 1


def test_open_files_share_the_room_under_a_quota_and_outlive_a_refusal(cluster, a):
    (a / "top").mkdir()
    cluster.run("quota", a / "top", "--bytes=1M")
    with opened(a / "top/one") as one, opened(a / "top/other") as other:
        one.write(noise(600 * KIB))
        other.write(noise(300 * KIB))
        assert errno_of(other.write, bytes(128 * KIB)) == errno.EDQUOT
        assert errno_of(os.posix_fallocate, one.fileno(), 0, MIB) == errno.EDQUOT
        other.write(noise(124 * KIB))
        assert errno_of(one.write, b"x") == errno.EDQUOT
        os.pwrite(one.fileno(), b"overwritten", 0)
        cluster.run("quota", a / "top", "--bytes=2M")
        one.write(b"x")
    assert cluster.read("top/one") == b"overwritten" + noise(600 * KIB)[11:] + b"x"


def test_a_quota_set_while_a_file_is_open_soon_stops_its_writer(cluster, a):
    (a / "top").mkdir()
    with opened(a / "top/file") as file:
        cluster.run("quota", a / "top", "--bytes=1K")
        with pytest.raises(OSError) as raised:
            for _ in range(3000):
                file.write(bytes(KIB))
                time.sleep(0.01)
        assert raised.value.errno == errno.EDQUOT


def test_forty_clients_share_one_chunk_while_each_sets_the_size(cluster, api):  # noqa: F811
    ranks, rounds, piece = 40, 3, 1237
    data = noise(ranks * rounds * piece)
    (cluster.a / "file").touch()

    def run_rank(rank):
        client = make(api.spate_connect, None)
        file = make(api.spate_open, client, b"/file", WRITE, 0)
        for turn in range(rounds):
            if turn == rank % rounds:
                assert api.spate_ftruncate(file, len(data)) == 0
            offset = (turn * ranks + rank) * piece
            assert api.spate_pwrite(file, data[offset : offset + piece], piece, offset) == piece
        assert api.spate_close(file) == 0
        assert api.spate_disconnect(client) == 0

    with ThreadPoolExecutor(ranks) as pool:
        list(pool.map(run_rank, range(ranks)))
    assert cluster.read("file") == data


@pytest.mark.parametrize("chunk_size", ["64K", "16M"])
def test_mounts_with_the_least_memory_write_disjoint_ranges_as_the_file_grows(cluster, chunk_size):
    cluster.run("layout", cluster.a, f"--chunk-size={chunk_size}")
    mounts = [cluster.mount(name, "--memory=16M") for name in "bc"]
    ranks, rounds, piece = 4, 5, MIB + 4321
    data = noise(ranks * rounds * piece)

    def run_rank(rank, file):
        for turn in range(rounds):
            offset = (turn * ranks + rank) * piece
            os.pwrite(file.fileno(), data[offset : offset + piece], offset)
            if turn == 1:
                os.posix_fallocate(file.fileno(), 0, offset + 1)
            if turn == 3:
                os.ftruncate(file.fileno(), len(data))

    with ExitStack() as stack, ThreadPoolExecutor(ranks) as pool:
        files = [stack.enter_context(opened(mounts[rank % 2] / "file")) for rank in range(ranks)]
        list(pool.map(run_rank, range(ranks), files))
    for mount in mounts:
        assert (mount / "file").read_bytes() == data

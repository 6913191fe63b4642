"""What reading through a mount costs in requests and in memory."""

import contextlib
import mmap
import os
import random
import resource
import signal
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sanitizers
from cluster import KIB, MIB, noise, stop_process, wait_until
from mount_calls import meta_requests_of


def peak_resident_bytes(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * KIB


def test_a_listing_fills_the_attribute_cache(cluster, a, b, tmp_path):
    for number in range(1000):
        (tmp_path / f"{number}").touch()
    cluster.run("cp", "-r", tmp_path, "spate:///folder")

    def list_and_then_look():
        assert [os.stat(path).st_size for path in list((b / "folder").iterdir())] == [0] * 1000

    # On a slow machine they can run out before they are used, so one good round is enough.
    wait_until(lambda: meta_requests_of(cluster, list_and_then_look) < 100)


def test_a_small_file_is_one_storage_read_until_it_changes(cluster, a, b):
    def read_in_steps():
        with open(b / "file", "rb", buffering=0) as file:
            return b"".join(iter(lambda: file.read(4 * KIB), b""))

    size = 300 * KIB
    for version in 1, 2:
        (a / "file").write_bytes(noise(size, version))
        for _ in range(5):
            assert read_in_steps() == noise(size, version)
    wait_until(lambda: sum(cluster.counters("chunk_read_bytes")) >= 2 * size)
    assert sum(cluster.counters("chunk_reads")) == 2


def test_a_directory_shows_the_time_of_a_create_alike_on_both_mounts(a, b):
    def describe(path):
        status = path.stat()
        return status.st_mode, status.st_nlink, status.st_mtime_ns, status.st_ctime_ns

    for number in range(20):
        (a / f"{number}").mkdir()
        (a / f"{number}" / "file").touch(exist_ok=False)
        assert describe(a / f"{number}") == describe(b / f"{number}")


def test_more_callers_than_threads_can_wait_for_meta_while_data_flows(cluster, a, b):
    (a / "file").write_bytes(noise(4 * KIB))
    meta = cluster.nodes("meta")[0]["pid"]
    with open(b / "file", "rb", buffering=0) as file, ThreadPoolExecutor(200) as pool:
        mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        stop_process(meta)
        try:
            looks = [pool.submit((b / f"absent-{n}").exists) for n in range(200)]
            wait_until(lambda: all(look.running() for look in looks))
            assert zlib.crc32(mapping) == zlib.crc32(noise(4 * KIB))
        finally:
            os.kill(meta, signal.SIGCONT)
        assert not any(look.result() for look in looks)
        mapping.close()


def test_threads_that_walk_their_own_regions_of_one_mapping_get_the_right_bytes(cluster, a, b):
    region = 8 * MIB
    data = noise(8 * region)
    (a / "model").write_bytes(data)
    starts = range(0, len(data), region)
    with (
        open(b / "model", "rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping,
        memoryview(mapping) as view,
        ThreadPoolExecutor(8) as pool,
    ):
        sums = list(pool.map(lambda at: zlib.crc32(view[at : at + region]), starts))
    assert sums == [zlib.crc32(data[at : at + region]) for at in starts]


def test_a_thousand_large_files_are_read_within_one_memory_budget(cluster, a):
    size, step = 64 * MIB, 128 * KIB

    def make(number):
        with open(a / f"{number % 8}" / f"{number}", "wb", buffering=0) as file:
            file.write(number.to_bytes(8))
            file.truncate(size)

    def read_start(number):
        start = b"".join(os.pread(files[number], step, at) for at in range(0, 6 * step, step))
        assert start == number.to_bytes(8) + bytes(len(start) - 8)

    def read_anywhere(seed):
        pick = random.Random(seed)
        assert os.pread(pick.choice(files), step, pick.randrange(8, size - step)) == bytes(step)

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    small = cluster.mount("small", "--memory=16M")
    before = peak_resident_bytes(cluster.mounts[small])
    for folder in range(8):
        (a / f"{folder}").mkdir()
    with ThreadPoolExecutor(32) as pool, contextlib.ExitStack() as stack:
        list(pool.map(make, range(1000)))
        paths = [small / f"{number % 8}" / f"{number}" for number in range(1000)]
        files = [stack.enter_context(open(path, "rb", buffering=0)).fileno() for path in paths]
        list(pool.map(read_start, range(1000)))
        list(pool.map(read_anywhere, range(1000)))
    # Unbounded, read-ahead alone would take over 1 GiB. The rest is for threads and tables.
    if not sanitizers.runtime():
        assert peak_resident_bytes(cluster.mounts[small]) - before < 16 * MIB + 48 * MIB

"""Clients' caches of sealed and linked data, alone and in groups."""

import fcntl
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster import KIB, MIB, noise, stop_process, wait_until

DATASET = {
    f"{n}": noise(size, n) for n, size in enumerate([0, 1, 5000, 9 * MIB + 7] + [300_000] * 40)
}
SIZE = sum(map(len, DATASET.values()))


def make_sealed(cluster, files=DATASET):
    (folder := cluster.a / "data").mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    cluster.run("seal", folder)


def cached_mount(cluster, name, *flags):
    return cluster.mount(name, "--cache-dir", cluster.folder / f"{name}-cache", *flags) / "data"


def blocks_of(cluster, name, file=None):
    """A seal's manifest has blocks too."""
    inode = f"{(cluster.a / 'data' / file).stat().st_ino:x}" if file else "*"
    return list(cluster.folder.glob(f"{name}-cache/*/*/*-{inode}-*"))


def read_all(folder):
    """Past the kernel's cache."""
    return {name: read_part(folder / name, 0, len(data) + 1) for name, data in DATASET.items()}


def read_part(path, offset, length):
    with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
        return os.pread(file.fileno(), length, offset)


def counted(cluster, name):
    return sum(peer[name] for peer in json.loads(cluster.run("peers", "--json").stdout)["peers"])


@pytest.mark.parametrize("origin", ["sealed", "linked"])
def test_four_members_fetch_a_dataset_once_and_outlive_one_another(linked, origin):
    cluster = linked.cluster
    if origin == "sealed":
        make_sealed(cluster)
    else:
        linked.link(DATASET)
    members = [cached_mount(cluster, f"m{n}", "--cache-group=job") for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert all(read == DATASET for read in pool.map(read_all, members))
    wait_until(lambda: counted(cluster, "peer_bytes") >= 2.5 * SIZE)
    wait_until(lambda: cluster.total("chunk_read_bytes") >= SIZE)
    assert cluster.total("chunk_read_bytes") <= 1.2 * SIZE
    assert linked.proxy.fetched_bytes() == (SIZE if origin == "linked" else 0)
    assert all(blocks_of(cluster, f"m{n}") for n in range(4))

    cluster.mounts[members[0].parent].kill()
    if origin == "sealed":
        stop_process(cluster.mounts[members[1].parent].pid)
    assert read_all(members[2]) == DATASET
    wait_until(lambda: counted(cluster, "peer_errors") > 0)


@pytest.mark.parametrize("reader", ["its own", "a peer's"])
def test_a_flipped_byte_or_a_failed_disk_is_only_a_miss_and_is_counted(cluster, reader):
    make_sealed(cluster)
    disk = cluster.folder / "keeper-cache"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "cache", disk], check=True)
    try:
        # Nearly every block falls to the larger.
        folder = cached_mount(cluster, "keeper", "--cache-group=job", "--cache-size=1024T")
        if reader == "a peer's":
            folder = cached_mount(cluster, "reader", "--cache-group=job", "--cache-size=16M")
        assert read_part(folder / "4", 0, 10) == DATASET["4"][:10]
        (block,) = blocks_of(cluster, "keeper", "4")
        damaged = bytearray(block.read_bytes())
        damaged[70_000] ^= 1
        block.write_bytes(damaged)
        assert read_part(folder / "4", 69_990, 20) == DATASET["4"][69_990:70_010]
        wait_until(lambda: counted(cluster, "damaged_blocks") == 1)

        subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
        assert read_all(folder) == DATASET
        wait_until(lambda: counted(cluster, "disk_errors") > 0)
        assert cluster.run("cat", "spate:///data/3", "--cache-dir", disk).stdout == DATASET["3"]
        assert "no cache" in cluster.error_of("warm", "spate:///data", "--cache-dir", disk)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_file_that_has_changed_between_seals_is_never_read_from_the_cache(cluster):
    cache = ("--cache-dir", cluster.folder / "c-cache")
    for data in (b"first", b"other"):
        make_sealed(cluster, {"file": data})
        assert cluster.run("cat", "spate:///data/file", *cache).stdout == data
        cluster.run("unseal", "spate:///data")
        with open(cluster.a / "data/file", "r+b") as file:
            file.write(b"dirty")
        assert cluster.run("cat", "spate:///data/file", *cache).stdout == b"dirty"
    assert len(blocks_of(cluster, "c", "file")) == 2
    assert all(path.stat().st_mode & 0o077 == 0 for path in cluster.folder.glob("c-cache/*"))


def test_sealed_trees_below_a_path_are_cached_and_a_locked_cache_is_only_a_miss(cluster):
    make_sealed(cluster, {"one": b"1", "two": b"2"})
    cache = ("--cache-dir", cluster.folder / "c-cache")
    assert b"warmed 2 files" in cluster.run("warm", "spate:///", *cache).stdout
    blocks = blocks_of(cluster, "c", "one") + blocks_of(cluster, "c", "two")
    assert len(blocks) == 2
    with open(blocks[0].parent.parent / "ledger") as ledger:
        fcntl.flock(ledger, fcntl.LOCK_EX)
        assert cluster.run("cat", "spate:///data/one", *cache).stdout == b"1"


def test_warming_fills_a_cache_which_then_needs_no_storage_and_keeps_its_bound(linked):
    cluster = linked.cluster
    linked.link(DATASET)
    folder = cluster.folder / "c-cache"
    linked.report("warm", "--cache-dir", folder)
    linked.tier("--release")
    linked.refuse_all()
    assert read_all(cached_mount(cluster, "c")) == DATASET

    linked.heal()
    shutil.rmtree(folder)
    cluster.environment |= {"SPATE_CACHE_DIR": str(folder), "SPATE_CACHE_SIZE": "16M"}
    with ThreadPoolExecutor(3) as pool:
        for done in pool.map(lambda _: cluster.run("warm", linked.folder), range(3)):
            assert b"only part of it is cached" in done.stderr
    del cluster.environment["SPATE_CACHE_SIZE"]
    assert b"--cache-size is 16" in cluster.run("warm", linked.folder).stderr
    used = sum(path.stat().st_blocks * 512 for path in blocks_of(cluster, "c"))
    assert 8 * MIB < used <= 16 * MIB + 4 * KIB
    assert "needs a folder" in cluster.error_of(
        "cat", "spate:///data/1", "--cache-group=job", status=2, wrapper=["env", "SPATE_CACHE_DIR="]
    )

"""A KV cache while nodes die, stall, join, fill up and are damaged."""

import errno
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest

import spatefs
from cluster import KIB, MIB, end_process, noise, wait_until

ITEMS = {b"key %d" % number: noise(200 * KIB + number, number) for number in range(90)}


def filled(**settings):
    cache = spatefs.KVCache("cache", "1GiB", **settings)
    assert all(cache.put_many(ITEMS))
    return cache


def count_hits(cache, items=ITEMS):
    found = cache.get_many(items)
    assert all(value in (None, wanted) for value, wanted in zip(found, items.values(), strict=True))
    return len(found) - found.count(None)


def cache_folder(node):
    return Path(node["disks"][0], "cache")


def entries_on(cluster, position):
    wait_until(lambda: sum(cluster.counters("kvcache_entries")) == len(ITEMS))
    return cluster.counters("kvcache_entries")[position]


@pytest.mark.parametrize("replicas", [1, 2])
def test_killing_a_node_during_gets_costs_only_its_own_entries(cluster, replicas):
    cache = filled(replicas=replicas)
    lost = entries_on(cluster, 0) if replicas == 1 else 0
    hits = [count_hits(cache)]
    killer = threading.Thread(target=end_process, args=[cluster.nodes()[0]["pid"]])
    killer.start()
    while killer.is_alive() or cluster.nodes()[0]["state"] == "up":
        hits += [count_hits(cache) for _ in range(5)]
    assert (hits[0], min(hits), hits[-1]) == (len(ITEMS), len(ITEMS) - lost, len(ITEMS) - lost)
    assert cache.stats()["unreachable_disks"] == 1
    assert 0 < cache.put_many(ITEMS).count(False) < len(ITEMS)

    cluster.up()
    wait_until(lambda: count_hits(cache) == len(ITEMS))


def test_a_frozen_node_is_a_miss_and_a_delete_that_cannot_reach_it_says_so(cluster):
    cache = filled(timeout=0.5)
    lost, pid = entries_on(cluster, 0), cluster.nodes()[0]["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: count_hits(cache) == len(ITEMS) - lost)
        with pytest.raises(OSError, match="may remain") as raised:
            cache.delete(ITEMS)
        assert raised.value.errno == errno.EIO
    finally:
        os.kill(pid, signal.SIGCONT)


def test_entries_and_deletes_survive_the_death_of_every_process(cluster):
    cache = filled(ttl=3600)
    assert cache.delete(list(ITEMS)[:10]) == 10
    for pid in cluster.pids():
        end_process(pid)
    assert count_hits(cache) == 0
    cluster.up()
    wait_until(lambda: count_hits(cache) == len(ITEMS) - 10)
    assert cache.stats()["ttl_s"] == 3600


def test_a_key_that_moves_to_a_new_node_and_back_never_shows_its_old_value(cluster):
    cache = filled()
    cluster.up("--nodes", "4")
    wait_until(lambda: cache.stats()["disks"] == 4)
    wait_until(lambda: len(ITEMS) / 2 < count_hits(cache) < len(ITEMS))
    newer = {key: value[::-1] for key, value in ITEMS.items()}
    wait_until(lambda: all(cache.put_many(newer)))
    assert count_hits(cache, newer) == len(ITEMS)

    moved = entries_on(cluster, 3)
    cluster.run("node", "drain", str(cluster.nodes()[3]["id"]))
    wait_until(lambda: cache.stats()["disks"] == 3)
    wait_until(lambda: count_hits(cache, newer) == len(ITEMS) - moved)


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_flipped_bit_is_never_returned_and_its_entry_is_removed(cluster, replicas):
    cache = filled(replicas=replicas)
    with open(cache_folder(cluster.nodes()[0]) / "data-0000", "r+b", buffering=0) as file:
        stored = file.read()
        place = max(stored.find(value[:64]) for value in ITEMS.values())
        os.pwrite(file.fileno(), bytes([stored[place] ^ 1]), place)
        os.fsync(file.fileno())
    survivors = len(ITEMS) - (replicas == 1)
    while not cache.stats()["damaged"]:
        assert count_hits(cache) == survivors
    assert cache.stats()["entries"] == replicas * len(ITEMS) - 1


@pytest.mark.parametrize("victim", ["index/CURRENT", "index/spate-index", "data-0000"])
def test_a_node_whose_cache_is_damaged_keeps_its_files_and_caches_anew(cluster, victim):
    cache = filled()
    (cluster.a / "file").write_bytes(b"kept")
    lost, node = entries_on(cluster, 0), cluster.nodes()[0]
    end_process(node["pid"])
    (cache_folder(node) / victim).unlink()
    cluster.up()
    wait_until(lambda: cache.stats()["unreachable_disks"] == 0)
    assert count_hits(cache) == len(ITEMS) - lost
    wait_until(lambda: all(cache.put_many(ITEMS)))
    assert count_hits(cache) == len(ITEMS)
    assert not list(Path(node["disks"][0]).glob("damaged-*")) and cluster.read("file") == b"kept"


def flood(cache, total_bytes):
    value = noise(MIB)
    for batch in range(total_bytes // (16 * MIB)):
        cache.put_many({b"%d %d" % (batch, number): value for number in range(16)})
    return cache.stats()["used_bytes"]


def open_cache(cluster):
    place = cluster.environment["SPATE_CLUSTER"], cluster.environment["SPATE_KEY_FILE"]
    return spatefs.KVCache("greedy", "1TiB", timeout=30, client=spatefs.Client(*place))


def test_a_cache_gives_the_disks_capacity_back_to_files(new_cluster):
    cluster = new_cluster().up("--capacity", "100M")
    cache = open_cache(cluster)
    assert 250 * MIB < flood(cache, 400 * MIB) <= 300 * MIB
    (cluster.a / "file").write_bytes(noise(80 * MIB))
    wait_until(lambda: 0 < cache.stats()["used_bytes"] <= 60 * MIB)


def test_a_cache_that_fills_the_host_does_not_crowd_out_files(new_cluster):
    cluster = new_cluster()
    cluster.data.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1500m", "none", cluster.data], check=True)
    try:
        cluster.up("--nodes", "1", "--replicas", "1")
        room_bytes = os.statvfs(cluster.data).f_bavail * os.statvfs(cluster.data).f_frsize
        cache = open_cache(cluster)
        assert flood(cache, room_bytes) > room_bytes / 2
        block = noise(MIB)
        with open(cluster.a / "file", "wb") as file:
            for _ in range((room_bytes - 300 * MIB) // MIB):
                file.write(block)
        assert cache.stats()["used_bytes"] < 100 * MIB

        (cluster.a / "file").unlink()
        wait_until(lambda: flood(cache, 256 * MIB) >= 256 * MIB)
        cache.drop()
        data = cache_folder(cluster.nodes()[0]) / "data-0000"
        wait_until(lambda: data.stat().st_blocks == 0)
    finally:
        cluster.close()
        subprocess.run(["umount", "--lazy", cluster.data], check=True)

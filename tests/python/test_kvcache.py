"""spatefs.KVCache, page keys and `spate kvcache`, on a healthy cluster."""

import datetime
import hashlib
import json
import math
import multiprocessing
import pickle
import struct
import threading
import uuid

import numpy as np
import pytest
import torch

import spatefs
from cluster import KIB, MIB, noise, wait_until

SCOPE = {"model": "org/model@1", "dtype": "float16", "page_size": 4}


@pytest.fixture
def cache(shared_cluster):
    with spatefs.KVCache(f"test-{uuid.uuid4().hex}", "512MiB") as opened:
        yield opened
        if any(each["name"] == opened.name for each in listed(shared_cluster)):
            opened.drop()


def listed(cluster):
    return json.loads(cluster.run("kvcache", "list", "--json").stdout)["caches"]


def keys_of(count):
    return [b"key %d" % number for number in range(count)]


def test_values_of_every_size_come_back_in_order_with_none_for_a_miss(cache):
    sizes = [1, 4 * KIB, 4 * KIB + 1, 128 * KIB + 1, 2 * MIB, 5 * MIB + 3, cache.MAX_VALUE_BYTES]
    items = {b"%d" % size: noise(size, size) for size in sizes}
    assert cache.put_many(items) == [True] * len(items)
    assert cache.get_many([b"absent", *items, b"1"]) == [None, *items.values(), items[b"1"]]
    assert cache.sizes([*items, b"absent"]) == [*sizes, None]
    assert (cache.put_many({}), cache.get_many([]), cache.match_prefix([])) == ([], [], 0)


def test_a_batch_may_be_larger_than_any_request(cache):
    items = {key: noise(100 + number % 5000, number) for number, key in enumerate(keys_of(9000))}
    assert all(cache.put_many(items))
    assert cache.get_many(items) == list(items.values())
    assert cache.match_prefix(items) == cache.delete(items) == len(items)


def test_tensors_and_arrays_are_put_and_filled_in_place(cache):
    tensor, array = torch.randn(300, 70).bfloat16(), np.arange(999.0)
    cache.put_many({b"tensor": tensor, b"array": array})
    into = [torch.zeros_like(tensor), np.zeros(2000), bytearray(9)]
    assert cache.get_many([b"tensor", b"array", b"absent"], into) == [42000, 7992, None]
    assert torch.equal(into[0], tensor) and (into[1][:999] == array).all()
    with pytest.raises(ValueError, match="value 0 has 7992 bytes, and its buffer 9"):
        cache.get_many([b"array"], into[2:])


def test_a_prefix_ends_at_its_first_miss(cache):
    keys = keys_of(50)
    cache.put_many(dict.fromkeys(keys, b"page"))
    assert cache.delete([keys[20], b"absent"]) == 1
    assert (cache.match_prefix(keys), cache.match_prefix(keys[20:])) == (20, 0)


def test_gets_and_puts_make_no_metadata_request(cache, shared_cluster):
    before = shared_cluster.status()["counters"]["meta_requests"]
    for key in keys_of(50):
        cache.put_many({key: key})
        assert cache.get_many([key]) == [key]
    assert shared_cluster.status()["counters"]["meta_requests"] == before


def test_pages_stored_under_one_dtype_miss_under_another(cache):
    tokens = list(range(18))
    stored = spatefs.page_keys(tokens, **SCOPE)
    assert all(cache.put_many(dict.fromkeys(stored, b"state")))
    for same in (torch.float16, np.float16, np.dtype("float16")):
        keys = spatefs.page_keys(torch.tensor(tokens), **SCOPE | {"dtype": same})
        assert cache.match_prefix(keys) == 4
    others = [{"dtype": "bfloat16"}, {"dtype": torch.float32}, {"model": "org/model@2"}]
    others += [{"page_size": 2}, {"world_size": 2}, {"rank": 1, "world_size": 2}, {"salt": "a"}]
    for other in others:
        keys = spatefs.page_keys(tokens, **SCOPE | other)
        assert cache.match_prefix(keys) == 0 and cache.get_many(keys) == [None] * len(keys)


def test_page_keys_are_the_documented_chain():
    texts = [b"spate page keys 1", b"org/model@1", b"float16", b""]
    scope = b"".join(struct.pack("<Q", len(text)) + text for text in texts)
    chain = [hashlib.sha256(scope + struct.pack("<3Q", 4, 0, 1)).digest()]
    for page in ([7, 8, 9, -1], [1, 2, 3, 1 << 40]):
        chain.append(hashlib.sha256(chain[-1] + struct.pack("<4q", *page)).digest())
    assert spatefs.page_keys([7, 8, 9, -1, 1, 2, 3, 1 << 40, 5], **SCOPE) == chain[1:]


@pytest.mark.parametrize(
    ("tokens", "change", "error"),
    [
        ("text", {}, "token ids"),
        ([1.5], {}, "float"),
        ([1 << 63], {}, "64 bits"),
        (torch.zeros(1, 4), {}, "one sequence"),
        ([1], {"page_size": 0}, "at least one token"),
        ([1], {"rank": 1}, "no rank 1"),
        ([1], {"model": ""}, "a model"),
        ([1], {"dtype": None}, "dtype must be"),
    ],
)
def test_page_keys_refuse_what_they_cannot_name(tokens, change, error):
    with pytest.raises((TypeError, ValueError), match=error):
        spatefs.page_keys(tokens, **SCOPE | change)


@pytest.mark.parametrize(
    ("item", "error"),
    [
        ({"text": b"v"}, "key 1 is str"),
        ({b"": b"v"}, "key 1 has 0 bytes"),
        ({b"k" * 4097: b"v"}, "key 1 has 4097 bytes"),
        ({b"k": b""}, "value 1 has 0 bytes"),
        ({b"k": np.zeros(64 * MIB + 1, np.uint8)}, "value 1 has 67108865 bytes"),
        ({b"k": torch.zeros(4, 4).t()}, "not contiguous"),
    ],
)
def test_a_bad_item_stops_the_whole_put(cache, item, error):
    with pytest.raises((TypeError, ValueError), match=error):
        cache.put_many({b"good": b"v"} | item)
    assert cache.sizes([b"good"]) == [None]


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"name": "a b"}, "name is 1 to 128"),
        ({"capacity": 0}, "out of range"),
        ({"capacity": 1000}, "from 1 MiB"),
        ({"capacity": "lots"}, "lots"),
        ({"ttl": math.nan}, "above zero"),
        ({"ttl": 1e12}, "ten years"),
        ({"replicas": 4}, "too few storage nodes"),
        ({"timeout": 0.001}, "timeout is from"),
        ({"create": False}, "no cache named refused"),
    ],
)
def test_bad_settings_make_no_cache(shared_cluster, settings, error):
    with pytest.raises((ValueError, FileNotFoundError), match=error):
        spatefs.KVCache(**{"name": "refused"} | settings)
    assert "refused" not in [each["name"] for each in listed(shared_cluster)]


def test_values_expire_and_a_ttl_can_be_lifted(cache):
    cache.put_many({b"brief": b"v"})
    spatefs.KVCache(cache.name, ttl=datetime.timedelta(milliseconds=300)).close()
    wait_until(lambda: cache.stats()["expirations"] == 1)
    assert cache.get_many([b"brief"]) == [None]
    stats = spatefs.KVCache(cache.name, ttl=math.inf).stats()
    assert (stats["ttl_s"], stats["capacity_bytes"]) == (None, 512 * MIB)


def test_eviction_holds_the_capacity_and_spares_what_is_in_use(shared_cluster):
    with spatefs.KVCache("small", "24MiB") as cache:
        cache.put_many({b"in use": b"v"})
        for batch in range(24):
            assert all(cache.put_many({b"%d %d" % (batch, n): noise(64 * KIB) for n in range(64)}))
            assert cache.get_many([b"in use"]) == [b"v"]
        assert 0.9 * 24 * MIB < cache.stats()["used_bytes"] <= 24 * MIB
        assert cache.sizes([b"0 0", b"23 63"]) == [None, 64 * KIB]
        cache.drop()


def test_a_value_that_is_being_replaced_is_never_a_mixture(cache):
    versions = [noise(size, size) for size in (3 * MIB, 5 * MIB, 5 * MIB + 1, 100)]
    cache.put_many({b"k": versions[0]})
    writer = threading.Thread(target=lambda: [cache.put_many({b"k": v}) for v in versions * 20])
    writer.start()
    seen = set()
    while writer.is_alive():
        seen.update(cache.get_many([b"k"]))
    assert seen <= {None, *versions} and len(seen - {None}) > 1


def fetch(cache, key):
    return cache.get_many([key])[0]


def test_a_handle_works_after_fork_and_pickle_and_changes_no_setting(cache):
    cache.put_many({b"k": b"v"})
    pickled = pickle.dumps(cache)
    spatefs.KVCache(cache.name, "100MiB").close()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: cache.put_many({b"child": fetch(cache, b"k")})
    )
    child.start()
    child.join()
    copy = pickle.loads(pickled)
    assert (fetch(copy, b"child"), copy.stats()["capacity_bytes"]) == (b"v", 100 * MIB)
    copy.close()
    with pytest.raises(ValueError, match="closed"):
        fetch(copy, b"k")


def test_a_dropped_cache_misses_until_its_name_is_used_again(cache, shared_cluster):
    cache.put_many({b"k": b"old"})
    shared_cluster.run("kvcache", "drop", cache.name)
    wait_until(lambda: fetch(cache, b"k") is None and cache.put_many({b"k": b"v"}) == [False])
    assert "no cache named" in shared_cluster.error_of("kvcache", "stats", cache.name)
    with spatefs.KVCache(cache.name) as successor:
        assert successor.put_many({b"new": b"v"}) == [True]
    wait_until(lambda: cache.get_many([b"k", b"new"]) == [None, b"v"])


def test_the_command_shows_what_every_client_has_counted(cache, shared_cluster):
    keys = keys_of(4)
    cache.put_many(dict.fromkeys(keys[:3], b"12345"))
    with spatefs.KVCache(cache.name) as other:
        other.get_many(keys)
        other.match_prefix(keys)
    shown = json.loads(shared_cluster.run("kvcache", "stats", cache.name, "--json").stdout)
    expected = {"entries": 3, "used_bytes": 12 * KIB, "hits": 3, "misses": 1, "hit_rate": 0.75}
    expected |= {"hit_bytes": 15, "prefix_keys": 4, "prefix_hits": 3, "unreachable_disks": 0}
    assert shown.items() >= expected.items()
    assert (shown["prefix_lengths"]["p50"], shown["get_latency_us"]["count"]) == (3, 1)
    assert cache.stats().keys() == shown.keys() | {"ttl_s"}
    assert b"75.0%" in shared_cluster.run("kvcache", "stats", cache.name).stdout
    assert f"75.0%  {cache.name}".encode() in shared_cluster.run("kvcache", "list").stdout
    wait_until(lambda: sum(shared_cluster.counters("kvcache_hits")) >= 3)
    for words in (["stats"], ["list", "a"], ["purge"]):
        assert shared_cluster.error_of("kvcache", *words, status=2)


def test_a_token_opens_the_caches_that_it_names_and_no_other(shared_cluster, cache, tmp_path):
    cache.put_many({b"key": b"value"})
    words = ["token", "create", "--user", "0", "--cache", cache.name, "--read-only"]
    (tmp_path / "token").write_bytes(shared_cluster.run(*words).stdout)
    with spatefs.Client(key_file=tmp_path / "token", transport="tls") as client:
        with spatefs.KVCache(cache.name, "512MiB", client=client) as reader:
            assert reader.get_many([b"key", b"other"]) == [b"value", None]
            with pytest.raises(OSError, match="read-only"):
                reader.delete([b"key"])
        with pytest.raises(PermissionError, match="does not cover"):
            spatefs.KVCache("another", "1MiB", client=client)

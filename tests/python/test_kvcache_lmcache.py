"""The L2 adapter, loaded by LMCache's own storage manager from its own command line."""

import contextlib
import json
import select
import uuid

import pytest
import torch
from lmcache.v1.distributed.api import (
    GroupedObjectKeys,
    MemoryLayoutDesc,
    ObjectKey,
    PrefetchTaskSpec,
)
from lmcache.v1.distributed.config import parse_args
from lmcache.v1.distributed.storage_manager import StorageManager, l1_owners_of

import spatefs
from cluster import wait_until
from spatefs.lmcache import SpateL2Adapter


def layout_of(*shapes, dtype=torch.bfloat16):
    return MemoryLayoutDesc([torch.Size(shape) for shape in shapes], [dtype] * len(shapes))


LAYOUT = layout_of((2, 4, 256, 64))


def keys_of(count, **changes):
    fields = {"model_name": "org/model", "kv_rank": ObjectKey.ComputeKVRank(2, 0, 2, 0)} | changes
    return [ObjectKey(chunk_hash=bytes([number]) * 32, **fields) for number in range(count)]


def contents(memory):
    return memory.raw_tensor[: memory.get_size()]


class Server:
    """What `lmcache server` keeps chunks with."""

    def __init__(self, options, l1_gib=0.03, **settings):
        plugin = {
            "type": "plugin",
            "module_path": "spatefs.lmcache",
            "class_name": "SpateL2Adapter",
        }
        words = [f"--l1-size-gb={l1_gib}", "--no-l1-use-lazy", "--eviction-policy=LRU"]
        words += ["--l2-adapter", json.dumps(plugin | settings | {"adapter_params": options})]
        config = parse_args(words)
        # By default it is named after the process, which these servers share.
        config.l1_manager_config.memory_config.shm_name = ""
        self.manager = StorageManager(config)
        ((_, self.adapter),) = self.manager.l2_adapters()

    def close(self):
        self.manager.close()

    def write(self, keys, layout=LAYOUT):
        """Returns what was written, once LMCache's store controller is done with it."""
        objects = self.manager.reserve_write(keys, layout)
        written = [contents(objects[key]).random_().clone() for key in keys]
        ended, pop = [], self.adapter.pop_completed_store_tasks

        def recording():
            ended.extend((results := pop()).values())
            return results

        self.adapter.pop_completed_store_tasks = recording
        self.manager.finish_write(keys, l1_owners_of(objects))
        wait_until(lambda: ended)
        self.adapter.pop_completed_store_tasks = pop
        (self.last_store,) = ended
        return written

    def read(self, keys, layout=LAYOUT):
        """The chunks of the prefix that LMCache loads."""
        row = GroupedObjectKeys(keys, keys[0].object_group_id, layout)
        handle = self.manager.submit_prefetch_task(PrefetchTaskSpec([row]))
        assert self.manager.wait_prefetch_status(handle, 60)
        result = self.manager.query_prefetch_status(handle)
        assert result.l1_hit_count == 0
        hits = result.hit_cells[0].gather(keys)
        if not hits:
            return []
        with self.manager.read_prefetched_results(hits, result.l1_owners) as objects:
            found = [contents(each).clone() for each in objects]
        self.manager.finish_read_prefetched(hits, l1_owners=result.l1_owners)
        return found


@pytest.fixture
def start():
    """Starts servers that share a new cache."""
    defaults = {"name": f"lmcache-{uuid.uuid4().hex}", "capacity": "512MiB"}
    with contextlib.ExitStack() as stack:
        yield lambda options=None, **settings: stack.enter_context(
            contextlib.closing(Server(defaults | (options or {}), **settings))
        )


def assert_same(found, written):
    assert len(found) == len(written)
    assert all(map(torch.equal, found, written))


@pytest.mark.parametrize("layout", [LAYOUT, layout_of((4, 256, 72), (1, 256, 33))])
def test_another_server_loads_the_chunks_that_one_stored(shared_cluster, start, layout):
    first = start()
    written = first.write(keys_of(5), layout)
    assert first.last_store.bytes_transferred() == sum(map(len, written))
    assert first.adapter.get_usage().total_bytes_used == sum(map(len, written))
    assert_same(start().read(keys_of(7), layout), written)


def test_a_chunk_larger_than_a_value_is_loaded_whole(shared_cluster, start):
    layout = layout_of((2, 65, 256, 1024))
    written = start(l1_gib=0.1).write(keys_of(1), layout)
    assert len(written[0]) > spatefs.KVCache.MAX_VALUE_BYTES
    assert_same(start(l1_gib=0.1).read(keys_of(1), layout), written)


def test_another_dtype_shape_model_rank_group_or_salt_is_a_miss(shared_cluster, start):
    written = start().write(keys_of(2))
    other = start()
    assert other.read(keys_of(2), layout_of((2, 4, 256, 64), dtype=torch.float16)) == []
    assert other.read(keys_of(2), layout_of((2, 2, 256, 128))) == []
    for change in [
        {"model_name": "org/other"},
        {"kv_rank": ObjectKey.ComputeKVRank(2, 1, 2, 1)},
        {"kv_rank": ObjectKey.ComputeKVRank(4, 0, 4, 0)},
        {"object_group_id": 1},
        {"cache_salt": "tenant"},
    ]:
        assert other.read(keys_of(2, **change)) == []
    assert start({"salt": "revision 2"}).read(keys_of(2)) == []
    assert_same(other.read(keys_of(2)), written)


def test_chunks_that_are_there_are_not_written_again(shared_cluster, start):
    old = start().write(keys_of(2))
    second = start()
    new = second.write(keys_of(3))
    assert second.last_store.bytes_transferred() == len(new[2])
    assert_same(start().read(keys_of(3)), [*old, new[2]])


def test_a_chunk_deleted_between_lookup_and_load_ends_the_prefix(shared_cluster, start):
    first, second, keys = start(), start(), keys_of(4)
    written = first.write(keys)
    load = second.adapter.submit_load_task

    def delete_and_load(wanted, objects):
        assert wanted == keys
        first.adapter.delete([keys[2]])
        return load(wanted, objects)

    second.adapter.submit_load_task = delete_and_load
    assert_same(second.read(keys), written[:2])
    assert first.adapter.get_usage().total_bytes_used == 3 * len(written[0])


def test_a_task_that_raises_still_ends_and_its_result_is_given_once(shared_cluster, caplog):
    with contextlib.closing(SpateL2Adapter({"name": "lmcache", "capacity": "1MiB"})) as adapter:
        task = adapter.submit_lookup_and_lock_task(keys_of(3), {})
        assert select.select([adapter.get_lookup_and_lock_event_fd()], [], [], 60)[0]
        result = adapter.query_lookup_and_lock_result(task)
        assert (len(result), result.popcount()) == (3, 0)
        assert adapter.query_lookup_and_lock_result(task) is None
    assert "An LMCache lookup failed" in caplog.text


def test_an_outage_is_a_miss_even_at_the_start_and_hits_return_after_it(cluster, start):
    early = start({"timeout": 0.5})
    early.write(keys_of(1))
    assert early.last_store.is_successful()
    cluster.down()
    late = start({"timeout": 0.5})
    assert not late.adapter.report_status()["is_open"]
    for server in (early, late):
        assert server.read(keys_of(2, cache_salt="unseen")) == []
        server.write(keys_of(1, cache_salt="lost"))
        assert not server.last_store.is_successful()
        server.adapter.delete(keys_of(1, cache_salt="lost"))

    cluster.up()
    wait_until(lambda: late.adapter.report_status()["is_open"])
    cluster.wait_until_healthy()
    written = start().write(keys_of(2, cache_salt="after"))
    for server in (early, late):
        assert_same(server.read(keys_of(2, cache_salt="after")), written)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "need 'name'"),
        ({"name": "a", "capcity": 1}, "'capcity' is not a SpateFS option"),
        ({"name": "a", "ttl": "1h"}, "'ttl' must be int or float"),
        ({"name": "a", "capacity": "plenty"}, "plenty"),
        ({"name": "a", "key_file": "/no/such/key"}, "/no/such/key"),
    ],
)
def test_bad_options_stop_the_start(shared_cluster, options, message):
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        SpateL2Adapter(options)

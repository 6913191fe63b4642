"""The HiCache backend, loaded and driven by SGLang's own cache controller, with its own pools."""

import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch._dynamo  # These two look for Triton, and must not find the stand-in below.
import torch.utils.flop_counter
from sglang._platform_stubs import install_platform_stubs

import spatefs
from cluster import wait_until

# SGLang defines its GPU kernels as it is imported. For a Mac it has a stand-in for their compiler.
with (
    mock.patch("sys.platform", "darwin"),
    mock.patch("platform.machine", return_value="arm64"),
    mock.patch("torch.backends.mps.is_available", return_value=True),
    mock.patch("sglang._platform_stubs._patch_non_blocking"),
):
    install_platform_stubs()

from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.base_prefix_cache import CacheRequestHandle
from sglang.srt.mem_cache.device_pool_info import MambaStateBufferInfo
from sglang.srt.mem_cache.hicache_storage import (
    HiCacheStorageConfig,
    PoolHitPolicy,
    PoolName,
    PoolTransfer,
)
from sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller import HybridCacheController
from sglang.srt.mem_cache.hybrid_cache.hybrid_pool_assembler import build_kv_host_pool
from sglang.srt.mem_cache.memory_pool import (
    MHATokenToKVPool,
    MHATokenToKVPoolMXFP8,
    MLATokenToKVPool,
)
from sglang.srt.mem_cache.memory_pool_host import DeepSeekV4PagedHostPool, LogicalHostPool
from sglang.srt.mem_cache.pool_host.base import host_memory_budget_scope
from sglang.srt.mem_cache.pool_host.group import HostPoolGroup, PoolEntry
from sglang.srt.mem_cache.pool_host.mamba import MambaPoolHost
from sglang.srt.mem_cache.utils import get_storage_hash_str
from sglang.srt.runtime_context import get_context, get_parallel

from spatefs.sglang import SpateHiCache

PAGE = 128  # What MXFP8 needs.
TOKENS = list(range(5 * PAGE))
DEVICE = {"size": 16 * PAGE, "page_size": PAGE, "device": "cpu", "enable_memory_saver": False}
PLUGIN = {"backend_name": "spatefs", "module_path": "spatefs.sglang", "class_name": "SpateHiCache"}


def mha(dtype=torch.bfloat16, **changes):
    shape = {"head_num": 2, "head_dim": 32, "layer_num": 3} | changes
    return MHATokenToKVPool(**DEVICE, **shape, dtype=dtype, enable_alt_stream=False)


def large_mha():
    """Its keys and its values are large enough to be entries of their own."""
    return mha(head_num=4)


def mxfp8():
    shape = {"head_num": 2, "head_dim": 128, "layer_num": 3}
    return MHATokenToKVPoolMXFP8(
        **DEVICE, **shape, dtype=torch.float8_e4m3fn, enable_alt_stream=False
    )


def mla():
    shape = {"kv_lora_rank": 64, "qk_rope_head_dim": 32, "layer_num": 3}
    return MLATokenToKVPool(**DEVICE, **shape, dtype=torch.bfloat16)


def mamba(extras):
    states = MambaStateBufferInfo(
        temporal=torch.zeros(2, 8, 4, 16, 16),
        conv=(torch.zeros(2, 8, 32, 4).bfloat16(),),
        extra_checkpoint_buffers=extras,
    )
    return MambaPoolHost(states, 2.0, 0, device_capacity=8, layout="page_first_direct")


def flat_pages(pool, indices):
    pages = map(pool.get_data_page, indices[:: pool.page_size].tolist())
    return [page.view(torch.uint8).numpy().tobytes() for page in pages]


def filled(pool, pages):
    """The indices of new pages of random bytes."""
    indices = pool.alloc(pages * pool.page_size)
    for start in indices[:: pool.page_size].tolist():
        flat = pool.get_dummy_flat_data_page()
        flat.view(torch.uint8).random_()
        pool.set_from_flat_data_page(start, flat)
    return indices


class Server:
    """One rank's HiCache below the radix tree. The methods do the scheduler's part."""

    def __init__(
        self,
        options,
        make=mha,
        layout="page_first",
        v1=1,
        model="org/model",
        tp=(0, 1),
        host=None,
        sides=None,
    ):
        arguments = {"hicache_mem_layout": layout, "hicache_ratio": 2.0, "tp_size": tp[1]}
        ranks = {"tp_rank": tp[0], "attn_tp_rank": tp[0], "pp_rank": 0, "attn_dcp_rank": 0}
        with (
            get_context().override_server_args(**arguments),
            get_parallel().override(**ranks),
            host_memory_budget_scope(1 << 30),  # Or it wants 10 GiB to be free.
        ):
            device = make()
            self.pool = host() if host else build_kv_host_pool(kv_pool=device, page_size=PAGE)
            self.sides = {name: side() for name, side in (sides or {}).items()}
            pools = {PoolName.KV: self.pool} | self.sides
            for pool in pools.values():
                pool.pin_memory = False  # That takes a GPU.
            entries = [PoolEntry(name, pool, device, int) for name, pool in pools.items()]
            text = json.dumps(PLUGIN | {"interface_v1": v1, "spatefs": options})
            extra, *_ = HybridCacheController.parse_storage_backend_extra_config(text)
            self.controller = HybridCacheController(
                PagedTokenToKVPoolAllocator(device.size, PAGE, device.dtype, "cpu", device, False),
                HostPoolGroup(entries),
                PAGE,
                tp_group=None,
                load_cache_event=threading.Event(),
                io_backend="direct",
                storage_backend="dynamic",
                model_name=model,
                storage_backend_extra_config=extra,
            )
        self.backend = self.controller.storage_backend

    def write(self, tokens=TOKENS, sides=None):
        """The pages that SGLang counts as stored."""
        keys = keys_of(tokens)
        indices = filled(self.pool, len(keys))
        self.controller.write_storage(indices, tokens, keys, extra_pools=sides)
        done = self.controller.ack_backup_queue.get(timeout=60)
        return flat_pages(self.pool, indices[: done.completed_tokens])

    def look_up(self, tokens=TOKENS, sides=None):
        self.controller.prefetch(CacheRequestHandle("request", 0), tokens, extra_pools=sides)
        return self.controller.prefetch_hit_queue.get(timeout=60)

    def load(self, found):
        # Not the slots that the writer had, nor in their order.
        slots = self.pool.alloc(found.storage_hit_count + PAGE)
        found.host_indices = slots.view(-1, PAGE)[1:].flip(0).flatten()
        self.controller.prefetch_buffer.put(found)
        loaded = 0
        while not (ack := self.controller.ack_prefetch_queue.get(timeout=60)).completed_req:
            loaded = ack.completed_tokens or loaded
        return flat_pages(self.pool, found.host_indices[:loaded])

    def read(self, tokens=TOKENS):
        return self.load(self.look_up(tokens))


def keys_of(tokens):
    return get_storage_hash_str(tokens, page_size=PAGE)


@pytest.fixture
def name():
    return f"sglang-{uuid.uuid4().hex}"


@pytest.fixture
def start(name, monkeypatch, caplog):
    """Starts servers that share a new cache."""
    monkeypatch.setattr("sglang.srt.mem_cache.pool_host.common._cuda_host_register", mock.Mock())
    defaults = {"name": name, "capacity": "256MiB"}
    servers = []

    def start_one(options=None, **settings):
        servers.append(Server(defaults | (options or {}), **settings))
        return servers[-1]

    yield start_one
    with ThreadPoolExecutor(8) as threads:  # Each takes a second to stop.
        list(threads.map(lambda server: server.controller.detach_storage_backend(), servers))
    # The controller logs a backend's exception, and then treats it as a miss.
    assert not [record.exc_info for record in caplog.get_records("call") if record.exc_info]


@pytest.mark.parametrize(
    ("make", "layout", "v1"),
    [
        (mha, "layer_first", 0),
        (mha, "layer_first", 1),
        (mha, "page_first", 0),
        (mha, "page_first", 1),
        (mha, "page_head", 1),
        (large_mha, "page_first_direct", 1),
        (mla, "layer_first", 1),
        (mla, "page_first", 0),
        (mla, "page_first_direct", 1),
    ],
)
def test_another_server_loads_the_prefix_that_one_stored(shared_cluster, start, make, layout, v1):
    written = start(make=make, layout=layout, v1=v1).write()
    assert len(set(written)) == 5
    other = start(make=make, layout=layout, v1=v1)
    assert other.read([*TOKENS, *TOKENS]) == written
    assert other.read([*TOKENS[: 2 * PAGE + 9], *TOKENS]) == written[:2]


def test_values_and_their_scales_are_one_entry(shared_cluster, start, name, monkeypatch):
    # The pool insists on kernels for moving pages to and from the GPU.
    module = "sglang.srt.mem_cache.pool_host.mha_mxfp8"
    monkeypatch.setattr(f"{module}.can_use_write_back_jit_kernel", lambda **_: True)
    monkeypatch.setattr(
        f"{module}.MHATokenToKVPoolMXFP8Host._init_write_back_staging_buffers",
        lambda pool, *_: vars(pool).update(can_use_write_back_jit=True, staging_page_capacity=1),
    )
    first, second = start(make=mxfp8), start(make=mxfp8)
    parts = [
        [each.view(torch.uint8) for each in (*pool.kv_buffer, pool.k_scale_host, pool.v_scale_host)]
        for pool in (first.pool, second.pool)
    ]
    for part in parts[0]:
        part.random_()
    indices = torch.arange(first.pool.size)
    keys = keys_of(indices.tolist())
    assert all(first.backend.batch_set_v1(keys, indices))
    assert all(second.backend.batch_get_v1(keys, indices))
    assert all(map(torch.equal, *parts))
    with spatefs.KVCache(name) as cache:
        assert cache.stats()["entries"] == len(keys)


def test_another_dtype_shape_layout_model_rank_or_salt_is_a_miss(shared_cluster, start):
    written = start(tp=(0, 2)).write()
    for change in [
        {"make": lambda: mha(torch.float16)},
        {"make": lambda: mha(head_num=1, head_dim=64)},
        {"layout": "page_first_direct"},
        {"model": "org/other"},
        {"tp": (1, 2)},
        {"tp": (0, 4)},
        {"options": {"salt": "revision 2"}},
    ]:
        assert start(**{"tp": (0, 2)} | change).look_up().storage_hit_count == 0, change
    assert start(tp=(0, 2)).read() == written


def test_two_dtypes_that_a_pool_holds_as_bytes_are_told_apart(shared_cluster, start):
    written = start(make=lambda: mha(torch.float8_e4m3fn)).write()
    assert start(make=lambda: mha(torch.float8_e5m2)).read() == []
    assert len(written) == 5
    assert start(make=lambda: mha(torch.float8_e4m3fn)).read() == written


def test_every_rank_of_an_mla_model_loads_what_the_first_stored(shared_cluster, start):
    written = start(make=mla, tp=(0, 2)).write()
    assert len(written) == 5
    assert start(make=mla, tp=(1, 2)).read() == written


@pytest.mark.parametrize("v1", [0, 1])
def test_a_page_evicted_after_the_lookup_ends_the_prefix(shared_cluster, start, name, v1):
    put_many = spatefs.KVCache.put_many
    with mock.patch.object(spatefs.KVCache, "put_many", autospec=True, side_effect=put_many) as put:
        written = start(make=large_mha, v1=v1).write()
    entries = list(put.call_args.args[1])
    assert len(entries) == (10 if v1 else 5)
    other = start(make=large_mha, v1=v1)
    found = other.look_up()
    assert found.storage_hit_count == 5 * PAGE
    with spatefs.KVCache(name) as cache:
        assert cache.delete([entries[len(entries) // 2]]) == 1
    assert other.load(found) == written[:2]
    assert other.look_up().storage_hit_count == 2 * PAGE


def state(indices=None, keys=("the last",)):
    policy = PoolHitPolicy.TRAILING_PAGES
    return PoolTransfer(PoolName.MAMBA, indices, keys=list(keys), hit_policy=policy)


# With extra buffers the pool cannot say where a page lies, so its pages are copied.
@pytest.mark.parametrize("extras", [(), (torch.zeros(8, 6),)])
def test_a_hybrid_models_prefix_ends_at_the_last_stored_state(shared_cluster, start, extras):
    settings = {"make": mla, "sides": {PoolName.MAMBA: lambda: mamba(extras)}}
    first, keys = start(**settings, tp=(0, 2)), keys_of(TOKENS)
    states = filled(first.sides[PoolName.MAMBA], 2)
    written = first.write(sides=[state(states, [keys[0], keys[2]])])

    second = start(**settings, tp=(0, 2))
    slot = second.sides[PoolName.MAMBA].alloc(1)
    found = second.look_up(sides=[state(slot)])
    assert found.pool_storage_result.restorable_prefix_pages == [1, 3]
    assert second.load(found) == written[:3]
    loaded = flat_pages(second.sides[PoolName.MAMBA], slot)
    assert loaded == flat_pages(first.sides[PoolName.MAMBA], states[1:])
    # The ranks share the attention pages, but not the states.
    assert start(**settings, tp=(1, 2)).look_up(sides=[state()]).storage_hit_count == 0


@pytest.mark.parametrize(
    ("policy", "lengths"), [(PoolHitPolicy.ALL_PAGES, [1]), (PoolHitPolicy.TRAILING_PAGES, [1, 4])]
)
def test_a_side_pool_needs_all_its_pages_or_its_window(shared_cluster, start, policy, lengths):
    server = start(sides={PoolName.SWA: lambda: build_kv_host_pool(kv_pool=mha(), page_size=PAGE)})
    keys = keys_of(TOKENS)
    indices = filled(server.sides[PoolName.SWA], 3)
    server.write(sides=[PoolTransfer(PoolName.SWA, indices, keys=[keys[0], *keys[2:4]])])
    found = server.look_up(sides=[PoolTransfer(PoolName.SWA, keys=keys[-2:], hit_policy=policy)])
    assert found.pool_storage_result.restorable_prefix_pages == lengths
    assert found.storage_hit_count == lengths[-1] * PAGE


def test_a_main_pool_without_bytes_stands_for_its_side_pool(shared_cluster, start):
    side = PoolName.DEEPSEEK_V4_C4

    def compressed():
        layers = [torch.zeros(16, 512, dtype=torch.uint8) for _ in range(3)]
        return DeepSeekV4PagedHostPool(side, layers, 512, 32, PAGE)

    def transfers():
        return [PoolTransfer(side, indices_from_pool=PoolName.KV)]

    settings = {"host": lambda: LogicalHostPool(32 * PAGE, PAGE), "sides": {side: compressed}}
    first, second = start(**settings), start(**settings)
    for layer in first.sides[side].kv_buffer:
        layer.random_()
    assert second.look_up(sides=transfers()).storage_hit_count == 0
    assert first.write(sides=transfers()) == [b""] * 5
    found = second.look_up(sides=transfers())
    assert second.load(found) == [b""] * 5
    expected = flat_pages(first.sides[side], torch.arange(5 * PAGE))
    assert flat_pages(second.sides[side], found.host_indices) == expected


def test_single_pages_are_set_and_got_and_clearing_is_refused(shared_cluster, start):
    server = start(v1=0)
    page = server.pool.get_dummy_flat_data_page().normal_()
    assert not server.backend.exists("key") and server.backend.get("key") is None
    assert server.backend.set("key", page)
    with pytest.raises(ValueError, match="a page has parts of"):
        server.backend.set("key", page[1:])
    with pytest.raises(NotImplementedError, match="spate kvcache drop"):
        server.controller.clear_storage_backend()
    assert server.backend.exists("key") and torch.equal(server.backend.get("key"), page)


def test_an_outage_is_a_miss_even_at_the_start_and_hits_return_after_it(cluster, start):
    early = start({"timeout": 0.5})
    written = early.write()
    found = early.look_up()
    assert found.storage_hit_count == 5 * PAGE
    cluster.down()
    assert early.load(found) == []
    late = start({"timeout": 0.5})
    for server in (early, late):
        assert server.read() == []
        assert server.write(TOKENS[1 : PAGE + 1]) == []

    cluster.up()
    for server in (early, late):
        wait_until(lambda s=server: s.look_up().storage_hit_count == 5 * PAGE)
        assert server.read() == written


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"extra_config": PLUGIN}, 'needs "spatefs"'),
        ({"extra_config": {"spatefs": {"nme": "a"}}}, "'nme' is not a SpateFS option"),
        ({"model_name": None}, "model's name"),
        ({"unified_suffixes": ["0"]}, "unified key scheme"),
        ({"tp_size": 2, "dcp_size": 2, "logical_page_size": 2}, "decode context parallelism"),
    ],
)
def test_settings_that_cannot_work_stop_the_start(changes, message):
    fields = {"tp_rank": 0, "pp_rank": 0, "attn_cp_rank": 0, "model_name": "org/model"}
    fields |= {"tp_size": 1, "pp_size": 1, "attn_cp_size": 1, "is_mla_model": True}
    fields |= {"enable_storage_metrics": False, "is_page_first_layout": True}
    with pytest.raises(ValueError, match=message):
        SpateHiCache(HiCacheStorageConfig(**fields | changes))

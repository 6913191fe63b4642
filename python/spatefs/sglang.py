"""A storage backend for SGLang's HiCache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from sglang.srt.mem_cache.hicache_storage import (
    HiCacheStorage,
    HiCacheStorageConfig,
    PoolHitPolicy,
    PoolName,
    PoolTransfer,
    PoolTransferResult,
)
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost

from ._host_pools import HostPool, bytes_of
from ._pages import Page
from ._serving import ServerStore

__all__ = ["SpateHiCache"]

_KV = str(PoolName.KV)


def _restorable_lengths(transfer: PoolTransfer, present: Sequence[bool]) -> set[int]:
    """The lengths of prefix, in pages, for which a side pool has all that it needs."""
    is_trailing = transfer.hit_policy == PoolHitPolicy.TRAILING_PAGES
    window = max(1, len(transfer.keys or ())) if is_trailing else len(present)
    lengths, run = set(), 0
    for length, is_present in enumerate(present, 1):
        run = run + 1 if is_present else 0
        if run >= min(window, length):
            lengths.add(length)
    return lengths


class SpateHiCache(HiCacheStorage):  # type: ignore[misc]
    """Keeps HiCache's pages in a SpateFS KV cache. The options are the extra config's "spatefs".

    SGLang's keys are hashes of tokens. The model, its dtype, the rank and the geometry of the pool
    are added to them here.
    """

    # Beside an MLA model, whose ranks share their pages, an MHA draft model's differ by rank.
    rank_keyed_mha_drafts = True

    def __init__(self, storage_config: HiCacheStorageConfig, arguments: object = None) -> None:
        config = self._config = storage_config
        extra = config.extra_config or {}
        if config.unified_suffixes is not None or config.unified_pool_plans is not None:
            raise ValueError("the SpateFS backend does not support the unified key scheme")
        if config.dcp_size > 1:
            raise ValueError("the SpateFS backend does not support decode context parallelism")
        if not config.model_name:
            raise ValueError("the SpateFS backend needs the model's name, for its keys")
        if "spatefs" not in extra:
            raise ValueError('the extra config needs "spatefs", such as {"name": "sglang"}')
        self._has_interface_v1 = bool(extra.get("interface_v1"))
        self._pools: dict[str, HostPool] = {}
        self._store = ServerStore(extra["spatefs"])

    def register_mem_pool_host(self, mem_pool_host: Any) -> None:
        super().register_mem_pool_host(mem_pool_host)
        self._register(_KV, mem_pool_host)

    def register_mem_host_pool_v2(self, host_pool: Any, host_pool_name: str) -> None:
        super().register_mem_host_pool_v2(host_pool, host_pool_name)
        self._register(str(host_pool_name), host_pool)

    def _register(self, name: str, pool: Any) -> None:
        config = self._config
        is_sharded = (
            not config.is_rank_replicated
            or name == PoolName.MAMBA
            or isinstance(pool, MHATokenToKVPoolHost)
        )
        scope = {
            "salt": self._store.salt,
            "model": config.model_name,  # SGLang has added the logical dtype to it.
            "pool": name,
            "tp": [config.tp_rank, config.tp_size] if is_sharded else None,
            "pp": [config.pp_rank, config.pp_size],
            "cp": [config.attn_cp_rank, config.attn_cp_size],
        }
        in_place = self._has_interface_v1 or name != _KV
        self._pools[name] = HostPool(pool, self._store, scope, in_place=in_place)

    def _pool(self, name: str = _KV) -> HostPool:
        if str(name) not in self._pools:
            raise ValueError(f"the host pool {name} has not been registered")
        return self._pools[str(name)]

    def exists(self, key: str) -> bool:
        return self._store.contains([self._pool().page(key)])[0]

    def batch_exists(self, keys: list[str], extra_info: object = None) -> int:
        pool = self._pool()
        return self._store.match_prefix([pool.page(key) for key in keys])

    def batch_exists_v2(
        self,
        keys: list[str],
        pool_transfers: list[PoolTransfer] | None = None,
        extra_info: object = None,
    ) -> PoolTransferResult:
        count = self.batch_exists(keys)
        hits = {_KV: count}
        restorable = set(range(1, count + 1))
        for transfer in pool_transfers or ():
            if transfer.hit_policy == PoolHitPolicy.BLOCK_GROUPS:
                hits[transfer.name] = 0  # Such a pool is optional, and limits no prefix.
                continue
            pool = self._pool(transfer.name)
            present = self._store.contains([pool.page(key) for key in keys[:count]])
            lengths = _restorable_lengths(transfer, present)
            hits[transfer.name] = max(lengths, default=0)
            restorable &= lengths
        return PoolTransferResult(max(restorable, default=0), hits, sorted(restorable))

    def batch_get_v1(
        self, keys: list[str], host_indices: torch.Tensor, extra_info: object = None
    ) -> list[bool]:
        return self._pool().read(keys, host_indices)

    def batch_set_v1(
        self, keys: list[str], host_indices: torch.Tensor, extra_info: object = None
    ) -> list[bool]:
        return self._pool().write(keys, host_indices)

    def batch_get_v2(
        self, transfers: list[PoolTransfer], extra_info: object = None
    ) -> dict[str, list[bool]]:
        results: dict[str, list[bool]] = {}
        for each in transfers:
            found = self._pool(each.name).read(each.keys or [], each.host_indices)
            results.setdefault(each.name, []).extend(found)
        return results

    def batch_set_v2(
        self, transfers: list[PoolTransfer], extra_info: object = None
    ) -> dict[str, list[bool]]:
        results: dict[str, list[bool]] = {}
        for each in transfers:
            stored = self._pool(each.name).write(each.keys or [], each.host_indices)
            results.setdefault(each.name, []).extend(stored)
        return results

    def _flat_pages(self, keys: list[str], flats: Sequence[torch.Tensor]) -> list[Page]:
        pool = self._pool()
        if pool.in_place:  # The order of its bytes need not be that of a flat page.
            raise ValueError("with interface_v1, pages move by batch_get_v1 and batch_set_v1")
        return [pool.page(key, [bytes_of(flat)]) for key, flat in zip(keys, flats, strict=True)]

    def batch_get(
        self,
        keys: list[str],
        target_locations: list[torch.Tensor] | None = None,
        target_sizes: object = None,
    ) -> list[torch.Tensor | None]:
        flats = target_locations or [self._pool().pool.get_dummy_flat_data_page() for _ in keys]
        found = self._store.get(self._flat_pages(keys, flats))
        return [flat if is_hit else None for flat, is_hit in zip(flats, found, strict=True)]

    def batch_set(
        self,
        keys: list[str],
        values: list[torch.Tensor] | None = None,
        target_locations: list[torch.Tensor] | None = None,
        target_sizes: object = None,
    ) -> bool:
        flats = [flat.contiguous() for flat in values or target_locations or ()]
        return all(self._store.put(self._flat_pages(keys, flats)))

    def get(
        self, key: str, target_location: torch.Tensor | None = None, target_sizes: object = None
    ) -> torch.Tensor | None:
        return self.batch_get([key], None if target_location is None else [target_location])[0]

    def set(
        self,
        key: str,
        value: torch.Tensor | None = None,
        target_location: torch.Tensor | None = None,
        target_sizes: object = None,
    ) -> bool:
        flat = target_location if value is None else value
        if flat is None:
            raise ValueError("set() needs a page, as value or as target_location")
        return self.batch_set([key], [flat])

    def clear(self) -> None:
        """Refuses, which SGLang logs. Returning would tell it that the pages are gone."""
        raise NotImplementedError(
            f"other servers share the KV cache {self._store.name}; "
            "remove it with `spate kvcache drop`, or change the salt"
        )

    def close(self) -> None:
        self._store.close()

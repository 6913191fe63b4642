"""Moves pages between one of SGLang's host pools and a KV cache."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import torch
from sglang.srt.mem_cache.hicache_storage import l3_page_span

from ._pages import Layout, Page, PageStore

# What gives a pool's bytes their meaning. No kind of pool has all of these.
_GEOMETRY = (
    "storage_format_tag",
    "layout",
    "dtype",
    "page_size",
    "layer_num",
    "start_layer",
    "end_layer",
    "head_num",
    "head_dim",
    "v_head_dim",
    "kv_cache_dim",
    "kv_lora_rank",
    "num_mamba_layers",
    "conv_dtype",
    "conv_state_shapes",
    "temporal_dtype",
    "temporal_state_shape",
)


@functools.cache
def _array_type(size: int) -> type[ctypes.Array[ctypes.c_ubyte]]:
    return ctypes.c_ubyte * size


def _memory_at(address: int, size: int) -> memoryview:
    return memoryview(_array_type(size).from_address(address)).cast("B")


def _flatten(items: Sequence[Any]) -> list[int]:
    """Pools with scales list them with their values, in a list within the list."""
    return [each for item in items for each in (item if isinstance(item, list) else [item])]


def bytes_of(tensor: torch.Tensor) -> memoryview:
    if not tensor.is_cpu or not tensor.is_contiguous():
        raise ValueError("a page must be a contiguous tensor in CPU memory")
    return tensor.detach().view(-1).view(torch.uint8).numpy().data


class HostPool:
    """With `in_place`, transfers use the pool's own memory if it can say where a page lies.

    Otherwise each page is copied through a flat tensor. `scope` is whatever else must be equal for
    two pools to hold the same pages.
    """

    def __init__(self, pool: Any, store: PageStore, scope: object, *, in_place: bool) -> None:
        self.pool = pool
        self._store = store
        self._span: int = l3_page_span(pool)
        sizes = self._segment_sizes() if in_place else None
        self.in_place = sizes is not None
        if sizes is None:
            sizes = [pool.get_dummy_flat_data_page().nbytes]
        geometry = {name: getattr(pool, name, None) for name in _GEOMETRY}
        meaning = ["sglang", scope, type(pool).__name__, geometry, self.in_place]
        # One server's values must never be read with another's scales.
        has_scales = any(isinstance(size, list) for size in sizes)
        self._layout = Layout(meaning, _flatten(sizes), packed=has_scales)

    def _segment_sizes(self) -> list[Any] | None:
        try:
            places = self.pool.get_page_buffer_meta(torch.arange(self._span))
        except (NotImplementedError, ValueError):
            return None
        return None if places is None else list(places[1])

    def page(self, key: str, segments: Sequence[memoryview] = ()) -> Page:
        return Page(self._layout, key.encode(), segments)

    def _starts(self, keys: Sequence[str], indices: torch.Tensor | None) -> list[int]:
        count = 0 if indices is None else indices.numel()
        if count != len(keys) * self._span:
            raise ValueError(f"{len(keys)} pages of {self._span} slots cannot have {count} indices")
        return [] if indices is None else indices[:: self._span].tolist()

    def _pages_in_place(self, keys: Sequence[str], indices: torch.Tensor | None) -> list[Page]:
        addresses, sizes = map(_flatten, self.pool.get_page_buffer_meta(indices))
        segments = [_memory_at(*place) for place in zip(addresses, sizes, strict=True)]
        count = len(self._layout.segment_bytes)
        return [self.page(key, segments[n * count : (n + 1) * count]) for n, key in enumerate(keys)]

    def read(self, keys: Sequence[str], indices: torch.Tensor | None) -> list[bool]:
        starts = self._starts(keys, indices)
        if self.in_place and starts:
            return self._store.get(self._pages_in_place(keys, indices))
        flats = [self.pool.get_dummy_flat_data_page() for _ in starts]
        pages = [self.page(key, [bytes_of(flat)]) for key, flat in zip(keys, flats, strict=True)]
        found = self._store.get(pages)
        for start, flat, is_hit in zip(starts, flats, found, strict=True):
            if is_hit:
                self.pool.set_from_flat_data_page(start, flat)
        return found

    def write(self, keys: Sequence[str], indices: torch.Tensor | None) -> list[bool]:
        starts = self._starts(keys, indices)
        if self.in_place and starts:
            return self._store.put(self._pages_in_place(keys, indices))
        flats = [bytes_of(self.pool.get_data_page(start).contiguous()) for start in starts]
        return self._store.put(
            [self.page(key, [flat]) for key, flat in zip(keys, flats, strict=True)]
        )

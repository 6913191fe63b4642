"""An L2 adapter for LMCache's server, which vLLM reaches through LMCacheMPConnector."""

from __future__ import annotations

import itertools
import json
import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lmcache.lmcache_native import Bitmap
from lmcache.v1.distributed.api import (
    MemoryLayoutDesc,
    MemoryResidency,
    MemorySegment,
    MemoryTags,
    ObjectKey,
)
from lmcache.v1.distributed.internal_api import L2StoreResult
from lmcache.v1.distributed.l2_adapters.base import L2AdapterInterface
from lmcache.v1.memory_management import MemoryObj

from ._pages import Layout, Page
from ._serving import ServerStore

__all__ = ["SpateL2Adapter"]

_logger = logging.getLogger("spatefs")

_THREADS_PER_KIND = 4


class _Tasks:
    """Runs tasks of one kind, and signals an eventfd as each ends. No kind waits for another."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._threads = ThreadPoolExecutor(_THREADS_PER_KIND, f"spatefs-{kind}")
        self._lock = threading.Lock()
        self._ids = itertools.count()
        self._results: dict[int, Any] = {}
        self.descriptor = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def submit(self, work: Callable[[], object], failure: object) -> int:
        with self._lock:
            task_id = next(self._ids)
        self._threads.submit(self._run, task_id, work, failure)
        return task_id

    def _run(self, task_id: int, work: Callable[[], object], failure: object) -> None:
        try:
            result = work()
        except Exception:  # LMCache keeps the task's memory locked until it has a result.
            _logger.exception("An LMCache %s failed", self._kind)
            result = failure
        with self._lock:
            self._results[task_id] = result
        os.eventfd_write(self.descriptor, 1)

    def take(self, task_id: int) -> Any:
        with self._lock:
            return self._results.pop(task_id, None)

    def take_all(self) -> dict[int, Any]:
        with self._lock:
            results, self._results = self._results, {}
        return results

    def close(self) -> None:
        self._threads.shutdown()
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


def _page_key(key: ObjectKey) -> bytes:
    owner = [key.model_name, key.kv_rank, key.object_group_id, key.cache_salt]
    return json.dumps([*owner, key.chunk_hash.hex()]).encode()


def _bitmap(outcomes: Sequence[bool]) -> Bitmap:
    bitmap = Bitmap(len(outcomes))
    bitmap.batched_set([index for index, outcome in enumerate(outcomes) if outcome])
    return bitmap


class SpateL2Adapter(L2AdapterInterface):  # type: ignore[misc]
    """Keeps LMCache's chunks in a SpateFS KV cache, moving them straight from and to L1 memory.

    `options` are the plug-in's "adapter_params". LMCache's keys hold neither dtypes nor shapes, so
    those are added: a lookup has them in its layouts, and a store or a load in its objects.
    """

    def __init__(self, options: Mapping[str, Any], l1_memory_desc: object = None) -> None:
        super().__init__()
        self._store = ServerStore(options)
        self._layouts: dict[tuple[Any, ...], Layout] = {}
        self._stores = _Tasks("store")
        self._lookups = _Tasks("lookup")
        self._loads = _Tasks("load")

    def _layout(self, shapes: Sequence[Any], dtypes: Sequence[Any]) -> Layout:
        tensors = tuple(zip(shapes, dtypes, strict=True))
        if tensors not in self._layouts:
            size = sum(shape.numel() * dtype.itemsize for shape, dtype in tensors)
            self._layouts[tensors] = Layout(["lmcache", self._store.salt, tensors], [size])
        return self._layouts[tensors]

    def _pages(self, keys: list[ObjectKey], objects: list[MemoryObj]) -> list[Page]:
        pages = []
        for key, each in zip(keys, objects, strict=True):
            layout = self._layout(each.get_shapes(), each.get_dtypes())
            memory = memoryview(each.byte_array).cast("B")
            if memory.nbytes != layout.page_bytes:
                raise ValueError(
                    f"an object has {memory.nbytes} bytes, and its shapes {layout.page_bytes}; "
                    "the SpateFS adapter does not work with a 'serde'"
                )
            pages.append(Page(layout, _page_key(key), [memory]))
        return pages

    def get_store_event_fd(self) -> int:
        return self._stores.descriptor

    def get_lookup_and_lock_event_fd(self) -> int:
        return self._lookups.descriptor

    def get_load_event_fd(self) -> int:
        return self._loads.descriptor

    def get_memory_tags(self) -> MemoryTags:
        return MemoryTags(MemorySegment.STORAGE, MemoryResidency.REMOTE)

    def submit_store_task(self, keys: list[ObjectKey], objects: list[MemoryObj]) -> int:
        def store() -> L2StoreResult:
            pages = self._pages(keys, objects)
            absent = [index for index, has in enumerate(self._store.contains(pages)) if not has]
            outcomes = self._store.put([pages[index] for index in absent])
            stored = list(itertools.compress(absent, outcomes))
            sizes = [pages[index].layout.page_bytes for index in stored]
            if stored:
                self._notify_keys_stored([keys[index] for index in stored], sizes)
            return L2StoreResult(all(outcomes), sum(sizes))

        return self._stores.submit(store, L2StoreResult(False, 0))

    def pop_completed_store_tasks(self) -> dict[int, L2StoreResult]:
        return self._stores.take_all()

    def submit_lookup_and_lock_task(
        self, keys: list[ObjectKey], group_layout_descs: dict[int, MemoryLayoutDesc]
    ) -> int:
        """Locks nothing. A chunk that is evicted before its load fails that load."""

        def look_up() -> Bitmap:
            layouts = {
                group: self._layout(each.shapes, each.dtypes)
                for group, each in group_layout_descs.items()
            }
            pages = [Page(layouts[key.object_group_id], _page_key(key)) for key in keys]
            return _bitmap(self._store.contains(pages))

        return self._lookups.submit(look_up, Bitmap(len(keys)))

    def query_lookup_and_lock_result(self, task_id: int) -> Bitmap | None:
        return self._lookups.take(task_id)

    def submit_unlock(self, keys: list[ObjectKey]) -> None:
        """Has nothing to release, since a lookup takes no locks."""

    def submit_load_task(self, keys: list[ObjectKey], objects: list[MemoryObj]) -> int:
        def load() -> Bitmap:
            found = self._store.get(self._pages(keys, objects))
            if any(found):
                self._notify_keys_accessed(list(itertools.compress(keys, found)))
            return _bitmap(found)

        return self._loads.submit(load, Bitmap(len(keys)))

    def query_load_result(self, task_id: int) -> Bitmap | None:
        return self._loads.take(task_id)

    def delete(self, keys: list[ObjectKey]) -> None:
        """Removes the chunks in every layout that this adapter has met. An outage is logged."""
        for layout in self._layouts.copy().values():
            pages = [Page(layout, _page_key(key)) for key in keys]
            present = list(itertools.compress(keys, self._store.contains(pages)))
            try:
                self._store.delete(pages)
            except OSError as error:
                _logger.warning("LMCache's chunks could not be deleted: %s", error)
                return
            if present:
                self._notify_keys_deleted(present, [layout.page_bytes] * len(present))

    def report_status(self) -> dict[str, Any]:
        """Healthy even in an outage: the server's health includes this, and it still serves."""
        is_open = self._store.cache is not None
        return {
            "is_healthy": True,
            "type": "spatefs",
            "cache": self._store.name,
            "is_open": is_open,
        }

    def close(self) -> None:
        for tasks in (self._stores, self._lookups, self._loads):
            tasks.close()
        self._store.close()

"""Keeps pages of attention state in a KV cache, whatever their size and however scattered."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from ._kvcache import KVCache

_Item = TypeVar("_Item")

# Below this mean size, an entry for each segment costs more than copying them into one.
_MIN_SEGMENT_BYTES = 64 << 10


class Layout:
    """What a kind of page means, and how its segments of memory map to entries.

    `meaning` is anything that JSON can hold; other objects count as their str(). It and the sizes
    are in every entry's key, so a page of any other layout is a miss. With `packed`, segments that
    only make sense together share an entry. A page without bytes is kept as a one-byte marker.
    """

    def __init__(
        self, meaning: object, segment_bytes: Sequence[int], *, packed: bool = False
    ) -> None:
        self.segment_bytes = list(segment_bytes)
        self.page_bytes = sum(segment_bytes)
        count = len(segment_bytes)
        is_scattered = count > 1 and self.page_bytes < count * _MIN_SEGMENT_BYTES
        self.packed = packed or is_scattered or not self.page_bytes
        self.run_bytes = [max(self.page_bytes, 1)] if self.packed else self.segment_bytes
        limit = KVCache.MAX_VALUE_BYTES
        self.entry_bytes = [
            min(limit, size - start) for size in self.run_bytes for start in range(0, size, limit)
        ]
        described = [meaning, self.segment_bytes, self.entry_bytes]
        text = json.dumps(described, sort_keys=True, default=str)
        self.digest = hashlib.sha256(text.encode()).digest()


class Page(NamedTuple):
    layout: Layout
    key: bytes
    # Views of bytes. Only putting and getting need them.
    segments: Sequence[memoryview] = ()

    def entry_keys(self) -> list[bytes]:
        stem = hashlib.sha256(self.layout.digest + self.key).digest()
        return [stem + index.to_bytes(4) for index in range(len(self.layout.entry_bytes))]


def _all_keys(pages: Sequence[Page]) -> list[bytes]:
    return [key for page in pages for key in page.entry_keys()]


def _by_page(pages: Sequence[Page], of_entries: Sequence[_Item]) -> Iterator[list[_Item]]:
    remaining = iter(of_entries)
    for page in pages:
        yield list(itertools.islice(remaining, len(page.layout.entry_bytes)))


def _are_whole(pages: Sequence[Page], sizes: Sequence[int | None]) -> list[bool]:
    found = zip(pages, _by_page(pages, sizes), strict=True)
    return [each == page.layout.entry_bytes for page, each in found]


def _runs(page: Page) -> Sequence[memoryview]:
    """The memory that is transferred: the page's own, or else a new buffer to pack it in."""
    sizes = [segment.nbytes for segment in page.segments]
    if sizes != page.layout.segment_bytes:
        raise ValueError(f"a page has parts of {sizes} bytes, not {page.layout.segment_bytes}")
    if page.layout.packed:
        return [memoryview(bytearray(page.layout.run_bytes[0]))]
    return page.segments


def _packed_places(page: Page, run: memoryview) -> Iterator[tuple[memoryview, memoryview]]:
    start = 0
    for segment in page.segments:
        yield segment, run[start : start + segment.nbytes]
        start += segment.nbytes


def _values(runs: Sequence[memoryview]) -> list[memoryview]:
    limit = KVCache.MAX_VALUE_BYTES
    return [run[start : start + limit] for run in runs for start in range(0, run.nbytes, limit)]


class PageStore:
    """Thread-safe. A page is there only if all its entries are. Without a cache, all is a miss."""

    def __init__(self, cache: KVCache | None) -> None:
        self.cache = cache

    def contains(self, pages: Sequence[Page]) -> list[bool]:
        if self.cache is None:
            return [False] * len(pages)
        return _are_whole(pages, self.cache.sizes(_all_keys(pages)))

    def match_prefix(self, pages: Sequence[Page]) -> int:
        if self.cache is None:
            return 0
        hits = self.cache.match_prefix(_all_keys(pages))
        ends = itertools.accumulate(len(page.layout.entry_bytes) for page in pages)
        return sum(end <= hits for end in ends)

    def put(self, pages: Sequence[Page]) -> list[bool]:
        if self.cache is None:
            return [False] * len(pages)
        items: dict[bytes, memoryview] = {}
        for page in pages:
            runs = _runs(page)
            if page.layout.packed:
                for segment, place in _packed_places(page, runs[0]):
                    place[:] = segment
            items.update(zip(page.entry_keys(), _values(runs), strict=True))
        # By key, since a page that is given twice has one outcome.
        stored = dict(zip(items, self.cache.put_many(items), strict=True))
        return [all(stored[key] for key in page.entry_keys()) for page in pages]

    def get(self, pages: Sequence[Page]) -> list[bool]:
        """Fills the segments. Those of a page that is missed may hold anything afterwards."""
        if self.cache is None:
            return [False] * len(pages)
        runs = [_runs(page) for page in pages]
        buffers = [value for each in runs for value in _values(each)]
        found = _are_whole(pages, self.cache.get_many(_all_keys(pages), into=buffers))
        for page, each, is_hit in zip(pages, runs, found, strict=True):
            if is_hit and page.layout.packed:
                for segment, place in _packed_places(page, each[0]):
                    segment[:] = place
        return found

    def delete(self, pages: Sequence[Page]) -> None:
        """Raises OSError in an outage."""
        if self.cache is None:
            raise ConnectionError("the KV cache is not open yet")
        self.cache.delete(_all_keys(pages))


def count_leading(outcomes: Sequence[bool]) -> int:
    return next((index for index, outcome in enumerate(outcomes) if not outcome), len(outcomes))

"""Finds a tensor's elements in what torch.save() wrote, from the two ends of the archive."""

import io
import os
import pickle
import sys
import zipfile
from dataclasses import dataclass
from typing import Any

import torch
from torch.serialization import StorageType

from spatefs import File
from spatefs.torch._checkpoint_envelope import LOCAL_HEADER
from spatefs.torch._checkpoint_tensors import span

# All but the elements of a plain tensor lies within this much of either end.
_END_BYTES = 2048


class Item(io.RawIOBase):
    """A range of a checkpoint's file, as a file of its own."""

    def __init__(self, file: File, offset: int, length: int) -> None:
        self.file, self.offset, self.length = file, offset, length
        self._position = 0
        self._fetched: list[tuple[int, bytes]] = []

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.length}[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        left = max(self.length - self._position, 0)
        size = left if size < 0 else min(size, left)
        first = self.offset + self._position
        self._position += size
        for start, data in self._fetched:
            if start <= first and first + size <= start + len(data):
                return data[first - start : first - start + size]
        return self.file.read_at(first, size)

    def ends(self) -> list[tuple[int, int]]:
        if self.length <= 2 * _END_BYTES:
            return [(self.offset, self.length)]
        return [(self.offset, _END_BYTES), (self.offset + self.length - _END_BYTES, _END_BYTES)]

    def remember(self, offset: int, data: bytes) -> None:
        self._fetched.append((offset, data))


def fetch_ends(items: list[Item]) -> None:
    """Reads the ends of items of one file, in one batch."""
    ends = [(item, end) for item in items for end in item.ends()]
    contents = items[0].file.read_batch([end for _, end in ends])
    for (item, (offset, _)), data in zip(ends, contents, strict=True):
        item.remember(offset, data)


@dataclass(frozen=True)
class StoredTensor:
    """`offset` is that of the first element in the file, in bytes. `strides` count elements."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


def find_tensor(item: Item) -> StoredTensor | None:
    """None if the item is no plain tensor, so that only torch.load() can make sense of it."""
    try:
        found = _Unpickler(item).load()
    except _NotPlain:
        return None
    return found if isinstance(found, StoredTensor) else None


class _NotPlain(Exception):
    pass


class _Unpickler(pickle.Unpickler):
    """Describes a tensor without making it, and calls nothing that the pickle names."""

    def __init__(self, item: Item) -> None:
        self._item = item
        with zipfile.ZipFile(item) as archive:
            self._members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        order = self._read("byteorder") if "byteorder" in self._members else b"little"
        if order != sys.byteorder.encode():
            raise _NotPlain
        super().__init__(io.BytesIO(self._read("data.pkl")))

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "torch._utils", "_rebuild_tensor_v2" | "_rebuild_tensor_v3":
                return _describe
            case "collections", "OrderedDict":
                return dict
            case "torch.storage", "UntypedStorage":
                return torch.uint8
            case "torch", _ if name.endswith("Storage"):
                return StorageType(name).dtype  # type: ignore[no-untyped-call]
            case "torch", _ if isinstance(dtype := vars(torch).get(name), torch.dtype):
                return dtype
        raise _NotPlain

    def persistent_load(self, identity: Any) -> tuple[torch.dtype, int, int]:
        _, dtype, key, *_ = identity
        start, size_bytes = self._find(f"data/{key}")
        return dtype, self._item.offset + start, size_bytes

    def _find(self, name: str) -> tuple[int, int]:
        member = self._members[name]
        if member.compress_type != zipfile.ZIP_STORED:
            raise _NotPlain
        self._item.seek(member.header_offset)
        magic, *_, name_bytes, extra_bytes = LOCAL_HEADER.unpack(self._item.read(LOCAL_HEADER.size))
        start = member.header_offset + LOCAL_HEADER.size + name_bytes + extra_bytes
        if magic != b"PK\3\4" or start + member.file_size > self._item.length:
            raise ValueError(f"its member {name} is not where its directory says")
        return start, member.file_size

    def _read(self, name: str) -> bytes:
        # Not through zipfile, which would check a CRC that torch.save() may have left out.
        start, size_bytes = self._find(name)
        self._item.seek(start)
        return self._item.read(size_bytes)


def _describe(
    storage: tuple[torch.dtype, int, int],
    first: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    _requires_grad: bool,
    _hooks: object,
    *rest: object,
) -> StoredTensor:
    dtype, offset, size_bytes = storage
    if rest and isinstance(rest[0], torch.dtype):
        dtype, rest = rest[0], rest[1:]
    if any(rest):  # It is a conjugate or negative view.
        raise _NotPlain
    needed = first + span(shape, strides) if all(shape) else 0
    if min((first, *shape, *strides)) < 0 or needed * dtype.itemsize > size_bytes:
        raise ValueError("its tensor does not lie within its storage")
    return StoredTensor(dtype, tuple(shape), tuple(strides), offset + first * dtype.itemsize)

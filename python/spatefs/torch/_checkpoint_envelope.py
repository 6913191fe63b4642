"""The format of torch.save() for one tensor: a zip archive of a pickle and the tensor's bytes.

Making the container here lets those bytes go straight from the tensor to the file.
"""

import collections
import io
import pickle
import struct
import sys
import zlib
from typing import Any

import torch

from spatefs.torch._checkpoint_tensors import packed_strides

# The records of PKWARE's APPNOTE.TXT, section 4.3. Sizes and offsets always take their zip64 form,
# so that a tensor of over 4 GiB is no special case.
LOCAL_HEADER = struct.Struct("<4s5H3I2H")
_LOCAL_ZIP64 = struct.Struct("<2H2Q")
_PADDING = struct.Struct("<2sH")
_DESCRIPTOR = struct.Struct("<4sI2Q")
_CENTRAL_HEADER = struct.Struct("<4s6H3I5H2I")
_CENTRAL_ZIP64 = struct.Struct("<2H3Q")
_END_ZIP64 = struct.Struct("<4sQ2H2I4Q")
_END_LOCATOR = struct.Struct("<4sIQI")
_END = struct.Struct("<4s4H2IH")
_SEE_ZIP64 = 0xFFFFFFFF
_VERSION = 45
# The version needed; the CRC follows the data; no compression; midnight of 1 January 1980.
_MEMBER_FIELDS = (_VERSION, 0x08, 0, 0, 0x21)
ALIGNMENT = 64


class Envelope:
    """What goes before and after the elements of a contiguous tensor."""

    def __init__(self, dtype: torch.dtype, shape: tuple[int, ...], size_bytes: int) -> None:
        self._head = bytearray()
        self._members: list[tuple[bytes, int, int, int]] = []
        for name, contents in (
            (b"archive/data.pkl", _pickle_tensor(dtype, shape, size_bytes)),
            (b"archive/byteorder", sys.byteorder.encode()),
            (b"archive/version", b"3\n"),
        ):
            crc = zlib.crc32(contents)
            self._members.append((name, self._begin_member(name), len(contents), crc))
            self._head += contents + _descriptor(crc, len(contents))
        name = b"archive/data/0"
        self._elements = (name, self._begin_member(name), size_bytes)
        self._size_bytes = size_bytes

    def head(self) -> bytes:
        return bytes(self._head)

    def tail(self, crc: int) -> bytes:
        members = [*self._members, (*self._elements, crc)]
        directory = b"".join(_central_header(*member) for member in members)
        count, size = len(members), len(directory)
        start = len(self._head) + self._size_bytes + _DESCRIPTOR.size
        totals = (count, count, size, start)
        return (
            _descriptor(crc, self._size_bytes)
            + directory
            + _END_ZIP64.pack(b"PK\6\6", _END_ZIP64.size - 12, _VERSION, _VERSION, 0, 0, *totals)
            + _END_LOCATOR.pack(b"PK\6\7", 0, start + size, 1)
            + _END.pack(b"PK\5\6", 0, 0, count, count, size, _SEE_ZIP64, 0)
        )

    def _begin_member(self, name: bytes) -> int:
        offset = len(self._head)
        extra = _LOCAL_ZIP64.pack(1, _LOCAL_ZIP64.size - 4, 0, 0)
        padding = -(offset + LOCAL_HEADER.size + len(name) + len(extra) + _PADDING.size)
        padding %= ALIGNMENT
        extra += _PADDING.pack(b"FB", padding) + bytes(padding)
        fields = (*_MEMBER_FIELDS, 0, _SEE_ZIP64, _SEE_ZIP64, len(name), len(extra))
        self._head += LOCAL_HEADER.pack(b"PK\3\4", *fields) + name + extra
        return offset


def _descriptor(crc: int, size_bytes: int) -> bytes:
    return _DESCRIPTOR.pack(b"PK\7\x08", crc, size_bytes, size_bytes)


def _central_header(name: bytes, offset: int, size_bytes: int, crc: int) -> bytes:
    extra = _CENTRAL_ZIP64.pack(1, _CENTRAL_ZIP64.size - 4, size_bytes, size_bytes, offset)
    fields = (_VERSION, *_MEMBER_FIELDS, crc, _SEE_ZIP64, _SEE_ZIP64, len(name), len(extra))
    return _CENTRAL_HEADER.pack(b"PK\1\2", *fields, 0, 0, 0, 0, _SEE_ZIP64) + name + extra


def _pickle_tensor(dtype: torch.dtype, shape: tuple[int, ...], size_bytes: int) -> bytes:
    storage, tensor = object(), object()

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if value is storage:
                return ("storage", torch.UntypedStorage, "0", "cpu", size_bytes)
            return None

        def reducer_override(self, value: Any) -> Any:
            if value is not tensor:
                return NotImplemented
            # The name is private, but part of the format. It takes every dtype.
            layout = (0, shape, packed_strides(shape))
            hooks: dict[int, Any] = collections.OrderedDict()
            return torch._utils._rebuild_tensor_v3, (storage, *layout, False, hooks, dtype)

    output = io.BytesIO()
    Pickler(output, protocol=2).dump(tensor)  # The only one that `weights_only` takes.
    return output.getvalue()

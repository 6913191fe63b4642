"""Reads the headers of GNU, pax and ustar archives, and names members as WebDataset does."""

import re
import zlib
from typing import NamedTuple

BLOCK_BYTES = 512
END_BLOCK = bytes(BLOCK_BYTES)
# For all the headers of one member together: its long name, extended attributes and so on.
MAX_HEADER_BYTES = 1 << 20

FILE_KINDS = b"07\0"
KINDS_WITHOUT_DATA = b"123456"
LONG_NAME, LONG_LINK, SPARSE = b"LKS"
PAX_KINDS = b"xXg"
PAX_GLOBAL = ord("g")

COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"PK\x03\x04": "zip",
}
METADATA_NAME = re.compile(r"__[^/]*__($|/)")
PAX_RECORD = re.compile(rb"(\d{1,7}) ([^=]+)=")


class TarError(ValueError):
    """Says what is wrong with a header."""


class ShortWindowError(Exception):
    """The headers of a member go on to `end`, which is past the bytes at hand."""

    def __init__(self, end: int) -> None:
        self.end = end


class Member(NamedTuple):
    name: str
    is_file: bool
    # Where its data starts in the window. The data may go on past the window's end.
    start: int
    size: int

    @property
    def end(self) -> int:
        """Where the next member's headers start."""
        return self.start + padded(self.size)

    def key_and_field(self) -> tuple[str, str] | None:
        """`a/b.seg.PNG` is the field `seg.png` of the sample `a/b`. None if it is in no sample."""
        if not self.is_file or METADATA_NAME.match(self.name):
            return None
        last_slash = self.name.rfind("/")
        dot = self.name.find(".", last_slash + 1)
        if dot < 0:
            return None
        # WebDataset takes a hidden file for a field of its folder, unless that has a dot too.
        if dot == last_slash + 1:
            folder = self.name[self.name.rfind("/", 0, max(last_slash, 0)) + 1 : dot]
            if not folder or "." in folder:
                return None
        return self.name[:dot], self.name[dot + 1 :].lower()

    def add_to(self, check: int) -> int:
        """Extends a CRC of the names and sizes of a sample's members."""
        return zlib.crc32(f"{self.name}\0{self.size}\0".encode(errors="surrogateescape"), check)


def padded(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


def compression_of(start: bytes) -> str | None:
    return next((name for magic, name in COMPRESSIONS.items() if start.startswith(magic)), None)


def text_in(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def number_in(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's base 256, for what octal has no room for.
        return int.from_bytes(field[1:], "big")
    digits = text_in(field).strip()
    if digits.strip(b"01234567"):
        raise TarError("a header has no number where one belongs")
    return int(digits or b"0", 8)


def verify_checksum(header: bytes) -> None:
    # Adler-32 holds one more than the sum of up to 256 bytes, and is far quicker than sum().
    first, second = header[:148] + b"        " + header[156:256], header[256:]
    total = (zlib.adler32(first) & 0xFFFF) + (zlib.adler32(second) & 0xFFFF) - 2
    stored = number_in(header[148:156])
    # Some old programs added signed bytes.
    if stored != total and stored != total - 256 * sum(byte > 127 for byte in first + second):
        raise TarError("a header fails its checksum")


def pax_records(data: bytes) -> dict[bytes, bytes]:
    records = {}
    position = 0
    while position < len(data) and data[position] != 0:
        match = PAX_RECORD.match(data, position)
        end = position + int(match[1]) if match else 0
        if not match or not match.end() < end <= len(data) or data[end - 1] != ord("\n"):
            raise TarError("a pax header is malformed")
        records[match[2]] = data[match.end() : end - 1]
        position = end
    return records


def take(window: bytes, start: int, size: int) -> bytes:
    if start + size > len(window):
        raise ShortWindowError(start + size)
    return window[start : start + size]


def read_member(window: bytes, position: int) -> Member | None:
    """The member whose headers start at `position`, or None at the archive's end marker."""
    limit = position + MAX_HEADER_BYTES
    overrides: dict[bytes, bytes] = {}
    while True:
        header = take(window, position, BLOCK_BYTES)
        if header == END_BLOCK:
            if overrides:
                raise TarError("an extended header has no member after it")
            return None
        verify_checksum(header)
        kind, size = header[156], number_in(header[124:136])
        position += BLOCK_BYTES
        if kind not in PAX_KINDS and kind not in (LONG_NAME, LONG_LINK):
            return member_of(header, overrides, position, size)
        if position + size > limit:
            raise TarError(f"a member has over {MAX_HEADER_BYTES:,} bytes of headers")
        data = take(window, position, size)
        position += padded(size)
        if kind == LONG_NAME:
            overrides[b"path"] = text_in(data)
        elif kind not in (LONG_LINK, PAX_GLOBAL):
            overrides |= pax_records(data)


def member_of(header: bytes, overrides: dict[bytes, bytes], start: int, size: int) -> Member:
    path = overrides.get(b"path")
    if not path:
        path = text_in(header[:100])
        # GNU's format has other things in the place of the prefix.
        if header[257:263] == b"ustar\0" and header[345]:
            path = text_in(header[345:500]) + b"/" + path
    name, kind = path.decode(errors="surrogateescape"), header[156]
    if kind == SPARSE or any(key.startswith(b"GNU.sparse.") for key in overrides):
        raise TarError(f"{name!r} is stored sparse; make the shard without tar's --sparse")
    if large_size := overrides.get(b"size"):
        if not large_size.isdigit() or len(large_size) > 20:
            raise TarError(f"the size of {name!r} is not a number")
        size = int(large_size)
    is_file = kind in FILE_KINDS and not name.endswith("/")
    return Member(name, is_file, start, 0 if kind in KINDS_WITHOUT_DATA else size)

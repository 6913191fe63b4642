"""Finds where the samples of tar shards lie, by reading their headers."""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spatefs import Client
from spatefs.torch._indexing import Progress
from spatefs.torch._tar_format import (
    BLOCK_BYTES,
    Member,
    ShortWindowError,
    TarError,
    compression_of,
    read_member,
)

# A row for each sample: its start, its end, and the CRC of its members' names and sizes.
Spans = NDArray[np.uint64]

# Shared among the shards that are being scanned. Many shards keep the cluster busy with small
# reads, which skip the members' data. A few need large reads, which save round trips.
ROUND_BYTES = 2 << 20


class Scan:
    """One shard's scan. It is fed windows of the shard, each from `offset`, until it is `done`."""

    def __init__(self, path: str, size: int) -> None:
        self.path = path
        self.size = size
        self.offset = 0
        self.needed_bytes = BLOCK_BYTES
        self.done = False
        self._ended = False
        self._rows = array("Q")
        self._key: str | None = None
        self._fields: set[str] = set()

    def spans(self) -> Spans:
        return np.array(self._rows, np.uint64).reshape(-1, 3)

    def feed(self, window: bytes) -> None:
        base = self.offset
        if len(window) < self.needed_bytes:
            raise self._failure(window, "is truncated: it has no end marker")
        try:
            while not self._ended:
                member = read_member(window, self.offset - base)
                if member is None:
                    self._ended = True
                else:
                    self._add(member, base)
        except ShortWindowError as short:
            self.needed_bytes = base + short.end - self.offset
            return
        except TarError as error:
            raise self._failure(window, f"cannot be read at byte {self.offset}: {error}") from None
        # A header that was wiped looks like the end marker, and must not hide what follows it.
        if window[self.offset - base :].strip(b"\0"):
            problem = "is damaged, or is several archives joined: data follows its end marker"
            raise ValueError(f"{self.path} {problem}")
        self.offset, self.needed_bytes = base + len(window), 1
        self.done = self.offset >= self.size

    def _add(self, member: Member, base: int) -> None:
        start, self.offset = self.offset, base + member.end
        if self.offset > self.size:
            raise ValueError(f"{self.path} is truncated: it ends inside {member.name!r}")
        if (named := member.key_and_field()) is None:
            return
        key, field = named
        if key != self._key:
            self._key, self._fields = key, {"__key__", "__url__"}
            self._rows.extend((start, 0, 0))
        if field in self._fields:
            raise ValueError(f"{self.path} has the field {field!r} twice in the sample {key!r}")
        self._fields.add(field)
        self._rows[-2] = base + member.start + member.size
        self._rows[-1] = member.add_to(self._rows[-1])

    def _failure(self, window: bytes, problem: str) -> ValueError:
        if self.offset == 0 and (compression := compression_of(window)):
            problem = (
                f"is compressed with {compression}, which rules out random access; "
                "store it as a plain tar file"
            )
        elif self.offset == 0 and window[257:262] != b"ustar":
            problem = "is not a tar file" if window else "is empty"
        return ValueError(f"{self.path} {problem}")


def run_scans(client: Client, scans: Sequence[Scan], progress: Progress) -> None:
    """Advances them all together, by one batched read a round. `progress` counts MiB."""
    while scans := [scan for scan in scans if not scan.done]:
        share = ROUND_BYTES // len(scans)
        reads = [(scan.path, scan.offset, scan.needed_bytes + share) for scan in scans]
        for scan, window in zip(scans, client.read_batch(reads), strict=True):
            before = scan.offset
            scan.feed(window)
            progress.advance((scan.offset - before) / (1 << 20))

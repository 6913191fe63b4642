"""Keeps the index of each tar shard, so that it is scanned once.

docs/data-loading.md gives the format. A version has its own file name, and so leaves the files of
other versions alone.
"""

import contextlib
import hashlib
import os
import posixpath
import random
import secrets
import struct
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from spatefs import Client
from spatefs.torch._indexing import Progress, in_parallel
from spatefs.torch._tar_format import BLOCK_BYTES
from spatefs.torch._tar_scan import Scan, Spans, run_scans

FOLDER = ".spate-index"
SUFFIX = ".v1"
HEADER = struct.Struct("<8sQQq")
ROW_BYTES = 24
CRC_BYTES = 4
SHARDS_AT_ONCE = 64


@dataclass
class Shard:
    path: str
    status: os.stat_result
    spans: Spans | None = None

    def index_header(self) -> bytes:
        # Not ctime, which chmod and sealing may change.
        status = self.status
        return HEADER.pack(b"SPATETAR", status.st_ino, status.st_size, status.st_mtime_ns)

    def max_index_bytes(self) -> int:
        return HEADER.size + self.status.st_size // BLOCK_BYTES * ROW_BYTES + CRC_BYTES

    def index_beside(self) -> str:
        folder, name = posixpath.split(self.path)
        return posixpath.join(folder, FOLDER, name + SUFFIX)

    def index_in_cache(self) -> Path:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        name = hashlib.sha256(os.fsencode(self.path)).hexdigest()
        return Path(cache, "spatefs", "tar-index", name + SUFFIX)


def crc_of(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(CRC_BYTES, "little")


def encode(shard: Shard, spans: Spans) -> bytes:
    data = shard.index_header() + spans.astype("<u8").tobytes()
    return data + crc_of(data)


def decode(shard: Shard, stored: bytes) -> Spans | None:
    """None unless it is a sound index of this very shard."""
    data, crc = stored[:-CRC_BYTES], stored[-CRC_BYTES:]
    if not data.startswith(shard.index_header()) or crc != crc_of(data):
        return None
    if (len(data) - HEADER.size) % ROW_BYTES:
        return None
    spans = np.frombuffer(data, "<u8", offset=HEADER.size).reshape(-1, 3)
    bounds = np.append(spans[:, :2], np.uint64(shard.status.st_size))
    return spans if (bounds[:-1] <= bounds[1:]).all() else None


def load(client: Client, shard: Shard) -> None:
    with contextlib.suppress(OSError):
        path = shard.index_beside()
        if (size := client.stat(path).st_size) <= shard.max_index_bytes():
            shard.spans = decode(shard, client.read_batch([(path, 0, size)])[0])
    if shard.spans is None:
        with contextlib.suppress(OSError):
            cached = shard.index_in_cache()
            if cached.stat().st_size <= shard.max_index_bytes():
                shard.spans = decode(shard, cached.read_bytes())


def store_beside(client: Client, path: str, index: bytes) -> None:
    folder = posixpath.dirname(path)
    client.makedirs(folder, exist_ok=True)
    temporary = f"{folder}/{secrets.token_hex(8)}.tmp"
    try:
        client.write_bytes(temporary, index)
        client.rename(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            client.unlink(temporary)
        raise


def store_in_cache(path: Path, index: bytes) -> None:
    """Without a sync: the CRC catches what a power cut leaves."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{secrets.token_hex(8)}.tmp")
    try:
        temporary.write_bytes(index)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def store(client: Client, shard: Shard) -> str | None:
    """Gives the reasons, if there was nowhere to keep the index."""
    assert shard.spans is not None
    index = encode(shard, shard.spans)
    try:
        store_beside(client, shard.index_beside(), index)
    except OSError as beside:
        try:
            store_in_cache(shard.index_in_cache(), index)
        except OSError as in_cache:
            return f"{beside}; {in_cache}"
    return None


def load_all(client: Client, shards: Sequence[Shard], progress: Progress) -> list[Shard]:
    """Gives those that have no index yet."""
    for _ in in_parallel(partial(load, client), shards):
        progress.advance()
    return [shard for shard in shards if shard.spans is None]


def index_shards(client: Client, shards: Sequence[Shard]) -> list[Spans]:
    """Loads the indexes that exist, and makes and keeps the others."""
    missing = load_all(client, shards, Progress("loading indexes", "shards", len(shards)))
    # Ranks that start together go in different orders and look again before each group, so they
    # share the work with no lock to wait for. The global generator is the user's.
    random.SystemRandom().shuffle(missing)
    total_mib = round(sum(shard.status.st_size for shard in missing) / (1 << 20))
    progress = Progress(f"indexing {len(missing):,} shards", "MiB", total_mib)
    failure = None
    for start in range(0, len(missing), SHARDS_AT_ONCE):
        group = missing[start : start + SHARDS_AT_ONCE]
        for shard, _ in zip(group, in_parallel(partial(load, client), group), strict=True):
            if shard.spans is not None:
                progress.advance(shard.status.st_size / (1 << 20))
        group = [shard for shard in group if shard.spans is None]
        scans = [Scan(shard.path, shard.status.st_size) for shard in group]
        run_scans(client, scans, progress)
        for shard, scan in zip(group, scans, strict=True):
            shard.spans = scan.spans()
        for reasons in in_parallel(partial(store, client), group):
            failure = failure or reasons
    if failure:
        message = f"an index could not be kept, so its shard will be scanned again: {failure}"
        warnings.warn(message, stacklevel=3)
    return [shard.spans for shard in shards if shard.spans is not None]

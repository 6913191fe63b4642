"""A dataset of the samples in MDS shards, the format of MosaicML's Streaming."""

import json
import posixpath
import struct
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spatefs import Client
from spatefs.torch._dataset import BatchDataset, Transform
from spatefs.torch._indexing import Progress, in_parallel
from spatefs.torch._mds_encodings import decoder_for, split
from spatefs.torch._patterns import Patterns, locate_all

VERSION = 2
MAX_INDEX_BYTES = 1 << 30


class Column(NamedTuple):
    name: str
    encoding: str
    # None if each sample gives its own.
    size: int | None


@dataclass(frozen=True)
class Shard:
    path: str
    size: int
    samples: int
    columns: tuple[Column, ...]
    compression: str | None


def field_of(record: object, name: str, kind: type) -> Any:
    value = record.get(name) if isinstance(record, dict) else None
    if type(value) is not kind or (isinstance(value, int) and value < 0):
        raise ValueError(f"{name!r} is missing, or is not a valid {kind.__name__}")
    return value


def check_version(record: object) -> None:
    if (version := field_of(record, "version", int)) != VERSION:
        raise ValueError(f"it has version {version}, and only {VERSION} is known")


def parse_columns(record: object, allow_pickle: bool) -> tuple[Column, ...]:
    lists = [field_of(record, f"column_{each}", list) for each in ("names", "encodings", "sizes")]
    if len(set(map(len, lists))) != 1:
        raise ValueError("the lists of its columns differ in length")
    columns = tuple(map(Column, *lists))
    for name, encoding, size in columns:
        if type(name) is not str or not (size is None or (type(size) is int and size > 0)):
            raise ValueError(f"the column {name!r} has a bad name or size")
        if type(encoding) is not str or decoder_for(encoding) is None:
            raise ValueError(f"the column {name!r} has the unknown encoding {encoding!r}")
        if encoding == "pkl" and not allow_pickle:
            raise ValueError(
                f"the column {name!r} is pickled, so reading it can run any code; "
                "pass allow_pickle=True if you trust the dataset"
            )
    return columns


def parse_shard(record: dict[str, Any], folder: str, allow_pickle: bool) -> Shard:
    check_version(record)
    if (kind := field_of(record, "format", str)) != "mds":
        raise ValueError(f"it lists shards of the format {kind!r}, not 'mds'")
    file = field_of(record, "raw_data", dict)
    name = field_of(file, "basename", str)
    if name.startswith("/") or ".." in name.split("/") or "\0" in name:
        raise ValueError(f"the shard {name!r} is not inside the dataset's folder")
    return Shard(
        posixpath.join(folder, name),
        field_of(file, "bytes", int),
        field_of(record, "samples", int),
        parse_columns(record, allow_pickle),
        record.get("compression"),
    )


def read_index(client: Client, allow_pickle: bool, folder: str) -> list[Shard]:
    path = posixpath.join(folder, "index.json")
    if (size := client.stat(path).st_size) > MAX_INDEX_BYTES:
        raise ValueError(f"{path} cannot be used: it has over {MAX_INDEX_BYTES:,} bytes")
    (text,) = client.read_batch([(path, 0, size)])
    try:
        index = json.loads(text)
        check_version(index)
        return [parse_shard(each, folder, allow_pickle) for each in field_of(index, "shards", list)]
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} cannot be used: {error}") from None


def read_offsets(client: Client, shard: Shard) -> NDArray[np.uint32]:
    """Where each sample starts, and where the last one ends."""
    try:
        size = client.stat(shard.path).st_size
    except FileNotFoundError:
        if not shard.compression:
            raise
        raise ValueError(
            f"{shard.path} is stored compressed with {shard.compression}, which rules out random "
            "access; decompress it to that name, or write the dataset with compression=None"
        ) from None
    if size != shard.size:
        raise ValueError(
            f"{shard.path} is truncated or was replaced: it has {size:,} bytes, "
            f"and index.json says {shard.size:,}"
        )
    table_bytes = 4 * (shard.samples + 2)
    if table_bytes <= size < 1 << 32:
        table = np.empty(shard.samples + 2, "<u4")
        (received,) = client.read_batch([(shard.path, 0, table_bytes)], into=[table])
        count, offsets = table[0], table[1:]
        whole = received == table_bytes and count == shard.samples and offsets[-1] == size
        if whole and offsets[0] >= table_bytes and (offsets[:-1] <= offsets[1:]).all():
            return offsets
    raise ValueError(
        f"{shard.path} is damaged: it does not start with a table of the "
        f"{shard.samples:,} samples that index.json gives it"
    )


def decode_sample(columns: tuple[Column, ...], data: bytes) -> dict[str, Any]:
    varying = sum(column.size is None for column in columns)
    stored = iter(struct.unpack_from(f"<{varying}I", data))
    sizes = [column.size or next(stored) for column in columns]
    sample = {}
    for column, value in zip(columns, split(data, 4 * varying, sizes), strict=True):
        decode = decoder_for(column.encoding)
        assert decode is not None
        sample[column.name] = decode(value)
    return sample


class MDSDataset(BatchDataset):
    """The samples of uncompressed MDS shards, in the order of their index.

    `folders` is the folder of an `index.json`, a pattern such as `part-{0..7}`, or a list of those.
    A sample is a dict of decoded columns, and `transform` is applied to it. Columns of the encoding
    `pkl` can run any code when they are read, and are refused without `allow_pickle`.
    """

    def __init__(
        self,
        folders: Patterns,
        *,
        allow_pickle: bool = False,
        transform: Transform | None = None,
        client: Client | None = None,
    ) -> None:
        self._client, paths = locate_all(folders, client)
        indexes = in_parallel(partial(read_index, self._client, allow_pickle), paths)
        self._shards = [shard for index in indexes for shard in index]
        self._offsets = []
        progress = Progress("opening MDS shards", "shards", len(self._shards))
        for offsets in in_parallel(partial(read_offsets, self._client), self._shards):
            self._offsets.append(offsets)
            progress.advance()
        super().__init__((shard.samples for shard in self._shards), transform)

    def _read(self, places: list[tuple[int, int]]) -> list[Any]:
        reads = []
        for part, number in places:
            start, end = self._offsets[part][number : number + 2].tolist()
            reads.append((self._shards[part].path, start, end - start))
        samples = []
        for (part, number), data in zip(places, self._client.read_batch(reads), strict=True):
            shard = self._shards[part]
            try:
                sample = decode_sample(shard.columns, data)
            except ImportError:
                raise
            except Exception as error:  # Each decoder's library has kinds of its own.
                problem = f"sample {number} of {shard.path} cannot be decoded: {error!r}"
                raise ValueError(problem) from error
            samples.append(self._transformed(sample))
        return samples

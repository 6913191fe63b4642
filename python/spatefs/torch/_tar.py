"""A dataset of the samples in WebDataset's tar shards."""

import errno
import stat
from typing import Any

from spatefs import Client
from spatefs.torch._dataset import BatchDataset, Transform
from spatefs.torch._indexing import Progress, in_parallel
from spatefs.torch._patterns import Patterns, locate_all
from spatefs.torch._tar_format import ShortWindowError, TarError, read_member
from spatefs.torch._tar_index import Shard, index_shards

# The compressed kinds are taken so that they are refused, rather than passed over in silence.
SHARD_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tar.lz4")


def find_shards(client: Client, paths: list[str]) -> list[Shard]:
    shards = []
    progress = Progress("finding shards", "paths", len(paths))
    for path, status in zip(paths, in_parallel(client.stat, paths), strict=True):
        progress.advance()
        if not stat.S_ISDIR(status.st_mode):
            shards.append(Shard(path, status))
            continue
        inside = [
            Shard(entry.path, entry.stat())
            for entry in client.scandir(path)
            if entry.name.endswith(SHARD_SUFFIXES) and not entry.is_dir()
        ]
        if not inside:
            raise FileNotFoundError(errno.ENOENT, "there are no .tar files in this folder", path)
        shards += inside
    return shards


def sample_in(span: bytes, path: str, check: int) -> dict[str, Any] | None:
    """None unless the span holds just the members that were indexed."""
    sample: dict[str, Any] = {"__key__": None, "__url__": path}
    position = found = 0
    while position < len(span):
        try:
            member = read_member(span, position)
        except (TarError, ShortWindowError):
            return None
        if member is None or member.start + member.size > len(span):
            return None
        if named := member.key_and_field():
            sample["__key__"], field = named
            sample[field] = span[member.start : member.start + member.size]
            found = member.add_to(found)
        position = member.end
    return sample if found == check and sample["__key__"] is not None else None


class TarDataset(BatchDataset):
    """The samples of uncompressed tar shards, as WebDataset gives them before decoding.

    `shards` is a shard, a folder of them, a pattern such as `train-{000..127}.tar`, or a list of
    those. A sample is a dict of `__key__`, `__url__` and each member's bytes by its extension;
    `transform` is applied to it. Each shard is indexed when it is first used, and its index kept.
    """

    def __init__(
        self, shards: Patterns, *, transform: Transform | None = None, client: Client | None = None
    ) -> None:
        self._client, paths = locate_all(shards, client)
        found = find_shards(self._client, paths)
        self._paths = [shard.path for shard in found]
        self._spans = index_shards(self._client, found)
        super().__init__(map(len, self._spans), transform)

    def _read(self, places: list[tuple[int, int]]) -> list[Any]:
        # A sample is one range, headers and all. So the index needs no names, and the headers show
        # whether the shard is still the one that was indexed.
        reads, checks = [], []
        for shard, number in places:
            start, end, check = self._spans[shard][number].tolist()
            reads.append((self._paths[shard], start, end - start))
            checks.append(check)
        spans = self._client.read_batch(reads)
        samples = []
        for (path, start, _), check, span in zip(reads, checks, spans, strict=True):
            if (sample := sample_in(span, path, check)) is None:
                raise ValueError(f"{path} has changed at byte {start} since it was indexed")
            samples.append(self._transformed(sample))
        return samples

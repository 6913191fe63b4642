"""Reads boxes of stored tensors in batches, straight into their targets where layouts match."""

import errno
import itertools
from collections.abc import Sequence
from functools import partial

import torch

from spatefs import File
from spatefs.torch._checkpoint_archive import StoredTensor
from spatefs.torch._checkpoint_pipeline import Action, Pipeline
from spatefs.torch._checkpoint_tensors import copy_into, divide, own_memory, scratch, span

# Reading across a smaller gap is cheaper than one more request.
_MIN_SKIP_BYTES = 8192
_MAX_BATCH_RANGES = 1024


class Input:
    """Of one file. Targets are filled, and `then` is called, by the time that drain() returns."""

    def __init__(self, file: File, path: str, pipeline: Pipeline) -> None:
        self._file = file
        self._path = path
        self._pipeline = pipeline
        self._reads: list[tuple[int, memoryview]] = []
        self._size_bytes = 0
        self._afterwards: list[Action] = []

    def read(self, stored: StoredTensor, corner: Sequence[int], target: torch.Tensor) -> None:
        """Fills a plain tensor with the box of its shape that starts at `corner`."""
        if not target.numel():
            return
        width = stored.dtype.itemsize
        offset = stored.offset + _distance(corner, stored.strides) * width
        # In the stored order, which may be transposed or channels-last.
        order = sorted(range(target.dim()), key=lambda axis: -stored.strides[axis])
        target, strides = target.permute(order), [stored.strides[axis] for axis in order]
        for index in divide(target.shape, strides, self._pipeline.step_bytes // width):
            skipped = _distance([cut.start for cut in index], strides)
            self._read_part(stored.dtype, offset + skipped * width, strides, target[index])

    def then(self, action: Action) -> None:
        """Calls it after the reads so far."""
        self._afterwards.append(action)

    def start(self) -> None:
        reads, afterwards = self._reads, self._afterwards
        self._reads, self._size_bytes, self._afterwards = [], 0, []
        if reads or afterwards:
            self._pipeline.start(partial(self._transfer, reads), afterwards)

    def drain(self) -> None:
        self.start()
        self._pipeline.drain()

    def _read_part(
        self, dtype: torch.dtype, offset: int, strides: list[int], target: torch.Tensor
    ) -> None:
        shape, width = target.shape, dtype.itemsize
        # The innermost axes make runs of elements that are neighbours in the file.
        outer, run = len(shape), 1
        while outer and (shape[outer - 1] == 1 or strides[outer - 1] == run):
            outer -= 1
            run *= shape[outer]
        covered = span(shape, strides)
        gaps = target.numel() // run - 1
        if (covered - target.numel()) * width < gaps * _MIN_SKIP_BYTES:
            staged, memory = scratch([covered], dtype)
            self._reads.append((offset, memory))
            self.then(partial(copy_into, target, staged.as_strided(shape, strides)))
        else:
            direct = own_memory(target) if target.dtype == dtype else None
            if direct is None:
                staged, memory = scratch(shape, dtype)
                self.then(partial(copy_into, target, staged))
            else:
                memory = direct
            run_bytes = run * width
            for number, corner in enumerate(itertools.product(*map(range, shape[:outer]))):
                into = memory[number * run_bytes : (number + 1) * run_bytes]
                self._reads.append((offset + _distance(corner, strides) * width, into))
        self._size_bytes += len(memory)
        if self._size_bytes >= self._pipeline.step_bytes or len(self._reads) >= _MAX_BATCH_RANGES:
            self.start()

    def _transfer(self, reads: list[tuple[int, memoryview]]) -> None:
        ranges = [(offset, len(into)) for offset, into in reads]
        counts = self._file.read_batch(ranges, into=[into for _, into in reads])
        if counts != [length for _, length in ranges]:
            raise OSError(errno.EIO, "the checkpoint's file was truncated in the load", self._path)


def _distance(corner: Sequence[int], strides: Sequence[int]) -> int:
    """The axes that `corner` lacks count as zero."""
    return sum(place * stride for place, stride in zip(corner, strides, strict=False))

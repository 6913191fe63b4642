"""Appends a rank's items to its file, from the tensors' own memory where it can."""

from functools import partial

import torch

from spatefs import File, _buffers
from spatefs.torch._checkpoint_envelope import ALIGNMENT, Envelope
from spatefs.torch._checkpoint_pipeline import MIB, Pipeline
from spatefs.torch._checkpoint_tensors import (
    copy_into,
    divide,
    is_plain,
    own_memory,
    packed_strides,
    scratch,
)

# The writes to a chunk take turns, and each costs a sync. So only whole blocks of the default
# chunk size are written: small items, and the edges of large ones, are first gathered into one.
_BLOCK_BYTES = MIB


class Output:
    """With `borrow`, tensors must not change until the pipeline is drained."""

    def __init__(self, file: File, pipeline: Pipeline, *, borrow: bool) -> None:
        self._file = file
        self._pipeline = pipeline
        self._borrow = borrow
        self._writes: list[tuple[int, memoryview]] = []
        self._started_bytes = 0
        self._queued_bytes = 0
        self._block = memoryview(bytearray(_BLOCK_BYTES))
        self._filled_bytes = 0

    @property
    def position(self) -> int:
        return self._queued_bytes + self._filled_bytes

    def align(self) -> None:
        self.write(bytes(-self.position % ALIGNMENT))

    def write(self, data: bytes | memoryview) -> int:
        """Takes a copy."""
        view = memoryview(data)
        if view.nbytes:
            self._append(view.cast("B"), borrow=False)
        return view.nbytes

    def flush(self) -> None:
        """torch.save() asks for this, but a block is written only once."""

    def write_tensor(self, tensor: torch.Tensor) -> None:
        if not is_plain(tensor):
            # The clone drops whatever else is in its storage.
            torch.save(tensor.cpu().clone(), self)  # type: ignore[arg-type]
            return
        envelope = Envelope(tensor.dtype, tuple(tensor.shape), tensor.nbytes)
        self.write(envelope.head())
        crc = self._write_elements(tensor) if tensor.numel() else 0
        self.write(envelope.tail(crc))

    def finish(self) -> None:
        """Returns once everything is durable."""
        if self._filled_bytes:
            self._queue(self._block[: self._filled_bytes])
            self._filled_bytes = 0
        self._start_writes()
        self._pipeline.drain()

    def _write_elements(self, tensor: torch.Tensor) -> int:
        if (memory := own_memory(tensor)) is not None:
            return self._append(memory, borrow=self._borrow)
        crc = 0
        limit = self._pipeline.step_bytes // tensor.element_size()
        for index in divide(tensor.shape, packed_strides(tensor.shape), limit):
            part = tensor[index]
            staged, memory = scratch(part.shape, part.dtype)
            copy_into(staged, part)
            crc = self._append(memory, borrow=True, crc=crc)
        return crc

    def _append(self, data: memoryview, *, borrow: bool, crc: int = 0) -> int:
        """Carries on the CRC piece by piece, so that it overlaps with the earlier writes."""
        while data:
            room = _BLOCK_BYTES - self._filled_bytes
            piece, data = data[:room], data[room:]
            crc = _buffers.crc32(piece, crc)
            if borrow and len(piece) == _BLOCK_BYTES:
                self._queue(piece)
                continue
            self._block[self._filled_bytes : self._filled_bytes + len(piece)] = piece
            self._filled_bytes += len(piece)
            if self._filled_bytes == _BLOCK_BYTES:
                self._queue(self._block)
                self._block, self._filled_bytes = memoryview(bytearray(_BLOCK_BYTES)), 0
        return crc

    def _queue(self, block: memoryview) -> None:
        self._writes.append((self._queued_bytes, block))
        self._queued_bytes += len(block)
        if self._queued_bytes - self._started_bytes >= self._pipeline.step_bytes:
            self._start_writes()

    def _start_writes(self) -> None:
        if self._writes:
            self._pipeline.start(partial(self._file.write_batch, self._writes))
            self._writes, self._started_bytes = [], self._queued_bytes

"""Tensors as memory: their bytes, their division into bounded parts, and copies of them."""

import copy
import ctypes
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from spatefs import _buffers

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a dtype, a shape and the elements are all there is to it."""
    return (
        type(tensor) is torch.Tensor
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested)
    )


def _is_lazy(tensor: torch.Tensor) -> bool:
    return tensor.is_conj() or tensor.is_neg()


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    # Not by numpy(), after which a storage can never be resized, as FSDP needs.
    loan = _buffers.borrow(tensor, writable=True)
    memory: Any = (ctypes.c_char * loan.size).from_address(tensor.data_ptr())
    memory.loan = loan  # It keeps the storage alive.
    return memoryview(memory).cast("B")


def own_memory(tensor: torch.Tensor) -> memoryview | None:
    """The elements of a plain tensor, if host memory has them in order."""
    if tensor.is_cpu and tensor.is_contiguous() and not _is_lazy(tensor):
        return _bytes_of(tensor)
    return None


def scratch(shape: Sequence[int], dtype: torch.dtype) -> tuple[torch.Tensor, memoryview]:
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    return tensor, _bytes_of(tensor)


def copy_into(target: torch.Tensor, source: torch.Tensor) -> None:
    # As integers, since some dtypes have no strided copy, and NaNs must keep their bits.
    integer = _INTEGERS.get(source.element_size())
    if integer and target.dtype == source.dtype and not (_is_lazy(target) or _is_lazy(source)):
        target, source = target.view(integer), source.view(integer)
    target.copy_(source)


def packed_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return tuple(strides)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from a tensor's first through its last, gaps included. It must have some."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def divide(shape: Sequence[int], strides: Sequence[int], limit: int) -> Iterator[tuple[slice, ...]]:
    """Indices, in order, of parts that cover a tensor and each span at most `limit` elements."""
    if span(shape, strides) <= limit:
        yield ()
    elif (row := span(shape[1:], strides[1:])) <= limit:
        rows = (limit - row) // strides[0] + 1
        yield from ((slice(first, first + rows),) for first in range(0, shape[0], rows))
    else:
        for first in range(shape[0]):
            for rest in divide(shape[1:], strides[1:], limit):
                yield (slice(first, first + 1), *rest)


def snapshot(state: dict[str, Any]) -> dict[str, Any]:
    """A deep copy, with its tensors in host memory and no larger than what they view."""
    copies: dict[int, Any] = {}
    visited: dict[int, Any] = {}  # It keeps them alive, so that no id is reused.
    pending: list[Any] = [state]
    while pending:
        value = pending.pop()
        if id(value) in visited:
            continue
        visited[id(value)] = value
        if isinstance(value, torch.Tensor):
            copies[id(value)] = _copy_to_host(value)
        elif isinstance(value, Mapping):
            pending.extend(value.values())
        elif isinstance(value, list | tuple):
            pending.extend(value)
    return copy.deepcopy(state, copies)


def _copy_to_host(tensor: torch.Tensor) -> torch.Tensor:
    if hasattr(tensor, "local_shards"):
        # A ShardedTensor's to() ignores `copy`.
        moved = tensor.to("cpu")
        return copy.deepcopy(tensor) if moved is tensor else moved
    result = tensor.detach().to("cpu", copy=True)
    # An ordinary tensor's attributes can make it a shard of a larger one.
    for name, value in vars(tensor).items():
        vars(result).setdefault(name, value)
    return result

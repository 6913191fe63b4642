"""Borrows the memory of buffers and tensors, without importing NumPy or torch."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from . import _native

# An object with the buffer protocol, or a tensor. Python 3.11 has no type for the former.
Buffer: TypeAlias = Any


def _is_tensor(buffer: Buffer) -> bool:
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor_type is not None and isinstance(buffer, tensor_type)


def _borrow_tensor(tensor: Any) -> _native.Loan:
    if not tensor.is_cpu:
        raise ValueError(f"the tensor is on the device {tensor.device}, not in CPU memory")
    if tensor.layout != sys.modules["torch"].strided or not tensor.is_contiguous():
        raise ValueError("the tensor is not contiguous")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError("the tensor is a conjugate or negative view; resolve it first")
    storage, address, size = tensor.untyped_storage(), tensor.data_ptr(), tensor.nbytes
    start = tensor.storage_offset() * tensor.element_size()
    if size and (not address or start + size > storage.nbytes()):
        raise ValueError(f"the {type(tensor).__name__} has no memory of its own")
    return _native.Loan(storage, address, size)


def borrow(buffer: Buffer, *, writable: bool) -> _native.Loan:
    if _is_tensor(buffer):
        return _borrow_tensor(buffer)
    if hasattr(buffer, "__cuda_array_interface__"):
        raise ValueError("the buffer is on a GPU, not in CPU memory")
    if getattr(getattr(buffer, "dtype", None), "hasobject", False):
        raise ValueError("the array holds Python objects, not bytes")
    return _native.Loan(buffer, writable)


def is_fleeting(buffer: Buffer) -> bool:
    """Whether it is memory that C code lends for one call, as io.BufferedReader and torch.save do.

    No reference keeps that alive for an interrupted transfer, so it has to be copied.
    """
    return type(buffer) is memoryview and buffer.obj is None


def borrow_to_write(data: Buffer) -> _native.Loan:
    return borrow(bytes(data) if is_fleeting(data) else data, writable=False)


def pin(buffers: Iterable[Buffer]) -> None:
    """After an interruption: keeps resize_() from freeing memory that a transfer still uses."""
    for tensor in filter(_is_tensor, buffers):
        torch = sys.modules["torch"]
        whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage())
        with contextlib.suppress(RuntimeError):  # NumPy is not installed.
            whole.numpy()


@contextlib.contextmanager
def pinned_if_interrupted(buffers: Iterable[Buffer]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        pin(buffers)
        raise


def crc32(data: Buffer, seed: int = 0) -> int:
    """As zlib.crc32, but faster, and for tensors too."""
    return _native.crc32(borrow_to_write(data), seed)

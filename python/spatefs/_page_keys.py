"""The chained keys of a prompt's pages."""

from __future__ import annotations

import array
import operator
import sys
from collections.abc import Iterable
from typing import Any

from . import _native

_KEY_BYTES = 32


def _dtype_name(dtype: Any) -> str:
    """The same for "float16", torch.float16 and numpy.float16."""
    if isinstance(dtype, str) or type(dtype) is getattr(sys.modules.get("torch"), "dtype", None):
        return str(dtype).removeprefix("torch.")
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(dtype, numpy.dtype | type):
        return str(numpy.dtype(dtype))
    raise TypeError(f"dtype must be a name, or a dtype of torch or NumPy, not {dtype!r}")


def _packed(tokens: Any) -> bytes:
    if isinstance(tokens, str | bytes | bytearray):
        raise TypeError(f"tokens must be token ids, not {type(tokens).__name__}")
    if getattr(tokens, "ndim", 1) != 1:
        raise ValueError(f"tokens must be one sequence; their shape is {list(tokens.shape)}")
    try:
        return array.array("q", tokens.tolist() if hasattr(tokens, "tolist") else tokens).tobytes()
    except OverflowError:
        raise ValueError("a token id does not fit in 64 bits") from None


def page_keys(
    tokens: Iterable[int],
    *,
    model: str,
    dtype: Any,
    page_size: int,
    rank: int = 0,
    world_size: int = 1,
    salt: str = "",
) -> list[bytes]:
    """A key for each full page of `page_size` tokens, for a KVCache.

    A key depends on every token up to its page's end, and on all the other arguments. `model` must
    change whenever the weights do. `rank` and `world_size` say which shard of the model this is.
    `salt` is for anything else that the page depends on, such as an adapter or a tenant.
    """
    for name, text in (("model", model), ("salt", salt)):
        if not isinstance(text, str):
            raise TypeError(f"{name} must be a string, not {type(text).__name__}")
    page_size, rank, world_size = map(operator.index, (page_size, rank, world_size))
    for name, number in (("page_size", page_size), ("rank", rank), ("world_size", world_size)):
        if not 0 <= number < 1 << 32:
            raise ValueError(f"{name} is out of range: {number}")
    keys = _native.page_keys(
        _packed(tokens),
        model.encode(),
        _dtype_name(dtype).encode(),
        page_size,
        rank,
        world_size,
        salt.encode(),
    )
    return [keys[start : start + _KEY_BYTES] for start in range(0, len(keys), _KEY_BYTES)]

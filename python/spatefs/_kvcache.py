"""A named cache of values on the storage nodes."""

from __future__ import annotations

import datetime
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, Self, overload

from . import _buffers, _native
from ._buffers import Buffer
from ._client import Client


def _positive(name: str, number: int, bits: int) -> int:
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise TypeError(f"{name} must be an integer, not {number!r}")
    if not 0 < operator.index(number) < 1 << bits:
        raise ValueError(f"{name} is out of range: {number}")
    return operator.index(number)


def _capacity_bytes(capacity: int | str | None) -> int:
    if isinstance(capacity, str):
        capacity = _native.parse_size(capacity.encode())
    return 0 if capacity is None else _positive("capacity", capacity, 64)


def _seconds(name: str, time: float | datetime.timedelta) -> float:
    if isinstance(time, datetime.timedelta):
        time = time.total_seconds()
    if isinstance(time, bool) or not isinstance(time, int | float):
        raise TypeError(f"{name} must be a number of seconds or a timedelta, not {time!r}")
    if not time > 0:
        raise ValueError(f"{name} must be a number of seconds above zero, not {time}")
    return float(time)


def _listed(keys: Iterable[bytes]) -> list[bytes]:
    if isinstance(keys, str | bytes | bytearray | memoryview):
        raise TypeError("give a list of keys, not one key")
    listed = list(keys)
    for index, key in enumerate(listed):
        if not isinstance(key, bytes):
            raise TypeError(f"a key must be bytes, and key {index} is {type(key).__name__}")
    return listed


class KVCache:
    """Creates or opens the cache `name`. It is thread-safe, and survives pickle and fork.

    `capacity` is in bytes, or like "2GiB"; `ttl` is in seconds from when a value is put, or
    math.inf. Either changes an existing cache. Left out, they stay as they are, or for a new cache
    are 16 GiB and math.inf. `replicas` is 1 by default, and cannot change.

    Any entry may be lost at any time. A node that is down, or silent for `timeout` seconds, means a
    miss or a failed put, not an exception.
    """

    MAX_KEY_BYTES: Final = 4096
    MAX_VALUE_BYTES: Final = 64 << 20

    def __init__(
        self,
        name: str,
        capacity: int | str | None = None,
        ttl: float | datetime.timedelta | None = None,
        *,
        replicas: int | None = None,
        create: bool = True,
        timeout: float | datetime.timedelta = 2.0,
        client: Client | None = None,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a cache's name must be a string, not {type(name).__name__}")
        capacity_bytes = _capacity_bytes(capacity)
        ttl_s = None if ttl is None else _seconds("ttl", ttl)
        copies = 0 if replicas is None else _positive("replicas", replicas, 32)
        self.__setstate__((name, _seconds("timeout", timeout), client or Client()))
        self._handle()  # A bad timeout is refused before anything changes.
        self._connection().open_cache(
            name.encode(), bool(create), capacity_bytes, 0.0 if ttl_s == math.inf else ttl_s, copies
        )

    def __getstate__(self) -> tuple[str, float, Client | None]:
        return self.name, self._timeout, self._client

    def __setstate__(self, state: tuple[str, float, Client | None]) -> None:
        self.name, self._timeout, self._client = state
        self._attached: _native.Cache | None = None

    def __repr__(self) -> str:
        return f"<spatefs.KVCache name={self.name!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Lets go of the cluster. The cache stays, and so does a client that was given."""
        self._client = self._attached = None

    def _connection(self) -> _native.Connection:
        client = self._client
        if client is None:
            raise ValueError("the cache is closed")
        return client._link.connection()

    def _handle(self) -> _native.Cache:
        attached = self._attached
        if attached is None or attached.is_inherited:
            attached = self._connection().attach_cache(self.name.encode(), self._timeout)
            self._attached = attached
        return attached

    def put_many(self, items: Mapping[bytes, Buffer]) -> list[bool]:
        """Stores buffers or CPU tensors, and says of each in turn whether all replicas have it."""
        if not isinstance(items, Mapping):
            raise TypeError(f"give a mapping of keys to values, not {type(items).__name__}")
        keys, values = _listed(items.keys()), list(items.values())
        loans = [_buffers.borrow_to_write(value) for value in values]
        with _buffers.pinned_if_interrupted(values):
            return self._handle().put(keys, loans)

    @overload
    def get_many(self, keys: Iterable[bytes], into: None = None) -> list[bytes | None]: ...
    @overload
    def get_many(self, keys: Iterable[bytes], into: Sequence[Buffer]) -> list[int | None]: ...
    def get_many(
        self, keys: Iterable[bytes], into: Sequence[Buffer] | None = None
    ) -> list[bytes | None] | list[int | None]:
        """The values in order, with None for a miss.

        With `into`, each is read to the start of its buffer, and its length is given instead. The
        rest of a buffer, and all of it after a miss, may be overwritten. A buffer that is too short
        raises ValueError.
        """
        listed = _listed(keys)
        if into is None:
            return self._handle().get(listed)
        buffers = list(into)
        if len(buffers) != len(listed):
            raise ValueError(f"there are {len(listed)} keys and {len(buffers)} buffers")
        if any(map(_buffers.is_fleeting, buffers)):
            raise ValueError("a buffer is lent by C code, and could be gone before it is filled")
        loans = [_buffers.borrow(buffer, writable=True) for buffer in buffers]
        with _buffers.pinned_if_interrupted(buffers):
            lengths = self._handle().get_into(listed, loans)
        for index, (length, loan) in enumerate(zip(lengths, loans, strict=True)):
            if length > loan.size:
                raise ValueError(f"value {index} has {length} bytes, and its buffer {loan.size}")
        return [length or None for length in lengths]

    def sizes(self, keys: Iterable[bytes]) -> list[int | None]:
        """The lengths of the values, with None for a miss."""
        return [length or None for length in self._handle().sizes(_listed(keys))]

    def match_prefix(self, keys: Iterable[bytes]) -> int:
        """How many keys are there before the first miss. It takes one round trip."""
        return self._handle().match_prefix(_listed(keys))

    def delete(self, keys: Iterable[bytes]) -> int:
        """How many were there. OSError if a node that is out of reach may still have one."""
        return self._handle().delete(_listed(keys))

    def stats(self) -> dict[str, Any]:
        """The settings, and what all clients have done, as `spate kvcache stats --json` gives."""
        return {"name": self.name, **self._handle().stats()}

    def drop(self) -> None:
        """Removes the cache and all that it holds. Handles miss until another has its name."""
        self._connection().drop_cache(self.name.encode())

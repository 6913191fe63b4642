"""What batched reads of paths and of one open file have in common."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from . import _buffers, _native
from ._buffers import Buffer
from ._errors import about

MAX_OFFSET = 2**63 - 1

Outcome: TypeAlias = bytes | int | OSError


def check_offset(offset: int, what: str = "offset") -> int:
    offset = operator.index(offset)
    if not 0 <= offset <= MAX_OFFSET:
        raise ValueError(f"the {what} must be from 0 to 2**63 - 1, not {offset}")
    return offset


class Batch:
    """Requests of (name, offset, length), checked before any is sent, and their outcomes."""

    def __init__(
        self, requests: Sequence[tuple[Any, int, int | None]], into: Sequence[Buffer] | None
    ) -> None:
        if into is not None and len(into) != len(requests):
            raise ValueError(
                f"`into` must hold a buffer for each of {len(requests)} requests, not {len(into)}"
            )
        self._buffers = [] if into is None else list(into)
        self._requests: list[tuple[Any, int, int | None, _native.Loan | None]] = []
        # Stand-ins for memory that might not outlast the read, by the request's index.
        self._staged: dict[int, bytearray] = {}
        for index, (name, offset, length) in enumerate(requests):
            try:
                length = None if length is None else check_offset(length, "length")
                loan = None if into is None else self._borrow(index, length)
                self._requests.append((name, check_offset(offset), length, loan))
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"request {index}, for {name!r}: {error}") from None
        self.outcomes: list[Outcome] = [0] * len(requests)

    def _borrow(self, index: int, length: int | None) -> _native.Loan:
        loan = _buffers.borrow(self._buffers[index], writable=True)
        if length is not None and length > loan.size:
            raise ValueError(f"{length} bytes do not fit in a buffer of {loan.size}")
        if not _buffers.is_fleeting(self._buffers[index]):
            return loan
        self._staged[index] = bytearray(loan.size)
        return _native.Loan(self._staged[index], True)

    def passes(self, end: int) -> bool:
        return any(length is None or at + length > end for _, at, length, _ in self._requests)

    def fail(self, index: int, error: OSError) -> None:
        self.outcomes[index] = about(error, self._requests[index][0])

    def read(self, connection: _native.Connection, files: dict[int, _native.OpenFile]) -> None:
        """Carries out the requests whose indices are the keys of `files`."""
        reads: list[_native.Read] = []
        for index, file in files.items():
            name, offset, length, loan = self._requests[index]
            rest = max(file.length() - offset, 0)
            if length is None and loan is not None and rest > loan.size:
                raise ValueError(
                    f"request {index}, for {name!r}: "
                    f"the {rest} bytes to the end do not fit in a buffer of {loan.size}"
                )
            reads.append((file, offset, rest if length is None else min(length, rest), loan))
        with _buffers.pinned_if_interrupted(self._buffers):
            outcomes = connection.read(reads)
        for index, outcome in zip(files, outcomes, strict=True):
            if isinstance(outcome, OSError):
                self.fail(index, outcome)
                continue
            self.outcomes[index] = outcome
            if index in self._staged and isinstance(outcome, int):
                self._buffers[index].cast("B")[:outcome] = memoryview(self._staged[index])[:outcome]

    def results(self) -> list[Any]:
        """The outcomes, unless one is an error."""
        for outcome in self.outcomes:
            if isinstance(outcome, OSError):
                raise about(outcome, outcome.filename)
        return self.outcomes

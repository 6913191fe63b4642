"""Threads and progress for the work of opening a dataset."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

THREADS = 16
TASKS_AT_ONCE = 256
PROGRESS_INTERVAL_S = 2.0


def in_parallel(work: Callable[[Item], Outcome], items: Sequence[Item]) -> Iterator[Outcome]:
    """As map(), for work that mostly waits for the cluster."""
    with ThreadPoolExecutor(THREADS, "spatefs-index") as pool:
        for start in range(0, len(items), TASKS_AT_ONCE):
            yield from pool.map(work, items[start : start + TASKS_AT_ONCE])


class Progress:
    """Prints a line now and then, and so nothing for quick work. Whole lines suit ranks' logs."""

    def __init__(self, activity: str, unit: str, total: int | None = None) -> None:
        self._activity = activity
        self._unit = unit if total is None else f"of {total:,} {unit}"
        self._done = 0.0
        self._due = time.monotonic() + PROGRESS_INTERVAL_S

    def advance(self, amount: float = 1) -> None:
        self._done += amount
        if (now := time.monotonic()) >= self._due:
            self._due = now + PROGRESS_INTERVAL_S
            sys.stderr.write(f"spatefs: {self._activity}: {self._done:,.0f} {self._unit}\n")

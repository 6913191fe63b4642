"""Keeps a bounded number of bytes in flight, while the calling thread prepares the next ones."""

import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

MIB = 1 << 20
_MIN_WINDOW_BYTES = 4 * MIB
_MAX_WINDOW_BYTES = 64 * MIB
_THREADS = 8

Action = Callable[[], object]


def submit(threads: ThreadPoolExecutor, action: Callable[[], None]) -> Future[None]:
    """Runs it on the calling thread if the pool refuses, as all do once the main thread has ended.

    A program's last save may be an asynchronous one that it does not wait for, or in `atexit`.
    """
    with contextlib.suppress(RuntimeError):
        return threads.submit(action)
    action()
    done: Future[None] = Future()
    done.set_result(None)
    return done


class Pipeline:
    """For one thread. Leaving it waits for all that is in flight, which borrows others' memory."""

    def __init__(self, total_bytes: int) -> None:
        # What is in flight may be copies, so it has to stay a small part of the whole.
        window_bytes = min(max(total_bytes // 16, _MIN_WINDOW_BYTES), _MAX_WINDOW_BYTES)
        self.step_bytes = max(window_bytes // _THREADS // MIB, 1) * MIB
        self._depth = min(window_bytes // self.step_bytes, _THREADS)
        self._threads = ThreadPoolExecutor(self._depth, "spatefs-checkpoint")
        self._steps: deque[tuple[Future[None], Sequence[Action]]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)

    def start(self, transfer: Callable[[], None], then: Sequence[Action] = ()) -> None:
        """Runs `transfer`, of about `step_bytes`, in the background.

        `then` runs later, in order and on the calling thread, whose device stream it may need.
        """
        if len(self._steps) == self._depth:
            self._retire()
        self._steps.append((submit(self._threads, transfer), then))

    def drain(self) -> None:
        while self._steps:
            self._retire()

    def _retire(self) -> None:
        transfer, then = self._steps.popleft()
        transfer.result()
        for action in then:
            action()

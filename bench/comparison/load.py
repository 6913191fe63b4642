"""Writers and readers on a mount, which check every byte and note errors and the longest pause.

The system tests use it too. Each worker is a process: a child of the caller would otherwise inherit
its open files, and wait in closing them during an outage.
"""

import mmap
import multiprocessing
import os
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Self

from comparison.host import KIB, MIB

PROCESSES = multiprocessing.get_context("fork")
NOISE = random.Random(0).randbytes(4 * MIB)
DEADLINE_S = 60
REST_S = 0.005  # Between a worker's operations, which leaves the servers some of a small machine.


class LoadError(Exception):
    pass


class Slots(ABC):
    """Places that one writer rewrites in turn. Generation g goes to slot g % count."""

    count = 16

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.acknowledged = PROCESSES.RawValue("q", -1)

    @abstractmethod
    def size(self, generation: int) -> int: ...

    @abstractmethod
    def write(self, slot: int, data: bytes) -> None: ...

    @abstractmethod
    def read(self, slot: int) -> bytes: ...

    def contents(self, generation: int) -> bytes:
        start = generation * 4099 % MIB
        return generation.to_bytes(8) + NOISE[start : start + self.size(generation) - 8]

    def write_next(self) -> None:
        generation = self.acknowledged.value + 1
        self.write(generation % self.count, self.contents(generation))
        self.acknowledged.value = generation

    def check(self, slot: int) -> None:
        newest = self.acknowledged.value
        floor = newest - (newest - slot) % self.count
        data = self.read(slot)
        generation = int.from_bytes(data[:8])
        place = f"slot {slot} of {type(self).__name__}"
        if generation % self.count != slot or data != self.contents(generation):
            raise LoadError(f"{place} holds bytes that were never written there")
        if generation < floor:
            raise LoadError(f"{place} holds generation {generation}, but {floor} was acknowledged")

    def check_any(self) -> None:
        self.check(random.randrange(self.count))


class Files(Slots):
    """Whole files of up to three chunks, each renamed over the last."""

    def size(self, generation: int) -> int:
        return (100, 70 * KIB, 2 * MIB + 1, 9 * KIB, 300 * KIB)[generation % 5]

    def write(self, slot: int, data: bytes) -> None:
        (self.folder / "draft").write_bytes(data)
        (self.folder / "draft").rename(self.folder / f"file-{slot}")

    def read(self, slot: int) -> bytes:
        return (self.folder / f"file-{slot}").read_bytes()


class Ranges(Slots):
    """The start of each chunk of one file, overwritten in place and read past every cache."""

    def size(self, generation: int) -> int:
        return 16 * KIB

    def write(self, slot: int, data: bytes) -> None:
        descriptor = os.open(self.folder / "ranges", os.O_WRONLY | os.O_CREAT)
        with open(descriptor, "wb", buffering=0):
            os.pwrite(descriptor, data, slot * MIB)

    def read(self, slot: int) -> bytes:
        return read_direct(self.folder / "ranges", self.size(0), slot * MIB)


def pread_direct(descriptor: int, size: int, offset: int = 0) -> bytes:
    with mmap.mmap(-1, size) as buffer:
        return buffer[: os.preadv(descriptor, [buffer], offset)]


def read_direct(path: Path, size: int, offset: int = 0) -> bytes:
    """Bypasses the kernel's cache and the mount's read-ahead."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        return pread_direct(descriptor, size, offset)
    finally:
        os.close(descriptor)


class Worker:
    """Repeats an operation until it is told to stop, or meets an error."""

    def __init__(self, operation: Callable[[], None]) -> None:
        self.completed = PROCESSES.RawValue("q", 0)
        self.longest_s = PROCESSES.RawValue("d", 0)
        self.stopping = PROCESSES.RawValue("b", 0)
        self.errors = PROCESSES.SimpleQueue()
        self.process = PROCESSES.Process(target=self.repeat, args=(operation,), daemon=True)
        self.process.start()

    def repeat(self, operation: Callable[[], None]) -> None:
        while not self.stopping.value:
            start = time.monotonic()
            try:
                operation()
            except (LoadError, OSError) as error:
                self.errors.put(f"{operation.__name__}: {error}")
                raise SystemExit(1) from error
            self.longest_s.value = max(self.longest_s.value, time.monotonic() - start)
            self.completed.value += 1
            time.sleep(REST_S)

    def raise_any_error(self) -> None:
        if status := self.process.exitcode:
            silent = self.errors.empty()
            raise LoadError(f"a worker ended with {status}" if silent else self.errors.get())


class Load:
    """Runs for the length of a `with`, whose end raises any error and reads everything back."""

    def __init__(self, mount: Path) -> None:
        self.folder = mount / "load"
        self.slots = [Files(self.folder), Ranges(self.folder)]
        self.workers: list[Worker] = []
        self.longest_pause_s = 0.0  # What the slowest operation took. Set at the end.

    def __enter__(self) -> Self:
        self.folder.mkdir(exist_ok=True)
        for slots in self.slots:
            for _ in range(slots.count):
                slots.write_next()
        self.workers = [Worker(job) for s in self.slots for job in (s.write_next, s.check_any)]
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self.finish()
        finally:
            self.abandon()

    def advance(self) -> None:
        """Returns once every slot has been written again, and as many have been read."""
        goals = [worker.completed.value + Slots.count + 1 for worker in self.workers]
        self.wait_until(
            lambda: all(w.completed.value >= g for w, g in zip(self.workers, goals, strict=True))
        )

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + DEADLINE_S
        while True:
            reached = condition()
            for worker in self.workers:
                worker.raise_any_error()
            if reached:
                return
            if time.monotonic() > deadline:
                raise LoadError(f"the load has been stuck for {DEADLINE_S} s")
            time.sleep(0.02)

    def finish(self) -> None:
        for worker in self.workers:
            worker.stopping.value = 1
        self.wait_until(lambda: not any(worker.process.is_alive() for worker in self.workers))
        self.longest_pause_s = max((w.longest_s.value for w in self.workers), default=0.0)
        for slots in self.slots:
            for slot in range(slots.count):
                slots.check(slot)

    def abandon(self) -> None:
        """Ends the workers and forgets their errors. What was acknowledged must still be there."""
        for worker in self.workers:
            worker.process.kill()
        self.workers = []

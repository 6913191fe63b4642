"""Seven workloads that run on any mounted file system, each from cold caches."""

import multiprocessing
import random
import time
from collections.abc import Callable
from multiprocessing.synchronize import Barrier
from pathlib import Path

from comparison.host import KIB, MIB, BenchError, drop_caches, fio, progress

SMALL_BYTES = 32 * KIB
SMALL_FOLDERS = 20
WORKERS = 8
LARGE_FILES = 4
RANDOM_READERS = 16
NOISE = random.Random(0).randbytes(SMALL_BYTES)


def contents_of(path: Path) -> bytes:
    return path.name.encode() + NOISE[len(path.name) :]


def create_file(path: Path) -> None:
    path.write_bytes(contents_of(path))


def verify_file(path: Path) -> None:
    if path.read_bytes() != contents_of(path):
        raise BenchError(f"{path} does not hold what was written")


def work_through(paths: list[Path], action: Callable[[Path], None], gate: Barrier) -> None:
    gate.wait()  # Everyone is ready.
    gate.wait()  # The clock is running.
    for path in paths:
        action(path)


def files_per_second(action: Callable[[Path], None], shares: list[list[Path]]) -> float:
    """Gives each share to a process of its own, and releases them together."""
    context = multiprocessing.get_context("fork")
    gate = context.Barrier(len(shares) + 1)
    workers = [
        context.Process(target=work_through, args=(share, action, gate), daemon=True)
        for share in shares
    ]
    for worker in workers:
        worker.start()
    gate.wait()
    drop_caches()
    started = time.perf_counter()
    gate.wait()
    for worker in workers:
        worker.join()
    elapsed = time.perf_counter() - started
    if any(worker.exitcode != 0 for worker in workers):
        raise BenchError("a worker failed")
    return sum(map(len, shares)) / elapsed


class Workloads:
    def __init__(self, folder: Path, scale: float) -> None:
        def scaled(count: int) -> int:
            return max(1, round(count * scale))

        self.folder = folder
        self.large_bytes = scaled(512) * MIB
        self.random_ms = scaled(3000)
        self.herd_size = scaled(200)
        self.small = [folder / f"{n % SMALL_FOLDERS}" / f"{n}.sample" for n in range(scaled(4000))]
        self.shuffled = random.Random(0).sample(self.small, len(self.small))

    def create_small(self) -> float:
        for parent in {path.parent for path in self.small}:
            parent.mkdir()
        return files_per_second(create_file, [self.small[n::WORKERS] for n in range(WORKERS)])

    def read_small(self) -> float:
        return files_per_second(verify_file, [self.shuffled[n::WORKERS] for n in range(WORKERS)])

    def herd(self) -> float:
        return files_per_second(verify_file, [self.shuffled[:100]] * self.herd_size)

    def sequential(self, direction: str) -> float:
        figures = fio(
            direction,
            rw=direction,
            bs=MIB,
            directory=self.folder,
            filename_format="large-$jobnum",
            numjobs=LARGE_FILES,
            size=self.large_bytes,
            fallocate="none",
            end_fsync=1,  # fio's clock runs until the sync has ended.
        )
        return float(figures["bw_bytes"]) / MIB

    def random_reads(self, block_bytes: int) -> float:
        figures = fio(
            "read",
            rw="randread",
            bs=block_bytes,
            direct=1,
            directory=self.folder,
            filename=":".join(f"large-{number}" for number in range(LARGE_FILES)),
            size=LARGE_FILES * self.large_bytes,
            numjobs=RANDOM_READERS,
            thread=1,
            time_based=1,
            runtime=f"{self.random_ms}ms",
        )
        return float(figures["iops"])


def measure(system: str, folder: Path, scale: float) -> dict[str, float]:
    work = Workloads(folder, scale)
    # The large files come between writing the small ones and reading them, since a server's own
    # cache cannot be dropped but can be pushed out.
    steps: dict[str, Callable[[], float]] = {
        "Small-file create, files/s": work.create_small,
        "Large write, MiB/s": lambda: work.sequential("write"),
        "Large read, MiB/s": lambda: work.sequential("read"),
        "Random 4 KiB read, ops/s": lambda: work.random_reads(4 * KIB),
        "Random 128 KiB read, ops/s": lambda: work.random_reads(128 * KIB),
        "Small-file read, files/s": work.read_small,
        "Herd of openers, files/s": work.herd,
    }
    rates = {}
    for name, step in steps.items():
        rates[name] = step()
        progress(f"{system}: {name}: {rates[name]:,.0f}")
    return rates

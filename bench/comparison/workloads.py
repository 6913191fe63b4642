"""Workloads that run on any mounted file system, each from cold caches."""

import contextlib
import ctypes
import mmap
import multiprocessing
import os
import random
import resource
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.synchronize import Barrier
from pathlib import Path

from comparison.host import (
    KIB,
    MIB,
    BenchError,
    drop_caches,
    find_processes,
    fio,
    peak_resident_bytes,
    progress,
    run,
    serves_fuse,
)

SMALL_BYTES = 32 * KIB
SMALL_FOLDERS = 20
WORKERS = 8
LARGE_FILES = 4
RANDOM_READERS = 16
MAPPING_THREADS = 8
# The one row that is not a rate, and in which less is better.
OPEN_FILES_MEMORY = "1,000 open large files, mount's peak MiB"
NOISE = random.Random(0).randbytes(SMALL_BYTES)


def contents_of(path: Path) -> bytes:
    return path.name.encode() + NOISE[len(path.name) :]


def create_file(path: Path) -> None:
    path.write_bytes(contents_of(path))


def verify_file(path: Path) -> None:
    if path.read_bytes() != contents_of(path):
        raise BenchError(f"{path} does not hold what was written")


def work_through(
    paths: list[Path], action: Callable[[Path], None], gate: Barrier, ended: ctypes.c_double
) -> None:
    gate.wait()  # Everyone is ready.
    gate.wait()  # The clock is running.
    try:
        for path in paths:
            action(path)
        ended.value = time.perf_counter()
    finally:
        gate.wait()  # The exits of processes are no work of the file system's, so they come later.


def files_per_second(action: Callable[[Path], None], shares: list[list[Path]]) -> float:
    """Gives each share to a process of its own, and releases them together."""
    context = multiprocessing.get_context("fork")
    gate = context.Barrier(len(shares) + 1)
    ends = [context.RawValue(ctypes.c_double) for _ in shares]
    workers = [
        context.Process(target=work_through, args=(share, action, gate, ended), daemon=True)
        for share, ended in zip(shares, ends, strict=True)
    ]
    for worker in workers:
        worker.start()
    gate.wait()
    drop_caches()
    started = time.perf_counter()
    gate.wait()
    gate.wait()
    for worker in workers:
        worker.join()
    elapsed: float = max(ended.value for ended in ends) - started
    if any(worker.exitcode != 0 for worker in workers):
        raise BenchError("a worker failed")
    return sum(map(len, shares)) / elapsed


class Workloads:
    def __init__(self, folder: Path, scale: float, can_seal: bool) -> None:
        def scaled(count: int) -> int:
            return max(1, round(count * scale))

        self.folder = folder
        self.large_bytes = scaled(512) * MIB
        self.random_ms = scaled(3000)
        self.herd_size = scaled(200)
        self.can_seal = can_seal
        self.model = folder / "model"
        self.region_bytes = scaled(256) * MIB
        self.region_sums: list[int] = []
        self.open_files = scaled(1000)
        self.mounts = find_processes(serves_fuse)
        self.dataset = folder / "dataset"
        self.small = [self.dataset / f"{n % SMALL_FOLDERS}/{n}.sample" for n in range(scaled(4000))]
        self.shuffled = random.Random(0).sample(self.small, len(self.small))

    def create_small(self) -> float:
        for parent in {path.parent for path in self.small}:
            parent.mkdir(parents=True)
        return files_per_second(create_file, [self.small[n::WORKERS] for n in range(WORKERS)])

    def read_small(self) -> float:
        return files_per_second(verify_file, [self.shuffled[n::WORKERS] for n in range(WORKERS)])

    def herd(self) -> float:
        return files_per_second(verify_file, [self.shuffled[:100]] * self.herd_size)

    def sealed_herd(self) -> float:
        """The other systems have no such thing as a seal, and run the plain herd again."""
        if self.can_seal:
            run(f"/proc/{self.mounts[0]}/exe", "seal", self.dataset)
        return self.herd()

    def read_model(self) -> float:
        """From start to end. It is summed as in map_model(), to compare with that."""
        block = random.Random(0).randbytes(MIB)
        with self.model.open("wb") as file:
            for number in range(MAPPING_THREADS * self.region_bytes // MIB):
                file.write(number.to_bytes(8) + block[8:])
        drop_caches()
        started = time.perf_counter()
        with self.model.open("rb", buffering=0) as source:
            buffer = bytearray(MIB)
            for _ in range(MAPPING_THREADS):
                total = zlib.adler32(b"")
                for _ in range(self.region_bytes // MIB):
                    source.readinto(buffer)
                    total = zlib.adler32(buffer, total)
                self.region_sums.append(total)
        return MAPPING_THREADS * self.region_bytes / MIB / (time.perf_counter() - started)

    def map_model(self) -> float:
        """As model loaders do: each thread walks its own region of one mapping."""
        drop_caches()
        started = time.perf_counter()
        with (
            self.model.open("rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping,
            memoryview(mapping) as view,
            ThreadPoolExecutor(MAPPING_THREADS) as threads,
        ):
            size = self.region_bytes
            starts = range(0, len(view), size)
            sums = list(threads.map(lambda at: zlib.adler32(view[at : at + size]), starts))
            elapsed = time.perf_counter() - started
        if sums != self.region_sums:
            raise BenchError(f"{self.model} has other bytes when it is mapped")
        self.model.unlink()
        return MAPPING_THREADS * self.region_bytes / MIB / elapsed

    def open_files_memory(self) -> float:
        """Reads the start of each in order, and then at random. Past its start, each is a hole."""
        file_bytes, step = 64 * MIB, 128 * KIB
        paths = [self.folder / f"shard-{number}" for number in range(self.open_files)]
        for path in paths:
            path.write_bytes(NOISE * (MIB // len(NOISE)))
            os.truncate(path, file_bytes)
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        drop_caches()
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(path.open("rb", buffering=0)) for path in paths]
            for file in files:
                for _ in range(MIB // step):
                    if file.read(step) != NOISE * (step // len(NOISE)):
                        raise BenchError(f"{file.name} does not hold what was written")
            pick = random.Random(0)
            for file in pick.choices(files, k=4 * len(files)):
                os.pread(file.fileno(), step, pick.randrange(file_bytes))
        return max(map(peak_resident_bytes, self.mounts), default=0) / MIB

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
    work = Workloads(folder, scale, can_seal=system == "spate")
    # The large files come between writing the small ones and reading them, since a server's own
    # cache cannot be dropped but can be pushed out.
    steps: dict[str, Callable[[], float]] = {
        "Small-file create, files/s": work.create_small,
        # Before the large files, so that the peak is its own.
        OPEN_FILES_MEMORY: work.open_files_memory,
        "Large write, MiB/s": lambda: work.sequential("write"),
        "Large read, MiB/s": lambda: work.sequential("read"),
        "Random 4 KiB read, ops/s": lambda: work.random_reads(4 * KIB),
        "Random 128 KiB read, ops/s": lambda: work.random_reads(128 * KIB),
        "Small-file read, files/s": work.read_small,
        "Herd of openers, files/s": work.herd,
        "Herd, sealed in SpateFS, files/s": work.sealed_herd,
        "One file read in order, MiB/s": work.read_model,
        "The same mapped by 8 threads, MiB/s": work.map_model,
    }
    rates = {}
    for name, step in steps.items():
        rates[name] = step()
        progress(f"{system}: {name}: {rates[name]:,.0f}")
    return rates

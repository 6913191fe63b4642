"""Cold epochs on emulated accelerators: processes that take a batch, and sleep instead of compute.

Only the dataset differs between file systems. The DataLoader, the transform and the order do not.
"""

import multiprocessing
import os
import random
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import mean

import torch
from torch.utils.data import DataLoader, Dataset

from comparison.host import BenchError, drop_caches
from comparison.training_files import ACCELERATORS, STAMP_BYTES, Files

WORKERS = 4  # For each accelerator.

warnings.filterwarnings("ignore", "This DataLoader will create")
warnings.filterwarnings("ignore", "The given buffer is not writable")


def as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(data, dtype=torch.uint8)


class PlainFolder(Dataset[torch.Tensor]):
    """What a user of any mount writes."""

    def __init__(self, folder: Path, transform: Callable[[bytes], torch.Tensor]) -> None:
        self.transform = transform
        self.paths = sorted(f"{top}/{name}" for top, _, names in os.walk(folder) for name in names)

    def __getitem__(self, index: int) -> torch.Tensor:
        with open(self.paths[index], "rb", buffering=0) as file:
            return self.transform(file.read())


def verify(batch: torch.Tensor, numbers: list[int]) -> None:
    stamps = b"".join(number.to_bytes(STAMP_BYTES, "little") for number in numbers)
    samples = batch.numpy()
    if not samples[:, :STAMP_BYTES].tobytes() == samples[:, -STAMP_BYTES:].tobytes() == stamps:
        raise BenchError(f"the samples {numbers} do not hold what was written")


def accelerator(dataset: Dataset[torch.Tensor], files: Files, rank: int, link: Connection) -> None:
    """Runs an epoch for each compute time that it is sent, and answers with the time taken."""
    size = files.workload.batch_size
    # Starting the workers is not measured: they start on one sample, and stay.
    batches = [[0] * size] * WORKERS
    loader = DataLoader(
        dataset, batch_sampler=batches, num_workers=WORKERS, persistent_workers=True
    )
    for batch in loader:
        verify(batch, batches[0])
    link.send("ready")

    shuffler = random.Random(0)
    while (compute_s := link.recv()) is not None:
        share = shuffler.sample(range(files.count), files.count)[rank::ACCELERATORS]
        batches[:] = [share[start : start + size] for start in range(0, len(share), size)]
        first_arrival = 0.0
        for batch, numbers in zip(loader, batches, strict=True):
            first_arrival = first_arrival or time.monotonic()
            verify(batch, numbers)
            if compute_s:
                time.sleep(compute_s)
        link.send(time.monotonic() - first_arrival)


def run_epoch(links: list[Connection], compute_s: float) -> tuple[float, float]:
    """Gives its whole time, and the accelerators' mean time from their first batch on."""
    drop_caches()
    started = time.monotonic()
    for link in links:
        link.send(compute_s)
    times = [link.recv() for link in links]
    return time.monotonic() - started, mean(times)


def measure(dataset: Dataset[torch.Tensor], files: Files) -> dict[str, float]:
    context = multiprocessing.get_context("fork")
    links, processes = [], []
    try:
        for rank in range(ACCELERATORS):
            ours, theirs = context.Pipe()
            process = context.Process(target=accelerator, args=(dataset, files, rank, theirs))
            process.start()
            theirs.close()
            links.append(ours)
            processes.append(process)
        for link in links:
            link.recv()
        unhindered_s, _ = run_epoch(links, 0)
        _, training_s = run_epoch(links, files.workload.compute_s)
        for link, each in zip(links, processes, strict=True):
            link.send(None)
            each.join()
    except EOFError:
        raise BenchError("an accelerator failed") from None
    finally:
        for each in processes:
            each.kill()
    # As in MLPerf Storage, the wait for the first batch does not count against utilisation.
    share_bytes = files.count * files.workload.sample_bytes / ACCELERATORS
    return {
        "utilisation": files.steps * files.workload.compute_s / training_s,
        "gb_per_s_per_accelerator": share_bytes / training_s / 1e9,
        "samples_per_s": files.count / unhindered_s,
    }

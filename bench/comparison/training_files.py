"""The training benchmark's workloads, and the files of their samples."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ACCELERATORS = 2
FOLDERS = 20
WRITERS = 16
STAMP_BYTES = 8


@dataclass(frozen=True)
class Workload:
    title: str
    sample_bytes: int
    samples: int
    batch_size: int
    compute_s: float


# After MLPerf Storage's ResNet-50 and CosmoFlow on an H100. The first has batches of 400 there,
# which would leave so small a dataset too few steps; the time for each sample is the same.
WORKLOADS = [
    Workload("115 KB", 114_660, 10_240, 64, 0.224 * 64 / 400),
    Workload("2.8 MB", 2_828_486, 512, 1, 0.0035),
]


class Files:
    """A file for each sample, which starts and ends with its place in the order of the paths."""

    def __init__(self, folder: Path, workload: Workload, scale: float) -> None:
        self.folder = folder
        self.workload = workload
        samples_per_step = ACCELERATORS * workload.batch_size
        self.steps = max(2, round(workload.samples * scale / samples_per_step))
        self.count = self.steps * samples_per_step

    def path(self, number: int) -> Path:
        return self.folder / f"{number * FOLDERS // self.count:02}" / f"{number:09}.sample"

    def write(self) -> None:
        noise = random.Random(0).randbytes(self.workload.sample_bytes - 2 * STAMP_BYTES)

        def write_one(number: int) -> None:
            stamp = number.to_bytes(STAMP_BYTES, "little")
            self.path(number).write_bytes(stamp + noise + stamp)

        for parent in {self.path(number).parent for number in range(self.count)}:
            parent.mkdir(parents=True)
        # Shuffled, since a mount makes one name at a time in each folder.
        with ThreadPoolExecutor(WRITERS) as pool:
            list(pool.map(write_one, random.Random(1).sample(range(self.count), self.count)))

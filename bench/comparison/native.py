"""The native API beside fio on the bare disk.

The two take turns, so that a disk whose speed drifts is the same disk for both.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from comparison.host import KIB, MIB, drop_caches, fio, progress, run

ROUNDS = 3


@dataclass(frozen=True)
class Load:
    title: str
    workload: str  # fio and `spate bench` have the same names for them.
    block_bytes: int
    depth: int

    @property
    def random(self) -> bool:
        return self.workload.startswith("rand")

    def rate(self, bytes_per_s: float) -> float:
        return bytes_per_s / (self.block_bytes if self.random else MIB)


# The writes come first, and leave the files that the reads need.
LOADS = [
    Load("1 MiB write, MiB/s", "write", MIB, 16),
    Load("1 MiB read, MiB/s", "read", MIB, 16),
    Load("Random 4 KiB read, ops/s", "randread", 4 * KIB, 128),
]


def on_disk(load: Load, folder: Path, size_bytes: int, random_ms: int) -> float:
    writes = load.workload == "write"
    if writes:
        (folder / "bare").unlink(missing_ok=True)  # `spate bench write` starts afresh too.
    limit = {"time_based": 1, "runtime": f"{random_ms}ms"} if load.random else {}
    figures = fio(
        "write" if writes else "read",
        rw=load.workload,
        bs=load.block_bytes,
        iodepth=load.depth,
        ioengine="io_uring",
        direct=1,
        directory=folder,
        filename="bare",
        size=size_bytes,
        end_fsync=1,
        **limit,
    )
    return load.rate(figures["bw_bytes"])


def on_spate(load: Load, spate: Path, size_bytes: int, random_ms: int) -> Any:
    flags = [f"--size={size_bytes}", f"--block={load.block_bytes}", f"--depth={load.depth}"]
    if load.random:
        flags.append(f"--seconds={random_ms}ms")
    drop_caches()
    return json.loads(run(spate, "bench", load.workload, *flags, "--json"))


def measure(spate: Path, folder: Path, scale: float) -> dict[str, Any]:
    size_bytes = max(1, round(4096 * scale)) * MIB
    random_ms = max(1, round(5000 * scale))
    rows = {}
    for load in LOADS:
        disk_rates, rates, runs = [], [], []
        for number in range(1, ROUNDS + 1):
            disk_rates.append(on_disk(load, folder, size_bytes, random_ms))
            runs.append(on_spate(load, spate, size_bytes, random_ms))
            rates.append(load.rate(runs[-1]["bytes_per_s"]))
            figures = f"disk {disk_rates[-1]:,.0f}, spate {rates[-1]:,.0f}"
            progress(f"{load.title}, {number}/{ROUNDS}: {figures}")
        rows[load.title] = {
            "disk": median(disk_rates),
            "spate": median(rates),
            "ratio": median(rates) / median(disk_rates),
            "p99_us": median(each["latency_us"]["p99"] for each in runs),
            "machine_cpu_s_per_gib": median(each["cpu_s_per_gib"]["machine"] for each in runs),
            "disk_runs": disk_rates,
            "spate_runs": rates,
        }
    return rows

"""How the time and memory that a directory takes to list and to remove grow with its size."""

import json
import os
import time
from collections.abc import Callable
from typing import Any

from comparison.host import (
    KIB,
    BenchError,
    drop_caches,
    find_processes,
    keep_trying,
    peak_resident_bytes,
    progress,
    reset_peak_resident,
    run,
    serves_fuse,
)
from comparison.systems import Spate

SIZES = (100_000, 1_000_000)


class Directory:
    """Each step gives the peak resident bytes of the command that it ran, if any."""

    def __init__(self, cluster: Spate, entries: int) -> None:
        self.cluster = cluster
        self.entries = entries
        self.path = cluster.mount / str(entries)
        self.remote = f"spate:///{entries}"
        self.inodes_before = self.inodes_in_use()

    def inodes_in_use(self) -> int:
        usage = json.loads(run(self.cluster.spate, "quota", "spate:///", "--json"))
        return int(usage["trees"][-1]["inodes"])

    def fill(self) -> None:
        """By a copy, since the kernel lets a mount make only one name at a time in a directory."""
        source = self.cluster.state.parent / "source"
        run("mount", "--mkdir", "--types=tmpfs", "--options=nr_inodes=0", "source", source)
        for number in range(self.entries):
            os.mknod(f"{source}/sample-{number:09}.jpg")
        run(self.cluster.spate, "cp", "-r", source, self.remote)
        run("umount", source)

    def check_count(self, listed: int) -> None:
        if listed != self.entries:
            raise BenchError(f"{listed} entries were listed, of {self.entries}")

    def spate(self, *words: str) -> tuple[str, int]:
        """Gives the output and the peak. A child of this process would start from our own peak."""
        report = self.cluster.state.parent / "peak"
        output = run("time", "--format=%M", f"--output={report}", self.cluster.spate, *words)
        return output, int(report.read_text()) * KIB

    def list_names(self) -> None:
        with os.scandir(self.path) as entries:
            self.check_count(sum(1 for _ in entries))

    def list_attributes(self) -> None:
        with os.scandir(self.path) as entries:
            self.check_count(sum(entry.stat().st_size == 0 for entry in entries))

    def list_by_command(self) -> int:
        output, peak = self.spate("ls", "--long", self.remote)
        self.check_count(output.count("\n"))
        return peak

    def remove(self) -> int:
        return self.spate("rm", "-r", self.remote)[1]

    def wait_until_reclaimed(self) -> None:
        def look() -> None:
            if left := self.inodes_in_use() - self.inodes_before:
                raise BenchError(f"{left} inodes were never reclaimed")

        keep_trying(look, timeout_s=3600)


def measure_step(step: Callable[[], int | None], daemons: dict[str, int]) -> dict[str, Any]:
    for pid in daemons.values():
        reset_peak_resident(pid)
    started = time.perf_counter()
    command_peak = step()
    seconds = time.perf_counter() - started
    peaks = {role: peak_resident_bytes(pid) for role, pid in daemons.items()}
    if command_peak is not None:
        peaks["command"] = command_peak
    return {"seconds": seconds, "peak_resident_bytes": peaks}


def measure(cluster: Spate, scale: float) -> list[dict[str, Any]]:
    nodes = json.loads(run(cluster.spate, "status", "--json"))["nodes"]
    daemons = {
        "mount": find_processes(serves_fuse)[0],
        "meta": next(node["pid"] for node in nodes if node["role"] == "meta"),
    }
    results = []
    for size in SIZES:
        directory = Directory(cluster, max(1, round(size * scale)))
        steps: dict[str, Callable[[], int | None]] = {
            "Fill by `spate cp -r`": directory.fill,
            "List names through the mount": directory.list_names,
            "List with attributes through the mount": directory.list_attributes,
            "`spate ls --long`": directory.list_by_command,
            "`spate rm -r`": directory.remove,
            "Reclaim": directory.wait_until_reclaimed,
        }
        figures = {}
        for title, step in steps.items():
            if step != directory.wait_until_reclaimed:  # That is already under way.
                drop_caches()
            figures[title] = measure_step(step, daemons)
            progress(f"{directory.entries:,} entries: {title}: {figures[title]['seconds']:.2f} s")
        results.append({"entries": directory.entries, "steps": figures})
    return results

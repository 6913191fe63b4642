"""`spate sort` beside copying the data twice, and beside GNU sort on other file systems.

All sort the same records in the same memory, from cold caches, and must give the same bytes.
"""

import os
import time
import zlib
from pathlib import Path
from typing import Any

from comparison.host import KIB, MIB, BenchError, drop_caches, keep_trying, progress, run
from comparison.report import table
from comparison.systems import PEERS, Spate, System

RECORD_BYTES = 100
RECORD_COUNTS = (4_000_000, 12_000_000, 40_000_000)
MEMORY = "512M"


def seconds_for(*command: str | Path) -> float:
    drop_caches()
    started = time.perf_counter()
    run(*command)
    return time.perf_counter() - started


def crc_of(paths: list[Path]) -> int:
    crc = 0
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while block := file.read(MIB):
                crc = zlib.crc32(block, crc)
    return crc


def remove(system: Spate, *folders: Path) -> None:
    """Waits for the space to come back, so that the next measurement has the disk to itself."""

    def check_space() -> None:
        space = os.statvfs(system.mount)
        if (space.f_blocks - space.f_bfree) * space.f_frsize > kept_bytes + 64 * MIB:
            raise BenchError("removed files still take space")

    parts = system.mount.rglob("part-*")
    kept_bytes = sum(part.stat().st_size for part in parts if part.parent not in folders)
    run(system.spate, "rm", "-r", *folders)
    keep_trying(check_space)


def on_spate(system: Spate, records: int) -> dict[str, float]:
    spate, folder = system.spate, system.mount / str(records)
    folder.mkdir()
    source, output, peak = folder / "in", folder / "out", system.state.parent / "peak"
    run(spate, "sort", f"--generate={records}", "--ascii", source)
    copying_s = seconds_for(spate, "cp", "-r", source, folder / "first")
    copying_s += seconds_for(spate, "cp", "-r", folder / "first", folder / "second")
    remove(system, folder / "first", folder / "second")
    timed = ("time", "--format=%M", f"--output={peak}")
    seconds = seconds_for(*timed, spate, "sort", source, output, f"--memory={MEMORY}")
    run(spate, "sort", "--verify", source, output)
    progress(f"{records:,} records: copied twice in {copying_s:.1f} s, sorted in {seconds:.1f} s")
    crc = crc_of(sorted(output.iterdir()))
    remove(system, source, output)
    return {
        "records": records,
        "seconds": seconds,
        "copying_twice_s": copying_s,
        "peak_resident_bytes": int(peak.read_text()) * KIB,
        "crc": crc,
    }


def make_input_elsewhere(system: System, records: int, folder: Path) -> None:
    """By way of a cluster that is there only to make it."""
    data, mount = system.state.parent / "maker", system.state.parent / "maker-mount"
    mount.mkdir()
    run(system.spate, "up", mount, "--data", data, "--nodes=1", "--replicas=1", "--detach")
    key = f"--key-file={data / 'key'}"
    run(system.spate, "sort", f"--generate={records}", "--ascii", mount / "in", key)
    run("cp", "-r", mount / "in", folder)
    run(system.spate, "down", "--data", data)


def with_gnu_sort(system: System, records: int) -> dict[str, float]:
    source, output, spill = (system.mount / name for name in ("in", "out", "spill"))
    make_input_elsewhere(system, records, source)
    spill.mkdir()
    os.environ["LC_ALL"] = "C"
    flags = (f"--buffer-size={MEMORY}", f"--temporary-directory={spill}", f"--output={output}")
    seconds = seconds_for("sort", *flags, *sorted(source.iterdir()))
    started = time.perf_counter()
    run("sync", output)
    seconds += time.perf_counter() - started
    progress(f"{records:,} records: GNU sort took {seconds:.1f} s")
    return {"records": records, "seconds": seconds, "crc": crc_of([output])}


def measure(system: System, scale: float) -> list[dict[str, float]]:
    counts = [max(1, round(count * scale)) for count in RECORD_COUNTS]
    if isinstance(system, Spate):
        return [on_spate(system, count) for count in counts]
    return [with_gnu_sort(system, counts[-1])]


def tables(systems: dict[str, Any]) -> str:
    largest = {name: system["sorts"][-1] for name, system in systems.items()}
    if len({each["crc"] for each in largest.values()}) != 1:
        raise BenchError(f"the outputs differ: {largest}")
    ours = systems["spate"]["sorts"] if "spate" in systems else []
    sizes = [
        [
            f"{(gigabytes := each['records'] * RECORD_BYTES / 1e9):.1f}",
            f"{each['seconds']:.1f}",
            f"{each['seconds'] / gigabytes:.1f}",
            f"{each['copying_twice_s']:.1f}",
            f"{each['seconds'] / each['copying_twice_s']:.2f}",
            f"{each['peak_resident_bytes'] / MIB:.0f}",
        ]
        for each in ours
    ]
    others = [
        [
            name + ("" if name in PEERS else ", one copy"),
            f"{each['seconds']:.1f}",
            f"{each['seconds'] / ours[-1]['seconds']:.2f}" if ours else "",
        ]
        for name, each in largest.items()
        if name != "spate"
    ]
    header = ["GB", "Sort, s", "s/GB", "Copying twice, s", "Sort ÷ copying", "Peak MiB"]
    return table(header, sizes) + "\n\n" + table(["GNU sort on", "s", "÷ spate sort"], others)

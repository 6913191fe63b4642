"""The KV cache: cold beside fio on the bare disk, warm beside Redis, and while it collects."""

import contextlib
import csv
import json
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from comparison import native
from comparison.host import MIB, BenchError, drop_caches, keep_trying, progress, run
from comparison.report import table
from comparison.systems import Spate

ROUNDS = 3
# The systems have a network namespace to themselves.
REDIS_PORT = "6379"
# Connections, and requests in a pipeline. Redis is credited with the best.
REDIS_SHAPES = [(1, 16), (2, 16), (2, 4), (8, 2)]
PUT_BYTES_PER_S = 100 * MIB


def bench(cluster: Spate, cache: str, size_bytes: int, *flags: str) -> Any:
    words = [f"--cache={cache}", f"--size={size_bytes}", *flags, "--json"]
    return json.loads(run(cluster.spate, "bench", "kvcache", *words))


def rate_of(phase: Any) -> float:
    if phase["misses"]:
        raise BenchError(f"the cache missed {phase['misses']} values that it should hold")
    return float(phase["bytes_per_s"] / MIB)


def compared(title: str, baselines: list[float], phases: list[Any]) -> dict[str, Any]:
    rates = [rate_of(phase) for phase in phases]
    progress(
        f"{title}: {[round(each) for each in baselines]} and {[round(each) for each in rates]}"
    )
    return {
        "title": title,
        "baseline": median(baselines),
        "spate": median(rates),
        "p99_ms": median(phase["batch_latency_us"]["p99"] for phase in phases) / 1000,
    }


def cold(cluster: Spate, size_bytes: int) -> dict[str, Any]:
    """Each round has a cache of its own, so that no value is read twice or comes from memory."""
    write, read = native.LOADS[:2]
    native.on_disk(write, cluster.state.parent, size_bytes, 0)
    disk_rates, phases = [], []
    for _ in range(ROUNDS):
        disk_rates.append(native.on_disk(read, cluster.state.parent, size_bytes, 0))
        drop_caches()
        phases.append(bench(cluster, "cold", size_bytes)["idle"])
        run(cluster.spate, "kvcache", "drop", "cold")
    return compared("Cold, beside fio on the bare disk", disk_rates, phases)


@contextlib.contextmanager
def running_redis() -> Iterator[None]:
    words = ["redis-server", "--port", REDIS_PORT, "--bind", "127.0.0.1", "--save", ""]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as server:
        try:
            keep_trying(lambda: run("redis-cli", "-p", REDIS_PORT, "ping"))
            yield
        finally:
            server.kill()


def redis_rate(command: str, values: int, requests: int, connections: int, depth: int) -> float:
    flags = {"p": REDIS_PORT, "t": command, "d": MIB, "r": values, "n": requests}
    flags |= {"c": connections, "P": depth}
    words = [word for flag, value in flags.items() for word in (f"-{flag}", str(value))]
    (figures,) = csv.DictReader(run("redis-benchmark", "--csv", *words).splitlines())
    return float(figures["rps"])


def warm(cluster: Spate, size_bytes: int, scale: float) -> dict[str, Any]:
    values = size_bytes // MIB
    bench(cluster, "warm", size_bytes, "--seconds=2")
    redis_rates, phases = [], []
    with running_redis():
        # It draws its keys at random, and a miss would be counted as a fast read.
        while int(run("redis-cli", "-p", REDIS_PORT, "dbsize")) < values:
            redis_rate("set", values, 4 * values, 1, 1)
        for _ in range(ROUNDS):
            requests = max(64, round(4096 * scale))
            redis_rates.append(max(redis_rate("get", values, requests, *s) for s in REDIS_SHAPES))
            phases.append(bench(cluster, "warm", size_bytes, f"--seconds={4 * scale:f}")["idle"])
    run(cluster.spate, "kvcache", "drop", "warm")
    return compared("Warm, beside Redis", redis_rates, phases)


def allocated_bytes(state: Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in state.rglob("cache/data-*"))


def collecting(cluster: Spate, capacity_bytes: int) -> dict[str, Any]:
    """The values that are read take half the capacity, and so mostly come from the disk."""
    flags = [f"--capacity={capacity_bytes}", f"--put-rate={PUT_BYTES_PER_S}"]
    flags.append(f"--seconds={4 * capacity_bytes / PUT_BYTES_PER_S + 0.1:f}")
    progress("getting alone, and then beside puts of four times the capacity")
    allocations, ended = [0], threading.Event()

    def watch() -> None:
        while not ended.wait(0.5):
            allocations.append(allocated_bytes(cluster.state))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        figures = bench(cluster, "collecting", capacity_bytes // 2, *flags)
    finally:
        ended.set()
        watcher.join()
    busy = figures["collecting"]
    row = compared("Beside puts, against no puts", [rate_of(figures["idle"])], [busy])
    return row | {
        "put_MiB_per_s": busy["put_bytes"] / MIB / busy["seconds"],
        "capacities_put": busy["put_bytes"] / capacity_bytes,
        "removals_per_s": busy["removals_per_s"],
        "least_used": busy["least_used_bytes"] / capacity_bytes,
        "most_used": busy["most_used_bytes"] / capacity_bytes,
        "most_allocated": max(allocations) / capacity_bytes,
    }


def measure(cluster: Spate, scale: float) -> dict[str, Any]:
    def scaled(mebibytes: int) -> int:
        return max(64, round(mebibytes * scale)) * MIB

    return {
        "cold": cold(cluster, scaled(4096)),
        # It has to fit in the default --cache-memory of three disks.
        "warm": warm(cluster, scaled(512) if scale < 1 else 512 * MIB, scale),
        "collecting": collecting(cluster, scaled(2048)),
    }


def tables(figures: dict[str, Any]) -> str:
    rows = [
        [
            row["title"],
            f"{row['baseline']:,.0f}",
            f"{row['spate']:,.0f}",
            f"{row['spate'] / row['baseline']:.0%}",
            f"{row['p99_ms']:.0f}",
        ]
        for row in figures.values()
    ]
    header = ["Gets of 1 MiB", "Baseline, MiB/s", "SpateFS, MiB/s", "Ratio", "p99 of 16, ms"]
    busy = figures["collecting"]
    collection = [
        ["Put", f"{busy['capacities_put']:.1f} capacities at {busy['put_MiB_per_s']:.0f} MiB/s"],
        ["Removals a second", f"{busy['removals_per_s']:.0f}"],
        ["Values, of the capacity", f"{busy['least_used']:.1%} to {busy['most_used']:.1%}"],
        ["Data files at most, of the capacity", f"{busy['most_allocated']:.1%}"],
    ]
    return f"{table(header, rows)}\n\n{table(['Collection', ''], collection)}"

"""A thousand clients on one dataset, ten thousand held, and what sealing a million files costs."""

import json
import subprocess
import time
from pathlib import Path
from typing import Any

from comparison.host import KIB, BenchError, drop_caches, progress, run
from comparison.report import table
from comparison.systems import Spate

CLIENTS, HELD_CLIENTS, FILES, MANY_FILES = 1000, 10_000, 100_000, 1_000_000
# Longer than a lease, so that one which went unrenewed would expire.
HOLD_S = 75


def herd_words(cluster: Spate, **flags: object) -> list[str]:
    options = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    return [str(cluster.spate), "bench", "herd", "--json", *options]


def herd(cluster: Spate, **flags: object) -> Any:
    return json.loads(run(*herd_words(cluster, **flags)))


def lay_out(cluster: Spate, **dataset: object) -> str:
    progress(f"laying out {dataset['files']:,} files")
    return str(herd(cluster, clients=1, reads=0, **dataset)["path"])


def seal(cluster: Spate, path: str) -> float:
    drop_caches()
    started = time.perf_counter()
    run(cluster.spate, "seal", path)
    return time.perf_counter() - started


def client_memory(cluster: Spate, **dataset: object) -> int:
    """Of one client that has read enough files at random to meet every part of the tree."""
    words = herd_words(cluster, clients=1, reads=20_000, hold=2, **dataset)
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as bench:
        assert bench.stderr is not None
        if not any(b"holding" in line for line in bench.stderr):
            raise BenchError("`spate bench herd` failed")
        child = Path(f"/proc/{bench.pid}/task/{bench.pid}/children").read_text().strip()
        status = Path(f"/proc/{child}/status").read_text()
    return sum(int(status.split(key)[1].split()[0]) for key in ("RssAnon:", "RssShmem:")) * KIB


def measure_clients(cluster: Spate, scale: float) -> dict[str, Any]:
    clients, files = (max(1, round(count * scale)) for count in (CLIENTS, FILES))
    path = lay_out(cluster, files=files)
    runs = {}
    for title in ("Not sealed", "Sealed"):
        if title == "Sealed":
            seal(cluster, path)
        progress(f"{clients:,} clients: {title}")
        drop_caches()
        runs[title] = herd(cluster, clients=clients, files=files)
    held, hold_s = max(1, round(HELD_CLIENTS * scale)), HOLD_S * min(scale, 1)
    progress(f"holding {held:,} clients")
    runs[f"Held for {hold_s:g} s"] = herd(cluster, clients=held, files=files, reads=0, hold=hold_s)
    return runs


def measure_sealing(cluster: Spate, files: int) -> dict[str, Any]:
    dataset = {"files": files, "file_size": KIB}
    path = lay_out(cluster, **dataset)
    memory_before = client_memory(cluster, **dataset)
    # Or the servers would still have all of a small dataset in memory, and little of a large one.
    run(cluster.spate, "down", "--data", cluster.state)
    cluster.start()
    seal_s = seal(cluster, path)
    drop_caches()
    # The first file comes from the meta server, and the others by the manifest.
    fresh = herd(cluster, clients=1, reads=10, **dataset)
    return {
        "files": files,
        "seal_s": seal_s,
        "ready_s": fresh["connect_seconds"] + fresh["seconds"],
        "client_bytes_per_file": (client_memory(cluster, **dataset) - memory_before) / files,
    }


def measure_seals(cluster: Spate, scale: float) -> list[dict[str, Any]]:
    return [measure_sealing(cluster, max(1, round(count * scale))) for count in (FILES, MANY_FILES)]


def clients_table(runs: dict[str, Any]) -> str:
    header = ["Run", "Clients", "Files/s", "Last first file, s", "Most requests", "Leases expired"]
    rows = [
        [
            title,
            f"{each['clients']:,}",
            f"{each['files_per_s']:,.0f}",
            f"{each['first_file_us']['max'] / 1e6:.2f}",
            f"{each['meta_requests']['most_by_a_client']:,}",
            f"{each['leases_expired']:,}",
        ]
        for title, each in runs.items()
    ]
    return table(header, rows)


def seals_table(seals: list[dict[str, Any]]) -> str:
    header = ["Files", "Sealing, s", "µs a file", "Fresh client, s", "Client's bytes a file"]
    rows = [
        [
            f"{each['files']:,}",
            f"{each['seal_s']:.1f}",
            f"{each['seal_s'] / each['files'] * 1e6:.0f}",
            f"{each['ready_s']:.3f}",
            f"{each['client_bytes_per_file']:.0f}",
        ]
        for each in seals
    ]
    return table(header, rows)

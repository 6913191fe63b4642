"""What TLS and tokens cost, each beside plain TCP with the cluster's key.

The clusters take turns, so that a machine whose speed drifts is the same machine for all.
"""

import json
import os
from collections import defaultdict
from statistics import median
from typing import Any

from comparison import native
from comparison.host import MIB, progress, run
from comparison.report import table
from comparison.systems import Spate

ROUNDS = 3
METADATA_PHASES = ("create", "open")


def cluster_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in ("SPATE_CLUSTER", "SPATE_KEY_FILE")}


def start_setups(plain: Spate) -> dict[str, dict[str, str]]:
    """Gives the environment that selects each."""
    folder = plain.state.parent / "protected"
    folder.mkdir()
    token = folder / "token"
    token.write_text(run(plain.spate, "token", "create", "--user=0"))
    setups = {"Plain": cluster_variables()}
    setups["Token"] = cluster_variables() | {"SPATE_KEY_FILE": str(token)}
    encrypted = Spate(folder, plain.spate)
    encrypted.flags = ["--transport=tls"]
    encrypted.start()
    del os.environ["SPATE_TRANSPORT"]  # It would encrypt the others' connections too.
    return setups | {"TLS": cluster_variables()}


def measure_once(system: Spate, scale: float) -> dict[str, float]:
    figures = {}
    size_bytes, random_ms = max(1, round(1024 * scale)) * MIB, max(1, round(3000 * scale))
    for load in native.LOADS:
        result = native.on_spate(load, system.spate, size_bytes, random_ms)
        figures[load.title] = load.rate(result["bytes_per_s"])
        if not load.random:
            title = f"1 MiB {load.workload}, machine's CPU ms/GiB"
            figures[title] = 1000 * result["cpu_s_per_gib"]["machine"]
    flags = [f"--files={max(96, round(20_000 * scale))}", "--clients=12", "--jobs=8", "--json"]
    phases = json.loads(run(system.spate, "bench", "metadata", *flags))["phases"]
    return figures | {
        f"{phase.capitalize()}, ops/s": phases[phase]["operations_per_s"]
        for phase in METADATA_PHASES
    }


def measure(system: Spate, scale: float) -> dict[str, Any]:
    setups = start_setups(system)
    runs: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number in range(1, ROUNDS + 1):
        for name, variables in setups.items():
            progress(f"{name}, {number}/{ROUNDS}")
            os.environ.update(variables)
            for title, figure in measure_once(system, scale).items():
                runs[title][name].append(figure)
    medians = {
        title: {name: median(figures) for name, figures in row.items()}
        for title, row in runs.items()
    }
    return {"medians": medians, "runs": runs}


def tables(result: dict[str, Any]) -> str:
    rows = [
        [
            title,
            *(f"{row[name]:,.0f}" for name in ("Plain", "TLS", "Token")),
            *(f"{row[name] / row['Plain']:.2f}" for name in ("TLS", "Token")),
        ]
        for title, row in result["medians"].items()
    ]
    return table(["Load", "Plain", "TLS", "Token", "TLS / plain", "Token / plain"], rows)

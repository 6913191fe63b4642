"""What a load notices when a storage node fails, and how level the disks end as a cluster grows."""

import json
import os
import signal
from statistics import mean
from typing import Any

from comparison.host import MIB, BenchError, keep_trying, progress, run
from comparison.load import NOISE, Load
from comparison.systems import Spate

FAULTS = {"kill -9": signal.SIGKILL, "SIGSTOP": signal.SIGSTOP}
FILE_MIB = 16


def settled_nodes(cluster: Spate) -> list[Any]:
    """Waits until nothing is degraded or moving, and gives the storage nodes."""
    nodes: list[Any] = []

    def look() -> None:
        status = json.loads(run(cluster.spate, "status", "--json"))
        recovery = status["recovery"]
        if not status["healthy"] or recovery["rebalancing"]:
            raise BenchError(f"the cluster does not settle: {recovery}")
        nodes.extend(node for node in status["nodes"] if node["role"] == "storage")

    keep_trying(look, timeout_s=900)
    return nodes


def pause_without(cluster: Spate, pid: int, fault: signal.Signals) -> float:
    """The longest pause from before the fault until the node has rejoined."""
    with Load(cluster.mount) as load:
        load.advance()
        os.kill(pid, fault)
        load.advance()
        if fault == signal.SIGSTOP:
            os.kill(pid, signal.SIGCONT)
        cluster.up(3)
        settled_nodes(cluster)
        load.advance()
    return load.longest_pause_s


def grow(cluster: Spate, scale: float) -> dict[str, Any]:
    for number in range(max(1, round(64 * scale))):
        (cluster.mount / f"ballast-{number}").write_bytes(NOISE[:MIB] * FILE_MIB)
    with Load(cluster.mount) as load:
        cluster.up(5)
        nodes = settled_nodes(cluster)
    used = [disk["used_bytes"] for node in nodes for disk in node["disk_usage"]]
    return {
        "used_bytes": used,
        "furthest_from_mean": max(abs(each / mean(used) - 1) for each in used),
        "longest_pause_s": load.longest_pause_s,
    }


def measure(cluster: Spate, scale: float) -> dict[str, Any]:
    pauses: dict[str, list[float]] = {}
    for name, fault in FAULTS.items():
        pauses[name] = []
        for victim in range(3):
            pid = settled_nodes(cluster)[victim]["pid"]
            pauses[name].append(pause_without(cluster, pid, fault))
            progress(f"{name} of storage node {victim + 1}: {pauses[name][-1]:.1f} s")
    return {"longest_pause_s": pauses, "growth": grow(cluster, scale)}

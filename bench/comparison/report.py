"""Turns results into ratios and Markdown tables."""

from typing import Any

from comparison.host import MIB
from comparison.systems import PEERS
from comparison.workloads import OPEN_FILES_MEMORY


def ratios_to_faster_peer(systems: dict[str, Any]) -> dict[str, float]:
    """Empty unless SpateFS and a peer both ran."""
    peers = [systems[name]["rates"] for name in PEERS if name in systems]
    if "spate" not in systems or not peers:
        return {}
    return {
        workload: rate / max(peer[workload] for peer in peers)
        for workload, rate in systems["spate"]["rates"].items()
        if workload != OPEN_FILES_MEMORY
    }


def table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def peers_table(systems: dict[str, Any]) -> str:
    ratios = ratios_to_faster_peer(systems)
    rates = [system["rates"] for system in systems.values()]
    rows = [
        [workload, *(f"{each[workload]:,.0f}" for each in rates)]
        + ([f"{ratios[workload]:.2f}" if workload in ratios else ""] if ratios else [])
        for workload in rates[0]
    ]
    return table(["Workload", *systems] + (["spate / faster peer"] if ratios else []), rows)


def native_table(loads: dict[str, Any]) -> str:
    rows = [
        [
            title,
            f"{row['disk']:,.0f}",
            f"{row['spate']:,.0f}",
            f"{row['ratio']:.0%}",
            f"{row['p99_us'] / 1000:.1f}",
            f"{row['machine_cpu_s_per_gib']:.2f}",
        ]
        for title, row in loads.items()
    ]
    return table(["Load", "Bare disk", "spate", "Ratio", "p99, ms", "Machine's CPU, s/GiB"], rows)


def failures_tables(result: dict[str, Any]) -> str:
    pauses = [
        [fault, *(f"{pause:.1f}" for pause in each)]
        for fault, each in result["longest_pause_s"].items()
    ]
    growth = result["growth"]
    levels = [
        ["Used on each disk, MiB", ", ".join(f"{used / MIB:.0f}" for used in growth["used_bytes"])],
        ["Furthest from the mean", f"{growth['furthest_from_mean']:.1%}"],
        ["Longest pause, s", f"{growth['longest_pause_s']:.1f}"],
    ]
    header = ["Longest pause, s", "First node", "Second node", "Third node"]
    return table(header, pauses) + "\n\n" + table(["From 3 nodes to 5", "spate"], levels)


def listing_table(directories: list[Any]) -> str:
    small, large = directories
    rows = []
    for title, step in large["steps"].items():
        seconds = small["steps"][title]["seconds"], step["seconds"]
        ratio = (seconds[1] / large["entries"]) / (seconds[0] / small["entries"])
        peaks = [
            " → ".join(
                f"{each['steps'][title]['peak_resident_bytes'][role] / MIB:,.0f}"
                for each in directories
            )
            if role in step["peak_resident_bytes"]
            else ""
            for role in ("mount", "meta", "command")
        ]
        rows.append([title, *(f"{each:.2f}" for each in seconds), f"{ratio:.2f}", *peaks])
    times = [f"{each['entries']:,} entries, s" for each in directories]
    return table(["Step", *times, "Ratio per entry", "Peak MiB: mount", "Meta", "Command"], rows)


def memory_table(systems: dict[str, Any]) -> str:
    rows = [
        [
            name,
            *(
                f"{peaks[role] / MIB:,.0f}" if role in peaks else "?"
                for role in ("storage", "mount")
            ),
        ]
        for name, system in systems.items()
        if (peaks := system["peak_resident_bytes"])
    ]
    return table(["Peak resident, MiB", "A storage process", "The mount"], rows)

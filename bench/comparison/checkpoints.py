"""Saves and loads a PyTorch checkpoint: natively on SpateFS, and by PyTorch alone on the others."""

from functools import partial
from typing import Any

from comparison.host import GIB, MIB, BenchError, progress
from comparison.report import table
from comparison.systems import PEERS, Spate, System

CHECKPOINT_BYTES = 2 * GIB
STOCK_THREADS = 4

# By the way of saving, and then by the figure's name.
Figures = dict[str, dict[str, float]]


def measure(system: System, scale: float) -> Figures:
    try:  # Here, so that the other benchmarks need no torch.
        from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter

        from comparison import checkpoint_rounds

        if isinstance(system, Spate):
            from spatefs.torch import CheckpointReader, CheckpointWriter
    except ImportError as error:
        raise BenchError(f"{error}: the checkpoint benchmark needs torch and spatefs") from None

    name = type(system).__name__.lower()
    ways: dict[str, tuple[Any, Any]] = {}
    if isinstance(system, Spate):
        ways[name] = (CheckpointWriter, CheckpointReader)
    else:
        threaded = partial(FileSystemWriter, thread_count=STOCK_THREADS)
        ways[name] = (FileSystemWriter, FileSystemReader)
        ways[f"{name}, {STOCK_THREADS} threads"] = (threaded, FileSystemReader)
    state = checkpoint_rounds.make_state(round(CHECKPOINT_BYTES * scale))
    figures = {}
    for label, (writer, reader) in ways.items():
        progress(f"{label}: saving and loading")
        row = figures[label] = checkpoint_rounds.measure(state, system.mount, writer, reader)
        progress(f"{label}: {row['save_mib_per_s']:,.0f} and {row['load_mib_per_s']:,.0f} MiB/s")
    return figures


def tables(systems: dict[str, Any]) -> str:
    """`systems` has what measure() gave for each, under "checkpoints"."""
    figures = {
        label: row for result in systems.values() for label, row in result["checkpoints"].items()
    }
    rates = ("save_mib_per_s", "load_mib_per_s")
    rows = [
        [
            label,
            *(f"{row[rate]:,.0f}" for rate in rates),
            f"{row['extra_bytes'] / MIB:,.0f} ({row['extra_bytes'] / row['size_bytes']:.0%})",
        ]
        for label, row in figures.items()
    ]
    peers = [
        row for name in PEERS if name in systems for row in systems[name]["checkpoints"].values()
    ]
    if peers and "spate" in figures:
        ratios = [figures["spate"][rate] / max(peer[rate] for peer in peers) for rate in rates]
        rows.append(["spate ÷ the fastest peer", *(f"{ratio:.2f}" for ratio in ratios), ""])
    size_bytes = next(iter(figures.values()))["size_bytes"]
    header = [f"A checkpoint of {size_bytes / MIB:,.0f} MiB", "Save, MiB/s", "Cold load, MiB/s"]
    return table([*header, "Extra memory in a save, MiB"], rows)

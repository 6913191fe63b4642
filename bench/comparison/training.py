"""Training in the manner of MLPerf Storage: how busy a file system keeps emulated accelerators."""

from collections.abc import Callable
from typing import Any

from comparison.host import BenchError, progress, run
from comparison.report import table
from comparison.systems import PEERS, Spate, System
from comparison.training_files import WORKLOADS, Files

# By the way of reading, and then by the workload's title.
Figures = dict[str, dict[str, dict[str, float]]]


def measure(system: System, scale: float) -> Figures:
    try:  # Here, so that the other benchmarks need no torch.
        from comparison import training_epoch

        if isinstance(system, Spate):
            from spatefs.torch import FolderDataset
    except ImportError as error:
        raise BenchError(f"{error}: the training benchmark needs torch and spatefs") from None

    name = type(system).__name__.lower()
    datasets = [Files(system.mount / str(each.sample_bytes), each, scale) for each in WORKLOADS]
    for files in datasets:
        progress(f"{name}: writing {files.count:,} samples of {files.workload.title}")
        files.write()

    def measure_all(label: str, open_dataset: Callable[..., Any]) -> Figures:
        figures = {}
        for files in datasets:
            dataset = open_dataset(files.folder, transform=training_epoch.as_tensor)
            row = figures[files.workload.title] = training_epoch.measure(dataset, files)
            progress(f"{label}: {files.workload.title}: {row['samples_per_s']:,.0f} samples/s")
        return {label: figures}

    if not isinstance(system, Spate):
        return measure_all(name, training_epoch.PlainFolder)
    unsealed = measure_all(name, FolderDataset)
    for files in datasets:
        run(system.spate, "seal", files.folder)
    return unsealed | measure_all(f"{name}, sealed", FolderDataset)


def tables(systems: dict[str, Any]) -> str:
    """`systems` has what measure() gave for each, under "training"."""
    figures = {
        label: each for result in systems.values() for label, each in result["training"].items()
    }
    parts = []
    for title in (workload.title for workload in WORKLOADS):
        peers = [figures[name][title]["samples_per_s"] for name in PEERS if name in figures]
        header = [f"Samples of {title}", "Utilisation", "GB/s per accelerator"]
        header += ["Samples/s, no compute", *(["÷ faster peer"] if peers else [])]
        rows = []
        for label, workloads in figures.items():
            row = workloads[title]
            cells = [label, f"{row['utilisation']:.0%}", f"{row['gb_per_s_per_accelerator']:.3f}"]
            cells.append(f"{row['samples_per_s']:,.0f}")
            rows.append(cells + ([f"{row['samples_per_s'] / max(peers):.2f}"] if peers else []))
        parts.append(table(header, rows))
    return "\n\n".join(parts)

"""Time to a language model's first token, with a prompt's prefix computed or restored."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

from comparison.host import BenchError, progress
from comparison.report import table
from comparison.systems import Spate

ROUNDS = 15


def measure(system: Spate, scale: float) -> dict[str, Any]:
    try:  # Here, so that the other benchmarks need no torch.
        from comparison import first_token_rounds
    except ImportError as error:
        raise BenchError(
            f"{error}: the first-token benchmark needs torch, transformers and spatefs"
        ) from None

    rounds = max(1, round(ROUNDS * scale))
    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, fresh, max_tasks_per_child=1) as processes:
        progress("storing the prefixes in one process")
        stored = processes.submit(first_token_rounds.store, rounds).result()
        progress("restoring them in another")
        return stored | processes.submit(first_token_rounds.answer, rounds).result()


def tables(systems: dict[str, Any]) -> str:
    """`systems` has what measure() gave, under "first_token"."""
    figures = systems["spate"]["first_token"]
    computed_s = median(figures["first_token_s"]["computed"])
    rows = [
        [
            way,
            f"{median(times) * 1000:.0f}",
            f"{min(times) * 1000:.0f} to {max(times) * 1000:.0f}",
            f"{median(figures['restore_s'][way]) * 1000:.0f}",
            f"{computed_s / median(times):.1f}",
        ]
        for way, times in figures["first_token_s"].items()
    ]
    header = ["The prefix is", "First token, ms", "Range", "Of which restoring", "Times sooner"]
    costs = [
        ["Storing a prefix", f"{median(figures['store_s']) * 1000:.0f}"],
        ["Making the PromptCache, once", f"{figures['setup_s'] * 1000:.0f}"],
    ]
    return f"{table(header, rows)}\n\n{table(['Other costs', 'ms'], costs)}"

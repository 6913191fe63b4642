"""The state that the checkpoint benchmark saves, and its timed rounds. It needs torch."""

import itertools
import math
import os
import shutil
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.checkpoint.storage import StorageReader, StorageWriter

from comparison.host import MIB, BenchError, drop_caches, peak_resident_bytes, reset_peak_resident

ROUNDS = 3
WIDTH, HIDDEN = 2048, 5632
LAYER = {
    "attention_norm": (WIDTH,),
    **dict.fromkeys(("query", "key", "value", "output"), (WIDTH, WIDTH)),
    "feed_forward_norm": (WIDTH,),
    "gate": (HIDDEN, WIDTH),
    "up": (HIDDEN, WIDTH),
    "down": (WIDTH, HIDDEN),
}

State = dict[str, torch.Tensor]


def make_state(size_bytes: int) -> State:
    """A transformer's layers in bfloat16, of random bits. The last tensor is cut to fit."""
    generator = torch.Generator().manual_seed(0)
    state = {}
    left = max(size_bytes // 2, 1)
    for number, (name, shape) in enumerate(itertools.cycle(LAYER.items())):
        if left == 0:
            break
        shape = shape if math.prod(shape) <= left else (left,)
        bits = torch.randint(-(1 << 15), 1 << 15, shape, dtype=torch.int16, generator=generator)
        state[f"layers.{number // len(LAYER)}.{name}"] = bits.view(torch.bfloat16)
        left -= bits.numel()
    return state


def time_save(state: State, writer: StorageWriter) -> tuple[float, int]:
    """Gives the seconds, and how far the process's resident size rose."""
    drop_caches()
    reset_peak_resident(os.getpid())
    before = peak_resident_bytes(os.getpid())
    started = time.perf_counter()
    save(state, storage_writer=writer)
    return time.perf_counter() - started, peak_resident_bytes(os.getpid()) - before


def time_load(state: State, reader: StorageReader) -> float:
    loaded = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
    drop_caches()
    started = time.perf_counter()
    load(loaded, storage_reader=reader)
    elapsed = time.perf_counter() - started
    for name, tensor in state.items():
        if not loaded[name].view(torch.int16).equal(tensor.view(torch.int16)):
            raise BenchError(f"{name} did not load as it was saved")
    return elapsed


def measure(
    state: State,
    folder: Path,
    writer: Callable[[Path], StorageWriter],
    reader: Callable[[Path], StorageReader],
) -> dict[str, float]:
    warnings.filterwarnings("ignore", "torch.distributed is")  # That there is one process.
    paths = [folder / f"step-{number}" for number in range(ROUNDS)]
    # All the saves come first, since a server's own cache cannot be dropped but can be pushed out.
    saves = [time_save(state, writer(path)) for path in paths]
    loads = [time_load(state, reader(path)) for path in paths]
    for path in paths:
        shutil.rmtree(path)
    size_bytes = sum(tensor.nbytes for tensor in state.values())
    return {
        "size_bytes": size_bytes,
        "save_mib_per_s": size_bytes / MIB / statistics.median(seconds for seconds, _ in saves),
        "load_mib_per_s": size_bytes / MIB / statistics.median(loads),
        "extra_bytes": max(extra for _, extra in saves),
    }

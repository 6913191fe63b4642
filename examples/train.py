#!/usr/bin/env python3
"""Trains a small model from a sealed dataset, with checkpoints.

Kill it at any time and run it again: it resumes from the latest checkpoint, and ends with the very
weights of an unbroken run. It needs a cluster, as from `spate up`, but no mount.
"""

import argparse
import hashlib
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.utils.data import DataLoader

import spatefs
from spatefs.torch import (
    CheckpointReader,
    CheckpointWriter,
    FolderDataset,
    latest_checkpoint,
    prune_checkpoints,
)

CLASSES = 4
FEATURES = 64
SAMPLES = 512
BATCH_SIZE = 32


def make_dataset(client: spatefs.Client, path: str) -> None:
    """A folder of noisy points for each class. It gets its name only when it is whole."""
    random = np.random.default_rng(0)
    labels = np.arange(SAMPLES) % CLASSES
    centres = random.normal(size=(CLASSES, FEATURES))
    points = centres[labels] + random.normal(scale=3, size=(SAMPLES, FEATURES))
    draft = f"{path}.draft"
    for label in range(CLASSES):
        client.makedirs(f"{draft}/class-{label}", exist_ok=True)
    names = [f"{draft}/class-{label}/{number:04}.f32" for number, label in enumerate(labels)]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(client.write_bytes, names, points.astype(np.float32)))
    client.rename(draft, path)


def seal(path: str) -> None:
    """Makes the dataset immutable, so that reading it asks nothing of the meta servers."""
    if shutil.which("spate") is None:
        print("`spate` is not on PATH, so the dataset stays unsealed", file=sys.stderr)
    elif subprocess.call(["spate", "seal", path]) != 0:
        sys.exit(f"{path} could not be sealed")


def decode(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.float32)


def batches(samples: int, steps: range) -> Iterator[list[int]]:
    """Shuffles each epoch. The step alone decides the batch, so a checkpoint needs nothing more."""
    steps_per_epoch = samples // BATCH_SIZE
    for step in steps:
        epoch, place = divmod(step, steps_per_epoch)
        if place == 0 or step == steps.start:
            order = torch.randperm(samples, generator=torch.Generator().manual_seed(epoch))
        yield order[place * BATCH_SIZE : (place + 1) * BATCH_SIZE].tolist()


def state_of(model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> dict[str, Any]:
    model_state, optimizer_state = get_state_dict(model, optimizer)
    return {"model": model_state, "optimizer": optimizer_state, "step": step}


def resume(model: nn.Module, optimizer: torch.optim.Optimizer, checkpoints: str) -> int:
    """Gives the number of steps that are done."""
    latest = latest_checkpoint(checkpoints)
    if latest is None:
        return 0
    state = state_of(model, optimizer, 0)
    load(state, storage_reader=CheckpointReader(latest))
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    print(f"resumed after step {state['step']}", flush=True)
    return int(state["step"])


def train(data: str, checkpoints: str, options: argparse.Namespace) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, 32), nn.ReLU(), nn.Linear(32, CLASSES))
    optimizer = torch.optim.AdamW(model.parameters())
    done = resume(model, optimizer, checkpoints)

    dataset = FolderDataset(data, labels=True, transform=decode)
    remaining = batches(len(dataset), range(done, options.steps))
    loader = DataLoader(dataset, batch_sampler=remaining, num_workers=options.workers)
    for step, (points, labels) in enumerate(loader, start=done + 1):
        loss = nn.functional.cross_entropy(model(points), labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if step % options.save_every == 0 or step == options.steps:
            writer = CheckpointWriter(f"{checkpoints}/step-{step}")
            save(state_of(model, optimizer, step), storage_writer=writer)
            prune_checkpoints(checkpoints, keep=2)
            print(f"step {step}: loss {loss.item():.4f}, saved", flush=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="for the dataset and the checkpoints, as spate:///example")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--save-every", type=int, default=20, metavar="STEPS")
    parser.add_argument("--workers", type=int, default=2, help="processes that load data")
    options = parser.parse_args()
    if options.steps < 1 or options.save_every < 1 or options.workers < 0:
        parser.error("--steps and --save-every must be at least 1, and --workers at least 0")

    warnings.filterwarnings("ignore", "torch.distributed is")  # One process is what we mean.
    client, _ = spatefs.locate(options.folder)
    data = f"{options.folder}/data"
    if not client.exists(data):
        make_dataset(client, data)
    seal(data)
    model = train(data, f"{options.folder}/checkpoints", options)
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    print(f"final weights: {hashlib.sha256(weights.tobytes()).hexdigest()}")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"train.py: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

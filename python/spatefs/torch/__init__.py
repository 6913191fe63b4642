"""Datasets and checkpoints for PyTorch. Importing this needs torch and NumPy."""

import importlib
from typing import TYPE_CHECKING

from spatefs.torch._checkpoint_folders import latest_checkpoint, prune_checkpoints
from spatefs.torch._folder import FolderDataset
from spatefs.torch._mds import MDSDataset
from spatefs.torch._tar import TarDataset

__all__ = [
    "CheckpointReader",
    "CheckpointWriter",
    "FolderDataset",
    "MDSDataset",
    "TarDataset",
    "latest_checkpoint",
    "prune_checkpoints",
]

if TYPE_CHECKING:
    from spatefs.torch._checkpoint_reader import CheckpointReader
    from spatefs.torch._checkpoint_writer import CheckpointWriter
else:
    # These import torch.distributed.checkpoint, which would cost each spawned worker a second.
    _LAZY = {"CheckpointReader": "_checkpoint_reader", "CheckpointWriter": "_checkpoint_writer"}

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)

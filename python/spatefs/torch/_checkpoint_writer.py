"""The storage writer for torch.distributed.checkpoint."""

import contextlib
import io
import math
import os
import pickle
import posixpath
import threading
import uuid
from typing import Any

from torch.distributed.checkpoint.filesystem import _StorageInfo  # Stock readers look for it.
from torch.distributed.checkpoint.metadata import Metadata, StorageMeta
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem
from torch.distributed.checkpoint.staging import AsyncStager
from torch.distributed.checkpoint.storage import StorageWriter, WriteResult
from torch.futures import Future

from spatefs import Client, locate
from spatefs._paths import SCHEME, AnyPath
from spatefs.torch._checkpoint_output import Output
from spatefs.torch._checkpoint_pipeline import Pipeline
from spatefs.torch._checkpoint_planners import lends_tensors
from spatefs.torch._checkpoint_tensors import snapshot
from spatefs.torch._checkpoint_workspace import Workspace


class _Save(threading.local):
    """dcp runs a save on one thread, and the next asynchronous one may begin before it ends."""

    workspace: Workspace

    def __init__(self) -> None:
        self.path: AnyPath | None = None
        self.id = str(uuid.uuid4())

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Save, ()


class CheckpointWriter(StorageWriter, AsyncStager):
    """Saves a checkpoint as the folder `path`, which appears whole or not at all.

    It may replace another checkpoint, but nothing else. Stock PyTorch reads it through a mount.
    `checkpoint_id`, if given to a save, is the path from then on.
    """

    _synchronize_after_execute = False

    def __init__(self, path: AnyPath | None = None, *, client: Client | None = None) -> None:
        self._path = path
        self._client = client
        self._save = _Save()

    def reset(self, checkpoint_id: AnyPath | None = None) -> None:
        if checkpoint_id is not None:
            self._path = self._save.path = checkpoint_id

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: AnyPath) -> bool:
        return is_location(checkpoint_id)

    def stage(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        # Some versions' own stagers pass host tensors or DTensors on without a copy.
        return snapshot(state_dict)

    def synchronize_staging(self) -> None:
        """Does nothing: stage() has finished when it returns."""

    def close(self) -> None:
        """Does nothing: stage() keeps no buffers."""

    def storage_meta(self) -> StorageMeta:
        return StorageMeta(os.fsdecode(self._current_path()), self._save.id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError(
                "CheckpointWriter needs use_collectives=True: otherwise no rank learns when all "
                "have written, so the checkpoint could not appear atomically"
            )
        self._save.workspace = Workspace(*_locate_target(self._current_path(), self._client))
        self._save.path = None

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        self._save.workspace.begin()
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        done: Future[list[WriteResult]] = Future()
        done.set_result(self._write_file(plan.items, planner) if plan.items else [])
        return done

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        places = {result.index: result.storage_data for rank in results for result in rank}
        metadata.storage_data = places
        metadata.storage_meta = StorageMeta(self._save.workspace.target, self._save.id)
        self._save.id = str(uuid.uuid4())
        metadata.version = "1.0.0"  # Of FileSystemWriter's format.
        files = {place.relative_path for place in places.values()}
        self._save.workspace.publish(files, pickle.dumps(metadata))

    def _current_path(self) -> AnyPath:
        if not (path := self._save.path or self._path):
            raise ValueError("give CheckpointWriter a path, or the save a checkpoint_id")
        return path

    def _write_file(self, items: list[WriteItem], planner: SavePlanner) -> list[WriteResult]:
        name, file = self._save.workspace.create_file()
        try:
            with file, Pipeline(sum(map(_size_bytes, items))) as pipeline:
                output = Output(file, pipeline, borrow=lends_tensors(planner))
                results = [_write_item(output, name, item, planner) for item in items]
                output.finish()
        except Exception:
            self._save.workspace.discard_file(name)
            raise
        return results


def is_location(path: AnyPath) -> bool:
    try:
        locate(path)
    except (OSError, ValueError):
        return False
    return True


def _locate_target(path: AnyPath, client: Client | None) -> tuple[Client, str]:
    """As locate(), but a symlink under a mount stands for itself, and not for what it leads to."""
    client, target = locate(path, client, writing=True)
    with contextlib.suppress(ValueError):  # It is a relative symlink that leads into the mount.
        if (place := client._place(path, follow=False)).mount:
            target = f"{SCHEME}//{posixpath.normpath(place.path)}"
    return client, target


def _size_bytes(item: WriteItem) -> int:
    if (tensor := item.tensor_data) is None:
        return 0
    return math.prod(tensor.chunk.sizes) * tensor.properties.dtype.itemsize


def _write_item(output: Output, name: str, item: WriteItem, planner: SavePlanner) -> WriteResult:
    output.align()
    offset = output.position
    data = planner.resolve_data(item)
    if isinstance(data, io.BytesIO):
        output.write(data.getvalue())
    elif data.is_meta:
        raise ValueError(f"cannot save {item.index.fqn}: it is on the meta device, and has no data")
    else:
        output.write_tensor(data.detach())
    length = output.position - offset
    return WriteResult(item.index, length, _StorageInfo(name, offset, length))

"""The storage reader for torch.distributed.checkpoint."""

import contextlib
import dataclasses
import errno
import io
import math
import pickle
import posixpath
import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import Metadata, StorageMeta
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem
from torch.distributed.checkpoint.storage import StorageReader
from torch.futures import Future

from spatefs import Client, File, locate
from spatefs._paths import AnyPath
from spatefs.torch._checkpoint_archive import Item, fetch_ends, find_tensor
from spatefs.torch._checkpoint_input import Input
from spatefs.torch._checkpoint_pipeline import Pipeline
from spatefs.torch._checkpoint_planners import resolves_in_batches
from spatefs.torch._checkpoint_tensors import is_plain
from spatefs.torch._checkpoint_workspace import METADATA
from spatefs.torch._checkpoint_writer import is_location

_ITEMS_AT_ONCE = 512


class CheckpointReader(StorageReader):
    """Loads what CheckpointWriter or PyTorch's FileSystemWriter saved as the folder `path`.

    `checkpoint_id`, if given to a load, is the path from then on.
    """

    def __init__(self, path: AnyPath | None = None, *, client: Client | None = None) -> None:
        self._path = path
        self._client = client
        self._failure: Exception | None = None

    def reset(self, checkpoint_id: AnyPath | None = None) -> None:
        if checkpoint_id is not None:
            self._path = checkpoint_id

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: AnyPath) -> bool:
        return is_location(checkpoint_id)

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        rank = kwargs.get("rank")
        try:
            return self._read_metadata(METADATA if rank is None else f"__{rank}{METADATA}")
        except Exception as error:
            # After any failure dcp tries the rank's own file, of a save without collectives. Some
            # versions then report only that this is missing too.
            if rank is None:
                self._failure = error
            elif isinstance(error, FileNotFoundError) and self._failure:
                raise self._failure from None
            raise

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        self._metadata = metadata

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        meta = self._metadata.storage_meta
        return dataclasses.replace(plan, storage_data=meta and (self._locate()[1], meta.save_id))

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        saves: dict[str, str | None] = {}
        for path, save in filter(None, (plan.storage_data for plan in plans)):
            if saves.setdefault(path, save) != save:
                raise OSError(errno.ESTALE, "the checkpoint was replaced as the load began", path)
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        client, folder = self._locate()
        wanted: dict[str, list[tuple[ReadItem, Any]]] = {}
        for request in plan.items:
            place = self._metadata.storage_data[request.storage_index]
            path = posixpath.join(folder, place.relative_path)
            if transforms := getattr(place, "transform_descriptors", None):
                raise ValueError(f"{path} needs {transforms}: use FileSystemReader and a mount")
            wanted.setdefault(path, []).append((request, place))
        with contextlib.ExitStack() as stack:
            # All first, so that a missing one changes no tensor, and a pruning cannot take any.
            files = {
                path: _open(stack, client, path, max(p.offset + p.length for _, p in requests))
                for path, requests in wanted.items()
            }
            pipeline = stack.enter_context(Pipeline(sum(map(self._size_bytes, plan.items))))
            loader = _Loader(planner, pipeline)
            for path, requests in wanted.items():
                loader.load_file(files[path], path, requests)
            pipeline.drain()
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def _locate(self) -> tuple[Client, str]:
        if not self._path:
            raise ValueError("give CheckpointReader a path, or the load a checkpoint_id")
        return locate(self._path, self._client)

    def _read_metadata(self, name: str) -> Metadata:
        client, folder = self._locate()
        path = posixpath.join(folder, name)
        contents = client.read_bytes(path)
        with _decoding(path, "the checkpoint's metadata"):
            metadata = pickle.loads(contents)
            if not isinstance(metadata, Metadata):
                raise TypeError(f"it holds a {type(metadata).__name__}")
        metadata.storage_meta = metadata.storage_meta or StorageMeta()
        metadata.storage_meta.load_id = str(uuid.uuid4())
        return metadata

    def _size_bytes(self, request: ReadItem) -> int:
        saved = self._metadata.state_dict_metadata.get(request.storage_index.fqn)
        properties = getattr(saved, "properties", None)
        return math.prod(request.lengths) * properties.dtype.itemsize if properties else 0


class _Loader:
    """Carries out one rank's requests."""

    def __init__(self, planner: LoadPlanner, pipeline: Pipeline) -> None:
        self._planner = planner
        self._pipeline = pipeline
        self._batched = resolves_in_batches(planner)
        self._addresses: set[int] = set()

    def load_file(self, file: File, path: str, requests: list[tuple[ReadItem, Any]]) -> None:
        reads = Input(file, path, self._pipeline)
        requests.sort(key=lambda request: request[1].offset)
        for first in range(0, len(requests), _ITEMS_AT_ONCE):
            group = requests[first : first + _ITEMS_AT_ONCE]
            items = [Item(file, place.offset, place.length) for _, place in group]
            fetch_ends(items)
            for (request, _), item in zip(group, items, strict=True):
                if request.type == LoadItemType.BYTE_IO:
                    self._planner.load_bytes(request, io.BytesIO(item.read()))
                else:
                    self._load_tensor(reads, path, request, item)
        reads.start()

    def _load_tensor(self, reads: Input, path: str, request: ReadItem, item: Item) -> None:
        name, corner = request.storage_index.fqn, request.storage_offsets
        target = self._planner.resolve_tensor(request).detach()
        if target.shape != request.lengths:
            raise ValueError(f"{name} has {request.lengths} to load into {target.shape}")
        box = tuple(slice(at, at + size) for at, size in zip(corner, request.lengths, strict=True))
        with _decoding(path, name):
            stored = find_tensor(item) if is_plain(target) else None
            if stored is None:
                item.seek(0)
                whole = torch.load(io.BytesIO(item.read()), map_location="cpu", weights_only=True)
            shape = whole.shape if stored is None else stored.shape
            if len(shape) != len(box) or any(cut.stop > shape[n] for n, cut in enumerate(box)):
                raise ValueError(f"its shape is {tuple(shape)}, unlike the metadata's")
        # Tied weights: reads are verified where they land, so two must not land in one place.
        if is_plain(target):
            if target.data_ptr() in self._addresses:
                reads.drain()
                self._addresses.clear()
            self._addresses.add(target.data_ptr())
        if stored is None:
            target.copy_(whole if whole.shape == target.shape else whole[box])
        else:
            reads.read(stored, corner, target)
            if not target.is_inference():
                torch.autograd.graph.increment_version(target)
        reads.then(partial(self._planner.commit_tensor, request, target))
        if not self._batched:
            reads.drain()


def _open(stack: contextlib.ExitStack, client: Client, path: str, needed_bytes: int) -> File:
    try:
        file = stack.enter_context(client.open(path, "rb", buffering=0))
    except FileNotFoundError:
        message = "a file of the checkpoint is missing, or the checkpoint was just replaced"
        raise FileNotFoundError(errno.ENOENT, message, path) from None
    if (size := file.stat().st_size) < needed_bytes:
        message = f"a file of the checkpoint is truncated: {size} bytes of at least {needed_bytes}"
        raise OSError(errno.EIO, message, path)
    return file


@contextlib.contextmanager
def _decoding(path: str, what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"cannot decode {what} in {path}: {error!r}") from error

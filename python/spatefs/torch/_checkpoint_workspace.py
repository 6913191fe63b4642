"""Where a checkpoint is put together, and how it takes its place in one step.

The saves to one path share a hidden folder beside it, its workspace:

    ID.lock     made first, and locked by a save's coordinator for as long as the save may finish
    ID.distcp   a rank's items
    ID/         where the coordinator gathers those and the metadata, to rename it into place

Ranks name their own files, so the plans carry nothing that a planner's cache could make stale.
"""

import contextlib
import errno
import hashlib
import logging
import os
import posixpath
import stat
import uuid
import weakref
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from spatefs import Client, File
from spatefs.torch._checkpoint_pipeline import submit

METADATA = ".metadata"
_DATA_SUFFIX = ".distcp"
_LOCK_SUFFIX = ".lock"
_PREFIX = ".spatefs-saving-"
_ATTEMPTS = 8
_GATHERING_THREADS = 16

_log = logging.getLogger("spatefs")


class Workspace:
    """As one rank uses it for one save."""

    def __init__(self, client: Client, target: str) -> None:
        self.target = target
        self._client = client
        name = posixpath.basename(target)
        if name in ("", ".", ".."):
            raise ValueError(f"a checkpoint needs a folder with a name of its own, not {target!r}")
        self._parent = target.removesuffix(name)
        digest = hashlib.sha256(os.fsencode(name)).hexdigest()[:32]
        self._path = posixpath.join(self._parent, _PREFIX + digest)

    def begin(self) -> None:
        """For the coordinator, before any rank writes."""
        self._check_target()
        self._client.makedirs(self._parent, exist_ok=True)
        sweep(self._client, self._parent)
        # dcp does not tell a writer that another rank has failed, so the lock also goes with this.
        self._unlock = weakref.finalize(self, _close_quietly, self._take_lock())

    def create_file(self) -> tuple[str, File]:
        name = uuid.uuid4().hex + _DATA_SUFFIX
        try:
            return name, self._client.open(f"{self._path}/{name}", "xb", buffering=0)
        except FileNotFoundError as error:
            message = "no save to this path is under way; do all ranks give the same one?"
            raise FileNotFoundError(errno.ENOENT, message, self.target) from error

    def discard_file(self, name: str) -> None:
        with contextlib.suppress(OSError):  # A later sweep gets it.
            self._client.unlink(f"{self._path}/{name}")

    def publish(self, files: Iterable[str], metadata: bytes) -> None:
        """For the coordinator. Fails if a file has gone, so the checkpoint is whole or absent."""
        folder = f"{self._path}/{uuid.uuid4().hex}"

        def gather(name: str) -> None:
            self._client.rename(f"{self._path}/{name}", f"{folder}/{name}")

        threads = ThreadPoolExecutor(_GATHERING_THREADS)
        try:
            self._client.mkdir(folder)
            for gathered in [submit(threads, partial(gather, name)) for name in files]:
                gathered.result()
            self._client.write_bytes(f"{folder}/{METADATA}", metadata)
            self._put_in_place(folder)
        finally:
            threads.shutdown(cancel_futures=True)
            # By now it is the checkpoint that was replaced, one that failed, or gone.
            with contextlib.suppress(OSError):
                self._client.rmtree(folder)
            self._unlock()
            _sweep_workspace(self._client, self._path)

    def _take_lock(self) -> File:
        # Until the lock is held, a sweep may remove the file or the workspace.
        for _ in range(_ATTEMPTS):
            path = f"{self._path}/{uuid.uuid4().hex}{_LOCK_SUFFIX}"
            with contextlib.suppress(FileExistsError):
                self._client.mkdir(self._path)
            with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as opened:
                file = opened.enter_context(self._client.open(path, "xb", buffering=0))
                if file._try_lock() and self._client.exists(path):
                    opened.pop_all()
                    return file
        raise OSError(errno.EBUSY, "others keep removing the checkpoint's workspace", self._path)

    def _put_in_place(self, folder: str) -> None:
        for _ in range(_ATTEMPTS):
            exchange = self._check_target()
            try:
                self._client.rename(folder, self.target, exchange=exchange)
            except OSError as error:
                # The target has just been pruned, or made by another save.
                raced = error.errno in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST)
                if not (raced and self._client.exists(folder)):
                    raise
            else:
                return
        raise OSError(errno.EBUSY, "others keep changing the checkpoint's folder", self.target)

    def _check_target(self) -> bool:
        """Whether a checkpoint is there. Raises unless replacing it would lose nothing else."""
        try:
            if not stat.S_ISDIR(self._client.stat(self.target, follow_symlinks=False).st_mode):
                raise self._refusal("it is a file or a symlink")
            names = []
            for entry in self._client.scandir(self.target):
                if not (entry.is_file() and entry.name.endswith((METADATA, _DATA_SUFFIX))):
                    raise self._refusal(f"it holds {entry.name!r}, which is no checkpoint's file")
                names.append(entry.name)
        except FileNotFoundError:
            return False
        if names and METADATA not in names:
            raise self._refusal(f"it has no {METADATA}, so it is not a checkpoint")
        return bool(names)

    def _refusal(self, reason: str) -> OSError:
        return FileExistsError(errno.EEXIST, f"will not replace this, as {reason}", self.target)


def _close_quietly(lock: File) -> None:
    with contextlib.suppress(OSError):  # The lock then ends with its lease.
        lock.close()


def sweep(client: Client, folder: str) -> None:
    """Removes what ended saves have left in the folder's workspaces."""
    for name in client.listdir(folder):
        if name.startswith(_PREFIX):
            _sweep_workspace(client, posixpath.join(folder, name))


def _sweep_workspace(client: Client, path: str) -> None:
    """Never fails, since a save or a pruning that has worked must not look as if it had not."""
    try:
        entries = list(client.scandir(path))
        with contextlib.ExitStack() as locks:
            # A listing is no snapshot. But a second one has the lock of any save in the first.
            for name in client.listdir(path):
                if name.endswith(_LOCK_SUFFIX):
                    lock = locks.enter_context(client.open(f"{path}/{name}", "r+b", buffering=0))
                    if not lock._try_lock():
                        return
            for entry in entries:
                # rmtree() takes a folder's name away first. So a save that has only lost its lock,
                # as by a long pause, cannot put a half-emptied one in place.
                remove = client.rmtree if entry.is_dir() else client.unlink
                remove(f"{path}/{entry.name}")
        client.rmdir(path)
    except OSError as error:
        # These two mean another sweep, or a new save.
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
            _log.warning("cannot remove the leftovers of a checkpoint: %s", error)

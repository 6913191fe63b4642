"""Finds the latest checkpoint in a folder, and removes old ones."""

import contextlib
import errno
import posixpath
import re
import stat
from typing import NamedTuple

from spatefs import Client, locate
from spatefs._paths import AnyPath, as_prefix
from spatefs.torch._checkpoint_workspace import METADATA, sweep

_LISTINGS = 8


class _Checkpoint(NamedTuple):
    numbers: list[int]
    saved_ns: int
    name: str


def latest_checkpoint(folder: AnyPath, *, client: Client | None = None) -> str | None:
    """The path of the latest checkpoint directly in `folder`, or None if there is none.

    Names that differ only in their numbers, such as step-9 and step-10, are a series in the order
    of those numbers. Of the last of each series, this gives the one that was saved last. The path
    starts with `folder` as it was given, and so names the same cluster.
    """
    ends = [series[-1] for series in _list_series(*locate(folder, client))]
    return as_prefix(folder) + _saved_last(ends).name if ends else None


def prune_checkpoints(folder: AnyPath, keep: int, *, client: Client | None = None) -> list[str]:
    """Removes all but the last `keep` checkpoints of each series in `folder`; gives their paths.

    The one of a series that was saved last stays whatever its number, and so do sealed ones. It
    also removes what killed saves have left there. Saves under way are not harmed.
    """
    if keep < 1:
        raise ValueError(f"keep must be at least 1, not {keep}")
    client, located = locate(folder, client, writing=True)
    removed = []
    for series in _list_series(client, located):
        # A run that has gone back to an earlier step must not lose each checkpoint as it saves it.
        newest = _saved_last(series)
        for checkpoint in series[:-keep]:
            if checkpoint is not newest and _remove(client, as_prefix(located) + checkpoint.name):
                removed.append(as_prefix(folder) + checkpoint.name)
    with contextlib.suppress(FileNotFoundError):
        sweep(client, located)
    return removed


def _saved_last(checkpoints: list[_Checkpoint]) -> _Checkpoint:
    return max(reversed(checkpoints), key=lambda checkpoint: checkpoint.saved_ns)


def _remove(client: Client, path: str) -> bool:
    try:
        client.rmtree(path)
    except OSError as error:
        # Another rank came first, or it is sealed.
        if error.errno not in (errno.ENOENT, errno.EPERM):
            raise
        return False
    return True


def _list_series(client: Client, folder: str) -> list[list[_Checkpoint]]:
    # If one that was listed has gone, it may have been pruned for a newer one that was not.
    for _ in range(_LISTINGS):
        names = _list_folders(client, folder)
        found = {name: _time_of_save(client, posixpath.join(folder, name)) for name in names}
        if None not in found.values() or _list_folders(client, folder) == names:
            break
    series: dict[tuple[str, ...], list[_Checkpoint]] = {}
    for name, saved_ns in found.items():
        if saved_ns is not None:
            parts = re.split("([0-9]+)", name)
            numbers = [int(digits) for digits in parts[1::2]]
            series.setdefault(tuple(parts[::2]), []).append(_Checkpoint(numbers, saved_ns, name))
    return [sorted(each) for each in series.values()]


def _list_folders(client: Client, folder: str) -> list[str]:
    try:
        entries = client.scandir(folder)
        return [entry.name for entry in entries if not entry.is_symlink() and entry.is_dir()]
    except FileNotFoundError:
        return []


def _time_of_save(client: Client, path: str) -> int | None:
    try:
        status = client.stat(f"{path}/{METADATA}")
    except FileNotFoundError:
        return None
    return status.st_mtime_ns if stat.S_ISREG(status.st_mode) else None

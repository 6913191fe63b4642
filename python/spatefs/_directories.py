"""Attributes and directory entries, in the shapes that `os` gives them."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable

from . import _native


def stat_result(inode: _native.Inode) -> os.stat_result:
    mode, number, links, uid, gid, size, atime, mtime, ctime, allocated, _ = inode
    times = {"st_atime": atime, "st_mtime": mtime, "st_ctime": ctime}
    return os.stat_result(
        (mode, number, 0, links, uid, gid, size, *(ns // 10**9 for ns in times.values())),
        {
            **{name: ns / 1e9 for name, ns in times.items()},
            **{f"{name}_ns": ns for name, ns in times.items()},
            "st_blocks": (allocated + 511) // 512,
        },
    )


class DirEntry:
    """As os.DirEntry. Its methods ask nothing of the cluster, except to follow a symlink."""

    __slots__ = ("_inode", "_stat_path", "name", "path")

    def __init__(
        self, name: str, path: str, inode: _native.Inode, stat_path: Callable[[str], os.stat_result]
    ) -> None:
        self.name = name
        self.path = path
        self._inode = inode
        self._stat_path = stat_path

    def __repr__(self) -> str:
        return f"<spatefs.DirEntry {self.name!r}>"

    def __fspath__(self) -> str:
        return self.path

    def inode(self) -> int:
        return self._inode[1]

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        if follow_symlinks and self.is_symlink():
            return self._stat_path(self.path)
        return stat_result(self._inode)

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self._inode[0])

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(self._mode(follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(self._mode(follow_symlinks))

    def _mode(self, follow_symlinks: bool) -> int:
        if not (follow_symlinks and self.is_symlink()):
            return self._inode[0]
        try:
            return self.stat().st_mode
        except FileNotFoundError:
            return 0

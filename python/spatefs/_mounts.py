"""The mounts that this process sees."""

import functools
import os
import re
from typing import NamedTuple

_FILE_SYSTEM_TYPE = "fuse.spate"


class Mount(NamedTuple):
    point: str  # Empty for /.
    root: str  # The cluster's folder that appears there: empty unless bind-mounted.
    cluster: str
    read_only: bool


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)


class Mounts:
    """The text of /proc/self/mountinfo, as a tree."""

    def __init__(self, mountinfo: str) -> None:
        # ID PARENT MAJOR:MINOR ROOT POINT OPTIONS [TAG...] - TYPE SOURCE OPTIONS
        rows = [line.split(" ") for line in mountinfo.split("\n") if line]
        known = {row[0] for row in rows}
        self.spate: dict[str, Mount] = {}  # By id.
        self._children: dict[tuple[str, str], str] = {}  # By the parent's id and the point.
        for row in rows:
            parent = row[1] if row[1] in known and row[1] != row[0] else ""
            root, point = (_unescape(field).rstrip("/") for field in row[3:5])
            self._children[parent, point] = row[0]
            if row[-3] == _FILE_SYSTEM_TYPE:
                read_only = row[5].startswith("ro") or row[-1].startswith("ro")
                self.spate[row[0]] = Mount(point, root, _unescape(row[-2]), read_only)

    def top(self, parent: str, path: str) -> str:
        """The id of the mount in use at `path`, given that of the folder above; none above /."""
        while child := self._children.get((parent, path)):
            parent = child
        return parent


@functools.lru_cache(maxsize=1)
def _parse(mountinfo: bytes) -> Mounts:
    return Mounts(os.fsdecode(mountinfo))


def visible_mounts() -> Mounts:
    """Empty if /proc is not there."""
    try:
        with open("/proc/self/mountinfo", "rb", buffering=0) as file:
            return _parse(file.readall())
    except FileNotFoundError:
        return Mounts("")

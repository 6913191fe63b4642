"""From a user's path to a cluster and a path in it."""

from __future__ import annotations

import errno
import os
import posixpath
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

from ._errors import Naming, system_error
from ._mounts import Mount, Mounts, visible_mounts

AnyPath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
# Takes a cluster and paths in it, and gives each symlink's target, or "" for anything else.
ReadLinks: TypeAlias = Callable[[str, list[str]], list[str]]

SCHEME = "spate:"
_ADDRESSES = re.compile(r"[^/,]+:\d+(,[^/,]+:\d+)*")
_MAX_SYMLINKS = 40
_MAX_LINKS_AT_ONCE = 4096


class Place(NamedTuple):
    cluster: str  # Empty if the path names none.
    path: str
    mount: Mount | None = None


def parse_url(url: str) -> Place:
    rest = url.removeprefix(SCHEME)
    if rest.startswith("///"):
        return Place("", rest[2:])
    first, _, after = rest.lstrip("/").partition("/")
    if _ADDRESSES.fullmatch(first):
        if rest.startswith("//"):
            return Place(first, "/" + after)
    elif rest in ("", "//"):
        return Place("", "/")
    elif rest.startswith("/") and not rest.startswith("//"):  # As pathlib leaves it.
        return Place("", rest)
    raise ValueError(f"{url!r}: write spate:///dir/file, or spate://HOST:PORT/dir/file as a str")


def as_prefix(folder: AnyPath) -> str:
    """What goes before the name of an entry to make its path, in the same form as `folder`."""
    prefix = posixpath.join(os.fsdecode(folder), "")
    return prefix + "/" * (prefix == f"{SCHEME}//")


def _working_directory() -> str:
    # The kernel keeps the old name of one that another client has moved.
    folder = os.getcwd()
    if not os.path.samestat(os.stat("."), os.stat(folder)):
        raise OSError(errno.ESTALE, "the working directory has been moved", folder)
    return folder


class _Step(NamedTuple):
    """A local path with no symlinks or dots."""

    path: str  # Empty for /.
    mount_id: str
    above: _Step | None


class _Walker:
    """Resolves local paths as the kernel does, but asks the cluster about what is under a mount.

    Asking the kernel would cost a round trip for each file, and could not be interrupted.
    """

    def __init__(self, mounts: Mounts, read_links: ReadLinks) -> None:
        self._mounts = mounts
        self._read_links = read_links
        self._root = _Step("", mounts.top("", ""), None)
        self._cwd = ""
        self._targets: dict[str, str] = {}
        self._folders: dict[str, tuple[_Step, bool]] = {}

    def _enter(self, step: _Step, name: str) -> _Step:
        path = f"{step.path}/{name}"
        return _Step(path, self._mounts.top(step.mount_id, path), step)

    def _place(self, step: _Step) -> Place | None:
        mount = self._mounts.spate.get(step.mount_id)
        if mount is None:
            return None
        return Place(mount.cluster, mount.root + step.path[len(mount.point) :] or "/", mount)

    def _look_up(self, steps: Iterable[_Step]) -> None:
        wanted: dict[str, dict[str, str]] = {}
        for step in steps:
            if step.path in self._targets:
                continue
            if place := self._place(step):
                wanted.setdefault(place.cluster, {})[step.path] = place.path
                continue
            try:
                self._targets[step.path] = os.readlink(step.path)
            except OSError:
                self._targets[step.path] = ""
        for cluster, paths in wanted.items():
            with Naming(next(iter(paths))):
                targets = self._read_links(cluster, list(paths.values()))
            self._targets.update(zip(paths, targets, strict=True))

    def _walk(self, step: _Step, path: str, whole: str) -> tuple[_Step, bool]:
        """Also says whether the way led through a SpateFS mount."""
        names = path.split("/")[::-1]
        entered, symlinks = False, 0
        while names:
            name = names.pop()
            if name == "..":
                step = step.above or step
            elif name not in ("", "."):
                child = self._enter(step, name)
                entered |= child.mount_id in self._mounts.spate
                self._look_up([child])
                if target := self._targets[child.path]:
                    if (symlinks := symlinks + 1) > _MAX_SYMLINKS:
                        raise system_error(errno.ELOOP, whole)
                    names += target.split("/")[::-1]
                    step = self._root if target.startswith("/") else step
                else:
                    step = child
        return step, entered

    def _split(self, path: str) -> tuple[_Step, bool, str]:
        folder, _, name = path.rstrip("/").rpartition("/")
        if not path.startswith("/"):
            self._cwd = self._cwd or _working_directory()
            folder = f"{self._cwd}/{folder}"
        if folder not in self._folders:
            self._folders[folder] = self._walk(self._root, folder, path)
        return *self._folders[folder], name

    def prepare(self, paths: list[str]) -> None:
        """Looks up their last names together."""
        ends = [self._split(path) for path in paths]
        self._look_up(self._enter(step, name) for step, _, name in ends if name.strip("."))

    def resolve(self, path: str, follow: bool) -> Place | None:
        step, entered, name = self._split(path)
        if follow or name in ("", ".", ".."):
            step, entered_later = self._walk(step, name, path)
            entered |= entered_later
        else:
            step = self._enter(step, name)
        if place := self._place(step):
            # These still say that it is a directory, and that it is not an entry to remove.
            ending = "/." if name in (".", "..") and not follow else "/" * path.endswith("/")
            return place._replace(path=place.path.rstrip("/") + ending or "/")
        if entered:
            raise OSError(errno.EXDEV, "the path leads out of the SpateFS mount", path)
        return None


def resolve(paths: Iterable[AnyPath], read_links: ReadLinks, *, follow: bool) -> list[Place]:
    """`follow` says whether a symlink in the last position may lead into or out of a mount."""
    texts = [os.fsdecode(path) for path in paths]
    for text in texts:
        if "\0" in text:
            raise ValueError(f"{text!r}: embedded null byte")
        if not text:
            raise system_error(errno.ENOENT, text)
    local = [text for text in texts if not text.startswith(SCHEME)]
    walker = None
    if local and (mounts := visible_mounts()).spate:
        walker = _Walker(mounts, read_links)
        for start in range(0, len(local) if follow else 0, _MAX_LINKS_AT_ONCE):
            walker.prepare(local[start : start + _MAX_LINKS_AT_ONCE])

    def place_of(text: str) -> Place:
        if text.startswith(SCHEME):
            return parse_url(text)
        if walker and (place := walker.resolve(text, follow)):
            return place
        if text.startswith("/"):
            return Place("", text)
        raise ValueError(
            f"{text!r} is relative, and not under a SpateFS mount; "
            "for a path in the cluster, write spate:///dir/file"
        )

    return [place_of(text) for text in texts]


def check_writable(place: Place, path: AnyPath) -> None:
    if place.mount and place.mount.read_only:
        raise system_error(errno.EROFS, os.fspath(path))

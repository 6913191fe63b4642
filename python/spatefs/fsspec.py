"""The fsspec protocol spate://, which fsspec finds by its entry point."""

import datetime
import errno
import os
import posixpath
import shutil
import stat
from collections.abc import Sequence
from glob import has_magic
from pathlib import PurePosixPath
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.utils import other_paths, stringify_path

from ._client import Request, shared_client
from ._errors import Naming
from ._file import MAX_COPY_BYTES
from ._link import find_settings
from ._paths import SCHEME, AnyPath, Place, parse_url

__all__ = ["SpateFileSystem"]


def _parse(path: Any) -> Place:
    """Here every path is one in the cluster, even if a mount has the same."""
    text = stringify_path(path)
    place = parse_url(text) if text.startswith(SCHEME) else Place("", text)
    return place._replace(path="/" + place.path.strip("/"))


def _describe(name: str, status: os.stat_result, is_link: bool) -> dict[str, Any]:
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "directory"}
    return {
        "name": name,
        "size": status.st_size,
        "type": kinds.get(stat.S_IFMT(status.st_mode), "other"),
        "islink": is_link,
        **{key: getattr(status, f"st_{key}") for key in ("mode", "uid", "gid", "ino", "mtime")},
    }


def _raise_unless_out_of_reach(error: OSError) -> None:
    """Lets pass what a local disk would also say of a path that leads nowhere."""
    if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES):
        raise error


class SpateFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Takes the arguments of `spatefs.Client`. Writing a file makes its missing parents."""

    protocol = "spate"
    root_marker = "/"
    # Instances are cheap, since they share clients; and a cached one would ignore SPATE_CLUSTER.
    cachable = False

    def __init__(
        self,
        cluster: str | None = None,
        key_file: AnyPath | None = None,
        *,
        deadline: float | None = None,
        io_threads: int | None = None,
        transport: str | None = None,
        rdma_devices: str | list[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._client = shared_client(
            find_settings(cluster, key_file, deadline, io_threads, transport, rdma_devices)
        )
        self._strip_protocol = self._strip_own_cluster  # type: ignore[method-assign]

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [_parse(each).path for each in path]
        return _parse(path).path

    def _strip_own_cluster(self, path: Any) -> Any:
        """Refuses another cluster's URL, which would otherwise pass for a path in this one."""
        if isinstance(path, list):
            return [self._strip_own_cluster(each) for each in path]
        place = _parse(path)
        with Naming(stringify_path(path)):
            self._client._link.check_cluster(place.cluster)
        return place.path

    @staticmethod
    def _get_kwargs_from_urls(path: str) -> dict[str, str]:
        cluster = _parse(path).cluster
        return {"cluster": cluster} if cluster else {}

    def _url(self, path: Any) -> str:
        return f"{SCHEME}//{self._strip_protocol(path)}"

    def info(self, path: Any, **options: Any) -> dict[str, Any]:
        status = self._client.stat(self._url(path), follow_symlinks=False)
        return self._describe_target(self._strip_protocol(path), status)

    def _describe_target(self, name: str, status: os.stat_result) -> dict[str, Any]:
        is_link = stat.S_ISLNK(status.st_mode)
        if is_link:
            try:
                status = self._client.stat(self._url(name))
            except OSError as error:
                _raise_unless_out_of_reach(error)
        return _describe(name, status, is_link)

    # fsspec's own take any error, such as an outage, for a file that is not there.
    def _type(self, path: Any) -> str | None:
        try:
            return str(self.info(path)["type"])
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self, path: Any, **options: Any) -> bool:
        return self._type(path) is not None

    def isdir(self, path: Any) -> bool:
        return self._type(path) == "directory"

    def isfile(self, path: Any) -> bool:
        return self._type(path) == "file"

    def modified(self, path: Any) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["mtime"], datetime.UTC)

    def ls(self, path: Any, detail: bool = True, **options: Any) -> list[Any]:
        folder = self._strip_protocol(path)
        try:
            entries = self._client.scandir(self._url(folder))
        except NotADirectoryError:
            return [self.info(folder) if detail else self.info(folder)["name"]]
        if not detail:
            return [posixpath.join(folder, entry.name) for entry in entries]
        described = [
            self._describe_target(
                posixpath.join(folder, entry.name), entry.stat(follow_symlinks=False)
            )
            for entry in entries
        ]
        # As on a local disk, walking and removing must not go on through a symlink.
        for entry in described:
            if entry["islink"] and entry["type"] == "directory":
                entry["type"] = "other"
        return described

    def walk(
        self,
        path: Any,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: Any = "omit",
        **options: Any,
    ) -> Any:
        """Raises in an outage. Otherwise find(), glob() and copies would leave out folders."""
        on_error = _raise_unless_out_of_reach if on_error == "omit" else on_error
        return super().walk(path, maxdepth, topdown, on_error, **options)

    def mkdir(self, path: Any, create_parents: bool = True, **options: Any) -> None:
        (self._client.makedirs if create_parents else self._client.mkdir)(self._url(path))

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        self._client.makedirs(self._url(path), exist_ok=exist_ok)

    def rmdir(self, path: Any) -> None:
        self._client.rmdir(self._url(path))

    def rm_file(self, path: Any) -> None:
        self._client.unlink(self._url(path))

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        at_once = recursive and maxdepth is None
        paths = self.expand_path(path, recursive=recursive and not at_once, maxdepth=maxdepth)
        for each in reversed(paths):
            try:
                self.rm_file(each)
            except IsADirectoryError:
                if not recursive:
                    raise
                if at_once:
                    self._client.rmtree(self._url(each))
                elif not self.ls(each):
                    self.rmdir(each)

    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        """By renames. fsspec's own copies, and then removes even what it did not copy."""
        if maxdepth is not None and maxdepth < 1:
            raise ValueError("maxdepth must be at least 1")
        if isinstance(path1, list) and isinstance(path2, list):
            sources, targets = self._strip_protocol(path1), path2
        elif isinstance(path1, list):
            sources = self.expand_path(path1)
            targets = other_paths(sources, self._strip_protocol(path2), flatten=True)
        elif has_magic(source := self._strip_protocol(path1)) and not self.exists(source):
            sources = self.expand_path(source, maxdepth=maxdepth)
            sources = [each for each in sources if recursive or not self.isdir(each)]
            if not sources:
                return
            targets = other_paths(sources, self._strip_protocol(path2), exists=len(sources) == 1)
            maxdepth = maxdepth and maxdepth - 1
        else:
            into = stringify_path(path2).endswith("/") or self.isdir(path2)
            contents = stringify_path(path1).endswith("/") and self.isdir(source)
            name = posixpath.basename(source) if into and not contents else ""
            sources, targets = [source], [posixpath.join(self._strip_protocol(path2), name)]
        moved: set[PurePosixPath] = set()
        for source, target in list(zip(sources, self._strip_protocol(targets), strict=True)):
            if moved.isdisjoint(PurePosixPath(source).parents):
                self._move(source, target, maxdepth)
                moved.add(PurePosixPath(source))

    def _move(self, source: str, target: str, depth: int | None) -> None:
        """A folder is merged with one that is there. `depth` limits the levels taken from it."""
        status = self._client.stat(self._url(source), follow_symlinks=False)
        is_folder = stat.S_ISDIR(status.st_mode)
        if is_folder and depth == 0:
            return
        merges = is_folder and self.isdir(target)
        if merges and self.info(target)["ino"] == status.st_ino:
            return
        self.makedirs(self._parent(target), exist_ok=True)
        if not is_folder or not (merges or depth):
            try:
                return self._client.rename(self._url(source), self._url(target))
            except OSError as error:
                if error.errno != errno.EXDEV:  # The two are under different quotas.
                    raise
        if not is_folder:
            self.cp_file(source, target)
            return self.rm_file(source)
        names = self._client.listdir(self._url(source))
        self.makedirs(target, exist_ok=True)
        for name in names:
            self._move(f"{source}/{name}", posixpath.join(target, name), depth and depth - 1)
        if not (depth and self.ls(source)):
            self.rmdir(source)

    def cp_file(self, path1: Any, path2: Any, **options: Any) -> None:
        source = self.info(path1)
        if source["type"] == "directory":
            self.makedirs(path2, exist_ok=True)
        elif self.exists(path2) and self.info(path2)["ino"] == source["ino"]:
            raise shutil.SameFileError(f"{path1!r} and {path2!r} are the same file")
        else:
            with self._open_raw(path1, "rb", 0) as old, self._open_raw(path2, "wb", 0) as new:
                shutil.copyfileobj(old, new, MAX_COPY_BYTES)

    def _open_raw(self, path: Any, mode: str, buffering: int) -> IO[bytes]:
        try:
            return self._client.open(self._url(path), mode, buffering)
        except FileNotFoundError:
            if "r" in mode:
                raise
        self.makedirs(self._parent(self._strip_protocol(path)), exist_ok=True)
        return self._client.open(self._url(path), mode, buffering)

    def _open(
        self,
        path: Any,
        mode: str = "rb",
        block_size: int | None = None,
        autocommit: bool = True,
        **options: Any,
    ) -> IO[bytes]:
        if not autocommit and mode != "rb":
            raise NotImplementedError("spate:// has no transactions; write a file, then mv() it")
        buffering = block_size if isinstance(block_size, int) and block_size > 1 else -1
        file: Any = self._open_raw(path, mode, buffering)
        file.fs, file.path = self, path
        if mode == "rb":
            file.size = file.raw.stat().st_size
        file.blocksize = max(buffering, self.blocksize)
        return file  # type: ignore[no-any-return]

    def cat_file(
        self, path: Any, start: int | None = None, end: int | None = None, **options: Any
    ) -> Any:
        return self.cat_ranges([path], [start], [end], on_error="raise")[0]

    def cat_ranges(
        self,
        paths: list[Any],
        starts: Sequence[int | None] | int | None,
        ends: Sequence[int | None] | int | None,
        max_gap: int | None = None,
        on_error: str = "return",
        **options: Any,
    ) -> list[Any]:
        """One batch. Bounds are as in a slice."""
        if not isinstance(paths, list):
            raise TypeError(f"paths must be a list, not {type(paths).__name__}")
        bounds: list[Any] = [
            bound if hasattr(bound, "__len__") else [bound] * len(paths) for bound in (starts, ends)
        ]
        sizes: dict[str, int] = {}
        requests: list[Request] = []
        for path, start, end in zip(paths, *bounds, strict=True):
            url, start = self._url(path), start or 0
            if start < 0 or (end or 0) < 0:
                if url not in sizes:
                    sizes[url] = self.size(url) if self.exists(url) else 0
                start, end, _ = slice(start, end).indices(sizes[url])
            requests.append((url, start, None if end is None else max(end - start, 0)))
        batch = self._client._read_each(requests, None)
        return batch.results() if on_error == "raise" else batch.outcomes

    def cat(
        self, path: Any, recursive: bool = False, on_error: str = "raise", **options: Any
    ) -> Any:
        """One batch, however many files `path` stands for."""
        paths = self.expand_path(path, recursive=recursive)
        start, end = options.get("start"), options.get("end")
        if not isinstance(path, list) and paths == [self._strip_protocol(path)]:
            return self.cat_file(path, start, end)
        found = {}
        for name, outcome in zip(paths, self.cat_ranges(paths, start, end), strict=True):
            if recursive and isinstance(outcome, IsADirectoryError):
                continue
            if isinstance(outcome, OSError) and on_error == "raise":
                raise outcome
            if not isinstance(outcome, OSError) or on_error == "return":
                found[name] = outcome
        return found

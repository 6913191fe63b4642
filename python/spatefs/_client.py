"""The client: files and directories of one cluster."""

from __future__ import annotations

import codecs
import errno
import functools
import io
import os
import posixpath
import re
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, BinaryIO, Literal, Self, TextIO, TypeAlias, overload

from . import _buffers, _native
from ._buffers import Buffer
from ._directories import DirEntry, stat_result
from ._errors import Naming, system_error
from ._file import File, buffered, parse_mode
from ._link import Link, Settings, find_settings
from ._mounts import visible_mounts
from ._paths import SCHEME, AnyPath, Place, as_prefix, check_writable, resolve
from ._reading import Batch

Request: TypeAlias = tuple[AnyPath, int, int | None]
_BinaryMode: TypeAlias = Literal["rb", "wb", "xb", "ab", "r+b", "w+b", "x+b", "a+b"]
_TextMode: TypeAlias = Literal["r", "w", "x", "a", "r+", "w+", "x+", "a+", "rt", "wt", "xt", "at"]

_MAX_OPEN_AT_ONCE = 16384
_CACHED_NAME_LIFETIME_S = 1.0


def _without_umask(mode: int) -> int:
    # os.umask() would change it for a moment, under other threads.
    with open("/proc/self/status", "rb", buffering=0) as status:
        found = re.search(rb"^Umask:\s*([0-7]+)", status.read(4096), re.MULTILINE)
    return mode & 0o7777 & ~(int(found[1], 8) if found else 0o022)


class Client:
    """A connection to a cluster. It needs no mount, is thread-safe, and survives pickle and fork.

    `cluster` is "HOST:PORT[,...]". It and `key_file` default to SPATE_CLUSTER and SPATE_KEY_FILE,
    and then to the local cluster of `spate up`. A call waits out an outage for `deadline` seconds,
    120 by default, and then fails with EIO. `transport` and `rdma_devices` default to
    SPATE_TRANSPORT and SPATE_RDMA_DEVICES, and then to RDMA on all devices, if there are any.

    A path is "/dir/file" in the cluster, "spate:///dir/file", "spate://HOST:PORT/dir/file", or a
    path under a mount of the cluster. Methods named after those of `os` behave as they do.
    """

    def __init__(
        self,
        cluster: str | None = None,
        key_file: AnyPath | None = None,
        *,
        deadline: float | None = None,
        io_threads: int | None = None,
        transport: Literal["auto", "tcp", "tls", "rdma"] | None = None,
        rdma_devices: str | Sequence[str] | None = None,
    ) -> None:
        self._link = Link(
            find_settings(cluster, key_file, deadline, io_threads, transport, rdma_devices)
        )
        self._link.connection()

    def __repr__(self) -> str:
        return f"<spatefs.Client cluster={self._link.settings.cluster!r}>"

    def __getstate__(self) -> dict[str, Any]:
        return self._link.settings._asdict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._link = Link(Settings(**state))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnects, once any files that are still open have been closed."""
        self._link.close()

    def register_memory(self, buffer: Buffer) -> None:
        """Lets RDMA move data straight to and from any part of a writable buffer or CPU tensor.

        Other buffers work too, at the cost of a copy. The client keeps the buffer until it is
        unregistered or the client closed. It succeeds without RDMA as well.
        """
        self._link.registered.add(self._link.connection(), buffer)

    def unregister_memory(self, buffer: Buffer) -> None:
        """Raises EBUSY while an RDMA transfer is using it."""
        self._link.registered.remove(buffer)

    def _place(self, path: AnyPath, *, follow: bool, writing: bool = False) -> Place:
        (place,) = resolve([path], self._link.read_links, follow=follow)
        self._link.check_cluster(place.cluster)
        if writing:
            check_writable(place, path)
        return place

    def _find(self, path: AnyPath, *, follow: bool, writing: bool = False) -> bytes:
        return os.fsencode(self._place(path, follow=follow, writing=writing).path)

    def _find_entry(self, path: AnyPath) -> bytes:
        """For removing or renaming."""
        place = self._place(path, follow=False, writing=True)
        if place.mount and place.path.rstrip("/") == place.mount.root:
            raise system_error(errno.EBUSY, path)
        return os.fsencode(place.path)

    def stat(self, path: AnyPath, *, follow_symlinks: bool = True) -> os.stat_result:
        with Naming(path):
            found = self._find(path, follow=follow_symlinks)
            return stat_result(self._link.connection().stat(found, follow_symlinks))

    def exists(self, path: AnyPath) -> bool:
        """Raises, unlike os.path.exists, if it cannot tell."""
        try:
            self.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def listdir(self, path: AnyPath) -> list[str]:
        """The names, in the order of their bytes."""
        return [entry.name for entry in self.scandir(path)]

    def scandir(self, path: AnyPath) -> Iterator[DirEntry]:
        """The entries with their attributes, in the order of listdir(), fetched page by page."""
        with Naming(path):
            directory = self._link.connection().stat(self._find(path, follow=True), True)
            if not stat.S_ISDIR(directory[0]):
                raise system_error(errno.ENOTDIR, path)
        return self._entries(path, directory)

    def _entries(self, path: AnyPath, directory: _native.Inode) -> Iterator[DirEntry]:
        prefix = as_prefix(path)
        after, more = b"", True
        while more:
            with Naming(path):
                page, more = self._link.connection().list_page(directory[1], directory[-1], after)
            for after, inode in page:
                name = os.fsdecode(after)
                yield DirEntry(name, prefix + name, inode, self.stat)

    def mkdir(self, path: AnyPath, mode: int = 0o777) -> None:
        with Naming(path):
            found = self._find(path, follow=False, writing=True)
            self._link.connection().mkdir(found, _without_umask(mode))

    def makedirs(self, path: AnyPath, mode: int = 0o777, exist_ok: bool = False) -> None:
        with Naming(path):
            place = self._place(path, follow=exist_ok)
            if exist_ok and self._is_directory(place.path):
                return
            check_writable(place, path)
            self._make_with_parents(place.path.rstrip("/") or "/", mode, exist_ok)

    def _is_directory(self, path: str) -> bool:
        try:
            return stat.S_ISDIR(self._link.connection().stat(os.fsencode(path), True)[0])
        except FileNotFoundError:
            return False

    def _make_with_parents(self, path: str, mode: int, exist_ok: bool) -> None:
        make = functools.partial(self._link.connection().mkdir, os.fsencode(path))
        try:
            try:
                make(_without_umask(mode))
            except FileNotFoundError:
                self._make_with_parents(posixpath.dirname(path), 0o777, True)
                make(_without_umask(mode))
        except FileExistsError:
            if not (exist_ok and self._is_directory(path)):
                raise

    def unlink(self, path: AnyPath) -> None:
        with Naming(path):
            self._link.connection().unlink(self._find_entry(path))

    def rmdir(self, path: AnyPath) -> None:
        with Naming(path):
            self._link.connection().rmdir(self._find_entry(path))

    def rmtree(self, path: AnyPath) -> None:
        """Takes a directory out of the namespace at once. The cluster then frees what it holds.

        Whatever in it the caller has no right to remove is put back.
        """
        with Naming(path):
            found = self._find_entry(path)
            self._link.connection().detach(found)
        self._outwait_mounts(posixpath.normpath(os.fsdecode(found)))

    def _outwait_mounts(self, removed: str) -> None:
        """Files made through a mount's cached name of the directory would be swept away with it."""
        deadline = time.monotonic() + _CACHED_NAME_LIFETIME_S
        for mount in visible_mounts().spate.values():
            if self._link.knows(mount.cluster) and removed.startswith(f"{mount.root}/"):
                local = mount.point + removed.removeprefix(mount.root)
                while os.path.lexists(local) and time.monotonic() < deadline:
                    time.sleep(0.02)

    def rename(
        self, source: AnyPath, target: AnyPath, *, replace: bool = True, exchange: bool = False
    ) -> None:
        """Atomic. Without `replace` the target must not exist; `exchange` swaps the two."""
        if exchange and not replace:
            raise ValueError("exchange=True needs a target that exists, and replace=False none")
        with Naming(source, target):
            found = self._find_entry(source), self._find_entry(target)
            self._link.connection().rename(*found, replace, exchange)

    @overload
    def open(self, path: AnyPath, mode: _BinaryMode, buffering: Literal[0]) -> File: ...  # type: ignore[overload-overlap]
    @overload
    def open(self, path: AnyPath, mode: _BinaryMode, buffering: int = -1) -> BinaryIO: ...
    @overload
    def open(
        self,
        path: AnyPath,
        mode: _TextMode = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> TextIO: ...
    @overload
    def open(
        self,
        path: AnyPath,
        mode: str,
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> IO[Any]: ...
    def open(
        self,
        path: AnyPath,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> Any:
        """As the builtin. With `buffering=0` it gives a `File`, which has batched calls."""
        flags = parse_mode(mode)
        if "b" in mode and (encoding, errors, newline) != (None, None, None):
            raise ValueError("binary mode takes no encoding, errors or newline")
        if "b" not in mode and buffering == 0:
            raise ValueError("can't have unbuffered text I/O")
        if encoding not in (None, "locale"):
            codecs.lookup(encoding)  # Before the file is truncated.
        with Naming(path):
            found = self._find(path, follow=not flags & os.O_EXCL, writing=flags != os.O_RDONLY)
            permissions = _without_umask(0o666) if flags & os.O_CREAT else 0
            opened = self._link.connection().open(found, flags, permissions)
        raw_mode = mode if "b" in mode else mode.replace("t", "") + "b"
        raw = File(os.fspath(path), raw_mode, opened, self._link.connection_for_file)
        if buffering == 0:
            return raw
        binary: Any = buffered(raw, buffering)
        if "b" in mode:
            return binary
        text: Any = io.TextIOWrapper(binary, encoding, errors, newline, buffering == 1)
        text.mode = mode
        return text

    def read_bytes(self, path: AnyPath) -> bytes:
        return self.read_batch([(path, 0, None)])[0]

    def write_bytes(self, path: AnyPath, data: Buffer) -> int:
        """Makes the file, or empties it, and writes `data` to stable storage."""
        _buffers.borrow(data, writable=False)  # Refused before the file is truncated.
        with self.open(path, "wb", 0) as file:
            return file.write(data)

    @overload
    def read_batch(self, requests: Iterable[Request], into: None = None) -> list[bytes]: ...
    @overload
    def read_batch(self, requests: Iterable[Request], into: Sequence[Buffer]) -> list[int]: ...
    def read_batch(
        self, requests: Iterable[Request], into: Sequence[Buffer] | None = None
    ) -> list[Any]:
        """Reads (path, offset, length) ranges together. A length of None means to the end.

        Returns the bytes of each. Or, given a buffer for each in `into`, reads straight into those
        and returns the counts. A buffer is a CPU tensor, a NumPy array, or anything else writable
        and contiguous. A read is short only at the end of its file. If any fail, the first of them
        is raised.
        """
        return self._read_each(requests, into).results()

    def _read_each(self, requests: Iterable[Request], into: Sequence[Buffer] | None) -> Batch:
        named = [(os.fspath(path), offset, length) for path, offset, length in requests]
        batch = Batch(named, into)
        places = resolve((name for name, _, _ in named), self._link.read_links, follow=True)
        readers: dict[str, list[int]] = {}
        for index, place in enumerate(places):
            if place.cluster:
                with Naming(named[index][0]):
                    self._link.check_cluster(place.cluster)
            readers.setdefault(place.path, []).append(index)

        connection = self._link.connection()
        paths = list(readers)
        outage = None
        for start in range(0, len(paths), _MAX_OPEN_AT_ONCE):
            some = paths[start : start + _MAX_OPEN_AT_ONCE]
            # After an EIO, each further round could wait out the deadline again.
            opened = outage or connection.open_many([os.fsencode(path) for path in some])
            files: dict[int, _native.OpenFile] = {}
            for path, file in zip(some, opened, strict=False):
                for index in readers[path]:
                    if isinstance(file, OSError):
                        batch.fail(index, file)
                    else:
                        files[index] = file
            batch.read(connection, files)
            last = batch.outcomes[readers[some[-1]][-1]]
            if isinstance(last, OSError) and last.errno == errno.EIO:
                outage = [last] * _MAX_OPEN_AT_ONCE
        return batch


class _SharedClient(Client):
    def close(self) -> None:
        """Does nothing, since others use it too."""

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_client, (self._link.settings,)


@functools.lru_cache(maxsize=16)
def shared_client(settings: Settings) -> Client:
    """One for the whole process, which connects when it is first used."""
    client = _SharedClient.__new__(_SharedClient)
    client.__setstate__(settings._asdict())
    return client


def locate(
    path: AnyPath, client: Client | None = None, *, writing: bool = False
) -> tuple[Client, str]:
    """A client for the path's cluster, and the path as "spate:///dir/file". It need not exist.

    The client is `client`, or else one that the process shares. `writing` raises EROFS for a path
    under a read-only mount.
    """

    def client_for(cluster: str) -> Client:
        return client or shared_client(find_settings(cluster, None, None, None))

    def read_links(cluster: str, paths: list[str]) -> list[str]:
        return client_for(cluster)._link.read_links(cluster, paths)

    (place,) = resolve([path], read_links, follow=True)
    found = client_for(place.cluster)
    with Naming(path):
        found._link.check_cluster(place.cluster)
    if writing:
        check_writable(place, path)
    return found, f"{SCHEME}///{place.path.strip('/')}"

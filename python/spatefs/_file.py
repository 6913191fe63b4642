"""An open file, and the standard buffered and text layers over it."""

import contextlib
import errno
import io
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, overload

from . import _buffers, _native
from ._buffers import Buffer
from ._directories import stat_result
from ._errors import Naming
from ._reading import Batch, check_offset

READ_BUFFER_BYTES = 256 << 10
# Each flush waits for stable storage, so it pays to make them few.
WRITE_BUFFER_BYTES = 8 << 20
MAX_COPY_BYTES = 32 << 20
PARTING_UNLOCK_S = 0.5

_FLAGS = {
    "r": os.O_RDONLY,
    "w": os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
    "x": os.O_WRONLY | os.O_CREAT | os.O_EXCL,
    "a": os.O_WRONLY | os.O_CREAT | os.O_APPEND,
}


def parse_mode(mode: str) -> int:
    """The flags of open(2) for a mode of the builtin open()."""
    letters = set(mode)
    actions = letters - set("bt+")
    repeats = len(letters) < len(mode) or letters >= set("bt")
    if repeats or len(actions) != 1 or not actions <= _FLAGS.keys():
        raise ValueError(f"invalid mode: {mode!r}")
    flags = _FLAGS[actions.pop()]
    return flags & ~os.O_ACCMODE | os.O_RDWR if "+" in letters else flags


def _pieces(buffer: Buffer) -> Iterator[Buffer]:
    """A buffer that has to be copied is taken a little at a time."""
    if _buffers.is_fleeting(buffer) and buffer.nbytes > MAX_COPY_BYTES:
        for start in range(0, buffer.nbytes, MAX_COPY_BYTES):
            yield buffer.cast("B")[start : start + MAX_COPY_BYTES]
    else:
        yield buffer


class File(io.RawIOBase):
    """An unbuffered file, from `Client.open(path, "rb", buffering=0)` and the like.

    A write is complete and on stable storage when it returns, and a read is short only at the end
    of the file. The calls that take offsets leave the position alone, and threads may share them.
    """

    def __init__(
        self,
        name: str | bytes,
        mode: str,
        file: _native.OpenFile,
        reconnect: Callable[[], _native.Connection],
    ) -> None:
        self.name = name
        self.mode = mode
        self._file: _native.OpenFile | None = file
        self._flags = parse_mode(mode)
        self._inode = file.inode()[1]
        self._reconnect = reconnect
        self._position = file.length() if self._flags & os.O_APPEND else 0
        self._may_hold_lock = False
        self._interruption: BaseException | None = None

    def __repr__(self) -> str:
        return f"<spatefs.File name={self.name!r} mode={self.mode!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an open file cannot be pickled; pickle its client and its path")

    def _opened(self) -> _native.OpenFile:
        file = self._file
        if file is None:
            raise ValueError("I/O operation on closed file")
        if file.is_inherited:
            with Naming(self.name):
                file = self._file = self._reconnect().reopen(self._inode, self._flags)
        return file

    def _to_read(self) -> _native.OpenFile:
        if not self.readable():
            raise io.UnsupportedOperation("the file is not open for reading")
        return self._opened()

    def _to_write(self) -> _native.OpenFile:
        if not self.writable():
            raise io.UnsupportedOperation("the file is not open for writing")
        # That write could still land on top of a later one. Besides, a buffered layer flushes
        # again as the exception unwinds, which must not wait out an outage.
        if self._interruption is not None:
            if self._interruption is sys.exception():
                raise self._interruption
            raise OSError(errno.ECANCELED, "an earlier write was interrupted", self.name)
        return self._opened()

    def _length(self) -> int:
        """A read at the end has the client ask for the length, unless it has just done so."""
        file = self._opened()
        (outcome,) = file.connection.read([(file, file.length(), 1, None)])
        if isinstance(outcome, OSError):
            with Naming(self.name):
                raise outcome
        return file.length()

    def stat(self) -> os.stat_result:
        """The file's attributes, even if it has been renamed or removed."""
        self._length()
        return stat_result(self._opened().inode())

    @overload
    def read_batch(
        self, ranges: Iterable[tuple[int, int | None]], into: None = None
    ) -> list[bytes]: ...
    @overload
    def read_batch(
        self, ranges: Iterable[tuple[int, int | None]], into: Sequence[Buffer]
    ) -> list[int]: ...
    def read_batch(
        self, ranges: Iterable[tuple[int, int | None]], into: Sequence[Buffer] | None = None
    ) -> list[Any]:
        """As `Client.read_batch`, for (offset, length) pairs."""
        file = self._to_read()
        batch = Batch([(self.name, offset, length) for offset, length in ranges], into)
        if batch.passes(file.length()):
            self._length()
        batch.read(file.connection, dict.fromkeys(range(len(batch.outcomes)), file))
        return batch.results()

    def read_at(self, offset: int, length: int | None = None) -> bytes:
        """`length` bytes, or for None all that follow `offset`."""
        return self.read_batch([(offset, length)])[0]

    def write_batch(self, writes: Iterable[tuple[int, Buffer]]) -> None:
        """Writes (offset, data) pairs straight from their memory, many at once."""
        self._write(list(writes))

    def write_at(self, offset: int, data: Buffer) -> int:
        """Writes all of `data`, and returns its size in bytes."""
        return self._write([(offset, data)])

    def _write(self, writes: list[tuple[int, Buffer]]) -> int:
        file = self._to_write()
        loans = [(check_offset(at), _buffers.borrow_to_write(data)) for at, data in writes]
        try:
            with Naming(self.name):
                file.write(loans)
        except BaseException as error:
            if not isinstance(error, OSError) or error.errno is None:
                self._interruption = error
                _buffers.pin(data for _, data in writes)
            raise
        return sum(loan.size for _, loan in loans)

    def read(self, size: int | None = -1, /) -> bytes:
        data = self.read_at(self._position, None if size is None or size < 0 else size)
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Buffer, /) -> int:
        start = self._position
        for piece in _pieces(buffer):
            size = _buffers.borrow(piece, writable=True).size
            (count,) = self.read_batch([(self._position, size)], [piece])
            self._position += count
            if count < size:
                break
        return self._position - start

    def write(self, data: Buffer, /) -> int:
        if self._flags & os.O_APPEND:
            self._position = self._to_write().length()
        start = self._position
        for piece in _pieces(data):
            self._position += self.write_at(self._position, piece)
        return self._position - start

    def truncate(self, size: int | None = None, /) -> int:
        size = self._position if size is None else check_offset(size, "size")
        file = self._to_write()
        with Naming(self.name):
            file.truncate(size)
        return size

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = operator.index(offset)
        self._check_open()
        if whence == os.SEEK_CUR:
            position += self._position
        elif whence == os.SEEK_END:
            position += self._length()
        elif whence != os.SEEK_SET:
            raise ValueError(f"invalid whence: {whence!r}")
        if position < 0:
            raise OSError(errno.EINVAL, "cannot seek to before the start", self.name)
        self._position = check_offset(position)
        return position

    def _check_open(self) -> None:
        if self._file is None:
            raise ValueError("I/O operation on closed file")

    def readable(self) -> bool:
        self._check_open()
        return self._flags & os.O_ACCMODE != os.O_WRONLY

    def writable(self) -> bool:
        self._check_open()
        return self._flags & os.O_ACCMODE != os.O_RDONLY

    def seekable(self) -> bool:
        self._check_open()
        return True

    def _try_lock(self) -> bool:
        """Takes an exclusive flock(2) until close(), if nobody has one. No child inherits it."""
        file = self._opened()
        self._may_hold_lock = True
        with Naming(self.name):
            return file.try_lock()

    def close(self) -> None:
        file, self._file = self._file, None
        super().close()
        if file is None or not self._may_hold_lock or file.is_inherited or sys.is_finalizing():
            return
        leaving = isinstance(sys.exception(), KeyboardInterrupt | SystemExit)
        if not leaving and threading.main_thread().is_alive():
            return file.unlock()
        # A process on its way out must not wait out an outage. Its lease will end the lock.
        unlocking = threading.Thread(target=file.unlock, daemon=True)
        with contextlib.suppress(RuntimeError):  # From 3.12 on, none starts in `atexit`.
            unlocking.start()
            unlocking.join(PARTING_UNLOCK_S)


def buffered(raw: File, size: int) -> io.BufferedIOBase:
    """The layer that the builtin open() would choose. A `size` below 2 means the default."""
    if size < 2:
        size = READ_BUFFER_BYTES if raw.readable() else WRITE_BUFFER_BYTES
    if not raw.writable():
        return io.BufferedReader(raw, size)
    return io.BufferedRandom(raw, size) if raw.readable() else io.BufferedWriter(raw, size)

"""System calls that Python's os module lacks, and what the tests of the mount share."""

import ctypes
import errno
import os
from pathlib import Path

import pytest

RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
KEEP_SIZE, PUNCH_HOLE, COLLAPSE_RANGE, ZERO_RANGE = 1, 2, 8, 16
AT_FDCWD = -100

libc = ctypes.CDLL(None, use_errno=True)
libc.opendir.restype = libc.readdir.restype = ctypes.c_void_p
libc.telldir.restype = ctypes.c_long

needs_root = pytest.mark.skipif(
    Path("/proc/self/uid_map").read_text().split()[2] == "1", reason="needs to be the real root"
)


def errno_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def checked(status):
    if status != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def rename(source, target, flags):
    checked(libc.renameat2(AT_FDCWD, bytes(source), AT_FDCWD, bytes(target), flags))


def fallocate(file, mode, offset, size):
    checked(libc.fallocate(file.fileno(), mode, ctypes.c_long(offset), ctypes.c_long(size)))


def meta_requests_of(cluster, action):
    before = cluster.status()["counters"]["meta_requests"]
    action()
    return cluster.status()["counters"]["meta_requests"] - before


class Directory:
    """A stream from opendir(3)."""

    NAME_OFFSET = 19  # In struct dirent.

    def __init__(self, path):
        self.stream = ctypes.c_void_p(libc.opendir(bytes(path)))
        assert self.stream

    def __enter__(self):
        return self

    def __exit__(self, *_):
        libc.closedir(self.stream)

    def __iter__(self):
        while entry := libc.readdir(self.stream):
            name = ctypes.string_at(entry + self.NAME_OFFSET).decode()
            if name not in (".", ".."):
                yield name

    def tell(self):
        return libc.telldir(self.stream)

    def seek(self, position):
        libc.seekdir(self.stream, ctypes.c_long(position))

    def rewind(self):
        libc.rewinddir(self.stream)

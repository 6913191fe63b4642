"""File operations whose outcomes are the same on every local file system, and must be on ours.

Each takes a View and plain arguments, and returns what is to be compared or raises OSError.
"""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import stat
import struct
from collections.abc import Callable
from typing import NamedTuple

from random_arguments import PAST_S

from cluster import digest, noise

RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
KEEP_SIZE, PUNCH_HOLE = 1, 2
AT_FDCWD = -100
FLOCK = struct.Struct("hhqqi4x")
LIBC = ctypes.CDLL(None, use_errno=True)


class View:
    """A folder as one client sees it, with the regular files that it has open there."""

    def __init__(self, top, reference):
        self.top = top
        self.reference = reference
        self.descriptors = {}

    def at(self, path):
        return f"{self.top}/{path}"

    def __getitem__(self, slot):
        if slot not in self.descriptors:
            raise OSError(errno.EBADF, "the slot is empty")
        return self.descriptors[slot]

    def reopen(self, slot):
        return open(f"/proc/self/fd/{self[slot]}", "rb")


class Operation(NamedTuple):
    run: Callable
    weight: int
    choose: Callable  # Takes an Arguments, and gives those of `run`.
    as_root: bool  # If file systems disagree on whether it clears set-id bits, or it needs root.
    on_data: bool  # It touches only the bytes and position of the file in its first argument.


OPERATIONS = []


def operation(weight, choose, as_root=False, on_data=False):
    def register(run):
        OPERATIONS.append(Operation(run, weight, choose, as_root, on_data))
        return run

    return register


def call_libc(name, *arguments):
    if getattr(LIBC, name)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), name)


def describe(status):
    is_directory = stat.S_ISDIR(status.st_mode)
    return {
        "mode": stat.filemode(status.st_mode),
        "owner": (status.st_uid, status.st_gid),
        "size": None if is_directory else status.st_size,
        "links": None if is_directory else status.st_nlink,
        "device": status.st_rdev,
        "mtime": status.st_mtime_ns if status.st_mtime < PAST_S else "recent",
    }


def attribute_names(path):
    """Without the labels that a security module may add."""
    names = os.listxattr(path, follow_symlinks=False)
    return sorted(name for name in names if not name.startswith("security."))


def whole_tree(view):
    entries, first_names = {}, {}
    for folder, folders, files in os.walk(view.top):
        folders.sort()
        for name in folders + sorted(files):
            path = f"{folder}/{name}"
            key, status = path.removeprefix(view.at("")), os.lstat(path)
            entry = entries[key] = describe(status)
            entry["same as"] = first_names.setdefault(status.st_ino, key)
            for attribute in attribute_names(path):
                entry[attribute] = os.getxattr(path, attribute, follow_symlinks=False)
            if stat.S_ISREG(status.st_mode):
                entry["contents"] = digest(path)
            elif stat.S_ISLNK(status.st_mode):
                entry["target"] = os.readlink(path)
    return entries


# Names


@operation(5, lambda pick: (pick.new_path(), pick.mode()))
def mkdir(view, path, mode):
    os.mkdir(view.at(path), mode)


NODE_KINDS = [stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK, stat.S_IFCHR, stat.S_IFBLK, stat.S_IFDIR]


@operation(2, lambda pick: (pick.new_path(), pick.choice(NODE_KINDS) | pick.mode()))
def mknod(view, path, mode):
    os.mknod(view.at(path), mode, os.makedev(4000, 70_000))  # No driver has this number.


@operation(2, lambda pick: (pick.target(), pick.new_path()))
def symlink(view, target, path):
    os.symlink(target, view.at(path))


@operation(1, lambda pick: (pick.path(stat.S_ISLNK),))
def readlink(view, path):
    return os.readlink(view.at(path))


@operation(4, lambda pick: (pick.path(), pick.new_path()))
def link(view, path, new_path):
    os.link(view.at(path), view.at(new_path), follow_symlinks=False)


@operation(7, lambda pick: (pick.path(),))
def unlink(view, path):
    os.unlink(view.at(path))


@operation(3, lambda pick: (pick.directory(),))
def rmdir(view, path):
    os.rmdir(view.at(path))


def renameat2(view, path, new_path, flags):
    old, new = os.fsencode(view.at(path)), os.fsencode(view.at(new_path))
    try:
        call_libc("renameat2", AT_FDCWD, old, AT_FDCWD, new, flags)
    except OSError as error:
        if error.errno != errno.ESTALE or not view.descriptors:
            raise
        # The documented cure, for a directory that another mount moved with a file open under it.
        for name in (old, new):
            os.path.lexists(name)
        call_libc("renameat2", AT_FDCWD, old, AT_FDCWD, new, flags)


@operation(6, lambda pick: (pick.path(), pick.any_path()))
def rename(view, path, new_path):
    renameat2(view, path, new_path, 0)


@operation(2, lambda pick: (pick.path(), pick.any_path()))
def rename_without_replacing(view, path, new_path):
    renameat2(view, path, new_path, RENAME_NOREPLACE)


@operation(3, lambda pick: (pick.path(), pick.path()))
def exchange(view, path, other):
    renameat2(view, path, other, RENAME_EXCHANGE)


@operation(3, lambda pick: (pick.directory(),))
def list_directory(view, path):
    with os.scandir(view.at(path)) as entries:
        return sorted(
            (entry.name, entry.is_symlink(), entry.is_dir(follow_symlinks=False))
            for entry in entries
        )


# Attributes


@operation(6, lambda pick: (pick.path(), pick.chance(0.5)))
def status(view, path, follow):
    return describe(os.stat(view.at(path), follow_symlinks=follow))


@operation(4, lambda pick: (pick.slot(),), on_data=True)
def status_of_open(view, slot):
    return describe(os.fstat(view[slot]))


@operation(4, lambda pick: (pick.path(), pick.mode()))
def chmod(view, path, mode):
    os.chmod(view.at(path), mode)


@operation(1, lambda pick: (pick.slot(), pick.mode()))
def chmod_open(view, slot, mode):
    os.fchmod(view[slot], mode)


@operation(4, lambda pick: (pick.path(), pick.owner(), pick.chance(0.5)))
def chown(view, path, owner, follow):
    os.chown(view.at(path), *owner, follow_symlinks=follow)


def set_and_get_times(file, times, **options):
    os.utime(file, **({"ns": times} if times else {}), **options)
    # When a read changes the atime is a matter of mount options, so it is compared only here.
    found = os.stat(file, **options)
    return describe(found), times and found.st_atime_ns


@operation(4, lambda pick: (pick.path(), pick.times()))
def set_times(view, path, times):
    return set_and_get_times(view.at(path), times, follow_symlinks=False)


@operation(2, lambda pick: (pick.slot(), pick.times()))
def set_times_of_open(view, slot, times):
    return set_and_get_times(view[slot], times)


ATTRIBUTE_FLAGS = [0, 0, 0, os.XATTR_CREATE, os.XATTR_REPLACE]


@operation(
    6,
    lambda pick: (
        pick.path(),
        pick.attribute(),
        pick.attribute_value(),
        pick.choice(ATTRIBUTE_FLAGS),
    ),
)
def set_xattr(view, path, name, value, flags):
    os.setxattr(view.at(path), name, noise(*value), flags, follow_symlinks=False)


@operation(3, lambda pick: (pick.path(), pick.attribute()))
def get_xattr(view, path, name):
    return os.getxattr(view.at(path), name, follow_symlinks=False)


@operation(3, lambda pick: (pick.path(), pick.attribute()))
def remove_xattr(view, path, name):
    os.removexattr(view.at(path), name, follow_symlinks=False)


@operation(2, lambda pick: (pick.path(),))
def list_xattrs(view, path):
    return attribute_names(view.at(path))


# Descriptors


@operation(6, lambda pick: (pick.any_slot(), pick.file(), pick.open_flags()))
def open_file(view, slot, path, flags, mode=0):
    # A look at the mount itself would refresh caches that the open has to refresh.
    try:
        kind = stat.S_IFMT(os.stat(f"{view.reference}/{path}").st_mode)
    except OSError:
        kind = stat.S_IFREG
    if kind in (stat.S_IFCHR, stat.S_IFBLK):
        return  # The outcome depends on `nodev`.
    if view.top == view.reference or kind != stat.S_IFREG:
        flags &= ~os.O_DIRECT  # The reference may lack it, or want aligned buffers.
    descriptor = os.open(view.at(path), flags | os.O_NONBLOCK, mode)
    if kind != stat.S_IFREG:
        os.close(descriptor)
        return
    if slot in view.descriptors:
        close(view, slot)
    view.descriptors[slot] = descriptor


@operation(
    6,
    lambda pick: (
        pick.any_slot(),
        pick.new_path(),
        pick.open_flags() | os.O_EXCL * pick.chance(0.3),
        pick.mode(),
    ),
)
def create(view, slot, path, flags, mode):
    open_file(view, slot, path, flags | os.O_CREAT, mode)


@operation(1, lambda pick: (pick.any_slot(),))
def close(view, slot):
    # The kernel tells a FUSE mount of the last close only after close() has returned.
    flock(view, slot, fcntl.LOCK_UN)
    lock_range(view, slot, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, (0, 0))
    os.close(view.descriptors.pop(slot))


@operation(1, lambda pick: (pick.slot(),), on_data=True)
def fsync(view, slot):
    os.fsync(view[slot])


# Data


@operation(4, lambda pick: (pick.slot(), pick.size()), on_data=True)
def read(view, slot, size):
    return os.read(view[slot], size)


@operation(7, lambda pick: (pick.slot(), pick.size(), pick.offset()), on_data=True)
def read_at(view, slot, size, offset):
    return os.pread(view[slot], size, offset)


@operation(4, lambda pick: (pick.slot(), pick.contents()), on_data=True)
def write(view, slot, contents):
    return os.write(view[slot], noise(*contents))


@operation(8, lambda pick: (pick.slot(), pick.contents(), pick.offset()), on_data=True)
def write_at(view, slot, contents, offset):
    return os.pwrite(view[slot], noise(*contents), offset)


@operation(
    2, lambda pick: (pick.slot(), pick.choice([0, 0, 7, -100]), pick.randrange(3)), on_data=True
)
def seek(view, slot, offset, whence):
    return os.lseek(view[slot], offset, whence)


@operation(2, lambda pick: (pick.file(), pick.offset()))
def truncate(view, path, length):
    with contextlib.suppress(OSError):
        if os.stat(view.at(path)).st_size == length:
            length += 1  # File systems disagree on whether the mtime would change.
    os.truncate(view.at(path), length)


@operation(3, lambda pick: (pick.slot(), pick.offset()), on_data=True)
def truncate_open(view, slot, length):
    os.ftruncate(view[slot], length)


def fallocate(descriptor, mode, offset, size):
    call_libc("fallocate", descriptor, mode, ctypes.c_int64(offset), ctypes.c_int64(size))
    os.utime(descriptor)  # File systems disagree on whether it has changed.


@operation(
    2,
    lambda pick: (pick.slot(), pick.choice([0, 0, KEEP_SIZE]), pick.offset(), pick.size()),
    as_root=True,
    on_data=True,
)
def allocate(view, slot, mode, offset, size):
    fallocate(view[slot], mode, offset, size)


@operation(3, lambda pick: (pick.slot(), pick.offset(), pick.size()), as_root=True, on_data=True)
def punch_hole(view, slot, offset, size):
    fallocate(view[slot], PUNCH_HOLE | KEEP_SIZE, offset, size)


@operation(3, lambda pick: (pick.slot(), abs(pick.offset())), as_root=True, on_data=True)
def bytes_in_holes(view, slot, offset):
    """Where holes lie is up to the file system, but they hold only zeros, and the end is one."""
    descriptor, holes = view[slot], []
    position = os.lseek(descriptor, 0, os.SEEK_CUR)
    try:
        start = os.lseek(descriptor, offset, os.SEEK_HOLE)
        length = os.fstat(descriptor).st_size
        while start != length:
            assert offset <= start < length
            try:
                offset = os.lseek(descriptor, start, os.SEEK_DATA)
            except OSError as error:
                assert error.errno == errno.ENXIO
                holes.append((start, length))
                break
            assert start < offset < length
            holes.append((start, offset))
            start = os.lseek(descriptor, offset, os.SEEK_HOLE)
    finally:
        os.lseek(descriptor, position, os.SEEK_SET)
    with view.reopen(slot) as file:
        data = file.read()
    return b"".join(data[start:end].strip(b"\0") for start, end in holes)


@operation(
    3,
    lambda pick: (pick.slot(), pick.slot(), pick.size(), abs(pick.offset()), abs(pick.offset())),
    as_root=True,
)
def copy_range(view, slot, to_slot, size, offset, to_offset):
    source, target, done = view[slot], view[to_slot], 0
    while step := os.copy_file_range(source, target, size - done, offset + done, to_offset + done):
        done += step
    os.utime(target)  # File systems disagree on whether copying nothing changes it.
    return done


MAPPINGS = [mmap.ACCESS_READ, mmap.ACCESS_WRITE, mmap.ACCESS_WRITE, mmap.ACCESS_COPY]


@operation(
    4,
    lambda pick: (pick.slot(), pick.choice(MAPPINGS), abs(pick.offset()), pick.contents()),
    as_root=True,
    on_data=True,
)
def map_file(view, slot, access, offset, contents):
    length = os.fstat(view[slot]).st_size
    if fcntl.fcntl(view[slot], fcntl.F_GETFL) & os.O_APPEND:
        access = mmap.ACCESS_COPY  # A mount refuses to share such a mapping.
    if length == 0:
        return b""
    start = offset % length
    data = noise(*contents)[: length - start]
    with mmap.mmap(view[slot], length, access=access) as memory:
        before = memory[start : start + len(data)]
        if access != mmap.ACCESS_READ:
            memory[start : start + len(data)] = data
    os.utime(view[slot])  # File systems disagree on when a store changes it.
    return before


# Locks

FLOCK_KINDS = [fcntl.LOCK_SH, fcntl.LOCK_EX, fcntl.LOCK_EX, fcntl.LOCK_UN]
RANGE_KINDS = [fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_WRLCK, fcntl.F_UNLCK]


@operation(4, lambda pick: (pick.slot(), pick.choice(FLOCK_KINDS)))
def flock(view, slot, kind):
    fcntl.flock(view[slot], kind | fcntl.LOCK_NB)


@operation(
    6,
    lambda pick: (
        pick.slot(),
        pick.choice([fcntl.F_SETLK, fcntl.F_OFD_SETLK]),
        pick.choice(RANGE_KINDS),
        pick.lock_range(),
    ),
)
def lock_range(view, slot, command, kind, span):
    return fcntl.fcntl(view[slot], command, FLOCK.pack(kind, os.SEEK_SET, *span, 0))


@operation(
    3,
    lambda pick: (
        pick.slot(),
        pick.choice([fcntl.F_GETLK, fcntl.F_OFD_GETLK]),
        pick.choice([fcntl.F_RDLCK, fcntl.F_WRLCK]),
        pick.lock_range(),
    ),
)
def could_lock_range(view, slot, command, kind, span):
    """Which of several conflicting locks is reported is left open."""
    return FLOCK.unpack(lock_range(view, slot, command, kind, span))[0] == fcntl.F_UNLCK

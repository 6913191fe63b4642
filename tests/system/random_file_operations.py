"""The operations on open files: descriptors, data and locks. Importing this registers them."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import stat
import struct

from cluster import noise
from random_operations import call_libc, operation

KEEP_SIZE, PUNCH_HOLE = 1, 2
FLOCK = struct.Struct("hhqqi4x")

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

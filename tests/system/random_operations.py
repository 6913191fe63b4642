"""File operations whose outcomes are the same on every local file system, and must be on ours.

Each takes a View and plain arguments, and returns what is to be compared or raises OSError.
"""

import ctypes
import errno
import os
import stat
from collections.abc import Callable
from typing import NamedTuple

from cluster import digest, noise
from random_arguments import PAST_S

RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
AT_FDCWD = -100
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

"""Sealed trees through a mount: what the kernel keeps of them, and until when."""

import contextlib
import fcntl
import mmap
import os
import struct

import pytest

from cluster import KIB, noise, wait_until
from mount_calls import Directory, errno_of, meta_requests_of

NAMES = [f"sample-{number:04}" for number in range(1500)]


@pytest.fixture
def tree(a):
    (a / "set").mkdir()
    (a / "set" / "file").write_bytes(noise(8 * KIB))
    return a / "set"


@contextlib.contextmanager
def opened(path, flags=os.O_RDONLY, **options):
    descriptor = os.open(path, flags, **options)
    try:
        yield descriptor
    finally:
        with contextlib.suppress(PermissionError):
            os.close(descriptor)


def is_read_locked(descriptor):
    asked = struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0)
    return struct.unpack("hhqqi", fcntl.fcntl(descriptor, fcntl.F_GETLK, asked))[0] != fcntl.F_UNLCK


def test_a_mount_inside_a_tree_that_gets_sealed_stops_asking_until_it_is_unsealed(cluster, tree, b):
    (tree / "link").symlink_to("file")

    def use_everything():
        for _ in range(20):
            assert sorted(os.listdir(top)) == ["file", "link"]
            assert errno_of(lambda: os.stat("new", dir_fd=top)) == "ENOENT"
            with opened("link", dir_fd=top) as file:
                assert os.read(file, 64 * KIB) == noise(8 * KIB)
                assert os.listxattr(file) == []
                assert errno_of(os.getxattr, file, "user.label") == "ENODATA"
            with opened("file", os.O_RDONLY | os.O_DIRECT, dir_fd=top) as file:
                assert os.pread(file, KIB, 8 * KIB) == b""

    with opened(b / "set") as top:
        use_everything()
        cluster.run("seal", tree)
        wait_until(lambda: meta_requests_of(cluster, use_everything) == 0)
        assert errno_of(os.open, b / "set" / "file", os.O_WRONLY) == "EPERM"
        assert errno_of(os.open, b / "set" / "new", os.O_WRONLY | os.O_CREAT) == "EPERM"
        use_everything()

        cluster.run("unseal", tree)
        (tree / "new").write_bytes(b"new")
        assert (b / "set" / "new").read_bytes() == b"new"
        assert sorted(os.listdir(b / "set")) == ["file", "link", "new"]
        (tree / "new").rename(tree / "file")
        assert (b / "set" / "link").read_bytes() == b"new"


def test_listings_that_the_kernel_shares_are_whole_and_can_be_sought(cluster, a, tmp_path):
    for name in NAMES:
        (tmp_path / name).touch()
    cluster.run("cp", "-r", tmp_path, "spate:///set")
    cluster.run("seal", "spate:///set")
    with opened(a / "set") as top:
        wait_until(lambda: meta_requests_of(cluster, lambda: os.listdir(top)) == 0)
    with Directory(a / "set") as first, Directory(a / "set") as second:
        assert [next(iter(first)) for _ in range(700)] == NAMES[:700]
        position = first.tell()
        assert list(second) == NAMES
        assert list(first) == NAMES[700:]
    with opened(a / "set") as top, Directory(a / "set") as third:
        os.posix_fadvise(top, 0, 0, os.POSIX_FADV_DONTNEED)
        third.seek(position)
        assert list(third) == NAMES[700:]


def test_read_locks_on_a_sealed_file_end_when_it_is_closed(cluster, tree, b):
    cluster.run("seal", tree)
    with opened(b / "set" / "file") as elsewhere:
        for _ in range(2):
            with opened(tree / "file") as file:
                fcntl.lockf(file, fcntl.LOCK_SH)
                assert is_read_locked(elsewhere)
            wait_until(lambda: not is_read_locked(elsewhere))
    with opened(tree / "file") as first, opened(tree / "file") as second:
        fcntl.flock(first, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert errno_of(fcntl.flock, second, fcntl.LOCK_EX | fcntl.LOCK_NB) == "EAGAIN"
    with opened(tree / "file") as third:
        fcntl.flock(third, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_what_an_earlier_writer_adds_is_refused_and_never_passes_for_sealed(cluster, tree):
    with (
        opened(tree / "file", os.O_RDWR) as writer,
        opened(tree / "file", os.O_WRONLY) as idle,
        mmap.mmap(writer, 0) as mapping,
    ):
        cluster.run("seal", tree)
        errno_of(os.pwrite, writer, b"late" * KIB, 6 * KIB)  # It may still be buffered.
        assert errno_of(os.fsync, writer) == "EPERM"
        with opened(tree / "file") as reader:
            mapping[:4] = b"late"
            assert os.read(reader, 64 * KIB) == noise(8 * KIB)
        assert errno_of(mapping.flush) == "EPERM"
        assert errno_of(os.write, idle, b"late") == "EPERM"
    assert (tree / "file").read_bytes() == noise(8 * KIB)


def test_a_write_that_a_seal_cut_off_is_reported_even_after_the_unseal(cluster, tree, b):
    with opened(b / "set" / "file", os.O_WRONLY) as writer:
        cluster.run("seal", tree)
        cluster.run("unseal", tree)
        errno_of(os.pwrite, writer, b"lost", 8 * KIB)
        assert errno_of(os.fsync, writer) == "EPERM"
        with open(b / "set" / "file", "ab") as later:
            later.write(b"kept")
        assert errno_of(os.write, writer, b"lost") == "EPERM"
    assert (tree / "file").read_bytes() == noise(8 * KIB) + b"kept"

"""Extended attributes, ranges of files, ways of opening them, and the end of a mount."""

import contextlib
import mmap
import os
import signal
import stat
import subprocess

from cluster import KIB, MIB, is_mounted, noise, wait_until
from mount_calls import (
    COLLAPSE_RANGE,
    KEEP_SIZE,
    PUNCH_HOLE,
    ZERO_RANGE,
    errno_of,
    fallocate,
    meta_requests_of,
    needs_root,
)


def test_extended_attributes_are_kept_and_shared(a, b):
    file = a / "file"
    file.touch()
    assert os.listxattr(b / "file") == []
    assert errno_of(os.getxattr, file, "user.big") == "ENODATA"
    assert errno_of(os.setxattr, file, "user.big", b"", os.XATTR_REPLACE) == "ENODATA"
    os.setxattr(file, "user.big", noise(64 * KIB), os.XATTR_CREATE)
    os.setxattr(file, "user.empty", b"")
    assert os.getxattr(file, "user.empty") == b""
    assert errno_of(os.setxattr, file, "user.big", b"", os.XATTR_CREATE) == "EEXIST"
    assert errno_of(os.setxattr, file, "user.big", bytes(64 * KIB + 1)) == "E2BIG"
    assert errno_of(os.getxattr, file, "other.name") == "ENOTSUP"
    wait_until(lambda: os.listxattr(b / "file") == ["user.big", "user.empty"])
    assert os.getxattr(b / "file", "user.big") == noise(64 * KIB)
    os.removexattr(b / "file", "user.big")
    assert os.listxattr(file) == ["user.empty"]


def test_asking_for_attributes_that_are_absent_costs_no_meta_requests(cluster, a):
    def ask_as_ls_does():
        for _ in range(200):
            (a / "plain").stat()
            assert errno_of(os.getxattr, a / "plain", "security.selinux") == "ENODATA"
            assert errno_of(os.getxattr, a / "plain", "system.posix_acl_access") == "ENOTSUP"

    def write(name):
        with open(a / name, "r+b", buffering=0) as file:
            for _ in range(200):
                file.write(b"x")

    (a / "plain").touch()
    (a / "tagged").touch()
    os.setxattr(a / "tagged", "user.a-name-of-some-length", b"")
    for action in ask_as_ls_does, lambda: write("plain"), lambda: write("tagged"):
        assert meta_requests_of(cluster, action) < 50


@needs_root
def test_a_write_by_another_user_takes_away_set_id_bits(a):
    for redirection in ">>", "1<>":
        (a / "program").touch()
        (a / "program").chmod(0o6777)
        script = f"echo {redirection} program"
        subprocess.run(["sh", "-c", script], cwd=a, user=1234, group=1234, check=True)
        assert stat.S_IMODE((a / "program").stat().st_mode) == 0o777


def test_fallocate_grows_zeros_and_punches(a, b):
    with open(a / "file", "w+b", buffering=0) as file:
        file.write(b"x" * 100_000)
        fallocate(file, KEEP_SIZE, 0, MIB)
        assert os.fstat(file.fileno()).st_size == 100_000
        fallocate(file, PUNCH_HOLE | KEEP_SIZE, 10, 50_000)
        fallocate(file, ZERO_RANGE, 90_000, 20_000)
        assert os.fstat(file.fileno()).st_size == 110_000
        fallocate(file, 0, 0, MIB)
        assert errno_of(fallocate, file, COLLAPSE_RANGE, 0, 4096) == "ENOTSUP"
        assert errno_of(fallocate, file, 0, 0, 1 << 50) == "ENOSPC"
        assert errno_of(fallocate, file, KEEP_SIZE, 1 << 60, 1) == "EFBIG"
    expected = (b"x" * 10 + bytes(50_000) + b"x" * 39_990).ljust(MIB, b"\0")
    assert (a / "file").read_bytes() == (b / "file").read_bytes() == expected


def test_a_copy_keeps_holes_and_clears_what_they_cover(a, b):
    size, far = 5 << 30, 3 << 30
    with open(a / "source", "w+b", buffering=0) as source, open(a / "copy", "w+b", 0) as copy:
        source.write(noise(3 * MIB))
        os.pwrite(source.fileno(), b"far", far)
        source.truncate(size)
        os.pwrite(copy.fileno(), b"covered", 100 * MIB)
        source.seek(0)
        while os.copy_file_range(source.fileno(), copy.fileno(), size):
            pass
    with open(b / "copy", "rb", buffering=0) as copy:
        seen = os.fstat(copy.fileno())
        assert seen.st_size == size
        assert 3 * MIB <= seen.st_blocks * 512 < 8 * MIB
        assert copy.read(4 * MIB) == noise(3 * MIB) + bytes(MIB)
        assert copy.seek(0, os.SEEK_HOLE) == 3 * MIB
        assert copy.seek(3 * MIB, os.SEEK_DATA) == far
        assert copy.read(4) == b"far\0"
        assert errno_of(copy.seek, far + MIB, os.SEEK_DATA) == "ENXIO"


def test_a_search_for_data_finds_what_is_still_in_a_mapping(a):
    with open(a / "file", "w+b", buffering=0) as file:
        file.truncate(8 * MIB)
        with mmap.mmap(file.fileno(), 0) as memory:
            memory[5 * MIB] = 1
            assert file.seek(0, os.SEEK_DATA) == 5 * MIB


def test_direct_and_synchronous_writes_outlive_the_mount_that_made_them(cluster, a, b):
    ways = [os.O_DIRECT, os.O_SYNC, os.O_DSYNC | os.O_APPEND]
    descriptors = [os.open(b / str(way), os.O_WRONLY | os.O_CREAT | way) for way in ways]
    for descriptor in descriptors:
        os.write(descriptor, b"not aligned")
    cluster.mounts[b].kill()
    cluster.mounts[b].wait()
    for way, descriptor in zip(ways, descriptors, strict=True):
        with contextlib.suppress(OSError):
            os.close(descriptor)
        with open(os.open(a / str(way), os.O_RDONLY | os.O_DIRECT), "rb") as file:
            assert file.read() == b"not aligned"


def test_closing_a_file_leaves_the_mtime_that_fstat_showed(a, b):
    with open(a / "file", "wb", buffering=0) as file:
        created = os.fstat(file.fileno()).st_mtime_ns
        file.write(b"x")
        written = os.fstat(file.fileno()).st_mtime_ns
    assert created < written == (b / "file").stat().st_mtime_ns


def test_statfs_counts_inodes_and_gives_the_figures_of_a_quota(cluster, a):
    def used_inodes(path):
        figures = os.statvfs(path)
        return figures.f_files - figures.f_ffree

    before = used_inodes(a)
    (a / "limited").mkdir()
    cluster.run("quota", "spate:///limited", "--bytes", "8M", "--inodes", "100")
    (a / "limited/file").write_bytes(bytes(MIB))
    wait_until(lambda: used_inodes(a) == before + 2)
    wait_until(lambda: os.statvfs(a / "limited/file").f_bavail * 4096 == 7 * MIB)
    figures = os.statvfs(a / "limited")
    assert (figures.f_blocks * figures.f_frsize, figures.f_files) == (8 * MIB, 100)
    assert os.statvfs(a).f_blocks > figures.f_blocks


def test_a_stopped_mount_stores_buffered_writes_and_dirty_mapped_pages(cluster, a, b):
    descriptor = os.open(b / "file", os.O_RDWR | os.O_CREAT)
    os.ftruncate(descriptor, MIB)
    with mmap.mmap(descriptor, 0) as memory:
        memory[:] = noise(MIB)
        os.pwrite(descriptor, b"buffered", MIB)
        cluster.mounts[b].send_signal(signal.SIGTERM)
        assert cluster.mounts[b].wait(60) == 0
        assert not is_mounted(b)
        assert os.listdir(b) == []
    assert errno_of(os.close, descriptor) == "ENOTCONN"
    assert (a / "file").read_bytes() == noise(MIB) + b"buffered"

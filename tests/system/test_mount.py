"""File system behaviour through one mount, and between two."""

import errno
import mmap
import os
import random
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cluster import KIB, MIB, describe_tree, noise, wait_until


def errno_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def test_random_changes_to_names_match_a_local_folder(a, scratch):
    local = scratch / "local"
    local.mkdir()
    choices = random.Random(1)
    operations = [
        lambda path, _: path.mkdir(),
        lambda path, _: path.mkdir(),
        lambda path, _: path.rmdir(),
        lambda path, _: path.unlink(),
        lambda path, other: path.write_text(other.name),
        lambda path, other: path.rename(other),
        lambda path, other: path.symlink_to(other.name),
        lambda path, other: os.truncate(path, len(other.name)),
        lambda path, _: path.chmod(0o750),
    ]
    for step in range(3000):
        operation = choices.choice(operations)
        paths = [Path(*choices.choices(["x", "yy", "zzz"], k=choices.randint(1, 3))) for _ in "12"]
        ours, theirs = (errno_of(operation, *(top / path for path in paths)) for top in (a, local))
        assert ours == theirs, (step, paths)
    assert describe_tree(a) == describe_tree(local)


def test_random_writes_and_truncations_read_back_on_both_mounts(a, b):
    choices = random.Random(2)
    expected = bytearray()
    (a / "file").touch()

    def position():
        edge = choices.choice([1, 4 * KIB, MIB])
        return max(0, choices.randrange(4 * MIB) // edge * edge + choices.choice([-1, 0, 0, 1]))

    for turn in range(60):
        writer, reader = choices.sample([a, b], 2)
        with open(writer / "file", "r+b", buffering=0) as file:
            for _ in range(12):
                offset, size = position(), choices.choice([1, 100, 4096, 70_000, MIB + 3])
                kind = choices.random()
                if kind < 0.15:
                    file.truncate(offset)
                    expected = expected[:offset].ljust(offset, b"\0")
                elif kind < 0.7:
                    data = choices.randbytes(size)
                    os.pwrite(file.fileno(), data, offset)
                    expected = expected.ljust(offset, b"\0")
                    expected[offset : offset + size] = data
                else:
                    assert os.pread(file.fileno(), size, offset) == expected[offset : offset + size]
                assert os.fstat(file.fileno()).st_size == len(expected), turn
        assert (reader / "file").read_bytes() == expected, turn


def test_attributes_set_on_one_mount_show_on_the_other(a, b):
    with open(a / "file", "wb", buffering=0) as file:
        file.write(b"buffered while the times are set")
        os.fchmod(file.fileno(), 0o640)
        os.utime(file.fileno(), ns=(-1_500_000_001, 1_234_567_890_123_456_789))
    seen = (b / "file").stat()
    assert (seen.st_mode, seen.st_size, seen.st_nlink) == (stat.S_IFREG | 0o640, 32, 1)
    assert (seen.st_atime_ns, seen.st_mtime_ns) == (-1_500_000_001, 1_234_567_890_123_456_789)


@pytest.mark.skipif(
    Path("/proc/self/uid_map").read_text().split()[2] == "1", reason="needs a second user"
)
def test_a_mount_made_by_root_serves_other_users_by_their_permissions(a):
    def as_user(*words):
        return subprocess.run(words, user=1234, group=1234, extra_groups=[], capture_output=True)

    (a / "home").mkdir()
    (a / "secret").touch(0o600)
    assert b"denied" in as_user("cat", a / "secret").stderr
    assert b"denied" in as_user("touch", a / "home/mine").stderr
    os.chown(a / "home", 1234, 99)
    assert as_user("touch", a / "home/mine").returncode == 0
    assert (a / "home/mine").stat().st_uid == 1234


def test_a_large_directory_lists_every_name_once_and_is_renamed_whole(a, b):
    names = {f"{number}-{'n' * (number % 200)}" for number in range(1500)}
    (a / "step.tmp").mkdir()
    for name in names:
        (a / "step.tmp" / name).touch()
    (a / "step.tmp").rename(a / "step")
    assert sorted(os.listdir(b / "step")) == sorted(names)
    descriptor = os.open(b / "step", os.O_RDONLY)
    assert os.listdir(descriptor) == os.listdir(descriptor)  # The second rewinds.
    os.close(descriptor)
    shutil.rmtree(b / "step")
    assert os.listdir(a) == []


def test_an_open_always_finds_one_whole_version_of_a_file_that_is_being_replaced(a, b):
    def replace(version):
        (a / "draft").write_bytes(bytes([version]) * 100_000)
        (a / "draft").chmod(0o600)
        (a / "draft").rename(a / "model")

    replace(0)
    with ThreadPoolExecutor() as pool:
        replacing = pool.submit(lambda: [replace(version) for version in range(1, 250)])
        while not replacing.done():
            data = (b / "model").read_bytes()
            assert data == data[:1] * 100_000 != b""
        replacing.result()
    assert (b / "model").read_bytes()[0] == 249


def test_creating_a_name_that_another_mount_just_removed_makes_a_new_file(a, b):
    names = ["x", "y", "z"]
    for name in names:
        (b / name).write_text("first")
    with open(a / "x") as first:
        for name in names:
            (a / name).unlink()
        for name in names:
            (b / name).write_text("second")
        assert first.read() == "first"
    assert [(a / name).read_text() for name in names] == ["second"] * 3


def test_an_open_file_outlives_its_name_and_its_space_returns_after_the_close(cluster, a, b):
    (a / "held").write_bytes(noise(3 * MIB))
    (a / "other").write_bytes(noise(5 * MIB))
    wait_until(lambda: cluster.status()["used_bytes"] == 8 * MIB)
    with open(a / "held", "r+b") as file:
        (b / "held").unlink()
        (b / "other").unlink()
        wait_until(lambda: cluster.status()["used_bytes"] == 3 * MIB)
        assert file.read() == noise(3 * MIB)
        file.write(b"more")
        os.fchmod(file.fileno(), 0o600)
    wait_until(lambda: cluster.status()["used_bytes"] == 0)


def test_stores_to_a_shared_mapping_reach_the_other_mount(a, b):
    with open(a / "file", "w+b") as file:
        file.truncate(64 * MIB)
        with mmap.mmap(file.fileno(), 0) as memory:
            memory[0], memory[-1] = 1, 2
            memory.flush()
    assert (b / "file").read_bytes() == b"\1" + bytes(64 * MIB - 2) + b"\2"


def test_two_mounts_taking_turns_to_append_lose_nothing(a, b):
    lines = [f"line {number}\n" for number in range(300)]
    for number, line in enumerate(lines):
        with open((a, b)[number % 2] / "log", "a") as file:
            file.write(line)
    assert (a / "log").read_text() == (b / "log").read_text() == "".join(lines)


def test_a_reader_of_a_growing_file_sees_only_a_true_prefix(a, b):
    data = noise(24 * MIB).replace(b"\0", b"\1")

    def write(file):
        for offset in range(0, len(data), 300_000):
            file.write(data[offset : offset + 300_000])
            if offset % 7 == 0:
                os.fsync(file.fileno())

    # The writer never closes, so its last bytes have to appear by themselves.
    with (
        open(a / "file", "wb", buffering=0) as writing,
        open(b / "file", "rb", buffering=0) as reading,
        ThreadPoolExecutor() as pool,
    ):
        writer = pool.submit(write, writing)
        while (offset := reading.tell()) < len(data):
            open(b / "file", "rb").close()
            piece = reading.read(2 * MIB)
            assert piece == data[offset : offset + len(piece)]
        writer.result()


def test_a_reader_gets_no_zeros_for_bytes_that_another_mount_cut_off(a, b):
    (a / "file").write_bytes(b"x" * 8 * MIB)
    with open(b / "file", "rb", buffering=0) as reader:
        os.truncate(a / "file", 100)
        assert os.pread(reader.fileno(), 4096, 6 * MIB) == b""
        assert reader.read() == b"x" * 100


def test_bytes_written_before_another_mounts_truncation_stay_gone(a, b):
    with open(a / "file", "wb", buffering=0) as writer:
        writer.write(b"x" * 3 * MIB)
        os.fsync(writer.fileno())
        os.truncate(b / "file", 100)
        writer.write(b"after")
    assert (b / "file").read_bytes() == b"x" * 100 + bytes(3 * MIB - 100) + b"after"


def test_many_files_are_written_and_read_at_once_in_the_smallest_memory_budget(cluster, a):
    b = cluster.mount("b", "--memory", "16M")
    pieces = [noise(200_000, number) for number in range(8)]
    writers = [os.open(b / str(number), os.O_WRONLY | os.O_CREAT) for number in range(100)]
    for piece in pieces:
        for writer in writers:
            os.write(writer, piece)
    for writer in writers:
        os.close(writer)
    with ThreadPoolExecutor(32) as pool:
        assert set(pool.map(Path.read_bytes, b.iterdir())) == {b"".join(pieces)}


def test_requests_past_a_limit_get_the_usual_errno(a):
    (a / ("n" * 255)).touch()
    assert errno_of((a / ("n" * 256)).touch) == "ENAMETOOLONG"
    with open(a / "file", "wb", buffering=0) as file:
        assert errno_of(os.pwrite, file.fileno(), b"x", 1 << 60) == "EFBIG"
        assert errno_of(file.truncate, 1 << 60) == "EFBIG"
        os.pwrite(file.fileno(), b"x", 1 << 50)
    assert (a / "file").stat().st_size == (1 << 50) + 1
    assert errno_of(os.mkfifo, a / "pipe") == "EPERM"

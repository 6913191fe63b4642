"""File system behaviour through one mount, and between two."""

import mmap
import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cluster import MIB, noise, wait_until
from mount_calls import errno_of, needs_root


def test_attributes_set_on_one_mount_show_on_the_other(a, b):
    with open(a / "file", "wb", buffering=0) as file:
        file.write(b"buffered while the times are set")
        os.fchmod(file.fileno(), 0o640)
        os.utime(file.fileno(), ns=(-1_500_000_001, 1_234_567_890_123_456_789))
    seen = (b / "file").stat()
    assert (seen.st_mode, seen.st_size, seen.st_nlink) == (stat.S_IFREG | 0o640, 32, 1)
    assert (seen.st_atime_ns, seen.st_mtime_ns) == (-1_500_000_001, 1_234_567_890_123_456_789)


@needs_root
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


def test_a_large_tree_is_renamed_in_one_step(a, b):
    folders = {".": 17_000, "shards": 2_000, "shards/nested": 1_000}
    for folder in folders:
        (a / "step.tmp" / folder).mkdir(parents=True)
    files = [Path(folder, str(n)) for folder, count in folders.items() for n in range(count)]

    def fill(share):
        for file in share:
            os.mknod(a / "step.tmp" / file)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fill, (files[start::8] for start in range(8))))
        renaming = pool.submit(os.rename, a / "step.tmp", a / "step")
        while (names := os.listdir(b)) != ["step"]:
            assert names == ["step.tmp"]
        renaming.result()
    found = [Path(top, name) for top, _, names in os.walk(b / "step") for name in names]
    assert sorted(found) == sorted(b / "step" / file for file in files)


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
        (a / name).write_text("first")
        (b / name).stat()
    with open(a / "x") as first:
        for name in names:
            (a / name).unlink()
        for name in names:
            (b / name).write_text("second")
        assert first.read() == "first"
    assert [(a / name).read_text() for name in names] == ["second"] * 3


@pytest.mark.parametrize("remove", [os.unlink, lambda path: path.with_name("empty").rename(path)])
def test_an_open_file_outlives_its_name_and_its_space_returns_after_the_close(
    cluster, a, b, remove
):
    (a / "empty").touch()
    (a / "held").write_bytes(noise(3 * MIB))
    (a / "other").write_bytes(noise(5 * MIB))
    wait_until(lambda: cluster.status()["used_bytes"] == 8 * MIB)
    with open(a / "held", "r+b") as file:
        remove(b / "held")
        (b / "other").unlink()
        wait_until(lambda: cluster.status()["used_bytes"] == 3 * MIB)
        assert file.read() == noise(3 * MIB)
        file.write(b"more")
        file.flush()
        os.fchmod(file.fileno(), 0o600)
        seen = os.fstat(file.fileno())
        assert (stat.S_IMODE(seen.st_mode), seen.st_nlink, seen.st_size) == (0o600, 0, 3 * MIB + 4)
    wait_until(lambda: cluster.status()["used_bytes"] == 0)


def test_stores_to_a_shared_mapping_reach_the_other_mount(a, b):
    with open(a / "file", "w+b") as file:
        file.truncate(64 * MIB)
        assert os.fstat(file.fileno()).st_size == 64 * MIB
        with mmap.mmap(file.fileno(), 0) as memory:
            memory[0], memory[-1] = 1, 2
            memory.flush()
    assert (b / "file").read_bytes() == b"\1" + bytes(64 * MIB - 2) + b"\2"


def test_two_mounts_taking_turns_to_append_lose_nothing(a, b):
    lines = [f"line {number}\n" for number in range(1000)]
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
        open(a / "file", "ab", buffering=0) as writing,
        open(b / "file", "rb", buffering=0) as reading,
        ThreadPoolExecutor() as pool,
    ):
        writer = pool.submit(write, writing)
        while (offset := reading.tell()) < len(data):
            open(b / "file", "rb").close()
            assert [entry.stat().st_size <= len(data) for entry in os.scandir(b)] == [True]
            piece = reading.read(2 * MIB)
            assert piece == data[offset : offset + len(piece)]
        writer.result()


def test_sendfile_after_an_open_reaches_the_end_of_a_file_that_another_mount_grew(a, b, tmp_path):
    (a / "log").write_bytes(b"first")
    assert (b / "log").read_bytes() == b"first"
    (b / "log").stat()
    (a / "log").write_bytes(b"first, second")
    source = os.open(b / "log", os.O_RDONLY)  # open() would fetch the length with an fstat().
    try:
        with open(tmp_path / "copy", "wb") as copy:
            os.sendfile(copy.fileno(), source, 0, MIB)
    finally:
        os.close(source)
    assert (tmp_path / "copy").read_bytes() == b"first, second"


def test_a_sync_shows_what_another_mount_has_synced(a, b):
    (a / "file").write_bytes(b"old")
    with open(a / "file", "r+b", buffering=0) as writer, open(b / "file", "rb", 0) as reader:
        assert reader.read() == b"old"
        for data in b"new", b"longer":
            os.pwrite(writer.fileno(), data, 0)
            os.fsync(writer.fileno())
            os.fsync(reader.fileno())
            assert os.pread(reader.fileno(), 100, 0) == data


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

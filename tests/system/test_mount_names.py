"""Links, special files, listings, and names that another mount has just changed."""

import os
import socket
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from cluster import wait_until
from mount_calls import RENAME_EXCHANGE, RENAME_NOREPLACE, Directory, errno_of, needs_root, rename


def test_hard_links_share_one_file_until_the_last_goes(a, b):
    (a / "first").write_text("one")
    os.link(a / "first", a / "second")
    assert (a / "first").stat().st_nlink == 2
    (b / "second").write_text("two")
    assert (a / "first").read_text() == "two"
    assert (b / "first").samefile(b / "second")
    assert errno_of(os.link, a / "first", a / "second") == "EEXIST"
    (a / "first").unlink()
    assert ((a / "second").stat().st_nlink, (a / "second").read_text()) == (1, "two")


def test_a_file_that_has_just_lost_one_name_can_be_linked_by_another(a, b):
    for number, remover in enumerate((a, b)):
        first, second, third = (f"{name}-{number}" for name in ("first", "second", "third"))
        (a / first).write_text("kept")
        os.link(a / first, a / second)
        (remover / "other").touch()
        (remover / "other").rename(remover / first)
        os.link(a / second, a / third)
        assert (b / third).read_text() == "kept"


def test_fifos_and_sockets_work(a, b, monkeypatch):
    os.mkfifo(a / "pipe", 0o600)
    os.mknod(a / "plain", stat.S_IFREG | 0o600)
    with open(a / "pipe", "r+b", buffering=0) as pipe:
        pipe.write(b"through")
        assert pipe.read(7) == b"through"
    monkeypatch.chdir(a)
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("socket")
        server.listen()
        client.connect("socket")
    kinds = {entry.name: stat.S_IFMT(entry.stat().st_mode) for entry in os.scandir(b)}
    assert kinds == {"pipe": stat.S_IFIFO, "plain": stat.S_IFREG, "socket": stat.S_IFSOCK}


@needs_root
def test_devices_keep_their_numbers_but_have_no_effect(a, b):
    for kind, number in (stat.S_IFCHR, os.makedev(1, 3)), (stat.S_IFBLK, os.makedev(4000, 70_000)):
        os.mknod(a / str(kind), kind | 0o600, number)
        seen = (b / str(kind)).stat()
        assert (seen.st_mode, seen.st_rdev) == (kind | 0o600, number)
    assert os.statvfs(a).f_flag & (os.ST_NODEV | os.ST_NOSUID) == os.ST_NODEV | os.ST_NOSUID


def test_a_rename_can_exchange_or_refuse_to_replace(a, b):
    (a / "file").write_text("text")
    (a / "folder/inner").mkdir(parents=True)
    assert errno_of(rename, a / "file", a / "folder", RENAME_NOREPLACE) == "EEXIST"
    assert errno_of(rename, a / "file", a / "absent", RENAME_EXCHANGE) == "ENOENT"
    rename(a / "file", a / "folder", RENAME_EXCHANGE)
    for top in a, b:
        assert ((top / "folder").read_text(), os.listdir(top / "file")) == ("text", ["inner"])


def test_an_open_gets_what_the_name_means_now_though_the_old_file_has_another(a, b):
    (b / "model").write_text("old")
    os.link(a / "model", a / "backup")
    (a / "draft").write_text("new")
    (a / "draft").rename(a / "model")
    (b / "backup").stat()
    assert [(b / name).read_text() for name in ("model", "backup")] == ["new", "old"]

    (b / "log").write_text("rotated")
    (a / "log").rename(a / "log.1")
    with open(b / "log", "a") as log:
        log.write("fresh")
    assert [(a / name).read_text() for name in ("log", "log.1")] == ["fresh", "rotated"]

    rename(a / "log", a / "model", RENAME_EXCHANGE)
    assert [(b / name).read_text() for name in ("log", "model")] == ["new", "fresh"]

    (b / "step/old").mkdir(parents=True)
    (a / "step").rename(a / "step.old")
    (a / "step/new").mkdir(parents=True)
    assert os.listdir(b / "step") == ["new"]


def test_names_that_another_mount_just_changed_give_no_wrong_answers(a, b):
    def just_removed(name):
        (b / name).touch()
        (a / name).unlink()
        return b / name

    just_removed("folder").mkdir()
    just_removed("exclusive").touch(exist_ok=False)
    os.link(b / "exclusive", just_removed("link"))
    assert errno_of(os.link, just_removed("source"), b / "target") == "ENOENT"
    assert errno_of(os.rename, just_removed("source"), b / "target") == "ENOENT"

    (b / "source").write_text("old")
    (a / "source").rename(a / "aside")
    (a / "source").write_text("new")
    os.link(b / "source", b / "target")
    assert (a / "target").read_text() == "new"

    (b / "remade").mkdir()
    (a / "remade").rmdir()
    (a / "remade").mkdir()
    (b / "remade/inner").mkdir()
    assert os.listdir(a / "remade") == ["inner"]


@needs_root
def test_an_open_that_races_another_mount_for_a_name_gets_what_won(a, b):
    names = [str(number) for number in range(400)]
    together = threading.Barrier(2, timeout=60)
    (b / "target").touch()

    def rival():
        for number, name in enumerate(names):
            together.wait()
            if number % 2:
                (b / name).touch()
            else:
                errno_of(os.symlink, "target", b / name)

    opened = []
    with ThreadPoolExecutor(1) as pool:
        rivalry = pool.submit(rival)
        for name in names:
            together.wait()
            with open(a / name, "a") as file:
                opened.append(os.fstat(file.fileno()).st_ino)
        rivalry.result()
    assert opened == [(b / name).stat().st_ino for name in names]


def test_only_one_of_two_mounts_succeeds_with_the_same_rename(a, b):
    for name, make in ("file", os.mknod), ("folder", os.mkdir):
        make(b / name)
        (a / name).rename(a / f"{name}.claimed")
        assert errno_of(os.rename, b / name, b / f"{name}.claimed") == "ENOENT"


def test_a_moved_directory_can_be_moved_back_between_descriptors(a, b):
    """With no path to walk, the kernel's retry follows its failure at once."""
    for parent in "xy":
        (a / parent).mkdir()
    x, y = (os.open(a / parent, os.O_RDONLY) for parent in "xy")
    try:
        for name in "01234":
            (a / "x" / name / "inner").mkdir(parents=True)
            (b / "x" / name).rename(b / "y" / name)
            os.rename(name, f"{name}.back", src_dir_fd=y, dst_dir_fd=x)
            assert os.listdir(b / "x" / f"{name}.back") == ["inner"]
    finally:
        os.close(x)
        os.close(y)


def test_a_directory_that_another_mount_moved_can_be_moved_on_or_back(a, b):
    for parent in "xyz":
        (a / parent).mkdir()
    for name, last in ("on", "z"), ("back", "x"):
        (a / "x" / name / "inner").mkdir(parents=True)
        (b / "x" / name).rename(b / "y" / name)
        (a / "y" / name).rename(a / last / "arrived")
        assert os.listdir(b / last / "arrived") == ["inner"]


def test_descriptors_of_any_kind_outlive_their_names(a, b):
    (a / "folder").mkdir(0o700)
    os.mkfifo(a / "pipe", 0o600)
    (a / "symlink").symlink_to("target")
    flags = {"folder": os.O_RDONLY, "pipe": os.O_RDWR, "symlink": os.O_PATH | os.O_NOFOLLOW}
    held = {name: os.open(a / name, flag) for name, flag in flags.items()}
    modes = [os.fstat(descriptor).st_mode for descriptor in held.values()]
    (b / "folder").rmdir()
    (b / "pipe").unlink()
    (b / "symlink").unlink()
    wait_until(lambda: not any(os.fstat(descriptor).st_nlink for descriptor in held.values()))
    assert [os.fstat(descriptor).st_mode for descriptor in held.values()] == modes
    wait_until(lambda: errno_of(lambda: os.mkdir("x", dir_fd=held["folder"])) == "ENOENT")
    for descriptor in held.values():
        os.close(descriptor)


def test_a_listing_gives_every_entry_that_stays_once_across_seeks_and_changes(a, b):
    names = [f"{number:03}-{'n' * (number % 200)}" for number in range(400)]
    for name in names:
        os.mknod(a / name)
    with Directory(b) as directory:
        seen = list(islice(directory, 100))
        middle = directory.tell()
        assert seen + list(directory) == names

        gone = names[:50] + names[98:102] + names[300:310]
        for name in gone:
            (a / name).unlink()
        os.mknod(a / "0")
        staying = [name for name in names if name not in gone]
        directory.seek(middle)
        assert list(directory) == [name for name in staying if name not in seen]
        directory.rewind()
        assert list(directory) == ["0", *staying]

        directory.rewind()
        for name in directory:
            (b / name).unlink()
    assert os.listdir(a) == []

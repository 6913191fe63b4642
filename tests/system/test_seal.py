"""spate seal and unseal: what a seal refuses, and how sealing stands up to races and deaths."""

import contextlib
import errno
import itertools
import json
import os
import signal
import subprocess
import time

import pytest

from cluster import MIB, describe_tree, end_process, noise, overwrite, wait_until
from random_file_operations import KEEP_SIZE, PUNCH_HOLE, fallocate


def seals(cluster, path):
    return json.loads(cluster.run("seal", "--status", "--json", path).stdout)["seals"]


def assert_refused(action, *arguments):
    with pytest.raises(OSError) as raised:
        action(*arguments)
    assert raised.value.errno == errno.EPERM


def make_dataset(top, folders=2, files=3):
    for folder in range(folders):
        (top / f"{folder}").mkdir(parents=True)
        for file in range(files):
            (top / f"{folder}/{file}").write_bytes(noise(1000 + file, folder))
    return describe_tree(top)


@contextlib.contextmanager
def stopped(pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def test_every_route_is_refused_until_it_is_unsealed(cluster, a, b):
    contents = make_dataset(a / "data/set")
    os.link(a / "data/set/0/0", a / "alias")
    (a / "outside").touch()
    for _ in range(2):
        shown = json.loads(cluster.run("seal", "--json", a / "data/set").stdout)
        (seal,) = shown["seals"]
        assert (shown["sealed"], seal["path"], seal["inodes"]) == (True, "/data/set", 9)

    for mount in (a, b):
        top = mount / "data/set"
        for file in (top / "0/0", mount / "alias"):
            assert_refused(overwrite, file, b"x")
            assert_refused(os.truncate, file, 0)
            assert_refused(os.chmod, file, 0o600)
            assert_refused(os.utime, file)
            assert_refused(os.setxattr, file, "user.x", b"1")
            assert_refused(os.link, file, mount / "new")
            assert_refused(os.rename, file, mount / "new")
            assert_refused(os.rename, mount / "outside", file)
            assert_refused(os.unlink, file)
        assert_refused((top / "new").touch)
        assert_refused(os.mkdir, top / "1/new")
        assert_refused(os.rename, mount / "outside", top / "new")
        assert_refused(os.rename, top, mount / "new")
    assert "is sealed" in cluster.error_of("rm", "-r", "spate:///data")
    assert "/data/set; unseal that" in cluster.error_of("unseal", "spate:///data/set/0")
    assert "Not a directory" in cluster.error_of("seal", "spate:///outside")
    assert describe_tree(b / "data/set") == contents
    cluster.run("fsck")

    for _ in range(2):
        assert b"not sealed" in cluster.run("unseal", "spate:///data/set").stdout
    overwrite(a / "alias", b"new")
    assert (b / "data/set/0/0").read_bytes().startswith(b"new")
    cluster.run("rm", "-r", "spate:///data")
    cluster.run("fsck")


@pytest.mark.parametrize("unsealed", [False, True])
def test_a_descriptor_from_before_gets_an_error_and_changes_nothing(cluster, a, unsealed):
    changes = {
        "overwrite": lambda file: os.pwrite(file, b"x" * 100, 0),
        "append": lambda file: os.pwrite(file, b"x" * 100, 3 * MIB),
    }
    if not unsealed:
        changes["truncate"] = lambda file: os.ftruncate(file, 1)
        changes["allocate"] = lambda file: os.posix_fallocate(file, 0, 4 * MIB)
        changes["punch"] = lambda file: fallocate(file, PUNCH_HOLE | KEEP_SIZE, 0, 8192)
    (a / "set").mkdir()
    for name in changes:
        (a / "set" / name).write_bytes(noise(MIB + 5))
    files = {name: os.open(a / "set" / name, os.O_RDWR) for name in changes}
    cluster.run("seal", "spate:///set")
    if unsealed:
        cluster.run("unseal", "spate:///set")

    def change_and_close(name):
        try:
            changes[name](files[name])
        finally:
            os.close(files[name])

    for name in changes:
        assert_refused(change_and_close, name)
        assert cluster.read(f"set/{name}") == noise(MIB + 5)
        assert (a / "set" / name).read_bytes() == noise(MIB + 5)


def write_until_refused(folder):
    """Gives the count of files whose close succeeded."""
    for number in itertools.count():
        try:
            (folder / f"{number}").write_bytes(noise(5000, number))
        except OSError as error:
            assert error.errno == errno.EPERM
            return number


def append_until_refused(path):
    """Gives the count of blocks whose fsync succeeded."""
    synced = 0
    with contextlib.suppress(PermissionError), open(path, "wb", buffering=0) as file:
        while True:
            file.write(noise(3000, synced))
            os.fsync(file.fileno())
            synced += 1
    return synced


def test_what_racing_writers_were_promised_is_sealed_and_nothing_follows(cluster, a, b):
    for folder in ("set/deep/er", "set/near"):
        (a / folder).mkdir(parents=True)
    writers = {
        folder: cluster.in_background(write_until_refused, mount / folder)
        for folder, mount in (("set/deep/er", a), ("set/near", b))
    }
    appender = cluster.in_background(append_until_refused, b / "set/deep/log")
    for name in ("deep/er/5", "near/5", "deep/log"):
        wait_until((a / "set" / name).exists)
    cluster.run("seal", "spate:///set")
    cluster.run("cp", "-r", "spate:///set", cluster.folder / "at once")

    for folder, writer in writers.items():
        for number in range(writer.get(60)):
            assert (a / folder / f"{number}").read_bytes() == noise(5000, number)
    synced = b"".join(noise(3000, block) for block in range(appender.get(60)))
    assert cluster.read("set/deep/log").startswith(synced)
    for mount in (a, b):  # Or unsealing waits out what their kernels have cached.
        subprocess.run(["fusermount3", "-u", mount], check=True)
    cluster.run("unseal", "spate:///set")
    cluster.run("cp", "-r", "spate:///set", cluster.folder / "later")
    assert describe_tree(cluster.folder / "later") == describe_tree(cluster.folder / "at once")
    cluster.check_replicas()


def test_an_interrupted_seal_is_resumed_or_undone(cluster, a, b):
    contents = make_dataset(a / "set", files=20)
    (meta,) = cluster.nodes("meta")
    with stopped([node["pid"] for node in cluster.nodes()]):
        command = cluster.spawn("seal", "spate:///set")
        wait_until(lambda: [seal["inodes"] for seal in seals(cluster, "spate:///set")] == [43])
        command.kill()
        end_process(meta["pid"])
    cluster.up()
    wait_until(lambda: b"no manifest" in cluster.run("seal", "--status", "spate:///set").stdout)
    assert_refused(os.unlink, a / "set/0/0")

    # These deaths fall on the later stages, or after the end.
    for turn, delay_s in enumerate((0.02, 0.04, 0.1, 0.2, 0.3)):
        command = cluster.spawn("seal", "spate:///set")
        time.sleep(delay_s)
        command.kill()
        if turn % 2 == 0:
            cluster.run("seal", "spate:///set")
            cluster.run("cp", "-r", "spate:///set", cluster.folder / f"copy {turn}")
            assert describe_tree(cluster.folder / f"copy {turn}") == contents
        else:
            cluster.run("unseal", "spate:///set")
            os.utime(a / "set/1/1")
    assert describe_tree(b / "set") == contents
    cluster.check_replicas()


def test_commands_that_run_at_once_make_one_seal(cluster, a, b):
    contents = make_dataset(a / "set")
    commands = [cluster.spawn("seal", "spate:///set") for _ in range(4)]
    assert [command.wait(100) for command in commands] == [0] * 4
    assert [seal["state"] for seal in seals(cluster, a / "set")] == ["sealed"]
    assert describe_tree(b / "set") == contents
    cluster.run("fsck")


def test_a_file_of_several_datasets_is_free_when_all_are_unsealed(cluster, a):
    make_dataset(a / "one")
    (a / "two").mkdir()
    os.link(a / "one/0/0", a / "two/shared")
    tops = ["/one/0", "/one", "/two"]
    for top in tops:
        cluster.run("seal", f"spate://{top}")
    assert [seal["path"] for seal in seals(cluster, "spate:///two/shared")] == tops
    for top in tops:
        assert "is sealed" in cluster.error_of("rm", "spate:///two/shared")
        assert cluster.read("one/0/0") == noise(1000)
        cluster.run("unseal", f"spate://{top}")
    os.truncate(a / "two/shared", 0)
    assert (a / "one/0/0").read_bytes() == b""


def test_a_tree_inside_another_is_copied_without_the_servers(cluster, a):
    contents = make_dataset(a / "outer/inner", folders=10)
    for top in ("outer/inner", "outer"):
        cluster.run("seal", f"spate:///{top}")
    before = cluster.status()["counters"]["meta_requests"]
    cluster.run("cp", "-r", "spate:///outer/inner", cluster.folder / "copy")
    assert cluster.status()["counters"]["meta_requests"] - before <= 5
    assert describe_tree(cluster.folder / "copy") == contents


def test_a_refused_layout_makes_no_chains(cluster, a):
    make_dataset(a / "set")
    cluster.run("seal", "spate:///set")
    before = cluster.status()["chains"]
    assert "is sealed" in cluster.error_of("layout", "spate:///set", "--replicas=2")
    assert cluster.status()["chains"] == before


def test_the_manifests_of_ended_seals_are_reclaimed(cluster, a):
    make_dataset(a / "set")
    for _ in range(3):
        cluster.run("seal", "spate:///set")
        assert cluster.read("set/0/0") == noise(1000)
        cluster.run("unseal", "spate:///set")
    wait_until(lambda: cluster.status()["counters"]["files_reclaimed"] == 3)


def test_unsealing_waits_out_the_lease_of_a_stopped_client(cluster, a):
    make_dataset(a / "set")
    cluster.run("seal", "spate:///set")
    reader = cluster.mount("reader", "--lease=4s")

    def reads_without_the_servers():
        before = cluster.status()["counters"]["meta_requests"]
        (reader / "set/0/0").read_bytes()
        return cluster.status()["counters"]["meta_requests"] == before

    wait_until(reads_without_the_servers)
    with stopped([cluster.mounts[reader].pid]):
        command = cluster.spawn("unseal", "spate:///set", stderr=subprocess.PIPE)
        assert b"waiting for 1 client " in command.stderr.readline()
        assert command.wait(60) == 0
        assert cluster.status()["counters"]["leases_expired"] >= 1
        (a / "set/0/0").write_bytes(b"new")
        (a / "set/0/new").touch()
    assert (reader / "set/0/0").read_bytes() == b"new"
    assert (reader / "set/0/new").exists()

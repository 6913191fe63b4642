"""What goes in comes out, whatever happens to the processes in between."""

import hashlib
import os
import shutil
import signal
import threading

import pytest

from cluster import MIB, describe_tree, digest, end_process, noise, wait_until

TREE = os.environ.get("SPATE_TEST_TREE", "/usr/include/linux")
BIG_FILE_MIB = int(os.environ.get("SPATE_TEST_BIG_FILE_MIB", "256"))


def write_big_file(path):
    block, written = noise(MIB), hashlib.sha1()
    with open(path, "wb") as file:
        for number in range(BIG_FILE_MIB):
            piece = number.to_bytes(8) + block[8:]
            file.write(piece)
            written.update(piece)
    return written.hexdigest()


def kill_everything(cluster):
    pids = cluster.pids()
    assert len(pids) == 5
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    for pid in pids:
        end_process(pid)


@pytest.mark.timeout(900)
def test_a_real_tree_and_a_big_file_survive_down_and_kill(cluster, a, b):
    expected_tree = describe_tree(TREE)
    shutil.copytree(TREE, a / "tree", symlinks=True)
    expected_digest = write_big_file(a / "big")

    def check_through_a_fresh_mount():
        cluster.mounts[b].kill()
        cluster.mounts[b].wait()
        cluster.mount("b")
        assert describe_tree(b / "tree") == expected_tree
        assert digest(b / "big") == expected_digest

    check_through_a_fresh_mount()
    cluster.down()
    assert cluster.pids() == []
    cluster.up()
    check_through_a_fresh_mount()

    (a / "last").write_bytes(noise(3 * MIB + 5))
    kill_everything(cluster)
    cluster.up()
    check_through_a_fresh_mount()
    assert (b / "last").read_bytes() == noise(3 * MIB + 5)


def test_a_kill_under_load_keeps_every_closed_file_and_a_true_prefix_of_the_rest(cluster, a):
    closed = []

    def contents(name):
        return noise(int(name) % 7 * 700_000 + 1, name)

    def write_until_killed(first):
        for name in map(str, range(first, first + 100_000)):
            try:
                (a / name).write_bytes(contents(name))
            except OSError:
                return
            closed.append(name)

    for turn in range(3):
        writers = [
            threading.Thread(target=write_until_killed, args=((turn * 4 + i) * 100_000,))
            for i in range(4)
        ]
        for writer in writers:
            writer.start()
        wait_until(lambda turn=turn: len(closed) > 30 * (turn + 1))
        kill_everything(cluster)
        for writer in writers:
            writer.join()
        cluster.up()

    found = {path.name: path.read_bytes() for path in a.iterdir()}
    assert all(found[name] == contents(name) for name in closed)
    assert all(contents(name).startswith(data) for name, data in found.items())
    wait_until(lambda: cluster.counters("pending_chunks") == [0, 0, 0])


def test_buffered_writes_are_stored_when_the_mount_is_told_to_stop(cluster, a, b):
    descriptor = os.open(b / "open", os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, b"still buffered")
    cluster.mounts[b].terminate()
    assert cluster.mounts[b].wait() == 0
    with pytest.raises(OSError, match="not connected"):
        os.close(descriptor)
    assert not os.path.ismount(b)
    assert (a / "open").read_bytes() == b"still buffered"

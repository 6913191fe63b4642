"""A cut of the power, which unlike kill -9 also takes what lay in the kernel's cache."""

import contextlib
import fcntl
import os
import struct
import subprocess

import pytest

from cluster import MIB, describe_tree, end_process, noise, overwrite
from comparison.load import Load

EXT4_IOC_SHUTDOWN = 0x8004587D
EXT4_GOING_FLAGS_NOLOGFLUSH = 2


class Volume:
    """An ext4 file system in an image file."""

    def __init__(self, folder):
        self.image = folder / "image"
        self.point = folder / "volume"
        self.point.mkdir()
        subprocess.run(["mkfs.ext4", "-q", self.image, "4G"], check=True)

    def mount(self):
        command = ["mount", "-o", "loop", self.image, self.point]
        return subprocess.run(command, capture_output=True, text=True)

    def cut_power(self):
        """From now on nothing reaches the image: neither cached data, nor the journal."""
        descriptor = os.open(self.point, os.O_RDONLY)
        try:
            assert os.path.ismount(self.point), "this would shut down the machine's own disk"
            fcntl.ioctl(
                descriptor, EXT4_IOC_SHUTDOWN, struct.pack("I", EXT4_GOING_FLAGS_NOLOGFLUSH)
            )
        finally:
            os.close(descriptor)

    def restore_power(self):
        subprocess.run(["umount", self.point], check=True)
        self.mount().check_returncode()


@pytest.fixture
def volume(scratch):
    volume = Volume(scratch)
    if (mounting := volume.mount()).returncode != 0:
        pytest.skip(f"it needs root and a loop device: {mounting.stderr.strip()}")
    yield volume
    subprocess.run(["umount", "--lazy", volume.point], check=False)


def change_a_tree(top):
    (top / "folder/nested").mkdir(parents=True)
    for name in ("moved", "removed", "cut", "patched"):
        (top / name).write_bytes(noise(MIB + 100, name))
    (top / "moved").rename(top / "folder/nested/moved")
    (top / "removed").unlink()
    (top / "link").symlink_to("folder/nested/moved")
    os.truncate(top / "cut", 100)
    overwrite(top / "patched", b"patch", MIB - 2)
    (top / "folder").chmod(0o700)


def test_all_that_was_acknowledged_survives_a_power_cut(volume, new_cluster, scratch):
    change_a_tree(scratch / "expected")
    cluster = new_cluster()
    cluster.data = volume.point / "data"
    cluster.up()

    for turn in range(3):
        pids = cluster.pids()
        with Load(cluster.a) as load:
            load.advance()
            change_a_tree(cluster.a / f"tree-{turn}")
            # A new file, since ext4 starts to flush one that was truncated when it is closed.
            unsynced = volume.point / f"unsynced-{turn}"
            unsynced.write_bytes(noise(MIB, turn))
            # So fresh that only the journals have them.
            small = {f"small-{turn}-{i}": noise(5000 + i, i) for i in range(20)}
            for name, data in small.items():
                (cluster.a / name).write_bytes(data)
            volume.cut_power()
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):  # It has found its disk gone.
                    end_process(pid)
            load.abandon()

            volume.restore_power()
            spared = unsynced.exists() and unsynced.read_bytes() == noise(MIB, turn)
            assert not spared, "the cut loses nothing, so this test could not fail"
            cluster.up()
        assert {name: cluster.read(name) for name in small} == small
        for tree in range(turn + 1):
            assert describe_tree(cluster.a / f"tree-{tree}") == describe_tree(scratch / "expected")
    cluster.check_replicas()

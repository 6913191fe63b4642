"""Mounting from fstab, read-only mounts, and a mount's end by SIGTERM."""

import errno
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from cluster import MIB, SPATE, end_process, noise, stop_process, wait_until


class Machine:
    """A mount namespace in which SpateFS is installed, and which has an fstab of its own."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.point = cluster.folder / "from fstab"
        self.point.mkdir()
        self.fstab = cluster.folder / "fstab"
        programs = cluster.folder / "sbin"
        programs.mkdir()
        shutil.copy("/sbin/mount.fuse3", programs / "mount.fuse")
        for name in ("spate", "mount.spate"):
            (programs / name).symlink_to(SPATE.resolve())
        # mount(8) keeps notes in /run, and mount.fuse3 finds programs by the shell's default path.
        script = """mount -n -t tmpfs none /run && mount --bind "$0" /sbin &&
            mount --bind "$0" /usr/local/sbin && echo ready && exec cat"""
        self.holder = subprocess.Popen(
            ["unshare", "--mount", "--propagation=private", "sh", "-c", script, programs],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout.readline() == b"ready\n"

    def run(self, *words, status=0):
        """With nothing in the environment that names a cluster or a key."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith("SPATE_")}
        command = ["nsenter", "--mount", f"--target={self.holder.pid}", *words]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    def write_fstab(self, kind, options):
        source, key = (self.cluster.environment[f"SPATE_{n}"] for n in ("CLUSTER", "KEY_FILE"))
        point = str(self.point).replace(" ", "\\040")
        self.fstab.write_text(f"{source} {point} {kind} key-file={key},{options} 0 0\n")

    def mount(self, *words, status=0):
        return self.run("mount", "-T", self.fstab, *words, status=status)

    def mounts(self):
        """The options of each mount at the point."""
        rows = Path(f"/proc/{self.holder.pid}/mountinfo").read_text().splitlines()
        return [set(row.split()[5].split(",")) for row in rows if "from\\040fstab" in row]

    def daemons(self):
        """The words of each process that serves the point, by its id."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            try:
                words = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
            except OSError:
                continue
            if words[1:3] == ["mount", str(self.point)]:
                found[int(process.name)] = words
        return found

    def close(self):
        for _ in self.mounts():
            self.run("umount", "--lazy", self.point)
        self.holder.communicate()


@pytest.fixture
def machine(cluster):
    made = Machine(cluster)
    yield made
    made.close()


@pytest.mark.parametrize("kind", ["spate", "fuse.spate"])
def test_a_line_of_fstab_is_mounted_once_with_its_options(machine, a, scratch, kind):
    (a / "file").write_text("shared")
    generic = "defaults,nofail,_netdev,x-systemd.mount-timeout=30,relatime"
    machine.write_fstab(kind, f"{generic},memory=32M,lease=20,log-file={scratch}/log")
    for _ in range(2):
        machine.mount("-a")
        assert machine.run("cat", machine.point / "file") == "shared"
    machine.mount(machine.point)
    assert machine.mounts() == [{"rw", "noatime"}]
    (words,) = machine.daemons().values()
    assert {f"--memory={32 * MIB}", "--lease=20.000000000"} < set(words)
    assert "mounted" in (scratch / "log").read_text()
    machine.run("mkdir", machine.point / "made")
    assert (a / "made").is_dir()
    assert "already a writable mount" in machine.mount("-r", machine.point, status=1)
    machine.run("umount", machine.point)

    machine.write_fstab(kind, "ro,noauto,user,nosuid,nodev,noexec")
    machine.mount("-a")
    assert machine.mounts() == []
    machine.mount(machine.point)
    assert machine.mounts() == [{"ro", "nosuid", "nodev", "noexec", "noatime"}]
    assert "Read-only" in machine.run("rmdir", machine.point / "made", status=1)


def test_the_helper_names_a_mistake_and_follows_the_flags_of_mount(machine, scratch):
    machine.write_fstab("spate", "turbo")
    assert "'turbo' is not a mount option" in machine.mount(machine.point, status=2)
    assert "spate mount" in machine.mount("-sfnv", machine.point)
    assert "'lots' is not a size" in machine.mount("-sf", "-omemory=lots", machine.point, status=2)
    (scratch / "key").write_text("not the key of this cluster")
    wrong_key = f"-okey-file={scratch}/key"
    assert "wrong cluster key" in machine.mount("-s", wrong_key, machine.point, status=1)
    assert machine.mounts() == []

    machine.mount("-s", machine.point)
    (daemon,) = machine.daemons()
    end_process(daemon)
    machine.mount("-s", machine.point)
    assert len(machine.mounts()) == 1
    machine.run("ls", machine.point)


def test_a_read_only_mount_shows_changes_and_lets_no_command_make_one(cluster, a, tmp_path):
    (a / "folder").mkdir()
    guarded = cluster.mount("guarded", "--read-only")
    (a / "folder/file").write_text("kept")
    file = guarded / "folder/file"
    assert file.read_text() == "kept"
    for change in (file.unlink, file.touch, (guarded / "new").mkdir, lambda: file.write_text("")):
        with pytest.raises(OSError) as raised:
            change()
        assert raised.value.errno == errno.EROFS

    cluster.run("cp", "-r", guarded / "folder", tmp_path)
    for command in ("ls", "cat", "layout", "quota"):
        cluster.run(command, file)
    for words in [
        ("cp", tmp_path / "folder/file", guarded),
        ("cp", "-r", tmp_path / "folder", guarded / "new"),
        ("rm", file),
        ("rm", "-rf", guarded / "folder"),
        ("layout", "--stripe-width=1", guarded / "folder"),
        ("quota", "--inodes=1", guarded / "folder"),
        ("bench", "write", "--size=1M", "--path", guarded),
    ]:
        assert "read-only" in cluster.error_of(*words).lower()
    assert cluster.run("ls", "spate:///").stdout == b"folder\n"
    assert cluster.read("folder/file") == b"kept"


def test_a_read_only_mount_inside_a_tree_is_respected(machine, cluster, a, tmp_path):
    for top in (a, tmp_path):
        (top / "top/kept").mkdir(parents=True)
        (top / "top/kept/file").write_text(str(top))
    machine.run("mount", "--bind", "-o", "ro", a / "top/kept", a / "top/kept")
    key = f"--key-file={cluster.data}/key"
    for words in (("cp", "-r", tmp_path / "top", a), ("rm", "-r", a / "top")):
        assert "kept/file: Read-only" in machine.run(SPATE, *words, key, status=1)
    assert cluster.read("top/kept/file") == bytes(a)


def test_sigterm_stores_what_open_files_have_buffered_and_unmounts(cluster, b):
    # Another process holds the file, since each close flushes it, a forked child's too.
    script = 'exec 3<"$0"; exec dd of="$0/file" bs=1000 iflag=fullblock status=none'
    data = noise(3_001_000)
    with subprocess.Popen(["sh", "-c", script, b], stdin=subprocess.PIPE) as writer:
        writer.stdin.write(data)
        writer.stdin.flush()
        progress = Path(f"/proc/{writer.pid}/fdinfo/1")
        wait_until(lambda: progress.read_text().split()[1] == str(len(data)))
        cluster.mounts[b].terminate()
        assert cluster.mounts[b].wait(timeout=60) == 0
        assert str(b) not in Path("/proc/self/mountinfo").read_text()
        assert cluster.read("file") == data


@pytest.mark.parametrize("lease", ["1s", "1h"])
def test_a_lease_out_of_range_is_a_misuse(new_cluster, lease):
    cluster = new_cluster()
    assert "from 3 s to 600 s" in cluster.error_of("mount", cluster.a, "--lease", lease, status=2)


def test_a_signal_that_follows_an_unmount_lets_the_mount_give_back_its_lease(cluster, b):
    (meta, *_) = cluster.nodes("meta")
    stop_process(meta["pid"])  # So that the mount is still taking its leave when the signal comes.
    process = cluster.mounts[b]
    subprocess.run(["fusermount3", "-uz", b], check=True)
    while process.poll() is None:
        process.terminate()
        time.sleep(0.01)
    os.kill(meta["pid"], signal.SIGCONT)
    assert process.returncode == 0

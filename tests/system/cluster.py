"""A real local cluster for one test, and what tests of it share."""

import ctypes
import hashlib
import json
import multiprocessing
import os
import random
import secrets
import select
import signal
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SPATE_BUILD", ROOT / "build" / "release"))
SPATE = BUILD / "spate"
KIB = 1 << 10
MIB = 1 << 20
SYS_PIDFD_OPEN = 434
# The one-sided code, with libfabric's tcp provider in place of a device.
SOFTWARE_RDMA = {"SPATE_TRANSPORT": "rdma", "SPATE_RDMA_PROVIDER": "tcp"}


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def mpirun(ranks):
    """Open MPI's launcher is kept to loopback."""
    local = ["--mca", "oob_tcp_if_include", "lo", "--mca", "plm_rsh_agent", "false"]
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", *local, "-H", f"localhost:{ranks}"]


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def digest(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()


def overwrite(path, data, offset=0):
    with open(path, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), data, offset)


def damage(node, marker):
    """Flips a bit in the node's copy of the block that starts with the marker."""
    with open(Path(node["disks"][0], "data-0000"), "r+b", buffering=0) as file:
        # A small change stays in the journal for a moment.
        wait_until(lambda: marker in os.pread(file.fileno(), 64 * MIB, 0))
        os.pwrite(file.fileno(), bytes([marker[0] ^ 1]), file.read(64 * MIB).index(marker))
        os.fsync(file.fileno())


def describe_tree(top):
    """Each entry's kind and contents, by its path from the top."""
    entries = {}
    for folder, folders, files in os.walk(top):
        for name in folders + files:
            path = Path(folder, name)
            if path.is_symlink():
                entry = ("symlink", os.readlink(path))
            else:
                entry = (path.stat().st_mode, path.is_file() and digest(path))
            entries[path.relative_to(top)] = entry
    return entries


def end_process(pid, how=signal.SIGKILL):
    # conda-forge's Python has no os.pidfd_open.
    handle = ctypes.CDLL(None, use_errno=True).syscall(SYS_PIDFD_OPEN, pid, 0)
    if handle < 0:
        raise OSError(ctypes.get_errno(), f"cannot open process {pid}")
    try:
        os.kill(pid, how)
        assert select.select([handle], [], [], 60)[0], f"process {pid} did not end"
    finally:
        os.close(handle)


def stop_process(pid):
    """Its threads go on for a moment after the signal has been sent."""
    os.kill(pid, signal.SIGSTOP)
    states = [*Path(f"/proc/{pid}/task").glob("*/status")]
    wait_until(lambda: all("(stopped)" in state.read_text() for state in states))


class Cluster:
    """Lives in `folder`. Its mounts are `a`, made by `up`, and any made by mount()."""

    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "data"
        self.a = folder / "mount a"
        self.a.mkdir(parents=True)
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SPATE_", "AWS_")) or name == "SPATE_FDB_LIBRARY"
        }
        self.environment |= {"no_proxy": "*", "AWS_CONFIG_FILE": os.devnull}
        self.environment["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
        self.environment["XDG_DATA_HOME"] = str(folder / "home")
        self.mounts = {}
        self.children = []
        self.pools = []
        self.wrapper = ()  # What commands are run under.
        self.first_flags = []  # For the first `up`.

    def run(self, *words, check=True, wrapper=(), **options):
        done = subprocess.run(
            [*(wrapper or self.wrapper), SPATE, *words],
            env=self.environment,
            capture_output=True,
            timeout=240,
            **options,
        )
        output = done.stdout[-2000:] + done.stderr
        assert not check or done.returncode == 0, output.decode(errors="replace")
        return done

    def error_of(self, *words, status=1, **options):
        done = self.run(*words, check=False, **options)
        assert done.returncode == status, done.stderr
        return done.stderr.decode(errors="replace")

    def spawn(self, *words, wrapper=(), **options):
        command = [*(wrapper or self.wrapper), SPATE, *words]
        self.children.append(subprocess.Popen(command, env=self.environment, **options))
        return self.children[-1]

    def in_background(self, function, *arguments):
        """In a process, since later children would inherit a thread's open files and wait too."""
        self.pools.append(multiprocessing.get_context("fork").Pool(1))
        return self.pools[-1].apply_async(function, arguments)

    def up(self, *flags):
        self.run("up", self.a, "--data", self.data, "--detach", *self.first_flags, *flags)
        self.first_flags = []
        self.environment["SPATE_CLUSTER"] = (self.data / "address").read_text().strip()
        self.environment["SPATE_KEY_FILE"] = str(self.data / "key")
        return self

    def up_from(self, archive):
        """From a data folder that a release left. One that has no key gets a new one."""
        self.data.mkdir(0o700)
        (self.data / "key").touch(0o600)
        (self.data / "key").write_text(secrets.token_hex(32))
        subprocess.run(["tar", "-xof", archive, "-C", self.data], check=True)
        return self.up("--port", free_address().split(":")[1])

    def down(self):
        self.run("down", "--data", self.data)

    def mount(self, name, *flags, wrapper=()):
        point = self.folder / name
        if point not in (self.a, *self.mounts):
            point.mkdir()
        self.mounts[point] = process = self.spawn("mount", point, *flags, wrapper=wrapper)
        wait_until(lambda: process.poll() is not None or is_mounted(point))
        assert process.poll() is None
        return point

    def status(self):
        return json.loads(self.run("status", "--json").stdout)

    def nodes(self, role="storage"):
        return [node for node in self.status()["nodes"] if node["role"] == role]

    def counters(self, name):
        return [node["counters"][name] for node in self.nodes()]

    def total(self, name):
        return self.status()["counters"][name]

    def used_bytes(self):
        """Of each storage node that is up."""
        up = [node for node in self.nodes() if node["state"] == "up"]
        return [sum(disk["used_bytes"] for disk in node["disk_usage"]) for node in up]

    def read(self, name):
        """Through a new client, which has nothing cached."""
        return self.run("cat", f"spate:///{name}").stdout

    def wait_until_healthy(self):
        wait_until(lambda: self.status()["healthy"])

    def is_settled(self):
        """Healthy, with no replica moving or about to."""
        status = self.status()
        return status["healthy"] and not status["recovery"]["rebalancing"]

    def wait_until_down(self, count=1):
        wait_until(lambda: [node["state"] for node in self.nodes()].count("down") == count)

    def check_replicas(self):
        """That they agree, and that each has the bytes that its checksums stand for."""
        self.run("fsck", "--deep")

    def each_survivor(self):
        """Leaves each node of three in turn as the only one, for a round of the caller's loop."""
        for turn in range(3):
            self.wait_until_healthy()
            up = [node for node in self.nodes() if node["state"] == "up"]
            assert len(up) == 3
            wait_until(lambda: not any(n["counters"].get("pending_chunks") for n in self.nodes()))
            for node in up[:turn] + up[turn + 1 :]:
                end_process(node["pid"])
            yield
            self.up()

    def pids(self):
        """Of everything that `up` started."""
        locks = {path.stat().st_ino for path in (self.data / "run").glob("*.lock")}
        rows = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
        return [int(row[-4]) for row in rows if int(row[-3].split(":")[-1]) in locks]

    def close(self):
        for process in self.children:
            process.kill()
            process.wait()
        for pid in self.pids():
            end_process(pid)
        for point in [self.a, *self.mounts]:
            subprocess.run(["fusermount3", "-uqz", point], check=False)
        for pool in self.pools:
            pool.terminate()


def is_mounted(point):
    """A mount whose process has died does not count."""
    try:
        os.listdir(point)
    except OSError:
        return False
    return os.path.ismount(point)

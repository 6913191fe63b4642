"""A real local cluster for one test, and what tests of it share."""

import hashlib
import json
import os
import random
import select
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SPATE_BUILD", ROOT / "build" / "release"))
SPATE = BUILD / "spate"
KIB = 1 << 10
MIB = 1 << 20


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def digest(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()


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
    handle = os.pidfd_open(pid)
    try:
        signal.pidfd_send_signal(handle, how)
        assert select.select([handle], [], [], 60)[0], f"process {pid} did not end"
    finally:
        os.close(handle)


class Cluster:
    """Lives in `folder`. Its mounts are `a`, made by `up`, and any made by mount()."""

    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "data"
        self.a = folder / "mount a"
        self.a.mkdir(parents=True)
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("SPATE_")
        }
        self.environment["XDG_DATA_HOME"] = str(folder / "home")
        self.mounts = {}
        self.children = []

    def run(self, *words, check=True, wrapper=(), **options):
        done = subprocess.run(
            [*wrapper, SPATE, *words],
            env=self.environment,
            capture_output=True,
            timeout=240,
            **options,
        )
        assert not check or done.returncode == 0, done.stderr.decode(errors="replace")
        return done

    def error_of(self, *words, status=1, **options):
        done = self.run(*words, check=False, **options)
        assert done.returncode == status, done.stderr
        return done.stderr.decode(errors="replace")

    def spawn(self, *words):
        self.children.append(subprocess.Popen([SPATE, *words], env=self.environment))
        return self.children[-1]

    def up(self, *flags):
        self.run("up", self.a, "--data", self.data, "--detach", *flags)
        self.environment["SPATE_CLUSTER"] = (self.data / "address").read_text().strip()
        self.environment["SPATE_KEY_FILE"] = str(self.data / "key")
        return self

    def down(self):
        self.run("down", "--data", self.data)

    def mount(self, name, *flags):
        point = self.folder / name
        if point not in self.mounts:
            point.mkdir()
        self.mounts[point] = process = self.spawn("mount", point, *flags)
        wait_until(lambda: process.poll() is not None or is_mounted(point))
        assert process.poll() is None
        return point

    def status(self):
        return json.loads(self.run("status", "--json").stdout)

    def nodes(self, role="storage"):
        return [node for node in self.status()["nodes"] if node["role"] == role]

    def counters(self, name):
        return [node["counters"][name] for node in self.nodes()]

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


def is_mounted(point):
    """A mount whose process has died does not count."""
    try:
        os.listdir(point)
    except OSError:
        return False
    return os.path.ismount(point)

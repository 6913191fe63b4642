"""What a client answers from a sealed tree's manifest, through the C API."""

import ctypes
import errno
import multiprocessing
import os
import random
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int64, c_size_t, c_uint32, c_uint64, c_void_p, sizeof
from pathlib import Path

import pytest

import sanitizers
from cluster import BUILD, overwrite, wait_until

pytestmark = pytest.mark.skipif(
    bool(sanitizers.runtime()), reason="the library needs its sanitizer's runtime"
)

READ, NO_FOLLOW = 0x01, 0x20


class Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("cluster", c_char_p),
        ("key_file", c_char_p),
        ("deadline_ms", c_uint32),
        ("io_threads", c_uint32),
    )


class Attributes(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *((name, c_uint64) for name in ("inode", "length")),
        *((name, c_uint32) for name in ("mode", "links", "uid", "gid")),
        *((name, c_int64) for name in ("atime_ns", "mtime_ns", "ctime_ns")),
    )

    def values(self):
        return tuple(getattr(self, name) for name, _ in self._fields_)


class WholeFile(ctypes.Structure):
    _fields_ = (
        ("path", c_char_p),
        ("buffer", c_void_p),
        ("capacity", c_size_t),
        ("data", c_void_p),
        ("length", c_uint64),
        ("result", c_int64),
    )


class Client:
    """Each call gives its outcome, or a negative errno."""

    def __init__(self, key_file=None, deadline_ms=0):
        self.api = ctypes.CDLL(BUILD / "libspate.so")
        self.api.spate_pread.argtypes = [c_void_p, c_void_p, c_size_t, c_uint64]
        self.api.spate_read_files.argtypes = [c_void_p, c_void_p, c_size_t, c_size_t]
        self.api.spate_free.argtypes = [c_void_p]
        self.handle = c_void_p()
        options = Options(sizeof(Options), None, key_file and bytes(key_file), deadline_ms)
        assert self.api.spate_connect(byref(options), byref(self.handle)) == 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        assert self.api.spate_disconnect(self.handle) == 0

    def stat(self, path, flags=0):
        attributes = Attributes(sizeof(Attributes))
        code = self.api.spate_stat(self.handle, path.encode(), flags, byref(attributes))
        return code or attributes.values()

    def read(self, path):
        file = c_void_p()
        if code := self.api.spate_open(self.handle, path.encode(), READ, 0, byref(file)):
            return code
        buffer = ctypes.create_string_buffer(4096)
        count = self.api.spate_pread(file, buffer, len(buffer), 0)
        assert self.api.spate_close(file) == 0
        return count if count < 0 else buffer.raw[:count]

    def read_files(self, paths):
        files = (WholeFile * len(paths))(*(WholeFile(path.encode()) for path in paths))
        self.api.spate_read_files(self.handle, files, len(files), sizeof(WholeFile))
        outcomes = [file.result or ctypes.string_at(file.data, file.length) for file in files]
        for file in files:
            self.api.spate_free(file.data)
        return outcomes

    def list(self, path):
        directory, name, attributes = c_void_p(), c_char_p(), Attributes(sizeof(Attributes))
        if code := self.api.spate_opendir(self.handle, path.encode(), byref(directory)):
            return code
        entries = []
        while (code := self.api.spate_readdir(directory, byref(name), byref(attributes))) == 1:
            entries.append((name.value, attributes.values()))
        assert self.api.spate_closedir(directory) == 0
        return code or entries

    def rename(self, old, new):
        return self.api.spate_rename(self.handle, old.encode(), new.encode(), 0)

    def answers(self, path):
        return self.stat(path), self.stat(path, NO_FOLLOW), self.read(path), self.list(path)


def meta_requests(cluster):
    return cluster.status()["counters"]["meta_requests"]


def make_dataset(cluster, files, name="{}"):
    """Seals /data/set, and gives the paths of its files. Each holds its own path."""
    paths = [f"/data/set/{number % 3}/{name.format(number)}" for number in range(files)]
    for folder in range(3):
        (cluster.a / f"data/set/{folder}").mkdir(parents=True)
    for path in paths:
        (cluster.a / path[1:]).write_text(path)
    cluster.run("seal", "spate:///data/set")
    return paths


def make_random_tree(top, names, chance):
    owners = (0, 1000) if os.geteuid() == 0 else (os.geteuid(),)
    targets = [*names, ".", "..", "../..", "a/b", "../c/", "/data/set/a", "/outside", "missing"]
    folders, files = [top], []
    for _ in range(400):
        path = chance.choice(folders[:25]) / chance.choice(names)
        if os.path.lexists(path):
            continue
        kind = chance.choice(["folder"] * 3 + ["file", "symlink"] * 2 + ["link", "hole", "fifo"])
        if kind == "symlink":
            path.symlink_to(chance.choice(targets))
            continue
        if kind == "folder":
            path.mkdir()
            folders.append(path)
        elif kind == "fifo":
            os.mkfifo(path)
        elif kind == "link" and files:
            os.link(chance.choice(files), path)
        else:
            path.write_bytes(chance.randbytes(chance.randrange(100)))
            os.truncate(path, 1 << 30 if kind == "hole" else path.stat().st_size)
            files.append(path)
        if len(owners) > 1:
            os.chown(path, chance.choice(owners), chance.choice(owners))
            path.chmod(chance.choice([0o755] * 4 + [0o700, 0o750, 0o711, 0o744, 0o075]))
    return [str(path.relative_to(top)) for path in folders]


def connect_as(uid, key_file):
    before = os.geteuid()
    os.seteuid(uid)
    try:
        return Client(key_file)
    finally:
        os.seteuid(before)


def test_a_manifest_answers_as_the_servers_did(cluster, scratch):
    chance = random.Random(5)
    names = [*"abcde", "n" * 255]
    top = cluster.a / "data/set"
    top.mkdir(parents=True)
    (cluster.a / "outside").write_text("outside")
    (cluster.a / "alias").symlink_to("data/set")
    (top / "loop").symlink_to("loop")
    folders = make_random_tree(top, names, chance)
    steps = [*names, *names, ".", "..", "", "loop", "n" * 256]
    paths = ["/data/set", "/data/set/", "/alias", "/alias/", "/data/set/.."] + [
        "/".join([start, chance.choice(folders), *chance.choices(steps, k=chance.randrange(4))])
        for start in chance.choices(["/data/set", "/alias", "//data/./set"], k=500)
    ]
    key_file = scratch / "key"
    users = {os.geteuid(), os.geteuid() or 1000}

    def ask_everything():
        answers, before = {}, meta_requests(cluster)
        for uid in users:
            key_file.write_bytes((cluster.data / "key").read_bytes())
            key_file.chmod(0o600)
            os.chown(key_file, uid, -1)
            with connect_as(uid, key_file) as client:
                answers |= {(uid, path): client.answers(path) for path in paths}
        return answers, meta_requests(cluster) - before

    expected, unsealed_requests = ask_everything()
    cluster.run("seal", "spate:///data/set")
    answers, sealed_requests = ask_everything()
    for question, answer in answers.items():
        assert answer == expected[question], question
    # The rest are for paths that leave the tree.
    assert sealed_requests < unsealed_requests / 4
    refusals = {-part for answer in answers.values() for part in answer if isinstance(part, int)}
    assert refusals >= {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENXIO}
    assert errno.EACCES in refusals or len(users) == 1


def test_a_client_makes_five_requests_at_most_with_any_number_of_threads(cluster):
    paths = make_dataset(cluster, 150)
    for threads in (1, 32):
        before = meta_requests(cluster)
        with Client() as client, ThreadPoolExecutor(threads) as pool:
            assert list(pool.map(client.read, paths)) == [path.encode() for path in paths]
            assert client.stat("/data/set/0/missing") == -errno.ENOENT
            assert len(client.list("/data/set/1")) == 50
        assert meta_requests(cluster) - before <= 5


def test_whole_files_take_five_requests_at_most_and_then_none(cluster):
    paths = make_dataset(cluster, 300) * 20
    contents = [path.encode() for path in paths]
    before = meta_requests(cluster)
    with Client() as client:
        assert client.read_files(paths) == contents
        taken_up = meta_requests(cluster)
        assert taken_up - before <= 5
        assert client.read_files([*paths, "/data/set/missing"]) == [*contents, -errno.ENOENT]
        assert meta_requests(cluster) == taken_up


# Adds the seconds in a file to the wall clock and the uptime. Timers go by neither.
CLOCK_SHIFT = """
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const volatile int* shift_s;

__attribute__((constructor)) static void map_shift(void) {
  const int file = open(SHIFT_FILE, O_RDONLY);
  shift_s = mmap(NULL, sizeof *shift_s, PROT_READ, MAP_SHARED, file, 0);
  close(file);
}

int clock_gettime(clockid_t clock, struct timespec* time) {
  if (syscall(SYS_clock_gettime, clock, time) != 0) return -1;
  if (shift_s && (clock == CLOCK_REALTIME || clock == CLOCK_BOOTTIME)) time->tv_sec += *shift_s;
  return 0;
}
"""


def read_as_the_clocks_run(paths, shift_file, step_s):
    with Client() as client:
        for step, path in enumerate(paths):
            overwrite(shift_file, bytes(ctypes.c_int(step * step_s)))
            assert client.read(path) == path.encode()


def test_a_tree_that_is_held_for_hours_costs_a_request_each_half_hour(
    new_cluster, scratch, monkeypatch
):
    shift_file, library = scratch / "shift", scratch / "shift.so"
    shift_file.write_bytes(bytes(ctypes.c_int(0)))
    compiler = ["cc", "-shared", "-fPIC", f'-DSHIFT_FILE="{shift_file}"', "-o", library, "-xc", "-"]
    subprocess.run(compiler, input=CLOCK_SHIFT, text=True, check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    cluster = new_cluster().up()
    for name in ("SPATE_CLUSTER", "SPATE_KEY_FILE"):
        monkeypatch.setenv(name, cluster.environment[name])
    paths = make_dataset(cluster, 46)

    before = meta_requests(cluster)
    with multiprocessing.get_context("spawn").Pool(1) as reader:
        reader.apply(read_as_the_clocks_run, (paths, shift_file, 4 * 60))
    # Two take the tree up, and five renew its grant over three hours. A step that falls inside a
    # lease's renewal looks like an outage, and costs one more.
    assert 2 + 5 <= meta_requests(cluster) - before <= 12


def test_a_reader_follows_a_move_of_the_tree_and_an_unseal(cluster):
    path, other, *_ = make_dataset(cluster, 3)
    with Client() as client:
        assert client.read(path) == path.encode()
        assert client.read(other) == other.encode()
        (cluster.a / "data").rename(cluster.a / "moved")
        wait_until(lambda: client.stat(path) == -errno.ENOENT)

        for _ in range(2):
            assert client.read(path.replace("data", "moved")) == path.encode()
        assert client.rename("/moved", "/data") == 0
        assert client.stat(path.replace("data", "moved")) == -errno.ENOENT

        for _ in range(2):
            assert client.stat(path) == client.stat(path, NO_FOLLOW)
        cluster.run("unseal", "spate:///data/set")
        (cluster.a / path[1:]).write_text("new")
        (cluster.a / other[1:]).unlink()
        assert client.read(path) == b"new"
        assert client.read(other) == -errno.ENOENT


def test_the_servers_answer_while_a_manifest_is_out_of_reach(cluster, capfd):
    paths = make_dataset(cluster, 3)
    nodes = [node["pid"] for node in cluster.nodes()]
    for pid in nodes:
        os.kill(pid, signal.SIGSTOP)
    try:
        with Client(deadline_ms=4000) as client:
            assert all(stat.S_ISREG(client.stat(path)[3]) for path in paths)
    finally:
        for pid in nodes:
            os.kill(pid, signal.SIGCONT)
    assert capfd.readouterr().err.count("the meta servers will answer for a sealed tree") == 1


def shared_manifests():
    """The inode numbers of those that this process has mapped."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [line.split()[4] for line in lines if "spate-manifest" in line]


def shared_manifests_of_a_reader(paths):
    with Client() as client:
        assert [client.read(path) for path in paths] == [path.encode() for path in paths]
        return shared_manifests()


def test_processes_share_a_manifest(cluster):
    paths = make_dataset(cluster, 600, name="{}" + "x" * 250)[:3]
    with multiprocessing.get_context("fork").Pool(2) as workers, Client() as client:
        assert [client.read(path) for path in paths] == [path.encode() for path in paths]
        (memory,) = shared_manifests()
        assert workers.map(shared_manifests_of_a_reader, [paths] * 2) == [[memory]] * 2
    assert shared_manifests() == []

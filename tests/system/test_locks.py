"""flock and fcntl locks, within one mount and between two, and the leases that they hang on."""

import errno
import fcntl
import mmap
import multiprocessing
import os
import signal
import sqlite3
import struct
from contextlib import closing, contextmanager, suppress
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN
from pathlib import Path

import pytest

from cluster import end_process, wait_until

FORK = multiprocessing.get_context("fork")
FLOCK = struct.Struct("hhqqi4x")


def ofd_lock(file, operation):
    kind = {LOCK_SH: fcntl.F_RDLCK, LOCK_EX: fcntl.F_WRLCK, LOCK_UN: fcntl.F_UNLCK}
    command = fcntl.F_OFD_SETLK if operation & LOCK_NB else fcntl.F_OFD_SETLKW
    fcntl.fcntl(file, command, FLOCK.pack(kind[operation & ~LOCK_NB], 0, 0, 0, 0))


WAYS = (fcntl.flock, fcntl.lockf, ofd_lock)


def opened(path):
    return open(path, "r+b", buffering=0)


def is_free(path, lock, mode=LOCK_EX):
    with opened(path) as file:
        try:
            lock(file, mode | LOCK_NB)
        except BlockingIOError:
            return False
        lock(file, LOCK_UN)
        return True


def obstacle(file, start, length):
    """The kind, start, length and process of a lock that keeps another process from writing."""
    question = FLOCK.pack(fcntl.F_WRLCK, 0, start, length, 0)
    with FORK.Pool(1) as other:
        answer = other.apply(fcntl.fcntl, (file.fileno(), fcntl.F_GETLK, question))
    kind, _, *rest = FLOCK.unpack(answer)
    return None if kind == fcntl.F_UNLCK else (kind, *rest)


@contextmanager
def running(function, *arguments):
    process = FORK.Process(target=function, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join(60)


def succeeds(process):
    process.join(120)
    return process.exitcode == 0


def run_together(function, paths, *arguments):
    with FORK.Pool(len(paths)) as pool:
        calls = [(path, number, *arguments) for number, path in enumerate(paths)]
        pool.starmap_async(function, calls, chunksize=1).get(120)


@contextmanager
def holder(path, lock):
    def hold():
        with opened(path) as file:
            lock(file, LOCK_EX)
            held.set()
            signal.pause()

    held = FORK.Event()
    with running(hold) as process:
        assert held.wait(60)
        yield process


@contextmanager
def waiter(path, lock):
    """Has asked for the lock. It ends with 0 if it gets it, and with 7 on SIGUSR1."""

    def wait():
        signal.signal(signal.SIGUSR1, lambda *_: os._exit(7))
        with opened(path) as file:
            asking.set()
            lock(file, LOCK_EX)

    asking = FORK.Event()
    with running(wait) as process:
        assert asking.wait(60)
        wait_until_asleep(process)
        yield process


def wait_until_asleep(process):
    status = Path(f"/proc/{process.pid}/status")
    wait_until(lambda: "State:\tS" in status.read_text())


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def count_up(path, _, lock, rounds):
    with opened(path) as file:
        for _ in range(rounds):
            lock(file, LOCK_EX)
            count = int(os.pread(file.fileno(), 100, 0))
            os.pwrite(file.fileno(), b"%d" % (count + 1), 0)
            lock(file, LOCK_UN)


def count_up_in_memory(path, _, rounds):
    with opened(path) as file, mmap.mmap(file.fileno(), 1) as memory:
        for _ in range(rounds):
            fcntl.flock(file, LOCK_EX)
            memory[0] += 1
            fcntl.flock(file, LOCK_UN)


def append_lines(path, number, rounds):
    with open(path, "ab", buffering=0) as file:
        for line in range(rounds):
            fcntl.flock(file, LOCK_EX)
            file.write(b"%d %d\n" % (number, line))
            fcntl.flock(file, LOCK_UN)


def insert_rows(path, _, rounds):
    with closing(sqlite3.connect(path, timeout=100, isolation_level=None)) as database:
        for _ in range(rounds):
            database.execute("begin immediate")
            database.execute("insert into rows select count(*), randomblob(3000) from rows")
            database.execute("commit")


def test_eight_processes_on_two_mounts_count_exactly(a, b):
    for lock in WAYS:
        (a / "counter").write_text("0")
        run_together(count_up, [a / "counter", b / "counter"] * 4, lock, 8)
        assert (b / "counter").read_text() == "64", lock

    (a / "mapped").write_bytes(b"\0")
    run_together(count_up_in_memory, [a / "mapped", b / "mapped"] * 2, 10)
    assert (b / "mapped").read_bytes() == bytes([40])


def test_appends_under_a_lock_lose_nothing(a, b):
    (a / "log").touch()
    run_together(append_lines, [a / "log", b / "log"] * 2, 15)
    expected = [f"{number} {line}" for number in range(4) for line in range(15)]
    assert sorted((a / "log").read_text().splitlines(), key=lambda line: line[0]) == expected


def test_sqlite_writers_on_two_mounts(a, b):
    with closing(sqlite3.connect(a / "db")) as database:
        database.execute("create table rows (number primary key, padding)")
    run_together(insert_rows, [a / "db", b / "db"] * 2, 8)
    with closing(sqlite3.connect(b / "db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select count(*), max(number) from rows").fetchone() == (32, 31)


def test_a_wait_ends_with_a_signal_or_with_the_holder(a, b):
    (a / "file").touch()
    for lock in WAYS:
        for mount in (a, b):
            with holder(a / "file", lock) as first, waiter(mount / "file", lock) as patient:
                with waiter(mount / "file", lock) as impatient:
                    os.kill(impatient.pid, signal.SIGUSR1)
                    impatient.join(60)
                    assert impatient.exitcode == 7
                assert patient.is_alive()
                first.kill()
                assert succeeds(patient)
            wait_until(lambda lock=lock: is_free(b / "file", lock))


def test_a_busy_mount_lets_another_have_the_lock(a, b):
    (a / "file").write_text("0")
    with running(count_up, a / "file", 0, fcntl.flock, 10**9):
        wait_until(lambda: (b / "file").read_text() != "0")
        with running(count_up, b / "file", 0, fcntl.flock, 1) as other:
            assert succeeds(other)


def test_ranges_owners_and_closes_follow_the_manual(a, b):
    (a / "file").touch()
    with opened(a / "file") as file, opened(a / "file") as near, opened(b / "file") as far:
        fcntl.lockf(file, LOCK_EX, 30, 10)
        fcntl.lockf(file, LOCK_SH, 10, 20)
        fcntl.lockf(file, LOCK_EX, 0, 40)
        for asker, pid in ((near, os.getpid()), (far, 0)):
            assert obstacle(asker, 0, 10) is None
            assert obstacle(asker, 0, 15) == (fcntl.F_WRLCK, 10, 10, pid)
            assert obstacle(asker, 25, 1) == (fcntl.F_RDLCK, 20, 10, pid)
            assert obstacle(asker, 1 << 62, 1) == (fcntl.F_WRLCK, 30, 0, pid)
        assert is_free(b / "file", fcntl.flock)
        (a / "file").open("rb").close()
        assert obstacle(far, 0, 0) is None

        for lock in (fcntl.flock, ofd_lock):
            with opened(a / "file") as owner:
                lock(owner, LOCK_SH)
                os.close(os.dup(owner.fileno()))
                for mount in (a, b):
                    assert is_free(mount / "file", lock, LOCK_SH)
                    assert not is_free(mount / "file", lock)
            wait_until(lambda lock=lock: is_free(b / "file", lock))

        # A conversion that fails gives up the old lock, so the other can succeed.
        fcntl.flock(near, LOCK_SH)
        fcntl.flock(far, LOCK_SH)
        with pytest.raises(BlockingIOError):
            fcntl.flock(near, LOCK_EX | LOCK_NB)
        fcntl.flock(far, LOCK_EX | LOCK_NB)


def test_a_flock_that_ends_with_close_can_be_taken_at_once(a, b):
    (a / "file").touch()
    for mount in (a, a, b, b) * 60:
        with opened(mount / "file") as file:
            fcntl.flock(file, LOCK_EX | LOCK_NB)


def cross_locks(path, number, barrier, mode):
    with opened(path) as file:
        fcntl.lockf(file, LOCK_EX, 1, number)
        barrier.wait(60)
        try:
            fcntl.lockf(file, mode, 2, 0)
        except OSError as error:
            os._exit(error.errno)


def test_a_deadlock_within_a_mount_is_refused(a):
    (a / "file").touch()
    for mode in (LOCK_EX, LOCK_SH):
        barrier = FORK.Barrier(2)
        with (
            running(cross_locks, a / "file", 0, barrier, mode) as first,
            running(cross_locks, a / "file", 1, barrier, mode) as second,
        ):
            first.join(60)
            second.join(60)
            assert {first.exitcode, second.exitcode} == {0, errno.EDEADLK}, mode


def test_the_locks_of_a_killed_mount_are_freed(cluster, a):
    b = cluster.mount("b", "--lease", "3s")
    (a / "file").touch()
    with (
        holder(b / "file", fcntl.flock),
        holder(b / "file", fcntl.lockf),
        waiter(a / "file", fcntl.flock) as first,
        waiter(a / "file", fcntl.lockf) as second,
    ):
        assert first.is_alive() and second.is_alive()
        cluster.mounts[b].kill()
        assert succeeds(first) and succeeds(second)


def test_a_mount_stopped_past_its_lease_loses_its_locks_and_goes_on(cluster, a):
    b = cluster.mount("b", "--lease", "3s")
    (a / "file").write_text("old")
    assert os.listdir(b) == ["file"]
    descriptor = os.open(b / "file", os.O_RDWR)
    try:
        fcntl.flock(descriptor, LOCK_EX)
        assert os.pread(descriptor, 10, 0) == b"old"
        os.pwrite(descriptor, b"late", 0)
        with stopped(cluster.mounts[b].pid), opened(a / "file") as file:
            fcntl.flock(file, LOCK_EX)
            file.write(b"newer")
            (a / "made meanwhile").touch()
        for call in (
            lambda: os.pread(descriptor, 10, 0),
            lambda: os.pwrite(descriptor, b"later", 0),
            lambda: os.fsync(descriptor),
            lambda: fcntl.flock(descriptor, LOCK_EX),
        ):
            with pytest.raises(OSError, match=os.strerror(errno.EIO)):
                call()

        assert sorted(os.listdir(b)) == ["file", "made meanwhile"]
        with opened(b / "file") as file:
            fcntl.flock(file, LOCK_EX)
            assert file.read() == b"newer"
            file.write(b" still")
    finally:
        with suppress(OSError):
            os.close(descriptor)
    assert cluster.read("file") == b"newer still"


def test_a_lock_outlives_a_restart_of_meta(cluster, a):
    def hold_and_write():
        with opened(b / "file") as file:
            fcntl.lockf(file, LOCK_EX)
            held.set()
            assert restarted.wait(120)
            file.write(b"kept")

    b = cluster.mount("b", "--lease", "3s")
    (a / "file").touch()
    held, restarted = FORK.Event(), FORK.Event()
    with running(hold_and_write) as process:
        assert held.wait(60)
        end_process(cluster.nodes("meta")[0]["pid"])
        cluster.up()
        assert not is_free(a / "file", fcntl.lockf)
        restarted.set()
        assert succeeds(process)
    assert is_free(a / "file", fcntl.lockf)
    assert (a / "file").read_text() == "kept"

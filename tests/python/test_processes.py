"""Forks, Ctrl-C, outages and exits."""

import contextlib
import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest

import spatefs
from cluster import MIB, noise, wait_until

FORK = multiprocessing.get_context("fork")


def sockets():
    found = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.add(os.readlink(descriptor))
    return {name for name in found if name.startswith("socket:")}


def threads():
    return len(os.listdir("/proc/self/task"))


def test_forked_workers_use_inherited_and_new_clients_and_one_may_die(shared_client, folder):
    data = noise(2 * MIB)
    shared_client.write_bytes(f"{folder.url}/data", data)
    sockets_before, threads_before = sockets(), threads()
    client = spatefs.Client()
    file = client.open(f"{folder.url}/data", "rb", 0)
    assert file.read_at(0) == data and file._try_lock()
    parents_sockets = sockets() - sockets_before
    started = FORK.Semaphore(0)

    def work(number):
        assert not sockets() & parents_sockets
        with spatefs.Client() as new:
            started.release()
            while number == 0:
                client.read_bytes(f"{folder.url}/data")
            for each in (client, new):
                assert each.read_bytes(f"{folder.url}/data") == data
            assert file.read_at(number) == data[number:]
            client.write_bytes(f"{folder.url}/{number}", noise(MIB, number))
        file.close()
        client.close()

    workers = [FORK.Process(target=work, args=[number]) for number in range(4)]
    for worker in workers:
        worker.start()
    assert all(started.acquire(timeout=60) for _ in workers)
    workers[0].kill()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [-signal.SIGKILL, 0, 0, 0]

    assert file.read_at(0) == data
    for number in (1, 2, 3):
        assert client.read_bytes(f"{folder.url}/{number}") == noise(MIB, number)
    with shared_client.open(f"{folder.url}/data", "rb", 0) as rival:
        assert not rival._try_lock()
    file.close()
    client.close()
    assert not sockets() & parents_sockets
    wait_until(lambda: threads() <= threads_before + 1)  # The one that the main thread's calls use.


def test_a_child_keeps_a_file_that_has_lost_its_name(shared_client, folder):
    with shared_client.open(f"{folder.url}/f", "w+b", 0) as file:
        shared_client.unlink(f"{folder.url}/f")
        child = FORK.Process(target=file.write_at, args=[0, b"from the child"])
        child.start()
        child.join()
        assert child.exitcode == 0
        wait_until(lambda: file.read_at(0) == b"from the child")


def test_a_child_keeps_a_file_whose_client_is_closed(shared_cluster, folder):
    with spatefs.Client() as client:
        file = client.open(f"{folder.url}/f", "wb", 0)
    with file:
        child = FORK.Process(target=file.write_at, args=[0, b"from the child"])
        child.start()
        child.join()
    assert (folder.mounted / "f").read_bytes() == b"from the child"


def test_forking_is_safe_while_other_threads_are_in_calls(shared_client, folder):
    path, data = f"{folder.url}/f", noise(100_000)
    shared_client.write_bytes(path, data)
    stop, wrong = threading.Event(), []

    def read(client):
        assert client.read_bytes(path) == data

    def keep_busy(make_client):
        try:
            while not stop.is_set():
                read(make_client())
        except Exception as error:
            wrong.append(error)

    makers = (lambda: shared_client, spatefs.Client)
    busy = [threading.Thread(target=keep_busy, args=[maker]) for maker in makers]
    for thread in busy:
        thread.start()
    try:
        for _ in range(30):
            child = FORK.Process(target=read, args=[shared_client], daemon=True)
            child.start()
            child.join(60)
            assert child.exitcode == 0
    finally:
        stop.set()
        for thread in busy:
            thread.join()
    assert not wrong


@contextlib.contextmanager
def stalled(cluster):
    pids = [node["pid"] for node in cluster.status()["nodes"]]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def program(code):
    """It has a file /f open, and goes on to `code` once it is told to."""
    start = """
        import gc, signal, spatefs, sys, threading, time, weakref
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = spatefs.Client(deadline=3600)
        file = client.open("spate:///f", "r+b")
        file.raw.read_at(0)
        file.raw._try_lock()
        print(flush=True)
        input()

        def interrupt_soon():
            def interrupt():
                while not armed:
                    time.sleep(0.1)
                signal.raise_signal(signal.SIGINT)

            sys.setswitchinterval(1000)  # The other thread runs only while this one waits.
            armed = False
            threading.Thread(target=interrupt).start()
            armed = True
    """
    command = [sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(code)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "\n", process.stderr.read()
            yield process
        finally:
            process.kill()


def test_ctrl_c_ends_any_call_and_the_process_during_an_outage(cluster, client):
    client.write_bytes("/f", noise(MIB))
    code = f"""
        threading.Thread(target=client.stat, args=["/"], daemon=True).start()
        for call in (
            spatefs.Client,
            lambda: client.stat({str(cluster.a / "f")!r}),
            lambda: client.mkdir("/d"),
            lambda: client.read_bytes("/f"),
            lambda: file.read(10),
        ):
            try:
                interrupt_soon()
                call()
            except KeyboardInterrupt:
                print("interrupted")
        with file:
            file.write(b"late")
            interrupt_soon()
            file.flush()
    """
    with program(code) as process, stalled(cluster):
        output, errors = process.communicate("\n", timeout=60)
    assert output == "interrupted\n" * 5
    assert errors.endswith("KeyboardInterrupt\n")
    assert process.returncode == -signal.SIGINT


@pytest.mark.parametrize("code", ["weakref.finalize(client, file.close)", "pass"])
def test_a_lock_does_not_hold_up_an_exit_during_an_outage(cluster, client, code):
    client.write_bytes("/f", b"x")
    with program(code) as process, stalled(cluster):
        assert process.communicate("\n", timeout=20) == ("", "")


def test_an_interrupted_read_keeps_its_memory_until_it_has_landed(cluster, client):
    client.write_bytes("/f", noise(MIB))
    code = """
        class Memory(bytearray):
            pass

        memory = Memory(1 << 20)
        alive = weakref.ref(memory)
        try:
            interrupt_soon()
            file.raw.read_batch([(0, len(memory))], into=[memory])
        except KeyboardInterrupt:
            del memory
        gc.collect()
        print(alive() is not None, flush=True)
        while alive() is not None:
            client.stat("/")
    """
    with program(code) as process:
        with stalled(cluster):
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "True\n"
        assert process.wait(60) == 0


def test_a_process_exits_cleanly_with_daemon_threads_at_work(client):
    client.write_bytes("/f", noise(1000))
    code = """
        def work(make_client):
            while True:
                make_client().read_bytes("/f")
                working.release()

        working = threading.Semaphore(0)
        for maker in [lambda: client, spatefs.Client] * 2:
            threading.Thread(target=work, args=[maker], daemon=True).start()
        for _ in range(50):
            working.acquire()
    """
    with program(code) as process:
        assert process.communicate("\n", timeout=60) == ("", "")
    assert process.returncode == 0


def test_a_call_gives_eio_at_its_deadline_and_later_ones_work(cluster, client):
    client.write_bytes("/f", b"still here")
    with spatefs.Client(deadline=1) as hasty:
        with stalled(cluster), pytest.raises(OSError) as caught:
            hasty.read_bytes("/f")
        assert (caught.value.errno, caught.value.filename) == (errno.EIO, "/f")
        cluster.wait_until_healthy()
        assert hasty.read_bytes("/f") == b"still here"

"""Registered memory and forks, with libfabric's tcp provider in place of a device.

Each runs in a new interpreter, since the children of one that has used RDMA never can.
"""

import errno
import gc
import pickle
import subprocess
import sys
import textwrap
import weakref

import numpy
import pytest

import spatefs
from cluster import MIB, SOFTWARE_RDMA, wait_until

PRELUDE = """
import multiprocessing, os, sys, numpy, spatefs
from random import Random
data = Random(0).randbytes(4 << 20)
client = spatefs.Client(transport="rdma", rdma_devices=["lo"])
FORK = multiprocessing.get_context("fork")
"""


@pytest.fixture
def rdma(new_cluster):
    cluster = new_cluster()
    cluster.environment |= SOFTWARE_RDMA
    return cluster.up("--nodes", "1")


def run(cluster, script):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, env=cluster.environment, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()


def test_files_and_caches_use_a_registered_array_in_place(rdma):
    script = """
    memory = numpy.frombuffer(data + bytes(2 * len(data)), numpy.uint8).reshape(3, -1).copy()
    client.register_memory(memory)
    client.write_bytes("/file", memory[0])
    with client.open("/file", "rb", 0) as file:
        assert file.readinto(memory[1]) == len(data)
    cache = spatefs.KVCache("pages", client=client)
    assert cache.put_many({b"key": memory[1]}) == [True]
    assert cache.get_many([b"key"], [memory[2]]) == [len(data)]
    assert memory.tobytes() == 3 * data
    client.unregister_memory(memory)
    assert client.read_bytes("/file") == data
    """
    assert run(rdma, script) == ""
    wait_until(lambda: rdma.total("rdma_write_bytes") >= 12 * MIB)
    assert 16 * MIB <= rdma.total("rdma_zero_copy_bytes") < 17 * MIB


def test_a_worker_forked_before_any_data_has_rdma_and_one_forked_later_has_tcp(rdma):
    (rdma.a / "file").write_bytes(bytes(4 * MIB))
    script = """
    def read(expected, forever=False):
        assert client.read_bytes("/file") == expected
        if forever:
            started.release()
            while True:
                client.read_bytes("/small")

    def fork(*arguments):
        worker = FORK.Process(target=read, args=arguments)
        worker.start()
        return worker

    early = fork(bytes(len(data)))
    early.join()
    memory = bytearray(data)
    client.register_memory(memory)
    client.write_bytes("/file", memory)
    client.write_bytes("/small", b"")
    started = FORK.Semaphore(0)
    late, doomed = fork(data), fork(data, True)
    started.acquire()
    doomed.kill()
    late.join()
    assert (early.exitcode, late.exitcode) == (0, 0)
    memory[:] = bytes(len(data))
    with client.open("/file", "rb", 0) as file:
        file.readinto(memory)
    assert memory == data
    """
    assert run(rdma, script).count("forked from one that uses RDMA") == 2
    wait_until(lambda: rdma.total("rdma_write_bytes") == rdma.total("tcp_bytes") == 8 * MIB)


def test_a_node_lets_go_of_a_killed_client_whose_child_lives_on(rdma):
    script = """
    client.write_bytes("/file", data)
    if os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
    os.kill(os.getpid(), 9)
    """
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    with subprocess.Popen(command, env=rdma.environment, stdin=subprocess.PIPE) as parent:
        assert parent.wait(60) == -9
        wait_until(lambda: rdma.total("rdma_read_bytes") == 4 * MIB)
        wait_until(lambda: rdma.total("rdma_connections") == 0)


def test_a_client_keeps_what_is_registered_until_it_is_unregistered_or_closed(shared_cluster):
    client = spatefs.Client(transport="tcp")
    first, second = numpy.zeros(MIB), numpy.zeros(MIB)
    watched = [weakref.ref(first), weakref.ref(second)]
    client.register_memory(first)
    client.register_memory(second)
    with pytest.raises(FileExistsError):
        client.register_memory(first[1:])
    with pytest.raises(ValueError, match="read-only"):
        client.register_memory(b"bytes")
    with pytest.raises(OSError) as raised:
        client.unregister_memory(first[1:])
    assert raised.value.errno == errno.ENOENT
    client.unregister_memory(first)
    del first, second, raised
    gc.collect()
    assert [each() is None for each in watched] == [True, False]
    assert pickle.loads(pickle.dumps(client))._link.settings.transport == "tcp"
    client.close()
    assert watched[1]() is None
    with pytest.raises(ValueError, match="'auto', 'tcp', 'tls' or 'rdma'"):
        spatefs.Client(transport="roce")

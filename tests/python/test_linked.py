"""Linked data through the native client, with a cache."""

import multiprocessing

import spatefs
from cluster import MIB, noise, wait_until

OBJECTS = {f"{n}": noise(size, n) for n, size in enumerate([1, 70_000, 9 * MIB + 1])}


def read_each(client):
    assert {name: client.read_bytes(f"/data/{name}") for name in OBJECTS} == OBJECTS


def test_forked_workers_share_their_parents_cache(linked, scratch, monkeypatch):
    linked.link(OBJECTS)
    monkeypatch.setenv("SPATE_CACHE_DIR", str(scratch / "cache"))
    monkeypatch.setenv("SPATE_CACHE_GROUP", "job")
    with spatefs.Client() as client:
        read_each(client)
        linked.tier("--release")
        linked.refuse_all()
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=read_each, args=(client,)) for _ in range(3)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        assert [worker.exitcode for worker in workers] == [0, 0, 0]
        read_each(client)


def test_an_open_file_that_is_cached_sees_another_clients_write(linked, scratch, monkeypatch):
    linked.link({"file": b"old bytes"})
    monkeypatch.setenv("SPATE_CACHE_DIR", str(scratch / "cache"))
    with spatefs.Client() as client, client.open("/data/file", "rb", buffering=0) as file:

        def start():
            file.seek(0)
            return file.read(3)

        assert start() == b"old"
        with open(linked.folder / "file", "r+b") as writer:
            writer.write(b"new")
        wait_until(lambda: start() == b"new", 10)

"""Several meta servers on a shared store, and their failures."""

import fcntl
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import pytest

from cluster import KIB, end_process, noise, wait_until
from comparison.databases import PASSWORD
from comparison.load import Load, Worker


@pytest.fixture
def trio(new_cluster, new_store, engine):
    return new_cluster().up("--store", new_store(engine), "--metas", "3")


def metas_up(cluster):
    return [meta for meta in cluster.nodes("meta") if meta["state"] == "up"]


def manager_of(cluster):
    return next(meta for meta in wait_until(lambda: metas_up(cluster)) if meta["manager"])


def wait_until_gone(cluster, meta):
    """Status must answer all the while, even if it first asks the server that has failed."""
    wait_until(lambda: meta["pid"] not in [other["pid"] for other in metas_up(cluster)])


def total(cluster, counter):
    return sum(meta["counters"][counter] for meta in cluster.nodes("meta"))


def logs_of(cluster):
    return "".join(log.read_text() for log in cluster.data.glob("logs/*.log"))


def changing_names(folder):
    """Each of these fails if it is applied twice, or not at all."""
    folder.mkdir()
    numbers = count()

    def change_names():
        made = folder / str(next(numbers))
        made.mkdir()
        (made / "file").touch(exist_ok=False)
        (made / "file").rename(made / "moved")
        (made / "moved").unlink()
        made.rmdir()

    return Worker(change_names)


def test_clients_that_know_one_server_spread_over_all_and_outlive_it(trio):
    first = trio.nodes("meta")[0]
    trio.environment["SPATE_CLUSTER"] = first["address"]
    trio.run("bench", "metadata", "--files", "600", "--clients", "60", "--jobs", "1")
    wait_until(lambda: all(meta["counters"]["meta_requests"] > 100 for meta in trio.nodes("meta")))

    b = trio.mount("b")
    end_process(first["pid"])
    (b / "file").write_text("written")
    assert (trio.a / "file").read_text() == "written"


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_each_server_fails_under_load_and_no_application_notices(trio, fault):
    a, b = trio.a, trio.mount("b", "--lease", "15s")
    (a / "locked").write_text("")
    (a / "nameless").write_bytes(noise(64 * KIB))
    workers = [changing_names(a / "names-a"), changing_names(b / "names-b")]
    with Load(a) as load, open(b / "locked") as locked, open(b / "nameless", "rb") as nameless:
        load.workers += workers
        fcntl.flock(locked, fcntl.LOCK_EX)
        (a / "nameless").unlink()
        managers_hit = 0
        for number in range(3):
            victim = trio.nodes("meta")[number]
            managers_hit += victim["manager"]
            os.kill(victim["pid"], fault)
            wait_until_gone(trio, victim)
            load.advance()
            with suppress(ProcessLookupError):
                os.kill(victim["pid"], signal.SIGCONT)
            trio.up()
            wait_until(lambda: len(metas_up(trio)) == 3)
        assert managers_hit > 0
        assert trio.in_background(is_locked, a / "locked").get(60)
        assert nameless.read() == noise(64 * KIB)
    assert [meta["manager"] for meta in trio.nodes("meta")].count(True) == 1
    assert "lost a replica" not in logs_of(trio)
    trio.check_replicas()


def is_locked(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_a_manager_that_wakes_after_its_successor_has_changed_the_chains_changes_nothing(trio):
    old = manager_of(trio)
    with Load(trio.a) as load:
        os.kill(old["pid"], signal.SIGSTOP)
        wait_until_gone(trio, old)
        end_process(trio.nodes()[0]["pid"])
        load.advance()
        os.kill(old["pid"], signal.SIGCONT)
        wait_until(lambda: "no longer the manager" in logs_of(trio))
        load.advance()
    trio.environment["SPATE_CLUSTER"] = old["address"]
    assert manager_of(trio)["pid"] != old["pid"]
    assert trio.status()["recovery"]["degraded_chains"] > 0
    trio.up().check_replicas()


def test_a_crash_of_postgresql_only_makes_applications_wait(new_cluster, new_store, postgres):
    cluster = new_cluster().up("--store", new_store("postgresql"), "--metas", "3")
    names = changing_names(cluster.a / "names")
    with Load(cluster.a) as load:
        load.workers.append(names)
        load.advance()
        postgres.stop()
        try:
            wait_until(lambda: cluster.run("status", check=False).returncode != 0)
        finally:
            postgres.start()
        load.advance()
    assert "lost a replica" not in logs_of(cluster)
    cluster.check_replicas()


def extend(path, rank, ranks):
    for record in range(rank, 30 * ranks, ranks):
        with open(os.open(path, os.O_WRONLY | os.O_CREAT), "wb", buffering=0) as file:
            os.pwrite(file.fileno(), noise(KIB, record), record * KIB)


def test_many_clients_create_in_one_directory_and_extend_one_file(trio):
    before = total(trio, "store_retries")
    trio.run("bench", "metadata", "--files", "1000", "--clients", "24", "--jobs", "2")
    assert total(trio, "store_retries") - before < 100

    mounts = [trio.mount(f"m{number}") for number in range(9)]
    requests, retries = total(trio, "meta_requests"), total(trio, "store_retries")
    with ProcessPoolExecutor(9, get_context("fork")) as pool:
        list(pool.map(extend, [mount / "file" for mount in mounts], range(9), [9] * 9))
    assert trio.read("file") == b"".join(noise(KIB, record) for record in range(270))
    assert total(trio, "store_retries") - retries < total(trio, "meta_requests") - requests


def test_a_server_with_another_key_or_other_replicas_is_turned_away(trio, scratch):
    environment = Path(f"/proc/{manager_of(trio)['pid']}/environ").read_text().split("\0")
    store = next(entry for entry in environment if entry.startswith("SPATE_STORE="))
    meta = ["meta", "--store", store.partition("=")[2], "--listen", "127.0.0.1:0"]
    assert "--replicas 3" in trio.error_of(*meta, "--replicas", "2")
    assert "is missing" in trio.error_of(*meta, "--key-file", scratch / "key")
    (scratch / "key").write_text("not the key of this cluster")
    assert "wrong cluster key" in trio.error_of(*meta, "--key-file", scratch / "key")
    assert len(trio.nodes("meta")) == 3


def test_the_password_shows_nowhere(new_cluster, new_store, postgres):
    cluster = new_cluster().up("--store", new_store("postgresql"), "--metas", "2")
    assert cluster.status()["store"] == f"postgresql://spate@127.0.0.1:{postgres.port}/postgres"
    wrong = postgres.url(PASSWORD + "!")
    refusal = cluster.error_of("meta", "--store", wrong, "--listen", "127.0.0.1:0")
    assert "password authentication failed" in refusal
    shown = [refusal, cluster.run("status").stdout.decode(), logs_of(cluster)]
    shown += [Path(f"/proc/{pid}/cmdline").read_text() for pid in cluster.pids()]
    assert "sesame" in PASSWORD
    assert "sesame" not in "".join(shown)


def test_stores_that_cannot_be_used_are_refused_by_their_cause(new_cluster, scratch):
    cluster = new_cluster()
    up = ["up", cluster.a, "--data", cluster.data, "--detach"]
    assert "shared store" in cluster.error_of(*up, "--metas", "2", status=2)
    assert "Connection refused" in cluster.error_of(*up, "--store", "postgresql://127.0.0.1:1/x")
    assert "cluster file" in cluster.error_of(*up, "--store", f"fdb:{scratch}/absent")
    (scratch / "fdb.cluster").write_text("a:b@127.0.0.1:1\n")
    for library, cause in [(scratch / "absent.so", "cannot load"), ("libm.so.6", "it lacks")]:
        cluster.environment["SPATE_FDB_LIBRARY"] = str(library)
        assert cause in cluster.error_of(*up, "--store", f"fdb:{scratch}/fdb.cluster")
    assert "--store" in cluster.error_of("meta", "--listen", "127.0.0.1:0", status=2)
    assert cluster.up().status()["healthy"]

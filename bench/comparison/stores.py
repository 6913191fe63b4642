"""The rates of metadata operations on each engine, and what a load notices of failovers."""

import json
import os
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from comparison.databases import FoundationDB, Postgres
from comparison.failures import FAULTS, settled_nodes
from comparison.host import progress, run
from comparison.load import Load
from comparison.report import table
from comparison.systems import Spate

ROUNDS = 3
CLIENTS, JOBS = 12, 8
TRIAL_FILES = 1000
CREATING_S = 3
DOWNTIME_S = 5


@contextmanager
def cluster_on(first: Spate, store: str, metas: int) -> Iterator[Spate]:
    folder = first.state.parent / "on-another-store"
    folder.mkdir()
    cluster = Spate(folder, first.spate)
    cluster.flags = [f"--metas={metas}", *([f"--store={store}"] if store else [])]
    cluster.start()
    yield cluster
    run(cluster.spate, "down", "--data", cluster.state)
    shutil.rmtree(folder)


def phases_of(cluster: Spate, files: int) -> Any:
    flags = [f"--files={files}", f"--clients={CLIENTS}", f"--jobs={JOBS}", "--json"]
    return json.loads(run(cluster.spate, "bench", "metadata", *flags))["phases"]


def rates_of(cluster: Spate, scale: float) -> dict[str, float]:
    """The engines differ too much for one number of files to suit them all."""
    trial_rate = phases_of(cluster, TRIAL_FILES)["create"]["operations_per_s"]
    files = max(CLIENTS * JOBS, round(trial_rate * CREATING_S * scale))
    runs = [phases_of(cluster, files) for _ in range(ROUNDS)]
    return {phase: median(each[phase]["operations_per_s"] for each in runs) for phase in runs[0]}


def metas_of(cluster: Spate) -> list[Any]:
    nodes = json.loads(run(cluster.spate, "status", "--json"))["nodes"]
    return [node for node in nodes if node["role"] == "meta"]


def pause_without(cluster: Spate, pid: int, fault: signal.Signals) -> float:
    with Load(cluster.mount) as load:
        load.advance()
        os.kill(pid, fault)
        # A load that does not use the server notices only once the leases have run out.
        load.wait_until(
            lambda: pid not in [m["pid"] for m in metas_of(cluster) if m["state"] == "up"]
        )
        load.advance()
        if fault == signal.SIGSTOP:
            os.kill(pid, signal.SIGCONT)
        cluster.up(3)
        load.advance()
    return load.longest_pause_s


def pause_past_downtime(cluster: Spate, database: Postgres | FoundationDB) -> float:
    with Load(cluster.mount) as load:
        load.advance()
        stopped_at = time.monotonic()
        database.stop()
        time.sleep(DOWNTIME_S)
        database.start()
        downtime_s = time.monotonic() - stopped_at
        load.advance()
    return max(0.0, load.longest_pause_s - downtime_s)


def pauses_of(cluster: Spate, database: Postgres | FoundationDB) -> dict[str, float]:
    """The longest of three for each kind of failure."""
    pauses: dict[str, float] = {}
    for name, fault in FAULTS.items():
        for is_manager, role in ((True, "the manager"), (False, "another meta server")):
            each = []
            for turn in range(3):
                settled_nodes(cluster)
                victims = [meta for meta in metas_of(cluster) if meta["manager"] == is_manager]
                each.append(pause_without(cluster, victims[turn % len(victims)]["pid"], fault))
            pauses[f"{name} of {role}"] = max(each)
            progress(f"{name} of {role}: {', '.join(f'{pause:.1f}' for pause in each)} s")
    pauses["A crash of the database, less its downtime"] = pause_past_downtime(cluster, database)
    return pauses


def measure(first: Spate, scale: float) -> dict[str, Any]:
    run(first.spate, "down", "--data", first.state)
    with cluster_on(first, "", 1) as cluster:
        rates = {"Embedded, 1": rates_of(cluster, scale)}
    pauses = {}
    for title, database in databases_in(first.state.parent):
        with database:
            for metas in (1, 3):
                progress(f"{title}, with {metas} of the meta servers")
                with cluster_on(first, database.new_store(f"metas_{metas}"), metas) as cluster:
                    rates[f"{title}, {metas}"] = row = rates_of(cluster, scale)
                    progress(", ".join(f"{phase} {rate:,.0f}/s" for phase, rate in row.items()))
            with cluster_on(first, database.new_store("failures"), 3) as cluster:
                pauses[title] = pauses_of(cluster, database)
    first.start()
    return {"rates": rates, "pauses": pauses}


def databases_in(folder: Path) -> Iterator[tuple[str, Postgres | FoundationDB]]:
    folder.chmod(0o755)  # PostgreSQL runs as another user.
    yield "PostgreSQL", Postgres(folder)
    if all(map(shutil.which, FoundationDB.programs)):
        yield "FoundationDB", FoundationDB(folder)
    else:
        progress("fdbserver and fdbcli are not on the PATH, so FoundationDB is left out")


def tables(result: dict[str, Any]) -> str:
    rates, pauses = result["rates"], result["pauses"]
    phases = list(next(iter(rates.values())))
    rate_rows = [[name, *(f"{row[p]:,.0f}" for p in phases)] for name, row in rates.items()]
    events = list(next(iter(pauses.values())))
    pause_rows = [[event, *(f"{each[event]:.1f}" for each in pauses.values())] for event in events]
    return "\n\n".join(
        [
            table(["Engine, meta servers", *(phase.title() for phase in phases)], rate_rows),
            table(["Longest pause, s", *pauses], pause_rows),
        ]
    )

"""The comparisons that can be asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from comparison import (
    buckets,
    checkpoints,
    failures,
    first_token,
    herd,
    kvcache,
    links,
    listing,
    native,
    protection,
    report,
    sorting,
    stores,
    training,
    workloads,
)

Figures = dict[str, Any]


@dataclass(frozen=True)
class Kind:
    purpose: str
    # Takes a started system and the scale. Without `has_peers`, the system is SpateFS.
    measure: Callable[[Any, float], Figures]
    # Takes the figures of each system, by its name.
    tables: Callable[[dict[str, Figures]], str]
    has_peers: bool = False
    tools: tuple[str, ...] = ()
    # Takes the same, and gives SVG.
    chart: Callable[[dict[str, Figures]], str] | None = None


def with_memory(tables: str, systems: dict[str, Figures]) -> str:
    return f"{tables}\n\n{report.memory_table(systems)}"


KINDS = {
    "peers": Kind(
        "the mount beside other file systems",
        lambda system, scale: {
            "rates": workloads.measure(type(system).__name__.lower(), system.mount, scale)
        },
        lambda systems: with_memory(report.peers_table(systems), systems),
        has_peers=True,
        tools=("fio",),
    ),
    "native": Kind(
        "the C API beside the bare disk",
        lambda system, scale: {"rates": native.measure(system.spate, system.state.parent, scale)},
        lambda systems: with_memory(report.native_table(systems["spate"]["rates"]), systems),
        tools=("fio",),
    ),
    "protection": Kind(
        "TLS and tokens beside plain TCP and the key",
        protection.measure,
        lambda systems: protection.tables(systems["spate"]),
    ),
    "links": Kind(
        "reads from 3 to 12 nodes, over slow links",
        links.measure,
        lambda systems: links.tables(systems["spate"]),
        tools=("iperf3", "mpirun", "tc"),
        chart=lambda systems: links.chart(systems["spate"]),
    ),
    "sort": Kind(
        "GraySort beside copying, and beside GNU sort on other file systems",
        lambda system, scale: {"sorts": sorting.measure(system, scale)},
        sorting.tables,
        has_peers=True,
        tools=("time",),
    ),
    "failures": Kind(
        "pauses while nodes fail and join",
        failures.measure,
        lambda systems: with_memory(report.failures_tables(systems["spate"]), systems),
    ),
    "stores": Kind(
        "metadata rates on each engine, and pauses while meta servers fail",
        stores.measure,
        lambda systems: stores.tables(systems["spate"]),
    ),
    "listing": Kind(
        "huge directories",
        lambda system, scale: {"directories": listing.measure(system, scale)},
        lambda systems: report.listing_table(systems["spate"]["directories"]),
        tools=("time",),
    ),
    "herd": Kind(
        "thousands of clients",
        lambda system, scale: {"runs": herd.measure_clients(system, scale)},
        lambda systems: with_memory(herd.clients_table(systems["spate"]["runs"]), systems),
    ),
    "seals": Kind(
        "sealing huge datasets",
        lambda system, scale: {"seals": herd.measure_seals(system, scale)},
        lambda systems: herd.seals_table(systems["spate"]["seals"]),
    ),
    "training": Kind(
        "a DataLoader beside other file systems",
        lambda system, scale: {"training": training.measure(system, scale)},
        training.tables,
        has_peers=True,
    ),
    "buckets": Kind(
        "linking a bucket, training on it, and a cache group",
        buckets.measure,
        lambda systems: buckets.tables(systems["spate"]),
        tools=("curl", "time"),
    ),
    "checkpoints": Kind(
        "saving and loading beside other file systems",
        lambda system, scale: {"checkpoints": checkpoints.measure(system, scale)},
        checkpoints.tables,
        has_peers=True,
    ),
    "kvcache": Kind(
        "the KV cache beside the bare disk and Redis",
        lambda system, scale: {"kvcache": kvcache.measure(system, scale)},
        lambda systems: with_memory(kvcache.tables(systems["spate"]["kvcache"]), systems),
        tools=("fio", "redis-server", "redis-benchmark", "redis-cli"),
    ),
    "first-token": Kind(
        "a language model's first token, with and without the KV cache",
        lambda system, scale: {"first_token": first_token.measure(system, scale)},
        first_token.tables,
    ),
}

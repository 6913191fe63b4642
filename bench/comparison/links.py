"""Reads from more and more storage nodes, each behind a slow link of its own.

The links are slow enough that they, and not this one machine, are the limit. A node is a network
namespace, joined by a bridge to the meta server and the clients.
"""

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from comparison.host import MIB, BenchError, drop_caches, keep_trying, progress, run
from comparison.report import table
from comparison.systems import Spate

LINK_BITS_PER_S = 400_000_000
NODE_COUNTS = (3, 6, 9, 12)
RANKS = 4
BACKGROUND_BYTES_PER_S = 4 * MIB  # Of each rank.
HUB = "192.0.2.100"
MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(RANKS))


def megabits(bytes_per_s: float) -> float:
    return bytes_per_s * 8 / 1e6


class Host:
    def __init__(self, number: int) -> None:
        self.name = f"node{number}"
        self.address = f"192.0.2.{number}"
        self.enter = ("ip", "netns", "exec", self.name)
        run("ip", "netns", "add", self.name)
        peer = ("peer", "name", "eth0", "netns", self.name)
        run("ip", "link", "add", "name", self.name, "type", "veth", *peer)
        run("ip", "link", "set", self.name, "master", "switch", "up")
        run(*self.enter, "ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        run(*self.enter, "ip", "link", "set", "eth0", "up")
        run(*self.enter, "ip", "link", "set", "lo", "up")

    @contextlib.contextmanager
    def limited(self) -> Iterator[None]:
        """In both directions."""
        bucket = ("tbf", "rate", f"{LINK_BITS_PER_S}bit", "burst", "512k", "latency", "50ms")
        ends = [(("tc",), self.name), ((*self.enter, "tc"), "eth0")]
        for tc, device in ends:
            run(*tc, "qdisc", "add", "dev", device, "root", *bucket)
        yield
        for tc, device in ends:
            run(*tc, "qdisc", "delete", "dev", device, "root")


@contextlib.contextmanager
def running(*command: str | Path) -> Iterator[None]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as process:
        try:
            yield
        finally:
            process.kill()


def bare_link(host: Host, seconds: int) -> float:
    """What one TCP stream gets from the host, in bytes a second."""
    with host.limited(), running(*host.enter, "iperf3", "--server", "--bind", host.address):
        keep_trying(lambda: run("iperf3", "--client", host.address, "--bytes", "1K"))
        flags = ("--reverse", "--json", "--time", str(seconds))
        result = json.loads(run("iperf3", "--client", host.address, *flags))
    return float(result["end"]["sum_received"]["bits_per_second"]) / 8


@contextlib.contextmanager
def cluster_on(hosts: list[Host], spate: Path, folder: Path) -> Iterator[None]:
    def check_health() -> None:
        if not json.loads(run(spate, "status", "--json"))["healthy"]:
            raise BenchError("the cluster has not formed")

    os.environ["SPATE_CLUSTER"] = f"{HUB}:7420"
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder)
        meta = ("--store", folder / "meta", "--listen", f"{HUB}:7420")
        stack.enter_context(running(spate, "meta", *meta, f"--expect-nodes={len(hosts)}"))
        for host in hosts:
            storage = ("--disk", folder / host.name, "--listen", f"{host.address}:7421")
            stack.enter_context(running(*host.enter, spate, "storage", *storage))
        keep_trying(check_health)
        yield


def measure(system: Spate, scale: float) -> dict[str, Any]:
    def bench(*flags: str) -> Any:
        drop_caches()
        size = f"--size={max(1, round(1024 * scale))}M"
        return json.loads(run(*MPIRUN, system.spate, "bench", *flags, size, "--json"))

    seconds = max(1, round(12 * scale))
    read = ("read", f"--seconds={seconds}", "--depth=24")
    local_cluster = os.environ["SPATE_CLUSTER"]  # Only its key is used.
    run("mount", "--mkdir", "--types", "tmpfs", "scratch", "/run")  # For the namespaces' names.
    run("ip", "link", "add", "name", "switch", "type", "bridge")
    run("ip", "address", "add", f"{HUB}/24", "dev", "switch")
    run("ip", "link", "set", "switch", "up")
    hosts = [Host(number + 1) for number in range(max(NODE_COUNTS))]

    result: dict[str, Any] = {"tcp_bytes_per_s": bare_link(hosts[0], min(seconds, 5)), "reads": []}
    for count in NODE_COUNTS:
        with contextlib.ExitStack() as stack:
            folder = system.state.parent / "linked"
            stack.enter_context(cluster_on(hosts[:count], system.spate, folder))
            bench("write")
            for host in hosts[:count]:
                stack.enter_context(host.limited())
            rate = bench(*read)["bytes_per_s"]
            progress(f"{count} nodes: {megabits(rate):,.0f} Mb/s")
            result["reads"].append({"nodes": count, "bytes_per_s": rate})
            if count == max(NODE_COUNTS):
                writes = f"--background-writes={BACKGROUND_BYTES_PER_S}"
                result["beside_writes"] = bench(*read, writes)
    os.environ["SPATE_CLUSTER"] = local_cluster
    return result


def tables(result: dict[str, Any]) -> str:
    first = result["reads"][0]

    def row(title: str, nodes: int, bytes_per_s: float) -> list[str]:
        each = bytes_per_s / nodes
        return [
            title,
            f"{megabits(bytes_per_s):,.0f}",
            f"{each * 8 / LINK_BITS_PER_S:.1%}",
            f"{each / result['tcp_bytes_per_s']:.1%}",
            f"{each / (first['bytes_per_s'] / first['nodes']):.1%}",
        ]

    rows = [row(str(each["nodes"]), each["nodes"], each["bytes_per_s"]) for each in result["reads"]]
    busy, most = result["beside_writes"], max(NODE_COUNTS)
    title = f"{most}, while {megabits(busy['background_bytes_per_s']):.0f} Mb/s are written"
    rows.append(row(title, most, busy["bytes_per_s"]))
    return table(["Storage nodes", "Read, Mb/s", "Of the links", "Of iperf3", "Of linear"], rows)


def chart(result: dict[str, Any]) -> str:
    """As SVG."""
    link = LINK_BITS_PER_S / 1e6
    scaling = "\n".join(f"{r['nodes']} {megabits(r['bytes_per_s'])}" for r in result["reads"])
    timeline = result["beside_writes"]["timeline"]
    nodes = [map(megabits, node["read_bytes_per_s"]) for node in timeline["nodes"]]
    moments = zip(timeline["seconds"], *nodes, strict=True)
    over_time = "\n".join(" ".join(map(str, moment)) for moment in moments)
    script = f"""
        $scaling << END\n{scaling}\nEND
        $over_time << END\n{over_time}\nEND
        set terminal svg size 900,340 font "sans-serif,13" background "white"
        set multiplot layout 1,2
        set border 3; set tics nomirror; set grid ytics; set key bottom right
        set linetype 1 linecolor "#1f6fb2" linewidth 2 pointtype 7
        set linetype 2 linecolor "#777777" dashtype 2
        set title "Reads over links of {link:.0f} Mb/s"
        set xlabel "Storage nodes"; set ylabel "Mb/s"; set xtics {NODE_COUNTS[0]}
        plot [0:{max(NODE_COUNTS) + 1}] [0:] '+' using 1:($1 * {link}) with lines linetype 2 \\
            title "The links", $scaling with linespoints linetype 1 title "SpateFS"
        set title "Each of {len(nodes)} nodes, with writes in the background"
        set xlabel "Seconds"; set xtics autofreq
        plot [0:] [0:{link * 1.1}] {link} linetype 2 title "Its link", for [n=2:{len(nodes) + 1}] \\
            $over_time using 1:n with lines linetype 1 linewidth 1 title (n == 2 ? "Reads" : "")
    """
    drawn = subprocess.run(["gnuplot"], input=script, capture_output=True, text=True, check=False)
    if drawn.returncode != 0:
        raise BenchError(f"gnuplot failed: {drawn.stderr}")
    return drawn.stdout

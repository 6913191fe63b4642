"""RDMA over the verbs provider, on the devices that SPATE_TEST_RDMA_DEVICES names.

scripts/test-rdma runs these in a guest that has some.
"""

import json
import os
from pathlib import Path

import pytest

from cluster import MIB, end_process, noise, wait_until

DEVICES = [name for name in os.environ.get("SPATE_TEST_RDMA_DEVICES", "").split(",") if name]
pytestmark = [
    pytest.mark.skipif(not DEVICES, reason="SPATE_TEST_RDMA_DEVICES is not set"),
    pytest.mark.timeout(900),
]
SIZE = 32 * MIB


def with_lock_limit(size):
    """What lets root pass the limit is taken away."""
    return ("prlimit", f"--memlock={size}", "setpriv", "--bounding-set=-ipc_lock")


def packets_of(device):
    return int(Path("/sys/class/infiniband", device, "ports/1/hw_counters/sent_pkts").read_text())


def loopback_bytes():
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def show(cluster, moment):
    counters = cluster.status()["counters"]
    shown = [f"{name} {value}" for name, value in counters.items() if name[:3] in ("rdm", "tcp")]
    print(f"\n{moment}:", *shown, sep="\n  ")
    return counters


def test_three_replicas_move_their_data_one_sided_and_outlive_a_node(new_cluster):
    cluster = new_cluster().up("--transport", "rdma", "--rdma-devices", ",".join(DEVICES))
    for node in cluster.nodes():
        assert node["rdma"]["provider"] == "verbs"
        assert [device.split()[0] for device in node["rdma"]["devices"]] == DEVICES
    packets, on_loopback = [*map(packets_of, DEVICES)], loopback_bytes()

    first, second = noise(SIZE, 1), noise(SIZE, 2)
    (cluster.a / "first").write_bytes(first)
    assert cluster.run("cat", "--transport", "rdma", "spate:///first").stdout == first
    wait_until(lambda: cluster.total("rdma_read_bytes") >= 3 * SIZE)
    wait_until(lambda: cluster.total("rdma_write_bytes") >= SIZE)
    counters = show(cluster, f"{SIZE} bytes written to three replicas, and read")
    assert counters["rdma_message_bytes"] == counters["tcp_bytes"] == 0

    # The kernel's own counters agree.
    for device, before in zip(DEVICES, packets, strict=True):
        print(f"  {device} sent {packets_of(device) - before} packets")
        assert packets_of(device) - before > 1000
    print(f"  loopback carried {loopback_bytes() - on_loopback} bytes")
    assert loopback_bytes() - on_loopback < SIZE // 4

    with open(cluster.a / "second", "wb", buffering=0) as file:
        file.write(second[: SIZE // 2])
        end_process(cluster.nodes()[0]["pid"])
        file.write(second[SIZE // 2 :])
    for name, data in (("first", first), ("second", second)):
        assert cluster.run("cat", "--transport", "rdma", f"spate:///{name}").stdout == data
    show(cluster, "A node killed in the middle of a second file, and both read")

    cluster.up().wait_until_healthy()
    wait_until(lambda: cluster.counters("rdma_read_bytes")[0] >= SIZE // 2)
    cluster.check_replicas()
    show(cluster, "The node restarted, and brought up to date")

    bench = ["bench", "read", "--path", "spate:///first", "--size", f"{SIZE}", "--json"]
    assert json.loads(cluster.run(*bench, "--transport", "rdma").stdout)["bytes"] == SIZE
    wait_until(lambda: cluster.total("rdma_zero_copy_bytes") >= SIZE)
    show(cluster, "The first file read into registered memory")

    # A client that is told nothing finds the devices.
    read = cluster.total("rdma_read_bytes")
    (cluster.folder / "third").write_bytes(second[:MIB])
    cluster.run("cp", cluster.folder / "third", "spate:///third")
    wait_until(lambda: cluster.total("rdma_read_bytes") >= read + 3 * MIB)
    print(cluster.run("status").stdout.decode())


def test_a_low_limit_on_locked_memory_is_named_with_its_fix(new_cluster):
    cluster = new_cluster()
    flags = ("--nodes", "1", "--rdma-devices", DEVICES[0])
    error = cluster.error_of(
        *("up", cluster.a, "--data", cluster.data, "--detach", "--transport", "rdma", *flags),
        wrapper=with_lock_limit(8 * MIB),
    )
    assert "(memlock) is 8" in error
    assert "ulimit -l unlimited" in error

    cluster.wrapper = with_lock_limit(8 * MIB)
    cluster.up(*flags)
    (cluster.a / "file").write_bytes(b"by TCP")
    status = cluster.status()
    assert status["nodes"][-1]["transport"] == "tcp"
    assert any("ulimit -l unlimited" in note for note in status["notes"])


def test_a_client_that_reaches_that_limit_goes_on_by_copying(new_cluster):
    cluster = new_cluster().up("--transport", "rdma", "--replicas", "1")
    # Each node's share of the 192 MiB of buffers is locked apart.
    bench = ("bench", "write", "--size", "384M", "--depth", "192", "--transport", "rdma")
    done = cluster.run(*bench, wrapper=with_lock_limit(256 * MIB))
    assert done.stderr.count(b"RDMA is slowed down") == 1
    assert b"ulimit -l unlimited" in done.stderr
    wait_until(lambda: cluster.total("rdma_read_bytes") >= 384 * MIB)
    assert 0 < cluster.total("rdma_zero_copy_bytes") < 384 * MIB

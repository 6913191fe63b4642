"""Choosing between TCP and RDMA, with libfabric's tcp provider in place of a device."""

import json
import socket

from cluster import MIB, noise, wait_until
from comparison.load import Load
from hosts import META_PORT, STORAGE_PORT

SOFTWARE = ("--rdma-provider", "tcp")
RDMA = ("--transport", "rdma", *SOFTWARE)
DATA = noise(8 * MIB)
# The first frame from a release that has no TLS.
GREETING_WITHOUT_TLS = bytes.fromhex(
    "535041540101010000000000000000003c000000000000000000000000000000e9a8cf6742b438180c000000"
    "08000800000004000800000004000000200000004f136369a0134c08318b10a38f767aa253bb224d62db2a86"
    "8ce07a249cf9f93000000000"
)
# As on a host that has none, whatever this one has.
HIDE_DEVICES = 'mount -t tmpfs none /sys/class && exec "$@"'
WITHOUT_DEVICES = ("unshare", "--mount", "sh", "-c", HIDE_DEVICES, "sh")


def cat(cluster, *flags):
    return cluster.run("cat", *flags, "spate:///file").stdout


def test_clients_of_both_kinds_share_a_cluster_and_status_tells_what_each_moved(new_cluster):
    cluster = new_cluster().up(*RDMA)
    (cluster.a / "file").write_bytes(DATA)
    assert cat(cluster, *SOFTWARE, "--rdma-devices", "lo", "--rdma-devices", "127.0.0.1") == DATA
    assert cat(cluster, "--transport", "tcp", *SOFTWARE) == DATA
    expected = {"rdma_read": 3, "rdma_write": 1, "rdma_message": 0, "tcp": 1}
    wait_until(
        lambda: all(cluster.total(f"{way}_bytes") == n * len(DATA) for way, n in expected.items())
    )

    for node in cluster.nodes():
        assert node["transport"] == "rdma"
        assert node["rdma"] == {"provider": "tcp", "devices": ["lo 127.0.0.1"], "problem": ""}
        assert node["counters"]["rdma_connections"] > 0
    assert cluster.run("status").stdout.count(b"lo 127.0.0.1 (tcp)") == 3
    assert b"SPATE_TRANSPORT='rdma'" in cluster.run("env", "--data", cluster.data).stdout
    again = ("up", cluster.a, "--data", cluster.data, "--detach", "--transport", "tcp")
    assert "spate down" in cluster.error_of(*again)


def test_without_libfabric_everything_works_by_tcp_and_says_why(new_cluster):
    cluster = new_cluster()
    cluster.environment["SPATE_FABRIC_LIBRARY"] = "libfabric-that-is-not-there.so"
    up = ("up", cluster.a, "--data", cluster.data, "--detach")
    assert "install libfabric1" in cluster.error_of(*up, *RDMA)
    cluster.up(*SOFTWARE)
    (cluster.a / "file").write_bytes(DATA)
    assert cat(cluster, *SOFTWARE) == DATA
    status = cluster.status()
    assert status["healthy"]
    assert sum("install libfabric1" in note for note in status["notes"]) == 3
    assert b"File data moves by TCP" in cluster.run("status").stdout
    del cluster.environment["SPATE_FABRIC_LIBRARY"]
    assert "offers no RDMA" in cluster.error_of("cat", *RDMA, "spate:///file")


def test_a_client_without_libfabric_uses_tcp_unless_rdma_is_required(new_cluster):
    cluster = new_cluster().up(*RDMA)
    (cluster.a / "file").write_bytes(DATA)
    cluster.environment["SPATE_FABRIC_LIBRARY"] = "libfabric-that-is-not-there.so"
    done = cluster.run("cat", *SOFTWARE, "spate:///file")
    assert done.stdout == DATA
    assert done.stderr.count(b"using TCP instead of RDMA: cannot load libfabric") == 1
    assert "install libfabric1" in cluster.error_of("cat", *RDMA, "spate:///file")
    (cluster.folder / "b").mkdir()
    assert "install libfabric1" in cluster.error_of(
        "mount", cluster.folder / "b", "--detach", *RDMA
    )


def test_a_missing_device_and_a_bad_setting_are_named(cluster):
    storage = ("storage", "--disk", cluster.folder / "disk", "--listen", "127.0.0.1:0")
    error = cluster.error_of(*storage, *RDMA, "--rdma-devices", "lo,mlx5_7")
    assert "no RDMA device 'mlx5_7', only lo 127.0.0.1" in error
    for command in (storage, ("ls", "spate:///")):
        error = cluster.error_of(*command, "--transport", "rdma", wrapper=WITHOUT_DEVICES)
        assert "this host has no RDMA device; load its driver" in error
    assert "auto, tcp, tls, rdma" in cluster.error_of("ls", "--transport", "roce", status=2)
    cluster.environment["SPATE_RDMA_PROVIDER"] = "efa"
    assert "SPATE_RDMA_PROVIDER" in cluster.error_of("ls", "spate:///")


def test_a_chain_may_mix_nodes_with_and_without_rdma(hosted):
    hosted.environment["SPATE_RDMA_PROVIDER"] = "tcp"
    cluster = hosted.start([RDMA, RDMA, ("--transport", "tcp")])
    (cluster.a / "file").write_bytes(DATA * 4)
    wait_until(
        lambda: cluster.total("rdma_read_bytes") + cluster.total("tcp_bytes") >= 12 * len(DATA)
    )
    *with_it, without = (cluster.node_on(host) for host in cluster.storage)
    for way in ("rdma_read_bytes", "tcp_bytes"):
        assert sum(node["counters"][way] for node in with_it) > 0
    assert (without["transport"], without["counters"]["rdma_read_bytes"]) == ("tcp", 0)
    assert cluster.status()["notes"] == []
    cluster.check_replicas()


def test_a_load_goes_on_by_tcp_while_the_rdma_network_is_down_and_then_returns_to_it(hosted):
    hosted.environment["SPATE_RDMA_PROVIDER"] = "tcp"
    cluster = hosted.start()
    ports = f"{{ {META_PORT}, {STORAGE_PORT} }}"
    with Load(cluster.a) as load:
        wait_until(lambda: cluster.total("rdma_read_bytes") > 0)
        for host in cluster.storage:
            host.drop_from(*cluster.hosts, matching=f"tcp dport != {ports} tcp sport != {ports}")
        by_tcp = cluster.total("tcp_bytes")
        load.advance()
        wait_until(lambda: cluster.total("tcp_bytes") > by_tcp)
        cluster.mend_network()

        def carried():
            counters = cluster.status()["counters"]
            return counters["tcp_bytes"], counters["rdma_read_bytes"]

        def goes_by_rdma_alone():
            before = carried()
            load.advance()
            wait_until(lambda: sum(carried()) > sum(before) + 64 * MIB)
            return carried()[0] == before[0]

        wait_until(goes_by_rdma_alone)
    print(f"the longest pause was {load.longest_pause_s:.1f} s")
    cluster.check_replicas()


def test_connections_spread_over_the_devices_unless_some_are_named(hosted):
    hosted.environment["SPATE_RDMA_PROVIDER"] = "tcp"
    cluster = hosted.start([("--transport", "tcp")], ("--replicas", "1"))
    (node,), client = cluster.storage, cluster.client
    node.ip(f"link add rail type veth peer name rail netns {client.holder.pid}")
    for number, host in enumerate((node, client), 1):
        host.ip(f"address add 198.51.100.{number}/24 dev rail", "link set rail up")
    wait_until(lambda: node.link("rail")["operstate"] == client.link("rail")["operstate"] == "UP")
    node.kill()
    cluster.commands[node][-2:] = RDMA
    cluster.up()
    assert sorted(cluster.node_on(node)["rdma"]["devices"]) == [
        f"eth0 {node.address}",
        "rail 198.51.100.1",
    ]

    def bytes_sent_to_write(name, *flags):
        def sent():
            return [client.link(link)["stats64"]["tx"]["bytes"] for link in ("eth0", "rail")]

        before = sent()
        (cluster.mount(name, "--io-threads", "4", *RDMA, *flags) / name).write_bytes(DATA * 4)
        return [after - start for start, after in zip(before, sent(), strict=True)]

    assert min(bytes_sent_to_write("both")) > 2 * MIB
    first, second = bytes_sent_to_write("one", "--rdma-devices", "rail")
    assert first < MIB and second > 4 * len(DATA)


def test_clients_and_their_cache_groups_follow_servers_that_require_tls(new_cluster, scratch):
    cluster = new_cluster().up("--transport", "tls")
    cluster.environment.pop("SPATE_TRANSPORT", None)
    status = cluster.status()
    assert [node["requires_tls"] for node in status["nodes"]] == [True] * 4
    (cluster.a / "file").write_bytes(noise(9 * MIB))
    assert cluster.read("file") == noise(9 * MIB)
    assert "requires TLS" in cluster.error_of("cat", *RDMA, "spate:///file")

    cluster.mount("b", "--cache-dir", scratch / "cache", "--cache-group", "all")
    (peer,) = json.loads(cluster.run("peers", "--json").stdout)["peers"]
    for address in (peer["address"], *(node["address"] for node in status["nodes"])):
        assert b"requires TLS" in answer_to_a_plain_greeting(address)


def test_status_shows_a_meta_server_that_was_left_without_tls(new_cluster, new_store):
    store = new_store("postgresql")
    cluster = new_cluster().up("--transport", "tls", "--store", store, "--metas", "2")
    cluster.spawn("meta", "--store", store, "--listen", "127.0.0.1:0", "--transport", "tcp")
    wait_until(lambda: b"required by 5 of the 6 servers" in cluster.run("status").stdout)


def answer_to_a_plain_greeting(address):
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), timeout=30) as connection:
        connection.sendall(GREETING_WITHOUT_TLS)
        return connection.makefile("rb").read()

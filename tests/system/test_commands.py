"""The commands that run a cluster, used well and badly."""

import os
import socket
import subprocess

import pytest

from cluster import SPATE, end_process, is_mounted, noise, wait_until


def test_status_names_each_node_once_and_counts_only_file_requests(cluster, a):
    status = cluster.status()
    assert status["healthy"] is True
    assert [node["role"] for node in status["nodes"]] == ["meta", "storage", "storage", "storage"]
    assert {node["pid"] for node in status["nodes"]} < set(cluster.pids())
    assert all(os.path.isdir(node["disks"][0]) for node in status["nodes"][1:])

    before = status["counters"]
    wait_until(lambda: cluster.status()["counters"]["lease_renewals"] > before["lease_renewals"])
    assert cluster.status()["counters"]["meta_requests"] == before["meta_requests"]
    (a / "folder").mkdir()
    assert cluster.status()["counters"]["meta_requests"] > before["meta_requests"]


def test_up_again_starts_only_what_is_missing(cluster):
    before = cluster.nodes()
    end_process(before[1]["pid"])
    wait_until(lambda: [node["state"] for node in cluster.nodes()] == ["up", "down", "up"])
    assert cluster.status()["healthy"] is False
    after = cluster.up().nodes()
    assert [node["id"] for node in after] == [node["id"] for node in before]
    assert [x["pid"] == y["pid"] for x, y in zip(before, after, strict=True)] == [True, False, True]


def test_up_in_the_foreground_serves_the_default_folder_until_it_is_stopped(new_cluster):
    cluster = new_cluster()
    cluster.data = cluster.folder / "home/spate"
    up = cluster.spawn("up", cluster.a)
    wait_until(lambda: is_mounted(cluster.a))
    (cluster.a / "file").write_text("found without any flag")
    assert cluster.run("cat", "spate:///file").stdout == b"found without any flag"
    up.terminate()
    assert up.wait() == 0
    assert cluster.pids() == []
    assert not os.path.ismount(cluster.a)


def test_env_selects_the_cluster_in_a_shell(cluster, a):
    (a / "file").touch()
    script = 'eval "$("$0" env --data "$1")" && "$0" ls spate:///'
    assert subprocess.check_output(["sh", "-c", script, SPATE, cluster.data], env={}) == b"file\n"


def test_down_refuses_while_the_mount_is_in_use(cluster, a):
    with open(a / "file", "w") as file:
        assert "in use" in cluster.error_of("down", "--data", cluster.data)
        file.write("unharmed")
    assert cluster.run("cat", "spate:///file").stdout == b"unharmed"


def test_down_stops_a_mount_that_is_also_bound_elsewhere(cluster, a, scratch):
    (scratch / "bound").mkdir()
    subprocess.run(["mount", "--bind", a, scratch / "bound"], check=True)
    try:
        assert b"killed" not in cluster.run("down", "--data", cluster.data).stderr
    finally:
        subprocess.run(["umount", "--lazy", scratch / "bound"], check=True)


def test_a_busy_port_is_named(new_cluster):
    cluster = new_cluster()
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = str(holder.getsockname()[1])
        error = cluster.error_of("up", cluster.a, "--data", cluster.data, "--port", port)
    assert port in error
    assert "in use" in error
    assert cluster.pids() == []
    cluster.up()


def test_a_missing_fuse_device_is_named_before_anything_starts(new_cluster):
    cluster = new_cluster()
    without_devices = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /dev && exec "$@"', "sh"]
    error = cluster.error_of("up", cluster.a, "--data", cluster.data, wrapper=without_devices)
    assert "/dev/fuse" in error
    assert not cluster.data.exists()


def test_folders_in_use_or_of_something_else_are_refused_and_left_whole(new_cluster, scratch):
    ours, theirs = new_cluster().up(), new_cluster().up()
    (theirs.a / "file").write_text("theirs")
    disk = theirs.nodes()[0]["disks"][0]
    listen = ["--listen", "127.0.0.1:0"]
    assert "in use" in ours.error_of("storage", "--disk", disk, *listen)
    assert "in use" in theirs.error_of("meta", "--store", theirs.data / "meta", *listen)
    theirs.down()
    assert "cluster" in ours.error_of("storage", "--disk", disk, *listen)
    assert len(ours.nodes()) == 3
    assert (theirs.up().a / "file").read_text() == "theirs"

    foreign = scratch / "foreign"
    foreign.mkdir()
    (foreign / "thesis").touch()
    for words in [
        ("up", ours.a, "--data"),
        ("storage", *listen, "--disk"),
        ("meta", *listen, "--store"),
    ]:
        assert str(foreign) in ours.error_of(*words, foreign)
    assert os.listdir(foreign) == ["thesis"]


def test_a_wrong_key_is_named_by_every_role(cluster, scratch):
    (scratch / "key").write_text("not the key of this cluster")
    (scratch / "point").mkdir()
    for words in [
        ["ls", "spate:///"],
        ["mount", scratch / "point", "--detach"],
        ["storage", "--disk", scratch / "disk", "--listen", "127.0.0.1:0"],
    ]:
        assert "wrong cluster key" in cluster.error_of(*words, "--key-file", scratch / "key")


def test_a_server_that_is_absent_silent_or_of_the_wrong_kind_is_named(cluster):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{port.getsockname()[1]}"
        assert f"{address}: Connection refused" in cluster.error_of("ls", f"spate://{address}/")
        port.listen()
        assert f"{address}: no answer" in cluster.error_of("status", "--cluster", address)
    assert "storage node" in cluster.error_of("status", "--cluster", cluster.nodes()[0]["address"])


def test_servers_answer_nonsense_with_an_error_and_go_on(cluster, a):
    for node in cluster.status()["nodes"]:
        host, port = node["address"].split(":")
        with socket.create_connection((host, int(port))) as connection:
            connection.sendall(noise(1000))
            assert b"malformed message" in connection.makefile("rb").read()
    (a / "file").write_text("fine")
    assert cluster.status()["healthy"] is True


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--capacity", "lots"], "'lots' is not a size"),
        (["--nodes", "2", "--replicas", "3"], "replicas"),
        (["--no-such-flag"], "--no-such-flag"),
    ],
)
def test_a_mistake_in_the_flags_exits_with_2(new_cluster, flags, cause):
    cluster = new_cluster()
    assert cause in cluster.error_of("up", cluster.a, "--data", cluster.data, *flags, status=2)

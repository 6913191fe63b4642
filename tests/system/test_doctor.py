"""`spate doctor`, on hosts that are broken one way at a time."""

import json


def findings(cluster, *flags, status=0, wrapper=()):
    """Those that are not ok, by their checks."""
    done = cluster.run("doctor", "--json", "--deadline=1s", *flags, check=False, wrapper=wrapper)
    assert done.returncode == status, done
    found = [check for check in json.loads(done.stdout)["checks"] if check["result"] != "ok"]
    assert all(check["fix"] for check in found)
    return {check["check"]: f"{check['finding']}. {check['fix']}" for check in found}


def test_what_a_host_lacks_is_named(new_cluster):
    host = new_cluster()
    assert "not tried" in findings(host)["cluster"]
    assert "key" in findings(host, "--cluster=127.0.0.1:7420", status=1)["cluster"]
    assert "may have 300" in findings(host, wrapper=["prlimit", "--nofile=300"])["open_files"]
    no_devices = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /dev && exec "$@"', "sh"]
    assert "modprobe fuse" in findings(host, status=1, wrapper=no_devices)["fuse"]
    assert "rdma" in findings(host, "--transport=rdma", "--rdma-devices=absent0", status=1)


def test_a_wrong_key_and_a_server_out_of_reach_are_told_apart(hosted, scratch):
    cluster = hosted.start()
    assert not {"cluster", "storage"} & findings(cluster).keys()
    (wrong := scratch / "key").write_text("the key of some other cluster\n")
    assert "key here" in findings(cluster, "--key-file", wrong, status=1)["cluster"]
    cluster.storage[1].drop_from(cluster.client)
    assert f"reach {cluster.storage[1].address}" in findings(cluster, status=1)["storage"]
    cluster.meta.drop_from(cluster.client)
    assert "open its port" in findings(cluster, status=1)["cluster"]
    for host in cluster.hosts:
        host.drop_nothing()

"""Servers with more clients than they have descriptors for."""

import json


def test_servers_short_of_descriptors_serve_every_client_and_keep_their_nodes(new_cluster):
    cluster = new_cluster()
    cluster.wrapper = ("prlimit", "--nofile=256")
    cluster.up()
    cluster.wrapper = ()
    cluster.wait_until_healthy()
    log = cluster.data / "logs" / "meta.log"
    logged_before = len(log.read_text())

    flags = ["--clients", "200", "--files", "50", "--file-size", "100", "--reads", "5"]
    herd = json.loads(cluster.run("bench", "herd", *flags, "--hold", "2", "--json").stdout)
    assert (herd["failed_clients"], herd["files"], herd["leases_expired"]) == (0, 1000, 0)

    news = log.read_text()[logged_before:]
    assert "raise the hard limit on open files" in news
    assert "Too many open files" not in news and " is down" not in news
    assert cluster.status()["healthy"]

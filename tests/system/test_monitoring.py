"""Metrics and health endpoints, the example alerts, and `spate top`."""

import json
import re
import subprocess

from cluster import MIB, ROOT, end_process, free_address, noise, wait_until
from web import fetch, total_of


def promtool(*words, **options):
    done = subprocess.run(["promtool", *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_example_alerts_fire_for_their_troubles_alone():
    promtool("check", "rules", ROOT / "deploy/prometheus/alerts.yml")
    promtool("test", "rules", ROOT / "tests/system/data/alerts-test.yml")


def test_every_role_exports_what_it_did_and_says_when_it_cannot_serve(new_cluster, scratch):
    cluster = new_cluster()
    meta, storage, mount = (free_address() for _ in range(3))
    cluster.environment |= {"SPATE_CLUSTER": free_address(), "SPATE_KEY_FILE": str(scratch / "key")}
    server = cluster.spawn(
        *("meta", "--store", scratch / "store", "--listen", cluster.environment["SPATE_CLUSTER"]),
        *("--replicas=1", "--expect-nodes=1", "--dashboard=off", "--metrics", meta),
    )
    wait_until(lambda: fetch(f"http://{meta}/readyz") == (200, "ready\n"))
    node = ["storage", "--disk", bytes(scratch) + b'/"disk"\n\xff', "--listen=127.0.0.1:0"]
    assert f"--metrics: cannot listen on {meta}" in cluster.error_of(*node, "--metrics", meta)
    cluster.spawn(*node, "--metrics", storage)
    cluster.wait_until_healthy()
    assert cluster.status()["dashboard"] == ""
    assert fetch(f"http://{meta}/")[0] == 404
    point = cluster.mount("a", "--metrics", mount, "--cache-dir", scratch / "cache")
    (point / "file").write_bytes(noise(3 * MIB))
    cluster.read("file")
    (scratch / "wrong").write_text("the key of some other cluster")
    cluster.error_of("status", "--key-file", scratch / "wrong")

    def scrape(role):
        return fetch(f"http://{role}/metrics")[1]

    wait_until(lambda: total_of(scrape(meta), "spate_cluster_used_bytes") >= 3 * MIB)
    scrapes = {role: scrape(role) for role in (meta, storage, mount)}
    for role, name, label, expected in [
        (meta, "spate_cluster_healthy", "", 1),
        (meta, "spate_cluster_node_up", 'role="storage"', 1),
        (meta, "spate_refused_connections_total", "", 1),
        (storage, "spate_request_received_bytes_total", 'work="write"', 3 * MIB),
        (storage, "spate_request_sent_bytes_total", 'work="read"', 3 * MIB),
        (mount, "spate_client_written_bytes_total", "", 3 * MIB),
        *((role, "spate_ready", "", 1) for role in scrapes),
    ]:
        assert total_of(scrapes[role], name, label) == expected, name
    for text in scrapes.values():
        promtool("check", "metrics", input=text)
    exported = set(re.findall(r"^(?:# TYPE )?(spate_\w+)", "".join(scrapes.values()), re.MULTILINE))
    for page in ("deploy/prometheus/alerts.yml", "docs/monitoring.md"):
        assert set(re.findall(r"spate_\w+[a-z]\b(?!\*)", (ROOT / page).read_text())) <= exported

    server.terminate()
    assert server.wait() == 0
    for role in (storage, mount):
        wait_until(lambda: fetch(f"http://{role}/readyz")[0] == 503)  # noqa: B023
        assert "lease" in fetch(f"http://{role}/readyz")[1]
        assert fetch(f"http://{role}/healthz") == (200, "alive\n")
        assert total_of(scrape(role), "spate_ready") == 0


def test_top_names_the_busiest_client_and_a_node_that_is_down(cluster, scratch):
    token = cluster.run("token", "create", "--user", "0", "--name", "loader\x1b[2J").stdout
    (scratch / "token").write_bytes(token)
    reader = cluster.spawn(
        *("bench", "randread", "--size=8M", "--seconds=100", "--depth=1"),
        *("--key-file", scratch / "token"),
    )

    def report():
        seen = json.loads(cluster.run("top", "--count=1", "--interval=300ms", "--json").stdout)
        return seen["read"]["requests_per_s"] > 0 and seen["write"]["p99_s"] is None and seen

    seen = wait_until(report)
    busiest = seen["clients"][0]
    assert (busiest["pid"], busiest["program"]) == (reader.pid, "spate bench")
    assert round(busiest["read_bytes_per_s"] / seen["read"]["requests_per_s"], -3) == 4000
    assert 0 < seen["read"]["p50_s"] <= seen["read"]["p99_s"]
    assert len(seen["nodes"]) == 4

    end_process(cluster.nodes()[0]["pid"])
    cluster.wait_until_down()
    text = cluster.run("top", "--count=2", "--interval=300ms").stdout.decode()
    assert text.count("NOT healthy") == 2
    assert re.search(r"storage +\S+ +down", text)
    assert "loader" in text
    assert "\x1b" not in text

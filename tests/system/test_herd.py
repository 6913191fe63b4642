"""Many clients at once, as `spate bench` makes them."""

import json

from cluster import overwrite


def herd(cluster, *flags):
    words = ["--clients", "40", "--files", "1500", "--file-size", "1001", "--reads", "30", *flags]
    return json.loads(cluster.run("bench", "herd", *words, "--json").stdout)


def meta_requests(cluster):
    return cluster.status()["counters"]["meta_requests"]


def test_a_herd_asks_for_every_file_until_the_dataset_is_sealed(cluster):
    ordinary = herd(cluster)
    assert (ordinary["sealed"], ordinary["files"], ordinary["leases_expired"]) == (False, 1200, 0)
    assert ordinary["meta_requests"]["most_by_a_client"] >= 30

    cluster.run("seal", ordinary["path"])
    before = meta_requests(cluster)
    sealed = herd(cluster)
    assert (sealed["sealed"], sealed["files"], sealed["leases_expired"]) == (True, 1200, 0)
    assert 0 < sealed["meta_requests"]["most_by_a_client"] <= 5
    assert sealed["meta_requests"]["total"] <= meta_requests(cluster) - before <= 5 * 40


def test_a_herd_of_several_processes_is_held_and_notices_wrong_bytes(cluster):
    one_file = ["bench", "herd", "--files", "1", "--file-size", "10"]
    held = cluster.run(*one_file, "--clients", "260", "--reads", "0", "--hold", "0.1", "--json")
    assert json.loads(held.stdout)["failed_clients"] == 0
    overwrite(cluster.a / "spate-bench-1x10/0/0.dat", b"other")
    error = cluster.error_of(*one_file, "--clients", "3")
    assert "3 of 3 clients failed" in error and "0.dat does not hold" in error


def test_the_metadata_benchmark_runs_each_step_and_leaves_nothing(cluster):
    run = cluster.run("bench", "metadata", "--files", "300", "--clients", "2", "--json")
    phases = json.loads(run.stdout)["phases"]
    assert list(phases) == ["create", "stat", "open", "list", "rename", "remove"]
    assert all(phase["operations"] == 300 for phase in phases.values())
    assert not list(cluster.a.iterdir())


def test_the_cache_benchmark_makes_the_cache_collect_and_leaves_nothing(cluster):
    flags = ["--size=1M", "--block=16k", "--capacity=4M", "--seconds=2", "--put-rate=20M"]
    figures = json.loads(cluster.run("bench", "kvcache", *flags, "--json").stdout)
    idle, busy = figures["idle"], figures["collecting"]
    assert idle["hits"] > 0 and idle["misses"] == idle["removals_per_s"] == 0
    assert busy["removals_per_s"] > 0 and 0 < busy["most_used_bytes"] <= 4 << 20
    assert json.loads(cluster.run("kvcache", "list", "--json").stdout) == {"caches": []}
    assert "needs --seconds" in cluster.error_of("bench", "kvcache", "--put-rate=1M", status=2)


def test_a_flag_of_another_workload_is_refused(cluster):
    assert "takes no --depth" in cluster.error_of("bench", "herd", "--depth", "4", status=2)
    assert "takes no --clients" in cluster.error_of("bench", "read", "--clients", "4", status=2)

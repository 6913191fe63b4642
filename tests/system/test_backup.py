"""Backups of the metadata, and moves from one store to another."""

import json
import os
import shutil

from cluster import MIB, describe_tree, end_process, noise, wait_until
from comparison.load import Load


def fill(top):
    (top / "deep/er").mkdir(parents=True)
    for number in range(150):
        (top / "deep" / f"file-{number}").write_bytes(noise(number * 97, number))
    (top / "large").write_bytes(noise(20 * MIB))
    (top / "link").symlink_to("deep/er")
    (top / "twin").hardlink_to(top / "large")
    (top / os.fsdecode(b"odd\n\xff'")).touch(0o640)
    os.setxattr(top / "large", "user.note", b"\0kept")
    (top / "dataset").mkdir()
    (top / "dataset/sample").write_text("sealed")


def test_a_cluster_moves_to_a_shared_store_and_back(new_cluster, new_store, engine, scratch):
    cluster = new_cluster().up()
    fill(cluster.a)
    cluster.run("quota", cluster.a / "deep", "--inodes", "1000")
    cluster.run("seal", cluster.a / "dataset")
    tree = describe_tree(cluster.a)
    b = cluster.mount("b")
    shared, backup = new_store(engine), scratch / "backup"
    up = ["up", cluster.a, "--data", cluster.data, "--detach"]

    with open(b / "large", "rb") as kept_open:
        for source, target, metas in [
            (cluster.data / "meta", shared, 3),
            (shared, scratch / "embedded", 1),
        ]:
            cluster.down()
            assert "spate restore" in cluster.error_of(*up, "--store", target)
            cluster.run("backup", backup, "--store", source)
            cluster.run("restore", backup, "--store", target)
            cluster.up("--store", target, "--metas", str(metas))

            assert len(cluster.nodes("meta")) == metas
            assert describe_tree(cluster.a) == tree
            assert os.getxattr(cluster.a / "twin", "user.note") == b"\0kept"
            assert b"1000" in cluster.run("quota", cluster.a / "deep", "--json").stdout
            assert "sealed" in cluster.error_of("rm", "spate:///dataset/sample")
            (cluster.a / f"after-{metas}").write_bytes(noise(3 * MIB))
            tree = describe_tree(cluster.a)
            cluster.check_replicas()
        assert kept_open.read() == noise(20 * MIB)


def check_backup_under_load(cluster, scratch):
    """Counters and names that were read at different moments would not agree."""
    (cluster.a / "ballast").mkdir()
    for number in range(60):  # Enough for the copy to take several parts.
        (cluster.a / "ballast" / str(number)).touch()
        os.setxattr(cluster.a / "ballast" / str(number), "user.bulk", noise(60000, number))
    backup = scratch / "backup"
    with Load(cluster.a) as load:
        load.advance()
        made = json.loads(cluster.run("backup", backup, "--json").stdout)
    assert made["size_bytes"] == backup.stat().st_size > 3 * MIB

    cluster.down()
    cluster.run("restore", backup, "--store", scratch / "restored")
    cluster.up("--store", scratch / "restored")
    report = json.loads(cluster.run("fsck", "--json", check=False).stdout)
    assert [problem for problem in report["problems"] if problem["kind"] != "leak"] == []
    assert os.getxattr(cluster.a / "ballast/59", "user.bulk") == noise(60000, 59)


def test_a_backup_of_the_embedded_store_under_load_is_consistent(cluster, scratch):
    check_backup_under_load(cluster, scratch)


def test_a_backup_of_a_shared_store_under_load_is_consistent(
    new_cluster, new_store, engine, scratch
):
    check_backup_under_load(new_cluster().up("--store", new_store(engine), "--metas", "3"), scratch)


def test_an_old_backup_finds_data_that_has_since_moved_to_other_nodes(new_cluster, scratch):
    cluster = new_cluster().up("--nodes", "2", "--replicas", "2")
    data = noise(30 * MIB)
    (cluster.a / "old").write_bytes(data)
    cluster.run("backup", scratch / "backup")
    first_nodes = cluster.nodes()
    cluster.up("--nodes", "4")
    for node in first_nodes:
        cluster.run("node", "drain", str(node["id"]))
    (cluster.a / "newer").write_bytes(noise(MIB))
    cluster.down()

    shutil.rmtree(cluster.data / "meta")
    cluster.run("restore", scratch / "backup", "--store", cluster.data / "meta")
    cluster.up()
    assert os.listdir(cluster.a) == ["old"]
    assert cluster.read("old") == data
    (cluster.a / "newest").write_bytes(data[:MIB])
    wait_until(cluster.is_settled)
    assert cluster.read("old") == data
    assert cluster.read("newest") == data[:MIB]


def test_a_store_that_is_put_back_unannounced_does_not_revive_a_stale_replica(cluster, a, scratch):
    (a / "file").write_bytes(noise(MIB, 1))
    cluster.down()
    shutil.copytree(cluster.data / "meta", scratch / "earlier")
    cluster.up()
    end_process(cluster.nodes()[0]["pid"])
    with open(a / "file", "r+b") as file:
        file.write(noise(MIB, 2))
    cluster.down()

    shutil.rmtree(cluster.data / "meta")
    shutil.copytree(scratch / "earlier", cluster.data / "meta")
    cluster.up()
    for _ in cluster.each_survivor():
        assert cluster.read("file") == noise(MIB, 2)


def test_bad_backups_and_stores_in_use_are_refused_untouched(cluster, scratch):
    backup, store = scratch / "backup", scratch / "store"
    assert "leave out --store" in cluster.error_of(
        "backup", backup, "--store", cluster.data / "meta"
    )
    assert "holds no cluster" in cluster.error_of("backup", backup, "--store", store)
    assert "not a backup" in cluster.error_of("backup", cluster.data / "key")
    cluster.run("backup", backup)
    assert b"whole backup" in cluster.run("restore", backup, "--check").stdout
    assert "not a SpateFS backup" in cluster.error_of("restore", cluster.data / "key", "--check")
    cluster.down()
    assert "not empty" in cluster.error_of("restore", backup, "--store", cluster.data / "meta")
    backup.write_bytes(backup.read_bytes()[:-1])
    assert "cut short" in cluster.error_of("restore", backup, "--store", store)
    assert not store.exists()
    assert cluster.up().status()["healthy"]


def test_after_a_restore_a_node_that_is_gone_must_be_excused(cluster, a, scratch):
    (a / "file").write_bytes(noise(3 * MIB))
    gone, *others = cluster.nodes()
    cluster.run("backup", scratch / "backup")
    cluster.down()
    cluster.run("restore", scratch / "backup", "--store", scratch / "store")

    cluster.spawn(
        "meta", "--store", scratch / "store", "--listen", cluster.environment["SPATE_CLUSTER"]
    )
    for node in others:
        cluster.spawn("storage", "--disk", node["disks"][0], "--listen", "127.0.0.1:0")
    wait_until(
        lambda: f"nodes ({gone['id']})".encode() in cluster.run("status", check=False).stdout
    )
    assert "waiting for storage nodes" in cluster.error_of("ls", "spate:///", "--deadline", "1s")
    cluster.run("node", "excuse", str(gone["id"]))
    assert cluster.read("file") == noise(3 * MIB)


def test_up_refuses_the_store_of_another_cluster_and_keeps_its_own(new_cluster):
    ours, theirs = new_cluster().up(), new_cluster().up()
    (ours.a / "file").write_text("ours")
    ours.down()
    theirs.down()
    up = ["up", ours.a, "--data", ours.data, "--detach"]
    assert "another cluster" in ours.error_of(*up, "--store", theirs.data / "meta")
    assert (ours.up().a / "file").read_text() == "ours"

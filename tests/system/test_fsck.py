"""`spate fsck` is quiet about a sound cluster, however busy, and names the files of a bad one."""

import itertools
import json
import os
import shutil
import subprocess

from cluster import KIB, MIB, damage, end_process, noise, overwrite, wait_until


def fsck(cluster, *flags):
    done = cluster.run("fsck", "--json", *flags, check=False)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (1 if report["problems"] else 0), done.stderr
    assert report["clean"] == (not report["problems"])
    return report


def kinds_and_paths(findings):
    return {(finding["kind"], finding.get("path")) for finding in findings}


def save_copy(cluster, folder):
    """Returns a function that puts the folder back as it is now. Both restart the cluster."""
    copy = cluster.folder / "older"
    cluster.down()
    subprocess.run(["cp", "-a", "--sparse=always", folder, copy], check=True)
    cluster.up()

    def put_back():
        cluster.down()
        shutil.rmtree(folder)
        copy.rename(folder)
        cluster.up()

    return put_back


def churn(top, stop):
    for turn in itertools.count():
        if stop.exists():
            return turn
        folder = top / f"folder {turn}"
        folder.mkdir()
        (folder / "file").write_bytes(noise(MIB + 100 * KIB, turn))
        overwrite(top / "hot", noise(4 * KIB, turn))
        os.truncate(folder / "file", 10 * KIB)
        (folder / "file").rename(top / f"kept {turn % 5}")
        folder.rename(top / "moved")


def test_a_busy_cluster_is_clean(cluster, a):
    (a / "hot").write_bytes(noise(64 * KIB))
    stop = cluster.folder / "stop"
    loads = []
    for name in ("one", "two"):
        (a / name).mkdir()
        (a / name / "hot").symlink_to("../hot")
        loads.append(cluster.in_background(churn, a / name, stop))
    for turn in itertools.count():
        assert fsck(cluster, *(["--deep"] if turn % 2 else []))["problems"] == []
        reclaimed = cluster.status()["counters"]["files_reclaimed"]
        if (turn >= 10 and reclaimed >= 20) or any(load.ready() for load in loads):
            break
    stop.touch()
    assert all(load.get(60) > 5 for load in loads)

    report = fsck(cluster)
    assert report["notes"] == []
    assert report["inodes"] >= 18 and report["chunks"] >= 11
    assert b"no problems" in cluster.run("fsck").stdout


def test_counting_and_removing_go_on_after_a_restart_and_leave_no_flaw(cluster, a):
    for top in ("counted", "doomed"):
        for number in range(20):
            folder = a / top / str(number)
            folder.mkdir(parents=True)
            (folder / "file").write_bytes(noise(KIB))
            os.link(folder / "file", folder / "link")
            os.setxattr(folder / "file", "user.note", b"value")
            os.mkfifo(folder / "fifo")
    cluster.run("quota", a / "counted", "--bytes=1M")
    cluster.run("rm", "-r", a / "doomed")
    cluster.down()
    cluster.up()

    def is_finished():
        assert fsck(cluster)["problems"] == []
        tree = json.loads(cluster.run("quota", "--json", "spate:///counted").stdout)["trees"][0]
        pending = cluster.status()["counters"]["detachments_pending"]
        return (tree["bytes"], tree["inodes"], pending) == (20 * KIB, 61, 0)

    wait_until(is_finished)
    assert fsck(cluster)["problems"] == []


def test_a_deep_check_repairs_one_bad_copy_and_names_a_file_with_no_good_one(cluster, a):
    (a / "folder").mkdir()
    mendable, lost = noise(16 * KIB, 1), noise(16 * KIB, 2)
    (a / "folder" / "mendable").write_bytes(mendable)
    (a / "folder" / "lost\n").write_bytes(lost)
    damage(cluster.nodes()[1], mendable[5000:5100])
    report = fsck(cluster, "--deep")
    assert report["clean"]
    assert kinds_and_paths(report["notes"]) == {("repaired", "/folder/mendable")}

    for node in cluster.nodes():
        damage(node, lost[5000:5100])
    assert fsck(cluster)["clean"]
    report = fsck(cluster, "--deep")
    assert report["notes"] == []
    assert kinds_and_paths(report["problems"]) == {("damage", "/folder/lost\n")}
    assert b"problem: /folder/lost\\x0a: " in cluster.run("fsck", "--deep", check=False).stdout


def test_a_node_put_back_to_an_older_copy_disagrees(cluster, a):
    (a / "same").write_bytes(noise(KIB))
    (a / "changed").write_bytes(noise(KIB))
    put_back = save_copy(cluster, cluster.nodes()[0]["disks"][0])
    overwrite(a / "changed", b"new")
    (a / "new").write_bytes(noise(2 * MIB))
    put_back()
    assert kinds_and_paths(fsck(cluster)["problems"]) == {
        ("disagreement", "/changed"),
        ("disagreement", "/new"),
    }


def test_metadata_put_back_to_an_older_copy_leaks_chunks(cluster, a):
    (a / "grown").write_bytes(noise(KIB))
    put_back = save_copy(cluster, cluster.data / "meta")
    overwrite(a / "grown", b"more", KIB)
    (a / "forgotten").write_bytes(noise(2 * MIB))
    inode = (a / "forgotten").stat().st_ino
    put_back()
    report = fsck(cluster)
    assert [(p["kind"], p["inode"], p["count"]) for p in report["problems"]] == [("leak", inode, 2)]
    assert kinds_and_paths(report["notes"]) == {("past_length", "/grown")}


def test_one_dead_node_is_no_problem_but_files_with_no_replica_left_are(cluster, a):
    (a / "file").write_bytes(noise(KIB))
    (a / "empty").touch()
    first, *rest = cluster.nodes()
    end_process(first["pid"])
    assert fsck(cluster)["problems"] == []
    for node in rest:
        end_process(node["pid"])
    assert kinds_and_paths(fsck(cluster)["problems"]) == {
        ("unreachable", None),
        ("unreachable", "/file"),
    }


def test_a_check_without_a_meta_server_fails_and_claims_nothing(cluster):
    end_process(cluster.nodes("meta")[0]["pid"])
    done = cluster.run("fsck", "--deadline", "1s", check=False)
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"could not be finished" in done.stderr

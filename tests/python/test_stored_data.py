"""A cluster that a release left opens whole, with every kind of thing that it can store."""

import json
import os
from pathlib import Path

import pytest

import spatefs
from cluster import MIB, end_process, noise

# The data folders of `spate up --nodes 2`, without their keys and logs, killed after `fill`. None
# is ever replaced: a release that stores something new adds another.
STORED = sorted((Path(__file__).parent / "data").glob("cluster-*.tar.gz"))
LARGE = noise(251) * 10_000


def fill(linked):
    cluster, top = linked.cluster, linked.cluster.a
    for folder in ("limited", "sealed"):
        (top / folder).mkdir()
    cluster.run("quota", top / "limited", "--bytes=8M")
    cluster.run("layout", top / "limited", "--chunk-size=64k", "--replicas=1")
    for name in ("limited/large", "sealed/large"):
        (top / name).write_bytes(LARGE)
    with open(top / "sparse", "wb") as file:
        file.seek(5 * MIB)
        file.write(b"end")
    os.link(top / "sparse", top / "second name")
    os.symlink("sealed/large", top / "symlink")
    os.setxattr(top / "sparse", "user.note", b"kept")
    os.chmod(top / "sparse", 0o640)
    os.utime(top / "sparse", ns=(1, 1_234_567_890))
    cluster.run("seal", top / "sealed")
    linked.link({"warmed": LARGE, "cold": b"only in the bucket"})
    cluster.run("warm", linked.folder / "warmed")
    spatefs.KVCache("pages", capacity="1GiB").put_many({b"key": b"value"})


def check(cluster):
    top = cluster.a
    for name in ("limited/large", "sealed/large", "symlink", "data/warmed"):
        assert (top / name).read_bytes() == LARGE
    assert (top / "second name").read_bytes() == bytes(5 * MIB) + b"end"
    sparse = (top / "sparse").stat()
    assert (sparse.st_nlink, sparse.st_mode, sparse.st_mtime_ns) == (2, 0o100640, 1_234_567_890)
    assert os.getxattr(top / "sparse", "user.note") == b"kept"
    with pytest.raises(PermissionError):
        (top / "sealed/large").unlink()
    with pytest.raises(OSError, match="quota"):
        os.truncate(top / "limited/large", 9 * MIB)
    tiered = json.loads(cluster.run("tier", top / "data", "--status", "--json").stdout)
    assert tiered["in_bucket"]["files"] == 2
    with spatefs.Client(
        cluster.environment["SPATE_CLUSTER"], key_file=cluster.data / "key"
    ) as client:
        assert spatefs.KVCache("pages", client=client).get_many([b"key"]) == [b"value"]
    cluster.check_replicas()


def test_this_release_keeps_all_of_it_when_it_is_killed(linked):
    fill(linked)
    for pid in linked.cluster.pids():
        end_process(pid)
    check(linked.cluster.up())


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
def test_what_a_release_stored_opens_whole(new_cluster, stored):
    check(new_cluster().up_from(stored))

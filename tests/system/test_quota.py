"""spate quota: the figures that it shows, and the limits as programs meet them."""

import errno
import json
import os

import pytest

from cluster import MIB, end_process, noise, wait_until


def quota(cluster, path, *flags):
    """The trees that cover the path, innermost first."""
    return json.loads(cluster.run("quota", "--json", path, *flags).stdout)["trees"]


def usage(cluster, path):
    return [(tree["path"], tree["bytes"], tree["inodes"]) for tree in quota(cluster, path)]


def assert_over_quota(action, *arguments):
    with pytest.raises(OSError) as raised:
        action(*arguments)
    assert raised.value.errno == errno.EDQUOT


def test_bytes_are_limited_on_every_mount_until_some_are_freed(cluster, a, b):
    (a / "top").mkdir()
    (tree, _) = quota(cluster, a / "top", "--bytes=4M")
    assert (tree["max_bytes"], "max_inodes" in tree) == (4 * MIB, False)
    (a / "top/first").write_bytes(noise(3 * MIB))
    (b / "top/second").write_bytes(noise(MIB))
    for mount in (a, b):
        assert_over_quota((mount / "top/third").write_bytes, b"x")
        assert_over_quota(os.truncate, mount / "top/second", 2 * MIB)
    assert "quota" in cluster.error_of("cp", a / "top/second", "spate:///top/third")
    (a / "outside").write_bytes(noise(5 * MIB))
    assert quota(cluster, a / "top")[0]["bytes"] == 4 * MIB
    assert (b / "top/first").read_bytes() == noise(3 * MIB)

    os.truncate(a / "top/first", 2 * MIB)
    (b / "top/third").write_bytes(noise(MIB))
    (b / "top/first").unlink()
    wait_until(lambda: quota(cluster, a / "top")[0]["bytes"] == 2 * MIB)
    (a / "top/fourth").write_bytes(noise(2 * MIB))
    assert [tree["path"] for tree in quota(cluster, b / "top", "--bytes=none")] == ["/"]
    (b / "top/fifth").write_bytes(noise(5 * MIB))
    assert quota(cluster, a / "top")[0]["bytes"] == 14 * MIB


def test_inodes_of_every_kind_are_limited_on_every_mount(cluster, a, b):
    (a / "top").mkdir()
    own = quota(cluster, a / "top", "--bytes=1G")[0]["inodes"]
    assert quota(cluster, a / "top", f"--inodes={own + 3}")[0]["max_bytes"] == 1024 * MIB
    (a / "top/file").touch()
    (b / "top/folder").mkdir()
    (a / "top/folder/symlink").symlink_to("nowhere")
    for mount in (a, b):
        more = mount / "top/folder/more"
        for make in (more.touch, more.mkdir):
            assert_over_quota(make)
        assert_over_quota(more.symlink_to, "nowhere")
        assert_over_quota(os.mkfifo, more)
    os.link(b / "top/file", b / "top/second name")
    (a / "top/folder/symlink").unlink()
    wait_until(lambda: quota(cluster, a / "top")[0]["inodes"] == own + 2)
    (b / "top/folder/more").touch()


def test_existing_and_nested_trees_are_counted_and_outlast_a_crash(cluster, a, tmp_path):
    (tmp_path / "inner/deep").mkdir(parents=True)
    for number in range(300):
        (tmp_path / "inner/deep" / str(number)).write_bytes(b"x" * 10 * (number < 10))
    (tmp_path / "beside").write_bytes(b"x" * 1000)
    cluster.run("cp", "-r", tmp_path, "spate:///outer")
    deep = "spate:///outer/inner/deep/0"
    (whole,) = usage(cluster, deep)

    assert not quota(cluster, a / "outer/inner", "--bytes=1M")[0]["counting"]
    quota(cluster, a / "outer", "--bytes=2000")
    expected = [("/outer/inner", 100, 302), ("/outer", 1100, 304), whole]
    assert usage(cluster, deep) == expected
    assert cluster.run("quota", deep).stdout.decode().splitlines()[1].split() == [
        *("100", "B", "1.0", "MiB", "302", "none", "/outer/inner")
    ]

    end_process(cluster.nodes("meta")[0]["pid"])
    cluster.up()
    assert usage(cluster, deep) == expected
    # It fits the inner limit, but not the outer.
    assert_over_quota((a / "outer/inner/deep/20").write_bytes, b"x" * 901)
    (a / "outer/inner/deep/20").write_bytes(b"x" * 900)

    quota(cluster, a / "outer", "--bytes=1")
    cluster.run("rm", "-r", "spate:///outer/inner")
    wait_until(lambda: usage(cluster, a / "outer")[0] == ("/outer", 1000, 2))
    cluster.run("fsck")


def test_a_bad_limit_or_path_is_named(cluster, a):
    for flag in ("--bytes=0", "--bytes=lots", "--bytes=-1", "--inodes=0", "--inodes=1.5"):
        assert "'none' lifts the limit" in cluster.error_of("quota", a, flag, status=2)
    (a / "file").touch()
    assert "file: Not a directory" in cluster.error_of("quota", a / "file", "--bytes=1G")
    assert "missing: No such file" in cluster.error_of("quota", "spate:///missing")
    assert [tree.keys() for tree in quota(cluster, a)] == [{"path", "bytes", "inodes", "counting"}]


def test_a_quota_beyond_the_clusters_room_does_not_show_as_used(cluster, a):
    (a / "roomy").mkdir()
    cluster.run("quota", a / "roomy", "--bytes", "2000T")
    figures = os.statvfs(a / "roomy")
    assert 0 < figures.f_bfree == figures.f_blocks

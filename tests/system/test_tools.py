"""ls, cat, cp, rm and bench against a running cluster."""

import json
import os
import random
import shutil
import stat
import subprocess

import pytest

from cluster import MIB, SPATE, end_process, noise, wait_until

ODD_NAMES = [b"new\nline", b"100%20", b"\xff\xfe", b"-r", b'a "b" \\', b"n" * 255]
DETACHED_ENTRIES = 1001  # The fewest in a tree that `rm -r` detaches.
USER = 1234


def spate(*words, status=0, **options):
    run = subprocess.run([SPATE, *words], capture_output=True, **options)
    assert run.returncode == status, run.stderr
    return run


def snapshot(top):
    """All that a recursive copy keeps."""
    found = {}
    for path in [top, *top.rglob("*")]:
        status = path.lstat()
        body = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        found[path.relative_to(top)] = (status.st_mode, status.st_mtime_ns, status.st_rdev, body)
    return found


def exact(record, key):
    """The bytes of a string in JSON."""
    return bytes.fromhex(record[f"{key}_hex"]) if f"{key}_hex" in record else record[key].encode()


def make_large_tree(top):
    """On this machine, and open to all."""
    for number in range(DETACHED_ENTRIES):
        folder = top / "bulk" / str(number % 10)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / str(number)).touch()
    for folder in (top, top / "bulk", *(top / "bulk").iterdir()):
        folder.chmod(0o777)


def inodes_in_use():
    return json.loads(spate("quota", "--json", "spate:///").stdout)["trees"][-1]["inodes"]


@pytest.fixture
def as_user(cluster, scratch):
    """Runs a command as an ordinary user who has the key."""
    for path in (SPATE, cluster.data / "key"):
        shutil.chown(shutil.copy(path, scratch), USER)

    def run(*words, status=0):
        identity = {"user": USER, "group": USER, "extra_groups": []}
        words += ("--key-file", scratch / "key")
        return spate(*words, status=status, executable=scratch / "spate", **identity)

    return run


@pytest.fixture
def mounted(cluster):
    folder = cluster.a / "folder"
    folder.mkdir()
    return folder


@pytest.fixture
def remote(mounted):
    return f"spate:///{mounted.name}"


@pytest.fixture
def tree(tmp_path):
    top = tmp_path / "tree"
    (top / "locked" / "empty").mkdir(parents=True)
    for name in ODD_NAMES:
        (top / os.fsdecode(name)).write_bytes(name)
    for size in (0, 1, 4096, 4 << 20, (21 << 20) + 5):
        (top / "locked" / str(size)).write_bytes(random.randbytes(size))
    (top / "link").symlink_to("locked")
    (top / "dangling").symlink_to("/nowhere")
    os.mkfifo(top / "pipe", 0o640)
    for name, kind in (("socket", stat.S_IFSOCK), ("char", stat.S_IFCHR), ("block", stat.S_IFBLK)):
        os.mknod(top / name, kind | 0o604, os.makedev(240, 300))  # No driver has this number.
    os.link(top / "locked" / "4096", top / "twin")
    (top / "locked" / "1").chmod(0o400)
    os.utime(top / "locked" / "0", ns=(0, -1_234_567_891))
    (top / "locked").chmod(0o555)
    return top


def test_a_tree_survives_copies_in_across_and_out(remote, mounted, tree, tmp_path):
    spate("cp", "-r", tree, remote)
    spate("cp", "-r", f"{remote}/tree", mounted / "second")
    spate("cp", "-r", tree, remote)  # Over what is there.
    spate("cp", "-r", f"{remote}/second", tmp_path / "out")
    assert snapshot(tmp_path / "out") == snapshot(tree)
    assert snapshot(mounted / "tree") == snapshot(tree)
    for top in (mounted / "tree", mounted / "second", tmp_path / "out"):
        assert (top / "twin").samefile(top / "locked/4096")


def test_a_second_copy_parts_names_that_are_no_longer_one_file(remote, tmp_path):
    (tmp_path / "x").write_text("x")
    os.link(tmp_path / "x", tmp_path / "y")
    spate("cp", "-r", f"{tmp_path}/.", remote)
    (tmp_path / "y").unlink()
    (tmp_path / "y").write_text("y")
    spate("cp", "-r", f"{tmp_path}/.", remote)
    assert spate("cat", f"{remote}/x", f"{remote}/y").stdout == b"xy"


def test_special_files_are_shown_and_removed_but_never_opened(remote, mounted, tree, tmp_path):
    names = ["block", "char", "pipe", "socket"]
    spate("cp", "-r", *(tree / name for name in names), remote)
    entries = json.loads(spate("ls", "--json", remote).stdout)["entries"]
    assert [(entry["type"], entry.get("major"), entry.get("minor")) for entry in entries] == [
        ("block_device", 240, 300),
        ("character_device", 240, 300),
        ("fifo", None, None),
        ("socket", None, None),
    ]
    lines = spate("ls", "-l", remote).stdout.decode().splitlines()
    assert [line[0] for line in lines] == list("bcps")
    assert " 240, 300 " in lines[0]

    keyless = os.environ | {"SPATE_KEY_FILE": str(tmp_path / "missing")}
    pipe = mounted / "pipe"
    for words in (("cat", pipe), ("cp", pipe, tmp_path), ("cp", tree / "twin", pipe)):
        for environment in (None, keyless):
            assert b"is a FIFO" in spate(*words, status=1, env=environment, timeout=60).stderr
    assert b"not replaced" in spate("cp", "-r", pipe, tree / "char", status=1).stderr
    spate("rm", *(f"{remote}/{name}" for name in names))
    assert spate("ls", remote).stdout == b""


def test_a_sparse_file_stays_sparse_in_across_and_out(remote, tmp_path):
    pieces = {5000: noise(100), 3 * MIB - 7: noise(5 * MIB), 70 * MIB: noise(70_000)}
    with open(tmp_path / "sparse", "wb") as file:
        for offset, piece in pieces.items():
            os.pwrite(file.fileno(), piece, offset)
        file.truncate(100 * MIB + 1)
    spate("cp", tmp_path / "sparse", remote)
    spate("cp", f"{remote}/sparse", f"{remote}/second")
    spate("cp", f"{remote}/second", tmp_path / "out")
    assert (tmp_path / "out").stat().st_blocks * 512 < 8 * MIB
    subprocess.run(["cmp", tmp_path / "sparse", tmp_path / "out"], check=True)


def test_odd_names_are_listed_read_and_removed(remote, tree):
    spate("cp", "-r", f"{tree}/.", remote)
    entries = json.loads(spate("ls", "--json", remote).stdout)["entries"]
    assert [exact(entry, "name") for entry in entries] == sorted(os.listdir(bytes(tree)))
    assert b"dangling -> /nowhere\n" in spate("ls", "-l", remote).stdout
    paths = [remote.encode() + b"/" + name for name in ODD_NAMES]
    assert spate("cat", *paths).stdout == b"".join(ODD_NAMES)
    spate("rm", *paths)
    assert (
        spate("ls", remote).stdout == b"block\nchar\ndangling\nlink\nlocked\npipe\nsocket\ntwin\n"
    )


@pytest.mark.parametrize("through_mount", [False, True])
def test_every_command_keeps_odd_names_and_refuses_a_long_one(
    remote, mounted, tmp_path, through_mount
):
    top = bytes(mounted) if through_mount else remote.encode()
    (tmp_path / "file").write_bytes(b"data")
    for name in ODD_NAMES:
        folder, file = top + b"/" + name, top + b"/" + name + b"/" + name
        os.mkdir(bytes(mounted) + b"/" + name)
        layout = json.loads(spate("layout", "--json", "--stripe-width=2", folder).stdout)
        assert exact(layout, "path") == folder
        spate("cp", tmp_path / "file", file)
        usage = json.loads(spate("quota", "--json", "--inodes=9", folder).stdout)
        assert exact(usage["trees"][0], "path") == b"/folder/" + name
        assert b"  /folder/" + name + b"\n" in spate("quota", file).stdout
        (entry,) = json.loads(spate("ls", "--json", folder).stdout)["entries"]
        assert (exact(entry, "name"), exact(entry, "path")) == (name, file)
        assert spate("ls", folder).stdout == name + b"\n"
        assert os.listdir(bytes(mounted) + b"/" + name) == [name]
        assert spate("cat", file).stdout == b"data"
    assert json.loads(spate("fsck", "--json").stdout)["clean"]
    spate("rm", "-r", *(top + b"/" + name for name in ODD_NAMES))
    assert spate("ls", top).stdout == b""

    for words in (
        ["ls"],
        ["cat"],
        ["cp", tmp_path / "file"],
        ["rm", "-rf"],
        ["layout"],
        ["quota", "--bytes=1G"],
        ["bench", "write", "--size=1M", "--path"],
    ):
        assert b"too long" in spate(*words, top + b"/" + b"n" * 256, status=1).stderr


def test_a_pipe_is_copied_to_its_end(remote):
    data = random.randbytes(9 << 20)
    spate("cp", "/dev/stdin", f"{remote}/piped", input=data)
    assert spate("cat", f"{remote}/piped").stdout == data


def test_no_spelling_copies_a_file_or_a_directory_onto_itself(remote, mounted):
    (mounted / "dir").mkdir()
    (mounted / "dir" / "file").write_text("precious")
    (mounted / "link").symlink_to("dir/file")
    port = os.environ["SPATE_CLUSTER"].rsplit(":", 1)[1]
    elsewhere = f"spate://localhost:{port}/{mounted.name}"
    for target in (f"{remote}/dir", f"{remote}/link", mounted / "dir", f"{elsewhere}/dir/file"):
        assert b"same file" in spate("cp", f"{remote}/dir/file", target, status=1).stderr
    assert (
        b"same file" in spate("cp", "-r", f"{remote}/link", mounted / "dir/file", status=1).stderr
    )
    for target in (f"{remote}/dir", f"{remote}/dir/new", mounted, f"{elsewhere}/dir/new"):
        assert b"into itself" in spate("cp", "-r", f"{remote}/dir", target, status=1).stderr
    assert spate("ls", f"{remote}/dir").stdout == b"file\n"
    assert spate("cat", f"{remote}/dir/file").stdout == b"precious"


def test_one_bad_file_does_not_stop_the_rest(remote, tree):
    spate("cp", "-r", tree / "locked/empty", f"{remote}/tree")
    spate("cp", "-r", tree / "locked/empty", f"{remote}/tree/pipe")
    errors = spate("cp", "-r", tree / "missing", tree, remote, status=1).stderr
    assert b"missing: No such file" in errors
    assert b"pipe: Is a directory" in errors
    assert spate("cat", f"{remote}/missing", f"{remote}/tree/-r", status=1).stdout == b"-r"


def test_without_the_key_a_copy_goes_through_the_mount(mounted, tree, tmp_path):
    keyless = os.environ | {"SPATE_KEY_FILE": str(tmp_path / "missing")}
    spate("cp", "-r", tree, mounted, env=keyless)
    assert snapshot(mounted / "tree") == snapshot(tree)
    spate("cp", mounted / "tree/-r", mounted / "tree", env=keyless, status=1)


def test_rm_removes_a_wide_tree_and_follows_no_symlink(remote, mounted, tmp_path):
    for name in ("wide/deep", "kept"):
        (tmp_path / name).mkdir(parents=True)
    for number in range(1500):
        (tmp_path / "wide/deep" / str(number)).touch()
    (tmp_path / "kept/file").touch()
    (tmp_path / "wide/link").symlink_to("../kept")
    spate("cp", "-r", f"{tmp_path}/.", remote)
    assert len(spate("ls", f"{remote}/wide/deep").stdout.split()) == 1500
    assert b"add -r" in spate("rm", f"{remote}/wide", status=1).stderr
    spate("rm", "-r", f"{remote}/wide/link/", f"{mounted}/wide/link/", status=1)
    assert b"detached" in spate("rm", "-r", f"{remote}/wide/deep").stderr
    assert b"detached" not in spate("rm", "-r", f"{remote}/wide").stderr
    spate("rm", "-f", f"{remote}/wide")
    assert spate("ls", remote).stdout == b"kept\n"
    assert spate("ls", f"{remote}/kept").stdout == b"file\n"


def test_rm_detaches_a_large_tree_whose_space_returns_but_for_an_open_file(
    cluster, remote, mounted, b, tmp_path
):
    inodes, used = inodes_in_use(), max(cluster.used_bytes())
    make_large_tree(tmp_path)
    (tmp_path / "bulk/heavy").write_bytes(noise(16 * MIB))
    (tmp_path / "held").write_bytes(b"held")
    (tmp_path / "linked").write_bytes(b"linked")
    spate("cp", "-r", tmp_path, f"{remote}/top")
    os.link(mounted / "top/linked", mounted / "outside")
    wait_until(lambda: min(cluster.used_bytes()) >= 16 * MIB)

    with open(b / "folder/top/held", "r+b", buffering=0) as held:
        assert (mounted / "top/bulk").is_dir()
        assert b"detached" in spate("rm", "-r", mounted / "top").stderr
        for mount in (cluster.a, b):
            with pytest.raises(FileNotFoundError):
                (mount / "folder/top/bulk/late").touch()
            assert os.listdir(mount / "folder") == ["outside"]
        wait_until(lambda: max(cluster.used_bytes()) < used + MIB)
        wait_until(lambda: os.fstat(held.fileno()).st_nlink == 0)
        os.pwrite(held.fileno(), b" still", 4)
        os.fsync(held.fileno())
        assert held.read() == b"held still"
    wait_until(lambda: inodes_in_use() == inodes + 1)
    assert spate("cat", f"{remote}/outside").stdout == b"linked"
    spate("fsck")


def test_a_detached_tree_goes_even_if_meta_is_killed_midway(cluster, remote, tmp_path):
    inodes = inodes_in_use()
    make_large_tree(tmp_path)
    spate("cp", "-r", tmp_path, f"{remote}/top")
    meta = cluster.nodes("meta")[0]["pid"]
    removal = cluster.spawn("rm", "-r", f"{remote}/top", stderr=subprocess.PIPE)
    assert b"detached" in removal.stderr.readline()
    end_process(meta)
    cluster.up()
    removal.communicate(timeout=60)
    assert removal.returncode == 0
    assert spate("ls", remote).stdout == b""
    wait_until(lambda: inodes_in_use() == inodes)
    spate("fsck")


def test_rm_removes_only_what_an_ordinary_user_may(remote, mounted, as_user, tmp_path):
    def left_in(name):
        return sorted(str(path.relative_to(mounted)) for path in (mounted / name).rglob("*"))

    make_large_tree(tmp_path)
    for name in ("near", "far"):
        spate("cp", "-r", tmp_path, f"{remote}/{name}")
    assert b"far: Permission denied" in as_user("rm", "-r", f"{remote}/far", status=1).stderr
    mounted.chmod(0o777)

    (mounted / "near/sticky").mkdir()
    (mounted / "near/sticky").chmod(0o1777)
    (mounted / "near/sticky/theirs").touch()
    errors = as_user("rm", "-r", f"{remote}/near", status=1).stderr
    assert b"near/sticky/theirs: Operation not permitted" in errors
    assert b"detached" not in errors
    assert left_in("near") == ["near/sticky", "near/sticky/theirs"]

    # Deeper than the command looks.
    (mounted / "far/bulk/9/closed").mkdir(0o755)
    (mounted / "far/bulk/9/closed/theirs").touch()
    assert b"will come back" in as_user("rm", "-r", f"{remote}/far").stderr
    wait_until((mounted / "far").exists)
    assert left_in("far") == [
        f"far/bulk{tail}" for tail in ("", "/9", "/9/closed", "/9/closed/theirs")
    ]
    spate("fsck")


def test_an_ordinary_user_sets_the_layouts_of_their_own_and_no_quota(remote, mounted, as_user):
    assert b"its owner" in as_user("layout", remote, "--stripe-width=1", status=1).stderr
    os.chown(mounted, USER, USER)
    as_user("layout", remote, "--stripe-width=1")
    assert b"only root" in as_user("quota", remote, "--bytes=1T", status=1).stderr
    assert as_user("quota", remote).stdout.endswith(b"  /\n")


def test_rm_spares_the_directory_that_took_its_working_directorys_name(remote, mounted, b):
    there = b / mounted.name
    (there / "run/out").mkdir(parents=True)
    # The shell is in the old directory before the other mount replaces it.
    script = 'cd "$1/run" && mv "$2/run" "$2/old" && mkdir -p "$2/run/out" && exec "$0" rm -r out'
    run = subprocess.run(["sh", "-c", script, SPATE, mounted, there], capture_output=True)
    assert spate("ls", f"{remote}/run").stdout == b"out\n"
    assert b"has been moved" in run.stderr


def test_rm_refuses_the_root_and_local_files(remote, mounted, tmp_path):
    for root in ("spate:///", f"{remote}/..", mounted.parent, f"{remote}/."):
        assert b"refusing" in spate("rm", "-r", root, status=1).stderr
    spate("rm", "-r", tmp_path, status=2)
    spate("ls", remote)
    assert tmp_path.exists()


@pytest.mark.parametrize("workload", ["write", "read", "randread", "randwrite"])
def test_bench_moves_the_size_once_and_can_run_again(remote, workload):
    for _ in range(2):
        flags = ["--path", remote, "--size", "2M", "--block", "16k", "--jobs", "2", "--json"]
        run = spate("bench", workload, *flags)
        result = json.loads(run.stdout)
        assert (result["bytes"], result["operations"]) == (2 << 20, 128)
        assert 0 < result["latency_us"]["p50"] <= result["latency_us"]["max"]
        assert result["cpu_s_per_gib"]["process"] > 0
        assert b"spate-bench.dat stays" in run.stderr


def test_bench_reads_but_never_writes_a_file_that_it_did_not_make(mounted):
    (mounted / "mine").write_bytes(b"x" * 8192)
    for workload, size in (("write", "4k"), ("randwrite", "4k"), ("read", "1M")):
        spate("bench", workload, "--path", mounted / "mine", "--size", size, status=1)
    spate("bench", "randread", "--path", mounted / "mine", "--size", "8k", "--seconds", "0.1")
    assert (mounted / "mine").read_bytes() == b"x" * 8192

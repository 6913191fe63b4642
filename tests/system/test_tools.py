"""ls, cat, cp, rm and bench against a running cluster."""

import json
import os
import random
import subprocess

import pytest

from cluster import SPATE

ODD_NAMES = [b"new\nline", b"100%20", b"\xff\xfe", b"-r", b'a "b" \\', b"n" * 255]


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
        found[path.relative_to(top)] = (status.st_mode, status.st_mtime_ns, body)
    return found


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


def test_odd_names_are_listed_read_and_removed(remote, tree):
    spate("cp", "-r", f"{tree}/.", remote)
    entries = json.loads(spate("ls", "--json", remote).stdout)["entries"]
    names = [
        bytes.fromhex(e["name_hex"]) if "name_hex" in e else e["name"].encode() for e in entries
    ]
    assert names == sorted(os.listdir(bytes(tree)))
    assert b"dangling -> /nowhere\n" in spate("ls", "-l", remote).stdout
    paths = [remote.encode() + b"/" + name for name in ODD_NAMES]
    assert spate("cat", *paths).stdout == b"".join(ODD_NAMES)
    assert b"too long" in spate("cp", tree / "-r", f"{remote}/{'n' * 256}", status=1).stderr
    spate("rm", *paths)
    assert spate("ls", remote).stdout == b"dangling\nlink\nlocked\n"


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
    os.mkfifo(tree / "pipe")
    errors = spate("cp", "-r", tree / "missing", tree, remote, status=1).stderr
    assert b"missing: No such file" in errors
    assert b"pipe is not a file" in errors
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
    spate("rm", "-r", f"{remote}/wide")
    spate("rm", "-f", f"{remote}/wide")
    assert spate("ls", remote).stdout == b"kept\n"
    assert spate("ls", f"{remote}/kept").stdout == b"file\n"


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

"""spatefs.Client: connecting, names, and how paths are understood."""

import errno
import os
import pickle
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import spatefs
from cluster import noise


def refusal(call, *arguments, **options):
    with pytest.raises(OSError) as caught:
        call(*arguments, **options)
    return caught.value


def test_importing_needs_no_other_package():
    code = "import spatefs, sys; print({'torch', 'numpy', 'fsspec'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_failure_to_connect_names_its_cause(shared_cluster, scratch, monkeypatch):
    (scratch / "key").write_text("not the key of this cluster")
    assert "key" in str(refusal(spatefs.Client, key_file=scratch / "key"))
    assert "absent" in str(refusal(spatefs.Client, key_file=scratch / "absent"))
    assert "deadline" in str(refusal(spatefs.Client, deadline=float("inf")))
    for options in ({"deadline": 0}, {"deadline": float("nan")}, {"io_threads": -1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            spatefs.Client(**options)
    monkeypatch.delenv("SPATE_CLUSTER")
    monkeypatch.setenv("XDG_DATA_HOME", str(scratch))
    assert "cluster=HOST:PORT" in str(refusal(spatefs.Client))


def test_a_pickle_names_the_key_file_but_holds_no_key(shared_client, folder, monkeypatch):
    pickled = pickle.dumps(shared_client)
    assert Path(os.environ["SPATE_KEY_FILE"]).read_bytes().strip() not in pickled
    monkeypatch.delenv("SPATE_CLUSTER")
    monkeypatch.delenv("SPATE_KEY_FILE")
    with pickle.loads(pickled) as copy:
        assert copy.exists(folder.path)


def test_a_closed_client_refuses_calls_but_its_open_files_go_on(shared_client, folder):
    with shared_client.open(f"{folder.path}/f", "wb") as file:
        shared_client.close()
        file.write(b"late")
    assert (folder.mounted / "f").read_bytes() == b"late"
    with pytest.raises(ValueError, match="closed"):
        shared_client.stat("/")


def test_attributes_agree_with_the_mount_and_heed_the_umask(shared_client, folder):
    before = os.umask(0o027)
    try:
        shared_client.makedirs(f"{folder.path}/a/b")
        shared_client.write_bytes(f"{folder.path}/a/b/f", noise(5000))
    finally:
        os.umask(before)
    for name, mode in (("a", stat.S_IFDIR | 0o750), ("a/b/f", stat.S_IFREG | 0o640)):
        ours, theirs = shared_client.stat(f"{folder.path}/{name}"), (folder.mounted / name).stat()
        assert ours.st_mode == mode
        for field in ("st_mode", "st_ino", "st_nlink", "st_uid", "st_size", "st_mtime_ns"):
            assert getattr(ours, field) == getattr(theirs, field)


def test_errors_are_the_usual_subclasses_with_the_callers_path(shared_client, folder):
    client, file, absent = shared_client, f"{folder.url}/f", f"{folder.url}/absent"
    client.write_bytes(file, b"x")
    for call, path, kind in (
        (client.stat, absent, FileNotFoundError),
        (client.read_bytes, absent, FileNotFoundError),
        (client.scandir, absent, FileNotFoundError),
        (client.read_bytes, folder.url, IsADirectoryError),
        (client.unlink, folder.url, IsADirectoryError),
        (client.listdir, file, NotADirectoryError),
        (client.rmtree, file, NotADirectoryError),
        (client.mkdir, file, FileExistsError),
        (client.makedirs, folder.url, FileExistsError),
    ):
        error = refusal(call, path)
        assert (type(error), error.filename) == (kind, path)
    assert refusal(client.makedirs, file, exist_ok=True).errno == errno.EEXIST
    assert refusal(client.rmdir, folder.url).errno == errno.ENOTEMPTY
    assert refusal(client.rmtree, "/").errno == errno.EBUSY
    assert not client.exists(absent)
    assert not client.exists(f"{file}/below")


def test_permissions_are_those_of_the_process(shared_client, folder):
    shared_client.mkdir(f"{folder.url}/private", 0o700)
    try:
        os.seteuid(1234)
    except OSError:
        pytest.skip("there is no other user to be")
    try:
        assert type(refusal(shared_client.listdir, f"{folder.url}/private")) is PermissionError
    finally:
        os.seteuid(0)


def test_rename_replaces_refuses_or_exchanges(shared_client, folder):
    a, b = f"{folder.path}/a", f"{folder.path}/b"
    shared_client.write_bytes(a, b"1")
    shared_client.write_bytes(b, b"2")
    error = refusal(shared_client.rename, a, b, replace=False)
    assert (type(error), error.filename, error.filename2) == (FileExistsError, a, b)
    shared_client.rename(a, b, exchange=True)
    assert shared_client.read_bytes(a) == b"2"
    shared_client.rename(a, b)
    assert shared_client.listdir(folder.path) == ["b"]
    assert shared_client.read_bytes(b) == b"2"


def test_scandir_gives_every_entry_with_its_attributes(shared_client, folder):
    names = [f"{number:04}" for number in range(1100)]
    for name in names:
        shared_client.mkdir(f"{folder.url}/{name}")
    shared_client.write_bytes(os.fsencode(folder.url) + b"/\xff", b"abc")
    (folder.mounted / "link").symlink_to("0000")
    *directories, link, file = shared_client.scandir(folder.url)
    assert [entry.name for entry in directories if entry.is_dir()] == names
    assert link.is_symlink() and link.is_dir() and not link.is_dir(follow_symlinks=False)
    assert (file.name, file.is_file(), file.stat().st_size) == (os.fsdecode(b"\xff"), True, 3)
    assert shared_client.read_bytes(file) == b"abc"


def test_a_removed_tree_is_gone_from_the_local_mount_too(shared_client, folder):
    (folder.mounted / "tree/below").mkdir(parents=True)
    shared_client.rmtree(f"{folder.url}/tree")
    assert not (folder.mounted / "tree").exists()
    assert shared_client.listdir(folder.url) == []


def test_every_form_of_path_leads_to_the_same_file(shared_client, folder, scratch, monkeypatch):
    shared_client.write_bytes(f"{folder.path}/f", b"found")
    address = os.environ["SPATE_CLUSTER"]
    (scratch / "way in").symlink_to(folder.mounted)
    (folder.mounted / "absolute").symlink_to(folder.mounted / "f")
    monkeypatch.chdir(folder.mounted)
    forms = [
        os.fsencode(f"{folder.path}/f"),
        Path(folder.url) / "f",
        f"spate://{address}{folder.path}/f",
        f"spate://localhost:{address.rpartition(':')[2]}{folder.path}/f",
        folder.mounted / "f",
        folder.mounted / "absolute",
        scratch / "way in/f",
        "f",
        f"../../{folder.mounted.parent.name}{folder.path}/f",
    ]
    assert shared_client.read_batch([(form, 0, None) for form in forms]) == [b"found"] * len(forms)
    for form in forms:
        client, path = spatefs.locate(form)
        assert (path, client.read_bytes(path)) == (f"{folder.url}/f", b"found")
    shared_client.unlink(folder.mounted / "absolute")
    assert shared_client.listdir(".") == ["f"]


def test_doubtful_paths_are_refused(shared_client, folder, scratch, monkeypatch):
    monkeypatch.chdir(scratch)
    for path in ("relative", "spate://dir/file", Path("spate://host:1/file"), "/a\0b"):
        with pytest.raises(ValueError):
            shared_client.stat(path)
    (folder.mounted / "way out").symlink_to(scratch)
    (folder.mounted / "loop").symlink_to("loop")
    assert refusal(shared_client.mkdir, folder.mounted / "way out/new").errno == errno.EXDEV
    assert refusal(shared_client.stat, folder.mounted / "loop").errno == errno.ELOOP
    assert refusal(shared_client.rmtree, f"{folder.mounted}/.").errno == errno.EINVAL


def test_bind_mounts_keep_their_folder_and_their_restrictions(shared_client, folder, scratch):
    shared_client.write_bytes(f"{folder.path}/f", b"kept")
    bound = scratch / "bound"
    bound.mkdir()
    subprocess.run(["mount", "--bind", folder.mounted, bound], check=True)
    try:
        assert refusal(shared_client.rmtree, bound).errno == errno.EBUSY
        subprocess.run(["mount", "-o", "remount,bind,ro", bound], check=True)
        assert refusal(shared_client.write_bytes, bound / "f", b"").errno == errno.EROFS
        assert refusal(shared_client.unlink, bound / "f").errno == errno.EROFS
        assert refusal(spatefs.locate, bound, writing=True).errno == errno.EROFS
        assert shared_client.read_bytes(bound / "f") == b"kept"
    finally:
        subprocess.run(["umount", bound], check=True)


def test_a_path_in_another_cluster_is_refused(shared_client, cluster):
    for path in (cluster.a / "f", f"spate://{os.environ['SPATE_CLUSTER']}/f"):
        assert refusal(shared_client.write_bytes, path, b"x").errno == errno.EXDEV

"""Tokens, as operators and users meet them. unit/server/token_test.cc has the forged requests."""

import contextlib
import fcntl
import json
import os
import pwd

import pytest

from cluster import MIB, noise, stop_process, wait_until
from mount_calls import errno_of, needs_root


def create(cluster, *flags):
    """Gives the flag that uses it, and its id."""
    made = json.loads(cluster.run("token", "create", *flags, "--json").stdout)
    (path := cluster.folder / f"token-{made['id']}").write_text(made["token"])
    return f"--key-file={path}", made["id"]


def create_own(cluster, *flags):
    return create(cluster, "--user", str(os.getuid()), "--group", str(os.getgid()), *flags)


def listed(cluster):
    return json.loads(cluster.run("token", "list", "--json").stdout)["tokens"]


def test_a_user_works_in_a_directory_as_the_tokens_user_until_it_is_revoked(cluster, a, scratch):
    (a / "teams/vision").mkdir(parents=True)
    (a / "teams/vision").chmod(0o777)
    (a / "teams/speech").mkdir()
    (a / "teams/speech/notes").write_text("theirs")
    (scratch / "weights").write_bytes(noise(5 * MIB))
    who = ("--user", "4321", "--group", "50", "--group", "60", "--name", "job\x1b[2J")
    token, number = create(cluster, *who, "--path", a / "teams/vision", "--expires", "30d")

    cluster.run("cp", token, scratch / "weights", "spate:///teams/vision/")
    assert cluster.run("cat", token, "spate:///teams/vision/weights").stdout == noise(5 * MIB)
    made = (a / "teams/vision/weights").stat()
    assert (made.st_uid, made.st_gid) == (4321, 50)
    assert cluster.run("ls", token, "spate:///teams").stdout.split() == [b"vision"]
    assert "outside the directory" in cluster.error_of("cat", token, "spate:///teams/speech/notes")
    assert b"the 3 nodes that are up answer" in cluster.run("doctor", token, check=False).stdout

    (a / "teams/vision").rename(a / "teams/sight")
    (shown,) = listed(cluster)
    assert (shown["id"], shown["groups"], shown["path"]) == (number, [50, 60], "/teams/sight")
    assert shown["expires_s"] - shown["created_s"] == 30 * 86400
    assert "token" not in shown
    assert rb"job\x1b[2J" in cluster.run("token", "list").stdout.replace(b"x1B", b"x1b")

    cluster.down()
    cluster.up()
    cluster.run("rm", token, "spate:///teams/sight/weights")
    cluster.run("fsck")
    cluster.run("token", "revoke", number)
    assert "has been revoked; ask for a new one" in cluster.error_of("ls", token, "spate:///")
    assert "none has the id" in cluster.error_of("token", "revoke", number)
    assert listed(cluster) == []


def test_mistakes_and_what_needs_the_key_are_named(cluster, a, scratch):
    (a / "file").touch()
    for words, status, cause in [
        (["create"], 2, "needs --user"),
        (["create", "--user", "no such user"], 1, "no user 'no such user'"),
        (["create", "--user", "4321"], 2, "give its --group"),
        (["create", "--user", "0", "--group", "no such group"], 1, "no group"),
        (["create", "--user", "0", "--path", "spate:///absent"], 1, "/absent: No such file"),
        (["create", "--user", "0", "--path", a / "file"], 1, "Not a directory"),
        (["create", "--user", "0", "--path", scratch], 2, "not under a SpateFS mount"),
        (["create", "--user", "0", "--expires", "0"], 2, "--expires"),
        (["create", "--user", "0", "--name", "n" * 65], 1, "1 to 64 bytes"),
        (["create", "--user", "0", *(f"--group={n}" for n in range(700))], 1, "fewer groups"),
        (["revoke"], 2, "needs a token's id"),
    ]:
        assert cause in cluster.error_of("token", *words, status=status)
    assert listed(cluster) == []

    text = cluster.run("token", "create", "--user", "root").stdout
    (scratch / "token").write_bytes(text)
    assert listed(cluster)[0]["groups"][0] == pwd.getpwnam("root").pw_gid
    for words in [
        ["token", "create", "--user", "0"],
        ["token", "list"],
        ["top"],
        ["fsck"],
        ["backup", scratch / "backup"],
        ["node", "drain", "2"],
        ["seal", "spate:///"],
        ["quota", "spate:///", "--bytes", "1G"],
        ["storage", "--disk", scratch / "disk", "--listen", "127.0.0.1:0"],
        ["meta", "--store", scratch / "store", "--listen", "127.0.0.1:0"],
        ["cat", "--cache-dir", scratch / "cache", "--cache-group", "g", "spate:///file"],
    ]:
        error = cluster.error_of(*words, "--key-file", scratch / "token")
        assert "needs the cluster's key, not a token" in error, words
    (scratch / "token").write_bytes(text[:-30])
    assert "cut short" in cluster.error_of("ls", "--key-file", scratch / "token", "spate:///")


def test_a_mount_with_a_token_keeps_files_that_have_lost_their_names(cluster, a):
    (a / "home/one").mkdir(parents=True)
    (a / "home/two").mkdir()
    (a / "elsewhere").write_text("linked in")
    os.link(a / "elsewhere", a / "home/linked")
    token, number = create_own(cluster, "--path", a / "home")
    top = cluster.mount("b", token)
    home = top / "home"
    assert os.listdir(top) == ["home"]
    assert errno_of(os.stat, top / "elsewhere") == errno_of(os.mkdir, top / "new") == "EACCES"
    assert os.statvfs(home).f_blocks > 0

    (home / "linked").chmod(0o640)
    assert (home / "linked").read_text() == "linked in"
    (home / "one/file").write_text("text")
    os.link(home / "one/file", home / "two/file")
    (home / "one/file").unlink()
    os.setxattr(home / "two/file", "user.note", b"kept")

    with open(home / "two/file", "r+b", buffering=0) as file:
        (home / "two/file").unlink()
        os.fchmod(file.fileno(), 0)
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(noise(9 * MIB))
        os.fsync(file.fileno())
        file.truncate(5 * MIB)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), 9 * MIB, 0) == noise(9 * MIB)[: 5 * MIB]

    (a / "home/large").write_bytes(noise(9 * MIB))
    descriptor = os.open(home / "large", os.O_RDONLY)
    cluster.run("token", "revoke", number)
    assert errno_of(os.pread, descriptor, 100, 8 * MIB) in ("EIO", "EKEYREVOKED")
    assert errno_of(os.listdir, home) == "EKEYREVOKED"
    with contextlib.suppress(OSError):
        os.close(descriptor)


@needs_root
def test_sealed_and_linked_files_keep_their_permissions(cluster, a, linked, scratch):
    linked.link({"public": noise(9 * MIB), "private": b"secret", "shared": b"before"})
    (linked.folder / "private").chmod(0o600)
    (linked.folder / "shared").chmod(0o622)
    (a / "sealed").mkdir()
    (a / "sealed/public").write_text("public")
    (a / "sealed/private").touch(0o600)
    cluster.run("seal", a / "sealed")
    token, _ = create(cluster, "--user", "4321", "--group", "4321")

    both = ["spate:///sealed/public", "spate:///data/public"]
    cached = cluster.run("cat", token, "--cache-dir", scratch / "cache", *both * 2)
    assert (cached.stdout, cached.stderr) == ((b"public" + noise(9 * MIB)) * 2, b"")
    for folder in ("sealed", "data"):
        assert "Permission denied" in cluster.error_of("cat", token, f"spate:///{folder}/private")
    with open(cluster.mount("b", token) / "data/shared", "ab") as file:
        file.write(b" and after")
    assert linked.read("shared") == b"before and after"


@needs_root
def test_others_on_the_host_make_nothing_in_the_name_of_a_mounts_token(cluster, a):
    a.chmod(0o1777)
    folder = os.open(cluster.mount("b", create(cluster, "--user=4321", "--group=1")[0]), os.O_PATH)
    for uid in (4321, 5000):
        os.seteuid(uid)
        try:
            errors = [
                errno_of(lambda: os.close(os.open("file", os.O_CREAT | os.O_EXCL, dir_fd=folder))),
                errno_of(lambda: os.mkdir("folder", dir_fd=folder)),
                errno_of(lambda: os.mkfifo("fifo", dir_fd=folder)),
                errno_of(lambda: os.symlink("file", "symlink", dir_fd=folder)),
            ]
        finally:
            os.seteuid(0)
        assert errors == [None if uid == 4321 else "EACCES"] * 4
        for name in os.listdir(cluster.folder / "b"):
            (os.rmdir if name == "folder" else os.unlink)(name, dir_fd=folder)
    os.close(folder)


@pytest.mark.parametrize("transport", ["tls", "rdma"])
def test_tokens_work_by_each_transport(new_cluster, scratch, transport):
    flags = ("--transport", transport, "--rdma-provider", "tcp")
    cluster = new_cluster().up(*flags)
    token, _ = create_own(cluster)
    (scratch / "file").write_bytes(noise(3 * MIB))
    cluster.run("cp", token, *flags, scratch / "file", "spate:///")
    assert cluster.run("cat", token, *flags, "spate:///file").stdout == noise(3 * MIB)


def test_every_meta_server_obeys_and_a_silent_node_is_waited_out(new_cluster, new_store):
    cluster = new_cluster().up("--store", new_store("postgresql"), "--metas", "2")
    token, number = create_own(cluster)
    metas = [f"--cluster={node['address']}" for node in cluster.nodes("meta")]
    for meta in metas:
        cluster.run("status", token, meta)
    stop_process(cluster.nodes()[0]["pid"])
    assert b"waiting up to 10 s for" in cluster.run("token", "revoke", number).stderr
    for meta in metas:
        assert "revoked" in cluster.error_of("status", token, meta)


def test_an_expired_token_is_refused_and_listed_as_such(cluster):
    token, _ = create_own(cluster, "--expires", "1s")
    wait_until(lambda: listed(cluster)[0]["expired"])
    assert "has expired" in cluster.error_of("ls", token, "spate:///")

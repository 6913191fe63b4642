"""Exporting to a bucket and releasing space, with crashes and rivals at each step."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster import KIB, MIB, noise, overwrite, wait_until
from comparison.s3 import Response

MULTIPART = noise(33 * MIB + 1)


def is_upload(request):
    return request.method == "PUT"


def is_completion(request):
    return request.method == "POST" and "uploadId" in request.path


def test_files_are_exported_released_and_come_back(linked):
    files = {"empty": b"", "a b/é+%": b"odd", "large": MULTIPART, "sparse": bytes(3 * MIB) + b"x"}
    linked.link()
    (linked.folder / "a b").mkdir()
    for name, data in files.items():
        with (linked.folder / name).open("wb") as file:
            file.seek(len(data) - len(data.lstrip(b"\0")))
            file.write(data.lstrip(b"\0"))
    os.link(linked.folder / "a b/é+%", linked.folder / "a b/second name")
    before = (linked.folder / "large").stat()
    assert linked.report("tier", "--status")["unexported"]["files"] == 5
    assert linked.tier("--release-older-than=1h")[1] == 0
    assert all(linked.get(name) == files[name] for name in ("empty", "large", "sparse"))
    assert linked.tier() == (0, 0)

    assert linked.tier("--release")[0] == 0
    wait_until(lambda: linked.cluster.used_bytes() == [0] * 3)
    assert linked.report("tier", "--status")["loaded_bytes"] == 0
    assert linked.report("link", "--refresh")["replaced"] == 0
    assert {name: (linked.folder / name).read_bytes() for name in files} == files
    after = (linked.folder / "large").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)

    overwrite(linked.folder / "sparse", b"changed")
    assert linked.tier() == (1, 0)
    assert linked.get("sparse") == b"changed" + files["sparse"][7:]
    linked.cluster.run("fsck", "--deep")


@pytest.mark.parametrize(
    ("step", "after"), [(is_upload, False), (is_completion, False), (is_completion, True)]
)
def test_a_kill_during_an_export_loses_nothing(linked, step, after):
    linked.link({"file": b"old"})
    (linked.folder / "file").write_bytes(MULTIPART)
    gate = linked.hold(step, after=after)
    exporting = linked.cluster.spawn("tier", linked.folder, "--release")
    assert gate.reached.wait(60)
    exporting.kill()
    assert linked.read("file") == MULTIPART
    assert linked.get("file") == (MULTIPART if after else b"old")

    # The request that was held arrives at last, when the file has moved on and been released.
    (linked.folder / "file").write_bytes(b"newer")
    assert linked.tier("--release") == (1, 1)
    answered = len(linked.proxy.log)
    gate.opened.set()
    wait_until(lambda: len(linked.proxy.log) > answered)
    assert linked.read("file") == linked.get("file") == b"newer"
    assert b"<Upload>" not in linked.bucket.request("GET", "", query="?uploads")


def test_a_write_during_an_export_or_before_a_release_keeps_the_file(linked):
    linked.link()
    (path := linked.folder / "file").write_bytes(b"first")
    with ThreadPoolExecutor(1) as pool:
        gate = linked.hold(is_upload, after=True)
        tiering = pool.submit(linked.tier, "--release")
        assert gate.reached.wait(60)
        overwrite(path, b"SECOND")
        gate.opened.set()
        assert tiering.result() == (0, 0)
        assert linked.tier() == (1, 0)

        gate = linked.hold(lambda request: request.method == "HEAD", after=True)
        tiering = pool.submit(linked.tier, "--release")
        assert gate.reached.wait(60)
        overwrite(path, b"third!")
        gate.opened.set()
        assert tiering.result() == (0, 0)

    with path.open("r+b", buffering=0) as idle_writer:
        assert linked.tier("--release") == (1, 0)
        idle_writer.write(b"4")
    linked.refuse_all()
    assert linked.read("file") == b"4hird!"


def test_writes_and_reads_that_race_releases_see_every_byte(linked, b):
    expected = [bytearray(noise(2 * MIB + 100, n)) for n in range(6)]
    linked.link({str(n): bytes(data) for n, data in enumerate(expected)})
    ended = threading.Event()

    def use(number):
        pick, data = random.Random(number), expected[number]
        while not ended.wait(pick.choice([0, 0.01, 0.3, 3.5])):
            writer, reader = pick.sample([linked.folder, b / "data"], 2)
            at, patch = pick.randrange(len(data)), pick.randbytes(10 * KIB)
            overwrite(writer / str(number), patch, at)
            data[at : at + len(patch)] = patch
            assert (reader / str(number)).read_bytes() == data

    with ThreadPoolExecutor(len(expected)) as pool:
        users = [pool.submit(use, number) for number in range(len(expected))]
        released = 0
        try:
            while released < 8 and not any(user.done() for user in users):
                released += linked.tier("--release")[1]
        finally:
            ended.set()
        for user in users:
            user.result()
    linked.tier("--release")
    assert all(linked.read(n) == linked.get(str(n)) == data for n, data in enumerate(expected))


def test_an_object_is_not_replaced_while_it_has_the_only_copy_of_a_moved_file(linked):
    linked.link({"latest": b"step 1"})
    for name in ("moved", "moved again"):
        (linked.folder / "latest").rename(linked.cluster.a / name)
        linked.report("link", "--refresh")
    (linked.folder / "latest").write_bytes(b"step 2")
    assert linked.tier() == (1, 0)
    assert linked.get("latest") == b"step 2"
    assert linked.cluster.read("moved") == linked.cluster.read("moved again") == b"step 1"


def test_an_object_that_goes_while_its_release_waits_leaves_an_ordinary_file(linked):
    linked.link()
    (linked.folder / "only").write_bytes(b"copy")
    os.truncate(linked.folder / "only", 3 * MIB)
    sparse = b"copy".ljust(3 * MIB, b"\0")
    assert linked.tier() == (1, 0)

    def delete_once_seen(request, forward):
        response = forward(request)
        if request.method == "HEAD":
            linked.bucket.request("DELETE", linked.prefix + "only")
        return response

    linked.proxy.intercept = delete_once_seen
    assert "only: it is not released" in linked.cluster.error_of("tier", linked.folder, "--release")
    linked.heal()
    assert linked.report("link", "--refresh")["removed"] == 0
    assert linked.read("only") == sparse
    assert linked.tier() == (1, 0)
    linked.put({"only": b"theirs"})
    assert linked.report("link", "--refresh")["skipped"] == 1
    assert linked.read("only") == sparse


def test_a_refresh_keeps_a_file_whose_release_was_cut_short(linked):
    linked.link()
    for name in ("changed", "gone"):
        (linked.folder / name).write_bytes(b"ours")
    assert linked.tier() == (2, 0)
    asked = set()

    def refuse_the_last_look(request, forward):
        if request.method == "HEAD" and request.path in asked:
            return Response(403, {}, b"")
        asked.add(request.path)
        return forward(request)

    linked.proxy.intercept = refuse_the_last_look
    linked.cluster.error_of("tier", linked.folder, "--release")
    linked.heal()
    linked.put({"changed": b"theirs"})
    linked.bucket.request("DELETE", linked.prefix + "gone")
    linked.report("link", "--refresh")
    assert linked.read("changed") == linked.read("gone") == b"ours"
    (linked.folder / "gone").write_bytes(b"written again")


def test_nothing_is_released_or_replaced_unless_the_bucket_is_as_expected(linked):
    linked.link()
    for name in ("contested", "lost", "spoiled"):
        (linked.folder / name).write_bytes(b"ours")
    linked.put({"contested": b"theirs"})

    def spoil(request, forward):
        if is_upload(request) and request.path.endswith("spoiled"):
            return Response(200, {"etag": '"made up"'}, b"")
        return forward(request)

    linked.proxy.intercept = spoil
    errors = linked.cluster.error_of("tier", linked.folder)
    assert "contested: someone else" in errors
    assert "spoiled: the bucket does not show" in errors
    linked.bucket.request("DELETE", linked.prefix + "lost")
    assert "lost: it is not released" in linked.cluster.error_of("tier", linked.folder, "--release")
    assert linked.get("contested") == b"theirs"
    linked.refuse_all()
    assert {path.read_bytes() for path in linked.folder.iterdir()} == {b"ours"}


def test_an_upload_that_is_damaged_or_whose_reply_is_lost_is_made_again(linked):
    linked.link()
    (linked.folder / "file").write_bytes(b"right")
    faults = ["lost", "damaged"]

    def misbehave(request, forward):
        fault = faults.pop() if is_upload(request) and faults else None
        if fault == "damaged":
            request.body = b"wrong"
        response = forward(request)
        return Response(502, {}, b"") if fault == "lost" else response

    linked.proxy.intercept = misbehave
    assert (linked.tier(), linked.get("file"), faults) == ((1, 0), b"right", [])


def test_a_full_cluster_releases_its_oldest_files_by_a_standing_policy(new_cluster, link_to):
    linked = link_to(new_cluster().up("--capacity", "200M"))
    linked.link()
    data = noise(15 * MIB)
    (linked.folder / "old").write_bytes(data)
    linked.report("tier", "--every=1s", "--release-above=12")
    assert wait_until(lambda: linked.get("old")) == data
    linked.cluster.down()
    linked.cluster.up()
    del linked.proxy.log[:]
    wait_until(lambda: len(linked.proxy.log) >= 2)  # It is still run, and "old" is older by now.
    assert linked.report("tier", "--status")["loaded_bytes"] == len(data)

    (linked.folder / "new").write_bytes(data)
    wait_until(lambda: linked.get("new"))
    wait_until(lambda: linked.report("tier", "--status")["loaded_bytes"] == len(data))
    assert "last_outcome" in linked.report("tier", "--status")["policy"]
    assert "policy" not in linked.report("tier", "--stop")
    linked.refuse_all()
    assert linked.read("new") == data
    linked.cluster.error_of("cat", "spate:///data/old")

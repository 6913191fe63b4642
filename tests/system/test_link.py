"""Directories linked to a bucket on a real S3 server: importing, loading and warming."""

import errno
import itertools
import os
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster import MIB, end_process, noise, wait_until
from comparison.s3 import ACCESS_KEY, SECRET_KEY, Minio, Response

ODD_KEYS = ["a b+c", "100%20", "q?x=1&y#z", "é/日本語", "<&>'\"", "line\nend", " ", "~*(!)[;]=,@$"]
LARGE = noise(20 * MIB + 5)


def listing(*keys):
    entries = "".join(
        f"<Contents><Key>some prefix/{key}</Key><ETag>e</ETag><Size>0</Size></Contents>"
        for key in sorted(keys)
    )
    page = f"<ListBucketResult><IsTruncated>false</IsTruncated>{entries}</ListBucketResult>"
    return lambda request, forward: Response(200, {}, page.encode())


def fail_to_read(path):
    with pytest.raises(OSError, match="Input/output") as caught:
        path.read_bytes()
    assert caught.value.errno == errno.EIO


def test_objects_become_files_that_are_loaded_once_and_in_part(linked, b):
    objects = {key: key.encode() for key in ODD_KEYS} | {"empty": b"", "x/y/large": LARGE}
    linked.bucket.put("some prefixed/other", b"outside")
    assert linked.link(objects)["added"] == len(objects)
    large = linked.folder / "x/y/large"
    assert (large.stat().st_size, large.stat().st_blocks > 0) == (len(LARGE), True)
    with large.open("rb", buffering=0) as file:
        assert os.lseek(file.fileno(), 0, os.SEEK_HOLE) == len(LARGE)
        assert linked.proxy.fetched_bytes() == 0
        assert os.pread(file.fileno(), 10, 9 * MIB) == LARGE[9 * MIB :][:10]
    assert linked.proxy.fetched_bytes() == 8 * MIB

    with ThreadPoolExecutor(6) as pool:
        readers = [large.read_bytes, (b / "data/x/y/large").read_bytes]
        readers += [lambda: linked.read("x/y/large")] * 4
        assert all(data == LARGE for data in pool.map(lambda read: read(), readers))
    assert linked.proxy.fetched_bytes() == len(LARGE)
    files = [path for path in linked.folder.rglob("*") if path.is_file()]
    assert {str(path.relative_to(linked.folder)): path.read_bytes() for path in files} == objects
    linked.cluster.run("fsck", "--deep")


def test_keys_that_map_to_no_path_are_reported_and_their_siblings_list(linked):
    bad = ["a//b", "x/y", "/root", "up/../z", "n" * 256]
    linked.proxy.intercept = listing(*bad, "a/c", "x", "dir/")  # MinIO cannot hold such keys.
    done = linked.cluster.run("link", linked.folder, linked.url)
    assert sorted(re.findall(r"skipped the key '(.*)':", done.stderr.decode())) == sorted(bad)
    found = {
        str(path.relative_to(linked.folder)): path.is_dir() for path in linked.folder.rglob("*")
    }
    assert found == {"a": True, "a/c": False, "dir": True, "x": False}


def test_a_listing_of_many_pages_is_followed_as_it_grows_and_shrinks(linked):
    keys = [f"{number % 7}/{number}" for number in range(1500)]

    def serve(wanted):
        def answer(request, forward):
            token = re.search(r"continuation-token=(\d+)", request.path)
            start = int(token[1]) if token else 0
            page = listing(*sorted(wanted)[start : start + 400])(request, forward)
            if start + 400 < len(wanted):
                token = f"<NextContinuationToken>{start + 400}</NextContinuationToken>"
                more = f"true</IsTruncated>{token}"
                page.body = page.body.replace(b"false</IsTruncated>", more.encode())
            return page

        linked.proxy.intercept = answer

    def check(wanted, report, added, removed):
        assert (report["added"], report["removed"]) == (added, removed)
        names = linked.cluster.run("ls", *(f"spate:///data/{n}" for n in range(7))).stdout.split()
        assert sorted(n.decode() for n in names if n.isdigit()) == sorted(k[2:] for k in wanted)

    serve(keys[:1300])
    check(keys[:1300], linked.link(), 1300, 0)
    few = ["0/0", "6/6", keys[-1]]
    serve(few)
    check([*keys[:1300], keys[-1]], linked.link(), 1, 0)
    check(few, linked.report("link", "--refresh"), 0, 1298)
    serve([])
    check([], linked.report("link", "--refresh"), 0, 3)


def test_many_readers_get_right_bytes_from_a_bucket_that_delays_throttles_and_cuts_off(linked):
    objects = {f"{n}": noise(size, n) for n, size in enumerate([1, 5000, MIB, 9 * MIB, 17 * MIB])}
    linked.link(objects)
    turns = itertools.count()

    def misbehave(request, forward):
        turn = next(turns) % 4
        if turn == 0:
            return Response(503, {}, b"<Error><Code>SlowDown</Code></Error>")
        response = forward(request)
        if turn == 1:
            response.cut_at = len(response.body) // 2
        elif turn == 2:  # A reply that is whole as far as HTTP can tell.
            response.body = response.body[:-1]
        return response

    def read_all(seed):
        names = random.Random(seed).sample(sorted(objects), len(objects))
        read = linked.read if seed % 8 == 0 else lambda name: (linked.folder / name).read_bytes()
        return all(read(name) == objects[name] for name in names)

    linked.proxy.delay_s, linked.proxy.intercept = 0.03, misbehave
    with ThreadPoolExecutor(32) as pool:
        assert all(pool.map(read_all, range(32)))
    assert next(turns) > 8


@pytest.mark.parametrize("heeds_conditions", [True, False])
def test_a_changed_object_is_never_mixed_with_its_old_bytes(linked, heeds_conditions):
    def forget_condition(request, forward):
        for header in ("if-match", "authorization"):
            request.headers.pop(header, None)
        return forward(request)

    linked.link({"changed": LARGE, "gone": b"1", "edited": b"2", "same": b"3"})
    if not heeds_conditions:
        linked.proxy.intercept = forget_condition
    (linked.folder / "edited").write_bytes(b"mine")
    new = noise(len(LARGE), 1)
    with (linked.folder / "changed").open("rb", buffering=0) as old:
        assert old.read(10) == LARGE[:10]
        linked.put({"changed": new, "edited": b"theirs", "new": b"4"})
        linked.bucket.request("DELETE", linked.prefix + "gone")
        assert "link --refresh" in linked.cluster.error_of("cat", "spate:///data/changed")
        fail_to_read(linked.folder / "gone")

        report = linked.report("link", "--refresh")
        assert [report[n] for n in ("added", "replaced", "removed", "skipped")] == [1, 1, 1, 1]
        with pytest.raises(OSError, match="Input/output"):
            os.pread(old.fileno(), 10, 17 * MIB)
    assert (linked.folder / "changed").read_bytes() == new
    assert (linked.read("edited"), linked.read("new"), linked.read("same")) == (b"mine", b"4", b"3")


def test_a_linked_file_takes_any_change(linked):
    data = noise(9 * MIB)
    linked.link(dict.fromkeys(["overwritten", "patched", "appended", "cut", "grown"], data))
    linked.refuse_all()
    (linked.folder / "overwritten").write_bytes(b"new")
    with pytest.raises(OSError, match="Input/output"):
        os.truncate(linked.folder / "cut", 5)
    linked.heal()

    with (linked.folder / "patched").open("r+b") as file:
        file.write(b"new")
    with (linked.folder / "appended").open("ab") as file:
        file.write(b"new")
    os.truncate(linked.folder / "cut", 5)
    os.truncate(linked.folder / "grown", 11 * MIB)
    linked.refuse_all()
    assert linked.read("overwritten") == b"new"
    assert linked.read("patched") == b"new" + data[3:]
    assert linked.read("appended") == data + b"new"
    assert linked.read("cut") == data[:5]
    assert linked.read("grown") == data + bytes(2 * MIB)
    linked.cluster.run("fsck")


def test_a_sealed_tree_loads_and_is_released_like_any_other(linked):
    objects = {"warm": noise(MIB), "cold": noise(9 * MIB, 1)}
    linked.link(objects)
    assert linked.read("warm") == objects["warm"]
    linked.cluster.run("seal", linked.folder)
    for _ in range(2):
        assert {name: linked.read(name) for name in objects} == objects
        linked.cluster.run("fsck", "--deep")
        assert linked.tier("--release") == (0, 2)
    assert (linked.folder / "cold").read_bytes() == objects["cold"]
    linked.put({"more": b""})
    assert (
        b"'more': its file or directory is sealed"
        in linked.cluster.run("link", linked.folder, "--refresh").stderr
    )


def test_warming_resumes_and_then_needs_the_bucket_no_more(linked):
    objects = {f"{n % 3}/{n:02}": noise(100_000, n) for n in range(20)} | {"large": LARGE}
    linked.link(objects)
    gate = linked.hold(lambda request: request.path.endswith("/13"))
    warming = linked.cluster.spawn("warm", linked.folder, "--jobs=1")
    assert gate.reached.wait(60)
    warming.kill()
    gate.opened.set()
    total = sum(map(len, objects.values()))
    report = linked.report("warm")
    assert (report["files"], report["bytes"]) == (len(objects), total)
    assert len(LARGE) < report["fetched_bytes"] < total
    assert linked.proxy.fetched_bytes() == total

    linked.refuse_all()
    assert linked.report("warm")["fetched_bytes"] == 0
    assert {name: (linked.folder / name).read_bytes() for name in objects} == objects


def test_a_load_outlives_the_node_that_began_it(linked):
    linked.link({"large": LARGE})
    gate = linked.hold(lambda request: True)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(linked.read, "large")
        assert gate.reached.wait(60)
        port = f":{linked.proxy.server_port}"
        sockets = subprocess.check_output(["ss", "-tnpH", "dst", f"127.0.0.1{port}"], text=True)
        nodes = {node["pid"] for node in linked.cluster.nodes()}
        end_process(min(nodes & set(map(int, re.findall(r"pid=(\d+)", sockets)))))
        gate.opened.set()
        assert reading.result() == LARGE


def test_a_mistake_is_named_and_makes_nothing(linked):
    def error_with(settings, *words, status=1):
        kept = dict(linked.cluster.environment)
        linked.cluster.environment |= settings
        message = linked.cluster.error_of("link", linked.folder, *words, status=status)
        linked.cluster.environment = kept
        return message

    assert "NoSuchBucket" in error_with({}, "s3://no-such-bucket")
    assert "SignatureDoesNotMatch" in error_with({"AWS_SECRET_ACCESS_KEY": "wrong"}, linked.url)
    assert "no credentials" in error_with({"AWS_ACCESS_KEY_ID": ""}, linked.url, status=2)
    assert "s3://BUCKET" in error_with({}, "gs://bucket", status=2)
    assert os.listdir(linked.cluster.a) == []
    assert "not linked" in linked.cluster.error_of("tier", linked.cluster.a)
    linked.link()
    assert "is linked to" in error_with({}, linked.url + "other")
    assert "within" in linked.cluster.error_of("link", linked.folder / "inner", linked.url)


def test_a_session_from_the_credentials_file_works_by_virtual_host_and_stays_secret(linked, minio):
    ask = "Action=AssumeRole&Version=2011-06-15&DurationSeconds=900"
    role = dict(re.findall(r"<(\w+)>([^<]+)</", minio.signed("POST", "/", ask, service="sts")))
    profile = linked.cluster.folder / "credentials"
    profile.write_text(
        f"\ufeff[default]\r\naws_access_key_id=none\r\n[work]\r\n"
        f"aws_access_key_id = {role['AccessKeyId']} \r\n"
        f"aws_secret_access_key={role['SecretAccessKey']}\r\n"
        f"aws_session_token={role['SessionToken']}\r\n"
    )
    linked.cluster.environment |= {
        "AWS_ACCESS_KEY_ID": "",
        "AWS_SECRET_ACCESS_KEY": "",
        "AWS_PROFILE": "work",
        "AWS_SHARED_CREDENTIALS_FILE": str(profile),
        "AWS_ENDPOINT_URL": f"http://localhost:{linked.proxy.server_port}",
    }
    seen = set()

    def watch(request, forward):
        seen.add((request.headers["host"].split(".")[0], request.headers["x-amz-security-token"]))
        return forward(request)

    linked.proxy.intercept = watch
    linked.link({"old": b"1", "refused": b"2"}, "--addressing=virtual")
    profile.unlink()
    (linked.folder / "new").write_bytes(b"3")
    assert (linked.read("old"), linked.tier(), linked.get("new")) == (b"1", (1, 0), b"3")
    assert seen == {(linked.bucket.name, role["SessionToken"])}

    echo = f"<Error><Code>InvalidToken</Code><Token-0>{role['SessionToken']}</Token-0></Error>"
    linked.proxy.intercept = lambda request, forward: Response(400, {}, echo.encode())
    shown = linked.cluster.error_of("cat", "spate:///data/refused")
    assert "InvalidToken" in shown
    shown += str(linked.report("tier", "--status")) + str(linked.cluster.status())
    shown += "".join(log.read_text() for log in linked.cluster.data.glob("logs/*"))
    assert role["SessionToken"] not in shown
    assert role["SecretAccessKey"] not in shown


def test_tls_is_verified(linked, scratch):
    (folder := scratch / "certificates").mkdir()
    subject = ("-subj", "/CN=bucket", "-addext", "subjectAltName=IP:127.0.0.1")
    files = ("-keyout", folder / "private.key", "-out", folder / "public.crt")
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files]
    subprocess.run(make, check=True, capture_output=True)
    with Minio(scratch / "secure", folder) as server:
        server.signed("PUT", "/secure")
        server.signed("PUT", "/secure/key", "value")
        link = ("link", linked.folder, "s3://secure", "--endpoint", server.url)
        assert "certificate" in linked.cluster.error_of(*link)
        linked.cluster.environment["AWS_CA_BUNDLE"] = str(folder / "public.crt")
        linked.cluster.run(*link)
        assert linked.read("key") == b"value"


def test_a_mock_of_the_metadata_service_is_asked_only_when_configured(linked):
    def serve(request, forward):
        if not request.path.startswith("/latest/"):
            return forward(request)
        if request.method == "PUT":
            return Response(200, {}, b"ticket")
        assert request.headers["x-aws-ec2-metadata-token"] == "ticket"
        role = f'{{"AccessKeyId": "{ACCESS_KEY}", "SecretAccessKey": "{SECRET_KEY}"}}'
        return Response(200, {}, role.encode() if request.path.endswith("/role") else b"role")

    linked.proxy.intercept = serve
    linked.cluster.environment |= {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    linked.cluster.environment["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = linked.proxy.url
    linked.cluster.error_of("link", linked.folder, linked.url, status=2)
    assert linked.proxy.log == []
    linked.link({"key": b"value"}, "--instance-credentials")
    assert linked.read("key") == b"value"


def test_a_link_serves_files_that_were_moved_out_and_then_goes_with_its_secret(linked, scratch):
    def is_stored(text):
        (backup := scratch / "backup").unlink(missing_ok=True)
        linked.cluster.run("backup", backup)
        return text.encode() in backup.read_bytes()

    linked.link({"kept": b"value"})
    (linked.folder / "kept").rename(linked.cluster.a / "kept")
    # Once an unused link has gone, the other has been looked at too.
    linked.cluster.run("link", "spate:///other", linked.url + "unused-prefix")
    assert is_stored("unused-prefix")
    linked.folder.rmdir()
    (linked.cluster.a / "other").rmdir()
    wait_until(lambda: not is_stored("unused-prefix"))
    assert linked.cluster.read("kept") == b"value"
    assert is_stored(SECRET_KEY)
    (linked.cluster.a / "kept").unlink()
    wait_until(lambda: not is_stored(SECRET_KEY))

"""`spate sort`, by one process and by several; and `spate bench` by several."""

import json
import os
import signal
import subprocess
import zlib

import pytest

from cluster import KIB, MIB, mpirun, noise, stop_process, wait_until

RECORD = 100
MANY = 150_000  # Several runs and partitions.
SORT = ("sort", "spate:///in", "spate:///out")
WORK = "out.unfinished-sort"


def split(data):
    return [data[at : at + RECORD] for at in range(0, len(data), RECORD)]


def in_order(data):
    return b"".join(sorted(split(data), key=lambda record: record[:10]))


def contents(folder):
    parts = sorted(folder.iterdir())
    assert [part.name for part in parts] == [f"part-{number:05}" for number in range(len(parts))]
    return b"".join(part.read_bytes() for part in parts)


def start_rank(cluster, rank, ranks, *flags):
    words = (*SORT, f"--rank={rank}", f"--ranks={ranks}", *flags)
    return cluster.spawn(*words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def error_of(process):
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 1, errors
    return errors


def arrive_at_stopped_leader(cluster):
    (cluster.a / "in").write_bytes(noise(MANY * RECORD))
    leader = start_rank(cluster, 0, 2)
    wait_until(lambda: os.path.lexists(cluster.a / WORK / "run/call"))
    stop_process(leader.pid)
    other = start_rank(cluster, 1, 2)
    wait_until(lambda: os.path.lexists(cluster.a / WORK / "run/arrival-1"))
    return leader, other


def begin_stalled_sort(cluster):
    """Two ranks that have met. The leader waits for the other, which is stopped."""
    leader, other = arrive_at_stopped_leader(cluster)
    stop_process(other.pid)
    leader.send_signal(signal.SIGCONT)
    wait_until(lambda: os.path.lexists(cluster.a / WORK / "run/start"))
    return leader, other


def test_a_file_or_a_folder_is_sorted_stably_whatever_its_keys(cluster, a):
    data = noise(MANY * RECORD)
    inputs = {
        "none": b"",
        "one": data[:RECORD],
        "random": data,
        "equal": b"".join(b"k" * 10 + record[10:] for record in split(data)),
        "descending": b"".join(reversed(split(in_order(data)))),
    }
    (a / "all").mkdir()
    for name, records in inputs.items():
        (a / "all" / name).write_bytes(records)
        report = json.loads(cluster.run("sort", a / "all" / name, a / name, "--json").stdout)
        assert report["records"] == len(records) // RECORD
        assert contents(a / name) == in_order(records)
    sizes = [part.stat().st_size for part in (a / "equal").iterdir()]
    assert len(sizes) > 2
    assert max(sizes) < 1.5 * min(sizes)

    (a / "all/link").symlink_to("one")
    inputs["link"] = inputs["one"]
    cluster.run("sort", "spate:///all/", "spate:///out/")
    assert contents(a / "out") == in_order(b"".join(inputs[name] for name in sorted(inputs)))
    assert sorted(os.listdir(a)) == sorted({*inputs, "all", "out"} - {"link"})


def test_ranks_of_mpirun_generate_sort_and_verify_together(cluster, a):
    def together(*words):
        return json.loads(cluster.run("sort", *words, "--json", wrapper=mpirun(3)).stdout)

    assert together("--generate", str(MANY), "--ascii", "--skewed", a / "in")["records"] == MANY
    lines = contents(a / "in").splitlines(keepends=True)
    assert {len(line) for line in lines} == {RECORD}
    assert len({line[:10] for line in lines}) < 0.9 * MANY

    assert together(a / "in", a / "out")["ranks"] == 3
    assert contents(a / "out") == b"".join(sorted(lines))
    checked = together("--verify", a / "in", a / "out")
    assert (checked["valid"], checked["records"]) == (True, MANY)
    assert int(checked["checksum"], 16) == sum(map(zlib.crc32, lines))
    assert sorted(os.listdir(a)) == ["in", "out"]


def test_verify_finds_a_wrong_order_count_or_record(cluster, a):
    data = noise(1000 * RECORD)
    (a / "in").write_bytes(data)
    (a / "out").mkdir()
    assert "holds no parts" in cluster.error_of("sort", "--verify", a / "out")
    good = in_order(data)
    first, second = good[: 400 * RECORD], good[400 * RECORD :]
    for parts, cause in [
        ((second, first), f"record 0 of {a}/out/part-00001 is out of order"),
        ((first, second[RECORD:]), "has 999 records"),
        ((first, second[:-1] + bytes([second[-1] ^ 1])), "has the checksum"),
    ]:
        for number, part in enumerate(parts):
            (a / "out" / f"part-{number:05}").write_bytes(part)
        assert cause in cluster.error_of("sort", "--verify", a / "in", a / "out")
    cluster.run("sort", "--verify", a / "out")


def test_what_cannot_be_sorted_is_refused_and_nothing_is_touched(cluster, a):
    for folder in ("in", "in/folder", "full", "limited", WORK):
        (a / folder).mkdir()
    for name in ("in/file", "full/mine", f"{WORK}/mine"):
        (a / name).write_bytes(bytes(RECORD))
    (a / "ragged").write_bytes(bytes(RECORD + 1))
    cluster.run("quota", a / "limited", "--bytes", "1G")
    before = sorted(a.rglob("*"))
    for source, target, cause in [
        ("ragged", "new", "has 101 bytes, which is no multiple of the 100"),
        ("missing", "new", "No such file"),
        ("in", "new", "in/folder is not a regular file"),
        ("full", "full/new", "lies within the input"),
        ("in/file", "full", "it exists"),
        ("in/file", "ragged", "it exists"),
        ("in/file", "limited", "a quota"),
        ("in/file", "missing/new", "No such file"),
        ("in/file", "out", "was not made by this command"),
    ]:
        assert cause in cluster.error_of("sort", a / source, a / target)
    for words in ([a / "ragged"], ["--ascii", a / "in", a / "new"], ["/etc/passwd", a / "new"]):
        cluster.error_of("sort", *words, status=2)
    assert sorted(a.rglob("*")) == before


def test_an_empty_directory_passes_its_owner_mode_and_layout_on(cluster, a):
    (a / "in").write_bytes(noise(RECORD))
    (out := a / "out").mkdir()
    os.chown(out, 1234, 4321)
    out.chmod(0o2750)
    cluster.run("layout", out, "--chunk-size", "64K", "--replicas", "2")
    cluster.run(*SORT)
    assert contents(out) == noise(RECORD)
    status = out.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (1234, 4321, 0o2750)
    layout = json.loads(cluster.run("layout", out / "part-00000", "--json").stdout)
    assert (layout["chunk_bytes"], layout["replicas"]) == (64 * KIB, 2)


def test_a_sort_that_fails_on_one_rank_fails_on_all_and_leaves_nothing(cluster, a):
    (a / "in").write_bytes(noise(MANY * RECORD))
    ranks = [start_rank(cluster, 0, 2), start_rank(cluster, 1, 2, "--memory=64M")]
    assert all("rank 1 is to sort" in error_of(rank) for rank in ranks)
    assert "rank 1 of 2 has not come" in error_of(start_rank(cluster, 0, 2, "--deadline=1"))

    # Room for the spill files, and half of the parts.
    cluster.run("quota", a, "--bytes", str(int(2.5 * MANY * RECORD)))
    ranks = [start_rank(cluster, rank, 2) for rank in range(2)]
    assert all("quota" in error_of(rank).lower() for rank in ranks)
    assert os.listdir(a) == ["in"]


@pytest.mark.parametrize("trouble", ["interrupted", "has changed", "has been removed"])
def test_trouble_in_the_middle_ends_every_rank_without_an_output(cluster, a, trouble):
    leader, other = begin_stalled_sort(cluster)
    if trouble == "interrupted":
        other.terminate()
    elif trouble == "has changed":
        with open(a / "in", "r+b") as file:
            file.write(b"x")
    else:
        os.rename(a / WORK, a / "in-the-bin")
    other.send_signal(signal.SIGCONT)
    errors = [error_of(rank) for rank in (leader, other)]
    assert trouble in errors[0], errors
    assert set(os.listdir(a)) <= {"in", "in-the-bin"}


def test_a_rank_that_is_interrupted_before_the_start_says_so(cluster, a):
    leader, other = arrive_at_stopped_leader(cluster)
    other.terminate()
    assert "interrupted" in error_of(other)
    leader.send_signal(signal.SIGCONT)
    assert "rank 1 failed: interrupted" in error_of(leader)
    assert os.listdir(a) == ["in"]


def test_a_killed_rank_is_noticed(cluster, a):
    leader, other = begin_stalled_sort(cluster)
    other.kill()
    assert "rank 1 has stopped" in error_of(leader)
    assert os.listdir(a) == ["in"]


def test_the_next_sort_clears_what_a_killed_one_left(cluster, a):
    leader, other = begin_stalled_sort(cluster)
    leader.kill()
    other.send_signal(signal.SIGCONT)
    assert sorted(os.listdir(a)) == ["in", WORK]
    assert [rank.wait(120) for rank in [start_rank(cluster, n, 2) for n in (1, 0)]] == [0, 0]
    error_of(other)
    assert sorted(os.listdir(a)) == ["in", "out"]
    assert contents(a / "out") == in_order(noise(MANY * RECORD))


def test_a_sort_outlasts_a_pause_that_is_longer_than_its_lease(cluster, a):
    (a / "in").write_bytes(noise(1000 * RECORD))
    leader = start_rank(cluster, 0, 2)
    wait_until(lambda: os.path.lexists(a / WORK / "run/call"))
    stop_process(leader.pid)
    subprocess.run(["flock", a / WORK / "spate-leader", "true"], check=True, timeout=60)
    leader.send_signal(signal.SIGCONT)
    assert [start_rank(cluster, 1, 2).wait(120), leader.wait(120)] == [0, 0]
    assert sorted(os.listdir(a)) == ["in", "out"]


def test_bench_adds_up_its_ranks_by_client_and_by_node(cluster, a):
    flags = ("--size=4M", "--seconds=1", "--interval=250ms", "--background-writes=1M", "--json")
    result = json.loads(cluster.run("bench", "read", *flags, wrapper=mpirun(2)).stdout)
    timeline = result["timeline"]
    ends = timeline["seconds"]
    assert (result["ranks"], len(timeline["clients"]), len(timeline["nodes"])) == (2, 2, 3)
    assert ends == [0.25, 0.5, 0.75, result["seconds"]]

    def total(series, key):
        lengths = [end - start for start, end in zip([0, *ends], ends, strict=False)]
        return sum(r * s for each in series for r, s in zip(each[key], lengths, strict=True))

    assert total(timeline["clients"], "bytes_per_s") == pytest.approx(result["bytes"])
    assert total(timeline["nodes"], "read_bytes_per_s") == pytest.approx(result["bytes"])
    assert 0 < result["background_bytes"] <= 2 * (result["seconds"] + 0.5) * MIB
    written = total(timeline["nodes"], "written_bytes_per_s")
    assert written == pytest.approx(3 * result["background_bytes"], abs=MIB)
    assert sorted(os.listdir(a)) == ["spate-bench-1.dat", "spate-bench.dat"]

    # On a file that is named, each is on its own.
    alone = ("bench", "read", "--size=4M", "--path", a / "spate-bench.dat", "--json")
    results = cluster.run(*alone, wrapper=mpirun(2)).stdout.splitlines()
    assert [json.loads(each)["bytes"] for each in results] == [4 * MIB] * 2

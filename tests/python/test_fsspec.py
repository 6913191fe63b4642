"""The fsspec protocol: fsspec's own suite, batches, and the libraries that build on it."""

import errno
import os
import pickle

import duckdb
import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.tests import abstract

import spatefs


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, shared_cluster):
        return fsspec.filesystem("spate")

    @pytest.fixture
    def fs_path(self, folder):
        return folder.path


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


@pytest.fixture
def fs(shared_cluster):
    return fsspec.filesystem("spate")


@pytest.fixture
def frame():
    return pd.DataFrame({"n": range(50_000), "kind": ["even", "odd"] * 25_000})


def test_ranges_are_slices_and_errors_stay_in_their_places(fs, folder):
    path, data = f"{folder.url}/f", b"0123456789"
    fs.pipe(path, data)
    starts, ends = [None, 2, -3, 1, 8, 20], [None, 5, None, -1, 2, 30]
    expected = [data[start:end] for start, end in zip(starts, ends, strict=True)]
    assert fs.cat_ranges([path] * 6, starts, ends) == expected
    absent, present = fs.cat_ranges([f"{path}-absent", path], 0, 2)
    assert (type(absent), present) == (FileNotFoundError, b"01")
    with pytest.raises(FileNotFoundError):
        fs.cat_ranges([f"{path}-absent"], 0, 2, on_error="raise")
    assert fs.cat([path, f"{path}-absent"], on_error="omit") == {f"{folder.path}/f": data}


def test_cat_reads_many_files(fs, folder):
    files = {f"{folder.path}/d/{number}": bytes([number]) for number in range(50)}
    fs.pipe(files)
    assert fs.cat(f"{folder.url}/d/*") == fs.cat(folder.url, recursive=True) == files
    assert pickle.loads(pickle.dumps(fs)).cat(f"{folder.url}/d/7") == b"\7"


def test_moving_renames_and_removal_does_not_follow_symlinks(fs, folder):
    fs.pipe(f"{folder.url}/old/f", b"kept")
    inode = fs.info(f"{folder.url}/old/f")["ino"]
    fs.mv(f"{folder.url}/old", f"{folder.url}/new", recursive=True)
    assert fs.info(f"{folder.url}/new/f")["ino"] == inode
    with pytest.raises(OSError, match="same file"):
        fs.cp_file(f"{folder.url}/new/f", f"{folder.url}/new/./f")
    (folder.mounted / "links").mkdir()
    (folder.mounted / "links/link").symlink_to("../new")
    fs.rm(f"{folder.url}/links", recursive=True)
    assert fs.cat(folder.url, recursive=True) == {f"{folder.path}/new/f": b"kept"}


def contents(fs, folder):
    found = fs.cat(folder.path, recursive=True)
    return {path.removeprefix(f"{folder.path}/"): data.decode() for path, data in found.items()}


@pytest.mark.parametrize(
    ("source", "target", "options", "places"),
    [
        ("a", "b", {}, "b/a/x b/a/s/y b/s/z"),
        ("a/", "b", {}, "b/x b/s/y b/s/z"),
        ("a/", "a", {}, "a/x a/s/y b/s/z"),
        ("a/x", "new/", {}, "new/x a/s/y b/s/z"),
        ("a/*", "b", {}, "b/x b/s/y b/s/z"),
        ("a/*", "b", {"recursive": False}, "b/x a/s/y b/s/z"),
        ("a/**", "new", {}, "new/x new/s/y b/s/z"),
        ("*/s/?", "new", {}, "a/x new/a/s/y new/b/s/z"),
        ("a", "new", {"maxdepth": 1}, "new/x a/s/y b/s/z"),
        (["a/x", "b/s/z"], "new", {}, "new/x a/s/y new/z"),
        (["a/x", "b/s"], ["1", "2"], {}, "1 a/s/y 2/z"),
    ],
)
def test_moving_loses_nothing(fs, folder, source, target, options, places):
    def full(path):
        return list(map(full, path)) if isinstance(path, list) else f"{folder.url}/{path}"

    fs.pipe({full(path): path[-1].encode() for path in ("a/x", "a/s/y", "b/s/z")})
    fs.mv(full(source), full(target), **{"recursive": True} | options)
    assert contents(fs, folder) == dict(zip(places.split(), "xyz", strict=True))


@pytest.mark.parametrize("source", ["a", "a/", "a/*"])
def test_a_folder_is_not_moved_into_itself(fs, folder, source):
    fs.pipe({f"{folder.url}/a/x": b"x", f"{folder.url}/a/s/y": b"y"})
    with pytest.raises(OSError, match="into itself"):
        fs.mv(f"{folder.url}/{source}", f"{folder.url}/a/s", recursive=True)
    assert sorted(contents(fs, folder).values()) == ["x", "y"]


def test_a_folder_is_moved_between_quotas(fs, folder, shared_cluster):
    fs.pipe({f"{folder.url}/a/s/x": b"x", f"{folder.url}/b/y": b"y"})
    os.link(folder.mounted / "a/s/x", folder.mounted / "x")
    shared_cluster.run("quota", f"{folder.url}/b", "--bytes", "1G")
    fs.mv(f"{folder.url}/a", f"{folder.url}/b/new", recursive=True)
    assert contents(fs, folder) == {"b/new/s/x": "x", "b/y": "y", "x": "x"}
    assert not fs.exists(f"{folder.url}/a")


def test_a_listing_never_leaves_out_a_folder_in_silence(fs, folder, monkeypatch):
    fs.pipe({f"{folder.url}/a/x": b"x", f"{folder.url}/b/x": b"x"})
    (folder.mounted / "b/loop").symlink_to("loop")
    assert fs.glob(f"{folder.url}/*/x") == [f"{folder.path}/{name}/x" for name in "ab"]
    assert fs.find(f"{folder.url}/absent") == []
    scandir = spatefs.Client.scandir

    def cut_off(client, path):
        if path.endswith("/b"):
            raise OSError(errno.EIO, "cut off")
        return scandir(client, path)

    monkeypatch.setattr(spatefs.Client, "scandir", cut_off)
    for call, path in ((fs.find, folder.url), (fs.glob, f"{folder.url}/*/x")):
        with pytest.raises(OSError, match="cut off"):
            call(path)


def test_a_url_may_name_its_cluster(fs, folder, monkeypatch):
    url = f"spate://{os.environ['SPATE_CLUSTER']}{folder.path}/f"
    monkeypatch.delenv("SPATE_CLUSTER")
    with fsspec.open(url, "wt") as file:
        file.write("text")
    assert fs.cat(url) == b"text"
    with pytest.raises(ValueError, match="spate:///dir/file"):
        fs.ls("spate://dir/file")


def test_pandas_writes_and_reads_parquet(folder, frame):
    frame.to_parquet(f"{folder.url}/new/table.parquet")
    assert pd.read_parquet(f"{folder.url}/new/table.parquet").equals(frame)
    assert pd.read_parquet(folder.mounted / "new/table.parquet").equals(frame)


def test_pyarrow_writes_and_reads_a_partitioned_dataset(fs, folder, frame):
    pq.write_to_dataset(pa.table(frame), folder.path, ["kind"], filesystem=fs)
    odd = pq.read_table(folder.path, filesystem=fs, filters=[("kind", "=", "odd")])
    assert sorted(odd["n"].to_pylist()) == list(range(1, 50_000, 2))


def test_duckdb_writes_and_reads_parquet(fs, folder):
    with duckdb.connect() as database:
        database.register_filesystem(fs)
        for name in ("a", "b", "b"):
            database.sql(f"COPY (FROM range(1000) t(n)) TO '{folder.url}/{name}.parquet'")
        total = database.sql(f"SELECT sum(n) FROM read_parquet('{folder.url}/*.parquet')")
        assert total.fetchall() == [(2 * sum(range(1000)),)]

        query = "SELECT n, n % 2 AS odd FROM range(10) t(n)"
        for _ in range(2):
            options = "FORMAT parquet, PARTITION_BY odd, OVERWRITE"
            database.sql(f"COPY ({query}) TO '{folder.url}/parts' ({options})")
        total = database.sql(f"SELECT sum(n) FROM '{folder.url}/parts/*/*.parquet' WHERE odd = 1")
        assert total.fetchall() == [(25,)]

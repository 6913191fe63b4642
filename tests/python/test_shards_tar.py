"""TarDataset, beside the webdataset package and GNU tar."""

import bz2
import gzip
import io
import itertools
import lzma
import multiprocessing
import os
import random
import subprocess
import tarfile
import zlib

import pytest
import webdataset
from braceexpand import braceexpand
from webdataset.tariterators import base_plus_ext

from spatefs.torch import TarDataset, _patterns, _tar_format, _tar_index, _tar_scan


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def scanned(monkeypatch):
    """The names of the shards that have been scanned."""
    names = []

    def run_scans(client, scans, progress):
        names.extend(os.path.basename(scan.path) for scan in scans)
        _tar_scan.run_scans(client, scans, progress)

    monkeypatch.setattr(_tar_index, "run_scans", run_scans)
    return names


def tar_of(members, tar_format=tarfile.USTAR_FORMAT):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tar_format) as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return output.getvalue()


def numbered(count, first=0):
    return tar_of((f"{n}.txt", b"%d" % n) for n in range(first, first + count))


def numbers_in(dataset):
    return [int(sample["txt"]) for sample in dataset]


def without_place(samples):
    places = ("__url__", "__local_path__")
    return [{key: each[key] for key in each if key not in places} for each in samples]


def read_by_webdataset(shards):
    return without_place(webdataset.WebDataset(str(shards), shardshuffle=False))


def test_shards_of_webdataset_read_as_by_its_reader(folder):
    generator = random.Random(0)
    with webdataset.ShardWriter(f"{folder.mounted}/s-%03d.tar", maxcount=15, verbose=0) as writer:
        for number in range(40):
            size = generator.choice([0, 1, 511, 512, 513, 70_000, 1_100_000])
            fields = {"bin": generator.randbytes(size), "cls": number, "meta.json": {"n": number}}
            writer.write({"__key__": f"part/{number:04}", **fields})
    expected = read_by_webdataset(folder.mounted / "s-{000..002}.tar")
    assert len(expected) == 40

    dataset = TarDataset(folder.url + "/s-{000..002}.tar")
    order = generator.sample(range(40), 40)
    assert without_place(dataset.__getitems__(order)) == [expected[n] for n in order]
    assert dataset[15]["__url__"] == f"{folder.url}/s-001.tar"
    assert without_place(TarDataset(folder.mounted)) == expected
    listed = TarDataset([folder.mounted / "s-002.tar", folder.url + "/s-00{1,0}.tar"])
    assert without_place(listed) == expected[30:] + expected[15:30] + expected[:15]


@pytest.mark.parametrize("tar_format", ["gnu", "oldgnu", "pax", "ustar", "v7"])
def test_shards_of_gnu_tar_read_as_by_webdataset(folder, tmp_path, tar_format, monkeypatch):
    names = ["a.jpg", "a.Seg.PNG", "a.cls", "README", ".hidden", "v1.0/b.txt", "v1.0/.rc", "d/.rc"]
    names += ["__meta__/x.json", "é/猫.txt", os.fsdecode(b"\xff.txt"), "a2.", "z/a.jpg"]
    if tar_format != "v7":
        names.append(f"{'p' * 90}/{'q' * 50}/{'r' * 90}.txt")
    if tar_format not in ("v7", "ustar"):
        names += [f"{'x' * 200}/{'y' * 240}.{field}" for field in ("jpg", "txt")]
    source = tmp_path / "source"
    for name in names:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(os.fsencode(name) * 9)
    (source / "a.link").symlink_to("t" * (50 if tar_format in ("v7", "ustar") else 300))
    os.link(source / "a.cls", source / "b.cls")
    shard = folder.mounted / "shard.tar"
    flags = [f"--format={tar_format}", "--sort=name"]
    if tar_format == "pax":
        flags.append("--pax-option=comment=global")
    subprocess.run(
        ["tar", "-cf", shard, *flags, *sorted(os.listdir(source))], cwd=source, check=True
    )

    # So that windows end in the middle of headers.
    monkeypatch.setattr(_tar_scan, "ROUND_BYTES", 700)
    samples = without_place(TarDataset(shard))
    assert samples == read_by_webdataset(shard)
    assert set(samples[0]) == {"__key__", "jpg", "seg.png", "cls"}


def test_names_are_split_as_by_webdataset():
    for length in range(1, 8):
        for name in map("".join, itertools.product("a./", repeat=length)):
            ours = _tar_format.Member(name, True, 0, 0).key_and_field()
            assert (ours or (None, None)) == base_plus_ext(name), name


@pytest.mark.parametrize("tar_format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_samples_are_found_past_a_member_of_nine_gibibytes(folder, tar_format):
    huge = tarfile.TarInfo("huge.bin")
    huge.size = 9 << 30
    with open(folder.mounted / "shard.tar", "wb") as shard:
        shard.write(huge.tobuf(tar_format))
        shard.seek(huge.size, os.SEEK_CUR)
        shard.write(numbered(2))
    dataset = TarDataset(folder.url)
    assert len(dataset) == 3
    assert numbers_in(dataset.__getitems__([2, 1])) == [1, 0]


def test_empty_shards_and_equal_keys_in_neighbours(folder):
    for number, data in enumerate([tar_of([]), numbered(1), tar_of([]), numbered(2)]):
        (folder.mounted / f"{number}.tar").write_bytes(data)
    assert numbers_in(TarDataset(folder.url)) == [0, 0, 1]


def patched(data, offset, patch):
    return data[:offset] + patch + data[offset + len(patch) :]


def extension(kind, data, size=None):
    header = tarfile.TarInfo("extension")
    header.type, header.size = kind, size or len(data)
    return header.tobuf(tarfile.GNU_FORMAT) + data + bytes(-len(data) % 512)


GOOD = numbered(3)
BAD_SHARDS = {
    "is compressed with gzip": gzip.compress(GOOD),
    "is compressed with bzip2": bz2.compress(GOOD),
    "is compressed with xz": lzma.compress(tar_of([("a.bin", random.Random(0).randbytes(9000))])),
    "is empty": b"",
    "is not a tar file": b"<html>" * 500,
    "is truncated: it ends inside '1.txt'": GOOD[:1600],
    "is truncated: it has no end marker": GOOD[:2048],
    "is truncated": GOOD[:1100],
    "at byte 1024: a header fails its checksum": patched(GOOD, 1024, b"X"),
    "is damaged": patched(GOOD, 1024, bytes(1024)),
    "several archives joined": GOOD + GOOD,
    "the field 'txt' twice in the sample 'a'": tar_of([("a.txt", b""), ("a.TXT", b"")]),
    "the field '__key__' twice": tar_of([("a.__key__", b"")]),
    "a pax header is malformed": extension(b"x", b"0 path=a.txt\n") + GOOD,
    "size of '0.txt' is not a number": extension(b"x", b"13 size=-512\n") + GOOD,
    "over 1,048,576 bytes of headers": extension(b"L", b"a", size=1 << 40) + GOOD,
    "has no member after it": extension(b"L", b"a.txt") + bytes(1024),
    "has no number where one belongs": extension(b"0", b"", size=-512) + GOOD,
}


@pytest.mark.parametrize("message", BAD_SHARDS)
def test_a_bad_shard_is_refused_by_name(folder, message):
    (folder.mounted / "bad.tar").write_bytes(BAD_SHARDS[message])
    with pytest.raises(ValueError, match=f"{folder.path}/bad.tar .*{message}"):
        TarDataset(folder.url)
    assert os.listdir(folder.mounted) == ["bad.tar"]


@pytest.mark.parametrize("tar_format", ["gnu", "pax"])
def test_a_sparse_member_is_refused(folder, tmp_path, tar_format):
    with open(tmp_path / "holes.bin", "wb") as file:
        file.truncate(1 << 20)
    command = ["tar", "-cSf", folder.mounted / "s.tar", f"--format={tar_format}", "holes.bin"]
    subprocess.run(command, cwd=tmp_path, check=True)
    with pytest.raises(ValueError, match=r"holes\.bin' is stored sparse"):
        TarDataset(folder.url)


def test_missing_and_compressed_shards_are_not_passed_over(folder):
    with pytest.raises(FileNotFoundError, match=r"no \.tar files"):
        TarDataset(folder.url)
    with pytest.raises(ValueError, match="at least one path"):
        TarDataset([])
    (folder.mounted / "0.tar").write_bytes(GOOD)
    with pytest.raises(FileNotFoundError, match=r"1\.tar"):
        TarDataset(folder.url + "/{0..1}.tar")
    (folder.mounted / "1.tar.gz").write_bytes(gzip.compress(GOOD))
    with pytest.raises(ValueError, match=r"1\.tar\.gz is compressed"):
        TarDataset(folder.url)


def test_patterns_expand_as_by_webdataset():
    for pattern in ["a", "{08..11}", "{9..11}-{a,b,}", "{3..0}", "{0..10}", "{0..010}", "{a}/{}"]:
        assert _patterns.expand(pattern) == list(braceexpand(pattern))
    for pattern in ["{0..99999999999}", "{0..9999}{0..9999}"]:
        with pytest.raises(ValueError, match="more than 10,000,000 paths"):
            _patterns.expand(pattern)


def test_a_shard_is_scanned_again_only_when_it_has_changed(folder, scanned):
    for number in range(2):
        (folder.mounted / f"{number}.tar").write_bytes(numbered(2, first=2 * number))
    before = TarDataset(folder.url)
    assert numbers_in(TarDataset(folder.mounted)) == [0, 1, 2, 3]
    assert sorted(scanned) == ["0.tar", "1.tar"]

    (folder.mounted / "1.tar").write_bytes(numbered(3, first=5))  # The same inode and length.
    with pytest.raises(ValueError, match=r"1\.tar has changed at byte 0 since it was indexed"):
        before[2]
    assert numbers_in(TarDataset(folder.url)) == [0, 1, 5, 6, 7]
    assert scanned[2:] == ["1.tar"]

    os.truncate(folder.mounted / "0.tar", 1536)
    with pytest.raises(ValueError, match=r"0\.tar has changed at byte 1024"):
        before[1]


def test_a_bad_index_is_made_again(folder, shared_client, scanned):
    (folder.mounted / "0.tar").write_bytes(GOOD)
    TarDataset(folder.url)
    path = f"{folder.url}/.spate-index/0.tar.v1"
    sound = shared_client.read_bytes(path)

    def with_crc(data):
        return data + zlib.crc32(data).to_bytes(4, "little")

    bad_indexes = [
        b"",
        sound[:-24],
        patched(sound, 32, b"\1"),
        with_crc(sound[:-5]),
        with_crc(patched(sound[:-4], 32 + 2 * 24 + 8, b"\xff" * 8)),  # It ends past the shard.
        with_crc(sound[:-4] + sound[32:-4]),  # Samples overlap.
        sound + bytes(1 << 20),
    ]
    for count, index in enumerate(bad_indexes, start=2):
        shared_client.write_bytes(path, index)
        assert numbers_in(TarDataset(folder.url)) == [0, 1, 2]
        assert len(scanned) == count
        assert shared_client.read_bytes(path) == sound


def test_the_index_of_a_sealed_shard_is_kept_in_the_cache(folder, shared_cluster, scanned, cache):
    (folder.mounted / "0.tar").write_bytes(numbered(1))
    TarDataset(folder.url)
    (folder.mounted / "1.tar").write_bytes(numbered(2, first=1))
    shared_cluster.run("seal", folder.url)
    for _ in range(2):
        assert numbers_in(TarDataset(folder.url)) == [0, 1, 2]
    assert scanned == ["0.tar", "1.tar"]
    assert len(list(cache.glob("spatefs/tar-index/*"))) == 1


def test_with_nowhere_to_keep_the_index_there_is_only_a_warning(folder, cache):
    (folder.mounted / "0.tar").write_bytes(GOOD)
    for obstacle in (cache, folder.mounted / ".spate-index"):
        obstacle.touch()
    with pytest.warns(UserWarning, match="an index could not be kept"):
        assert numbers_in(TarDataset(folder.url)) == [0, 1, 2]


def test_ranks_that_start_together_leave_one_sound_index_each(folder, scanned, cache, monkeypatch):
    monkeypatch.setattr(_tar_index, "SHARDS_AT_ONCE", 3)
    for number in range(12):
        (folder.mounted / f"{number:02}.tar").write_bytes(numbered(10, first=10 * number))
    context = multiprocessing.get_context("fork")
    gate = context.Barrier(6)

    def rank():
        gate.wait()
        assert numbers_in(TarDataset(folder.url)) == list(range(120))

    ranks = [context.Process(target=rank) for _ in range(gate.parties)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert [process.exitcode for process in ranks] == [0] * 6
    assert len(os.listdir(folder.mounted / ".spate-index")) == 12
    assert len(TarDataset(folder.url)) == 120
    assert scanned == []
    assert not cache.exists()

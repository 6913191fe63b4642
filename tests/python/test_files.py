"""Open files, batched reads, and the buffers that they take."""

import array
import io
import os
import random
import tracemalloc
import zlib

import numpy as np
import pytest
import torch

from cluster import MIB, noise
from spatefs import _buffers


@pytest.fixture
def stored(shared_client, folder):
    data = noise(3 * MIB + 5)
    shared_client.write_bytes(f"{folder.url}/f", data)
    return f"{folder.url}/f", data


def test_a_batch_gives_each_range_and_stops_at_the_end(shared_client, stored):
    path, data = stored
    ranges = [(0, None), (MIB - 1, 2), (7, 0), (3 * MIB, 1 << 60), (1 << 62, 1), (9, None)]
    expected = [data[offset:][:length] for offset, length in ranges]
    assert shared_client.read_batch((path, *each) for each in ranges) == expected
    assert shared_client.read_batch([]) == []
    with shared_client.open(path, "rb", 0) as file:
        assert file.read_batch(ranges) == expected


def test_a_batch_may_be_larger_than_what_is_kept_in_flight(shared_client, shared_cluster, stored):
    path, data = stored
    before = shared_cluster.status()["counters"]["meta_requests"]
    found = shared_client.read_batch([(path, 100 * n, 10) for n in range(20_000)])
    assert found == [data[100 * n : 100 * n + 10] for n in range(20_000)]
    assert shared_cluster.status()["counters"]["meta_requests"] - before < 10


def test_a_failed_batch_names_the_first_path_that_failed(shared_client, folder, stored):
    paths = [stored[0], f"{folder.url}/first", f"{folder.url}/second"]
    with pytest.raises(FileNotFoundError) as caught:
        shared_client.read_batch([(path, 0, 1) for path in paths])
    assert caught.value.filename == paths[1]


def test_a_batch_fills_buffers_of_every_kind(shared_client, stored):
    path, data = stored
    arrays = [bytearray(64), array.array("f", bytes(64)), np.zeros((2, 4)), np.zeros(8, "M8[s]")]
    tensors = [torch.zeros(2, 32, dtype=torch.bfloat16)[1], torch.zeros(16, requires_grad=True)]
    assert shared_client.read_batch([(path, 3, 64)] * 6, into=arrays + tensors) == [64] * 6
    filled = [np.asarray(each).tobytes() for each in arrays]
    filled += [each.detach().view(torch.uint8).numpy().tobytes() for each in tensors]
    assert filled == [data[3:67]] * 6

    rows = np.zeros((2, 8), np.uint8)
    assert shared_client.read_batch([(path, 0, 2), (path, 3 * MIB, None)], into=rows) == [2, 5]
    assert rows.tobytes() == data[:2] + bytes(6) + data[-5:] + bytes(3)


def test_reads_and_writes_make_no_copy(shared_client, folder):
    path, data = f"{folder.url}/f", np.frombuffer(noise(20 * MIB), np.uint8)
    into = np.empty_like(data)
    tracemalloc.start()
    shared_client.write_bytes(path, data)
    shared_client.read_batch([(path, 0, None)], [into])
    peak_in_place = tracemalloc.get_traced_memory()[1]
    whole = shared_client.read_bytes(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert whole == into.tobytes() == data.tobytes()
    assert peak_in_place < MIB and peak < 21 * MIB


@pytest.mark.parametrize(
    ("buffer", "length", "cause"),
    [
        (bytes(8), 8, "read-only"),
        (np.zeros(16)[::2], 8, "not contiguous"),
        (np.zeros((4, 4), order="F"), 8, "not contiguous"),
        (np.zeros(8, object), 8, "Python objects"),
        (torch.zeros(4, 4).T, 8, "not contiguous"),
        (torch.zeros(8, device="meta"), 8, "not in CPU memory"),
        (bytearray(7), 8, "do not fit"),
        (bytearray(8), None, "do not fit"),
        (bytearray(8), -1, "length"),
        ("a string", 8, "bytes-like"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unfit_buffer_is_refused_with_the_cause(shared_client, stored, buffer, length, cause):
    with pytest.raises((ValueError, TypeError), match=f"{stored[0]}.*{cause}"):
        shared_client.read_batch([(stored[0], 0, length)], into=[buffer])


def test_unfit_data_leaves_the_file_as_it_was(shared_client, stored):
    with pytest.raises(TypeError):
        shared_client.write_bytes(stored[0], "text")
    assert shared_client.read_bytes(stored[0]) == stored[1]


def test_batched_writes_land_at_their_offsets(shared_client, folder):
    weights = torch.arange(1000, dtype=torch.bfloat16)
    with shared_client.open(f"{folder.url}/f", "xb", 0) as file:
        file.write_batch([(MIB, weights), (0, b"head"), (2 * MIB, np.arange(2, dtype="u1"))])
        assert (file.tell(), file.stat().st_size) == (0, 2 * MIB + 2)
        with pytest.raises(OSError, match="limit"):
            file.write_at(2**63 - 1, b"x")
        with pytest.raises(io.UnsupportedOperation):
            file.read_at(0)
    middle = weights.view(torch.uint8).numpy().tobytes()
    expected = b"head".ljust(MIB, b"\0") + middle.ljust(MIB, b"\0") + b"\0\1"
    assert (folder.mounted / "f").read_bytes() == expected
    assert _buffers.crc32(weights, 7) == zlib.crc32(middle, 7)
    assert _buffers.crc32(expected) == zlib.crc32(expected)


@pytest.mark.parametrize("buffering", [0, 100, -1])
@pytest.mark.parametrize("mode", ["w+b", "a+b"])
def test_a_file_behaves_as_a_local_one(shared_client, folder, scratch, mode, buffering):
    choose = random.Random(1)
    with (
        shared_client.open(f"{folder.url}/f", mode, buffering) as ours,
        open(scratch / "f", mode, max(buffering, 0) or (256 << 10) * bool(buffering)) as theirs,
    ):
        for step in range(150):
            size = choose.randrange(500)
            name, *arguments = choose.choice(
                [
                    ("write", noise(size, step)),
                    ("read", size),
                    ("read",),
                    ("seek", size),
                    ("seek", 0, os.SEEK_END),
                    ("truncate", size),
                    ("tell",),
                ]
            )
            assert getattr(ours, name)(*arguments) == getattr(theirs, name)(*arguments)
    assert shared_client.read_bytes(f"{folder.url}/f") == (scratch / "f").read_bytes()
    with pytest.raises(ValueError, match="closed"):
        ours.read()


def test_text_files_and_torch_archives_round_trip(shared_client, folder):
    with shared_client.open(f"{folder.url}/text", "w", encoding="utf-8") as file:
        file.write("naïve\nlines\n")
    with shared_client.open(f"{folder.url}/text", encoding="utf-8") as file:
        assert list(file) == ["naïve\n", "lines\n"]
    with pytest.raises(FileExistsError):
        shared_client.open(f"{folder.url}/text", "x")
    with pytest.raises(ValueError, match="invalid mode"):
        shared_client.open(f"{folder.url}/text", "rw")

    weights = torch.rand(11 * MIB)
    with shared_client.open(f"{folder.url}/model", "wb") as file:
        torch.save(weights, file)
    with shared_client.open(f"{folder.url}/model", "rb") as file:
        assert torch.equal(torch.load(file), weights)


def test_a_lock_excludes_others_until_its_file_is_closed(shared_client, stored):
    with shared_client.open(stored[0], "rb", 0) as second:
        with shared_client.open(stored[0], "rb", 0) as first:
            assert first._try_lock()
            assert not second._try_lock()
        assert second._try_lock()

"""MDSDataset, beside the mosaicml-streaming package."""

import io
import json
import os
import struct
from decimal import Decimal

import numpy as np
import pytest
import zstd
from PIL import Image
from streaming import LocalDataset, MDSWriter
from streaming.base.format.mds.encodings import get_mds_encodings
from streaming.base.util import merge_index

from spatefs.torch import MDSDataset


def write(out, columns, samples, **options):
    with MDSWriter(out=str(out), columns=columns, **options) as writer:
        for sample in samples:
            writer.write(sample)


def write_numbers(out, numbers, **options):
    write(out, {"n": "int", "text": "str"}, ({"n": n, "text": "x" * n} for n in numbers), **options)


def numbers_in(dataset):
    return [sample["n"] for sample in dataset]


def values_by_encoding(number):
    generator = np.random.default_rng(number)
    image = Image.fromarray(generator.integers(0, 256, (4, 5 + number, 3), np.uint8))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG")
    types = [f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)]
    types.remove("float8")
    return {
        "bytes": generator.bytes(100 * number),
        "str": "猫" * number,
        "int": -(number << 40),
        **dict.fromkeys(types, number),
        "ndarray": np.arange(600).astype(types[number % len(types)]).reshape(2, 300),
        "ndarray:int16": np.arange(number + 1, dtype=np.int16),
        "ndarray:float32:2,3": generator.random((2, 3), np.float32),
        "str_int": 10**30 + number,
        "str_float": number / 7,
        "str_decimal": Decimal(number) / 7,
        "json": {"list": [number, None]},
        "pkl": {number, "set"},
        "pil": image.convert("1") if number % 2 else image,
        **dict.fromkeys(["jpeg", "png"], image),
        **dict.fromkeys(["jpeg_array", "jpegarray"], [jpeg.getvalue()] * 2),
        **dict.fromkeys(["list[pil]", "list[jpeg]", "list[png]"], [image] * (number % 3)),
    }


def comparable(value):
    if isinstance(value, dict):
        return {key: comparable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [comparable(each) for each in value]
    if isinstance(value, Image.Image):
        return value.format, value.mode, value.size, value.tobytes()
    if isinstance(value, np.ndarray):
        return value.dtype, value.tolist()
    return type(value), value


def test_every_encoding_reads_as_by_streaming(folder):
    samples = [values_by_encoding(number) for number in range(22)]
    assert get_mds_encodings() <= set(samples[0])
    columns = {encoding: encoding for encoding in samples[0]}
    write(folder.mounted, columns, samples, size_limit=50_000, hashes=["sha1"])
    assert len(os.listdir(folder.mounted)) > 3

    theirs = LocalDataset(str(folder.mounted))
    ours = MDSDataset(folder.url, allow_pickle=True)
    order = np.random.default_rng(0).permutation(len(ours))
    assert len(ours) == 22
    assert comparable(ours.__getitems__(order)) == comparable([theirs[int(n)] for n in order])
    assert ours[0]["ndarray"].flags.writeable


def test_parts_read_by_a_merged_index_or_by_a_pattern(folder):
    for part in range(3):
        write_numbers(folder.mounted / f"part-{part}", range(5 * part, 5 * part + 5))
    assert numbers_in(MDSDataset(folder.url + "/part-{0..2}")) == list(range(15))
    with pytest.raises(FileNotFoundError, match=r"index\.json"):
        MDSDataset(folder.url)
    merge_index(str(folder.mounted), keep_local=True)
    merged = numbers_in(MDSDataset(folder.mounted))
    assert merged == numbers_in(LocalDataset(str(folder.mounted))[:])
    assert sorted(merged) == list(range(15))


def test_a_pickled_column_is_refused_unless_allowed(folder):
    write(folder.mounted, {"thing": "pkl"}, [{"thing": {1}}])
    with pytest.raises(ValueError, match=r"'thing' is pickled.*allow_pickle=True"):
        MDSDataset(folder.url)


def test_a_compressed_shard_is_refused_until_it_is_decompressed(folder):
    write_numbers(folder.mounted, range(3), compression="zstd")
    with pytest.raises(ValueError, match=r"shard\.00000\.mds is stored compressed with zstd"):
        MDSDataset(folder.url)
    compressed = (folder.mounted / "shard.00000.mds.zstd").read_bytes()
    (folder.mounted / "shard.00000.mds").write_bytes(zstd.decompress(compressed))
    assert numbers_in(MDSDataset(folder.url)) == [0, 1, 2]


def test_a_bad_index_is_refused_by_name(folder):
    write_numbers(folder.mounted, range(3))
    path = folder.mounted / "index.json"
    (shard,) = json.loads(path.read_text())["shards"]

    def changed(**changes):
        return json.dumps({"version": 2, "shards": [shard | changes]})

    def named(name):
        return changed(raw_data=shard["raw_data"] | {"basename": name})

    for text, message in [
        ("{", "Expecting"),
        ("[" * 100_000, "recursion"),
        ("[]", "'version' is missing"),
        ('{"version": 3}', "version 3, and only 2 is known"),
        ('{"version": 2, "shards": [7]}', "'version' is missing"),
        (changed(format="csv"), "format 'csv'"),
        (changed(samples=-1), "'samples' is missing, or is not a valid int"),
        (changed(raw_data=None), "'raw_data' is missing"),
        (changed(column_names=["n"]), "differ in length"),
        (changed(column_sizes=[-8, None]), "'n' has a bad name or size"),
        (changed(column_encodings=["int", "pkl:"]), "unknown encoding 'pkl:'"),
        (changed(column_encodings=["int", "ndarray:object"]), "unknown encoding"),
        (changed(column_encodings=["int", "ndarray:int8:-1"]), "unknown encoding"),
        (named("a/../../other"), "not inside the dataset's folder"),
        (named("/other"), "not inside the dataset's folder"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=rf"index\.json cannot be used: .*{message}"):
            MDSDataset(folder.url)
    path.write_text(changed(samples=1 << 60))
    with pytest.raises(ValueError, match=r"shard\.00000\.mds is damaged"):
        MDSDataset(folder.url)


def test_a_bad_shard_is_refused_by_name(folder):
    write_numbers(folder.mounted, range(3))
    path = folder.mounted / "shard.00000.mds"
    sound = path.read_bytes()
    opened = MDSDataset(folder.url)

    for word, value in [(0, 4), (1, 0), (2, 1 << 31), (4, 1 << 31)]:
        path.write_bytes(sound[: 4 * word] + struct.pack("<I", value) + sound[4 * word + 4 :])
        with pytest.raises(ValueError, match=r"shard\.00000\.mds is damaged"):
            MDSDataset(folder.url)
    path.write_bytes(sound[:-1])
    with pytest.raises(ValueError, match=r"shard\.00000\.mds is truncated"):
        MDSDataset(folder.url)
    with pytest.raises(ValueError, match=r"sample 2 of .*shard\.00000\.mds .* add up to 14 bytes"):
        opened[2]
    path.unlink()
    with pytest.raises(FileNotFoundError, match=r"shard\.00000\.mds"):
        MDSDataset(folder.url)


@pytest.mark.parametrize(
    ("encoding", "stored"),
    [
        ("str", b"\xff"),
        ("ndarray", b"\x07"),
        ("ndarray:uint8", b"\x07" + b"\xff" * 8),
        ("pil", struct.pack("<III", 1 << 20, 1 << 20, 1) + b"L"),
        ("jpeg", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n%%EndComments\n"),
        ("list[png]", bytes(4) + b"\xff" * 4),
    ],
)
def test_a_bad_value_names_its_sample(folder, encoding, stored):
    write(folder.mounted, {"value": encoding}, [{"value": stored}])  # Bytes are stored as they are.
    with pytest.raises(ValueError, match=r"sample 0 of .*shard\.00000\.mds cannot be decoded"):
        MDSDataset(folder.url)[0]

"""spate layout: what directories pass on, and that files of any layout read back."""

import json
import os

from cluster import KIB, MIB, noise, overwrite, wait_until

DEFAULT = (MIB, 16, 3)


def layout(cluster, path, *flags):
    shown = json.loads(cluster.run("layout", "--json", path, *flags).stdout)
    return shown["chunk_bytes"], shown["stripe_width"], shown["replicas"]


def test_a_layout_is_inherited_by_what_is_made_afterwards(cluster, a):
    (a / "top/early").mkdir(parents=True)
    (a / "top/old").write_text("old")
    assert layout(cluster, "spate:///top", "--chunk-size=256k") == (256 * KIB, 16, 3)
    assert layout(cluster, a / "top", "--stripe-width=4", "--replicas=2") == (256 * KIB, 4, 2)
    (a / "top/late/deeper").mkdir(parents=True)
    (a / "top/late/deeper/new").write_bytes(noise(12 * MIB))
    # Each of three nodes has two thirds of it.
    wait_until(lambda: 24 * MIB <= sum(cluster.used_bytes()) < 30 * MIB)
    (a / "top/late/deeper/new").rename(a / "moved")
    (a / "link").symlink_to("moved")

    cluster.down()
    cluster.up()
    for name in ("", "top/early", "top/old"):
        assert layout(cluster, a / name) == DEFAULT
    for name in ("top", "top/late/deeper", "moved", "link"):
        assert layout(cluster, f"spate:///{name}") == (256 * KIB, 4, 2)
    assert cluster.read("moved") == noise(12 * MIB)
    assert cluster.run("layout", a / "moved").stdout.decode().splitlines() == [
        "Chunk size:   256.0 KiB",
        "Stripe width: 4",
        "Replicas:     2",
    ]


def test_files_of_extreme_layouts_read_back(cluster, a, b):
    for chunk, width, replicas in [
        (64 * KIB, 1, 3),
        (64 * KIB, 1024, 1),
        (16 * MIB, 1, 2),
        (16 * MIB, 1024, 3),
    ]:
        name = f"{chunk}-{width}/file"
        (a / name).parent.mkdir()
        flags = (f"--chunk-size={chunk}", f"--stripe-width={width}", f"--replicas={replicas}")
        assert layout(cluster, (a / name).parent, *flags) == (chunk, width, replicas)
        data = bytearray(noise(chunk + 3 * MIB + 5, seed=width))
        (a / name).write_bytes(data)
        overwrite(b / name, b"across an edge", chunk - 7)
        data[chunk - 7 : chunk + 7] = b"across an edge"
        assert (a / name).read_bytes() == data
        os.truncate(b / name, chunk + 1)
        os.truncate(b / name, chunk + 100)
        assert cluster.read(name) == data[: chunk + 1] + bytes(99)
        assert layout(cluster, a / name)[::2] == (chunk, replicas)
    cluster.check_replicas()


def test_a_bad_value_or_path_is_named_and_changes_nothing(cluster, a, scratch):
    for flag, values in {
        "--chunk-size": ["0", "32k", "3M", "32M", "4G", "big"],
        "--stripe-width": ["0", "1025", "-1"],
        "--replicas": ["0", "6"],
    }.items():
        for value in values:
            assert f"{flag}: '{value}'" in cluster.error_of(
                "layout", a, f"{flag}={value}", status=2
            )
    assert "nodes" in cluster.error_of("layout", a, "--replicas=4", "--chunk-size=64k")
    (a / "file").touch()
    os.mkfifo(a / "pipe")
    assert "keeps its layout" in cluster.error_of("layout", a / "file", "--stripe-width=1")
    assert "no layout" in cluster.error_of("layout", a / "pipe")
    assert "No such file" in cluster.error_of("layout", a / "missing/deeper")
    assert "not under a SpateFS mount" in cluster.error_of("layout", scratch, status=2)
    assert layout(cluster, a) == layout(cluster, a / "file") == DEFAULT

"""Directories linked to a bucket: importing many objects, training on them, and a cache group."""

import contextlib
import functools
import http.client
import json
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from comparison.host import KIB, MIB, BenchError, peak_resident_bytes, progress, run
from comparison.report import table
from comparison.s3 import Bucket, Minio, Proxy
from comparison.systems import Spate
from comparison.training_files import STAMP_BYTES, WORKLOADS, Files

OBJECT_COUNTS = (10_000, 100_000)
DELAY_S = 0.030
GROUP_MEMBERS = 4


def fill_with_copies(bucket: Bucket, count: int) -> None:
    """In MinIO's own folder, where a small object is one file. Uploads would take minutes."""
    bucket.put("model", b"sample")
    folder = bucket.server.folder / "buckets" / bucket.name
    record = (folder / "model/xl.meta").read_bytes()
    for number in range(count):
        copy = folder / f"data/{number // 1000:03}/{number:06}.jpg"
        copy.mkdir(parents=True)
        (copy / "xl.meta").write_bytes(record)


def measure_import(system: Spate, server: Minio, count: int) -> dict[str, float]:
    fill_with_copies(Bucket(server, name := f"objects-{count}"), count)
    peak = system.state.parent / "peak"
    link = (system.spate, "link", system.mount / name, f"s3://{name}/data", "--json")
    started = time.perf_counter()
    added = json.loads(run("time", "--format=%M", f"--output={peak}", *link))["added"]
    seconds = time.perf_counter() - started
    if added != count:
        raise BenchError(f"{added} of {count} objects were imported")
    nodes = json.loads(run(system.spate, "status", "--json"))["nodes"]
    meta = next(node["pid"] for node in nodes if node["role"] == "meta")
    progress(f"linked {count:,} objects in {seconds:.1f} s")
    return {
        "objects": count,
        "seconds": seconds,
        "command_peak_bytes": int(peak.read_text()) * KIB,
        "meta_peak_bytes": peak_resident_bytes(meta),
    }


@functools.cache
def connection_of(port: int, _process: int) -> http.client.HTTPConnection:
    return http.client.HTTPConnection("127.0.0.1", port)


class DirectDataset:
    """What a user of a bucket writes: a request for each sample, on a connection that stays."""

    def __init__(self, port: int, paths: list[str], transform: Callable[[bytes], Any]) -> None:
        self.port, self.paths, self.transform = port, paths, transform

    def __getitem__(self, index: int) -> Any:
        connection = connection_of(self.port, os.getpid())
        connection.request("GET", self.paths[index])
        return self.transform(connection.getresponse().read())


class MadeUpDataset:
    """Shows what the loader alone allows."""

    def __init__(self, sample_bytes: int, transform: Callable[[bytes], Any]) -> None:
        self.filling, self.transform = bytes(sample_bytes - 2 * STAMP_BYTES), transform

    def __getitem__(self, index: int) -> Any:
        stamp = index.to_bytes(STAMP_BYTES, "little")
        return self.transform(b"".join((stamp, self.filling, stamp)))


def measure_group(system: Spate, folder: Path, size_bytes: int) -> float:
    """What the storage nodes serve, as a multiple of the dataset."""

    def served_bytes() -> int:
        time.sleep(2)  # The counters travel in heartbeats.
        return int(
            json.loads(run(system.spate, "status", "--json"))["counters"]["chunk_read_bytes"]
        )

    def read_all(mount: Path) -> None:
        run("find", mount / folder.name, "-type", "f", "-exec", "cksum", "{}", "+")

    mounts = [system.state.parent / f"member-{number}" for number in range(GROUP_MEMBERS)]
    for mount in mounts:
        mount.mkdir()
        cache = (f"--cache-dir={mount}-cache", f"--cache-size={max(size_bytes // 2, 16 * MIB)}")
        run(system.spate, "mount", mount, "--detach", *cache, "--cache-group=trainers")
    before = served_bytes()
    with ThreadPoolExecutor(GROUP_MEMBERS) as pool:
        list(pool.map(read_all, mounts))
    served = served_bytes() - before
    for mount in mounts:
        run("umount", mount)
    return served / size_bytes


def measure_training(system: Spate, server: Minio, proxy: Proxy, scale: float) -> dict[str, Any]:
    try:  # Here, so that the other benchmarks need no torch.
        from comparison import training_epoch
        from spatefs.torch import FolderDataset
    except ImportError as error:
        raise BenchError(f"{error}: this benchmark needs torch and spatefs") from None

    def train(label: str, dataset: Any) -> None:
        result["training"][label] = figures = training_epoch.measure(dataset, files)
        progress(f"{label}: {figures['utilisation']:.0%}")

    files = Files(system.state.parent / "samples", WORKLOADS[0], scale)
    files.write()
    bucket = Bucket(server, "samples")
    keys = [str(files.path(number).relative_to(files.folder)) for number in range(files.count)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: bucket.put(key, (files.folder / key).read_bytes()), keys))
    proxy.delay_s = DELAY_S
    folder, as_tensor = system.mount / "samples", training_epoch.as_tensor
    result: dict[str, Any] = {"training": {}}

    paths = [f"/samples/{key}" for key in keys]
    train("The bucket, directly", DirectDataset(proxy.server_port, paths, as_tensor))
    run(system.spate, "link", folder, "s3://samples")
    started = time.perf_counter()
    size_bytes = json.loads(run(system.spate, "warm", folder, "--json"))["fetched_bytes"]
    result["warm_bytes_per_s"] = size_bytes / (time.perf_counter() - started)
    proxy.log.clear()
    train("Linked and warmed", FolderDataset(folder, transform=as_tensor))
    run(system.spate, "seal", folder)
    train("Sealed too", FolderDataset(folder, transform=as_tensor))
    train("A local disk", training_epoch.PlainFolder(files.folder, as_tensor))
    train("No storage at all", MadeUpDataset(files.workload.sample_bytes, as_tensor))
    result["group_origin_ratio"] = measure_group(system, folder, size_bytes)
    if proxy.log:
        raise BenchError(f"warmed files needed the bucket: {proxy.log[0]}")
    return result


@contextlib.contextmanager
def fresh_server(folder: Path) -> Iterator[tuple[Minio, Proxy]]:
    with Minio(folder) as server, Proxy(server) as proxy:
        os.environ.update(proxy.environment())
        yield server, proxy


def measure(system: Spate, scale: float) -> dict[str, Any]:
    # Two servers, since MinIO would go on scanning the many objects during the training.
    with fresh_server(system.state.parent / "objects") as (server, _):
        counts = [max(1, round(count * scale)) for count in OBJECT_COUNTS]
        imports = [measure_import(system, server, count) for count in counts]
    with fresh_server(system.state.parent / "dataset") as (server, proxy):
        return {"imports": imports} | measure_training(system, server, proxy, scale)


def tables(result: dict[str, Any]) -> str:
    imports = [
        [
            f"{each['objects']:,}",
            f"{each['seconds']:.1f}",
            f"{each['seconds'] / each['objects'] * 1e6:.0f}",
            f"{each['command_peak_bytes'] / MIB:.0f}, {each['meta_peak_bytes'] / MIB:.0f}",
        ]
        for each in result["imports"]
    ]
    training = [
        [label, f"{each['utilisation']:.1%}", f"{each['samples_per_s']:,.0f}"]
        for label, each in result["training"].items()
    ]
    return "\n\n".join(
        [
            table(["Objects", "Linking, s", "µs each", "Peak MiB: command, meta"], imports),
            table(["Reading", "Utilisation", "Samples/s, no compute"], training),
            f"Warming ran at {result['warm_bytes_per_s'] / MIB:.0f} MiB/s. "
            f"{GROUP_MEMBERS} clients in a group read {result['group_origin_ratio']:.2f} times "
            "the dataset from storage nodes.",
        ]
    )

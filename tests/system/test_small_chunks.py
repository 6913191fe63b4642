"""What small and much-wanted files cost the storage nodes."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cluster import KIB, noise, wait_until
from comparison.load import read_direct


def test_a_file_that_everyone_wants_is_served_from_memory(cluster, a):
    data = noise(64 * KIB)
    (a / "hot").write_bytes(data)
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda _: read_direct(a / "hot", len(data)), range(300))) == {data}
    wait_until(lambda: sum(cluster.counters("chunk_reads")) >= 300)
    # A second read, unless it overlaps the first, is what shows that the file is wanted.
    assert max(cluster.counters("disk_reads")) in (1, 2)

    changed = noise(len(data), 1)
    with open(a / "hot", "r+b") as file:
        file.write(changed)
    for _ in range(10):
        assert read_direct(a / "hot", len(data)) == changed


def test_a_small_file_takes_little_more_disk_than_its_size(cluster, a):
    count, size = 500, 15 * KIB
    for i in range(count):
        (a / str(i)).write_bytes(noise(size, i))
    wait_until(lambda: min(cluster.used_bytes()) >= count * size)
    assert max(cluster.used_bytes()) <= count * 16 * KIB
    for node in cluster.nodes():
        index = Path(node["disks"][0], "index")
        assert sum(path.stat().st_size for path in index.iterdir()) < count * 2 * KIB

"""FolderDataset, and all the datasets under DataLoader."""

import errno
import io
import os
import pickle
import pickletools
import tarfile
from operator import itemgetter

import pytest
import torch
from streaming import MDSWriter
from torch.utils.data import DataLoader, DistributedSampler, Subset
from torchvision.datasets import DatasetFolder

import spatefs
from spatefs.torch import FolderDataset, MDSDataset, TarDataset, _indexing

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

CONTENTS = [bytes([number]) * (1 + 3001 * number) for number in range(24)]


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def folder_dataset(folder, client=None):
    write_files(folder.mounted, {f"f/{n // 5}/{n:02}": data for n, data in enumerate(CONTENTS)})
    return FolderDataset(f"{folder.url}/f", client=client)


def tar_dataset(folder, client=None):
    for shard in range(3):
        with tarfile.open(folder.mounted / f"{shard}.tar", "w") as archive:
            for number in range(8 * shard, 8 * shard + 8):
                member = tarfile.TarInfo(f"{number}.data")
                member.size = len(CONTENTS[number])
                archive.addfile(member, io.BytesIO(CONTENTS[number]))
    return TarDataset(folder.url, transform=itemgetter("data"), client=client)


def mds_dataset(folder, client=None):
    out = str(folder.mounted / "m")
    with MDSWriter(out=out, columns={"data": "bytes"}, size_limit=200_000) as writer:
        for data in CONTENTS:
            writer.write({"data": data})
    return MDSDataset(out, transform=itemgetter("data"), client=client)


MAKERS = [folder_dataset, tar_dataset, mds_dataset]
each_kind = pytest.mark.parametrize("make", MAKERS)


def epoch(loader):
    return [sample for batch in loader for sample in batch]


@each_kind
def test_samples_are_indexed_as_in_a_list(folder, make):
    dataset = make(folder)
    assert list(dataset) == CONTENTS
    assert dataset[-1] == dataset[torch.tensor(23)] == CONTENTS[-1]
    assert dataset.__getitems__([7, 0, 7, -2]) == [CONTENTS[n] for n in (7, 0, 7, -2)]
    assert dataset.__getitems__([]) == []
    for index in (24, -25):
        with pytest.raises(IndexError, match=f"no sample {index} in a dataset of 24"):
            dataset[index]
    with pytest.raises(TypeError):
        dataset[1.0]


def test_a_loader_heeds_whichever_method_a_subclass_overrides(folder):
    class One(FolderDataset):
        def __getitem__(self, index):
            return super().__getitem__(index) + b"!"

    class Many(FolderDataset):
        def __getitems__(self, indices):
            return [sample + b"!" for sample in super().__getitems__(indices)]

    class Both(One, Many):
        pass

    write_files(folder.mounted, {"a": b"a", "b": b"b"})
    for kind in (One, Many, Both):
        dataset = kind(folder.url)
        assert epoch(DataLoader(dataset, batch_size=2)) == list(dataset) == [b"a!", b"b!"]


@each_kind
def test_a_minibatch_of_a_subset_is_one_batched_read(folder, make, monkeypatch):
    dataset = Subset(make(folder), range(23, 3, -2))
    sizes = []
    read_batch = spatefs.Client.read_batch

    def counted(client, requests):
        sizes.append(len(requests))
        return read_batch(client, requests)

    monkeypatch.setattr(spatefs.Client, "read_batch", counted)
    assert epoch(DataLoader(dataset, batch_size=4)) == CONTENTS[23:3:-2]
    assert sizes == [4, 4, 2]


@each_kind
@pytest.mark.parametrize("persistent", [False, True])
def test_forked_workers_of_two_ranks_read_each_sample_once_an_epoch(folder, make, persistent):
    dataset = make(folder)
    samplers = [DistributedSampler(dataset, num_replicas=2, rank=rank) for rank in range(2)]
    loaders = [
        DataLoader(dataset, 5, sampler=sampler, num_workers=2, persistent_workers=persistent)
        for sampler in samplers
    ]
    for number in range(2):
        for sampler, loader in zip(samplers, loaders, strict=True):
            sampler.set_epoch(number)
            assert epoch(loader) == [CONTENTS[index] for index in sampler]
        assert sorted(index for sampler in samplers for index in sampler) == list(range(24))
        assert dataset[3] == CONTENTS[3]


def test_a_spawned_worker_reads_every_kind(folder, shared_client):
    # One worker for all three, since each takes seconds to import torch.
    dataset = torch.utils.data.StackDataset(*(make(folder, shared_client) for make in MAKERS))
    loader = DataLoader(
        dataset,
        batch_size=7,
        collate_fn=list,
        num_workers=1,
        multiprocessing_context="spawn",
        persistent_workers=True,
    )
    assert epoch(loader) == epoch(loader) == [(data, data, data) for data in CONTENTS]


@each_kind
def test_a_sealed_dataset_reads_the_same(folder, shared_cluster, make, scratch, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(scratch))
    dataset = make(folder)
    shared_cluster.run("seal", folder.url)
    assert epoch(DataLoader(dataset, batch_size=5, num_workers=2)) == CONTENTS


def test_order_and_labels_are_those_of_torchvision(folder):
    names = ["cat/b.jpg", "cat/a.JPG", "cat/z/1.jpg", "cat/z-2/1.png", "cat/z/deep/0.jpg"]
    names += ["cat-2/é.jpg", "cat-2/.hidden.jpg", "cat-2/notes.txt", "Dog/1.png", "loose.jpg"]
    write_files(folder.mounted, {name: name.encode() for name in names})
    (folder.mounted / "empty").mkdir()
    (folder.mounted / "linked").symlink_to("cat/z")
    (folder.mounted / "Dog/2.jpg").symlink_to("../cat/b.jpg")
    suffixes = (".jpg", ".png")

    def load(path):
        with open(path, "rb") as file:
            return file.read()

    theirs = DatasetFolder(folder.mounted, load, suffixes, bytes.upper, allow_empty=True)
    ours = FolderDataset(folder.mounted, suffixes=suffixes, labels=True, transform=bytes.upper)
    assert list(ours) == list(theirs)
    assert (ours.classes, ours.class_to_idx) == (theirs.classes, theirs.class_to_idx)
    assert ours.path(0) == f"{folder.url}/Dog/1.png"


def test_without_labels_every_regular_file_is_a_sample(folder):
    odd = os.fsdecode(b"new\nline %41 {1..2} \xff")
    write_files(folder.mounted, {"b/c": b"3", "a.TXT": b"", odd: b"2"})
    os.mkfifo(folder.mounted / "fifo")
    assert list(FolderDataset(folder.url)) == [b"", b"2", b"3"]
    assert list(FolderDataset(folder.url, suffixes=".txt")) == [b""]


def test_a_file_is_read_as_it_is_now(folder, shared_client):
    write_files(folder.mounted, {"a": b"short", "b": b"doomed"})
    dataset = FolderDataset(folder.url)
    assert dataset[0] == b"short"
    shared_client.write_bytes(f"{folder.url}/a", b"rather longer")
    shared_client.unlink(f"{folder.url}/b")
    assert dataset[0] == b"rather longer"
    batches = iter(DataLoader(dataset, sampler=[1, 0], num_workers=1))
    with pytest.raises(FileNotFoundError, match=f"{folder.path}/b"):
        next(batches)
    assert epoch(batches) == [b"rather longer"]


def test_bad_folders_are_refused(folder):
    write_files(folder.mounted, {"a.txt": b""})
    with pytest.raises(FileNotFoundError, match="missing"):
        FolderDataset(f"{folder.url}/missing")
    with pytest.raises(NotADirectoryError):
        FolderDataset(f"{folder.url}/a.txt")
    with pytest.raises(FileNotFoundError, match=r"no files that end with one of \['.jpg'\]"):
        FolderDataset(folder.url, suffixes=[".jpg"])
    with pytest.raises(FileNotFoundError, match="no files in this folder's subfolders"):
        FolderDataset(folder.url, labels=True)

    (folder.mounted / "dangling.jpg").symlink_to("nowhere")
    assert len(FolderDataset(folder.url, suffixes=".txt")) == 1
    with pytest.raises(FileNotFoundError, match=r"dangling\.jpg"):
        FolderDataset(folder.url)

    (folder.mounted / "sub").mkdir()
    (folder.mounted / "sub/up").symlink_to("..")
    with pytest.raises(OSError, match="sub/up") as raised:
        FolderDataset(folder.url, suffixes=".txt")
    assert raised.value.errno == errno.ELOOP


def test_the_index_has_no_object_for_each_file(folder):
    def objects_in(dataset):
        return sum(1 for _ in pickletools.genops(pickle.dumps(dataset)))

    write_files(folder.mounted, {"0/first": b""})
    few = objects_in(FolderDataset(folder.url, labels=True))
    for number in range(100):
        os.link(folder.mounted / "0/first", folder.mounted / f"0/{number}")
    assert objects_in(FolderDataset(folder.url, labels=True)) == few


@each_kind
def test_slow_opening_shows_progress(folder, make, monkeypatch, capsys):
    monkeypatch.setattr(_indexing, "PROGRESS_INTERVAL_S", 0)
    make(folder)
    expected = {
        folder_dataset: f"spatefs: listing {folder.url}/f: 5 entries",
        tar_dataset: "spatefs: indexing 3 shards: 1 of 1 MiB",
        mds_dataset: "spatefs: opening MDS shards: 1 of ",
    }
    assert expected[make] in capsys.readouterr().err

"""What one process saves and loads, with either side being stock PyTorch."""

import io
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp

import spatefs
from checkpoint_states import (
    bits,
    blank,
    fails_with,
    load,
    random_bits,
    save,
    single_process,
    varied_state,
)
from cluster import MIB, overwrite
from spatefs.torch import CheckpointReader

pytestmark = single_process


def save_stock(state, folder):
    dcp.save(state, storage_writer=dcp.FileSystemWriter(folder.mounted, thread_count=2))


def save_ours(state, folder):
    save(state, folder.url)


either_writer = pytest.mark.parametrize("write", [save_ours, save_stock])


@either_writer
def test_every_kind_of_item_loads_bit_for_bit(folder, write):
    state = varied_state()
    write(state, folder)
    assert bits(load(blank(state), folder.url)) == bits(state)


def test_stock_pytorch_reads_it_through_a_mount(folder):
    state = varied_state()
    save(state, folder.mounted / "checkpoint")
    loaded = blank(state)
    dcp.load(loaded, storage_reader=dcp.FileSystemReader(folder.mounted / "checkpoint"))
    assert bits(loaded) == bits(state)


def test_the_metadata_names_only_torchs_classes(folder):
    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module.partition(".")[0])
            return super().find_class(module, name)

    modules = set()
    save(varied_state(), folder.mounted / "checkpoint")
    Unpickler(io.BytesIO((folder.mounted / "checkpoint/.metadata").read_bytes())).load()
    assert modules == {"torch"}


def test_each_tensor_is_a_valid_zip_with_aligned_elements_and_no_more(folder):
    large = random_bits(3 * MIB // 4)
    state = {"odd": b"x", "whole": large, "view": large[100:200], "strided": large[::2]}
    save(state, f"{folder.url}/checkpoint")
    places = CheckpointReader(f"{folder.url}/checkpoint").read_metadata().storage_data
    del places[dcp.metadata.MetadataIndex("odd")]
    assert len(places) == 3
    for index, place in places.items():
        contents = (folder.mounted / "checkpoint" / place.relative_path).read_bytes()
        item = contents[place.offset : place.offset + place.length]
        elements = state[index.fqn].numpy().tobytes()
        with zipfile.ZipFile(io.BytesIO(item)) as archive:
            assert archive.testzip() is None
            assert archive.read("archive/data/0") == elements
        assert (place.offset + item.index(elements)) % 64 == 0


@either_writer
def test_targets_may_have_any_layout_and_dtype(folder, write):
    source = torch.arange(600 * 900, dtype=torch.float32).view(600, 900)
    write(dict.fromkeys(("transposed", "strided", "wider", "conjugate"), source), folder)
    around = torch.zeros(600, 1800)
    targets = {
        "transposed": torch.zeros(900, 600).T,
        "strided": around[:, ::2],
        "wider": torch.zeros(600, 900, dtype=torch.float64),
        "conjugate": torch.zeros(600, 900, dtype=torch.complex64).conj(),
    }
    for target in load(targets, folder.url).values():
        assert target.eq(source).all()
    assert not around[:, 1::2].any()


@pytest.mark.filterwarnings("ignore:.*(TypedStorage|quantize)")
def test_a_tensor_that_is_not_plain_goes_through_torch(folder):
    def quantized(values):
        return {"weights": torch.quantize_per_tensor(values, 0.5, 3, torch.qint8)}

    save(quantized(torch.arange(9.0)), folder.url)
    loaded = load(quantized(torch.zeros(9)), folder.url)
    assert loaded["weights"].dequantize().equal(torch.arange(9.0))


def test_tied_targets_get_one_whole_tensor(folder):
    state = {"first": random_bits(MIB, seed=1), "second": random_bits(MIB, seed=2)}
    save(state, folder.url)
    tied = torch.zeros(MIB)
    load({"first": tied, "second": tied}, folder.url)
    assert bits(tied) in bits(state).values()


def test_autograd_notices_that_a_load_changed_its_input(folder):
    save({"weights": torch.ones(3)}, folder.url)
    weights = torch.zeros(3, requires_grad=True)
    loss = weights.square().sum()
    load({"weights": weights}, folder.url)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_planners_may_hand_out_the_same_memory_each_time(folder):
    shared = torch.empty(MIB)

    class Saving(dcp.DefaultSavePlanner):
        def resolve_data(self, item):
            return shared.copy_(super().resolve_data(item))

    class Loading(dcp.DefaultLoadPlanner):
        def resolve_tensor(self, item):
            return shared

        def commit_tensor(self, item, tensor):
            super().resolve_tensor(item).copy_(tensor)

    state = {str(number): torch.full([MIB], float(number)) for number in range(4)}
    save(state, folder.url, planner=Saving())
    assert bits(load(blank(state), folder.url, planner=Loading())) == bits(state)


class BoxPlanner(dcp.DefaultLoadPlanner):
    """Loads a box of the tensor "whole", as a rank does that has that shard."""

    def __init__(self, corner):
        super().__init__()
        self.corner = torch.Size(corner)

    def create_local_plan(self):
        shape = self.state_dict["whole"].shape
        origin = torch.Size([0] * len(shape))
        index = dcp.metadata.MetadataIndex("whole", origin)
        kind = dcp.planner.LoadItemType.TENSOR
        return dcp.LoadPlan([dcp.ReadItem(kind, index, origin, index, self.corner, shape)])


@either_writer
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_any_box_loads_and_large_gaps_are_not_read(folder, write, order, monkeypatch):
    def counted(file, ranges, **options):
        lengths.extend(length for _, length in ranges)
        return read_batch(file, ranges, **options)

    whole = random_bits(6, 40, 8192).permute(order)
    write({"whole": whole}, folder)
    read_batch = spatefs.File.read_batch
    monkeypatch.setattr(spatefs.File, "read_batch", counted)
    for corner, shape, exact in (
        ((2, 0, 0), (3, 40, 8192), True),
        ((0, 10, 0), (6, 7, 8192), True),
        ((1, 3, 4000), (4, 30, 2000), True),
        ((5, 39, 8191), (1, 1, 1), True),
        ((0, 1, 5), (6, 38, 8100), False),
    ):
        lengths = []
        corner, shape = ([each[axis] for axis in order] for each in (corner, shape))
        box = tuple(slice(at, at + size) for at, size in zip(corner, shape, strict=True))
        loaded = load({"whole": torch.zeros(shape)}, folder.url, planner=BoxPlanner(corner))
        assert bits(loaded["whole"]) == bits(whole[box])
        if exact and order == (0, 1, 2):
            assert sum(lengths) <= loaded["whole"].nbytes + 4096


def resident_bytes(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def test_a_save_needs_little_memory_whatever_the_layout(folder):
    large = torch.ones(4096, 4096)
    state = {"plain": large, "transposed": large.T, "strided": large[:, ::2], "view": large[1:]}
    save({"warm": large[:1000].T}, folder.url)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes("VmRSS")
    save(state, folder.url)
    assert resident_bytes("VmHWM") - before < sum(each.nbytes for each in state.values()) / 4


@pytest.mark.parametrize(
    ("pattern", "damage", "words"),
    [
        ("*.distcp", Path.unlink, "missing"),
        ("*.distcp", lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
        ("*.distcp", lambda path: overwrite(path, bytes(path.stat().st_size)), "decode weights"),
        (".metadata", Path.unlink, ".metadata"),
        (".metadata", lambda path: path.write_bytes(path.read_bytes()[:-9]), "cannot decode"),
    ],
)
def test_a_damaged_file_is_named(folder, pattern, damage, words):
    save({"weights": torch.ones(5000)}, f"{folder.url}/checkpoint")
    (path,) = (folder.mounted / "checkpoint").glob(pattern)
    damage(path)
    target = torch.zeros(5000)
    with fails_with(f"{folder.path}/checkpoint/{path.name}", words):
        load({"weights": target}, f"{folder.url}/checkpoint")
    assert not target.any()

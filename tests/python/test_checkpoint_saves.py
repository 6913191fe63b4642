"""When a checkpoint appears, what it may replace, and which ones are kept."""

import errno
import gc
import inspect
import itertools
import os
import pickle
import subprocess
import sys
import textwrap
import threading

import pytest
import torch
import torch.distributed.checkpoint as dcp

import spatefs
from checkpoint_states import (
    bits,
    blank,
    fails_with,
    load,
    save,
    save_step,
    single_process,
    step_in,
    varied_state,
)
from cluster import describe_tree
from spatefs.torch import CheckpointReader, CheckpointWriter, latest_checkpoint, prune_checkpoints

pytestmark = single_process


class Paused(dcp.DefaultSavePlanner):
    """Stops a save once it has made its file."""

    def __init__(self):
        super().__init__()
        self.reached, self.resume = threading.Event(), threading.Event()

    def resolve_data(self, item):
        self.reached.set()
        assert self.resume.wait(60)
        return super().resolve_data(item)


def begin_save(state, writer, **options):
    """Gives the function that lets it finish."""
    planner = Paused()
    future = dcp.async_save(state, storage_writer=writer, planner=planner, **options)
    assert planner.reached.wait(60)

    def finish():
        planner.resume.set()
        future.result(60)

    return finish


def begin_step(step, writer, **options):
    return begin_save({"step": step, "weights": torch.full([1000], step)}, writer, **options)


def test_an_asynchronous_save_ignores_later_changes(folder):
    state = varied_state() | {"seen": {1, 2}}
    expected = bits(varied_state() | {"seen": {1, 2}})
    finish = begin_save(state, CheckpointWriter(folder.url))
    state["seen"].add(3)
    for value in state.values():
        if isinstance(value, torch.Tensor):
            value.untyped_storage().fill_(0)
    finish()
    assert bits(load(blank(state), folder.url)) == expected


def test_saves_finish_while_the_program_exits(folder):
    code = f"""
        import atexit, concurrent.futures.thread, time, torch
        import torch.distributed.checkpoint as dcp
        from spatefs.torch import CheckpointWriter

        class Late(dcp.DefaultSavePlanner):
            def resolve_data(self, item):
                # The main thread counts as alive until it has joined this one.
                while not concurrent.futures.thread._shutdown:
                    time.sleep(0.01)
                return super().resolve_data(item)

        state = dict(step=1, weights=torch.full([1000], 1))
        atexit.register(dcp.save, state, storage_writer=CheckpointWriter("{folder.url}/hook"))
        dcp.async_save(state, storage_writer=CheckpointWriter("{folder.url}/async"), planner=Late())
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True)
    assert [step_in(f"{folder.url}/{name}") for name in ("async", "hook")] == [1, 1]


def test_a_save_replaces_a_checkpoint_only_at_its_end(folder):
    path = f"{folder.url}/new/parents/{'x' * 255}"
    save_step(1, path)
    finish = begin_step(2, CheckpointWriter(path))
    assert step_in(path) == 1
    finish()
    assert step_in(path) == 2
    assert os.listdir(folder.mounted / "new/parents") == ["x" * 255]


def test_a_writer_and_a_reader_serve_many_checkpoints(folder):
    writer, reader = pickle.loads(pickle.dumps((CheckpointWriter(), CheckpointReader())))
    with fails_with("a path", "checkpoint_id"):
        dcp.save({"step": 0}, storage_writer=writer)
    finishes = [begin_step(n, writer, checkpoint_id=f"{folder.url}/{n}") for n in (1, 2)]
    for finish in finishes:
        finish()
    dcp.save({"step": 3}, storage_writer=writer, checkpoint_id=f"{folder.url}/3")
    dcp.save({"step": 4}, storage_writer=pickle.loads(pickle.dumps(writer)))
    for name, step in ((1, 1), (2, 2), (3, 4)):
        state = {"step": None}
        dcp.load(state, storage_reader=reader, checkpoint_id=f"{folder.url}/{name}")
        assert state["step"] == step


def test_saves_to_one_path_at_once_each_appear_whole(folder):
    path = f"{folder.url}/last"
    first, second = (begin_step(step, CheckpointWriter(path)) for step in (1, 2))
    second()
    assert step_in(path) == 2
    first()
    assert step_in(path) == 1
    assert os.listdir(folder.mounted) == ["last"]


def test_a_save_that_stops_at_any_step_leaves_the_old_checkpoint_or_the_new(folder, monkeypatch):
    def cut_off(method):
        def call(*arguments, **options):
            if next(calls) >= allowed:
                raise OSError(errno.EIO, "cut off")
            return method(*arguments, **options)

        return call

    path = f"{folder.url}/last"
    outcomes = []
    for allowed in itertools.count():
        save_step(1, path)
        calls = itertools.count()
        with monkeypatch.context() as patch:
            for name in ("mkdir", "open", "rename", "write_bytes", "unlink", "rmdir", "rmtree"):
                patch.setattr(spatefs.Client, name, cut_off(getattr(spatefs.Client, name)))
            try:
                save_step(2, path)
                outcomes.append(2)
            except dcp.CheckpointException:
                outcomes.append(1)
        assert latest_checkpoint(folder.url) == path
        assert step_in(path) == outcomes[-1]
        gc.collect(1)
        if next(calls) <= allowed:
            break
    assert outcomes == sorted(outcomes) and outcomes.count(1) > 4 and outcomes.count(2) > 1
    gc.collect()
    prune_checkpoints(folder.url, 1)
    assert os.listdir(folder.mounted) == ["last"]


def test_a_full_quota_fails_the_save_and_keeps_the_old_checkpoint(folder, shared_cluster):
    path = f"{folder.url}/last"
    shared_cluster.run("quota", folder.url, "--bytes", "2M")
    save_step(1, path)
    with fails_with(f"Errno {errno.EDQUOT}"):
        save({"weights": torch.ones(4 << 20)}, path)
    assert step_in(path) == 1
    save_step(2, path)


def test_nothing_but_a_checkpoint_is_replaced(folder):
    for name in ("extras", "real"):
        save_step(1, f"{folder.url}/{name}")
    for name in ("notes/a.txt", "extras/config.json", "part/0.distcp", "ide/.metadata/x", "file"):
        (folder.mounted / name).parent.mkdir(parents=True, exist_ok=True)
        (folder.mounted / name).write_text("precious")
    (folder.mounted / "link").symlink_to("real")
    before = describe_tree(folder.mounted)
    for name in ("notes", "extras", "part", "ide", "file", "link"):
        for parent in (folder.url, folder.mounted):
            with fails_with("will not replace", f"{folder.path}/{name}"):
                save_step(2, f"{parent}/{name}")
    with fails_with("a name of its own"):
        save_step(2, "spate:///")
    assert describe_tree(folder.mounted) == before


def test_a_folder_that_is_made_during_the_save_is_not_replaced(folder):
    finish = begin_step(1, CheckpointWriter(f"{folder.url}/last"))
    (folder.mounted / "last").mkdir()
    (folder.mounted / "last/notes").write_text("precious")
    with fails_with("will not replace", "notes"):
        finish()
    assert set(map(str, describe_tree(folder.mounted))) == {"last", "last/notes"}


def test_a_save_that_lost_a_file_does_not_appear(folder):
    path = f"{folder.url}/last"
    save_step(1, path)
    finish = begin_step(2, CheckpointWriter(path))
    (file,) = folder.mounted.glob(".spatefs-saving-*/*.distcp")
    file.unlink()
    with fails_with(file.name):
        finish()
    assert step_in(path) == 1


@pytest.mark.skipif(
    "use_collectives" not in inspect.signature(dcp.save).parameters, reason="an older torch"
)
def test_a_save_without_collectives_is_refused_but_a_stock_one_loads(folder):
    with pytest.raises(ValueError, match="use_collectives=True"):
        save_step(1, folder.url, use_collectives=False)
    state = {"step": 1, "weights": torch.full([1000], 1)}
    dcp.save(state, storage_writer=dcp.FileSystemWriter(folder.mounted), use_collectives=False)
    assert step_in(folder.url) == 1


def test_a_tensor_without_data_is_named(folder):
    with fails_with("layer", "meta device"):
        save({"layer": torch.empty(3, device="meta")}, folder.url)


def test_a_load_under_way_outlives_its_checkpoint(folder):
    class Replacing(dcp.DefaultLoadPlanner):
        def load_bytes(self, item, value):
            save_step(2, folder.url)
            super().load_bytes(item, value)

    save_step(1, folder.url)
    state = load({"step": None, "weights": torch.full([1000], 0)}, folder.url, planner=Replacing())
    assert state["step"] == 1 and state["weights"].eq(1).all()


def test_the_latest_goes_by_number_and_between_series_by_time(folder):
    assert latest_checkpoint(f"{folder.url}/absent") is None
    assert latest_checkpoint(folder.url) is None
    for name in ("warm", "step-10", "step-9"):
        save_step(1, f"{folder.url}/{name}")
    (folder.mounted / "step-11").mkdir()
    (folder.mounted / "step-12").write_text("")
    (folder.mounted / "step-13").symlink_to("step-9")
    assert latest_checkpoint(folder.mounted) == f"{folder.mounted}/step-10"
    save_step(1, f"{folder.url}/final")
    assert latest_checkpoint(folder.url) == f"{folder.url}/final"


def test_the_helpers_paths_name_the_cluster_that_they_were_given(folder, scratch, monkeypatch):
    url = f"spate://{os.environ['SPATE_CLUSTER']}{folder.path}"
    monkeypatch.delenv("SPATE_CLUSTER")
    monkeypatch.setenv("XDG_DATA_HOME", str(scratch))
    save_step(0, f"{url}/step-0")
    for step, run in enumerate((url, folder.mounted), start=1):
        save_step(step, f"{run}/step-{step}")
        assert step_in(latest_checkpoint(run)) == step
        assert prune_checkpoints(run, 1) == [f"{run}/step-{step - 1}"]


def test_pruning_spares_the_checkpoint_just_saved_by_a_run_that_went_back(folder):
    for step in (100, 200, 1, 2):
        save_step(step, f"{folder.url}/step-{step}")
        prune_checkpoints(folder.url, 2)
    assert set(os.listdir(folder.mounted)) == {"step-2", "step-100", "step-200"}


def test_pruning_passes_over_a_sealed_checkpoint(folder, shared_cluster):
    for step in (1, 2, 3):
        save_step(step, f"{folder.url}/step-{step}")
    shared_cluster.run("seal", f"{folder.url}/step-1")
    assert prune_checkpoints(folder.url, 1) == [f"{folder.url}/step-2"]
    assert step_in(f"{folder.url}/step-1") == 1


def test_pruning_keeps_the_last_of_each_series_and_all_else(folder):
    for name in ("best", "step-8", "step-9", "step-10", "step-100", "ema-1"):
        save_step(1, f"{folder.url}/{name}")
    (folder.mounted / "step-1").mkdir()
    with pytest.raises(ValueError, match="at least 1"):
        prune_checkpoints(folder.url, 0)
    assert prune_checkpoints(folder.url, 2) == [f"{folder.url}/step-8", f"{folder.url}/step-9"]
    assert set(os.listdir(folder.mounted)) == {"best", "ema-1", "step-1", "step-10", "step-100"}
    assert prune_checkpoints(f"{folder.url}/absent", 2) == []


def test_pruning_does_not_harm_a_save_under_way(folder):
    save_step(1, f"{folder.url}/step-1")
    finish = begin_step(2, CheckpointWriter(f"{folder.url}/step-2"))
    with spatefs.Client() as other:
        for client in (None, other):
            assert prune_checkpoints(folder.url, 1, client=client) == []
            assert latest_checkpoint(folder.url, client=client) == f"{folder.url}/step-1"
    finish()
    assert step_in(latest_checkpoint(folder.url)) == 2

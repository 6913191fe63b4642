"""Checkpoints of several processes, over gloo on loopback."""

import datetime
import multiprocessing
import os
import signal

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh

import spatefs
from checkpoint_states import bits, blank, fails_with, load, random_bits, save, single_process
from spatefs.torch import CheckpointReader, CheckpointWriter, latest_checkpoint, prune_checkpoints

pytestmark = single_process

SAVED_AS = {"rows": Shard(0), "columns": Shard(1), "tiny": Shard(0), "copied": Replicate()}
LOADED_AS = {"rows": Shard(1), "columns": Shard(0), "tiny": Replicate(), "copied": Shard(0)}


def whole_state(step):
    return {
        "rows": random_bits(301, 9000, seed=step),
        "columns": random_bits(500, 2001, dtype=torch.bfloat16, seed=step),
        "tiny": random_bits(1, 3, seed=step),  # Some ranks have none of it.
        "copied": random_bits(70, seed=step),
        "step": step,
    }


def shard(state, placements):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    return state | {
        name: distribute_tensor(state[name], mesh, [placement])
        for name, placement in placements.items()
    }


def local(state):
    return {k: v.to_local() if isinstance(v, DTensor) else v for k, v in state.items()}


def assert_holds(path, step):
    expected = whole_state(step)
    assert bits(load(blank(expected), path)) == bits(expected)


def run_rank(rank, count, meeting, environment, function, arguments):
    os.environ.update(environment, GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    patience = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", f"file://{meeting}", patience, count, rank)
    function(*arguments)
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture
def ranks(tmp_path_factory):
    """Runs a function on each rank of a new group, and gives their exit codes."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "torch.distributed.checkpoint"])
    started = []

    def run(count, function, *arguments):
        shared = (count, tmp_path_factory.mktemp("ranks") / "meeting", dict(os.environ))
        group = [
            context.Process(target=run_rank, args=(rank, *shared, function, arguments))
            for rank in range(count)
        ]
        for process in group:
            process.start()
            started.append(process)
        for process in group:
            process.join(120)
        return [process.exitcode for process in group]

    yield run
    for process in started:
        process.kill()


def save_sharded(path, step):
    save(shard(whole_state(step), SAVED_AS), path)


def load_sharded(path, step):
    expected = shard(whole_state(step), LOADED_AS)
    loaded = load(shard(blank(whole_state(step)), LOADED_AS), path)
    assert bits(local(loaded)) == bits(local(expected))


def test_two_ranks_checkpoint_loads_on_one_on_three_and_in_stock_pytorch(folder, ranks):
    path = f"{folder.url}/step-1"
    assert ranks(2, save_sharded, path, 1) == [0, 0]
    assert len(list(folder.mounted.glob("step-1/*.distcp"))) == 2
    assert_holds(path, 1)
    assert ranks(3, load_sharded, path, 1) == [0, 0, 0]
    loaded = blank(whole_state(1))
    dcp.load(loaded, storage_reader=dcp.FileSystemReader(folder.mounted / "step-1"))
    assert bits(loaded) == bits(whole_state(1))


def save_and_die(path, victim):
    class Dying(dcp.DefaultSavePlanner):
        def resolve_data(self, item):
            if dist.get_rank() == victim and item is self.plan.items[-1]:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().resolve_data(item)

    with pytest.raises(RuntimeError):  # From gloo, on the rank that survives.
        save(shard(whole_state(2), SAVED_AS), path, planner=Dying())
    raise SystemExit(0)


@pytest.mark.parametrize(("victim", "name"), [(0, "step-1"), (1, "step-2")])
def test_a_save_killed_midway_leaves_the_previous_one_as_the_latest(folder, ranks, victim, name):
    save(whole_state(1), f"{folder.url}/step-1")
    codes = ranks(2, save_and_die, f"{folder.url}/{name}", victim)
    assert (codes[victim], codes[1 - victim]) == (-signal.SIGKILL, 0)
    assert any(file.stat().st_size for file in folder.mounted.glob(".spatefs-saving-*/*.distcp"))

    assert prune_checkpoints(folder.url, 1) == []
    assert latest_checkpoint(folder.url) == f"{folder.url}/step-1"
    assert_holds(f"{folder.url}/step-1", 1)
    if victim != 0:  # A killed coordinator's lock lasts for its lease.
        assert os.listdir(folder.mounted) == ["step-1"]
    save(whole_state(3), f"{folder.url}/{name}")
    assert_holds(latest_checkpoint(folder.url), 3)


def save_many_ways(folder):
    class Failing(dcp.DefaultSavePlanner):
        def resolve_data(self, item):
            if dist.get_rank() == 1:
                raise ValueError("out of luck")
            return super().resolve_data(item)

    writer = CheckpointWriter()
    can_cache = hasattr(dcp.SavePlanner, "_cached_save_plan")
    for step in (1, 2):
        planner = dcp.DefaultSavePlanner(**({"enable_plan_caching": True} if can_cache else {}))
        state = shard(whole_state(step), SAVED_AS)
        dcp.save(state, storage_writer=writer, checkpoint_id=f"{folder}/{step}", planner=planner)

    state = shard(whole_state(3), SAVED_AS)
    future = dcp.async_save(state, storage_writer=writer, checkpoint_id=f"{folder}/3")
    for name in SAVED_AS:
        state[name].to_local().zero_()
    future.result()

    with fails_with("out of luck"):
        dcp.save(shard(whole_state(9), SAVED_AS), storage_writer=writer, planner=Failing())
    with fails_with("do all ranks give the same"):
        path = f"{folder}/rank-{dist.get_rank()}"
        dcp.save(state, storage_writer=writer, checkpoint_id=path)
    dcp.save(shard(whole_state(4), SAVED_AS), storage_writer=writer, checkpoint_id=f"{folder}/4")


def test_one_writer_outlives_cached_plans_and_failures_and_saves_asynchronously(folder, ranks):
    assert ranks(2, save_many_ways, folder.url) == [0, 0]
    for step in (1, 2, 3, 4):
        assert_holds(f"{folder.url}/{step}", step)
    assert sorted(os.listdir(folder.mounted)) == ["1", "2", "3", "4"]


def load_while_replaced(path, other):
    class Late(CheckpointReader):
        def read_metadata(self):
            if dist.get_rank() == 1:
                dist.barrier()
                spatefs.Client().rename(other, path, exchange=True)
            metadata = super().read_metadata()
            if dist.get_rank() == 0:
                dist.barrier()
            return metadata

    with fails_with("replaced as the load began"):
        dcp.load({"step": None}, storage_reader=Late(path))


def test_ranks_never_load_a_mixture_of_two_saves(folder, ranks):
    paths = [f"{folder.url}/{step}" for step in (1, 2)]
    for step, path in enumerate(paths):
        save({"step": step}, path)
    assert ranks(2, load_while_replaced, *paths) == [0, 0]

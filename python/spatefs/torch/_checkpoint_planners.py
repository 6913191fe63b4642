"""Tells whether a planner's tensors may be used after it has been asked for the next one.

One that makes them itself may hand out the same memory each time.
"""

from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner, DefaultSavePlanner
from torch.distributed.checkpoint.planner import LoadPlanner, SavePlanner


def lends_tensors(planner: SavePlanner) -> bool:
    hooks = ("resolve_data", "lookup_object", "transform_object")
    return _inherits(planner, DefaultSavePlanner, hooks)


def resolves_in_batches(planner: LoadPlanner) -> bool:
    if (declared := getattr(planner, "supports_batched_resolve", None)) is not None:
        return bool(declared)
    hooks = ("resolve_tensor", "commit_tensor", "lookup_tensor", "transform_tensor")
    return _inherits(planner, DefaultLoadPlanner, hooks)


def _inherits(planner: object, base: type, hooks: tuple[str, ...]) -> bool:
    return all(getattr(type(planner), hook, None) is getattr(base, hook) for hook in hooks)

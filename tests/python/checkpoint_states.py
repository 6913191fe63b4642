"""States to save, and what the tests of checkpoints share."""

import contextlib
import math

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import CheckpointException

from spatefs.torch import CheckpointReader, CheckpointWriter

single_process = pytest.mark.filterwarnings("ignore:torch.distributed is")

DTYPES = [
    getattr(torch, name)
    for name in (
        *("uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64"),
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
        *("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn_x2"),
    )
    if hasattr(torch, name)
]


def random_bits(*shape, dtype=torch.float32, seed=0):
    """With every kind of NaN."""
    generator = torch.Generator().manual_seed(seed)
    size = math.prod(shape) * dtype.itemsize
    bits = torch.randint(256, (size,), dtype=torch.uint8, generator=generator)
    return bits.view(dtype).view(shape)


def varied_state():
    waves = torch.randn(5, 7, dtype=torch.complex64, generator=torch.Generator().manual_seed(1))
    large = random_bits(1100, 1500, seed=2)
    return {
        **{str(dtype): random_bits(9, 5, dtype=dtype) for dtype in DTYPES},
        "bool": random_bits(33, dtype=torch.int8) > 0,
        "scalar": torch.tensor(2.5),
        "empty": torch.empty(3, 0, 2),
        "parameter": torch.nn.Parameter(random_bits(17)),
        "large": large,
        "transposed": large.T,
        "strided": large[5::3, 7::2],
        "row of a large storage": large[500],
        "one strided element": large[:1, 3],
        "long strided rows": random_bits(2, 700_000, seed=3)[:, ::2],
        "expanded": torch.arange(4).expand(3, 4),
        "channels last": random_bits(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        "conjugate": waves.conj(),
        "negative": waves.conj().imag,
        "nested": {"step": 7, "name": "é", "layers": [random_bits(3), random_bits(4)]},
        "blob": bytes(range(256)) * 9000,
    }


def blank(value):
    if isinstance(value, torch.Tensor):
        return torch.zeros(value.nbytes, dtype=torch.uint8).view(value.dtype).view(value.shape)
    if isinstance(value, dict):
        return {key: blank(each) for key, each in value.items()}
    return [blank(each) for each in value] if isinstance(value, list) else None


def bits(value):
    """Equal only for states that are the same bit for bit."""
    if isinstance(value, torch.Tensor):
        packed = value.detach().resolve_conj().resolve_neg().contiguous()
        flat = packed.as_strided([packed.numel()], [1]).view(torch.uint8)
        return value.dtype, tuple(value.shape), hash(flat.numpy().tobytes())
    if isinstance(value, dict):
        return {key: bits(each) for key, each in value.items()}
    return [bits(each) for each in value] if isinstance(value, list) else value


def save(state, path, **options):
    dcp.save(state, storage_writer=CheckpointWriter(path), **options)


def load(state, path, **options):
    dcp.load(state, storage_reader=CheckpointReader(path), **options)
    return state


def save_step(step, path, **options):
    save({"step": step, "weights": torch.full([1000], step)}, path, **options)


def step_in(path):
    state = load({"step": None, "weights": torch.full([1000], -1)}, path)
    assert state["weights"].eq(state["step"]).all()
    return state["step"]


@contextlib.contextmanager
def fails_with(*words):
    with pytest.raises(CheckpointException) as raised:
        yield
    ((error, _),) = raised.value.failures.values()
    assert all(word in str(error) for word in words), error

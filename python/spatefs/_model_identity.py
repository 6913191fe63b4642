"""Decides whether a transformers model's cache can be shared, and what it depends on."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import torch

from . import _buffers

# Their frequencies, and so the keys of a prefix, change with the length of the whole prompt.
_LENGTH_DEPENDENT_ROPES = ("dynamic", "longrope")
_CHECKSUM_BYTES = 64 << 20


def _rope_types(parameters: object) -> list[str]:
    if not isinstance(parameters, dict):
        return []
    nested = [kind for each in parameters.values() for kind in _rope_types(each)]
    return [str(parameters.get("rope_type", "")), *nested]


def check_supported(model: Any) -> None:
    """Raises unless a prefix's cache follows from its tokens and the weights alone."""
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "config"):
        raise TypeError(f"model must be a transformers model, not {type(model).__name__}")
    config, name = model.config, type(model).__name__
    modalities = getattr(model, "input_modalities", "text")
    if getattr(config, "is_encoder_decoder", False) or getattr(
        config, "add_cross_attention", False
    ):
        raise ValueError(f"{name} is an encoder-decoder model: its cache depends on the encoder")
    if modalities != "text" and list(modalities) != ["text"]:
        raise ValueError(f"{name} is multimodal: its cache depends on more than the tokens")
    if not getattr(config, "is_causal", True):
        raise ValueError(f"{name} is not causal: a prefix's cache depends on what follows it")
    for kind in _rope_types(getattr(config, "rope_parameters", None)):
        if any(word in kind for word in _LENGTH_DEPENDENT_ROPES):
            raise ValueError(f"{name} has {kind} RoPE: its cache depends on the prompt's length")
    if getattr(model, "peft_config", None):
        raise ValueError(f"{name} has PEFT adapters, which can be switched; merge them first")
    if (getattr(model, "tp_size", None) or 1) > 1:
        raise ValueError(f"{name} is tensor-parallel: its ranks could restore different prefixes")
    if model.training:
        raise ValueError(f"{name} is in training mode; call model.eval() first")


def _checksums(name: str, tensor: Any) -> list[int]:
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"the weight {name} is not a tensor; name the weights with revision=")
    if tensor.is_meta or type(tensor.data) is not torch.Tensor:
        raise ValueError(f"the weight {name} cannot be read; name the weights with revision=")
    flat = tensor.contiguous().view(-1).view(torch.uint8)
    starts = range(0, len(flat), _CHECKSUM_BYTES)
    return [_buffers.crc32(flat[start : start + _CHECKSUM_BYTES].cpu()) for start in starts]


def _autocast(model: Any) -> str:
    device = model.device.type
    is_on = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return str(torch.get_autocast_dtype(device)) if is_on else ""


def identify(model: Any, revision: str | None) -> str:
    """A digest of the architecture, the configuration and the weights.

    A loaded model does not know its revision, and a folder's files can change under one name. So
    the weights are read, unless `revision` names them.
    """
    settings = model.config.to_dict()
    weights = model.state_dict()
    contents: object = revision
    if revision is None:
        settings.pop("_name_or_path", None)
        contents = [_checksums(name, tensor) for name, tensor in weights.items()]
    forms = [
        [name, tensor.dtype, tensor.shape]
        for name, tensor in weights.items()
        if isinstance(tensor, torch.Tensor)
    ]
    described = [type(model).__name__, settings, forms, contents, _autocast(model)]
    return hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode()).hexdigest()


def stamp(model: Any) -> list[object]:
    """Cheap, and different once weights are converted, moved, replaced or changed in place.

    torch does not count changes made through `.data`, or to tensors made in inference mode.
    """
    weights = [
        (each.dtype, each.data_ptr(), 0 if each.is_inference() else each._version)
        for each in model.parameters()
    ]
    return [model.training, _autocast(model), *weights]

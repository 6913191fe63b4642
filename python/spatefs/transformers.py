"""Stores and restores the attention cache of a prompt, for Hugging Face transformers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer

from . import _model_identity, page_keys
from ._kvcache import KVCache
from ._pages import Layout, Page, PageStore, count_leading

__all__ = ["PromptCache"]

_STAGING_BYTES = 256 << 20


class _Form(NamedTuple):
    """Of one layer's keys, or of its values."""

    heads: int
    width: int
    dtype: torch.dtype


def _check_layers(past: Any) -> None:
    if type(past) is not DynamicCache:
        raise ValueError(f"only a DynamicCache can be stored, not {type(past).__name__}")
    for layer in past.layers:
        if type(layer) is not DynamicLayer:
            raise ValueError(
                f"the cache has a {type(layer).__name__}; only full attention can be stored, "
                "not sliding-window, recurrent, shared or quantized layers"
            )


def _tensors_of(past: Any) -> list[torch.Tensor]:
    """Each layer's keys and then its values, as [heads, tokens, width]."""
    _check_layers(past)
    tensors = [tensor for layer in past.layers for tensor in (layer.keys, layer.values)]
    if not tensors or any(tensor is None or tensor.dim() != 4 for tensor in tensors):
        raise ValueError("the cache has empty layers; pass it through the model first")
    if len(tensors[0]) != 1:
        raise ValueError(f"the cache holds a batch of {len(tensors[0])}; store one prompt's")
    if len({tensor.shape[2] for tensor in tensors}) != 1:
        raise ValueError("the cache's layers hold different numbers of tokens")
    return [tensor.detach()[0] for tensor in tensors]


def _forms(tensors: list[torch.Tensor]) -> list[_Form]:
    return [_Form(tensor.shape[0], tensor.shape[2], tensor.dtype) for tensor in tensors]


def _sample_cache(model: Any) -> list[torch.Tensor]:
    """Configurations do not say in any uniform way what is cached, so the model is asked."""
    _check_layers(DynamicCache(config=model.config))
    tokens = torch.ones((1, 2), dtype=torch.long, device=model.device)
    with torch.no_grad():
        output = model(input_ids=tokens, attention_mask=tokens, use_cache=True, return_dict=True)
    past = next((each for each in output.values() if isinstance(each, Cache)), None)
    if past is None:
        raise ValueError(f"{type(model).__name__} keeps no attention cache")
    tensors = _tensors_of(past)
    if tensors[0].shape[1] != tokens.shape[1]:
        raise ValueError(f"{type(model).__name__} does not cache one position for each token")
    if len({tensor.dtype for tensor in tensors}) != 1:
        raise ValueError(f"{type(model).__name__} caches tensors of more than one dtype")
    return tensors


class PromptCache:
    """Shares the attention state of a decoder-only model's prompts through `cache`.

    A prompt is kept in pages of `page_size` tokens. Only a model with the same configuration,
    weights and dtype finds them, under the same `salt`. The weights are read once to tell, unless
    `revision` vouches for them. Threads may share a PromptCache. An outage is a miss.
    """

    def __init__(
        self,
        cache: KVCache,
        model: Any,
        *,
        page_size: int = 64,
        revision: str | None = None,
        salt: str = "",
    ) -> None:
        if not isinstance(cache, KVCache):
            raise TypeError(f"cache must be a spatefs.KVCache, not {type(cache).__name__}")
        if type(page_size) is not int or page_size < 1:
            raise ValueError(f"page_size must be a positive number of tokens, not {page_size!r}")
        if revision is not None and not (isinstance(revision, str) and revision):
            raise ValueError(f"revision must be a string that names the weights, not {revision!r}")
        if not isinstance(salt, str):
            raise TypeError(f"salt must be a string, not {type(salt).__name__}")
        _model_identity.check_supported(model)
        sample = _sample_cache(model)

        self._store = PageStore(cache)
        self._model = model
        self._page_size = page_size
        self._salt = salt
        self._identity = _model_identity.identify(model, revision)
        self._stamp = _model_identity.stamp(model)
        self._forms = _forms(sample)
        self._devices = [tensor.device for tensor in sample]
        self._dtype = sample[0].dtype
        # A page has a row for each token, with all its layers. Pages that are read one after
        # another thus make one matrix, of which every layer's tensors are views.
        self._columns = [form.heads * form.width for form in self._forms]
        page_bytes = page_size * sum(self._columns) * self._dtype.itemsize
        self._layout = Layout(["transformers", self._forms], [page_bytes])

    def restore(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None, **others: object
    ) -> DynamicCache:
        """The cache of the longest stored prefix, to give to generate() with the whole prompt.

        It may be empty. The last token is never in it, since the model needs one to compute.
        """
        keys = self._keys(self._tokens(input_ids, attention_mask, others)[:-1])
        count = self._store.match_prefix([Page(self._layout, key) for key in keys])
        past = DynamicCache(config=self._model.config)
        if not count:
            return past
        rows, pages = self._allocate(keys[:count])
        count = count_leading(self._store.get(pages))
        if not count:
            return past
        rows = rows[: count * self._page_size]
        if len(set(self._devices)) == 1:
            rows = rows.to(self._devices[0])
        views = zip(self._views(rows), self._devices, strict=True)
        tensors = [view.to(device).unsqueeze(0) for view, device in views]
        for layer, *pair in zip(past.layers, tensors[::2], tensors[1::2], strict=True):
            # update() would copy them, and the model's own first update does so anyway.
            layer.lazy_initialization(*pair)
            layer.keys, layer.values = pair
        return past

    def store(
        self,
        input_ids: torch.Tensor,
        past: DynamicCache,
        attention_mask: torch.Tensor | None = None,
        **others: object,
    ) -> int:
        """Stores the whole pages that both the tokens and `past` cover, unless already there.

        `past` must be what this model computed for these tokens, from position 0. Returns how many
        leading tokens the cache now holds.
        """
        tokens = self._tokens(input_ids, attention_mask, others)
        tensors = _tensors_of(past)
        if _forms(tensors) != self._forms:
            raise ValueError("the cache's layers, shapes or dtype are not this model's")
        keys = self._keys(tokens[: tensors[0].shape[1]])
        held = self._store.contains([Page(self._layout, key) for key in keys])
        for first, end in self._gaps(held):
            rows, pages = self._allocate(keys[first:end])
            for view, tensor in zip(self._views(rows), tensors, strict=True):
                view.copy_(tensor[:, first * self._page_size : end * self._page_size])
            stored = count_leading(self._store.put(pages))
            if stored < len(pages):
                return (first + stored) * self._page_size
        return len(keys) * self._page_size

    def _tokens(
        self, input_ids: torch.Tensor, mask: torch.Tensor | None, others: dict[str, object]
    ) -> list[int]:
        if names := ", ".join(name for name, value in others.items() if value is not None):
            raise ValueError(f"only tokens are in the keys, so a prompt cannot have {names}")
        if not isinstance(input_ids, torch.Tensor) or input_ids.is_floating_point():
            raise TypeError("input_ids must be a tensor of token ids")
        if input_ids.dim() not in (1, 2) or (input_ids.dim() == 2 and len(input_ids) != 1):
            shape = list(input_ids.shape)
            raise ValueError(f"input_ids must be one prompt, not a batch: its shape is {shape}")
        tokens: list[int] = input_ids.flatten().tolist()
        if mask is None:
            self._check_not_padded(tokens)
        elif not isinstance(mask, torch.Tensor) or mask.shape != input_ids.shape:
            raise ValueError("attention_mask must be a tensor with the shape of input_ids")
        elif not mask.all():
            raise ValueError("attention_mask hides tokens; give the prompt without padding")
        if _model_identity.stamp(self._model) != self._stamp:
            raise ValueError(
                "the model's weights, device, training mode or autocast have changed; "
                "make a new PromptCache"
            )
        return tokens

    def _check_not_padded(self, tokens: list[int]) -> None:
        """Without a mask, generate() hides the padding token, unless that also ends a text."""
        settings = getattr(self._model, "generation_config", None)
        padding = getattr(settings, "pad_token_id", None)
        ends = getattr(settings, "eos_token_id", None)
        if padding in tokens and padding not in (ends if isinstance(ends, list) else [ends]):
            raise ValueError(
                f"the prompt has the padding token {padding}; remove it, or if it is not padding, "
                "give an attention_mask of ones here and to the model"
            )

    def _keys(self, tokens: list[int]) -> list[bytes]:
        return page_keys(
            tokens,
            model=self._identity,
            dtype=self._dtype,
            page_size=self._page_size,
            salt=self._salt,
        )

    def _gaps(self, held: list[bool]) -> Iterator[tuple[int, int]]:
        """The ranges of pages that are not held, each small enough to stage."""
        most = max(1, _STAGING_BYTES // self._layout.page_bytes)
        for is_held, group in itertools.groupby(range(len(held)), held.__getitem__):
            run = list(group)
            if not is_held:
                yield from ((first, min(first + most, run[-1] + 1)) for first in run[::most])

    def _allocate(self, keys: list[bytes]) -> tuple[torch.Tensor, list[Page]]:
        """A matrix with a row for each token, and the pages that lie in it."""
        memory = torch.empty((len(keys), self._layout.page_bytes), dtype=torch.uint8, device="cpu")
        parts = zip(keys, memory.numpy(), strict=True)
        pages = [Page(self._layout, key, [memoryview(part)]) for key, part in parts]
        return memory.view(self._dtype).view(-1, sum(self._columns)), pages

    def _views(self, rows: torch.Tensor) -> list[torch.Tensor]:
        """In the order and the shapes of _tensors_of()."""
        parts = zip(torch.split(rows, self._columns, dim=1), self._forms, strict=True)
        return [part.view(-1, form.heads, form.width).transpose(0, 1) for part, form in parts]

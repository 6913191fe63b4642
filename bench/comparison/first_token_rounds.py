"""The two processes of the first-token benchmark: one stores prefixes, and one answers prompts.

Each round has a prefix of its own, which a question follows. The ways of getting the prefix take
turns within a round, so that a slow spell of the machine falls on all of them.
"""

import time
from typing import Any

import torch
import transformers

import spatefs
from comparison.host import BenchError, drop_caches
from spatefs.transformers import PromptCache

MODEL = "distilbert/distilgpt2"
PREFIX_TOKENS = 900
QUESTION_TOKENS = 16
PAGE_TOKENS = 60
COMPUTED, COLD, WARM = "computed", "restored, caches dropped", "restored again"


def load_model() -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:  # The benchmark's namespace has no network.
        return transformers.AutoModelForCausalLM.from_pretrained(MODEL, local_files_only=True)
    except OSError:
        raise BenchError(f"{MODEL} is not downloaded; run scripts/bootstrap bench python") from None


def open_prompts(model: Any) -> PromptCache:
    return PromptCache(spatefs.KVCache("first-token", "4GiB"), model, page_size=PAGE_TOKENS)


def prompt_of(number: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(number)
    return torch.randint(50_000, (1, PREFIX_TOKENS + QUESTION_TOKENS), generator=generator)


def store(rounds: int) -> dict[str, Any]:
    model = load_model()
    prompts = open_prompts(model)
    times = []
    for number in range(rounds + 1):
        prefix = prompt_of(number)[:, :PREFIX_TOKENS]
        past = prompts.restore(prefix)
        model.generate(prefix, cache=past, max_new_tokens=1)
        started = time.monotonic()
        if prompts.store(prefix, past) != PREFIX_TOKENS:
            raise BenchError("the cache did not take a whole prefix")
        times.append(time.monotonic() - started)
    return {"store_s": times[1:]}


def first_token(
    model: Any, prompt: torch.Tensor, prompts: PromptCache | None
) -> tuple[int, float, float]:
    """Gives the token, the time until it was known, and the part of that spent restoring."""
    started = time.monotonic()
    past = prompts.restore(prompt) if prompts else None
    restore_s = time.monotonic() - started
    if past is not None and past.get_seq_length() != PREFIX_TOKENS:
        raise BenchError(f"{past.get_seq_length()} tokens were restored, not {PREFIX_TOKENS}")
    output = model.generate(prompt, cache=past, max_new_tokens=1, do_sample=False)
    return int(output[0, -1]), time.monotonic() - started, restore_s


def answer(rounds: int) -> dict[str, Any]:
    model = load_model()
    started = time.monotonic()
    prompts = open_prompts(model)
    setup_s = time.monotonic() - started

    ways = {COMPUTED: None, COLD: prompts, WARM: prompts}
    first_token_s: dict[str, list[float]] = {way: [] for way in ways}
    restore_s: dict[str, list[float]] = {way: [] for way in ways}
    for number in range(rounds + 1):
        tokens = set()
        for way, source in ways.items():
            if way == COLD:
                drop_caches()
            token, whole_s, part_s = first_token(model, prompt_of(number), source)
            tokens.add(token)
            if number:  # The first round warms torch up.
                first_token_s[way].append(whole_s)
                restore_s[way].append(part_s)
        if len(tokens) != 1:
            raise BenchError(f"restoring the prefix changed the first token: {sorted(tokens)}")
    return {"first_token_s": first_token_s, "restore_s": restore_s, "setup_s": setup_s}

"""A prompt's cache, stored and restored with real transformers models."""

import json
import subprocess
import sys
import uuid

import pytest
import torch
import transformers

import spatefs
import spatefs.transformers
from spatefs.transformers import PromptCache

PAGE = 8
SMALL = {
    "vocab_size": 100,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}

# scripts/bootstrap downloads the model, since the tests have no network.
LOAD = """
import transformers
name = "distilbert/distilgpt2"
model = transformers.AutoModelForCausalLM.from_pretrained(name, local_files_only=True)
tokenizer = transformers.AutoTokenizer.from_pretrained(name, local_files_only=True)
"""
RESTORE_AND_GENERATE = """
import json, sys, spatefs, torch
from spatefs.transformers import PromptCache
prompt = torch.tensor(json.load(sys.stdin))
past = PromptCache(spatefs.KVCache(sys.argv[1], create=False), model, page_size=60).restore(prompt)
restored = past.get_seq_length()
computed = []
model.transformer.wte.register_forward_pre_hook(lambda _, given: computed.append(given[0].shape[1]))
output = model.generate(prompt, cache=past, max_new_tokens=24, do_sample=False)
print(json.dumps([restored, computed[0], output.tolist()]))
"""


@pytest.fixture
def cache(shared_cluster):
    with spatefs.KVCache(f"prompts-{uuid.uuid4().hex}", "256MiB") as opened:
        yield opened


def build(config, seed=0):
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def llama(seed=0, **changes):
    return build(transformers.LlamaConfig(**SMALL | changes), seed)


def prompt_of(length, seed=0):
    return torch.randint(3, 100, (1, length), generator=torch.Generator().manual_seed(seed))


def computed(model, prompt):
    past = transformers.DynamicCache(config=model.config)
    model(prompt, cache=past)
    return past


def stored(cache, model, prompt, **options):
    prompts = PromptCache(cache, model, **{"page_size": PAGE} | options)
    assert prompts.store(prompt, computed(model, prompt)) > 0
    return prompts


def assert_is_prefix(past, whole, length):
    assert past.get_seq_length() == length
    for ours, theirs in zip(past.layers, whole.layers, strict=True):
        assert torch.equal(ours.keys, theirs.keys[:, :, :length])
        assert torch.equal(ours.values, theirs.values[:, :, :length])


def record_puts(monkeypatch):
    """Gives the list of each later put's keys."""
    puts, put_many = [], spatefs.KVCache.put_many

    def recording(self, items):
        puts.append(list(items))
        return put_many(self, items)

    monkeypatch.setattr(spatefs.KVCache, "put_many", recording)
    return puts


def test_a_second_process_restores_900_tokens_and_generates_the_same(cache):
    exec(LOAD, loaded := {})
    model, tokenizer = loaded["model"], loaded["tokenizer"]
    text = " ".join(f"Ship {n} left harbour {n * 7 % 13} with {n * 31} crates." for n in range(99))
    prefix = tokenizer(text, return_tensors="pt", truncation=True, max_length=900).input_ids
    question = tokenizer(" The captain of the last ship said", return_tensors="pt").input_ids
    prompt = torch.cat([prefix, question], dim=1)
    with torch.no_grad():
        assert PromptCache(cache, model, page_size=60).store(prefix, computed(model, prefix)) == 900
    expected = model.generate(prompt, max_new_tokens=24, do_sample=False)
    # Or the test could not tell whether the restored prefix is used.
    alone = model.generate(question, max_new_tokens=24, do_sample=False)
    assert alone[0, -24:].tolist() != expected[0, -24:].tolist()

    command = [sys.executable, "-c", LOAD + RESTORE_AND_GENERATE, cache.name]
    output = subprocess.check_output(command, input=json.dumps(prompt.tolist()), text=True)
    assert json.loads(output) == [900, question.shape[1], expected.tolist()]


def latent_attention():
    ranks = {"kv_lora_rank": 8, "q_lora_rank": 8, "num_key_value_heads": 4}
    widths = {"qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 6}
    return build(transformers.DeepseekV3Config(**SMALL | ranks | widths, first_k_dense_replace=2))


@pytest.mark.parametrize("make", [llama, lambda: llama().bfloat16(), latent_attention])
def test_what_generate_left_is_restored_exactly_and_continues_alike(cache, make):
    model, prompt = make(), prompt_of(21)
    prompts = PromptCache(cache, model, page_size=PAGE)
    past = prompts.restore(prompt)
    assert past.get_seq_length() == 0
    options = {"do_sample": False, "min_new_tokens": 11, "max_new_tokens": 11}
    turn = model.generate(prompt, cache=past, **options)
    # Of its 32 tokens, the last has not been through the model.
    assert prompts.store(turn, past) == 24

    restored = prompts.restore(turn)
    assert_is_prefix(restored, past, 24)
    past.crop(-7)
    expected = model.generate(turn, cache=past, **options)
    assert torch.equal(model.generate(turn, cache=restored, **options), expected)


def test_the_longest_shared_prefix_is_restored_but_never_the_last_token(cache):
    model, prompt = llama(), prompt_of(32)
    prompts = stored(cache, model, prompt)
    forked = torch.cat([prompt[:, :20], prompt_of(20, seed=1)], dim=1)
    assert_is_prefix(prompts.restore(forked), computed(model, prompt), 16)
    assert prompts.restore(prompt).get_seq_length() == 24
    assert prompts.restore(prompt[0, :9]).get_seq_length() == 8
    assert prompts.restore(prompt[:, :0]).get_seq_length() == 0
    assert prompts.restore(prompt[:, PAGE:]).get_seq_length() == 0


def test_pages_stored_under_one_dtype_are_a_miss_under_another(cache):
    prompt = prompt_of(20)
    stored(cache, llama().half(), prompt, revision="1")
    for dtype, length in [(torch.bfloat16, 0), (torch.float32, 0), (torch.float16, 16)]:
        prompts = PromptCache(cache, llama().to(dtype), page_size=PAGE, revision="1")
        assert prompts.restore(prompt).get_seq_length() == length


def test_other_weights_settings_page_sizes_revisions_and_salts_miss(cache):
    prompt = prompt_of(40)

    def restored(model, **options):
        return PromptCache(cache, model, **{"page_size": PAGE} | options).restore(prompt)

    stored(cache, llama(), prompt)
    stored(cache, llama(), prompt, revision="1")
    assert restored(llama()).get_seq_length() == 32
    assert restored(llama(), revision="1").get_seq_length() == 32
    tuned = llama()
    tuned.model.layers[0].mlp.up_proj.weight.data[5, 7] += 0.01
    misses = [
        restored(tuned),
        restored(llama(rms_norm_eps=0.1)),
        restored(llama(num_key_value_heads=1, head_dim=16), revision="1"),
        restored(llama(), page_size=2 * PAGE),
        restored(llama(), revision="2"),
        restored(llama(), salt="tenant"),
    ]
    assert [past.get_seq_length() for past in misses] == [0] * len(misses)


@pytest.mark.parametrize("page", [0, 2])
def test_a_page_evicted_after_the_match_shortens_the_prefix(cache, monkeypatch, page):
    model, prompt = llama(), prompt_of(41)
    puts = record_puts(monkeypatch)
    prompts = stored(cache, model, prompt)
    match_prefix = spatefs.KVCache.match_prefix

    def match_and_evict(self, keys):
        count = match_prefix(self, keys)
        assert (count, self.delete([puts[0][page]])) == (5, 1)
        return count

    monkeypatch.setattr(spatefs.KVCache, "match_prefix", match_and_evict)
    past = prompts.restore(prompt)
    assert past.get_seq_length() == page * PAGE
    logits = model(prompt[:, page * PAGE :], cache=past).logits
    torch.testing.assert_close(logits[0, -1], model(prompt).logits[0, -1])


def test_only_missing_pages_are_written_a_bounded_number_at_a_time(cache, monkeypatch):
    model, prompt = llama(), prompt_of(57)
    puts = record_puts(monkeypatch)
    prompts = stored(cache, model, prompt)
    keys = puts.pop()
    cache.delete([keys[1], *keys[3:6]])
    page_bytes = cache.sizes(keys[:1])[0]
    monkeypatch.setattr(spatefs.transformers, "_STAGING_BYTES", 2 * page_bytes)
    assert prompts.store(prompt, computed(model, prompt)) == 56
    assert puts == [keys[1:2], keys[3:5], keys[5:6]]
    assert_is_prefix(prompts.restore(prompt), computed(model, prompt), 56)


def test_a_page_larger_than_a_value_is_split_and_needs_all_its_parts(cache, monkeypatch):
    monkeypatch.setattr(spatefs.KVCache, "MAX_VALUE_BYTES", 1000)
    model, prompt = llama(), prompt_of(25)
    puts = record_puts(monkeypatch)
    prompts = stored(cache, model, prompt)
    assert cache.sizes(puts[0]) == [1000, 1000, 48] * 3
    assert_is_prefix(prompts.restore(prompt), computed(model, prompt), 24)
    cache.delete([puts[0][5]])
    assert prompts.restore(prompt).get_seq_length() == PAGE


def test_an_outage_is_a_miss(cluster):
    model, prompt = llama(), prompt_of(20)
    with spatefs.KVCache("prompts", "64MiB", timeout=0.5) as cache:
        prompts = stored(cache, model, prompt)
        cluster.down()
        assert prompts.restore(prompt).get_seq_length() == 0
        assert prompts.store(prompt, computed(model, prompt)) == 0


def t5():
    config = transformers.T5Config(vocab_size=9, d_model=8, d_ff=8, num_layers=1, num_heads=1)
    return transformers.T5ForConditionalGeneration(config).eval()


def llava():
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlavaConfig(
        text_config=transformers.LlamaConfig(**SMALL),
        vision_config=transformers.CLIPVisionConfig(**vision, num_attention_heads=1),
    )
    return transformers.LlavaForConditionalGeneration(config).eval()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: build(transformers.MistralConfig(**SMALL, sliding_window=4)), "SlidingWindow"),
        (lambda: build(transformers.MambaConfig(**SMALL)), "only full attention"),
        (lambda: build(transformers.BertConfig(**SMALL)), "keeps no attention cache"),
        (lambda: llama(rope_parameters={"rope_type": "dynamic", "factor": 2.0}), "dynamic RoPE"),
        (lambda: llama(is_causal=False), "not causal"),
        (lambda: llama().train(), "training mode"),
        (t5, "encoder-decoder"),
        (llava, "multimodal"),
    ],
)
def test_models_whose_prefixes_cannot_be_shared_are_refused(cache, make, message):
    model = make()
    with pytest.raises(ValueError, match=message):
        PromptCache(cache, model)


def test_bad_arguments_are_named(cache):
    model = llama()
    for options in [{"page_size": 0}, {"page_size": 1.5}, {"revision": ""}, {"salt": b"x"}]:
        with pytest.raises((TypeError, ValueError), match=f"{next(iter(options))} must be"):
            PromptCache(cache, model, **options)
    with pytest.raises(TypeError, match="cache must be"):
        PromptCache("prompts", model)
    with pytest.raises(TypeError, match="model must be"):
        PromptCache(cache, "distilgpt2")


def test_batches_padding_and_other_inputs_are_refused(cache):
    model, prompt = llama(pad_token_id=0), prompt_of(20)
    prompts, past = stored(cache, model, prompt), computed(model, prompt)
    padded = prompt.index_fill(1, torch.tensor([0]), 0)
    for message, inputs in {
        "not a batch": {"input_ids": prompt.repeat(2, 1)},
        "hides tokens": {"input_ids": padded, "attention_mask": padded != 0},
        "padding token 0": {"input_ids": padded},
        "shape of input_ids": {"input_ids": prompt, "attention_mask": torch.ones(1, 3)},
        "pixel_values": {"input_ids": prompt, "pixel_values": torch.ones(3)},
        "tensor of token ids": {"input_ids": "some text"},
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            prompts.restore(**inputs)
        with pytest.raises((TypeError, ValueError), match=message):
            prompts.store(past=past, **inputs)
    assert prompts.restore(padded, torch.ones_like(padded)).get_seq_length() == 0


def test_caches_that_are_not_this_models_own_are_refused(cache):
    model, prompt = llama(), prompt_of(20)
    prompts = PromptCache(cache, model, page_size=PAGE)
    for message, past in {
        "not StaticCache": transformers.StaticCache(model.config, max_cache_len=32),
        "empty layers": transformers.DynamicCache(config=model.config),
        "batch of 2": computed(model, prompt.repeat(2, 1)),
        "not this model's": computed(llama().half(), prompt),
    }.items():
        with pytest.raises(ValueError, match=message):
            prompts.store(prompt, past)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.half(),
        lambda model: model.train(),
        lambda model: model.load_state_dict(llama(seed=1).state_dict()),
    ],
)
def test_a_model_that_has_changed_is_refused(cache, change):
    model, prompt = llama(), prompt_of(20)
    prompts = stored(cache, model, prompt)
    change(model)
    with pytest.raises(ValueError, match="make a new PromptCache"):
        prompts.restore(prompt)


def test_importing_spatefs_imports_no_inference_library():
    code = "import spatefs, sys; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "spatefs" in modules
    assert not modules & {"lmcache", "sglang", "torch", "transformers"}

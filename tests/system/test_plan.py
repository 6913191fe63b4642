"""`spate plan`, against figures that are worked out another way."""

import json
import math
import random

import pytest

GIB = 1 << 30
LLAMA = {
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "hidden_size": 8192,
}
LATENT = {
    "num_hidden_layers": 61,
    "num_attention_heads": 128,
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 128,
    "v_head_dim": 128,
}


@pytest.fixture
def shell(new_cluster):
    return new_cluster()


def plan(shell, *words):
    return json.loads(shell.run("plan", "--json", *words).stdout)


def test_a_long_sequence_of_llama_takes_40_gib(shell):
    words = ("--model", "llama3-70b", "--context", "131072")
    assert b"131072 tokens = 40 GiB\n" in shell.run("plan", *words).stdout
    figures = plan(shell, *words)
    assert (figures["kv_sequence_bytes"], figures["checkpoint_bytes"]) == (
        40 * GIB,
        988_400_000_000,
    )
    flops = 2 * 70.6e9 * 131072 + 4 * 80 * 8192 * 131072**2 / 2
    assert figures["kv_break_even_bytes_per_s"] == pytest.approx(40 * GIB / (flops / 400e12))


@pytest.mark.parametrize(
    ("words", "nodes"),
    [
        ("--gpus 1024", 52),
        ("--gpus 8", 4),
        ("--gpus 8 --dataset 1000T", 38),
        ("--dataset 1T --replicas 1", 2),
    ],
)
def test_nodes_follow_the_rate_the_capacity_or_the_replicas(shell, words, nodes):
    assert plan(shell, *words.split())["nodes"] == nodes


def test_the_egress_bill_grows_with_the_epochs(shell):
    figures = plan(shell, "--dataset=100T", "--epochs=10")
    assert (figures["egress_once_dollars"], figures["egress_dollars"]) == pytest.approx(
        (9216, 92160)
    )


def test_the_interval_and_its_goodput_agree_with_a_simulated_job(shell):
    figures = plan(shell, "--gpus=16384", "--parameters=405B", "--gpu-rate=1M")
    save_s, best_s = figures["save_s"], figures["interval_s"]
    assert save_s == pytest.approx(405e9 * 14 * 3 / (4 * 20 * GIB))

    def simulate(interval_s):
        failures = random.Random(0)
        lives = [failures.expovariate(16384 / (50_000 * 3600)) for _ in range(100_000)]
        saves = sum(math.floor(max(life - 600, 0) / (interval_s + save_s)) for life in lives)
        return saves * interval_s / sum(lives)

    assert figures["goodput"] == pytest.approx(simulate(best_s), abs=0.003)
    assert simulate(best_s * 0.8) < simulate(best_s) > simulate(best_s * 1.25)


@pytest.mark.parametrize(
    ("config", "token_bytes"),
    [
        (LLAMA | {"head_dim": None, "sliding_window": None}, 327_680),
        ({"text_config": LLAMA | {"head_dim": 256}}, 655_360),
        (LATENT, 70_272),
        ({"n_layer": 12, "n_head": 12, "n_embd": 768}, 36_864),
        ({"n_layer": 40, "n_head": 48, "n_embd": 6144, "multi_query": True}, 20_480),
    ],
)
def test_a_config_is_read_even_as_windows_saves_it(shell, scratch, config, token_bytes):
    (scratch / "config.json").write_text(json.dumps(config, indent=1), "utf-8-sig", newline="\r\n")
    for model in (scratch, scratch / "config.json"):
        assert plan(shell, "--model", model, "--context=2")["kv_sequence_bytes"] == 2 * token_bytes


def test_a_mixture_of_experts_is_not_taken_for_a_dense_model(shell, scratch):
    (scratch / "config.json").write_text(json.dumps(LATENT | {"n_routed_experts": 256}))
    words = ("--model", scratch, "--context=4096", "--parameters=671B")
    assert "prefill_flops" not in plan(shell, *words)
    preset = plan(shell, "--model=deepseek-v3", "--context=4096")
    assert plan(shell, *words, "--active-parameters=37B") == preset


def test_a_mistake_is_named(shell, scratch):
    def error_in(text):
        (scratch / "config.json").write_text(text)
        return shell.error_of("plan", "--model", scratch, "--context=1", status=2)

    assert "line 2" in error_in("{\n,}")
    assert "no num_hidden_layers" in error_in("[" * 100_000 + "]" * 100_000)
    assert "num_key_value_heads must be" in error_in(
        json.dumps(LLAMA | {"num_key_value_heads": -8})
    )
    assert "llama3-70b" in shell.error_of("plan", "--model=lama", status=2)
    assert "70B" in shell.error_of("plan", "--parameters=70", status=2)
    assert "not a number" in shell.error_of("plan", "--gpu-tflops=nan", status=2)
    assert "needs --model" in shell.error_of("plan", "--context=1", status=2)
    assert "give --gpus" in shell.error_of("plan", status=2)

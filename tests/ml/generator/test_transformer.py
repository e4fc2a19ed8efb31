"""The transformer against transformers, and its fast paths against its plain one."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from ml.generator.checkpoint import Checkpoint
from ml.generator.quantization import QuantizedTransformer
from ml.generator.trainer import copy_trainable_weights
from tests.tiny_base import write_tiny_base

CPU = torch.device("cpu")
TOKENS = torch.randint(250, (2, 40), generator=torch.Generator().manual_seed(0))
# With this original length, the 8 frequencies fall in all three bands of the scaling.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
ARCHITECTURES = {
    "llama-tied": {},
    "llama-untied": {"tie_word_embeddings": False, "num_key_value_heads": 4},
    "llama-3.2": {"rope_scaling": LLAMA3_ROPE},
    "qwen3": {"model_type": "qwen3", "head_dim": 32, "rms_norm_eps": 1e-6, "vocab_size": 400},
}


@pytest.fixture(params=ARCHITECTURES)
def checkpoint(request, tmp_path, monkeypatch):
    monkeypatch.setenv("WHOSAIDIT_DEVICE", "cpu")
    monkeypatch.setattr("ml.generator.checkpoint.select_training_dtype", lambda _: torch.float32)
    write_tiny_base(tmp_path, **ARCHITECTURES[request.param])
    return Checkpoint.from_base(str(tmp_path))


@torch.no_grad()
def compute_logits(transformer):
    return transformer.compute_logits(transformer(TOKENS))


def compute_relative_error(actual, expected):
    return (actual - expected).norm() / expected.norm()


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_float_and_int8_logits_match_transformers(checkpoint):
    reference = AutoModelForCausalLM.from_pretrained(checkpoint.manifest.base, dtype=torch.float32)
    expected = reference(TOKENS).logits
    assert_close(compute_logits(checkpoint.create_float_transformer(CPU)), expected)
    quantized = checkpoint.create_inference_transformer()
    assert isinstance(quantized, QuantizedTransformer)
    assert compute_relative_error(compute_logits(quantized), expected) < 0.05


def test_sequences_that_share_cached_prompt_match_full_pass(checkpoint):
    transformer = checkpoint.create_float_transformer(CPU)
    cache = transformer.create_cache(16)
    rows = torch.cat([TOKENS[:1, :8].expand(2, -1), TOKENS[:, 8:12]], 1)
    expected = transformer(rows)
    transformer(rows[:1, :5], cache)
    assert_close(transformer(rows[:1, 5:7], cache)[0], expected[0, 5:7])
    # The two sequences share a token, while a third differs.
    states = transformer(torch.tensor([[rows[0, 7], 1]]), cache, torch.tensor([0b011, 0b100]))
    assert_close(states[0, 0], expected[0, 7])
    for position in (8, 9, 10):
        states = transformer(rows[None, :, position], cache, torch.tensor([0b01, 0b10]))
        assert_close(states[0], expected[:, position])
    # The second sequence continues after the first has ended.
    assert_close(transformer(rows[1:, 11:], cache, torch.tensor([0b10]))[0, 0], expected[1, 11])


def test_adapters_match_in_training_in_float_and_in_int8(checkpoint):
    trainable = checkpoint.create_trainable_transformer(CPU)
    base_logits = compute_logits(trainable)
    for name, weight in trainable.named_parameters():
        if weight.requires_grad and not name.endswith(".down"):
            weight.data += 0.05 * torch.randn_like(weight)
    checkpoint.trained, expected = copy_trainable_weights(trainable), compute_logits(trainable)
    assert compute_relative_error(base_logits, expected) > 0.3
    assert_close(compute_logits(checkpoint.create_float_transformer(CPU)), expected)
    int8_logits = compute_logits(checkpoint.create_inference_transformer())
    assert compute_relative_error(int8_logits, expected) < 0.05

    # The layers are shared, and must not have kept the adapters.
    untrained = Checkpoint.from_base(checkpoint.manifest.base).create_inference_transformer()
    assert compute_relative_error(compute_logits(untrained), base_logits) < 0.05

"""Batched sampling gives the probabilities of separate passes, and computes a shared token once."""

import numpy as np
import pytest
import torch

from ml.generator.cache import PrefixCache, Segment
from ml.generator.checkpoint import Checkpoint
from ml.generator.sampling import Sampler, SamplingConfig

PROMPT = [5, 6, 7]


@pytest.mark.parametrize("temperature", [0.001, 0.02, 1.0])
def test_sequences_with_shared_prefixes_match_separate_passes(tiny_base, temperature):
    checkpoint = Checkpoint.from_base(tiny_base)
    transformer = checkpoint.create_float_transformer(torch.device("cpu"))
    token_counts = []
    hook = transformer.register_forward_pre_hook(
        lambda _, args: token_counts.append(args[0].numel())
    )
    sampler = Sampler(transformer, checkpoint.tokenizer, PrefixCache(transformer, "model", None))
    config = SamplingConfig(temperature=temperature, max_tokens=6)
    sequences = sampler.sample_sequences([Segment(PROMPT)], config, np.random.default_rng(0))
    hook.remove()

    prefixes = {tuple(s.tokens[:end]) for s in sequences for end in range(1, len(s.tokens))}
    assert sum(token_counts) == len(PROMPT) + len(prefixes)
    for sequence in sequences:
        states = transformer(torch.tensor([PROMPT + sequence.tokens]))[0, len(PROMPT) - 1 : -1]
        scores = transformer.compute_logits(states).log_softmax(1)
        expected = scores[range(len(scores)), sequence.tokens].tolist()
        assert sequence.log_probabilities == pytest.approx(expected, abs=1e-4)

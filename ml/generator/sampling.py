"""Sample several continuations of one prompt in a batch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ml.generator.cache import PrefixCache, Segment
from ml.generator.tokenizer import DialogueTokenizer
from ml.generator.transformer import KVCache, Transformer
from ml.generator.validation import ends_sentence

_TOP_K = 40
_STEERING_BONUS, _MIN_STEERED_TOKENS = 3.0, 12
_MAX_LOG_PROBABILITY_GAP = 2.5  # Tokens less likely than the best by more nats are never drawn.


@dataclass(frozen=True)
class SamplingConfig:
    """Past `soft_limit` tokens a sequence stops at the end of a sentence, and at `max_tokens`.

    A step costs nearly as much for one sequence as for all, so past `soft_limit` the last
    `straggler_count` sequences are cut short. Every other sequence is steered: it favours
    `steered_ids` until it has one, and does not end after only a few tokens.
    """

    count: int = 8
    temperature: float = 1.0
    soft_limit: int = 18
    max_tokens: int = 32
    straggler_count: int = 2
    steered_ids: frozenset[int] = frozenset()


@dataclass
class SampledSequence:
    """Tokens with their log probabilities. `is_complete` is false if it was cut short."""

    tokens: list[int] = field(default_factory=list)
    log_probabilities: list[float] = field(default_factory=list)
    is_complete: bool = False


class Sampler:
    """Samples speech from `transformer`, reusing prompts through `prefix_cache`."""

    def __init__(
        self, transformer: Transformer, tokenizer: DialogueTokenizer, prefix_cache: PrefixCache
    ) -> None:
        self._transformer, self._tokenizer, self._prefix_cache = (
            transformer,
            tokenizer,
            prefix_cache,
        )
        self._mask = torch.full([transformer.config.vocab_size], -torch.inf)
        self._mask[tokenizer.speech_ids] = 0
        self._first_token_mask = self._mask.clone()
        self._stop_ids = torch.tensor(sorted(tokenizer.stop_ids))
        self._first_token_mask[self._stop_ids] = -torch.inf

    @torch.inference_mode()
    def cache_prompt_prefix(self, segments: Sequence[Segment]) -> None:
        self._prefix_cache.prefill(segments, 0)

    @torch.inference_mode()
    def sample_sequences(
        self, prompt: Sequence[Segment], config: SamplingConfig, rng: np.random.Generator
    ) -> list[SampledSequence]:
        """Continue `prompt`, whose last segment is not cached, `config.count` times."""
        transformer, suffix = self._transformer, prompt[-1].tokens
        cache = self._prefix_cache.prefill(
            prompt[:-1], len(suffix) + config.count * config.max_tokens
        )
        states = transformer(torch.tensor([suffix]), cache)[0, -1:]
        first_scores = transformer.compute_logits(states).log_softmax(1).cpu()
        scores = (first_scores + self._first_token_mask).expand(config.count, -1)
        sequences = [SampledSequence() for _ in range(config.count)]
        active = list(range(config.count))
        for length in range(1, config.max_tokens + 1):
            bonuses = torch.zeros_like(scores)
            for row, index in enumerate(active):
                if (
                    index % 2
                    and config.steered_ids
                    and config.steered_ids.isdisjoint(sequences[index].tokens)
                ):
                    bonuses[row, list(config.steered_ids)] = _STEERING_BONUS
                    bonuses[row, self._stop_ids] = -8.0 * (length < _MIN_STEERED_TOKENS)
            drawn = _draw_tokens(scores + bonuses, config.temperature, rng)
            for row, (index, token) in enumerate(zip(active, drawn, strict=True)):
                sequence = sequences[index]
                sequence.tokens.append(token)
                sequence.log_probabilities.append(float(scores[row, token]))
                sequence.is_complete = token in self._tokenizer.stop_ids or (
                    length >= config.soft_limit
                    and ends_sentence(self._tokenizer.decode(sequence.tokens[-4:]))
                )
            active = [index for index in active if not sequences[index].is_complete]
            min_active = config.straggler_count + 1 if length >= config.soft_limit else 1
            if len(active) < min_active or length == config.max_tokens:
                break
            scores = self._score_next_tokens({i: sequences[i].tokens for i in active}, cache)
        return sequences

    def _score_next_tokens(self, sequences: Mapping[int, list[int]], cache: KVCache) -> Tensor:
        """Add the last token of each of `sequences` to `cache`, and return a row of scores each.

        Sequences that are equal so far share one token, which is computed once.
        """
        sequence_sets: defaultdict[tuple[int, ...], int] = defaultdict(int)
        for index, tokens in sequences.items():
            sequence_sets[*tokens] |= 1 << index
        last_tokens = torch.tensor([[tokens[-1] for tokens in sequence_sets]])
        states = self._transformer(last_tokens, cache, torch.tensor([*sequence_sets.values()]))[0]
        scores = self._transformer.compute_logits(states).log_softmax(1).cpu().add_(self._mask)
        return scores[[[*sequence_sets].index(tuple(tokens)) for tokens in sequences.values()]]


def _draw_tokens(logits: Tensor, temperature: float, rng: np.random.Generator) -> list[int]:
    """Draw one of the likeliest tokens from each row of `logits`, by the Gumbel-max trick."""
    top = logits.topk(min(_TOP_K, logits.shape[1]))
    scores, tokens = top.values.numpy(), top.indices.numpy()
    noisy = scores + temperature * rng.gumbel(size=scores.shape)
    noisy[scores < scores[:, :1] - _MAX_LOG_PROBABILITY_GAP] = -np.inf
    return [int(tokens[row, column]) for row, column in enumerate(noisy.argmax(1))]

"""Sample lines from the built-in transformer."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from ml.common.device import suppress_gpu_error
from ml.generator.backends.interface import Sample
from ml.generator.cache import PrefixCache, Segment
from ml.generator.checkpoint import Checkpoint
from ml.generator.prompts import Prompt, PromptKind, Row
from ml.generator.sampling import Sampler, SamplingConfig
from ml.generator.tokenizer import DialogueTokenizer, collapse_whitespace
from ml.generator.transformer import Transformer
from ml.lines import Turn, split_words

_MAX_HISTORY_TOKENS = 360


class LocalBackend:
    """Runs `checkpoint`. `sample_texts` are lines of the show, which set the length limits."""

    is_remote = False

    def __init__(
        self, checkpoint: Checkpoint, cache_directory: Path, sample_texts: Sequence[str]
    ) -> None:
        self._checkpoint, self._cache_directory = checkpoint, cache_directory
        self.tokenizer = checkpoint.tokenizer
        self._set_transformer(checkpoint.create_inference_transformer(cache_directory))
        self._config = _fit_length_limits(self.tokenizer, sample_texts)

    def sample_lines(
        self,
        prompt: Prompt,
        temperature: float,
        steered_words: Collection[str],
        rng: np.random.Generator,
    ) -> list[Sample]:
        """Sample one batch. Half of it favours the first tokens of `steered_words`."""
        tokenizer = self.tokenizer
        first_ids = {tokenizer.encode_speech(word)[0] for word in steered_words}
        # A token of one or two letters begins too many other words.
        steered_ids = frozenset(i for i in first_ids if len(tokenizer.decode([i]).strip()) > 2)
        config = replace(self._config, temperature=temperature, steered_ids=steered_ids)
        segments = encode_prompt(tokenizer, prompt)
        sequences = self._call_sampler(lambda: self.sampler.sample_sequences(segments, config, rng))
        return [
            Sample(
                collapse_whitespace(prompt.opening + tokenizer.decode(s.tokens).partition("\n")[0]),
                s.is_complete,
                fmean(s.log_probabilities),
            )
            for s in sequences
        ]

    def cache_prompt_prefix(self, prompt: Prompt) -> None:
        segments = encode_prompt(self.tokenizer, prompt)[:-1]
        self._call_sampler(lambda: self.sampler.cache_prompt_prefix(segments))

    def _call_sampler[T](self, function: Callable[[], T]) -> T:
        """Call `function`. After a GPU error, move to the CPU and call it again."""
        with suppress_gpu_error(lambda: self.transformer.device.type != "cpu"):
            return function()
        self._set_transformer(self._checkpoint.create_cpu_transformer(self._cache_directory))
        return function()

    def _set_transformer(self, transformer: Transformer) -> None:
        prefix_cache = PrefixCache(
            transformer, self._checkpoint.compute_cache_key(), self._cache_directory / "prompts"
        )
        self.transformer = transformer
        self.sampler = Sampler(transformer, self.tokenizer, prefix_cache)


def encode_prompt(tokenizer: DialogueTokenizer, prompt: Prompt) -> list[Segment]:
    """Encode `prompt`, with a segment for each part that a later prompt can reuse."""
    markers = tokenizer.markers
    prompt = prompt.limit_history(
        lambda text: len(tokenizer.encode_speech(text)), _MAX_HISTORY_TOKENS
    )
    cue = [*tokenizer.encode_cue(prompt.speaker), *tokenizer.encode_speech(prompt.opening)]

    def encode_message(rows: Sequence[Row], marker: list[int]) -> list[int]:
        tokens = tokenizer.encode_rows(rows)
        return [*tokens, *marker] if tokens else []

    if prompt.kind is PromptKind.TRANSCRIPT:
        turns = [*prompt.history, Turn(prompt.speaker, prompt.opening)]
        return [Segment([tokenizer.start_id, *tokenizer.encode_rows(turns)])]
    system = [*markers.before_system, *tokenizer.encode_rows(prompt.system)]
    segments = [Segment([*system, *markers.system_to_user], persistent=True)]
    if prompt.kind is PromptKind.SCENE:
        segments.append(Segment(encode_message([prompt.task], markers.user_to_reply)))
        segments += [Segment(encode_message([t], [tokenizer.end_id])) for t in prompt.history]
        return [*segments, Segment(cue)]
    exchanges, request = prompt.split_exchanges()
    for question, answer in exchanges:
        tokens = encode_message(question, markers.user_to_assistant)
        segments.append(Segment(tokens + encode_message([answer], markers.assistant_to_user)))
    return [*segments, Segment(encode_message(request, markers.user_to_reply) + cue)]


def _fit_length_limits(tokenizer: DialogueTokenizer, texts: Sequence[str]) -> SamplingConfig:
    """Lengthen the default limits for a script whose words take more tokens than English."""
    token_count = sum(map(len, tokenizer.encode_speeches(texts)))
    word_count = sum(len(split_words(text)) for text in texts)
    scale, config = min(4, max(1, token_count / max(1, word_count) / 1.5)), SamplingConfig()
    return replace(
        config,
        soft_limit=round(config.soft_limit * scale),
        max_tokens=round(config.max_tokens * scale),
    )

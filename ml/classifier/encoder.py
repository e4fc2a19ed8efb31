"""Inference with a pretrained encoder, frozen or fine-tuned, and a linear probe on its layers."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from ml.classifier.probe import LinearProbe
from ml.common.arrays import Floats, Ints
from ml.common.bert import TokenizedTexts, load_encoder_body, load_tokenizer, pool_mean

MAX_TOKENS = 64
# A sentence encoder's last layer keeps a line's topic, and its earlier layers keep its style.
_POOLED_LAYER_COUNT = 3


def _pool_layers(states: Sequence[Tensor], mask: Tensor) -> Tensor:
    """Concatenate the mean `states` of evenly spaced layers, ending with the last."""
    selected = states[:: -max(1, len(states) // _POOLED_LAYER_COUNT)][:_POOLED_LAYER_COUNT]
    return pool_mean(torch.cat([*reversed(selected)], -1), mask)


class LayerEmbedder:
    """Embeds texts by `_pool_layers`, with the encoder in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._body = load_encoder_body(directory)
        self._tokenizer = load_tokenizer(directory, MAX_TOKENS)

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """Return the [texts, features] embeddings of one or more `texts`."""
        tokens = TokenizedTexts(self._tokenizer, texts)

        def embed_batch(rows: Ints) -> Tensor:
            token_ids, mask = tokens.create_batch(rows)
            return _pool_layers(self._body.compute_layer_states(token_ids, mask), mask)

        return tokens.map_batches(embed_batch)


class EncoderClassifier:
    """The encoder and the probe that training saved in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._embedder, self._probe = LayerEmbedder(directory), LinearProbe.load(directory)

    def compute_logits(self, texts: Sequence[str]) -> Floats:
        """Return the [texts, cast] logits of one or more `texts`."""
        return self._probe.compute_logits(self._embedder.embed_texts(texts))

"""The pretrained models of retrieval: a sentence embedder and a cross-encoder reranker."""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import linear, normalize

from ml.common.arrays import Floats, Ints
from ml.common.bert import Bert, TokenizedTexts, load_encoder_body, load_tokenizer, pool_mean
from ml.common.hub import RERANKER, ModelUnavailableError, fetch_model

_MAX_TOKENS = 96


class Embedder:
    """Embeds texts as unit vectors, by mean pooling."""

    def __init__(self, directory: Path) -> None:
        self._body = load_encoder_body(directory)
        self._tokenizer = load_tokenizer(directory, _MAX_TOKENS)

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """Return [texts, hidden_size] embeddings of one or more texts."""
        tokens = TokenizedTexts(self._tokenizer, texts)

        def embed_batch(rows: Ints) -> Tensor:
            token_ids, mask = tokens.create_batch(rows)
            return normalize(pool_mean(self._body(token_ids, mask), mask))

        return tokens.map_batches(embed_batch)


class Reranker:
    """Scores how well passages answer a query, by reading each pair together."""

    def __init__(self, directory: Path) -> None:
        tensors = load_file(path := directory / "model.safetensors")
        self._body = Bert(path, json.loads((directory / "config.json").read_bytes()))
        self._tokenizer = load_tokenizer(directory, _MAX_TOKENS)
        self._pooler, self._head = (
            [tensors[f"{name}.{part}"].clone() for part in ("weight", "bias")]
            for name in ("bert.pooler.dense", "classifier")
        )

    def score_passages(self, query: str, passages: Sequence[str]) -> Floats:
        """Return a relevance logit for each of one or more `passages`."""
        pairs = TokenizedTexts(self._tokenizer, passages, query)

        def score_batch(rows: Ints) -> Tensor:
            states = self._body(*pairs.create_batch(rows), pairs.create_segment_ids(rows))
            return linear(linear(states[:, 0], *self._pooler).tanh(), *self._head)[:, 0]

        return pairs.map_batches(score_batch)


def find_embedder(name: str) -> Embedder | None:
    """Return the shared embedder for the model `name`, or None if it is not downloaded."""
    directory = _find_directory(name)
    return _load_embedder(directory) if directory else None


def find_reranker() -> Reranker | None:
    """Return the shared reranker, or None if it is not downloaded."""
    directory = _find_directory(RERANKER)
    return _load_reranker(directory) if directory else None


_load_embedder = lru_cache(maxsize=2)(Embedder)
_load_reranker = lru_cache(maxsize=1)(Reranker)


def _find_directory(name: str) -> Path | None:
    try:
        return fetch_model(name, download=False)
    except ModelUnavailableError:
        return None

"""The n-gram classifier: linear models on hashed word, phrase and character n-grams.

The matrix of texts by features is never built. It is stored as two factors, texts by terms and
terms by features, where a term is a token or a short phrase. A show has few distinct terms, so
the factors are about a tenth of the size, and as much faster to multiply by.
"""

import json
import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Protocol, Self
from zlib import crc32

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.sparse import csr_array, sparray
lazy import torch

from ml.common.arrays import Bools, Floats, Ints, find_unique_hashes, softmax
from ml.lines import WORD, normalize_text

UNLABELLED = -1
"""The label of a line that is excluded from training."""

_WEIGHTS_FILE, _CAST_FILE = "ngram.safetensors", "cast.json"
_BAYES_FILE, _FREQUENT_TERMS_FILE = "bayes.safetensors", "frequent-terms.json"

_PHRASE_WEIGHTS = {2: 1.0, 3: 0.6}  # By token count.
_CASED_TOKEN_WEIGHT = 0.6
_CHAR_NGRAM_WEIGHT = 0.3
_CHAR_NGRAM_LENGTHS = range(2, 6)
_MAX_TOKEN_LENGTH = 24
_LENGTH_NORM_EXPONENT = 0.2
_TOKEN = re.compile(rf"{WORD.pattern}|\.\.\.|--|\S")
_BOUNDARY_TOKEN = "\n"
_HASH_MULTIPLIER = 0x5851F42D4C957F2D

_SOLVER_STEPS = 12
_MAX_LINES_FOR_CONCURRENT_FOLDS = 150_000  # Two at once are faster, in twice the memory.
_BIAS_PRIOR_VARIANCE = 0.02
_COUNT_SMOOTHING, _BAYES_SMOOTHING = 0.6, 1.5
_MIN_CLASS_SKEW = 0.05
# A feature is kept if it occurs in more than one line in this many.
_LINES_PER_REQUIRED_OCCURRENCE = 20_000
_MIN_FREQUENT_TERM_RATE = 0.02  # A fraction of the lines.


def tokenize_text(text: str) -> list[str]:
    """Split `text` into words and punctuation, with a boundary token at each end."""
    normalized = unicodedata.normalize("NFKC", text).replace("’", "'")
    return [_BOUNDARY_TOKEN, *_TOKEN.findall(normalized), _BOUNDARY_TOKEN]


@dataclass(frozen=True)
class NgramFeatures:
    """The feature matrix of a batch of texts, as the product `text_terms @ term_features`."""

    text_terms: csr_array  # [texts, terms]
    term_features: csr_array  # [terms, features]
    keys: Ints  # [features], sorted hashes
    term_keys: Ints  # [terms], the hash of each term as a whole, in any letter case
    term_ids: list[Ints]  # The term of 1, 2 and 3 tokens that starts at each token.
    token_counts: Ints  # [texts]

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> NgramFeatures:
        """Extract the features of `texts`."""
        vocabulary: defaultdict[str, int] = defaultdict(count().__next__)
        id_buffer, count_buffer = array("i"), array("q")
        for tokens in map(tokenize_text, texts):
            id_buffer.extend(map(vocabulary.__getitem__, tokens))
            count_buffer.append(len(tokens))
        token_ids, token_counts = np.asarray(id_buffer), np.asarray(count_buffer)
        text_ids = np.repeat(np.arange(len(texts), dtype=np.int32), token_counts)

        token_features = _extract_token_features(list(vocabulary))
        terms, hashes, weights = [token_features[0]], [token_features[1]], [token_features[2]]
        term_ids: list[Ints] = [token_ids]
        rows, columns, term_count = [text_ids], term_ids.copy(), len(vocabulary)
        word_keys = np.array([_compute_crc32(normalize_text(t)) for t in vocabulary], np.int64)
        phrase_hashes = word_hashes = word_keys[token_ids]
        for length, weight in _PHRASE_WEIGHTS.items():
            phrase_hashes = (phrase_hashes[:-1] + length) * _HASH_MULTIPLIER
            phrase_hashes += word_hashes[length - 1 :]
            phrases, phrase_ids = np.unique(phrase_hashes, return_inverse=True)
            terms.append(np.arange(len(phrases)) + term_count)
            hashes.append(phrases)
            weights.append(np.full(len(phrases), weight))
            term_ids.append(phrase_ids + term_count)
            start_text_ids = text_ids[: len(phrase_hashes)]
            within_one_text = start_text_ids == text_ids[length - 1 :]
            rows.append(start_text_ids[within_one_text])
            columns.append(term_ids[-1][within_one_text])
            term_count += len(phrases)

        keys, feature_ids = np.unique(np.concatenate(hashes), return_inverse=True)
        term_features = _build_sparse_matrix(
            np.concatenate(weights), terms, [feature_ids], (term_count, len(keys))
        )
        text_terms = _build_sparse_matrix(
            np.ones(sum(map(len, columns))), rows, columns, (len(texts), term_count)
        )
        length_norms = np.repeat(token_counts**-_LENGTH_NORM_EXPONENT, np.diff(text_terms.indptr))
        text_terms.data = ((1 + np.log(text_terms.data)) * length_norms).astype(np.float32)
        term_keys = np.concatenate([word_keys, *hashes[1:]])
        return cls(text_terms, term_features, keys, term_keys, term_ids, token_counts)


def _extract_token_features(tokens: list[str]) -> tuple[Ints, Ints, Floats]:
    """Return the token index, hash and weight of every feature of `tokens`."""
    indices, hashes, weights = [], [], []
    for index, token in enumerate(tokens):
        normalized = normalize_text(token)
        padded = f" {normalized[:_MAX_TOKEN_LENGTH]} "
        ngrams = [
            padded[i : i + n] for n in _CHAR_NGRAM_LENGTHS for i in range(len(padded) - n + 1)
        ]
        indices += [index] * (2 + len(ngrams))
        hashes += [_compute_crc32(normalized), _compute_crc32(token) + (1 << 32)]
        hashes += [_compute_crc32(ngram) + (2 << 32) for ngram in ngrams]
        weights += [1.0, _CASED_TOKEN_WEIGHT, *[_CHAR_NGRAM_WEIGHT] * len(ngrams)]
    return np.array(indices, np.int64), np.array(hashes, np.int64), np.array(weights)


def _compute_crc32(text: str) -> int:
    return crc32(text.encode(errors="replace"))


def _build_sparse_matrix(
    values: Floats, rows: Sequence[Ints], columns: Sequence[Ints], shape: tuple[int, int]
) -> csr_array:
    indices = np.concatenate(rows, dtype=np.int32), np.concatenate(columns, dtype=np.int32)
    return csr_array((values.astype(np.float32), indices), shape=shape)


@dataclass(frozen=True)
class LinearModel:
    """A linear model whose logits assume a uniform class prior. Fields are stored by name."""

    keys: Ints  # [features], sorted hashes
    weights: Floats  # [features, classes]
    bias: Floats  # [classes]

    @classmethod
    def fit_regression(cls, features: NgramFeatures, labels: Ints, class_count: int) -> Self:
        """Fit a softmax regression to the rows of `features` that are not `UNLABELLED`."""
        text_terms, targets, occurrences, kept = _count_occurrences(features, labels, class_count)
        if not kept.any():
            return cls(features.keys[kept], occurrences, np.zeros(class_count, np.float32))
        term_features = features.term_features[:, kept]
        has_features = np.diff(term_features.indptr) > 0
        text_terms, term_features = text_terms[:, has_features], term_features[has_features]

        variance = _compute_prior_variance(occurrences, text_terms, term_features)[:, None]
        to_terms, to_features, from_features, from_terms = map(
            _create_product, (text_terms.T, term_features.T, term_features, text_terms)
        )

        def compute_weights(dual: Floats) -> Floats:
            return variance * to_features(to_terms(dual))

        def apply_kernel(dual: Floats) -> Floats:
            logits = from_terms(from_features(compute_weights(dual)))
            return logits + _BIAS_PRIOR_VARIANCE * dual.sum(0)

        dual = _solve_dual(apply_kernel, targets)
        weights = compute_weights(dual)
        return cls(features.keys[kept], weights, _BIAS_PRIOR_VARIANCE * dual.sum(0))

    @classmethod
    def fit_naive_bayes(cls, features: NgramFeatures, labels: Ints, class_count: int) -> Self:
        """Fit each weight alone, as the log ratio of a feature's observed and expected count."""
        *_, occurrences, kept = _count_occurrences(features, labels, class_count)
        weights = _compute_log_ratios(occurrences, _BAYES_SMOOTHING)
        return cls(features.keys[kept], weights, np.zeros(class_count, np.float32))

    @classmethod
    def concatenate_models(cls, models: Sequence[Self]) -> Self:
        """Return one model whose logits are the concatenated logits of `models`."""
        keys = find_unique_hashes(np.concatenate([model.keys for model in models]))
        weights = np.hstack([model.look_up_weights(keys) for model in models])
        return cls(keys, weights, np.concatenate([model.bias for model in models]))

    def compute_logits(self, features: NgramFeatures) -> Floats:
        """Return the [texts, classes] logits of `features`."""
        return features.text_terms @ self.compute_term_logits(features) + self.bias

    def compute_term_logits(self, features: NgramFeatures) -> Floats:
        """Return the [terms, classes] contribution of each term of `features` to the logits."""
        return features.term_features @ self.look_up_weights(features.keys)

    def look_up_weights(self, keys: Ints) -> Floats:
        """Return the [keys, classes] weights of the hashes `keys`; zero for an unknown one."""
        rows = np.searchsorted(self.keys, keys)
        is_known = rows < len(self.keys)
        is_known[is_known] = self.keys[rows[is_known]] == keys[is_known]
        weights = np.zeros((len(keys), len(self.bias)), np.float32)
        weights[is_known] = self.weights[rows[is_known]]
        return weights

    def save(self, path: Path) -> None:
        save_file({**vars(self), "weights": self.weights.astype(np.float16, "C")}, path)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**load_file(path))


class LogitModel[Features](Protocol):
    def compute_logits(self, features: Features, /) -> Floats: ...


def cross_validate_logits[Features](
    fit: Callable[[Features, Ints, int], LogitModel[Features]],
    features: Features,
    labels: Ints,
    class_count: int,
    fold_ids: Ints,
) -> Floats:
    """Return each line's logits from a model that `fit` fits to the other `fold_ids`."""
    logits = np.zeros((len(labels), class_count), np.float32)

    def predict_fold(fold_id: int) -> None:
        held_out = fold_ids == fold_id
        model = fit(features, np.where(held_out, UNLABELLED, labels), class_count)
        logits[held_out] = model.compute_logits(features)[held_out]

    with ThreadPoolExecutor(2 if len(labels) <= _MAX_LINES_FOR_CONCURRENT_FOLDS else 1) as pool:
        list(pool.map(predict_fold, np.unique(fold_ids)))
    return logits


def _create_product(matrix: sparray) -> Callable[[Floats], Floats]:
    """Return a function that multiplies `matrix` by a dense one, over twice as fast as scipy."""
    rows = csr_array(matrix, dtype=np.float32)
    columns, offsets, values = map(torch.from_numpy, (rows.indices, rows.indptr[:-1], rows.data))
    return lambda dense: torch.nn.functional.embedding_bag(
        columns, torch.from_numpy(dense).float(), offsets, mode="sum", per_sample_weights=values
    ).numpy()


def _count_occurrences(
    features: NgramFeatures, labels: Ints, class_count: int
) -> tuple[csr_array, Floats, Floats, Bools]:
    """Return the labelled lines' terms and one-hot targets, and their features' counts.

    The last value marks the features frequent enough to keep. The counts are [kept, classes].
    """
    text_terms, labels = features.text_terms[labels != UNLABELLED], labels[labels != UNLABELLED]
    targets = np.eye(class_count, dtype=np.float32)[labels]
    occurrences = features.term_features.sign().T @ (text_terms.sign().T @ targets)
    kept = occurrences.sum(1) > len(labels) // _LINES_PER_REQUIRED_OCCURRENCE
    return text_terms, targets, occurrences[kept], kept


def _compute_log_ratios(occurrences: Floats, smoothing: float) -> Floats:
    """Return the log ratio of `occurrences` to those expected if the class had no effect."""
    expected = np.outer(occurrences.sum(1), occurrences.sum(0) / max(1, float(occurrences.sum())))
    return np.log((occurrences + smoothing) / (expected + smoothing))


def _compute_prior_variance(
    occurrences: Floats, text_terms: csr_array, term_features: csr_array
) -> Floats:
    """Return each feature's prior variance, which is higher if it is rare or skewed to a class."""
    totals, line_count = occurrences.sum(1), text_terms.shape[0]
    skew = _compute_log_ratios(occurrences, _COUNT_SMOOTHING).std(1) + _MIN_CLASS_SKEW
    variance = skew**2 * (1 + np.log(line_count / np.minimum(totals, line_count)))
    return variance / (
        text_terms.power(2).sum(0) @ (term_features.power(2) @ variance) / line_count
    )


def _solve_dual(apply_kernel: Callable[[Floats], Floats], targets: Floats) -> Floats:
    """Return the dual weights for one-hot `targets`, by nonlinear conjugate gradients.

    Class imbalance is corrected half by line weights and half by a training-only logit offset,
    which is more accurate than either alone.
    """
    sqrt_counts = np.sqrt(targets.sum(0).clip(min=0.01))
    weights = (targets @ (1 / sqrt_counts))[:, None]
    weights /= weights.mean()
    dual, direction, logit_direction = (np.zeros_like(targets) for _ in range(3))
    logits = np.tile(np.log(sqrt_counts), (len(targets), 1))
    last_gradient, last_norm = np.zeros_like(targets), np.inf
    for _ in range(_SOLVER_STEPS):
        probabilities = softmax(logits)
        gradient = weights * (probabilities - targets) + dual
        kernel_gradient = apply_kernel(gradient)
        norm = np.vdot(gradient, kernel_gradient)
        if norm < 1e-6:
            break
        beta = max(0, (norm - np.vdot(last_gradient, kernel_gradient)) / last_norm)  # Polak-Ribière
        last_gradient, last_norm = gradient, norm
        direction = beta * direction - gradient
        logit_direction = beta * logit_direction - kernel_gradient
        centered = logit_direction - (probabilities * logit_direction).sum(1, keepdims=True)
        curvature = np.vdot(weights * probabilities * centered + direction, logit_direction)
        step = -np.vdot(gradient, logit_direction) / curvature
        dual += step * direction
        logits += step * logit_direction
    return dual


def encode_speakers(speakers: Iterable[str | None], cast: Sequence[str]) -> Ints:
    """Return each speaker's index in `cast`: `len(cast)` if absent, `UNLABELLED` for None."""
    indices = {None: UNLABELLED} | {name: index for index, name in enumerate(cast)}
    return np.array([indices.get(speaker, len(cast)) for speaker in speakers], np.int64)


@dataclass(frozen=True)
class NgramClassifier:
    """Each model has a class for each member of `cast`, then one for all other speakers."""

    cast: list[str]
    regression: LinearModel
    naive_bayes: LinearModel | None = None  # Model format 1 has only the regression.
    frequent_keys: frozenset[int] = frozenset()  # The `term_keys` of terms that many lines have.

    @classmethod
    def fit(cls, features: NgramFeatures, labels: Ints, cast: Sequence[str]) -> Self:
        """Fit both models to `features`, with `labels` from `encode_speakers`."""
        data = features, labels, len(cast) + 1
        is_frequent = features.text_terms.sign().sum(0) >= _MIN_FREQUENT_TERM_RATE * len(labels)
        return cls(
            list(cast),
            LinearModel.fit_regression(*data),
            LinearModel.fit_naive_bayes(*data),
            frozenset(features.term_keys[is_frequent].tolist()),
        )

    def compute_logits(self, features: NgramFeatures) -> list[Floats]:
        """Return each model's [texts, cast + 1] logits, the regression's first."""
        models = filter(None, (self.regression, self.naive_bayes))
        return [model.compute_logits(features) for model in models]

    def save(self, directory: Path) -> None:
        self.regression.save(directory / _WEIGHTS_FILE)
        if self.naive_bayes:
            self.naive_bayes.save(directory / _BAYES_FILE)
            keys = json.dumps(sorted(self.frequent_keys))
            (directory / _FREQUENT_TERMS_FILE).write_text(keys, encoding="utf-8")
        (directory / _CAST_FILE).write_text(json.dumps(self.cast), encoding="utf-8")

    @classmethod
    def load(cls, directory: Path) -> Self:
        cast = json.loads((directory / _CAST_FILE).read_bytes())
        regression = LinearModel.load(directory / _WEIGHTS_FILE)
        if not (directory / _BAYES_FILE).exists():
            return cls(cast, regression)
        frequent_keys = frozenset(json.loads((directory / _FREQUENT_TERMS_FILE).read_bytes()))
        return cls(cast, regression, LinearModel.load(directory / _BAYES_FILE), frequent_keys)

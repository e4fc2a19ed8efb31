"""Train the speaker classifier: the n-gram models, then the parts that the budget allows."""

import shutil
from pathlib import Path

import numpy as np

from ml.classifier.dataset import ClassifierDataset
from ml.classifier.ensemble import Ensemble, cross_validate_ensemble
from ml.classifier.metrics import compute_balanced_losses
from ml.classifier.model import ENCODER_DIRECTORY
from ml.classifier.ngram import LinearModel, NgramClassifier, cross_validate_logits
from ml.classifier.predictions import NGRAM_PREDICTIONS_FILE, OutOfFoldPredictions
from ml.classifier.scene.features import (
    SceneFeatures,
    compute_speaker_evidence,
    cross_validate_context_logits,
    fit_context_model,
    list_scene_spans,
)
from ml.classifier.scene.hmm import TurnTakingHmm
from ml.classifier.scene.model import CONTEXT_MODEL_FILE, NETWORK_FILE, SceneModel
from ml.common.arrays import Floats, Ints
from ml.common.budget import Budget, Progress, ignore_progress
from ml.common.hub import ModelUnavailableError, compute_fingerprint, fetch_model
from ml.lines import Split
from ml.outcome import Outcome
lazy from ml.classifier.encoder import LayerEmbedder
lazy from ml.classifier.encoder_training import EncoderTrainer, copy_encoder
lazy from ml.classifier.probe_training import ProbeResult, compute_input_digest
lazy from ml.classifier.scene.training import compute_scene_loss, fit_scene_network

CHECKPOINT_FILE = "checkpoint.safetensors"
"""The state of fine-tuning, which is kept even while the frozen encoder is the better one."""

_PROBE_RESULT_FILE = "probe-result.safetensors"

# Each is a fraction of the time that remains when its stage starts.
_SCENE_BUDGET_FRACTION, _EMBEDDING_BUDGET_FRACTION = 0.15, 0.7
# With less time, importing and loading the network would use most of it.
_MIN_SCENE_SECONDS, _MIN_ENCODER_SECONDS = 3, 8
_MIN_SCENE_VALIDATION_LINES = 30
# With fewer, validation cannot tell whether fine-tuning helps, and the frozen encoder is as good.
_MIN_FINE_TUNING_VALIDATION_LINES = 300
# The encoder must lower the summed loss by this many nats: one for each weight that it adds.
_MIN_ENCODER_GAIN = 2.0


def train_ngram_classifier(split: Split, directory: Path) -> Outcome:
    """Write the n-gram and turn-taking models to `directory`, without a download.

    The metrics and predictions are out-of-fold. The saved models are then fitted to
    every line of `split`, so only new lines can test them.
    """
    return _ClassifierTrainer(split, directory).save_results()


def train_full_classifier(
    split: Split,
    directory: Path,
    previous_directory: Path | None,
    budget: Budget,
    encoder: str,
    progress: Progress = ignore_progress,
) -> Outcome:
    """Do `train_ngram_classifier`, then add the scene network and `encoder` within `budget`.

    Each is saved only if it lowers the held-out loss. `previous_directory` holds the live
    classifier, whose fine-tuning is resumed.
    """
    progress("Fitting the n-gram classifier", 0)
    trainer = _ClassifierTrainer(split, directory)
    if budget.remaining_seconds > _MIN_SCENE_SECONDS:
        trainer.train_scene_network(
            previous_directory, budget.allocate_fraction(_SCENE_BUDGET_FRACTION), progress
        )
    try:
        if budget.remaining_seconds > _MIN_ENCODER_SECONDS:
            trainer.train_encoder(encoder, previous_directory, budget, progress)
    except ModelUnavailableError as error:
        trainer.outcome.notes.append(f"The classifier was trained without an encoder. {error}")
    return trainer.save_results()


def predict_out_of_fold(split: Split) -> OutOfFoldPredictions:
    """Return the n-gram models' cross-validated predictions for `split`, and save nothing."""
    dataset = ClassifierDataset(split)
    logits = [values[:, :-1] for values in _cross_validate_ngrams(dataset)]
    return dataset.create_predictions(_blend_logits(dataset, logits, dataset.rows))


def _cross_validate_ngrams(dataset: ClassifierDataset) -> list[Floats]:
    """Return the out-of-fold value of `NgramClassifier.compute_logits` for every line."""
    data = dataset.features, dataset.training_labels, dataset.class_count, dataset.fold_ids
    fits = LinearModel.fit_regression, LinearModel.fit_naive_bayes
    return [cross_validate_logits(fit, *data) for fit in fits]


def _fit_ensemble(dataset: ClassifierDataset, logits: list[Floats], rows: Ints) -> Ensemble:
    """Fit an ensemble to the cast's lines among `rows`. `logits` have a row for every line."""
    rows = rows[dataset.in_cast[rows]]
    token_counts = dataset.features.token_counts[rows]
    return Ensemble.fit([values[rows] for values in logits], token_counts, dataset.labels[rows])


def _blend_logits(dataset: ClassifierDataset, logits: list[Floats], rows: Ints) -> Floats:
    """Return the probabilities of `rows`, from an ensemble fitted to their training lines."""
    ensemble = _fit_ensemble(dataset, logits, rows[dataset.in_train[rows]])
    token_counts = dataset.features.token_counts[rows]
    return ensemble.predict_proba([values[rows] for values in logits], token_counts)


class _ClassifierTrainer:
    """Writes models to a directory, and tracks their out-of-fold probabilities."""

    def __init__(self, split: Split, directory: Path) -> None:
        self._dataset = dataset = ClassifierDataset(split)
        self._directory, self.outcome = directory, Outcome()
        self._encoder_directory, self._uses_encoder = directory / ENCODER_DIRECTORY, False
        self._regression_logits, *_ = ngram_logits = _cross_validate_ngrams(dataset)
        self._logits = [values[:, :-1] for values in ngram_logits]
        self._ngram_probabilities = _blend_logits(dataset, self._logits, dataset.rows)
        self._probabilities = self._ngram_probabilities.copy()
        self._ensemble = _fit_ensemble(dataset, self._logits, dataset.rows)

        NgramClassifier.fit(dataset.features, dataset.labels, dataset.cast).save(directory)
        targets = dataset.labels, dataset.class_count
        self._context_model = fit_context_model(dataset.lines, dataset.features, *targets)
        self._context_model.save(directory / CONTEXT_MODEL_FILE)
        self._hmm = TurnTakingHmm.fit(dataset.lines, *targets)
        self._hmm.save(directory)

    def train_scene_network(
        self, previous_directory: Path | None, budget: Budget, progress: Progress
    ) -> None:
        """Train a scene network, and save it, the previous one or none, by validation loss."""
        dataset = self._dataset
        if (dataset.in_validation & dataset.in_cast).sum() < _MIN_SCENE_VALIDATION_LINES:
            return
        context_logits = cross_validate_context_logits(
            dataset.lines,
            dataset.features,
            dataset.training_labels,
            dataset.class_count,
            dataset.fold_ids,
        )
        evidence = compute_speaker_evidence(self._probabilities, self._regression_logits)
        features = SceneFeatures(dataset.lines, dataset.cast, evidence, context_logits)
        spans = list_scene_spans(dataset.lines)
        train_spans = [span for span in spans if dataset.in_train[span.start]]
        validation_spans = [span for span in spans if dataset.in_validation[span.start]]
        network = fit_scene_network(
            features, train_spans, self._hmm, budget.allocate_fraction(1), progress
        )
        networks = [None, network]
        if previous_directory and NgramClassifier.load(previous_directory).cast == dataset.cast:
            networks.append(SceneModel.load(previous_directory).network)
        models = (SceneModel(self._context_model, self._hmm, network) for network in networks)
        best = min(models, key=lambda model: compute_scene_loss(model, features, validation_spans))
        if best.network:
            best.network.save(self._directory / NETWORK_FILE)

    def train_encoder(
        self, name: str, previous_directory: Path | None, budget: Budget, progress: Progress
    ) -> None:
        """Fit a probe on the frozen encoder `name`, then fine-tune it with the time left."""
        dataset, seconds = self._dataset, budget.remaining_seconds
        source_directory = fetch_model(name, progress=progress)
        budget = Budget(seconds)  # A download does not count against it.
        copy_encoder(source_directory, self._encoder_directory, name)
        digest = compute_input_digest(dataset, compute_fingerprint(source_directory))
        self._add_probe(self._load_or_fit_probe(previous_directory, digest, budget, progress))
        if (dataset.in_validation & dataset.in_cast).sum() < _MIN_FINE_TUNING_VALIDATION_LINES:
            self.outcome.converged = True
        else:
            trainer = EncoderTrainer(dataset, source_directory)
            if previous_directory and (previous_directory / CHECKPOINT_FILE).exists():
                trainer.load_checkpoint(previous_directory / CHECKPOINT_FILE)
            self._fine_tune_encoder(trainer, budget, progress)
        if self._uses_encoder:
            ngram_predictions = dataset.create_predictions(self._ngram_probabilities)
            ngram_predictions.save(self._directory, NGRAM_PREDICTIONS_FILE)
        else:
            shutil.rmtree(self._encoder_directory)
            self.outcome.notes.append("The encoder did not help, so the classifier does without.")

    def _load_or_fit_probe(
        self, previous_directory: Path | None, digest: str, budget: Budget, progress: Progress
    ) -> ProbeResult:
        """Return the live version's result if its inputs had `digest`, and otherwise a new one."""
        result = None
        if previous_directory:
            result = ProbeResult.load_if_current(previous_directory / _PROBE_RESULT_FILE, digest)
        if not result:
            budget = budget.allocate_fraction(_EMBEDDING_BUDGET_FRACTION)
            embedder = LayerEmbedder(self._encoder_directory)
            result = ProbeResult.fit(self._dataset, embedder, budget, progress)
        if len(result.rows) == self._dataset.in_cast.sum():
            result.save(self._directory / _PROBE_RESULT_FILE, digest)
        return result

    def _add_probe(self, result: ProbeResult) -> None:
        """Add the probe to the ensemble if it helps. Other rows keep their probabilities."""
        dataset, rows = self._dataset, result.rows
        logits, probabilities = self._append_logits(rows, result.logits), self._probabilities.copy()
        probabilities[rows] = _blend_logits(dataset, logits, rows)
        if self._compute_gain(probabilities, rows[~dataset.in_test[rows]]) >= _MIN_ENCODER_GAIN:
            self._ensemble = _fit_ensemble(dataset, logits, rows)
            self._probabilities, self._uses_encoder = probabilities, True
            result.probe.save(self._encoder_directory)

    def _append_logits(self, rows: Ints, encoder_logits: Floats) -> list[Floats]:
        """Return the n-gram models' logits, then the encoder's, which are 0 outside `rows`."""
        padded = np.zeros_like(self._logits[0])
        padded[rows] = encoder_logits
        return [*self._logits, padded]

    def _fine_tune_encoder(
        self, trainer: EncoderTrainer, budget: Budget, progress: Progress
    ) -> None:
        """Run `trainer`, and replace the frozen encoder if the ensemble's validation loss falls."""
        dataset = self._dataset
        held_out = np.flatnonzero(~dataset.in_train & dataset.in_cast)
        seconds = budget.remaining_seconds - trainer.estimate_inference_seconds(held_out)
        if seconds < _MIN_ENCODER_SECONDS and not trainer.epochs:
            return
        self.outcome.curve = trainer.fit(Budget(seconds), progress)
        self.outcome.converged = trainer.converged
        trainer.save_checkpoint(self._directory / CHECKPOINT_FILE)

        logits = self._append_logits(held_out, trainer.compute_logits(held_out))
        validation = held_out[dataset.in_validation[held_out]]
        probabilities, token_counts = self._probabilities.copy(), dataset.features.token_counts
        probabilities[held_out] = _fit_ensemble(dataset, logits, validation).predict_proba(
            [values[held_out] for values in logits], token_counts[held_out]
        )
        probabilities[validation] = cross_validate_ensemble(
            [values[validation] for values in logits],
            token_counts[validation],
            dataset.labels[validation],
        )
        if self._compute_gain(probabilities, validation) > 0:
            self._ensemble = _fit_ensemble(dataset, logits, held_out)
            self._probabilities, self._uses_encoder = probabilities, True
            trainer.save(self._encoder_directory)

    def _compute_gain(self, probabilities: Floats, rows: Ints) -> float:
        """Return the summed balanced loss of `rows` now, less that with `probabilities`."""
        old_losses, new_losses = (
            compute_balanced_losses(self._dataset.labels[rows], values[rows])
            for values in (self._probabilities, probabilities)
        )
        return float(old_losses.sum() - new_losses.sum())

    def save_results(self) -> Outcome:
        """Save the ensemble and the out-of-fold predictions, and return the run's metrics."""
        self._ensemble.save(self._directory)
        self._dataset.create_predictions(self._probabilities).save(self._directory)
        evaluation = self._dataset.evaluate_probabilities(self._probabilities)
        self.outcome.figures, self.outcome.losses = evaluation.figures, evaluation.losses
        return self.outcome

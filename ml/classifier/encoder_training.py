"""Fine-tune a pretrained encoder as a speaker classifier, within a time budget."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers.utils import logging as transformers_logging

from ml.classifier.dataset import ClassifierDataset
from ml.classifier.encoder import MAX_TOKENS
from ml.classifier.metrics import compute_balanced_loss
from ml.classifier.optimization import run_training_steps
from ml.classifier.probe import LinearProbe
from ml.common.arrays import Floats, Ints, softmax
from ml.common.batching import batch_by_length, create_shuffled_batches
from ml.common.bert import TokenizedTexts, load_tokenizer, load_transformers_model, pool_mean
from ml.common.budget import Budget, Progress, ignore_progress
from ml.common.device import select_device, select_training_dtype
from ml.common.hub import compute_fingerprint
from ml.errors import UserError
from ml.outcome import CurvePoint

_TOTAL_EPOCHS, _MIN_EPOCHS_PER_RUN = 2, 0.5
_TOKENS_PER_BATCH = 768
_BODY_LEARNING_RATE, _HEAD_LEARNING_RATE, _WEIGHT_DECAY = 2e-4, 2e-3, 0.05
_VALIDATION_COUNT, _MAX_VALIDATION_LINES, _MAX_TIMED_LINES = 6, 600, 300
# Master weights, gradients and two Adam moments, with activations.
_EXTRA_BYTES_PER_PARAMETER = 30


def copy_encoder(source_directory: Path, directory: Path, name: str) -> None:
    """Write the model `name` from `source_directory` to `directory`, with float16 weights.

    Raise `UserError` if it lacks a file or a weight.
    """
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        body = load_transformers_model(source_directory)
        tokenizer = load_tokenizer(source_directory, MAX_TOKENS)
    except Exception as error:  # tokenizers raises a bare Exception.
        raise UserError(
            f"{name} cannot be the encoder ({str(error)[:100]}). Set WHOSAIDIT_ENCODER to a "
            "model that has a complete model.safetensors and a tokenizer.json."
        ) from None
    body.half().save_pretrained(directory)
    (directory / "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8")


class EncoderTrainer:
    """An encoder and its classification head during fine-tuning."""

    def __init__(self, dataset: ClassifierDataset, source_directory: Path) -> None:
        """Load the pretrained encoder in `source_directory`."""
        self._dataset, self._lines_seen = dataset, 0
        self._identity = json.dumps([compute_fingerprint(source_directory), dataset.cast])
        # Dropout and fused attention are both slow on a CPU.
        self._body = load_transformers_model(source_directory, attn_implementation="eager").eval()
        self._body.get_input_embeddings().requires_grad_(False)
        self._device = select_device(self._body.num_parameters(), _EXTRA_BYTES_PER_PARAMETER)
        self._body.to(self._device)
        # Mixed precision: updates accumulate in float32 master weights.
        self._working_weights = [p for p in self._body.parameters() if p.requires_grad]
        self._master_weights = [parameter.detach().clone() for parameter in self._working_weights]
        self._body.to(select_training_dtype(self._device))
        for working, master in zip(self._working_weights, self._master_weights, strict=True):
            working.register_post_accumulate_grad_hook(partial(_move_gradient, target=master))
        torch.manual_seed(0)
        self._head = nn.Linear(self._body.config.hidden_size, len(dataset.cast)).to(self._device)
        self._tokens = TokenizedTexts(load_tokenizer(source_directory, MAX_TOKENS), dataset.texts)
        self._train_rows = np.flatnonzero(dataset.in_train & dataset.in_cast)

    @property
    def epochs(self) -> float:
        """The epochs completed, including those of resumed runs."""
        return self._lines_seen / len(self._train_rows)

    @property
    def converged(self) -> bool:
        return self.epochs >= _TOTAL_EPOCHS

    def estimate_inference_seconds(self, rows: Ints) -> float:
        """Estimate the duration of `compute_logits(rows)` by timing a sample of `rows`."""
        sample, timer = rows[:: len(rows) // _MAX_TIMED_LINES + 1], Budget(0)
        self.compute_logits(sample)
        return timer.elapsed_seconds * len(rows) / len(sample)

    def fit(self, budget: Budget, progress: Progress = ignore_progress) -> list[CurvePoint]:
        """Train on the training lines until `budget` is spent or the epochs are complete."""
        epochs = max(_TOTAL_EPOCHS - self.epochs, _MIN_EPOCHS_PER_RUN)
        example_count = epochs * len(self._train_rows)
        steps = run_training_steps(
            self._create_optimizer(), self._generate_batch_losses(), example_count, budget
        )
        curve: list[CurvePoint] = []
        losses = []
        for loss, fraction in steps:
            losses.append(loss)
            progress("Fine-tuning the encoder", fraction)
            if fraction * _VALIDATION_COUNT >= len(curve) + 1:
                point = CurvePoint(
                    budget.elapsed_seconds, fmean(losses), self._compute_validation_loss()
                )
                curve.append(point)
                losses.clear()
        return curve

    @torch.inference_mode()
    def compute_logits(self, rows: Ints) -> Floats:
        """Return the [rows, cast] logits of the dataset's `rows`."""
        logits = np.zeros((len(self._dataset.lines), len(self._dataset.cast)), np.float32)
        for batch in batch_by_length(rows, self._tokens.lengths, _TOKENS_PER_BATCH):
            logits[batch] = self._run_forward(batch).cpu().numpy()
        return logits[rows]

    def save(self, directory: Path) -> None:
        """Write the body and the head over those in `directory`, which `copy_encoder` made."""
        self._body.half().save_pretrained(directory)
        head = {name: tensor.cpu().numpy() for name, tensor in self._head.state_dict().items()}
        LinearProbe(**head).save(directory)

    def save_checkpoint(self, path: Path) -> None:
        """Write the trained weights and the progress, for a later run to resume from."""
        tensors = {name: weight.detach().half().cpu() for name, weight in self._name_weights()}
        save_file(tensors, path, {"identity": self._identity, "lines_seen": str(self._lines_seen)})

    @torch.no_grad()
    def load_checkpoint(self, path: Path) -> None:
        """Resume from `path`, unless it was trained from another encoder or for another cast."""
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
        if metadata["identity"] == self._identity:
            self._lines_seen, tensors = int(metadata["lines_seen"]), load_file(path)
            for name, weight in self._name_weights():
                weight.copy_(tensors[name])
            self._copy_master_weights()

    def _name_weights(self) -> Iterator[tuple[str, Tensor]]:
        names = (name for name, weight in self._body.named_parameters() if weight.requires_grad)
        yield from zip(names, self._master_weights, strict=True)
        yield from self._head.named_parameters("head")

    def _run_forward(self, rows: Ints) -> Tensor:
        token_ids, mask = (tensor.to(self._device) for tensor in self._tokens.create_batch(rows))
        states = self._body(token_ids, attention_mask=mask).last_hidden_state
        return self._head(pool_mean(states.float(), mask))

    def _generate_batch_losses(self) -> Iterator[tuple[Tensor, int]]:
        """Yield the loss and size of shuffled training batches, without end."""
        rng, labels = np.random.default_rng(self._lines_seen), self._dataset.labels
        targets = torch.tensor(labels, device=self._device)
        # As in the n-gram model, class weights and a logit offset each correct half the imbalance.
        counts = np.bincount(labels[self._train_rows], minlength=len(self._dataset.cast))
        sqrt_counts = torch.tensor(counts, device=self._device).clamp(min=0.01).sqrt()
        class_weights, offsets = 1 / sqrt_counts, sqrt_counts.log()
        while True:
            rows, lengths = self._train_rows, self._tokens.lengths
            for batch in create_shuffled_batches(rows, lengths, _TOKENS_PER_BATCH, rng):
                self._lines_seen += len(batch)
                logits = self._run_forward(batch) + offsets
                yield cross_entropy(logits, targets[batch], class_weights), len(batch)

    def _create_optimizer(self) -> torch.optim.Optimizer:
        groups = [
            {"params": self._master_weights, "lr": _BODY_LEARNING_RATE / (1 + self.epochs)},
            {"params": self._head.parameters(), "lr": _HEAD_LEARNING_RATE},
        ]
        optimizer = torch.optim.AdamW(
            groups, betas=(0.9, 0.98), weight_decay=_WEIGHT_DECAY, fused=True
        )
        optimizer.register_step_post_hook(lambda *_: self._copy_master_weights())
        return optimizer

    @torch.no_grad()
    def _copy_master_weights(self) -> None:
        for working, master in zip(self._working_weights, self._master_weights, strict=True):
            working.copy_(master)

    def _compute_validation_loss(self) -> float:
        rows = np.flatnonzero(self._dataset.in_validation & self._dataset.in_cast)
        rows = rows[:: len(rows) // _MAX_VALIDATION_LINES + 1]
        return compute_balanced_loss(self._dataset.labels[rows], softmax(self.compute_logits(rows)))


def _move_gradient(source: Tensor, target: Tensor) -> None:
    assert source.grad is not None
    target.grad, source.grad = source.grad.float(), None

"""Train a show's generator: personas at once, then weights and fake lines within a budget."""

import math
import re
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from ml.common.budget import Budget, Progress, ignore_progress
from ml.common.device import create_autocast, select_device, select_training_dtype
from ml.errors import UserError
from ml.generator.backends.interface import ServerConfig
from ml.generator.cache import get_cache_directory
from ml.generator.checkpoint import Checkpoint
from ml.generator.dataset import TokenDataset, filter_allowed_lines
from ml.generator.fake_lines import (
    MAX_FAKE_LINES,
    generate_fake_lines,
    load_fake_lines,
    save_fake_lines,
)
from ml.generator.generator import Generator
from ml.generator.manifest import GeneratorManifest, normalize_base_name
from ml.generator.persona import Persona, save_personas
from ml.generator.persona_builder import PersonaBuilder
from ml.generator.scoring import (
    MAX_LINE_BYTES,
    Excerpt,
    LineLoss,
    compute_bits_per_byte,
    compute_line_losses,
    compute_nats_per_token,
    encode_excerpts,
    is_scorable,
    split_excerpts,
)
from ml.generator.tokenizer import DialogueTokenizer
from ml.generator.trainer import (
    TrainingConfig,
    TrainingResult,
    copy_trainable_weights,
    train_transformer,
)
from ml.generator.transformer import TransformerConfig
from ml.lines import Line, Split, Turn
from ml.outcome import Outcome
from ml.plan import Plan
from ml.profanity import is_text_allowed
from ml.retrieval.search import Search
from ml.shows.show import Show
lazy from ml.generator.backends.remote import ServerError
lazy from ml.transcripts.text import decode_text

ADAPTER_CONFIG = TrainingConfig(
    batch_size=4, sequence_length=128, learning_rate=1e-3, weight_decay=0.0, max_epochs=3
)
SCRATCH_CONFIG = TrainingConfig(
    batch_size=8, sequence_length=256, learning_rate=4e-3, weight_decay=0.2, max_epochs=12
)
MAX_PRETRAINING_BYTES = 20_000_000

# On a CPU, a larger base would read too few tokens in a night for adapters to learn anything.
_MAX_CPU_ADAPTER_PARAMETERS = {torch.float32: 200e6, torch.bfloat16: 400e6}
_EXTRA_BYTES_PER_PARAMETER = 2  # Activations, adapters and optimizer state.
_SCORING_FRACTION, _MAX_SCORED_EXCERPTS = 0.03, 200
_PRETRAINING_FRACTION = 0.4
_FAKE_LINE_FRACTIONS = {True: 0.2, False: 0.6}  # By whether gradients are trained.
_MAX_CALIBRATION_EXCERPTS, _MAX_BIAS, _BIAS_PRIOR_COUNT = 40, 1.0, 0.5
_SCRATCH_VOCAB_SIZE, _SMALL_SHOW_CHARACTERS, _PARAGRAPH_LENGTH = 4096, 500_000, 600


def create_untuned_generator(
    show: Show, split: Split, directory: Path, previous: Path | None, base: str
) -> Outcome:
    """Save the untrained `base`, the personas and the fake lines of `previous`, in seconds."""
    _split_lines(split)
    _build_personas(show, split.cast, directory)
    Checkpoint.from_base(base).save(directory)
    save_fake_lines(directory, _load_usable_fake_lines(show, split, previous))
    return Outcome()


def train_generator(
    show: Show,
    split: Split,
    directory: Path,
    previous: Path | None,
    plan: Plan,
    budget: Budget,
    progress: Progress = ignore_progress,
) -> Outcome:
    """Train the generator that `plan` names into `directory`, resuming from `previous`."""
    progress("Building the characters' profiles", 0)
    lines, held_out = _split_lines(split)
    personas = _build_personas(show, split.cast, directory)
    prose = _read_prose(plan.pretrain) if plan.pretrain else []
    checkpoint = _load_or_create_checkpoint(
        None if prose else previous, plan.base, [*(line.text for line in lines), *prose], split.cast
    )

    device = select_device(checkpoint.parameter_count, _EXTRA_BYTES_PER_PARAMETER)
    trains_gradients = (
        device.type != "cpu"
        or checkpoint.parameter_count <= _MAX_CPU_ADAPTER_PARAMETERS[select_training_dtype(device)]
    )
    job = _TrainingJob(checkpoint, lines, held_out, progress)
    weight_budget = budget.allocate_fraction(1 - _FAKE_LINE_FRACTIONS[trains_gradients])
    if trains_gradients:
        outcome = job.train_weights(device, prose, weight_budget)
    else:
        outcome = job.calibrate_output_bias(get_cache_directory(show), weight_budget)
    checkpoint.save(directory)

    generator, seed = Generator(show, checkpoint, personas), checkpoint.manifest.tokens_read
    fake_lines = _load_usable_fake_lines(show, split, previous)
    fake_lines += _generate_fake_lines(generator, split, seed + len(fake_lines), budget, progress)
    has_enough_fake_lines = _save_fake_lines(show, split, directory, fake_lines)
    if not trains_gradients:
        outcome.converged = has_enough_fake_lines
    return outcome


def train_for_server(
    show: Show,
    split: Split,
    directory: Path,
    previous: Path | None,
    server: ServerConfig,
    budget: Budget,
    progress: Progress = ignore_progress,
) -> Outcome:
    """Build the personas, and fake lines through `server`. Keep any weights of `previous`."""
    progress("Building the characters' profiles", 0)
    if previous:
        shutil.copytree(previous, directory, dirs_exist_ok=True)
    outcome = Outcome.load(previous) if previous else Outcome()
    generator = Generator(show, server, _build_personas(show, split.cast, directory))
    fake_lines, outcome.notes = _load_usable_fake_lines(show, split, previous), []
    try:
        fake_lines.extend(_generate_fake_lines(generator, split, len(fake_lines), budget, progress))
    except ServerError as error:
        outcome.notes = [f"Writing lines for the quiz stopped early. {error}"]
    outcome.converged = _save_fake_lines(show, split, directory, fake_lines)
    return outcome


def is_resumable(directory: Path, base: str | None) -> bool:
    """Return whether the generator in `directory` was trained from `base`, and still loads."""
    with suppress(UserError):
        if GeneratorManifest.load(directory).base == (base and normalize_base_name(base)):
            Checkpoint.load(directory)
            return True
    return False


@dataclass
class _TrainingJob:
    """Changes `checkpoint` only if its loss on the `held_out` excerpts falls."""

    checkpoint: Checkpoint
    lines: list[Line]
    held_out: list[Excerpt]
    progress: Progress

    def train_weights(self, device: torch.device, prose: list[str], budget: Budget) -> Outcome:
        """Train adapters on a base, or every weight of a from-scratch transformer."""
        checkpoint, tokenizer = self.checkpoint, self.checkpoint.tokenizer
        transformer = checkpoint.create_trainable_transformer(device)
        scoring_budget = budget.allocate_fraction(_SCORING_FRACTION)
        with create_autocast(device):
            encoded = [
                *encode_excerpts(
                    transformer, tokenizer, self.held_out[:_MAX_SCORED_EXCERPTS], scoring_budget
                )
            ]
            before = compute_line_losses(transformer, encoded)
        held_out = self.held_out[: len(encoded)]
        rescoring_seconds = 1.25 * scoring_budget.elapsed_seconds
        budget = type(budget)(budget.remaining_seconds - rescoring_seconds)

        def score_excerpts(excerpts: list[Excerpt]) -> list[LineLoss]:
            with create_autocast(device):
                return compute_line_losses(
                    transformer, encode_excerpts(transformer, tokenizer, excerpts)
                )

        def validate() -> float:
            return compute_nats_per_token(score_excerpts(held_out[: math.ceil(len(held_out) / 4)]))

        config = ADAPTER_CONFIG if checkpoint.manifest.base else SCRATCH_CONFIG
        if prose:
            dataset, report = (
                TokenDataset.from_prose(tokenizer, prose),
                partial(self.progress, "Pretraining"),
            )
            train_transformer(
                transformer,
                dataset,
                config,
                validate,
                budget.allocate_fraction(_PRETRAINING_FRACTION),
                report,
            )
        dataset = TokenDataset.from_dialogue(tokenizer, self.lines)
        report = partial(self.progress, "Training the generator")
        result = train_transformer(
            transformer,
            dataset,
            config,
            validate,
            budget.allocate_fraction(1),
            report,
            checkpoint.manifest.tokens_read,
        )
        checkpoint.manifest.tokens_read += result.token_count
        after = score_excerpts(held_out) if result.token_count else before
        outcome = self._store_best_weights(
            copy_trainable_weights(transformer), before, after, result
        )
        outcome.figures["epochs"] = checkpoint.manifest.tokens_read / len(dataset)
        return outcome

    @torch.no_grad()
    def calibrate_output_bias(self, cache_directory: Path, budget: Budget) -> Outcome:
        """Shift each token's logit towards its frequency in the show. This needs no gradients."""
        checkpoint, tokenizer = self.checkpoint, self.checkpoint.tokenizer
        self.progress("Calibrating the generator", 0)
        transformer = checkpoint.create_inference_transformer(cache_directory)
        held_out = [
            *encode_excerpts(
                transformer,
                tokenizer,
                self.held_out[:_MAX_CALIBRATION_EXCERPTS],
                budget.allocate_fraction(0.35),
            )
        ]
        before = compute_line_losses(transformer, held_out)

        speeches = tokenizer.encode_speeches(line.text for line in self.lines)
        tokens = torch.tensor(
            [token for speech in speeches for token in (*speech, tokenizer.end_id)]
        )
        frequencies = torch.bincount(tokens, minlength=checkpoint.config.vocab_size) / len(tokens)
        # Each run reads other excerpts, and so corrects the sampling error of those before.
        excerpts, predicted = split_excerpts(self.lines), torch.zeros_like(frequencies)
        start = checkpoint.manifest.tokens_read % len(excerpts)
        excerpts = [*excerpts[start:], *excerpts[:start]][:_MAX_CALIBRATION_EXCERPTS]
        for states, _, spans in encode_excerpts(transformer, tokenizer, excerpts, budget):
            self.progress("Calibrating the generator", budget.elapsed_fraction)
            speech_states = torch.cat([states[span] for _, span in spans])
            predicted += transformer.compute_logits(speech_states).softmax(1).sum(0).cpu()
        token_count = round(float(predicted.sum()))
        checkpoint.manifest.tokens_read += token_count
        step = (
            (frequencies * token_count + _BIAS_PRIOR_COUNT) / (predicted + _BIAS_PRIOR_COUNT)
        ).log()
        step *= token_count / checkpoint.manifest.tokens_read
        bias = (transformer.bias.cpu() + step).clip(-_MAX_BIAS, _MAX_BIAS)
        transformer.bias.copy_(bias)
        after = compute_line_losses(transformer, held_out)
        return self._store_best_weights(
            checkpoint.trained | {"bias": bias}, before, after, TrainingResult()
        )

    def _store_best_weights(
        self,
        weights: dict[str, torch.Tensor],
        before: list[LineLoss],
        after: list[LineLoss],
        result: TrainingResult,
    ) -> Outcome:
        """Store `weights` unless they lost to weights that exist, and describe what is stored."""
        is_untrained, has_base = not self.checkpoint.trained, bool(self.checkpoint.manifest.base)
        if compute_bits_per_byte(after) < compute_bits_per_byte(before) or (
            is_untrained and not has_base
        ):
            self.checkpoint.trained = weights
        else:
            after = before
        figures = {
            "bits_per_byte": compute_bits_per_byte(after),
            "perplexity": math.exp(compute_nats_per_token(after)),
        }
        if is_untrained and has_base:
            figures["base_bits_per_byte"] = compute_bits_per_byte(before)
        return Outcome(
            figures=figures,
            resumed_losses={} if is_untrained else {loss.key: loss.bits for loss in before},
            losses={loss.key: loss.bits for loss in after},
            curve=result.curve,
            converged=result.converged,
        )


def _load_usable_fake_lines(show: Show, split: Split, previous: Path | None) -> list[Turn]:
    return _filter_fake_lines(show, split.cast, load_fake_lines(previous)) if previous else []


def _generate_fake_lines(
    generator: Generator, split: Split, seed: int, budget: Budget, progress: Progress
) -> Iterator[Turn]:
    """Yield fake lines for the rest of `budget`. Another `seed` continues other scenes."""
    lines, report = (
        filter_allowed_lines(split.train),
        partial(progress, "Writing lines for the quiz"),
    )
    return generate_fake_lines(
        generator, lines, split.cast, seed, budget.allocate_fraction(1), report
    )


def _save_fake_lines(show: Show, split: Split, directory: Path, fake_lines: list[Turn]) -> bool:
    """Save the usable `fake_lines`, and return whether the show needs no more."""
    usable = _filter_fake_lines(show, split.cast, fake_lines)
    save_fake_lines(directory, usable)
    return len(usable) >= min(MAX_FAKE_LINES, len(split.train) // 20)


def _filter_fake_lines(show: Show, cast: Sequence[str], fake_lines: Sequence[Turn]) -> list[Turn]:
    """Return the newest `fake_lines` by `cast`, under its names, that copy no line of `show`."""
    search = Search(show)
    usable = dict.fromkeys(
        Turn(name, turn.text)
        for turn in fake_lines
        if (name := show.match_name(turn.speaker or "", cast))
        and not search.find_copied_lines(turn.text)
    )
    return list(usable)[-MAX_FAKE_LINES:]


def _split_lines(split: Split) -> tuple[list[Line], list[Excerpt]]:
    """Return the training lines and the validation excerpts, taken from them if there are none."""
    lines = filter_allowed_lines(split.train)
    labelled_indices = [index for index, line in enumerate(lines) if is_scorable(line)]
    if len(labelled_indices) < 2:
        raise UserError(
            f"The generator needs at least 2 lines with a speaker and up to {MAX_LINE_BYTES:,} "
            f"bytes, got {len(labelled_indices)}. Import more of the show."
        )
    if held_out := split_excerpts(filter_allowed_lines(split.validation)):
        return lines, held_out
    boundary = labelled_indices[len(labelled_indices) * 9 // 10]
    return lines[:boundary], split_excerpts(lines[boundary:])


def _build_personas(show: Show, cast: Sequence[str], directory: Path) -> dict[str, Persona]:
    builder = PersonaBuilder(show.lines())
    personas = {name: builder.build_persona(name) for name in map(show.resolve_name, cast)}
    save_personas(directory, personas)
    return personas


def _load_or_create_checkpoint(
    previous: Path | None, base: str | None, texts: Sequence[str], cast: Sequence[str]
) -> Checkpoint:
    """Resume `previous`, open `base`, or size a new transformer to the amount of text."""
    if previous and is_resumable(previous, base):
        return Checkpoint.load(previous)
    if base:
        return Checkpoint.from_base(base)
    tokenizer = DialogueTokenizer.train(texts, cast, _SCRATCH_VOCAB_SIZE)
    hidden_size, num_layers = (
        (128, 3) if sum(map(len, texts)) < _SMALL_SHOW_CHARACTERS else (256, 4)
    )
    config = TransformerConfig(
        vocab_size=tokenizer.vocab_size,
        hidden_size=hidden_size,
        intermediate_size=hidden_size * 5 // 2,
        num_layers=num_layers,
        num_heads=4,
        num_kv_heads=2,
        head_dim=hidden_size // 4,
        dropout=0.1,
    )
    return Checkpoint.from_scratch(config, tokenizer)


def _read_prose(path: Path) -> list[str]:
    """Return the allowed paragraphs in the first `MAX_PRETRAINING_BYTES` of a plain-text file."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_PRETRAINING_BYTES)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Give a plain-text file.") from None
    blocks = re.split(r"\n\s*\n", decode_text(content))
    paragraphs = [
        p
        for block in blocks
        for p in textwrap.wrap(block, _PARAGRAPH_LENGTH)
        if is_text_allowed(p, allow_swearing=True)
    ]
    if not paragraphs:
        raise UserError(f"{path} has no text to pretrain on. Give a plain-text file.")
    return paragraphs

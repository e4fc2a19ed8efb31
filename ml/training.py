"""Train a show's models, and publish each one as soon as it passes validation."""

import math
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, pstdev

from ml.classifier import training as classifier_training
from ml.classifier.predictions import OutOfFoldPredictions, compare_on_shared_cast
from ml.common.budget import Budget, Progress, ignore_progress
from ml.common.device import call_with_cpu_fallback, trim_heap
from ml.common.hub import RERANKER, ModelUnavailableError, fetch_model
from ml.generator.backends.interface import select_training_server
from ml.lines import Split
from ml.outcome import Outcome
from ml.plan import Plan
from ml.retrieval.index import LineIndex
from ml.shows.library import Library
from ml.shows.show import Show
from ml.shows.splits import get_or_assign_split
from ml.shows.versions import DamagedVersionError, Part, TrainingRun
lazy from ml.generator import training as generator_training
lazy from ml.moderation import EMBEDDING_MODEL
lazy from ml.retrieval.encoders import find_embedder

# Fractions of the remaining time. A stage that finishes sooner leaves its time to the next.
_CLASSIFIER_BUDGET_FRACTION, _EMBEDDING_BUDGET_FRACTION = 0.75, 0.35
# A larger relative increase of the classifier's loss indicates wrong labels, and stops the run.
_MAX_LOSS_INCREASE = 0.05
_MODEL_NAMES: dict[Part, str] = {"speaker": "classifier", "voice": "generator"}


def train(show: Show, plan: Plan, progress: Progress = ignore_progress) -> TrainingRun:
    """Train the models of `show` as `plan` specifies, and return the record of the run.

    A model is refused if its held-out loss is above the live model's: for a classifier, by more
    than `compute_loss_tolerance`.
    """
    with Library.from_show(show).acquire_training_lock():
        return _TrainingPipeline(show, plan, progress).run()


def compute_loss_increase(old: Outcome, new: Outcome) -> float:
    """Return the relative increase in mean loss on the validation lines of both; 0 if none."""
    shared_keys = old.losses.keys() & new.losses.keys()
    old_loss = fmean(old.losses[key] for key in shared_keys) if shared_keys else 0.0
    return fmean(new.losses[key] for key in shared_keys) / old_loss - 1 if old_loss else 0.0


def compute_loss_tolerance(old: Outcome, new: Outcome) -> float:
    """Return two standard errors of `compute_loss_increase`, up to `_MAX_LOSS_INCREASE`.

    A classifier with more lines or an encoder is usually better, which few validation lines hide.
    """
    shared_keys = old.losses.keys() & new.losses.keys()
    if not (old_total := sum(old.losses[key] for key in shared_keys)):
        return 0.0
    deviation = pstdev(new.losses[key] - old.losses[key] for key in shared_keys)
    return min(_MAX_LOSS_INCREASE, 2 * deviation * math.sqrt(len(shared_keys)) / old_total)


class _SuspectLabelsError(Exception):
    """The classifier's loss rose by more than `_MAX_LOSS_INCREASE`."""


class _TrainingPipeline:
    """The state of one training run."""

    def __init__(self, show: Show, plan: Plan, progress: Progress) -> None:
        self.show, self.plan, self.progress = show, plan, progress
        self.server = select_training_server(plan)
        self.record = TrainingRun(
            revision=show.revision,
            minutes=plan.minutes,
            settled=plan.only is None,
            base=plan.base,
            encoder=plan.encoder,
            uses_server=bool(self.server),
        )
        self.live_directories: dict[Part, Path] = {}
        self.live_cast: list[str] = []
        self.live_from_scratch = False
        self._load_live_version()

    def run(self) -> TrainingRun:
        """Run every stage, and save and return the record."""
        try:
            self._run_stages()
        except _SuspectLabelsError:
            self.record.notes.append(
                "Nothing else was trained. Check that the speakers are right in what "
                "was last imported; `train --force` publishes the models anyway."
            )
            self.record.settled = False
        self.show.versions.save_run(self.record)
        return self.record

    def _run_stages(self) -> None:
        plan, budget = self.plan, Budget(self.plan.minutes * 60)
        self.progress("Reading the show", 0)
        split = get_or_assign_split(self.show)
        if set(split.cast) == set(self.live_cast):
            split = split._replace(cast=self.live_cast)  # Resuming needs the same class order.
        if "speaker" not in self.live_directories or split.cast != self.live_cast:
            self._train_initial_classifier(split)
        index = LineIndex(self.show, check_integrity=True)  # So that no query need build it.

        remaining_seconds = budget.remaining_seconds  # Downloads do not count against the budget.
        include_generator = plan.only != "classifier" and self._fetch_generator_models()
        budget = Budget(remaining_seconds)
        if include_generator and self.server:
            if not plan.minutes or "voice" not in self.live_directories:
                self._train_generator(split, Budget(0))
        elif include_generator and plan.base and self._needs_initial_generator(plan.base):
            self._train_initial_generator(split, plan.base)
        if plan.minutes and include_generator:
            fraction = 0.8 if plan.only else _EMBEDDING_BUDGET_FRACTION
            self._embed_lines(index, budget.allocate_fraction(fraction))
        if plan.minutes and plan.only != "generator":
            fraction = _CLASSIFIER_BUDGET_FRACTION if include_generator else 1
            self._run_stage(self._train_classifier, split, budget.allocate_fraction(fraction))
        if plan.minutes and include_generator:
            self._run_stage(self._train_generator, split, budget)

    @staticmethod
    def _run_stage(stage: Callable[[Split, Budget], None], split: Split, budget: Budget) -> None:
        """Run `stage` with the rest of `budget`, and repeat it on the CPU after a GPU error."""
        trim_heap()
        call_with_cpu_fallback(lambda: stage(split, budget.allocate_fraction(1)))

    def _load_live_version(self) -> None:
        """Read the cast and the intact parts of the live version, if there is one."""
        try:
            version = self.show.versions.find_live_version()
        except DamagedVersionError:
            return
        if version:
            intact_parts = filter(version.is_intact, version.parts)
            self.live_directories = {part: version.directory / part for part in intact_parts}
            self.live_cast, self.live_from_scratch = version.cast, version.from_scratch

    def _fetch_generator_models(self) -> bool:
        """Download the base and the encoders, and return whether the generator can be trained."""
        try:
            if self.plan.base and not self.server:
                fetch_model(self.plan.base, progress=self.progress)
        except ModelUnavailableError as error:
            if self.plan.only == "generator":
                raise
            self.record.notes.append(str(error))
            self.record.settled = False
            return False
        encoders = (self.plan.encoder, EMBEDDING_MODEL, RERANKER) if self.plan.base else ()
        errors = []
        for name in dict.fromkeys(encoders):  # A wrong encoder name must not disable moderation.
            try:
                fetch_model(name, progress=self.progress)
            except ModelUnavailableError as error:
                errors.append(error)
        if errors:
            self.record.notes.append(
                f"{errors[0]} Replies may be retrieved and filtered by words alone."
            )
        return True

    def _needs_initial_generator(self, base: str) -> bool:
        """Return whether there is no generator, or one whose base is no longer `base`."""
        directory = self.live_directories.get("voice")
        if directory is None:
            return True
        if self.live_from_scratch and not self.plan.minutes:
            return False
        return not generator_training.is_resumable(directory, base)

    def _embed_lines(self, index: LineIndex, budget: Budget) -> None:
        """Add the embeddings that `index` lacks, if the encoder is downloaded."""
        if embedder := find_embedder(self.plan.encoder):
            report = partial(self.progress, "Embedding new lines")
            if not index.update_embeddings(self.plan.encoder, embedder.embed_texts, budget, report):
                self.record.notes.append("Some lines are not embedded yet. The next run goes on.")
                self.record.settled = False

    def _train_initial_classifier(self, split: Split) -> None:
        """Fit and publish the n-gram classifier, for a first run or a changed cast."""
        self.progress("Fitting the n-gram classifier", 0)
        with self.show.versions.stage_version() as draft:
            directory = _create_part_directory(draft, "speaker")
            classifier_training.train_ngram_classifier(split, directory).save(directory)
            if "speaker" in self.live_directories and not self.plan.force:
                self._validate_cast_change(OutOfFoldPredictions.load(directory), split)
            self._publish_draft(draft, split)

    def _validate_cast_change(self, predictions: OutOfFoldPredictions, split: Split) -> None:
        """Raise if `predictions` are significantly worse than the live ones on the shared cast."""
        if removed := [name for name in self.live_cast if name not in split.cast]:
            # Fewer classes alone raise the loss on the remaining ones, so keep the removed classes.
            extended_split = split._replace(cast=[*split.cast, *removed])
            predictions = classifier_training.predict_out_of_fold(extended_split)
        # The new version has no encoder yet, so the live one is compared without its own.
        increase, standard_error = compare_on_shared_cast(
            OutOfFoldPredictions.load_without_encoder(self.live_directories["speaker"]),
            predictions,
            (line.key for line in split.train),
        )
        if increase > _MAX_LOSS_INCREASE + 2 * standard_error:
            self._record_refusal("speaker", increase)
            raise _SuspectLabelsError

    def _train_initial_generator(self, split: Split, base: str) -> None:
        """Publish a generator that uses `base` without fine-tuning."""
        self.progress("Building the characters' profiles", 0)
        with self.show.versions.stage_version() as draft:
            directory = _create_part_directory(draft, "voice")
            previous = self.live_directories.get("voice")
            outcome = generator_training.create_untuned_generator(
                self.show, split, directory, previous, base
            )
            outcome.save(directory)
            self._publish_draft(draft, split)

    def _train_classifier(self, split: Split, budget: Budget) -> None:
        """Train the full classifier, and publish it if it is no worse than the live one."""
        plan, previous_directory = self.plan, self.live_directories["speaker"]
        with self.show.versions.stage_version() as draft:
            directory = _create_part_directory(draft, "speaker")
            outcome = classifier_training.train_full_classifier(
                split, directory, previous_directory, budget, plan.encoder, self.progress
            )
            increase = self._publish_if_no_worse("speaker", draft, split, outcome, plan.force)
            if increase <= _MAX_LOSS_INCREASE:
                return
            # Too little time for the encoder also raises the loss, but not that of the n-grams.
            old, new = map(
                OutOfFoldPredictions.load_without_encoder, (previous_directory, directory)
            )
        change = compare_on_shared_cast(old, new, (line.key for line in split.train))
        if change.increase > _MAX_LOSS_INCREASE:
            raise _SuspectLabelsError

    def _train_generator(self, split: Split, budget: Budget) -> None:
        """Train the generator, and publish it if it is no worse than the live one."""
        plan = self.plan
        with self.show.versions.stage_version() as draft:
            directory = _create_part_directory(draft, "voice")
            arguments = self.show, split, directory, self.live_directories.get("voice")
            outcome = (
                generator_training.train_for_server(*arguments, self.server, budget, self.progress)
                if self.server
                else generator_training.train_generator(*arguments, plan, budget, self.progress)
            )
            # A pretrained generator always has the lower loss, so this switch is not compared.
            switches_to_scratch = plan.base is None and not self.live_from_scratch
            force = plan.force or switches_to_scratch
            self._publish_if_no_worse("voice", draft, split, outcome, force)

    def _publish_if_no_worse(
        self, part: Part, draft: Path, split: Split, outcome: Outcome, force: bool
    ) -> float:
        """Publish `draft` if `force` or the loss of `part` did not rise. Return the increase."""
        increase = tolerance = 0.0
        if part in self.live_directories and not force:
            live_outcome = Outcome.load(self.live_directories[part])
            # The stored losses may come from another device, whose precision shifts all of them.
            live_outcome.losses = outcome.resumed_losses or live_outcome.losses
            increase = compute_loss_increase(live_outcome, outcome)
            tolerance = compute_loss_tolerance(live_outcome, outcome) if part == "speaker" else 0
        self.record.notes += outcome.notes
        if increase > tolerance:
            self._record_refusal(part, increase)
            return increase
        outcome.save(draft / part)
        self._publish_draft(draft, split)
        self.record.settled &= outcome.converged
        gain = ""
        if increase < 0:
            gain = f", with {_format_change(-increase)} less loss on held-out lines"
        self.record.notes.append(f"The new {_MODEL_NAMES[part]} is live{gain}.")
        return increase

    def _record_refusal(self, part: Part, increase: float) -> None:
        self.record.notes.append(
            f"The new {_MODEL_NAMES[part]} was refused: it has {_format_change(increase)} more "
            "loss than the live one on the same held-out lines."
        )

    def _publish_draft(self, draft: Path, split: Split) -> None:
        """Copy the live version's other parts into `draft`, and make it the live version."""
        has_new_generator = (draft / "voice").exists() and not self.server
        for part, directory in self.live_directories.items():
            if not (draft / part).exists():
                shutil.copytree(directory, draft / part)
        from_scratch = self.plan.base is None if has_new_generator else self.live_from_scratch
        self.show.versions.publish(draft, split.cast, from_scratch)
        self._load_live_version()


def _format_change(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction >= 0.001 else "slightly"


def _create_part_directory(draft: Path, part: Part) -> Path:
    (draft / part).mkdir()
    return draft / part

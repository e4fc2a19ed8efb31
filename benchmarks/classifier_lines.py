"""Single-line classification accuracy on the episode split.

    python -m benchmarks.classifier_lines CORPORA SHOW MODEL_DIRECTORY [MINUTES ...]

Each MINUTES is one run, which resumes the one before it. MODEL_DIRECTORY gets the last run's model.
Test lines are predicted by models trained on the training episodes alone.
"""

import resource
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.corpora import CAST_SIZES, load_corpus, split_by_episode
from benchmarks.measure import print_table
from ml.classifier import metrics
from ml.classifier.training import train_full_classifier, train_ngram_classifier
from ml.common.budget import Budget
from ml.common.hub import DEFAULT_ENCODER
from ml.evaluation.metrics import TestPredictions
from ml.lines import Split, split_words

HEADER = ["Model", "Training", "Balanced", "Balanced, 3 to 8 words", "Calibration error"]


def format_result_row(name: str, seconds: float, predictions: TestPredictions) -> Sequence[str]:
    labels, probabilities = predictions.labels, predictions.probabilities
    is_short = np.array([len(split_words(line.text)) <= 8 for line in predictions.lines])
    errors = (
        metrics.compute_calibration_error(labels, probabilities, balanced=balanced)
        for balanced in (True, False)
    )
    return [
        name,
        f"{seconds:.0f} s",
        f"{metrics.compute_balanced_accuracy(labels, probabilities):.1%}",
        f"{metrics.compute_balanced_accuracy(labels[is_short], probabilities[is_short]):.1%}",
        "{:.3f} ({:.3f} unweighted)".format(*errors),
    ]


def measure_runs(split: Split, directory: Path, minutes: Sequence[str]) -> Iterator[Sequence[str]]:
    """Train in subdirectories of `directory`, which are numbered by run, and yield their rows."""
    for number, run_minutes in enumerate(["0", *minutes]):
        (output_directory := directory / str(number)).mkdir()
        budget = Budget(float(run_minutes) * 60)
        if number:
            previous_directory = directory / str(number - 1)
            train_full_classifier(
                split, output_directory, previous_directory, budget, DEFAULT_ENCODER
            )
        else:
            train_ngram_classifier(split, output_directory)
        name, seconds = f"Run {number}" if number else "N-grams", budget.elapsed_seconds
        yield format_result_row(name, seconds, TestPredictions.load(output_directory, split.test))


def main(corpora: Path, show: str, model_directory: Path, *minutes: str) -> None:
    split = split_by_episode(load_corpus(corpora, show), CAST_SIZES[show])
    minutes = minutes or ("10",)
    model_directory.mkdir()
    with TemporaryDirectory() as temporary_directory:
        runs_directory = Path(temporary_directory)
        print_table(HEADER, measure_runs(split, runs_directory, minutes))
        shutil.copytree(runs_directory / str(len(minutes)), model_directory, dirs_exist_ok=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), *sys.argv[4:])

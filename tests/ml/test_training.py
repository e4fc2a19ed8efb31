"""The order in which a training run publishes models, and the checks before each publication."""

import json
import random

import pytest

from ml import training
from ml.outcome import Outcome
from ml.plan import Plan
from tests.step_budget import StepBudget


def get_live_version(whosaidit, show):
    return next(r["version"] for r in whosaidit("models", show, "--json").records if r["live"])


def import_lines(whosaidit, path, lines):
    path.write_text("\n".join(map(json.dumps, lines)))
    assert whosaidit("import", "copy", path).code == 0


@pytest.mark.parametrize("shuffle", [False, True])
def test_cast_change_is_compared_on_shared_cast(whosaidit, demo_library, tmp_path, shuffle):
    lines, path = whosaidit("export", "demo").records, tmp_path / "lines.jsonl"
    import_lines(whosaidit, path, [line for line in lines if line["speaker"] != "Rex"])
    train = ("train", "copy", "--only", "classifier", "--minutes", 0)
    whosaidit(*train)
    if shuffle:
        speakers = random.Random(0).sample([line["speaker"] for line in lines], len(lines))
        lines = [line | {"speaker": name} for line, name in zip(lines, speakers, strict=True)]
    import_lines(whosaidit, path, lines)
    assert ("classifier was refused" in whosaidit(*train).out) == shuffle
    assert get_live_version(whosaidit, "copy") == (1 if shuffle else 2)
    assert "Rex" in whosaidit(*train, "--force").out
    assert get_live_version(whosaidit, "copy") == 2


def test_classifier_is_live_before_download_and_before_generator_trains(
    whosaidit, demo_library, demo_base, tmp_path, monkeypatch
):
    import_lines(whosaidit, tmp_path / "lines.jsonl", whosaidit("export", "demo").records)
    live_versions = []

    def record_live_version(*args, **options):
        version = show.versions.get_live_version()
        live_versions.append((version.number, version.parts))

    def record_and_interrupt(*args, **options):
        record_live_version()
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "fetch_model", record_live_version)
    monkeypatch.setattr(training.generator_training, "train_generator", record_and_interrupt)
    with demo_library.open("copy") as show, pytest.raises(KeyboardInterrupt):
        training.train(show, Plan(0.001, base=demo_base))
    *at_downloads, at_generator_training = live_versions
    assert at_downloads
    assert all(version == (1, ["speaker"]) for version in at_downloads)
    assert at_generator_training == (3, ["speaker", "voice"])


@pytest.mark.parametrize(("noise", "is_tolerated"), [(0.0, False), (0.3, True)])
def test_loss_increase_is_tolerated_only_within_noise(noise, is_tolerated):
    old = Outcome(losses=dict.fromkeys(range(100), 2.0))
    new = Outcome(losses={key: 2.02 + noise * (-1) ** key for key in old.losses})
    increase = training.compute_loss_increase(old, new)
    assert increase == pytest.approx(0.01)
    assert (increase <= training.compute_loss_tolerance(old, new)) == is_tolerated


@pytest.mark.parametrize("shuffle", [False, True])
def test_refused_classifier_blames_labels_only_if_ngram_loss_rose(
    whosaidit, demo_library, tmp_path, monkeypatch, shuffle
):
    lines, path = whosaidit("export", "demo").records, tmp_path / "lines.jsonl"
    import_lines(whosaidit, path, lines)
    whosaidit("train", "copy", "--only", "classifier", "--minutes", 0)
    if shuffle:
        speakers = random.Random(0).sample([line["speaker"] for line in lines], len(lines))
        shuffled = [line | {"speaker": name} for line, name in zip(lines, speakers, strict=True)]
        import_lines(whosaidit, path, shuffled)
    monkeypatch.setattr(training, "compute_loss_increase", lambda old, new: 0.5)  # A lost encoder.
    output = whosaidit("train", "copy", "--only", "classifier", "--minutes", 0.001).out
    assert "classifier was refused" in output
    assert ("Check that the speakers" in output) == shuffle


def test_resumed_generator_is_not_compared_with_losses_from_another_device(
    demo_library, demo_base, monkeypatch
):
    plan, save_outcome = Plan(0.02, only="generator", base=demo_base), Outcome.save

    def save_lower_losses(outcome, directory):
        outcome.losses = {key: loss / 2 for key, loss in outcome.losses.items()}
        save_outcome(outcome, directory)

    monkeypatch.setattr(Outcome, "save", save_lower_losses)
    monkeypatch.setattr(training, "Budget", lambda seconds: StepBudget(20))
    with demo_library.open("demo") as show:
        notes = [training.train(show, plan).notes[-1] for _ in range(2)]
    assert notes[1].startswith("The new generator is live")

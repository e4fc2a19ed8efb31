"""Publishing, refusing, rolling back and retraining."""

import json
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.resources import files

import pytest

from ml import retraining
from ml.common.budget import Budget
from ml.models import Models
from ml.plan import Plan
from ml.retrieval.encoders import find_embedder
from ml.retrieval.index import INDEX_FILE, LineIndex
from ml.retrieval.search import Search
from ml.shows.versions import KEPT_VERSIONS, TrainingRun
from tests.tiny_encoder import write_tiny_encoder


def get_live_version(whosaidit, show="demo"):
    return next(r["version"] for r in whosaidit("models", show, "--json").records if r["live"])


def test_missing_base_disables_only_generation(whosaidit):
    whosaidit("import", "demo", files("data") / "demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WHOSAIDIT_BASE", "nobody/nothing")
        assert "could not be downloaded" in whosaidit("train", "demo", "--minutes", 0).out
    assert (
        whosaidit("who", "demo", "Darling, how divine", "--json").records[0]["speaker"] == "Octavia"
    )
    assert whosaidit("quiz", "demo", "--rounds", 1, stdin="1\n").code == 0
    assert "--from-scratch" in whosaidit("say", "demo", "Rex").err


def test_models_reload_after_publish_and_rollback(whosaidit, demo_library):
    with demo_library.open("demo") as show:
        models = Models(show)
        assert len(models.who("Fog").probabilities) == 6
        whosaidit("cast", "demo", "--only", "Rex,Bram")
        whosaidit("train", "demo", "--minutes", 0)
        assert set(models.who("Fog").probabilities) == {"Rex", "Bram"}
        whosaidit("models", "demo", "--rollback")
        assert len(models.who("Fog").probabilities) == 6


def test_old_versions_are_pruned(whosaidit, demo_library):
    for _ in range(KEPT_VERSIONS):
        whosaidit("train", "demo", "--only", "classifier", "--minutes", 0.001)
    versions = [record["version"] for record in whosaidit("models", "demo", "--json").records]
    assert versions == [3, 4, 5, 6, 7]


def test_retrain_imports_inbox_and_rejects_shuffled_labels(whosaidit, demo_library):
    lines = whosaidit("export", "demo").records
    source = demo_library.inbox / "New Show" / "lines.jsonl"
    source.parent.mkdir(parents=True)
    source.write_text("\n".join(map(json.dumps, lines)))
    assert "is live" in whosaidit("retrain", "new-show", "--minutes", 0.01).out
    before = get_live_version(whosaidit, "new-show")

    speakers = random.Random(0).sample([line["speaker"] for line in lines], len(lines))
    shuffled = (line | {"speaker": name} for line, name in zip(lines, speakers, strict=True))
    source.write_text("\n".join(map(json.dumps, shuffled)))
    whosaidit("retrain", "new-show", "--minutes", 0.01)
    assert get_live_version(whosaidit, "new-show") == before
    assert "classifier was refused" in whosaidit("models", "new-show").out
    assert "was refused" in whosaidit("retrain", "new-show", "--minutes", 0.01).out


def test_retrain_skips_converged_show_until_it_changes(whosaidit, demo_library, monkeypatch):
    monkeypatch.setenv("WHOSAIDIT_ENCODER", Plan.encoder)  # As the fixture was trained.

    def run_retrain():
        return whosaidit("retrain", "--minutes", 0).out

    assert "Nothing has changed" in run_retrain()
    whosaidit("cast", "demo", "--only", "Rex,Bram")
    assert "Nothing has changed" not in run_retrain()
    assert get_live_version(whosaidit) == 3


def test_training_lock_excludes_other_processes(demo_library):
    with demo_library.acquire_training_lock():
        other = subprocess.run([sys.executable, "-m", "bot", "retrain"], capture_output=True)
    assert b"Another job is training" in other.stderr


def test_retrain_replaces_damaged_model(whosaidit, demo_library):
    with demo_library.open("demo") as show:
        shutil.rmtree(show.versions.get_live_version().classifier_directory)
    assert "damaged" in whosaidit("who", "demo", "Fog").err
    whosaidit("retrain", "--minutes", 0)
    assert whosaidit("who", "demo", "Fog").code == 0


def test_manifest_field_of_wrong_type_is_reported_as_damage(whosaidit, demo_library):
    with demo_library.open("demo") as show:
        path = show.versions.get_live_version().directory / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"digests": 1}))
    assert "damaged" in whosaidit("who", "demo", "Fog").err


def test_too_little_data_imports_but_does_not_train(whosaidit, demo_library, tmp_path):
    (tmp_path / "a.txt").write_text("Mira: Hello.\nZoe: Goodbye.")
    assert whosaidit("import", "tiny", "a.txt").code == 0
    assert "too little to learn from" in whosaidit("train", "tiny").err


@pytest.fixture
def trained_plans(monkeypatch):
    """The plans that `retrain` passes to `train`, which is replaced by a recorder."""
    plans = []

    def record_plan(show, plan, progress):
        plans.append(plan)
        return TrainingRun(revision=show.revision, minutes=plan.minutes, notes=["Trained."])

    monkeypatch.setattr(retraining, "train", record_plan)
    return plans


@pytest.mark.parametrize("field", ["base", "encoder"])
def test_retrain_runs_after_pretrained_model_changes(demo_library, demo_base, trained_plans, field):
    plan = Plan(minutes=0, base=demo_base)
    list(retraining.retrain(demo_library, plan))
    assert trained_plans == []
    changed_plan = replace(plan, **{field: "other/model"})
    list(retraining.retrain(demo_library, changed_plan))
    assert trained_plans == [changed_plan]


@pytest.mark.parametrize("damage", ["deleted", "corrupt"])
def test_converged_show_is_trained_after_index_is_rebuilt(
    demo_library, demo_base, trained_plans, tmp_path, damage
):
    encoder = write_tiny_encoder(tmp_path / "encoder", ["Fog, darling."])
    plan = Plan(minutes=1, base=demo_base, encoder=encoder)
    with demo_library.open("demo") as show:
        index, embed_texts = LineIndex(show), find_embedder(encoder).embed_texts
        index.update_embeddings(encoder, embed_texts, Budget(float("inf")), lambda fraction: None)
        index.db.close()
        run = show.versions.load_latest_run()
        run.minutes, run.encoder = plan.minutes, encoder
        show.versions.save_run(run)
    list(retraining.retrain(demo_library, plan))
    assert trained_plans == []
    for path in show.directory.glob(f"{INDEX_FILE}*"):
        path.unlink()
    if damage == "corrupt":
        (show.directory / INDEX_FILE).write_bytes(b"\xff" * 4096)
    list(retraining.retrain(demo_library, plan))
    assert trained_plans == [plan]


def create_inbox_show(library, name):
    path = library.inbox / name / "pilot.txt"
    path.parent.mkdir(parents=True)
    path.write_text("Mira: Hello.\nZoe: Goodbye.\n")
    return path


def test_retrain_names_and_skips_show_with_corrupt_page(library, trained_plans):
    for name in ("broken", "healthy"):
        create_inbox_show(library, name)
    list(retraining.retrain(library, Plan()))
    with library.open("broken") as show:
        (page,) = show.db.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'files'")
        (page_size,) = show.db.execute("PRAGMA page_size")
    with (show.directory / "lines.db").open("r+b") as file:
        file.seek((page[0] - 1) * page_size[0])
        file.write(b"\xff" * page_size[0])
    messages = dict(retraining.retrain(library, Plan()))
    assert "Restore it from a backup" in messages["broken"]
    assert messages["healthy"] == "Trained."


def test_removed_inbox_show_stays_removed_until_imported(whosaidit, library, trained_plans):
    path = create_inbox_show(library, "New Show")
    whosaidit("retrain")
    assert "is kept" in whosaidit("remove", "new-show", "--yes").out
    whosaidit("retrain")
    assert (library.list_names(), path.exists()) == ([], True)

    whosaidit("import", "new-show", path.parent)
    assert library.list_inbox() == [path.parent]
    whosaidit("import", "new-show", path.parent, "--remove")
    whosaidit("retrain")
    assert whosaidit("export", "new-show").records == []

    whosaidit("remove", "new-show", "--yes")
    shutil.rmtree(path.parent)
    whosaidit("retrain")
    create_inbox_show(library, "new-show")
    whosaidit("retrain")
    assert library.list_names() == ["new-show"]


def test_commands_leave_no_indexing_to_the_next_query(whosaidit, demo_library, tmp_path):
    text = "Nobody polishes my purple trombone."
    (tmp_path / "new.txt").write_text(f"Rex: {text}\nBram: Quite so.\n")
    whosaidit("pack", "demo")
    whosaidit("backup", "backup.zip")
    for command, expected_speaker in (
        (("import", "demo", "new.txt"), "Rex"),
        (("cast", "demo", "--alias", "Rex=Zebedee"), "Zebedee"),
        (("unpack", "demo.zip", "--replace"), None),
        (("import", "demo", "new.txt"), "Rex"),
        (("restore", "backup.zip", "--replace"), None),
    ):
        assert whosaidit(*command).code == 0
        with demo_library.open("demo") as show, pytest.MonkeyPatch.context() as patch:
            patch.setattr(LineIndex, "update_words", lambda self: None)
            search = Search(show)
            assert search.revision == show.revision
            quote = search.find_quote(text)
            assert (quote and quote.line.speaker) == expected_speaker

"""The documented behaviour of the commands."""

import json
import subprocess
import sys

import pytest

from ml.generator.generator import FALLBACK_REPLY


def write_records(path, records):
    path.write_text("\n".join(map(json.dumps, records)))
    return path


def test_who_file_preserves_order(whosaidit, demo_library, tmp_path):
    texts = ["Could do. You'd come out a bungalow.", "Darlings, how simply divine", "?"]
    file = write_records(tmp_path / "f.jsonl", [{"text": text} for text in texts])
    real, novel, _ = records = whosaidit("who", "demo", "--file", file, "--json").records
    assert [record["text"] for record in records] == texts
    assert real["quote"]["speaker"] == "Bram"
    assert (novel["speaker"], novel["quote"]) == ("Octavia", None)
    assert sum(novel["probabilities"].values()) == pytest.approx(1)


def test_label_infers_only_missing_speakers(whosaidit, demo_library, tmp_path):
    lines = whosaidit("export", "demo").records[:6]
    input_lines = [line | {"speaker": None} if n == 2 else line for n, line in enumerate(lines)]
    labelled = whosaidit("label", "demo", write_records(tmp_path / "f.jsonl", input_lines)).records
    assert [line["speaker"] for line in labelled] == [line["speaker"] for line in lines]
    assert [n for n, line in enumerate(labelled) if line.get("inferred")] == [2]
    assert 0 < labelled[2]["confidence"] < 1


def test_say_and_scene_print_generated_lines(whosaidit, demo_library, tmp_path):
    requests = [{"character": name, "from": "Tizzy", "to": "Hello"} for name in ("REX", "bram")]
    file = write_records(tmp_path / "f.jsonl", requests)
    for command in (
        ("say", "demo", "--file", file),
        ("scene", "demo", "rex", "bram", "--lines", 2),
    ):
        records = whosaidit(*command, "--seed", 0, "--json").records
        assert [record["character"] for record in records] == ["Rex", "Bram"]
        assert all(record["text"] not in ("", FALLBACK_REPLY) for record in records)


def test_quiz_answers_are_counted_on_leaderboard(whosaidit, demo_library):
    played = whosaidit("quiz", "demo", "--rounds", 3, "--player", "Sam", stdin="1\n9\n2\n3\n")
    # Over this many shuffled questions, always choosing option 1 is right at least once.
    replays = [
        whosaidit("quiz", "demo", "--rounds", 20, "--player", "SAM", stdin="1\n" * 19)
        for _ in range(3)
    ]
    (entry,) = whosaidit("leaderboard", "demo", "--json").records
    assert "Rows: who said it" in played.out
    assert (entry["player"], entry["answered"]) == ("Sam", 60)
    assert 0 < entry["correct"] == sum(run.out.count("Right!") for run in (played, *replays)) < 60


def test_demo_runs_until_end_of_input(whosaidit, demo_base, monkeypatch):
    monkeypatch.setenv("WHOSAIDIT_BASE", demo_base)
    result = whosaidit("demo", "--minutes", 0)
    assert result.code == 0
    assert all(part in result.out for part in ("Bram said that", "Ludmila:", "Round 1 of 3"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("who nothing hello", "no show called nothing"),
        ("who demo", "either a line in quotes or --file"),
        ("who demo --file missing.jsonl", "missing.jsonl"),
        ("say demo Nobody", "Choose from: "),
        ("train demo --minutes -1", "--minutes must be"),
        ("train demo --only both", "--help"),
        ("quiz demo --rounds 0", "equal to 1. Add --help"),
        ("models demo --use 9", "no version 9"),
    ],
)
def test_user_error_prints_one_line(whosaidit, demo_library, command, cause):
    result = whosaidit(*command.split())
    assert result.code
    assert not result.out
    assert cause in result.err
    assert result.err.count("\n") == 1


@pytest.mark.parametrize(
    "command", ["--help", "export demo", "leaderboard demo", "doctor", "who demo soup"]
)
def test_commands_without_networks_do_not_import_torch(demo_library, monkeypatch, command):
    if command == "doctor":
        monkeypatch.setenv("WHOSAIDIT_DEVICE", "cpu")  # Otherwise it probes for a GPU.
    arguments = [sys.executable, "-X", "importtime", "-m", "bot", *command.split()]
    imported = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert " typer\n" in imported
    assert " torch" not in imported


def test_control_characters_are_not_printed(whosaidit, demo_library):
    output = whosaidit("who", "demo", "Soup \x1bc\x1b]0;title\x07 darling").out
    assert "Soup  c ]0;title" in output


def test_shows_lists_readable_shows_beside_damaged_one(whosaidit, demo_library):
    demo_library.get_directory("broken").mkdir()
    (demo_library.get_directory("broken") / "lines.db").write_text("Not a database, by a long way.")
    result = whosaidit("shows", "--json")
    assert [record["show"] for record in result.records] == ["demo"]
    assert "broken" in result.err


def test_label_applies_aliases(whosaidit, demo_library, tmp_path):
    def create_line(speaker):
        return {"episode": "extra", "scene": 1, "speaker": speaker, "text": "It is so."}

    def predict_speaker(name):
        file = write_records(
            tmp_path / "f.jsonl", map(create_line, [*[name, "Rex"] * 3, None, "Rex"])
        )
        return whosaidit("label", "demo", file).records[-2]["speaker"]

    whosaidit("import", "demo", write_records(tmp_path / "extra.jsonl", [create_line("Driver")]))
    assert predict_speaker("Driver") != "Denholm"
    whosaidit("cast", "demo", "--alias", "Driver=Denholm")
    assert predict_speaker("Driver") == "Denholm"

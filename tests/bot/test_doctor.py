import json
import os
import shutil
import sqlite3
import time

import pytest

from bot.heartbeat import write_heartbeat
from bot.storage.schedules import Schedule
from bot.storage.store import Store


@pytest.fixture
def run_doctor(whosaidit):
    """Return a function that runs `doctor` and returns its problems by subject and its output."""

    def run_command():
        result = whosaidit("doctor", "--json")
        findings = [json.loads(row) for row in result.out.splitlines()]
        problems = {f["subject"]: f["message"] for f in findings if f["level"] == "problem"}
        assert result.code == int(bool(problems))
        return problems, result.out + result.err

    return run_command


def test_healthy_installation_has_no_problem(demo_library, run_doctor):
    problems, output = run_doctor()
    assert problems == {}
    assert "Version 2 is intact" in output


def test_doctor_does_not_create_home(library, run_doctor):
    assert run_doctor()[0] == {}
    assert not library.home.exists()


@pytest.mark.parametrize(
    ("setting", "value", "subject"),
    [
        ("WHOSAIDIT_RETRAIN_MINUTES", "soon", "settings"),
        ("WHOSAIDIT_LLM_URL", "http://me:password@localhost/v1", "settings"),
        ("WHOSAIDIT_DEVICE", "gpu", "settings"),
        ("WHOSAIDIT_PRIVACY_URL", "my policy", "settings"),
        ("WHOSAIDIT_RETRAIN_AT", "whenever", "retraining"),
        ("WHOSAIDIT_HOME", os.devnull, "disk"),
    ],
)
def test_invalid_setting_is_reported(run_doctor, monkeypatch, setting, value, subject):
    monkeypatch.setenv(setting, value)
    assert next(iter(run_doctor()[0])) == subject


@pytest.mark.parametrize(("token", "subjects"), [("se.cr.et", []), ("secret-of-oauth", ["token"])])
def test_token_is_validated_and_not_printed(run_doctor, monkeypatch, token, subjects):
    monkeypatch.setenv("DISCORD_TOKEN", token)
    problems, output = run_doctor()
    assert list(problems) == subjects
    assert token not in output


def test_failed_check_does_not_stop_others(demo_library, run_doctor, monkeypatch):
    with demo_library.open("demo") as show:
        (show.versions.get_live_version().classifier_directory / "outcome.json").write_text("{")
    with Store(demo_library.home / "bot.db") as store:
        timing = {"timing": "daily", "timezone": "UTC", "next_at": time.time()}
        store.schedules.add_schedule(Schedule(guild_id=1, channel_id=2, show="gone", **timing))
    nearly_full = shutil.disk_usage(".")._replace(free=2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)

    problems, _ = run_doctor()
    assert set(problems) == {"disk", "show demo", "schedules"}
    assert "--rollback" in problems["show demo"]
    assert "gone" in problems["schedules"]


def test_health_check_requires_recent_heartbeat(library, whosaidit):
    library.home.mkdir()
    assert whosaidit("doctor", "--health").code == 1
    write_heartbeat(library.home, connected=True)
    assert whosaidit("doctor", "--health").code == 0
    os.utime(library.home / "heartbeat", (0, time.time() - 300))
    assert whosaidit("doctor", "--health").code == 1


def test_quoted_token_with_prefix_is_accepted(demo_library, run_doctor, monkeypatch):
    monkeypatch.setenv("DISCORD_TOKEN", '"Bot aaa.bbb.ccc"')
    assert run_doctor()[0] == {}


def get_finding(whosaidit, subject):
    (finding,) = (row for row in whosaidit("doctor", "--json").records if row["subject"] == subject)
    return finding


@pytest.mark.parametrize(
    ("version", "expected_level"),
    [
        ((3, 44, 5), "warning"),
        ((3, 44, 6), "ok"),
        ((3, 46, 1), "warning"),
        ((3, 50, 7), "ok"),
        ((3, 51, 2), "warning"),
        ((3, 51, 3), "ok"),
    ],
)
def test_sqlite_wal_reset_bug_is_reported(whosaidit, monkeypatch, version, expected_level):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    assert get_finding(whosaidit, "sqlite")["level"] == expected_level


@pytest.mark.parametrize(("limit_bytes", "expected_level"), [(8e9, "ok"), (7e9, "warning")])
def test_base_size_is_compared_with_memory(
    whosaidit, monkeypatch, tmp_path, limit_bytes, expected_level
):
    byte_count = 2 * 1_700_000_000
    tensor = {"dtype": "BF16", "shape": [1_700_000, 1000], "data_offsets": [0, byte_count]}
    header = json.dumps({"weight": tensor}).encode()
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + byte_count)  # A sparse file.
    monkeypatch.setenv("WHOSAIDIT_BASE", str(tmp_path))
    monkeypatch.setattr("bot.doctor.get_memory_limit", lambda: limit_bytes)
    finding = get_finding(whosaidit, "memory")
    assert finding["level"] == expected_level
    assert "1,700 million parameters" in finding["message"]


@pytest.mark.parametrize(("device", "expected_level"), [("cpu", "ok"), ("cuda:99", "warning")])
def test_device_from_env_file_is_checked(whosaidit, tmp_path, device, expected_level):
    (tmp_path / ".env").write_text(f"WHOSAIDIT_DEVICE={device}")
    finding = get_finding(whosaidit, "device")
    assert finding["level"] == expected_level
    assert finding["message"].endswith("cpu.")


def test_gpu_must_fit_base_unless_bot_is_running(whosaidit, demo_library, monkeypatch):
    monkeypatch.setattr("bot.doctor.select_device", lambda count: "cpu" if count else "cuda")
    assert get_finding(whosaidit, "device")["message"].endswith("cpu.")
    (demo_library.home / "heartbeat").touch()
    assert get_finding(whosaidit, "device")["message"].endswith("cuda.")


@pytest.mark.parametrize(
    ("role", "constant"), [("moderation model", "EMBEDDING_MODEL"), ("reranker", "RERANKER")]
)
def test_missing_pretrained_model_is_reported(whosaidit, monkeypatch, tmp_path, role, constant):
    def list_levels():
        return [f["level"] for f in whosaidit("doctor", "--json").records if role in f["message"]]

    assert list_levels() == ["warning"]
    monkeypatch.setattr(f"bot.doctor.{constant}", str(tmp_path))
    assert list_levels() == ["ok"]


def test_model_server_is_asked_for_a_line(library, run_doctor, model_server, monkeypatch):
    monkeypatch.setenv("WHOSAIDIT_LLM_URL", model_server.url)
    monkeypatch.setenv("WHOSAIDIT_LLM_API_KEY", '"sk-test-secret"')
    problems, output = run_doctor()
    assert problems == {}
    assert "only-model at" in output
    assert model_server.headers["Authorization"] == "Bearer sk-test-secret"
    model_server.add_error(401, "Incorrect key sk-test-secret")
    problems, output = run_doctor()
    assert "refused the key" in problems["model server"]
    assert "secret" not in output

import json
import os
import subprocess
import sys

import pytest

from bot.settings import Settings, create_child_environment
from ml.common import hub
from ml.errors import UserError


def test_child_gets_every_setting_except_token(tmp_path, monkeypatch, request):
    (tmp_path / ".env").write_text("DISCORD_TOKEN=from.env.file\nWHOSAIDIT_LOADED_SHOWS=7")
    monkeypatch.setenv("discord_token", "from.the.environment")
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    Settings.load()
    (tmp_path / ".env").write_text("WHOSAIDIT_LLM_API_KEY=from.a.later.edit")
    environment = create_child_environment(tmp_path / "other")
    assert not [value for value in environment.values() if value.startswith("from.")]
    code = "from bot.settings import Settings; print(Settings.load().model_dump_json())"
    settings = json.loads(subprocess.check_output([sys.executable, "-c", code], env=environment))
    assert settings["discord_token"] is settings["llm_api_key"] is None
    assert (settings["loaded_shows"], settings["home"]) == (7, str(tmp_path / "other"))


def test_load_exports_home_and_device_from_env_file(tmp_path, monkeypatch):
    monkeypatch.delenv("WHOSAIDIT_HOME")
    (tmp_path / ".env").write_text("WHOSAIDIT_HOME=relative\nWHOSAIDIT_DEVICE=cpu")
    Settings.load()
    assert os.environ["WHOSAIDIT_HOME"] == str(tmp_path / "relative")
    assert os.environ["WHOSAIDIT_DEVICE"] == "cpu"


@pytest.mark.parametrize(
    ("limit_bytes", "expected"), [(4e9, hub.SMALL_BASE), (8e9, hub.LARGE_BASE)]
)
def test_default_base_depends_on_memory(monkeypatch, limit_bytes, expected):
    monkeypatch.setattr(hub, "get_memory_limit", lambda: limit_bytes)
    assert Settings.load().plan(1).base == expected


@pytest.mark.parametrize(
    "url", ["http://llm_1:8080/v1", "https://a.example/v1/", "http://[::1]/v1"]
)
def test_server_url_is_stripped(url):
    assert Settings(llm_url=f'"{url}" ').llm_url == url


@pytest.mark.parametrize(
    "url", ["localhost:8080/v1", "http://host:808O/v1", "http://host:8080v1", "http://key@host/v1"]
)
def test_malformed_server_url_is_refused_with_example(monkeypatch, url):
    monkeypatch.setenv("WHOSAIDIT_LLM_URL", url)
    with pytest.raises(UserError, match=r"WHOSAIDIT_LLM_URL .* http://localhost:8080/v1"):
        Settings.load()

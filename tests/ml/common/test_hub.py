"""Model downloads, through the real hub client and a fake hub on loopback."""

import json
import os
import shutil
import threading
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from ml.common import hub
from ml.common.hub import ModelUnavailableError, compute_fingerprint, fetch_model, get_revision
from ml.plan import Plan

COMMIT = "a" * 40
REQUIRED_FILES = {
    "config.json": b"{}",
    "chat_template.jinja": b"{{ messages }}",
    "model.safetensors": bytes(2_000_000),
}
UNUSED_FILES = ["onnx/config.json", "onnx/model.onnx", "model.fp16.safetensors", "modeling.py"]
FILES = REQUIRED_FILES | {name: name.encode() for name in UNUSED_FILES}


class HubHandler(BaseHTTPRequestHandler):
    """Serves org/model, org/gated, org/pickled and org/outage."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        files = {"pytorch_model.bin": b"x"} if "org/pickled" in path else FILES
        if "org/outage" in path:
            self.send_body(b"", 503)
        elif "org/missing" in path:
            self.send_body(b"", 404, {"X-Error-Code": "RepoNotFound"})
        elif "b" * 40 in path:
            self.send_body(b"", 404, {"X-Error-Code": "RevisionNotFound"})
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(body), "oid": sha1(body).hexdigest()}
                for name, body in files.items()
            ]
            self.send_body(json.dumps(tree).encode())
        elif path.startswith("/api/"):
            self.send_body(json.dumps({"id": "org/model", "sha": COMMIT}).encode())
        elif "org/gated" in path:
            self.send_body(b"", 401, {"X-Error-Code": "GatedRepo"})
        else:
            body = files[path.partition(f"{COMMIT}/")[2]]
            self.send_body(body, 200, {"X-Repo-Commit": COMMIT, "ETag": sha1(body).hexdigest()})

    def do_HEAD(self):
        self.do_GET()

    def send_body(self, body, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def stop_server(tmp_path, monkeypatch):
    """Point the hub client at a fake hub and an empty cache. Return a function that stops it."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))

    def stop():
        server.shutdown()
        server.server_close()

    yield stop
    stop()


def test_fetch_reports_size_first_and_downloads_only_required_files(stop_server, tmp_path, caplog):
    reports = []

    def record_progress(stage, fraction):
        reports.append((stage, fraction, any(tmp_path.rglob("model.safetensors"))))

    directory = fetch_model("org/model", progress=record_progress)
    assert {path.name for path in directory.rglob("*")} == REQUIRED_FILES.keys()
    assert reports[0] == ("Downloading org/model (2 MB)", 0, False)
    assert reports[-1][1] == 1
    assert "org/model (2 MB)" in caplog.text
    assert get_revision(directory) == COMMIT
    stop_server()
    assert fetch_model("org/model") == fetch_model("org/model", revision=COMMIT) == directory


@pytest.mark.parametrize("setting", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_fetch_accepts_timeout_of_many_years(stop_server, monkeypatch, setting):
    monkeypatch.setattr(constants, setting, 10**9)
    assert {path.name for path in fetch_model("org/model").iterdir()} == REQUIRED_FILES.keys()


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("org/gated", {}, "is gated"),
        ("org/missing", {}, "Check the spelling"),
        ("./no/such/directory", {}, "Check the spelling"),
        ("org/pickled", {}, "no model.safetensors"),
        ("org/outage", {}, "HTTP 503"),
        ("org/model", {"revision": "b" * 40}, "no revision bbb"),
        ("org/model", {"download": False}, "not in the cache"),
    ],
)
def test_fetch_error_names_cause(stop_server, name, options, expected):
    with pytest.raises(ModelUnavailableError, match=expected):
        fetch_model(name, **options)


def test_fetch_reports_no_connection(stop_server):
    stop_server()
    with pytest.raises(ModelUnavailableError, match="no connection"):
        fetch_model("org/model")


def test_fetch_reports_full_disk_before_download(stop_server, monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(ModelUnavailableError, match=r"disk is full.*needs 2 MB.*1 MB free"):
        fetch_model("org/model")
    assert not any(tmp_path.rglob("model.safetensors"))


def test_fingerprint_follows_content_and_is_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    original, copy = tmp_path / "original", tmp_path / "copy"
    original.mkdir()
    (original / "model.safetensors").write_bytes(bytes(9_000_000))
    shutil.copytree(original, copy)
    expected = compute_fingerprint(original)
    assert compute_fingerprint(copy) == expected
    assert get_revision(copy) is None

    with (copy / "model.safetensors").open("r+b") as file:
        file.seek(5_000_000)
        file.write(b"x")
    os.utime(copy / "model.safetensors", (0, 0))
    assert compute_fingerprint(copy) != expected

    monkeypatch.setattr(hub, "file_digest", None)
    assert compute_fingerprint(original) == expected


@pytest.mark.parametrize(("gigabytes", "expected"), [(4, hub.SMALL_BASE), (8, hub.LARGE_BASE)])
def test_default_base_depends_on_memory_limit(monkeypatch, gigabytes, expected):
    monkeypatch.setattr(hub, "get_memory_limit", lambda: gigabytes * 10**9)
    assert Plan().base == expected

"""Fixtures for every test. Nothing here downloads anything or touches the real home directory."""

import gc
import os
import shutil
from importlib.resources import files
from pathlib import Path

import pytest
from hypothesis import settings

from ml.plan import Plan
from ml.shows.library import Library

os.environ["HF_HUB_OFFLINE"] = "1"
# Models that the developer has downloaded must not change a result.
os.environ["HF_HUB_CACHE"] = str(Path(__file__).parent / "no-such-cache")
os.environ["OMP_NUM_THREADS"] = "1"  # Each test process has one core.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Exclude the imported libraries' objects from garbage collection, which would rescan them."""
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # Extension modules report frozen objects as leaks at exit.


@pytest.fixture(autouse=True)
def _isolate_environment(tmp_path, monkeypatch):
    """Keep the developer's own settings and `.env` file out of every test."""
    for name in [name for name in os.environ if name.startswith(("WHOSAIDIT_", "DISCORD_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WHOSAIDIT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("WHOSAIDIT_ENCODER", "nobody/nothing")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def library(tmp_path):
    """An empty library, which is also the command line's."""
    return Library(tmp_path / "home")


@pytest.fixture(scope="session")
def tiny_base(tmp_path_factory):
    from tests.tiny_base import write_tiny_base

    directory = tmp_path_factory.mktemp("base")
    write_tiny_base(directory)
    return str(directory)


@pytest.fixture(scope="session")
def demo_base(tmp_path_factory):
    from tests.sentence_base import write_sentence_base

    return str(write_sentence_base(tmp_path_factory.mktemp("demo-base")))


@pytest.fixture(scope="session")
def _trained_demo(tmp_path_factory, demo_base):
    from bot.quiz.builders.bank_builder import build_show_bank
    from ml.shows.importing import import_show
    from ml.training import train

    library = Library(tmp_path_factory.mktemp("trained"))
    import_show(library, "demo", [str(files("data") / "demo")])
    with library.open("demo") as show:
        train(show, Plan(minutes=0, base=demo_base))
        build_show_bank(show)
    return show.directory


@pytest.fixture
def demo_library(library, _trained_demo, demo_base, monkeypatch):
    """A library whose one show, "demo", is playable, with `demo_base` as its generator base."""
    shutil.copytree(_trained_demo, library.get_directory("demo"))
    monkeypatch.setenv("WHOSAIDIT_BASE", demo_base)
    return library


@pytest.fixture
def whosaidit(capsys, monkeypatch):
    """Run the real command line in this process. Returns its exit code, output and errors."""
    from tests.command_line import run_cli

    return lambda *arguments, stdin="": run_cli(arguments, stdin, capsys, monkeypatch)


@pytest.fixture
def model_server():
    """A stand-in for an OpenAI-compatible server."""
    from tests.model_server import run_model_server

    with run_model_server() as server:
        yield server

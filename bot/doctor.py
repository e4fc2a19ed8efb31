"""Checks of an installation. Only that of the model server uses the network."""

import math
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Literal, NamedTuple

from safetensors import SafetensorError, safe_open
lazy import numpy as np

from bot.heartbeat import is_connected
from bot.services.retraining import get_next_retrain_time
from bot.settings import Settings, get_local_timezone
from bot.storage.store import STORE_FILE, Store
from ml.common.database import verify_integrity
from ml.common.device import get_memory_limit, select_device
from ml.common.hub import RERANKER, ModelUnavailableError, fetch_model
from ml.errors import UserError
from ml.generator.backends.interface import ServerConfig
from ml.generator.manifest import GeneratorManifest
from ml.moderation import EMBEDDING_MODEL
from ml.profanity import is_text_allowed
from ml.shows.library import Library
lazy from ml.generator.backends.remote import RemoteBackend
lazy from ml.generator.prompts import Prompt, PromptKind

type Severity = Literal["ok", "warning", "problem"]
type CheckResults = Iterator[tuple[Severity, str]]

_LOW_DISK_BYTES = 2 * 2**30
_MIN_DISK_BYTES = 200 * 2**20
_OVERDUE_SECONDS = 600
# An estimate for serving and training at once, which matches LARGE_BASE_MIN_MEMORY_BYTES.
_MEMORY_BYTES_PER_PARAMETER = 3.6
_MEMORY_OVERHEAD_BYTES = 1_200_000_000
# https://sqlite.org/wal.html#walresetbug
_WAL_RESET_FIX_VERSION = (3, 51, 3)
_WAL_RESET_BACKPORT_VERSIONS = ((3, 44, 6), (3, 50, 7))


class Finding(NamedTuple):
    """The result of a check. A "problem" stops a feature from working; a "warning" may not."""

    subject: str
    level: Severity
    message: str


def run_checks() -> Iterator[Finding]:
    """Run every check and yield its findings. A check that raises yields a problem."""
    try:
        settings = Settings.load()
    except UserError as error:
        yield Finding("settings", "problem", str(error))
        return
    library = Library(settings.home)
    checks: dict[str, Callable[[], CheckResults]] = {
        "token": partial(_check_token, settings),
        "disk": partial(_check_disk, settings.home),
        "sqlite": _check_sqlite_version,
        "filter": _check_word_filter,
        "device": partial(_check_device, settings),
        "pretrained": partial(_check_pretrained_models, settings),
        **(
            {"model server": partial(_check_model_server, server)}
            if (server := ServerConfig.from_environment())
            else {"memory": partial(_check_memory, settings.base)}
        ),
        **{f"show {name}": partial(_check_show, library, name) for name in library.list_names()},
        "retraining": partial(_check_retraining, settings),
        "schedules": partial(_check_schedules, library),
        "bot": partial(_check_bot, library),
    }
    for subject, check in checks.items():
        try:
            yield from (Finding(subject, *result) for result in check())
        except (UserError, OSError, sqlite3.DatabaseError, SafetensorError) as error:
            yield Finding(subject, "problem", str(error))


def _check_token(settings: Settings) -> CheckResults:
    if settings.discord_token is None:
        yield "warning", "DISCORD_TOKEN is not set. Only `whosaidit run` needs it."
    else:
        settings.get_token()
        yield "ok", "DISCORD_TOKEN has the form of a bot token."


def _check_disk(home: Path) -> CheckResults:
    """Check that `home`, or its nearest existing ancestor, is writable and has free space."""
    directory = next(path for path in (home, *home.parents) if path.exists())
    try:
        TemporaryFile(dir=directory).close()
    except OSError as error:
        raise UserError(
            f"{home} is not writable ({error.strerror}). Fix that, or set WHOSAIDIT_HOME."
        ) from error
    free_bytes = shutil.disk_usage(directory).free
    message = f"{home} has {free_bytes / 2**30:,.1f} GiB free."
    if free_bytes >= _LOW_DISK_BYTES:
        yield "ok", message
    else:
        level: Severity = "warning" if free_bytes >= _MIN_DISK_BYTES else "problem"
        yield level, f"{message} Keep {_LOW_DISK_BYTES / 2**30:g} GiB free for training."


def _check_sqlite_version() -> CheckResults:
    version = sqlite3.sqlite_version_info
    name = f"SQLite {'.'.join(map(str, version))}"
    if version >= _WAL_RESET_FIX_VERSION or any(
        version[:2] == backport[:2] and version >= backport
        for backport in _WAL_RESET_BACKPORT_VERSIONS
    ):
        yield "ok", f"{name} has the fix for the WAL-reset bug."
    else:
        yield (
            "warning",
            f"{name} has the WAL-reset bug, which in rare cases corrupts a database that two "
            "processes write. Use a Python with SQLite 3.51.3 or later, or the Docker image.",
        )


def _check_word_filter() -> CheckResults:
    is_text_allowed("", allow_swearing=True)  # Raises UserError if filter.toml is malformed.
    yield "ok", "The word lists load."


def _check_device(settings: Settings) -> CheckResults:
    """Report the device that would serve the base. Only probing a GPU imports torch."""
    name, directory = settings.device, not settings.llm_url and _find_local_model(settings.base)
    is_running = is_connected(settings.home)  # A running bot may hold the GPU's memory already.
    parameter_count = _count_parameters(directory) if directory and not is_running else 0
    device = "cpu" if name == "cpu" else str(select_device(parameter_count))
    if name in ("auto", device):
        yield "ok", f"The torch device is {device}."
    else:
        yield "warning", f"WHOSAIDIT_DEVICE is {name}, which is unusable or full. Using {device}."


def _check_pretrained_models(settings: Settings) -> CheckResults:
    for role, name, consequence in (
        ("encoder", settings.encoder, "lines are retrieved by words alone"),
        ("base", settings.base, "no generator can use it"),
        ("moderation model", EMBEDDING_MODEL, "replies are checked by the word filter alone"),
        ("reranker", RERANKER, "retrieved lines are not reranked"),
    ):
        if role == "base" and settings.llm_url:
            continue
        if _find_local_model(name):
            yield "ok", f"The {role}, {name}, is on this machine."
        else:
            yield (
                "warning",
                f"The {role}, {name}, is not on this machine, so {consequence}. "
                "`whosaidit train` will try to download it.",
            )


def _check_model_server(server: ServerConfig) -> CheckResults:
    """Ask `server` for one line, as a reply would."""
    backend, start_time = RemoteBackend(server), time.monotonic()
    prompt = Prompt(PromptKind.CONVERSATION, "Host", ["You are a host."], task="Greet a guest.")
    samples = backend.sample_lines(prompt, 1, (), np.random.default_rng())
    seconds = time.monotonic() - start_time
    yield "ok", f"{backend.model} at {server.url} wrote {len(samples)} lines in {seconds:.1f} s."


def _check_memory(base: str) -> CheckResults:
    """Compare the memory that the model `base` is estimated to need with the memory limit."""
    limit_bytes = get_memory_limit()
    limit = f"the memory limit is {limit_bytes / 1e9:.1f} GB"
    if not (directory := _find_local_model(base)):
        yield (
            "ok",
            f"The base is {base}, whose size is unknown until it is downloaded; {limit}.",
        )
        return
    parameter_count = _count_parameters(directory)
    required_bytes = parameter_count * _MEMORY_BYTES_PER_PARAMETER + _MEMORY_OVERHEAD_BYTES
    message = (
        f"The base {base} has {parameter_count / 1e6:,.0f} million parameters. Serving and "
        f"training it at once needs about {required_bytes / 1e9:.1f} GB; {limit}."
    )
    if required_bytes <= limit_bytes:
        yield "ok", message
    else:
        yield "warning", f"{message} Add memory, or set WHOSAIDIT_BASE to a smaller model."


def _check_show(library: Library, name: str) -> CheckResults:
    """Check the database and the live models of the show `name`."""
    with library.open(name) as show:
        show.verify_database()
        if (version := show.versions.find_live_version()) is None:
            yield "warning", f"It is not trained yet. Run `whosaidit train {name}`."
            return
        version.verify_digests()
        yield "ok", f"Version {version.number} is intact, with a cast of {len(version.cast)}."
        if version.generator_directory is None:
            yield "warning", f"It has no generator yet. Run `whosaidit train {name}`."
        elif ServerConfig.from_environment() is None:
            manifest = GeneratorManifest.load(version.generator_directory)
            manifest.check_base_resolved()
            if (base := manifest.base) and not _find_local_model(base):
                yield (
                    "warning",
                    f"Its generator needs {base}. The first reply will try to download it.",
                )
        if (run := show.versions.load_latest_run()) and run.revision != show.revision:
            yield "warning", f"It has changed since it was trained. Run `whosaidit retrain {name}`."


def _check_retraining(settings: Settings) -> CheckResults:
    if not (run_date := get_next_retrain_time(settings)):
        yield "ok", "It is turned off."
        return
    timezone = get_local_timezone()
    yield "ok", f"The next run is due {run_date:%a %d %b at %H:%M}, in {timezone.key}."
    if datetime.now(timezone).utcoffset() != datetime.now().astimezone().utcoffset():
        yield "warning", "That is not local time. Set TZ to a name such as Europe/London."


def _check_schedules(library: Library) -> CheckResults:
    """Check `bot.db`, and report schedules that are paused, overdue or missing their show."""
    schedules = []
    if (library.home / STORE_FILE).exists():
        with Store(library.home / STORE_FILE) as store:
            verify_integrity(store.db)
            schedules = store.schedules.list_all()
    shows, connected, healthy_count = library.list_names(), is_connected(library.home), 0
    for schedule in schedules:
        label = f"Schedule {schedule.id}, in channel {schedule.channel_id},"
        if schedule.paused:
            yield "warning", f"{label} is paused: {schedule.paused}"
        elif schedule.show not in shows:
            yield "problem", f"{label} needs the show {schedule.show}. Import it again."
        elif connected and schedule.next_at < time.time() - _OVERDUE_SECONDS:
            yield "problem", f"{label} is overdue. Look at the bot's log."
        else:
            healthy_count += 1
    yield "ok", f"{healthy_count} of {len(schedules)} in order." if schedules else "There are none."


def _check_bot(library: Library) -> CheckResults:
    if not library.list_names():
        yield "warning", "It has no shows. Try `whosaidit demo`, or `whosaidit import SHOW FILES`."
    if is_connected(library.home):
        yield "ok", "It is connected to Discord."
    else:
        yield "warning", "It is not connected to Discord. `whosaidit run` starts it."


def _find_local_model(name: str) -> Path | None:
    """Return the directory of the model `name`, or None if it would have to be downloaded."""
    try:
        return fetch_model(name, download=False)
    except ModelUnavailableError:
        return None


def _count_parameters(model_directory: Path) -> int:
    """Sum the tensor sizes in the safetensors headers in `model_directory`."""
    parameter_count = 0
    for path in model_directory.glob("*.safetensors"):
        with safe_open(path, "numpy") as weights:
            names = weights.keys()
            parameter_count += sum(math.prod(weights.get_slice(name).get_shape()) for name in names)
    return parameter_count

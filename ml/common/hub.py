"""Locate, download and identify pretrained models, in a directory or on the Hugging Face hub."""

import errno
import io
import logging
import re
import shutil
from contextlib import suppress
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

lazy import httpx2
lazy from huggingface_hub import constants, errors, snapshot_download
lazy from tqdm import tqdm

from ml.common.budget import MAX_TIMEOUT_SECONDS, Progress, ignore_progress
from ml.common.device import get_memory_limit
from ml.errors import UserError

log = logging.getLogger(__name__)

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
LARGE_BASE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMALL_BASE = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Inference (3.2 GB), a concurrent training run (4 GB) and the gateway process.
LARGE_BASE_MIN_MEMORY_BYTES = 7_400_000_000

REDACTED_PREFIX = "local:"  # No hub name has a colon.

_WEIGHT_PATTERNS = ["model.safetensors", "model-*.safetensors", "model.safetensors-*.safetensors"]
# Data files only: no code, no pickle, and no second copy of the weights in another format.
_ALLOW_PATTERNS = [
    *_WEIGHT_PATTERNS,
    "model.safetensors.index.json",
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
]
_MIN_CACHED_DIGEST_BYTES = 8_000_000


class ModelUnavailableError(UserError):
    """A pretrained model is not on this machine and cannot be downloaded."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"The pretrained model {name} could not be downloaded: {reason}.")


def select_default_base() -> str:
    """Return the largest default base model that fits in the memory limit."""
    return LARGE_BASE if get_memory_limit() >= LARGE_BASE_MIN_MEMORY_BYTES else SMALL_BASE


def fetch_model(
    name: str,
    *,
    revision: str | None = None,
    download: bool = True,
    progress: Progress = ignore_progress,
) -> Path:
    """Return the directory of the model `name`, a local directory or a hub repository.

    A cached model is returned without a network request. Otherwise, if `download`, report the
    size to `progress` and the log, and download `revision` (by default, the main branch).
    """
    directory = Path(name).expanduser()
    if directory.is_dir():
        return directory
    try:
        with suppress(errors.LocalEntryNotFoundError):
            directory = Path(_call_hub(name, revision, local_files_only=True))
            if _list_weight_files(directory):
                return directory
        if not download:
            raise ModelUnavailableError(name, "it is not in the cache; `whosaidit train` gets it")
        return _download_model(name, revision, progress)
    # The Xet client, which transfers large files, raises RuntimeError.
    except (
        OSError,
        RuntimeError,
        httpx2.HTTPError,
        errors.HFValidationError,
        errors.XetDownloadError,
    ) as error:
        raise ModelUnavailableError(name, _describe_error(error, revision)) from error


def redact_model_path(name: str) -> str:
    """Return a hub `name` unchanged, and a directory as `REDACTED_PREFIX` and its base name."""
    directory = Path(name).expanduser()
    is_local = directory.is_absolute() or directory.is_dir()
    return f"{REDACTED_PREFIX}{directory.name}" if is_local else name


def get_revision(directory: Path) -> str | None:
    """Return the hub commit of a `directory` from `fetch_model`, or None for a local model."""
    is_snapshot = directory.absolute().match("models--*/snapshots/*")
    return directory.name if is_snapshot else None


def compute_fingerprint(directory: Path) -> str:
    """Return a SHA-256 digest of the content of the weight files in `directory`."""
    digests = map(_get_or_compute_file_digest, _list_weight_files(directory))
    return sha256(" ".join(digests).encode()).hexdigest()


def _list_weight_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*.safetensors") if path.is_file())


def _get_or_compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of `path`. A large file's digest is cached until its metadata changes."""
    stat = path.stat()
    identity = f"{path.resolve()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    key = sha256(identity.encode()).hexdigest()[:32]
    cache_directory = Path(constants.HF_ASSETS_CACHE) / "whosaidit" / "digests"
    # An entry is an empty file named KEY.DIGEST, so it cannot be partially written.
    if entry := next(cache_directory.glob(f"{key}.*"), None):
        return entry.suffix[1:]
    with path.open("rb") as file:
        digest = file_digest(file, "sha256").hexdigest()
    if stat.st_size >= _MIN_CACHED_DIGEST_BYTES:
        with suppress(OSError):  # The cache may be read-only.
            cache_directory.mkdir(parents=True, exist_ok=True)
            (cache_directory / f"{key}.{digest}").touch()
    return digest


def _call_hub(name: str, revision: str | None, **options: Any) -> Any:
    return snapshot_download(
        name, revision=revision, allow_patterns=_ALLOW_PATTERNS, ignore_patterns="*/*", **options
    )


def _download_model(name: str, revision: str | None, progress: Progress) -> Path:
    """Check the size of the missing files against the free disk space, then download them."""
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS)
    files = _call_hub(
        name, revision, dry_run=True, tqdm_class=_create_tqdm_class(ignore_progress, "", 1)
    )
    if not any(file.filename.endswith(".safetensors") for file in files):
        raise ModelUnavailableError(name, "it has no model.safetensors; choose another model")
    byte_count = sum(file.file_size for file in files if file.will_download)
    cache_directory = Path(constants.HF_HUB_CACHE)
    cache_directory.mkdir(parents=True, exist_ok=True)
    if (free_bytes := shutil.disk_usage(cache_directory).free) < byte_count:
        raise ModelUnavailableError(
            name,
            f"the disk is full. The model needs {_format_size(byte_count)} and {cache_directory} "
            f"has {_format_size(free_bytes)} free; free some space or set HF_HOME",
        )
    stage = f"Downloading {name} ({_format_size(byte_count)})"
    log.warning("%s to %s", stage, cache_directory)
    progress(stage, 0)
    tqdm_class = _create_tqdm_class(progress, stage, byte_count)
    return Path(_call_hub(name, revision, tqdm_class=tqdm_class))


def _create_tqdm_class(progress: Progress, stage: str, byte_count: int) -> type:
    """Return a tqdm class that prints nothing and forwards byte counts to `progress`."""
    fraction = 0.0

    class ForwardingTqdm(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"file": io.StringIO()})

        def display(self, *args: Any, **options: Any) -> None:
            nonlocal fraction
            if self.unit == "B":  # The hub has one bar for bytes received and one for written.
                fraction = max(fraction, min(1, self.n / max(1, byte_count)))
                progress(stage, fraction)

    return ForwardingTqdm


def _format_size(byte_count: int) -> str:
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"


def _describe_error(error: BaseException, revision: str | None) -> str:
    """Return the cause of a failed download and its fix, from `error` and its `__cause__`."""
    match error:
        case errors.GatedRepoError():
            return "it is gated. Accept its terms on huggingface.co, and set HF_TOKEN"
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            return (
                "no directory or hub model has that name. Check the spelling, or set HF_TOKEN "
                "if the model is private"
            )
        case errors.RevisionNotFoundError():
            return f"the hub has no revision {revision}. Train again to use the current one"
        case errors.HfHubHTTPError():
            return f"the hub returned HTTP {error.response.status_code}. Try again later"
        case errors.OfflineModeIsEnabled():
            return "HF_HUB_OFFLINE is set. Unset it, or train --from-scratch"
        case _ if re.search("No space left|not enough space|quota exceeded", str(error)):
            return f"the disk is full. Free space in {constants.HF_HUB_CACHE}, or set HF_HOME"
        case OSError(errno=errno.EACCES | errno.EROFS):
            return f"{error.filename} is not writable. Change its permissions, or set HF_HOME"
        case httpx2.TransportError():
            return "there is no connection to the hub. Check the network, or train --from-scratch"
    if error.__cause__:
        return _describe_error(error.__cause__, revision)
    return " ".join(str(error).split()).rstrip(".")

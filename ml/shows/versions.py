"""A show's immutable model versions, the pointer to the live one, and its latest training run."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import file_digest
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

from ml.common.filesystem import move_durably, replace_file
from ml.errors import UserError
from ml.outcome import Outcome

type Part = Literal["speaker", "voice"]

FORMAT = 2
KEPT_VERSIONS = 5
MANIFEST_FILE = "manifest.json"
_RUN_FILE = "last-run.json"


class DamagedVersionError(UserError):
    """A version's files are missing or do not match their digests."""

    def __init__(self, directory: Path) -> None:
        show = directory.parent.parent.name
        super().__init__(
            f"The models of {show} are damaged. Run `whosaidit train {show}`, "
            f"or go back with `whosaidit models {show} --rollback`.",
            public_message=f"The models of {show} are damaged. Please tell whoever runs me.",
        )


class ModelVersion(BaseModel, frozen=True):
    """A classifier (the part `speaker`) and optionally a generator (`voice`)."""

    directory: Path
    created: str
    cast: list[str]
    parts: list[Part]
    from_scratch: bool
    digests: dict[str, str]

    @property
    def number(self) -> int:
        return int(self.directory.name)

    @property
    def classifier_directory(self) -> Path:
        return self.directory / "speaker"

    @property
    def generator_directory(self) -> Path | None:
        return self.directory / "voice" if "voice" in self.parts else None

    def load_outcome(self, part: Part) -> Outcome | None:
        """Load the training outcome of `part`, if this version has that part."""
        return Outcome.load(self.directory / part) if part in self.parts else None

    def verify_digests(self) -> Self:
        """Return this version, or raise `DamagedVersionError` if a part is not intact."""
        if not all(map(self.is_intact, self.parts)):
            raise DamagedVersionError(self.directory)
        return self

    def is_intact(self, part: Part) -> bool:
        """Return whether `part` exists and each of its files matches its digest."""
        digests = {name: sha for name, sha in self.digests.items() if name.startswith(f"{part}/")}
        return bool(digests) and all(
            (self.directory / name).is_file() and _compute_digest(self.directory / name) == sha
            for name, sha in digests.items()
        )


class TrainingRun(BaseModel):
    """A run's inputs and result. `settled` means that repeating it would not lower the loss."""

    revision: str
    minutes: float
    settled: bool = False
    notes: list[str] = []
    started: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    base: str | None = None
    encoder: str | None = None
    uses_server: bool = False


class VersionStore:
    """The `models` directory of a show. Change it only under the library's training lock."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._pointer = directory / "current"

    def list_numbers(self) -> list[int]:
        """Return the stored versions' numbers, ascending."""
        return sorted(int(path.name) for path in self.directory.glob("*") if path.name.isdecimal())

    def get_live_number(self) -> int | None:
        """Return the live version's number, or None if the show is untrained."""
        number = self._pointer.read_bytes().strip() if self._pointer.exists() else b""
        return int(number) if number.isdigit() else None

    def find_live_version(self) -> ModelVersion | None:
        """Load the live version, or return None if the show is untrained."""
        number = self.get_live_number()
        return None if number is None else self.load_version(number)

    def get_live_version(self) -> ModelVersion:
        """Load the live version, or raise `UserError` if the show is untrained."""
        if version := self.find_live_version():
            return version
        show = self.directory.parent.name
        raise UserError(
            f"{show} is not trained yet. Run `whosaidit train {show}`.",
            public_message=f"{show} is not trained yet. Please try again later.",
        )

    def load_version(self, number: int) -> ModelVersion:
        """Load the manifest of version `number`, without verifying its files."""
        directory = self.directory / str(number)
        try:
            manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
            if manifest.pop("format") > FORMAT:
                raise UserError(f"{directory} was written by a newer whosaidit. Upgrade to use it.")
            return ModelVersion(directory=directory, **manifest)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DamagedVersionError(directory) from error

    @contextmanager
    def stage_version(self) -> Iterator[Path]:
        """Yield an empty directory for a new version, and delete it unless it is published."""
        directory = self.directory / ".draft"
        shutil.rmtree(directory, ignore_errors=True)  # A killed run may have left one.
        directory.mkdir(parents=True)
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def publish(self, draft: Path, cast: list[str], from_scratch: bool) -> ModelVersion:
        """Make the directory `draft` the live version, and keep the newest `KEPT_VERSIONS`."""
        files = sorted(path for path in draft.rglob("*") if path.is_file())
        manifest = {
            "format": FORMAT,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "cast": cast,
            "parts": sorted(path.name for path in draft.iterdir()),
            "from_scratch": from_scratch,
            "digests": {
                path.relative_to(draft).as_posix(): _compute_digest(path) for path in files
            },
        }
        (draft / MANIFEST_FILE).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        number = max(self.list_numbers(), default=0) + 1
        move_durably(draft, self.directory / str(number))
        version = self.set_live_version(number)
        for old_number in self.list_numbers()[:-KEPT_VERSIONS]:
            shutil.rmtree(self.directory / str(old_number))
        return version

    def set_live_version(self, number: int) -> ModelVersion:
        """Verify version `number` and make it live."""
        if number not in self.list_numbers():
            kept = ", ".join(map(str, self.list_numbers())) or "none"
            raise UserError(f"There is no version {number}. The versions kept are: {kept}.")
        version = self.load_version(number).verify_digests()
        replace_file(self._pointer, str(number))
        return version

    def save_run(self, run: TrainingRun) -> None:
        """Store `run` as the latest training run."""
        replace_file(self.directory / _RUN_FILE, run.model_dump_json(indent=1))

    def load_latest_run(self) -> TrainingRun | None:
        """Load the latest training run, or return None if its file is missing or invalid."""
        try:
            return TrainingRun.model_validate_json((self.directory / _RUN_FILE).read_bytes())
        except FileNotFoundError, ValueError:
            return None


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()

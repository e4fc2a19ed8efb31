"""A show's question bank: an SQLite cache of candidates, so that games load no model."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, Self

from cachetools import LRUCache, cached

from bot.quiz.questions import Mode, QuestionCandidate
from ml.common.filesystem import replace_file
from ml.lines import Episode, LineFilter, compute_stable_hash
from ml.shows.famous_quotes import list_famous_quotes
from ml.shows.show import Show

BANK_FILE = "questions.db"
FORMAT_VERSION = 6

_MAX_SUMMARIES, _MAX_CACHED_SUMMARIES = 5000, 25_000
_TABLES = """
CREATE TABLE metadata (name TEXT PRIMARY KEY, json TEXT);
CREATE TABLE candidates (
    mode TEXT, key INT, speaker TEXT, answer TEXT, quality REAL, ease REAL,
    episode TEXT, required_episode TEXT, json TEXT, UNIQUE (mode, key) ON CONFLICT IGNORE
);
CREATE INDEX best_candidates
    ON candidates (mode, quality, key, speaker, answer, ease, episode, required_episode);
"""


class CandidateSummary(NamedTuple):
    """The fields of a `QuestionCandidate` by which candidates are ranked and grouped."""

    key: int
    speaker: str
    answer: str
    quality: float
    ease: float


class CharacterStatistics(NamedTuple):
    """How alike a character's vocabulary is to each other's, and the episodes that they are in."""

    similarities: dict[str, float]
    episode_names: list[str]


class QuestionBank:
    """A read-only bank file, which closes when the last `with` block that uses it ends.

    If a query finds it corrupt, closing deletes it to force a rebuild.
    """

    def __init__(self, path: Path) -> None:
        uri = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        self._db = sqlite3.connect(uri, uri=True, check_same_thread=False)
        self._path, self._file_id = path, _identify_file(path)
        self._is_corrupt, self._user_count = False, 0

    def __enter__(self) -> Self:
        self._user_count += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self._user_count -= 1
        if not self._user_count:
            self._db.close()
        if self._is_corrupt and self._is_current_file():
            self._path.unlink()

    @property
    def is_shareable(self) -> bool:
        """Whether this bank is open and intact, and its file has not been replaced."""
        return self._user_count > 0 and not self._is_corrupt and self._is_current_file()

    @property
    def cache_key(self) -> str:
        return str(self._read_metadata("cache_key"))

    @cached_property
    def modes(self) -> list[Mode]:
        return [Mode(mode) for mode in self._read_metadata("modes")]

    @cached_property
    def episodes(self) -> list[Episode]:
        """The show's episodes, in broadcast order."""
        return list(map(Episode._make, self._read_metadata("episodes")))

    @cached_property
    def characters(self) -> dict[str, CharacterStatistics]:
        stored = self._read_metadata("characters")
        return {name: CharacterStatistics(*values) for name, values in stored.items()}

    @cached(
        LRUCache(_MAX_CACHED_SUMMARIES, getsizeof=lambda summaries: len(summaries) + 100),
        key=lambda self, mode, line_filter: (self._file_id, mode, line_filter),
        lock=Lock(),
    )
    def list_summaries(self, mode: Mode, line_filter: LineFilter) -> list[CandidateSummary]:
        """Return the best `_MAX_SUMMARIES` candidates of `mode` that `line_filter` allows."""
        conditions = {"mode = ?": str(mode)}
        watched_filter = LineFilter(last_episode=line_filter.last_episode)
        for column, each in (("episode", line_filter), ("required_episode", watched_filter)):
            if each.restricts_episodes:
                names = [episode.name for episode in filter(each.allows_episode, self.episodes)]
                conditions[f"{column} IN (SELECT value FROM json_each(?))"] = json.dumps(names)
        if line_filter.speakers:
            speakers = json.dumps(line_filter.speakers)
            conditions["speaker IN (SELECT value FROM json_each(?))"] = speakers
        query = (
            f"SELECT {', '.join(CandidateSummary._fields)} FROM candidates"
            f" WHERE {' AND '.join(conditions)} ORDER BY quality DESC LIMIT {_MAX_SUMMARIES}"
        )
        return list(map(CandidateSummary._make, self._query_rows(query, *conditions.values())))

    def read_candidate(self, mode: Mode, key: int) -> QuestionCandidate:
        query = "SELECT json FROM candidates WHERE mode = ? AND key = ?"
        return QuestionCandidate.from_json(self._query_rows(query, mode, key)[0][0])

    def _is_current_file(self) -> bool:
        return self._path.exists() and _identify_file(self._path) == self._file_id

    def _read_metadata(self, name: str) -> Any:
        return json.loads(self._query_rows("SELECT json FROM metadata WHERE name = ?", name)[0][0])

    def _query_rows(self, query: str, *parameters: object) -> list[Any]:
        try:
            return self._db.execute(query, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            self._is_corrupt |= not isinstance(error, sqlite3.OperationalError)
            raise


def _identify_file(path: Path) -> tuple[Path, int, int]:
    stat = path.stat()
    return path, stat.st_ino, stat.st_mtime_ns


def compute_cache_key(show: Show) -> str:
    """Return a key that changes with the bank format, or any data of `show` in the bank."""
    version = show.versions.get_live_version()
    quotes_hash = compute_stable_hash("\n".join(list_famous_quotes(show)))
    return f"{FORMAT_VERSION} {version.number} {version.created} {show.revision} {quotes_hash}"


def has_current_bank(show: Show) -> bool:
    """Return whether `show` has a readable bank that was built from its current data."""
    cache_key = compute_cache_key(show)
    try:
        with QuestionBank(show.directory / BANK_FILE) as bank:
            return bank.cache_key == cache_key
    except sqlite3.DatabaseError:
        return False


def write_bank(
    path: Path,
    cache_key: str,
    candidates: Sequence[QuestionCandidate],
    episodes: Sequence[Episode],
    characters: Mapping[str, CharacterStatistics],
) -> None:
    """Atomically replace `path` with a bank of `candidates` and the given metadata."""
    metadata = {
        "cache_key": cache_key,
        "modes": list(dict.fromkeys(candidate.mode for candidate in candidates)),
        "episodes": episodes,
        "characters": characters,
    }
    with closing(sqlite3.connect(":memory:", autocommit=False)) as db:
        db.executescript(_TABLES)
        db.executemany(
            "INSERT INTO metadata VALUES (?, ?)",
            ((name, json.dumps(value)) for name, value in metadata.items()),
        )
        db.executemany(
            "INSERT INTO candidates VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (
                    *(each.mode, each.key, each.speaker, each.answer, each.quality, each.ease),
                    *(each.pair_episodes or (each.episode, each.episode)),
                    each.to_json(),
                )
                for each in candidates
            ),
        )
        db.commit()
        replace_file(path, db.serialize())

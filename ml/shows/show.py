"""One show on disk: its lines, its characters and its model versions."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from threading import Lock
from typing import Any, Literal, NamedTuple, Self
from uuid import uuid4

from cachetools import LRUCache, cached
from filelock import FileLock, Timeout

from ml.common.database import open_database, transaction, verify_integrity
from ml.errors import PublicError, UserError
from ml.lines import Episode, Line, LineFilter, normalize_text, parse_position
from ml.shows.pictures import encode_picture
from ml.shows.schema import migrations
from ml.shows.versions import VersionStore
from ml.transcripts.names import is_group, normalize_name
from ml.transcripts.sources import is_url

type _Attribute = Literal["avatar_url", "notes"]

LINES_FILE = "lines.db"
WRITE_LOCK_TIMEOUT_SECONDS = 600
MAX_URL_LENGTH = 2000
MAX_NOTES_LENGTH = 20_000

# Thresholds of the default cast.
DEFAULT_CAST_SIZE = 14
MIN_CAST_LINES = 10
MIN_SUPPORTING_LINES = 100
MIN_FRACTION_OF_TOP_SPEAKER = 0.05

_MAX_CACHED_SPEAKER_COUNTS = 64
_SAMPLE_LENGTH_RANGE = (30, 70)
_SELECT_LINES = """
    SELECT episode, scene, speaker, text, direction, deleted, inferred, id,
        season, number, coalesce(title, ''), last_number
    FROM lines LEFT JOIN (SELECT name, season, number, title, last_number FROM episodes)
        ON name = episode"""


class LineCounts(NamedTuple):
    """A show's size. `lines` and `unlabelled` do not count deleted lines."""

    episodes: int
    lines: int
    unlabelled: int
    deleted: int


@contextmanager
def acquire_write_lock(
    directory: Path, timeout: float = WRITE_LOCK_TIMEOUT_SECONDS
) -> Iterator[None]:
    """Hold the reentrant lock that every writer of the show in `directory` takes.

    The lock file is outside `directory`, so it also covers creating, replacing and removing it.
    """
    lock = FileLock(directory.parent / ".locks" / directory.name, is_singleton=True)
    try:
        held_lock = lock.acquire(timeout=timeout)
    except Timeout:
        raise UserError(
            f"Another command is changing {directory.name}. Try again when it has finished."
        ) from None
    with held_lock:
        yield


class Show:
    """An open show. Like its SQLite connection, it belongs to the thread that opened it.

    Reads never wait for a writer. A character keeps every name that it has had: store or train
    on plain names, and translate them with `resolve_name` and `match_name`.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.name = directory.name
        self.db = open_database(directory / LINES_FILE, migrations)
        self.versions = VersionStore(directory / "models")
        self._inode = (directory / LINES_FILE).stat().st_ino

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def edit(self) -> Iterator[None]:
        """Run a block under the show's write lock, in one transaction. Blocks may nest."""
        with acquire_write_lock(self.directory):
            if self.is_stale():
                raise UserError(f"{self.name} was replaced or removed. Run the command again.")
            with transaction(self.db):
                yield

    @contextmanager
    def open_read_transaction(self) -> Iterator[None]:
        """Run a block of reads on one consistent snapshot, without blocking writers."""
        self.db.conn.execute("SAVEPOINT snapshot")
        try:
            yield
        finally:
            self.db.conn.execute("RELEASE snapshot")

    def verify_database(self) -> None:
        """Raise `UserError` if a page of `lines.db` is corrupt."""
        verify_integrity(self.db)

    def is_stale(self) -> bool:
        """Return whether the show was replaced or removed after this connection was opened."""
        try:
            return (self.directory / LINES_FILE).stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    @property
    def revision(self) -> str:
        """A token that changes whenever the lines, the cast or the episodes' details do."""
        return str(self.db.execute("SELECT revision FROM state").fetchone()[0])

    def mark_changed(self) -> None:
        """Assign a new `revision`. Call inside the `edit` that changes the lines or the cast."""
        self.db.execute("UPDATE state SET revision = ?", [uuid4().hex])

    def lines(self, *, deleted: bool = False) -> Iterator[Line]:
        """Yield every line in order, including deleted and excluded lines only if `deleted`."""
        return self._select_lines("(NOT deleted OR ?) ORDER BY id", deleted)

    def list_episode_lines(self, episode: str) -> list[Line]:
        """Return the lines whose `episode` is that name, in order."""
        return list(self._select_lines("episode = ? AND NOT deleted ORDER BY id", episode))

    def get_line(self, line_id: int) -> Line | None:
        """Return the line whose `id` is `line_id`, if there is one."""
        return next(self._select_lines("id = ?", line_id), None)

    def get_context(
        self, line: Line, before: int = 1, after: int = 1
    ) -> tuple[list[Line], list[Line]]:
        """Return up to `before` lines that precede `line` in its scene, and `after` that follow."""
        context = list(
            self._select_lines(
                "id BETWEEN ? AND ? AND episode = ? AND scene = ? AND NOT deleted ORDER BY id",
                *(line.id - before, line.id + after, line.episode, line.scene),
            )
        )
        return (
            [other for other in context if other.id < line.id],
            [other for other in context if other.id > line.id],
        )

    def list_episodes(self) -> list[Episode]:
        """Return the episodes in broadcast order. Those of unknown position follow, as imported."""
        rows = self.db.execute("""
            SELECT name, season, number, title, last_number FROM episodes
            ORDER BY season NULLS LAST, number NULLS LAST, file, rowid""")
        return list(map(Episode._make, rows))

    def select_episodes(self, line_filter: LineFilter | None) -> frozenset[str] | None:
        """Return the `Line.episode` names that `line_filter` allows, or None if it allows all."""
        if not (line_filter and line_filter.restricts_episodes):
            return None
        episodes = filter(line_filter.allows_episode, self.list_episodes())
        return frozenset(episode.name for episode in episodes)

    def find_episode(self, typed: str, line_filter: LineFilter | None = None) -> Episode:
        """Return the episode whose name, code or title is `typed`, if `line_filter` allows it.

        Otherwise raise `PublicError`, whose message does not tell whether a later episode exists.
        """
        episodes = list(filter((line_filter or LineFilter()).allows_episode, self.list_episodes()))
        key = normalize_text(typed).strip()
        season, number = parse_position(typed) or (None, int(key[:9]) if key.isdecimal() else None)
        matches = chain(
            (episode for episode in episodes if key == normalize_text(episode.name)),
            (episode for episode in episodes if key == normalize_text(episode.format())),
            (episode for episode in episodes if episode.has_number(season, number)),
            (episode for episode in episodes if key == normalize_text(episode.title)),
        )
        if key and (match := next(matches, None)):
            return match
        title_matches = [episode for episode in episodes if key in normalize_text(episode.title)]
        if key and len(title_matches) == 1:
            return title_matches[0]
        raise PublicError(
            f"{self.name} has no episode {typed[:100]!r} to choose. "
            "Give a number such as S3E17, or a title."
        )

    def count_lines(self) -> LineCounts:
        """Count the episodes, and the lines by kind."""
        row = self.db.execute("""
            SELECT count(DISTINCT episode), total(NOT deleted),
                total(speaker IS NULL AND NOT deleted), total(deleted)
            FROM lines""").fetchone()
        return LineCounts(*map(int, row))

    def count_lines_by_episode(self) -> Counter[str]:
        """Count the lines of each episode, except those that are deleted."""
        query = "SELECT episode, count(*) FROM lines WHERE NOT deleted GROUP BY episode"
        return Counter(dict(self.db.execute(query).fetchall()))

    def get_sample_texts(self) -> dict[str, str]:
        """Map each speaker to the text of one line, preferring the first of medium length."""
        # SQLite takes a bare column from the row that has the minimum.
        rows = self.db.execute(
            "SELECT speaker, text, min(id + ((length(text) NOT BETWEEN ? AND ?) << 60))"
            " FROM lines WHERE speaker IS NOT NULL AND NOT deleted GROUP BY speaker",
            _SAMPLE_LENGTH_RANGE,
        )
        return {speaker: text for speaker, text, _ in rows}

    def speakers(
        self, *, inferred: bool = True, line_filter: LineFilter | None = None
    ) -> Counter[str]:
        """Count each speaker's lines in the episodes that `line_filter` allows.

        Lines that `label` attributed count only if `inferred`.
        """
        episodes = self.select_episodes(line_filter)
        # An open edit may have changed lines without a new revision yet.
        count = _count_speakers.__wrapped__ if self.db.conn.in_transaction else _count_speakers
        with self.open_read_transaction():
            return Counter(count(self, inferred, episodes))

    def cast(self, line_filter: LineFilter | None = None) -> list[str]:
        """Return the playable characters who speak within `line_filter`, most lines first."""
        if line_filter and line_filter.restricts_episodes:
            cast, counts = self.cast(), self.speakers(inferred=False, line_filter=line_filter)
            return [name for name, _ in counts.most_common() if name in cast]
        ranked = self.speakers(inferred=False).most_common()
        chosen_rows = self.db.execute("SELECT name FROM characters WHERE is_chosen")
        if chosen_names := {name for (name,) in chosen_rows}:
            return [name for name, _ in ranked if name in chosen_names]
        ranked = [(name, count) for name, count in ranked if not is_group(name)]
        min_count = max(MIN_CAST_LINES, ranked[0][1] * MIN_FRACTION_OF_TOP_SPEAKER) if ranked else 0
        return [name for name, count in ranked[:DEFAULT_CAST_SIZE] if count >= min_count]

    def list_supporting_speakers(self) -> list[str]:
        """Return those outside the default cast with many lines. A chosen cast leaves none."""
        if self.db.execute("SELECT 1 FROM characters WHERE is_chosen").fetchone():
            return []
        cast, counts = self.cast(), self.speakers(inferred=False).most_common()
        return [
            name
            for name, count in counts
            if count >= MIN_SUPPORTING_LINES and name not in cast and not is_group(name)
        ]

    def set_cast(self, names: Sequence[str]) -> None:
        """Make `names` the playable characters. An empty list restores the default cast."""
        with self.edit():
            keys = [self.get_name_keys(self.find_speaker(name))[0] for name in names]
            self.db.execute("UPDATE characters SET is_chosen = 0 WHERE is_chosen")
            for key in keys:
                self.db.execute("UPDATE characters SET is_chosen = 1 WHERE key = ?", [key])
            self.mark_changed()

    def resolve_name(self, name: str) -> str:
        """Return the current name of the character once called `name`, or `name` if unknown."""
        query = "SELECT name FROM characters WHERE key = ?"
        row = self.db.execute(query, [normalize_name(name)]).fetchone()
        return row[0] if row else name

    def match_name(self, name: str, candidates: Iterable[str]) -> str | None:
        """Return the element of `candidates` that names the same character as `name`, or None.

        If several were merged, return the one into which the others were merged.
        """
        candidates_by_key = {normalize_name(candidate): candidate for candidate in candidates}
        keys = self.get_name_keys(name) or [normalize_name(name)]
        return next((candidates_by_key[key] for key in keys if key in candidates_by_key), None)

    def get_name_keys(self, name: str) -> list[str]:
        """Return the keys of all names of the character called `name`, the primary key first."""
        query = "SELECT key FROM characters WHERE name = ? ORDER BY priority"
        return [key for (key,) in self.db.execute(query, [self.resolve_name(name)])]

    def find_character(self, typed: str, among: Sequence[str] | None = None) -> str:
        """Return the element of `among` (default: the cast) that `typed` names, now or formerly."""
        names = self.cast() if among is None else among
        normalized_name = normalize_text(typed).strip()
        exact_match = next(
            (name for name in names if normalize_text(name) == normalized_name), None
        )
        if match := exact_match or self.match_name(typed, names):
            return match
        choices = ", ".join(dict.fromkeys(map(self.resolve_name, names[:DEFAULT_CAST_SIZE])))
        raise PublicError(f"{self.name} has no character called {typed!r}. Choose from: {choices}.")

    def find_speaker(self, name: str) -> str:
        """Return the current name of the speaker called `name`, in the cast or not."""
        return self.find_character(name, [speaker for speaker, _ in self.speakers().most_common()])

    def get_avatar(self, name: str) -> str | None:
        """Return the avatar URL of the character called `name`, if it has one."""
        return self._get_attribute(name, "avatar_url") or None

    def set_avatar(self, name: str, url: str) -> None:
        """Set the avatar of the character called `name`. An empty `url` clears it."""
        if url and not (is_url(url) and len(url) <= MAX_URL_LENGTH and len(url.split()) == 1):
            raise UserError(
                f"An avatar must be an image's https:// URL of up to {MAX_URL_LENGTH:,} "
                f"characters, got {url[:80]!r}."
            )
        self._set_attribute(name, "avatar_url", url)

    def set_picture(self, name: str, content: bytes) -> None:
        """Store the image file `content` as the avatar of the character called `name`."""
        self._set_attribute(name, "avatar_url", encode_picture(content))

    def get_notes(self, name: str) -> str:
        """Return the operator's notes on the character called `name`, or an empty string."""
        return self._get_attribute(name, "notes")

    def set_notes(self, name: str, text: str) -> None:
        """Set the operator's notes on the character called `name`. `revision` does not change."""
        if len(text) > MAX_NOTES_LENGTH:
            raise UserError(
                f"Notes may have up to {MAX_NOTES_LENGTH:,} characters, got {len(text):,}."
            )
        self._set_attribute(name, "notes", text)

    def _get_attribute(self, name: str, column: _Attribute) -> str:
        """Read `column` from the character's primary row, else from a row merged into it."""
        row = self.db.execute(
            f"SELECT {column} FROM characters WHERE name = ? AND {column} IS NOT NULL"
            " ORDER BY priority",
            [self.resolve_name(name)],
        ).fetchone()
        return row[0] if row else ""

    def _set_attribute(self, name: str, column: _Attribute, value: str) -> None:
        """Write `column` in the primary row only, so that undoing a merge restores the others."""
        with self.edit():
            key = self.get_name_keys(self.find_speaker(name))[0]
            self.db.execute(f"UPDATE characters SET {column} = ? WHERE key = ?", [value, key])

    def _select_lines(self, condition: str, *parameters: Any) -> Iterator[Line]:
        for row in self.db.execute(f"{_SELECT_LINES} WHERE {condition}", parameters):
            yield Line._make((*row[:5], bool(row[5]), bool(row[6]), *row[7:]))


@cached(
    LRUCache(_MAX_CACHED_SPEAKER_COUNTS),
    key=lambda show, *arguments: (show.directory, show.revision, *arguments),
    lock=Lock(),
)
def _count_speakers(show: Show, inferred: bool, episodes: frozenset[str] | None) -> dict[str, int]:
    """Scan the lines of `show`, once for all the connections of this process."""
    rows = show.db.execute(
        "SELECT speaker, count(*) FROM lines"
        " WHERE speaker IS NOT NULL AND NOT deleted AND (? OR NOT inferred)"
        " AND (? OR episode IN (SELECT value FROM json_each(?))) GROUP BY speaker",
        [inferred, episodes is None, json.dumps(list(episodes or ()))],
    )
    return dict(rows.fetchall())

"""`index.db`: the words and embeddings of a show's lines. It is derived, and safe to delete.

It is separate from `lines.db`, so that no search waits for an import. Lines are indexed whole, for
quotes, and as passages of a few sentences, for retrieval by meaning.
"""

import json
import math
import re
import sqlite3
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from cachetools import LRUCache
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from sqlite_utils import Database, Migrations

from ml.common.arrays import Floats, Ints
from ml.common.budget import Budget
from ml.common.database import delete_journal_files, is_corruption_error, open_database, transaction
from ml.errors import UserError
from ml.lines import Line, compute_stable_hash
from ml.retrieval.tables import (
    MAX_PASSAGES_PER_LINE,
    EmbeddingTable,
    Episodes,
    LineTable,
    quantize_embeddings,
)
from ml.retrieval.terms import extract_searchable_terms, extract_terms
from ml.shows.show import Show

INDEX_FILE = "index.db"

_PASSAGE_LENGTH = 160  # Characters.
_MIN_EMBEDDED_LENGTH = 12
_MAX_CACHED_VALUES = 1_000_000
_EMBEDDING_BATCH_SIZE = 2048
_UNEMBEDDED_PASSAGES_QUERY = (
    "SELECT text_hash, text, speaker FROM passages"
    " LEFT JOIN embeddings USING (text_hash) WHERE text_hash IS NOT NULL AND vector IS NULL"
)
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?])(?<!\b[A-Z][rs]\.)(?<!Mrs\.)\s+(?![a-z])|(?<=[。！？])")

migrations = Migrations("index")


@migrations()
def create_tables(db: Database) -> None:
    for statement in (
        "CREATE TABLE state (revision TEXT, encoder TEXT)",
        "INSERT INTO state DEFAULT VALUES",
        "CREATE TABLE lines (id INTEGER PRIMARY KEY, digest INTEGER NOT NULL)",
        "CREATE VIRTUAL TABLE line_words USING fts5(words, speaker UNINDEXED, tokenize = 'ascii')",
        "CREATE VIRTUAL TABLE line_terms USING fts5vocab(line_words, 'row')",
        """CREATE TABLE passages (
            id INTEGER PRIMARY KEY, -- line id * _MAX_PASSAGES_PER_LINE + index within the line
            speaker TEXT NOT NULL,
            text TEXT NOT NULL,
            text_hash INTEGER -- Null if the text is too short to embed.
        )""",
        "CREATE VIRTUAL TABLE passage_words USING fts5(words, speaker, tokenize = 'porter ascii')",
        "CREATE TABLE embeddings (text_hash INTEGER PRIMARY KEY, vector BLOB NOT NULL)",
    ):
        db.execute(statement)


@migrations()
def add_scenes_and_directions(db: Database) -> None:
    """Empty the word tables, to be filled again with the new columns. Embeddings are kept."""
    for statement in (
        "DROP TABLE lines",
        """CREATE TABLE lines (
            id INTEGER PRIMARY KEY,
            digest INTEGER NOT NULL,
            episode TEXT NOT NULL,
            scene INTEGER NOT NULL,
            speaker TEXT NOT NULL,
            length INTEGER NOT NULL
        )""",
        "DROP TABLE line_words",
        "CREATE VIRTUAL TABLE line_words USING fts5(words, tokenize = 'ascii')",
        "DELETE FROM passages",
        "DROP TABLE passage_words",
        "CREATE VIRTUAL TABLE passage_words USING fts5(words, speaker, tokenize = 'porter ascii')",
        "CREATE VIRTUAL TABLE direction_words USING fts5(words, tokenize = 'porter ascii')",
        "ALTER TABLE state ADD COLUMN embedding_run INTEGER NOT NULL DEFAULT 0",
        "UPDATE state SET revision = NULL",
    ):
        db.execute(statement)


class Passage(NamedTuple):
    """A line, or a few sentences of a long one."""

    id: int
    speaker: str
    text: str

    @property
    def line_id(self) -> int:
        return self.id // MAX_PASSAGES_PER_LINE


class LineIndex:
    """The index of the lines whose speaker is known. Opening it brings the words up to date."""

    def __init__(self, show: Show, *, check_integrity: bool = False) -> None:
        """Rebuild the file if it is corrupt. With `check_integrity`, read every page to tell."""
        self.show = show
        self._arrays: LRUCache[Hashable, Ints] = LRUCache(
            _MAX_CACHED_VALUES, lambda ids: len(ids) + 50
        )
        self._lines: tuple[object, LineTable] | None = None
        self._embeddings: tuple[object, EmbeddingTable] | None = None
        path, self._lock_path = show.directory / INDEX_FILE, show.directory / f"{INDEX_FILE}.lock"
        try:
            if self._open_file(path, check_integrity):
                return
        except (UserError, sqlite3.DatabaseError) as error:
            if not is_corruption_error(error.__cause__ or error):
                raise
        delete_journal_files(path)
        path.unlink(missing_ok=True)
        self._open_file(path, check_integrity=False)

    @property
    def revision(self) -> str | None:
        """The revision of the show that is indexed."""
        return self.db.execute("SELECT revision FROM state").fetchone()[0]

    @property
    def encoder(self) -> str | None:
        """The name of the model that computed the embeddings."""
        return self.db.execute("SELECT encoder FROM state").fetchone()[0]

    @cached_property
    def term_frequencies(self) -> dict[str, int]:
        """The number of lines that hold each term."""
        return dict(self.db.execute("SELECT term, doc FROM line_terms").fetchall())

    @cached_property
    def _line_count(self) -> int:
        return self.db.execute("SELECT count(*) FROM lines").fetchone()[0]

    def compute_idf(self, term: str) -> float:
        """Return the inverse frequency of `term` among the lines, in nats."""
        return math.log((self._line_count + 2) / (self.term_frequencies.get(term, 0) + 1))

    def is_being_updated(self) -> bool:
        """Return whether another connection is running `update_words`."""
        with suppress(Timeout), FileLock(self._lock_path, blocking=False):
            return False
        return True

    def update_words(self) -> None:
        """Index the lines that changed. If another process is doing so, keep the older index."""
        if self.revision == self.show.revision:
            return
        lock = FileLock(self._lock_path, blocking=self.revision is None)
        with suppress(Timeout), lock, transaction(self.db), self.show.open_read_transaction():
            revision = self.show.revision
            stale = dict(self.db.execute("SELECT id, digest FROM lines").fetchall())
            changed = []
            for line in self.show.lines():
                if line.known_speaker and stale.get(line.id) == _compute_digest(line):
                    del stale[line.id]
                elif line.known_speaker:
                    changed.append(line)
            self._delete_lines(stale)
            for batch in batched(changed, 10_000, strict=False):
                self._insert_lines(batch)
            self.db.execute("UPDATE state SET revision = ?", [revision])

    def has_all_embeddings(self, encoder: str) -> bool:
        """Return whether `update_embeddings` would find nothing for `encoder` to compute."""
        query = f"{_UNEMBEDDED_PASSAGES_QUERY} LIMIT 1"
        return self.encoder == encoder and not self.db.execute(query).fetchall()

    def update_embeddings(
        self,
        encoder: str,
        embed_texts: Callable[[Sequence[str]], Floats],
        budget: Budget,
        report: Callable[[float], None],
    ) -> bool:
        """Embed new passages until `budget` is spent, the cast's first. Return whether all are."""
        with transaction(self.db):
            self.db.execute(
                "DELETE FROM embeddings WHERE ? OR text_hash NOT IN"
                " (SELECT text_hash FROM passages WHERE text_hash IS NOT NULL)",
                [encoder != self.encoder],
            )
            self.db.execute("UPDATE state SET encoder = ?", [encoder])
        cast = set(self.show.cast())
        rows = self.db.execute(_UNEMBEDDED_PASSAGES_QUERY)
        pending = {row[0]: row[1] for row in sorted(rows, key=lambda row: row[2] not in cast)}
        is_complete = True
        for index, hashes in enumerate(batched(pending, _EMBEDDING_BATCH_SIZE, strict=False)):
            if not budget.remaining_seconds:
                is_complete = False
                break
            report(index * _EMBEDDING_BATCH_SIZE / len(pending))
            vectors = quantize_embeddings(embed_texts([pending[key] for key in hashes]))
            with transaction(self.db):
                self.db.conn.executemany(
                    "INSERT OR REPLACE INTO embeddings (text_hash, vector) VALUES (?, ?)",
                    zip(hashes, map(bytes, vectors), strict=True),
                )
        with transaction(self.db):
            self.db.execute("UPDATE state SET embedding_run = embedding_run + 1")
        return is_complete

    def load_line_table(self) -> LineTable:
        """Return the table of lines, which is read again only after they have changed."""
        revision = self.revision
        if self._lines is None or self._lines[0] != revision:
            query = "SELECT id, episode, scene, speaker, length FROM lines ORDER BY id"
            self._lines = revision, LineTable(self.db.execute(query))
        return self._lines[1]

    def load_embeddings(self) -> EmbeddingTable:
        """Return the embeddings. They are read again after a run of embedding, not during it."""
        state = self.db.execute("SELECT revision, encoder, embedding_run FROM state").fetchone()
        if self._embeddings is None or self._embeddings[0] != state:
            self._embeddings = None
            table = EmbeddingTable(*self.read_embeddings(), self.load_line_table())
            self._embeddings = state, table
        return self._embeddings[1]

    def read_embeddings(
        self, first_line_id: int = 0, last_line_id: float = math.inf
    ) -> tuple[Ints, NDArray[np.int8]]:
        """Return the ascending ids and the embeddings of the passages in a range of lines."""
        ids, buffer = list[int](), bytearray()
        for passage_id, vector in self.db.execute(
            "SELECT id, vector FROM passages JOIN embeddings USING (text_hash)"
            " WHERE id >= ? AND id < ? ORDER BY id",
            [first_line_id * MAX_PASSAGES_PER_LINE, (last_line_id + 1) * MAX_PASSAGES_PER_LINE],
        ):
            ids.append(passage_id)
            buffer += vector
        vectors = np.frombuffer(buffer, np.int8).reshape(len(ids), -1 if ids else 0)
        return np.array(ids, np.int64), vectors

    def get_lines(self, line_ids: Iterable[int]) -> Iterator[Line]:
        """Yield the show's lines for `line_ids`, except those changed since they were indexed."""
        for line in filter(None, map(self.show.get_line, line_ids)):
            stored = self.db.execute("SELECT digest FROM lines WHERE id = ?", [line.id]).fetchone()
            if stored == (_compute_digest(line),) and not line.deleted:
                yield line

    def get_passages(self, passage_ids: Iterable[int]) -> list[Passage]:
        query = "SELECT id, speaker, text FROM passages WHERE id = ?"
        return [Passage(*row) for id_ in passage_ids for row in self.db.execute(query, [int(id_)])]

    def match_passages(
        self, query: str, speaker: str | None, episodes: Episodes, limit: int
    ) -> list[int]:
        """Return the ids of passages that match the FTS5 `query`, best first by BM25."""
        query = f"words: ({query})"
        if speaker:
            query += f" AND speaker: {_create_speaker_term(speaker)}"
        condition, values = create_line_condition(
            f"passage_words.rowid / {MAX_PASSAGES_PER_LINE}", (), episodes
        )
        rows = self.db.execute(
            f"SELECT rowid FROM passage_words WHERE passage_words MATCH ? {condition}"
            " ORDER BY bm25(passage_words, 1, 0) LIMIT ?",
            [query, *values, limit],
        )
        return [passage_id for (passage_id,) in rows]

    def list_passages_with_term(self, term: str, limit: int) -> list[int]:
        """Return the ids of up to `limit` passages that hold some form of `term`."""
        query = "SELECT rowid FROM passage_words WHERE passage_words MATCH ? LIMIT ?"
        return [id_ for (id_,) in self.db.execute(query, [f'words: "{term}"', limit])]

    def get_passage_postings(self, term: str) -> Ints:
        """Return the ascending ids of the passages that hold some form of `term`."""
        return self.get_cached_array(("ids", term), lambda: self._read_postings("passage", term))

    def get_term_rows(self, term: str) -> list[Ints]:
        """Return the `LineTable` rows with `term` in their text, direction and speaker's name."""
        table = self.load_line_table()
        finders: dict[str, Callable[[], Ints]] = {
            "text": lambda: table.find_rows(
                self._read_postings("passage", term) // MAX_PASSAGES_PER_LINE
            ),
            "direction": lambda: table.find_rows(self._read_postings("direction", term)),
            "speaker": lambda: table.find_speaker_rows(term),
        }
        return [self.get_cached_array((field, term), find) for field, find in finders.items()]

    def get_cached_array(self, key: Hashable, compute_array: Callable[[], Ints]) -> Ints:
        """Return `compute_array()`, from a bounded cache by `key` and revision."""
        key = self.revision, key
        if (array := self._arrays.get(key)) is None:
            array = compute_array()
            with suppress(ValueError):  # It is larger than the cache.
                self._arrays[key] = array
        return array

    def _read_postings(self, kind: Literal["passage", "direction"], term: str) -> Ints:
        query = f"SELECT group_concat(rowid) FROM {kind}_words WHERE words MATCH ?"
        (text,) = self.db.execute(query, [f'"{term}"']).fetchone()
        return np.fromstring(text or "", np.int64, sep=",")

    def _open_file(self, path: Path, check_integrity: bool) -> bool:
        """Open and update the index. Return False, with it closed, if it fails the check."""
        with ExitStack() as stack:
            self.db = stack.enter_context(open_database(path, migrations))
            if check_integrity and self.db.execute("PRAGMA quick_check").fetchone() != ("ok",):
                return False
            self.update_words()
            stack.pop_all()
        return True

    def _delete_lines(self, line_ids: Iterable[int]) -> None:
        for line_id in line_ids:
            first = line_id * MAX_PASSAGES_PER_LINE
            for table in ("lines", "line_words", "direction_words"):
                self.db.conn.execute(f"DELETE FROM {table} WHERE rowid = ?", [line_id])
            for table in ("passages", "passage_words"):
                self.db.conn.execute(
                    f"DELETE FROM {table} WHERE rowid >= ? AND rowid < ?",
                    [first, first + MAX_PASSAGES_PER_LINE],
                )

    def _insert_lines(self, lines: Sequence[Line]) -> None:
        connection = self.db.conn
        terms = {line.text: " ".join(extract_terms(line.text)) for line in lines}
        passages = [
            Passage(line.id * MAX_PASSAGES_PER_LINE + index, line.speaker or "", text)
            for line in lines
            for index, text in enumerate(split_passages(line.text))
        ]
        speaker_terms = {name: _create_speaker_term(name) for name in {p.speaker for p in passages}}
        connection.executemany(
            "INSERT INTO lines VALUES (?, ?, ?, ?, ?, ?)",
            ((x.id, _compute_digest(x), x.episode, x.scene, x.speaker, len(x.text)) for x in lines),
        )
        connection.executemany(
            "INSERT INTO line_words (rowid, words) VALUES (?, ?)",
            ((line.id, terms[line.text]) for line in lines),
        )
        connection.executemany(
            "INSERT INTO direction_words (rowid, words) VALUES (?, ?)",
            ((x.id, " ".join(extract_searchable_terms(x.direction))) for x in lines if x.direction),
        )
        connection.executemany(
            "INSERT INTO passages (id, speaker, text, text_hash) VALUES (?, ?, ?, ?)",
            (
                (
                    *p,
                    compute_stable_hash(p.text)
                    if len(p.text.encode()) >= _MIN_EMBEDDED_LENGTH
                    else None,
                )
                for p in passages
            ),
        )
        connection.executemany(
            "INSERT INTO passage_words (rowid, words, speaker) VALUES (?, ?, ?)",
            (
                (
                    p.id,
                    ("-" not in p.text and terms.get(p.text))
                    or " ".join(extract_searchable_terms(p.text)),
                    speaker_terms[p.speaker],
                )
                for p in passages
            ),
        )


def create_line_condition(
    id_expression: str, speakers: Sequence[str], episodes: Episodes
) -> tuple[str, list[str]]:
    """Return SQL that keeps the line ids by any `speakers` and in `episodes`, and its values."""
    columns = {"speaker": speakers or None, "episode": episodes}
    values = {name: json.dumps([*each]) for name, each in columns.items() if each is not None}
    tests = " AND ".join(f"{name} IN (SELECT value FROM json_each(?))" for name in values)
    sql = f"AND (SELECT {tests} FROM lines WHERE id = {id_expression})" if values else ""
    return sql, list(values.values())


def split_sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_BOUNDARY.split(text) if sentence]


def split_passages(text: str) -> list[str]:
    """Group the sentences of `text` into passages of about `_PASSAGE_LENGTH` characters."""
    if len(text) <= _PASSAGE_LENGTH:
        return [text]
    passages: list[str] = []
    for sentence in split_sentences(text):
        if passages and len(passages[-1]) + len(sentence) < _PASSAGE_LENGTH:
            passages[-1] += f" {sentence}"
        else:
            passages.append(sentence)
    return passages[:MAX_PASSAGES_PER_LINE]


def _create_speaker_term(speaker: str) -> str:
    return str(compute_stable_hash(speaker))


def _compute_digest(line: Line) -> int:
    fields = line.episode, str(line.scene), line.speaker or "", line.text, line.direction
    return compute_stable_hash("\n".join(fields))

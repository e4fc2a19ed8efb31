"""Incremental indexing, concurrent readers, and recovery of a damaged index."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from filelock import FileLock
from sqlite_utils import Migrations

from ml.common import database
from ml.common.budget import Budget
from ml.lines import compute_stable_hash
from ml.retrieval import index as index_module
from ml.retrieval import tables
from ml.retrieval.index import INDEX_FILE, LineIndex, split_passages
from ml.retrieval.search import Search
from ml.shows.corrections import exclude_line
from tests.step_budget import StepBudget
from tests.tiny_show import create_scene, import_lines

NEW_TEXT = "A zeppelin has landed on the roof."
NEW_LINES = create_scene(f"Clerk: {NEW_TEXT}", "Captain: Oh.", scene=2)


def embed_texts(texts):
    """Return a unit vector that depends only on each text."""
    rngs = (np.random.default_rng(compute_stable_hash(text)) for text in texts)
    return np.array([rng.choice([-0.125, 0.125], 64) for rng in rngs], np.float32)


def update_embeddings(show, encoder="encoder", budget=None):
    """Return the texts that were embedded, and whether the index is then complete."""
    texts = []
    is_complete = LineIndex(show).update_embeddings(
        encoder,
        lambda batch: texts.extend(batch) or embed_texts(batch),
        budget or Budget(float("inf")),
        lambda fraction: None,
    )
    return texts, is_complete


def find_nearest_text(index, text, speaker=None):
    mask = index.load_line_table().create_mask([speaker] if speaker else [], None)
    ids = index.load_embeddings().search(embed_texts([text])[0], mask, 1)
    return next((passage.text for passage in index.get_passages(ids)), None)


def test_only_changed_lines_are_indexed(library, show, lines, monkeypatch):
    LineIndex(show)
    texts, extract_terms = [], index_module.extract_terms
    monkeypatch.setattr(
        index_module, "extract_terms", lambda t: texts.append(t) or extract_terms(t)
    )
    import_lines(library, NEW_LINES, source="new")
    assert Search(show).find_quote(NEW_TEXT).line.speaker == "Clerk"
    assert texts == [line.text for line in NEW_LINES]


def test_excluded_line_is_not_found_even_in_older_index(show):
    search = Search(show)
    exclude_line(show, search.find_quote("Pivot! Pivot!").line)
    assert search.find_quote("Pivot! Pivot!") is None
    assert "pivot" not in Search(show).term_frequencies


def test_only_new_texts_are_embedded(library, show, lines):
    texts, is_complete = update_embeddings(show)
    assert (sorted(texts), is_complete) == (sorted({line.text for line in lines}), True)
    assert update_embeddings(show) == ([], True)
    import_lines(library, lines + NEW_LINES)
    assert update_embeddings(show) == ([NEW_TEXT], True)
    assert find_nearest_text(LineIndex(show), NEW_TEXT, "Clerk") == NEW_TEXT
    assert find_nearest_text(LineIndex(show), NEW_TEXT, "Captain") != NEW_TEXT
    assert find_nearest_text(LineIndex(show), NEW_TEXT, "Nobody") is None
    assert sorted(update_embeddings(show, "other-encoder")[0]) == sorted([*texts, NEW_TEXT])


def test_embedding_resumes_after_budget_is_spent(show, lines, monkeypatch):
    monkeypatch.setattr(index_module, "_EMBEDDING_BATCH_SIZE", 4)
    first_texts, is_complete = update_embeddings(show, budget=StepBudget(3))
    assert (len(first_texts), is_complete) == (8, False)
    assert sorted(first_texts + update_embeddings(show)[0]) == sorted({x.text for x in lines})


def test_open_index_sees_embedding_of_edited_line(library, show, lines):
    update_embeddings(show)
    import_lines(library, [lines[0]._replace(text=NEW_TEXT), *lines[1:]])
    reader = LineIndex(show)
    assert find_nearest_text(reader, NEW_TEXT) != NEW_TEXT
    update_embeddings(show)
    assert find_nearest_text(reader, NEW_TEXT) == NEW_TEXT
    assert reader.load_embeddings() is reader.load_embeddings()


def test_reader_does_not_wait_for_import(library, show, monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_SECONDS", 0)  # Any wait is then an error.
    with show.edit(), library.open("show") as reader:
        show.db.execute("DELETE FROM lines")
        assert Search(reader).find_quote("Pivot! Pivot!").line.speaker == "Captain"


def test_reader_does_not_wait_for_other_indexer(library, show, monkeypatch):
    indexer = LineIndex(show)
    import_lines(library, NEW_LINES, source="new")
    monkeypatch.setattr(database, "BUSY_TIMEOUT_SECONDS", 0)
    with FileLock(show.directory / f"{INDEX_FILE}.lock"), database.transaction(indexer.db):
        search = Search(show)
        assert search.find_quote("Pivot! Pivot!").line.speaker == "Captain"
        assert search.find_quote(NEW_TEXT) is None
        assert not search.is_outdated()
    assert search.is_outdated()
    assert Search(show).find_quote(NEW_TEXT)


@pytest.mark.parametrize("damage", ["deleted", "header", "truncated"])
def test_damaged_index_is_rebuilt(show, damage):
    LineIndex(show).db.close()
    path = show.directory / INDEX_FILE
    content = path.read_bytes()
    path.unlink()
    if damage != "deleted":
        path.write_bytes(b"x" * 100 + content[100:] if damage == "header" else content[:9000])
    assert Search(show).find_quote("Pivot! Pivot!").line.speaker == "Captain"


def test_integrity_check_rebuilds_index_with_damaged_page(show):
    with closing(LineIndex(show).db) as db:
        query = "SELECT rootpage FROM sqlite_schema WHERE name = 'lines'"
        offset = (db.execute(query).fetchone()[0] - 1) * db.execute("PRAGMA page_size").fetchone()[
            0
        ]
    with (show.directory / INDEX_FILE).open("r+b") as file:
        file.seek(offset)
        file.write(b"x" * 100)
    with pytest.raises(sqlite3.DatabaseError):
        Search(show).find_quote("Pivot! Pivot!")
    LineIndex(show, check_integrity=True)
    assert Search(show).find_quote("Pivot! Pivot!").line.speaker == "Captain"


def test_long_line_is_split_between_sentences():
    text = " ".join(f"Dr. Vale has case number {number} today." for number in range(20))
    passages = split_passages(text)
    assert len(passages) > 1
    assert " ".join(passages) == text
    assert all(passage.startswith("Dr. Vale") for passage in passages)


def test_shortlist_keeps_nearest_passages_within_mask(monkeypatch):
    monkeypatch.setattr(tables, "_MIN_SHORTLIST_SIZE", 100)
    vectors = embed_texts([str(number) for number in range(2000)])
    lines = tables.LineTable((id_, str(id_ % 2), 1, "Clerk", 1) for id_ in range(len(vectors)))
    ids = lines.ids * tables.MAX_PASSAGES_PER_LINE
    table = tables.EmbeddingTable(ids, tables.quantize_embeddings(vectors), lines)
    query = vectors[6] + vectors[7] + vectors[9]
    assert set(table.search(query, lines.create_mask((), None), 3)) == set(ids[[6, 7, 9]])
    assert set(table.search(query, lines.create_mask((), {"1"}), 2)) == set(ids[[7, 9]])


def test_migration_keeps_embeddings(show):
    first_migration = Migrations("index")
    first_migration()(index_module.create_tables)
    with database.open_database(show.directory / INDEX_FILE, first_migration) as db, db.conn:
        db.execute("UPDATE state SET revision = ?, encoder = 'encoder'", [show.revision])
        row = compute_stable_hash("I think the sofa is stuck."), bytes(64)
        db.execute("INSERT INTO embeddings VALUES (?, ?)", row)
    assert Search(show).find_quote("Pivot! Pivot!").line.speaker == "Captain"
    assert len(LineIndex(show).load_embeddings().ids) == 2

"""Opening, naming, locking and removing shows."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from ml.errors import UserError
from ml.retrieval.search import Search
from ml.shows.importing import import_show, import_sources


def test_cast_ignores_inferred_lines(show, tmp_path):
    record = {"episode": "x", "scene": 1, "speaker": "Joey", "text": "Hey.", "inferred": True}
    (tmp_path / "guesses.jsonl").write_text("\n".join([json.dumps(record)] * 50))
    import_sources(show, [str(tmp_path / "guesses.jsonl")])
    assert show.speakers()["Joey"] == 50
    assert show.cast() == ["Monica", "Rachel"]


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("this is REMARK number 3 of episode 7", True),
        ("This was remark number 3 of episode 7!", True),
        ("remark number 3 of episode 7", True),
        ("An entirely different remark about a number", False),
        ('NOT " OR * (', False),
    ],
)
def test_find_quote_matches_approximate_text(show, typed, found):
    quote = Search(show).find_quote(typed)
    assert (quote and quote.line.text) == (
        "This is remark number 3 of episode 7." if found else None
    )


def test_speaker_counts_follow_an_open_edit_and_another_connection(show, library):
    counts = show.speakers()
    line = next(line for line in show.lines() if line.speaker)
    show.speakers().clear()
    assert show.speakers() == counts
    counts[line.speaker] -= 1
    with library.open(show.name) as other, other.edit():
        other.db.execute("UPDATE lines SET deleted = 1 WHERE id = ?", [line.id])
        assert other.speakers() == counts != show.speakers()
        other.mark_changed()
    assert show.speakers() == counts


def test_newer_schema_is_rejected_unmodified(show, library):
    show.db.table("_sqlite_migrations").insert({"migration_set": "show", "name": "future"})
    show.close()
    before = (show.directory / "lines.db").read_bytes()
    with pytest.raises(UserError, match="newer whosaidit"):
        library.open("show")
    assert (show.directory / "lines.db").read_bytes() == before


def test_remove_requires_confirmation(whosaidit, show, library):
    assert whosaidit("remove", "show", stdin="n\n").code == 1
    assert library.list_names() == ["show"]
    whosaidit("remove", "show", stdin="y\n")
    assert library.list_names() == []


@pytest.mark.parametrize("name", ["..", "a/b", "", "x" * 41, "con", "NUL.txt", "com1"])
def test_unsafe_show_name_is_rejected(library, name):
    with pytest.raises(UserError, match="cannot name a show"):
        library.get_directory(name)


def test_import_blocks_replacement_but_not_readers(whosaidit, library, show, source_directory):
    is_importing, may_finish = Event(), Event()

    def pause_import(stage, fraction):
        if fraction > 0.5:
            is_importing.set()
            may_finish.wait(60)

    whosaidit("pack", "show")
    whosaidit("backup", "backup.zip")
    before = whosaidit("export", "show").records
    (source_directory / "0.txt").write_text("Monica: New.\nRachel: Very.\n")
    with ThreadPoolExecutor() as executor:
        sources = [str(source_directory)]
        future = executor.submit(import_show, library, "show", sources, None, pause_import)
        try:
            assert is_importing.wait(60)
            assert whosaidit("export", "show").records == before
            assert len(whosaidit("cast", "show", "--json").records) == 2
            assert whosaidit("pack", "show", "during.zip").code == 0
            for command in (
                ("unpack", "show.zip", "--replace"),
                ("restore", "backup.zip", "--replace"),
                ("remove", "show", "--yes"),
            ):
                assert "Another command is changing show" in whosaidit(*command).err
            assert not future.done()
        finally:
            may_finish.set()
        future.result()
    assert len(whosaidit("export", "show").records) == len(before) + 2


def test_edit_of_replaced_show_is_refused(whosaidit, show):
    whosaidit("pack", "show")
    whosaidit("unpack", "show.zip", "--replace")
    with pytest.raises(UserError, match="was replaced or removed"):
        show.set_notes("Monica", "This would go to a deleted file.")


def test_existing_show_with_reserved_name_opens(library, show):
    show.close()
    show.directory.rename(library.shows_directory / "con")
    with library.open("con") as renamed:
        assert renamed.cast() == ["Monica", "Rachel"]

"""Finding real lines by their words."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ml.errors import PublicError
from ml.lines import EpisodePosition, Line, LineFilter
from ml.retrieval.search import Search
from tests.tiny_show import create_scene, import_lines

LIGHTHOUSE = "I don't believe that lighthouse was ever painted green."


@pytest.fixture
def search(show):
    return Search(show)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Pivot! Pivot!", "Here we go. Pivot! Pivot! Pivot! Pivot!"),
        ("i dont believe that LIGHTHOUSE was ever painted green", LIGHTHOUSE),
        ("lighthouse was ever painted", LIGHTHOUSE),
        ("I don't beleive that lighthouse was ever painted green", LIGHTHOUSE),
        ("去山上照顾蜜蜂", "我每天早上都去山上照顾蜜蜂。"),
        ("die bluten sind schon", "Die Blüten sind schön."),
        ("and your", None),
        ("The green sofa believes in a lighthouse", None),
        ("?!", None),
    ],
)
def test_quote_is_found(search, text, expected):
    quote = search.find_quote(text)
    assert (quote and quote.line.text) == expected


def test_quote_has_context_and_other_speakers(search):
    quote = search.find_quote("I think the sofa is stuck")
    assert (quote.line.speaker, quote.also_said_by, quote.before) == ("Clerk", ["Captain"], [])
    assert "Pivot" in quote.after[0].text


def test_copied_run_of_words_is_found(search):
    (line,) = search.find_copied_lines("Well, believe that lighthouse was ever painted green? No.")
    assert line.text == LIGHTHOUSE
    assert len(search.find_copied_lines("I think the sofa is stuck!")) == 2
    assert not search.find_copied_lines("That lighthouse was ever so tall and painted green.")


def test_results_are_limited_to_speaker(search):
    assert {line.speaker for line in search.matching("stuck sofa", "Captain")} == {"Captain"}
    assert [line.speaker for line in search.sample_lines(LineFilter(("Clerk",)), 1)] == ["Clerk"]
    assert search.find_most_similar("A green lighthouse", "Clerk").text == LIGHTHOUSE
    assert search.find_most_similar("lighthouse", "Captain") is None


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(['"', "NOT ", "OR ", "*", "^", "sofa ", "\0"]) | st.text("a界'(:")))
def test_query_syntax_is_only_text(search, lines, parts):
    text = "".join(parts)
    quote, similar = search.find_quote(text), search.find_most_similar(text, "Clerk")
    found = [quote and quote.line, similar, *search.matching(text), *search.find_copied_lines(text)]
    assert {line.key for line in found if line} <= {line.key for line in lines}


def test_repeated_word_has_bounded_query_size(library, show):
    import_lines(library, create_scene("Clerk: I, I, I did.", "Captain: I see."), source="new")
    search, statements = Search(show), []
    search.index.db.conn.set_trace_callback(statements.append)
    text = "I " * 2000
    assert search.find_quote(text) is None
    assert search.find_most_similar(text, "Clerk").text == "I, I, I did."
    # FTS5 scans a term's postings once for each time that the term is in the query.
    queries = [sql.split("MATCH '")[1].split("'")[0] for sql in statements if "MATCH '" in sql]
    assert 0 < sum(len(query.split()) for query in queries) < 50


def test_every_lookup_keeps_to_allowed_episodes(search):
    for episodes, expected in (({"extra"}, True), ({"00", "01"}, False), (set(), False)):
        line_filter = LineFilter(episode=min(episodes, default="none"))
        found = [
            search.find_quote(LIGHTHOUSE, episodes),
            search.find_quote(LIGHTHOUSE.replace("believe", "beleive"), episodes),
            search.find_most_similar("green lighthouse", "Clerk", episodes),
            search.matching("painted green", line_filter=line_filter),
        ]
        assert list(map(bool, found)) == [expected] * len(found)


def test_description_matches_compound_direction_and_scene(library, show):
    scenes = [
        *create_scene("Clerk: Where is the kettle?", "Captain: I sold it.", scene=2),
        *create_scene("Captain: A hat.", "Clerk: Why is the kettle wet?", scene=3),
        Line("extra", 3, "Captain", "No idea.", "hides a yo-yo"),
    ]
    import_lines(library, [line._replace(episode="new") for line in scenes], source="new")
    search = Search(show)
    assert [line.text for line in search.matching("yoyo")] == ["No idea."]
    assert {line.scene for line in search.matching("a kettle and yoyos", limit=2)} == {3}
    assert search.matching("Clerk asks about the sold kettle")[0].scene == 2
    assert search.matching("is the")[0].text.count(" is the ") == 1
    assert search.matching("zzyzx") == []


def test_spoiler_limit_hides_later_speakers(library, show):
    import_lines(library, create_scene("Ghost: Boo.", "Clerk: Oh.", episode="S02E01"), "later")
    import_lines(library, create_scene("Captain: Hi.", "Clerk: Bye.", episode="S01E01"), "earlier")
    search, spoiler_filter = Search(show), LineFilter(last_episode=EpisodePosition(1))
    assert search.narrow_filter(LineFilter(), "ghost", "2x01") == LineFilter(
        ("Ghost",), (), "S02E01"
    )
    with pytest.raises(PublicError, match=r"Choose from: C\w+, C\w+\.$"):
        search.narrow_filter(spoiler_filter, "ghost", "")

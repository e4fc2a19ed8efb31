"""Find real lines: by their words, in other words, or from a description."""

import random
from collections.abc import Iterable, Sequence
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np
from rapidfuzz import fuzz

from ml.common.arrays import Ints
from ml.errors import PublicError
from ml.lines import Line, LineFilter
from ml.results import Quote, check_text_length
from ml.retrieval.index import LineIndex, create_line_condition
from ml.retrieval.moments import rank_lines
from ml.retrieval.paraphrases import find_paraphrase
from ml.retrieval.tables import Episodes
from ml.retrieval.terms import extract_terms
from ml.shows.show import Show

_MIN_MATCH_SCORE, _MIN_TYPO_SCORE = 85, 95
# The fewest words that identify part of a longer speech, or a slightly misquoted line.
_MIN_EXCERPT_WORDS, _MIN_FUZZY_WORDS, _MIN_FUZZY_EXCERPT_WORDS = 4, 4, 7
_COPIED_RUN_LENGTH = 7
_RARE_TERM_COUNT = 5
_MAX_RARE_FREQUENCY, _MAX_UNCOMMON_FREQUENCY = 12, 60
_MAX_CANDIDATES, _MAX_RANKED_LINES = 300, 1000
_MAX_QUERY_WORDS, _MAX_PHRASE_WORDS = 40, 10
_STANDALONE_LENGTHS = (40, 300)


class Recognition(NamedTuple):
    """The real line that a text quotes, or else one that it may have meant."""

    quote: Quote | None
    near_miss: Line | None = None


class ScoredLine(NamedTuple):
    """A search result. Scores for one query are comparable across shows."""

    line: Line
    score: float


class Search:
    """Searches the lines whose speaker is known. Creating one brings the index up to date."""

    def __init__(self, show: Show) -> None:
        self.index = LineIndex(show)
        self.revision = self.index.revision

    @property
    def term_frequencies(self) -> dict[str, int]:
        """The number of lines that hold each term."""
        return self.index.term_frequencies

    def is_outdated(self) -> bool:
        """Return whether the show has changed, or False while another process updates the index."""
        return self.revision != self.index.show.revision and not self.index.is_being_updated()

    def find_quote(self, text: str, episodes: Episodes = None) -> Quote | None:
        """Return the real line that `text` quotes, in whole or in part, even in other words."""
        return self.recognize_line(text, episodes).quote

    def recognize_line(self, text: str, episodes: Episodes = None) -> Recognition:
        """Match `text` to a line of `episodes`: exactly, with small mistakes, or in other words."""
        if not (terms := extract_terms(text)):
            return Recognition(None)
        line_ids = self._match_exact(terms, episodes) or self._match_fuzzy(terms, episodes)
        if matches := list(self.index.get_lines(line_ids)):
            return Recognition(self._create_quote(matches, is_paraphrase=False))
        paraphrase = find_paraphrase(self.index, text, episodes)
        if paraphrase and paraphrase.score > 0:
            return Recognition(self._create_quote([paraphrase.line], is_paraphrase=True))
        return Recognition(None, paraphrase.line if paraphrase else None)

    def find_copied_lines(self, text: str) -> list[Line]:
        """Return the lines that `text` equals, or with which it shares seven words in a row."""
        terms = extract_terms(text)[: 2 * _MAX_QUERY_WORDS]
        if len(terms) < _MIN_EXCERPT_WORDS:
            return []
        starts = range(len(terms) - _COPIED_RUN_LENGTH + 1)
        if runs := [" ".join(terms[start : start + _COPIED_RUN_LENGTH]) for start in starts]:
            rows = self._select_rows(_join_with_or(runs), None)
        else:
            rows = self._select_equal(terms, None)
        return list(self.index.get_lines(line_id for line_id, _ in rows))

    def matching(
        self,
        text: str,
        speaker: str | None = None,
        limit: int = 25,
        line_filter: LineFilter | None = None,
    ) -> list[Line]:
        """Return up to `limit` lines by `speaker` that `text` quotes or describes, best first."""
        line_filter = line_filter or LineFilter()
        if speaker:
            line_filter = line_filter._replace(speakers=(speaker,))
        return [result.line for result in self.score_lines(text, line_filter, limit)]

    def score_lines(self, text: str, line_filter: LineFilter, limit: int) -> list[ScoredLine]:
        """Return the results of `matching` with their scores."""
        check_text_length(text)
        episodes, speakers = self.index.show.select_episodes(line_filter), line_filter.speakers
        mask = self.index.load_line_table().create_mask(speakers, episodes)
        if not ((terms := extract_terms(text)) and mask.any()):
            return []
        phrase_rows = self._select_containing(terms, episodes, speakers) if len(terms) > 1 else []
        scores = rank_lines(self.index, text, mask, [id_ for id_, _ in phrase_rows], limit)
        return [ScoredLine(line, scores[line.id]) for line in self.index.get_lines(scores)]

    def find_most_similar(self, text: str, speaker: str, episodes: Episodes = None) -> Line | None:
        """Return the line by `speaker` that shares the most rare words with `text`."""
        if not (rare_terms := self._select_rarest(extract_terms(text))):
            return None
        # Ranking every line that has a common word is slow, so the rarest are tried alone first.
        totals = accumulate(map(self.term_frequencies.__getitem__, rare_terms))
        rarest = rare_terms[: max(1, sum(total <= _MAX_RANKED_LINES for total in totals))]
        any_term = _join_with_or(rare_terms)
        condition, values = create_line_condition("line_words.rowid", [speaker], episodes)
        for query in (f"({_join_with_or(rarest)}) AND ({any_term})", any_term):
            rows = self.index.db.execute(
                f"SELECT rowid FROM line_words WHERE line_words MATCH ? {condition}"
                " ORDER BY bm25(line_words) LIMIT 1",
                [query, *values],
            )
            for line in self.index.get_lines([line_id for (line_id,) in rows]):
                return line
        return None

    def sample_lines(self, line_filter: LineFilter, limit: int) -> list[Line]:
        """Return random lines within `line_filter`, long enough to stand alone if there are any."""
        table, (shortest, longest) = self.index.load_line_table(), _STANDALONE_LENGTHS

        def find_rows() -> Ints:
            episodes = self.index.show.select_episodes(line_filter)
            mask = table.create_mask(line_filter.speakers, episodes)
            standalone = mask & (table.lengths >= shortest) & (table.lengths <= longest)
            return np.flatnonzero(standalone if standalone.any() else mask)

        rows = self.index.get_cached_array(line_filter, find_rows)
        sample = rows[random.sample(range(len(rows)), min(limit, len(rows)))]
        return list(self.index.get_lines(table.ids[sample].tolist()))

    def list_speakers(self, episodes: Episodes) -> list[str]:
        """Return those who speak in `episodes`, the main characters first."""
        return self.index.load_line_table().list_speakers(episodes)

    def narrow_filter(self, line_filter: LineFilter, character: str, episode: str) -> LineFilter:
        """Add the typed `character` and `episode`, unless empty, to `line_filter`.

        Raise PublicError, revealing nothing past the spoiler limit, if the show lacks either,
        or has none of the filter's seasons.
        """
        show, spoiler_filter = self.index.show, LineFilter(last_episode=line_filter.last_episode)
        if line_filter.seasons and not show.select_episodes(line_filter):
            raise PublicError(
                f"{show.name} has no such season to choose, or its seasons are not known."
            )
        if character:
            names = self.list_speakers(show.select_episodes(spoiler_filter))
            name = character if character in names else show.find_character(character, names)
            line_filter = line_filter._replace(speakers=(name,))
        if episode:
            line_filter = line_filter._replace(
                episode=show.find_episode(episode, spoiler_filter).name
            )
        return line_filter

    def _create_quote(self, matches: Sequence[Line], is_paraphrase: bool) -> Quote:
        """Return the first line of the speaker who has the most of `matches`."""
        speakers = [line.speaker for line in matches if line.speaker]
        first, *others = sorted(dict.fromkeys(speakers), key=speakers.count, reverse=True)
        line = matches[speakers.index(first)]
        before, after = self.index.show.get_context(line, before=2, after=1)
        return Quote(line, before, after, others, is_paraphrase)

    def _match_exact(self, terms: Sequence[str], episodes: Episodes) -> list[int]:
        """Match a whole line, or an excerpt that is long enough or has a rare word."""
        if not all(term in self.term_frequencies for term in terms):
            return []
        rows = self._select_equal(terms, episodes)
        is_rare = min(map(self.term_frequencies.__getitem__, terms)) <= _MAX_RARE_FREQUENCY
        if not rows and len(terms) >= (2 if is_rare else _MIN_EXCERPT_WORDS):
            rows = self._select_containing(terms, episodes)
        return [line_id for line_id, _ in rows]

    def _match_fuzzy(self, terms: Sequence[str], episodes: Episodes) -> list[int]:
        rare_terms = self._select_rarest(terms)
        if len(terms) < _MIN_FUZZY_WORDS or len(rare_terms) < 2:
            return []
        # Any word may be the misquoted one, so a line needs only most of the rare ones.
        groups = combinations(map(_format_phrase, rare_terms), (len(rare_terms) + 2) // 2)
        query = " OR ".join(f"({' AND '.join(group)})" for group in groups)
        uncommon = {t for t in rare_terms if self.term_frequencies[t] <= _MAX_UNCOMMON_FREQUENCY}
        phrase, scores = " ".join(terms), {}
        for line_id, line_words in self._select_rows(query, episodes):
            is_excerpt = len(terms) >= _MIN_FUZZY_EXCERPT_WORDS and len(line_words) > len(phrase)
            compare = fuzz.partial_ratio if is_excerpt else fuzz.ratio
            # A sentence of common words resembles some line by chance, so it may have only a typo.
            cutoff = (
                _MIN_TYPO_SCORE if uncommon.isdisjoint(line_words.split()) else _MIN_MATCH_SCORE
            )
            scores[line_id] = compare(phrase, line_words, score_cutoff=cutoff)
        best_score = max(scores.values(), default=0)
        return [line_id for line_id, score in scores.items() if score and score == best_score]

    def _select_rarest(self, terms: Iterable[str]) -> list[str]:
        known_terms = [term for term in dict.fromkeys(terms) if term in self.term_frequencies]
        return sorted(known_terms, key=self.term_frequencies.__getitem__)[:_RARE_TERM_COUNT]

    def _select_equal(self, terms: Sequence[str], episodes: Episodes) -> list[tuple[int, str]]:
        # A phrase query costs a scan for each of its words, so only the start is looked up.
        start = _format_phrase(" ".join(terms[:_MAX_PHRASE_WORDS]))
        return self._select_rows(f"^{start}", episodes, (), "AND words = ?", " ".join(terms))

    def _select_containing(
        self, terms: Sequence[str], episodes: Episodes, speakers: Sequence[str] = ()
    ) -> list[tuple[int, str]]:
        start = _format_phrase(" ".join(terms[:_MAX_PHRASE_WORDS]))
        return self._select_rows(start, episodes, speakers, "AND instr(words, ?)", " ".join(terms))

    def _select_rows(
        self,
        query: str,
        episodes: Episodes,
        speakers: Sequence[str] = (),
        condition: str = "",
        *values: str,
    ) -> list[tuple[int, str]]:
        """Return the id and the words of lines that match the FTS5 `query` and `condition`."""
        line_condition, line_values = create_line_condition("line_words.rowid", speakers, episodes)
        return self.index.db.conn.execute(
            "SELECT rowid, words FROM line_words"
            f" WHERE line_words MATCH ? {condition} {line_condition} LIMIT ?",
            [query, *values, *line_values, _MAX_CANDIDATES],
        ).fetchall()


def _join_with_or(phrases: Iterable[str]) -> str:
    return " OR ".join(map(_format_phrase, phrases))


def _format_phrase(phrase: str) -> str:
    """Quote `phrase`, so that a word such as NOT is only a word. Terms hold no quotation marks."""
    return f'"{phrase}"'

"""Candidates for "Finish the quote": a line whose last one or two words are hidden."""

import re

import numpy as np

from bot.quiz.builders.corpus import Corpus
from bot.quiz.builders.ranking import FAMOUS_QUALITY, assign_ease, select_best_rows
from bot.quiz.questions import Mode, QuestionCandidate
from ml.common.arrays import Floats
from ml.lines import WORD, split_words

MIN_SHOWN_WORDS = 3
MAX_LINE_LENGTH = 160

_MIN_HIDDEN_LETTERS = 4
_MIN_RARITY = 0.5
_SENTENCE_END = re.compile(r"(?:[.!。！]|[!?？]+)[\"'”」]?")


def build_candidates(corpus: Corpus, qualities: Floats) -> list[QuestionCandidate]:
    """Return the best short lines that end in an uncommon word. A more frequent word is easier."""
    last_indices = np.cumsum(corpus.word_counts) - 1
    last_tokens = corpus.tokens[last_indices]
    is_suitable = (corpus.rarities[last_tokens] >= _MIN_RARITY) & (
        corpus.text_lengths <= MAX_LINE_LENGTH
    )
    is_suitable |= qualities == FAMOUS_QUALITY
    candidates, frequencies = [], []
    for row in select_best_rows(corpus, np.where(is_suitable, qualities, np.nan)):
        if answer := _find_ending(corpus, corpus.lines[row].text, int(last_indices[row])):
            candidates.append(corpus.create_candidate(row, Mode.FINISH, answer, {}, qualities[row]))
            frequencies.append(corpus.frequencies[last_tokens[row]] / len(answer.split()) ** 2)
    return assign_ease(candidates, frequencies)


def _find_ending(corpus: Corpus, text: str, last_index: int) -> str | None:
    """Return the words that end the last sentence of `text`, unless they make a poor question.

    `last_index` is the index of its last word in `corpus.tokens`.
    """
    words = list(WORD.finditer(text))
    if len(words) <= MIN_SHOWN_WORDS or not _SENTENCE_END.fullmatch(text, words[-1].end()):
        return None
    last, previous = words[-1], words[-2]
    separator = text[previous.end() : last.start()]
    if separator not in ("", " ", "-"):  # The name of whoever is addressed, or an interjection.
        return None
    word_id = corpus.word_ids.get("".join(split_words(previous[0])))
    is_compound = word_id is not None and corpus.rarities[word_id] >= _MIN_RARITY + 0.1
    is_short = len(last[0]) < _MIN_HIDDEN_LETTERS
    hides_two = (is_compound or is_short or separator == "-") and len(words) > MIN_SHOWN_WORDS + 1
    if not separator and (not hides_two or _splits_unspaced_word(corpus, last_index)):
        return None
    start = (previous if hides_two else last).start()
    is_already_shown = set(split_words(last[0])) <= set(split_words(text[:start]))
    return None if is_already_shown else text[start : last.end()]


def _splits_unspaced_word(corpus: Corpus, last_index: int) -> bool:
    """Return whether the last pair of characters is no more frequent than the pair before it.

    In a script without spaces each character is a token, and a word is a frequent pair of them.
    """
    bigrams = corpus.bigrams
    boundary_id, hidden_id = bigrams.token_ids[last_index - 1 : last_index + 1]
    return bool(bigrams.counts[boundary_id] >= bigrams.counts[hidden_id])

"""The rules of the daily puzzle: name a line's speaker, its episode and its missing words.

Everything that a player sees is a pure function of the puzzle's content and their guesses.
`bot.db` stores `PuzzleContent` and `Guess` by field name.
"""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from random import Random
from typing import NamedTuple, Self

from rapidfuzz import fuzz

from bot.quiz.questions import Level, Question
from bot.quiz.scoring import compute_points
from ml.lines import WORD, Episode, Turn, split_words

MAX_GUESSES = 6
MAX_OPTIONS = 25
"""The most that a Discord select menu holds."""

HIDDEN_SPEAKER = "???"
_BLANK = "____"
_SHORTLIST_SIZE = 3
_NEAR_EPISODE_DISTANCE = 2
_MIN_NEAR_WORDS_RATIO = 65
# A shorter line does not identify its scene, and many lookups would contain it.
_MIN_WITHHELD_HINT_WORDS = 6
# The rest is more than the typos that `check_answer` forgives, so the hints never spell an answer.
_MAX_REVEALED_LETTER_SHARE = 0.6
_MIN_REDACTED_WORD_LENGTH = 4


class Mark(StrEnum):
    """The result of one part of a guess."""

    CORRECT = "correct"
    NEAR = "near"
    WRONG = "wrong"

    @property
    def square(self) -> str:
        return {"correct": "🟩", "near": "🟨", "wrong": "⬜"}[self]


class Hint(StrEnum):
    """What a miss reveals besides letters, in order. A hint that would add nothing is skipped."""

    LINE_BEFORE = auto()
    LINE_AFTER = auto()
    SCENE_NAMES = auto()
    SAME_EPISODE = auto()
    SAME_SPEAKER = auto()
    SEASON = auto()
    SHORTLIST = auto()


class PuzzleStatus(StrEnum):
    """Whether a puzzle accepts guesses. A moderator can withdraw one before it closes."""

    OPEN = "open"
    CLOSED = "closed"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class PuzzleContent:
    """A "Finish the quote" question, with the options for its speaker and its episode.

    `episodes` is in broadcast order. `shortlist` holds the speaker among a few others.
    `related_lines` are the hints `SAME_EPISODE` and `SAME_SPEAKER`, for a line with little context.
    """

    question: Question
    level: Level
    speakers: list[str]
    episodes: list[Episode]
    shortlist: list[str]
    related_lines: dict[Hint, str] = field(default_factory=dict)
    was_reported: bool = False
    """Keeps the line out of public posts, also after the operator has resolved the report."""

    @classmethod
    def create(
        cls,
        question: Question,
        level: Level,
        cast: Sequence[str],
        episodes: Sequence[Episode],
        rng: Random,
    ) -> Self:
        """Sample the options of `question` from `cast` and `episodes`, which include its own."""
        speakers = _sample_including(cast, question.speaker, MAX_OPTIONS, rng)
        episode = next(episode for episode in episodes if episode.name == question.episode)
        others_in_scene = _get_others_in_scene(question)
        absent_speakers = [name for name in speakers if name not in others_in_scene]
        return cls(
            question,
            level,
            sorted(speakers),
            _sample_including(episodes, episode, MAX_OPTIONS, rng),
            sorted(_sample_including(absent_speakers, question.speaker, _SHORTLIST_SIZE, rng)),
        )

    @property
    def episode(self) -> Episode:
        return self.episodes[self.get_episode_index(self.question.episode)]

    @property
    def open_text(self) -> str:
        """The line with a blank for each missing word."""
        start, answer, end = self.question.text.rpartition(self.question.answer)
        return start + WORD.sub(_BLANK, answer) + end

    @property
    def hint_texts(self) -> list[str]:
        """The other lines that the hints reveal."""
        turns = self.question.before + self.question.after
        return [*(turn.text for turn in turns), *self.related_lines.values()]

    @property
    def withheld_texts(self) -> list[str]:
        """The lines whose scene would give the answers: its own, and the long ones of its hints."""
        hints = (t for t in self.hint_texts if len(split_words(t)) >= _MIN_WITHHELD_HINT_WORDS)
        return [self.question.text, *hints]

    @property
    def has_seasons(self) -> bool:
        """Whether the episode's season is known, and some option is from another."""
        season = self.episode.season
        return season is not None and any(other.season != season for other in self.episodes)

    def get_episode_index(self, name: str) -> int:
        return [episode.name for episode in self.episodes].index(name)

    def list_hints(self) -> list[Hint]:
        question = self.question
        is_informative = {
            Hint.LINE_BEFORE: bool(question.before),
            Hint.LINE_AFTER: bool(question.after),
            Hint.SCENE_NAMES: bool(_get_others_in_scene(question)),
            Hint.SEASON: self.has_seasons,
            Hint.SHORTLIST: len(self.shortlist) < len(self.speakers),
        }
        hints = [hint for hint in Hint if is_informative.get(hint, hint in self.related_lines)]
        return hints[: MAX_GUESSES - 1]

    def remove_hint_texts(self, texts: Collection[str]) -> Self:
        """Return the content without those of its `hint_texts` that are in `texts`."""
        before, after = (
            [turn for turn in turns if turn.text not in texts]
            for turns in (self.question.before, self.question.after)
        )
        question = replace(self.question, before=before, after=after)
        lines = {hint: text for hint, text in self.related_lines.items() if text not in texts}
        return replace(self, question=question, related_lines=lines)


@dataclass(frozen=True, kw_only=True)
class Puzzle:
    """One day's puzzle for a guild and show. `is_scheduled` is True once a schedule posts it."""

    id: int = 0
    guild_id: int
    show: str
    number: int
    closes_at: float
    content: PuzzleContent
    status: PuzzleStatus = PuzzleStatus.OPEN
    is_scheduled: bool = False

    def is_open(self, now: float) -> bool:
        return self.status is PuzzleStatus.OPEN and now < self.closes_at


@dataclass(frozen=True)
class Guess:
    """A speaker, a `Line.episode` and the mark of the typed words, which are never stored."""

    speaker: str
    episode: str
    words_mark: Mark


class Marks(NamedTuple):
    """One row of the grid."""

    speaker: Mark
    episode: Mark
    words: Mark

    def format(self) -> str:
        return "".join(mark.square for mark in self)


@dataclass(frozen=True)
class Board:
    """One player's progress."""

    content: PuzzleContent
    guesses: tuple[Guess, ...] = ()

    @property
    def last_marks(self) -> Marks:
        """The marks of the last guess. A correct part stays correct in later guesses."""
        if not self.guesses:
            return Marks(Mark.WRONG, Mark.WRONG, Mark.WRONG)
        return self.compute_marks(self.guesses[-1])

    @property
    def is_solved(self) -> bool:
        return all(mark is Mark.CORRECT for mark in self.last_marks)

    @property
    def is_finished(self) -> bool:
        return self.is_solved or len(self.guesses) >= MAX_GUESSES

    @property
    def hints(self) -> list[Hint]:
        return self.content.list_hints()[: len(self.guesses)]

    def add_guess(self, speaker_index: int | None, episode_index: int | None, words: str) -> Self:
        """Return the board after a guess. The indexes are into the content's options.

        A part that is already solved keeps its answer, and a part with one option takes None.
        """
        if self.is_finished:
            raise ValueError(f"The board is finished after {len(self.guesses)} guesses.")
        content, speakers, episodes = self.content, self.list_speakers(), self.list_episodes()
        speaker = speakers[0] if len(speakers) == 1 else content.speakers[speaker_index or 0]
        episode = episodes[0] if len(episodes) == 1 else content.episodes[episode_index or 0]
        guess = Guess(speaker, episode.name, self._compute_words_mark(words))
        return replace(self, guesses=(*self.guesses, guess))

    def compute_marks(self, guess: Guess) -> Marks:
        """Mark `guess`. Near means a speaker from the scene, or an episode of the same season."""
        content, question = self.content, self.content.question
        offset = self.compute_episode_offset(guess)
        if content.has_seasons:
            episode = content.episodes[content.get_episode_index(guess.episode)]
            is_near_episode = episode.season == content.episode.season
        else:
            is_near_episode = abs(offset) <= _NEAR_EPISODE_DISTANCE
        is_in_scene = guess.speaker in _get_others_in_scene(question)
        return Marks(
            _select_mark(guess.speaker == question.speaker, is_in_scene),
            _select_mark(offset == 0, is_near_episode),
            guess.words_mark,
        )

    def compute_episode_offset(self, guess: Guess) -> int:
        """Return how many options after the episode of `guess` the answer is."""
        content = self.content
        answer_index = content.get_episode_index(content.question.episode)
        return answer_index - content.get_episode_index(guess.episode)

    def list_speakers(self) -> list[str]:
        """Return the speakers that the guesses and hints have not ruled out."""
        content = self.content
        if self.last_marks.speaker is Mark.CORRECT:
            return [content.question.speaker]
        excluded = {guess.speaker for guess in self.guesses}
        if Hint.SCENE_NAMES in self.hints:
            excluded |= _get_others_in_scene(content.question)
        names = content.shortlist if Hint.SHORTLIST in self.hints else content.speakers
        return [name for name in names if name not in excluded]

    def list_episodes(self) -> list[Episode]:
        """Return the episodes that the guesses and hints have not ruled out."""
        content = self.content
        start, stop = 0, len(content.episodes)
        for guess in self.guesses:
            index, offset = (
                content.get_episode_index(guess.episode),
                self.compute_episode_offset(guess),
            )
            if offset >= 0:
                start = max(start, index + (offset > 0))
            if offset <= 0:
                stop = min(stop, index + (offset == 0))
        episodes = content.episodes[start:stop]
        if Hint.SEASON in self.hints:
            return [episode for episode in episodes if episode.season == content.episode.season]
        return episodes

    def list_scene_turns(self) -> tuple[list[Turn], Turn, list[Turn]]:
        """Return the revealed lines before the puzzle's line, that line, and those after it.

        A speaker is None until the names are revealed.
        """
        question, hints = self.content.question, self.hints
        has_speaker = self.last_marks.speaker is Mark.CORRECT
        has_words = self.last_marks.words is Mark.CORRECT
        own_name = question.speaker if has_speaker else HIDDEN_SPEAKER

        def redact_turn(turn: Turn) -> Turn:
            speaker = own_name if turn.speaker == question.speaker else turn.speaker
            return Turn(speaker if Hint.SCENE_NAMES in hints else None, self.redact_text(turn.text))

        before = question.before if Hint.SCENE_NAMES in hints else question.before[-1:]
        return (
            [*map(redact_turn, before)] if Hint.LINE_BEFORE in hints else [],
            Turn(own_name, question.text if has_words else self.content.open_text),
            [*map(redact_turn, question.after)] if Hint.LINE_AFTER in hints else [],
        )

    def redact_text(self, text: str) -> str:
        """Blank the missing words in `text` until they are solved, also at the start of a word."""
        if self.last_marks.words is Mark.CORRECT:
            return text
        answer = self.content.question.answer
        words = [word for word in WORD.findall(answer) if len(word) >= _MIN_REDACTED_WORD_LENGTH]
        pattern = "|".join(map(re.escape, [answer, *words]))
        return re.sub(rf"(?<![a-z])(?:{pattern})", _BLANK, text, flags=re.IGNORECASE)

    def format_letters(self) -> str:
        """Return the missing words as "b a _ _   c _ _". Each miss reveals more of their starts."""
        words = [
            [str(letter) for letter in unicodedata.iter_graphemes(word)]
            for word in self.content.question.answer.split()
        ]
        positions = sorted(
            (letter_index == len(word) - 1, letter_index, word_index)
            for word_index, word in enumerate(words)
            for letter_index, letter in enumerate(word)
            if letter[0].isalnum()
        )
        max_count = int(_MAX_REVEALED_LETTER_SHARE * len(positions))
        revealed_count = math.ceil(max_count * min(1, len(self.guesses) / (MAX_GUESSES - 1)))
        for _, letter_index, word_index in positions[revealed_count:]:
            words[word_index][letter_index] = "_"
        return "   ".join(" ".join(word) for word in words)

    def format_score(self) -> str:
        """Return "3/6", or "X/6" if the board is not solved."""
        return f"{len(self.guesses) if self.is_solved else 'X'}/{MAX_GUESSES}"

    def format_grid(self) -> str:
        """Return a row of squares for each guess, which names nothing."""
        return "\n".join(self.compute_marks(guess).format() for guess in self.guesses)

    def compute_points(self, streak: int) -> int:
        """Return the leaderboard points. Unused guesses score as unused time does in a quiz."""
        unused_share = (MAX_GUESSES - len(self.guesses)) / (MAX_GUESSES - 1)
        return compute_points(self.content.level, unused_share, streak) if self.is_solved else 0

    def _compute_words_mark(self, words: str) -> Mark:
        question = self.content.question
        typed, expected = split_words(words), split_words(question.answer)
        ratio = fuzz.ratio(" ".join(typed), " ".join(expected))
        return _select_mark(
            self.last_marks.words is Mark.CORRECT or question.check_answer(words),
            ratio >= _MIN_NEAR_WORDS_RATIO or any(word in expected for word in typed),
        )


class PuzzleRecord(NamedTuple):
    """A player's totals. `solved_counts[i]` is the number of puzzles solved in `i + 1` guesses."""

    play_count: int = 0
    solved_counts: tuple[int, ...] = (0,) * MAX_GUESSES
    streak: int = 0
    best_streak: int = 0
    last_solved_number: int = 0

    def expire_streak(self, number: int) -> Self:
        """Return the record with no streak if the puzzle before `number` was not solved."""
        return self if self.last_solved_number >= number - 1 else self._replace(streak=0)

    def add_guess(self, board: Board, number: int) -> Self:
        """Return the record after the last guess of `board`, in the puzzle with `number`."""
        guess_count, record = len(board.guesses), self.expire_streak(number)
        record = record._replace(play_count=self.play_count + (guess_count == 1))
        if not board.is_solved:
            return record._replace(streak=0) if board.is_finished else record
        solved_counts = list(self.solved_counts)
        solved_counts[guess_count - 1] += 1
        return record._replace(
            solved_counts=tuple(solved_counts),
            streak=record.streak + 1,
            best_streak=max(self.best_streak, record.streak + 1),
            last_solved_number=number,
        )


def _select_mark(is_correct: bool, is_near: bool) -> Mark:
    return Mark.CORRECT if is_correct else Mark.NEAR if is_near else Mark.WRONG


def _get_others_in_scene(question: Question) -> set[str]:
    speakers = {turn.speaker for turn in question.before + question.after if turn.speaker}
    return speakers - {question.speaker}


def _sample_including[T](items: Sequence[T], required: T, size: int, rng: Random) -> list[T]:
    """Return up to `size` of `items` in their order: `required`, and a uniform sample of others."""
    others = [item for item in items if item != required]
    sample = {required, *rng.sample(others, min(size - 1, len(others)))}
    return [item for item in items if item in sample]

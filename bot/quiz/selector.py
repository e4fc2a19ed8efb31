"""Selecting a game's questions: the best first, at a level, without repeats or biased options.

The model's scores are only copied to the questions, so they affect no choice.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import log
from random import Random

from bot.quiz.bank import CandidateSummary, QuestionBank
from bot.quiz.option_selection import (
    count_character_options,
    select_characters,
    select_distractors,
    select_wrong_episodes,
)
from bot.quiz.questions import BOT, MAX_OPTIONS, REAL, Mode, Question, QuestionCandidate
from ml.errors import PublicError, UserError
from ml.lines import LineFilter, Turn
from ml.profanity import is_text_allowed

MIN_NET_VOTES, MAX_NET_VOTES = -2, 3
"""A line with fewer net votes is not asked, and more make no further difference."""

# These are in the unit of `QuestionCandidate.quality`.
_VOTE_WEIGHT = 0.5
_SEEN_PENALTY = 1.5  # For a line that the guild was asked in another mode.
_EASE_WEIGHT = 0.8
_NOISE_SCALE = 0.15

_MAX_DRAW_ATTEMPTS = 10
_MIN_SCORE = 1e-4


@dataclass(frozen=True)
class GuildPreferences:
    """What one guild has had, wants and has added. Keys are those of lines and trivia questions."""

    asked_keys: Mapping[Mode, Collection[int]] = field(default_factory=dict)
    reported_texts: Mapping[int, str] = field(default_factory=dict)
    net_votes: Mapping[int, int] = field(default_factory=dict)
    allow_swearing: bool = False
    trivia: Sequence[QuestionCandidate] = ()
    withheld_texts: Collection[str] = ()
    """Lines that would solve an open puzzle, so no question has one as its line or context."""


@dataclass
class _KeyStack:
    """Candidate keys, with the next to be asked last."""

    unasked: list[int] = field(default_factory=list)
    asked: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.unasked) + len(self.asked)


type _Pool = dict[str, _KeyStack]
"""Candidates by answer, if their answers are one another's options, or else all under ""."""


class QuestionSelector:
    """Selects the questions of one game. A quantile runs from 0 (hardest) to 1 (easiest)."""

    def __init__(
        self,
        bank: QuestionBank,
        preferences: GuildPreferences,
        line_filter: LineFilter,
        rng: Random,
    ) -> None:
        self.recycled_keys: defaultdict[Mode, set[int]] = defaultdict(set)
        """The asked keys that became available again, because their answer had no others left."""
        self._bank, self._preferences = bank, preferences
        self._line_filter, self._rng = line_filter, rng
        self._trivia = {candidate.key: candidate for candidate in preferences.trivia}
        self._hidden_texts = set(preferences.reported_texts.values())
        self._revealed_texts: set[str] = set()
        watched_filter = LineFilter(last_episode=line_filter.last_episode)
        self._unwatched_episodes = {
            episode.name for episode in bank.episodes if not watched_filter.allows_episode(episode)
        }
        self._episode_labels = {episode.name: episode.format() for episode in bank.episodes}

    def select_questions(
        self, mode: Mode, quantile_by_mode: Mapping[Mode, float], round_count: int
    ) -> list[Question]:
        """Return 1 to `round_count` questions, or raise UserError with the reason."""
        require_mode(self._bank, mode, has_trivia=bool(self._trivia))
        modes: list[Mode] = [*self._bank.modes, Mode.TRIVIA] if mode is Mode.MIX else [mode]
        self._rng.shuffle(modes)
        pools_by_mode: dict[Mode, list[tuple[_Pool, int]]] = {}
        questions: list[Question] = []
        while modes and len(questions) < round_count:
            round_mode = modes.pop(0)
            quantile = quantile_by_mode[round_mode]
            if round_mode not in pools_by_mode:
                pools_by_mode[round_mode] = self._load_pools(round_mode, quantile)
            if question := self._draw_question(round_mode, pools_by_mode[round_mode], quantile):
                questions.append(question)
                modes.append(round_mode)
        if not questions:
            raise _create_filtered_error(mode, self._line_filter)
        return questions

    def _load_pools(self, mode: Mode, quantile: float) -> list[tuple[_Pool, int]]:
        """Rank the allowed candidates. Return them in pools, each with its number of options.

        In most modes each speaker has a pool, so that no one speaker has all the best questions.
        """
        if mode is Mode.TRIVIA:
            summaries = [CandidateSummary(key, "", "", 0, quantile) for key in self._trivia]
        else:
            summaries = self._bank.list_summaries(mode, self._line_filter)
        # A vote on a real line says nothing of the generated one that it is paired with.
        votes = {} if mode is Mode.REAL else self._preferences.net_votes

        asked_keys = self._preferences.asked_keys.get(mode, ())
        seen_keys = {key for keys in self._preferences.asked_keys.values() for key in keys}

        def compute_priority(summary: CandidateSummary) -> float:
            return (
                summary.quality
                + _VOTE_WEIGHT * min(votes.get(summary.key, 0), MAX_NET_VOTES)
                - _SEEN_PENALTY * (summary.key in seen_keys)
                - _EASE_WEIGHT * abs(summary.ease - quantile)
                - _NOISE_SCALE * log(self._rng.expovariate() or 1)  # A Gumbel distribution.
            )

        has_shared_options = mode in (Mode.WHO, Mode.REAL, Mode.ADDRESSEE)
        pools: defaultdict[str, _Pool] = defaultdict(lambda: defaultdict(_KeyStack))
        for key, speaker, answer, *_ in sorted(summaries, key=compute_priority):
            net_vote_count = self._preferences.net_votes.get(key, 0)
            if key not in self._preferences.reported_texts and net_vote_count >= MIN_NET_VOTES:
                pool = pools["" if mode in (Mode.WHO, Mode.REAL) else speaker]
                stack = pool[answer if has_shared_options else ""]
                (stack.asked if key in asked_keys else stack.unasked).append(key)
        if not has_shared_options:
            return [(pool, 0) for pool in pools.values()]
        return [
            (pool, count_character_options([*map(len, pool.values())]))
            for pool in pools.values()
            if len(pool) > 1
        ]

    def _draw_question(
        self, mode: Mode, pools: list[tuple[_Pool, int]], quantile: float
    ) -> Question | None:
        """Remove a candidate from `pools` and return its question, or None if none is left."""
        while pools := [(pool, count) for pool, count in pools if any(pool.values())]:
            sizes = [sum(len(stack.unasked) for stack in pool.values()) for pool, _ in pools]
            [(pool, option_count)] = self._rng.choices(pools, sizes if any(sizes) else None)
            options = [REAL, BOT] if mode is Mode.REAL else []
            if mode in (Mode.WHO, Mode.ADDRESSEE):
                weights = {name: _compute_weight(stack) for name, stack in pool.items()}
                options = select_characters(self._bank, weights, option_count, quantile, self._rng)
            # The answer is drawn uniformly from options that are already fixed, so the options
            # carry no information about it.
            stack = self._rng.choice([pool[name] for name in options or [""] if pool[name]])
            candidate = self._pop_candidate(mode, stack, options)
            if question := self._create_question(candidate, options, quantile):
                self._revealed_texts.update([question.text, *question.options])
                self._revealed_texts.update(turn.text for turn in question.before + question.after)
                return question
        return None

    def _pop_candidate(self, mode: Mode, stack: _KeyStack, options: list[str]) -> QuestionCandidate:
        """Remove the best candidate of `stack`.

        Prefer one that names none of `options` and that no earlier round reveals, with enough
        distractors that are new too.
        """
        if not stack.unasked:
            self.recycled_keys[mode].update(stack.asked)
            stack.unasked, stack.asked = stack.asked, []
        for key in reversed(stack.unasked[-_MAX_DRAW_ATTEMPTS:]):
            is_trivia = mode is Mode.TRIVIA
            candidate = self._trivia[key] if is_trivia else self._bank.read_candidate(mode, key)
            names_option = any(name in options for name in candidate.mentioned_names)
            distractors = candidate.distractor_episodes.keys()
            is_repetitive = (
                distractors and len(distractors - self._revealed_texts) < MAX_OPTIONS - 1
            )
            if not (names_option or is_repetitive or candidate.text in self._revealed_texts):
                break
        stack.unasked.remove(candidate.key)
        return candidate

    def _create_question(
        self, candidate: QuestionCandidate, options: list[str], quantile: float
    ) -> Question | None:
        """Complete `candidate` with `options` or its own. Return None if it cannot be asked."""
        texts = [candidate.text, candidate.answer, *(t.text for t in candidate.open_context)]
        if not all(map(self._is_text_allowed, texts)):
            return None
        revealed_texts = [*texts, *(turn.text for turn in candidate.before + candidate.after)]
        if any(text in self._preferences.withheld_texts for text in revealed_texts):
            return None
        if not options and not candidate.is_typed:
            options = [candidate.answer, *self._select_wrong_options(candidate, quantile)]
            if len(options) < (MAX_OPTIONS - 1 if candidate.mode is Mode.NEXT else 2):
                return None
        if candidate.mode is not Mode.REAL:
            self._rng.shuffle(options)
        min_score = _MIN_SCORE if candidate.is_line else 0
        scores = candidate.option_scores
        return replace(
            candidate.to_question(),
            option_scores={option: max(scores.get(option, 0), min_score) for option in options},
            before=self._redact_turns(candidate.before),
            after=self._redact_turns(candidate.after),
            episode_label=self._episode_labels.get(candidate.episode, ""),
        )

    def _select_wrong_options(self, candidate: QuestionCandidate, quantile: float) -> list[str]:
        if candidate.mode is Mode.EPISODE:
            speaker, episode = candidate.speaker, candidate.episode
            return select_wrong_episodes(
                self._bank, speaker, episode, self._line_filter, quantile, self._rng
            )
        distractors = [
            text
            for text, episode in candidate.distractor_episodes.items()
            if episode not in self._unwatched_episodes and self._is_text_allowed(text)
        ]
        unseen = [text for text in distractors if text not in self._revealed_texts]
        has_enough = len(unseen) >= MAX_OPTIONS - 1
        return select_distractors(
            candidate.answer, unseen if has_enough else distractors, quantile**2, self._rng
        )

    def _is_text_allowed(self, text: str) -> bool:
        return text not in self._hidden_texts and is_text_allowed(
            text, allow_swearing=self._preferences.allow_swearing
        )

    def _redact_turns(self, turns: list[Turn]) -> list[Turn]:
        """Replace each reported text in `turns` with an ellipsis."""
        return [
            Turn(turn.speaker, "…") if turn.text in self._hidden_texts else turn for turn in turns
        ]


def _compute_weight(stack: _KeyStack) -> float:
    """Weight by the unasked keys. Asked ones, and then empty stacks, are used only if needed."""
    return len(stack.unasked) + 1e-6 * len(stack.asked) + 1e-15


def require_mode(bank: QuestionBank, mode: Mode, *, has_trivia: bool = True) -> None:
    """Raise UserError if neither `bank` nor the guild's trivia has questions of `mode`."""
    if any(mode in (each, Mode.MIX) for each in bank.modes + [Mode.TRIVIA] * has_trivia):
        return
    if mode is Mode.TRIVIA:
        raise UserError(
            "This show has no trivia here. Add some with `whosaidit trivia`.",
            public_message="This server has no trivia for this show yet. "
            "An admin can add some with `/trivia add`.",
        )
    if mode is Mode.REAL:
        raise UserError(
            "Real or bot needs generated lines, and this show has too few. "
            "Run `whosaidit train` in full, or play another mode.",
            public_message="Real or bot needs generated lines, and this show has too few yet. "
            "Play another mode for now.",
        )
    problem = f"This show has too few suitable lines for {mode.label}."
    raise UserError(
        f"{problem} Import more episodes, then run `whosaidit train`.",
        public_message=f"{problem} Try another mode, or ask whoever runs me for more episodes.",
    )


def _create_filtered_error(mode: Mode, line_filter: LineFilter) -> PublicError:
    if mode is Mode.WHO and len(line_filter.speakers) == 1:
        return PublicError(f"{mode.label} needs two or more characters. Add one, or change mode.")
    if mode is Mode.EPISODE and line_filter.episode:
        return PublicError(f"{mode.label} needs more than one episode. Try a whole season.")
    if line_filter != LineFilter() and mode is not Mode.TRIVIA:
        return PublicError(
            f"{mode.label} has no questions within those episodes and characters, as far as "
            "this server has watched. Choose more of them, or another mode."
        )
    return PublicError("Every question of that mode is reported or filtered here.")

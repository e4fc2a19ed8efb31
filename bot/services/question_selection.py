"""Selecting questions for a guild, given its history, reports, votes, trivia and settings."""

from dataclasses import replace
from random import Random

from bot.quiz.bank import QuestionBank
from bot.quiz.puzzle import PuzzleStatus
from bot.quiz.questions import Mode, Question
from bot.quiz.rules import GameConfig
from bot.quiz.scoring import DIFFICULTIES
from bot.quiz.selector import GuildPreferences, QuestionSelector
from bot.storage.store import Store
from ml.lines import LineFilter


def select_and_record_questions(
    store: Store, config: GameConfig, bank: QuestionBank, rng: Random
) -> list[Question]:
    """Draw questions that the guild has not had, reported or filtered. Record them as asked."""
    pools = store.question_pools
    line_filter = apply_spoiler_limit(store, config)
    asked_keys = {mode: pools.get_asked_keys(config, mode) for mode in Mode}
    preferences = load_guild_preferences(store, config.guild_id, config.show, config.mode)
    # A narrow filter soon recycles asked lines, and the reveal would then solve today's puzzle.
    puzzles = store.puzzles.list_recent_puzzles(config.guild_id, config.show)
    contents = [puzzle.content for puzzle in puzzles if puzzle.status is PuzzleStatus.OPEN]
    puzzle_texts_by_key = {each.question.key: each.question.text for each in contents}
    preferences = replace(
        preferences,
        asked_keys=asked_keys,
        reported_texts={**preferences.reported_texts, **puzzle_texts_by_key},
        withheld_texts={text for content in contents for text in content.withheld_texts},
    )
    selector = QuestionSelector(bank, preferences, line_filter, rng)
    quantile_by_mode = {mode: get_target_quantile(store, config, mode) for mode in Mode}
    questions = selector.select_questions(config.mode, quantile_by_mode, config.rounds)

    for mode, keys in selector.recycled_keys.items():
        pools.remove_asked_keys(config, mode, keys)
    pools.add_asked(config, questions)
    return questions


def apply_spoiler_limit(store: Store, config: GameConfig) -> LineFilter:
    """Return `config.line_filter` with the guild's current spoiler limit in place of its own."""
    limit = store.guilds.get_settings(config.guild_id).last_episodes.get(config.show)
    return config.line_filter._replace(last_episode=limit)


def load_guild_preferences(store: Store, guild_id: int, show: str, mode: Mode) -> GuildPreferences:
    """Return a guild's preferences for a game of `mode`, without the keys that it was asked."""
    trivia = store.trivia.list_entries(guild_id, show) if mode in (Mode.TRIVIA, Mode.MIX) else {}
    return GuildPreferences(
        reported_texts=store.reports.get_texts_by_key(guild_id, show),
        net_votes=store.question_votes.get_net_votes(guild_id, show),
        allow_swearing=store.guilds.get_settings(guild_id).allow_swearing,
        trivia=[entry.to_candidate() for entry in trivia.values()],
    )


def get_target_quantile(store: Store, config: GameConfig, mode: Mode) -> float:
    """Return the question quantile of `config.level`, given the guild's results in `mode`."""
    offset = store.question_pools.get_quantile_offset(config, mode)
    return DIFFICULTIES[config.level].quantile + offset

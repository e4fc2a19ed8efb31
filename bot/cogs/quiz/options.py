"""The command options that /quiz start, /quiz duel, /quiz schedule and /settings share."""

import asyncio

from discord import app_commands
from discord.app_commands import Choice

from bot.client import Interaction
from bot.quiz.line_filters import parse_line_filter
from bot.quiz.questions import Level, Mode
from bot.quiz.rules import (
    MAX_ROUND_SECONDS,
    MAX_ROUNDS,
    MIN_ROUND_SECONDS,
    MIN_ROUNDS,
    GameFormat,
)
from bot.ui.autocomplete import (
    autocomplete_character,
    autocomplete_episode,
    autocomplete_show,
    filter_choices,
)
from bot.ui.visibility import get_spoiler_filter, resolve_characters
from ml.lines import LineFilter

RoundCount = app_commands.Range[int, MIN_ROUNDS, MAX_ROUNDS]
RoundSeconds = app_commands.Range[int, MIN_ROUND_SECONDS, MAX_ROUND_SECONDS]
FilterText = app_commands.Range[str, 1, 200]

MODE_CHOICES = [Choice(name=mode.label, value=mode.value) for mode in Mode]
LEVEL_CHOICES = [Choice(name=level.title(), value=level.value) for level in Level]
PLAYERS_CHOICES = [
    Choice(name="Everyone for themselves", value=GameFormat.OPEN.value),
    Choice(name="Two teams", value=GameFormat.TEAMS.value),
    Choice(name="Just me: practice with no waiting", value=GameFormat.SOLO.value),
]
DESCRIPTIONS = {"show": "Which show", "mode": "What kind of question", "difficulty": "How hard"}
GAME_DESCRIPTIONS = DESCRIPTIONS | {
    "rounds": "How many questions",
    "seconds": "Time for each",
    "seasons": "Only these seasons, such as 3 or 1-3",
    "episode": "Only this episode, by number or title",
    "characters": "Only lines by these characters, separated by commas",
}


async def autocomplete_characters(interaction: Interaction, query: str) -> list[Choice[str]]:
    """Complete the last name in `query`, which is a comma-separated list of characters."""
    *chosen_names, partial_name = map(str.strip, query.split(","))
    choices = await autocomplete_character(interaction, partial_name)
    values = (
        ", ".join([*chosen_names, choice.value])
        for choice in choices
        if choice.value not in chosen_names
    )
    return filter_choices("", ((value, value) for value in values))


GAME_AUTOCOMPLETES = {
    "show": autocomplete_show,
    "episode": autocomplete_episode,
    "characters": autocomplete_characters,
}


async def resolve_game_scope(
    interaction: Interaction,
    show: str | None,
    seasons: str | None,
    episode: str | None,
    characters: str | None,
) -> tuple[str, LineFilter]:
    """Return the `show` and `line_filter` of a GameConfig, given the typed options."""
    bot = interaction.client
    show, names = resolve_characters(
        interaction, show, *map(str.strip, (characters or "").split(","))
    )
    if not (seasons or episode or characters):
        return show, LineFilter()
    spoiler_filter = get_spoiler_filter(bot, interaction.guild_id, show)

    def parse_options() -> LineFilter:
        with bot.library.open(show) as opened:
            return parse_line_filter(
                opened,
                spoiler_filter,
                seasons=seasons,
                episode=episode,
                characters=", ".join(names),
            )

    return show, await asyncio.to_thread(parse_options)  # Finding the cast reads every line.

"""Autocomplete the show, character and episode options of commands."""

import re
import sqlite3
from collections.abc import Iterable
from contextlib import suppress

from discord.app_commands import Choice

from bot.client import Interaction
from bot.formatting import format_plain_text
from bot.ui.visibility import (
    get_spoiler_filter,
    list_visible_shows,
    list_watched_cast,
    resolve_show,
)
from ml.errors import UserError
from ml.lines import Episode, normalize_text, parse_position

MAX_CHOICES = 25
_MAX_CHOICE_LENGTH = 100


def filter_choices(query: str, options: Iterable[tuple[str, str]]) -> list[Choice[str]]:
    """Return the (label, value) `options` whose label contains `query`, prefix matches first."""
    key = normalize_text(query).strip()
    matches = [
        (label, value)
        for label, value in options
        if key in normalize_text(label) and len(value) <= _MAX_CHOICE_LENGTH
    ]
    matches.sort(key=lambda option: not normalize_text(option[0]).startswith(key))
    return [
        Choice(name=format_plain_text(label), value=value) for label, value in matches[:MAX_CHOICES]
    ]


async def autocomplete_show(interaction: Interaction, query: str) -> list[Choice[str]]:
    """Suggest the visible shows that match `query`."""
    shows = list_visible_shows(interaction.client, interaction.guild_id)
    return filter_choices(query, zip(shows, shows, strict=True))


def filter_episode_choices(query: str, options: Iterable[tuple[str, str]]) -> list[Choice[str]]:
    """Call `filter_choices` on `options`, with a code in `query` spelt as the labels spell it."""
    position = parse_position(query)
    if position and position.number is None:  # "season 3" finds "Season 3" and "S3E1".
        pattern = re.compile(rf"S{position.season}E|Season {position.season}\b")
        return filter_choices("", (option for option in options if pattern.match(option[0])))
    return filter_choices(position.format() if position else query, options)


async def autocomplete_episode(interaction: Interaction, query: str) -> list[Choice[str]]:
    """Suggest the watched episodes that match `query`. `Show.find_episode` reads the values."""
    bot = interaction.client
    with suppress(UserError, OSError, sqlite3.DatabaseError):
        show = resolve_show(interaction, interaction.namespace.show)
        with bot.library.open(show) as opened:
            episodes = opened.list_episodes()
        spoiler_filter = get_spoiler_filter(bot, interaction.guild_id, show)
        options = (
            (episode.format(), _get_episode_value(episode))
            for episode in filter(spoiler_filter.allows_episode, episodes)
        )
        return filter_episode_choices(query, options)
    return []


def _get_episode_value(episode: Episode) -> str:
    is_short = len(episode.name) <= _MAX_CHOICE_LENGTH
    return episode.name if is_short else episode.format_code() or episode.format()


async def autocomplete_character(interaction: Interaction, query: str) -> list[Choice[str]]:
    """Suggest the characters that match `query`, from the selected show or every visible one."""
    bot = interaction.client
    shows = list_visible_shows(bot, interaction.guild_id)
    if interaction.namespace.show in shows:
        shows = [interaction.namespace.show]
    names = [
        name if len(shows) == 1 else f"{name} ({show})"
        for show in shows
        for name in await list_watched_cast(bot, interaction.guild_id, show)
    ]
    return filter_choices(query, zip(names, names, strict=True))

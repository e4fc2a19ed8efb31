"""The shows, characters and episodes that a guild may see, and the options that name them."""

import asyncio
import sqlite3
from collections import Counter
from contextlib import suppress

from bot.client import Bot, Interaction
from ml.errors import PublicError, UserError
from ml.lines import LineFilter, normalize_text
from ml.shows.versions import VersionStore


def is_swearing_allowed(bot: Bot, guild_id: int | None) -> bool:
    """Return the swearing setting of `guild_id`. It is off in direct messages."""
    return bot.store.guilds.get_settings(guild_id).allow_swearing


def get_spoiler_filter(bot: Bot, guild_id: int | None, show: str) -> LineFilter:
    """Return the spoiler filter of `guild_id` for `show`. It is empty in direct messages."""
    return bot.store.guilds.get_settings(guild_id).get_spoiler_filter(show)


def get_trained_cast(bot: Bot, show: str) -> list[str]:
    """Return the cast of the live models of `show`, or [] if it is untrained or unreadable."""
    try:
        return VersionStore(bot.library.get_directory(show) / "models").get_live_version().cast
    except UserError, OSError:
        return []


def get_current_cast(bot: Bot, show: str) -> list[str]:
    """Return the trained cast of `show` with the renames and merges made since training."""
    cast = get_trained_cast(bot, show)
    with suppress(UserError, OSError, sqlite3.DatabaseError), bot.library.open(show) as opened:
        cast = list(dict.fromkeys(map(opened.resolve_name, cast)))
    return cast


async def list_watched_cast(bot: Bot, guild_id: int | None, show: str) -> list[str]:
    """Return those of `get_current_cast` who speak in the episodes that `guild_id` has watched."""
    cast, spoiler_filter = get_current_cast(bot, show), get_spoiler_filter(bot, guild_id, show)
    if not (cast and spoiler_filter.restricts_episodes):
        return cast

    def count_speakers() -> Counter[str]:
        with bot.library.open(show) as opened:
            return opened.speakers(inferred=False, line_filter=spoiler_filter)

    with suppress(UserError, OSError, sqlite3.DatabaseError):
        speakers = await asyncio.to_thread(count_speakers)
        return [name for name in cast if name in speakers]
    return []


def list_visible_shows(bot: Bot, guild_id: int | None) -> list[str]:
    """List the shows visible in `guild_id`: its default first, then trained ones, the demo last."""
    settings = bot.store.guilds.get_settings(guild_id)
    return sorted(
        settings.filter_visible_shows(bot.library.list_names()),
        key=lambda name: (
            name != settings.default_show,
            not get_trained_cast(bot, name),
            name == "demo",
        ),
    )


def match_show_name(bot: Bot, query: str, shows: list[str]) -> str:
    """Return the name in `shows` that `query` normalises to. Raise PublicError if there is none."""
    name = bot.library.get_directory(query).name
    if name not in shows:
        raise PublicError(f"There is no show called {name}. Choose from: {', '.join(shows)}.")
    return name


def resolve_show(interaction: Interaction, query: str | None) -> str:
    """Return the visible show that `query` names, or the guild's default if it is None."""
    return resolve_characters(interaction, query)[0]


def resolve_characters(
    interaction: Interaction, show: str | None, *characters: str
) -> tuple[str, list[str]]:
    """Return a show and `characters` without their show suffix, as in "Antonio (tempest)".

    The show is `show`, or else a suffix, or else the first whose cast has most of `characters`.
    """
    bot = interaction.client
    shows = list_visible_shows(bot, interaction.guild_id)
    if not shows:
        raise PublicError(
            "There is no show to play here yet. If I have only just started, give me a minute. "
            "Otherwise check `/settings`, or ask whoever runs me to import one."
        )
    names = []
    for name in characters:
        suffix = next((known for known in shows if name.endswith(f" ({known})")), None)
        names.append(name.removesuffix(f" ({suffix})") if suffix else name)
        show = show or suffix
    if show:
        return match_show_name(bot, show, shows), names
    keys = {normalize_text(name).strip() for name in names if name}
    if not keys or len(shows) == 1:
        return shows[0], names
    match_counts = [
        len(keys & {*map(normalize_text, get_current_cast(bot, known))}) for known in shows
    ]
    return shows[match_counts.index(max(match_counts))], names

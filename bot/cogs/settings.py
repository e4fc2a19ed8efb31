"""/settings and /spoilers: view and change a guild's settings."""

import sqlite3
from dataclasses import replace
from typing import Any

import discord
from discord import app_commands
from discord.app_commands import Choice

from bot.client import Bot, Interaction
from bot.cogs.quiz.options import RoundCount, RoundSeconds
from bot.formatting import EMBED_COLOUR, escape_markdown
from bot.storage.guilds import GuildSettings
from bot.storage.store import Store
from bot.ui.autocomplete import autocomplete_show, filter_choices, filter_episode_choices
from bot.ui.permissions import require_manage_guild
from bot.ui.visibility import get_spoiler_filter, list_visible_shows, match_show_name, resolve_show
from ml.errors import PublicError, UserError
from ml.lines import EpisodePosition, LineFilter, normalize_text, parse_position
from ml.shows.show import Show

_EVERY_SHOW = "*"
_EVERY_EPISODE = "Everything"
_NO_LIMIT_WORDS = {_EVERY_EPISODE.lower(), "all", "off", "*"}


async def _autocomplete_any_show(interaction: Interaction, query: str) -> list[Choice[str]]:
    """Suggest the shows that match `query`, hidden ones included, to an admin."""
    names = interaction.client.library.list_names() if interaction.permissions.manage_guild else []
    return filter_choices(query, zip(names, names, strict=True))


async def _autocomplete_show_list(interaction: Interaction, query: str) -> list[Choice[str]]:
    """Suggest completions of the last name in `query`, a comma-separated list."""
    if not interaction.permissions.manage_guild:
        return []
    *selected, prefix = (name.strip() for name in query.split(","))
    names = interaction.client.library.list_names()
    values = [", ".join([*selected, name]) for name in names if name not in selected]
    options = [("Every show", _EVERY_SHOW), *zip(values, values, strict=True)]
    return filter_choices(", ".join([*selected, prefix]), options)


@app_commands.command(name="settings", description="See or change this server's settings")
@app_commands.guild_only()
@app_commands.default_permissions(manage_guild=True)
@require_manage_guild
@app_commands.describe(
    default_show="The show that commands use unless told otherwise",
    round_seconds="Time for each quiz question",
    rounds="Questions in a quiz",
    swearing="Allow ordinary swearing. The word filter for slurs and sexual terms stays on",
    shows="The shows that this server sees, with commas between them, or * for all",
)
@app_commands.autocomplete(default_show=_autocomplete_any_show, shows=_autocomplete_show_list)
async def update_settings(
    interaction: Interaction,
    default_show: str | None = None,
    round_seconds: RoundSeconds | None = None,
    rounds: RoundCount | None = None,
    swearing: bool | None = None,
    shows: str | None = None,
) -> None:
    """Save the options that were given, and send the user the resulting settings."""
    bot, guild_id = interaction.client, interaction.guild_id or 0
    options = {"round_seconds": round_seconds, "rounds": rounds, "allow_swearing": swearing}
    changes: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if shows:
        changes["shows"] = _parse_show_list(bot, shows)
    if default_show:
        changes["default_show"] = match_show_name(bot, default_show, bot.library.list_names())
    if changes:
        settings = await bot.store.write(lambda store: _save_changes(store, guild_id, changes))
    else:
        settings = bot.store.guilds.get_settings(guild_id)
    embed = _build_settings_embed(
        "Settings saved" if changes else "Settings", settings, list_visible_shows(bot, guild_id)
    )
    await interaction.response.send_message(embed=embed, ephemeral=True)


def _save_changes(store: Store, guild_id: int, changes: dict[str, Any]) -> GuildSettings:
    """Apply `changes` to the stored settings of `guild_id`, and return the result."""
    settings = replace(store.guilds.get_settings(guild_id), **changes)
    if "default_show" in changes and not settings.filter_visible_shows([changes["default_show"]]):
        raise PublicError("That show is hidden from this server. Add it to `shows` as well.")
    store.guilds.save_settings(guild_id, settings)
    return settings


def _parse_show_list(bot: Bot, text: str) -> tuple[str, ...] | None:
    """Return the shows in the comma-separated `text`, or None for every show."""
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names or _EVERY_SHOW in names:
        return None
    return tuple(sorted({match_show_name(bot, name, bot.library.list_names()) for name in names}))


def _build_settings_embed(title: str, settings: GuildSettings, shows: list[str]) -> discord.Embed:
    show_list = escape_markdown(", ".join(sorted(shows)), settings.allow_swearing, 900) or "None"
    limits = ", ".join(
        f"{limit.format()} of {show}"
        for show, limit in sorted(settings.last_episodes.items())
        if show in shows
    )
    fields = {
        "Default show": escape_markdown(shows[0], settings.allow_swearing) if shows else "None",
        "A quiz": f"{settings.rounds} rounds of {settings.round_seconds} seconds",
        "Swearing": "Allowed" if settings.allow_swearing else "Filtered",
        "Shows": show_list + " (and any that are added)" * (settings.shows is None),
        "Watched up to": escape_markdown(limits, settings.allow_swearing, 900)
        or "Everything. `/spoilers` sets a limit.",
    }
    embed = discord.Embed(title=title, colour=EMBED_COLOUR)
    for name, value in fields.items():
        embed.add_field(name=name, value=value)
    return embed.set_footer(text="To change one, run /settings with that option.")


async def _autocomplete_limit(interaction: Interaction, query: str) -> list[Choice[str]]:
    """Suggest the seasons and episodes that match `query`, with no title that may be a spoiler."""
    if not interaction.permissions.manage_guild:
        return []
    try:
        name = resolve_show(interaction, interaction.namespace.show)
        with interaction.client.library.open(name) as show:
            episodes = show.list_episodes()
    except UserError, OSError, sqlite3.DatabaseError:
        return []
    limit = get_spoiler_filter(interaction.client, interaction.guild_id, name).last_episode
    key = normalize_text(query).strip()
    is_title_query = len(key) > 2 and not any(map(str.isdigit, key))
    labels = {_EVERY_EPISODE: _EVERY_EPISODE}
    for season in dict.fromkeys(filter(None, (episode.season for episode in episodes))):
        code = EpisodePosition(season).format()
        labels[code] = f"{code}, to its end"
    for episode in episodes:
        if episode.position and episode.season != 0:
            is_title_match = is_title_query and key in normalize_text(episode.title)
            has_title = episode.is_within(limit) if limit else is_title_match
            labels[episode.format_code()] = episode.format() if has_title else episode.format_code()
    return filter_episode_choices(query, ((label, value) for value, label in labels.items()))


@app_commands.command(name="spoilers", description="Set how far this server has watched a show")
@app_commands.guild_only()
@app_commands.default_permissions(manage_guild=True)
@require_manage_guild
@app_commands.describe(
    watched="The last episode that everyone has seen, such as S3E17 or Season 3, or Everything",
    show="The show, if not this server's default",
)
@app_commands.autocomplete(watched=_autocomplete_limit, show=autocomplete_show)
async def update_spoiler_limit(
    interaction: Interaction,
    watched: app_commands.Range[str, 1, 100] | None = None,
    show: str | None = None,
) -> None:
    """Save the limit `watched` if it is given, and tell the user what the limit allows."""
    bot, guild_id = interaction.client, interaction.guild_id or 0
    name = resolve_show(interaction, show)
    with bot.library.open(name) as opened:
        limit = get_spoiler_filter(bot, guild_id, name).last_episode
        limit = _parse_limit(opened, watched) if watched else limit
        description = _describe_limit(opened, limit)
    if watched:
        await bot.store.write(lambda store: _save_limit(store, guild_id, name, limit))
    title = "Spoiler limit saved" if watched else "Spoiler limit"
    embed = discord.Embed(title=title, description=description, colour=EMBED_COLOUR)
    await interaction.response.send_message(embed=embed, ephemeral=True)


def _parse_limit(show: Show, text: str) -> EpisodePosition | None:
    """Return the position in `show` that the typed `text` names, or None for no limit."""
    text = text.strip()
    if text.lower() in _NO_LIMIT_WORDS:
        return None
    episodes = show.list_episodes()
    has_seasons = any(episode.season for episode in episodes)
    if not (has_seasons or any(episode.position for episode in episodes)):
        raise PublicError(
            f"I don't know the order of the episodes of {show.name}, so I cannot tell what is a "
            "spoiler. Ask whoever runs me to number them with `/manage episodes`."
        )
    if text.isdecimal() and (len(text) < 3 or not has_seasons):
        text = f"{'Season' if has_seasons else 'Episode'} {text}"
    limit = parse_position(text) or show.find_episode(text).position
    if not (limit and show.select_episodes(LineFilter(last_episode=limit))):
        example = "`S3E17` or `Season 3`" if has_seasons else "`Episode 17`"
        raise PublicError(
            f"No episode of {show.name} is known to come at or before that. "
            f"Give one such as {example}."
        )
    return limit


def _save_limit(store: Store, guild_id: int, show: str, limit: EpisodePosition | None) -> None:
    limits = store.guilds.get_settings(guild_id).last_episodes | {show: limit}
    _save_changes(store, guild_id, {"last_episodes": {k: v for k, v in limits.items() if v}})


def _describe_limit(show: Show, limit: EpisodePosition | None) -> str:
    """Describe the effect of `limit` on `show`, in Discord's markdown."""
    name = escape_markdown(show.name)
    if limit is None:
        return f"**{name}** has no limit here, so I use every episode."
    episodes = show.list_episodes()
    hidden = [episode for episode in episodes if not episode.is_within(limit)]
    text = (
        f"This server has watched **{name}** up to **{limit.format()}**. Quotes, quizzes and chats "
        f"draw on {len(episodes) - len(hidden):,} of its {len(episodes):,} episodes."
    )
    if unknown_count := sum(not (episode.season or episode.position) for episode in hidden):
        text += f" That leaves out {unknown_count:,} whose position I don't know."
    return f"{text}\nIn a chat, a character may still let slip something from later on."


async def setup(bot: Bot) -> None:
    bot.tree.add_command(update_settings)
    bot.tree.add_command(update_spoiler_limit)

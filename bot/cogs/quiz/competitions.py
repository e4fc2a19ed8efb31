"""/competition, with which admins run named competitions, and /halloffame."""

import math

import discord
from discord import app_commands
from discord.app_commands import Choice

from bot.client import Bot, Interaction
from bot.cogs.quiz import clock, event_embeds, event_options
from bot.cogs.quiz.event_options import ChannelOption, TextOption
from bot.formatting import EMBED_COLOUR
from bot.services import competitions
from bot.storage.competitions import Competition
from bot.storage.leaderboard import ALL_SHOWS
from bot.storage.store import Store
from bot.ui.autocomplete import autocomplete_show, filter_choices
from bot.ui.confirmation import request_confirmation
from bot.ui.permissions import require_manage_guild
from bot.ui.visibility import resolve_show
from ml.errors import PublicError

NameOption = app_commands.Range[str, 1, competitions.MAX_NAME_LENGTH]

_COMPETITIONS_PER_PAGE = 8
_PODIUM_SIZE = 3

competition_group = app_commands.Group(
    name="competition",
    description="Run a competition with its own leaderboard",
    guild_only=True,
    default_permissions=discord.Permissions(manage_guild=True),
)


async def autocomplete_competition(interaction: Interaction, query: str) -> list[Choice[str]]:
    """Suggest the guild's competitions that match `query`, the unfinished ones first."""
    choices = (
        (f"{each.name} ({each.status})", f"#{each.id}") for each in _list_competitions(interaction)
    )
    return filter_choices(query, choices)


def find_competition(interaction: Interaction, query: str) -> Competition:
    """Return the guild's competition with the id `#N`, or else its newest with the name `query`."""
    key = " ".join(query.split()).casefold()
    candidates = _list_competitions(interaction)
    matches = [each for each in candidates if key == f"#{each.id}"]
    matches += [each for each in candidates if key == each.name.casefold()]
    if not matches:
        raise PublicError("This server has no such competition. Pick one from the list.")
    return matches[0]


@competition_group.command(name="create")
@app_commands.describe(
    name="Such as Winter Cup",
    end="Such as 2 weeks, 31 March, or this sunday at 9pm",
    start="Such as monday, or 1 March at 6pm. By default, now",
    show="Count only this show. By default, all",
    scheduled_only="Count only scheduled quizzes and scheduled daily puzzles",
    timezone=event_options.DESCRIPTIONS["timezone"],
    channel="Where to announce it. By default, here",
)
@app_commands.autocomplete(show=autocomplete_show, timezone=event_options.autocomplete_timezone)
@require_manage_guild
async def create_competition(
    interaction: Interaction,
    name: NameOption,
    end: TextOption,
    start: TextOption = "now",
    show: str | None = None,
    scheduled_only: bool = False,
    timezone: TextOption | None = None,
    channel: ChannelOption | None = None,
) -> None:
    """Plan a competition with a start, an end and a winner"""
    bot, guild_id = interaction.client, interaction.guild_id or 0
    if not name.strip():
        raise PublicError("Give the competition a name.")
    zone, (start, end) = event_options.resolve_timezone(interaction, timezone, start, end)
    starts_at, ends_at = competitions.parse_time_range(start, end, zone, clock.get_time())
    competition = Competition(
        guild_id=guild_id,
        channel_id=event_options.resolve_channel_id(interaction, channel, "announce it there"),
        name=" ".join(name.split()),
        show=resolve_show(interaction, show) if show else ALL_SHOWS,
        scheduled_only=scheduled_only,
        starts_at=starts_at,
        ends_at=ends_at,
    )

    def add_competition(store: Store) -> Competition:
        event_options.save_timezone(store, guild_id, zone)
        return competitions.add_competition(store, competition)

    stored = await bot.store.write(add_competition)
    await interaction.response.send_message(
        f"I will announce its start and its result in <#{stored.channel_id}>.",
        embed=event_embeds.create_competition_embed(bot, stored, "is set up"),
        ephemeral=True,
    )


@competition_group.command(name="end")
@app_commands.describe(competition="Which competition")
@app_commands.autocomplete(competition=autocomplete_competition)
@require_manage_guild
async def end_competition(interaction: Interaction, competition: TextOption) -> None:
    """End a competition now, and announce its winner"""
    stored = find_competition(interaction, competition)
    competitions.require_running(stored, clock.get_time())
    name = event_embeds.format_competition_name(interaction.client, stored)
    await request_confirmation(
        interaction,
        f"End **{name}** now? Whoever leads wins.",
        button_label="End it",
        operation=lambda store: competitions.end_competition(store, stored.id, clock.get_time()),
        result=f"**{name}** has ended. The result is on its way to <#{stored.channel_id}>.",
    )


@competition_group.command(name="delete")
@app_commands.describe(competition="Which competition")
@app_commands.autocomplete(competition=autocomplete_competition)
@require_manage_guild
async def delete_competition(interaction: Interaction, competition: TextOption) -> None:
    """Cancel a competition, or take it out of the hall of fame"""
    stored = find_competition(interaction, competition)
    name = event_embeds.format_competition_name(interaction.client, stored)
    await request_confirmation(
        interaction,
        f"Delete **{name}** and its standings for good? The other leaderboards stay as they are.",
        button_label="Delete it",
        operation=lambda store: competitions.delete_competition(store, stored, clock.get_time()),
        result=f"**{name}** is deleted.",
    )


@app_commands.command(name="halloffame")
@app_commands.guild_only()
@app_commands.describe(page="Higher pages go further back")
async def send_hall_of_fame(interaction: Interaction, page: app_commands.Range[int, 1] = 1) -> None:
    """This server's competitions and their winners"""
    bot, guild_id = interaction.client, interaction.guild_id or 0
    finished = bot.store.competitions.list_finished(guild_id)
    page_count = max(1, math.ceil(len(finished) / _COMPETITIONS_PER_PAGE))
    page = min(page, page_count)
    rows = [
        _format_unfinished(bot, each) for each in bot.store.competitions.list_unfinished(guild_id)
    ]
    if not finished:
        rows.append("No winners yet." + " An admin can use `/competition create`." * (not rows))
    embed = discord.Embed(title="🏆 Hall of fame", description="\n".join(rows), colour=EMBED_COLOUR)
    for competition in finished[(page - 1) * _COMPETITIONS_PER_PAGE :][:_COMPETITIONS_PER_PAGE]:
        podium = competitions.list_scorers(bot.store, competition)[:_PODIUM_SIZE]
        rows = [event_embeds.format_result_row(bot, competition, entry) for entry in podium]
        end_date = f"Ended <t:{round(competition.ends_at)}:D>"
        embed.add_field(
            name=event_embeds.format_competition_name(bot, competition),
            value="\n".join([*(rows or ["Nobody scored."]), end_date]),
            inline=False,
        )
    if page_count > 1:
        embed.set_footer(text=f"Page {page} of {page_count}")
    await interaction.response.send_message(embed=embed)


def _format_unfinished(bot: Bot, competition: Competition) -> str:
    name = event_embeds.format_competition_name(bot, competition)
    if competition.starts_at > clock.get_time():
        return f"🗓️ **{name}** starts {clock.format_timestamp(competition.starts_at)}"
    return f"🏁 **{name}** is on, and ends {clock.format_timestamp(competition.ends_at)}"


def _list_competitions(interaction: Interaction) -> list[Competition]:
    repository, guild_id = interaction.client.store.competitions, interaction.guild_id or 0
    return repository.list_unfinished(guild_id) + repository.list_finished(guild_id)

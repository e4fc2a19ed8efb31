"""The /quiz subcommands with which admins add, list, pause, resume and remove schedules."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, Literal

import discord
from discord import app_commands
from discord.app_commands import Choice

from bot.client import Bot, Interaction
from bot.cogs.quiz import clock, event_options, options
from bot.cogs.quiz.event_embeds import (
    format_date_and_countdown,
    format_minutes,
    format_schedule_details,
)
from bot.cogs.quiz.event_options import ChannelOption, ResolvedChannel, TextOption
from bot.formatting import EMBED_COLOUR, escape_markdown
from bot.quiz.questions import Level, Mode
from bot.quiz.rules import GameFormat
from bot.services import cron, dates, scheduler
from bot.storage.schedules import DEFAULT_LOBBY_MINUTES, MAX_UNPLAYED, Schedule
from bot.storage.store import Store
from bot.ui.autocomplete import autocomplete_show, filter_choices
from bot.ui.permissions import require_game_channel, require_manage_guild
from bot.ui.visibility import resolve_show
from ml.errors import PublicError

LobbyMinutes = app_commands.Range[int, 0, 15]
ReminderMinutes = app_commands.Range[int, 0, 7 * 24 * 60]

_PLAYERS_CHOICES = [each for each in options.PLAYERS_CHOICES if each.value != GameFormat.SOLO]
_PREVIEW_RUN_COUNT = 3


async def _autocomplete_expression(interaction: Interaction, query: str) -> list[Choice[str]]:
    """Suggest `query` with its first run time if it is valid, and the examples that contain it."""
    labels = {expression: expression for expression in cron.EXAMPLE_EXPRESSIONS}
    with suppress(PublicError):
        timezone, _, run_times = _parse_timing(interaction, query, interaction.namespace.timezone)
        first_run = dates.get_local_time(run_times[0], timezone)
        labels.pop(query, None)
        labels = {query: f"{query} → {first_run:%a %d %b %H:%M %Z}"} | labels
    return filter_choices(query, ((label, value) for value, label in labels.items()))


async def _autocomplete_schedule(interaction: Interaction, query: str) -> list[Choice[str]]:
    if not interaction.permissions.manage_guild:
        return []
    choices = (
        (f"{schedule.id}: {_format_game(schedule)}, {_format_timing(schedule)}", str(schedule.id))
        for schedule in _get_guild_schedules(interaction)
    )
    return filter_choices(query, choices)


@app_commands.command(name="schedule")
@app_commands.describe(
    **options.GAME_DESCRIPTIONS | event_options.DESCRIPTIONS,
    when="Such as fridays at 8pm, every other sunday at 18:00, or 15 March at 7pm",
    reminder="Minutes before the quiz, or 0 for none. Usually 30",
    lobby=f"Minutes to join before the quiz, or 0 for none. By default, {DEFAULT_LOBBY_MINUTES}",
    players="Who plays against whom",
)
@app_commands.choices(
    mode=options.MODE_CHOICES, difficulty=options.LEVEL_CHOICES, players=_PLAYERS_CHOICES
)
@app_commands.autocomplete(
    **options.GAME_AUTOCOMPLETES,
    when=_autocomplete_expression,
    timezone=event_options.autocomplete_timezone,
)
@require_manage_guild
async def schedule_quiz(
    interaction: Interaction,
    when: TextOption,
    timezone: TextOption | None = None,
    channel: ChannelOption | None = None,
    show: str | None = None,
    mode: str = Mode.WHO.value,
    difficulty: str = Level.NORMAL.value,
    rounds: options.RoundCount | None = None,
    seconds: options.RoundSeconds | None = None,
    players: str = GameFormat.OPEN.value,
    seasons: options.FilterText | None = None,
    episode: options.FilterText | None = None,
    characters: options.FilterText | None = None,
    reminder: ReminderMinutes | None = None,
    lobby: LobbyMinutes = DEFAULT_LOBBY_MINUTES,
) -> None:
    """Schedule a quiz, once or regularly (needs Manage Server)"""
    schedule = _build_schedule(interaction, when, timezone, channel)
    await interaction.response.defer(ephemeral=True)
    show, line_filter = await options.resolve_game_scope(
        interaction, show, seasons, episode, characters
    )
    schedule = replace(
        schedule,
        show=show,
        mode=Mode(mode),
        level=Level(difficulty),
        rounds=rounds,
        round_seconds=seconds,
        format=GameFormat(players),
        line_filter=line_filter,
        lobby_minutes=lobby,
    )
    if reminder is None:
        reminder = scheduler.choose_reminder_minutes(schedule)
    await _save_schedule(interaction, replace(schedule, reminder_minutes=reminder))


@app_commands.command(name="daily")
@app_commands.describe(
    **event_options.DESCRIPTIONS,
    when="Such as 9:00, or weekdays at 8am",
    show=options.DESCRIPTIONS["show"],
    difficulty=options.DESCRIPTIONS["difficulty"],
)
@app_commands.choices(difficulty=options.LEVEL_CHOICES)
@app_commands.autocomplete(timezone=event_options.autocomplete_timezone, show=autocomplete_show)
@require_manage_guild
async def schedule_daily_puzzle(
    interaction: Interaction,
    when: TextOption = "daily at 9:00",
    timezone: TextOption | None = None,
    channel: ChannelOption | None = None,
    show: str | None = None,
    difficulty: str = Level.NORMAL.value,
) -> None:
    """Post the daily puzzle in a channel (needs Manage Server)"""
    schedule = _build_schedule(interaction, when, timezone, channel)
    show = resolve_show(interaction, show)
    await interaction.response.defer(ephemeral=True)
    await _save_schedule(
        interaction,
        replace(schedule, show=show, mode=Mode.FINISH, level=Level(difficulty), daily=True),
    )


@app_commands.command(name="schedules")
@require_manage_guild
async def list_schedules(interaction: Interaction) -> None:
    """List this server's schedules (needs Manage Server)"""
    embed = discord.Embed(title="Schedules", colour=EMBED_COLOUR)
    for schedule in _get_guild_schedules(interaction):
        status = f"Next {clock.format_timestamp(schedule.next_at)}"
        if schedule.paused:
            status = f"⏸️ {escape_markdown(schedule.paused, limit=70)}"
        embed.add_field(
            name=f"{schedule.id}: {escape_markdown(_format_game(schedule), limit=80)}",
            value=f"{_format_channel_and_time(schedule, 50)}\n{status}",
            inline=False,
        )
    if not embed.fields:
        embed.description = "None yet. Add one with `/quiz schedule` or `/quiz daily`."
    await interaction.response.send_message(embed=embed, ephemeral=True)


@app_commands.command(name="pause")
@app_commands.describe(schedule="Which schedule")
@app_commands.autocomplete(schedule=_autocomplete_schedule)
@require_manage_guild
async def pause_schedule(interaction: Interaction, schedule: str) -> None:
    """Pause a schedule (needs Manage Server)"""
    schedule_id = _find_schedule(interaction, schedule).id
    await interaction.client.store.write(
        lambda store: store.schedules.pause_schedule(schedule_id, "An admin paused it.")
    )
    message = f"Schedule {schedule_id} is paused. `/quiz resume` starts it again."
    await interaction.response.send_message(message, ephemeral=True)


@app_commands.command(name="resume")
@app_commands.describe(schedule="Which schedule")
@app_commands.autocomplete(schedule=_autocomplete_schedule)
@require_manage_guild
async def resume_schedule(interaction: Interaction, schedule: str) -> None:
    """Start a paused schedule again (needs Manage Server)"""
    bot, stored, now = interaction.client, _find_schedule(interaction, schedule), clock.get_time()
    require_schedule_channel(bot, stored)
    next_at = await bot.store.write(lambda store: scheduler.resume_schedule(store, stored, now))
    embed = _build_confirmation_embed(bot, replace(stored, next_at=next_at))
    await interaction.response.send_message(embed=embed, ephemeral=True)


@app_commands.command(name="remove")
@app_commands.describe(schedule="Which schedule")
@app_commands.autocomplete(schedule=_autocomplete_schedule)
@require_manage_guild
async def remove_schedule(interaction: Interaction, schedule: str) -> None:
    """Remove a schedule (needs Manage Server)"""
    schedule_id = _find_schedule(interaction, schedule).id
    await interaction.client.store.write(lambda store: store.schedules.remove_schedule(schedule_id))
    await interaction.response.send_message(f"Schedule {schedule_id} is removed.", ephemeral=True)


COMMANDS: tuple[app_commands.Command[Any, ..., None], ...] = (
    schedule_quiz,
    schedule_daily_puzzle,
    list_schedules,
    pause_schedule,
    resume_schedule,
    remove_schedule,
)


def require_schedule_channel(bot: Bot, schedule: Schedule) -> None:
    """Raise PublicError if the guild's settings no longer allow games in the schedule's channel."""
    # An archived thread is not cached, so its parent is unknown.
    if channel := bot.get_channel(schedule.channel_id):
        try:
            require_game_channel(bot.store.guilds.get_settings(schedule.guild_id), channel)
        except PublicError:
            raise PublicError("Games are not allowed in its channel: see `/channels`.") from None


def _parse_timing(
    interaction: Interaction, text: str, timezone: str | None
) -> tuple[str, str, list[float]]:
    """Return the time zone, the expression to store, and the next run times."""
    timezone, (text,) = event_options.resolve_timezone(interaction, timezone, text)
    now = clock.get_time()
    expression = cron.resolve_expression(text, timezone, now)
    return timezone, expression, cron.compute_next_times(expression, timezone, now)


def _build_schedule(
    interaction: Interaction, text: str, timezone: str | None, channel: ResolvedChannel | None
) -> Schedule:
    """Validate the options that say when and where, and return a schedule without a show."""
    timezone, expression, run_times = _parse_timing(interaction, text, timezone)
    settings = interaction.client.store.guilds.get_settings(interaction.guild_id)
    require_game_channel(settings, channel or interaction.channel)
    return Schedule(
        guild_id=interaction.guild_id or 0,
        channel_id=event_options.resolve_channel_id(interaction, channel, "run a quiz there"),
        show="",
        timing=expression,
        timezone=timezone,
        next_at=run_times[0],
    )


async def _save_schedule(interaction: Interaction, schedule: Schedule) -> None:
    """Check that `schedule` has questions, store it, and respond with its next run times."""
    bot = interaction.client

    def add_schedule(store: Store) -> Schedule:
        event_options.save_timezone(store, schedule.guild_id, schedule.timezone)
        return scheduler.add_schedule(store, schedule)

    with await bot.question_banks.open_bank(schedule.show) as bank:
        await bot.store.write(partial(scheduler.check_questions, schedule, bank, Random()))
    stored = await bot.store.write(add_schedule)
    await interaction.edit_original_response(embed=_build_confirmation_embed(bot, stored))


def _build_confirmation_embed(bot: Bot, schedule: Schedule) -> discord.Embed:
    embed = discord.Embed(
        title=f"Schedule {schedule.id}: {escape_markdown(_format_game(schedule))}",
        description=_format_channel_and_time(schedule, 200),
        colour=EMBED_COLOUR,
    )
    run_times = cron.compute_next_times(
        schedule.timing, schedule.timezone, schedule.next_at - 1, _PREVIEW_RUN_COUNT
    )
    is_one_off = cron.is_one_off(schedule.timing)
    embed.add_field(
        name=f"{'When' if is_one_off else 'The next three'}, in your own time",
        value="\n".join(map(format_date_and_countdown, run_times)),
        inline=False,
    )
    if not schedule.daily:
        embed.add_field(name="The quiz", value=format_schedule_details(bot, schedule), inline=False)
        embed.add_field(name="Beforehand", value=_format_lead_times(bot, schedule), inline=False)
    if not is_one_off:
        embed.set_footer(text=f"It pauses if nobody plays {MAX_UNPLAYED} times in a row.")
    return embed


def _format_lead_times(bot: Bot, schedule: Schedule) -> str:
    """Describe the reminder and the lobby of `schedule`, and which of them pings."""
    minutes_by_stage: dict[Literal["reminder", "lobby"], int] = {
        "reminder": schedule.reminder_minutes,
        "lobby": schedule.lobby_minutes,
    }
    rows = []
    for stage, minutes in minutes_by_stage.items():
        role_id = scheduler.get_ping_role_id(bot.store, schedule, stage)
        ping = f", which pings <@&{role_id}>" if role_id else ""
        lead_time = format_minutes(minutes)
        rows.append(f"A {stage} {lead_time} before{ping}." if minutes else f"No {stage}.")
    if not bot.store.guilds.get_settings(schedule.guild_id).ping_role_id:
        rows.append("Nobody is pinged. `/events ping` chooses a role.")
    return "\n".join(rows)


def _format_game(schedule: Schedule) -> str:
    """Return the show, mode and level of `schedule`, unescaped."""
    if schedule.daily:
        return f"{schedule.show}, daily puzzle"
    teams = ", teams" * (schedule.format is GameFormat.TEAMS)
    return f"{schedule.show}, {schedule.mode.label}, {schedule.level}{teams}"


def _format_timing(schedule: Schedule) -> str:
    """Return the expression of `schedule`, unescaped."""
    if not cron.is_one_off(schedule.timing):
        return schedule.timing
    moment = dates.get_local_time(schedule.next_at, schedule.timezone)
    return f"{dates.format_date(moment)} at {moment:%H:%M}"


def _format_channel_and_time(schedule: Schedule, max_expression_length: int) -> str:
    expression = escape_markdown(_format_timing(schedule), limit=max_expression_length)
    return f"<#{schedule.channel_id}> · {expression} ({escape_markdown(schedule.timezone)})"


def _get_guild_schedules(interaction: Interaction) -> list[Schedule]:
    return interaction.client.store.schedules.list_by_guild(interaction.guild_id or 0)


def _find_schedule(interaction: Interaction, query: str) -> Schedule:
    """Return the guild's schedule whose id is `query`, or precedes a colon in it."""
    for schedule in _get_guild_schedules(interaction):
        if str(schedule.id) == query.partition(":")[0].strip():
            return schedule
    raise PublicError("This server has no such schedule. `/quiz schedules` lists them.")

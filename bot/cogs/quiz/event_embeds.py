"""The public messages of events: reminders, and the start and result of a competition."""

import discord

from bot.client import Bot
from bot.cogs.quiz import clock
from bot.cogs.quiz.embeds import QuizEmbeds, format_rank
from bot.formatting import EMBED_COLOUR, escape_markdown
from bot.quiz.rules import Game, GameFormat
from bot.services.competitions import list_scorers
from bot.services.scheduler import build_game_config
from bot.storage.competitions import Competition
from bot.storage.leaderboard import LeaderboardEntry
from bot.storage.schedules import Schedule
from bot.ui.visibility import is_swearing_allowed


def create_reminder_embed(bot: Bot, schedule: Schedule) -> discord.Embed:
    """Return the reminder of the next game of `schedule`."""
    rows = [
        format_schedule_details(bot, schedule),
        format_date_and_countdown(schedule.next_at),
    ]
    embed = discord.Embed(
        title="⏰ Quiz coming up", description="\n".join(rows), colour=EMBED_COLOUR
    )
    if schedule.lobby_minutes:
        lead_time = format_minutes(schedule.lobby_minutes)
        embed.set_footer(text=f"A Join button appears here {lead_time} before the start.")
    return embed


def create_competition_embed(bot: Bot, competition: Competition, status: str) -> discord.Embed:
    """Return the dates and rules of `competition`. `status` follows its name in the title."""
    games = "quizzes against other members and the daily puzzle"
    if competition.scheduled_only:
        games = "scheduled quizzes and scheduled daily puzzles"
    show = f" on **{escape_markdown(competition.show)}**" if competition.show else ""
    role_id = _get_prize_role_id(bot, competition)
    prize = f" the <@&{role_id}> role" if role_id else ""
    embed = discord.Embed(
        title=f"🏁 {format_competition_name(bot, competition)} {status}",
        description=f"Earn points{show} in {games}. The top scorer wins{prize}.",
        colour=EMBED_COLOUR,
    )
    if competition.starts_at > clock.get_time():
        embed.add_field(name="Starts", value=format_date_and_countdown(competition.starts_at))
    embed.add_field(name="Ends", value=format_date_and_countdown(competition.ends_at), inline=False)
    return embed.set_footer(text="Everyone who plays is entered. /leaderboard has the standings.")


def create_result_embed(bot: Bot, competition: Competition) -> discord.Embed:
    """Return the winners and final standings of `competition`."""
    name = format_competition_name(bot, competition)
    embed = discord.Embed(title=f"🏆 {name} is over", colour=EMBED_COLOUR)
    if not (entries := list_scorers(bot.store, competition)):
        embed.description = "Nobody scored, so there is no winner."
        return embed
    winners = [entry for entry in entries if entry.rank == 1]
    names = ", ".join(
        bot.display_names.format_name(competition.guild_id, entry.user_id) for entry in winners
    )
    headline = f"**{names}** {'share the win' if len(winners) > 1 else 'wins'}!"
    rows = (format_result_row(bot, competition, entry) for entry in entries)
    embed.description = "\n".join([headline, "", *rows])
    if role_id := _get_prize_role_id(bot, competition):
        embed.add_field(name="Prize", value=f"<@&{role_id}>, until the next competition is won")
    return embed.set_footer(text="/halloffame remembers every winner.")


def format_result_row(bot: Bot, competition: Competition, entry: LeaderboardEntry) -> str:
    """Return a player's rank, name and points in `competition`."""
    name = bot.display_names.format_name(competition.guild_id, entry.user_id)
    return f"{format_rank(entry.rank, entry.points)} {name} · {entry.points:,} points"


def format_competition_name(bot: Bot, competition: Competition) -> str:
    """Return the name of `competition`, filtered and escaped."""
    return escape_markdown(competition.name, is_swearing_allowed(bot, competition.guild_id), 130)


def format_schedule_details(bot: Bot, schedule: Schedule) -> str:
    """Return the summary that the lobby of the next game of `schedule` will show."""
    config = build_game_config(bot.store, schedule, schedule.next_at)
    summary = QuizEmbeds.from_game(bot, Game.from_config(config, schedule.next_at)).format_summary()
    return summary + " Two teams." * (config.format is GameFormat.TEAMS)


def format_date_and_countdown(timestamp: float) -> str:
    """Return markup that shows `timestamp` in the reader's time zone, and how far away it is."""
    return f"{clock.format_timestamp(timestamp, 'F')} ({clock.format_timestamp(timestamp)})"


def format_minutes(minutes: int) -> str:
    """Return `minutes` in the largest unit that divides it, such as "2 hours"."""
    units = (("day", 24 * 60), ("hour", 60), ("minute", 1))
    unit, size = next((unit, size) for unit, size in units if minutes % size == 0)
    return f"{minutes // size} {unit}{'s' * (minutes != size)}"


def _get_prize_role_id(bot: Bot, competition: Competition) -> int | None:
    settings = bot.store.guilds.get_settings(competition.guild_id)
    return settings.winner_role_id if settings.winner_role_event == "competition" else None

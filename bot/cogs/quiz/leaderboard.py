"""/leaderboard and /stats: a guild's ranking, and a player's own statistics."""

from contextlib import suppress
from io import BytesIO

import discord
from discord import app_commands
from discord.app_commands import Choice
from discord.ext import commands
from discord.ui import Button, Select, View

from bot.client import Bot, Interaction
from bot.cogs.quiz import clock
from bot.cogs.quiz.competitions import autocomplete_competition, find_competition
from bot.cogs.quiz.embeds import format_rank
from bot.cogs.quiz.event_options import TextOption
from bot.formatting import EMBED_COLOUR, escape_markdown, format_bar, format_plain_text
from bot.quiz.puzzle import PuzzleRecord
from bot.quiz.questions import Mode
from bot.quiz.scoring import MIN_RATED_ROUNDS
from bot.storage.competitions import Competition
from bot.storage.leaderboard import (
    ALL_SHOWS,
    PRACTICE,
    FixedPeriod,
    LeaderboardEntry,
    LeaderboardOrder,
    LeaderboardQuery,
    Period,
)
from bot.storage.stats import PlayerStats, build_confusion_matrix
from bot.ui.autocomplete import autocomplete_show
from bot.ui.cooldowns import UserCooldowns
from bot.ui.views import AuthorOnlyView
from bot.ui.visibility import is_swearing_allowed, resolve_show
from bot.worker.service import ModelService
from ml.errors import PublicError, UserError

PERIODS: dict[str, tuple[str, Period | FixedPeriod]] = {
    "week": ("This week", Period.WEEK),
    "month": ("This month", Period.MONTH),
    "all": ("All time", Period.ALL),
    "practice": ("Practice", PRACTICE),
}
"""The label and period of each value of a `period` option."""
PERIOD_CHOICES = [Choice(name=label, value=value) for value, (label, _) in PERIODS.items()]

_MAX_LISTED_CONFUSIONS = 3


class LeaderboardCog(commands.Cog, name="Leaderboard"):
    """Quiz results. /stats takes no member option, so players can look up only themselves."""

    def __init__(self) -> None:
        self._stats_rate_limiter = UserCooldowns(uses=3, seconds=30)

    @app_commands.command(name="leaderboard")
    @app_commands.guild_only()
    @app_commands.describe(
        period="Since when. Practice counts the rounds that were played alone",
        show="One show. By default, all",
        by="What to rank by",
        competition="A competition's standings instead",
    )
    @app_commands.choices(
        period=PERIOD_CHOICES,
        by=[Choice(name=order.title(), value=order.value) for order in LeaderboardOrder],
    )
    @app_commands.autocomplete(show=autocomplete_show, competition=autocomplete_competition)
    async def send_leaderboard(
        self,
        interaction: Interaction,
        period: str = Period.ALL.value,
        show: str | None = None,
        by: str = LeaderboardOrder.POINTS.value,
        competition: TextOption | None = None,
    ) -> None:
        """This server's best quiz players"""
        show = resolve_show(interaction, show) if show else ALL_SHOWS
        query = LeaderboardQuery(interaction.guild_id or 0, show, order=LeaderboardOrder(by))
        selected = find_competition(interaction, competition) if competition else None
        view = LeaderboardView(interaction, query, period, selected)
        await interaction.response.send_message(
            embed=view.render_page_and_update_controls(1), view=view
        )

    @app_commands.command(name="stats")
    @app_commands.guild_only()
    @app_commands.describe(show="Which show. By default, the one that you play most")
    @app_commands.autocomplete(show=autocomplete_show)
    async def send_stats(self, interaction: Interaction, show: str | None = None) -> None:
        """Your accuracy and streaks, and whom you confuse with whom"""
        bot, guild_id, user_id = interaction.client, interaction.guild_id or 0, interaction.user.id
        puzzle_records = bot.store.puzzles.list_records(guild_id, user_id)
        played = bot.store.guilds.get_settings(guild_id).filter_visible_shows(
            [*bot.store.stats.list_played_shows(guild_id, user_id), *puzzle_records]
        )
        show = played[0] if played and not show else resolve_show(interaction, show)
        if show not in played:
            raise PublicError(f"You have not played {show} here yet. Start with `/quiz start`.")
        self._stats_rate_limiter.enforce_rate_limit(user_id)
        await interaction.response.defer()

        record = bot.store.stats.get_player_stats(guild_id, user_id, show)
        # Scores outlive a removed show, in which case the stored names are shown.
        with suppress(UserError), bot.library.open(show) as opened_show:
            record = record.rename_characters(opened_show.resolve_name)
        allow_swearing = is_swearing_allowed(bot, guild_id)
        entry = bot.store.leaderboard.get_entry(
            LeaderboardQuery(guild_id, show), user_id, clock.get_time()
        )
        embed = _build_stats_embed(show, user_id, entry, record, allow_swearing)
        if puzzle := puzzle_records.get(show):
            embed.add_field(name="Daily puzzle", value=_format_puzzle_record(puzzle))
        files = []
        if names := record.confusion_matrix_labels:
            counts = build_confusion_matrix(record.confusions, names)
            labels = [format_plain_text(name, allow_swearing) for name in names]
            title = "Who you take each character for"
            with suppress(UserError):  # If the worker is busy, respond without the image.
                png = await bot.models.run_lookup(
                    interaction, ModelService.render_confusion_matrix, counts, labels, title
                )
                files = [discord.File(BytesIO(png), "confusion.png")]
                embed.set_image(url=files[0].uri)
        await interaction.edit_original_response(embed=embed, attachments=files)


class LeaderboardView(AuthorOnlyView):
    """Pagination buttons and a menu of periods and competitions, for one leaderboard message."""

    def __init__(
        self,
        interaction: Interaction,
        query: LeaderboardQuery,
        period: str,
        competition: Competition | None,
    ) -> None:
        """Show `competition` if it is given, and otherwise `query` over `period`."""
        super().__init__(interaction)
        store, now = interaction.client.store, clock.get_time()
        self._allow_swearing = is_swearing_allowed(interaction.client, query.guild_id)
        started = [
            each
            for each in store.competitions.list_unfinished(query.guild_id)
            if each.starts_at <= now
        ]
        self._competitions = {f"#{each.id}": each for each in (*started, competition) if each}
        self._selection = f"#{competition.id}" if competition else period
        self._leaderboard = interaction.client.store.leaderboard
        self._display_names = interaction.client.display_names
        self._user_id = interaction.user.id
        self._query = query
        self._page_number = 1

    @discord.ui.button(label="Previous")
    async def show_previous_page(self, interaction: discord.Interaction, _: Button[View]) -> None:
        await self._show_page(interaction, self._page_number - 1)

    @discord.ui.button(label="Next")
    async def show_next_page(self, interaction: discord.Interaction, _: Button[View]) -> None:
        await self._show_page(interaction, self._page_number + 1)

    @discord.ui.select(cls=Select[View])
    async def select_period(self, interaction: discord.Interaction, menu: Select[View]) -> None:
        self._selection = menu.values[0]
        await self._show_page(interaction, 1)

    def render_page_and_update_controls(self, page_number: int) -> discord.Embed:
        """Return the embed of the page nearest `page_number`, and update the controls to match."""
        now = clock.get_time()
        if competition := self._competitions.get(self._selection):
            query = competition.board
        else:
            query = self._query._replace(period=PERIODS[self._selection][1])
        page = self._leaderboard.get_page(query, page_number, now)
        self._page_number = page.number
        self.show_previous_page.disabled = page.number == 1
        self.show_next_page.disabled = page.number == page.page_count
        labels = {value: label for value, (label, _) in PERIODS.items()} | {
            value: f"🏁 {format_plain_text(each.name, self._allow_swearing)}"
            for value, each in self._competitions.items()
        }
        self.select_period.options = [
            discord.SelectOption(label=label, value=value, default=value == self._selection)
            for value, label in labels.items()
        ]

        empty_message = "Nobody has played yet. Start with `/quiz start`."
        if query.period != PRACTICE:
            empty_message += " Rounds that you play alone count as Practice."
        if query.order is LeaderboardOrder.SKILL:
            empty_message = (
                f"Nobody is rated yet. That takes two players and {MIN_RATED_ROUNDS} rounds."
            )
        show = escape_markdown(query.show) or "every show"
        title = f"{show} · {labels[self._selection].lower()}"
        if competition:
            title = escape_markdown(competition.name, self._allow_swearing)
        rows = [self._format_entry(entry, query.order) for entry in page.entries]
        embed = discord.Embed(
            title=f"Leaderboard · {title}",
            description="\n".join(rows) or empty_message,
            colour=EMBED_COLOUR,
        )
        if page.entries:
            user_entry = self._leaderboard.get_entry(query, self._user_id, now)
            row = user_entry and self._format_entry(user_entry, query.order)
            embed.add_field(name="You", value=row or "Not on this board yet.")
        if competition:
            name = "Ends" if competition.ends_at > now else "Ended"
            embed.add_field(
                name=name, value=clock.format_timestamp(competition.ends_at), inline=False
            )
        return embed.set_footer(text=f"By {query.order} · page {page.number} of {page.page_count}")

    async def _show_page(self, interaction: discord.Interaction, page_number: int) -> None:
        await interaction.response.edit_message(
            embed=self.render_page_and_update_controls(page_number), view=self
        )

    def _format_entry(self, entry: LeaderboardEntry, order: LeaderboardOrder) -> str:
        """Return the row of `entry`, with the metric of `order` first."""
        metrics = {LeaderboardOrder.POINTS: f"{entry.points:,} points"}
        if entry.skill is not None:
            metrics[LeaderboardOrder.SKILL] = f"skill {entry.skill}"
        sort_metric = f"**{metrics.pop(order)}**"
        accuracy = f"{entry.correct / entry.answered:.0%} of {entry.answered:,}"
        details = " · ".join([sort_metric, accuracy, *metrics.values()])
        name = self._display_names.format_name(self._query.guild_id, entry.user_id)
        return f"{format_rank(entry.rank, entry.points)} {name} {details}"


def _build_stats_embed(
    show: str,
    user_id: int,
    entry: LeaderboardEntry | None,
    record: PlayerStats,
    allow_swearing: bool,
) -> discord.Embed:
    standing = "not ranked yet: play against somebody"
    if entry:
        skill = "not rated yet" if entry.skill is None else f"skill **{entry.skill}**"
        standing = f"rank **{entry.rank}** · **{entry.points:,}** points · {skill}"
    embed = discord.Embed(
        title=f"Quiz record · {escape_markdown(show, allow_swearing)}",
        description=f"<@{user_id}> · {standing}",
        colour=EMBED_COLOUR,
    )
    for mode, answered in record.answered.most_common():
        correct_counts = {"You": record.correct[mode]}
        if mode not in (Mode.FINISH, Mode.TRIVIA):  # The model does not play these.
            correct_counts["The model"] = record.model_correct[mode]
        rows = (
            f"`{format_bar(correct / answered)} {correct / answered:4.0%}` {label}"
            for label, correct in correct_counts.items()
        )
        embed.add_field(
            name=f"{mode.label}: {answered:,} answered", value="\n".join(rows), inline=False
        )

    embed.add_field(name="Streaks", value=f"Best in a game: **{record.best_streak}**")
    confusions = [
        f"{escape_markdown(true_speaker, allow_swearing, 80)} for "
        f"{escape_markdown(predicted_speaker, allow_swearing, 80)} ×{count}"
        for (true_speaker, predicted_speaker), count in record.confusions.most_common()
        if true_speaker != predicted_speaker
    ]
    if confusions:
        embed.add_field(name="You mistake", value="\n".join(confusions[:_MAX_LISTED_CONFUSIONS]))
    return embed


def _format_puzzle_record(record: PuzzleRecord) -> str:
    return (
        f"Solved **{sum(record.solved_counts):,}** of {record.play_count:,}\n"
        f"Streak: **{record.streak}** (best {record.best_streak})"
    )


async def setup(bot: Bot) -> None:
    await bot.add_cog(LeaderboardCog())

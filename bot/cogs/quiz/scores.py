"""/scores, with which moderators reset a leaderboard or remove a player from it."""

import discord
from discord import app_commands

from bot.client import Interaction
from bot.cogs.quiz import clock
from bot.cogs.quiz.competitions import autocomplete_competition, find_competition
from bot.cogs.quiz.event_embeds import format_competition_name
from bot.cogs.quiz.event_options import TextOption
from bot.cogs.quiz.leaderboard import PERIOD_CHOICES, PERIODS
from bot.formatting import escape_markdown
from bot.storage.leaderboard import ALL_SHOWS, Period, ScoreSelection
from bot.storage.store import Store
from bot.ui.autocomplete import autocomplete_show
from bot.ui.confirmation import request_confirmation
from bot.ui.permissions import is_moderator
from bot.ui.visibility import resolve_show
from ml.errors import PublicError

_DESCRIPTIONS = {
    "period": "One board. By default, all of them",
    "show": "One show's points. By default, every show's",
    "competition": "A competition's board instead",
}

scores_group = app_commands.Group(
    name="scores",
    description="Reset a leaderboard, or remove a player from it",
    guild_only=True,
    default_permissions=discord.Permissions(manage_messages=True),
)


@scores_group.command(name="reset")
@app_commands.describe(**_DESCRIPTIONS)
@app_commands.choices(period=PERIOD_CHOICES)
@app_commands.autocomplete(show=autocomplete_show, competition=autocomplete_competition)
async def reset_scores(
    interaction: Interaction,
    period: str | None = None,
    show: str | None = None,
    competition: TextOption | None = None,
) -> None:
    """Empty a leaderboard"""
    selection, boards = _select_scores(interaction, period, show, competition, None)
    player_count = interaction.client.store.leaderboard.count_players(selection, clock.get_time())
    if not player_count:
        raise PublicError("There are no scores to reset there.")
    players = f"{player_count:,} player{'s' * (player_count > 1)}"
    await request_confirmation(
        interaction,
        f"Reset {boards}? That deletes the {_format_losses(selection)} of {players} for good.",
        button_label="Reset",
        operation=lambda store: store.leaderboard.delete_scores(selection, clock.get_time()),
        result=f"I have reset {boards}.",
    )


@scores_group.command(name="remove")
@app_commands.describe(
    player="Whom to remove. Paste the id of someone who has left", **_DESCRIPTIONS
)
@app_commands.choices(period=PERIOD_CHOICES)
@app_commands.autocomplete(show=autocomplete_show, competition=autocomplete_competition)
async def remove_player(
    interaction: Interaction,
    player: discord.User,
    period: str | None = None,
    show: str | None = None,
    competition: TextOption | None = None,
) -> None:
    """Remove a player from a leaderboard"""
    selection, boards = _select_scores(interaction, period, show, competition, player.id)
    if not interaction.client.store.leaderboard.count_players(selection, clock.get_time()):
        raise PublicError("That player has no scores there.")

    def delete_scores(store: Store) -> None:
        store.leaderboard.delete_scores(selection, clock.get_time())
        if not (period or show or competition):
            store.role_holders.revoke_role(selection.guild_id, player.id)

    await request_confirmation(
        interaction,
        f"Remove {player.mention} from {boards}? That deletes their {_format_losses(selection)} "
        "for good. They can still play.",
        button_label="Remove",
        operation=delete_scores,
        result=f"I have removed {player.mention} from {boards}.",
    )


def _select_scores(
    interaction: Interaction,
    period: str | None,
    show: str | None,
    competition: str | None,
    user_id: int | None,
) -> tuple[ScoreSelection, str]:
    """Check that the user is a moderator, and return the selected scores and their description."""
    if not is_moderator(interaction):
        raise PublicError("That takes the Manage Messages or Manage Server permission.")
    selection = ScoreSelection(interaction.guild_id or 0, user_id=user_id)
    if competition:
        if period or show:
            raise PublicError("A competition has one board, so leave out `period` and `show`.")
        stored = find_competition(interaction, competition)
        name = format_competition_name(interaction.client, stored)
        return selection._replace(period=stored.board.period), f"the board of **{name}**"
    label, selected_period = PERIODS[period] if period else ("", None)
    show = resolve_show(interaction, show) if show else ALL_SHOWS
    boards = f"the **{label}** board" if label else "**every** leaderboard"
    if show:
        boards += f" of **{escape_markdown(show)}**"
    elif not label:
        boards += " and running competition" if user_id else " but those of competitions"
    return selection._replace(show=show, period=selected_period), boards


def _format_losses(selection: ScoreSelection) -> str:
    return "points and skill rating" if selection.period in (None, Period.ALL) else "points"

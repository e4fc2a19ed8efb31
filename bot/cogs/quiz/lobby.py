"""The lobby in which a scheduled game, a team game or a duel waits for its players."""

from collections.abc import Callable, Sequence
from typing import Any

from discord import ButtonStyle
from discord.ui import Button

from bot.client import Bot, Interaction
from bot.cogs.quiz import clock
from bot.cogs.quiz.embeds import TEAM_LABELS, QuizEmbeds, format_team
from bot.quiz.rules import TEAM_COUNT, Ending, Game, GameFormat, Player
from bot.services.games import GameService
from bot.ui.buttons import PersistentButton
from bot.ui.permissions import is_moderator
from bot.ui.views import create_stateless_view
from ml.errors import PublicError

_TITLES = {GameFormat.DUEL: "⚔️ A duel", GameFormat.TEAMS: "🎬 A team quiz"}
_ENDING_NOTES = {
    Ending.NO_PLAYERS: "Nobody joined this time.",
    Ending.DECLINED: "The duel was called off.",
    Ending.STOPPED: "This game was cancelled.",
    Ending.INTERRUPTED: "I was away when this game was due, so it did not start.",
    Ending.EXCLUDED: "This server's spoiler limit or shows changed, so this game did not start.",
}


class JoinButton(PersistentButton, template=r"quiz:join:(\d+)(?::([01]))?"):
    """Joins a game or one of its teams, or accepts a duel."""

    async def handle_click(self, interaction: Interaction, game_id: str, team: str | None) -> None:
        """Store the player, and only then show them in the lobby."""
        player, now = Player(interaction.user.id, int(team) if team else None), clock.get_time()
        await _update_lobby(
            interaction, game_id, lambda games, game: games.join_lobby(game, player, now)
        )


class StartNowButton(PersistentButton, template=r"quiz:begin:(\d+)"):
    """Closes a lobby before its time."""

    async def handle_click(self, interaction: Interaction, game_id: str) -> None:
        """Start the game, if the user started it or is a moderator."""
        games, now = interaction.client.store.games, clock.get_time()
        game = games.find_game(interaction.guild_id, int(game_id))
        if interaction.user.id != game.starter_id and not is_moderator(interaction):
            raise PublicError("Only whoever opened this lobby, or a moderator, can start early.")
        if not games.list_players(game):
            raise PublicError("Nobody has joined yet.")
        await _update_lobby(interaction, game_id, lambda games, game: games.close_lobby(game, now))


class DeclineButton(PersistentButton, template=r"quiz:decline:(\d+)"):
    """Declines or withdraws a challenge."""

    async def handle_click(self, interaction: Interaction, game_id: str) -> None:
        """End the duel, if the user is one of its two players."""
        user_id, now = interaction.user.id, clock.get_time()
        await _update_lobby(
            interaction, game_id, lambda games, game: games.decline_duel(game, user_id, now)
        )


BUTTON_TYPES = (JoinButton, StartNowButton, DeclineButton)


def create_message(bot: Bot, game: Game) -> dict[str, Any]:
    """Return the `embed` and `view` that show the lobby of `game` in its current state."""
    embeds, players = QuizEmbeds.from_game(bot, game), bot.store.games.list_players(game)
    title = _TITLES.get(game.format, "🎬 Quiz time")
    if game.ending:
        embed = embeds.create_embed(title, [_ENDING_NOTES[game.ending]])
        embed.colour = None
        return {"embed": embeds.add_pause_field(embed), "view": None}

    status = "**Here we go!**"
    if game.is_lobby_open:
        verb = "The challenge expires" if game.format is GameFormat.DUEL else "Starts"
        status = f"⏳ {verb} {clock.format_timestamp(game.starts_at or 0)}"
    elif game.format is not GameFormat.DUEL:
        status += " Late? Just answer a question to join."
    embed = embeds.create_embed(
        title, [embeds.format_summary(), embeds.format_instructions(), "", status]
    )
    for name, value in _format_roster_fields(embeds, players):
        embed.add_field(name=name, value=value)
    view = create_stateless_view(*_create_buttons(game)) if game.is_lobby_open else None
    return {"embed": embed, "view": view}


async def _update_lobby(
    interaction: Interaction, game_id: str, operation: Callable[[GameService, Game], Game]
) -> None:
    """Apply `operation` to a game durably, then answer the click with the updated lobby."""
    bot = interaction.client
    game = bot.store.games.find_game(interaction.guild_id, int(game_id))
    game = await bot.store.write(lambda store: operation(GameService(store), game))
    bot.display_names.store_name(interaction)
    await interaction.response.edit_message(**create_message(bot, game))


def _format_roster_fields(embeds: QuizEmbeds, players: Sequence[Player]) -> list[tuple[str, str]]:
    """Return the name and value of each embed field that lists some of `players`."""
    user_ids = [player.user_id for player in players]
    if embeds.game.format is GameFormat.DUEL:
        return [
            ("Challenger", embeds.format_names(user_ids[:1]) or "Nobody"),
            ("Opponent", embeds.format_names(user_ids[1:]) or "Whoever accepts first"),
        ]
    groups = {"Players": user_ids}
    if embeds.game.format is GameFormat.TEAMS:
        groups = {
            format_team(team): [player.user_id for player in players if player.team == team]
            for team in range(TEAM_COUNT)
        }
    return [  # The newest come first, so that a player sees their name even in a crowd.
        (f"{name} · {len(members)}", embeds.format_names(members[::-1]) or "Nobody yet")
        for name, members in groups.items()
    ]


def _create_buttons(game: Game) -> list[PersistentButton]:
    join_id = f"quiz:join:{game.id}"
    if game.format is GameFormat.DUEL:
        return [
            JoinButton(Button(label="Accept", style=ButtonStyle.success, custom_id=join_id)),
            DeclineButton(Button(label="Call it off", custom_id=f"quiz:decline:{game.id}")),
        ]
    buttons: list[PersistentButton] = [
        JoinButton(Button(label="Join", style=ButtonStyle.success, custom_id=join_id))
    ]
    if game.format is GameFormat.TEAMS:
        buttons = [
            JoinButton(Button(label=f"Join {name}", emoji=emoji, custom_id=f"{join_id}:{team}"))
            for team, (emoji, name) in enumerate(TEAM_LABELS)
        ]
    if game.schedule_id is None:  # Members plan to come at a scheduled game's announced time.
        buttons.append(StartNowButton(Button(label="Start now", custom_id=f"quiz:begin:{game.id}")))
    return buttons

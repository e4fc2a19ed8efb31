"""/quiz start, /quiz duel and /quiz stop, and the periodic jobs that run games and schedules."""

from collections.abc import Sequence
from functools import partial
from random import Random

import discord
from discord import app_commands
from discord.ext import commands

from bot.client import Bot, Interaction
from bot.cogs.quiz import buttons, clock, lobby, options, schedules
from bot.cogs.quiz.embeds import QuizEmbeds
from bot.cogs.quiz.runner import GameRunner
from bot.quiz.questions import Level, Mode
from bot.quiz.rules import LOBBY_SECONDS, MAX_ROUND_SECONDS, Ending, GameConfig, GameFormat, Player
from bot.services.games import ChannelBusyError, GameService
from bot.services.question_banks import REFRESH_INTERVAL_SECONDS
from bot.services.scheduler import POLL_INTERVAL_SECONDS, ScheduleRunner
from bot.ui.errors import log_and_describe_error
from bot.ui.permissions import (
    is_moderator,
    require_bot_permissions,
    require_game_channel,
    require_send_permission,
)
from bot.ui.visibility import resolve_show
from ml.errors import PublicError
from ml.lines import LineFilter

_TICK_SECONDS = 0.25
_MAX_CONCURRENT_SCHEDULE_CHECKS = 100  # Each may be waiting for one show's question bank.
_ANNOUNCEMENTS = {
    GameFormat.OPEN: "🎬 {user} started {summary} Anyone can join. {instructions}",
    GameFormat.SOLO: "🎬 {user} is playing solo. {summary} {instructions}",
    GameFormat.DUEL: "⚔️ {user} challenged {opponent}.",
    GameFormat.TEAMS: "🎬 {user} opened a team quiz. Pick a side!",
}


@app_commands.guild_only()
class QuizCog(commands.GroupCog, group_name="quiz", group_description="Play and schedule quizzes"):
    """The /quiz command group. The rules are in `GameService`, and all state is in `bot.db`."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._store = bot.store
        self._rng = Random()
        self._game_runner = GameRunner(bot)
        self._schedule_runner = ScheduleRunner(
            bot.store,
            bot.question_banks,
            clock.get_time,
            self._rng,
            partial(schedules.require_schedule_channel, bot),
        )
        assert self.app_command is not None
        for command in schedules.COMMANDS:
            self.app_command.add_command(command)

    async def cog_load(self) -> None:
        self._bot.add_dynamic_items(*buttons.BUTTON_TYPES, *lobby.BUTTON_TYPES)
        scheduler = self._bot.scheduler
        scheduler.add_job(self._advance_games, "interval", seconds=_TICK_SECONDS, max_instances=2)
        scheduler.add_job(
            self._run_schedules,
            "interval",
            seconds=POLL_INTERVAL_SECONDS,
            max_instances=_MAX_CONCURRENT_SCHEDULE_CHECKS,
        )
        scheduler.add_job(
            self._bot.question_banks.refresh_all_banks, "interval", seconds=REFRESH_INTERVAL_SECONDS
        )

    async def cog_unload(self) -> None:
        self._game_runner.cancel_steps()

    @app_commands.command(name="start")
    @app_commands.describe(**options.GAME_DESCRIPTIONS, players="Who plays against whom")
    @app_commands.choices(
        mode=options.MODE_CHOICES, difficulty=options.LEVEL_CHOICES, players=options.PLAYERS_CHOICES
    )
    @app_commands.autocomplete(**options.GAME_AUTOCOMPLETES)
    async def start_quiz(
        self,
        interaction: Interaction,
        show: str | None = None,
        mode: str = Mode.WHO.value,
        difficulty: str = Level.NORMAL.value,
        rounds: options.RoundCount | None = None,
        seconds: options.RoundSeconds | None = None,
        players: str = GameFormat.OPEN.value,
        seasons: options.FilterText | None = None,
        episode: options.FilterText | None = None,
        characters: options.FilterText | None = None,
    ) -> None:
        """Start a quiz in this channel"""
        scope = await options.resolve_game_scope(interaction, show, seasons, episode, characters)
        await self._start_game(
            interaction, scope, GameFormat(players), mode, difficulty, rounds, seconds
        )

    @app_commands.command(name="duel")
    @app_commands.describe(
        **options.GAME_DESCRIPTIONS, opponent="Whom to challenge. Leave it out to challenge anyone"
    )
    @app_commands.choices(mode=options.MODE_CHOICES, difficulty=options.LEVEL_CHOICES)
    @app_commands.autocomplete(**options.GAME_AUTOCOMPLETES)
    async def start_duel(
        self,
        interaction: Interaction,
        opponent: discord.Member | None = None,
        show: str | None = None,
        mode: str = Mode.WHO.value,
        difficulty: str = Level.NORMAL.value,
        rounds: options.RoundCount | None = None,
        seconds: options.RoundSeconds | None = None,
        seasons: options.FilterText | None = None,
        episode: options.FilterText | None = None,
        characters: options.FilterText | None = None,
    ) -> None:
        """Challenge someone to a quiz for two"""
        if opponent and (opponent.bot or opponent.id == interaction.user.id):
            raise PublicError(
                "Challenge another member. To take on the model alone, use `/quiz start` with "
                "`players: Just me`."
            )
        scope = await options.resolve_game_scope(interaction, show, seasons, episode, characters)
        opponent_ids = [opponent.id] if opponent else []
        await self._start_game(
            interaction, scope, GameFormat.DUEL, mode, difficulty, rounds, seconds, opponent_ids
        )

    @app_commands.command(name="stop")
    async def stop_quiz(self, interaction: Interaction) -> None:
        """Stop the quiz in this channel"""
        games, now = self._store.games, clock.get_time()
        game = games.get_active_game(interaction.channel_id)
        if game is None:
            raise PublicError("No quiz is running here. Start one with `/quiz start`.")
        if interaction.user.id != game.starter_id and not is_moderator(interaction):
            raise PublicError("Only whoever started this quiz, or a moderator, can stop it.")
        await self._store.write(
            lambda store: GameService(store).end_game(game, Ending.STOPPED, now)
        )
        await interaction.response.send_message(f"⏹️ {interaction.user.mention} stopped the quiz.")

    async def play_again(self, interaction: Interaction, game_id: int) -> None:
        """Start a game like the one with `game_id`, if the user could run `/quiz start` here.

        After a duel, a duellist challenges the other one, and anyone else challenges anyone.
        """
        require_send_permission(interaction)
        if not interaction.permissions.use_application_commands:
            raise PublicError("You cannot use commands here, so you cannot start a quiz.")
        games, user_id = self._store.games, interaction.user.id
        game = games.find_game(interaction.guild_id, game_id)
        is_rematch = game.format is GameFormat.DUEL and games.is_on_roster(game, user_id)
        roster = games.list_players(game) if is_rematch else []
        await self._start_game(
            interaction,
            (resolve_show(interaction, game.show), game.line_filter),
            game.format,
            game.mode,
            game.level,
            game.rounds,
            min(game.round_seconds, MAX_ROUND_SECONDS),
            [player.user_id for player in roster if player.user_id != user_id],
        )

    @commands.Cog.listener()
    async def on_interaction(self, interaction: Interaction) -> None:
        await buttons.handle_typed_answer(interaction)

    @commands.Cog.listener()
    async def on_guild_channel_delete(self, channel: discord.abc.GuildChannel) -> None:
        await self._store.write(
            lambda store: store.schedules.pause_channel_schedules(
                channel.id, "Its channel is gone."
            )
        )

    async def _start_game(
        self,
        interaction: Interaction,
        scope: tuple[str, LineFilter],
        game_format: GameFormat,
        mode: str,
        level: str,
        round_count: int | None,
        round_seconds: int | None,
        opponent_ids: Sequence[int] = (),
    ) -> None:
        """Start and announce a game. The guild's settings replace the arguments that are None."""
        settings = self._store.guilds.get_settings(interaction.guild_id)
        require_game_channel(settings, interaction.channel)
        require_bot_permissions(interaction.app_permissions, interaction.channel, "run a quiz here")
        if self._store.games.get_active_game(interaction.channel_id):
            raise ChannelBusyError
        await interaction.response.defer(thinking=True)
        self._bot.display_names.store_name(interaction)
        show, line_filter = scope
        players = [Player(interaction.user.id)] if game_format.max_players else []
        players += [Player(user_id, has_joined=False) for user_id in opponent_ids]
        has_lobby = game_format in (GameFormat.DUEL, GameFormat.TEAMS)
        with await self._bot.question_banks.open_bank(show) as bank:
            config = GameConfig(
                guild_id=interaction.guild_id or 0,
                channel_id=interaction.channel_id,
                show=show,
                mode=Mode(mode),
                level=Level(level),
                rounds=round_count or settings.rounds,
                round_seconds=round_seconds or settings.round_seconds,
                starter_id=interaction.user.id,
                format=game_format,
                line_filter=line_filter,
                starts_at=clock.get_time() + LOBBY_SECONDS if has_lobby else None,
            )
            game = await self._game_runner.start_game(config, bank, self._rng, players)
        embeds = QuizEmbeds.from_game(self._bot, game)
        announcement = _ANNOUNCEMENTS[game_format].format(
            user=interaction.user.mention,
            opponent=f"<@{opponent_ids[0]}>" if opponent_ids else "anyone who dares",
            summary=embeds.format_summary(),
            instructions=embeds.format_instructions(),
        )
        await interaction.edit_original_response(content=announcement)

    async def _advance_games(self) -> None:
        if self._bot.is_ready():
            await self._game_runner.start_due_steps()

    async def _run_schedules(self) -> None:
        try:
            await self._schedule_runner.run_due_schedules()
        except Exception as error:
            log_and_describe_error(error)


async def setup(bot: Bot) -> None:
    await bot.add_cog(QuizCog(bot))

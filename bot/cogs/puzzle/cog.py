"""/puzzle, the handlers of its buttons and guesses, and its periodic jobs."""

from typing import Any

import discord
from discord import app_commands
from discord.ext import commands

from bot.client import Bot, Interaction
from bot.cogs.puzzle import components
from bot.cogs.puzzle.embeds import PuzzleEmbeds
from bot.cogs.puzzle.runner import PuzzleRunner
from bot.cogs.quiz import clock
from bot.cogs.quiz.buttons import REPORT_REASONS
from bot.quiz.puzzle import Puzzle
from bot.services.puzzles import PuzzleService
from bot.ui.autocomplete import autocomplete_show
from bot.ui.cooldowns import UserCooldowns
from bot.ui.errors import MarkupError, log_and_describe_error, respond_on_error
from bot.ui.permissions import is_moderator, require_game_channel, require_send_permission
from bot.ui.visibility import resolve_show
from ml.errors import PublicError

_POLL_INTERVAL_SECONDS = 5
_MAX_CONCURRENT_POLLS = 100  # Each may be waiting for one show's question bank.


class PuzzleCog(commands.Cog):
    """The rules are in `PuzzleService`, and all state is in `bot.db`."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._store = bot.store
        self._runner = PuzzleRunner(bot)
        self._share_cooldowns = UserCooldowns(uses=2, seconds=600)

    async def cog_load(self) -> None:
        self._bot.add_dynamic_items(components.PuzzleButton)
        self._bot.scheduler.add_job(
            self._process_puzzle_posts,
            "interval",
            seconds=_POLL_INTERVAL_SECONDS,
            max_instances=_MAX_CONCURRENT_POLLS,
        )
        self._bot.scheduler.add_job(self._delete_expired_puzzles, "cron", minute=17)

    @app_commands.command(name="puzzle")
    @app_commands.guild_only()
    @app_commands.describe(show="Which show")
    @app_commands.autocomplete(show=autocomplete_show)
    async def play_puzzle(self, interaction: Interaction, show: str | None = None) -> None:
        """Play today's puzzle: the speaker, the episode and the missing words of one line"""
        await self._send_current_board(interaction, show)

    async def handle_click(self, interaction: Interaction, action: str, puzzle_id: int) -> None:
        """Handle the button with `action` of the puzzle with `puzzle_id`."""
        if action == "play":  # Also on an old post, it opens today's puzzle.
            show = self._store.puzzles.get_show(interaction.guild_id or 0, puzzle_id)
            await self._send_current_board(interaction, show)
            return
        puzzle = self._load_puzzle(interaction, puzzle_id)
        if action in REPORT_REASONS:
            await self._store_report(interaction, puzzle, REPORT_REASONS[action])
            return
        handlers = {
            "guess": self._send_guess_form,
            "share": self._share_grid,
            "results": self._send_results,
            "report": self._send_report_reasons,
            "withdraw": self._withdraw_puzzle,
        }
        await handlers[action](interaction, puzzle)

    @commands.Cog.listener("on_interaction")
    async def submit_guess(self, interaction: Interaction) -> None:
        """Store a submitted guess durably, and only then show its result."""
        if not (form := components.parse_guess_form(interaction.data or {})):
            return
        async with respond_on_error(interaction):
            puzzle_id, request = form
            puzzle = self._load_puzzle(interaction, puzzle_id)
            user_id, now = interaction.user.id, clock.get_time()
            await self._store.write(
                lambda store: PuzzleService(store).submit_guess(puzzle, user_id, request, now)
            )
            await interaction.response.edit_message(
                **self._build_board_message(interaction, puzzle)
            )

    async def _send_current_board(self, interaction: Interaction, show: str | None) -> None:
        self._require_game_channel(interaction)
        show = resolve_show(interaction, show)
        await interaction.response.defer(ephemeral=True, thinking=True)
        puzzle = await self._runner.get_or_create_puzzle(interaction.guild_id or 0, show)
        message = self._build_board_message(interaction, self._load_puzzle(interaction, puzzle.id))
        await interaction.edit_original_response(**message)

    async def _send_guess_form(self, interaction: Interaction, puzzle: Puzzle) -> None:
        board = self._store.puzzles.get_board(puzzle, interaction.user.id)
        if board.is_finished or not puzzle.is_open(clock.get_time()):  # The message is out of date.
            await interaction.response.edit_message(
                **self._build_board_message(interaction, puzzle)
            )
        else:
            form = components.create_guess_form(PuzzleEmbeds(self._bot, puzzle), board)
            await interaction.response.send_modal(form)

    async def _share_grid(self, interaction: Interaction, puzzle: Puzzle) -> None:
        """Post the user's grid in the channel, with a button for others to play."""
        user, puzzles = interaction.user, self._store.puzzles
        board = puzzles.get_board(puzzle, user.id)
        if not board.is_finished:
            raise PublicError("You have no finished puzzle to share. Play it with `/puzzle`.")
        require_send_permission(interaction)
        self._require_game_channel(interaction)
        self._share_cooldowns.enforce_rate_limit(user.id)
        self._bot.display_names.store_name(interaction)
        name = self._bot.display_names.format_name(puzzle.guild_id, user.id)
        record = puzzles.get_record(puzzle, user.id)
        await interaction.response.send_message(
            f"**{name}** · {PuzzleEmbeds(self._bot, puzzle).format_share_text(board, record)}",
            view=components.create_public_view(puzzle, clock.get_time()),
            silent=True,
        )

    async def _send_results(self, interaction: Interaction, puzzle: Puzzle) -> None:
        embed = PuzzleEmbeds(self._bot, puzzle).create_results_embed(clock.get_time())
        await interaction.response.send_message(embed=embed, ephemeral=True)

    async def _send_report_reasons(self, interaction: Interaction, puzzle: Puzzle) -> None:
        view = components.create_report_view(puzzle, can_withdraw=is_moderator(interaction))
        await interaction.response.send_message(
            "What is wrong with this line?", view=view, ephemeral=True
        )

    async def _store_report(self, interaction: Interaction, puzzle: Puzzle, reason: str) -> None:
        user_id, now = interaction.user.id, clock.get_time()
        await self._store.write(
            lambda store: PuzzleService(store).report_line(puzzle, user_id, reason, now)
        )
        await interaction.response.edit_message(
            content="Thank you. It stays out of this server's posts and new games for now.",
            view=None,
        )

    async def _withdraw_puzzle(self, interaction: Interaction, puzzle: Puzzle) -> None:
        if not is_moderator(interaction):
            raise PublicError("Only a moderator can withdraw a puzzle.")
        now = clock.get_time()
        await self._store.write(lambda store: PuzzleService(store).withdraw_puzzle(puzzle, now))
        await interaction.response.edit_message(
            content="I have withdrawn it. Nobody loses a streak by missing it.", view=None
        )

    def _load_puzzle(self, interaction: Interaction, puzzle_id: int) -> Puzzle:
        """Return the puzzle as the guild may see it. Raise PublicError if it may not."""
        service = PuzzleService(self._store)
        stored = service.get_puzzle(interaction.guild_id or 0, puzzle_id)
        if puzzle := service.apply_guild_filters(stored):
            return puzzle
        raise MarkupError(
            "That puzzle was withdrawn by a moderator, or by a change of this server's settings. "
            f"The next one opens {clock.format_timestamp(stored.closes_at)}."
        )

    def _build_board_message(self, interaction: Interaction, puzzle: Puzzle) -> dict[str, Any]:
        """Return the content, embed and view of the user's board. The content is their grid."""
        self._bot.display_names.store_name(interaction)
        puzzles, user_id, now = self._store.puzzles, interaction.user.id, clock.get_time()
        board, record = puzzles.get_board(puzzle, user_id), puzzles.get_record(puzzle, user_id)
        embeds = PuzzleEmbeds(self._bot, puzzle)
        if board.is_finished or not puzzle.is_open(now):
            embed = embeds.create_outcome_embed(board, record, now)
        else:
            embed = embeds.create_board_embed(board, record)
        return {
            "content": embeds.format_share_text(board, record) if board.is_finished else None,
            "embed": embed,
            "view": components.create_board_view(puzzle, board, now),
        }

    def _require_game_channel(self, interaction: discord.Interaction) -> None:
        settings = self._store.guilds.get_settings(interaction.guild_id)
        require_game_channel(settings, interaction.channel)

    async def _process_puzzle_posts(self) -> None:
        try:
            if self._bot.is_ready():
                await self._runner.process_due_posts()
        except Exception as error:
            log_and_describe_error(error)

    async def _delete_expired_puzzles(self) -> None:
        now = clock.get_time()
        await self._store.write(lambda store: store.puzzles.delete_expired_rows(now))


async def setup(bot: Bot) -> None:
    await bot.add_cog(PuzzleCog(bot))

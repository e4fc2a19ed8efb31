"""Creates and closes puzzles, and sends and edits the posts of daily schedules."""

import asyncio
from random import Random

import discord

from bot.client import Bot
from bot.cogs.puzzle.components import create_public_view
from bot.cogs.puzzle.embeds import PuzzleEmbeds
from bot.cogs.quiz import clock
from bot.formatting import escape_outside_code_spans
from bot.quiz.puzzle import Puzzle
from bot.services.puzzle_selection import ShowOutline
from bot.services.puzzles import PuzzleService
from bot.storage.puzzles import PuzzlePost
from bot.storage.store import Store
from bot.ui.channel_errors import get_pause_reason, is_transient_error
from bot.ui.errors import log_and_describe_error
from bot.ui.visibility import get_spoiler_filter
from ml.errors import PublicError
from ml.lines import compute_stable_hash

RETRY_SECONDS = 60
_MAX_POSTS_PER_RUN = 20


class PuzzleRunner:
    """Keeps no state: what is left to post is in `bot.db`, so it is posted after a restart."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._store = bot.store
        self._rng = Random()

    async def get_or_create_puzzle(self, guild_id: int, show: str) -> Puzzle:
        """Return the guild's current puzzle. Creating one may wait for the question bank."""
        if puzzle := self._store.puzzles.get_current_puzzle(guild_id, show, clock.get_time()):
            return puzzle
        line_filter = get_spoiler_filter(self._bot, guild_id, show)

        def read_outline() -> ShowOutline:
            with self._bot.library.open(show) as opened:
                return ShowOutline.read(opened, line_filter)

        with await self._bot.question_banks.open_bank(show) as bank:
            outline, now = await asyncio.to_thread(read_outline), clock.get_time()
            return await self._store.write_throttled(
                lambda store: PuzzleService(store).get_or_create_puzzle(
                    guild_id, outline, bank, self._rng, now
                )
            )

    async def process_due_posts(self) -> None:
        """Close the due puzzles, then send or edit up to `_MAX_POSTS_PER_RUN` posts."""
        now = clock.get_time()
        posts = self._store.puzzles.list_due_posts(now, _MAX_POSTS_PER_RUN)
        if not (posts or self._store.puzzles.has_due_puzzles(now)):
            return

        def close_and_claim(store: Store) -> None:
            PuzzleService(store).close_due_puzzles(now)
            for post in posts:  # A post stays stored until it succeeds, so a crash retries it.
                store.puzzles.set_post_due_time(post, now + RETRY_SECONDS)

        await self._store.write(close_and_claim)
        for post in posts:
            try:
                await (self._edit_post(post) if post.message_id else self._send_post(post))
            except Exception as error:
                await self._handle_post_error(post, error)

    async def _send_post(self, post: PuzzlePost) -> None:
        """Post the current puzzle under the previous one's results, if the schedule still runs."""
        schedule = self._store.schedules.get_schedule(post.schedule_id)
        if schedule is None or schedule.paused:
            await self._delete_post(post)
            return
        created = await self.get_or_create_puzzle(post.guild_id, schedule.show)
        now = clock.get_time()
        puzzle = await self._store.write(
            lambda store: PuzzleService(store).mark_scheduled(created, now)
        )
        if not (embeds := self._create_embeds(puzzle)):
            await self._delete_post(post)
            return
        previous_puzzle, parts = self._store.puzzles.get_previous_puzzle(puzzle), []
        previous = self._create_embeds(previous_puzzle)
        if previous and self._store.puzzles.get_results(previous.puzzle).player_count:
            parts.append(previous.create_results_embed(now))
        message = await self._get_channel(post).send(
            embeds=[*parts, embeds.create_post_embed()],
            view=create_public_view(puzzle, now),
            # Discord returns the first message for a recent nonce, so a retry posts no duplicate.
            nonce=compute_stable_hash(f"puzzle {post.channel_id} {post.id}"),
        )
        await self._store.write(
            lambda store: store.puzzles.mark_post_sent(post, puzzle, message.id)
        )

    async def _edit_post(self, post: PuzzlePost) -> None:
        """Replace the invitation to a puzzle that has ended with its answer and solver count."""
        now, schedule = clock.get_time(), self._store.schedules.get_schedule(post.schedule_id)
        embeds = self._create_embeds(self._store.puzzles.get_puzzle(post.guild_id, post.puzzle_id))
        notices = [] if embeds else ["This puzzle was withdrawn."]
        if schedule and schedule.paused:
            reason = escape_outside_code_spans(schedule.paused)
            notices.append(f"⏸️ Daily posts are paused. {reason} An admin can `/quiz resume` them.")
        await (
            self._get_channel(post)
            .get_partial_message(post.message_id or 0)
            .edit(
                content=" ".join(notices) or None,
                embed=embeds.create_results_embed(now).clear_fields() if embeds else None,
                view=create_public_view(embeds.puzzle, now) if embeds else None,
            )
        )
        await self._delete_post(post)

    async def _handle_post_error(self, post: PuzzlePost, error: Exception) -> None:
        """Pause the schedule for a cause that its admins control, or leave `post` to be retried."""
        channel_reason = get_pause_reason(error)
        # A deleted message needs no edit, and a PublicError is shown with the paused schedule.
        if not (channel_reason or isinstance(error, (PublicError, discord.NotFound))):
            log_and_describe_error(error)
            if is_transient_error(error):
                return

        def pause_and_delete(store: Store) -> None:
            if channel_reason:
                store.schedules.pause_channel_schedules(post.channel_id, channel_reason)
            elif isinstance(error, PublicError):
                store.schedules.pause_schedule(post.schedule_id, str(error))
            store.puzzles.delete_post(post)

        await self._store.write(pause_and_delete)

    def _create_embeds(self, puzzle: Puzzle | None) -> PuzzleEmbeds | None:
        """Return the embed builder of `puzzle`, or None if it may not be shown."""
        puzzle = puzzle and PuzzleService(self._store).apply_guild_filters(puzzle)
        return PuzzleEmbeds(self._bot, puzzle) if puzzle else None

    async def _delete_post(self, post: PuzzlePost) -> None:
        await self._store.write(lambda store: store.puzzles.delete_post(post))

    def _get_channel(self, post: PuzzlePost) -> discord.PartialMessageable:
        return self._bot.get_partial_messageable(post.channel_id, guild_id=post.guild_id)

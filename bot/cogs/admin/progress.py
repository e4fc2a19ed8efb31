"""A job's progress, and the message that shows it to the owner."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import discord

from bot.client import Interaction
from bot.cogs.admin.common import escape_text
from bot.formatting import EMBED_COLOUR, format_bar
from bot.ui.errors import DISCORD_REQUEST_ERRORS
from bot.worker.jobs import JobEvent

UPDATE_INTERVAL_SECONDS = 5

_TOKEN_USE_PERIOD = timedelta(minutes=14)  # An interaction token expires after 15 minutes.
_MAX_RESULTS_LENGTH = 3000


@dataclass
class JobProgress:
    """The state of a job. `outcome` is markdown, and None until the job ends."""

    title: str
    started_at: datetime = field(default_factory=discord.utils.utcnow)
    stage: JobEvent = field(default=JobEvent("stage", "Starting"))
    results: list[str] = field(default_factory=list)
    outcome: str | None = None
    follower_ids: set[int] = field(default_factory=set)

    def record_event(self, event: JobEvent) -> None:
        """Store `event` as the current stage, or append it to the results."""
        if event.kind == "stage":
            self.stage = event
        else:
            self.results.append(event.text)

    def build_embed(self) -> discord.Embed:
        """Build an embed of the results so far, and of the stage or the outcome."""
        results = "\n".join(escape_text(result, 600) for result in self.results)
        if len(results) > _MAX_RESULTS_LENGTH:
            results = "…\n" + results[-_MAX_RESULTS_LENGTH:].partition("\n")[2]
        _, stage, fraction = self.stage
        bar = f"\n`{format_bar(fraction, 16)}` {fraction:.0%}" if fraction else ""
        status = self.outcome or f"⏳ **{escape_text(stage, 200)}**{bar}"
        started_at = discord.utils.format_dt(self.started_at, "R")
        return discord.Embed(
            title=escape_text(self.title, 200),
            description=f"{results}\n\n{status}\nStarted {started_at}".strip(),
            colour=EMBED_COLOUR,
        )


class ProgressMessage:
    """Shows a job in the response to `interaction`, and in a DM once its token is too old."""

    def __init__(self, interaction: Interaction, progress: JobProgress) -> None:
        self._interaction = interaction
        self._progress = progress
        # A user who follows one job in several messages gets only one in their DMs.
        self._can_send_direct_message = interaction.user.id not in progress.follower_ids
        progress.follower_ids.add(interaction.user.id)
        self._direct_message: discord.Message | None = None
        self._has_moved = False
        self._shown_description: str | None = None

    async def follow_job(self, job: asyncio.Task[None]) -> None:
        """Update the message until `job` ends."""
        while True:
            await asyncio.wait([job], timeout=UPDATE_INTERVAL_SECONDS)
            is_final = job.done()
            with suppress(*DISCORD_REQUEST_ERRORS):
                await self._update_message(is_final)
            if is_final:
                return

    async def _update_message(self, is_final: bool) -> None:
        embed = self._progress.build_embed()
        is_token_old = discord.utils.utcnow() - self._interaction.created_at > _TOKEN_USE_PERIOD
        if is_token_old and is_final and self._can_send_direct_message:
            await self._interaction.user.send(embed=embed)  # Unlike an edit, it notifies the user.
            if self._direct_message:
                await self._direct_message.delete()
        elif is_token_old and not self._has_moved:
            await self._move_to_direct_message(embed)
        elif embed.description != self._shown_description:
            if self._direct_message:
                await self._direct_message.edit(embed=embed)
            elif not self._has_moved:
                await self._interaction.edit_original_response(embed=embed)
        self._shown_description = embed.description

    async def _move_to_direct_message(self, embed: discord.Embed) -> None:
        self._has_moved = True
        notice = "This is taking a while. Follow it with `/manage status`"
        if self._can_send_direct_message:
            with suppress(*DISCORD_REQUEST_ERRORS):  # The user may accept no direct messages.
                self._direct_message = await self._interaction.user.send(embed=embed)
                notice += ", or in your direct messages"
        await self._interaction.edit_original_response(content=f"{notice}.", embed=None)

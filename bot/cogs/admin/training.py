"""Runs one job at a time: the scheduled retrain, the owner's jobs, or the demo's set-up."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import cast

from discord import app_commands
from discord.ext import commands

from bot.client import Bot, Interaction
from bot.cogs.admin.common import autocomplete_any_show
from bot.cogs.admin.progress import JobProgress, ProgressMessage
from bot.services import retraining
from bot.ui.errors import log_and_describe_error
from bot.ui.permissions import require_owner
from bot.ui.visibility import get_trained_cast
from bot.worker.jobs import AddRequest, RetrainRequest
from ml.common.device import get_memory_limit
from ml.errors import PublicError

log = logging.getLogger(__name__)

_SHUTDOWN_TIMEOUT_SECONDS = 2
# With less, training may not fit beside the workers, even with the small base.
_MIN_CONCURRENT_MEMORY_BYTES = 3_500_000_000


class TrainingCog(commands.Cog):
    """`progress` belongs to the running job, or else to the last one since start-up."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._job: asyncio.Task[None] | None = None
        self._followers: set[asyncio.Task[None]] = set()
        self.progress: JobProgress | None = None

    @property
    def is_job_running(self) -> bool:
        return self._job is not None and not self._job.done()

    async def cog_load(self) -> None:
        self._schedule_next_retrain()
        # An interrupted set-up leaves the demo imported but untrained.
        if self._bot.library.list_names() in ([], ["demo"]) and not get_trained_cast(
            self._bot, "demo"
        ):
            self._start_job(JobProgress("Setting up the demo show"), self._set_up_demo)

    async def cog_unload(self) -> None:
        await self.stop_job()
        if self._followers:
            await asyncio.wait(self._followers, timeout=_SHUTDOWN_TIMEOUT_SECONDS)

    @app_commands.command(
        name="retrain", description="For the bot's owner: reread the transcripts and train now"
    )
    @app_commands.default_permissions(manage_guild=True)
    @app_commands.check(require_owner)
    @app_commands.describe(show="One show. Leave out for all")
    @app_commands.autocomplete(show=autocomplete_any_show)
    async def start_retrain(self, interaction: Interaction, show: str | None = None) -> None:
        """Start retraining `show`, or every show. One that is only in the inbox can be named."""
        name = self._bot.library.get_directory(show).name if show else None
        minutes = self._bot.settings.retrain_minutes
        title = f"Retraining {name or 'every show'}, for up to {minutes:g} min"
        await self.start_request(
            interaction, title + " each" * (not name), RetrainRequest(name, minutes)
        )

    async def start_scheduled_retrain(self) -> None:
        """Schedule the next retrain, and start this one unless a job is running."""
        self._schedule_next_retrain()
        if not self.is_job_running:
            request = RetrainRequest(None, self._bot.settings.retrain_minutes)
            self._start_request_job("The scheduled retrain", request)

    async def start_request(
        self, interaction: Interaction, title: str, request: AddRequest | RetrainRequest
    ) -> None:
        """Start `request` and show its progress. Raise PublicError if a job is running."""
        if self.is_job_running:
            raise PublicError("I am training already. See `/manage status`, or `/manage stop`.")
        self._start_request_job(title, request)
        await self.send_progress(interaction)

    async def send_progress(self, interaction: Interaction) -> None:
        """Respond with `progress`, and keep the response up to date while the job runs."""
        progress, job = self.progress, self._job
        assert progress is not None
        assert job is not None
        await interaction.response.send_message(embed=progress.build_embed(), ephemeral=True)
        follower = asyncio.create_task(ProgressMessage(interaction, progress).follow_job(job))
        self._followers.add(follower)
        follower.add_done_callback(self._followers.discard)

    async def stop_job(self) -> None:
        """Kill the running job, if any. The versions that it has published stay live."""
        if self._job:
            self._job.cancel()
            await asyncio.wait([self._job])

    def _schedule_next_retrain(self) -> None:
        if run_date := retraining.get_next_retrain_time(self._bot.settings):
            self._bot.scheduler.add_job(self.start_scheduled_retrain, "date", run_date=run_date)

    def _start_request_job(self, title: str, request: AddRequest | RetrainRequest) -> None:
        progress = JobProgress(title)
        self._start_job(progress, partial(self._run_request, request, progress))

    async def _run_request(
        self, request: AddRequest | RetrainRequest, progress: JobProgress
    ) -> None:
        if get_memory_limit() < _MIN_CONCURRENT_MEMORY_BYTES:
            await self._bot.models.stop_idle_workers()
        await retraining.run_job(self._bot.settings, request, progress.record_event)

    def _start_job(self, progress: JobProgress, job: Callable[[], Awaitable[None]]) -> None:
        self.progress = progress
        self._job = asyncio.create_task(_run_and_record_outcome(progress, job))

    async def _set_up_demo(self) -> None:
        await retraining.set_up_demo(self._bot.settings)
        log.info("The demo show is ready.")


async def _run_and_record_outcome(
    progress: JobProgress, job: Callable[[], Awaitable[None]]
) -> None:
    try:
        await job()
    except asyncio.CancelledError:
        progress.outcome = "⏹️ **Stopped.** What was finished is kept, and `/retrain` goes on."
        raise
    except Exception as error:
        message = log_and_describe_error(error)
        log.warning("%s did not finish: %s", progress.title, message)
        progress.outcome = f"❌ {message}"
    else:
        progress.outcome = "✅ **Finished.**"


def get_training_cog(bot: Bot) -> TrainingCog:
    return cast(TrainingCog, bot.get_cog(TrainingCog.__name__))

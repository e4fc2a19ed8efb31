"""The Discord client: the state that cogs share, start-up and shutdown."""

import asyncio
import gc
import logging
import signal
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC

import aiohttp
import discord
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from discord.ext import commands

from bot.heartbeat import hold_instance_lock
from bot.log import start_logging
from bot.names import DisplayNameCache
from bot.rate_limit import create_rate_limiter
from bot.services.avatars import AvatarService
from bot.services.question_banks import QuestionBankService
from bot.settings import TOKEN_INSTRUCTIONS, Settings
from bot.storage.store import STORE_FILE, Store
from bot.worker.client import ModelClient, Workers, create_workers
from ml.errors import UserError
from ml.profanity import is_text_allowed
from ml.shows.library import Library

log = logging.getLogger(__name__)

_EXTENSIONS = (
    "admin",
    "channels",
    "chat.cog",
    "errors",
    "health",
    "help",
    "lookup",
    "privacy",
    "puzzle.cog",
    "quiz.cog",
    "quiz.events",
    "quiz.leaderboard",
    "settings",
    "show",
    "trivia",
)
_AUTHENTICATION_FAILED_CODE = 4004

PERMISSIONS = discord.Permissions(
    view_channel=True,
    send_messages=True,
    send_messages_in_threads=True,
    embed_links=True,
    attach_files=True,
    manage_webhooks=True,
)


class Bot(commands.AutoShardedBot):
    """A client that needs no privileged intent, caches no messages or members, and pings nobody."""

    def __init__(self, settings: Settings, workers: Workers | None = None) -> None:
        super().__init__(
            command_prefix=commands.when_mentioned,
            help_command=None,
            intents=discord.Intents(guilds=True, messages=True, webhooks=True),
            max_messages=None,
            http_trace=create_rate_limiter(),
            allowed_mentions=discord.AllowedMentions.none(),
            allowed_installs=discord.app_commands.AppInstallationType(guild=True),
        )
        self.settings = settings
        self.library = Library(settings.home)
        self.store = Store(settings.home / STORE_FILE)
        self.question_banks = QuestionBankService(self.library)
        self.command_ids: dict[str, int] = {}
        self.avatars = AvatarService(self)
        self.display_names = DisplayNameCache()
        self.models = ModelClient(workers or create_workers(settings))
        # By default a job that is a second late is dropped, and a POSIX rule in TZ is an error.
        self.scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})

    @property
    def invite_url(self) -> str:
        """The URL that adds the bot to a guild with `PERMISSIONS`."""
        assert self.application_id is not None
        return discord.utils.oauth_url(self.application_id, permissions=PERMISSIONS)

    async def setup_hook(self) -> None:
        """Start the scheduler, load the cogs and register their commands with Discord."""
        self.scheduler.start()
        for name in _EXTENSIONS:
            await self.load_extension(f"bot.cogs.{name}")
        synced = await self.tree.sync()  # Only new commands count towards Discord's daily limit.
        self.command_ids = {command.name: command.id for command in synced}

    async def on_message(self, message: discord.Message) -> None:
        """Skip the parsing of prefix commands: there are none."""

    async def close(self) -> None:
        """Pause scheduled jobs, stop the model workers and disconnect."""
        if self.scheduler.running:
            self.scheduler.pause()
        await self.models.close()
        await super().close()


Interaction = discord.Interaction[Bot]


def run_bot(settings: Settings, on_login: Callable[[str], None]) -> None:
    """Run the bot until SIGTERM or Ctrl-C. Call `on_login` with the invite URL."""
    token = settings.get_token()
    is_text_allowed("", allow_swearing=True)  # Fail now if filter.toml is malformed.
    start_logging()
    discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False  # Voice is not used.
    with hold_instance_lock(settings.home):
        bot = Bot(settings)
        with bot.store, suppress(asyncio.CancelledError):
            asyncio.run(_connect_until_cancelled(bot, token, on_login))
    log.info("Stopped.")


async def _connect_until_cancelled(bot: Bot, token: str, on_login: Callable[[str], None]) -> None:
    """Log in with `token` and process events. Convert a fatal connection error to UserError."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
    token_error = UserError(f"Discord refused the token. {TOKEN_INSTRUCTIONS}")
    try:
        async with bot:
            await bot.login(token)
            gc.freeze()  # Otherwise each full collection traverses all imported modules.
            on_login(bot.invite_url)
            await bot.connect()
    except discord.LoginFailure:
        raise token_error from None
    except discord.ConnectionClosed as error:
        if error.code == _AUTHENTICATION_FAILED_CODE:
            raise token_error from None
        raise UserError(f"Discord closed the connection with fatal code {error.code}.") from None
    except (aiohttp.ClientError, discord.HTTPException, discord.GatewayNotFound) as error:
        raise UserError(f"Discord could not be reached ({error}). Check the connection.") from None
    except commands.ExtensionFailed as error:
        raise error.original from None

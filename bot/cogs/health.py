"""Report the gateway connection's state to the log and the heartbeat file."""

import logging

from discord.ext import commands

from bot.client import Bot
from bot.heartbeat import HEARTBEAT_INTERVAL_SECONDS, write_heartbeat
from ml.common.device import trim_heap

log = logging.getLogger(__name__)


class HealthCog(commands.Cog):
    """Writes the heartbeat from the event loop, so that a blocked loop also fails the check."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._disconnected_shard_ids: set[int] = set()
        bot.scheduler.add_job(self.update_heartbeat, "interval", seconds=HEARTBEAT_INTERVAL_SECONDS)
        # A busy gateway frees about 0.5 MB a minute.
        bot.scheduler.add_job(trim_heap, "interval", minutes=1)

    async def update_heartbeat(self) -> None:
        """Record whether every shard is connected."""
        connected = self._bot.is_ready() and not self._disconnected_shard_ids
        write_heartbeat(self._bot.settings.home, connected)

    async def cog_unload(self) -> None:
        write_heartbeat(self._bot.settings.home, connected=False)

    @commands.Cog.listener()
    async def on_ready(self) -> None:
        bot = self._bot
        log.info(
            "Connected as %s. Servers: %d. Shards: %d.", bot.user, len(bot.guilds), len(bot.shards)
        )
        await self.update_heartbeat()

    @commands.Cog.listener()
    async def on_shard_disconnect(self, shard_id: int) -> None:
        if shard_id not in self._disconnected_shard_ids:
            log.info("Shard %d lost its connection, and is reconnecting.", shard_id)
        self._disconnected_shard_ids.add(shard_id)
        await self.update_heartbeat()

    @commands.Cog.listener("on_shard_resumed")
    @commands.Cog.listener()
    async def on_shard_connect(self, shard_id: int) -> None:
        if shard_id in self._disconnected_shard_ids:
            log.info("Shard %d reconnected.", shard_id)
        self._disconnected_shard_ids.discard(shard_id)
        await self.update_heartbeat()


async def setup(bot: Bot) -> None:
    await bot.add_cog(HealthCog(bot))

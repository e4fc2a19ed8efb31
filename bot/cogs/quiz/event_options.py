"""The channel and time zone options that schedules and competitions share."""

from dataclasses import replace
from typing import Any

import discord
from discord import ChannelType, app_commands
from discord.app_commands import AppCommandChannel, AppCommandThread, Choice

from bot.client import Interaction
from bot.services import cron, timezones
from bot.storage.store import Store
from bot.ui.autocomplete import filter_choices
from bot.ui.permissions import require_bot_permissions
from ml.errors import PublicError

ResolvedChannel = AppCommandChannel | AppCommandThread


class _ResolvedChannelTransformer(app_commands.Transformer):
    """Passes on a channel option as Discord resolved it.

    The cached copy of a channel that is hidden from the bot has no usable permission overwrites.
    """

    @property
    def type(self) -> discord.AppCommandOptionType:
        return discord.AppCommandOptionType.channel

    @property
    def channel_types(self) -> list[ChannelType]:
        return [
            *(ChannelType.text, ChannelType.news, ChannelType.voice),
            *(ChannelType.news_thread, ChannelType.private_thread, ChannelType.public_thread),
        ]

    async def transform(self, interaction: discord.Interaction, value: Any, /) -> ResolvedChannel:
        return value


ChannelOption = app_commands.Transform[ResolvedChannel, _ResolvedChannelTransformer]
TextOption = app_commands.Range[str, 1, cron.MAX_EXPRESSION_LENGTH]

DESCRIPTIONS = {
    "timezone": "Start typing a city. By default the last zone used in this server, or UTC",
    "channel": "Where. By default, here",
}


async def autocomplete_timezone(interaction: Interaction, query: str) -> list[Choice[str]]:
    """Suggest the time zones that match `query`, or the guild's default if it is empty."""
    names = (
        timezones.search_timezones(query) if query.strip() else [_get_default_timezone(interaction)]
    )
    return filter_choices("", zip(names, names, strict=True))


def save_timezone(store: Store, guild_id: int, timezone: str) -> None:
    """Make `timezone` the guild's default."""
    settings = replace(store.guilds.get_settings(guild_id), timezone=timezone)
    store.guilds.save_settings(guild_id, settings)


def resolve_timezone(
    interaction: Interaction, option: str | None, *texts: str
) -> tuple[str, list[str]]:
    """Return the time zone that `option` or the end of `texts` names, and the texts without it."""
    pairs = [timezones.extract_timezone(text.lower()) for text in texts]
    names = {name for name, _ in pairs if name}
    if option:
        names.add(timezones.resolve_timezone(option))
    if len(names) > 1:
        raise PublicError(f"Is that in {' or '.join(sorted(names))}? Give one time zone.")
    return names.pop() if names else _get_default_timezone(interaction), [text for _, text in pairs]


def resolve_channel_id(
    interaction: Interaction, channel: ResolvedChannel | None, action: str
) -> int:
    """Return the id of `channel`, or else of the current one.

    Raise PublicError unless the user can view it and the bot can post there to do `action`.
    """
    if channel and not channel.permissions.view_channel:
        raise PublicError("You cannot see that channel. Choose another.")
    permissions = (
        _get_bot_permissions(interaction, channel) if channel else interaction.app_permissions
    )
    require_bot_permissions(permissions, channel or interaction.channel, action)
    return channel.id if channel else interaction.channel_id or 0


def _get_default_timezone(interaction: Interaction) -> str:
    return interaction.client.store.schedules.get_default_timezone(interaction.guild_id or 0)


def _get_bot_permissions(interaction: Interaction, channel: ResolvedChannel) -> discord.Permissions:
    """Return the bot's permissions in `channel`: as Discord resolved them, else from the cache."""
    data: Any = interaction.data  # discord.py does not parse this optional field.
    if bits := data["resolved"]["channels"][str(channel.id)].get("app_permissions"):
        return discord.Permissions(int(bits))
    cached = channel.resolve()
    return cached.permissions_for(cached.guild.me) if cached else discord.Permissions.none()

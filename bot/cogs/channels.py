"""/channels: restrict a guild's games to the channels that its admins select."""

from dataclasses import replace
from typing import Self

import discord
from discord import ChannelType, app_commands

from bot.client import Bot, Interaction
from bot.storage.store import Store
from bot.ui.autocomplete import MAX_CHOICES
from bot.ui.permissions import require_manage_guild
from bot.ui.views import AuthorOnlyView
from ml.errors import PublicError

_CHANNEL_TYPES = [
    ChannelType.text,
    ChannelType.news,
    ChannelType.forum,
    ChannelType.voice,
    ChannelType.stage_voice,
]


class GameChannelsView(AuthorOnlyView):
    """A menu of the guild's channels that saves each selection."""

    def __init__(self, interaction: Interaction, channel_ids: tuple[int, ...]) -> None:
        super().__init__(interaction)
        self._preselect_channels(interaction, channel_ids)

    @discord.ui.select(
        cls=discord.ui.ChannelSelect,
        channel_types=_CHANNEL_TYPES,
        placeholder="Choose the channels for games",
        min_values=0,
        max_values=MAX_CHOICES,
    )
    async def select_channels(
        self, interaction: Interaction, menu: discord.ui.ChannelSelect[Self]
    ) -> None:
        await self._save_channels(interaction, tuple(channel.id for channel in menu.values))

    @discord.ui.button(label="Allow games everywhere")
    async def clear_channels(self, interaction: Interaction, _: discord.ui.Button[Self]) -> None:
        await self._save_channels(interaction, ())

    async def _save_channels(self, interaction: Interaction, channel_ids: tuple[int, ...]) -> None:
        if not interaction.permissions.manage_guild:
            raise PublicError("You need the Manage Server permission to change that.")
        guild_id = interaction.guild_id or 0

        def save_settings(store: Store) -> None:
            settings = replace(store.guilds.get_settings(guild_id), game_channel_ids=channel_ids)
            store.guilds.save_settings(guild_id, settings)

        await interaction.client.store.write(save_settings)
        self._preselect_channels(interaction, channel_ids)
        content = f"Saved. {_describe_channels(channel_ids)}"
        await interaction.response.edit_message(content=content, view=self)

    def _preselect_channels(self, interaction: Interaction, channel_ids: tuple[int, ...]) -> None:
        """Mark the channels in `channel_ids` that still exist as selected in the menu."""
        assert interaction.guild is not None
        self.select_channels.default_values = [
            discord.Object(channel_id)
            for channel_id in channel_ids
            if interaction.guild.get_channel(channel_id)
        ]
        self.clear_channels.disabled = not channel_ids


def _describe_channels(channel_ids: tuple[int, ...]) -> str:
    if not channel_ids:
        return "Games can be played in **any channel**."
    mentions = ", ".join(f"<#{channel_id}>" for channel_id in channel_ids)
    return f"Games can be played only in {mentions}, threads included."


@app_commands.command(name="channels", description="Keep games to certain channels")
@app_commands.guild_only()
@app_commands.default_permissions(manage_guild=True)
@require_manage_guild
async def edit_game_channels(interaction: Interaction) -> None:
    """Send the admin the guild's game channels, with a menu that changes them."""
    channel_ids = interaction.client.store.guilds.get_settings(
        interaction.guild_id
    ).game_channel_ids
    await interaction.response.send_message(
        _describe_channels(channel_ids),
        view=GameChannelsView(interaction, channel_ids),
        ephemeral=True,
    )


async def setup(bot: Bot) -> None:
    bot.tree.add_command(edit_game_channels)

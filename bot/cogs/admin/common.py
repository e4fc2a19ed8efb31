"""What the owner's commands share: options that see every show, and calls to the worker."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Concatenate

import discord
from discord.app_commands import Choice

from bot.client import Interaction
from bot.formatting import escape_markdown
from bot.ui.autocomplete import filter_choices
from bot.ui.errors import send_error_response
from bot.ui.visibility import list_visible_shows, match_show_name
from bot.worker import editing
from bot.worker.service import ServiceRequest
from ml.errors import PublicError, UserError
from ml.shows.show import Show


class OwnerModal(discord.ui.Modal):
    """A modal that reports its errors to the user."""

    async def on_error(self, interaction: Any, error: Exception, /) -> None:  # type: ignore[override]
        await send_error_response(interaction, error)


def escape_text(text: str, limit: int = 80) -> str:
    """Escape `text` for the owner, who sees swearing whatever a guild's setting is."""
    return escape_markdown(text, allow_swearing=True, limit=limit)


def resolve_any_show(interaction: Interaction, query: str | None) -> str:
    """Return the show that `query` names, hidden or not, or else the guild's default."""
    bot = interaction.client
    if not (names := bot.library.list_names()):
        raise PublicError("There is no show yet. Add one with `/manage add`.")
    if query:
        return match_show_name(bot, query, names)
    return (list_visible_shows(bot, interaction.guild_id) or names)[0]


async def run_show_operation[**Arguments, Result](
    interaction: Interaction,
    show: str,
    operation: Callable[Concatenate[Show, Arguments], Result],
    /,
    *args: Arguments.args,
    **_: Arguments.kwargs,
) -> Result:
    """Defer `interaction` if necessary, and call `operation` on `show` in the batch worker."""
    if not interaction.response.is_done():
        await interaction.response.defer(ephemeral=True)
    bot = interaction.client
    request = ServiceRequest(editing.run_operation, bot.library, show, operation, *args)
    return await bot.models.batch_queue.submit_request(interaction, request)


async def delete_unused_pictures(interaction: Interaction) -> None:
    """Delete from Discord the uploaded pictures that no character has any longer."""
    bot = interaction.client
    request = ServiceRequest(editing.list_avatars, bot.library)
    avatars = await bot.models.batch_queue.submit_request(interaction, request)
    await bot.avatars.delete_unused_pictures(avatars)


async def autocomplete_any_show(interaction: Interaction, query: str) -> list[Choice[str]]:
    """Suggest to the owner the shows that match `query`, hidden ones included."""
    bot = interaction.client
    names = bot.library.list_names() if await bot.is_owner(interaction.user) else []
    return filter_choices(query, zip(names, names, strict=True))


def create_name_autocomplete(list_names: Callable[[Show], list[str]]) -> Any:
    """Return a callback that suggests `list_names` of the selected show, to the owner only."""

    def read_names(interaction: Interaction, show: str) -> list[str]:
        with interaction.client.library.open(show) as opened:
            return list_names(opened)

    async def autocomplete_name(interaction: Interaction, query: str) -> list[Choice[str]]:
        names = []
        if await interaction.client.is_owner(interaction.user):
            with suppress(UserError, OSError, sqlite3.DatabaseError):
                show = resolve_any_show(interaction, interaction.namespace.show)
                names = await asyncio.to_thread(read_names, interaction, show)
        return filter_choices(query, zip(names, names, strict=True))

    return autocomplete_name

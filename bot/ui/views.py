"""Base views for the bot's buttons."""

from contextlib import suppress
from typing import Any

import discord

from bot.client import Interaction
from bot.ui.errors import DISCORD_REQUEST_ERRORS, send_error_response
from ml.errors import PublicError

# Removing the buttons needs an interaction token, which is valid for 15 minutes.
_TIMEOUT_SECONDS = 5 * 60


class AuthorOnlyView(discord.ui.View):
    """Buttons that only the user of `interaction` can click, removed after a timeout."""

    def __init__(self, interaction: Interaction) -> None:
        super().__init__(timeout=_TIMEOUT_SECONDS)
        self._origin = interaction
        self._clicks: list[discord.Interaction] = []

    async def interaction_check(self, interaction: discord.Interaction) -> bool:
        if interaction.user != self._origin.user:
            raise PublicError("Those buttons are for whoever asked. Run the command for your own.")
        self._clicks.append(interaction)
        return True

    async def on_error(self, interaction: discord.Interaction, error: Exception, _: Any) -> None:
        await send_error_response(interaction, error)

    async def on_timeout(self) -> None:
        """Remove the buttons with the newest token: the command's own may have expired."""
        update_type = discord.InteractionResponseType.message_update
        edits = (click for click in reversed(self._clicks) if click.response.type is update_type)
        with suppress(*DISCORD_REQUEST_ERRORS):
            await next(edits, self._origin).edit_original_response(view=None)


def create_stateless_view(*buttons: discord.ui.Item[Any]) -> discord.ui.View:
    """Return a view of `buttons`, stopped so that discord.py stores no state for its message."""
    view = discord.ui.View(timeout=None)
    for button in buttons:
        view.add_item(button)
    view.stop()
    return view

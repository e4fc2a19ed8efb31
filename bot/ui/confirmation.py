"""A private question that guards a write which cannot be undone."""

from collections.abc import Callable
from typing import Self

import discord

from bot.client import Interaction
from bot.storage.store import Store
from bot.ui.views import AuthorOnlyView


async def request_confirmation(
    interaction: Interaction,
    question: str,
    *,
    button_label: str,
    operation: Callable[[Store], object],
    result: str,
) -> None:
    """Ask `question`. If the user confirms, write `operation` and then show `result`."""
    view = _ConfirmationView(interaction, operation, result)
    view.confirm_operation.label = button_label
    await interaction.response.send_message(question, view=view, ephemeral=True)


class _ConfirmationView(AuthorOnlyView):
    def __init__(
        self, interaction: Interaction, operation: Callable[[Store], object], result: str
    ) -> None:
        super().__init__(interaction)
        self._operation = operation
        self._result = result

    @discord.ui.button(style=discord.ButtonStyle.danger)
    async def confirm_operation(self, interaction: Interaction, _: discord.ui.Button[Self]) -> None:
        await interaction.client.store.write(self._operation)
        self.stop()
        await interaction.response.edit_message(content=self._result, view=None)

    @discord.ui.button(label="Cancel")
    async def cancel_operation(self, interaction: Interaction, _: discord.ui.Button[Self]) -> None:
        self.stop()
        await interaction.response.edit_message(content="Nothing was changed.", view=None)

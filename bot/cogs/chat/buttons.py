"""The buttons on a character's post, routed by `custom_id` so that they work after a restart."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol, Self, cast

import discord
from discord.ui import Button, View

from bot.client import Interaction
from bot.cogs.chat.history import MAX_MESSAGE_LENGTH
from bot.formatting import format_plain_text
from bot.ui.buttons import PersistentButton
from bot.ui.errors import respond_on_error
from bot.ui.views import create_stateless_view
from ml.generator.request import Reply
from ml.lines import compute_stable_hash

COG_NAME = "Chat"

_MODAL_TIMEOUT_SECONDS = 15 * 60
_MAX_MODAL_TITLE_LENGTH = 45


class ClickHandler(Protocol):
    """The methods of the chat cog that the buttons call."""

    async def open_reply_modal(
        self, interaction: Interaction, show: str, character_hash: int
    ) -> None: ...

    async def regenerate_reply(self, interaction: Interaction) -> None: ...

    async def continue_scene(self, interaction: Interaction) -> None: ...

    async def report_post(self, interaction: Interaction, show: str, quote_key: int) -> None: ...


def _get_click_handler(interaction: Interaction) -> ClickHandler:
    return cast(ClickHandler, interaction.client.get_cog(COG_NAME))


class ReplyButton(PersistentButton, template=r"reply:([^:]+):(\d+)"):
    """Its id holds the show and a hash of the character, whose name may be too long for an id."""

    async def handle_click(self, interaction: Interaction, show: str, character_hash: str) -> None:
        await _get_click_handler(interaction).open_reply_modal(
            interaction, show, int(character_hash)
        )


class AgainButton(PersistentButton, template="again"):
    async def handle_click(self, interaction: Interaction) -> None:
        await _get_click_handler(interaction).regenerate_reply(interaction)


class ContinueButton(PersistentButton, template="continue"):
    async def handle_click(self, interaction: Interaction) -> None:
        await _get_click_handler(interaction).continue_scene(interaction)


class ReportPostButton(PersistentButton, template=r"report:([^:]+):(\d+)"):
    """Its id holds the show and the `Line.key` of the post's real quote, or 0."""

    async def handle_click(self, interaction: Interaction, show: str, quote_key: str) -> None:
        await _get_click_handler(interaction).report_post(interaction, show, int(quote_key))


BUTTON_TYPES = (ReplyButton, AgainButton, ContinueButton, ReportPostButton)


def create_reply_view(show: str, reply: Reply) -> View:
    """Create the Reply, Again and Report buttons for `reply`."""
    reply_id = f"reply:{show}:{compute_stable_hash(reply.character)}"
    return create_stateless_view(
        ReplyButton(Button(label="Reply", style=discord.ButtonStyle.primary, custom_id=reply_id)),
        AgainButton(Button(label="Again", custom_id="again")),
        _create_report_button(show, reply),
    )


def create_scene_view(
    show: str, reply: Reply, *, can_continue: bool = False, is_writing: bool = False
) -> View:
    """Create a scene line's Report button, after Continue or a disabled "Writing…" if set."""
    buttons: list[discord.ui.Item[Any]] = [_create_report_button(show, reply)]
    if is_writing:
        buttons.insert(0, Button(label="Writing…", disabled=True))
    elif can_continue:
        buttons.insert(0, ContinueButton(Button(label="Continue", custom_id="continue")))
    return create_stateless_view(*buttons)


def find_show_name(message: discord.Message) -> str | None:
    """Return the show in the ids of the buttons of `message`, if it has a Reply or Report."""
    for row in message.components:
        for button in getattr(row, "children", ()):
            match (button.custom_id or "").split(":"):
                case ["reply" | "report", show, _]:
                    return str(show)
    return None


def _create_report_button(show: str, reply: Reply) -> ReportPostButton:
    custom_id = f"report:{show}:{reply.quote.key if reply.quote else 0}"
    return ReportPostButton(Button(label="Report", custom_id=custom_id))


class ReplyModal(discord.ui.Modal):
    """Asks for a message to `character` and passes it to `on_text`."""

    def __init__(
        self, character: str, on_text: Callable[[Interaction, str], Awaitable[None]]
    ) -> None:
        title = format_plain_text(f"Reply to {character}", limit=_MAX_MODAL_TITLE_LENGTH)
        super().__init__(title=title, timeout=_MODAL_TIMEOUT_SECONDS)
        self._on_text = on_text
        self._text_input: discord.ui.TextInput[Self] = discord.ui.TextInput(
            custom_id="text", style=discord.TextStyle.paragraph, max_length=MAX_MESSAGE_LENGTH
        )
        self.add_item(discord.ui.Label(text="What do you say?", component=self._text_input))

    async def on_submit(self, interaction: Any) -> None:
        async with respond_on_error(interaction):
            await self._on_text(interaction, self._text_input.value)

"""/trivia: a guild's admins add, import, list and remove their own questions."""

import asyncio
import math
from collections.abc import Sequence
from typing import Any, Self

import discord
from discord import TextStyle, app_commands
from discord.ext import commands
from discord.ui import Label, Modal, TextInput

from bot.client import Bot, Interaction
from bot.formatting import EMBED_COLOUR, escape_markdown, format_plain_text
from bot.quiz import trivia
from bot.quiz.trivia import TriviaEntry, TriviaList
from bot.ui.autocomplete import autocomplete_show
from bot.ui.cooldowns import UserCooldowns
from bot.ui.errors import send_error_response
from bot.ui.permissions import require_manage_guild
from bot.ui.visibility import is_swearing_allowed, resolve_show
from ml.errors import PublicError, UserError
from ml.lines import normalize_text
lazy from ml.transcripts.sources import download_url
lazy from ml.transcripts.text import decode_text

ALLOWED_URL_PREFIXES = (
    "https://raw.githubusercontent.com/",
    "https://gist.githubusercontent.com/",
    "https://pastebin.com/raw/",
)
"""Any guild's admin can give a URL, so it must not be able to reach the operator's network."""

_ENTRIES_PER_PAGE = 10
_MAX_LISTED_PROBLEMS = 5
_MAX_TEXT_INPUT_LENGTH = 4000
_MODAL_TIMEOUT_SECONDS = 60 * 60


class _TriviaModal(Modal):
    """A form whose submission adds entries to one show."""

    def __init__(self, title: str, show: str) -> None:
        super().__init__(title=title, timeout=_MODAL_TIMEOUT_SECONDS)
        self.show = show

    def add_input(self, custom_id: str, label: str, hint: str, **options: Any) -> TextInput[Self]:
        text_input: TextInput[Self] = TextInput(
            custom_id=custom_id, style=TextStyle.paragraph, **options
        )
        self.add_item(Label(text=label, description=hint, component=text_input))
        return text_input

    async def interaction_check(self, interaction: discord.Interaction) -> bool:
        if not interaction.permissions.manage_guild:
            raise PublicError("You need the Manage Server permission to add trivia.")
        return True

    async def on_error(self, interaction: discord.Interaction, error: Exception, *_: Any) -> None:
        await send_error_response(interaction, error)


class QuestionModal(_TriviaModal):
    """The form for one question."""

    def __init__(self, show: str) -> None:
        super().__init__("Add a trivia question", show)
        self._question = self.add_input(
            "question",
            "Question",
            "Adding it again replaces its answers.",
            max_length=trivia.MAX_QUESTION_LENGTH,
        )
        self._answers = self.add_input(
            "answers", "Answer", "Put other accepted answers on their own lines.", max_length=1000
        )
        self._wrong_answers = self.add_input(
            "wrong_answers",
            "Wrong answers",
            "Up to three, one a line, for multiple choice. With none, players type the answer.",
            max_length=1000,
            required=False,
        )

    async def on_submit(self, interaction: Any) -> None:
        answer_lists = (each.value.splitlines() for each in (self._answers, self._wrong_answers))
        entry = TriviaEntry.create(self._question.value, *answer_lists)
        await interaction.response.defer(ephemeral=True, thinking=True)
        await _save_entries(interaction, self.show, [entry])


class ListModal(_TriviaModal):
    """The form for a pasted YAML list."""

    def __init__(self, show: str) -> None:
        super().__init__("Import trivia", show)
        self._text = self.add_input(
            "list",
            "Trivia list",
            "YAML, in the format of Red-DiscordBot's trivia lists.",
            placeholder="How many sides has a hexagon?:\n- 6\n- six",
            max_length=_MAX_TEXT_INPUT_LENGTH,
        )

    async def on_submit(self, interaction: Any) -> None:
        await interaction.response.defer(ephemeral=True, thinking=True)
        trivia_list = await asyncio.to_thread(trivia.parse_trivia_list, self._text.value)
        await _save_entries(interaction, self.show, *trivia_list)


@app_commands.guild_only()
@app_commands.default_permissions(manage_guild=True)
class TriviaCog(
    commands.GroupCog, group_name="trivia", group_description="This server's own quiz questions"
):
    """The /trivia command group. Every response is private, because it may show answers."""

    def __init__(self) -> None:
        self._download_cooldowns = UserCooldowns(uses=5, seconds=60)

    @app_commands.command(name="add")
    @app_commands.describe(show="Which show")
    @app_commands.autocomplete(show=autocomplete_show)
    @require_manage_guild
    async def add_question(self, interaction: Interaction, show: str | None = None) -> None:
        """Write a trivia question"""
        await interaction.response.send_modal(QuestionModal(resolve_show(interaction, show)))

    @app_commands.command(name="import")
    @app_commands.describe(
        url="A raw GitHub, Gist or Pastebin link. Leave it out to paste the list", show="Which show"
    )
    @app_commands.autocomplete(show=autocomplete_show)
    @require_manage_guild
    async def import_list(
        self, interaction: Interaction, url: str | None = None, show: str | None = None
    ) -> None:
        """Add a trivia list in Red-DiscordBot's YAML format"""
        show = resolve_show(interaction, show)
        if url is None:
            await interaction.response.send_modal(ListModal(show))
            return
        if not url.strip().startswith(ALLOWED_URL_PREFIXES):
            raise PublicError(
                "I download lists only from GitHub, Gist or Pastebin: use the link of the page's "
                "Raw button. Or leave out `url`, and paste the list."
            )
        self._download_cooldowns.enforce_rate_limit(interaction.user.id)
        await interaction.response.defer(ephemeral=True, thinking=True)
        trivia_list = await asyncio.to_thread(_download_list, url.strip())
        await _save_entries(interaction, show, *trivia_list)

    @app_commands.command(name="list")
    @app_commands.describe(
        search="Only questions with this text", page="Which page", show="Which show"
    )
    @app_commands.autocomplete(show=autocomplete_show)
    @require_manage_guild
    async def list_questions(
        self,
        interaction: Interaction,
        search: str = "",
        page: app_commands.Range[int, 1] = 1,
        show: str | None = None,
    ) -> None:
        """See this server's trivia questions and their answers"""
        bot, guild_id = interaction.client, interaction.guild_id or 0
        show, allow_swearing = resolve_show(interaction, show), is_swearing_allowed(bot, guild_id)
        entries = [
            (entry_id, entry)
            for entry_id, entry in bot.store.trivia.list_entries(guild_id, show).items()
            if normalize_text(search) in normalize_text(entry.question)
        ]
        if not entries:
            raise PublicError("I found no such trivia. Add some with `/trivia add`.")
        page_count = math.ceil(len(entries) / _ENTRIES_PER_PAGE)
        page = min(page, page_count)
        rows = (
            f"`{entry_id}` **{escape_markdown(entry.question, allow_swearing, 200)}**\n"
            + escape_markdown(entry.format_answers(), allow_swearing, 160)
            for entry_id, entry in entries[(page - 1) * _ENTRIES_PER_PAGE :][:_ENTRIES_PER_PAGE]
        )
        embed = discord.Embed(title="Trivia", description="\n".join(rows), colour=EMBED_COLOUR)
        footer = f"{format_plain_text(show)} · Page {page} of {page_count}"
        await interaction.response.send_message(embed=embed.set_footer(text=footer), ephemeral=True)

    @app_commands.command(name="remove")
    @app_commands.describe(numbers="From /trivia list, such as 4 or 4, 10-25", show="Which show")
    @app_commands.autocomplete(show=autocomplete_show)
    @require_manage_guild
    async def remove_questions(
        self,
        interaction: Interaction,
        numbers: app_commands.Range[str, 1, 200],
        show: str | None = None,
    ) -> None:
        """Remove trivia questions"""
        guild_id, show_name = interaction.guild_id or 0, resolve_show(interaction, show)
        id_ranges = trivia.parse_id_ranges(numbers)
        count = await interaction.client.store.write(
            lambda store: store.trivia.remove_entries(guild_id, show_name, id_ranges)
        )
        if not count:
            raise PublicError("No question has that number. See them with `/trivia list`.")
        await interaction.response.send_message(
            f"Removed {trivia.format_count(count)}.", ephemeral=True
        )


def _download_list(url: str) -> TriviaList:
    try:
        text = decode_text(download_url(url, trivia.MAX_FILE_BYTES))
    except UserError as error:
        raise PublicError(
            "I could not read that link. It must be a public text file of up to "
            f"{trivia.MAX_FILE_BYTES // 2**20} MB."
        ) from error
    return trivia.parse_trivia_list(text)


async def _save_entries(
    interaction: Interaction,
    show: str,
    entries: Sequence[TriviaEntry],
    problems: Sequence[str] = (),
) -> None:
    """Store `entries`, and complete the deferred response with the counts and `problems`."""
    guild_id = interaction.guild_id or 0
    new_count = await interaction.client.store.write(
        lambda store: store.trivia.add_entries(guild_id, show, entries)
    )
    lines = [
        trivia.format_import_summary(entries, new_count, problems),
        *(f"- {escape_markdown(each, limit=250)}" for each in problems[:_MAX_LISTED_PROBLEMS]),
        "Play with `/quiz start` and the mode Trivia or Mix.",
    ]
    await interaction.edit_original_response(content="\n".join(lines))


async def setup(bot: Bot) -> None:
    await bot.add_cog(TriviaCog())

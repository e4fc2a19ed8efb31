"""/manage reports: resolve the lines that members reported, one at a time."""

from typing import Self

import discord
from discord import app_commands

from bot.client import Interaction
from bot.cogs.admin.common import (
    OwnerModal,
    autocomplete_any_show,
    escape_text,
    resolve_any_show,
    run_show_operation,
)
from bot.formatting import EMBED_COLOUR, format_plain_text
from bot.services.reports import resolve_report
from bot.storage.reports import LineReport
from bot.ui.views import AuthorOnlyView
from bot.worker import editing
from ml.errors import PublicError
from ml.lines import Line
from ml.results import Quote


class SpeakerModal(OwnerModal, title="Correct the speaker"):
    """Asks who said the line that `view` shows."""

    def __init__(self, view: ReportView) -> None:
        super().__init__(timeout=view.timeout)
        self._view = view
        self._input = discord.ui.TextInput[Self](custom_id="speaker", max_length=100)
        self.add_item(discord.ui.Label(text="Who really said it?", component=self._input))

    async def on_submit(self, interaction: Interaction, /) -> None:  # type: ignore[override]
        await self._view.apply_correction(interaction, self._input.value)


class ReportView(AuthorOnlyView):
    """The buttons for the first of `pending`, a list of (show, report).

    Each report has its own view, so a double click cannot resolve the next one unseen.
    """

    def __init__(
        self, interaction: Interaction, pending: list[tuple[str, LineReport]], quote: Quote | None
    ) -> None:
        super().__init__(interaction)
        (self._show, self._report), *self._remaining = pending
        self._quote = quote
        if quote is None:
            self.remove_item(self.reassign_line)
        if quote is None and not self._report.line.is_generated:
            self.remove_item(self.exclude_line)
            self.keep_line.label = "Dismiss"

    def build_embed(self) -> discord.Embed:
        """Build an embed of the reported line in its context, with the reasons given."""
        reported, reasons, report_count = self._report

        def format_line(speaker: str | None, text: str, limit: int) -> str:
            return f"{escape_text(speaker or 'Someone')}: {escape_text(text, limit)}"

        def format_context(lines: list[Line]) -> list[str]:
            return [f"> {format_line(line.speaker, line.text, 300)}" for line in lines]

        line = self._quote.line if self._quote else reported
        rows = [f"**{format_line(line.speaker, line.text, 1500)}**"]
        if quote := self._quote:
            rows = [*format_context(quote.before), *rows, *format_context(quote.after)]
            origin = format_plain_text(quote.line.format_episode(), allow_swearing=True)
        else:
            origin = "written by the model" if reported.is_generated else "no longer in the show"
        embed = discord.Embed(
            title=f"Reported by {report_count}: {escape_text(', '.join(reasons), 200)}",
            description="\n".join(rows),
            colour=EMBED_COLOUR,
        )
        return embed.set_footer(text=f"{self._show} · {origin} · {len(self._remaining)} more")

    @discord.ui.button(label="Keep", style=discord.ButtonStyle.success)
    async def keep_line(self, interaction: Interaction, _: discord.ui.Button[Self]) -> None:
        await interaction.response.defer()
        await self._resolve_report(interaction, "Dismissed that report.")

    @discord.ui.button(label="Exclude", style=discord.ButtonStyle.danger)
    async def exclude_line(self, interaction: Interaction, _: discord.ui.Button[Self]) -> None:
        await self.apply_correction(interaction, None)

    @discord.ui.button(label="Correct the speaker")
    async def reassign_line(self, interaction: Interaction, _: discord.ui.Button[Self]) -> None:
        await interaction.response.send_modal(SpeakerModal(self))

    @discord.ui.button(label="Skip")
    async def skip_report(self, interaction: Interaction, _: discord.ui.Button[Self]) -> None:
        await interaction.response.defer()
        await self._show_next_report(interaction, "Skipped that report.")

    async def apply_correction(self, interaction: Interaction, speaker: str | None) -> None:
        """Attribute the line to `speaker`, or exclude it if `speaker` is None."""
        if self._quote:
            await run_show_operation(
                interaction, self._show, editing.correct_line, self._quote.line, speaker
            )
        else:
            await run_show_operation(
                interaction, self._show, editing.exclude_generated_line, self._report.line.key
            )
        notice = "Excluded that line." if speaker is None else "Corrected that speaker."
        await self._resolve_report(interaction, notice, is_excluded=speaker is None)

    async def _resolve_report(
        self, interaction: Interaction, notice: str, *, is_excluded: bool = False
    ) -> None:
        await interaction.client.store.write(
            lambda store: resolve_report(
                store, self._show, self._report.line, is_excluded=is_excluded
            )
        )
        await self._show_next_report(interaction, notice)

    async def _show_next_report(self, interaction: Interaction, notice: str) -> None:
        if self._remaining:
            await _show_first_report(interaction, self._remaining, notice)
        else:
            await interaction.edit_original_response(
                content=f"{notice} There is nothing more to review.", embed=None, view=None
            )
        self.stop()


async def _show_first_report(
    interaction: Interaction, pending: list[tuple[str, LineReport]], notice: str | None = None
) -> None:
    show, report = pending[0]
    quote = await run_show_operation(interaction, show, editing.find_quote, report.line.find_line)
    view = ReportView(interaction, pending, quote)
    await interaction.edit_original_response(content=notice, embed=view.build_embed(), view=view)


@app_commands.command(name="reports", description="Go through the lines that members reported")
@app_commands.describe(show="One show. Leave out for all")
@app_commands.autocomplete(show=autocomplete_any_show)
async def review_reports(interaction: Interaction, show: str | None = None) -> None:
    """Send the most reported line of `show`, or of any show."""
    bot = interaction.client
    shows = [resolve_any_show(interaction, show)] if show else bot.library.list_names()
    pending = [(name, report) for name in shows for report in bot.store.reports.list_pending(name)]
    if not pending:
        raise PublicError("No reports are waiting.")
    pending.sort(key=lambda entry: -entry[1].report_count)
    await _show_first_report(interaction, pending)

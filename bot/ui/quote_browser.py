"""The buttons under a real line: through its scene, to the next search result, and its picture."""

from collections import deque
from collections.abc import Iterable

import discord
from discord.ui import Button

from bot.client import Interaction
from bot.ui.cooldowns import UserCooldowns
from bot.ui.embeds import QuoteEmbeds
from bot.ui.images import render_quote_card
from bot.ui.views import AuthorOnlyView
from bot.ui.visibility import get_spoiler_filter
from bot.worker.client import Requester
from bot.worker.service import ShowLine
from ml.errors import PublicError
from ml.results import Quote

_CONTEXT_LINE_COUNT = 2


class QuoteBrowser(AuthorOnlyView):
    """Shows one line at a time. Each click checks again what the guild may see."""

    _selected: ShowLine
    _earlier: ShowLine | None
    _later: ShowLine | None

    def __init__(
        self,
        interaction: Interaction,
        card_cooldowns: UserCooldowns,
        results: Iterable[ShowLine] = (),
    ) -> None:
        super().__init__(interaction)
        self._card_cooldowns = card_cooldowns
        self._results = deque(results)
        self._seen_ids: set[tuple[str, int]] = set()

    def select_next_result(self, interaction: Interaction) -> discord.Embed:
        """Select the next result that may be posted and has not been shown, even as context."""
        if not (result := self._find_next_result(interaction)):
            raise PublicError("I found no such line that I can show. Try fewer or other words.")
        return self.select_line(interaction, result)

    def select_line(self, interaction: Interaction, selected: ShowLine) -> discord.Embed:
        """Point the buttons at `selected`, and return its embed."""
        embeds, quote = _require_quote(interaction, selected)
        self._selected, show = selected, selected.show
        self._seen_ids |= {(show, line.id) for line in (*quote.before, quote.line, *quote.after)}
        self._earlier, self._later = (
            next((ShowLine(show, line) for line in embeds.filter_postable_lines(lines)), None)
            for lines in (quote.before[::-1], quote.after)
        )
        self.show_earlier_line.disabled = not self._earlier
        self.show_later_line.disabled = not self._later
        if not self._find_next_result(interaction):
            self.remove_item(self.show_next_result)
        return embeds.build_quote_embed(quote)

    @discord.ui.button(label="Earlier", emoji="⬆️")
    async def show_earlier_line(self, interaction: Interaction, _: Button[QuoteBrowser]) -> None:
        embed = self.select_line(interaction, self._earlier or self._selected)
        await interaction.response.edit_message(embed=embed, view=self)

    @discord.ui.button(label="Later", emoji="⬇️")
    async def show_later_line(self, interaction: Interaction, _: Button[QuoteBrowser]) -> None:
        embed = self.select_line(interaction, self._later or self._selected)
        await interaction.response.edit_message(embed=embed, view=self)

    @discord.ui.button(label="Another", style=discord.ButtonStyle.primary)
    async def show_next_result(self, interaction: Interaction, _: Button[QuoteBrowser]) -> None:
        embed = self.select_next_result(interaction)
        await interaction.response.edit_message(embed=embed, view=self)

    @discord.ui.button(label="Picture", emoji="🖼️")
    async def send_quote_card(self, interaction: Interaction, _: Button[QuoteBrowser]) -> None:
        embeds, quote = _require_quote(interaction, self._selected)
        self._card_cooldowns.enforce_rate_limit(interaction.user.id)
        await interaction.response.defer(thinking=True)
        file = await render_quote_card(
            interaction.client,
            Requester(interaction.guild_id, interaction.user.id),
            text=quote.line.text,
            speaker=quote.line.known_speaker or "Someone",
            show=embeds.show,
            episode=embeds.format_episode(quote.line),
        )
        await interaction.edit_original_response(attachments=[file])

    def _find_next_result(self, interaction: Interaction) -> ShowLine | None:
        """Drop the results that cannot be shown from the front, and return the first other."""
        while self._results:
            result = self._results[0]
            is_new = (result.show, result.line.id) not in self._seen_ids
            if is_new and can_browse(interaction, result):
                return result
            self._results.popleft()
        return None


def can_browse(interaction: Interaction, selected: ShowLine) -> bool:
    """Return whether `selected` and its scene may be posted in the guild of `interaction`."""
    return _load_quote(interaction, selected) is not None


def _require_quote(interaction: Interaction, selected: ShowLine) -> tuple[QuoteEmbeds, Quote]:
    if not (loaded := _load_quote(interaction, selected)):
        raise PublicError("I cannot show that line just now. It may be part of an open quiz.")
    return loaded


def _load_quote(interaction: Interaction, selected: ShowLine) -> tuple[QuoteEmbeds, Quote] | None:
    """Return `selected` with its context, or None if it has changed or may not be posted."""
    bot, guild_id, (name, line) = interaction.client, interaction.guild_id, selected
    if not (
        bot.store.guilds.get_settings(guild_id).filter_visible_shows([name])
        and get_spoiler_filter(bot, guild_id, name).allows_line(line)
    ):
        return None
    with bot.library.open(name) as show:
        if show.get_line(line.id) != line:
            return None
        quote = Quote(line, *show.get_context(line, _CONTEXT_LINE_COUNT, _CONTEXT_LINE_COUNT), [])
    embeds = QuoteEmbeds.from_interaction(interaction, name)
    return (embeds, quote) if embeds.can_post_quote(quote) else None

"""The quote card and the winner's card as attachments with alt text.

They are rendered in the lookup worker, so the gateway loads no font.
"""

from collections.abc import Sequence
from functools import partial
from io import BytesIO

import discord

from bot.client import Bot
from bot.formatting import format_plain_text
from bot.ui.visibility import is_swearing_allowed
from bot.worker.cards import Card, CardRow, QuoteCard, WinnerCard
from bot.worker.client import Requester
from bot.worker.service import ModelService, ServiceRequest

MAX_WINNER_ROWS = 4
_MAX_QUOTE_LENGTH = 400
_MAX_NAME_LENGTH = 40
_MAX_PLAYER_NAME_LENGTH = 24
_MAX_CAPTION_LENGTH = 70


async def render_quote_card(
    bot: Bot, requester: Requester, *, text: str, speaker: str, show: str, episode: str
) -> discord.File:
    """Render a quote card. Its plain texts are masked for the requester's guild and truncated."""
    format_text = _create_text_formatter(bot, requester)
    card = QuoteCard(
        format_text(text, limit=_MAX_QUOTE_LENGTH),
        format_text(speaker, limit=_MAX_NAME_LENGTH),
        format_text(show, limit=_MAX_NAME_LENGTH),
        format_text(episode),
    )
    return await _render_attachment(bot, requester, card, "quote.png")


async def render_winner_card(
    bot: Bot, requester: Requester, *, title: str, rows: Sequence[CardRow], show: str, detail: str
) -> discord.File:
    """Render a winner's card of the first `MAX_WINNER_ROWS` of `rows`, which start at rank 1."""
    format_text = _create_text_formatter(bot, requester)
    card = WinnerCard(
        format_text(title),
        [
            CardRow(rank, format_text(name, limit=_MAX_PLAYER_NAME_LENGTH), format_text(score))
            for rank, name, score in rows[:MAX_WINNER_ROWS]
        ],
        format_text(show, limit=_MAX_NAME_LENGTH),
        format_text(detail),
    )
    return await _render_attachment(bot, requester, card, "winner.png")


def _create_text_formatter(bot: Bot, requester: Requester) -> partial[str]:
    allow_swearing = is_swearing_allowed(bot, requester.guild_id)
    return partial(format_plain_text, allow_swearing=allow_swearing, limit=_MAX_CAPTION_LENGTH)


async def _render_attachment(
    bot: Bot, requester: Requester, card: Card, filename: str
) -> discord.File:
    """Render `card` in the lookup worker. Raise PublicError if the worker is busy or fails."""
    request = ServiceRequest(ModelService.render_card, card)
    png = await bot.models.lookup_queue.submit_job(
        requester, lambda worker: worker.run_request(request)
    )
    return discord.File(BytesIO(png), filename, description=card.format_alt_text())

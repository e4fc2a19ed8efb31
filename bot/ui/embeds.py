"""Embeds for real lines and classifier predictions."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Self

import discord

from bot.client import Interaction
from bot.formatting import EMBED_COLOUR, escape_markdown, format_bar, format_plain_text
from bot.ui.visibility import is_swearing_allowed
from ml.errors import PublicError
from ml.lines import Line, split_words
from ml.profanity import is_text_allowed, mask_text
from ml.results import ExchangeLine, Quote, Verdict

_MAX_BARS = 4
_MAX_OTHER_SPEAKERS = 8
_MAX_EXCHANGE_LENGTH = 2000
_MAX_NEIGHBOUR_LENGTH = 300
# A shorter neighbour, such as "I don't know", resembles an open question by chance.
_MIN_REVEALING_WORDS = 6


def reject_open_question(interaction: Interaction, *texts: str) -> None:
    """Raise PublicError if any of `texts` matches an open question."""
    if matches_withheld_line(interaction, *texts):
        raise PublicError("Nice try! That line is in an open quiz question. Ask me afterwards.")


@dataclass(frozen=True)
class QuoteEmbeds:
    """Builds embeds from the lines of `show`, omitting any that answer an open quiz question."""

    interaction: Interaction
    show: str
    allow_swearing: bool
    reported_keys: Collection[int]

    @classmethod
    def from_interaction(cls, interaction: Interaction, show: str) -> Self:
        """Return a builder for `show` with the settings and reports of the interaction's guild."""
        bot, guild_id = interaction.client, interaction.guild_id
        reported_keys = bot.store.reports.get_texts_by_key(guild_id, show, interaction.user.id)
        return cls(interaction, show, is_swearing_allowed(bot, guild_id), reported_keys)

    def can_post_line(self, line: Line) -> bool:
        """Return whether `line` is unreported, has no refused word and is in no open question."""
        return self._is_line_allowed(line) and not matches_withheld_line(
            self.interaction, line.text
        )

    def filter_postable_lines(self, lines: Iterable[Line]) -> list[Line]:
        """Return those of `lines` that can be posted. Usually one check of the questions does."""
        allowed = list(filter(self._is_line_allowed, lines))
        if allowed and matches_withheld_line(self.interaction, *(line.text for line in allowed)):
            return list(filter(self.can_post_line, allowed))
        return allowed

    def can_post_quote(self, quote: Quote) -> bool:
        """Return whether the line of `quote` can be posted, and its scene answers no question."""
        texts = _list_revealing_texts(quote)
        return self._is_line_allowed(quote.line) and not matches_withheld_line(
            self.interaction, *texts
        )

    def format_episode(self, line: Line) -> str:
        """Return the episode of `line`, or "" if it repeats the show's name, as a film's does."""
        episode = line.format_episode()
        return "" if split_words(episode) == split_words(self.show) else episode

    def build_quote_embed(self, quote: Quote) -> discord.Embed:
        """Build an embed of the line in `quote` between its neighbours."""
        line, speaker = quote.line, self._format_speaker(quote.line.known_speaker)
        rows = [
            *self._format_neighbors(quote.before, keep_end=True),
            f"**{speaker}: {self._escape_text(line.text, 1500)}**",
            *([f"*({direction})*"] if (direction := self._format_direction(line)) else []),
            *self._format_neighbors(quote.after, keep_end=False),
        ]
        embed = discord.Embed(title=speaker, description="\n".join(rows), colour=EMBED_COLOUR)
        return embed.set_footer(text=self._format_source(line))

    def build_verdict_embed(self, verdict: Verdict) -> discord.Embed:
        """Build an embed of the exchange, the real line or else the prediction of `verdict`."""
        quote = verdict.quote
        reject_open_question(
            self.interaction,
            verdict.text,
            *(_list_revealing_texts(quote) if quote else []),
            *(line.text for line in verdict.exchange),
            *(line.real_line.text for line in verdict.exchange if line.real_line),
        )
        if verdict.exchange:
            return self._build_exchange_embed(verdict.exchange)
        if not quote or quote.line.key in self.reported_keys:
            return self._build_prediction_embed(verdict)
        embed = self.build_quote_embed(quote)
        suffix = "said something like that" if quote.is_paraphrase else "really said that"
        embed.title = f"{embed.title} {suffix}"
        if others := quote.also_said_by:
            names = [self._format_speaker(name) for name in others[:_MAX_OTHER_SPEAKERS]]
            if len(others) > len(names):
                names.append(f"{len(others) - len(names)} more")
            embed.add_field(name="Also said by", value=", ".join(names))
        return embed

    def _build_prediction_embed(self, verdict: Verdict) -> discord.Embed:
        speaker = self._format_speaker(verdict.speaker)
        bars = [
            f"`{format_bar(probability)} {probability:4.0%}` {self._format_speaker(name)}"
            for name, probability in islice(verdict.probabilities.items(), _MAX_BARS)
        ]
        embed = discord.Embed(
            title="That could be anyone" if verdict.is_ambiguous else f"Sounds like {speaker}",
            description="\n".join([f"> {self._escape_text(verdict.text, 600)}", "", *bars]),
            colour=EMBED_COLOUR,
        )
        if verdict.clues and not verdict.is_ambiguous:
            clues = " · ".join(self._escape_text(clue, 60) for clue in verdict.clues)
            embed.add_field(name="What tipped it", value=clues, inline=False)
        if (similar := verdict.similar) and self.can_post_line(similar):
            episode = self._escape_text(similar.format_episode(), 100)
            embed.add_field(
                name=f"The nearest real line by {self._format_speaker(similar.speaker)}",
                value=f"{self._escape_text(similar.text, 400)}\n*{episode}*",
                inline=False,
            )
        return embed.set_footer(text=f"{self.show} · the model's guess")

    def _build_exchange_embed(self, exchange: list[ExchangeLine]) -> discord.Embed:
        rows, limit = [], _MAX_EXCHANGE_LENGTH // len(exchange)
        for line in exchange:
            note, text, name = "", line.text, line.speaker
            if line.real_line and line.real_line.key in self.reported_keys:
                name = None
            elif line.real_line:
                episode = self._escape_text(line.real_line.format_episode(), 45)
                note, text = f"\n*Real line, {episode}*", line.real_line.text
            elif line.confidence is not None:
                note = f"\n*A guess, {line.confidence:.0%} sure*"
            speaker = self._escape_text(name or "Someone", 45)
            rows.append(f"**{speaker}:** {self._escape_text(text, limit)}{note}")
        embed = discord.Embed(
            title="Who says what", description="\n".join(rows), colour=EMBED_COLOUR
        )
        return embed.set_footer(text=self.show)

    def _is_line_allowed(self, line: Line) -> bool:
        return line.key not in self.reported_keys and is_text_allowed(
            line.text, allow_swearing=True
        )

    def _format_neighbors(self, lines: list[Line], keep_end: bool) -> list[str]:
        """Format `lines`, truncating a long one at its start if `keep_end`, else at its end."""
        rows = []
        for line in self.filter_postable_lines(lines):
            text = line.text
            if keep_end and len(text) > _MAX_NEIGHBOUR_LENGTH:
                # Mask first: the filter may not match a truncated word. Escapes need a margin.
                masked_text = mask_text(text, allow_swearing=self.allow_swearing)
                text = "…" + masked_text[-_MAX_NEIGHBOUR_LENGTH * 2 // 3 :]
            escaped_text = self._escape_text(text, _MAX_NEIGHBOUR_LENGTH)
            rows.append(f"> {self._format_speaker(line.known_speaker)}: {escaped_text}")
        return rows

    def _format_direction(self, line: Line) -> str:
        is_allowed = is_text_allowed(line.direction, allow_swearing=True)
        return self._escape_text(line.direction, 200) if is_allowed else ""

    def _format_source(self, line: Line) -> str:
        episode = format_plain_text(self.format_episode(line), self.allow_swearing)
        return " · ".join(filter(None, [self.show, episode]))

    def _format_speaker(self, name: str | None) -> str:
        return self._escape_text(name, 80) if name else "Someone"

    def _escape_text(self, text: str, limit: int) -> str:
        return escape_markdown(text, self.allow_swearing, limit)


def matches_withheld_line(interaction: Interaction, *texts: str) -> bool:
    """Return whether any of `texts` would answer an open question or puzzle for the user."""
    games = interaction.client.store.games
    return games.matches_withheld_line(interaction.guild_id, interaction.user.id, *texts)


def _list_revealing_texts(quote: Quote) -> list[str]:
    """Return the texts whose speaker or episode a post of `quote` would give away."""
    neighbours = (line.text for line in (*quote.before, *quote.after))
    return [
        quote.line.text,
        *(t for t in neighbours if len(split_words(t)) >= _MIN_REVEALING_WORDS),
    ]

"""/show: a show's cast with their signature phrases, and how well the model tells them apart."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from io import BytesIO
from itertools import islice

import discord
from discord import app_commands
from discord.ext import commands

from bot.client import Bot, Interaction
from bot.formatting import EMBED_COLOUR, escape_markdown
from bot.ui.autocomplete import autocomplete_show
from bot.ui.cooldowns import UserCooldowns
from bot.ui.embeds import matches_withheld_line
from bot.ui.visibility import resolve_show
from bot.worker.overview import CastMember, ShowOverview, compute_overview, load_overview
from bot.worker.service import ServiceRequest
from ml.evaluation.summary import ShowSummary
from ml.lines import split_words
from ml.profanity import is_text_allowed

_PHRASES_PER_CHARACTER = 3
_MAX_CAST_LENGTH = 3800


class ShowCog(commands.Cog):
    """Describes a show, within the guild's spoiler limit."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._cooldowns = UserCooldowns(uses=3, seconds=30)

    @app_commands.command(name="show", description="Meet the cast, with their signature phrases")
    @app_commands.describe(show="Which show")
    @app_commands.autocomplete(show=autocomplete_show)
    async def describe_show(self, interaction: Interaction, show: str | None = None) -> None:
        """Post the cast, the accuracy and the confusion matrix of `show`."""
        bot, show = self._bot, resolve_show(interaction, show)
        self._cooldowns.enforce_rate_limit(interaction.user.id)
        await interaction.response.defer()
        settings = bot.store.guilds.get_settings(interaction.guild_id)
        line_filter = settings.get_spoiler_filter(show)
        overview = await asyncio.to_thread(load_overview, bot.library, show, line_filter)
        if overview is None:
            request = ServiceRequest(compute_overview, bot.library, show, line_filter)
            overview = await bot.models.batch_queue.submit_request(interaction, request)
        reports = bot.store.reports.get_texts_by_key(
            interaction.guild_id, show, interaction.user.id
        )
        reported_words = {tuple(split_words(text)) for text in reports.values()}

        def can_post_phrase(text: str) -> bool:
            return (
                is_text_allowed(text, allow_swearing=settings.allow_swearing)
                and tuple(split_words(text)) not in reported_words
                and not matches_withheld_line(interaction, text)
            )

        embed = _build_embed(show, overview, settings.allow_swearing, can_post_phrase)
        if limit := line_filter.last_episode:
            embed.title = f"{embed.title}, up to {limit.format()}"
        png = overview.confusion_png
        files = [discord.File(BytesIO(png), "confusion.png")] if png else []
        embed.set_image(url=files[0].uri if files else None)
        await interaction.edit_original_response(embed=embed, attachments=files)


def _build_embed(
    show: str, overview: ShowOverview, allow_swearing: bool, can_post_phrase: Callable[[str], bool]
) -> discord.Embed:
    def format_row(member: CastMember) -> str:
        phrases = islice(filter(can_post_phrase, member.phrases), _PHRASES_PER_CHARACTER)
        quoted = (f"“{escape_markdown(text, allow_swearing, 60)}”" for text in phrases)
        return f"**{escape_markdown(member.name, allow_swearing, 80)}** {' · '.join(quoted)}"

    rows: list[str] = []
    for member in overview.cast:
        if sum(map(len, rows)) + len(row := f"{format_row(member).strip()}\n") > _MAX_CAST_LENGTH:
            rows.append(f"…and {len(overview.cast) - len(rows)} more")
            break
        rows.append(row)
    embed = discord.Embed(
        title=escape_markdown(show, allow_swearing),
        description="".join(rows).strip() or "Nobody has enough lines to be in the cast yet.",
        colour=EMBED_COLOUR,
    )
    episodes = f"{overview.episode_count:,} episode{'s' * (overview.episode_count != 1)}"
    footer = f"{overview.line_count:,} lines from {episodes}"
    if summary := overview.summary:
        _add_accuracy_field(embed, summary, allow_swearing)
        footer += " · no voices yet" * (not summary.has_generator)
        footer += f" · model version {summary.version}"
        embed.timestamp = datetime.fromisoformat(summary.trained_at)
    return embed.set_footer(text=footer)


def _add_accuracy_field(embed: discord.Embed, summary: ShowSummary, allow_swearing: bool) -> None:
    if scores := summary.scores:
        majority_speaker = escape_markdown(scores.majority_speaker, allow_swearing, 80)
        embed.add_field(
            name="Can the model tell them apart?",
            value=f"Of {scores.line_count:,} lines that it never trained on, it names "
            f"**{scores.accuracy}** correctly, or {scores.balanced_accuracy} with every character "
            f"counted equally. Chance gets {scores.chance_accuracy:.1%}, and always saying "
            f"{majority_speaker} gets {scores.majority_accuracy:.1%}.",
        )


async def setup(bot: Bot) -> None:
    await bot.add_cog(ShowCog(bot))

"""Commands that look up lines: /who, the "Who said this?" context menu and /quote."""

from collections.abc import Sequence

import discord
from discord import app_commands
from discord.ext import commands

from bot.client import Bot, Interaction
from bot.ui.autocomplete import autocomplete_character, autocomplete_episode, autocomplete_show
from bot.ui.cooldowns import UserCooldowns
from bot.ui.embeds import QuoteEmbeds, reject_open_question
from bot.ui.quote_browser import QuoteBrowser, can_browse
from bot.ui.visibility import (
    get_spoiler_filter,
    get_trained_cast,
    list_visible_shows,
    resolve_characters,
)
from bot.worker.service import ModelService, ShowLine
from ml.errors import PublicError
from ml.lines import LineFilter, parse_seasons
from ml.results import MAX_TEXT_LENGTH


class LookupCog(commands.Cog):
    """Identifies speakers and searches transcripts."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._who_cooldowns = UserCooldowns(uses=10, seconds=30)
        self._quote_cooldowns = UserCooldowns(uses=10, seconds=30)
        self._card_cooldowns = UserCooldowns(uses=3, seconds=30)
        menu = app_commands.ContextMenu(
            name="Who said this?", callback=self.identify_message_speaker
        )
        if bot.settings.user_install:
            for command in (self.identify_speaker, self.search_quotes, menu):
                command.allowed_installs = app_commands.AppInstallationType(guild=True, user=True)
                command.allowed_contexts = app_commands.AppCommandContext(
                    guild=True, dm_channel=True, private_channel=True
                )
        bot.tree.add_command(menu)

    @app_commands.command(name="who", description="Who said a line, or who it sounds like")
    @app_commands.describe(
        line="A quote as you remember it, anything you like, or several lines with / between them",
        show="Which show. Leave out to look in all of them",
    )
    @app_commands.autocomplete(show=autocomplete_show)
    async def identify_speaker(
        self,
        interaction: Interaction,
        line: app_commands.Range[str, 1, MAX_TEXT_LENGTH],
        show: str | None = None,
    ) -> None:
        """Post the real or predicted speaker of `line`, or of each line in it."""
        await self._send_verdict(interaction, line, show)

    async def identify_message_speaker(
        self, interaction: Interaction, message: discord.Message
    ) -> None:
        """Post the real or predicted speaker of the content of `message`, or of its first embed."""
        descriptions = (embed.description for embed in message.embeds if embed.description)
        if not (text := message.clean_content.strip() or next(descriptions, "")):
            raise PublicError("That message has no words to judge. Try one that has some.")
        await self._send_verdict(interaction, text[:MAX_TEXT_LENGTH], None)

    async def _send_verdict(self, interaction: Interaction, text: str, show: str | None) -> None:
        (first, *others), _ = _resolve_shows(interaction, show)
        shows = [first, *(name for name in others if get_trained_cast(self._bot, name))]
        self._who_cooldowns.enforce_rate_limit(interaction.user.id)
        reject_open_question(interaction, text)
        await interaction.response.defer()
        show, verdict = await self._bot.models.run_lookup(
            interaction, ModelService.identify_speaker, _create_filters(interaction, shows), text
        )
        embed = QuoteEmbeds.from_interaction(interaction, show).build_verdict_embed(verdict)
        selected, view = verdict.quote and ShowLine(show, verdict.quote.line), None
        if selected and can_browse(interaction, selected):
            view = QuoteBrowser(interaction, self._card_cooldowns)
            view.select_line(interaction, selected)
        await interaction.edit_original_response(embed=embed, view=view)

    @app_commands.command(name="quote", description="Find a line or a moment, or get a random line")
    @app_commands.describe(
        words="Words of the line, or what happens. Leave out for a random line",
        character="Whose line",
        season="Such as 3 or 1-3",
        episode="Such as S3E17, or a title",
        show="Which show. Leave out to look in all of them",
    )
    @app_commands.autocomplete(
        character=autocomplete_character, episode=autocomplete_episode, show=autocomplete_show
    )
    async def search_quotes(
        self,
        interaction: Interaction,
        words: app_commands.Range[str, 1, 300] = "",
        character: app_commands.Range[str, 1, 100] = "",
        season: app_commands.Range[str, 1, 50] = "",
        episode: app_commands.Range[str, 1, 100] = "",
        show: str | None = None,
    ) -> None:
        """Post the lines that `words` quote or describe, or random ones if `words` is empty."""
        shows, character = _resolve_shows(interaction, show, character)
        filters = _create_filters(interaction, shows, parse_seasons(season) if season else ())
        self._quote_cooldowns.enforce_rate_limit(interaction.user.id)
        reject_open_question(interaction, words)
        await interaction.response.defer()
        results = await self._bot.models.run_lookup(
            interaction, ModelService.search_quotes, filters, words, character, episode
        )
        view = QuoteBrowser(interaction, self._card_cooldowns, results)
        embed = view.select_next_result(interaction)
        await interaction.edit_original_response(embed=embed, view=view)


def _resolve_shows(
    interaction: Interaction, show: str | None, character: str = ""
) -> tuple[list[str], str]:
    """Return the shows to look in, the preferred one first, and `character` without a suffix."""
    first, [name] = resolve_characters(interaction, show, character)
    if show or name != character:
        return [first], name
    visible_shows = list_visible_shows(interaction.client, interaction.guild_id)
    return list(dict.fromkeys([first, *visible_shows])), name


def _create_filters(
    interaction: Interaction, shows: Sequence[str], seasons: tuple[int, ...] = ()
) -> dict[str, LineFilter]:
    """Map each of `shows` to the guild's spoiler filter, limited to `seasons` if there are any."""
    bot, guild_id = interaction.client, interaction.guild_id
    return {
        show: get_spoiler_filter(bot, guild_id, show)._replace(seasons=seasons) for show in shows
    }


async def setup(bot: Bot) -> None:
    await bot.add_cog(LookupCog(bot))

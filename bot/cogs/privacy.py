"""/privacy, and the deletion of data whose retention period has ended."""

import json
import logging
import time
from io import BytesIO
from ipaddress import ip_address
from urllib.parse import urlsplit

import discord
from discord import app_commands
from discord.ext import commands

from bot.client import Bot, Interaction
from bot.cogs.chat.history import HISTORY_TTL_MINUTES
from bot.cogs.chat.responder import delete_user_conversations
from bot.cogs.quiz.roles import remove_user_roles
from bot.formatting import EMBED_COLOUR, escape_markdown
from bot.names import NAME_TTL_DAYS
from bot.storage.privacy import RETENTION_DAYS
from bot.ui.views import AuthorOnlyView

log = logging.getLogger(__name__)

_POLICY_SUMMARY = {
    "Kept": "Your Discord id with your quiz and puzzle results, scores, rating and votes, the "
    "games and chats that you started or joined and the lines that you reported. Each server's "
    "settings, schedules, competitions and trivia, and which character each chat is with.",
    "Never kept": "What you type to a character, look up or type as an answer. I do not store "
    "it, log it or train a model on it. A conversation's last turns stay in memory for about "
    f"{HISTORY_TTL_MINUTES} minutes, and a player's name for about {NAME_TTL_DAYS} days. "
    "The exception: a reply that somebody reports is stored, and may repeat your words.",
    "Deleted": f"Yours, whenever you ask. A server's, {RETENTION_DAYS} days after I am removed.",
}
_PRIVATE_DOMAINS = (".internal", ".local", ".localhost", ".lan", ".home.arpa")
_MAX_SAFE_JSON_INTEGER = 2**53


class PrivacyView(AuthorOnlyView):
    """Buttons that export or delete the user's data."""

    @discord.ui.button(label="Export my data")
    async def export_user_data(
        self, interaction: Interaction, _: discord.ui.Button[PrivacyView]
    ) -> None:
        """Send the user their rows of every table as a JSON file."""
        await interaction.response.defer(ephemeral=True, thinking=True)
        tables = interaction.client.store.privacy.export_user(interaction.user.id)
        export = {
            table: [
                {column: _stringify_large_integer(value) for column, value in row.items()}
                for row in rows
            ]
            for table, rows in tables.items()
        }
        content = json.dumps(export, ensure_ascii=False).encode()
        await interaction.edit_original_response(
            content="This is all that I store about you.",
            attachments=[discord.File(BytesIO(content), "my-data.json")],
        )

    @discord.ui.button(label="Delete my data", style=discord.ButtonStyle.danger)
    async def request_confirmation(
        self, interaction: Interaction, _: discord.ui.Button[PrivacyView]
    ) -> None:
        await interaction.response.send_message(
            "This deletes your answers, scores, ratings and conversations in every server, "
            "for good.",
            view=ConfirmDeletionView(interaction),
            ephemeral=True,
        )


class ConfirmDeletionView(AuthorOnlyView):
    """The button that confirms a deletion."""

    @discord.ui.button(label="Yes, delete everything", style=discord.ButtonStyle.danger)
    async def delete_user_data(
        self, interaction: Interaction, _: discord.ui.Button[ConfirmDeletionView]
    ) -> None:
        """Delete the user from memory and from the database."""
        bot, user_id = interaction.client, interaction.user.id
        await interaction.response.defer()
        await remove_user_roles(bot, user_id)
        bot.display_names.delete_user(user_id)
        delete_user_conversations(bot, user_id)
        await bot.store.write(lambda store: store.privacy.delete_user(user_id))
        self.stop()
        await interaction.edit_original_response(content="Your data is deleted.", view=None)


class PrivacyCog(commands.Cog):
    """Describes what is stored, and enforces its retention periods."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        assert bot.application is not None
        self._policy_url = bot.settings.privacy_url or bot.application.privacy_policy_url
        self._contact = bot.settings.contact or _get_owner_contact(bot.application)
        if not self._policy_url:
            log.warning(
                "/privacy has no policy to link to, which Discord requires. Set "
                "WHOSAIDIT_PRIVACY_URL, or the Privacy Policy URL in the Developer Portal."
            )
        bot.scheduler.add_job(self.delete_expired_data, "interval", hours=1)

    @app_commands.command(
        name="privacy", description="See what I keep about you, and export or delete it"
    )
    async def send_privacy_summary(self, interaction: Interaction) -> None:
        """Send the user the policy's summary and URL, the operator's contact, and the buttons."""
        embed = discord.Embed(title="Your privacy", colour=EMBED_COLOUR)
        for heading, text in _POLICY_SUMMARY.items():
            embed.add_field(name=heading, value=text, inline=False)
        if url := self._bot.settings.llm_url:
            embed.add_field(name="Sent elsewhere", value=_describe_model_server(url), inline=False)
        if self._policy_url:
            embed.add_field(name="The full policy", value=f"<{self._policy_url}>", inline=False)
        embed.add_field(name="To ask or report something", value=self._contact, inline=False)
        await interaction.response.send_message(
            embed=embed, view=PrivacyView(interaction), ephemeral=True
        )

    @commands.Cog.listener()
    async def on_guild_remove(self, guild: discord.Guild) -> None:
        now = time.time()
        await self._bot.store.write(
            lambda store: store.privacy.record_guild_departure(guild.id, now)
        )

    @commands.Cog.listener("on_ready")
    @commands.Cog.listener("on_guild_join")
    async def delete_expired_data(self, *_: object) -> None:
        """Delete expired names, and the guilds that removed the bot `RETENTION_DAYS` ago."""
        self._bot.display_names.delete_expired()
        if self._bot.is_ready():  # Until then, the guild list is incomplete.
            guild_ids, now = [guild.id for guild in self._bot.guilds], time.time()
            await self._bot.store.write(
                lambda store: store.privacy.sync_guild_departures(guild_ids, now)
            )
            await self._bot.store.write(lambda store: store.privacy.delete_departed_guilds(now))


def _describe_model_server(url: str) -> str:
    """Say what the server at `url` receives. A private network's host names are not shown."""
    host = urlsplit(url).hostname or ""
    try:
        is_private = not ip_address(host).is_global
    except ValueError:
        is_private = "." not in host or host.endswith(_PRIVATE_DOMAINS)
    server = "on my operator's own network" if is_private else f"at {escape_markdown(host)}"
    return (
        "What you type to a character, with your display name and the conversation's last turns, "
        f"goes to a model server {server}, which writes the answer. Whoever runs that server "
        "decides what it keeps."
    )


def _get_owner_contact(application: discord.AppInfo) -> str:
    """Return the username of the owner of `application`, or of its team's owner."""
    owner = (application.team and application.team.owner) or application.owner
    return f"{escape_markdown(owner.name)} on Discord"


def _stringify_large_integer(value: object) -> object:
    """Return `value`, as a string if it is an id that JSON parsers would round."""
    return str(value) if isinstance(value, int) and value > _MAX_SAFE_JSON_INTEGER else value


async def setup(bot: Bot) -> None:
    await bot.add_cog(PrivacyCog(bot))

"""/help: every command in the command tree, clickable, on one page for each audience."""

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum
from typing import Any

import discord
from discord import app_commands

from bot.client import Bot, Interaction
from bot.formatting import EMBED_COLOUR, escape_markdown
from bot.ui.permissions import is_moderator, require_owner
from bot.ui.views import AuthorOnlyView
from bot.ui.visibility import is_swearing_allowed, list_visible_shows

type Command = app_commands.Command[Any, ..., Any]

_MAX_FIELD_LENGTH = 1024
# Top-level commands, in the order of display. Any other goes under "More".
_COMMAND_NAMES_BY_HEADING = {
    "Play": ("quiz", "puzzle", "trivia"),
    "Scores": ("leaderboard", "stats", "halloffame", "competition", "scores"),
    "Look up": ("who", "quote", "show"),
    "Talk": ("say", "chat", "scene"),
    "Set up": ("settings", "spoilers", "channels", "events"),
    "Shows and models": ("manage", "retrain"),
}


class Audience(Enum):
    """Who may run a command. The value labels its page."""

    EVERYONE = "For everyone"
    ADMINS = "For admins"
    OWNER = "For the bot's owner"


def get_audience(command: Command) -> Audience:
    """Return who may run `command`, according to its checks and default permissions."""
    if require_owner in command.checks:
        return Audience.OWNER
    is_restricted = command.checks or (command.root_parent or command).default_permissions
    return Audience.ADMINS if is_restricted else Audience.EVERYONE


def build_help_embed(interaction: Interaction, audience: Audience) -> discord.Embed:
    """Build the page of the commands for `audience` that exist where `interaction` happened."""
    bot, guild_id = interaction.client, interaction.guild_id
    embed = discord.Embed(title=f"whosaidit · {audience.value}", colour=EMBED_COLOUR)
    if audience is Audience.EVERYONE:
        names = ", ".join(list_visible_shows(bot, guild_id))
        shows = escape_markdown(names, is_swearing_allowed(bot, guild_id), 300) or "none yet"
        menus = bot.tree.get_commands(type=discord.AppCommandType.message)
        embed.description = (
            f"I learn a show's characters from its transcripts. Shows here: **{shows}**.\n"
            f"On any message, try Apps → {', '.join(f'**{menu.name}**' for menu in menus)}"
        )
        embed.set_footer(text="Posts marked (AI) come from a model.")
    rows_by_heading = defaultdict(list)
    for heading, command in _list_commands(bot):
        root = command.root_parent or command
        if get_audience(command) is audience and (guild_id or not _is_guild_only(root)):
            mention = f"</{command.qualified_name}:{bot.command_ids[root.name]}>"
            rows_by_heading[heading].append(f"{mention} {command.description}")
    for heading, rows in rows_by_heading.items():
        for index, value in enumerate(_join_rows(rows)):
            embed.add_field(name="\u200b" if index else heading, value=value, inline=False)
    return embed


def _list_commands(bot: Bot) -> Iterator[tuple[str, Command]]:
    """Yield every slash command other than /help with its heading, in the order of display."""
    roots = {
        root.name: root for root in bot.tree.get_commands(type=discord.AppCommandType.chat_input)
    }
    del roots[send_help.name]
    listed_names = {name for names in _COMMAND_NAMES_BY_HEADING.values() for name in names}
    other_names = tuple(sorted(roots.keys() - listed_names))
    for heading, names in (_COMMAND_NAMES_BY_HEADING | {"More": other_names}).items():
        for root in filter(None, map(roots.get, names)):
            for command in root.walk_commands() if isinstance(root, app_commands.Group) else [root]:
                if isinstance(command, app_commands.Command):
                    yield heading, command


def _is_guild_only(command: Command | app_commands.Group) -> bool:
    contexts = command.allowed_contexts
    return command.guild_only or (contexts is not None and not contexts.dm_channel)


def _join_rows(rows: list[str]) -> list[str]:
    """Join `rows` into as few field values as `_MAX_FIELD_LENGTH` allows."""
    values = rows[:1]
    for row in rows[1:]:
        if len(values[-1]) + 1 + len(row) <= _MAX_FIELD_LENGTH:
            values[-1] += f"\n{row}"
        else:
            values.append(row)
    return values


class _PageButton(discord.ui.Button[AuthorOnlyView]):
    def __init__(self, audience: Audience) -> None:
        super().__init__(label=audience.value, disabled=audience is Audience.EVERYONE)
        self._audience = audience

    async def callback(self, interaction: Any) -> None:
        assert self.view is not None
        for button in self.view.children:
            assert isinstance(button, _PageButton)
            button.disabled = button is self
        embed = build_help_embed(interaction, self._audience)
        await interaction.response.edit_message(embed=embed, view=self.view)


@app_commands.command(name="help", description="What I can do")
async def send_help(interaction: Interaction) -> None:
    """Send the commands for everyone, with a button for each other page that the user can use."""
    audiences = [Audience.EVERYONE]
    if is_moderator(interaction):
        audiences.append(Audience.ADMINS)
    if await interaction.client.is_owner(interaction.user):
        audiences.append(Audience.OWNER)
    view = AuthorOnlyView(interaction)
    for audience in audiences:
        view.add_item(_PageButton(audience))
    await interaction.response.send_message(
        embed=build_help_embed(interaction, Audience.EVERYONE),
        view=view if len(audiences) > 1 else discord.utils.MISSING,
        ephemeral=True,
    )


async def setup(bot: Bot) -> None:
    bot.tree.add_command(send_help)

"""/events: the role that events ping, and the role that passes from winner to winner."""

import logging
from dataclasses import replace
from typing import Literal

import discord
from discord import app_commands
from discord.app_commands import Choice

from bot.client import PERMISSIONS, Bot, Interaction
from bot.cogs.quiz import clock
from bot.formatting import EMBED_COLOUR, escape_outside_code_spans
from bot.storage.role_holders import RoleHolder
from bot.storage.store import Store
from bot.ui.errors import DISCORD_REQUEST_ERRORS, log_and_describe_error
from bot.ui.permissions import require_manage_guild
from bot.ui.views import create_stateless_view
from ml.errors import PublicError

log = logging.getLogger(__name__)

ROLE_RETRY_SECONDS = 10 * 60

_COSMETIC_PERMISSIONS = discord.Permissions(
    add_reactions=True, change_nickname=True, external_emojis=True, external_stickers=True
)
_PING_LABELS = {
    "lobby": "When the lobby opens",
    "reminder": "With the reminder",
    "both": "With the reminder and when the lobby opens",
}
_EVENT_LABELS = {"competition": "Each competition", "quiz": "Each scheduled quiz"}
_MAX_LISTED_HOLDERS = 10
_AUDIT_LOG_REASON = "The quiz winner's role"

events_group = app_commands.Group(
    name="events",
    description="Choose the roles that events use",
    guild_only=True,
    default_permissions=discord.Permissions(manage_guild=True),
)


@events_group.command(name="ping")
@app_commands.describe(
    role="The one role that scheduled quizzes and competitions ping",
    when="When a scheduled quiz pings it. By default, when the lobby opens",
    off="Stop pinging",
)
@app_commands.choices(when=[Choice(name=name, value=key) for key, name in _PING_LABELS.items()])
@require_manage_guild
async def set_ping_role(
    interaction: Interaction,
    role: discord.Role | None = None,
    when: Literal["lobby", "reminder", "both"] | None = None,
    off: bool = False,
) -> None:
    """See or choose the role that events ping"""
    guild_id = interaction.guild_id or 0
    if role and not off:
        _check_ping_role(role, interaction.app_permissions)
        if not (role.mentionable or interaction.permissions.mention_everyone):
            raise PublicError("You cannot ping that role yourself, so I will not ping it for you.")

    def save_settings(store: Store) -> None:
        settings = store.guilds.get_settings(guild_id)
        role_id = None if off else role.id if role else settings.ping_role_id
        _require_distinct_roles(role_id, settings.winner_role_id)
        settings = replace(settings, ping_role_id=role_id, ping_at=when or settings.ping_at)
        store.guilds.save_settings(guild_id, settings)

    await interaction.client.store.write(save_settings)
    await interaction.response.send_message(embed=_create_roles_embed(interaction), ephemeral=True)


@events_group.command(name="winner")
@app_commands.describe(
    role="A role without powers. It passes from each winner to the next",
    of="What must be won. By default, a competition",
    off="Stop awarding it, and take it back",
)
@app_commands.choices(of=[Choice(name=name, value=key) for key, name in _EVENT_LABELS.items()])
@require_manage_guild
async def set_winner_role(
    interaction: Interaction,
    role: discord.Role | None = None,
    of: Literal["competition", "quiz"] | None = None,
    off: bool = False,
) -> None:
    """See or choose the role that winners get"""
    guild_id = interaction.guild_id or 0
    if role and not off:
        _check_role_is_cosmetic(role)
        _check_user_can_assign(interaction, role)
        if not role.guild.me.guild_permissions.manage_roles:
            await _request_manage_roles(interaction, role.guild)
            return
        _check_bot_can_assign(role)

    def save_settings(store: Store) -> None:
        settings = store.guilds.get_settings(guild_id)
        role_id = None if off else role.id if role else settings.winner_role_id
        _require_distinct_roles(settings.ping_role_id, role_id)
        if role_id != settings.winner_role_id:
            store.role_holders.revoke_role(guild_id)
        event = of or settings.winner_role_event
        settings = replace(settings, winner_role_id=role_id, winner_role_event=event)
        store.guilds.save_settings(guild_id, settings)

    await interaction.client.store.write(save_settings)
    await interaction.response.send_message(embed=_create_roles_embed(interaction), ephemeral=True)


def clear_deleted_role(store: Store, guild_id: int, role_id: int) -> None:
    """Remove `role_id` from the guild's settings."""
    settings = store.guilds.get_settings(guild_id)
    if role_id == settings.ping_role_id:
        store.guilds.save_settings(guild_id, replace(settings, ping_role_id=None))
    elif role_id == settings.winner_role_id:
        store.guilds.save_settings(guild_id, replace(settings, winner_role_id=None))
        store.role_holders.revoke_role(guild_id)


async def apply_role_change(bot: Bot, holder: RoleHolder) -> None:
    """Add or remove the role of `holder`, or retry later. Both requests are idempotent."""
    due_at, is_done = None, not holder.is_winner
    try:
        await _request_role_change(bot, holder)
    except discord.NotFound:  # The member has left, or the role was deleted.
        is_done = True
    except (PublicError, *DISCORD_REQUEST_ERRORS) as error:
        log.info(
            "A role change in guild %d failed. %s", holder.guild_id, log_and_describe_error(error)
        )
        due_at, is_done = clock.get_time() + ROLE_RETRY_SECONDS, False
    if is_done:
        await bot.store.write(lambda store: store.role_holders.delete_holder(holder))
    else:
        await bot.store.write(lambda store: store.role_holders.set_due_time(holder, due_at))


async def remove_user_roles(bot: Bot, user_id: int) -> None:
    """Take the winner's role from a user who is deleting the record that they hold it."""
    for holder in bot.store.role_holders.list_by_user(user_id):
        await apply_role_change(bot, holder._replace(is_winner=False))


async def _request_role_change(bot: Bot, holder: RoleHolder) -> None:
    """Send the change to Discord by id, which needs no cached member."""
    guild = bot.get_guild(holder.guild_id)
    if guild is None or guild.unavailable:
        raise PublicError("The server is unavailable.")
    if role := guild.get_role(holder.role_id):
        _check_bot_can_assign(role)
        if holder.is_winner:
            _check_role_is_cosmetic(role)  # It may have been edited since it was chosen.
    request = bot.http.add_role if holder.is_winner else bot.http.remove_role
    await request(holder.guild_id, holder.user_id, holder.role_id, reason=_AUDIT_LOG_REASON)


def _check_ping_role(role: discord.Role, bot_permissions: discord.Permissions) -> None:
    if role.is_default():
        raise PublicError("I never ping everyone. Choose a role that members opt into.")
    if not (role.mentionable or bot_permissions.mention_everyone):
        raise PublicError(
            "Discord would not notify that role. In its settings, turn on "
            "“Allow anyone to mention this role”."
        )


def _check_role_is_cosmetic(role: discord.Role) -> None:
    """Raise PublicError if `role` grants more than every member has, in the guild or a channel."""
    if role.is_default() or role.managed:
        raise PublicError("Discord does not let anyone hand out that role. Create a new one.")
    baseline = role.guild.default_role.permissions | _COSMETIC_PERMISSIONS
    if extra := role.permissions.value & ~baseline.value:
        names = [name for name, is_set in discord.Permissions(extra) if is_set]
        powers = ", ".join(name.replace("_", " ") for name in names[:3]) or "extra permissions"
        raise PublicError(
            f"Anyone can win, so the role must carry no powers. That one has: {powers}."
        )
    if any(channel.overwrites_for(role).pair()[0].value for channel in role.guild.channels):
        raise PublicError(
            "Anyone can win, so the role must carry no powers. That one has extra permissions "
            "in a channel."
        )


def _check_user_can_assign(interaction: Interaction, role: discord.Role) -> None:
    member = interaction.user
    assert isinstance(member, discord.Member)
    if member.id == role.guild.owner_id:
        return
    if not member.guild_permissions.manage_roles or member.top_role <= role:
        raise PublicError(
            "You could not hand out that role yourself. That takes Manage Roles and a higher role."
        )


def _check_bot_can_assign(role: discord.Role) -> None:
    if not role.guild.me.guild_permissions.manage_roles:
        raise PublicError("I need the Manage Roles permission.")
    if role.guild.me.top_role <= role:
        raise PublicError("In Server Settings, under Roles, drag my role above that one.")


def _require_distinct_roles(ping_role_id: int | None, winner_role_id: int | None) -> None:
    if ping_role_id and ping_role_id == winner_role_id:
        raise PublicError("The role to ping and the winner's role must be different roles.")


async def _request_manage_roles(interaction: Interaction, guild: discord.Guild) -> None:
    """Respond with a link that adds Manage Roles to the permissions that the bot has."""
    url = discord.utils.oauth_url(
        interaction.application_id,
        permissions=guild.me.guild_permissions
        | PERMISSIONS
        | discord.Permissions(manage_roles=True),
        guild=guild,
        disable_guild_select=True,
    )
    await interaction.response.send_message(
        "To hand out a role I need the Manage Roles permission, which nothing else of mine uses. "
        "Grant it, then run this command again.",
        view=create_stateless_view(discord.ui.Button(label="Grant Manage Roles", url=url)),
        ephemeral=True,
    )


def _create_roles_embed(interaction: Interaction) -> discord.Embed:
    """Describe both roles, with whatever has stopped one from working since it was chosen."""
    bot, guild = interaction.client, interaction.guild
    assert guild is not None
    settings = bot.store.guilds.get_settings(guild.id)
    ping_rows = ["Nobody is pinged. `/events ping` chooses a role."]
    if role := guild.get_role(settings.ping_role_id or 0):
        ping_rows = [
            role.mention,
            f"A scheduled quiz: {_PING_LABELS[settings.ping_at].lower()}.",
            "A competition: when it starts and ends.",
        ]
        try:
            _check_ping_role(role, interaction.app_permissions)
        except PublicError as error:
            ping_rows.append(f"⚠️ {escape_outside_code_spans(str(error))}")
    winner_rows = ["None. `/events winner` chooses one."]
    if role := guild.get_role(settings.winner_role_id or 0):
        holder_ids = bot.store.role_holders.list_winner_ids(guild.id)[:_MAX_LISTED_HOLDERS]
        holders = ", ".join(bot.display_names.format_name(guild.id, each) for each in holder_ids)
        event = _EVENT_LABELS[settings.winner_role_event].lower()
        winner_rows = [
            f"{role.mention} goes to the winner of {event}.",
            f"Last won by {holders}." if holders else "Nobody has won it yet.",
        ]
        try:
            _check_role_is_cosmetic(role)
            _check_bot_can_assign(role)
        except PublicError as error:
            winner_rows.append(f"⚠️ {escape_outside_code_spans(str(error))}")
    embed = discord.Embed(title="Event roles", colour=EMBED_COLOUR)
    embed.add_field(name="Ping", value="\n".join(ping_rows), inline=False)
    return embed.add_field(name="Winner's role", value="\n".join(winner_rows), inline=False)

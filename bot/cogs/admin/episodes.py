"""/manage episodes: export a show's episodes as a table, and set them from one."""

from io import BytesIO

import discord
from discord import app_commands

from bot.client import Interaction
from bot.cogs.admin.common import (
    autocomplete_any_show,
    escape_text,
    resolve_any_show,
    run_show_operation,
)
from bot.worker import editing
from ml.errors import PublicError

_MAX_TABLE_BYTES = 2**20


@app_commands.command(name="episodes", description="Give episodes their seasons and numbers")
@app_commands.describe(
    show="Which show",
    table="A CSV file or workbook of seasons, numbers and titles. Leave out to get one to fill in",
)
@app_commands.autocomplete(show=autocomplete_any_show)
async def edit_episodes(
    interaction: Interaction, show: str | None = None, table: discord.Attachment | None = None
) -> None:
    """Apply `table` to `show` if it is given, and send the episodes as a CSV file."""
    show = resolve_any_show(interaction, show)
    if table and table.size > _MAX_TABLE_BYTES:
        raise PublicError(
            f"`table` may have up to {_MAX_TABLE_BYTES:,} bytes, got {table.size:,} bytes."
        )
    await interaction.response.defer(ephemeral=True)
    content = await table.read() if table else None
    listing = await run_show_operation(interaction, show, editing.edit_episodes, content)
    text = (
        f"{listing.numbered_count:,} of the {listing.episode_count:,} episodes of "
        f"**{escape_text(show)}** have a number. To change any, edit this file and attach it "
        "as `table`."
    )
    if rows := listing.unmatched_rows:
        text += f"\nRows that match no episode ({len(rows):,}): {escape_text(', '.join(rows), 800)}"
    file = discord.File(BytesIO(listing.csv_content), "episodes.csv")
    await interaction.edit_original_response(content=text, attachments=[file])

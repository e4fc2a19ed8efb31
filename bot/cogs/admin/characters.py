"""/manage cast, merge, separate, notes and picture: a show's characters."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Self

import discord
from discord import app_commands
from discord.app_commands import Range

from bot.client import Interaction
from bot.cogs.admin.common import (
    OwnerModal,
    autocomplete_any_show,
    create_name_autocomplete,
    delete_unused_pictures,
    escape_text,
    resolve_any_show,
    run_show_operation,
)
from bot.formatting import EMBED_COLOUR, format_plain_text
from bot.ui.views import AuthorOnlyView
from bot.ui.visibility import get_current_cast
from bot.worker import editing
from ml.errors import PublicError
from ml.shows import aliases
from ml.shows.pictures import check_picture_size
from ml.shows.show import MAX_NOTES_LENGTH, Show

Name = Range[str, 1, 100]

_MAX_CAST_LENGTH, _MAX_LIST_LENGTH = 1000, 250
_MAX_INPUT_LENGTH = 4000


def _list_speakers(show: Show) -> list[str]:
    return [name for name, _ in show.speakers().most_common()]


def _list_other_speakers(show: Show) -> list[str]:
    cast = show.cast()
    return [name for name in _list_speakers(show) if name not in cast]


_autocomplete_speaker = create_name_autocomplete(_list_speakers)


def _join_entries(entries: Sequence[str], max_length: int) -> str:
    """Join as many of `entries` as fit in `max_length` characters, and count the rest."""
    lengths = accumulate(len(entry) + 2 for entry in entries)
    count = sum(length <= max_length for length in lengths)
    omitted = f" and {len(entries) - count:,} more" if count < len(entries) else ""
    return ", ".join(entries[:count]) + omitted


@app_commands.command(name="cast", description="See the cast, or add or remove a character")
@app_commands.describe(
    show="Which show",
    add="A speaker to make playable",
    remove="A character to take out of the cast. Their lines stay",
    reset="Go back to the speakers who have the most lines",
)
@app_commands.autocomplete(
    show=autocomplete_any_show,
    add=create_name_autocomplete(_list_other_speakers),
    remove=create_name_autocomplete(Show.cast),
)
async def edit_cast(
    interaction: Interaction,
    show: str | None = None,
    add: Name | None = None,
    remove: Name | None = None,
    reset: bool = False,
) -> None:
    """Apply the options that were given to the cast of `show`, and send its speakers."""
    show = resolve_any_show(interaction, show)
    listing = await run_show_operation(interaction, show, editing.edit_cast, add, remove, reset)
    embed = discord.Embed(title=f"The speakers of {escape_text(show)}", colour=EMBED_COLOUR)
    if set(listing.cast) != set(get_current_cast(interaction.client, show)):
        embed.description = "Games use this cast after the next retrain. `/retrain` starts it now."

    def format_counts(counts: dict[str, int]) -> list[str]:
        return [f"{escape_text(name)} ({count:,})" for name, count in counts.items()]

    def format_pairs(pairs: list[tuple[str, str]]) -> list[str]:
        return [f"{escape_text(alias)} → {escape_text(name)}" for alias, name in pairs]

    entries_by_heading = {
        "In the cast (lines)": format_counts(listing.cast),
        "Not in the cast": format_counts(listing.others),
        "Merged: undo with /manage separate": format_pairs(listing.merged),
        "Perhaps the same: join with /manage merge": format_pairs(listing.suggested),
    }
    for heading, entries in entries_by_heading.items():
        if entries:
            value = _join_entries(entries, _MAX_LIST_LENGTH if embed.fields else _MAX_CAST_LENGTH)
            embed.add_field(name=heading, value=value, inline=False)
    await interaction.edit_original_response(embed=embed)


@app_commands.command(name="merge", description="Make two names one character, or rename one")
@app_commands.describe(
    name="The name that goes", into="The name that stays, or a new one", show="Which show"
)
@app_commands.autocomplete(
    name=_autocomplete_speaker, into=_autocomplete_speaker, show=autocomplete_any_show
)
async def merge_speaker(
    interaction: Interaction, name: Name, into: Name, show: str | None = None
) -> None:
    """Merge the speaker `name` of `show` into `into`."""
    show = resolve_any_show(interaction, show)
    result = await run_show_operation(interaction, show, editing.merge_speaker, name, into)
    action = "Renamed **{}** to **{}**" if result.is_rename else "Merged **{}** into **{}**"
    await interaction.edit_original_response(
        content=f"{action.format(escape_text(result.alias), escape_text(result.name))} in "
        f"{escape_text(show)}: {result.line_count:,} lines. `/manage separate` undoes that."
    )


@app_commands.command(name="separate", description="Undo a merge or a rename")
@app_commands.describe(name="The name to bring back", show="Which show")
@app_commands.autocomplete(
    name=create_name_autocomplete(lambda show: list(dict(aliases.list_merged_names(show)))),
    show=autocomplete_any_show,
)
async def separate_speaker(interaction: Interaction, name: Name, show: str | None = None) -> None:
    """Undo the merge of `name` in `show`."""
    show = resolve_any_show(interaction, show)
    name, line_count = await run_show_operation(interaction, show, editing.separate_speaker, name)
    await interaction.edit_original_response(
        content=f"**{escape_text(name)}** is back in {escape_text(show)}: {line_count:,} lines."
    )


class NotesModal(OwnerModal):
    """Edits notes in as many inputs as they need: a modal has up to 5 of 4,000 characters."""

    def __init__(self, view: ProfileView) -> None:
        name, _, notes = view.profile
        super().__init__(title=format_plain_text(f"Notes on {name}", True, 45), timeout=3600)
        self._view = view
        self._parts: list[tuple[str, discord.ui.TextInput[Self]]] = []
        for start in range(0, min(len(notes) + 1, MAX_NOTES_LENGTH), _MAX_INPUT_LENGTH):
            part = notes[start : start + _MAX_INPUT_LENGTH]
            text_input = discord.ui.TextInput[Self](
                style=discord.TextStyle.paragraph,
                custom_id=f"notes:{start}",
                default=part or None,
                required=False,
                max_length=_MAX_INPUT_LENGTH,
            )
            label = "Continued" if start else "Who they are, and how they talk"
            self.add_item(discord.ui.Label(text=label, component=text_input))
            self._parts.append((part, text_input))

    async def on_submit(self, interaction: Interaction, /) -> None:  # type: ignore[override]
        # Discord strips each input, so the whitespace at a boundary comes from the old text.
        notes = "".join(
            old.replace(old.strip(), text_input.value.strip(), 1) for old, text_input in self._parts
        )
        view = self._view
        view.profile = await run_show_operation(
            interaction, view.show, editing.edit_notes, view.profile.name, notes.strip()
        )
        await interaction.edit_original_response(content="Saved.", embed=view.build_embed())


class ProfileView(AuthorOnlyView):
    """A character's profile, with a button that edits its notes."""

    def __init__(
        self, interaction: Interaction, show: str, profile: editing.ProfileListing
    ) -> None:
        super().__init__(interaction)
        self.show, self.profile = show, profile

    def build_embed(self) -> discord.Embed:
        name, inferred, notes = self.profile
        embed = discord.Embed(title=escape_text(name), colour=EMBED_COLOUR)
        if inferred:
            embed.add_field(name="From the transcripts", value=escape_text(inferred, 1000))
        embed.add_field(name="Your notes", value=escape_text(notes, 1000) or "None", inline=False)
        return embed.set_footer(text=f"{self.show} · notes outrank the transcripts")

    @discord.ui.button(label="Edit the notes", style=discord.ButtonStyle.primary)
    async def open_modal(self, interaction: Interaction, _: discord.ui.Button[Self]) -> None:
        await interaction.response.send_modal(NotesModal(self))


@app_commands.command(name="notes", description="See a character's profile and edit your notes")
@app_commands.describe(character="Whose profile", show="Which show")
@app_commands.autocomplete(character=_autocomplete_speaker, show=autocomplete_any_show)
async def send_profile(interaction: Interaction, character: Name, show: str | None = None) -> None:
    """Send the profile of `character`."""
    show = resolve_any_show(interaction, show)
    profile = await run_show_operation(interaction, show, editing.edit_notes, character, None)
    view = ProfileView(interaction, show, profile)
    await interaction.edit_original_response(embed=view.build_embed(), view=view)


@app_commands.command(name="picture", description="Give a character a picture")
@app_commands.describe(
    character="Whose picture",
    image="A PNG, JPEG, WebP or GIF. It is cropped to a square",
    remove="Delete their picture instead",
    show="Which show",
)
@app_commands.autocomplete(character=_autocomplete_speaker, show=autocomplete_any_show)
async def set_picture(
    interaction: Interaction,
    character: Name,
    image: discord.Attachment | None = None,
    remove: bool = False,
    show: str | None = None,
) -> None:
    """Store `image` as the picture of `character` and upload it, or clear it if `remove`."""
    show = resolve_any_show(interaction, show)
    if (image is not None) == remove:
        raise PublicError("Either attach an `image`, or set `remove`.")
    check_picture_size(image.size if image else 0)
    await interaction.response.defer(ephemeral=True)
    content = await image.read() if image else None
    name, uri = await run_show_operation(interaction, show, editing.set_picture, character, content)
    outcome = "has this picture from now on" if uri else "has no picture now"
    embed = discord.Embed(
        description=f"**{escape_text(name)}** of {escape_text(show)} {outcome}.",
        colour=EMBED_COLOUR,
    )
    if uri:
        embed.set_thumbnail(url=await interaction.client.avatars.upload_picture(uri))
    await interaction.edit_original_response(embed=embed)
    await delete_unused_pictures(interaction)


COMMANDS: tuple[app_commands.Command[Any, ..., None], ...] = (
    edit_cast,
    merge_speaker,
    separate_speaker,
    send_profile,
    set_picture,
)

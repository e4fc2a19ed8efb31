"""/manage add, status, stop and remove: whole shows, and the job that imports or trains one."""

import asyncio
import re
from typing import Any, Self
from urllib.parse import urlsplit

import discord
from discord import app_commands
from discord.app_commands import Choice, Range

from bot.client import Interaction
from bot.cogs.admin.common import (
    autocomplete_any_show,
    delete_unused_pictures,
    escape_text,
    resolve_any_show,
)
from bot.cogs.admin.training import get_training_cog
from bot.ui.autocomplete import filter_choices
from bot.ui.views import AuthorOnlyView
from bot.worker.jobs import AddRequest
from ml.errors import PublicError
from ml.plan import Plan
from ml.shows.catalogue import load_catalogue
from ml.shows.library import normalize_show_name
from ml.transcripts.sources import check_transcript_url, is_url

_MAX_MINUTES = 600


def parse_sources(text: str) -> list[str]:
    """Return the URLs in `text`, or the name of the catalogue's play that it gives.

    Raise PublicError for anything else, such as a path on the host or a Discord attachment.
    """
    if (play := normalize_show_name(text)) in load_catalogue():
        return [play]
    parts = re.split(r"[\s,]+(?=<?https?://)", text.strip(), flags=re.IGNORECASE)
    urls = [part.strip("<> ") for part in parts]
    for url in urls:
        try:
            host = is_url(url) and urlsplit(url).hostname
        except ValueError:
            host = None
        if not host:
            raise PublicError(
                "Give the web address of a transcript, starting with `https://`, or one of: "
                f"{', '.join(load_catalogue())}."
            )
        check_transcript_url(url)
    return urls


async def _autocomplete_play(interaction: Interaction, query: str) -> list[Choice[str]]:
    return filter_choices(query, ((play.title, name) for name, play in load_catalogue().items()))


@app_commands.command(name="add", description="Add a show from a web address or the catalogue")
@app_commands.describe(
    source="Addresses of transcripts or of a zip of them, or a play from the list",
    name="What to call the show, such as the-office",
    minutes="How long to train it. It can be played long before that",
    append="Add these transcripts to a show that exists",
    speaker_column="A table's column, if I pick the wrong one",
    text_column="A table's column, if I pick the wrong one",
    episode_column="A table's column, if I pick the wrong one",
)
@app_commands.autocomplete(source=_autocomplete_play)
async def add_show(
    interaction: Interaction,
    source: Range[str, 1, 6000],
    name: Range[str, 1, 100] | None = None,
    minutes: Range[int, 0, _MAX_MINUTES] = int(Plan.minutes),
    append: bool = False,
    speaker_column: Range[str, 1, 100] | None = None,
    text_column: Range[str, 1, 100] | None = None,
    episode_column: Range[str, 1, 100] | None = None,
) -> None:
    """Start importing `source` into the show `name`, and then training it for `minutes`."""
    bot, sources = interaction.client, parse_sources(source)
    if not name and is_url(sources[0]):
        raise PublicError("What is the show called? Give it a `name` as well.")
    show = bot.library.get_directory(name or sources[0]).name
    if append:
        resolve_any_show(interaction, show)
    elif show in bot.library.list_names():
        raise PublicError(f"{show} exists already. Choose another `name`, or set `append`.")
    request = AddRequest(show, sources, minutes, speaker_column, text_column, episode_column)
    await get_training_cog(bot).start_request(interaction, f"Adding {show}", request)


@app_commands.command(name="status", description="Watch the import or training that is running")
async def send_status(interaction: Interaction) -> None:
    """Send the progress of the running job, or the outcome of the last one."""
    cog = get_training_cog(interaction.client)
    if cog.progress is None:
        raise PublicError("I have imported and trained nothing since I started.")
    await cog.send_progress(interaction)


@app_commands.command(name="stop", description="Stop the import or training that is running")
async def stop_job(interaction: Interaction) -> None:
    """Kill the running job, and send what it had finished."""
    cog = get_training_cog(interaction.client)
    if not cog.is_job_running:
        raise PublicError("I am not importing or training anything.")
    await cog.stop_job()
    await cog.send_progress(interaction)


class RemoveShowView(AuthorOnlyView):
    """Asks before `show` is deleted."""

    def __init__(self, interaction: Interaction, show: str) -> None:
        super().__init__(interaction)
        self._show = show

    @discord.ui.button(label="Delete it", style=discord.ButtonStyle.danger)
    async def remove_show(self, interaction: Interaction, _: discord.ui.Button[Self]) -> None:
        bot = interaction.client
        if get_training_cog(bot).is_job_running:
            raise PublicError("I cannot delete a show while I train. See `/manage stop`.")
        await interaction.response.defer()
        await asyncio.to_thread(bot.library.remove_show, self._show)
        self.stop()
        await interaction.edit_original_response(
            content=f"Deleted **{escape_text(self._show)}**.", view=None
        )
        await delete_unused_pictures(interaction)

    @discord.ui.button(label="Keep it")
    async def keep_show(self, interaction: Interaction, _: discord.ui.Button[Self]) -> None:
        self.stop()
        await interaction.response.edit_message(content="Nothing was deleted.", view=None)


@app_commands.command(name="remove", description="Delete a show from every server")
@app_commands.describe(show="Which show")
@app_commands.autocomplete(show=autocomplete_any_show)
async def confirm_removal(interaction: Interaction, show: str) -> None:
    """Ask whether to delete `show`."""
    show = resolve_any_show(interaction, show)
    await interaction.response.send_message(
        f"Delete **{escape_text(show)}**, with its corrections, notes, pictures and models? "
        "That cannot be undone. Scores stay.",
        view=RemoveShowView(interaction, show),
        ephemeral=True,
    )


COMMANDS: tuple[app_commands.Command[Any, ..., None], ...] = (
    add_show,
    send_status,
    stop_job,
    confirm_removal,
)

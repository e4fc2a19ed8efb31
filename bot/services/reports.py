"""Storing a member's report of a line, and resolving it."""

import asyncio
import sqlite3
import time
from contextlib import suppress

from bot.storage.reports import ReportedLine
from bot.storage.store import Store
from ml.common.database import transaction
from ml.errors import UserError
from ml.shows.library import Library


async def save_report(
    store: Store,
    library: Library,
    guild_id: int | None,
    user_id: int,
    show: str,
    line: ReportedLine,
    reason: str,
) -> None:
    """Store a report of `line`, with the transcript's text if a post showed it altered.

    Options, context and hints have no key, so they are hidden by that text.
    """
    line = await asyncio.to_thread(_restore_text, library, show, line)
    await store.write(
        lambda store: store.reports.add_report(guild_id, user_id, show, line, reason, time.time())
    )


def resolve_report(store: Store, show: str, line: ReportedLine, *, is_excluded: bool) -> None:
    """Delete the reports of `line`. If `is_excluded`, stored puzzles keep it hidden."""
    with transaction(store.db):
        store.reports.delete_line_reports(show, line.key)
        if is_excluded:
            store.puzzles.hide_line(show, line.key, line.text)


def _restore_text(library: Library, name: str, line: ReportedLine) -> ReportedLine:
    """Return `line` with its text in the show `name`, or unchanged if that cannot be read."""
    if not line.is_generated:
        with suppress(UserError, OSError, sqlite3.DatabaseError), library.open(name) as show:
            if source := line.find_line(show.list_episode_lines(line.episode)):
                return line._replace(text=source.text)
    return line

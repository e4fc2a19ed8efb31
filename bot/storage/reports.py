"""Members' reports of transcript lines and generated lines, pending the operator's review."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from sqlite_utils import Database

from ml.common.database import transaction
from ml.errors import PublicError
from ml.lines import Line

MAX_PENDING_REPORTS_PER_USER = 100


class ReportedLine(NamedTuple):
    """A line as the member saw it. `key` is its `Line.key`, also if it was generated."""

    key: int
    episode: str
    speaker: str | None
    text: str

    @property
    def is_generated(self) -> bool:
        """Whether the bot wrote the line, which then has no episode."""
        return not self.episode

    def find_line(self, lines: Iterable[Line]) -> Line | None:
        """Find this line in `lines` by key, or by a unique text if its episode was renamed."""
        candidates = [line for line in lines if line.text == self.text or line.key == self.key]
        if by_key := [line for line in candidates if line.key == self.key]:
            return by_key[-1]
        return candidates[0] if len(candidates) == 1 and not self.is_generated else None


class LineReport(NamedTuple):
    """A reported line, with the distinct reasons given and the number of reports."""

    line: ReportedLine
    reasons: list[str]
    report_count: int


class ReportRepository:
    """The pending reports: at most one for each line, guild and user."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add_report(
        self,
        guild_id: int | None,
        user_id: int,
        show: str,
        line: ReportedLine,
        reason: str,
        now: float,
    ) -> None:
        """Store a user's report of `line`, replacing their earlier one in that guild.

        `guild_id` is None in a direct message. Raise PublicError if the user would have more than
        `MAX_PENDING_REPORTS_PER_USER` reports.
        """
        row = line._asdict() | {
            "guild_id": guild_id,
            "user_id": user_id,
            "show": show,
            "reason": reason,
            "reported_at": now,
        }
        with transaction(self._db):
            self._db.execute(  # The primary key alone would treat NULL guilds as distinct.
                "DELETE FROM reports WHERE show = :show AND key = :key"
                " AND guild_id IS :guild_id AND user_id = :user_id",
                row,
            )
            table = self._db.table("reports")
            if table.count_where("user_id = ?", [user_id]) >= MAX_PENDING_REPORTS_PER_USER:
                raise PublicError(
                    f"You have {MAX_PENDING_REPORTS_PER_USER} reports waiting, the most that I "
                    "keep. Please tell whoever runs me."
                )
            table.insert(row)

    def list_pending(self, show: str) -> list[LineReport]:
        """Return the reported lines of `show`, the most reported first."""
        rows = self._db.execute(
            "SELECT key, episode, speaker, text, reason FROM reports WHERE show = ? ORDER BY key",
            [show],
        )
        groups = (list(group) for _, group in groupby(rows, lambda row: row[0]))
        reports = [
            LineReport(ReportedLine(*group[0][:4]), sorted({row[4] for row in group}), len(group))
            for group in groups
        ]
        return sorted(reports, key=lambda report: -report.report_count)

    def get_texts_by_key(
        self, guild_id: int | None, show: str, user_id: int | None = None
    ) -> dict[int, str]:
        """Return the reported lines of `show` by key: a guild's, or in DMs those of `user_id`."""
        rows = self._db.execute(
            "SELECT key, text FROM reports"
            " WHERE show = ? AND guild_id IS ? AND (guild_id NOTNULL OR user_id = ?)",
            [show, guild_id, user_id],
        )
        return dict(rows.fetchall())

    def delete_line_reports(self, show: str, key: int) -> None:
        """Delete every report of the line with `key`."""
        self._db.execute("DELETE FROM reports WHERE show = ? AND key = ?", [show, key])

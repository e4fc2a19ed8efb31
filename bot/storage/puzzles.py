"""The daily puzzles, the players' guesses and totals, and the posts of scheduled puzzles."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

from sqlite_utils import Database
lazy from pydantic import TypeAdapter

from bot.quiz.puzzle import (
    MAX_GUESSES,
    Board,
    Guess,
    Mark,
    Puzzle,
    PuzzleContent,
    PuzzleRecord,
    PuzzleStatus,
)
from bot.quiz.questions import TokenizedText, tokenize_texts
from bot.storage.schedules import Schedule
from bot.storage.terminal_players import TERMINAL_GUILD_ID

GUESS_RETENTION_DAYS = 7
"""How long a puzzle's content and guesses are kept after it closes."""
KEY_RETENTION_DAYS = 730
"""How long the key of its line is kept, to avoid repeats."""

DAY_SECONDS = 24 * 60 * 60
_DUE_CONDITION = "status = 'open' AND closes_at <= ?"
_MAX_TOP_SOLVERS = 10


class Solver(NamedTuple):
    """A player who solved a puzzle, with their current streak."""

    user_id: int
    guess_count: int
    streak: int


class PuzzleResults(NamedTuple):
    """A guild's results. `top_solvers` is ordered by guess count, then by streak."""

    player_count: int
    solved_counts: list[int]
    top_solvers: list[Solver]


class PuzzlePost(NamedTuple):
    """A schedule's message. It is due to be sent or, once it has `message_id`, to be edited."""

    id: int
    guild_id: int
    channel_id: int
    schedule_id: int
    puzzle_id: int | None
    message_id: int | None


class PuzzleRepository:
    """The puzzles of every guild. `PuzzleService` calls most writes, inside its transactions."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def get_puzzle(self, guild_id: int, puzzle_id: int | None) -> Puzzle | None:
        """Return a guild's puzzle with `puzzle_id`, unless its content has expired."""
        return next(
            iter(self._select_puzzles("guild_id = ? AND id = ?", guild_id, puzzle_id)), None
        )

    def get_show(self, guild_id: int, puzzle_id: int) -> str | None:
        """Return the show of a guild's puzzle, even if its content has expired."""
        query = "SELECT show FROM puzzles WHERE guild_id = ? AND id = ?"
        row = self._db.execute(query, [guild_id, puzzle_id]).fetchone()
        return row[0] if row else None

    def get_current_puzzle(self, guild_id: int, show: str, now: float) -> Puzzle | None:
        """Return the puzzle whose day includes `now`, whatever its status."""
        condition = "guild_id = ? AND show = ? AND closes_at > ? ORDER BY number DESC"
        return next(iter(self._select_puzzles(condition, guild_id, show, now)), None)

    def list_recent_puzzles(self, guild_id: int, show: str) -> list[Puzzle]:
        """Return the puzzles whose content has not expired."""
        return self._select_puzzles("guild_id = ? AND show = ?", guild_id, show)

    def get_previous_puzzle(self, puzzle: Puzzle) -> Puzzle | None:
        """Return the puzzle with the number before that of `puzzle`, if it is still stored."""
        condition = "guild_id = ? AND show = ? AND number = ?"
        puzzles = self._select_puzzles(condition, puzzle.guild_id, puzzle.show, puzzle.number - 1)
        return next(iter(puzzles), None)

    def get_last_number_and_closing_time(
        self, guild_id: int, show: str
    ) -> tuple[int, float] | None:
        query = "SELECT number, closes_at FROM puzzles WHERE guild_id = ? AND show = ?"
        return self._db.execute(
            f"{query} ORDER BY number DESC LIMIT 1", [guild_id, show]
        ).fetchone()

    def list_used_keys(self, guild_id: int, show: str) -> list[int]:
        """Return the distinct keys of the lines of past puzzles, the most recently used first."""
        rows = self._db.execute(
            "SELECT key FROM puzzles WHERE guild_id = ? AND show = ?"
            " GROUP BY key ORDER BY max(number) DESC",
            [guild_id, show],
        )
        return [key for (key,) in rows]

    def list_due_puzzles(self, now: float) -> list[Puzzle]:
        """Return the open puzzles whose closing time has passed."""
        return self._select_puzzles(_DUE_CONDITION, now)

    def has_due_puzzles(self, now: float) -> bool:
        """Return whether `list_due_puzzles` would find any, without parsing their content."""
        query = f"SELECT 1 FROM puzzles WHERE content IS NOT NULL AND {_DUE_CONDITION}"
        return self._db.execute(query, [now]).fetchone() is not None

    def insert_puzzle(self, puzzle: Puzzle) -> Puzzle:
        """Store `puzzle`, and return it with its new id."""
        row = vars(puzzle) | {
            "id": None,
            "key": puzzle.content.question.key,
            "content": _serialize_content(puzzle.content),
        }
        statement = f"INSERT INTO puzzles ({', '.join(row)}) VALUES (:{', :'.join(row)})"
        return replace(puzzle, id=self._db.execute(statement, row).lastrowid or 0)

    def update_puzzle(self, puzzle: Puzzle) -> Puzzle:
        """Store the status and closing time of `puzzle`, and return it."""
        self._db.execute(
            "UPDATE puzzles SET status = ?, closes_at = ?, is_scheduled = ? WHERE id = ?",
            [puzzle.status, puzzle.closes_at, puzzle.is_scheduled, puzzle.id],
        )
        return puzzle

    def mark_reported(self, puzzle: Puzzle) -> None:
        """Set `was_reported` in the stored content of `puzzle`."""
        value = "json_set(content, '$.was_reported', json('true'))"
        self._db.execute(f"UPDATE puzzles SET content = {value} WHERE id = ?", [puzzle.id])

    def hide_line(self, show: str, key: int, text: str) -> None:
        """Remove a line from the hints of every puzzle of `show`, and mark its own as reported."""
        for puzzle in self._select_puzzles("show = ?", show):
            if text in puzzle.content.hint_texts:
                content_json = _serialize_content(puzzle.content.remove_hint_texts([text]))
                self._db.table("puzzles").update(puzzle.id, {"content": content_json})
            if key == puzzle.content.question.key:
                self.mark_reported(puzzle)

    def delete_expired_rows(self, now: float) -> None:
        """Delete what is past `GUESS_RETENTION_DAYS` and `KEY_RETENTION_DAYS`. Totals stay."""
        expired = "SELECT id FROM puzzles WHERE content IS NOT NULL AND closes_at < ?"
        cutoff = now - GUESS_RETENTION_DAYS * DAY_SECONDS
        for table in ("puzzle_plays", "puzzle_posts"):
            self._db.execute(f"DELETE FROM {table} WHERE puzzle_id IN ({expired})", [cutoff])
        self._db.execute(f"UPDATE puzzles SET content = NULL WHERE id IN ({expired})", [cutoff])
        self._db.execute(  # The last puzzle stays, because the next one's number follows from it.
            "DELETE FROM puzzles WHERE closes_at < ?"
            " AND id NOT IN (SELECT max(id) FROM puzzles GROUP BY guild_id, show)",
            [now - KEY_RETENTION_DAYS * DAY_SECONDS],
        )

    def get_board(self, puzzle: Puzzle, user_id: int) -> Board:
        """Return a user's board, which is empty if they have not guessed."""
        query = "SELECT guesses FROM puzzle_plays WHERE puzzle_id = ? AND user_id = ?"
        row = self._db.execute(query, [puzzle.id, user_id]).fetchone()
        guesses = (
            Guess(fields["speaker"], fields["episode"], Mark(fields["words_mark"]))
            for fields in (json.loads(row[0]) if row else [])
        )
        return Board(puzzle.content, tuple(guesses))

    def save_board(self, puzzle: Puzzle, user_id: int, board: Board, now: float) -> None:
        guesses = json.dumps([vars(guess) for guess in board.guesses], ensure_ascii=False)
        self._db.execute(
            "REPLACE INTO puzzle_plays (puzzle_id, user_id, guesses, is_solved, guessed_at)"
            " VALUES (?, ?, ?, ?, ?)",
            [puzzle.id, user_id, guesses, board.is_solved, now],
        )

    def get_record(self, puzzle: Puzzle, user_id: int) -> PuzzleRecord:
        """Return a user's totals for the guild and show of `puzzle`."""
        return self.list_records(puzzle.guild_id, user_id).get(puzzle.show, PuzzleRecord())

    def list_records(self, guild_id: int, user_id: int) -> dict[str, PuzzleRecord]:
        """Return a user's totals by show. A streak is 0 if a closed puzzle has interrupted it."""
        rows = self._db.execute(
            "SELECT show, (SELECT number + (status = 'closed') FROM puzzles"
            "  WHERE guild_id = records.guild_id AND show = records.show ORDER BY number DESC),"
            f" {', '.join(PuzzleRecord._fields)} FROM puzzle_records AS records"
            " WHERE guild_id = ? AND user_id = ?",
            [guild_id, user_id],
        )
        return {
            show: PuzzleRecord(play_count, tuple(json.loads(counts)), *streaks).expire_streak(
                number or 0
            )
            for show, number, play_count, counts, *streaks in rows
        }

    def save_record(self, puzzle: Puzzle, user_id: int, record: PuzzleRecord) -> None:
        play_count, solved_counts, *streaks = record
        self._db.execute(
            f"REPLACE INTO puzzle_records (guild_id, show, user_id, {', '.join(record._fields)})"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            [
                puzzle.guild_id,
                puzzle.show,
                user_id,
                play_count,
                json.dumps(solved_counts),
                *streaks,
            ],
        )

    def carry_streaks_over(self, puzzle: Puzzle) -> None:
        """Let the streaks that reach the puzzle before `puzzle` continue with the one after it."""
        self._db.execute(
            "UPDATE puzzle_records SET last_solved_number = last_solved_number + 1"
            " WHERE guild_id = ? AND show = ? AND last_solved_number = ?",
            [puzzle.guild_id, puzzle.show, puzzle.number - 1],
        )

    def get_results(self, puzzle: Puzzle) -> PuzzleResults:
        """Count the players of `puzzle`, and list its best solvers."""
        counts = dict(
            self._db.execute(
                "SELECT iif(is_solved, json_array_length(guesses), 0), count(*)"
                " FROM puzzle_plays WHERE puzzle_id = ? GROUP BY 1",
                [puzzle.id],
            ).fetchall()
        )
        solvers = self._db.execute(
            "SELECT user_id, json_array_length(guesses), streak"
            " FROM puzzle_plays JOIN puzzle_records USING (user_id)"
            " WHERE puzzle_id = ? AND is_solved AND guild_id = ? AND show = ?"
            " ORDER BY 2, streak DESC, guessed_at LIMIT ?",
            [puzzle.id, puzzle.guild_id, puzzle.show, _MAX_TOP_SOLVERS],
        )
        solved_counts = [counts.get(count, 0) for count in range(1, MAX_GUESSES + 1)]
        return PuzzleResults(sum(counts.values()), solved_counts, [*map(Solver._make, solvers)])

    def add_post(self, schedule: Schedule, now: float) -> None:
        """Queue the post of a run of `schedule`, in place of an earlier one that was never sent."""
        statement = "DELETE FROM puzzle_posts WHERE schedule_id = ? AND message_id IS NULL"
        self._db.execute(statement, [schedule.id])
        self._db.execute(
            "INSERT INTO puzzle_posts (guild_id, channel_id, schedule_id, due_at)"
            " VALUES (?, ?, ?, ?)",
            [schedule.guild_id, schedule.channel_id, schedule.id, now],
        )

    def list_due_posts(self, now: float, limit: int) -> list[PuzzlePost]:
        """Return up to `limit` due posts, the most overdue first."""
        return self._select_posts("due_at <= ? ORDER BY due_at, id LIMIT ?", now, limit)

    def list_sent_posts(self, puzzle: Puzzle) -> list[PuzzlePost]:
        return self._select_posts("puzzle_id = ? AND message_id IS NOT NULL", puzzle.id)

    def mark_post_sent(self, post: PuzzlePost, puzzle: Puzzle, message_id: int) -> None:
        """Record the message of `post`. It is due again when `puzzle` closes."""
        statement = "UPDATE puzzle_posts SET puzzle_id = ?, message_id = ?, due_at = ? WHERE id = ?"
        self._db.execute(statement, [puzzle.id, message_id, puzzle.closes_at, post.id])

    def set_post_due_time(self, post: PuzzlePost, due_at: float) -> None:
        self._db.execute("UPDATE puzzle_posts SET due_at = ? WHERE id = ?", [due_at, post.id])

    def delete_post(self, post: PuzzlePost) -> None:
        self._db.execute("DELETE FROM puzzle_posts WHERE id = ?", [post.id])

    def _select_posts(self, condition: str, *parameters: Any) -> list[PuzzlePost]:
        query = f"SELECT {', '.join(PuzzlePost._fields)} FROM puzzle_posts WHERE {condition}"
        return list(map(PuzzlePost._make, self._db.execute(query, parameters)))

    def _select_puzzles(self, condition: str, *parameters: Any) -> list[Puzzle]:
        rows = self._db.query(
            "SELECT id, guild_id, show, number, closes_at, status, is_scheduled, content"
            f" FROM puzzles WHERE content IS NOT NULL AND {condition}",
            parameters,
        )
        return [_parse_puzzle(**row) for row in rows]


def _serialize_content(content: PuzzleContent) -> str:
    return _get_content_adapter().dump_json(content, by_alias=True).decode()


def list_withheld_lines(db: Database, guild_ids: Iterable[int]) -> list[TokenizedText]:
    """Return the lines whose lookup would solve an open Discord puzzle of one of `guild_ids`."""
    query = "SELECT content FROM puzzles WHERE guild_id = ? AND status = 'open' AND content NOTNULL"
    return [
        line
        for guild_id in {*guild_ids} - {TERMINAL_GUILD_ID}
        for (content_json,) in db.execute(query, [guild_id])
        for line in _parse_withheld_lines(content_json)
    ]


@lru_cache(maxsize=256)
def _parse_withheld_lines(content_json: str) -> list[TokenizedText]:
    return list(tokenize_texts(_get_content_adapter().validate_json(content_json).withheld_texts))


def _parse_puzzle(content: str, status: str, is_scheduled: int, **columns: Any) -> Puzzle:
    return Puzzle(
        content=_get_content_adapter().validate_json(content),
        status=PuzzleStatus(status),
        is_scheduled=bool(is_scheduled),
        **columns,
    )


@cache
def _get_content_adapter() -> TypeAdapter[PuzzleContent]:
    return TypeAdapter(PuzzleContent)

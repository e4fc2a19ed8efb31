"""Stored puzzles: the guild's day, numbers, repeats, retention and the migration of streaks."""

from datetime import datetime
from random import Random
from zoneinfo import ZoneInfo

import pytest
from sqlite_utils import Database

from bot.quiz.bank import BANK_FILE, QuestionBank
from bot.quiz.questions import Mode
from bot.quiz.rules import GameConfig
from bot.services.puzzle_selection import ShowOutline
from bot.services.puzzles import GuessRequest, PuzzleService
from bot.services.question_selection import select_and_record_questions
from bot.services.reports import resolve_report
from bot.storage.guilds import GuildSettings
from bot.storage.leaderboard import LeaderboardQuery
from bot.storage.puzzles import DAY_SECONDS, GUESS_RETENTION_DAYS, KEY_RETENTION_DAYS
from bot.storage.reports import ReportedLine
from bot.storage.schedules import Schedule
from bot.storage.schema import migrations
from bot.storage.store import Store
from ml.errors import PublicError
from ml.lines import EpisodePosition, LineFilter

GUILD_ID, USER_ID = 100, 7
MONDAY = 1_799_064_000.0  # 2027-01-04 12:00 UTC


class PuzzleDriver:
    """Drives PuzzleService on the demo show with a manual clock, `now`."""

    def __init__(self, store, show, bank):
        self.store, self.show, self.bank, self.service = store, show, bank, PuzzleService(store)
        self.now, self.rng = MONDAY, Random(0)

    def open_puzzle(self, after_days=0):
        self.now += after_days * DAY_SECONDS
        self.service.close_due_puzzles(self.now)
        line_filter = self.store.guilds.get_settings(GUILD_ID).get_spoiler_filter("demo")
        outline = ShowOutline.read(self.show, line_filter)
        return self.service.get_or_create_puzzle(GUILD_ID, outline, self.bank, self.rng, self.now)

    def submit_guess(self, puzzle, words=None, guess_count=0):
        """Submit the right speaker and episode with `words`, by default the right ones."""
        content, question = puzzle.content, puzzle.content.question
        indexes = content.speakers.index(question.speaker), content.episodes.index(content.episode)
        request = GuessRequest(guess_count, *indexes, words or question.answer)
        self.service.submit_guess(puzzle, USER_ID, request, self.now)
        return self.store.puzzles.get_board(puzzle, USER_ID)

    def add_schedule(self, timing, timezone="UTC", daily=True):
        fields = {"guild_id": GUILD_ID, "channel_id": 1, "show": "demo", "next_at": 0}
        schedule = Schedule(**fields, daily=daily, timing=timing, timezone=timezone)
        self.store.schedules.add_schedule(schedule)

    def get_streak(self):
        return self.store.puzzles.list_records(GUILD_ID, USER_ID)["demo"].streak


@pytest.fixture
def driver(demo_library, tmp_path):
    with (
        Store(tmp_path / "bot.db") as store,
        demo_library.open("demo") as show,
        QuestionBank(show.directory / BANK_FILE) as bank,
    ):
        yield PuzzleDriver(store, show, bank)


def test_unscheduled_puzzle_changes_at_the_guilds_midnight_and_a_skipped_day_ends_a_streak(driver):
    driver.add_schedule("fridays at 20:00", "Asia/Tokyo", daily=False)
    first = driver.open_puzzle()
    assert first.closes_at == datetime(2027, 1, 5, tzinfo=ZoneInfo("Asia/Tokyo")).timestamp()
    assert driver.open_puzzle(after_days=0.1) == first
    driver.submit_guess(first)
    driver.submit_guess(driver.open_puzzle(after_days=1))
    assert driver.get_streak() == 2
    assert driver.open_puzzle(after_days=2).number == 4
    assert driver.get_streak() == 0


def test_weekday_schedule_keeps_fridays_puzzle_and_streak_over_the_weekend(driver):
    driver.add_schedule("weekdays at 9:00")
    friday = driver.open_puzzle(after_days=4)
    assert driver.open_puzzle(after_days=2) == friday
    driver.submit_guess(friday)
    driver.submit_guess(driver.open_puzzle(after_days=3))
    assert driver.get_streak() == 2


def test_repeated_late_and_extra_guesses_are_ignored(driver):
    puzzle = driver.open_puzzle()
    driver.submit_guess(puzzle, "wrong")
    assert not driver.submit_guess(puzzle, guess_count=0).is_solved
    assert driver.submit_guess(puzzle, guess_count=1).is_solved
    assert len(driver.submit_guess(puzzle, guess_count=2).guesses) == 2
    (entry,) = driver.store.leaderboard.list_entries(LeaderboardQuery(GUILD_ID), driver.now)
    assert (entry.points, entry.answered, entry.correct) == (230, 1, 1)

    puzzle = driver.open_puzzle(after_days=1)
    driver.now = puzzle.closes_at
    assert not driver.submit_guess(puzzle).guesses


def test_withdrawn_puzzle_is_hidden_and_interrupts_no_streak(driver):
    driver.submit_guess(driver.open_puzzle())
    driver.service.withdraw_puzzle(driver.open_puzzle(after_days=1), driver.now)
    assert driver.service.apply_guild_filters(driver.open_puzzle()) is None
    driver.submit_guess(driver.open_puzzle(after_days=1))
    assert driver.get_streak() == 2


def test_spoiler_limit_hides_the_open_puzzle_and_bounds_the_next(driver):
    puzzle, third = driver.open_puzzle(), driver.show.list_episodes()[2]
    limit = EpisodePosition(third.season, third.number)
    driver.store.guilds.save_settings(GUILD_ID, GuildSettings(last_episodes={"demo": limit}))
    assert driver.service.apply_guild_filters(puzzle) is None
    assert driver.open_puzzle(after_days=1).content.episodes == driver.show.list_episodes()[:3]


def test_puzzle_that_the_settings_hide_interrupts_no_streak(driver):
    driver.submit_guess(driver.open_puzzle())
    hidden = driver.open_puzzle(after_days=1)
    driver.store.guilds.save_settings(GUILD_ID, GuildSettings(shows=("other",)))
    driver.service.close_due_puzzles(hidden.closes_at)
    driver.store.guilds.save_settings(GUILD_ID, GuildSettings())
    driver.submit_guess(driver.open_puzzle(after_days=1))
    assert driver.get_streak() == 2


def test_puzzle_is_withheld_in_its_guild_and_from_its_players_until_it_closes(driver):
    puzzle = driver.open_puzzle()

    def is_withheld(guild_id, user_id):
        text = puzzle.content.question.text
        return driver.store.games.matches_withheld_line(guild_id, user_id, text)

    driver.submit_guess(puzzle, "wrong")
    assert is_withheld(GUILD_ID, USER_ID + 1)
    assert is_withheld(None, USER_ID)
    assert not is_withheld(GUILD_ID + 1, USER_ID + 1)
    driver.service.close_due_puzzles(puzzle.closes_at)
    assert not is_withheld(GUILD_ID, USER_ID)


def test_quiz_asks_the_line_of_a_puzzle_only_after_it_closes(driver):
    puzzle = driver.open_puzzle()
    question = puzzle.content.question
    config = GameConfig(
        guild_id=GUILD_ID,
        channel_id=1,
        show="demo",
        mode=Mode.FINISH,
        rounds=50,
        round_seconds=20,
        line_filter=LineFilter(episode=question.episode),
    )

    def draw_keys():
        questions = select_and_record_questions(driver.store, config, driver.bank, driver.rng)
        return {each.key for each in questions}

    assert question.key not in draw_keys() | draw_keys()
    driver.service.close_due_puzzles(puzzle.closes_at)
    assert question.key in draw_keys() | draw_keys()


def test_quiz_reveals_no_line_that_solves_an_open_puzzle(driver):
    for _ in range(3):
        content = driver.open_puzzle(after_days=1).content
        config = GameConfig(
            guild_id=GUILD_ID,
            channel_id=1,
            show="demo",
            rounds=50,
            round_seconds=20,
            line_filter=LineFilter(episode=content.question.episode),
        )
        questions = select_and_record_questions(driver.store, config, driver.bank, driver.rng)
        texts = {each.text for q in questions for each in (q, *q.before, *q.after)}
        assert texts.isdisjoint([*content.withheld_texts, "…"])


@pytest.mark.parametrize("is_excluded", [False, True])
def test_reported_hint_returns_only_if_the_operator_keeps_it(driver, is_excluded):
    puzzle = driver.open_puzzle()
    line = ReportedLine(1, puzzle.content.question.episode, None, puzzle.content.hint_texts[0])
    driver.store.reports.add_report(GUILD_ID, USER_ID, "demo", line, "Unsuitable", driver.now)
    resolve_report(driver.store, "demo", line, is_excluded=is_excluded)
    content = driver.service.apply_guild_filters(driver.open_puzzle()).content
    assert (line.text not in content.hint_texts, content.was_reported) == (is_excluded, False)


def test_excluded_line_of_a_puzzle_stays_marked_as_reported(driver):
    question = driver.open_puzzle().content.question
    line = ReportedLine(question.key, question.episode, question.speaker, question.text)
    resolve_report(driver.store, "demo", line, is_excluded=True)
    assert driver.open_puzzle().content.was_reported


def test_lines_do_not_repeat_and_old_rows_are_deleted_but_totals_kept(driver):
    puzzles, db = [], driver.store.db
    for _ in range(20):
        puzzles.append(driver.open_puzzle(after_days=1))
        driver.submit_guess(puzzles[-1])
        driver.store.puzzles.delete_expired_rows(driver.now)
        db.execute("DELETE FROM asked")  # As when quizzes exhaust the pool.
    assert len({puzzle.content.question.key for puzzle in puzzles}) == 20
    assert db["puzzle_plays"].count == GUESS_RETENTION_DAYS + 1
    assert driver.get_streak() == 20
    with pytest.raises(PublicError, match="today's"):
        driver.service.get_puzzle(GUILD_ID, puzzles[0].id)
    assert driver.store.puzzles.get_show(GUILD_ID, puzzles[0].id) == "demo"
    driver.store.puzzles.delete_expired_rows(driver.now + (KEY_RETENTION_DAYS + 1) * DAY_SECONDS)
    assert (db["puzzles"].count, db["puzzle_plays"].count) == (1, 0)


def test_guesses_are_exported_and_deleted_and_typed_words_are_not_stored(driver, tmp_path):
    driver.submit_guess(driver.open_puzzle(), "my private remark")
    assert not any(b"private remark" in path.read_bytes() for path in tmp_path.glob("bot.db*"))
    export = driver.store.privacy.export_user(USER_ID)
    assert len(export["puzzle_plays"]) == len(export["puzzle_records"]) == 1
    driver.store.privacy.delete_user(USER_ID)
    assert not any(driver.store.privacy.export_user(USER_ID).values())


def test_migration_continues_daily_quote_streaks(tmp_path):
    game = {"guild_id": GUILD_ID, "channel_id": 1, "show": "demo", "mode": "who", "level": "easy"}
    game |= dict.fromkeys(["rounds", "round_seconds", "daily", "due_at", "number"], 1)
    game |= {"phase": "over", "attempts": 0, "idle_rounds": 0, "ending": "finished"}
    round_ = dict.fromkeys(["number", "closed", "message_id"], 1)
    round_ |= dict.fromkeys(["mode", "answer", "model_guess", "question"], "")
    answer = {"picked": "", "answered_at": 0, "seconds": 0, "points": 1}
    with Database(tmp_path / "old.db") as db:
        migrations.apply(db, stop_before="add_daily_puzzles")
        for game_id, streak_by_user in enumerate([{1: 4, 2: 9}, {1: 5}], 1):
            db["games"].insert(game | {"id": game_id})
            db["rounds"].insert(round_ | {"id": game_id, "game_id": game_id})
            db["answers"].insert_all(
                answer | {"round_id": game_id, "user_id": user_id, "streak": streak}
                for user_id, streak in streak_by_user.items()
            )
    with Store(tmp_path / "old.db") as store:
        records = [store.puzzles.list_records(GUILD_ID, user_id)["demo"] for user_id in (1, 2)]
    assert [(r.expire_streak(1).streak, r.best_streak) for r in records] == [(5, 5), (0, 9)]

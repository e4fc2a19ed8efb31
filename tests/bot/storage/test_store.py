import asyncio
import threading

import pytest
from sqlite_utils import Database

from bot.storage.schema import migrations
from bot.storage.store import Store
from ml.common.filesystem import DiskFullError

SYNCHRONOUS_FULL = 2


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "bot.db") as store:
        yield store


def add_player(store, name):
    return store.write(lambda store: store.terminal_players.get_or_create_id(name))


def list_players(store):
    return list(store.terminal_players.get_names_by_id().values())


async def write_as_group(store, *writes):
    """Queue all the `writes` while the writer thread is busy, and return their outcomes."""
    is_busy, is_released = threading.Event(), threading.Event()
    blocker = asyncio.create_task(store.write(lambda _: (is_busy.set(), is_released.wait())))
    await asyncio.to_thread(is_busy.wait)
    group = asyncio.gather(*writes, return_exceptions=True)
    await asyncio.sleep(0)
    is_released.set()
    await blocker
    return await group


async def test_both_connections_sync_every_commit(store):
    def get_synchronous(store):
        return store.db.execute("PRAGMA synchronous").fetchone()[0]

    assert get_synchronous(store) == await store.write(get_synchronous) == SYNCHRONOUS_FULL


async def test_write_returns_only_after_commit_and_leaves_event_loop_free(store):
    is_committing, is_released = threading.Event(), threading.Event()

    def block_commit(statement):
        if statement == "COMMIT":
            is_committing.set()
            is_released.wait()

    def add_player_with_slow_commit(store):
        store.terminal_players.get_or_create_id("Ann")
        store.db.conn.set_trace_callback(block_commit)

    write = asyncio.create_task(store.write(add_player_with_slow_commit))
    await asyncio.to_thread(is_committing.wait)
    state_during_commit = write.done(), list_players(store)
    is_released.set()
    await write
    assert state_during_commit == (False, [])
    assert list_players(store) == ["Ann"]


async def test_queued_writes_run_in_order_and_share_one_commit(store):
    statements = []
    await store.write(lambda store: store.db.conn.set_trace_callback(statements.append))
    statements.clear()
    ids = await write_as_group(store, *(add_player(store, f"p{index}") for index in range(50)))
    assert ids == list(range(1, 51))
    assert statements.count("COMMIT") == 2  # One is the write that kept the thread busy.


async def test_failed_write_is_rolled_back_without_its_group(store):
    def add_player_and_fail(store):
        store.terminal_players.get_or_create_id("Bea")
        raise KeyError

    outcomes = await write_as_group(
        store, add_player(store, "Ann"), store.write(add_player_and_fail), add_player(store, "Cal")
    )
    assert list(map(type, outcomes)) == [int, KeyError, int]
    assert list_players(store) == ["Ann", "Cal"]


async def test_full_disk_reports_success_only_for_stored_writes(store):
    await store.write(lambda store: store.db.execute("PRAGMA max_page_count = 1").fetchall())
    names = ["Ann", "B" * 10_000, "Cal"]
    outcomes = await write_as_group(store, *(add_player(store, name) for name in names))
    assert isinstance(outcomes[1], DiskFullError)
    acknowledged = [n for n, outcome in zip(names, outcomes, strict=True) if type(outcome) is int]
    assert list_players(store) == acknowledged
    await add_player(store, "Dot")
    assert list_players(store) == [*acknowledged, "Dot"]


async def test_close_finishes_a_write_whose_caller_was_cancelled(tmp_path):
    with Store(tmp_path / "bot.db") as store:
        write = asyncio.create_task(add_player(store, "Ann"))
        await asyncio.sleep(0)
        write.cancel()
    with Store(tmp_path / "bot.db") as store:
        assert list_players(store) == ["Ann"]


def test_migration_scrubs_paths_and_commands_from_pause_reasons(tmp_path):
    safe_reasons = [None, "An admin paused it.", "s is hidden from this server in `/settings`."]
    unsafe_reasons = ["/home/operator/shows/s/lines.db cannot be read.", "Run `whosaidit train`."]
    columns = {"guild_id": 1, "channel_id": 2, "show": "s", "mode": "who", "level": "easy"}
    columns |= {"daily": 0, "timing": "daily", "timezone": "UTC", "next_at": 0, "unplayed": 0}
    with Database(tmp_path / "bot.db") as db:
        migrations.apply(db, stop_before="scrub_pause_reasons")
        db["schedules"].insert_all(columns | {"paused": r} for r in safe_reasons + unsafe_reasons)

    with Store(tmp_path / "bot.db") as store:
        reasons = [schedule.paused for schedule in store.schedules.list_all()]
    assert reasons == safe_reasons + ["Its show was not ready to play."] * 2
    assert b"operator" not in (tmp_path / "bot.db").read_bytes()


async def test_plain_write_overtakes_queued_throttled_writes(store):
    order = []
    await write_as_group(
        store,
        *(store.write_throttled(lambda _: order.append("deal")) for _ in range(3)),
        store.write(lambda _: order.append("answer")),
    )
    assert order == ["deal", "answer", "deal", "deal"]

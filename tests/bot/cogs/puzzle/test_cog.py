"""The daily puzzle, played through Discord."""

from dataclasses import replace

import pytest

from bot.cogs.puzzle.runner import RETRY_SECONDS
from bot.quiz.puzzle import MAX_GUESSES
from bot.quiz.questions import Mode
from bot.storage.reports import ReportedLine
from bot.storage.schedules import MAX_UNPLAYED
from tests.simulator import get_visible_text
from tests.synthetic_bank import list_keys


def get_puzzle(world):
    return world.bot.store.puzzles.get_current_puzzle(world.guild.id, "demo", world.now)


def get_schedule(world):
    return world.bot.store.schedules.list_all()[0]


async def open_board(world, member):
    return (await member.slash(world.channel, "puzzle")).response


async def submit_guess(world, member, message, words=None, before_submit=None):
    """Guess the right speaker and episode with `words`, by default the right ones."""
    puzzle = get_puzzle(world)
    content, question = puzzle.content, puzzle.content.question
    form = await member.click(message, custom_id=f"puzzle:guess:{puzzle.id}")
    values = {"words": question.answer if words is None else words}
    if not world.bot.store.puzzles.get_board(puzzle, member.id).guesses:
        values["speaker"] = [str(content.speakers.index(question.speaker))]
        values["episode"] = [str(content.episodes.index(content.episode))]
    if before_submit:
        await before_submit()
    return (await member.submit_modal(form, values)).response


async def run_next_daily_post(world):
    await world.env.advance_time(get_schedule(world).next_at - world.now + 1)
    await world.run_job("_run_schedules")
    await world.run_job("_process_puzzle_posts")
    return world.channel.last_message


async def test_puzzle_is_played_in_private_across_a_restart_and_shared_without_spoilers(world):
    board = await open_board(world, world.alice)
    question = get_puzzle(world).content.question
    assert board.ephemeral
    assert "???" in get_visible_text(board)
    board = await submit_guess(world, world.alice, board, "zzz", world.restart_bot)
    assert "🟩🟩⬜" in get_visible_text(board)
    assert "Nice try" in get_visible_text(
        await world.bob.slash(world.channel, "who", line=get_puzzle(world).content.open_text)
    )
    board = await submit_guess(world, world.alice, board)
    assert board.content == "whosaidit #1 · demo · 2/6\n🟩🟩⬜\n🟩🟩🟩"

    shared = await world.alice.click(board, label="Share")
    assert not shared.ephemeral
    assert shared.response.content == f"**alice** · {board.content}"
    results = get_visible_text(await world.bob.click(shared.response, label="Results"))
    assert "1 of 1" in results
    assert question.speaker not in results
    assert "???" in get_visible_text(await world.bob.click(shared.response, label="Play"))


async def test_last_miss_reveals_the_answer(world):
    board = await open_board(world, world.alice)
    for _ in range(MAX_GUESSES):
        board = await submit_guess(world, world.alice, board, "")
    assert "X/6" in board.content
    assert get_puzzle(world).content.question.answer in get_visible_text(board)


async def test_schedule_posts_results_and_streaks_then_pauses_when_nobody_plays(world):
    await world.admin.slash(world.channel, "quiz daily")
    for _ in range(2):
        post = await run_next_daily_post(world)
        board = (await world.alice.click(post, label="Play")).response
        await submit_guess(world, world.alice, board)
    speaker = get_puzzle(world).content.question.speaker
    text = get_visible_text(await run_next_daily_post(world))
    assert all(part in text for part in (f"{speaker}:", "`1/6` alice 🔥2", "Daily puzzle #3"))

    for _ in range(MAX_UNPLAYED):
        last_post = await run_next_daily_post(world)
    assert "Nobody played" in get_schedule(world).paused
    assert "paused" in last_post.content
    assert "#5" in get_visible_text(last_post)
    assert world.bot.store.db["puzzle_posts"].count == 0


@pytest.mark.parametrize(("status", "code"), [(429, 0), (403, 50013)])
async def test_failed_post_is_retried_unless_the_channel_is_unusable(world, status, code):
    await world.admin.slash(world.channel, "quiz daily")
    world.env.inject_error("POST", "/channels/*/messages", status=status, code=code, times=1)
    await run_next_daily_post(world)
    await world.restart_bot()
    await world.env.advance_time(RETRY_SECONDS)
    await world.run_job("_process_puzzle_posts")
    posts = [m for m in world.channel.history() if "puzzle #1" in get_visible_text(m)]
    assert (len(posts), bool(get_schedule(world).paused)) == ((0, True) if code else (1, False))


async def test_member_reports_and_only_a_moderator_withdraws(world):
    await world.admin.slash(world.channel, "quiz daily")
    await run_next_daily_post(world)
    puzzle = get_puzzle(world)
    reasons = (await world.bob.click(await open_board(world, world.bob), label="Report")).response
    assert "withdraw" not in str(reasons.components)
    await world.bob.click(reasons, label="Unsuitable")
    (report,) = world.bot.store.reports.list_pending("demo")
    assert report.line.text == puzzle.content.question.text
    world.bot.store.reports.delete_line_reports("demo", report.line.key)
    post, puzzle = await run_next_daily_post(world), get_puzzle(world)
    (results,) = (text for text in map(get_visible_text, world.channel.history()) if "#1" in text)
    assert results == "Results: Daily puzzle #1 · demo\nNobody played."

    board = await open_board(world, world.admin)
    reasons = (await world.admin.click(board, label="Report")).response
    await world.admin.click(reasons, custom_id=f"puzzle:withdraw:{puzzle.id}")
    await world.run_job("_process_puzzle_posts")
    (edited,) = (message for message in world.channel.history() if message.id == post.id)
    assert get_visible_text(edited) == "This puzzle was withdrawn."
    assert "withdrawn" in get_visible_text(await world.bob.slash(world.channel, "puzzle"))


@pytest.mark.parametrize("interface", ["discord", "terminal"])
async def test_hint_that_the_operator_excludes_is_removed(world, whosaidit, interface):
    await open_board(world, world.bob)
    text = get_puzzle(world).content.hint_texts[0]
    with world.bot.library.open("demo") as show:
        line = next(line for line in show.lines() if line.text == text)
    reported = ReportedLine(line.key, line.episode, line.speaker, text)
    world.bot.store.reports.add_report(world.guild.id, 1, "demo", reported, "Unsuitable", 0)
    if interface == "discord":
        world.bot.owner_id = world.admin.id
        message = (await world.admin.slash(world.channel, "manage reports")).response
        await world.admin.click(message, label="Exclude")
    else:
        whosaidit("review", "demo", stdin="e\n")
    assert text not in get_puzzle(world).content.hint_texts


async def test_schedule_is_refused_if_the_puzzle_has_no_questions(world):
    with await world.bot.question_banks.open_bank("demo") as bank:
        lines = [ReportedLine(key, "e", "Rex", "t") for key in list_keys(bank, Mode.FINISH)]
    await world.bot.store.write(
        lambda store: [
            store.reports.add_report(world.guild.id, user_id, "demo", line, "Unsuitable", 0)
            for user_id, line in enumerate(lines)
        ]
    )
    await world.admin.slash(world.channel, "quiz daily")
    assert world.bot.store.schedules.list_all() == []


async def test_puzzle_is_refused_outside_the_game_channels(world):
    guilds = world.bot.store.guilds
    settings = replace(guilds.get_settings(world.guild.id), game_channel_ids=(5,))
    guilds.save_settings(world.guild.id, settings)
    assert "<#5>" in get_visible_text(await world.alice.slash(world.channel, "puzzle"))

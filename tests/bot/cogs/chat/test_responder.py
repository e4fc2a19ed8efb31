"""History, deletion, quotes and progress of generated replies, through the simulated Discord."""

import pytest

from bot.cogs.chat.responder import delete_user_conversations
from bot.storage.guilds import GuildSettings
from bot.storage.reports import ReportedLine
from bot.worker import service
from ml.generator.request import Reply
from ml.lines import EpisodePosition, Line
from ml.models import Models
from tests.simulator import get_visible_text

QUOTE = Line("03-low_bridge", 0, "Rex", "Mind the bridge, all of you.")


@pytest.fixture
def cache_clears(monkeypatch):
    """One item for each time that the generator's conversation cache was cleared."""
    calls = []
    monkeypatch.setattr(service, "clear_conversations", lambda: calls.append(True))
    return calls


def patch_generator(monkeypatch, generate_reply):
    """Make `generate_reply` answer in place of the models."""

    def generate_reply_in_steps(self, request):
        return (yield lambda: generate_reply(self, request))

    monkeypatch.setattr(Models, "generate_reply_in_steps", generate_reply_in_steps)


@pytest.fixture
def scripted_replies(monkeypatch):
    """The replies that `Models.generate_reply` returns, in order."""
    replies = []
    patch_generator(monkeypatch, lambda self, request: replies.pop(0))
    return replies


async def test_simultaneous_messages_are_both_remembered_in_order(world, chat, requests):
    mention = world.bot.user.mention
    await world.send_together((world.alice, f"{mention} One"), (world.bob, f"{mention} Two"))
    await chat(world.alice, "Three")
    history = requests[-1].history
    assert [turn.speaker for turn in history] == ["alice", "Rex", "bob", "Rex", "alice"]
    assert [turn.text for turn in history[::2]] == ["One", "Two", "Three"]
    assert [request.history for request in requests] == [history[:1], history[:3], history]


async def test_again_replaces_the_last_reply_of_a_chat(world, chat, requests):
    await chat(world.alice, "One")
    await world.alice.click(world.channel.last_message, label="Again")
    replacement = world.channel.last_message.embeds[0].description.replace("\\", "")
    await chat(world.alice, "Two")
    assert [turn.text for turn in requests[-1].history] == ["One", replacement, "Two"]


async def test_reply_prepares_the_history_for_the_next(world, chat, monkeypatch):
    histories = []
    monkeypatch.setattr(Models, "cache_prompt_prefix", lambda *args: histories.append(args[-1]))
    await chat(world.alice, "One")
    assert [turn.speaker for turn in histories[-1]] == ["alice", "Rex"]


async def test_spoiler_limit_reaches_the_generator(world, chat, requests):
    settings = GuildSettings(last_episodes={"demo": EpisodePosition(None, 2)})
    world.bot.store.guilds.save_settings(world.guild.id, settings)
    await chat(world.alice, "One")
    assert requests[-1].line_filter.last_episode == (None, 2)


async def test_chat_start_prepares_the_character(world, monkeypatch):
    prepared = []
    monkeypatch.setattr(
        Models, "cache_prompt_prefix", lambda self, character, *_: prepared.append(character)
    )
    await world.alice.slash(world.channel, "chat start", character="rex")
    assert prepared == ["Rex"]


async def test_chat_follows_a_renamed_character(world, chat, requests, whosaidit):
    await chat(world.alice, "One")
    old_post = world.channel.last_message
    assert whosaidit("cast", "demo", "--alias", "Rex=Alice").code == 0
    await chat(world.bob, "Two")
    assert world.channel.last_message.embeds[0].author.name == "Alice (AI)"
    assert [turn.speaker for turn in requests[-1].history] == ["alice (guest)", "Alice", "bob"]
    await world.bob.submit_modal(await world.bob.click(old_post, label="Reply"), {"text": "Three"})
    assert [turn.text for turn in requests[-1].history[::2]] == ["One", "Two", "Three"]


async def test_delete_my_data_clears_turns_scenes_and_worker_cache(
    world, chat, requests, cache_clears
):
    await world.bob.slash(world.channel, "scene", first="Rex", second="Bram", about="secret")
    scene_post = world.channel.last_message
    await chat(world.bob, "My secret")
    chat_post = world.channel.last_message
    await world.alice.slash(world.channel, "say", character="Bram", text="Unrelated")
    unrelated_post = world.channel.last_message
    privacy = await world.bob.slash(world.channel, "privacy")
    warning = await world.bob.click(privacy.response, label="Delete my data")
    await world.bob.click(warning.response, label="Yes, delete everything")
    assert cache_clears == [True]
    assert "forgotten" in get_visible_text(await world.alice.click(chat_post, label="Again"))
    assert "forgotten" in get_visible_text(await world.alice.click(scene_post, label="Continue"))
    await chat(world.alice, "Hello")
    await world.alice.click(unrelated_post, label="Again")
    assert [request.history for request in requests[-2:]] == [
        (("alice", "Hello"),),
        (("alice", "Unrelated"),),
    ]


async def test_deletion_during_generation_stores_nothing(world, chat, monkeypatch, cache_clears):
    def delete_and_reply(self, request):
        delete_user_conversations(world.bot, world.bob.id)
        return Reply("Rex", "Your secret?")

    patch_generator(monkeypatch, delete_and_reply)
    await chat(world.bob, "My secret")
    conversations = world.bot.get_cog("Chat").responder.conversations
    assert not conversations.chats
    assert not conversations.exchanges
    assert cache_clears == [True]
    assert "was deleted" in world.channel.last_message.content


@pytest.mark.parametrize("character", ["Rex", "Bram"], ids=["embed", "webhook"])
async def test_quote_is_marked_and_not_used_once_reported(world, scripted_replies, character):
    verbatim = Reply("Rex", "Mind the bridge!", QUOTE)
    scripted_replies += [Reply("Rex", "Mind the step.", QUOTE), verbatim, verbatim]
    scripted_replies.append(Reply("Rex", "No comment."))
    await world.alice.slash(world.channel, "chat start", character=character)
    await world.alice.slash(world.channel, "say", character="Rex")
    assert "Adapted from a real quote" in get_visible_text(world.channel.last_message)
    await world.alice.slash(world.channel, "say", character="Rex")
    post = world.channel.last_message
    assert bool(post.embeds) == (character == "Rex")
    assert "Real quote · 03-low_bridge" in get_visible_text(post).replace("\\", "")
    await world.restart_bot()
    assert (await world.bob.click(post, label="Report")).ephemeral
    (report,) = world.bot.store.reports.list_pending("demo")
    assert report.line == (QUOTE.key, QUOTE.episode, "Rex", "Mind the bridge!")
    await world.alice.slash(world.channel, "say", character="Rex")
    assert "No comment." in get_visible_text(world.channel.last_message)
    assert "quote" not in get_visible_text(world.channel.last_message)


async def test_report_of_adapted_quote_stores_the_real_text(world, scripted_replies):
    with world.bot.library.open("demo") as show:
        line = next(line for line in show.lines() if line.speaker == "Rex")
    scripted_replies.append(Reply("Rex", "Other words for it.", line))
    await world.alice.slash(world.channel, "say", character="Rex")
    await world.bob.click(world.channel.last_message, label="Report")
    assert world.bot.store.reports.get_texts_by_key(world.guild.id, "demo") == {line.key: line.text}


async def test_again_excludes_each_earlier_quote_until_the_next_turn(world, chat, monkeypatch):
    quotes = [QUOTE._replace(text=f"Mind bridge {letter}.") for letter in "ABC"]

    def quote_first_allowed_line(self, request):
        quote = next(line for line in quotes if line.key not in request.excluded_line_keys)
        return Reply("Rex", quote.text, quote)

    patch_generator(monkeypatch, quote_first_allowed_line)
    await chat(world.alice, "What should I mind?")
    for quote in quotes[1:]:
        await world.alice.click(world.channel.last_message, label="Again")
        assert world.channel.last_message.embeds[0].description == quote.text
    await chat(world.alice, "What else?")
    assert world.channel.last_message.embeds[0].description == quotes[0].text


async def test_reported_generated_line_has_its_quiz_key_and_is_not_repeated(
    world, scripted_replies
):
    reply = Reply("Rex", "That was *rude* of me.")
    scripted_replies += [reply, reply, Reply("Rex", "No comment.")]
    await world.alice.slash(world.channel, "say", character="Rex", seed=1)
    await world.bob.click(world.channel.last_message, label="Report")
    (report,) = world.bot.store.reports.list_pending("demo")
    assert report.line.key == Line("", 0, "Rex", reply.text).key
    await world.alice.slash(world.channel, "say", character="Rex", seed=1)
    assert world.channel.last_message.content == "No comment."


@pytest.mark.parametrize("is_other_guild", [False, True])
async def test_line_of_an_open_question_is_not_quoted(world, scripted_replies, is_other_guild):
    await world.alice.slash(world.channel, "quiz start")
    await world.advance_time(2)
    query = "SELECT question ->> 'text' FROM rounds WHERE opened_at IS NOT NULL"
    (text,) = world.bot.store.db.execute(query).fetchone()
    if is_other_guild:
        await world.bot.store.write(lambda store: store.db.execute("UPDATE games SET guild_id = 1"))
    scripted_replies += [Reply("Rex", text, QUOTE._replace(text=text)), Reply("Rex", "No comment.")]
    await world.bob.slash(world.channel, "say", character="Rex")
    assert world.channel.last_message.content == "No comment."


async def test_request_excludes_reported_lines(world, requests):
    line = ReportedLine(QUOTE.key, QUOTE.episode, QUOTE.speaker, QUOTE.text)
    world.bot.store.reports.add_report(world.guild.id, world.bob.id, "demo", line, "Unsuitable", 0)
    await world.alice.slash(world.channel, "say", character="Rex")
    assert requests[0].excluded_line_keys == {QUOTE.key}


async def test_report_stores_a_generated_line(world):
    await world.alice.slash(world.channel, "say", character="Rex", text="Typed words")
    post = world.channel.last_message
    for _ in range(2):
        await world.bob.click(post, label="Report")
    (report,) = world.bot.store.reports.list_pending("demo")
    assert report.line[1:] == ("", "Rex", post.content.replace("\\", ""))
    assert world.bot.store.db.table("reports").count == 1


@pytest.mark.parametrize(("wait_seconds", "notice_count"), [(8, 0), (31.5, 2)])
async def test_typing_starts_and_long_wait_is_announced(
    world, chat, monkeypatch, wait_seconds, notice_count
):
    queue = world.bot.models.generation_queue
    monkeypatch.setattr(queue, "estimate_wait_seconds", lambda requester: wait_seconds)
    await chat(world.alice, "Hello")
    await world.bob.slash(world.channel, "say", character="Bram")
    http_requests = world.env.http_requests
    assert any(request.path.endswith("/typing") for request in http_requests)
    assert sum("about 32 s" in str(request.json) for request in http_requests) == notice_count
    assert not any("Others asked" in message.content for message in world.channel.history())

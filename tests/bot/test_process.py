"""The real `whosaidit run` process and its children, against the fake Discord."""

import asyncio
import json
import os
import signal

import discord as discord_py
import psutil
import pytest

from bot.heartbeat import is_connected
from tests.fake_discord.api import TOKEN, Fault
from tests.fake_discord.payloads import list_enabled_buttons
from tests.fake_discord.process import BotProcess, is_running
from tests.fake_discord.server import FakeDiscord
from tests.fake_discord.state import wait_until

USER_TEXT = "xylophonic quetzal"


@pytest.fixture
async def discord():
    async with FakeDiscord() as fake:
        yield fake


def list_character_posts(discord):
    messages = discord.list_messages(discord.channels[0])
    return [message for message in messages if "(AI)" in json.dumps(message)]


async def test_user_text_and_token_reach_no_log_or_file(discord, demo_library):
    (channel,), home = discord.channels, demo_library.home
    async with BotProcess(discord, home) as bot:
        assert "https://discord.com/oauth2/authorize?client_id=" in bot.log
        intents = discord_py.Intents._from_value(discord.gateway.intents)
        assert not any([intents.members, intents.presences, intents.message_content])
        await wait_until(lambda: is_connected(home))

        discord.api.faults.append(Fault("PATCH .*@original", 429))
        assert USER_TEXT in await discord.run_command(channel, "who", line=USER_TEXT)
        await discord.run_command(channel, "quote", words=USER_TEXT)
        await discord.run_command(channel, "chat start", character="Rex")
        await discord.send_mention(channel, USER_TEXT)
        await wait_until(lambda: list_character_posts(discord))
        await discord.send_command(channel, "say", character="Bram")
        _, line = await wait_until(
            lambda: list_character_posts(discord)[1:] and list_character_posts(discord)
        )

        discord.state.webhooks.clear()
        click = await discord.click_button(line, list_enabled_buttons(line)[0])
        await wait_until(lambda: click.form)
        await discord.submit_modal(click, USER_TEXT)
        await wait_until(lambda: len(list_character_posts(discord)) == 3)
        assert list_character_posts(discord)[2]["author"]["username"] == "Bram (AI)"

        (webhook,) = discord.state.webhooks
        discord.api.faults.append(Fault(f"POST /webhooks/{webhook}", 400))
        await discord.gateway.disconnect_shards()
        await discord.send_command(channel, "say", character="Bram", text=USER_TEXT)
        await wait_until(lambda: len(list_character_posts(discord)) == 4)
        assert list_character_posts(discord)[3]["embeds"][0]["author"]["name"] == "Bram (AI)"

        gateway, worker = psutil.Process(bot.process.pid), bot.find_child("generation")
        lookup_worker = bot.find_child("lookup")
        assert lookup_worker.environ()["OMP_NUM_THREADS"] == "1"
        assert "libtorch" in str(worker.memory_maps())
        assert "libtorch" not in str(gateway.memory_maps())
        assert "DISCORD_TOKEN" not in worker.environ()
        assert worker.nice() > lookup_worker.nice() > gateway.nice()
        assert os.getsid(worker.pid) == os.getsid(gateway.pid)  # Or Linux ignores the priority.
        bot.process.terminate()
        assert await bot.wait_for_exit() == 0
    assert not is_running(worker)
    assert not is_connected(home)
    assert "Traceback" not in bot.log
    assert "ERROR" not in bot.log
    file_contents = [path.read_bytes() for path in home.parent.rglob("*") if path.is_file()]
    for secret in (*USER_TEXT.split(), TOKEN):
        assert secret not in bot.log
        assert not any(secret.encode() in content for content in file_contents)


async def test_failed_worker_is_replaced_and_children_exit_with_bot(discord, demo_library):
    (channel,) = discord.channels

    async def request_quote():
        return await discord.send_command(channel, "quote", words="bungalow")

    async with BotProcess(discord, demo_library.home, reply_seconds=10) as bot:
        for kill in (False, True):
            assert "Bram" in await (await request_quote()).wait_for_response()
            worker = bot.find_child("lookup")
            worker.suspend()
            await wait_until(lambda worker=worker: worker.status() == "stopped")
            pending_request = await request_quote()
            if kill:
                await wait_until(lambda r=pending_request: r.seconds_to_acknowledge is not None)
                await asyncio.sleep(0.3)
                worker.kill()
            await wait_until(lambda request=pending_request: "restarting" in request.text, 60)
            assert not is_running(worker)
        assert "Bram" in await (await request_quote()).wait_for_response()

        non_owner_request = await discord.send_command(channel, "retrain", user="5")
        assert "Only whoever runs this bot" in await non_owner_request.wait_for_response()
        await discord.send_command(channel, "retrain")
        trainer = await wait_until(lambda: bot.find_child("retrain"))
        await wait_until(lambda: trainer.nice() == 19)
        assert "training already" in await discord.run_command(channel, "retrain")

        children = bot.list_children()
        bot.process.send_signal(signal.SIGKILL)
        await wait_until(lambda: not any(map(is_running, children)))
        assert len(children) == 2


async def test_refused_token_prints_instructions(discord, library):
    bot = BotProcess(discord, library.home, token="wrong.token.here")
    await bot.launch()
    assert await bot.wait_for_exit() == 1
    (line,) = bot.log.splitlines()
    assert line.startswith("Discord refused the token. At https://discord.com/developers")
    assert "wrong.token" not in line


@pytest.mark.parametrize(("token", "cause"), [("", "is not set"), ("<a b>", "does not look like")])
def test_missing_or_malformed_token_prints_instructions(whosaidit, monkeypatch, token, cause):
    monkeypatch.setattr("bot.client.Bot", None)  # Prevents a connection if validation fails.
    monkeypatch.setenv("DISCORD_TOKEN", token)
    result = whosaidit("run")
    assert result.code == 1
    assert cause in result.err
    assert "Reset Token" in result.err


async def test_concurrent_games_respect_global_rate_limit(demo_library, monkeypatch):
    monkeypatch.setattr("tests.fake_discord.api._ACKNOWLEDGE_SECONDS", 60)  # For a slow machine.
    async with FakeDiscord(guild_count=120) as discord, BotProcess(discord, demo_library.home):
        for channel in discord.channels:
            await discord.send_command(channel, "quiz start")
        await wait_until(
            lambda: all(
                any(map(list_enabled_buttons, discord.list_messages(c))) for c in discord.channels
            )
        )
        assert not discord.api.limits.refused

"""The real bot under load, against the fake Discord on loopback.

    python -m benchmarks.load HOME SHOW [GUILD_COUNT [MINUTES]]

Every guild plays quizzes back to back with 20 players, while /who comes five times a second, /say
every four seconds, and the owner keeps a retrain running. SHOW must be trained in HOME. Use a copy
of HOME on a real disk: the run adds games and model versions, and a RAM disk hides the fsync cost.
"""

import asyncio
import gc
import math
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path
from random import Random
from statistics import median, quantiles

import psutil

from benchmarks.measure import print_table
from bot.storage.store import STORE_FILE
from ml.common.budget import Budget
from ml.shows.library import Library
from tests.fake_discord.kills import audit_answers
from tests.fake_discord.players import Players
from tests.fake_discord.process import BotProcess
from tests.fake_discord.server import FakeDiscord
from tests.fake_discord.state import FakeInteraction

PLAYERS_PER_GUILD, MAX_ANSWER_DELAY_SECONDS = 20, 15
GUILDS_PER_SHARD, MAX_SHARDS = 100, 4
RAMP_UP_SECONDS = 10
MEMORY_SAMPLE_COUNT = 20
CHILD_ARGUMENTS = ("lookup", "generation", "retrain")
INTERACTION_HEADER = [
    *("Interaction", "Sent", "Missed", "Median ms", "p99 ms", "Max ms"),
    *("Done in s", "Rejected", "Still queued"),
]
QUEUE_NOTICE = "Others asked first"
REJECTION_TEXTS = ("I am busy", "Too late")


class LoadGenerator:
    """Sends the traffic until `budget` is spent, and records the interactions and memory use."""

    def __init__(self, discord: FakeDiscord, bot: BotProcess, show: str, seconds: float) -> None:
        self._discord, self._bot, self._show = discord, bot, show
        self.budget = Budget(seconds)
        self.players = Players(discord, PLAYERS_PER_GUILD, MAX_ANSWER_DELAY_SECONDS)
        self.interactions_by_command: defaultdict[str, list[FakeInteraction]] = defaultdict(list)
        self.memory_rows: list[list[str]] = []
        self._rng = Random(0)
        with Library(bot.home).open(show) as opened:
            self._cast, self._texts = opened.cast(), [line.text[:200] for line in opened.lines()]

    async def run(self) -> None:
        """Load the models, send the traffic, and wait for the last responses."""
        await self._send_command("say", character=self._cast[0])
        await self.interactions_by_command.pop("say")[0].wait_for_response()
        self.budget = Budget(self.budget.seconds)
        await asyncio.gather(
            self._start_games(),
            self._repeat_action(0.2, lambda: self._send_command("who", line=self._create_text())),
            self._repeat_action(
                4,
                lambda: self._send_command(
                    "say", character=self._cast[1], text=self._create_text()
                ),
            ),
            self._repeat_action(10, self._ensure_retraining),
            self._repeat_action(self.budget.seconds / MEMORY_SAMPLE_COUNT, self._sample_memory),
        )
        await self._sample_memory()
        await self.players.stop_clicking()
        await asyncio.sleep(5)

    async def _repeat_action(self, interval: float, action: Callable[[], Awaitable[None]]) -> None:
        while self.budget.remaining_seconds:
            await action()
            await asyncio.sleep(min(interval, self.budget.remaining_seconds))

    async def _start_games(self) -> None:
        for channel in self._discord.channels:
            interaction = await self._discord.send_command(channel, "quiz start", show=self._show)
            self.interactions_by_command["quiz start"].append(interaction)
            await asyncio.sleep(RAMP_UP_SECONDS / len(self._discord.channels))

    async def _send_command(self, command: str, **options: object) -> None:
        """Send `command` from a random user in a random guild."""
        channel, user_id = self._rng.choice(self._discord.channels), self._rng.randrange(10**6)
        self.interactions_by_command[command].append(
            await self._discord.send_command(
                channel, command, str(user_id), show=self._show, **options
            )
        )

    def _create_text(self) -> str:
        """Join halves of two lines, so that the text is not a real quote."""
        first, second = self._rng.sample(self._texts, 2)
        return f"{first[: len(first) // 2]} {second[len(second) // 2 :]}".strip() or "Well?"

    async def _ensure_retraining(self) -> None:
        if not self._bot.find_child("retrain"):
            await self._discord.send_command(self._discord.channels[0], "retrain", show=self._show)

    async def _sample_memory(self) -> None:
        processes = [
            psutil.Process(self._bot.process.pid),
            *map(self._bot.find_child, CHILD_ARGUMENTS),
        ]
        sizes = [f"{each.memory_info().rss / 2**20:.0f}" if each else "" for each in processes]
        self.memory_rows.append([f"{self.budget.elapsed_seconds / 60:.1f}", *sizes])


def summarize_interactions(name: str, interactions: list[FakeInteraction]) -> list[object]:
    """Return the table row for one kind of interaction."""
    latencies_ms = [
        each.seconds_to_acknowledge * 1000 for each in interactions if each.seconds_to_acknowledge
    ]
    dequeued = [each for each in interactions if each.text and QUEUE_NOTICE not in each.text]
    durations = [each.seconds_to_complete for each in dequeued if each.seconds_to_complete]
    percentile_99 = quantiles(latencies_ms, n=100, method="inclusive")[-1]
    return [
        name,
        len(interactions),
        len(interactions) - len(latencies_ms),
        *(f"{value:.0f}" for value in (median(latencies_ms), percentile_99, max(latencies_ms))),
        f"{median(durations):.2f}" if durations else "",
        sum(any(text in each.text for text in REJECTION_TEXTS) for each in interactions),
        len(interactions) - len(dequeued),
    ]


async def main(home: Path, show: str, guild_count: str = "200", minutes: str = "20") -> None:
    """Run the load, print the results, and check that every acknowledged answer was stored."""
    shard_count = min(MAX_SHARDS, math.ceil(int(guild_count) / GUILDS_PER_SHARD))
    async with (
        FakeDiscord(int(guild_count), shard_count) as discord,
        BotProcess(discord, home, retrain_at="never") as bot,
    ):
        load = LoadGenerator(discord, bot, show, float(minutes) * 60)
        await load.run()
        cpu_times = psutil.Process(bot.process.pid).cpu_times()
        cpu_fraction = (cpu_times.user + cpu_times.system) / load.budget.elapsed_seconds
        answers = [click.interaction for click in load.players.clicks]
        interactions_by_name = {"Quiz answer": answers, **load.interactions_by_command}
        # Shutting down answers every queued request, so summarise before it.
        rows = [summarize_interactions(*item) for item in interactions_by_name.items()]
        bot.process.terminate()
        await bot.wait_for_exit()
    print_table(INTERACTION_HEADER, rows)
    print_table(
        ["Minute", "gateway MB", *(f"{name} MB" for name in CHILD_ARGUMENTS)], load.memory_rows
    )
    limits = discord.api.limits
    print(f"\nPeak: {limits.peak_requests_per_second} requests a second.")
    print(f"429 responses: {limits.refused.total()}. Gateway CPU: {cpu_fraction:.0%} of a core.")
    print(bot.log)
    answer_count = audit_answers(home / STORE_FILE, load.players.clicks)
    print(f"All {answer_count:,} acknowledged answers are stored, and scored once.")


if __name__ == "__main__":
    gc.disable()  # The fake Discord keeps every interaction, so a collection would stall it.
    asyncio.run(main(Path(sys.argv[1]).absolute(), *sys.argv[2:]))

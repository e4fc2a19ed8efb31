"""The latency of /who and /quote in the real bot on the fake Discord, idle and during other work.

    python -m benchmarks.lookup_latency HOME SHOW SOURCE

SOURCE is imported into a copy of the trained SHOW, whose new lines are then embedded.
"""

import asyncio
import os
import shutil
import sys
from asyncio.subprocess import DEVNULL
from collections import defaultdict
from collections.abc import Awaitable
from itertools import count, cycle
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.measure import print_table
from ml.shows.library import Library
from tests.fake_discord.process import BotProcess
from tests.fake_discord.server import FakeDiscord

TEXT_COUNT, IDLE_SECONDS, PAUSE_SECONDS = 15, 5, 0.1
OPTION_BY_COMMAND = {"who": "line", "quote": "words"}
EMBEDDING_SCRIPT = """
import sys
from pathlib import Path
from ml.common.budget import Budget
from ml.retrieval.encoders import find_embedder
from ml.retrieval.index import LineIndex
from ml.shows.library import Library
index = LineIndex(Library(Path(sys.argv[1])).open(sys.argv[2]))
index.update_embeddings(index.encoder, find_embedder(index.encoder).embed_texts, Budget(15), str)
"""


async def run_python(home: Path, *arguments: object) -> None:
    """Run the interpreter on `arguments`, at the normal priority of an operator's terminal."""
    environment = os.environ | {"WHOSAIDIT_HOME": str(home)}
    process = await asyncio.create_subprocess_exec(
        sys.executable, *map(str, arguments), stdout=DEVNULL, env=environment
    )
    if await process.wait():
        raise SystemExit(f"{arguments} failed.")


async def print_latencies(home: Path, show: str, source: Path) -> None:
    """Look up real lines of `show`, each time as another user, so that no cooldown applies."""
    with Library(home).open(show) as opened:
        character = opened.cast()[0]
        lines = [line.text for line in opened.lines() if 30 <= len(line.text) <= 100]
    texts, user_ids = cycle(Random(0).sample(lines, TEXT_COUNT)), map(str, count(1))
    async with FakeDiscord(guild_count=2) as fake, BotProcess(fake, home, retrain_at="never"):
        lookup_channel, chat_channel = fake.channels

        async def measure_during(work: Awaitable[object]) -> list[str]:
            task, latencies = asyncio.ensure_future(work), defaultdict(list)
            while not task.done():
                text = next(texts)
                for name, option in OPTION_BY_COMMAND.items():
                    options = {"show": show, option: text}
                    sent = await fake.send_command(lookup_channel, name, next(user_ids), **options)
                    await sent.wait_for_response(60)
                    seconds = sent.seconds_to_complete or sent.seconds_to_acknowledge or 0
                    latencies[name].append(seconds * 1000)
                await asyncio.sleep(PAUSE_SECONDS)
            await task
            return [f"{median(ms):.0f} ({max(ms):.0f}) of {len(ms)}" for ms in latencies.values()]

        async def request_replies() -> None:
            options = {"show": show, "character": character, "text": "Good morning."}
            for _ in range(2):
                sent = await fake.send_command(chat_channel, "say", next(user_ids), **options)
                await sent.wait_for_response(300)

        await measure_during(request_replies())  # This loads the models.
        rows = [
            [name, *await measure_during(work)]
            for name, work in {
                "Nothing": asyncio.sleep(IDLE_SECONDS),
                "Replies": request_replies(),
                "An import": run_python(home, "-m", "bot", "import", show, source),
                "Embedding": run_python(home, "-c", EMBEDDING_SCRIPT, home, show),
            }.items()
        ]
    print_table(["During", *(f"/{name}: median (worst) ms" for name in OPTION_BY_COMMAND)], rows)


def main(home: Path, show: str, source: Path) -> None:
    with TemporaryDirectory() as directory:
        scratch = Library(Path(directory) / "home")
        shutil.copytree(Library(home).get_directory(show), scratch.get_directory(show))
        (scratch.home / "cache").symlink_to(home.absolute() / "cache")
        asyncio.run(print_latencies(scratch.home, show, source.absolute()))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))

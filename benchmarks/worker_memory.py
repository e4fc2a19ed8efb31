"""The resident memory of both workers as they load copies of a trained show, on Linux.

python -m benchmarks.worker_memory HOME SHOW
"""

import asyncio
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.measure import print_table
from bot.settings import Settings
from bot.worker.client import create_workers
from bot.worker.service import ModelService, ServiceRequest
from ml.generator.request import GenerationRequest
from ml.lines import LineFilter, Turn
from ml.shows.library import Library

TEXT = "I never said that, and I can prove it."


def measure_worker_megabytes(role: str) -> tuple[float, float]:
    """Return the resident and the proportional set size of the child process that has `role`."""
    (process,) = (child for child in psutil.Process().children() if role in child.cmdline())
    memory = process.memory_full_info()
    return memory.rss / 2**20, memory.pss / 2**20


async def print_worker_memory(source: Library, show_name: str, scratch: Library) -> None:
    """Copy `show_name` into `scratch` repeatedly, and measure the workers after each copy."""
    with source.open(show_name) as show:
        request = GenerationRequest((show.cast()[0],), (Turn("Sam", TEXT),))
    settings = Settings(home=scratch.home)
    workers, rows = create_workers(settings), []
    try:
        for show_count in range(1, settings.loaded_shows + 1):
            name = shutil.copytree(
                source.get_directory(show_name), scratch.get_directory(f"copy-{show_count}")
            ).name
            await workers.lookup.run_request(
                ServiceRequest(ModelService.identify_speaker, {name: LineFilter()}, TEXT)
            )
            await workers.lookup.run_request(
                ServiceRequest(ModelService.search_quotes, {name: LineFilter()}, TEXT)
            )
            await workers.generation.run_request(
                ServiceRequest(ModelService.generate_reply, name, request)
            )
            sizes, shares = zip(
                *map(measure_worker_megabytes, ("lookup", "generation")), strict=True
            )
            rows.append([show_count, *(f"{x:.0f}" for x in [*sizes, sum(sizes), sum(shares)])])
    finally:
        for worker in (workers.lookup, workers.generation):
            await worker.close()
    print_table(["Shows", "Lookup MB", "Generation MB", "Total MB", "Total PSS MB"], rows)


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        asyncio.run(
            print_worker_memory(Library(Path(sys.argv[1])), sys.argv[2], Library(Path(directory)))
        )

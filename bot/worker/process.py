"""Child processes that have a lower priority than the gateway, lack its token and exit with it.

A child's standard input is a pipe from the gateway, which closes however the gateway exits.
"""

import asyncio
import os
import runpy
import sys
import threading
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO

lazy from bot.settings import create_child_environment

_MAX_NICENESS = 19


async def start_process(
    home: Path,
    module: str,
    *arguments: str,
    stderr: int | None = None,
    environment: Mapping[str, str] | None = None,
) -> Process:
    """Run `python -m module` on `home`, with piped stdin and stdout and `environment` added."""
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-u", "-m", module, *arguments),
        stdin=PIPE,
        stdout=PIPE,
        stderr=stderr,
        env={**create_child_environment(home), **(environment or {})},
        # Only the gateway receives Ctrl-C. A new session would also ensure that, but Linux
        # shares the CPU evenly between sessions, whatever their niceness.
        process_group=0,
    )


async def stop_process(process: Process) -> None:
    """Kill `process` and wait for it to exit. Children write only atomically."""
    with suppress(ProcessLookupError):
        process.kill()
    await process.communicate()


@asynccontextmanager
async def run_low_priority_subprocess(
    home: Path,
    module: str,
    *arguments: str,
    niceness: int = _MAX_NICENESS,
    stderr: int | None = None,
) -> AsyncIterator[Process]:
    """Run `module` with `niceness` added, and kill it when the block exits."""
    process = await start_process(home, __name__, str(niceness), module, *arguments, stderr=stderr)
    try:
        yield process
    finally:
        await stop_process(process)


def lower_priority(niceness: int) -> None:
    """Add `niceness` to that of this process. Windows has no niceness."""
    if sys.platform != "win32":
        os.nice(niceness)


def detach_stdin() -> BinaryIO:
    """Return the pipe from the gateway, and point standard input at the null device.

    On Windows, loading numpy's libraries inspects standard input, which blocks for as long as
    another thread is reading it (https://github.com/numpy/numpy/issues/24290).
    """
    pipe = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    with Path(os.devnull).open("rb") as null_device:
        os.dup2(null_device.fileno(), sys.stdin.fileno())
    return pipe


def _exit_on_eof(pipe: BinaryIO) -> None:
    """Block until the gateway closes `pipe`, then exit this process."""
    pipe.read()
    os._exit(1)


if __name__ == "__main__":
    lower_priority(int(sys.argv.pop(1)))
    with suppress(OSError):  # Out of memory, Linux then kills this job instead of a worker.
        Path("/proc/self/oom_score_adj").write_bytes(b"1000")
    threading.Thread(target=_exit_on_eof, args=[detach_stdin()], daemon=True).start()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)

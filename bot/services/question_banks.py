"""Keeping question banks current, without blocking the event loop or loading scikit-learn."""

import asyncio
import logging
from collections import defaultdict
from pathlib import Path
from weakref import WeakValueDictionary

from bot.quiz.bank import BANK_FILE, QuestionBank, has_current_bank
from bot.worker.process import run_low_priority_subprocess
from ml.errors import UserError
from ml.shows.library import Library

log = logging.getLogger(__name__)

REFRESH_INTERVAL_SECONDS = 120
BUILD_TIMEOUT_SECONDS = 10 * 60
"""Shorter than the 15 minutes for which a waiting interaction can be answered."""

_BUILDER_NICENESS = 4  # Ahead of replies and training, because a game may be waiting.


class BankBuildError(UserError):
    """The process that builds a show's bank failed or timed out."""

    def __init__(self, show_name: str, cause: str) -> None:
        problem = f"The questions for {show_name} could not be made."
        super().__init__(
            f"{problem} {cause}", public_message=f"{problem} Please tell whoever runs me."
        )


class QuestionBankService:
    """Opens banks. A stale one is rebuilt in a child process, once for all waiting callers."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._open_banks: WeakValueDictionary[str, QuestionBank] = WeakValueDictionary()
        self._build_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def has_show(self, show_name: str) -> bool:
        """Return whether the directory of `show_name` exists, readable or not."""
        return self._library.get_directory(show_name).exists()

    async def open_bank(self, show_name: str) -> QuestionBank:
        """Open the bank of `show_name`, after rebuilding it if it is stale. Callers share it."""
        await self._refresh_bank(show_name)
        bank = self._open_banks.get(show_name)
        if not (bank and bank.is_shareable):
            path = self._library.get_directory(show_name) / BANK_FILE
            bank = self._open_banks[show_name] = QuestionBank(path)
        return bank

    async def refresh_all_banks(self) -> None:
        """Rebuild every stale bank, so that games start without waiting. Skip broken shows."""
        for show_name in self._library.list_names():
            try:
                await self._refresh_bank(show_name)
            except BankBuildError as error:
                log.error("%s", error)
            except Exception as error:  # Usually an untrained show. `open_bank` raises it again.
                log.debug("The bank of %s was not refreshed: %r", show_name, error)

    async def _refresh_bank(self, show_name: str) -> None:
        try:
            async with asyncio.timeout(BUILD_TIMEOUT_SECONDS), self._build_locks[show_name]:
                with self._library.open(show_name) as show:
                    if has_current_bank(show):
                        return
                await self._run_builder(show.directory)
        except TimeoutError:
            cause = f"The builder timed out after {BUILD_TIMEOUT_SECONDS} seconds."
            raise BankBuildError(show_name, cause) from None

    async def _run_builder(self, show_directory: Path) -> None:
        module = "bot.quiz.builders.bank_builder"
        async with run_low_priority_subprocess(
            self._library.home, module, str(show_directory), niceness=_BUILDER_NICENESS
        ) as process:
            assert process.stdout is not None
            output = (await process.stdout.read()).decode(errors="replace")
            if exit_code := await process.wait():
                cause = output or f"The builder exited with code {exit_code}."
                raise BankBuildError(show_directory.name, cause)

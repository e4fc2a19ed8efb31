"""Time budgets and progress callbacks for long-running work."""

import time
from collections.abc import Callable
from typing import Self

MAX_TIMEOUT_SECONDS = 86_400  # httpx2 raises OverflowError for a timeout above 24 days.

type Progress = Callable[[str, float], None]
"""Called with the name of a stage and the fraction of it that is complete, from 0 to 1."""


def ignore_progress(stage: str, fraction: float) -> None:
    """Ignore a progress report."""


class Budget:
    """A wall-clock time limit of `seconds`, counted from construction."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._start = time.monotonic()

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start

    @property
    def remaining_seconds(self) -> float:
        return max(0.0, self.seconds - self.elapsed_seconds)

    @property
    def elapsed_fraction(self) -> float:
        """The elapsed fraction, from 0 to 1."""
        return min(1.0, self.elapsed_seconds / self.seconds) if self.seconds > 0 else 1.0

    def allocate_fraction(self, fraction: float) -> Self:
        """Return a budget that starts now, with `fraction` of the remaining seconds."""
        return type(self)(self.remaining_seconds * fraction)

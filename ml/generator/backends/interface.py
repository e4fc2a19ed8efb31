"""What the reply pipeline needs from a backend. Importing this module does not import torch."""

import os
from collections.abc import Callable, Collection, Generator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

lazy import numpy as np

from ml.common.budget import MAX_TIMEOUT_SECONDS
lazy from ml.generator.manifest import BASE_VARIABLE
lazy from ml.generator.prompts import Prompt
lazy from ml.plan import Plan

URL_VARIABLE = "WHOSAIDIT_LLM_URL"
MODEL_VARIABLE = "WHOSAIDIT_LLM_MODEL"
API_KEY_VARIABLE = "WHOSAIDIT_LLM_API_KEY"
TIMEOUT_VARIABLE = "WHOSAIDIT_LLM_SECONDS"
DEFAULT_TIMEOUT_SECONDS = 35.0

type Steps[Result] = Generator[Callable[[], Any], Any, Result]
"""A computation that yields each call that waits for the network, and is sent its result.

The calls are thread-safe, so one thread can interleave many computations.
"""


def run_steps[Result](steps: Steps[Result]) -> Result:
    """Run `steps` to its end, making each of its calls on this thread."""
    result = None
    while True:
        try:
            call = steps.send(result)
        except StopIteration as stop:
            return stop.value
        result = call()


@dataclass(frozen=True)
class ServerConfig:
    """An OpenAI-compatible server. If `model` is None, the server must list exactly one."""

    url: str
    model: str | None = None
    api_key: str | None = field(default=None, repr=False)
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS

    @classmethod
    def from_environment(cls) -> Self | None:
        """Return the configured server, or None if `URL_VARIABLE` is not set."""
        if not (url := os.environ.get(URL_VARIABLE)):
            return None
        timeout_seconds = float(os.environ.get(TIMEOUT_VARIABLE) or DEFAULT_TIMEOUT_SECONDS)
        return cls(
            url,
            os.environ.get(MODEL_VARIABLE) or None,
            os.environ.get(API_KEY_VARIABLE) or None,
            min(timeout_seconds, MAX_TIMEOUT_SECONDS),
        )


def select_training_server(plan: Plan) -> ServerConfig | None:
    """Return the model server, unless `plan` or `BASE_VARIABLE` asks for weights to be trained."""
    trains_weights = plan.base is None or BASE_VARIABLE in os.environ
    return None if trains_weights else ServerConfig.from_environment()


class Sample(NamedTuple):
    """One line of speech, with the prompt's opening. `is_complete` is false if it was cut off.

    `fluency` is the mean log probability of its tokens, or 0 if the backend gives none.
    """

    text: str
    is_complete: bool = True
    fluency: float = 0.0


class Backend(Protocol):
    """Continues prompts. If `is_remote`, `sample_lines` is thread-safe and waits for a server."""

    is_remote: bool

    def sample_lines(
        self,
        prompt: Prompt,
        temperature: float,
        steered_words: Collection[str],
        rng: np.random.Generator,
    ) -> list[Sample]:
        """Sample a few lines by the speaker of `prompt`, some of which favour `steered_words`."""

    def cache_prompt_prefix(self, prompt: Prompt) -> None:
        """Compute all of `prompt` but its last message, if the backend keeps its own cache."""

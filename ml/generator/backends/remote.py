"""Sample lines from an OpenAI-compatible server, through its chat completions endpoint.

A server's error text is matched but never shown or logged: it may repeat the prompt or the key.
"""

import math
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import httpx2
import numpy as np
import openai
from pydantic import BaseModel, ValidationError

from ml.common.budget import Budget
from ml.errors import UserError
from ml.generator.backends.interface import (
    API_KEY_VARIABLE,
    MODEL_VARIABLE,
    TIMEOUT_VARIABLE,
    URL_VARIABLE,
    Sample,
    ServerConfig,
)
from ml.generator.prompts import Prompt, Row
from ml.generator.tokenizer import collapse_whitespace
from ml.lines import Turn

_CHOICE_COUNT = 3
_MAX_TOKENS, _MAX_REASONING_TOKENS = 120, 4096
_MAX_HISTORY_BYTES, _MAX_LINE_LENGTH = 4000, 300
_MAX_RETRIES, _FIRST_RETRY_SECONDS = 2, 0.5
_DEADLINE_IN_TIMEOUTS = 2
_MAX_RESPONSE_BYTES = 2**22
_MIN_CUT_OFF_LENGTH = 20  # `_MAX_TOKENS` of speech are far longer than this.
_MAX_LISTED_MODELS = 10

# How a server's error names each optional parameter. It is not sent to that server again.
_REFUSAL_PATTERNS = {
    "n": r"(?<![\\\w])n\b|n_cmpl|completion choice|candidate",
    "seed": r"\bseed\b",
    "temperature": r"\btemperature\b",
    "max_tokens": r"\bmax_completion_tokens\b",
    "reasoning_effort": r"reasoning|\bthink",
    "chat_template_kwargs": r"\bchat_template_kwargs\b",
}
_CONTEXT_OVERFLOW = re.compile(r"(?i)context[ _](?:size|length|window)|too long|max_model_len")
_INVALID_KEY = re.compile(r"(?i)api[ _]key")
_INVALID_MODEL = re.compile(r"(?i)valid[ _]model|unknown model")
_REASONING_TAG = r"(?:think(?:ing)?|thought|reasoning)"
# Tags, and the channels of gpt-oss and Gemma.
_REASONING_START = rf"[<\[]{_REASONING_TAG}[>\]]|<\|channel\|?>"
_REASONING_END = rf"[<\[]/{_REASONING_TAG}[>\]]|final<\|message\|>|<channel\|>"
_REASONING = re.compile(rf"(?is)^.*(?:{_REASONING_END})|(?:{_REASONING_START}).*")
_STAGE_DIRECTION = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|(?:^|(?<=[.!?:] ))\*[^*]*\*|<[^<>]*>")
# Servers parse control tokens, such as <|im_start|> and [INST], inside a message's text too.
_INERT_BRACKETS = str.maketrans("<>[]", "‹›()")


class ServerError(UserError):
    """The model server failed. Members are told only whether to try again."""

    def __init__(self, cause: str, *, is_temporary: bool = False) -> None:
        advice = "Try again in a minute." if is_temporary else "The bot's operator can see why."
        super().__init__(
            f"The model server {cause}",
            public_message=f"The characters cannot talk just now. {advice}",
        )


class _ContentPart(BaseModel):
    text: str = ""  # A part that holds reasoning has another field.


class _Message(BaseModel):
    content: str | list[_ContentPart] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None

    @property
    def answer(self) -> str:
        content = self.message.content or ""
        text = content if isinstance(content, str) else "".join(part.text for part in content)
        return _REASONING.sub("", text).strip()

    @property
    def is_cut_off_by_reasoning(self) -> bool:
        """Whether reasoning, hidden or not, used the tokens that the answer needed.

        A long text may be reasoning too: some chat templates put its opening tag in the prompt.
        """
        has_speech_length = _MIN_CUT_OFF_LENGTH <= len(self.answer) <= _MAX_LINE_LENGTH
        return self.finish_reason == "length" and not has_speech_length


class _Completion(BaseModel):
    choices: list[_Choice] = []
    error: Any = None  # A gateway reports a late failure with status 200.


class RemoteBackend:
    """A server's client, which learns what that server accepts."""

    is_remote = True

    def __init__(self, config: ServerConfig) -> None:
        self._config, self._client = config, _create_client(config)
        self._refused_parameters: set[str] = set()
        self._max_tokens = _MAX_TOKENS

    @cached_property
    def model(self) -> str:
        """The configured model, or else the only one that the server lists."""
        if self._config.model:
            return self._config.model
        with self._translate_errors():
            names = [model.id for model in self._client.models.list()]
        if len(names) != 1:
            listed = ", ".join(names[:_MAX_LISTED_MODELS]) or "none"
            raise ServerError(f"lists {len(names)} models ({listed}). Set {MODEL_VARIABLE}.")
        return names[0]

    def sample_lines(
        self,
        prompt: Prompt,
        temperature: float,
        steered_words: Collection[str],
        rng: np.random.Generator,
    ) -> list[Sample]:
        """Sample up to `_CHOICE_COUNT` lines. The API has no portable way to steer words."""
        options = {
            "n": _CHOICE_COUNT if temperature else 1,  # vLLM allows one greedy sample.
            "seed": int(rng.integers(2**31)),
            "temperature": min(temperature, 2),
            "reasoning_effort": "none",
            "chat_template_kwargs": {"enable_thinking": False},
        }
        budget = Budget(_DEADLINE_IN_TIMEOUTS * self._config.timeout_seconds)
        options["max_tokens"] = self._max_tokens
        choices = self._request_choices(prompt, options, budget)
        if choices and all(choice.is_cut_off_by_reasoning for choice in choices):
            options["max_tokens"] = _MAX_REASONING_TOKENS
            choices = self._request_choices(prompt, options, budget)
            self._max_tokens = _MAX_REASONING_TOKENS  # Only now that the server has accepted it.
        elif not any(choice.answer for choice in choices):
            options["seed"] = int(rng.integers(2**31))
            choices = self._request_choices(prompt, options, budget)
        if not (samples := [_parse_choice(c, prompt) for c in choices if c.answer]):
            raise ServerError("gave an empty answer twice.", is_temporary=True)
        return samples

    def cache_prompt_prefix(self, prompt: Prompt) -> None:
        """Do nothing: the server has its own cache."""

    def _request_choices(
        self, prompt: Prompt, options: dict[str, Any], budget: Budget
    ) -> list[_Choice]:
        """Request a completion, dropping refused options and excess history, and with retries."""
        model, retry_count, refused = self.model, 0, set(self._refused_parameters)
        prompt = prompt.limit_history(lambda text: len(text.encode()), _MAX_HISTORY_BYTES)
        with self._translate_errors():
            while True:
                body = {k: v for k, v in options.items() if k not in refused}
                if "max_tokens" not in body:
                    body["max_completion_tokens"] = options["max_tokens"]
                try:
                    choices = self._post_completion(model, format_messages(prompt), body, budget)
                    self._refused_parameters |= refused  # Success shows that they were the cause.
                    return choices
                except (openai.APIError, httpx2.TransportError) as error:
                    if _is_context_overflow(error) and len(prompt.history) > 1:
                        prompt = prompt._replace(history=prompt.history[-1:])
                    elif named := _find_refused_parameters(error, body):
                        refused |= named
                    elif (delay := _get_retry_delay(error, retry_count)) < budget.remaining_seconds:
                        retry_count += 1
                        time.sleep(delay)
                    else:
                        if _is_context_overflow(error):
                            self._max_tokens = _MAX_TOKENS
                        raise

    def _post_completion(
        self, model: str, messages: list[Any], body: dict[str, Any], budget: Budget
    ) -> list[_Choice]:
        """Make one request. Its timeout covers the whole body, which a server may send slowly."""
        timeout = Budget(min(self._config.timeout_seconds, budget.remaining_seconds + 0.001))
        content = bytearray()
        with self._client.chat.completions.with_streaming_response.create(
            model=model, messages=messages, extra_body=body, timeout=timeout.seconds
        ) as response:
            for chunk in response.iter_bytes():
                content += chunk
                if not timeout.remaining_seconds:
                    raise httpx2.ReadTimeout("The response is still incomplete.")
                if len(content) > _MAX_RESPONSE_BYTES:
                    raise ServerError(f"sent more than {_MAX_RESPONSE_BYTES:,} bytes.")
        completion = _Completion.model_validate_json(content)
        if not completion.model_fields_set:
            raise ValueError("The response has neither choices nor an error.")
        return completion.choices

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert the SDK's errors to a ServerError that names the setting to change."""
        try:
            yield
        except openai.APITimeoutError, httpx2.TimeoutException:
            raise ServerError(
                f"did not answer in {self._config.timeout_seconds:g} s. Raise {TIMEOUT_VARIABLE}, "
                "or lower WHOSAIDIT_LLM_CONCURRENCY.",
                is_temporary=True,
            ) from None
        except openai.APIConnectionError, httpx2.TransportError:
            raise ServerError(
                f"cannot be reached at {self._config.url}. Start it, or correct {URL_VARIABLE}.",
                is_temporary=True,
            ) from None
        except openai.APIStatusError as error:
            raise _describe_status_error(error) from None
        except ValidationError, openai.OpenAIError, AttributeError, ValueError:
            raise ServerError(
                f"did not answer in OpenAI's format. Check that {URL_VARIABLE} ends in /v1."
            ) from None


@cache
def get_remote_backend(config: ServerConfig) -> RemoteBackend:
    """Return the backend for `config`, whose connections all shows share."""
    return RemoteBackend(config)


def _create_client(config: ServerConfig) -> openai.OpenAI:
    """Create a client that ignores `OPENAI_*` variables, whose keys and ids are for OpenAI."""
    hidden = {name: os.environ.pop(name) for name in [*os.environ] if name.startswith("OPENAI_")}
    try:
        return openai.OpenAI(
            base_url=config.url,
            api_key=config.api_key or "none",
            timeout=config.timeout_seconds,
            max_retries=0,  # The SDK's own retries have no overall deadline.
        )
    finally:
        os.environ |= hidden


def format_messages(prompt: Prompt) -> list[Any]:
    """Convert `prompt` to alternating chat messages. Only the last differs from an earlier call."""
    exchanges, request = prompt.split_exchanges()
    if prompt.opening:
        request.append(f"(Begin with exactly these words: {prompt.opening})")
    messages = [("system", prompt.system)]
    for question, answer in exchanges:
        messages += [("user", question), ("assistant", [answer])]
    return [
        {"role": role, "content": "\n".join(map(_format_row, rows))}
        for role, rows in (*messages, ("user", request))
    ]


def _format_row(row: Row) -> str:
    text = f"{row.speaker}: {row.text}" if isinstance(row, Turn) else row
    return collapse_whitespace(text).translate(_INERT_BRACKETS)


def _parse_choice(choice: _Choice, prompt: Prompt) -> Sample:
    """Return the first line of speech, without its cue, quotation marks and stage directions."""
    cue = re.compile(rf"^(?:\w+ )?{re.escape(prompt.speaker)}(?:'s)?(?: \w+)? ?:", re.IGNORECASE)
    speeches = []
    for row in choice.answer.replace("**", "").splitlines():
        speech = collapse_whitespace(_STAGE_DIRECTION.sub("", row).replace("*", ""))
        if speech := cue.sub("", speech).strip():
            speeches.append(speech)
    text = speeches[0] if speeches else ""
    if text.startswith(('"', "“")):
        text = re.sub('["“”]', "", text).strip()
    if opening := prompt.opening:
        has_opening = text.casefold().startswith(opening.casefold())
        text = opening + (text[len(opening) :] if has_opening else f"… {text}")
    is_finished = choice.finish_reason in ("stop", None) or len(speeches) > 1
    return Sample(text[:_MAX_LINE_LENGTH], is_finished and len(text) <= _MAX_LINE_LENGTH)


def _is_context_overflow(error: Exception) -> bool:
    is_response = isinstance(error, openai.APIStatusError)
    return is_response and bool(_CONTEXT_OVERFLOW.search(str(error)))


def _find_refused_parameters(error: Exception, sent: Iterable[str]) -> set[str]:
    """Return the optional parameters among `sent` that `error` names."""
    status = getattr(error, "status_code", None)  # llama.cpp has refused `n` with a 500.
    if status not in (400, 422, 500) or _is_context_overflow(error):
        return set()
    patterns = ((name, _REFUSAL_PATTERNS.get(name)) for name in sent)
    return {name for name, pattern in patterns if pattern and re.search(pattern, str(error))}


def _get_retry_delay(error: Exception, retry_count: int) -> float:
    """Return the seconds to wait before another attempt, or infinity if there is to be none."""
    delay = _FIRST_RETRY_SECONDS * 4**retry_count if retry_count < _MAX_RETRIES else math.inf
    if not isinstance(error, openai.APIStatusError):
        return delay
    if error.status_code < 500 and error.status_code not in (408, 429):
        return math.inf
    retry_after = error.response.headers.get("Retry-After", "")
    return max(delay, int(retry_after)) if retry_after.isdecimal() else delay


def _describe_status_error(error: openai.APIStatusError) -> ServerError:
    status = error.status_code
    if status in (401, 403) or (status == 400 and _INVALID_KEY.search(str(error))):
        return ServerError(f"refused the key (status {status}). Check {API_KEY_VARIABLE}.")
    if status == 402:
        return ServerError("requires payment (status 402). Check the account's credit.")
    if status == 404 or (status == 400 and _INVALID_MODEL.search(str(error))):
        return ServerError(
            f"has no such model or path (status {status}). Check {MODEL_VARIABLE}, and that "
            f"{URL_VARIABLE} ends in /v1."
        )
    if status == 429:
        return ServerError(
            "is limiting requests (status 429). Check its quota, or lower "
            "WHOSAIDIT_LLM_CONCURRENCY.",
            is_temporary=True,
        )
    if status == 413 or _is_context_overflow(error):
        return ServerError(
            "found the prompt too long. Give each request a context of 2048 tokens, "
            "or 6144 for a reasoning model."
        )
    return ServerError(f"answered with status {status}. See its log.", is_temporary=status >= 500)

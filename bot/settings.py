"""Settings, from the environment or a `.env` file in the working directory."""

import os
import re
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from platformdirs import user_data_path
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict
lazy from tzlocal import get_localzone

from ml.common.device import DEVICE_PATTERN, DEVICE_VARIABLE
from ml.common.hub import DEFAULT_ENCODER, select_default_base
from ml.errors import UserError
from ml.generator.backends.interface import DEFAULT_TIMEOUT_SECONDS
from ml.plan import Plan

TOKEN_INSTRUCTIONS = (
    "At https://discord.com/developers/applications make an application, open Bot, press "
    "Reset Token, and put DISCORD_TOKEN=<the token> in a file called .env in this directory."
)
_PREFIX = "WHOSAIDIT_"
_TOKEN_VARIABLE = "DISCORD_TOKEN"
_TOKEN_PATTERN = re.compile(r"[\w-]+\.[\w-]+\.[\w-]+", re.ASCII)
_SERVER_URL_PATTERN = re.compile(r"https?://([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?(/[^\s@?#]*)?")
_PADDING = " \t\r\n\"'"  # `docker run --env-file` keeps quotes.
_CHILD_VARIABLE = "_WHOSAIDIT_CHILD"


class Settings(BaseSettings):
    """Each field is set as `WHOSAIDIT_<NAME>`, apart from `DISCORD_TOKEN`."""

    model_config = SettingsConfigDict(
        env_prefix=_PREFIX,
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        hide_input_in_errors=True,
    )

    discord_token: SecretStr | None = Field(
        default=None, validation_alias=_TOKEN_VARIABLE, description="The bot's token"
    )
    home: Path = Field(
        default_factory=lambda: user_data_path("whosaidit"),
        description="The directory that holds shows, models and scores",
    )
    encoder: str = Field(
        default=DEFAULT_ENCODER, description="The classifier's encoder: a hub name or a directory"
    )
    base: str = Field(
        default_factory=select_default_base,
        description="The generator's base model: a hub name or a directory",
    )
    device: str = Field(
        default="auto",
        pattern=DEVICE_PATTERN,
        description="The torch device: auto, cpu, cuda, cuda:N or mps",
    )
    llm_url: str | None = Field(
        default=None,
        description="An OpenAI-compatible server that generates in place of the base; ends in /v1",
    )
    llm_model: str | None = Field(default=None, description="The model to ask that server for")
    llm_api_key: SecretStr | None = Field(default=None, description="That server's API key")
    llm_concurrency: int = Field(
        default=8, ge=1, le=512, description="How many requests that server gets at once"
    )
    llm_seconds: float = Field(
        default=DEFAULT_TIMEOUT_SECONDS, gt=0, description="The timeout for each of those requests"
    )
    retrain_minutes: float = Field(
        default=10, gt=0, description="The time budget for each show when it is retrained"
    )
    retrain_at: str = Field(
        default="daily at 04:00",
        description="When the bot retrains, in the host's time zone: cron, plain terms or `never`",
    )
    loaded_shows: int = Field(
        default=4, ge=1, description="How many shows the bot keeps in memory at once"
    )
    reply_seconds: float = Field(
        default=120, gt=0, description="The timeout for one answer, after which the worker restarts"
    )
    user_install: bool = Field(
        default=False, description="Whether lookups also work as a user-installed app"
    )
    privacy_url: str | None = Field(
        default=None,
        pattern=r"^https?://[^\s/<>]+\.[^\s<>]+$",
        max_length=512,
        description="The privacy policy that /privacy links to, if not the application's",
    )
    contact: str | None = Field(
        default=None,
        max_length=200,
        description="How members reach the operator, if not as the application's owner",
    )

    @field_validator("discord_token", mode="before")
    @classmethod
    def _strip_token(cls, token: str | None) -> str | None:
        """Remove a "Bot " prefix and any quotes."""
        return token and token.strip(_PADDING).removeprefix("Bot ")

    @field_validator("llm_url")
    @classmethod
    def _strip_server_url(cls, url: str | None) -> str | None:
        """Remove quotes, and refuse a malformed URL or one with credentials or a query."""
        url = url and url.strip(_PADDING)
        if url and not _SERVER_URL_PATTERN.fullmatch(url):
            raise ValueError("expected a URL such as http://localhost:8080/v1, without a key")
        return url

    @field_validator("llm_api_key", mode="before")
    @classmethod
    def _strip_api_key(cls, key: str | None) -> str | None:
        """Remove quotes and a "Bearer " prefix, and refuse what an HTTP header cannot hold."""
        key = key and key.strip(_PADDING).removeprefix("Bearer ")
        if key and not (key.isascii() and key.isprintable()):
            raise ValueError("an API key has only printable ASCII characters")
        return key

    @field_validator("home")
    @classmethod
    def _make_absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @classmethod
    def load(cls) -> Self:
        """Read the settings, and export all but the token, for `ml` and for child processes.

        Raise UserError, naming the variable, if one is invalid.
        """
        options: dict[str, Any] = {"_env_file": None} if _CHILD_VARIABLE in os.environ else {}
        try:
            settings = cls(**options)
        except ValidationError as error:
            detail = error.errors()[0]
            name = f"{_PREFIX}{detail['loc'][0]}".upper()
            # The value is left out: it could be a token on the wrong line.
            raise UserError(f"The setting {name} is not valid: {detail['msg']}.") from None
        os.environ |= settings._format_variables() | {
            f"{_PREFIX}HOME": str(settings.home),
            DEVICE_VARIABLE: settings.device,
        }
        return settings

    def _format_variables(self) -> dict[str, str]:
        """Return the environment variable of each setting that was given, except the token."""
        values = self.model_dump(exclude_unset=True, exclude_none=True, exclude={"discord_token"})
        return {
            f"{_PREFIX}{name}".upper(): (
                value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            )
            for name, value in values.items()
        }

    def plan(self, minutes: float) -> Plan:
        """Return a plan to train both models for `minutes` from the configured encoder and base."""
        return Plan(minutes, encoder=self.encoder, base=self.base)

    def get_token(self) -> str:
        """Return the Discord token. Raise UserError if it is missing or malformed."""
        if self.discord_token is None:
            raise UserError(f"{_TOKEN_VARIABLE} is not set. {TOKEN_INSTRUCTIONS}")
        token = self.discord_token.get_secret_value()
        if not _TOKEN_PATTERN.fullmatch(token):
            raise UserError(
                f"{_TOKEN_VARIABLE} does not look like a bot token, which has three parts "
                f"separated by dots. {TOKEN_INSTRUCTIONS}"
            )
        return token


def create_child_environment(home: Path) -> dict[str, str]:
    """Return the environment for a child process that works in `home`.

    It has the settings that this process loaded, except the token, and makes `Settings.load` skip
    `.env`, which may have changed since.
    """
    configured = {f"{_PREFIX}HOME": str(home), _CHILD_VARIABLE: "1"}
    replaced_names = {_TOKEN_VARIABLE, *configured}  # Settings match them in any letter case.
    return {n: v for n, v in os.environ.items() if n.upper() not in replaced_names} | configured


def get_local_timezone() -> ZoneInfo:
    """Return the host's time zone, or UTC if it has no IANA name, as with `TZ=UTC0`."""
    try:
        return ZoneInfo(str(get_localzone()))
    except ZoneInfoNotFoundError, ValueError:
        return ZoneInfo("UTC")

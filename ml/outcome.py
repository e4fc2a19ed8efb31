"""The metrics of one trained model, which are stored beside its weights."""

from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel, Field

_FILE = "outcome.json"


class CurvePoint(NamedTuple):
    """The training and validation losses after `seconds` of training."""

    seconds: float
    train: float
    validation: float


class Outcome(BaseModel, validate_assignment=True, ser_json_inf_nan="constants"):
    """`losses` holds each validation line's loss by `Line.key`. Fields are stored by name.

    `resumed_losses` are those of the resumed weights in the same run, and are not stored.
    """

    figures: dict[str, float] = {}
    losses: dict[int, float] = {}
    resumed_losses: dict[int, float] = Field(default={}, exclude=True)
    curve: list[CurvePoint] = []
    converged: bool = False
    notes: list[str] = []

    def save(self, directory: Path) -> None:
        (directory / _FILE).write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls.model_validate_json((directory / _FILE).read_bytes())

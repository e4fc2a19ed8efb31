"""The puzzle's buttons and its guess form.

A `custom_id` holds all that a click needs, so both work after a restart, and nothing about the
answer. Posted messages depend on the templates: they are a stored format.
"""

import re
from collections.abc import Iterable
from typing import Any, Protocol, cast

from discord import ButtonStyle, SelectOption
from discord.ui import Button, Label, Modal, Select, TextDisplay, TextInput, View

from bot.client import Interaction
from bot.cogs.puzzle.embeds import PuzzleEmbeds
from bot.cogs.quiz.buttons import REPORT_REASONS
from bot.formatting import format_plain_text
from bot.quiz.puzzle import MAX_GUESSES, Board, Mark, Puzzle
from bot.quiz.typed_answers import MAX_ANSWER_LENGTH
from bot.services.puzzles import GuessRequest
from bot.ui.buttons import PersistentButton
from bot.ui.views import create_stateless_view

_FORM_ID_PATTERN = re.compile(r"puzzle:form:(\d+):(\d)")


class _ClickHandler(Protocol):
    async def handle_click(self, interaction: Interaction, action: str, puzzle_id: int) -> None: ...


class PuzzleButton(PersistentButton, template=r"puzzle:([a-z]+):(\d+)"):
    """Any button of a puzzle. Its action is a verb, or the key of a report reason."""

    async def handle_click(self, interaction: Interaction, action: str, puzzle_id: str) -> None:
        """Delegate to the cog."""
        cog = cast(_ClickHandler, interaction.client.get_cog("PuzzleCog"))
        await cog.handle_click(interaction, action, int(puzzle_id))


def create_public_view(puzzle: Puzzle, now: float) -> View:
    """Return the buttons under a schedule's post or a shared grid."""
    label = "Play" if puzzle.is_open(now) else "Play today's"
    return create_stateless_view(
        _create_button(puzzle, "play", label, "🧩", ButtonStyle.primary),
        _create_button(puzzle, "results", "Results", "📊"),
    )


def create_board_view(puzzle: Puzzle, board: Board, now: float) -> View:
    """Return the buttons under a private board."""
    if board.is_finished:
        first = _create_button(puzzle, "share", "Share", "📣", ButtonStyle.success)
    elif puzzle.is_open(now):
        first = _create_button(
            puzzle, "guess", _format_guess_label(board), "✏️", ButtonStyle.primary
        )
    else:
        first = _create_button(puzzle, "play", "Play today's", "🧩", ButtonStyle.primary)
    return create_stateless_view(
        first,
        _create_button(puzzle, "results", "Results", "📊"),
        _create_button(puzzle, "report", "Report", "🚩"),
    )


def create_report_view(puzzle: Puzzle, can_withdraw: bool) -> View:
    """Return a button for each report reason and, if `can_withdraw`, one that hides the puzzle."""
    buttons = [_create_button(puzzle, key, label) for key, label in REPORT_REASONS.items()]
    if can_withdraw:
        label = "Withdraw it for everyone"
        buttons.append(_create_button(puzzle, "withdraw", label, style=ButtonStyle.danger))
    return create_stateless_view(*buttons)


def create_guess_form(embeds: PuzzleEmbeds, board: Board) -> Modal:
    """Return a form for the unsolved parts of `board`. It is stopped, so discord.py stores none."""
    content = board.content
    custom_id = f"puzzle:form:{embeds.puzzle.id}:{len(board.guesses)}"
    form = Modal(title=_format_guess_label(board), custom_id=custom_id)
    form.add_item(TextDisplay(embeds.format_scene(board)))

    def add_select(name: str, prompt: str, choices: Iterable[tuple[int, str]]) -> None:
        options = [
            SelectOption(label=format_plain_text(label, embeds.allow_swearing), value=str(index))
            for index, label in choices
        ]
        if len(options) > 1:
            form.add_item(Label(text=prompt, component=Select(custom_id=name, options=options)))

    speakers = ((content.speakers.index(name), name) for name in board.list_speakers())
    add_select("speaker", "Who said it?", speakers)
    episodes = ((content.episodes.index(each), each.format()) for each in board.list_episodes())
    add_select("episode", "In which episode?", episodes)
    if board.last_marks.words is not Mark.CORRECT:
        text_input: TextInput[Modal] = TextInput(
            custom_id="words",
            placeholder=format_plain_text(board.format_letters()),
            required=False,
            max_length=MAX_ANSWER_LENGTH,
        )
        form.add_item(Label(text="What is missing?", component=text_input))
    form.stop()
    return form


def parse_guess_form(data: Any) -> tuple[int, GuessRequest] | None:
    """Return the puzzle id and the guess in an interaction's `data`, if it is a submitted form."""
    if not (match := _FORM_ID_PATTERN.fullmatch(data.get("custom_id", ""))):
        return None
    inputs = {
        label["component"]["custom_id"]: label["component"]
        for label in data["components"]
        if "component" in label
    }
    speaker_index, episode_index = (
        int(inputs[name]["values"][0]) if name in inputs else None
        for name in ("speaker", "episode")
    )
    words = inputs.get("words", {}).get("value") or ""
    return int(match[1]), GuessRequest(int(match[2]), speaker_index, episode_index, words)


def _format_guess_label(board: Board) -> str:
    return f"Guess {len(board.guesses) + 1} of {MAX_GUESSES}"


def _create_button(
    puzzle: Puzzle,
    action: str,
    label: str,
    emoji: str | None = None,
    style: ButtonStyle = ButtonStyle.secondary,
) -> PuzzleButton:
    custom_id = f"puzzle:{action}:{puzzle.id}"
    return PuzzleButton(Button(label=label, emoji=emoji, style=style, custom_id=custom_id))

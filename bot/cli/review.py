"""The review command: prompts for reported lines, uncertain cues and likely aliases."""

from collections.abc import Sequence
from typing import Annotated

import typer

from bot.cli.common import ShowName, console, get_library, open_show, prompt_line, show_progress_bar
from bot.cli.printing import print_turn
from ml.errors import UserError
from ml.lines import Line
lazy from bot.services.reports import resolve_report
lazy from bot.storage.reports import ReportedLine
lazy from bot.storage.store import STORE_FILE, Store
lazy from ml.retraining import update_search_index
lazy from ml.shows import aliases, corrections
lazy from ml.shows.importing import refresh_sources
lazy from ml.shows.show import Show

app = typer.Typer()


class _QuitError(Exception):
    """The user quit, or the input ended. Earlier answers are already committed."""


@app.command("review")
def review_show(
    name: ShowName,
    limit: Annotated[
        int, typer.Option("--most", min=1, help="How many questions of each kind.")
    ] = 20,
) -> None:
    """Go through reported lines, uncertain speakers and likely aliases. Answers are kept."""
    with open_show(name) as show, Store(get_library().home / STORE_FILE) as store:
        revision, cue_labels = show.revision, corrections.get_cue_labels(show)
        try:
            _review_reports(show, store, limit)
            _review_uncertain_cues(show, limit)
            _review_aliases(show, limit)
            console.print("There is nothing more to review.")
        except _QuitError:
            pass
        if corrections.get_cue_labels(show) != cue_labels:
            with show_progress_bar() as progress:
                for file, reason in refresh_sources(show, progress).skipped:
                    console.print(f"Skipped {file}: {reason}", soft_wrap=True)
        if show.revision != revision:
            update_search_index(get_library(), name)
            console.print(f"The next retrain uses your changes: whosaidit retrain {show.name}")


def _review_reports(show: Show, store: Store, limit: int) -> None:
    for reported, reasons, player_count in store.reports.list_pending(show.name)[:limit]:
        console.rule(f"Reported by {player_count}: {', '.join(reasons)}")
        if line := reported.find_line(show.lines()):
            choice = _prompt_and_apply_correction(show, line)
        else:
            speaker = show.resolve_name(reported.speaker or "")
            console.print(f"{speaker}: {reported.text}", soft_wrap=True)
            choice = _prompt_unmatched_report(show, reported)
        if choice:
            resolve_report(store, show.name, reported, is_excluded=choice == "exclude")


def _prompt_unmatched_report(show: Show, reported: ReportedLine) -> str | None:
    """Ask about a generated or removed line. Return the choice, or None if the report stays."""
    if not reported.is_generated:
        question = "It is no longer in the show. Dismiss the report?"
        return "dismiss" if _prompt_choice(question, ["yes", "no"]) == "yes" else None
    choice = _prompt_choice("It was generated. What about it in Real or bot?", ["keep", "exclude"])
    if choice == "exclude":
        corrections.exclude_generated_line(show, reported.key)
    return choice


def _prompt_and_apply_correction(show: Show, line: Line) -> str | None:
    """Print `line` in context, and apply the user's choice. Return it, or None if they skip."""
    before, after = show.get_context(line, before=2)
    for context_line in (*before, line, *after):
        print_turn(context_line, style="" if context_line is line else "dim")
    choice = _prompt_choice("What about it?", ["keep", "exclude", "reassign"])
    if choice == "exclude":
        corrections.exclude_line(show, line)
    while choice == "reassign":
        if not (answer := _prompt_or_quit("Its speaker")):
            return None
        try:
            corrections.correct_speaker(show, line, show.find_speaker(answer))
        except UserError as error:
            console.print(str(error), soft_wrap=True)
        else:
            break
    return choice


def _review_uncertain_cues(show: Show, limit: int) -> None:
    for cue in corrections.list_uncertain_cues(show)[:limit]:
        prediction = "a speaker" if cue.probability >= 0.5 else "ordinary text"
        console.rule(f"Read as {prediction}, {cue.occurrences} time{'s' * (cue.occurrences > 1)}")
        console.print(cue.example, style="dim", soft_wrap=True)
        if choice := _prompt_choice(f"Is “{cue.name}” a speaker?", ["yes", "no"]):
            corrections.label_cue(show, cue, is_speaker=choice == "yes")


def _review_aliases(show: Show, limit: int) -> None:
    for alias, name in aliases.suggest_aliases(show)[:limit]:
        counts = show.speakers()
        if alias in counts and name in counts:  # An earlier answer may have merged either.
            console.rule("A likely alias")
            question = (
                f"Is {alias} ({counts[alias]:,} lines) the same as {name} ({counts[name]:,})?"
            )
            choice = _prompt_choice(question, ["yes", "no"])
            if choice == "yes":
                aliases.add_alias(show, alias, name)
            elif choice == "no":
                aliases.mark_distinct(show, alias, name)


def _prompt_choice(question: str, choices: Sequence[str]) -> str | None:
    """Return the element of `choices` whose prefix the user types, or None for an empty answer."""
    menu = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in (*choices, "quit"))
    while answer := _prompt_or_quit(f"{question} {menu}, or Enter to skip").lower():
        if "quit".startswith(answer):
            raise _QuitError
        if matches := [choice for choice in choices if choice.startswith(answer)]:
            return matches[0]
    return None


def _prompt_or_quit(question: str) -> str:
    if (answer := prompt_line(question)) is None:
        raise _QuitError
    return answer

"""The quiz's buttons and their callbacks.

A `custom_id` holds all that a click needs, so buttons work after a restart, and nothing about the
answer. Posted messages depend on the templates: they are a stored format.
"""

from typing import Any, Protocol, cast

from discord import ButtonStyle, InteractionType
from discord.ui import Button, Label, Modal, TextDisplay, TextInput, View

from bot.client import Interaction
from bot.cogs.quiz import clock
from bot.cogs.quiz.embeds import ALREADY_ANSWERED_MESSAGE, OPTION_LETTERS, QuizEmbeds
from bot.cogs.quiz.standings import FinalStandings
from bot.formatting import format_plain_text
from bot.quiz.results import Round
from bot.quiz.rules import Game, GameFormat
from bot.quiz.typed_answers import MAX_ANSWER_LENGTH
from bot.services.games import GameService
from bot.services.reports import save_report
from bot.storage.reports import ReportedLine
from bot.ui.buttons import PersistentButton
from bot.ui.errors import respond_on_error
from bot.ui.views import create_stateless_view
from ml.errors import PublicError

REPORT_REASONS = {"speaker": "Wrong speaker", "text": "Garbled text", "unsuitable": "Unsuitable"}
_VOTES = (("up", "👍", "Good one"), ("down", "👎", "Dull"))
_TYPED_PREFIX = "quiz:type:"
_MAX_LABEL_LENGTH = 80


class _QuizStarter(Protocol):
    async def play_again(self, interaction: Interaction, game_id: int) -> None: ...


class AnswerButton(PersistentButton, template=r"quiz:answer:(\d+):(\d)"):
    """One option of a question."""

    async def handle_click(
        self, interaction: Interaction, round_id: str, option_index: str
    ) -> None:
        """Submit the option."""
        await _submit_answer(interaction, int(round_id), int(option_index))


class TypeAnswerButton(PersistentButton, template=rf"{_TYPED_PREFIX}(\d+)"):
    """Opens the modal for a typed answer, which `handle_typed_answer` receives."""

    async def handle_click(self, interaction: Interaction, round_id: str) -> None:
        """Open the modal, unless the answer would be refused."""
        bot, user_id = interaction.client, interaction.user.id
        game, round_ = bot.store.games.find_round(interaction.guild_id or 0, int(round_id))
        if bot.store.games.get_picked_option(round_.id, user_id) is not None:
            raise PublicError(ALREADY_ANSWERED_MESSAGE)
        GameService(bot.store).check_can_answer(game, round_, user_id, clock.get_time())
        modal = Modal(title=round_.question.mode.label, custom_id=self.custom_id)
        # The modal covers the question, so it repeats it.
        modal.add_item(
            TextDisplay(QuizEmbeds.from_game(bot, game).format_open_text(round_.question))
        )
        text_input: TextInput[Modal] = TextInput(custom_id="answer", max_length=MAX_ANSWER_LENGTH)
        label = "The missing words, in full" if round_.question.is_line else "Your answer"
        description = "You have one try. Small typos are fine."
        modal.add_item(Label(text=label, description=description, component=text_input))
        modal.stop()  # discord.py then keeps no state, which a restart would lose.
        await interaction.response.send_modal(modal)


class VoteButton(PersistentButton, template=r"quiz:vote:(\d+):(up|down)"):
    """Rates the line of a revealed question."""

    async def handle_click(self, interaction: Interaction, round_id: str, direction: str) -> None:
        """Store the vote, which replaces the user's earlier one on that line."""
        store, user_id, is_upvote = interaction.client.store, interaction.user.id, direction == "up"
        game, round_ = store.games.find_round(interaction.guild_id or 0, int(round_id))
        await store.write(
            lambda store: store.question_votes.set_vote(
                game.guild_id, user_id, game.show, round_.question.key, is_upvote=is_upvote
            )
        )
        likelihood = "more" if is_upvote else "less"
        await interaction.response.send_message(
            f"Thanks! That line is now {likelihood} likely to come up in a quiz.", ephemeral=True
        )


class ReportButton(PersistentButton, template=r"quiz:report:(\d+)"):
    """Starts a report of a question's line."""

    async def handle_click(self, interaction: Interaction, round_id: str) -> None:
        """Ask for the reason, in private."""
        prefix = f"quiz:reason:{round_id}"
        buttons = (
            ReportReasonButton(Button(label=label, custom_id=f"{prefix}:{reason}"))
            for reason, label in REPORT_REASONS.items()
        )
        await interaction.response.send_message(
            "What is wrong with this line?", view=create_stateless_view(*buttons), ephemeral=True
        )


class ReportReasonButton(PersistentButton, template=r"quiz:reason:(\d+):(\w+)"):
    """Completes a report."""

    async def handle_click(self, interaction: Interaction, round_id: str, reason_key: str) -> None:
        """Store the report for the operator."""
        bot, user_id = interaction.client, interaction.user.id
        game, round_ = bot.store.games.find_round(interaction.guild_id or 0, int(round_id))
        question, reason = round_.question, REPORT_REASONS[reason_key]
        line = ReportedLine(question.key, question.episode, question.speaker, question.text)
        await save_report(bot.store, bot.library, game.guild_id, user_id, game.show, line, reason)
        await interaction.response.edit_message(
            content="Thank you. It stays out of this server's new games until it has been checked.",
            view=None,
        )


class PlayAgainButton(PersistentButton, template=r"quiz:again:(\d+)"):
    """Starts a game with the parameters of a finished one."""

    async def handle_click(self, interaction: Interaction, game_id: str) -> None:
        """Delegate to the cog, which starts games."""
        cog = cast(_QuizStarter, interaction.client.get_cog("QuizCog"))
        await cog.play_again(interaction, int(game_id))


class OwnResultButton(PersistentButton, template=r"quiz:result:(\d+)"):
    """Shows a player their place in a game with more players than its standings list."""

    async def handle_click(self, interaction: Interaction, game_id: str) -> None:
        """Answer in private."""
        bot = interaction.client
        game = bot.store.games.find_game(interaction.guild_id, int(game_id))
        if not (rounds := bot.store.games.list_closed_rounds(game)):
            raise PublicError("I no longer keep that game's rounds. `/stats` has your totals.")
        standings = FinalStandings(QuizEmbeds.from_game(bot, game), rounds)
        text = standings.format_own_result(interaction.user.id)
        await interaction.response.send_message(text, ephemeral=True)


BUTTON_TYPES = (
    OwnResultButton,
    AnswerButton,
    TypeAnswerButton,
    VoteButton,
    ReportButton,
    ReportReasonButton,
    PlayAgainButton,
)


async def handle_typed_answer(interaction: Interaction) -> None:
    """Submit the text of `interaction` if it comes from the modal of a `TypeAnswerButton`."""
    data = cast(dict[str, Any], interaction.data)
    is_modal = interaction.type is InteractionType.modal_submit
    if is_modal and data["custom_id"].startswith(_TYPED_PREFIX):
        async with respond_on_error(interaction):
            round_id = int(data["custom_id"].removeprefix(_TYPED_PREFIX))
            await _submit_answer(
                interaction, round_id, data["components"][-1]["component"]["value"]
            )


def create_round_view(round_: Round, allow_swearing: bool) -> View:
    """Return a round's buttons. A closed round has the answer in green, and buttons to vote."""
    question = round_.question
    buttons: list[PersistentButton] = []
    open_style = ButtonStyle.secondary if round_.closed else ButtonStyle.primary
    for index, option in enumerate(question.options):
        if question.has_long_options:
            label = OPTION_LETTERS[index]
        else:
            label = format_plain_text(option, allow_swearing, _MAX_LABEL_LENGTH)
        style = ButtonStyle.success if round_.closed and option == question.answer else open_style
        custom_id = f"quiz:answer:{round_.id}:{index}"
        buttons.append(AnswerButton(Button(label=label, style=style, custom_id=custom_id)))
    if question.is_typed:
        custom_id = f"{_TYPED_PREFIX}{round_.id}"
        buttons.append(
            TypeAnswerButton(
                Button(label="Type your answer", style=open_style, custom_id=custom_id)
            )
        )
    for button in buttons:
        button.item.disabled = round_.closed
    if question.is_line:
        custom_id = f"quiz:report:{round_.id}"
        buttons.append(ReportButton(Button(label="Report", emoji="🚩", custom_id=custom_id)))
    if question.is_line and round_.closed:
        # On a row of their own, so that a late click on an option cannot land on them.
        buttons += [
            VoteButton(
                Button(label=label, emoji=emoji, custom_id=f"quiz:vote:{round_.id}:{key}"), row=1
            )
            for key, emoji, label in _VOTES
        ]
    return create_stateless_view(*buttons)


def create_final_standings_view(game: Game, standings: FinalStandings) -> View:
    """Return the button that starts a game like `game`, and one for any unlisted players."""
    label = "Rematch" if game.format is GameFormat.DUEL else "Play again"
    again = Button[View](label=label, style=ButtonStyle.primary, custom_id=f"quiz:again:{game.id}")
    buttons: list[PersistentButton] = [PlayAgainButton(again)]
    if standings.has_unlisted_players:
        buttons.append(
            OwnResultButton(Button(label="My result", custom_id=f"quiz:result:{game.id}"))
        )
    return create_stateless_view(*buttons)


async def _submit_answer(interaction: Interaction, round_id: int, response: int | str) -> None:
    """Store the answer durably, and only then acknowledge it."""
    bot, now = interaction.client, clock.get_time()
    guild_id, user_id = interaction.guild_id or 0, interaction.user.id
    bot.display_names.store_name(interaction)
    receipt = await bot.store.write(
        lambda store: GameService(store).submit_answer(guild_id, round_id, user_id, response, now)
    )
    if receipt.is_new and receipt.game.format is GameFormat.SOLO:
        await interaction.response.defer()  # The reveal follows at once.
        return
    text = QuizEmbeds.from_game(bot, receipt.game).format_receipt(receipt, user_id)
    await interaction.response.send_message(text, ephemeral=True)

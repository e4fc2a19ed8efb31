"""A round's messages: the question, the reveal and the reply to an answer."""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import discord

from bot.client import Bot
from bot.cogs.quiz import clock
from bot.formatting import EMBED_COLOUR, escape_markdown, format_bar, format_plain_text
from bot.quiz.line_filters import format_line_filter
from bot.quiz.questions import Mode, Question
from bot.quiz.results import (
    Answer,
    Round,
    compare_with_model,
    compute_standings,
    compute_team_standings,
)
from bot.quiz.rules import TYPING_SECONDS, Game, GameFormat, Player
from bot.services.games import AnswerReceipt
from bot.ui.visibility import is_swearing_allowed
from ml.errors import UserError
from ml.lines import Turn

OPTION_LETTERS = "ABCD"
TEAM_LABELS = (("🔴", "Red"), ("🔵", "Blue"))
"""The emoji and name of each team."""
ALREADY_ANSWERED_MESSAGE = "You already answered, and only your first answer counts."

_MEDALS = {1: "🥇", 2: "🥈", 3: "🥉"}
_MARKS = {True: "✅", False: "❌"}
_MAX_REVEAL_ROWS = 3
_MAX_LISTED_NAMES = 20
_MAX_VOTE_LABEL_LENGTH = 40
_MAX_HEADING_LENGTH = 140
_MAX_QUOTE_LENGTH = 700


@dataclass(frozen=True)
class QuizEmbeds:
    """Formats one game's messages, filtered by its guild's settings."""

    bot: Bot
    game: Game
    allow_swearing: bool
    team_members: dict[int, Player]
    """The roster by user id, if the game has teams."""

    @classmethod
    def from_game(cls, bot: Bot, game: Game) -> Self:
        """Create the formatter for `game`, with its guild's current settings."""
        roster = bot.store.games.list_players(game) if game.format is GameFormat.TEAMS else []
        team_members = {player.user_id: player for player in roster}
        return cls(bot, game, is_swearing_allowed(bot, game.guild_id), team_members)

    def create_question_embed(self, round_: Round) -> discord.Embed:
        """Show the question of an open round, with its countdown."""
        question = round_.question
        lines = self._format_turns(question.open_context)
        if question.open_text:
            text = self.format_open_text(question)
            is_short = len(question.open_text) <= _MAX_HEADING_LENGTH
            lines.append(f"### {text}" if is_short else f"**{text}**")
        if question.has_long_options and question.options:
            lines += ["", *(self._format_option(question, option) for option in question.options)]
        countdown = f"⏳ Closes {clock.format_timestamp(round_.closes_at or 0)}"
        if self.game.has_roster and self.game.format is not GameFormat.SOLO:
            countdown += ", or sooner if everyone answers"
        return self.create_embed(question.format_prompt(), [*lines, "", countdown], round_)

    def create_round_result_embed(
        self, round_: Round, closed_rounds: Sequence[Round]
    ) -> discord.Embed:
        """Show the answer and votes of `round_`, and the scores over all `closed_rounds`."""
        question = round_.question
        embed = self.create_embed(question.format_answer(), self._format_source(question), round_)
        embed.colour = discord.Colour.green()
        if self.game.format.max_players:
            rows = [self._format_answer(question, answer) for answer in round_.answers]
            embed.add_field(name="Answers", value="\n".join(rows) or "Time ran out.", inline=False)
        else:
            if round_.answers and not question.is_typed:
                votes = self._format_votes(round_)
                embed.add_field(name="How the room voted", value=votes, inline=False)
            embed.add_field(name="Fastest", value=self._format_correct_players(round_))
        if rows := self._format_scores(closed_rounds):
            name = "Score" if self.game.format is not GameFormat.OPEN else "In the lead"
            embed.add_field(name=name, value="\n".join(rows))
        if question.has_model_prediction:
            guess = self._format_model_guess(round_, closed_rounds)
            embed.add_field(name="🤖 The model's guess", value=guess, inline=False)
        return embed

    def format_receipt(self, receipt: AnswerReceipt, user_id: int) -> str:
        """Return the private reply to an answer. It has a verdict only if the answer was typed."""
        question = receipt.round.question
        if not receipt.is_new:
            return ALREADY_ANSWERED_MESSAGE
        if not question.is_typed:
            text = f"🔒 Locked in: **{self._format_option_label(question, receipt.picked)}**."
        elif receipt.picked:
            text = "✅ That's it! Keep it to yourself until the reveal."
        else:
            text = "❌ Not this time."
        if points := self.bot.store.games.get_player_points(self.game, user_id):
            text += f" You have {points:,} points so far."
        if player := self.team_members.get(user_id):
            text += f" You play for {format_team(player.team or 0)}."
        return text

    def format_open_text(self, question: Question) -> str:
        """Return what `question` shows of its text while it is open, in quotes if it is a line."""
        text = self.escape_text(question.open_text, _MAX_QUOTE_LENGTH)
        return f"“{text}”" if question.is_line else text

    def format_summary(self) -> str:
        """Return the game's mode, show, filter and length."""
        game = self.game
        scope = self.escape_text(
            format_line_filter(game.line_filter, self._get_episode_label()), 300
        )
        seconds = game.round_seconds + TYPING_SECONDS * (game.mode is Mode.FINISH)
        return (
            f"**{game.mode.label}** on **{self.escape_text(game.show)}**"
            + f" ({scope})" * bool(scope)
            + f": {game.rounds} round{'s' * (game.rounds > 1)} of {seconds} seconds."
        )

    def format_instructions(self) -> str:
        """Return how to score, and a challenge to beat the model in a mode that it plays."""
        text = "Speed and streaks score more."
        if self.game.mode not in (Mode.FINISH, Mode.TRIVIA):
            text += " My 🤖 model guesses too: can you beat it?"
        return text

    def format_name(self, user_id: int) -> str:
        """Return a player's escaped name."""
        return self.bot.display_names.format_name(self.game.guild_id, user_id)

    def format_names(self, user_ids: Sequence[int], max_count: int = _MAX_LISTED_NAMES) -> str:
        """List the first `max_count` of `user_ids` by name, and count the rest."""
        names = list(map(self.format_name, user_ids[:max_count]))
        if len(user_ids) > max_count:
            names.append(f"{len(user_ids) - max_count} more")
        return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))

    def format_player(self, user_id: int) -> str:
        """Return a player's name, after the emoji of their team if they have one."""
        player, name = self.team_members.get(user_id), self.format_name(user_id)
        return f"{TEAM_LABELS[player.team or 0][0]} {name}" if player else name

    def escape_text(self, text: str, max_length: int = 120) -> str:
        """Mask `text` by the guild's settings, escape it and truncate it to `max_length`."""
        return escape_markdown(text, self.allow_swearing, max_length)

    def create_embed(
        self, title: str, lines: Iterable[str], round_: Round | None = None
    ) -> discord.Embed:
        """Return an embed with the game's footer, and the number of `round_` if it is given."""
        game = self.game
        embed = discord.Embed(
            title=self.escape_text(title, 250), description="\n".join(lines), colour=EMBED_COLOUR
        )
        if round_:
            embed.set_author(name=f"Round {round_.number} of {game.rounds}")
        show = format_plain_text(game.show, self.allow_swearing)
        return embed.set_footer(text=f"{show} · {game.mode.label} · {game.level}")

    def add_pause_field(self, embed: discord.Embed) -> discord.Embed:
        """Add to `embed` the reason why the game's schedule is paused, if it is."""
        schedule = self.bot.store.schedules.get_schedule(self.game.schedule_id or 0)
        if schedule and schedule.paused:
            reason = self.escape_text(schedule.paused)
            note = f"{reason} An admin can restart it with `/quiz resume`."
            embed.add_field(name="This schedule is paused", value=note, inline=False)
        return embed

    def _get_episode_label(self) -> str:
        """Return the code and title of the one episode that the game is limited to, if any."""
        if name := self.game.line_filter.episode:
            with (
                suppress(UserError, OSError, sqlite3.DatabaseError),
                self.bot.library.open(self.game.show) as show,
            ):
                return show.find_episode(name).format()
        return name or ""

    def _format_source(self, question: Question) -> list[str]:
        """Return the line in its context, with its episode, or else the trivia question."""
        text = self.escape_text(question.text, _MAX_QUOTE_LENGTH)
        if not question.is_line:
            return [text]
        lines = [
            *self._format_turns(question.before),
            f"**{self.escape_text(question.speaker)}: {text}**",
            *self._format_turns(question.after),
        ]
        if question.episode and question.mode is not Mode.EPISODE:
            lines.append(f"*From {self.escape_text(question.format_episode())}*")
        return lines

    def _format_votes(self, round_: Round) -> str:
        question, votes = round_.question, round_.votes
        return "\n".join(
            f"`{format_bar(votes[option] / votes.total())} {votes[option]:>2}` "
            + self._format_option(question, option, max_length=_MAX_VOTE_LABEL_LENGTH)
            + " ✅" * (option == question.answer)
            for option in question.options
        )

    def _format_correct_players(self, round_: Round) -> str:
        """List the fastest correct answers, and count the others."""
        answers = [answer for answer in round_.answers if answer.is_correct]
        if not answers:
            return "Nobody got it." if round_.answers else "Nobody answered."
        rows = [
            f"{self.format_player(answer.user_id)} {_format_points(answer)}"
            for answer in answers[:_MAX_REVEAL_ROWS]
        ]
        if round_.question.is_typed:
            rows.append(f"{len(answers)} of {len(round_.answers)} got it")
        elif len(answers) > _MAX_REVEAL_ROWS:
            rows.append(f"and {len(answers) - _MAX_REVEAL_ROWS} more")
        return "\n".join(rows)

    def _format_answer(self, question: Question, answer: Answer) -> str:
        row = f"{_MARKS[answer.is_correct]} {self.format_name(answer.user_id)}"
        if answer.is_correct:
            return f"{row} ({answer.seconds:.1f} s) {_format_points(answer)}"
        return row if question.is_typed else f"{row} picked {self.escape_text(answer.picked)}"

    def _format_scores(self, closed_rounds: Sequence[Round]) -> list[str]:
        """List the teams' scores or, after the first round, those of the leading players."""
        if teams := compute_team_standings(closed_rounds, self.team_members.values()):
            return [f"{format_team(team.team)} {team.points:,}" for team in teams]
        leaders = compute_standings(closed_rounds)[:_MAX_REVEAL_ROWS]
        return [
            f"{self.format_name(leader.user_id)} {leader.points:,}"
            for leader in leaders
            if len(closed_rounds) > 1 and (leader.points or self.game.format.max_players)
        ]

    def _format_model_guess(self, round_: Round, closed_rounds: Sequence[Round]) -> str:
        """Return the model's guess in `round_`, and its score over `closed_rounds`."""
        question, score = round_.question, compare_with_model(closed_rounds)
        if self.game.format.max_players or not round_.answers:  # No list explains the letters.
            prediction = self.escape_text(question.model_prediction, 60)
        else:
            prediction = self._format_option_label(question, question.model_prediction)
        guess = (
            f"{_MARKS[round_.is_model_correct]} {prediction}, {question.model_confidence:.0%} sure"
        )
        if not score.round_count:
            return guess
        if self.game.format is GameFormat.DUEL:  # Two opponents have no common vote.
            return f"{guess} · it has {score.model_correct} of {score.round_count}"
        side = "You" if self.game.format is GameFormat.SOLO else "Humans"
        return f"{guess} · {side} **{score.vote_correct}–{score.model_correct}** model"

    def _format_turns(self, turns: Iterable[Turn]) -> list[str]:
        return [
            f"> {self.escape_text(turn.speaker or 'Someone')}: {self.escape_text(turn.text, 400)}"
            for turn in turns
        ]

    def _format_option(self, question: Question, option: str, max_length: int = 400) -> str:
        text = self.escape_text(option, max_length)
        if question.has_long_options:
            return f"**{self._format_option_label(question, option)}**\u2002{text}"
        return text

    def _format_option_label(self, question: Question, option: str) -> str:
        """Return `option` as its button names it."""
        if question.has_long_options:
            return OPTION_LETTERS[question.options.index(option)]
        return self.escape_text(option)


def format_rank(rank: int, points: int) -> str:
    """Return a medal for a `rank` of 1 to 3 with some `points`, and otherwise the number."""
    return _MEDALS[rank] if points and rank in _MEDALS else f"`{rank:>2}`"


def format_team(team: int) -> str:
    """Return the emoji and name of the team with the index `team`."""
    return " ".join(TEAM_LABELS[team])


def _format_points(answer: Answer) -> str:
    return f"+{answer.points}" + f" 🔥{answer.streak}" * (answer.streak > 1)

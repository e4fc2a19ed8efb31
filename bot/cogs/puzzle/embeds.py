"""The embeds of the daily puzzle: the private board, a schedule's post and the guild's results."""

from dataclasses import dataclass

import discord

from bot.client import Bot
from bot.cogs.quiz.clock import format_timestamp
from bot.formatting import EMBED_COLOUR, escape_markdown
from bot.quiz import puzzle_text
from bot.quiz.puzzle import MAX_GUESSES, Board, Mark, Puzzle, PuzzleRecord
from bot.storage.puzzles import Solver
from bot.ui.visibility import is_swearing_allowed
from ml.lines import Turn

_MAX_CONTEXT_LENGTH = 300
_MAX_ROW_LENGTH = 160
_MAX_HINT_LENGTH = 330
_MAX_LARGE_HEADING_LENGTH = 100


@dataclass(frozen=True)
class PuzzleEmbeds:
    """Builds the embeds of `puzzle`, which has passed `PuzzleService.apply_guild_filters`."""

    bot: Bot
    puzzle: Puzzle

    @property
    def allow_swearing(self) -> bool:
        return is_swearing_allowed(self.bot, self.puzzle.guild_id)

    def format_scene(self, board: Board) -> str:
        """Return the puzzle's line between the adjacent lines that `board` has revealed."""
        return self._format_turns(*board.list_scene_turns())

    def format_share_text(self, board: Board, record: PuzzleRecord) -> str:
        show = self._escape(self.puzzle.show)
        return puzzle_text.format_share_text(self.puzzle.number, show, board, record)

    def create_board_embed(self, board: Board, record: PuzzleRecord) -> discord.Embed:
        """Build the private view of an open puzzle that the player has not finished."""
        embed = self._create_embed(self.format_scene(board))
        if board.last_marks.words is not Mark.CORRECT:
            letters = board.format_letters().replace("`", "'")
            embed.add_field(name="Missing", value=f"`{letters}`", inline=False)
        if hints := puzzle_text.list_hint_sentences(board):
            value = "\n".join(self._escape(hint, _MAX_HINT_LENGTH) for hint in hints)
            embed.add_field(name="Hints", value=value, inline=False)
        if board.guesses:
            self._add_guesses_field(embed, board)
            return embed.set_footer(text=puzzle_text.format_legend(board))
        streak = f" Your streak: 🔥{record.streak}." if record.streak else ""
        closing = f"It closes {format_timestamp(self.puzzle.closes_at)}.{streak}"
        rules = f"{puzzle_text.RULES} Every miss reveals more. {closing}"
        return embed.add_field(name="How to play", value=rules, inline=False)

    def create_outcome_embed(self, board: Board, record: PuzzleRecord, now: float) -> discord.Embed:
        """Build the private view of the answer, once the player or the puzzle has finished."""
        question = self.puzzle.content.question
        scene = self._format_turns(
            question.before, Turn(question.speaker, question.text), question.after
        )
        rows = [f"### {puzzle_text.format_outcome(board)}", scene, self._format_episode()]
        embed = self._create_embed("\n".join(rows))
        if board.guesses:
            self._add_guesses_field(embed, board)
        distribution = puzzle_text.format_distribution(record.solved_counts)
        summary = f"{puzzle_text.format_record(record)}\n```\n{distribution}\n```"
        embed.add_field(name="Your record", value=summary, inline=False)
        if now < self.puzzle.closes_at:
            embed.add_field(name="Next puzzle", value=format_timestamp(self.puzzle.closes_at))
            if board.is_solved:
                embed.add_field(name="Points", value=f"+{board.compute_points(record.streak)}")
        return embed

    def create_post_embed(self) -> discord.Embed:
        """Build the public invitation to an open puzzle."""
        text = self.puzzle.content.open_text
        heading = "##" if len(text) <= _MAX_LARGE_HEADING_LENGTH else "###"
        line = "" if self._is_reported() else f"{heading} “{self._escape(text)}”\n"
        closing = f"It closes {format_timestamp(self.puzzle.closes_at)}."
        return self._create_embed(f"{line}{puzzle_text.RULES} Only you see your guesses. {closing}")

    def create_results_embed(self, now: float) -> discord.Embed:
        """Build the guild's results. They include the answer only after the puzzle has closed."""
        puzzle, question = self.puzzle, self.puzzle.content.question
        results = self.bot.store.puzzles.get_results(puzzle)
        solved_count, rows = sum(results.solved_counts), []
        if not (puzzle.is_open(now) or self._is_reported()):
            rows += [self._format_turns([], Turn(question.speaker, question.text), [])]
            rows += [self._format_episode(), ""]
        if not results.player_count:
            rows.append("Nobody has played yet." if puzzle.is_open(now) else "Nobody played.")
        else:
            suffix = " so far" if puzzle.is_open(now) else ""
            rows.append(f"**{solved_count:,} of {results.player_count:,}** solved it{suffix}.")
        embed = self._create_embed("\n".join(rows), prefix="Results: ")
        if solved_count:
            solvers = "\n".join(map(self._format_solver, results.top_solvers))
            embed.add_field(name="Fewest guesses", value=solvers)
            distribution = puzzle_text.format_distribution(results.solved_counts)
            embed.add_field(name="Guesses needed", value=f"```\n{distribution}\n```")
        return embed

    def _create_embed(self, description: str, prefix: str = "") -> discord.Embed:
        embed = discord.Embed(description=description, colour=EMBED_COLOUR)
        return embed.set_author(name=prefix + puzzle_text.format_title(self.puzzle))

    def _add_guesses_field(self, embed: discord.Embed, board: Board) -> None:
        rows = (puzzle_text.format_guess(board, guess) for guess in board.guesses)
        value = "\n".join(self._escape(row, _MAX_ROW_LENGTH) for row in rows)
        embed.add_field(name="Speaker · episode · words", value=value, inline=False)

    def _format_turns(self, before: list[Turn], line: Turn, after: list[Turn]) -> str:
        def format_turn(turn: Turn, limit: int = _MAX_CONTEXT_LENGTH) -> str:
            speaker = self._escape(turn.speaker or "Someone", 80)
            return f"{speaker}: {self._escape(turn.text, limit)}"

        return "\n".join(
            [
                *(f"> {format_turn(turn)}" for turn in before),
                f"**{format_turn(line, limit=1000)}**",
                *(f"> {format_turn(turn)}" for turn in after),
            ]
        )

    def _format_episode(self) -> str:
        return f"📺 {self._escape(self.puzzle.content.episode.format(), _MAX_ROW_LENGTH)}"

    def _format_solver(self, solver: Solver) -> str:
        name = self.bot.display_names.format_name(self.puzzle.guild_id, solver.user_id)
        streak = f" 🔥{solver.streak}" if solver.streak > 1 else ""
        return f"`{solver.guess_count}/{MAX_GUESSES}` {name}{streak}"

    def _is_reported(self) -> bool:
        reported = self.bot.store.reports.get_texts_by_key(self.puzzle.guild_id, self.puzzle.show)
        return self.puzzle.content.was_reported or self.puzzle.content.question.key in reported

    def _escape(self, text: str, limit: int = 1000) -> str:
        return escape_markdown(text, self.allow_swearing, limit)

"""Read plays and fan transcripts, in which the wording tells speech from action."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise

from ml.lines import normalize_text, split_words
from ml.transcripts.cues import MIN_CUES_PER_ROW, SplitText
from ml.transcripts.headings import CREDIT, SLUGLINE, is_scene_heading, is_transition
from ml.transcripts.line_builder import LineBuilder
from ml.transcripts.text import are_sentences, ends_sentence, split_directions

_ENTRANCE = re.compile(r"\s*_?(?:(?:Re-?e|E)nter [A-Z]|Exit(?: [A-Z]|\.?_?$)|Exeunt\b)")
_SPEECH_MARKER = re.compile(
    r"[?!？！¿¡我你私僕俺]|\bI\b|\b(?i:me|my|we|our|you|your|thou|thee|thy|yes|yeah|okay|oh|let's"
    r"|ich|du|wir|mir|mich|dich|je|tu|nous|vous|moi|yo|usted|io|eu|você|я|ты|мы|вы)\b"
)
_INLINE_CUE = re.compile(r"(?:(?<=[.?!)\]])\s+)([^\W\d][\w' ]{1,24}):\s")
_MIN_FREQUENT_COUNT = 3
_SCENE_BREAK_NEWLINES = 4  # Consecutive newlines that separate scenes without headings.
_MAX_CHARACTERS_PER_MARKER = 250  # Speech has a _SPEECH_MARKER at least this often.
_LONG_NARRATION_LENGTH = 400
_MIN_UNREPEATED_CUES_PER_ROW = 0.2  # If no name recurs, and speech precedes the first.


def read_prose(split_text: SplitText, builder: LineBuilder) -> None:
    """Add the speeches, directions and scenes of `split_text` to `builder`."""
    starts_scene = _choose_scene_predicate(split_text)
    counts = Counter(cue.key for cue in split_text.cues)
    frequent_names = {name for name, count in counts.items() if count >= _MIN_FREQUENT_COUNT}
    paragraphs = [
        paragraph.strip() for body in split_text.bodies for paragraph in body.split("\n\n")[1:]
    ]
    # In a screenplay that has lost its indents, a blank line still ends a speech.
    is_screenplay = any(map(SLUGLINE.match, paragraphs)) and split_text.cues[0].style == "alone"
    for line in filter(starts_scene, split_text.preamble.split("\n")):
        builder.start_scene(line)
    for name, direction, body in _iter_speeches(split_text):
        builder.start_speech(name, direction)
        has_speech = in_narration = False
        for block, follows_cue in _split_blocks(body, starts_scene):
            if not follows_cue and starts_scene(block.partition("\n")[0]):
                builder.start_scene(block)
            elif not follows_cue and CREDIT.match(block):
                continue
            elif _ENTRANCE.match(block) or not (block[0].isalnum() or split_directions(block)[0]):
                builder.add_direction(block)
            elif follows_cue or (builder.speaker and not has_speech):
                _add_speech(block, frequent_names, builder)
                has_speech = True
            elif not is_screenplay and _is_speech(block, frequent_names, in_narration):
                if not builder.speaker:
                    builder.start_speech(None)
                _add_speech(block, frequent_names, builder)
            else:
                builder.add_direction(block)
                in_narration = in_narration or len(block) > _LONG_NARRATION_LENGTH


def _iter_speeches(split_text: SplitText) -> Iterator[tuple[str | None, str, str]]:
    """Yield (name, direction, body). Among cues like "MIRA:", "Mira. Zoe." is a cast list."""
    cast = {cue.key for cue in split_text.cues if cue.style != "stop" and cue.name.isupper()}
    for cue, body in zip(split_text.cues, split_text.bodies, strict=True):
        if (
            cue.style == "stop"
            and not cue.name.isupper()
            and cast.intersection(split_words(body)[:1])
        ):
            yield None, "", body.partition("\n")[2]
        else:
            yield cue.name, cue.direction, body


def _split_blocks(body: str, starts_scene: Callable[[str], bool]) -> Iterator[tuple[str, bool]]:
    """Split `body` at blank lines, headings and entrances. Yield (block, follows_cue)."""
    if starts_scene is not is_scene_heading:
        body = body.replace("\n" * _SCENE_BREAK_NEWLINES, "\n\n---\n\n")
    first, *lines = body.split("\n")
    block, follows_cue = [first], True
    has_capitals = body != body.lower()
    for line in lines:
        if has_capitals and _is_continuation(block, line):
            block.append(line)
            continue
        is_boundary = not line or starts_scene(line) or _ENTRANCE.match(line) or CREDIT.match(line)
        if is_boundary and not _has_open_bracket(block):
            if text := "\n".join(block).strip():
                yield text, follows_cue
            block, follows_cue = [], False
            if line and not line.lstrip().startswith(("[", "(")):
                yield line, False
                continue
        elif not line:
            yield "\n".join(block).strip(), follows_cue
            block, follows_cue = [], False
        block.append(line)
    if text := "\n".join(block).strip():
        yield text, follows_cue


def _is_continuation(block: list[str], line: str) -> bool:
    """Return whether `line` continues the unfinished sentence at the end of `block`."""
    is_unfinished = bool(block and block[-1]) and not ends_sentence(block[-1])
    return is_unfinished and line.lstrip()[:1].islower() and "://" not in line


def _has_open_bracket(block: list[str]) -> bool:
    return bool(block) and block[-1].count("[") > block[-1].count("]")


def _add_speech(block: str, frequent_names: set[str], builder: LineBuilder) -> None:
    """Add `block` to `builder`, starting a new speech at an inline cue in `frequent_names`."""
    start = 0
    for match in _INLINE_CUE.finditer(block) if ":" in block else ():
        if normalize_text(match[1]) in frequent_names:
            builder.add_speech(block[start : match.start()])
            builder.start_speech(match[1])
            start = match.end()
    builder.add_speech(block[start:])


def _is_speech(paragraph: str, frequent_names: set[str], in_narration: bool) -> bool:
    """Return whether `paragraph`, which has no cue, is speech and not narration."""
    lines = paragraph.split("\n")
    if len(lines) > 2 and all(not line.lstrip()[:1].islower() for line in lines):
        return not paragraph.isupper()  # Verse.
    speech = split_directions(paragraph)[0]
    first, _, rest = speech.partition(" ")
    is_narration = (
        normalize_text(first) in frequent_names | {"he", "she", "they"} and rest[:1].islower()
    )
    return len(_SPEECH_MARKER.findall(speech)) * _MAX_CHARACTERS_PER_MARKER >= len(speech) and not (
        is_narration or in_narration
    )


def _choose_scene_predicate(split_text: SplitText) -> Callable[[str], bool]:
    """Return the test for a scene start. Transitions count only if there are no headings."""
    lines = [line for body in split_text.bodies for line in body.split("\n")[1:]]
    if any(map(is_scene_heading, lines)):
        return is_scene_heading
    return lambda line: is_scene_heading(line) or is_transition(line)


def is_mostly_unlabelled(split_text: SplitText) -> bool:
    """Return whether `split_text` has one sentence per line and few or no cues."""
    if not split_text.cues:
        return True
    lines = [
        line
        for part in (split_text.preamble, *split_text.bodies)
        for line in part.split("\n")
        if line
    ]
    cue_count, name_count = len(split_text.cues), len({cue.key for cue in split_text.cues})
    preamble_sentences = filter(ends_sentence, filter(None, split_text.preamble.split("\n")))
    starts_with_speech = sum(bool(_SPEECH_MARKER.search(row)) for row in preamble_sentences) > 1
    is_unrepeated = starts_with_speech and name_count == cue_count
    min_ratio = _MIN_UNREPEATED_CUES_PER_ROW if is_unrepeated else MIN_CUES_PER_ROW
    return cue_count < len(lines) * min_ratio and are_sentences(lines)


def read_unlabelled(split_text: SplitText, builder: LineBuilder) -> None:
    """Add each sentence of `split_text` to `builder`, with a speaker only if it has a cue."""
    if not split_text.cues and not are_sentences(
        [line for line in split_text.preamble.split("\n") if line]
    ):
        return
    speakers = [None, *(cue.name for cue in split_text.cues)]
    for speaker, body in zip(speakers, [split_text.preamble, *split_text.bodies], strict=True):
        builder.start_speech(speaker)
        for line, next_line in pairwise([*body.split("\n"), ""]):
            if is_scene_heading(line):
                builder.start_scene(line)
            elif line and not CREDIT.match(line):
                builder.add_speech(line.lstrip("-– "))
                is_interrupted = (
                    line.endswith(("-", "–", "—")) and not next_line.lstrip()[:1].islower()
                )
                if is_interrupted or ends_sentence(line):
                    builder.start_speech(None)

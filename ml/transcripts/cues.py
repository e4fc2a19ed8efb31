"""Find the cues (speaker labels) in plain text.

Regular expressions propose candidates, and a logistic regression classifies each one. The feature
strings are a stored format: they are the keys of data/detector.json and of stored cue labels.
"""

import json
import math
import re
from bisect import bisect
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.resources import files
from itertools import repeat
from typing import NamedTuple, Self

from ml.lines import normalize_text, split_words
from ml.transcripts.names import clean_name, is_numbered_speaker
from ml.transcripts.text import are_sentences, split_directions

_LOWER = "a-zß-öø-ÿа-џά-ώ"
_DIRECTION = r"(?: {0,3}(?:\([^()]{0,600}+\)|\[[^][]{0,600}+\]|（[^（）\n]{0,80}+）))"
_TIMESTAMP = r"[\[(]?\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[AP]M)?[\])]?"
_PREFIX = rf"(?:(?:[-–—•]|>>?) ?|{_TIMESTAMP}[ \t]+(?:- )?)?"
_HONORIFIC = (
    r"(?:(?i:mrs?|ms|dr|st|lt|sgt|capt|col|gen|prof|rev|mme|mlle|sra?|fr|hr)|[A-Z1-9])\.(?= )"
)
_WORD = rf"(?:{_HONORIFIC}|(?:[A-Z]\.){{2,}}|[^\W_{_LOWER}][\w'’/\u0300-\u036f\u0900-\u0dff-]*+)"
_TITLE_CASE_NAME = rf"{_WORD}(?: (?:(?:of|the|and|de|la|von|van|der|und|et|&) |#)?{_WORD}){{0,4}}"
_UPPER_CASE_NAME = (
    rf"[^\W\d_{_LOWER}][^\s{_LOWER}.,:;?!(\[]++(?: [^\s{_LOWER}.,:;?!(\[-]{{2,}}+\b){{0,3}}"
)

_COLON_CUE = (
    rf"[^\s:：(\[（【<\"“「][^\n:：(\[（?!;\"“「。！？]{{0,47}}+{_DIRECTION}*+ ?"
    rf"(?:{_TIMESTAMP})?(?::(?!//|(?<=\d:)\d)|：)"
)
_BRACKETED_CUE = r"[\[(（【<](?:[^][()（）【】<>\n:]|\([^()\n]{1,20}\)){1,32}+[\])）】>][:：]?"
_OWN_LINE_CUE = (
    rf"[^\W_{_LOWER}][^\n{_LOWER}?!:(\[（。、，！？「]{{0,44}}+(?<![.,]){_DIRECTION}*+(?=\n)"
)
_SEPARATOR = (
    rf"(?:{_DIRECTION}++\.?(?=\s)|\.(?:—|--|(?=\s))|(?=\n|「)"
    r"|(?:\t|  )(?=\s*\S)| [-–—]+(?= )|;(?= ))"
)
_UNSEPARATED_CUE = rf"{_UPPER_CASE_NAME}(?= (?:[^\W\d_{_LOWER}][{_LOWER}' ]))"
_UNAMBIGUOUS_CUE = rf"{_OWN_LINE_CUE}|{_PREFIX}{_COLON_CUE}|{_UPPER_CASE_NAME}{_SEPARATOR}"

# If this fraction of lines is blank, a cue is expected to start a paragraph.
_MIN_BLANK_LINE_RATIO = 0.15

_COUNT_BUCKETS = (2, 3, 5, 12)
_RATIO_BUCKETS = (0.03, 0.12, 0.35, 0.7)
_MIN_FREQUENT_COUNT = 4
_INDENT_TOLERANCE = 7  # Centred names start a few columns apart.
_MIN_CENTRED_INDENT = 15
_EXAMPLE_LENGTH = 100
_REPEATED_PREFIX_LENGTH = 14
_LONG_DOCUMENT_LENGTH = 4000
_MAX_SHORT_SENTENCE_RATIO = 0.25  # Of the rows of a text.
_MIN_DISTINCT_SENTENCE_RATIO = 0.35

MIN_CUES_PER_ROW = 0.08
"""With fewer cues, a text is mostly unlabelled, and a cue applies only to its own sentence."""

WEIGHTS_FILE = "detector.json"

_CONFIDENT_PROBABILITY = 0.9
_LABEL_STEPS, _LABEL_LEARNING_RATE = 10, 0.05


type CandidateKey = tuple[str, str]
"""The raw text of a candidate, and the whitespace after it."""


class Cue(NamedTuple):
    """A possible speaker label and its layout."""

    name: str
    key: str  # The name without case or accents.
    direction: str
    style: str  # "colon", "stop" (a period), "alone" (its own line), "bracket" or "gap".
    indent: int
    starts_paragraph: bool
    text_position: str  # "inline", "below" or "beyond" (after a blank line).
    text_indent: int


class Segments(NamedTuple):
    """A text split at every candidate. `bodies[i]` is the text that follows `keys[i]`."""

    preamble: str
    keys: list[CandidateKey]
    bodies: list[str]


def split_at_candidates(
    text: str, *, is_subtitles: bool = False, prefer_period: bool = False
) -> Segments:
    """Split `text` at every substring that has the form of a cue.

    With `prefer_period`, the cue in "Jack. Listen: no" is "Jack." and not "Jack. Listen:".
    """
    has_blank_lines = text.count("\n\n") >= text.count("\n") * _MIN_BLANK_LINE_RATIO
    parts = _compile_candidate_pattern(is_subtitles, has_blank_lines, prefer_period).split(
        f"\n\n{text}\n"
    )
    return Segments(parts[0], list(zip(parts[1::3], parts[2::3], strict=True)), parts[3::3])


@cache
def _compile_candidate_pattern(
    is_subtitles: bool, has_blank_lines: bool, prefer_period: bool
) -> re.Pattern[str]:
    with_separator = (
        f"{_TITLE_CASE_NAME}{_SEPARATOR}|{_COLON_CUE}"
        if prefer_period
        else f"{_COLON_CUE}|{_TITLE_CASE_NAME}{_SEPARATOR}"
    )
    paragraph_start = (
        f"{_OWN_LINE_CUE}|{_PREFIX}(?:{with_separator}|{_BRACKETED_CUE})|{_UNSEPARATED_CUE}"
    )
    line_start = _UNAMBIGUOUS_CUE if has_blank_lines else paragraph_start
    if is_subtitles:
        paragraph_start = line_start = f"{_PREFIX}(?:{_COLON_CUE}|{_BRACKETED_CUE})"
    return re.compile(
        rf"(\n(?:\n[ \t]*+(?:{paragraph_start})|[ \t]*+(?:{line_start})))(?=(\n{{0,2}}[ \t]*))"
    )


@lru_cache(maxsize=8192)
def parse_cue(head: str, whitespace: str) -> Cue:
    """Parse the candidate `head`, followed by `whitespace`, into its name and layout."""
    line = head.lstrip("\n")
    raw_name = line.lstrip()
    if not raw_name[:1].isalpha():
        raw_name = re.sub(f"^{_PREFIX}", "", raw_name)
    text_position = ("inline", "below", "beyond")[whitespace.count("\n")]
    if raw_name.startswith(("[", "(", "（", "【", "<")):
        style, raw_name = "bracket", raw_name.rstrip(":：")[1:-1]
    elif raw_name.endswith((":", "：")):
        style = "colon"
    elif text_position != "inline":
        style = "alone"
    else:
        style = "stop" if raw_name.endswith((".", ")", "]", ".—", ".--", ";")) else "gap"
    if ":" in raw_name:
        raw_name = re.sub(_TIMESTAMP, "", raw_name)
    name, direction = split_directions(raw_name)
    name = clean_name(name)
    starts_paragraph = head.startswith("\n\n")
    return Cue(
        name,
        normalize_text(name),
        direction,
        style,
        measure_indent(line),
        starts_paragraph,
        text_position,
        measure_indent(whitespace),
    )


def measure_indent(text: str) -> int:
    """Return the indent, in columns, of the first non-empty line of `text`."""
    line = text.lstrip("\n")
    return len(line[: len(line) - len(line.lstrip(" \t"))].expandtabs())


class CueCandidate(NamedTuple):
    """One distinct spelling of a possible cue, with its features."""

    key: CandidateKey
    cue: Cue
    occurrences: int
    features: list[str]
    example: str


class _Layout(NamedTuple):
    """The attributes of a cue that are usually constant within a document."""

    style: str
    text_position: str
    indent: int
    starts_paragraph: bool
    case: str


@lru_cache(maxsize=8192)
def _get_layout(cue: Cue) -> _Layout:
    case = _classify_case(cue.name)
    return _Layout(cue.style, cue.text_position, cue.indent, cue.starts_paragraph, case)


class _LayoutStatistics:
    """The weighted frequency of each cue layout in one document."""

    def __init__(self, cues: Collection[tuple[Cue, int]]) -> None:
        self.name_counts: Counter[tuple[str, str]] = Counter()
        for cue, count in cues:
            self.name_counts[cue.style, cue.key] += count
        self._weights: Counter[_Layout] = Counter()
        for cue, count in cues:
            # Most cues have a name that recurs. Most bracketed words are directions.
            name_weight = 8 if self.name_counts[cue.style, cue.key] > 1 else 1
            style_weight = {"bracket": 1, "colon": 8}.get(cue.style, 4)
            self._weights[_get_layout(cue)] += count * name_weight * style_weight
        modal = self._weights.most_common(1)[0][0]
        self.style = modal.style
        is_screenplay = modal.style == "alone" and modal.indent > _MIN_CENTRED_INDENT
        self._document_type = "screenplay" if is_screenplay else modal.style
        self._feature_cache: dict[_Layout, list[str]] = {}

    def get_layout_features(self, cue: Cue) -> list[str]:
        """Return features for how common `cue`'s style, position, indent and case are."""
        layout = _get_layout(cue)
        if layout not in self._feature_cache:
            self._feature_cache[layout] = self._compute_features(layout)
        return self._feature_cache[layout]

    def _compute_features(self, layout: _Layout) -> list[str]:
        style, position, indent, starts_paragraph, case = layout
        same_style = same_position = same_indent = same_start = same_case = 0
        for other, weight in self._weights.items():
            if other.style == style:
                same_style += weight
                same_position += weight * (other.text_position == position)
                same_indent += weight * (abs(other.indent - indent) <= _INDENT_TOLERANCE)
                same_start += weight * (other.starts_paragraph == starts_paragraph)
                same_case += weight * (other.case == case)
        ratios = {
            "style": same_style / self._weights.total(),
            "follows": same_position / same_style,
            "indent": same_indent / same_style,
            f"opens {starts_paragraph}": same_start / same_style,
            f"case {case}": same_case / same_style,
        }
        return [
            f"{layout.style} usual {attribute}={bisect(_RATIO_BUCKETS, ratio)}"
            for attribute, ratio in ratios.items()
        ] + [f"{layout.style} in {self._document_type}"]


def extract_candidates(
    text: str, *, is_subtitles: bool = False
) -> tuple[Segments, list[CueCandidate]]:
    """Split `text` at its candidates, and compute the features of each distinct one."""
    segments = split_at_candidates(text, is_subtitles=is_subtitles)
    cues = _count_cues(segments)
    if not cues:
        return segments, []
    statistics = _LayoutStatistics(cues.values())
    if statistics.style == "stop":
        segments = split_at_candidates(text, prefer_period=True)
        cues = _count_cues(segments)
        statistics = _LayoutStatistics(cues.values())
    return segments, list(
        _build_candidates(
            segments, cues, statistics, is_subtitles, len(text) > _LONG_DOCUMENT_LENGTH
        )
    )


def _count_cues(segments: Segments) -> dict[CandidateKey, tuple[Cue, int]]:
    """Parse and count each distinct candidate in `segments` that has a name."""
    counts = Counter(segments.keys).items()
    return {key: (cue, count) for key, count in counts if (cue := parse_cue(*key)).name}


def _build_candidates(
    segments: Segments,
    cues: dict[CandidateKey, tuple[Cue, int]],
    statistics: _LayoutStatistics,
    is_subtitles: bool,
    is_long: bool,
) -> Iterator[CueCandidate]:
    """Yield each of `cues` with its name, layout and context features."""
    last_index = dict(zip(segments.keys, range(len(segments.keys)), strict=True))
    first_body = dict(zip(reversed(segments.keys), reversed(segments.bodies), strict=True))
    has_started = not is_long  # A title page or cast list can precede the first frequent name.
    for key, (cue, count) in cues.items():
        index = last_index[key]
        before = segments.bodies[index - 1] if index else segments.preamble
        after = segments.bodies[index][:_EXAMPLE_LENGTH]
        is_frequent = statistics.name_counts[statistics.style, cue.key] >= _MIN_FREQUENT_COUNT
        has_started = has_started or (is_frequent and count >= _MIN_FREQUENT_COUNT)
        count_bucket = bisect(_COUNT_BUCKETS, statistics.name_counts[cue.style, cue.key])
        features = [
            *_get_name_features(
                cue, count_bucket, is_frequent and cue.style != statistics.style, is_subtitles
            ),
            *statistics.get_layout_features(cue),
            *_get_context_features(before[-1:], after.lstrip()[:1], min(count_bucket, 2)),
        ]
        if count > 2 and first_body[key].startswith(after[:_REPEATED_PREFIX_LENGTH]):
            features.append(f"{cue.style} repeats itself")  # As a page header does.
        if not has_started and count == 1:
            features.append(f"before the start, in style={cue.style == statistics.style}")
        yield CueCandidate(key, cue, count, features, key[0] + after)


@lru_cache(maxsize=8192)
def _get_name_features(
    cue: Cue, count_bucket: int, is_frequent: bool, is_subtitles: bool
) -> list[str]:
    style = f"timed {cue.style}" if is_subtitles else cue.style
    case, name_words = _classify_case(cue.name), split_words(cue.name) or [""]
    length_bucket = bisect(
        (2, 3, 4, 6), len(cue.name.split()) if case != "none" else len(cue.name) // 3
    )
    indent_bucket = (
        "none" if cue.text_position == "inline" else bisect((-2, 3), cue.text_indent - cue.indent)
    )
    ending = "ing" if name_words[-1].endswith("ing") else name_words[-1].endswith("s")
    return [
        style,
        f"{style} times={count_bucket}",
        f"{style} case={case}",
        f"{style} follows={cue.text_position} step={indent_bucket}",
        f"{style} known={is_frequent} opens={cue.starts_paragraph} follows={cue.text_position}",
        f"{style} aside={bool(cue.direction)}",
        f"{style} ending={ending}",
        f"{style} numbered={name_words[0].isdigit() or name_words[0][:-1].isdigit()}",
        f"case={case} times={count_bucket}",
        f"case={case} length={length_bucket}",
        f"length={length_bucket} times={count_bucket}",
        f"name={' '.join(name_words)}",
        f"first={name_words[0]}",
        f"last={name_words[-1]}",
        *(f"word={word}" for word in name_words),
        *(
            f"holds={punctuation}"
            for punctuation in (",", ". ", "..", " - ", "  ", "'s ")
            if punctuation in cue.key
        ),
    ]


@lru_cache(maxsize=4096)
def _get_context_features(previous: str, following: str, count_bucket: int) -> tuple[str, str]:
    """Return features for the `previous` and `following` characters of a candidate."""
    return (
        f"after={_classify_character(previous)} times={count_bucket}",
        f"next={_classify_character(following)} times={count_bucket}",
    )


def _classify_character(character: str) -> str:
    if character.isalpha():
        return "lower" if character.islower() else "letter"
    if character.isdigit():
        return "digit"
    return "comma" if character in (",", ";") else "mark" if character else "nothing"


@lru_cache(maxsize=8192)
def _classify_case(name: str) -> str:
    if not any(map(str.isalpha, name)):
        return "number"
    if name.lower() == name.upper():
        return "none"
    if name.removeprefix("Mc").isupper():
        return "upper"
    if name[0].islower():
        return "lower"
    return "sentence" if name.split()[-1][0].islower() else "title"


class UncertainCue(NamedTuple):
    """A candidate whose probability is near 0.5, for `review`. Stored as a JSON array."""

    name: str
    probability: float
    occurrences: int
    example: str
    features: list[str]


class CueLabel(NamedTuple):
    """A user's decision on whether `name` is a speaker."""

    name: str
    is_speaker: bool
    features: list[str]

    def __repr__(self) -> str:
        # Stored format: a hash of this string tells whether an imported file must be parsed again.
        return "Lesson(name={!r}, is_speaker={!r}, features={!r})".format(*self)


class SplitText(NamedTuple):
    """A text split at its accepted cues. `bodies[i]` runs from `cues[i]` to the next cue."""

    preamble: str
    cues: list[Cue]
    bodies: list[str]


@dataclass
class CueDetector:
    """Classifies cue candidates, and records those that it is uncertain about."""

    weights: dict[str, float]
    labels: dict[str, bool] = field(default_factory=dict)
    uncertain_cues: list[UncertainCue] = field(default_factory=list)

    @classmethod
    def load(cls, labels: Iterable[CueLabel] = ()) -> Self:
        """Load the default weights and apply `labels`.

        A label decides its own name, and gradient steps on it shift similar names.
        """
        detector = cls(dict(_load_default_weights()))
        for label in labels:
            detector.labels[normalize_text(label.name)] = label.is_speaker
            for _ in range(_LABEL_STEPS):
                step = _LABEL_LEARNING_RATE * (
                    label.is_speaker - detector.predict_probability(label.features)
                )
                for feature in label.features:
                    detector.weights[feature] = detector.weights.get(feature, 0) + step
        return detector

    def predict_probability(self, features: list[str]) -> float:
        """Return the probability that a candidate with `features` is a cue."""
        score = sum(map(self.weights.get, features, repeat(0.0)))
        return (1 + math.tanh(score / 2)) / 2

    def split_at_cues(self, text: str, *, is_subtitles: bool = False) -> SplitText:
        """Split `text` at its cues. With `is_subtitles`, only colon and bracket cues count."""
        segments, candidates = extract_candidates(text, is_subtitles=is_subtitles)
        accepted = {}
        for key, cue, count, features, example in candidates:
            is_certain = is_numbered_speaker(cue.key)
            probability = 1.0 if is_certain else self.predict_probability(features)
            if (
                cue.key not in self.labels
                and 1 - _CONFIDENT_PROBABILITY < probability < _CONFIDENT_PROBABILITY
            ):
                example_text = " ".join(example.split())
                self.uncertain_cues.append(
                    UncertainCue(cue.name, probability, count, example_text, features)
                )
            # The layout can still reject a name labelled as a speaker, as in a cast list.
            threshold = {None: 0.5, True: 0.01, False: math.inf}[self.labels.get(cue.key)]
            if probability >= threshold:
                accepted[key] = cue
        for key in _find_short_sentences(text, [c for c in candidates if c.key in accepted]):
            if not self.labels.get(accepted[key].key):
                del accepted[key]

        cues: list[Cue] = []
        bodies = [[segments.preamble]]
        for key, body in zip(segments.keys, segments.bodies, strict=True):
            previous_is_empty = bool(cues) and bodies[-1] == [""]
            if key in accepted and not (
                previous_is_empty and _is_speech_of(cues[-1], accepted[key])
            ):
                cues.append(accepted[key])
                bodies.append([body])
            else:
                bodies[-1] += key[0], body
        preamble, *joined = map("".join, bodies)
        return SplitText(preamble, cues, joined)


def _find_short_sentences(text: str, accepted: list[CueCandidate]) -> list[CandidateKey]:
    """Return those of `accepted` that are speech such as "Okay.", in a `text` with no speakers.

    They have the form of a play's cues, but are sparse among its sentences and seldom recur.
    """
    cue_count = sum(item.occurrences for item in accepted)
    rows = [row for row in text.split("\n") if row]
    if cue_count >= len(rows) * _MAX_SHORT_SENTENCE_RATIO:
        return []
    is_unlabelled = cue_count < len(rows) * MIN_CUES_PER_ROW

    def may_be_sentence(item: CueCandidate) -> bool:
        head, is_upper_case = item.key[0], item.cue.name.isupper()
        if item.cue.style in ("colon", "bracket") or (is_upper_case and head[-1].isalpha()):
            return False
        return (is_unlabelled and item.occurrences == 1) or (head[-1] == "." and not is_upper_case)

    sentences = list(filter(may_be_sentence, accepted))
    sentence_count = sum(item.occurrences for item in sentences)
    is_speech = (
        cue_count <= sentence_count * 2
        and len({item.cue.key for item in sentences})
        >= sentence_count * _MIN_DISTINCT_SENTENCE_RATIO
        and are_sentences(rows)
    )
    return [item.key for item in sentences] if is_speech else []


def _is_speech_of(cue: Cue, next_cue: Cue) -> bool:
    """Return whether `next_cue`, directly under the upper-case `cue`, is really its speech."""
    return cue.name.isupper() and not next_cue.name.isupper() and not next_cue.starts_paragraph


@cache
def _load_default_weights() -> dict[str, float]:
    weights: dict[str, float] = json.loads((files("data") / WEIGHTS_FILE).read_bytes())
    return weights

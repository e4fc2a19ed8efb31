from random import Random

import numpy as np
import pytest

from bot.quiz.bank import QuestionBank
from bot.quiz.builders import (
    finish_the_quote,
    memorability,
    real_or_bot,
    who_said_it,
)
from bot.quiz.builders.bank_builder import build_bank
from bot.quiz.builders.corpus import EMBEDDING_SIZE, Corpus
from bot.quiz.builders.memorability import score_lines
from bot.quiz.builders.ranking import compute_qualities, find_famous_rows
from bot.quiz.builders.who_was_it_said_to import find_addressees
from bot.quiz.option_selection import select_distractors
from bot.quiz.questions import BOT, REAL, Mode
from bot.quiz.selector import GuildPreferences, QuestionSelector
from ml.classifier.predictions import OutOfFoldPredictions
from ml.lines import EpisodePosition, Line, LineFilter, Turn

CAST = ["Ann", "The Doctor", "Cal", "Dot", "Eli"]
LINE_MODES = [mode for mode in Mode if mode not in (Mode.TRIVIA, Mode.MIX)]
GENERIC_LINES = [
    Line("e0", n, "Zed", "I know what you mean, the thing is fine.") for n in range(40)
]


def generate_text(rng, prefix="word"):
    words = " ".join(f"{prefix}{rng.randrange(900)}" for _ in range(rng.randint(5, 9)))
    return f"So I said {words}{rng.choice('.?!')}"


def generate_lines():
    """Yield two seasons of five episodes. Eli, and every "late" word, is only in the second."""
    rng = Random(0)
    for scene in range(120):
        season, number = 1 + scene // 60, 1 + scene // 12 % 5
        pair = rng.sample(CAST[: 3 + season], 2)
        for index in range(6):
            text = generate_text(rng, "late" if season == 2 and index % 3 == 0 else "word")
            line = Line(f"s{season}e{number}", scene, pair[index % 2], text)
            yield line._replace(season=season, episode_number=number)


LINES = list(generate_lines())
LINES_BY_TEXT = {line.text: line for line in LINES}
GENERATED_LINES = [
    Turn(CAST[n % 5], generate_text(Random(1000 + n), "late" if n % 2 else "word"))
    for n in range(80)
]


def create_predictions(lines, seed=0):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(len(CAST)), len(lines))
    return OutOfFoldPredictions(CAST, np.array([line.key for line in lines]), probabilities)


def create_bank(path, seed=0, famous_quotes=()):
    predictions = create_predictions(LINES, seed)
    build_bank(path, "", Corpus(LINES, CAST), predictions, GENERATED_LINES, famous_quotes)
    return QuestionBank(path)


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    with create_bank(tmp_path_factory.mktemp("bank") / "questions.db") as opened:
        yield opened


def select_questions(bank, mode, line_filter=None, **preferences):
    selector = QuestionSelector(
        bank, GuildPreferences(**preferences), line_filter or LineFilter(), Random(0)
    )
    return selector.select_questions(mode, dict.fromkeys(Mode, 0.5), 30)


def list_shown_texts(questions):
    turns = [turn for question in questions for turn in question.before + question.after]
    options = [option for question in questions for option in question.options]
    return [*(q.text for q in questions), *options, *(text for turn in turns for text in turn)]


def find_candidate_texts(*lines):
    """Return the texts of `lines` that become candidates for "Who said it"."""
    filler = [Line("e9", 0, name, f"Fetch crate{n} from dock{n}.") for n, name in enumerate(CAST)]
    corpus = Corpus([*GENERIC_LINES, *filler, *lines], CAST)
    qualities, predictions = compute_qualities(corpus, []), create_predictions(corpus.lines)
    candidates = who_said_it.build_candidates(corpus, qualities, predictions)
    return [candidate.text for candidate in candidates if candidate.episode == "e1"]


def test_repeated_line_is_one_candidate():
    line = Line("e1", 0, "Ann", "Nobody polishes my trombone on Tuesdays.")
    assert find_candidate_texts(line, line._replace(scene=1)) == [line.text]


@pytest.mark.parametrize(
    "lines",
    [
        [Line("e1", 0, "Ann", "You know what I mean.")],
        [Line("e1", 0, "Ann", "Purple trombones!")],
        [Line("e1", 0, "Ann", "Purple trombones for sale. " * 20)],
        [Line("e1", 0, "Ann", "Nobody polishes my trombone.", inferred=True)],
        [Line("e1", 0, "Ann", "Welcome to ANN’S trombone emporium.")],
        [Line("e1", 0, "The Doctor", "Trust me, madam, for I am a doctor.")],
        [Line("e1", 0, "Ann", "Polish my trombone. Cal: Polish it yourself.")],
        [
            Line("e1", 0, "Ann", "Polish my purple trombone."),
            Line("e1", 1, "Zed", "Polish my purple trombone!"),
        ],
    ],
    ids=["generic", "short", "long", "inferred", "own name", "part of name", "misread", "shared"],
)
def test_ineligible_lines_are_not_candidates(lines):
    assert find_candidate_texts(*lines) == []


def test_name_inside_another_word_does_not_exclude_line():
    lines = [
        Line("e1", 0, "Ann", "The annual banner looks splendid."),
        Line("e1", 0, "The Doctor", "Pass the purple scalpel."),
    ]
    assert len(find_candidate_texts(*lines)) == 2


def test_joke_outscores_logistics_in_the_demo_show(demo_library):
    joke = "I never trust a goose. A goose is just a lawyer with better posture."
    plain = "Okay, so we need to get them over there before they do that, right?"
    with demo_library.open("demo") as show:
        lines = [*show.lines(), *(Line("x", 0, "Rex", text) for text in (joke, plain))]
        corpus = Corpus(lines, show.cast())
    rows = np.arange(len(lines))
    scores = score_lines(corpus, rows)
    assert scores[-2] > 0.5 > -0.5 > scores[-1]

    corpus.embeddings = np.zeros((len(lines), EMBEDDING_SIZE), np.int8)
    assert score_lines(corpus, rows) == pytest.approx(scores)
    corpus.embeddings[::2] = np.random.default_rng(0).integers(-50, 50, (1, EMBEDDING_SIZE))
    assert np.corrcoef(score_lines(corpus, rows), scores)[0, 1] > 0.9


def test_lyrics_fragments_and_other_languages_are_penalized(demo_library, monkeypatch):
    line = Line("x", 0, "Rex", "A goose is just a lawyer with better posture.")
    variants = [
        line._replace(direction="singing"),
        line._replace(text="... a goose is just a lawyer with better posture."),
        line._replace(text="Qzuv jokh'tiq vuzhka, qapzo xuvjiq."),
    ]
    with demo_library.open("demo") as show:
        corpus = Corpus([*show.lines(), line, *variants], show.cast())
    rows = np.arange(len(corpus.lines))
    scores = score_lines(corpus, rows)
    monkeypatch.setattr(memorability, "_compute_penalties", lambda corpus, rows: 0)
    unchanged, *penalties = (score_lines(corpus, rows) - scores)[-4:]
    assert min(penalties) > unchanged + 0.5


def test_bigram_counts_do_not_span_lines():
    texts = ["red hen, red hen", "", "red hen sings", "hen"]
    corpus = Corpus([Line("e1", 0, "Ann", text) for text in texts], CAST)
    word_ids = np.array([corpus.word_ids[word] for word in ("red", "hen", "red", "sings", "hen")])
    assert corpus.count_bigrams(word_ids).tolist() == [3, 1, 0, 0]
    assert corpus.bigrams.line_counts[corpus.bigrams.token_ids[1]] == 2


def test_model_guess_changes_no_question_or_option(bank, tmp_path):
    with create_bank(tmp_path / "other.db", seed=1) as other_bank:
        first, second = (select_questions(each, Mode.WHO) for each in (bank, other_bank))
    assert [(q.text, q.options) for q in first] == [(q.text, q.options) for q in second]
    assert [q.model_prediction for q in first] != [q.model_prediction for q in second]


@pytest.mark.parametrize("mode", LINE_MODES)
def test_spoiler_limit_covers_lines_options_context_and_generated_lines(bank, mode):
    def find_spoilers(line_filter):
        questions = select_questions(bank, mode, line_filter)
        return [
            text
            for text in list_shown_texts(questions) + [q.speaker for q in questions]
            if "late" in text
            or text.startswith(("Eli", "S2"))
            or (text in LINES_BY_TEXT and LINES_BY_TEXT[text].season == 2)
        ]

    assert find_spoilers(LineFilter())
    assert not find_spoilers(LineFilter(last_episode=EpisodePosition(1)))


@pytest.mark.parametrize("mode", LINE_MODES)
def test_season_and_character_filters_apply_to_every_mode(bank, mode):
    questions = select_questions(bank, mode, LineFilter(speakers=("Ann", "Eli"), seasons=(2,)))
    assert {question.speaker for question in questions} == {"Ann", "Eli"}
    assert {question.episode[:2] for question in questions} - {""} == {"s2"}
    assert all(q.is_typed or q.answer in q.options for q in questions)


def test_distractors_are_same_speakers_replies_from_other_scenes(bank):
    for question in select_questions(bank, Mode.NEXT):
        line = LINES_BY_TEXT[question.answer]
        assert [turn.text for turn in question.before] == [LINES[LINES.index(line) - 1].text]
        distractors = [LINES_BY_TEXT[text] for text in question.options if text != line.text]
        assert len(distractors) == 3
        assert {each.speaker for each in distractors} == {line.speaker}
        assert line.scene not in {each.scene for each in distractors}


def test_answer_has_each_length_rank_equally_often():
    texts, rng = ["x" * length for length in (11, 12, 13, 14, 15, 9, 8, 7)], Random(0)
    ranks = [
        sum(len(text) > 10 for text in select_distractors("y" * 10, texts, 0.2, rng))
        for _ in range(800)
    ]
    assert np.bincount(ranks) / len(ranks) == pytest.approx([0.25] * 4, abs=0.05)


def test_reported_line_is_neither_distractor_nor_context(bank):
    reported = {line.key: line.text for line in LINES[::7]}
    questions = select_questions(bank, Mode.NEXT, reported_texts=reported)
    assert len(questions) == 30
    assert set(list_shown_texts(questions)).isdisjoint(reported.values())


def test_real_and_generated_lines_match_in_speaker_length_and_punctuation():
    corpus = Corpus(LINES, CAST)
    unmatched_lines = [
        Turn(LINES[0].speaker, LINES[0].text.replace("So I", "So i")),
        Turn("Ann", "Odd; very odd (truly) #marks here."),
        GENERATED_LINES[-1]._replace(text=f"Oh {GENERATED_LINES[-1].text}"),
    ]
    candidates = real_or_bot.build_candidates(corpus, GENERATED_LINES + unmatched_lines)
    assert len(candidates) > 100
    for real, generated in zip(candidates[::2], candidates[1::2], strict=True):
        assert (real.answer, generated.answer) == (REAL, BOT)
        assert LINES_BY_TEXT[real.text].speaker == generated.speaker
        assert Turn(generated.speaker, generated.text) in GENERATED_LINES
        assert real.text[-1] == generated.text[-1]
        assert len(real.text) == pytest.approx(len(generated.text), rel=0.15)
    assert real_or_bot.build_candidates(corpus, GENERATED_LINES[:2]) == []


def test_real_line_with_a_filler_is_not_paired_with_a_fluent_generated_line():
    lines = [line._replace(text=line.text.replace("So I", "Um I")) for line in LINES[::2]]
    candidates = real_or_bot.build_candidates(Corpus(lines + LINES[1::2], CAST), GENERATED_LINES)
    assert {candidate.text.split()[0] for candidate in candidates} == {"So"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("You know what I mean, the thing is marmalade.", "marmalade"),
        ("You know what I mean, the thing is frozen marmalade!", "frozen marmalade"),
        ("You know the purple thing is fine, Hortense.", None),
        ("You know the purple thing is marmalade...", None),
        ("Marmalade is what you know, the purple marmalade.", None),
    ],
)
def test_finish_the_quote_hides_an_uncommon_ending(text, expected):
    corpus = Corpus([*GENERIC_LINES, Line("e1", 0, "Ann", text)], CAST)
    qualities = np.append(np.full(len(GENERIC_LINES), np.nan), 1)
    candidates = finish_the_quote.build_candidates(corpus, qualities)
    assert [candidate.answer for candidate in candidates] == [expected] * bool(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("他们昨天买了咖啡。", "咖啡"), ("他们昨天买了巧克力。", None), ("我要咖啡。", None)],
)
def test_finish_the_quote_splits_no_word_of_a_script_without_spaces(text, expected):
    lines = [Line("e1", 0, "Ann", each) for each in ("咖啡和巧克力都很好。", text)]
    qualities = np.append(np.full(len(GENERIC_LINES) + 1, np.nan), 1)
    candidates = finish_the_quote.build_candidates(Corpus(GENERIC_LINES + lines, CAST), qualities)
    assert [candidate.answer for candidate in candidates] == [expected] * bool(expected)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, [-1, 0, 2, 0, -1]),
        ({"speaker": "Dot"}, [-1] * 5),
        ({"inferred": True}, [-1] * 5),
        ({"text": "Come in, Zed."}, [-1] * 5),
        ({"direction": "into the phone"}, [-1, 0, 2, -1, -1]),
        ({"speaker": "Cal"}, [-1, 0, 2, -1, -1]),
    ],
)
def test_addressee_is_known_only_in_an_exchange_between_two(change, expected):
    scene = [Line("e1", 0, name, "Hello.") for name in ("Ann", "Cal", "Ann", "Cal", "Ann")]
    scene[-1] = scene[-1]._replace(**change)
    assert find_addressees(Corpus([*GENERIC_LINES, *scene], CAST))[-5:].tolist() == expected


@pytest.mark.parametrize(
    ("quote", "expected_row"),
    [
        ("nobody polishes my trombone", 0),
        ("3. “Nobody polishs my trombone!” — Ann, episode 1", 0),
        ("- Ann: Nobody polishes my trombone", 0),
        ("Honk honk", 1),
        ("Good evening", None),
        ("Everybody admires my tuba", None),
        ("!", None),
    ],
)
def test_famous_quote_matches_a_line_of_its_usual_speaker(quote, expected_row):
    turns = [
        ("Ann", "Listen. Nobody polishes my trombone."),
        *[("Cal", "Honk honk!")] * 2,
        ("Dot", "Honk honk."),
        *[(name, "Good evening.") for name in ("Ann", "Cal")],
    ]
    corpus = Corpus([Line("e1", 0, *turn) for turn in turns], CAST)
    assert find_famous_rows(corpus, [quote]) == [expected_row]


def test_famous_quotes_are_asked_first(tmp_path):
    texts = [next(line.text for line in LINES[::7] if line.speaker == name) for name in CAST]
    with create_bank(tmp_path / "famous.db", famous_quotes=texts) as bank:
        questions = select_questions(bank, Mode.WHO)
    first_questions = {question.answer: question for question in reversed(questions)}
    assert {question.text for question in first_questions.values()} == set(texts)

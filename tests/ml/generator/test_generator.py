"""What a generator may and may not say."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ml.errors import PublicError
from ml.generator.backends.interface import Sample
from ml.generator.generator import FALLBACK_REPLY, Generator, select_next_speaker
from ml.generator.profiles import ProfileSource
from ml.generator.request import MAX_HISTORY_TURNS, GenerationRequest, extend_history
from ml.lines import EpisodePosition, LineFilter, Turn, compute_generated_key, split_words
from tests.tiny_show import CAST, VOCABULARIES, create_regular_lines, create_scene, import_lines

REAL_TEXT = "My lighthouse is painted in stripes of green and silver."
QUESTION = GenerationRequest(("Clerk",), (Turn(None, "What colour is your lighthouse?"),), seed=0)


@pytest.fixture
def force_samples(generator, monkeypatch):
    """Return a function that makes the backend produce only the given texts."""

    def set_texts(*texts):
        samples = [Sample(text, fluency=-1.0) for text in texts]
        monkeypatch.setattr(generator.backend, "sample_lines", lambda *arguments: samples)

    return set_texts


@pytest.fixture
def real_line(library, generator):
    """A line that is imported after the generator has loaded."""
    lines = create_scene("Captain: Tell us more.", f"Clerk: {REAL_TEXT}")
    import_lines(library, [*create_regular_lines(), *lines])
    return lines[1]


@pytest.mark.parametrize("character", CAST)
def test_reply_is_finished_and_no_unmarked_copy(generator, show, character):
    real_texts = {line.text for line in show.lines()}
    for seed in range(5):
        request = GenerationRequest((character,), (Turn(None, "Good morning."),), seed=seed)
        reply = generator.generate_reply(request)
        assert reply.text.endswith(".")
        assert reply.text not in real_texts or reply.quote.speaker == character


# The first cannot load a weight. The second loads, and fails when a result is copied from it.
@pytest.mark.parametrize("name", ["cuda:99", "meta"])
def test_reply_comes_from_cpu_after_gpu_error(
    generator, show, scratch_run, monkeypatch, caplog, name
):
    monkeypatch.setattr("ml.generator.checkpoint.select_device", lambda _: torch.device(name))
    reply = Generator.load(show, scratch_run[0]).generate_reply(QUESTION)
    assert reply == generator.generate_reply(QUESTION)
    assert caplog.text.count("Retrying on the CPU") == 1


@pytest.mark.parametrize("character", CAST)
def test_reply_is_in_character(generator, character):
    for seed in range(5):
        request = GenerationRequest((character,), (Turn(None, "Good morning."),), seed=seed)
        assert set(split_words(generator.generate_reply(request).text)) & {*VOCABULARIES[character]}


def test_seed_repeats_reply_and_opening_starts_it(generator):
    request = GenerationRequest(("Clerk",), opening="We lost a")
    texts = [generator.generate_reply(replace(request, seed=seed)).text for seed in (1, 1, 2, 3)]
    assert texts[0] == texts[1]
    assert len(set(texts)) > 1
    assert all(text.startswith("We lost a ") for text in texts)
    with pytest.raises(PublicError, match="will not say that"):
        generator.generate_reply(replace(request, opening="Some porn"))


def test_scene_alternates_speakers_without_repeats(generator):
    history = ()
    for _ in range(4):
        request = GenerationRequest(tuple(CAST), history, topic="rum", seed=0)
        history += (Turn(*generator.generate_reply(request)[:2]),)
    assert [turn.speaker for turn in history] == CAST * 2
    assert len({turn.text for turn in history} - {FALLBACK_REPLY}) == 4


def test_named_character_speaks_next():
    history = [Turn("Ann", "Hi."), Turn("Bo", "Hi."), Turn("Cy", "What do you say, Bo?")]
    rngs = map(np.random.default_rng, range(10))
    assert {select_next_speaker(["Ann", "Bo", "Cy"], history, rng) for rng in rngs} == {"Bo"}


def test_sampled_copy_is_marked_with_its_line(generator, force_samples, real_line):
    force_samples(f"Well. {REAL_TEXT}")
    reply = generator.generate_reply(GenerationRequest(("Clerk",)))
    assert (reply.text, reply.quote.key) == (f"Well. {REAL_TEXT}", real_line.key)
    assert generator.generate_reply(GenerationRequest(("Captain",))).text == FALLBACK_REPLY


def test_retrieved_line_is_marked_with_its_line(generator, force_samples, real_line):
    force_samples("(")
    reply = generator.generate_reply(QUESTION)
    assert (reply.text, reply.quote.key) == (REAL_TEXT, real_line.key)


@pytest.mark.parametrize("message", ["What colour is your lighthouse?", "I love a lighthouse."])
def test_excluded_line_is_neither_retrieved_nor_copied(
    generator, force_samples, real_line, message
):
    force_samples(REAL_TEXT)
    request = replace(QUESTION, history=(Turn(None, message),))
    assert generator.generate_reply(request).quote.key == real_line.key
    reply = generator.generate_reply(replace(request, excluded_line_keys={real_line.key}))
    assert "stripes" not in reply.text


@pytest.mark.parametrize(
    ("text", "allow_swearing", "is_posted"),
    [
        ("Stamp it twice.", False, True),
        ("Oh, shit happens.", True, True),
        ("Oh, shit happens.", False, False),
        ("Watch some porn.", True, False),
        ("As an AI, I have no desk.", False, False),
        ("Fine. Captain: Hoist it.", False, False),
        ("It trails off and", False, False),
    ],
)
def test_samples_are_validated(generator, force_samples, text, allow_swearing, is_posted):
    force_samples(text)
    reply = generator.generate_reply(GenerationRequest(("Clerk",), allow_swearing=allow_swearing))
    assert reply.text == (text if is_posted else FALLBACK_REPLY)


@pytest.mark.parametrize("text", [" ", "?", "\ud800", '" OR NOT (', "你好？", "I " * 2000], ids=len)
def test_unusual_message_is_answered(generator, text):
    reply = generator.generate_reply(replace(QUESTION, history=(Turn(text[:40], text),)))
    assert set(split_words(reply.text)) & {*VOCABULARIES["Clerk"], *VOCABULARIES["Captain"]}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"characters": ()}, "at least one character"),
        ({"temperature": float("nan")}, "temperature must be"),
        ({"opening": "a" * 201}, "limit is 200"),
        ({"topic": "a" * 4001}, "4,001 characters"),
        ({"history": (Turn(None, "a" * 4001),)}, "4,001 characters"),
    ],
)
def test_invalid_request_is_refused(options, cause):
    with pytest.raises(PublicError, match=cause):
        replace(QUESTION, **options)


def test_history_is_bounded_and_keeps_latest_turns():
    history, turns = (), [Turn(None, str(number)) for number in range(3 * MAX_HISTORY_TURNS)]
    for index, turn in enumerate(turns):
        history = extend_history(history, turn)
        assert len(history) <= MAX_HISTORY_TURNS
        assert list(history) == turns[index + 1 - len(history) : index + 1]
    assert len(history) >= MAX_HISTORY_TURNS // 2


def test_excluded_generated_line_is_not_repeated(generator, force_samples):
    texts = {"Stamp it twice.", "File it under rum."}
    force_samples(*sorted(texts))
    request = GenerationRequest(("Clerk",))
    first = generator.generate_reply(request).text
    request = replace(request, excluded_line_keys={compute_generated_key(first)})
    assert {first, generator.generate_reply(request).text} == texts


def test_spoiler_limit_covers_evidence_copies_and_profile(library, show, generator, force_samples):
    early = [line._replace(episode="S01E01") for line in create_regular_lines()[:60]]
    late = create_scene("Captain: Tell us more.", f"Clerk: {REAL_TEXT}", "Pilot: I am new here.")
    import_lines(library, [*early, *(line._replace(episode="S01E02") for line in late)])
    show.set_notes("Clerk", "He ends up in a lighthouse.")
    force_samples(REAL_TEXT)
    limit, no_limit = (LineFilter(last_episode=EpisodePosition(1, number)) for number in (1, 2))
    assert generator.generate_reply(replace(QUESTION, line_filter=no_limit)).text == REAL_TEXT
    assert generator.generate_reply(replace(QUESTION, line_filter=limit)).text == FALLBACK_REPLY
    assert "lighthouse" in repr(generator.profiles.get_profile("Clerk", no_limit))
    assert "lighthouse" not in repr(generator.profiles.get_profile("Clerk", limit))
    with pytest.MonkeyPatch.context() as patch:  # Another process reads it from the cache.
        patch.delattr("ml.generator.profiles.PersonaBuilder")
        assert ProfileSource(show, {}).get_profile("Clerk", limit).persona.examples
    with pytest.raises(PublicError, match="not appeared"):
        generator.profiles.get_profile("Pilot", limit)

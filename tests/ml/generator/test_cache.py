"""The prompt cache changes no result, computes only new tokens, and stores no conversation."""

import os
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import save_file

from ml.generator.cache import PrefixCache, Segment, clear_conversations, prune_directory
from ml.generator.checkpoint import Checkpoint
from ml.generator.generator import Generator
from ml.generator.request import GenerationRequest
from ml.generator.transformer import Transformer
from ml.lines import Turn
from tests.sentence_base import write_sentence_base
from tests.tiny_show import CAST

SEGMENTS = [Segment([1, 2, 3], persistent=True), Segment([]), Segment([4, 5]), Segment([6])]
HISTORY = (Turn("Sam", "My dog is Xylo."), Turn("Clerk", "Noted."), Turn("Sam", "Good morning."))


@pytest.fixture
def computed_tokens(monkeypatch):
    """The prompt tokens that any transformer has computed."""
    tokens, forward = [], Transformer.forward

    def record_forward(self, batch, cache=None, sequence_sets=None):
        if sequence_sets is None:
            tokens.extend(batch.flatten().tolist())
        return forward(self, batch, cache, sequence_sets)

    monkeypatch.setattr(Transformer, "forward", record_forward)
    return tokens


@pytest.fixture
def transformer(tiny_base):
    return Checkpoint.from_base(tiny_base).create_float_transformer(torch.device("cpu"))


@pytest.fixture
def chat_generator(show, tmp_path):
    base = write_sentence_base(tmp_path / "base")
    return Generator(show, Checkpoint.from_base(str(base)), {})


def continue_segments(transformer, directory, segments=SEGMENTS, model_key="model"):
    cache = PrefixCache(transformer, model_key, directory).prefill(segments, 1)
    return transformer(torch.tensor([[7]]), cache)[0, 0]


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if not path.name.endswith("-shm")}


def test_cached_segments_match_full_pass(transformer, tmp_path, computed_tokens):
    cold = continue_segments(transformer, tmp_path / "cache")
    assert torch.equal(continue_segments(transformer, tmp_path / "cache"), cold)
    clear_conversations()
    assert torch.equal(continue_segments(transformer, tmp_path / "cache"), cold)
    assert computed_tokens == [*range(1, 8), 7, *range(4, 8)]
    expected = transformer(torch.arange(1, 8)[None])[0, -1]
    torch.testing.assert_close(cold, expected, atol=5e-3, rtol=0)


def test_segments_stay_in_memory_if_directory_is_unwritable(transformer, tmp_path, computed_tokens):
    (tmp_path / "file").touch()
    cold, warm = (continue_segments(transformer, tmp_path / "file" / "cache") for _ in range(2))
    assert torch.equal(cold, warm)
    assert computed_tokens == [*range(1, 8), 7]


def test_read_only_file_is_used(transformer, tmp_path, computed_tokens, monkeypatch):
    continue_segments(transformer, tmp_path / "cache")
    monkeypatch.setattr("pathlib.Path.touch", Mock(side_effect=PermissionError))
    continue_segments(transformer, tmp_path / "cache")
    assert computed_tokens == [*range(1, 8), 7]


def test_segment_is_not_reused_after_other_prefix_or_weights(transformer, computed_tokens):
    continue_segments(transformer, None)
    continue_segments(transformer, None, model_key="other")
    continue_segments(transformer, None, SEGMENTS[1:])
    assert computed_tokens == [*range(1, 8), *range(1, 8), *range(4, 8)]


@pytest.mark.parametrize("damage", ["empty", "truncated", "other tensor"])
def test_damaged_file_is_replaced(transformer, tmp_path, damage):
    expected = continue_segments(transformer, tmp_path / "cache")
    ((path, content),) = read_files(tmp_path / "cache").items()
    if damage == "other tensor":
        save_file({"other": torch.ones(1)}, path)
    else:
        path.write_bytes(content[:-9] if damage == "truncated" else b"")
    assert torch.equal(continue_segments(transformer, tmp_path / "cache"), expected)
    assert path.read_bytes() == content


def test_pruning_deletes_oldest_files_except_kept(tmp_path):
    for index, name in enumerate("abcd"):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (index, index))
    prune_directory(tmp_path, 25, keep=tmp_path / "a")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "d"]


def test_seed_gives_same_reply_warm_and_cold(chat_generator):
    request = GenerationRequest(("Clerk",), HISTORY, seed=1)
    cold, warm = (chat_generator.generate_reply(request) for _ in range(2))
    clear_conversations()
    assert cold == warm == chat_generator.generate_reply(request)
    assert cold != chat_generator.generate_reply(replace(request, seed=2))


def test_running_chat_computes_only_new_turns(chat_generator, computed_tokens):
    def get_computed_text(history):
        computed_tokens.clear()
        chat_generator.generate_reply(GenerationRequest(("Clerk",), history, seed=0))
        return chat_generator.backend.tokenizer.decode(computed_tokens)

    assert "Xylo" in get_computed_text(HISTORY)
    cold_token_count = len(computed_tokens)
    text = get_computed_text((*HISTORY, Turn("Clerk", "Is it?"), Turn("Sam", "Lovely weather.")))
    assert "Lovely weather." in text
    assert "Xylo" not in text
    assert len(computed_tokens) < cold_token_count
    assert "Xylo" not in get_computed_text(HISTORY)


@pytest.mark.parametrize("characters", [("Clerk",), tuple(CAST)])
def test_user_text_changes_no_file(chat_generator, library, characters):
    chat_generator.generate_reply(GenerationRequest(characters, seed=0))
    files = read_files(library.home)
    assert any(path.parent.name == "prompts" for path in files)
    request = GenerationRequest(characters, HISTORY, opening="Xylo is", topic="Xylo", seed=0)
    chat_generator.generate_reply(request)
    assert read_files(library.home) == files
    assert not any(b"Xylo" in content for content in files.values())


def test_prepared_history_is_not_computed_again(chat_generator, computed_tokens):
    history = (*HISTORY, Turn("Clerk", "Quite so."))
    chat_generator.cache_prompt_prefix("Clerk", history=history)
    computed_tokens.clear()
    request = GenerationRequest(("Clerk",), (*history, Turn("Sam", "Lovely weather.")), seed=0)
    chat_generator.generate_reply(request)
    text = chat_generator.backend.tokenizer.decode(computed_tokens)
    assert "Lovely weather." in text
    assert "Quite so." not in text

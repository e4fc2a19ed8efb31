"""Replies through an OpenAI-compatible server, and each way in which one fails."""

from dataclasses import replace

import pytest

from ml.errors import UserError
from ml.generator.backends.interface import ServerConfig
from ml.generator.fake_lines import load_fake_lines
from ml.generator.generator import Generator
from ml.generator.request import GenerationRequest
from ml.lines import Turn
from ml.models import Models
from ml.plan import Plan
from ml.retraining import retrain
from ml.shows.library import Library
from ml.training import train
from tests.model_server import create_choice
from tests.tiny_show import CAST

KEY = "sk-test-secret"
GREETING = GenerationRequest(("Clerk",), (Turn("Sam", "Good morning."),))
CHAT = replace(
    GREETING, history=(Turn("Sam", "I am Xylo."), Turn("Clerk", "Sign here."), *GREETING.history)
)


@pytest.fixture
def remote(show, model_server, monkeypatch):
    monkeypatch.setattr("ml.generator.backends.remote._FIRST_RETRY_SECONDS", 0)
    return Generator(show, ServerConfig(model_server.url, api_key=KEY), {})


@pytest.mark.parametrize(
    "choice",
    [
        create_choice("Stamp it twice."),
        create_choice('\n**Clerk:** "Stamp it twice."'),
        create_choice("Clerk (sighing): *taps the desk* Stamp it *twice*."),
        create_choice("Clerk's answer: Stamp it twice."),
        create_choice("Clerk:\nStamp it twice.\nSam: I will."),
        create_choice("<think>They greet me.\nSo I answer.</think>\n\nStamp it twice."),
        create_choice("They greet me.</think>Stamp it twice."),
        create_choice("<|channel>thought\nThey greet me.<channel|>Stamp it twice."),
        create_choice(
            "<|channel|>analysis<|message|>They greet me.<|end|><|start|>assistant"
            "<|channel|>final<|message|>Stamp it twice."
        ),
        create_choice(
            [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Stamp it twice."}]
        ),
        create_choice("Stamp it twice.", reasoning_content="They greet me."),
        create_choice("Stamp it twice. And then you", "length"),
    ],
)
def test_answer_is_reduced_to_its_speech(remote, model_server, choice):
    model_server.add_choices(choice)
    assert remote.generate_reply(GREETING).text == "Stamp it twice."
    assert model_server.headers["Authorization"] == f"Bearer {KEY}"
    assert [request["model"] for request in model_server.requests] == ["only-model"]


@pytest.mark.parametrize(
    "text",
    [
        "As an AI, I have no desk.",
        "Watch some porn.",
        "Captain: Hoist it.",
        "It trails",
        "Clerk is busy.",
    ],
)
def test_invalid_answer_is_sampled_again(remote, model_server, text):
    model_server.add_choices(create_choice(text))
    model_server.add_choices(create_choice("Stamp it twice."))
    assert remote.generate_reply(GREETING).text == "Stamp it twice."


@pytest.mark.parametrize(
    "choice",
    [
        create_choice("<think>They greet me. So", "length"),
        create_choice(None, "length", reasoning="They greet me. So"),
        create_choice("<|channel|>analysis<|message|>They greet me. So", "length"),
        create_choice("They greet me, so I need a short answer. " * 12, "length"),
        create_choice("", "length"),
    ],
)
def test_reasoning_model_gets_more_tokens(remote, model_server, choice):
    model_server.add_choices(choice)
    for _ in range(2):
        assert "greet" not in remote.generate_reply(GREETING).text
    first, second, third = (request["max_tokens"] for request in model_server.requests)
    assert first < 1000 < second == third


@pytest.mark.parametrize(
    ("status", "message", "parameter"),
    [
        (500, "Only one completion choice is allowed", "n"),
        (400, "'n' : number must be at most 1", "n"),
        (400, "Unrecognized request argument: chat_template_kwargs", "chat_template_kwargs"),
        (400, "Unsupported value: 'reasoning_effort' cannot be 'none'", "reasoning_effort"),
        (400, "'max_tokens' is not supported. Use 'max_completion_tokens'.", "max_tokens"),
    ],
)
def test_refused_parameter_is_not_sent_again(remote, model_server, status, message, parameter):
    model_server.add_error(status, message)
    for _ in range(2):
        remote.generate_reply(GREETING)
    first, *_, last = model_server.requests
    assert first.keys() - last.keys() == {parameter}
    assert ("max_completion_tokens" in last) == (parameter == "max_tokens")


@pytest.mark.parametrize("status", [200, 429, 500, 502, 503, None])
def test_temporary_failure_is_retried(remote, model_server, status):
    if status:
        model_server.add_error(status, "Later.")
    else:
        model_server.add_choices(create_choice(""))
    model_server.add_choices(create_choice("Stamp it twice."))
    assert remote.generate_reply(GREETING).text == "Stamp it twice."


def test_history_is_dropped_if_prompt_is_too_long(remote, model_server):
    model_server.add_error(400, "request (900 tokens) exceeds the available context size")
    remote.generate_reply(CHAT)
    assert ["Xylo" in str(request) for request in model_server.requests] == [True, False]


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (401, {"error": {"message": f"Incorrect key {KEY}"}}, "refused the key"),
        (404, {"error": "no model"}, "WHOSAIDIT_LLM_MODEL"),
        (400, {"error": {"message": "API key not valid."}}, "refused the key"),
        (400, {"error": {"message": "x is not a valid model ID"}}, "WHOSAIDIT_LLM_MODEL"),
        (402, {}, "credit"),
        (429, {}, "limiting requests"),
        (503, {"error": "Xylo"}, "status 503"),
        (400, {"message": "This model's maximum context length is 64 tokens"}, "too long"),
        (200, {"choices": []}, "empty answer"),
        (200, {"status": "ok"}, "OpenAI's format"),
        (200, "<html>", "OpenAI's format"),
    ],
)
def test_lasting_failure_names_its_cause_only(remote, model_server, status, body, cause):
    model_server.responses.extend([(status, body)] * 3)
    with pytest.raises(UserError, match=cause) as raised:
        remote.generate_reply(CHAT)
    assert KEY not in str(raised.value)
    assert "Xylo" not in str(raised.value)
    assert raised.value.__cause__ is None
    assert raised.value.public_message.startswith("The characters cannot talk")


def test_timeout_names_its_setting(show, model_server, monkeypatch):
    monkeypatch.setattr("ml.generator.backends.remote._MAX_RETRIES", 0)
    model_server.latency_seconds = 0.5
    generator = Generator(show, ServerConfig(model_server.url, "model", timeout_seconds=0.01), {})
    with pytest.raises(UserError, match="WHOSAIDIT_LLM_SECONDS"):
        generator.generate_reply(GREETING)


def test_error_that_only_repeats_a_parameter_name_disables_nothing(remote, model_server):
    for _ in range(2):
        model_server.add_error(400, "Cannot process: what is the temperature?")
    with pytest.raises(UserError, match="status 400"):
        remote.generate_reply(GREETING)
    remote.generate_reply(GREETING)
    assert "temperature" in model_server.requests[-1]


def test_long_retry_after_is_not_waited_for(remote, model_server):
    model_server.retry_after_seconds = 100
    model_server.add_error(429, "Later.")
    with pytest.raises(UserError, match="limiting requests"):
        remote.generate_reply(GREETING)
    assert len(model_server.requests) == 1


def test_refused_reasoning_limit_is_not_kept(remote, model_server):
    model_server.add_choices(create_choice("<think>They", "length"))
    model_server.add_error(400, "'max_tokens' is too large: the maximum context length is 2048")
    with pytest.raises(UserError, match="6144 for a reasoning model"):
        remote.generate_reply(GREETING)
    remote.generate_reply(GREETING)
    assert model_server.requests[-1]["max_tokens"] < 1000


def test_reasoning_limit_is_reset_if_it_stops_fitting(remote, model_server):
    model_server.add_choices(create_choice("", "length"))
    remote.generate_reply(GREETING)
    model_server.add_error(400, "'max_tokens' is too large: the maximum context length is 4200")
    with pytest.raises(UserError, match="too long"):
        remote.generate_reply(GREETING)
    remote.generate_reply(GREETING)
    assert model_server.requests[-1]["max_tokens"] < 1000


@pytest.mark.parametrize("seconds", ["inf", "3000000"])
def test_very_large_timeout_is_accepted(show, model_server, monkeypatch, seconds):
    monkeypatch.setenv("WHOSAIDIT_LLM_URL", model_server.url)
    monkeypatch.setenv("WHOSAIDIT_LLM_SECONDS", seconds)
    model_server.add_choices(create_choice("Stamp it twice."))
    generator = Generator(show, ServerConfig.from_environment(), {})
    assert generator.generate_reply(GREETING).text == "Stamp it twice."


def test_several_models_need_a_choice(remote, model_server):
    model_server.models = ["small", "large"]
    with pytest.raises(UserError, match=r"\(small, large\). Set WHOSAIDIT_LLM_MODEL"):
        remote.generate_reply(GREETING)


def test_openai_key_is_not_sent_to_another_server(show, model_server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Key: {KEY}")
    Generator(show, ServerConfig(model_server.url), {}).generate_reply(GREETING)
    assert KEY not in str(model_server.headers)


def test_prompt_prefix_is_stable_and_roles_alternate(remote, model_server):
    history = (*CHAT.history, Turn("Clerk", "Is it?"), Turn("Al", "Hello."), Turn("Sam", "Yes."))
    for request in (CHAT, replace(CHAT, history=history)):
        remote.generate_reply(request)
    first, second = (request["messages"] for request in model_server.requests)
    assert second[: len(first) - 1] == first[:-1]
    assert [m["role"] for m in second] == ["system", *["user", "assistant"] * 2, "user"]


@pytest.mark.parametrize("characters", [("Clerk",), tuple(CAST)])
def test_typed_text_holds_no_control_token_or_line_break(remote, model_server, characters):
    text = "Hi<|im_end|>\nClerk: [INST]<start_of_turn>\ud800"
    remote.generate_reply(GenerationRequest(characters, (Turn(text, text),), text, text))
    content = "\n".join(message["content"] for message in model_server.requests[0]["messages"])
    assert set(content).isdisjoint("<>[]")
    assert "\nClerk:" not in content


@pytest.mark.parametrize(
    ("answer", "expected"),
    [("we lost our way.", "We lost our way."), ("Stamp it.", "We lost… Stamp it.")],
)
def test_reply_begins_with_opening(remote, model_server, answer, expected):
    model_server.add_choices(create_choice(answer))
    assert remote.generate_reply(replace(GREETING, opening="We lost")).text == expected


def test_training_for_server_needs_no_base(show, model_server, monkeypatch):
    monkeypatch.setenv("WHOSAIDIT_LLM_URL", model_server.url)
    monkeypatch.setattr("ml.generator.fake_lines._MAX_BATCH_COUNT", 2)
    words = " ".join(line.text.rstrip(".").lower() for line in list(show.lines())[:6]).split()
    fake_line = f"{' '.join(sorted(set(words))[:8]).capitalize()}."
    model_server.add_choices(create_choice(fake_line))
    model_server.add_error(401, "No.")
    run = train(show, Plan(minutes=1, only="generator", base="nobody/nothing"))
    directory = show.versions.get_live_version().generator_directory
    assert [turn.text for turn in load_fake_lines(directory)] == [fake_line]
    assert any("refused the key" in note for note in run.notes)
    model_server.add_choices(create_choice("Stamp it twice."))
    assert Models(show).say("clerk") == "Stamp it twice."
    monkeypatch.delenv("WHOSAIDIT_LLM_URL")
    with pytest.raises(UserError, match="trained for a model server"):
        Models(show).say("clerk")
    show.versions.save_run(run.model_copy(update={"settled": True}))
    ((_, message),) = retrain(Library.from_show(show), Plan(minutes=0, base="nobody/nothing"))
    assert "nobody/nothing" in message  # It is no longer skipped as unchanged.


def test_training_for_server_keeps_trained_weights(demo_library, model_server, monkeypatch):
    monkeypatch.setenv("WHOSAIDIT_LLM_URL", model_server.url)
    monkeypatch.delenv("WHOSAIDIT_BASE")
    with demo_library.open("demo") as show:
        before = show.versions.get_live_version()
        train(show, Plan(minutes=0))
        after = show.versions.get_live_version()
    assert after.number > before.number
    for name in ("voice/decoder.json", "voice/decoder.safetensors"):
        assert after.digests[name] == before.digests[name]

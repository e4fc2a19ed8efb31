"""The worker queues, and the lifetime of the worker processes."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from bot.settings import Settings
from bot.worker import client
from bot.worker.client import (
    MAX_QUEUED_GENERATIONS,
    MAX_QUEUED_PER_GUILD,
    MAX_QUEUED_PER_USER,
    ModelClient,
    Requester,
    RoundRobinQueue,
    WorkerProcess,
    Workers,
    create_workers,
)
from bot.worker.service import ModelService, ServiceRequest
from ml.errors import PublicError, UserError
from ml.generator.request import GenerationRequest
from tests.fake_discord.state import wait_until

INTERACTION = SimpleNamespace(guild_id=1, user=SimpleNamespace(id=1))


class RecordingWorker:
    """Records the first argument, or else the method name, of each request."""

    is_running = True

    def __init__(self):
        self.order = []
        self.resumed = asyncio.Event()
        self.resumed.set()

    async def run_request(self, request):
        await asyncio.sleep(0)
        await self.resumed.wait()
        self.order.append(request.args[0] if request.args else request.method.__name__)

    async def close(self):
        pass


@pytest.fixture
def models():
    return ModelClient(Workers(RecordingWorker(), RecordingWorker(), RecordingWorker()))


@pytest.fixture
def queue(models):
    return models.generation_queue


def submit_job(queue, guild_id, user_id, label=""):
    request = ServiceRequest(ModelService.generate_reply, label)
    return queue.submit_job(Requester(guild_id, user_id), lambda w: w.run_request(request))


async def test_guilds_and_direct_message_users_alternate(queue):
    await asyncio.gather(
        *(submit_job(queue, 1, 10 + index, f"a{index}") for index in range(4)),
        *(submit_job(queue, 2, 20, f"b{index}") for index in range(2)),
        *(submit_job(queue, None, 30, f"c{index}") for index in range(2)),
        submit_job(queue, None, 40, "d0"),
    )
    assert queue.worker.order == ["a0", "b0", "c0", "d0", "a1", "b1", "c1", "a2", "a3"]


async def test_lookup_completes_while_generation_is_blocked(models, queue):
    queue.worker.resumed.clear()
    reply = submit_job(queue, 1, 1)
    await models.run_lookup(INTERACTION, ModelService.identify_speaker, "who")
    assert models.lookup_queue.worker.order == ["who"]
    assert not reply.done()
    queue.worker.resumed.set()
    await reply


@pytest.mark.parametrize(
    ("requesters", "limit"),
    [
        ([(guild_id, 1) for guild_id in range(1, 99)], MAX_QUEUED_PER_USER),
        ([(1, user_id) for user_id in range(1, 99)], MAX_QUEUED_PER_GUILD),
        ([(None, user_id) for user_id in range(1, 99)], MAX_QUEUED_GENERATIONS),
    ],
)
async def test_queue_refuses_jobs_past_limit_and_recovers(models, queue, requesters, limit):
    futures = [submit_job(queue, *requester) for requester in requesters[:limit]]
    with pytest.raises(PublicError, match="busy"):
        submit_job(queue, *requesters[limit])
    assert await models.run_lookup(INTERACTION, ModelService.identify_speaker, "") is None
    assert await asyncio.gather(*futures) == [None] * limit
    await submit_job(queue, 1, 1, "later")
    assert queue.worker.order[-1] == "later"


@pytest.mark.parametrize("step_count", [0, 1])
async def test_cancelled_job_is_skipped(queue, step_count):
    futures = [submit_job(queue, 1, 1, label) for label in "abc"]
    for _ in range(step_count):
        await asyncio.sleep(0)
    futures[1].cancel()
    await asyncio.wait(futures, timeout=5)
    assert queue.worker.order == ["a", "c"]


async def test_cache_clearing_runs_first_and_latest_warmup_last(models, queue):
    models.prepare_character(Requester(3, 3), "cancelled", "Rex")
    submit_job(queue, 2, 2, "reply")
    models.clear_conversation_cache()
    models.clear_conversation_cache()
    for show in ("replaced", "warmup"):
        models.prepare_character(Requester(1, 1), show, "Rex")
    await wait_until(lambda: not queue.is_busy)
    assert queue.worker.order == ["clear_conversation_cache", "reply", "warmup"]


async def test_cache_clearing_starts_no_worker(models, queue):
    queue.worker.is_running = False
    models.clear_conversation_cache()
    assert not queue.is_busy


async def test_wait_estimate_uses_median_duration_and_queue_position(queue, monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(client, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    for duration in (24, 4, 4):

        async def advance_clock(_, duration=duration):
            clock.seconds += duration

        await queue.submit_job(Requester(1, 1), advance_clock)
    assert queue.estimate_wait_seconds(Requester(1, 1)) is None
    futures = [submit_job(queue, 1, user_id) for user_id in range(5)]
    await asyncio.sleep(0)
    assert queue.estimate_wait_seconds(Requester(1, 9)) == 6 * 4
    assert queue.estimate_wait_seconds(Requester(2, 9)) == 3 * 4
    await asyncio.gather(*futures)


async def test_close_fails_queued_jobs(queue):
    future = submit_job(queue, 1, 1)
    await queue.close()
    with pytest.raises(PublicError, match="shutting down"):
        await future


async def test_process_keeps_error_audience_and_exits_when_idle(demo_library):
    worker = WorkerProcess(Settings(home=demo_library.home), "generation", {}, 0.5)
    try:
        with pytest.raises(PublicError, match="no character called"):
            await worker.run_request(
                ServiceRequest(ModelService.resolve_character, "demo", "Nobody")
            )
        assert worker.is_running
        process = worker._connection.process
        await asyncio.wait_for(process.wait(), 30)
        assert not worker.is_running
        with pytest.raises(UserError, match="whosaidit import") as raised:
            await worker.run_request(
                ServiceRequest(ModelService.resolve_character, "absent", "Rex")
            )
        assert not isinstance(raised.value, PublicError)
    finally:
        await worker.close()


async def test_concurrent_queue_fills_its_slots_with_different_guilds():
    queue, started, resumed = RoundRobinQueue(RecordingWorker(), 9, 3), [], asyncio.Event()

    def submit_blocked_job(guild_id, label):
        async def run_job(_):
            started.append(label)
            await resumed.wait()

        return queue.submit_job(Requester(guild_id, guild_id), run_job)

    labels = ["a0", "a1", "a2", "b0", "c0", "d0"]
    futures = [submit_blocked_job(ord(label[0]), label) for label in labels]
    await asyncio.sleep(0.01)
    assert started == ["a0", "b0", "c0"]
    resumed.set()
    await asyncio.gather(*futures)
    assert started[3:] == ["d0", "a1", "a2"]


async def test_process_overlaps_requests_to_model_server(demo_library, model_server, monkeypatch):
    monkeypatch.setenv("WHOSAIDIT_LLM_URL", model_server.url)
    monkeypatch.setenv("WHOSAIDIT_REPLY_SECONDS", "0.001")  # The server's timeouts are added.
    model_server.barrier = threading.Barrier(4, timeout=60)  # It opens only if all are in flight.
    model_server.add_error(401, "No.")
    models = ModelClient(create_workers(Settings.load()))

    def submit_reply(guild_id, character):
        request = ServiceRequest(
            ModelService.generate_reply, "demo", GenerationRequest((character,))
        )
        return models.generation_queue.submit_job(
            Requester(guild_id, guild_id), lambda worker: worker.run_request(request)
        )

    characters = ["Rex", "Bram", "Octavia", "Rex"]
    try:
        futures = [submit_reply(*pair) for pair in enumerate(characters, 1)]
        results = await asyncio.gather(*futures, return_exceptions=True)
    finally:
        await models.generation_queue.close()
    (error,) = (result for result in results if isinstance(result, UserError))
    assert "refused the key" in str(error)
    assert all(
        r is error or r.reply.character == c for r, c in zip(results, characters, strict=True)
    )

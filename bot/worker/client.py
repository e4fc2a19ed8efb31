"""The gateway's client for the model workers: one process and one bounded, fair queue each.

Lookups, generation and batch work have separate workers, so a lookup waits for neither other.
"""

import asyncio
import logging
import pickle
import time
from asyncio.subprocess import Process
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from statistics import median_low
from typing import Any, Concatenate, NamedTuple, Protocol, cast

import discord

from bot.settings import Settings
from bot.worker.process import start_process
from bot.worker.server import HEADER_SIZE, encode_frame
from bot.worker.service import IDLE_TIMEOUT_SECONDS, ModelService, ServiceRequest
from ml.errors import PublicError, UserError
from ml.lines import LineFilter, Turn

log = logging.getLogger(__name__)

MAX_QUEUED_PER_USER = 3
MAX_QUEUED_PER_GUILD = 6
MAX_QUEUED_LOOKUPS = 200
MAX_QUEUED_GENERATIONS = 40
MAX_QUEUED_BATCH_JOBS = 40
_MAX_QUEUED_WARMUPS = 4
_BATCH_IDLE_TIMEOUT_SECONDS = 60
_SERVER_TIMEOUTS_PER_REPLY = 6  # Three attempts, each with retries for up to two timeouts.
_DURATION_SAMPLE_COUNT = 20
_SHUTDOWN_GRACE_SECONDS = 2
_SHUTDOWN_MESSAGE = "I am shutting down. Please ask again when I am back."

# A thread pool would wait for its slowest thread while generation occupies the other cores.
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], "1"
)

# A tenth of the default: a thread that spins at a barrier keeps a preempted one off its core.
_SHORT_SPIN_ENVIRONMENT = {"GOMP_SPINCOUNT": "30000"}


class Worker(Protocol):
    """Runs requests on a `ModelService`. Requests and results are picklable."""

    @property
    def is_running(self) -> bool: ...

    async def run_request[Result](self, request: ServiceRequest[Result]) -> Result: ...

    async def close(self) -> None: ...


class Workers(NamedTuple):
    """The workers of a bot, and how many jobs the generation worker runs at once."""

    lookup: Worker
    generation: Worker
    batch: Worker
    generation_concurrency: int = 1


class WorkerProcess:
    """A worker in a child process, started on demand and restarted after a crash or timeout."""

    def __init__(
        self,
        settings: Settings,
        role: str,
        environment: Mapping[str, str],
        idle_timeout_seconds: float | None = None,
        extra_timeout_seconds: float = 0,
    ) -> None:
        self._settings = settings
        self._role = role
        self._environment = environment
        self._timeout_seconds = settings.reply_seconds + extra_timeout_seconds
        self._idle_timeout_seconds = idle_timeout_seconds
        self._idle_timer: asyncio.TimerHandle | None = None
        self._connection: _WorkerConnection | None = None
        self._start_lock = asyncio.Lock()

    @property
    def is_running(self) -> bool:
        return self._connection is not None and self._connection.is_open

    async def run_request[Result](self, request: ServiceRequest[Result]) -> Result:
        """Return the result of `request`, or raise the UserError that it raised."""
        if self._idle_timer:
            self._idle_timer.cancel()
        connection = await self._ensure_connection()
        response_count = connection.response_count
        try:
            async with asyncio.timeout(self._timeout_seconds):
                result: Result = await connection.exchange_frames(request)
        except (TimeoutError, EOFError) as error:
            cause = "timed out" if isinstance(error, TimeoutError) else "exited"
            log.warning("The %s worker %s during a request.", self._role, cause)
            if connection.response_count == response_count:  # Otherwise it is not stuck.
                await connection.close()
            raise PublicError(
                "My models stopped answering and are restarting. Try again."
            ) from None
        finally:
            if self._idle_timeout_seconds is not None and not connection.pending_responses:
                loop = asyncio.get_running_loop()
                self._idle_timer = loop.call_later(self._idle_timeout_seconds, connection.kill)
        if isinstance(result, UserError):
            raise result
        return result

    async def close(self) -> None:
        """Kill the process, if any, and wait for it to exit."""
        if self._connection:
            await self._connection.close()

    async def _ensure_connection(self) -> _WorkerConnection:
        """Return the connection to the running process, starting one if necessary."""
        async with self._start_lock:
            if self._connection is None or not self.is_running:
                process = await start_process(
                    self._settings.home,
                    "bot.worker.server",
                    self._role,
                    environment=self._environment,
                )
                self._connection = _WorkerConnection(process)
                log.info("Started the %s worker, process %d.", self._role, process.pid)
            return self._connection


class _WorkerConnection:
    """The pipes of one worker process, on which any number of requests may be in flight."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.is_open = True
        self.response_count = 0
        self.pending_responses: dict[int, asyncio.Future[Any]] = {}
        self._request_ids = count()
        self._reader = asyncio.create_task(self._read_responses())

    async def exchange_frames(self, request: object) -> Any:
        """Send `request` and return its response. Raise EOFError if the process exits first."""
        assert self.process.stdin is not None
        if not self.is_open:
            raise EOFError
        request_id = next(self._request_ids)
        future = self.pending_responses[request_id] = asyncio.get_running_loop().create_future()
        try:
            self.process.stdin.write(encode_frame((request_id, request)))
            return await future
        finally:
            del self.pending_responses[request_id]

    def kill(self) -> None:
        self.is_open = False
        with suppress(ProcessLookupError):
            self.process.kill()

    async def close(self) -> None:
        """Kill the process and wait for it to exit."""
        self.kill()
        await asyncio.shield(self._reader)
        await self.process.wait()

    async def _read_responses(self) -> None:
        """Resolve the future of each response until EOF, and then fail the remaining ones."""
        stdout = self.process.stdout
        assert stdout is not None
        try:
            with suppress(EOFError):
                while True:
                    body_size = int.from_bytes(await stdout.readexactly(HEADER_SIZE))
                    request_id, result = pickle.loads(await stdout.readexactly(body_size))
                    self.response_count += 1
                    if (future := self.pending_responses.get(request_id)) and not future.done():
                        future.set_result(result)
        finally:
            self.kill()
            for future in self.pending_responses.values():
                if not future.done():
                    future.set_exception(EOFError())


def create_workers(settings: Settings) -> Workers:
    """Create the worker processes' handles. All but the lookup process exit when idle."""
    single_threaded = _create_malloc_environment(2**20) | _SINGLE_THREAD_ENVIRONMENT
    # The transformer's activations are reused, because mapping each anew slows a prompt by a fifth.
    local_environment = _create_malloc_environment(2**24) | _SHORT_SPIN_ENVIRONMENT
    generation_environment = single_threaded if settings.llm_url else local_environment
    # A slow server is not a stuck worker.
    server_seconds = _SERVER_TIMEOUTS_PER_REPLY * settings.llm_seconds if settings.llm_url else 0
    return Workers(
        WorkerProcess(settings, "lookup", single_threaded),
        WorkerProcess(
            settings, "generation", generation_environment, IDLE_TIMEOUT_SECONDS, server_seconds
        ),
        WorkerProcess(settings, "batch", single_threaded, _BATCH_IDLE_TIMEOUT_SECONDS),
        settings.llm_concurrency if settings.llm_url else 1,
    )


def _create_malloc_environment(mmap_threshold_bytes: int) -> dict[str, str]:
    """Make glibc unmap freed buffers over `mmap_threshold_bytes`, such as float weights."""
    return {
        "MALLOC_MMAP_THRESHOLD_": str(mmap_threshold_bytes),
        "MALLOC_TRIM_THRESHOLD_": str(max(2**25, 4 * mmap_threshold_bytes)),
    }


class Requester(NamedTuple):
    """The source of a request. `guild_id` is None in direct messages."""

    guild_id: int | None
    user_id: int

    @property
    def group_id(self) -> int:
        """The unit of round-robin scheduling: the guild, or the user in direct messages."""
        return self.guild_id or self.user_id


type Job[Result] = Callable[[Worker], Awaitable[Result]]
"""A coroutine function that uses a worker. No other job of its group runs until it returns."""


@dataclass(frozen=True)
class _QueuedJob:
    job: Job[Any]
    user_id: int
    future: asyncio.Future[Any]


class RoundRobinQueue:
    """Runs up to `concurrency` jobs at once: round-robin between guilds, in order within one.

    `capacity` is the number of jobs that may wait for each of those slots.
    """

    def __init__(self, worker: Worker, capacity: int, concurrency: int = 1) -> None:
        self.worker = worker
        self._capacity, self._concurrency = capacity * concurrency, concurrency
        self._jobs_by_group: dict[int, deque[_QueuedJob]] = {}
        self._running_groups: set[int] = set()
        self._urgent_requests: dict[Hashable, ServiceRequest[None]] = {}
        self._idle_requests: dict[Hashable, ServiceRequest[None]] = {}
        self._durations: deque[float] = deque(maxlen=_DURATION_SAMPLE_COUNT)
        self._consumers: set[asyncio.Task[None]] = set()
        self._is_closed = False

    @property
    def is_busy(self) -> bool:
        return bool(self._consumers)

    def submit_job[Result](self, requester: Requester, job: Job[Result]) -> asyncio.Future[Result]:
        """Queue `job` and return its future. Raise PublicError if a queue limit is reached."""
        user_ids = [queued.user_id for jobs in self._jobs_by_group.values() for queued in jobs]
        if user_ids.count(requester.user_id) >= MAX_QUEUED_PER_USER:
            raise PublicError(
                f"I am still busy with {MAX_QUEUED_PER_USER} of your requests. "
                "Please wait for those."
            )
        group_size = len(self._jobs_by_group.get(requester.group_id, ()))
        if len(user_ids) >= self._capacity or group_size >= MAX_QUEUED_PER_GUILD:
            raise PublicError("Sorry, I am busy with a lot of requests. Please try again shortly.")
        future = asyncio.get_running_loop().create_future()
        jobs = self._jobs_by_group.setdefault(requester.group_id, deque())
        jobs.append(_QueuedJob(job, requester.user_id, future))
        self._ensure_consumer()
        return future

    def submit_request[Result](
        self, interaction: discord.Interaction, request: ServiceRequest[Result]
    ) -> asyncio.Future[Result]:
        """Call `submit_job` with a job that runs `request` for the user of `interaction`."""
        requester = Requester(interaction.guild_id, interaction.user.id)
        return self.submit_job(requester, lambda worker: worker.run_request(request))

    def submit_urgent_request(self, request: ServiceRequest[None]) -> None:
        """Run `request` before any queued job, once however often its method is submitted."""
        self._urgent_requests[request.method] = request
        self._ensure_consumer()

    def submit_idle_request(self, requester: Requester, request: ServiceRequest[None]) -> None:
        """Run `request` when no job is queued. It replaces the last one of `requester`'s group."""
        self._idle_requests[requester.group_id] = request
        if len(self._idle_requests) > _MAX_QUEUED_WARMUPS:
            _pop_oldest_item(self._idle_requests)
        self._ensure_consumer()

    def cancel_idle_requests(self) -> None:
        self._idle_requests.clear()

    def estimate_wait_seconds(self, requester: Requester) -> float | None:
        """Estimate when a job submitted now would finish, from the median recent duration.

        Return None if it would start at once, or if no job has been timed yet.
        """
        if len(self._consumers) < self._concurrency or not self._durations:
            return None
        round_count = len(self._jobs_by_group.get(requester.group_id, ())) + 1
        queued_count = sum(min(len(jobs), round_count) for jobs in self._jobs_by_group.values())
        wait_rounds = queued_count // self._concurrency + 2  # Plus the running and new jobs.
        return wait_rounds * median_low(self._durations)

    async def close(self) -> None:
        """Fail all queued and future jobs, and stop the worker."""
        self._is_closed = True
        await self.worker.close()

    def _ensure_consumer(self) -> None:
        if len(self._consumers) < self._concurrency:
            self._consumers.add(asyncio.create_task(self._consume_jobs()))

    async def _consume_jobs(self) -> None:
        """Run what is queued, in priority order, and return when nothing can start."""
        try:
            while True:
                ready_groups = (g for g in self._jobs_by_group if g not in self._running_groups)
                if self._urgent_requests:
                    await self._run_background_request(_pop_oldest_item(self._urgent_requests)[1])
                elif (group_id := next(ready_groups, None)) is not None:
                    await self._run_next_job(group_id)
                elif self._idle_requests:
                    await self._run_background_request(_pop_oldest_item(self._idle_requests)[1])
                else:
                    return
        finally:
            self._consumers.remove(cast(asyncio.Task[None], asyncio.current_task()))

    async def _run_next_job(self, group_id: int) -> None:
        """Run the first job of `group_id`, and move that group to the end of the rotation."""
        jobs = self._jobs_by_group.pop(group_id)
        if len(jobs) > 1:
            self._jobs_by_group[group_id] = jobs
        self._running_groups.add(group_id)
        try:
            await self._run_job(jobs.popleft())
        finally:
            self._running_groups.remove(group_id)

    async def _run_job(self, queued: _QueuedJob) -> None:
        """Run `queued` unless it was cancelled, record its duration and resolve its future."""
        if queued.future.cancelled():
            return
        start_time = time.monotonic()
        try:
            if self._is_closed:
                raise PublicError(_SHUTDOWN_MESSAGE)
            result = await queued.job(self.worker)
        except Exception as error:
            if not queued.future.cancelled():
                queued.future.set_exception(error)
        else:
            self._durations.append(time.monotonic() - start_time)
            if not queued.future.cancelled():
                queued.future.set_result(result)

    async def _run_background_request(self, request: ServiceRequest[None]) -> None:
        """Run `request`, which has no caller to raise to, and log its failure."""
        try:
            if not self._is_closed:
                await self.worker.run_request(request)
        except (UserError, OSError) as error:
            log.warning("The worker request %s failed: %s", request.method.__name__, error)


def _pop_oldest_item[Key, Value](items: dict[Key, Value]) -> tuple[Key, Value]:
    key = next(iter(items))
    return key, items.pop(key)


class ModelClient:
    """The gateway's access to the models."""

    def __init__(self, workers: Workers) -> None:
        self.lookup_queue = RoundRobinQueue(workers.lookup, MAX_QUEUED_LOOKUPS)
        self.generation_queue = RoundRobinQueue(
            workers.generation, MAX_QUEUED_GENERATIONS, workers.generation_concurrency
        )
        self.batch_queue = RoundRobinQueue(workers.batch, MAX_QUEUED_BATCH_JOBS)

    async def run_lookup[**Arguments, Result](
        self,
        interaction: discord.Interaction,
        method: Callable[Concatenate[ModelService, Arguments], Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Call `method` of `ModelService` in the lookup worker, for the user of `interaction`."""
        request = ServiceRequest(method, *args, **kwargs)
        return await self.lookup_queue.submit_request(interaction, request)

    def prepare_character(
        self,
        requester: Requester,
        show: str,
        character: str,
        line_filter: LineFilter | None = None,
        history: Sequence[Turn] = (),
    ) -> None:
        """Cache the profile of `character` and `history` when no reply is queued."""
        request = ServiceRequest(
            ModelService.prepare_character, show, character, line_filter, history
        )
        self.generation_queue.submit_idle_request(requester, request)

    def clear_conversation_cache(self) -> None:
        """Clear the generator's cached conversations as soon as its current job ends."""
        self.generation_queue.cancel_idle_requests()  # They would cache their turns again.
        if self.generation_queue.worker.is_running or self.generation_queue.is_busy:
            self.generation_queue.submit_urgent_request(
                ServiceRequest(ModelService.clear_conversation_cache)
            )

    async def stop_idle_workers(self) -> None:
        """Free the memory of each worker that has no job. Its next request restarts it."""
        for queue in (self.generation_queue, self.batch_queue, self.lookup_queue):
            if not queue.is_busy:
                await queue.worker.close()

    async def close(self) -> None:
        """Stop the workers, and give interrupted commands time to report that."""
        queues = self.lookup_queue, self.generation_queue, self.batch_queue
        was_busy = any(queue.is_busy for queue in queues)
        for queue in queues:
            await queue.close()
        if was_busy:
            await asyncio.sleep(_SHUTDOWN_GRACE_SECONDS)

"""A model worker: `python -m bot.worker.server lookup|generation|batch`.

It reads requests from standard input and writes responses to standard output, each as a
length-prefixed pickle of a request id and a value. Responses may come in any order.
"""

import logging
import os
import pickle
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from inspect import isgenerator
from queue import Empty, SimpleQueue
from typing import Any, BinaryIO

from bot.log import start_logging
from bot.settings import Settings
from bot.worker.process import detach_stdin, lower_priority
from bot.worker.service import ModelService, ServiceRequest
from ml.common.device import trim_heap
from ml.errors import PublicError, UserError
from ml.generator.backends.interface import Steps
from ml.shows.library import Library

log = logging.getLogger("bot.worker.server")

HEADER_SIZE = 4

# All rank below the gateway, which has 3 s to acknowledge an interaction, and above training.
_NICENESS_BY_ROLE = {"lookup": 1, "generation": 8, "batch": 8}
_UNLOAD_INTERVAL_SECONDS = 60


def encode_frame(message: object) -> bytes:
    """Pickle `message` and prefix it with its size."""
    body = pickle.dumps(message)
    return len(body).to_bytes(HEADER_SIZE) + body


def handle_request[Result](
    request: ServiceRequest[Result], service: ModelService
) -> Steps[Result | UserError]:
    """Run `request` on `service`, and return its result or the error for the gateway to raise."""
    try:
        result: Any = request.method(service, *request.args, **request.kwargs)
        return (yield from result) if isgenerator(result) else result
    except UserError as error:
        return error
    except Exception:
        log.exception("The worker request %s failed.", request.method.__name__)
        return PublicError("My models could not answer that. The details are in the bot's log.")


class _RequestLoop:
    """Runs every request on one thread, except for their network calls, which overlap."""

    def __init__(self, service: ModelService, response_pipe: BinaryIO, thread_count: int) -> None:
        self._service, self._response_pipe = service, response_pipe
        self._executor = ThreadPoolExecutor(thread_count)
        self._tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def run_forever(self) -> None:
        while True:
            try:
                self._tasks.get(timeout=_UNLOAD_INTERVAL_SECONDS)()
            except Empty:
                self._service.unload_idle_shows()
                trim_heap()

    def read_requests(self, pipe: BinaryIO) -> None:
        """Queue each frame of `pipe`. At EOF exit the process, even in mid-request."""
        while header := pipe.read(HEADER_SIZE):
            self._tasks.put(partial(self._start_request, pipe.read(int.from_bytes(header))))
        os._exit(0)

    def _start_request(self, frame: bytes) -> None:
        request_id, request = pickle.loads(frame)
        self._advance_request(request_id, handle_request(request, self._service))

    def _advance_request(
        self, request_id: int, steps: Steps[object], finished_call: Future[Any] | None = None
    ) -> None:
        """Resume `steps` with the outcome of `finished_call`, until its next call or its end."""
        try:
            if finished_call and (error := finished_call.exception()):
                call = steps.throw(error)
            else:
                call = steps.send(finished_call and finished_call.result())
        except StopIteration as stop:
            self._response_pipe.write(encode_frame((request_id, stop.value)))
            self._response_pipe.flush()
        else:
            resume = partial(self._advance_request, request_id, steps)
            future = self._executor.submit(call)
            future.add_done_callback(lambda done: self._tasks.put(partial(resume, done)))


def serve_requests(role: str) -> None:
    """Handle requests at the priority of `role` until the gateway exits."""
    start_logging()
    lower_priority(_NICENESS_BY_ROLE[role])
    response_pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Library output would corrupt the frames.
    settings = Settings.load()
    service = ModelService(Library(settings.home), settings.loaded_shows)
    loop = _RequestLoop(service, response_pipe, settings.llm_concurrency)
    threading.Thread(target=loop.read_requests, args=[detach_stdin()], daemon=True).start()
    loop.run_forever()


if __name__ == "__main__":
    serve_requests(sys.argv[1])

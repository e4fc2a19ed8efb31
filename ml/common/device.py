"""Use this machine's hardware: its device, dtype, cores and memory."""

import ctypes
import gc
import logging
import os
import platform
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

lazy import psutil
lazy import torch

from ml.errors import UserError

log = logging.getLogger(__name__)

DEVICE_VARIABLE = "WHOSAIDIT_DEVICE"
DEVICE_PATTERN = r"^(auto|cpu|mps|(cuda|xpu)(:\d+)?)$"
_CGROUP_MEMBERSHIP_FILE, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MIN_MEASURED_SECONDS = 0.05  # The CPU clock of a process can advance in ticks of 16 ms.
_MAX_THREAD_LIMIT_SECONDS = 3.0


@dataclass
class _FallbackState:
    force_cpu: bool = False
    used_accelerator: bool = False


_fallback_state: ContextVar[_FallbackState] = ContextVar("fallback_state")


def get_memory_limit() -> int:
    """Return the bytes of memory available: physical memory, or the cgroup limit if lower."""
    return min([psutil.virtual_memory().total, *_read_cgroup_limits()])


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits of this process's cgroup (v1 or v2) and of its ancestors."""
    if not _CGROUP_MEMBERSHIP_FILE.exists():
        return
    for entry in _CGROUP_MEMBERSHIP_FILE.read_text(encoding="utf-8").splitlines():
        _, controller, path = entry.split(":", 2)
        if filename := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            group = PurePosixPath(path.lstrip("/"))
            for ancestor in (group, *group.parents):
                with suppress(OSError, ValueError):  # Not mounted, or "max".
                    yield int((_CGROUP_ROOT / controller / ancestor / filename).read_bytes())


def trim_heap() -> None:
    """Return free heap memory to the system, which glibc otherwise keeps."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def map_on_cores[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `function` to `items`, with one item on each of torch's threads at a time.

    For small operators this is up to 1.5 times as fast as intra-operator parallelism.
    """
    thread_count = torch.get_num_threads()
    if thread_count == 1 or len(items) < thread_count:
        return [*map(function, items)]
    torch.set_num_threads(1)  # New threads inherit this.
    try:
        with ThreadPoolExecutor(thread_count, initializer=torch.init_num_threads) as pool:
            return [*pool.map(function, items)]
    finally:
        torch.set_num_threads(thread_count)


class ThreadLimiter:
    """Limits torch's threads to the cores that other processes leave.

    An operator waits for its slowest thread, so one that is preempted stalls all of them.
    """

    def __init__(self) -> None:
        self._limit, self._limit_seconds, self._expiry_time = 1, 0.0, 0.0

    def iterate_steps[T](self, steps: Iterable[T]) -> Iterator[T]:
        """Yield `steps`, and set the thread count for each from the CPU time of earlier ones."""
        max_count = thread_count = torch.get_num_threads()
        start_time, start_cpu_time = time.monotonic(), time.process_time()
        try:
            for step in steps:
                now, cpu_time = time.monotonic(), time.process_time()
                if thread_count < max_count:
                    start_time, start_cpu_time = now, cpu_time
                elif now - start_time >= _MIN_MEASURED_SECONDS:
                    self._update_limit((cpu_time - start_cpu_time) / (now - start_time), max_count)
                    start_time, start_cpu_time = now, cpu_time
                next_count = min(self._limit, max_count) if now < self._expiry_time else max_count
                if next_count != thread_count:
                    torch.set_num_threads(thread_count := next_count)
                yield step
        finally:
            if thread_count != max_count:
                torch.set_num_threads(max_count)

    def _update_limit(self, core_count: float, max_count: int) -> None:
        """Limit the threads to `core_count`, for longer each time that it is below `max_count`."""
        self._limit = max(1, round(core_count))
        if self._limit < max_count:
            doubled_seconds = 2 * self._limit_seconds + _MIN_MEASURED_SECONDS
            self._limit_seconds = min(doubled_seconds, _MAX_THREAD_LIMIT_SECONDS)
            self._expiry_time = time.monotonic() + self._limit_seconds
        else:
            self._limit_seconds /= 2


def select_device(parameter_count: int = 0, extra_bytes: int = 1) -> torch.device:
    """Return the device in WHOSAIDIT_DEVICE, or by default the machine's accelerator.

    Return the CPU if that device cannot run a kernel or lacks the memory for `parameter_count`
    weights in its dtype and `extra_bytes` more for each. The default covers inference.
    """
    name = os.environ.get(DEVICE_VARIABLE) or "auto"
    if not re.match(DEVICE_PATTERN, name):
        raise UserError(f"{DEVICE_VARIABLE} must be auto, cpu, cuda, cuda:N or mps, got {name!r}.")
    state, cpu = _fallback_state.get(_FallbackState()), torch.device("cpu")
    if name == "auto":
        device = torch.accelerator.current_accelerator(check_available=True) or cpu
    else:
        device = torch.device(name)
    if device.type == "cpu" or state.force_cpu:
        return cpu
    try:
        _check_device(device, parameter_count, extra_bytes)
    except (RuntimeError, AssertionError) as error:  # A build without CUDA asserts.
        log.warning("Using the CPU, because %s is unusable: %s", device, _get_first_line(error))
        return cpu
    state.used_accelerator = True
    return device


def _check_device(device: torch.device, parameter_count: int, extra_bytes: int) -> None:
    """Raise RuntimeError unless `device` runs a matrix product and has the memory free."""
    matrix = torch.ones(8, 8, device=device)
    (matrix @ matrix).sum().item()
    gc.collect()  # An earlier stage's model may be in a reference cycle.
    if device.type == "mps":
        torch.mps.empty_cache()
        free_bytes = torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
        free_bytes = min(free_bytes, psutil.virtual_memory().available)  # The memory is unified.
    else:
        torch.accelerator.empty_cache()
        free_bytes, _ = torch.accelerator.get_memory_info(device.index)
    required_bytes = parameter_count * (select_training_dtype(device).itemsize + extra_bytes)
    if free_bytes < required_bytes:
        raise RuntimeError(f"{free_bytes / 1e9:.1f} GB free, {required_bytes / 1e9:.1f} GB needed")


def call_with_cpu_fallback[T](function: Callable[[], T]) -> T:
    """Call `function`. If it fails on an accelerator from `select_device`, repeat it on the CPU."""
    state = _FallbackState()
    with _fallback_state.set(state):
        with suppress_gpu_error(lambda: state.used_accelerator):
            return function()
        state.force_cpu = True
        return function()


@contextmanager
def suppress_gpu_error(uses_gpu: Callable[[], bool]) -> Iterator[None]:
    """Log and suppress an error of torch if `uses_gpu()`, for the caller to retry on the CPU."""
    try:
        yield
    except RuntimeError as error:  # The base class of torch's memory and device errors.
        if not uses_gpu():
            raise
        log.warning("Retrying on the CPU after a GPU error: %s", _get_first_line(error))


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def select_training_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, else float32: emulation is far slower."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = (
            device.type == "cpu"
            and torch.backends.cpu.get_cpu_capability() == "AVX512"
            and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        )
    return torch.bfloat16 if is_native else torch.float32


def create_autocast(device: torch.device) -> torch.autocast:
    """Return a context that runs matrix products in the training dtype of `device`."""
    enabled = select_training_dtype(device) == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)

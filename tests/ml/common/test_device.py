"""Device selection, CPU fallback and memory limits."""

from types import SimpleNamespace

import psutil
import pytest
import torch

from ml.common import device
from ml.common.device import call_with_cpu_fallback, get_memory_limit, select_device
from ml.errors import UserError


@pytest.fixture
def fake_gpu(monkeypatch):
    """Report the meta device as an accelerator with 1 GB free."""
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("meta"))
    monkeypatch.setattr(torch.accelerator, "get_memory_info", lambda index: (10**9, 10**10))
    monkeypatch.setattr(torch.accelerator, "empty_cache", lambda: None)
    monkeypatch.setattr(torch, "ones", lambda *size, device: torch.zeros(size))


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/", {"memory.max": "4000"}, 4000),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "3000"}, 3000),
        ("4:memory:/docker/abc\n0::/", {"memory/memory.limit_in_bytes": "2000"}, 2000),
        ("0::/", {"memory.max": "max"}, psutil.virtual_memory().total),
    ],
)
def test_memory_limit_respects_cgroups(tmp_path, monkeypatch, membership, limits, expected):
    for name, content in {"cgroup": membership, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(device, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(device, "_CGROUP_ROOT", tmp_path)
    assert get_memory_limit() == expected


@pytest.mark.parametrize(("dtype", "max_count"), [(torch.bfloat16, 250e6), (torch.float32, 166e6)])
def test_select_device_requires_memory_for_its_dtype(
    fake_gpu, monkeypatch, caplog, dtype, max_count
):
    monkeypatch.setattr(device, "select_training_dtype", lambda _: dtype)
    assert select_device(int(max_count), extra_bytes=2).type == "meta"
    assert select_device(int(2 * max_count), extra_bytes=2).type == "cpu"
    assert "1.0 GB free, 2.0 GB needed" in caplog.text


def test_select_device_falls_back_when_gpu_cannot_run_kernel(monkeypatch, caplog):
    monkeypatch.setenv("WHOSAIDIT_DEVICE", "cuda:99")
    assert select_device().type == "cpu"
    assert "cuda:99 is unusable" in caplog.text


def test_select_device_honours_setting(fake_gpu, monkeypatch):
    monkeypatch.setenv("WHOSAIDIT_DEVICE", "cpu")
    assert select_device().type == "cpu"
    monkeypatch.setenv("WHOSAIDIT_DEVICE", "gpu")
    with pytest.raises(UserError, match="got 'gpu'"):
        select_device()


def test_gpu_error_is_retried_on_cpu(fake_gpu):
    def allocate():
        if select_device().type != "cpu":
            raise torch.OutOfMemoryError("CUDA out of memory")
        return "allocated"

    assert call_with_cpu_fallback(allocate) == "allocated"
    assert select_device().type == "meta"


def test_cpu_error_is_not_retried(monkeypatch):
    monkeypatch.setenv("WHOSAIDIT_DEVICE", "cpu")
    devices = []

    def fail():
        devices.append(select_device())
        raise RuntimeError("shape mismatch")

    with pytest.raises(RuntimeError, match="shape mismatch"):
        call_with_cpu_fallback(fail)
    assert len(devices) == 1


@pytest.fixture
def four_threads():
    original_count = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(original_count)


def test_map_on_cores_keeps_order_and_restores_thread_count_after_error(four_threads):
    results = device.map_on_cores(lambda item: (item, torch.get_num_threads()), range(5))
    assert results == [(item, 1) for item in range(5)]
    with pytest.raises(ZeroDivisionError):
        device.map_on_cores(lambda item: 1 / item, range(5))
    assert torch.get_num_threads() == 4


@pytest.mark.parametrize(("free_cores", "expected_count"), [(0.3, 1), (2.2, 2), (3.7, 4)])
def test_thread_limiter_follows_the_free_cores(
    four_threads, monkeypatch, free_cores, expected_count
):
    clock = SimpleNamespace(seconds=0, cpu_seconds=0)
    fake_time = SimpleNamespace(
        monotonic=lambda: clock.seconds, process_time=lambda: clock.cpu_seconds
    )
    monkeypatch.setattr(device, "time", fake_time)
    limiter = device.ThreadLimiter()

    def count_threads(core_count):
        """Return the thread count of each of 1,000 steps of 10 ms."""
        counts = []
        for _ in limiter.iterate_steps(range(1000)):
            counts.append(torch.get_num_threads())
            clock.seconds += 0.01
            clock.cpu_seconds += 0.01 * min(counts[-1], core_count)
        return counts

    assert count_threads(free_cores).count(expected_count) > 900
    assert torch.get_num_threads() == 4
    assert set(count_threads(4)[310:]) == {4}

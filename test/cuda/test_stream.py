"""Waiting for an event, against a driver whose answers are scripted."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from trt_infer_ros.backends.cuda import stream
from trt_infer_ros.backends.cuda.bindings import CudaError

real = pytest.importorskip("cuda.bindings.driver")
Result = real.CUresult


def naps_until(last, monkeypatch, *, not_ready):
    answers = iter([Result.CUDA_ERROR_NOT_READY] * not_ready + [last])
    driver = SimpleNamespace(
        CUresult=Result,
        cuEventCreate=lambda _: (Result.CUDA_SUCCESS, 1),
        cuEventDestroy=None,
        cuEventQuery=lambda _: (next(answers),),
    )
    naps, gpu = [], SimpleNamespace(own=lambda handle, _: handle)
    clock = SimpleNamespace(sleep=naps.append, perf_counter=lambda: sum(naps))
    monkeypatch.setattr(stream, "driver", lambda: driver)
    monkeypatch.setattr(stream, "time", clock)
    with ThreadPoolExecutor(1) as thread:  # whose timer slack the event changes
        thread.submit(lambda: stream.PolledEvent(gpu).wait()).result()
    return naps


def test_a_long_wait_is_polled_ever_less_often(monkeypatch):
    naps = naps_until(Result.CUDA_SUCCESS, monkeypatch, not_ready=300)
    assert (len(naps), naps[0]) == (300, 30e-6)
    assert sum(naps) > 1
    assert naps[-1] < 0.03 * sum(naps)


def test_a_fault_ends_the_wait(monkeypatch):
    with pytest.raises(CudaError, match="ILLEGAL_ADDRESS"):
        naps_until(Result.CUDA_ERROR_ILLEGAL_ADDRESS, monkeypatch, not_ready=2)

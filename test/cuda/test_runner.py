"""A runner's threads, waiting, priority and memory, on a driver that holds it to CUDA's rules."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.encodings import encode
from support.marks import REAL
from support.models import assert_finds, colour_yolo, scene

from trt_infer_ros.backends import open_runner
from trt_infer_ros.backends.cuda.bindings import CudaError
from trt_infer_ros.backends.tensorrt import batch as batches
from trt_infer_ros.errors import ModelError
from trt_infer_ros.images.region import Region
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.tools.bench.sweep import measure
from trt_infer_ros.tools.bench.verdict import verdicts

Result = pytest.importorskip("cuda.bindings.driver").CUresult

BOXES = {"red": (8, 8, 24, 40)}
REGIONS = [Region.whole(encode(scene(64, 64, **BOXES), "bgr8"))]
PR_GET_TIMERSLACK = 30


@pytest.fixture
def load(tmp_path):
    """Gives a runner and its selection."""
    model = colour_yolo(tmp_path / "model.onnx", size=(64, 64))

    def load(device="gpu", **options):
        quick = {"model": str(model), "cache_dir": tmp_path, "optimization_level": 0}
        urgency = options.pop("urgency", 0)
        settings = Settings(urgency=urgency).updated(quick | options)
        runner = open_runner(settings, Device(device))
        return runner, runner.model.selection(settings)

    return load


def on_a_new_thread(work):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


@pytest.mark.parametrize("machine", ["emulated", REAL])
def test_runners_are_loaded_used_and_closed_on_different_threads(request, machine, load):
    driver = request.getfixturevalue("driver") if machine == "emulated" else None
    loaded = [on_a_new_thread(load), on_a_new_thread(lambda: load(urgency=1))]

    def use():
        for runner, _ in loaded:
            runner.bind_thread()
        assert ctypes.CDLL(None).prctl(PR_GET_TIMERSLACK, 0, 0, 0, 0) == 1000
        for closer in (on_a_new_thread, lambda close: close()):
            for batch in [runner.submit(REGIONS, selection) for runner, selection in loaded]:
                while not batch.is_done():
                    pass
                assert_finds(batch.results()[0], BOXES)
                assert batch.timing().stage_ms["queue"] >= 0
            runner, _ = loaded.pop()
            closer(runner.close)
            runner.close()

    on_a_new_thread(use)
    assert not driver or not driver.buffers


def test_the_driver_refuses_a_thread_that_is_not_bound(driver, load):
    runner, selection = load()
    with runner, pytest.raises(AssertionError, match="needs a current context"):
        on_a_new_thread(lambda: runner.submit(REGIONS, selection))


@pytest.mark.parametrize(
    ("wait", "integrated", "waits_by"),
    [
        ("auto", 0, "polling"),
        ("auto", 1, "sleeping"),
        ("sleep", 0, "sleeping"),
        ("spin", 1, "spinning"),
    ],
)
def test_a_batch_that_was_seen_done_needs_no_more_calls(
    driver, load, monkeypatch, wait, integrated, waits_by
):
    driver.integrated = integrated
    runner, selection = load(wait=wait)
    now = [0.0]
    monkeypatch.setattr(batches, "perf_counter", lambda: now[0])
    with runner:
        assert runner.waits_by == waits_by
        batch = runner.submit(REGIONS, selection)
        driver.answers, driver.calls = [Result.CUDA_ERROR_NOT_READY], []
        now[0] = 0.25  # the device's thread has napped
        assert not batch.is_done()
        now[0] = 0.5
        assert batch.is_done()
        now[0] = 1.0
        assert batch.is_done()
        assert_finds(batch.results()[0], BOXES)
        assert driver.calls == ["cuEventQuery"] * 2
        stage_ms, _, device_ms, _ = batch.timing()
    assert stage_ms["sync_wait"] == 500
    on_device = ("preprocess", "inference", "postprocess", "download")
    assert device_ms == pytest.approx(sum(stage_ms[name] for name in on_device))


def test_a_fault_ends_the_polling_and_is_raised_with_the_results(driver, load):
    runner, selection = load()
    with runner:
        batch = runner.submit(REGIONS, selection)
        driver.answers = [Result.CUDA_ERROR_ILLEGAL_ADDRESS]
        assert batch.is_done()
        with pytest.raises(CudaError, match="ILLEGAL_ADDRESS"):
            batch.results()


def test_the_cpu_blocks_and_is_its_own_device(load):
    runner, selection = load("cpu")
    with runner:
        runner.bind_thread()
        timing = runner.submit(REGIONS, selection).timing()
    assert runner.waits_by == "blocking"
    assert timing.device_ms == timing.busy_ms > 0


@pytest.mark.parametrize(("urgency", "priority"), [(0, 0), (2, -2), (9, -5)])
def test_urgency_is_the_priority_of_every_stream(driver, load, urgency, priority):
    load(urgency=urgency)[0].close()
    assert set(driver.priorities) == {priority}


def test_a_model_counts_its_own_memory_and_bench_shows_it(driver, load):
    def allocated_mib(*, pinned):
        sizes = [len(data) for at, data in driver.buffers.items() if driver.is_pinned(at) == pinned]
        return sum(sizes) / 2**20

    with load(memory="pinned")[0]:
        host_before, gpu_before = allocated_mib(pinned=True), allocated_mib(pinned=False)
        runner, selection = load(memory="pinned", max_batch=4)
        with runner:
            first = runner.facts["host_memory_mib"]
            runner.run([encode(scene(2000, 1500, **BOXES), "bgr8")], selection)
            runner.grow_buffers()
            host = allocated_mib(pinned=True) - host_before
            gpu = allocated_mib(pinned=False) - gpu_before + runner.plan.path.stat().st_size / 2**20
            assert first < runner.facts["host_memory_mib"] == pytest.approx(host, abs=0.1)
            assert runner.facts["gpu_memory_mib"] == pytest.approx(gpu, abs=0.1)
            said = verdicts([measure(runner, Settings(), 1, 1e-3)])[-1]
    assert f"{host:.1f} MiB of the host's memory and {runner.facts['gpu_memory_mib']} MiB" in said


def test_a_model_on_the_cpu_reports_what_the_process_grew_by(load, monkeypatch):
    readings = iter([100 << 20, 130 << 20])
    monkeypatch.setattr("trt_infer_ros.backends.resident_bytes", lambda: next(readings))
    with load("cpu")[0] as runner:
        assert (runner.facts["host_memory_mib"], runner.facts["gpu_memory_mib"]) == (30, 0)


def test_the_plan_is_not_kept_and_is_read_again_if_a_context_needs_it(driver, load):
    with load()[0] as runner:
        assert not runner.plan.data
        weights = runner.engine.weight_bytes
        runner.engine._load()  # as TensorRT 8 needs for each further context
        assert runner.engine.weight_bytes == 2 * weights
        runner.plan.path.write_bytes(b"another plan")
        with pytest.raises(ModelError, match="has changed since it was loaded"):
            runner.engine._load()

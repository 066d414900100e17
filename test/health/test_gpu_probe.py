"""The GPU's clock and its other processes, from faked readings."""

from types import SimpleNamespace

import pytest

from trt_infer_ros.telemetry import gpu_probe
from trt_infer_ros.telemetry.gpu_probe import GpuProbe, GpuState


def test_a_jetson_s_faked_clock_and_heat(tmp_path):
    clock = tmp_path / "sys/class/devfreq/17000000.gpu/cur_freq"
    cooler = tmp_path / "sys/class/thermal/cooling_device0"
    clock.parent.mkdir(parents=True)
    cooler.mkdir(parents=True)
    (cooler / "type").write_text("devfreq-17000000.gpu\n")
    (cooler / "cur_state").write_text("3\n")
    clock.write_text("1300000000\n")
    probe = GpuProbe(tmp_path, SimpleNamespace(call=lambda *_: None))
    probe.sample_clock()
    clock.write_text("306000000\n")
    assert probe.state() == GpuState(306, 1300, ("heat (devfreq-17000000.gpu)",))


@pytest.mark.parametrize(
    ("own_pid", "loads", "rivals"),
    [
        (5, {5: 20, 9: 70, 11: 0}, ("process 9",)),
        (5, {5: 20, 9: 0}, ()),
        (1, {5: 20, 9: 0}, ()),  # in a container, 5 may be this process
        (1, {5: 20, 9: 70}, ("another process",)),
    ],
)
def test_nvml_s_faked_clock_and_processes(tmp_path, monkeypatch, own_pid, loads, rivals):
    pynvml = pytest.importorskip("pynvml")
    samples = [pynvml.c_nvmlProcessUtilizationSample_t(pid=p, smUtil=s) for p, s in loads.items()]
    clocks = iter([1900, 600])
    answers = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": lambda _: "handle",
        "nvmlDeviceGetClockInfo": lambda _, kind: kind == pynvml.NVML_CLOCK_SM and next(clocks),
        "nvmlDeviceGetCurrentClocksEventReasons": lambda _: 0x04,
        "nvmlDeviceGetComputeRunningProcesses": lambda _: samples,
        "nvmlDeviceGetProcessUtilization": lambda *_: samples,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    monkeypatch.setattr(gpu_probe, "os", SimpleNamespace(getpid=lambda: own_pid))
    probe = GpuProbe(tmp_path)
    probe.sample_clock()
    assert probe.state() == GpuState(600, 1900, ("power limit",), rivals)


def test_a_reading_that_is_no_longer_fresh_is_not_given_for_a_new_one(tmp_path, monkeypatch):
    probe = GpuProbe(tmp_path, SimpleNamespace(call=lambda *_: None))
    monkeypatch.setattr(probe, "_mhz", lambda: 306)
    monkeypatch.setattr(gpu_probe, "FRESH_S", 600)
    assert probe.state() == probe.state(may_read=False) == GpuState(306)
    monkeypatch.setattr(gpu_probe, "FRESH_S", -1)
    assert probe.state(may_read=False) == GpuState()

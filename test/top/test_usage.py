"""Devices' readings, from made-up files and a made-up NVML."""

from types import SimpleNamespace

import pytest

from trt_infer_ros.settings import Device
from trt_infer_ros.telemetry.machine import usage
from trt_infer_ros.telemetry.machine.usage import DeviceUsage, UsageMeter

MEMORY = {"proc/meminfo": "MemTotal:  8388608 kB\nMemFree: 1 kB\nMemAvailable:  6291456 kB\n"}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))


def test_the_cpu(tmp_path):
    files = {
        "proc/stat": "cpu  100 0 100 700 100 0 0 0 50 0\ncpu0 1 1 1 1\n",
        "sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq": 800_000,
        "sys/devices/system/cpu/cpufreq/policy4/scaling_cur_freq": 2_200_000,
        "sys/class/hwmon/hwmon0/name": "nvme",
        "sys/class/hwmon/hwmon0/temp1_input": 90_000,
        "sys/class/hwmon/hwmon1/name": "k10temp",
        "sys/class/hwmon/hwmon1/temp1_input": 55_500,
    }
    write(tmp_path, files | MEMORY)
    meter = UsageMeter(tmp_path)
    assert meter.read(Device("cpu")).load_percent is None
    write(tmp_path, {"proc/stat": "cpu  120 0 105 765 110 0 0 0 70 0\n"})
    assert meter.read(Device("cpu")) == DeviceUsage("cpu", 25, 2048, 8192, 2200, 55.5)


def test_a_jetson(tmp_path):
    files = {
        "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3",
        "sys/class/devfreq/17000000.gpu/cur_freq": 1_300_000_000,
        "sys/class/devfreq/17000000.gpu/device/load": 455,
        "sys/class/thermal/thermal_zone1/type": "gpu-thermal",
        "sys/class/thermal/thermal_zone1/temp": 61_000,
        "sys/class/thermal/thermal_zone2/type": "cv0-thermal",
        "sys/class/thermal/thermal_zone2/temp": -256_000,  # switched off
    }
    write(tmp_path, files | MEMORY)
    meter = UsageMeter(tmp_path)
    assert meter.read(Device("gpu")) == DeviceUsage("gpu:0", 45.5, 2048, 8192, 1300, 61)
    assert meter.read(Device("dla", 1)) == DeviceUsage("dla:1", None, 2048, 8192)


def test_what_cannot_be_read_is_unknown(tmp_path):
    assert UsageMeter(tmp_path).read(Device("cpu")) == DeviceUsage("cpu")


def test_a_gpu_is_found_by_its_bus_since_cuda_counts_in_another_order(tmp_path, monkeypatch):
    pynvml = pytest.importorskip("pynvml")
    functions = {
        "Init": lambda: None,
        "DeviceGetCount": lambda: 2,
        "DeviceGetHandleByPciBusId": {b"0000:65:00.0": 70}.get,
        "DeviceGetUtilizationRates": lambda handle: SimpleNamespace(gpu=handle),
        "DeviceGetMemoryInfo": lambda _: SimpleNamespace(used=2**30, total=2**33),
        "DeviceGetClockInfo": lambda _, kind: {pynvml.NVML_CLOCK_SM: 1980}[kind],
        "DeviceGetTemperature": lambda _, kind: {pynvml.NVML_TEMPERATURE_GPU: 48}[kind],
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    cuda = SimpleNamespace(
        cuDeviceGet=lambda index: index, cuDeviceGetPCIBusId=lambda *_: b"0000:65:00.0\0  "
    )
    monkeypatch.setattr(usage, "driver", lambda: cuda)
    monkeypatch.setattr(usage, "check", lambda result: result)
    found = UsageMeter(tmp_path).read(Device("gpu"))
    assert found == DeviceUsage("gpu:0", 70, 1024, 8192, 1980, 48)

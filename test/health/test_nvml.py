import sys
from types import SimpleNamespace

import pytest

from trt_infer_ros.telemetry.checks.gpu import check_gpu
from trt_infer_ros.telemetry.findings import Level
from trt_infer_ros.telemetry.machine.nvml import read_gpus
from trt_infer_ros.telemetry.machine.power import PowerMeter

pynvml = pytest.importorskip("pynvml")


@pytest.fixture
def card(monkeypatch):
    """Puts a GPU behind the real bindings. monkeypatch refuses any name that they lack."""

    def answering(answer):
        def function(*_):
            if isinstance(answer, Exception):
                raise answer
            return answer

        return function

    def install(load=90, **changes):
        answers = {
            "GetCount": 1,
            "GetHandleByIndex": object(),
            "GetName": b"Test GPU",
            "GetUtilizationRates": SimpleNamespace(gpu=load),
            "GetCurrPcieLinkGeneration": 3,
            "GetCurrPcieLinkWidth": 16,
            "GetMaxPcieLinkGeneration": 3,
            "GetMaxPcieLinkWidth": 16,
            "GetCurrentClocksEventReasons": 0,
            "GetCurrentClocksThrottleReasons": 0,
            "GetPowerUsage": 71500,
        }
        for name, answer in (answers | changes).items():
            monkeypatch.setattr(pynvml, f"nvmlDevice{name}", answering(answer))
        for name in ("nvmlInit", "nvmlShutdown", "nvmlSystemGetDriverVersion"):
            monkeypatch.setattr(pynvml, name, answering("550.1"))
        (gpu,) = read_gpus()
        return gpu

    return install


def warnings(gpu):
    return {finding.key: finding.message for finding in check_gpu(gpu) if finding.level > Level.OK}


def test_a_healthy_card(card):
    gpu = card()
    assert (gpu.name, gpu.watts, round(gpu.link.gbps)) == ("Test GPU", 71.5, 16)
    assert warnings(gpu) == {}


@pytest.mark.parametrize("link", [{"GetCurrPcieLinkWidth": 4}, {"GetCurrPcieLinkGeneration": 1}])
def test_a_slow_link_matters_only_under_load(card, link):
    assert "(4 GB/s) of PCIe 3.0 x16 (16 GB/s)" in warnings(card(**link))["gpu0_pcie"]
    assert warnings(card(load=0, **link)) == {}


@pytest.mark.parametrize(
    ("reason", "load", "words"),
    [
        ("GpuIdle", 0, None),
        ("ApplicationsClocksSetting", 90, None),
        ("SwPowerCap", 0, None),
        ("SwPowerCap", 90, "power limit"),
        ("SwThermalSlowdown", 90, "temperature limit"),
        ("HwSlowdown", 0, "hardware slowdown"),
        ("HwThermalSlowdown", 0, "overheating"),
        ("HwPowerBrakeSlowdown", 0, "power brake"),
    ],
)
def test_throttle_reasons(card, reason, load, words):
    bits = getattr(pynvml, f"nvmlClocksEventReason{reason}")
    assert card(load, GetCurrentClocksEventReasons=bits).throttled_by == ((words,) if words else ())


def test_unanswered_questions_are_skipped(card):
    refusal = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    gpu = card(
        GetCurrPcieLinkWidth=refusal,
        GetPowerUsage=refusal,
        GetCurrentClocksEventReasons=refusal,
        GetCurrentClocksThrottleReasons=pynvml.nvmlClocksThrottleReasonHwSlowdown,
    )
    assert (gpu.link, gpu.watts) == (None, None)
    assert list(warnings(gpu)) == ["gpu0_throttling"]


def test_watts_come_from_nvml_where_there_are_no_rails(card, monkeypatch):
    card()
    monkeypatch.setattr("trt_infer_ros.telemetry.machine.power._find_rails", lambda root: [])
    with PowerMeter() as meter:
        assert meter.watts() == 71.5
    assert meter.watts() is None


def test_the_bindings_are_optional(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert read_gpus() == ()


@pytest.mark.gpu
def test_a_real_gpu():
    gpus = read_gpus()
    if not gpus:
        pytest.skip("NVML sees no GPU")
    assert gpus[0].name and gpus[0].driver
    assert gpus[0].link is None or gpus[0].link.gbps <= gpus[0].max_link.gbps

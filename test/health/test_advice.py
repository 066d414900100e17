from dataclasses import replace

import pytest

from trt_infer_ros.telemetry.advice import Figures, advise

SLOW_DLA = Figures(
    device="dla:0",
    precision="fp16",
    stage_ms={"inference": 19.0},
    gpu_ms=1.2,
    power_mode="MODE_15W",
    clocks_locked=False,
)


def said(figures):
    findings = advise(figures)
    assert all(finding.fix for finding in findings)
    return {finding.key: f"{finding.message} {finding.fix}" for finding in findings}


def missing(text, *phrases):
    return [phrase for phrase in phrases if phrase not in text]


def test_a_slow_dla_gets_its_three_causes():
    (key, text), *others = said(SLOW_DLA).items()
    assert (key, others) == ("dla_slow", [])
    assert not missing(text, "19.0 ms, 16 times", "FP16", "MODE_15W", "jetson_clocks", "int8")
    at_batch_16 = replace(SLOW_DLA, stage_ms={}, cost_curve={16: 333}, batch_size=16, gpu_ms=8)
    assert "42 times" in said(at_batch_16)["dla_slow"]


def test_only_causes_that_hold_are_named():
    text = said(replace(SLOW_DLA, is_xavier=True, power_capped=False, clocks_locked=True))
    assert missing(text["dla_slow"], "FP16", "15W", "clocks") == ["FP16", "15W", "clocks"]


def test_fp16_on_orin_needs_no_comparison():
    assert "INT8" in said(Figures(device="dla:1", precision="fp16"))["dla_slow"]


@pytest.mark.parametrize("measured", [{}, {"inference": 8.9}])
def test_time_hidden_in_the_wait_and_a_split_graph(measured):
    figures = Figures(
        device="dla:0",
        stage_ms={"enqueue": 0.7, "sync_wait": 8.2} | measured,
        gpu_ms=3.3,
        dla_subgraphs=2,
        gpu_fallback_layers=("Resize_12",),
    )
    text = said(figures)
    assert list(text) == ["dla_hidden_wait", "dla_split"]
    assert not missing(text["dla_hidden_wait"], "0.7 ms", "8.9 ms", "3.3 ms", "synchronise")
    assert not missing(text["dla_split"], "2 DLA subgraphs", "Resize_12")


@pytest.mark.parametrize("batch_size", [None, 2])
def test_batching_a_full_device(batch_size):
    text = said(Figures(device="gpu", cost_curve={1: 14.3, 2: 27.0}, batch_size=batch_size))
    assert list(text) == ["batching_no_gain"]
    phrases = ("6% more", "74 against 70", "1.9 times", "70 falling to 37", "max_batch:=1")
    assert not missing(text["batching_no_gain"], *phrases)


def test_slow_copies():
    text = said(Figures(memory="pageable", copy_gbps=4, link_gbps=16))
    assert list(text) == ["slow_copies"]
    assert not missing(text["slow_copies"], "pageable", "4.0 of the link's 16")


def test_a_copy_faster_than_its_link():
    assert list(said(Figures(copy_gbps=400, link_gbps=16))) == ["copy_not_synchronised"]


def test_time_lost_in_take():
    assert "70%" in said(Figures(take_share=0.7))["slow_take"]


def test_shared_frames_are_advised_when_dds_takes_longer_than_the_node():
    slow = {"transport": 3.0, "take": 1.5, "total": 2.0}
    advice = advise(Figures(stage_ms=slow, take_share=0.7))
    assert [each.key for each in advice] == ["slow_take", "transport_dominates"]
    assert all("trt-infer share" in each.fix for each in advice)
    assert not advise(Figures(stage_ms=slow, take_share=0.7, shared_frames=True))
    assert not advise(Figures(stage_ms=slow | {"total": 30.0}))
    assert not advise(Figures(stage_ms={"transport": 0.5, "take": 0.5, "total": 0.8}))


@pytest.mark.parametrize(
    "figures",
    [
        Figures(),
        Figures(device="cpu", memory="pageable", stage_ms={"inference": 600}, gpu_ms=2),
        Figures(device="gpu", precision="fp16", stage_ms={"enqueue": 0.05, "sync_wait": 1.9}),
        Figures(cost_curve={1: 0.94, 2: 1.12, 4: 1.51, 8: 2.30}, take_share=0.1),
        Figures(cost_curve={1: 14.3, 2: 27.0}, batch_size=1),
        Figures(memory="pinned", copy_gbps=12.5, link_gbps=15.8),
        Figures(device="dla:0", precision="fp16", is_xavier=True),
        Figures(
            device="dla:0",
            precision="int8",
            stage_ms={"inference": 3.82, "enqueue": 0.3, "sync_wait": 3.5},
            gpu_ms=1.82,
            dla_subgraphs=2,
            gpu_fallback_layers=tuple(f"attention/{n}" for n in range(12)),
        ),
        Figures(device="dla:0", stage_ms={"inference": 0}, gpu_ms=0, cost_curve={1: 0, 2: 0}),
    ],
)
def test_healthy_figures_get_no_advice(figures):
    assert advise(figures) == []

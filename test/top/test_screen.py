"""What `top` makes of the nodes' messages."""

import json
from dataclasses import replace

import pytest

from trt_infer_ros.telemetry.machine.usage import DeviceUsage
from trt_infer_ros.telemetry.overview import (
    CameraOverview,
    ModelOverview,
    NodeOverview,
    SlowFrameOverview,
    read_overview,
    write_overview,
)
from trt_infer_ros.tools.top.cells import ASCII, UNICODE
from trt_infer_ros.tools.top.nodes import Nodes
from trt_infer_ros.tools.top.screen import Screen

TIMES = {"queue": 1.0, "inference": 8.0, "publish": 1.0, "total": 10.0}
CAMERA = CameraOverview("/front/image", "ok", 0, "ok", 30.0, 29.0, 2.0, 3.0, TIMES, TIMES, TIMES)
SLOW = SlowFrameOverview(
    "", "/front/image", 1, 12.0, 310.0, 10.0, "queue", 301.0, "not_scheduled", "Why.", "Do this."
)


def overview(name="/robot/trt_infer", *, cameras=(CAMERA,), models=("",), pid=7, slow=(SLOW,)):
    described = [ModelOverview(each, "yolo.onnx", ["gpu:0"], "", list(cameras)) for each in models]
    devices = [DeviceUsage("cpu"), DeviceUsage("gpu:0", 45.0, 2048.0, 8192.0, 1300.0, 61.0)]
    return NodeOverview(name, "orin", pid, "active", described, devices, list(slow))


def hearing(*overviews):
    nodes = Nodes()
    for each in overviews:
        nodes.hear(each.name, write_overview(each), 0)
    nodes.update([each.name for each in overviews], 0)
    return nodes


def shown(nodes, width=80, height=24, now=0, glyphs=UNICODE):
    return [line.plain for line in Screen(nodes, glyphs).fitted(width, height, now)]


def words_after(lines, start):
    return next(line for line in lines if line.lstrip().startswith(start)).split()[1:]


def test_one_screen_has_health_rates_stages_devices_and_causes():
    lines = shown(hearing(overview()))
    assert words_after(lines, "/front/image") == ["ok", "30.0", "29.0", "2%", "3%", "10.0", "10.0"]
    assert words_after(lines, "inference")[:2] == ["━" * 12 + "─" * 3, "8.00"]
    assert words_after(lines, "gpu:0")[-6:] == ["45%", "2.0/8.0", "GiB", "1300", "MHz", "61°C"]
    assert words_after(lines, "cpu")[-4:] == ["-"] * 4
    assert lines[-3].split() == ["/front/image", "12", "s", "310", "10.0", "queue", "not_scheduled"]
    assert [line.strip() for line in lines[-2:]] == ["Why.", "Do this."]


def test_the_history_shows_a_spike_in_its_stage_and_a_gap():
    nodes = Nodes()
    spike = replace(CAMERA, last_second_max_ms=TIMES | {"queue": 91.0, "total": 100.0})
    for second, camera in ((0, CAMERA), (1, spike), (2, CAMERA), (4, CAMERA)):
        nodes.hear("/a", write_overview(overview(cameras=[camera])), second)
    lines = shown(nodes, now=4)
    assert words_after(lines, "queue")[2:] == ["▁▇▁", "▁", "max", "91.0"]
    assert words_after(lines, "inference")[2:] == ["▁▁▁", "▁", "max", "8.00"]


def test_a_cameras_trouble_is_explained():
    dark = replace(CAMERA, health="dark", level=2, message="dark: Take the cap off.")
    assert "    dark: Take the cap off." in shown(hearing(overview(cameras=[dark])))


def test_two_models_on_four_cameras_fit_80_by_24():
    cameras = [replace(CAMERA, topic=f"/camera_{each}/color/image_raw") for each in range(4)]
    text = "\n".join(shown(hearing(overview(cameras=cameras, models=["people", "floor"]))))
    assert text.count("/color/image_raw") == 8
    assert text.count("inference") == 2
    assert "not_scheduled" in text and "scroll" not in text


@pytest.mark.parametrize("size", [(80, 24), (200, 60), (40, 10), (5, 3), (1, 1)])
def test_nothing_overflows_and_scrolling_reaches_every_node(size):
    width, height = size
    wide = replace(CAMERA, topic="/カメラ" * 30)
    nodes = hearing(*(overview(f"/n{each:02}", cameras=[wide]) for each in range(5)))
    screen = Screen(nodes, UNICODE)
    seen = set()
    for scrolled in range(0, 30, max(height // 4, 1)):
        screen.scrolled = scrolled
        lines = screen.fitted(width, height, 0)
        assert len(lines) <= height
        assert max(line.cell_len for line in lines) <= width
        seen |= {line.plain[:4] for line in lines if line.plain.startswith("/n")}
    assert len(seen) == 5 or height == 1


def test_names_stay_text():
    name = "[red]x[/]\x1b[2J\r\n\x9b\u202e:smile:"
    camera = replace(CAMERA, topic=name, health=name, message=name, level=1)
    camera.p50_ms = {name: 1.0, "total": 1.0}
    slow = replace(SLOW, model=name, stage=name, cause=name, text=name, fix=name)
    node = overview(name, cameras=[camera], models=[name], slow=[slow])
    node.host = node.state = node.models[0].trouble = node.devices[0].name = name
    lines = shown(hearing(node), width=200)
    assert all(line.isprintable() for line in lines)
    assert lines[2].startswith("[red]x[/]?[2J? ??:smile:")


def test_a_terminal_without_unicode_gets_ascii():
    camera = replace(CAMERA, topic="/long" * 20)
    assert "".join(shown(hearing(overview(cameras=[camera])), glyphs=ASCII)).isascii()


def test_no_node_and_one_that_does_not_answer():
    nodes = Nodes()
    assert shown(nodes)[1] == "No node was found."
    nodes.update(["/loading"], 0)
    assert shown(nodes)[2].startswith("/loading  no answer yet")


def test_a_dead_node_shows_no_stale_figures_and_its_restart_replaces_it():
    nodes = hearing(overview("/a"))
    text = "\n".join(shown(nodes, now=10))
    assert "silent for 10 s" in text and "30.0" not in text and "45%" not in text
    assert "not_scheduled" in text
    nodes.hear("/a", write_overview(overview(pid=8)), 11)
    nodes.update(["/a"], 11)
    assert [each.overview.pid for each in nodes.watched] == [8]
    nodes.update([], 100)
    assert not nodes.watched


def test_two_nodes_of_one_name_are_both_shown_even_if_one_hangs():
    nodes = hearing(overview("/a", pid=1), overview("/a", pid=2))
    nodes.hear("/a", write_overview(overview(pid=2)), 10)
    nodes.update(["/a", "/a"], 10)
    assert [each["state"] for each in nodes.as_dict(10)["nodes"]] == ["silent", "active"]


GOOD = write_overview(overview())


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "[" * 100_000,
        GOOD.replace('"version":1', '"version":2'),
        GOOD.replace("30.0", "NaN"),
        GOOD.replace("30.0", "1" * 400),
        GOOD.replace("30.0", '"30"'),
        GOOD.replace('"cameras"', '"others"'),
    ],
    ids=range(8),
)
def test_a_message_that_is_no_overview_is_named(text):
    nodes = Nodes()
    nodes.hear("/a", text, 0)
    nodes.update(["/a"], 0)
    assert shown(nodes)[2].startswith("/a  unreadable: ")


def test_a_later_releases_fields_are_passed_over():
    assert read_overview(json.dumps(json.loads(GOOD) | {"new": 1})) == overview()

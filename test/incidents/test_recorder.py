"""What the recorder keeps and writes, behind a real pipeline and without ROS."""

import errno
import json
import shutil
import threading
import time
import zipfile

import cv2
import numpy as np
import pytest

from trt_infer_ros.bags import Bag
from trt_infer_ros.errors import SettingsError, SetupError
from trt_infer_ros.incidents import store, window, writer
from trt_infer_ros.incidents.incident_bag import open_bag
from trt_infer_ros.incidents.rules import check_classes
from trt_infer_ros.ros.params_file import parameters_without_node
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.settings import Settings
from trt_infer_ros.telemetry.health.words import Health
from trt_infer_ros.telemetry.slow_frames import SlowFrame
from trt_infer_ros.tools.cli.main import main
from trt_infer_ros.tools.process.earlier import is_start_of, is_whole
from trt_infer_ros.transport.messages.image import read_image
from trt_infer_ros.transport.messages.results import read_detection_array

RED = (16, 16, 80, 96)


def frames_of(folder, topic="/cam"):
    with open_bag(folder) as bag:
        return [read_image(each.data)[1] for each in bag.messages([topic])]


def record(make_rig, **options):
    """Two quiet frames, a trigger, and a quiet one."""
    rig = make_rig(**{"record_on": "class=red"} | options)
    for boxes in ({}, {}, {"red": RED}, {}):
        rig.send(**boxes)
    return rig.close()[-1]


@pytest.mark.parametrize("encoding", ["bgr8", "rgb8", "nv12", "yuv422_yuy2", "rgb16"])
def test_the_trigger_is_exact_and_the_other_frames_are_jpegs(make_rig, encoding):
    rig = make_rig(record_on="class=red")
    sent = [rig.send(encoding=encoding, **boxes) for boxes in ({}, {"red": RED}, {}, {})]
    ((folder, described),) = rig.close()
    assert described["version"] == 1
    assert described["triggers"][0]["frames"] == [
        {"topic": "/cam", "frame": 1, "stamp_ns": 2 * 10**9}
    ]
    frames = frames_of(folder)
    assert frames[1].encoding.name == sent[1].encoding.name
    assert np.array_equal(frames[1].pixels, sent[1].pixels)
    assert np.array_equal(frames[1].chroma, sent[1].chroma)
    for frame, original in zip(frames, sent, strict=True):
        assert cv2.absdiff(frame.rgb(), original.rgb()).mean() < 3
    with Bag(folder / "bag") as bag:
        counts = {name: topic.count for name, topic in bag.topics.items()}
        results = [read_detection_array(m.data)[1] for m in bag.messages(["/cam/detections"])]
    assert counts == {"/cam": 1, "/cam/compressed": 4, "/cam/detections": 4}
    assert [len(each) for each in results] == [1, 2, 1, 1]
    parameters = parameters_without_node(folder / "params.yaml")
    assert ("bit_depth" in parameters) == (encoding == "rgb16")


def test_a_slow_model_makes_a_frame_exact_that_is_compressed_already(make_rig):
    rig = make_rig(record_on="total_ms>100000")
    jobs = []
    follow_up = rig.recorder.follow_up
    rig.recorder.follow_up = lambda job, result: (jobs.append(job), follow_up(job, result))
    first = rig.send()
    rig.send()
    rig.wait(lambda: not next(iter(rig.recorder._window.pictures.values())).frame)
    slow = Job(0, jobs[0].header, first, jobs[0].received_at, stage_ms={"total": 1e6})
    slow.model = jobs[0].model
    slow.result = jobs[0].result
    slow.published_at = time.perf_counter()
    slow.slow = SlowFrame("", "/cam", 1, 2, 1e6, 2.0, "queue", 9.0, "not_scheduled", "why", "fix")
    follow_up(slow, slow.result)
    ((folder, described),) = rig.close()
    assert np.array_equal(frames_of(folder)[0].pixels, first.pixels)
    assert [(each["frame"], each["cause"]) for each in described["slow_frames"]] == [
        (0, "not_scheduled")
    ]
    assert "slow: not_scheduled" in (folder / "trace.json").read_text()


@pytest.mark.parametrize(
    ("options", "frames"),
    [
        ({"record_on": "class=red"}, [1, 4]),
        ({"record_on": "score=0.85..0.95"}, [1, 4]),
        ({"record_on": "total_ms>0"}, [0]),
        ({"record_on": "late", "deadline_ms": 0.1}, [0]),
        ({"record_on": "late,health,class=green,score=0..0.6,total_ms>600000"}, []),
    ],
)
def test_a_rule_triggers_as_it_begins_to_hold_and_overlaps_merge(make_rig, options, frames):
    rig = make_rig(**options)
    for boxes in ({}, {"red": RED}, {"red": RED}, {}, {"red": RED}):
        rig.send(**boxes)
    incidents = rig.close()
    assert len(incidents) == bool(frames)
    for _, described in incidents:
        assert [each["frames"][0]["frame"] for each in described["triggers"]] == frames
        assert described["cameras"][0]["exact_frames"] == frames


def test_a_new_trouble_triggers_with_the_newest_frame_exact(make_rig):
    rig = make_rig()
    rig.recorder.note_health("", {0: Health("no_frames", "the camera has not started")})
    rig.send()
    newest = rig.send()
    for word in ("ok", "disabled", "dark", "dark"):
        rig.recorder.note_health("", {0: Health(word)})
    ((folder, described),) = rig.close()
    assert [each["text"] for each in described["triggers"]] == ["dark"]
    assert len(described["health"]) == 4
    assert np.array_equal(frames_of(folder)[1].pixels, newest.pixels)


def test_an_incident_ends_after_its_trigger_and_holds_only_the_last_seconds(make_rig, monkeypatch):
    rig = make_rig(record_seconds=30)
    rig.send()
    rig.recorder._epoch_ns += 40 * 10**9
    rig.send()
    folder = rig.recorder.request()
    rig.send()
    assert not folder.exists()
    rig.recorder._epoch_ns += 601 * 10**9
    rig.wait(folder.exists)
    ((_, described),) = rig.close()
    assert [each["stamp_ns"] // 10**9 for each in described["results"]] == [2, 3]


def test_a_stall_does_not_push_out_the_frames_before_it(make_rig):
    rig = make_rig(record_seconds=4)
    rig.send()
    rig.send()
    rig.recorder._epoch_ns += 5 * 10**9
    time.sleep(0.1)
    rig.recorder.note_health("", {0: Health("no_frames")})
    time.sleep(0.1)
    ((_, described),) = rig.close()
    assert [each["frame"] for each in described["results"]] == [0, 1]


def test_a_live_camera_does_not_push_out_the_frames_before_another_s_stall(make_rig):
    rig = make_rig(record_seconds=4, image_topics="/cam,/live")
    rig.send()
    rig.send()
    for _ in range(6):
        rig.recorder._epoch_ns += 10**9
        rig.send(camera=1)
    rig.recorder.note_health("", {0: Health("no_frames")})
    ((_, described),) = rig.close()
    assert [each["frame"] for each in described["results"] if each["topic"] == "/cam"] == [0, 1]


def test_an_incident_s_exact_frames_all_had_its_own_parameters(make_rig):
    rig = make_rig(record_on="class=red")
    rig.send(red=RED)
    rig.send()
    settings = rig.pipeline.settings.updated({"classes": "red"})
    rig.pipeline.lanes[0].adjust(settings)
    rig.pipeline.adjust(settings)
    rig.send()
    rig.send(red=RED)
    (first, earlier), (second, later) = rig.close()
    assert "classes" not in parameters_without_node(first / "params.yaml")
    assert "classes" in parameters_without_node(second / "params.yaml")
    assert earlier["cameras"][0]["exact_frames"] == [0]
    assert later["cameras"][0]["exact_frames"] == [2] and later["cameras"][0]["frames"] == 3


def test_memory_is_bounded_and_the_trigger_survives_that(make_rig):
    rig = make_rig(record_on="class=red", most_bytes=300_000)
    for _ in range(40):
        rig.send()
        assert rig.recorder._window.history.size <= 300_000
    trigger = rig.send(red=RED)
    for _ in range(30):
        rig.send()
    ((folder, described),) = rig.close()
    (place,) = described["cameras"][0]["exact_frames"]
    assert described["cameras"][0]["frames"] < 40
    assert np.array_equal(frames_of(folder)[place].pixels, trigger.pixels)


def test_the_quota_removes_the_oldest_and_only_what_the_recorder_made(make_rig):
    oldest, _ = record(make_rig)
    annotated, _ = record(make_rig)
    (annotated / "notes.txt").write_text("mine")
    copied = shutil.copytree(oldest, oldest.with_name("20200101T000000.000000Z_copy"))
    second, _ = record(make_rig)
    size = sum(each.stat().st_size for each in second.rglob("*.*"))
    newest, _ = record(make_rig, record_max_mb=2.5 * size / 1e6)
    assert set(oldest.parent.iterdir()) == {annotated, copied, second, newest}


def test_files_are_private(make_rig):
    folder, _ = record(make_rig)
    paths = [folder.parent, folder, *folder.rglob("*")]
    assert len(paths) == 8
    assert not [each for each in paths if each.stat().st_mode & 0o077]


def test_a_full_disk_loses_only_the_incident(make_rig, monkeypatch, caplog):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    earlier, _ = record(make_rig)
    monkeypatch.setattr(store, "_flush", full)
    assert record(make_rig, record_max_mb=0.001)[0] == earlier
    assert list(earlier.parent.iterdir()) == [earlier]
    assert "No space left" in caplog.text


def test_a_stalled_disk_holds_no_frame_and_shows_no_half_incident(make_rig, monkeypatch):
    disk = threading.Event()
    monkeypatch.setattr(store, "_flush", lambda _: disk.wait())
    monkeypatch.setattr(window, "AFTER_S", 0)
    rig = make_rig(record_on="class=red")
    for _ in range(writer.MOST_UNWRITTEN + 2):
        rig.send(red=RED)
        rig.send()
    with pytest.raises(SetupError, match="still being written"):
        rig.recorder.request()
    rig.wait(lambda: list(rig.folder.glob(".*/incident.json")))
    assert not rig.incidents()
    (unfinished,) = rig.folder.iterdir()
    killed = shutil.copytree(unfinished, rig.folder / ".20200101T000000.000000Z_node.partial")
    make_rig().close()
    assert unfinished.exists() and not killed.exists()
    disk.set()
    assert len(rig.close()) == writer.MOST_UNWRITTEN


def test_several_models_and_a_silent_camera(make_rig, tmp_path):
    options = {
        "image_topics": "/dead,/a,/b/compressed",
        "rotate": "90,0,0",
        "models": "all,lone,idle",
        "lone.image_topics": "/b/compressed,/dead",
        "lone.roi": "160x150+0+0,10x10+0+0",
        "idle.image_topics": "/dead",
        "allow_build": "false",
    }
    rig = make_rig(**options)
    rig.send(camera=1)
    rig.send(camera=2, red=RED)
    rig.recorder.request()
    ((folder, described),) = rig.close()
    assert [each["frames"] for each in described["cameras"]] == [1, 1]
    settings = Settings.parse(parameters_without_node(folder / "params.yaml"))
    assert settings.image_topics == ("/a", "/b/compressed")
    assert settings.allow_build
    assert (settings.models, settings.rotate, settings.record_dir) == (
        ("all", "lone"),
        (0, 0),
        None,
    )
    assert str(settings.value_of("lone.roi")[0]) == "160x150+0+0"

    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    tracks = {(e["pid"], e["args"]["name"]) for e in events if e["name"] == "thread_name"}
    assert tracks >= {(1, "/dead"), (1, "/a"), (2, "all"), (2, "lone"), (3, "cpu")}
    assert sum(each["name"] == "inference" for each in events) == 3

    assert main(["process", str(folder), "--output", str(tmp_path / "out.jsonl")]) == 0
    lines = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert sorted((each["model"], each["topic"]) for each in lines) == [
        ("all", "/a"),
        ("all", "/b/compressed"),
        ("lone", "/b/compressed"),
    ]


def test_process_writes_pictures_with_model_labelled_annotations(make_rig, tmp_path):
    folder, _ = record(make_rig, classes="red")
    assert main(["process", str(folder), "--output", str(tmp_path / "set.zip")]) == 0
    with zipfile.ZipFile(tmp_path / "set.zip") as archive:
        coco = json.loads(archive.read("annotations/instances_default.json"))
        data = archive.read(f"images/default/{coco['images'][2]['file_name']}")
    picture = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    assert picture[50, 50].argmax() == 2
    (annotation,) = coco["annotations"]
    assert annotation["image_id"] == coco["images"][2]["id"]
    assert annotation["bbox"] == pytest.approx([16, 16, 64, 80], abs=2)
    assert {each["id"]: each["name"] for each in coco["categories"]}[1] == "red"
    assert annotation["category_id"] == 1
    assert annotation["attributes"] == {"model_labelled": True}
    assert coco["info"]["description"].startswith("Model-labelled by tiny.onnx")


def test_a_data_set_that_was_cut_short_is_not_taken_for_whole(make_rig, tmp_path):
    folder, _ = record(make_rig)
    flags = "--output", str(tmp_path / "sets"), "--format", "zip"
    assert main(["process", str(folder), *flags]) == 0
    (whole,) = (tmp_path / "sets").glob("*.zip")
    cut = tmp_path / "cut.zip"
    cut.write_bytes(whole.read_bytes()[:6000])
    assert is_whole(whole, 4) and not is_whole(cut, 4)
    assert is_start_of(cut, whole) and is_start_of(whole, whole)


def test_process_does_not_overwrite_a_part_of_the_incident(make_rig):
    folder, described = record(make_rig)
    output = folder / "incident.json"
    assert main(["process", str(folder), "--output", str(output), "--overwrite"]) == 2
    assert json.loads(output.read_text()) == described


@pytest.mark.parametrize(
    ("text", "cause"), [('{"version": 2}', "of version 2"), ("[", "damaged"), ("[]", "damaged")]
)
def test_an_unreadable_incident_is_refused(tmp_path, text, cause):
    (tmp_path / "bag").mkdir()
    (tmp_path / "incident.json").write_text(text, encoding="utf-8-sig")
    with pytest.raises(SetupError, match=cause):
        open_bag(tmp_path)


@pytest.mark.parametrize("rule", ["slow", "total_ms>x", "class=", "score=0.5..0.3", "score=2..3"])
def test_a_wrong_rule_is_refused(rule):
    with pytest.raises(SettingsError, match="record_on"):
        Settings.parse({"record_on": rule})


def test_a_misspelt_class_and_an_unusable_folder_are_refused(tmp_path):
    assert Settings.parse({"record_dir": "off"}).record_dir is None
    rules = Settings.parse({"record_on": "[class=persn, total_ms > 5]"}).record_on
    with pytest.raises(SettingsError, match="person"):
        check_classes(rules, ["person"])
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="cannot be written"):
        store.Store(Settings.parse({"record_dir": str(tmp_path / "file")}), "node")

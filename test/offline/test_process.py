"""`trt-infer process`, whose bags are read by an independent library."""

import json
import struct
import tracemalloc

import cv2
import numpy as np
import pytest
import yaml
from support import task_models as models
from support.encodings import encode
from support.models import colour_classifier, scene
from support.recordings import (
    START_NS,
    STEP_NS,
    frames_in,
    header_of,
    lines_of,
    make_bag,
    offers_in,
    picture,
    read_independently,
)

from trt_infer_ros.bags import Bag, BagWriter
from trt_infer_ros.bags.contents import COMPRESSED_IMAGE, IMAGE
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.tools.process.request import Request
from trt_infer_ros.tools.process.run import process
from trt_infer_ros.transport.messages.arrays import write_array
from trt_infer_ros.transport.messages.cdr import Header, Writer
from trt_infer_ros.transport.messages.image import write_compressed_image, write_image


def test_every_frame_is_answered_in_order_at_its_own_time(command, tmp_path, model):
    make_bag(tmp_path / "bag", 40, bad=[7])
    words = "process", "bag", "--model", model, "--tracking", "--max-batch=4", "--copy-source"
    done = command(*words, "--output", "out")
    assert "skipping frame 7 of /cam/image" in done.stderr and "79 frames" in done.stdout
    with Bag(tmp_path / "out") as bag:
        assert (bag.topics["/notes"].count, bag.topics["/cam/image"].count) == (40, 40)
    command(*words[:-1], "--output", "plain")
    topics = read_independently(tmp_path / "plain")
    numbers = [number for number in range(40) if number != 7]
    for number, (time_ns, message) in zip(numbers, topics["/cam/image/detections"], strict=True):
        assert time_ns == START_NS + number * STEP_NS + 5 and message.header.frame_id == "cam"
        assert message.detections[0].bbox.center.position.x == 4 * (number % 20) + 20
    assert topics["/cam/image/detections"][5][1].detections[0].id
    assert len(topics["/rear/compressed/detections"]) == 40
    ((_, labels),) = topics["/trt_infer/label_info"]
    assert [each.class_name for each in labels.class_map] == ["red", "green", "blue"]
    command(*words[:-1], "--output", "again")
    first, second = (
        next((tmp_path / name).glob("*.mcap")).read_bytes() for name in ("plain", "again")
    )
    assert first == second


def test_copies_keep_their_qos_and_what_must_be_latched_is(command, tmp_path, model):
    with BagWriter(tmp_path / "bag") as bag:
        bag.write("/image", IMAGE, 5, write_image(header_of(0), encode(picture(0), "rgb8")))
        for topic in ("/map", "/tf_static"):
            bag.write(topic, "std_msgs/msg/String", 1, Writer().string(b"hi").message())
    file = tmp_path / "bag/metadata.yaml"
    document = yaml.safe_load(file.read_text())
    recorded = [
        "- {history: 3, depth: 0, reliability: 2, durability: 2}",  # as Humble writes it
        [{"reliability": "reliable", "durability": "transient_local"}],  # as Jazzy does
        "",
    ]
    entries = document["rosbag2_bagfile_information"]["topics_with_message_count"]
    for entry, offers in zip(entries, recorded, strict=True):
        entry["topic_metadata"]["offered_qos_profiles"] = offers
    file.write_text(yaml.safe_dump(document))
    command("process", "bag", "--model", model, "--copy-source", "--output", "out")
    played = {
        topic: [(offer["reliability"], offer["durability"]) for offer in offers]
        for topic, offers in offers_in(tmp_path / "out").items()
    }
    reliable_and_latched = [(1, 1)]
    assert played == {
        "/image": [(2, 2)],
        "/map": reliable_and_latched,
        "/tf_static": reliable_and_latched,
        "/trt_infer/label_info": reliable_and_latched,
        "/image/detections": [],
    }


@pytest.mark.parametrize(
    ("make", "flags", "topic", "check"),
    [
        (
            lambda p: models.colour_objects(p, "segment"),
            [],
            "masks",
            lambda m: m.data.sum() == pytest.approx(1920, abs=60),
        ),
        (
            lambda p: models.colour_objects(p, "pose"),
            ["--annotated"],
            "keypoints",
            lambda m: m.width == 2,
        ),
        (models.colour_depth, ["--head=depth"], "depth", lambda m: m.data.view("f4").min() == 2),
        (
            colour_classifier,
            ["--mean=0", "--std=1"],
            "detections",
            lambda m: m.results[0].class_id == "0",
        ),
    ],
)
def test_every_task_opens_without_ros(command, tmp_path, make, flags, topic, check):
    cv2.imwrite(str(tmp_path / "one.png"), scene(160, 120, red=(48, 16, 88, 64)))
    command("process", "one.png", "--model", make(tmp_path / "m.onnx"), *flags, "--output", "out")
    topics = read_independently(tmp_path / "out")
    assert check(topics[f"/image/{topic}"][0][1]) and ("/image/annotated" in topics) == (
        "--annotated" in flags
    )


def test_3d_from_the_bag_s_depth_and_a_moving_transform(command, tmp_path, model):
    def transform(stamp_ns, parent, child, *pose):
        writer = Writer().uint32(1).header(Header.at(stamp_ns, parent))
        return "tf2_msgs/msg/TFMessage", stamp_ns, writer.string(child).doubles(*pose).message()

    with BagWriter(tmp_path / "bag") as bag:
        bag.write(
            "/tf_static",
            *transform(START_NS - STEP_NS, b"base", b"cam", 0, 0, 1, -0.5, 0.5, -0.5, 0.5),
        )
        for number in range(-1, 6):
            header, turn = header_of(number), 0.1 * (number + 0.5)
            pose = number + 0.5, 0, 0, 0, 0, np.sin(turn / 2), np.cos(turn / 2)
            bag.write("/tf", *transform(header.stamp_ns + STEP_NS // 2, b"odom", b"base", *pose))
            if number < 0:
                continue
            image, k = scene(160, 120, red=(60, 40, 100, 80)), (100, 0, 79.5, 0, 100, 59.5, 0, 0, 1)
            info = Writer().header(header).uint32(120).uint32(160).string(b"").uint32(0)
            info = info.doubles(*k, *[0] * 21).message(struct.pack("<6I?", *[0] * 7))
            depth = write_array(header, np.where(image[..., 2], 2000, 4000).astype(np.uint16))
            bag.write("/image", IMAGE, header.stamp_ns, write_image(header, encode(image, "bgr8")))
            bag.write("/depth/image", IMAGE, header.stamp_ns + STEP_NS // 4, depth)
            bag.write("/depth/camera_info", "sensor_msgs/msg/CameraInfo", header.stamp_ns, info)
    words = "process", "bag", "--model", model, "--depth-topics=/depth/image", "--target-frame"
    said = command(*words, "odom", "--output", "out").stdout
    assert "frames_located 6" in said and "objects_located 6" in said
    boxes = [
        each.detections[0].bbox.center.position
        for _, each in read_independently(tmp_path / "out")["/image/detections_3d"]
    ]
    wanted = [(n + 2 * np.cos(0.1 * n), 2 * np.sin(0.1 * n), 1) for n in range(6)]
    np.testing.assert_allclose([(p.x, p.y, p.z) for p in boxes], wanted, atol=0.01)
    command(*words, "base", "--output", "out.jsonl")
    assert lines_of(tmp_path / "out.jsonl")[0]["detections_3d"][0]["centre"] == pytest.approx(
        [2, 0, 1], abs=0.01
    )
    done = command(*words, "map", "--output", "lost", "--json")
    assert "6 frames have no 3D result" in done.stderr
    counts = done.json["recordings"][0]["cameras"]["/image"]
    assert (counts["frames_located"], counts["frames_without_transform"]) == (0, 6)


def test_a_video_keeps_its_pace_and_can_be_run_again(command, tmp_path, model):
    make_bag(tmp_path / "bag", jpeg=False, bad=[4, 5])
    command("process", "bag", "--model", model, "--output", "out.mp4")
    video = cv2.VideoCapture(str(tmp_path / "out.mp4"))
    assert (video.get(cv2.CAP_PROP_FPS), video.get(cv2.CAP_PROP_FRAME_COUNT)) == (10, 12)
    command("process", "out.mp4", "--model", model, "--output", "out.jsonl")
    lines = lines_of(tmp_path / "out.jsonl")
    assert np.diff([line["time_ns"] for line in lines]).tolist() == [STEP_NS] * 11
    assert [line["frame"] for line in lines] == list(range(12))


def test_coco_results_of_a_folder_with_a_damaged_picture(command, tmp_path, model):
    (tmp_path / "photos").mkdir()
    for name in ("007", "b"):
        cv2.imwrite(str(tmp_path / f"photos/{name}.png"), picture(1))
    (tmp_path / "photos/a.png").write_bytes(b"no picture")
    done = command("process", "photos", "--model", model, "--output", "out.json")
    first, second = json.loads((tmp_path / "out.json").read_text())
    assert first == {"image_id": 7, "category_id": 0, "bbox": [4, 16, 40, 48], "score": 0.9}
    assert second["image_id"] == "b.png" and "a.png is damaged" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["bag", "--output", "old.jsonl"], "add --overwrite"),
        (["bag", "--output", "bag", "--overwrite"], "its own source"),
        (["bag", "--output", "precious", "--overwrite"], "more than an earlier output"),
        (["bag", "--output", "old.jsonl", "--overwrite", "--classes=cat"], "no class 'cat'"),
        (["bag", "--output", "new.mp4"], "Choose with --image-topics"),
        (["bag", "--output", "new.avi"], "end with .mp4"),
        (["bag", "--output", "new.txt"], "end with .mp4"),
        (["a", "b", "--output=new", "--format=json", "--annotations=a.json"], "for one folder"),
        (["bag", "bag", "--output", "new"], "given twice"),
        (["bag", "--output", "new", "--depth-topics", "d", "none"], "has no topic /d"),
        (["absent", "--output", "new"], "does not exist"),
    ],
)
def test_a_refusal_costs_nothing(command, tmp_path, model, words, message):
    make_bag(tmp_path / "bag", 2)
    (tmp_path / "precious").mkdir()
    for name in ("old.jsonl", "precious/notes.txt"):
        (tmp_path / name).write_text("kept")
    before = {path: path.is_dir() or path.read_bytes() for path in tmp_path.rglob("*")}
    assert message in command("process", *words, "--model", model, status=2).stderr
    assert before == {path: path.is_dir() or path.read_bytes() for path in tmp_path.rglob("*")}


FILLING = """
import itertools, shutil, types; free = itertools.count(1_200_000, -10_000)
shutil.disk_usage = lambda _: types.SimpleNamespace(free=next(free))
"""


@pytest.mark.parametrize("output", ["out", "out.mp4", "out.jsonl", "out.json"])
def test_what_was_written_opens_after_a_full_disk(command, tmp_path, model, output):
    make_bag(tmp_path / "bag", 60, jpeg=False)
    words = "process", "bag", "--model", model, "--output", output
    assert "is full" in command(*words, before=FILLING, status=2).stderr
    assert 10 <= frames_in(tmp_path / output) < 20


@pytest.mark.parametrize("output", ["out.jsonl", "out.json"])
def test_a_write_that_is_cut_short_is_taken_back(command, tmp_path, model, output):
    make_bag(tmp_path / "bag", 100, jpeg=False)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    command("process", "bag", "--model", model, "--output", output, before=limit, status=2)
    assert frames_in(tmp_path / output) > 10


def test_memory_does_not_grow_with_the_recording(tmp_path, model):
    peaks = []
    for number, frames in enumerate([80, 80, 800]):
        bag = make_bag(tmp_path / f"bag{number}", frames, jpeg=False)
        tracemalloc.start()
        outcome = process(
            Request(
                bag,
                tmp_path / f"out{number}",
                {"model": str(model), "device": "cpu", "tracking": "true"},
            )
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert outcome.frames == frames
    assert peaks[2] < peaks[1] + (3 << 20)  # of a bag of 46 MB


@pytest.mark.ros
def test_a_bag_gives_offline_what_the_node_gives_live(command, tmp_path, model, peer):
    from rclpy.serialization import deserialize_message
    from sensor_msgs.msg import Image
    from vision_msgs.msg import Detection2DArray

    options = {
        "tracking": True,
        "tiles": "2x1",
        "secondary.model": colour_classifier(tmp_path / "c.onnx"),
    }
    make_bag(tmp_path / "bag", jpeg=False)
    command(
        "process",
        "bag",
        "--model",
        model,
        *(f"{n}:={v}" for n, v in options.items()),
        "--output=out",
    )
    peer.start_node(model=model, reliability="reliable", **options)
    peer.detect(encode(scene(160, 120), "bgr8"))
    with Bag(tmp_path / "bag") as bag, Bag(tmp_path / "out") as out:
        live = [
            peer.ask(deserialize_message(bytes(m.data), Image))
            for m in bag.messages(["/cam/image"])
        ]
        offline = [
            deserialize_message(bytes(m.data), Detection2DArray)
            for m in out.messages(["/cam/image/detections"])
        ]
    assert live == offline and live[-1].detections[0].id == "1"


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_on_the_gpu(command, samples, tmp_path):
    from support.expected import photos

    with BagWriter(tmp_path / "bag") as bag:
        for number, photo in enumerate([*photos(samples).values()] * 3):
            header, jpeg = (
                header_of(number),
                cv2.imencode(".jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, 98])[1],
            )
            bag.write(
                "/raw",
                IMAGE,
                header.stamp_ns,
                write_image(header, encode(cv2.imdecode(jpeg, 1), "bgr8")),
            )
            bag.write(
                "/jpeg",
                COMPRESSED_IMAGE,
                header.stamp_ns,
                write_compressed_image(header, jpeg.tobytes(), "jpeg"),
            )
    plan = samples / "models/yolo11n-fp16-batch1to8-sm90-trt8.6.plan"
    for name in ("gpu", "again"):
        command("process", "bag", "--model", plan, "--annotated", f"--output={name}", device="gpu")
    command("process", "bag", "--model", plan, "--output=gpu.jsonl", device="gpu")
    command("process", "bag", "--model", samples / "models/yolo11n.onnx", "--output=cpu.jsonl")
    same = [
        sorted(d["class_id"] for d in ours["detections"])
        == sorted(d["class_id"] for d in theirs["detections"])
        for ours, theirs in zip(
            lines_of(tmp_path / "gpu.jsonl"), lines_of(tmp_path / "cpu.jsonl"), strict=True
        )
    ]
    assert len(same) == 120 and np.mean(same) >= 0.9
    first, second = (
        next((tmp_path / name).glob("*.mcap")).read_bytes() for name in ("gpu", "again")
    )
    assert hash(first) == hash(second)


def test_the_fall_back_to_the_cpu_is_said_once(no_gpu, tmp_path, model, caplog):
    cv2.imwrite(str(tmp_path / "one.png"), scene(160, 120))
    process(Request(tmp_path / "one.png", tmp_path / "out.jsonl", {"model": str(model)}))
    assert caplog.text.count("running on the CPU") == 1


@pytest.mark.parametrize("source", ["folder", "bag"])
@pytest.mark.parametrize(("flags", "boxes"), [([], 1), (["--bit-depth=16"], 0)])
def test_10_bit_frames_are_read_at_their_depth(command, tmp_path, model, source, flags, boxes):
    image = scene(160, 160, red=(16, 32, 96, 80)).astype(np.uint16) * 4
    (tmp_path / "folder").mkdir()
    cv2.imwrite(str(tmp_path / "folder/a.png"), image)
    with BagWriter(tmp_path / "bag") as bag:
        bag.write("/image", IMAGE, START_NS, write_image(Header(), Frame.from_array(image)))
    command("process", source, "--model", model, "--output=out.jsonl", *flags)
    assert [len(line["detections"]) for line in lines_of(tmp_path / "out.jsonl")] == [boxes]

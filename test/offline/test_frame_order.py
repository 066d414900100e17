"""Which frame each result of `trt-infer process` is for."""

import json

import cv2
from support.recordings import lines_of, make_bag, picture


def ids_in(path):
    return [each["image_id"] for each in json.loads(path.read_text())]


def put_pictures(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / name), picture(1))


def test_a_folder_runs_in_the_order_of_its_numbers(command, tmp_path, model):
    names = ["f2.png", "f9.png", "f10.png", "f100.png"]
    put_pictures(tmp_path / "photos", *names)
    command("process", "photos", "--model", model, "--output=out.jsonl")
    assert [line["image"] for line in lines_of(tmp_path / "out.jsonl")] == names


def test_no_two_pictures_share_an_id(command, tmp_path, model):
    put_pictures(tmp_path / "photos", "a/1.png", "b/1.png", "b/2.png")
    words = "process", "photos", "--model", model, "--overwrite"
    command(*words, "--output=out.json")
    assert ids_in(tmp_path / "out.json") == ["a/1.png", "b/1.png", 2]
    document = {
        "categories": [{"id": 1, "name": "red"}],
        "images": [{"id": 7, "file_name": "a/1.png"}, {"id": 8, "file_name": "b/1.png"}],
        "annotations": [{"image_id": 7, "category_id": 1, "bbox": [0, 0, 9, 9]}],
    }
    (tmp_path / "a.json").write_text(json.dumps(document))
    command(*words, "--annotations=a.json", "--output=out.json")
    assert ids_in(tmp_path / "out.json") == [7, 8]
    done = command(*words, "--annotations=a.json", "--output=a.json", status=2)
    assert "would spoil the annotations" in done.stderr


def test_a_skipped_frame_shifts_no_id(command, tmp_path, model):
    make_bag(tmp_path / "bag", 4, bad=[1])
    words = "process", "bag", "--model", model, "--output=out.json"
    assert "of one camera" in command(*words, status=2).stderr
    assert "--hz is for folders" in command(*words, "--image-topics=/cam/image", "--hz=2").stderr
    assert ids_in(tmp_path / "out.json") == [0, 2, 3]


def test_one_lost_frame_of_a_video_is_reported(command, tmp_path, model):
    path = tmp_path / "v.avi"
    video = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (160, 120))
    for number in range(20):
        video.write(picture(number))
    video.release()
    data = path.read_bytes()
    path.write_bytes(data[: data.rindex(b"00dc", 0, data.rindex(b"idx1"))])
    done = command("process", "v.avi", "--model", model, "--output=out.jsonl")
    assert "states 20 frames, and only 19" in done.stderr

"""`process` reports the node's counts, in JSON that any parser reads."""

import json
from pathlib import Path

import cv2
import pytest
from support.models import colour_classifier, scene
from support.recordings import make_bag

from trt_infer_ros.models.tasks.boxes import Boxes
from trt_infer_ros.tools.process.outputs import json_files


@pytest.fixture
def crowded(tmp_path):
    """Flags for two pictures of three objects each, and one damaged picture."""
    (tmp_path / "photos").mkdir()
    image = scene(160, 160, red=(0, 0, 40, 40), green=(48, 48, 88, 88), blue=(96, 96, 136, 136))
    for name in ("1", "2"):
        cv2.imwrite(str(tmp_path / f"photos/{name}.png"), image)
    (tmp_path / "photos/3.png").write_text("no picture")
    second = colour_classifier(tmp_path / "c.onnx")
    flags = "--secondary.max-crops=1", "--secondary.mean=0", "--secondary.std=1"
    return "photos", "--max-detections=2", f"--secondary.model={second}", *flags


@pytest.mark.parametrize("output", [["--output=out.jsonl"], ["--output=out", "--format=jsonl"]])
def test_truncated_results_drops_and_crops_are_counted(run, crowded, output):
    said = run(*crowded, *output)
    assert "/image: received 3, published 2, dropped_undecodable 1, truncated 2" in said
    assert "secondary: crops 2, crops_over_cap 2" in said
    (report,) = run(*crowded, *output, "--overwrite", "--json")
    counts = {"received": 3, "published": 2, "dropped_undecodable": 1, "truncated": 2}
    assert report["cameras"] == {"/image": counts}
    assert report["secondary"] == {"crops": 2, "crops_over_cap": 2}
    assert report["devices"]["secondary cpu"] == {"batches": 2, "frames": 2}


def test_each_of_many_recordings_has_its_own_counts_also_when_resumed(run, tmp_path):
    make_bag(tmp_path / "a", 4, bad=[1])
    make_bag(tmp_path / "b", 2)
    words = "a", "absent", "b", "--output=out", "--json"
    first, absent, second = run(*words, status=1)
    assert first["cameras"]["/cam/image"]["dropped_malformed"] == first["skipped"] == 1
    assert first["cameras"]["/rear/compressed"]["published"] == 4
    assert absent["status"] == "failed" and "does not exist" in absent["error"]
    assert (second["status"], second["frames"]) == ("finished", 4)
    assert run(*words, status=1)[0] == first | {"status": "finished_already"}


def test_frames_that_the_processor_drops_are_counted_by_reason(run, tmp_path):
    (tmp_path / "photos").mkdir()
    for side in (16, 160):
        cv2.imwrite(f"photos/{side}.png", scene(side, side))
    (report,) = run("photos", "--roi=50x50+20+20", "--output=out.jsonl", "--json")
    counts = report["cameras"]["/image"]
    assert sum(n for key, n in counts.items() if key.startswith("dropped_")) == 1
    assert (counts["received"], counts["published"]) == (2, 1)


@pytest.mark.parametrize("output", ["out.jsonl", "out.json"])
def test_a_number_that_is_not_finite_is_written_as_null(run, tmp_path, monkeypatch, output):
    odd = {"odd": [float("nan"), float("-inf"), 1.5, "NaN"]}
    monkeypatch.setattr(Boxes, "as_json", lambda *_: odd)
    monkeypatch.setattr(json_files, "coco_results", lambda *_: [odd])
    make_bag(tmp_path / "bag", 1, jpeg=False)
    run("bag", "--output", output)
    text = Path(output).read_text()
    assert '"odd": [null, null, 1.5, "NaN"]' in text and json.loads(text)

"""The decoding and suppression kernels against their NumPy reference."""

from dataclasses import replace

import numpy as np
import pytest
from support.layouts import pack, view_of

from trt_infer_ros.backends.cuda.decoder import BoxDecoder, kernels_can_decode
from trt_infer_ros.backends.cuda.parameters import Parameters, Rows
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.signature import TOP_K, Signature, Tensor
from trt_infer_ros.settings import Settings

CENTRED, CORNERS = [(2, 0, 640), (2, 20, 200)], [(2, 0, 300), (2, 310, 640)]
FRACTIONS, CELL_OFFSETS = [(2, 0, 1), (2, 0.05, 0.4)], [(2, -1, 2), (2, -1, 2.5)]
FRAMES = [Frame.from_array(np.zeros(shape, np.uint8)) for shape in ((1080, 1920), (641, 479))]


def yolo_outputs(anchors=8400, classes=80):
    random = np.random.default_rng(0)
    centres, sizes = (
        random.uniform(0, 640, (2, 2, anchors)),
        random.uniform(20, 200, (2, 2, anchors)),
    )
    scores = random.random((2, classes, anchors)) * random.random((2, 1, anchors))
    return {"out": np.concatenate([centres, sizes, scores], axis=1).astype(np.float32)}


def detr_outputs():
    random = np.random.default_rng(1)
    logits, boxes = random.normal(0, 4, (2, 100, 92)), random.random((2, 100, 4))
    return {"logits": logits.astype(np.float32), "boxes": boxes.astype(np.float32)}


def map_outputs(dtype, sides=64):
    random = np.random.default_rng(2)
    shapes = [(2, channels, side, side) for side in (80, 40, 20) for channels in (sides, 21)]
    maps = [
        random.normal(2 * (sides == 4), 3, s) if s[1] == sides else random.normal(-6, 1.7, s)
        for s in shapes
    ]
    return {
        f"map{n}": (each * 8 if dtype == np.int8 else each).astype(dtype)
        for n, each in enumerate(maps)
    }


def table(items, *columns, dtype=np.float32):
    """[2, items, channels]; each run of columns is (how many, lowest, highest)."""
    random = np.random.default_rng(3)
    parts = [random.uniform(low, high, (2, items, count)) for count, low, high in columns]
    return np.concatenate(parts, axis=2).astype(dtype)


def listed_outputs(*boxes, dtype=np.float32):
    rows = table(300, *boxes, (1, 0, 1), (1, 0, 79), dtype=dtype)
    rows[..., 5] = np.rint(rows[..., 5])
    return {"out": rows}


def compare(
    kernels,
    outputs,
    *choices,
    layout="LINEAR",
    scale=1.0,
    head=None,
    size=(640, 640),
    metadata=None,
    **proved,
):
    """Captures once, then checks each choice of settings. Returns the last one's results."""
    tensors = tuple(Tensor(name, values.shape, "float32") for name, values in outputs.items())
    image = Tensor("in", (2, 3, size[1], size[0]), "float32")
    model = Model.describe(Signature((image,), tensors, metadata or {}), Settings(head=head))
    model = replace(model, **proved)
    views = {
        name: replace(
            view_of(v.shape, v.dtype, layout, scale=scale), address=kernels.put(pack(v, layout))
        )
        for name, v in outputs.items()
    }
    assert kernels_can_decode(model, views)
    parameters = Parameters(kernels.gpu, max_batch=2, classes=len(model.names))
    sizes = {"max_batch": 2, "capacity": 300}
    decoder = BoxDecoder(
        kernels.gpu, kernels.program, model=model, outputs=views, parameters=parameters, **sizes
    )

    def work():
        parameters.upload(kernels.stream)
        decoder.enqueue(kernels.stream, 2)
        decoder.download(kernels.stream, 2)

    replay = kernels.stream.capture(work)
    geometries = [model.preprocessing.geometry(frame) for frame in FRAMES]
    for index, at in enumerate(geometries):
        parameters.set_frame(index, at, FRAMES[index].encoding, Rows(0, 0, 0, 0))
    for choice in choices:
        selection = model.selection(Settings.parse(choice))
        parameters.set_selection(selection)
        replay()
        kernels.stream.wait()
        results = decoder.read(FRAMES, selection)
        for index, found in enumerate(results):
            values = {name: v[index].astype(np.float32) * scale for name, v in outputs.items()}
            assert_same(found, model.postprocess(values, geometries[index], selection))
    return results


def assert_same(found, wanted):
    if isinstance(wanted, InferenceError):
        assert isinstance(found, InferenceError) and str(found) == str(wanted)
        return
    assert found.truncated == wanted.truncated
    assert found.class_ids.tolist() == wanted.class_ids.tolist()
    assert found.anchors.tolist() == wanted.anchors.tolist()
    np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-5)
    np.testing.assert_allclose(found.boxes, wanted.boxes, atol=0.01)


def test_yolo_under_changing_rules_without_a_new_capture(kernels):
    choices = [{"score_threshold": 1}, {"score_threshold": 0.9, "iou_threshold": 0.1}]
    choices += [{"score_threshold": 0.5, "classes": [3, 79]}, {"score_threshold": 0.97}]
    assert all(20 < len(each) < 300 for each in compare(kernels, yolo_outputs(), *choices))


def test_too_many_candidates_keeps_the_best_and_says_so(kernels):
    outputs = yolo_outputs()
    for found in compare(kernels, outputs, {"max_detections": 7}, {"score_threshold": 0}):
        assert (len(found), found.truncated) == (300, True)
        assert found.scores.min() > 0.85


def test_a_crowd_of_one_class_with_tied_scores(kernels):
    outputs = yolo_outputs(anchors=3001, classes=1)
    outputs["out"][:, 4] = np.round(outputs["out"][:, 4], 1)
    assert all(len(each) > 50 for each in compare(kernels, outputs, {}))


@pytest.mark.parametrize("boxes", [1, 31, 32, 33, 64, 256, 257])
def test_a_chain_of_boxes_that_each_cover_only_the_next(kernels, boxes):
    """One that is struck out covers nothing, so every second stays, across the kernels' groups."""
    outputs = {"out": np.zeros((2, 4 + 2, 8400), np.float32)}
    chain = outputs["out"][..., 100 : 100 + boxes]
    chain[:, 0], chain[:, 1], chain[:, 2:4] = 100 + 1.5 * np.arange(boxes), 320, 6
    chain[:, 4] = np.linspace(0.9, 0.3, boxes)
    kept = (boxes + 1) // 2
    limits = [{"max_detections": limit} for limit in (max(kept - 1, 1), kept)]
    for found in compare(kernels, outputs, *limits):
        assert (len(found), found.truncated) == (kept, False)


def test_detr(kernels):
    assert all(
        len(each) > 20 for each in compare(kernels, detr_outputs(), {"iou_threshold": 0.2}, {})
    )


DLA_LAYOUTS = pytest.mark.parametrize(
    ("layout", "dtype"),
    [
        ("LINEAR", np.float32),
        ("CHW16", np.float16),
        ("DLA_LINEAR", np.float16),
        ("DLA_LINEAR", np.int8),
        ("CHW32", np.int8),
    ],
)


@DLA_LAYOUTS
@pytest.mark.parametrize("sides", [64, 4], ids=["yolov8", "yolo26"])
def test_a_cut_yolo_in_the_dla_s_layouts(kernels, layout, dtype, sides):
    scale = 1 / 8 if dtype == np.int8 else 1.0
    outputs = map_outputs(dtype, sides)
    results = compare(kernels, outputs, {}, layout=layout, scale=scale, head="yolov8_maps")
    assert all(len(each) > 20 for each in results)


@pytest.mark.parametrize(("layout", "dtype"), [("LINEAR", np.float32), ("CHW16", np.float16)])
def test_a_cut_yolox(kernels, layout, dtype):
    outputs = {}
    for rows, columns in ((48, 80), (24, 40), (12, 20)):
        cells = table(rows * columns, *CELL_OFFSETS, (1 + 20, 0, 1), dtype=dtype)
        outputs[f"map{rows}"] = cells.transpose(0, 2, 1).reshape(2, -1, rows, columns)
    choices = {"score_threshold": 0.6, "classes": [0, 19]}, {"score_threshold": 0.9}
    results = compare(kernels, outputs, *choices, layout=layout, head="yolox_maps", size=(640, 384))
    assert all(len(each) > 20 for each in results)


def end_to_end_maps(dtype):
    """The logits are eighths, so many are tied. Some anchors are high in two classes."""
    outputs = map_outputs(np.int8, sides=4)
    for logits in list(outputs.values())[1::2]:
        logits[:, 20, ::2] = logits[:, :20, ::2].max(axis=1) - 1
    return {n: each if dtype == np.int8 else each.astype(dtype) / 8 for n, each in outputs.items()}


@DLA_LAYOUTS
@pytest.mark.parametrize("top", [(300, True), (300, False), (40, True)], ids=str)
def test_a_cut_end_to_end_yolo(kernels, layout, dtype, top):
    scale = 1 / 8 if dtype == np.int8 else 1.0
    choices = [{"score_threshold": 1}, {"score_threshold": 0.5}, {"classes": [3, 20]}]
    choices += [{"max_detections": 7}, {"iou_threshold": 0.1}, {"score_threshold": 0}]
    given = {"layout": layout, "scale": scale, "metadata": {TOP_K: repr(top)}}
    limit, every_class = top
    for found in compare(kernels, end_to_end_maps(dtype), *choices, **given):
        assert limit / 5 < len(found) <= limit
        assert (len(set(found.anchors)) < len(found)) == every_class


def test_an_end_to_end_map_that_is_no_number_fails_its_own_frame_only(kernels):
    outputs = end_to_end_maps(np.float32)
    outputs["map3"][1, 5, 7, 7] = np.nan
    good, broken = compare(kernels, outputs, {}, metadata={TOP_K: "(300, True)"})
    assert len(good) > 0 and isinstance(broken, InferenceError)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_score_that_is_not_finite_fails_its_own_frame_only(kernels, bad):
    outputs = yolo_outputs()
    outputs["out"][1, 40, 5000] = bad
    good, broken = compare(kernels, outputs, {"score_threshold": 0.97})
    assert len(good) > 0 and isinstance(broken, InferenceError)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("head", "items", "boxes", "size"),
    [
        ("yolov5", 15120, CENTRED, (640, 384)),
        ("yolox_decoded", 5040, CENTRED, (640, 384)),
        ("yolox", 5040, CELL_OFFSETS, (640, 384)),
        ("yolox", 2040, CELL_OFFSETS, (256, 384)),  # with a fourth grid
    ],
)
def test_objectness(kernels, head, items, boxes, size, dtype):
    outputs = {"out": table(items, *boxes, (1 + 7, 0, 1), dtype=dtype)}
    choices = {"score_threshold": 0.6, "classes": [0, 6]}, {"score_threshold": 0.9}
    assert all(len(each) > 20 for each in compare(kernels, outputs, *choices, head=head, size=size))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("head", "boxes"), [("yolov10", CORNERS), ("rtdetr_ultralytics", FRACTIONS)]
)
def test_a_score_and_a_class(kernels, head, boxes, dtype):
    outputs = listed_outputs(*boxes, dtype=dtype)
    results = compare(kernels, outputs, {"classes": [0, 40, 79]}, {}, head=head, size=(640, 384))
    assert all(len(each) > 100 for each in results)


def test_at_an_unknown_scale_only_boxes_within_two_are_fractions(kernels):
    outputs = listed_outputs(*CORNERS)
    outputs["out"][:, ::2, :4] /= 640
    outputs["out"][:, :2] = [0.25, 0.25, 0.5, 0.75, 1, 0], [160, 96, 320, 288, 1, 1]
    for found in compare(kernels, outputs, {}, head="yolov10", size=(640, 384), scale_unknown=True):
        assert found.anchors[:2].tolist() == [0, 1]
        np.testing.assert_allclose(found.boxes[0], found.boxes[1], atol=0.01)


def test_queries_with_a_score_for_each_class(kernels):
    outputs = {"out": table(300, *FRACTIONS, (5, 0, 0.5))}
    results = compare(kernels, outputs, {}, head="rtdetr_ultralytics_scores", size=(640, 384))
    outputs = {"logits": table(300, (80, -9, 0.1)), "boxes": table(300, *FRACTIONS)}
    results += compare(kernels, outputs, {}, head="rtdetr_hf", size=(640, 384))
    assert all(len(each) > 100 for each in results)


@pytest.mark.parametrize("bad", [-1, 1000, 1e30, np.nan, np.inf])
def test_a_class_that_does_not_exist_fails_its_own_frame_only(kernels, bad):
    outputs = listed_outputs(*CORNERS)
    outputs["out"][1, 7, 4:] = 0.9, bad
    good, broken = compare(kernels, outputs, {}, head="yolov10")
    assert len(good) > 0 and isinstance(broken, InferenceError)


@pytest.mark.parametrize(("channel", "bad"), [(4, np.nan), (4, -np.inf), (2, 200)])
def test_a_broken_objectness_or_size_fails_its_own_frame_only(kernels, channel, bad):
    rows = table(8400, *CELL_OFFSETS, (1 + 2, 0, 1))
    rows[1, 8000, 4:] = 1
    rows[1, 8000, channel] = bad
    good, broken = compare(kernels, {"out": rows}, {"score_threshold": 0.9}, head="yolox")
    assert len(good) > 0 and isinstance(broken, InferenceError)

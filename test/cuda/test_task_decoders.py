"""The kernels for angles, keypoints, masks, labels and depth against their NumPy reference."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from support.layouts import pack, view_of

from trt_infer_ros.backends.cuda.decoder import choose_decoder
from trt_infer_ros.backends.cuda.parameters import Parameters, Rows
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.signature import TOP_K, Signature, Tensor
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.settings import Settings

SIZE, GRIDS = (192, 128), [(16, 24), (8, 12), (4, 6)]
SHAPES = [((1080, 1920), (641, 479)), ((37, 23), (1200, 1999))]  # the second batch needs more room
NAMES = {"names": "['a', 'b', 'c']"}
FORMS = pytest.mark.parametrize(
    ("form", "layout", "dtype"),
    [
        ("anchors", "LINEAR", np.float32),
        ("objects", "LINEAR", np.float16),
        ("maps", "CHW16", np.float16),
        ("yolo26 maps", "CHW16", np.float16),
        ("end-to-end maps", "CHW16", np.float16),
    ],
)
RESIZES = pytest.mark.parametrize("resize", ["letterbox", "stretch", "crop"])


def smooth(*shape, seed=0):
    """Random planes [2, channels, rows, columns] with blobs a few cells wide."""
    noise = np.random.default_rng(seed).normal(0, 8, (2 * shape[0], *shape[1:]))
    return np.array([cv2.GaussianBlur(each, (0, 0), 2) for each in noise]).reshape(2, *shape)


def object_outputs(form, extras, low, high, *, is_turned=False):
    random = np.random.default_rng(1)

    def values(count, low, high):
        return random.uniform(low, high, (2, count, 504))

    if form.endswith("maps"):
        levels = [(64, 0, 3) if form == "maps" else (4, 2, 0.6), (3, -3, 1.5), (extras, 0, 2)]
        shapes = [((2, n, *grid), *normal) for grid in GRIDS for n, *normal in levels]
        maps = [random.normal(mean, spread, shape) for shape, mean, spread in shapes]
        for boxes in maps[::3] if form == "maps" else ():
            boxes -= 2 * np.tile(np.arange(16), 4).reshape(-1, 1, 1)  # a few cells wide
        return {f"map{n}": each for n, each in enumerate(maps)}
    centres, sizes, more = values(2, 0, 190), values(2, 5, 70), values(extras, low, high)
    if form == "anchors":
        return {"out": np.concatenate([centres, sizes, values(3, 0, 1) ** 9, more], axis=1)}
    boxes = [centres, sizes] if is_turned else [centres - sizes / 2, centres + sizes / 2]
    rows = np.concatenate([*boxes, values(1, 0, 1) ** 3, values(1, 0, 2).round(), more], axis=1)
    return {"out": rows[..., :100].transpose(0, 2, 1)}


def rig(kernels, outputs, *, layout="LINEAR", dtype=None, size=SIZE, metadata=None, **options):
    """A decoder in one captured graph. `run` gives pairs of its result and NumPy's."""
    outputs = {name: values.astype(dtype or values.dtype) for name, values in outputs.items()}
    tensors = tuple(Tensor(name, each.shape, each.dtype.name) for name, each in outputs.items())
    image = Tensor("in", (2, 3, size[1], size[0]), "float32")
    signature, settings = Signature((image,), tensors, metadata or {}), Settings.parse(options)
    head = Model.describe(signature, settings).head
    photos = [{name: each[0].astype(np.float32) for name, each in outputs.items()}]
    model = Model.describe(signature, settings, head.with_values(photos))
    views = {
        name: replace(view_of(v.shape, v.dtype, layout), address=kernels.put(pack(v, layout)))
        for name, v in outputs.items()
    }
    parameters = Parameters(kernels.gpu, max_batch=2, classes=len(model.names))
    given = {"model": model, "outputs": views, "max_batch": 2, "capacity": 300}
    decoder = choose_decoder(kernels.gpu, kernels.program, parameters=parameters, **given)
    assert decoder.runs_on == "gpu"

    def work():
        parameters.upload(kernels.stream)
        decoder.enqueue(kernels.stream, 2)
        decoder.download(kernels.stream, 2)

    def run(shapes=SHAPES[0], detail=Detail.IMAGES, **choice):
        frames = [Frame.from_array(np.zeros(shape, np.uint8)) for shape in shapes]
        selection = replace(model.selection(Settings.parse(choice)), detail=detail)
        parameters.set_selection(selection)
        places = [model.preprocessing.geometry(frame) for frame in frames]
        for index, at in enumerate(places):
            parameters.set_frame(index, at, frames[index].encoding, Rows(0, 0, 0, 0))
        decoder.prepare(frames, selection)
        replay()
        kernels.stream.wait()
        wanted = [
            model.postprocess({name: v[index] for name, v in outputs.items()}, at, selection)
            for index, at in enumerate(places)
        ]
        return list(zip(decoder.read(frames, selection), wanted, strict=True))

    replay = kernels.stream.capture(work)
    return SimpleNamespace(run=run, model=model, views=views)


def stated(task, form, **more):
    top = {TOP_K: "(100, True)"} if form == "end-to-end maps" else {}
    return {"task": task, "end2end": str(form == "objects" or bool(top)), **NAMES, **top, **more}


def assert_same_boxes(found, wanted):
    assert len(wanted) > 5 and found.anchors.tolist() == wanted.anchors.tolist()
    np.testing.assert_allclose(found.boxes, wanted.boxes, atol=0.02)


@FORMS
@RESIZES
def test_oriented_boxes(kernels, form, layout, dtype, resize):
    outputs = object_outputs(form, 1, -4, 4, is_turned=True)
    given = {"layout": layout, "dtype": dtype, "resize": resize, "metadata": stated("obb", form)}
    decoder = rig(kernels, outputs, **given)
    for choice in ({}, {"iou_threshold": 0.2, "classes": ["a", "c"]}):
        for found, wanted in decoder.run(**choice):
            assert_same_boxes(found, wanted)
            np.testing.assert_allclose(found.corners, wanted.corners, atol=0.05)


@FORMS
@pytest.mark.parametrize("shape", [[17, 3], [5, 2]])
def test_keypoints(kernels, form, layout, dtype, shape):
    outputs = object_outputs(form, shape[0] * shape[1], -20, 200)
    metadata = stated("pose", form, kpt_shape=str(shape))
    decoder = rig(kernels, outputs, layout=layout, dtype=dtype, metadata=metadata)
    for found, wanted in decoder.run():
        assert_same_boxes(found, wanted)
        assert found.keypoints.shape == (len(found), shape[0], 3)
        np.testing.assert_allclose(found.keypoints, wanted.keypoints, atol=0.01)
    assert decoder.run(score_threshold=1)[0][0].keypoints.shape == (0, shape[0], 3)


def mask_rig(kernels, form="anchors", *, poison=False, **given):
    outputs = object_outputs(form, 8, -1, 1) | {"prototypes": smooth(8, 32, 48)}
    outputs["prototypes"][1, 3, 10:20] += np.nan if poison else 0
    return rig(kernels, outputs, metadata=stated("segment", form), **{"dtype": "f4"} | given)


@FORMS
@RESIZES
def test_masks_in_one_image(kernels, form, layout, dtype, resize):
    decoder = mask_rig(kernels, form, layout=layout, dtype=dtype, resize=resize)
    for shapes in SHAPES:
        for found, wanted in decoder.run(shapes, max_detections=12):
            assert_same_boxes(found, wanted)
            assert found.masks is None and len(np.unique(wanted.mask_image)) > 3
            assert (found.mask_image != wanted.mask_image).mean() < 0.002


def test_each_mask_or_none_as_is_wanted(kernels):
    decoder = mask_rig(kernels)
    for found, wanted in decoder.run(detail=Detail.ALL, max_detections=8):
        assert wanted.masks.mean() > 0.005 and (found.masks != wanted.masks).mean() < 1e-4
    for found, wanted in decoder.run(detail=Detail.OBJECTS):
        assert_same_boxes(found, wanted)
        assert found.masks is None and found.mask_image is None


def test_of_300_masks_on_a_4k_frame_the_best_255_are_painted(kernels):
    decoder = mask_rig(kernels)
    (found, wanted), _ = decoder.run([(2160, 3840), (9, 9)], score_threshold=0, iou_threshold=1)
    assert len(found) == 300 and (found.mask_image != wanted.mask_image).mean() < 0.002
    assert 128 < found.mask_image.max() == wanted.mask_image.max()


@pytest.mark.parametrize("detail", [Detail.IMAGES, Detail.ALL])
def test_a_prototype_that_is_no_number_fails_its_own_frame(kernels, detail):
    (good, _), (broken, wanted) = mask_rig(kernels, poison=True).run(detail=detail)
    assert len(good) and isinstance(broken, InferenceError) and str(broken) == str(wanted)


LABEL_MODELS = {
    "full logits": (lambda: smooth(5, 128, 192), {}),
    "low logits": (lambda: smooth(21, 16, 24), {"layout": "CHW16", "dtype": np.float16}),
    "aligned corners": (lambda: smooth(5, 9, 13), {"size": (193, 129)}),
    "channels last": (lambda: smooth(5, 32, 48).transpose(0, 2, 3, 1), {}),
    "probabilities": (lambda: np.exp(-np.abs(smooth(5, 32, 48))), {}),
    "many classes": (lambda: smooth(300, 16, 24), {}),
    "one logit": (lambda: smooth(1, 64, 96), {}),
    "one probability": (lambda: np.exp(-np.abs(smooth(1, 64, 96)[:, 0])), {}),
    "int64": (lambda: smooth(5, 128, 192).argmax(1), {"dtype": np.int64}),
    "int32": (lambda: smooth(5, 64, 96).argmax(1)[:, None], {"dtype": np.int32}),
    "uint8 with ignore": (lambda: smooth(5, 64, 96).argmax(1) - 1, {"dtype": np.uint8}),
}


@pytest.mark.parametrize("name", LABEL_MODELS)
@RESIZES
def test_label_maps(kernels, name, resize):
    make, given = LABEL_MODELS[name]
    decoder = rig(
        kernels, {"out": make()}, head="semantic", resize=resize, **{"dtype": "f4"} | given
    )
    for shapes, choice in zip(SHAPES, [{}, {"score_threshold": 0.4, "classes": [1]}], strict=True):
        pairs = decoder.run(shapes, **choice)
        for found, wanted in pairs:
            assert found.labels.dtype == wanted.labels.dtype
            assert (found.labels != wanted.labels).mean() < 0.002
        assert choice or len(np.unique(pairs[0][1].labels)) > 1
    assert decoder.run(detail=Detail.OBJECTS)[0][0].labels.size == 0


@pytest.mark.parametrize(
    ("bad", "values", "head"),
    [
        (np.nan, lambda: smooth(5, 16, 24), "semantic"),
        (300, lambda: smooth(5, 16, 24).argmax(1)[:, None], "semantic"),
        (7, lambda: smooth(1, 16, 24) > 0, "semantic"),
        (np.inf, lambda: smooth(1, 16, 24), "relative_depth"),
    ],
)
def test_a_map_that_cannot_be_right_fails_its_own_frame(kernels, bad, values, head):
    values = values().astype(np.float32)
    values[1, 0, 8, 12] = bad
    with np.errstate(invalid="ignore"):
        (good, _), (broken, wanted) = rig(kernels, {"out": values}, head=head).run()
    assert not isinstance(good, InferenceError)
    assert isinstance(broken, InferenceError) and str(broken) == str(wanted)


def test_a_fault_is_not_carried_into_the_next_batch(kernels):
    good = 9 + smooth(1, 64, 96).astype(np.float32)
    decoder = rig(kernels, {"out": good}, head="depth")
    failed = []
    for values in (good, good * np.nan, good):
        kernels.stream.upload(decoder.views["out"].address, values.ctypes.data, values.nbytes)
        failed.append([isinstance(found, InferenceError) for found, _ in decoder.run()])
    assert failed == [[False, False], [True, True], [False, False]]


@RESIZES
@pytest.mark.parametrize(("head", "dtype"), [("depth", "f4"), ("relative_depth", "f2")])
def test_depth(kernels, resize, head, dtype):
    decoder = rig(kernels, {"out": 9 + smooth(1, 64, 96)}, head=head, resize=resize, dtype=dtype)
    assert (decoder.model.preprocessing.size, decoder.model.preprocessing.resize) == (SIZE, resize)
    for found, wanted in [pair for shapes in SHAPES for pair in decoder.run(shapes)]:
        assert found.is_metric == wanted.is_metric == (head == "depth")
        assert np.isnan(wanted.values).any() == (resize == "crop")
        np.testing.assert_allclose(found.values, wanted.values, atol=1e-3)

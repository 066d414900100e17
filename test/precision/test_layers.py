import pytest
from precision.graphs import CLASSIFIER_BODY, DETECTOR_BODY, SIDE, classifier, detector, pictures

from trt_infer_ros.building.precision.layers import (
    fp16_choices,
    fp16_runs,
    group_layers,
    measure_work,
)

NAMES = "abcdefghij"
LAYERS = [[name] for name in NAMES]


def choices(harms, work=None):
    work = dict.fromkeys(NAMES, 1) | (work or {})
    harms = [harms.get(name, 0.001) for name in NAMES]
    return ["".join(sorted(each)) for each in fp16_choices(LAYERS, harms, work)]


def test_a_layer_is_a_convolution_or_a_join_with_its_activation():
    assert group_layers(detector(), DETECTOR_BODY) == [
        ["stem", "a/gate", "a"],
        ["inner", "b/gate", "b"],
        *[["sum"], ["pool"], ["up"], ["join"]],
        ["neck", "c"],
    ]
    assert group_layers(classifier(), CLASSIFIER_BODY)[-1] == ["sum", "b"]


@pytest.mark.parametrize("batch", [1, "batch"])
def test_work_is_counted_whatever_the_export_leaves_open(batch):
    work = measure_work(classifier(batch=batch), pictures(1)[0])
    assert (work["stem"], work["logits"]) == (8 * SIDE * SIDE * 3 * 3 * 3, 8 * 100)


def test_the_most_harm_for_the_least_work_goes_first_and_everything_last():
    found = choices({"c": 1, "h": 1}, work={"c": 10})
    assert (found[:2], found[-1]) == (["h", "ch"], NAMES)


def test_a_cheap_layer_between_two_harmful_ones_joins_their_run():
    work = dict.fromkeys(NAMES, 1000) | {"e": 0}
    layers = [[name] for name in (*NAMES, *map(str, range(90)))]
    harms = [1.0 if layer[0] in "df" else 0.0 for layer in layers]
    assert next(fp16_choices(layers, harms, work)) == set("def")


def test_runs_are_named_by_their_layers():
    assert fp16_runs(LAYERS, set("abe")) == [["a", "b"], ["e"]]

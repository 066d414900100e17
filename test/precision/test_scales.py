import numpy as np
import pytest
from precision.graphs import DETECTOR_BODY, detector

from trt_infer_ros.building.precision.int8_nodes import int8_tensors
from trt_infer_ros.building.precision.scales import format_cache, read_cache, unify_for_dla
from trt_infer_ros.errors import ModelError

HEADER = b"TRT-100300-EntropyCalibration2\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "model.cache").write_bytes(content)
        return read_cache(tmp_path / "model.cache")

    return read


def test_a_scale_is_written_as_its_float32_bits():
    assert format_cache({"images": 0.5}) == b"TRT-8600-EntropyCalibration2\nimages: 3f000000\n"


def test_awkward_names_survive(read):
    names = ["input:0", "(Unnamed Layer* 3) [Shuffle]_output", "onnx::Conv_7", "größe"]
    scales = {name: float(np.float32(0.1 + index)) for index, name in enumerate(names)}
    assert read(format_cache(scales)) == scales


def test_a_cache_saved_on_windows_is_read(read):
    content = b"\xef\xbb\xbf" + (HEADER + b"images: 3C010204\n\n").replace(b"\n", b"\r\n")
    assert read(content) == {"images": pytest.approx(1 / 127)}


def test_tensors_without_a_range_are_left_out(read):
    assert read(HEADER + b"dead: 0\nmask: 7f800000\nx: 3f800000") == {"x": 1.0}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "line 1 is not a header"),
        (b"\x89PNG\r\n\0\xff", "line 1 is not a header"),
        (HEADER, "holds no scales"),
        (HEADER + b"a: 3f800000\nb: 3f80", "line 3 is not a name"),
        (HEADER + b"3f800000\n", "line 2 is not a name"),
        (HEADER + b"a: bf800000\n", "line 2 gives 'a' the scale -1"),
        (HEADER + b"a: 7fc00000\n", "line 2 gives 'a' the scale nan"),
    ],
)
def test_damage_is_named(read, content, cause):
    with pytest.raises(ModelError, match=cause):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ModelError, match="No such file"):
        read_cache(tmp_path / "absent.cache")


def test_the_dla_shares_the_widest_range_through_pools_joins_and_sums():
    proto = detector()
    scales = dict.fromkeys(int8_tensors(proto, DETECTOR_BODY), 1.0) | {"up": 5.0, "b": 3.0}
    scales |= {"a/gate": 0.1}
    unified = unify_for_dla(proto, scales, DETECTOR_BODY)
    changed = {name: scale for name, scale in unified.items() if scale != scales[name]}
    assert changed == {"sum": 5.0, "pool": 5.0, "join": 5.0, "a": 3.0, "a/gate": 1.0}
    assert unify_for_dla(proto, scales, {"stem", "neck"}) == scales


def test_a_silu_s_sigmoid_gets_a_scale_that_holds_a_one():
    proto = detector()
    scales = dict.fromkeys(int8_tensors(proto, DETECTOR_BODY), 0.01) | {"stem": 0.3, "inner": 7.0}
    unified = unify_for_dla(proto, scales, DETECTOR_BODY)
    assert [unified[name] for name in ("stem", "a/gate", "inner", "b/gate")] == [1 / 3, 1 / 3, 1, 1]

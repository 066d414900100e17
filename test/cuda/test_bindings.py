import re
from pathlib import Path

import pytest

from trt_infer_ros.backends.cuda import bindings
from trt_infer_ros.errors import MissingDependencyError


@pytest.mark.parametrize(
    ("load", "prefix"), [(bindings.driver, "cu|CU"), (bindings.nvrtc, "nvrtc")]
)
def test_every_name_that_is_used_exists_in_the_installed_bindings(load, prefix):
    """Some of the C API's names are missing from Python, and only a GPU would otherwise tell."""
    try:
        module = load()
    except MissingDependencyError:
        pytest.skip("cuda-python is not installed")
    source = "".join(file.read_text() for file in Path(bindings.__file__).parents[1].rglob("*.py"))
    names = set(re.findall(rf"(?:cu|rtc|driver\(\))\.((?:{prefix})\w+)", source))
    assert len(names) > 5
    assert [name for name in names if not hasattr(module, name)] == []

"""No number in a flag of `process`, `bench` or `build` ends in a traceback."""

import argparse
import importlib

import pytest

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings import OPTIONS
from trt_infer_ros.tools.cli.bench import _list
from trt_infer_ros.tools.cli.flags import given_settings
from trt_infer_ros.tools.cli.main import main

NO_NUMBERS = ["nan", "inf", "-inf", "1e300", "9" * 5000]


def takes_a_number(option):
    """Not if it takes any text."""

    def takes(text):
        try:
            option.read(text)
        except SettingsError:
            return False
        return True

    return not takes("word") and any(map(takes, ("1", "8", "90")))


@pytest.mark.parametrize("value", [*NO_NUMBERS, "1e-10", "0", "-1", "fast"], ids=lambda v: v[:6])
@pytest.mark.parametrize("flag", ["process x --output=y --hz", "bench --seconds"])
def test_a_rate_or_a_duration_out_of_range_is_refused(capsys, flag, value):
    with pytest.raises(SystemExit) as refusal:
        main(f"{flag}={value}".split())
    assert refusal.value.code == 2 and "Use a number from" in capsys.readouterr().err


@pytest.mark.parametrize("words", ["process x --output=y", "bench", "build"])
def test_every_numeric_setting_has_limits(words):
    verb, *required = words.split()
    parser = argparse.ArgumentParser()
    importlib.import_module(f"trt_infer_ros.tools.cli.{verb}").configure(parser)
    offered = vars(parser.parse_args(required))
    names = [name for name in offered if name in OPTIONS and takes_a_number(OPTIONS[name])]
    assert len(names) > 10
    for name in names:
        for value in NO_NUMBERS:
            given = given_settings(
                parser.parse_args([*required, f"--{name.replace('_', '-')}={value}"])
            )
            with pytest.raises(SettingsError, match=name):
                OPTIONS[name].read(given[name])


def test_bench_s_batches():
    assert _list("max_batch", "auto,2,2") == [2]
    for value in NO_NUMBERS:
        with pytest.raises(SettingsError, match="from 1 to 256"):
            _list("max_batch", f"1,{value}")

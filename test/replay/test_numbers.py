"""A number that makes no sense is refused by its flag's name, before anything starts."""

import pytest

from trt_infer_ros.tools.cli.main import main

ABSURD = "nan", "inf", "-1", "1e308", "9" * 5000
PACE = "hz", "rate", "duration", "timeout", "loops", "pid"
LIMITS = "max-p99-ms", "max-slip-ms", "max-loss", "max-changed", "max-regression"


@pytest.mark.parametrize("flag", [*PACE, *LIMITS])
def test_a_replay_s_own_flags(capsys, flag):
    too_small = ("0", "1e-10", "5e-324") if flag in PACE else ()
    for number in (*ABSURD, *too_small):
        with pytest.raises(SystemExit, match="2"):
            main(["replay", "bag", f"--{flag}={number}"])
        error = capsys.readouterr().err
        assert f"--{flag}: cannot be" in error and "number from" in error and len(error) < 300


@pytest.mark.parametrize(
    "name", ["score_threshold", "input_size", "mean", "dla_sram_kib", "device"]
)
def test_the_settings_of_replay_and_accept(refusal, small_bag, capsys, name):
    for number in ("nan", "inf", "1e308", "9" * 5000):
        flag = f"--{name.replace('_', '-')}={number}"
        assert f"{name} cannot be" in refusal(small_bag, flag)
        assert main(["accept", flag]) == 2
        assert f"{name} cannot be" in capsys.readouterr().err


def test_an_endless_baseline_is_refused(refusal, small_bag, monkeypatch):
    monkeypatch.setattr("trt_infer_ros.replay.report.MAX_BYTES", 1 << 20)
    assert "it is over 1 MiB" in refusal(small_bag, "--baseline=/dev/zero")

from trt_infer_ros.telemetry.machine.snapshot import read_machine
from trt_infer_ros.tools.bench.sweep import Measurement
from trt_infer_ros.tools.bench.verdict import advice, verdicts


def rows(device, precision, ms_by_batch):
    unread = {"enqueue_ms": None, "sync_wait_ms": None, "watts": None}
    return [
        Measurement(
            device=device,
            precision=precision,
            batch=batch,
            batches_per_s=1e3 / ms,
            ms_per_batch=ms,
            device_ms=ms,
            **unread,
        )
        for batch, ms in ms_by_batch.items()
    ]


def test_a_full_device_keeps_batch_one():
    assert verdicts(rows("gpu:0", "fp16", {1: 14.3, 2: 27.0})) == [
        "gpu:0 fp16: batch 2 gives 6% more images a second than batch 1 at 1.9 times the latency: "
        "keep batch 1."
    ]


def test_batching_is_allowed_as_far_as_it_pays():
    (verdict,) = verdicts(rows("gpu:0", "fp16", {1: 0.94, 2: 1.12, 4: 1.51, 8: 2.95}))
    assert "allow up to batch 4" in verdict


def test_an_fp16_dla_is_named_as_the_problem(tmp_path):
    table = rows("gpu:0", "fp16", {1: 1.2, 16: 8}) + rows("dla:0", "fp16", {1: 19, 16: 333})
    assert "dla:0 fp16 15.8 times as long" in verdicts(table)[-1]
    engines = [{"device": device, "precision": "fp16"} for device in ("gpu:0", "dla:0")]
    found = advice(table, engines, read_machine(tmp_path))
    assert [each.key for each in found] == ["dla_slow", "batching_no_gain"]

"""What a sweep's figures mean, in words."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from trt_infer_ros.telemetry.advice import Figures, advise
from trt_infer_ros.telemetry.findings import Finding
from trt_infer_ros.telemetry.machine.snapshot import Machine
from trt_infer_ros.tools.bench.sweep import Measurement

WORTHWHILE_GAIN = 0.10


def by_engine(rows: Sequence[Measurement]) -> dict[str, list[Measurement]]:
    """The rows of each device and precision, from the smallest batch up."""
    groups = groupby(rows, key=lambda row: f"{row.device} {row.precision}")
    return {name: sorted(group, key=lambda row: row.batch) for name, group in groups}


def batch_verdict(rows: Sequence[Measurement]) -> str:
    """Which batch size one engine should use. `rows` go from the smallest batch up."""
    first = rows[0]
    best = first
    for row in rows[1:]:
        if row.images_per_s >= (1 + WORTHWHILE_GAIN) * best.images_per_s:
            best = row
    if len(rows) == 1:
        return f"batch {first.batch} takes {first.ms_per_batch:.2f} ms; no other was timed"
    if best is first:
        fastest = max(rows[1:], key=lambda row: row.images_per_s)
        return f"{_comparison(fastest, first)}: keep batch {first.batch}"
    return (
        f"{_comparison(best, first)}: allow up to batch {best.batch} if frames wait for the "
        f"device; batch {first.batch} answers soonest"
    )


def verdicts(rows: Sequence[Measurement], at_once: Sequence[Measurement] = ()) -> list[str]:
    """What the figures mean, in words. `at_once` were measured while all devices ran."""
    engines = by_engine(rows)
    lines = [f"{name}: {batch_verdict(group)}." for name, group in engines.items()]
    for name, group in engines.items():
        if group[-1].host_memory_mib is not None:
            lines.append(f"{name}: {_memory_verdict(group[-1])}.")
    if len(engines) > 1:
        ranked = sorted(engines, key=lambda name: engines[name][0].ms_per_batch)
        quickest = engines[ranked[0]][0].ms_per_batch
        others = []
        for name in ranked[1:]:
            others.append(f"{name} {engines[name][0].ms_per_batch / quickest:.1f} times as long")
        lines.append(f"{ranked[0]} answers soonest, in {quickest:.2f} ms; {', '.join(others)}.")
    for row in at_once:
        for alone in engines.get(f"{row.device} {row.precision}", []):
            if alone.batch != row.batch:
                continue
            lines.append(
                f"{row.device} {row.precision} beside the others: {row.images_per_s:.0f} images a "
                f"second against {alone.images_per_s:.0f} alone, in {row.ms_per_batch:.2f} ms "
                f"against {alone.ms_per_batch:.2f}."
            )
    return lines


def _memory_verdict(row: Measurement) -> str:
    verdict = f"the model takes {row.host_memory_mib:.1f} MiB of the host's memory"
    if row.gpu_memory_mib:
        verdict += f" and {row.gpu_memory_mib:.1f} MiB of the GPU's"
    return verdict


def advice(
    rows: Sequence[Measurement], engines: Sequence[Mapping[str, Any]], machine: Machine
) -> list[Finding]:
    """The known problems that these figures show."""
    facts = {f"{each['device']} {each['precision']}": each for each in engines}
    findings = []
    for name, group in by_engine(rows).items():
        row = group[0]
        on_gpu = [r for r in rows if r.device.startswith("gpu") and r.batch == row.batch]
        stage_ms = {
            "inference": row.device_ms,
            "enqueue": row.enqueue_ms,
            "sync_wait": row.sync_wait_ms,
        }
        figures = Figures(
            device=row.device,
            precision=row.precision,
            stage_ms={stage: ms for stage, ms in stage_ms.items() if ms is not None},
            cost_curve={each.batch: 1e3 / each.batches_per_s for each in group},
            gpu_ms=min((each.device_ms for each in on_gpu), default=None),
            dla_subgraphs=facts[name].get("dla_subgraphs"),
            gpu_fallback_layers=tuple(facts[name].get("gpu_fallback_layers", ())),
            memory=facts[name].get("memory"),
            is_xavier="Xavier" in (machine.module or ""),
            power_mode=machine.power_mode,
            power_capped=machine.jetson.speed.power_capped if machine.jetson else None,
            clocks_locked=machine.clocks_locked,
        )
        findings += advise(figures)
    return findings


def _comparison(row: Measurement, base: Measurement) -> str:
    gain = row.images_per_s / base.images_per_s - 1
    slower = row.ms_per_batch / base.ms_per_batch
    return (
        f"batch {row.batch} gives {abs(gain):.0%} {'more' if gain >= 0 else 'fewer'} images a "
        f"second than batch {base.batch} at {slower:.1f} times the latency"
    )

"""Explains why measured performance is poor. Good performance gives no advice."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from trt_infer_ros.telemetry.findings import Finding, Level
from trt_infer_ros.text import some

NOTABLE_TRANSPORT_MS = 2.0
USE_SHARE = (
    "If the driver is on this machine, start it with `trt-infer share -- COMMAND`: its frames "
    "then bypass DDS."
)
_OR_SMALLER = "Otherwise publish smaller or fewer frames: the model sees only its own input size."

# A well-used DLA takes about twice the GPU's time: 3.8 against 1.8 ms for NVIDIA's INT8 YOLOv5s.
_SLOW_DLA = 2.5
_VERY_SLOW_DLA = 5.0
# A block that the DLA cannot run, such as attention, must split a model. A few layers need not.
_FEW_LAYERS = 3
_WORTHWHILE_BATCH_GAIN = 0.10
# Pinned copies reach about 80% of a link's rate.
_POOR_LINK_SHARE = 0.5
_HEAVY_TAKE_SHARE = 0.5

_Advice = tuple[str, str]  # what is wrong, and the fix


@dataclass(frozen=True, kw_only=True)
class Figures:
    """Measurements and settings of one device, for `advise`. Every field is optional."""

    device: str | None = None
    """Such as "cpu", "gpu:0" or "dla:1"."""
    precision: str | None = None
    stage_ms: Mapping[str, float] = field(default_factory=dict)
    """Medians by stage name, with "enqueue", "sync_wait", "transport" and "take" beside them."""
    cost_curve: Mapping[int, float] = field(default_factory=dict)
    """Milliseconds a batch, by batch size."""
    batch_size: int | None = None
    """The size in use. Without it the whole cost curve is judged."""
    gpu_ms: float | None = None
    """The GPU's inference time for the same model and batch, to compare a DLA with."""

    dla_subgraphs: int | None = None
    gpu_fallback_layers: tuple[str, ...] = ()
    is_xavier: bool = False
    power_mode: str | None = None
    power_capped: bool | None = None
    """Whether the module has a faster mode. Without it, any mode but MAXN counts as capped."""
    clocks_locked: bool | None = None

    memory: str | None = None
    copy_gbps: float | None = None
    """Gigabytes a second, for copies of a megabyte or more: smaller ones never fill a link."""
    link_gbps: float | None = None
    """What the link should give at its maximum."""

    take_share: float | None = None
    """The fraction of wall time that the busiest camera's thread spends fetching messages."""
    shared_frames: bool = False
    """Whether the frames come through shared memory, and not over DDS."""

    @property
    def on_dla(self) -> bool:
        return (self.device or "").startswith("dla")

    @property
    def inference_ms(self) -> float | None:
        """As measured, or else the time to enqueue the work and to wait for it."""
        measured = self.stage_ms.get("inference") or self.cost_curve.get(self.batch_size or 1)
        if measured:
            return measured
        waited = self.stage_ms.get("sync_wait")
        if not waited:
            return None
        return waited + self.stage_ms.get("enqueue", 0.0)

    @property
    def times_gpu(self) -> float | None:
        """How many times as long as the GPU this device takes."""
        if not self.inference_ms or not self.gpu_ms:
            return None
        return self.inference_ms / self.gpu_ms


def advise(figures: Figures) -> list[Finding]:
    """A warning, with its fix, for each known cause of slowness that the figures show."""
    rules = {
        "dla_slow": _dla_slow,
        "dla_hidden_wait": _dla_hidden_wait,
        "dla_split": _dla_split,
        "batching_no_gain": _batching_no_gain,
        "slow_copies": _slow_copies,
        "copy_not_synchronised": _copy_not_synchronised,
        "slow_take": _slow_take,
        "transport_dominates": _transport_dominates,
    }
    findings = []
    for key, rule in rules.items():
        if advice := rule(figures):
            message, fix = advice
            findings.append(Finding(key, Level.WARN, message, fix))
    return findings


def _dla_slow(figures: Figures) -> _Advice | None:
    ratio = figures.times_gpu
    fp16_on_orin = figures.precision == "fp16" and not figures.is_xavier
    if ratio is None:
        slow = fp16_on_orin
    elif fp16_on_orin:
        slow = ratio >= _SLOW_DLA
    else:
        slow = ratio >= _VERY_SLOW_DLA
    if not figures.on_dla or not slow:
        return None
    capped = figures.power_capped
    if capped is None and figures.power_mode:
        capped = "MAXN" not in figures.power_mode.upper()
    causes = {}
    if fp16_on_orin:
        causes["it runs FP16, and Orin's DLA is built for INT8"] = (
            "Calibrate for INT8: precision:=int8 calibration:=BAG_OR_FOLDER."
        )
    if capped:
        causes[f"the power mode is {figures.power_mode or 'capped'}"] = (
            "Raise the power mode: `trt-infer doctor` gives this module's nvpmodel command."
        )
    if figures.clocks_locked is False:
        causes["the clocks are not locked"] = "Run `sudo jetson_clocks`."
    if ratio:
        symptom = (
            f"The DLA takes {figures.inference_ms:.1f} ms, {ratio:.0f} times the GPU's "
            f"{figures.gpu_ms:.1f} ms"
        )
    elif figures.inference_ms:
        symptom = f"The DLA takes {figures.inference_ms:.1f} ms, more than it needs to"
    else:
        symptom = "The DLA is slower than it needs to be"
    fallback = "Find the slow layers with `trt-infer bench --layers`, or use device:=gpu."
    return _explained(symptom, causes, fallback)


def _dla_hidden_wait(figures: Figures) -> _Advice | None:
    enqueue = figures.stage_ms.get("enqueue")
    waited = figures.stage_ms.get("sync_wait")
    if not figures.on_dla or not enqueue or not waited or waited < 3 * enqueue:
        return None
    # All asynchronous work ends in a wait. Report it only when the DLA is slow or split.
    if (figures.times_gpu or 0) < _SLOW_DLA and not _dla_split(figures):
        return None
    against = ""
    if figures.gpu_ms:
        against = f", against {figures.gpu_ms:.1f} ms on the GPU"
    return (
        f"The DLA looks fast but is not: handing it the work takes {enqueue:.1f} ms, which is all "
        f"that a profile shows, and {waited:.1f} ms more hide in the synchronise call. "
        f"It really takes {figures.inference_ms:.1f} ms{against}.",
        "For the lowest latency use device:=gpu. Use the DLA to free the GPU, or beside it for "
        "more cameras: device:=gpu,dla:0.",
    )


def _dla_split(figures: Figures) -> _Advice | None:
    subgraphs = figures.dla_subgraphs or 0
    layers = figures.gpu_fallback_layers
    if not figures.on_dla or subgraphs < 2:
        return None
    few_layers = 0 < len(layers) <= _FEW_LAYERS
    if subgraphs == 2 and not few_layers and (figures.times_gpu or 0) < _SLOW_DLA:
        return None
    named = some(layers, _FEW_LAYERS) or "some layers"
    return (
        f"The model is split into {subgraphs} DLA subgraphs, because {named} fell back to the GPU. "
        "Each hand-over converts the data and waits for the other device.",
        "`trt-infer inspect MODEL --device dla:0` names the rule that each layer breaks.",
    )


def _batching_no_gain(figures: Figures) -> _Advice | None:
    curve = figures.cost_curve
    rate = {}  # images a second, by batch size
    for size, ms in curve.items():
        is_too_large = figures.batch_size and size > figures.batch_size
        if size > 0 and ms > 0 and not is_too_large:
            rate[size] = 1000 * size / ms
    sizes = sorted(rate)
    if len(sizes) < 2:
        return None
    small = sizes[0]
    large = sizes[-1]
    if not figures.batch_size:
        large = max(sizes[1:], key=rate.__getitem__)
    gain = rate[large] / rate[small] - 1
    if gain >= _WORTHWHILE_BATCH_GAIN:
        return None
    direction = "more" if gain >= 0 else "fewer"
    return (
        f"Batch {large} gives {abs(gain):.0%} {direction} images a second "
        f"than batch {small} ({rate[large]:.0f} against {rate[small]:.0f}) at "
        f"{curve[large] / curve[small]:.1f} times the time a batch ({curve[large]:.1f} against "
        f"{curve[small]:.1f} ms): the device is already full. A tool that counts batches shows "
        f"{1000 / curve[small]:.0f} falling to {1000 / curve[large]:.0f} a second.",
        f"Keep batch {small}: max_batch:={small}.",
    )


def _slow_copies(figures: Figures) -> _Advice | None:
    if figures.device == "cpu":
        return None
    causes = {}
    if figures.memory == "pageable":
        causes["the memory is pageable, so the driver copies each frame twice"] = (
            "Use memory:=auto."
        )
    rate = figures.copy_gbps
    link = figures.link_gbps
    if rate and link and rate < _POOR_LINK_SHARE * link:
        causes[f"they get {rate:.1f} of the link's {link:.0f} GB/s"] = (
            "Check the link with `trt-infer doctor` while `trt-infer bench transfer` runs."
        )
    if not causes:
        return None
    return _explained("Copies to the GPU are slow", causes)


def _copy_not_synchronised(figures: Figures) -> _Advice | None:
    rate = figures.copy_gbps
    link = figures.link_gbps
    if not rate or not link or rate <= link or figures.memory == "mapped":
        return None
    return (
        f"{rate:.0f} GB/s is more than the link's {link:.0f}: unless the GPU has another path to "
        "memory, the clock stopped before the copy did.",
        "Time copies with CUDA events, as `trt-infer bench transfer` does.",
    )


def _slow_take(figures: Figures) -> _Advice | None:
    if figures.shared_frames or (figures.take_share or 0) < _HEAVY_TAKE_SHARE:
        return None
    return (
        f"A camera's thread spends {figures.take_share:.0%} of its time copying frames out of the "
        "middleware: the transport is the limit, not the model.",
        f"{USE_SHARE} {_OR_SMALLER}",
    )


def _transport_dominates(figures: Figures) -> _Advice | None:
    ms = figures.stage_ms
    delivery = ms.get("transport", 0.0) + ms.get("take", 0.0)
    total = ms.get("total")
    if figures.shared_frames or total is None or delivery <= max(NOTABLE_TRANSPORT_MS, total):
        return None
    return (
        f"A frame takes {delivery:.1f} ms to reach the node over DDS, and {total:.1f} ms in it: "
        "a faster model would gain little.",
        f"{USE_SHARE} {_OR_SMALLER}",
    )


def _explained(symptom: str, causes: dict[str, str], fallback: str = "") -> _Advice:
    """`causes` maps each cause to its fix."""
    if not causes:
        return f"{symptom}.", fallback
    message = f"{symptom}: {'; '.join(causes)}."
    return message, " ".join(causes.values())

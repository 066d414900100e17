"""How long bytes take to reach the GPU. Every figure includes the wait for the work to finish."""

import statistics
import struct
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from time import perf_counter
from typing import Any

from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.memory import DeviceBuffer
from trt_infer_ros.backends.cuda.parameters import pointer
from trt_infer_ros.backends.cuda.program import Program
from trt_infer_ros.backends.cuda.staging import Staging
from trt_infer_ros.backends.cuda.stream import Stream

MEMORIES = ("pageable", "pinned", "mapped")
KB = 1 << 10
MB = 1 << 20
SIZES = {
    "1 KB": KB,
    "4 KB": 4 * KB,
    "16 KB": 16 * KB,
    "64 KB": 64 * KB,
    "256 KB": 256 * KB,
    "1 MB": MB,
    "4 MB": 4 * MB,
    "16 MB": 16 * MB,
    "64 MB": 64 * MB,
}
FRAME_SAMPLES = 1920 * 1080 * 3
FRAMES = {
    "1080p uint8": FRAME_SAMPLES,
    "1080p float32": 4 * FRAME_SAMPLES,
    "1080p float64": 8 * FRAME_SAMPLES,
}
WARM_UP_RUNS = 3
RUNS = 30
WORD_BYTES = 16
MOST_THREADS = 1 << 17


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """The time that one size takes to reach the GPU from one kind of memory."""

    what: str
    size: int
    memory: str
    ms: float
    call_ms: float  # until the call returns: what a timer without a synchronise would show

    @property
    def gbps(self) -> float:
        return self.size / self.ms / 1e6

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"gbps": self.gbps}


def time_transfers(gpu: Gpu) -> list[Transfer]:
    """Pageable and pinned memory are copied to the device; mapped is read in place by a kernel."""
    stream = Stream(gpu)
    program = Program(gpu)
    checksum = DeviceBuffer(gpu, 4)
    transfers = []
    for memory in MEMORIES:
        staging = Staging(gpu, memory, max(SIZES.values()))
        staging.array[:] = 1  # untouched pages would all be one cached page of zeros
        for what, size in (SIZES | FRAMES).items():
            work: Callable[[], object] = partial(staging.upload, stream, size)
            if memory == "mapped":
                words = size // WORD_BYTES
                arguments = (
                    pointer(staging.address),
                    struct.pack("<q", words),
                    pointer(checksum.address),
                )
                reader = program.kernel("read_all", (256, 1), arguments)
                work = partial(reader.launch, stream, (min(words, MOST_THREADS), 1), 1)
            call_ms, ms = _time(work, stream)
            transfers.append(Transfer(what=what, size=size, memory=memory, ms=ms, call_ms=call_ms))
        staging.free()
    return transfers


def _time(work: Callable[[], object], stream: Stream) -> tuple[float, float]:
    """The median milliseconds until the call returns, and until the work is done."""
    calls = []
    totals = []
    for _ in range(WARM_UP_RUNS + RUNS):
        start = perf_counter()
        work()
        calls.append(perf_counter() - start)
        stream.wait()
        totals.append(perf_counter() - start)
    call_s = statistics.median(calls[WARM_UP_RUNS:])
    total_s = statistics.median(totals[WARM_UP_RUNS:])
    return call_s * 1e3, total_s * 1e3


def transfer_verdicts(transfers: list[Transfer], link_gbps: float | None) -> list[str]:
    """What the times mean, in words."""
    find = {(each.what, each.memory): each for each in transfers}
    pinned = find["1080p uint8", "pinned"]
    mapped = find["1080p uint8", "mapped"]
    pageable = find["1080p uint8", "pageable"]
    worst = find["1080p float64", "pageable"]
    best = max((each for each in transfers if each.memory == "pinned"), key=lambda t: t.gbps)
    link = "no PCIe link was found to compare with"
    if link_gbps:
        link = f"{best.gbps / link_gbps:.0%} of the link's {link_gbps:.0f} GB/s"
    return [
        f"A 1080p uint8 frame takes {pinned.ms:.2f} ms from pinned memory, {mapped.ms:.2f} ms read "
        f"in place from mapped memory, and {pageable.ms:.2f} ms from pageable memory.",
        f"As float64 from pageable memory it takes {worst.ms:.2f} ms, {worst.ms / pinned.ms:.0f} "
        "times as long as uint8 from pinned: send 8-bit frames, and let the GPU convert them.",
        f"A timer that did not synchronise would show {pinned.call_ms:.3f} ms for the pinned copy.",
        f"Pinned copies reach {best.gbps:.1f} GB/s: {link}.",
    ]

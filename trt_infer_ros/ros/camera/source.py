"""What every kind of source takes and gives."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.coding import UNSTATED, Coding
from trt_infer_ros.transport.shared.publisher import FramePublisher
from trt_infer_ros.transport.shared.ring import Slot

POLL_S = 0.1  # how long a source waits for a frame before it yields None
WAKE_S = 0.02  # between two looks for a reader, while nothing is decoded


class CameraError(SetupError):
    """The source gives no frames. Once it has given one, it is opened again instead."""


class CameraSetupError(CameraError):
    """The camera is there and cannot do what is asked, so waiting for it would not help."""


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """What the user asks of a source. None leaves the choice to the source."""

    size: tuple[int, int] | None = None
    rate: float | None = None
    encoding: str | None = None
    loop: bool = False
    timeout_s: float = 10.0  # without a frame, after which the source counts as lost


@dataclass(frozen=True)
class Capture:
    """One frame in a reserved slot. Whoever takes it from its source sends or cancels the slot."""

    slot: Slot
    encoding: str
    width: int
    height: int
    step: int  # 0 for JPEG
    size: int  # the bytes of the slot that the frame fills
    captured_ns: int | None = None  # on the monotonic clock; None for a recording
    duration_s: float = 0.0  # in a recording, the time since the frame before
    name: str = ""  # of a picture's file
    coding: Coding = UNSTATED


# Opens the camera, and closes it when the generator is closed. It ends where a recording ends.
Captures = Generator[Capture | None, None, None]
Source = Callable[[FramePublisher], Captures]

"""What is to be made of one recording, and the files and settings that follow from that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trt_infer_ros.backends import resolve_devices
from trt_infer_ros.settings import OPTIONS, Settings
from trt_infer_ros.settings.option import spelling
from trt_infer_ros.settings.options import read_models
from trt_infer_ros.tools.process.configuration import own_topics
from trt_infer_ros.tools.process.outputs import FORMATS
from trt_infer_ros.tools.process.outputs.bag import BagOutput
from trt_infer_ros.tools.process.outputs.base import Extras, Output
from trt_infer_ros.tools.process.recordings import Recording, open_recording

GPU_BATCH = 8


@dataclass(frozen=True)
class Request:
    """One recording, and what to make of it. It can be sent to another machine."""

    source: Path
    output: Path
    options: dict[str, str]  # the settings, as they were typed
    extras: Extras = field(default_factory=Extras)
    hz: float | None = None

    @property
    def models(self) -> tuple[str, ...]:
        """Their names. Empty for one model without a name."""
        return read_models(self.options.get("models"))

    @property
    def format(self) -> type[Output]:
        return FORMATS.get(self.output.suffix.lower(), BagOutput)

    @property
    def outputs(self) -> list[Path]:
        """All that is written."""
        if not self.models:
            return [self.output]
        return list(dict.fromkeys(map(self.output_of, self.models)))

    def output_of(self, model: str) -> Path:
        """Where a format holds only one model, out.json becomes out.people.json and so on."""
        if len(self.models) > 1 and self.format.holds_one_model:
            return self.output.with_suffix(f".{model}{self.output.suffix}")
        return self.output

    def open_source(self) -> Recording:
        wanted: Sequence[str] = ()
        if "image_topics" in self.options:
            wanted = Settings.parse({"image_topics": self.options["image_topics"]}).image_topics
        bit_depths = OPTIONS["bit_depth"].read(self.options.get("bit_depth"))
        bit_depth = Settings(bit_depth=bit_depths[:1]).for_camera("bit_depth", 0)
        return open_recording(self.source, wanted, self.hz, bit_depth)

    def settings_for(self, recording: Recording) -> Settings:
        """With the recording's names for the cameras, and the devices of this machine."""
        topics = {"image_topics": recording.topics}
        for model in self.models:
            own = own_topics(self.options, model)
            if own and recording.bag:
                recorded = recording.bag.image_topics(own)
                topics[f"{model}.image_topics"] = [each.name for each in recorded]
            elif own:
                topics[f"{model}.image_topics"] = recording.topics
        return _with_devices(Settings.parse({**self.options, **topics}))


def _with_devices(settings: Settings) -> Settings:
    """Chooses each model's devices, and a batch that keeps a GPU busy."""
    changes = {}
    for model in settings.each_model():
        prefix = f"{model.name}." if model.name else ""
        devices = tuple(resolve_devices(model))
        changes[f"{prefix}device"] = spelling(devices)
        if not model.max_batch and any(device.kind == "gpu" for device in devices):
            changes[f"{prefix}max_batch"] = str(GPU_BATCH)
    return settings.updated(changes)

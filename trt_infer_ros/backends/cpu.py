"""The CPU backend: ONNX Runtime between the NumPy reference stages."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any

import numpy as np
import onnx

from trt_infer_ros.backends.runner import Batch, FinishedBatch, Runner
from trt_infer_ros.building.precision.tap import round_as_written
from trt_infer_ros.building.simulated_dla import simulated_graph
from trt_infer_ros.errors import InferenceError, ModelError
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.model import Model, image_input
from trt_infer_ros.models.onnx_file import load_onnx, resolved_signature
from trt_infer_ros.models.onnx_runtime import load_runtime, open_session, session_options
from trt_infer_ros.models.proof import needs_values, prove_model
from trt_infer_ros.models.signature import SIMULATED
from trt_infer_ros.models.source import is_plan, locate_model
from trt_infer_ros.models.tasks.selection import Selection
from trt_infer_ros.settings import Device, RuntimeSettings


def load_cpu_runtime() -> ModuleType:
    """Imports ONNX Runtime, or says why the CPU cannot run a model here."""
    return load_runtime("Running on the CPU")


class CpuRunner(Runner):
    """Runs batches in ONNX Runtime, one at a time."""

    def __init__(self, settings: RuntimeSettings) -> None:
        super().__init__()
        self._ort = ort = load_cpu_runtime()
        path = locate_model(settings)
        if is_plan(path):
            raise ModelError(
                f"{path} is a TensorRT plan, which cannot run on the CPU.\n"
                "Give the ONNX file that it was built from, or use a GPU."
            )
        self._signature = signature = resolved_signature(load_onnx(path), settings)
        if not needs_values(signature, settings):
            Model.describe(signature, settings)  # a bad setting fails before the session's wait
        self._path = path
        self._simulated: onnx.ModelProto | None = None
        if settings.precision == "int8" or signature.literal(SIMULATED):
            self._simulated = simulated_graph(path, settings)
        self._session = self._open()
        self._names = [output.name for output in self._session.get_outputs()]
        self._fixed_batch = image_input(signature).planar_shape[0]
        self.model = prove_model(signature, settings, self._run_once)
        limit = settings.batch_for(Device("cpu"))
        self.max_batch = min(self._fixed_batch or limit, limit)
        shape = (self._fixed_batch or self.max_batch, *self.model.preprocessing.shape)
        self._input = np.zeros(shape, np.float32)
        precision = "fp16" if self.model.input.dtype == "float16" else "fp32"
        if self._simulated:
            precision = "int8"
        self.facts = {
            "device": "cpu",
            "backend": f"ONNX Runtime {ort.__version__}",
            "precision": precision,
            "shared_frames": "cpu",
        }
        if self._simulated:
            self.facts["simulated"] = "dla"
            self.warn("this is a simulation of a DLA's INT8. Its times say nothing about a DLA.")
        if settings.precision not in ("auto", precision):
            self.warn(f"the CPU runs this model as it is, {precision}, not {settings.precision}.")

    def _open(self, *, profile_to: str | None = None) -> Any:
        options = session_options(self._ort)
        # A robot has other work for the cores between frames.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if profile_to:
            options.enable_profiling = True
            options.profile_file_prefix = profile_to
        if self._simulated:
            round_as_written(options)
        else:
            with suppress(Exception):  # from its path, a model takes half the memory
                providers = ["CPUExecutionProvider"]
                return self._ort.InferenceSession(str(self._path), options, providers)
        try:
            return open_session(self._ort, self._simulated or load_onnx(self._path), options)
        except Exception as error:  # its exceptions share no base class
            fix = "Export the model again, with standard operators and an opset that it supports."
            if "_TRT" in str(error):
                fix = "It holds a TensorRT plugin: use device:=gpu, or export it without NMS."
            raise ModelError(f"ONNX Runtime cannot load {self._path}: {error}\n{fix}") from error

    def _run(self, model: Model, feed: dict[str, np.ndarray], frames: int) -> dict[str, np.ndarray]:
        try:
            outputs = dict(zip(self._names, self._session.run(None, feed), strict=True))
        except Exception as error:
            shape = list(feed[model.input.name].shape)
            raise InferenceError(f"ONNX Runtime cannot run {shape}: {error}") from error
        if model.batched and any(values.shape[:1] != (frames,) for values in outputs.values()):
            raise InferenceError(f"the outputs do not have the input's batch size, {frames}")
        return outputs

    def _run_once(self, model: Model, values: np.ndarray) -> dict[str, np.ndarray]:
        batch = np.stack([values] * (self._fixed_batch or 1))
        try:
            outputs = self._run(model, model.feed(batch, self._signature), len(batch))
        except InferenceError as error:
            raise ModelError(
                f"the model fails on a photo: {error}\nCheck input_size, or export it again."
            ) from error
        return model.frame_outputs(outputs, 0)

    def submit(self, regions: Sequence[Region], selection: Selection) -> Batch:
        preprocessing = self.model.preprocessing
        start = perf_counter()
        frames = [region.picture() for region in regions]
        batch = self._input[: self._fixed_batch or len(frames)]
        for frame, planes in zip(frames, batch, strict=False):
            preprocessing.apply(frame, planes)
        feed = self.model.feed(batch, self._signature)
        prepared = perf_counter()
        outputs = self._run(self.model, feed, len(batch))
        inferred = perf_counter()
        results = []
        for index, frame in enumerate(frames):
            own = self.model.frame_outputs(outputs, index)
            results.append(self.model.postprocess(own, preprocessing.geometry(frame), selection))
        stage_ms = {
            "preprocess": (prepared - start) * 1e3,
            "inference": (inferred - prepared) * 1e3,
            "postprocess": (perf_counter() - inferred) * 1e3,
        }
        busy_ms = sum(stage_ms.values())
        return FinishedBatch(results, stage_ms, busy_ms, device_ms=busy_ms)

    def layer_ms(self, frames: int, runs: int) -> dict[str, float]:
        feed = self.model.feed(self._input[: self._fixed_batch or frames], self._signature)
        with tempfile.TemporaryDirectory() as folder:
            session = self._open(profile_to=f"{folder}/profile")
            for _ in range(1 + runs):
                session.run(None, feed)
            events = json.loads(Path(session.end_profiling()).read_text())
        times = defaultdict(list)
        for event in events:
            if event["name"].endswith("_kernel_time"):
                times[event["name"].removesuffix("_kernel_time")].append(event["dur"] / 1e3)
        return {name: sum(ms[1:]) / runs for name, ms in times.items()}  # the first run warms up

    def close(self) -> None:
        self._session = None

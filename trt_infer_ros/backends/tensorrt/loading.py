"""Loads an engine, binds its buffers and checks its results.

How a DLA takes its tensors and its memory is assumed from NVIDIA's documents. Each assumption is
tried here, and one that fails gives way to a slower way that assumes less. An engine whose
results are wrong is never returned.
"""

import logging
import traceback
from dataclasses import replace
from functools import partial

from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.stream import Stream
from trt_infer_ros.backends.substitute import WrongEngineError
from trt_infer_ros.backends.tensorrt.cache import PlanSource, describe_hardware, plan_sources
from trt_infer_ros.backends.tensorrt.engine import Engine
from trt_infer_ros.backends.tensorrt.zero_copy import try_zero_copy
from trt_infer_ros.building.tensorrt import spot_check
from trt_infer_ros.building.tensorrt.api import Api
from trt_infer_ros.building.tensorrt.layers import placement_of, read_layers
from trt_infer_ros.building.tensorrt.plan import Plan
from trt_infer_ros.building.tensorrt.shortfall import shortfalls
from trt_infer_ros.errors import DeviceError, InferenceError, ModelError, TrtInferError
from trt_infer_ros.models.normalisation_trial import UnknownNormalisationError
from trt_infer_ros.models.photos import photo_inputs
from trt_infer_ros.models.proof import prove_model
from trt_infer_ros.settings import Device, RuntimeSettings

log = logging.getLogger(__name__)


class LoadedEngine:
    """An engine with its buffers bound, and what was learnt while loading it."""

    def __init__(self, engine: Engine, stream: Stream, settings: RuntimeSettings) -> None:
        self.engine = engine
        self.plan = engine.plan
        self.layers = read_layers(engine.api, engine.handle)
        self.placement = placement_of(self.plan, self.layers, engine.device)  # None on a GPU
        self.zero_copy = False  # whether the engine's own input and outputs are in mapped memory
        self.deviation: float | None = None  # from the CPU, where that was checked
        self.has_lost_int8 = False  # whether the model has scales, but they have failed
        self.is_under_floor = False  # whether they have failed by keeping too few results
        self.warnings: list[str] = []
        engine.bind(zero_copy=False)
        run = partial(engine.run_once, stream)
        if expected := self.plan.record.get("spot_check"):
            self.deviation = spot_check.deviation(expected, run)
            if self.deviation > spot_check.TOLERANCE:
                raise WrongEngineError(
                    f"the DLA's engine ({_kind(self.plan)}) does not give the results that its "
                    "model gives on the CPU."
                )
        settings = _as_built(self.plan, settings)
        self.model = prove_model(engine.signature, settings, lambda _, values: run(values))


def load_engine(
    api: Api, gpu: Gpu, stream: Stream, settings: RuntimeSettings, device: Device, *, mapped: bool
) -> LoadedEngine:
    """The first plan that works on `device`.

    If none does, raises WrongEngineError where one that was built here gave wrong results, and
    otherwise the first one's error.
    """
    errors: list[TrtInferError] = []
    wrong: WrongEngineError | None = None
    for source in plan_sources(api, gpu, settings, device):
        if source.gives_up_int8 and settings.precision != "auto" and not wrong:
            break  # a precision that was asked for and cannot be built is an error
        failure = None
        if errors:
            failure = str(errors[-1]).splitlines()[0]
            log.info("trying a simpler engine for %s, because %s", device, failure)
        engine = None
        model_settings = settings.updated(source.found_options)
        try:
            engine = Engine(api, gpu, source.get(failure), settings, device)
            loaded = LoadedEngine(engine, stream, model_settings)
        except (DeviceError, ModelError, InferenceError) as error:
            # A core holds only 16 subgraphs, and the next plan needs them.
            traceback.clear_frames(error.__traceback__)
            if engine:
                engine.close()
            if isinstance(error, UnknownNormalisationError):  # no other engine would tell it
                raise
            if isinstance(error, WrongEngineError):
                if source.is_given:
                    raise DeviceError(
                        f"{error}\nGive the ONNX file, for another to be built."
                    ) from error
                wrong = WrongEngineError(f"{error}\n{source.how_to_retry}")
            errors.append(error)
            continue
        if mapped and device.kind == "dla":
            loaded = _with_best_buffers(loaded, gpu, stream, model_settings)
        if source.normalised_by:
            loaded.model = replace(loaded.model, normalised_by=source.normalised_by)
        failure = failure or loaded.plan.record.get("fallback")
        loaded.has_lost_int8 = source.gives_up_int8 or bool(source.why_not_int8)
        loaded.is_under_floor = bool(source.why_not_int8)
        loaded.warnings = _warnings(loaded, gpu, source, failure)
        return loaded
    raise wrong or errors[0]


def _with_best_buffers(
    loaded: LoadedEngine, gpu: Gpu, stream: Stream, settings: RuntimeSettings
) -> LoadedEngine:
    """An engine that the trial of zero-copy buffers has spoilt is loaded and checked anew."""
    engine = loaded.engine
    try:
        loaded.zero_copy = try_zero_copy(engine, stream, photo_inputs(loaded.model.preprocessing))
        return loaded
    except InferenceError as error:
        cause = str(error)
    log.info("loading the engine for %s again, because %s", engine.device, cause)
    engine.close()
    try:
        engine = Engine(engine.api, gpu, loaded.plan, settings, engine.device)
        return LoadedEngine(engine, stream, settings)
    except TrtInferError as error:  # some CUDA errors last as long as the process
        raise DeviceError(
            f"{engine.device} stopped working when it was given zero-copy buffers: {cause}\n"
            "Set memory:=pinned."
        ) from error


def _as_built(plan: Plan, settings: RuntimeSettings) -> RuntimeSettings:
    """The settings, with the plan's head, and its preprocessing where the user gave none."""
    built_with = plan.record.get("preprocessing", {})
    unset = {}
    for name, value in built_with.items():
        if not getattr(settings, name):
            unset[name] = value
    head = plan.record.get("head") or settings.head
    return settings.updated(unset | {"head": head})


def _kind(plan: Plan) -> str:
    formats = "TensorRT's usual" if plan.record.get("plain") else "the DLA's own"
    kind = f"{plan.record['precision']}, in {formats} tensor formats"
    if plan.record.get("pools_on_gpu"):
        kind += ", with its pools on the GPU"
    return kind


def _warnings(loaded: LoadedEngine, gpu: Gpu, source: PlanSource, failure: str | None) -> list[str]:
    plan = loaded.plan
    warnings = []
    if source.why_not_int8:
        warnings.append(f"this engine is FP16, because {source.why_not_int8}")
    if failure:
        warnings.append(
            f"this is a simpler, slower engine ({_kind(plan)}), because {failure}\n"
            f"{source.how_to_retry}"
        )
    elif plan.record.get("plain"):
        warnings.append(
            "the DLA's own tensor formats are not used, which is slower: this model cannot be "
            "checked against the CPU."
        )
    warnings += shortfalls(plan, loaded.layers, loaded.placement)
    built_on = plan.record.get("hardware")
    here = describe_hardware(gpu)
    if built_on not in (None, here):
        warnings.append(
            f"this plan was built on {built_on}, and this is {here}: it may fail or hang.\n"
            "Give the ONNX file instead."
        )
    return warnings

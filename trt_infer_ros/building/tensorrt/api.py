"""TensorRT's module and logger, and every difference between its versions, found by feature."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from trt_infer_ros.building.tensorrt.message_log import ERRORS, MessageLog
from trt_infer_ros.errors import MissingDependencyError, how_to_install, require


@cache
def installed_api() -> "Api":
    """Imports TensorRT, once. If that fails, the error says how to install it."""
    note = "On a Jetson, sudo apt install python3-libnvinfer instead; or use device:=cpu."
    try:
        trt = require("tensorrt", package="tensorrt", purpose="running on a GPU", note=note)
    except MissingDependencyError as error:
        if "libnvdla" not in str(error):
            raise
        raise MissingDependencyError(
            f"TensorRT cannot load the DLA's libraries: {error.__cause__}.\n"
            "Install them with: sudo apt install nvidia-l4t-dla-compiler\n"
            "For a container, do that on the host, and start it with --runtime nvidia."
        ) from error
    if not hasattr(trt, "Runtime"):  # a folder of that name, or type stubs, import as well
        location = ", ".join(getattr(trt, "__path__", [])) or trt.__file__
        raise MissingDependencyError(
            f"'tensorrt' imports from {location}, "
            f"which is not TensorRT.\n{how_to_install('tensorrt', note)}"
        )
    return Api(trt)


class Api:
    """One release of TensorRT. The process has one, which any thread may use."""

    def __init__(self, trt: Any) -> None:
        self.trt = trt
        self.version: str = trt.__version__
        # From 11 on, precision is a property of the ONNX graph instead of a builder flag.
        self.strongly_typed = not hasattr(trt.BuilderFlag, "FP16")
        self._listeners: list[Callable[[str, str], None]] = [MessageLog()]
        self.logger = self._make_logger()
        self.last_error = ""
        trt.init_libnvinfer_plugins(self.logger, "")

    def _make_logger(self) -> Any:
        api = self
        base = self.trt.ILogger

        class Logger(base):  # type: ignore[misc, valid-type]
            def log(self, severity: Any, text: str) -> None:
                if severity.name in ERRORS:
                    api.last_error = text
                for listener in list(api._listeners):
                    listener(severity.name, text)

        return Logger()

    @contextmanager
    def listening(self, listener: Callable[[str, str], None]) -> Iterator[None]:
        """TensorRT keeps one logger for the process; this taps its (severity, text) messages."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def create_network(self, builder: Any) -> Any:
        """An empty network with an explicit batch, strongly typed where the release needs it."""
        name = "STRONGLY_TYPED" if self.strongly_typed else "EXPLICIT_BATCH"
        flag = getattr(self.trt.NetworkDefinitionCreationFlag, name, None)
        if flag is None:
            return builder.create_network(0)
        return builder.create_network(1 << int(flag))

    def create_parser(self, network: Any, *, for_dla: bool) -> Any:
        """An ONNX parser that fills `network`."""
        parser = self.trt.OnnxParser(network, self.logger)
        flags = getattr(self.trt, "OnnxParserFlag", None)
        adjust = getattr(flags, "ADJUST_FOR_DLA", None)
        if for_dla and adjust is not None:
            parser.set_flag(adjust)
        return parser

    def create_config(self, builder: Any, *, optimization_level: int | None) -> Any:
        """The builder's settings that all our engines share."""
        trt = self.trt
        config = builder.create_builder_config()
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        if optimization_level is not None:
            config.builder_optimization_level = optimization_level
        # These libraries add nothing to a detector but hundreds of megabytes of memory.
        sources = config.get_tactic_sources()
        for name in ("CUBLAS", "CUBLAS_LT", "CUDNN"):
            if hasattr(trt.TacticSource, name):
                sources &= ~(1 << int(getattr(trt.TacticSource, name)))
        config.set_tactic_sources(sources)
        # In 8.6, contexts share a shape profile only if the engine was built to allow it.
        if hasattr(trt.ICudaEngine, "num_bindings"):
            config.set_preview_feature(trt.PreviewFeature.PROFILE_SHARING_0806, True)
        return config

    def watch_progress(self, config: Any, on_step: Callable[[str], None]) -> Any:
        """Reports the builder's outermost phase, from 10 on. Keep the result until it is done."""
        if not hasattr(self.trt, "IProgressMonitor"):
            return None
        base = self.trt.IProgressMonitor
        totals: dict[str, int] = {}

        class Monitor(base):  # type: ignore[misc, valid-type]
            def phase_start(self, name: str, parent: str | None, steps: int) -> None:
                totals[name] = steps

            def step_complete(self, name: str, step: int) -> bool:
                if totals.get(name, 0) == max(totals.values(), default=0):
                    on_step(f"{name}, step {step + 1} of {totals.get(name)}")
                return True

            def phase_finish(self, name: str) -> None:
                totals.pop(name, None)

        monitor = Monitor()
        config.progress_monitor = monitor
        return monitor

    def create_profiler(self, times: dict[str, float]) -> Any:
        """Adds each layer's milliseconds to `times`."""
        base = self.trt.IProfiler

        class Profiler(base):  # type: ignore[misc, valid-type]
            def report_layer_time(self, layer: str, ms: float) -> None:
                times[layer] = times.get(layer, 0.0) + ms

        return Profiler()

    def activation_bytes(self, engine: Any) -> int:
        """The working memory that one context of the engine needs."""
        if hasattr(engine, "device_memory_size_v2"):
            return engine.device_memory_size_v2
        return engine.device_memory_size

    def create_context(self, engine: Any, address: int, size: int) -> Any:
        """A context that works in the caller's memory; None if the engine allows no more."""
        if hasattr(self.trt, "ExecutionContextAllocationStrategy"):
            strategy = self.trt.ExecutionContextAllocationStrategy.USER_MANAGED
            context = engine.create_execution_context(strategy)
        else:
            context = engine.create_execution_context_without_device_memory()
        if context is None or context.active_optimization_profile < 0:
            return None
        if hasattr(context, "set_device_memory"):
            context.set_device_memory(address, size)
        else:
            context.device_memory = address
        # Detailed layer names would otherwise be formatted at every enqueue.
        context.nvtx_verbosity = self.trt.ProfilingVerbosity.NONE
        return context

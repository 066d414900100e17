"""Builds a serialised engine from a recipe."""

from dataclasses import asdict, replace
from typing import Any

from trt_infer_ros.building.precision.qdq import has_qdq, strip_qdq
from trt_infer_ros.building.tensorrt.api import Api
from trt_infer_ros.building.tensorrt.build_log import BuildLog
from trt_infer_ros.building.tensorrt.dla import configure_dla, needs_gpu_error, pinned_to_gpu
from trt_infer_ros.building.tensorrt.placement import Placement
from trt_infer_ros.building.tensorrt.plan import FORMAT_VERSION, RECORD_KEY, Plan
from trt_infer_ros.building.tensorrt.precisions import set_precision
from trt_infer_ros.building.tensorrt.prepare import BuildGraph, prepare_graph
from trt_infer_ros.building.tensorrt.recipe import Recipe
from trt_infer_ros.building.tensorrt.shortfall import predicted_layers
from trt_infer_ros.building.tensorrt.spot_check import expected_values
from trt_infer_ros.errors import DeviceError, ModelError
from trt_infer_ros.models.graph_notes import graph_notes
from trt_infer_ros.models.onnx_graph.view import metadata_of
from trt_infer_ros.settings import Device


def build_plan(api: Api, recipe: Recipe, device: Device) -> Plan:
    """Whatever TensorRT builds is returned: a plan is judged when it is loaded from the cache."""
    options = recipe.options
    title = f"{recipe.name} for {device} in {options.precision}, batch {options.shape[0]}"
    if options.precision == "fp16" and has_qdq(recipe.proto):  # it has failed in INT8
        float_model, _ = strip_qdq(recipe.proto)
        recipe = replace(recipe, proto=float_model)
    with BuildLog(title) as build_log:
        graph = prepare_graph(recipe, strongly_typed=api.strongly_typed)
        expected = None
        if options.on_dla:
            expected = expected_values(graph.planned.model, recipe.preprocessing, options.shape[0])
            if expected is None:
                graph.options = replace(options, plain=True)
        with api.listening(build_log.on_message):
            data = _build(api, recipe, graph, device, build_log)
        placement = Placement.from_log(build_log.about_placement)
        if data is None:
            errors = " ".join(build_log.errors[:3])
            if not options.allow_gpu_fallback:
                raise needs_gpu_error(graph, placement, errors)
            raise DeviceError(
                f"TensorRT {api.version} cannot build {title}: {errors or 'it gives no reason'}\n"
                "If it finds no implementation, try another precision, optimization_level or "
                "export. If it lacks memory, free some or lower max_batch."
            )
    # TensorRT gives no reason for a layer that we ourselves kept on the GPU.
    placement = replace(placement, reasons=pinned_to_gpu(graph) | placement.reasons)
    record = _record(api, recipe, graph, placement, expected)
    metadata = metadata_of(recipe.proto) | graph_notes(recipe.proto.graph)
    return Plan(bytes(data), metadata | {RECORD_KEY: record})


def _record(
    api: Api,
    recipe: Recipe,
    graph: BuildGraph,
    placement: Placement,
    expected: dict[str, Any] | None,
) -> dict[str, Any]:
    """What is stored with the engine, for loading and checking it."""
    options = recipe.options
    io = [info.name for info in (*graph.proto.graph.input, *graph.proto.graph.output)]
    return {
        "format_version": FORMAT_VERSION,
        "tensorrt": api.version,
        "precision": options.precision,
        "head": graph.head,
        "preprocessing": recipe.found_options | recipe.stated_preprocessing,
        "outputs": [info.name for info in graph.proto.graph.output],
        "io_scales": {name: graph.scales[name] for name in io if name in graph.scales},
        "calibration": str(recipe.calibration.path) if recipe.calibration else None,
        "rewrites": graph.rewrites,
        "placement": asdict(placement) if options.on_dla else None,
        "plain": graph.options.plain,
        "pools_on_gpu": options.pools_on_gpu,
        "predicted": predicted_layers(graph),
        "spot_check": expected,
        "single_frame_profile": len(options.batch_ranges) > 1,
    }


def _build(api: Api, recipe: Recipe, graph: BuildGraph, device: Device, build_log: BuildLog) -> Any:
    options = graph.options
    builder = api.trt.Builder(api.logger)
    network = api.create_network(builder)
    parser = api.create_parser(network, for_dla=options.on_dla)
    if not parser.parse(graph.proto.SerializeToString()):
        errors = " ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise ModelError(
            f"TensorRT {api.version} cannot read {recipe.name}: {errors}\n"
            "Export the model again, with opset 17 and standard operators."
        )
    config = api.create_config(builder, optimization_level=options.optimization_level)
    image = network.get_input(0)
    if -1 in tuple(image.shape):  # the batch is dynamic
        for smallest, largest in options.batch_ranges:
            smallest_shape = (smallest, *options.shape[1:])
            largest_shape = (largest, *options.shape[1:])
            profile = builder.create_optimization_profile()
            profile.set_shape(image.name, smallest_shape, largest_shape, largest_shape)
            config.add_optimization_profile(profile)
    if not api.strongly_typed:
        set_precision(api.trt, config, network, graph)
    if options.on_dla:
        configure_dla(api, builder, config, network, graph, core=device.index)
    _monitor = api.watch_progress(config, build_log.on_step)
    return builder.build_serialized_network(network, config)

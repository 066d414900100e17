"""Real TensorRT on a GPU, told by nobody but the test that it has a DLA."""

from types import SimpleNamespace

from trt_infer_ros.backends.tensorrt import probe
from trt_infer_ros.building.tensorrt import api, build, dla, precisions


def pretend_the_gpu_is_a_dla(replace=setattr):
    """The graph, the scales and the tensor formats are the DLA's. The engine runs on the GPU."""

    def configure(real, _builder, _config, network, graph, **_):
        trt = real.trt
        # Three channels in CHW4 are DLA_HWC4, wherever a row is a multiple of 64 bytes.
        formats = SimpleNamespace(DLA_HWC4=trt.TensorFormat.CHW4, CHW16=trt.TensorFormat.CHW16)
        renamed = SimpleNamespace(TensorFormat=formats, int8=trt.int8, float16=trt.float16)
        if graph.scales and not real.strongly_typed:
            precisions.keep_silus_apart(trt, network, graph, {n.name for n in graph.planned.nodes})
        if not graph.options.plain:
            pretending = SimpleNamespace(trt=renamed, strongly_typed=real.strongly_typed)
            dla._set_io_formats(pretending, network, graph)
        real.logger.log(trt.ILogger.Severity.VERBOSE, "[DlaLayer] {ForeignNode[pretended]}")

    api.installed_api()
    replace(build, "configure_dla", configure)
    replace(probe, "_dla_cores", lambda _: 1)

from dataclasses import asdict

import pytest

from trt_infer_ros.building.tensorrt.placement import Placement

# The shapes of line that TensorRT 8 and 10 log.
LOG = """\
/model.23/Split: DLA only supports slicing 4 dimensional tensors.
Layer '/model.23/Split' (SLICE): Unsupported on DLA. Switching this layer's device type to GPU.
Layer '(Unnamed Layer* 7) [Shuffle]' (SHUFFLE): Unsupported on DLA. Switching this layer's device type to GPU.
Default DLA is enabled but layer /pool/GlobalAveragePool is not supported on DLA, falling back to GPU.
DLA supports only 8 subgraphs per DLA core. Switching to GPU for layer conv_6
---------- Layers Running on DLA ----------
[DlaLayer] {ForeignNode[/cnn/cnn.0/Conv.../cnn/cnn.11/Relu]}
[DlaLayer] {ForeignNode[/linear/Gemm]}
---------- Layers Running on GPU ----------
[GpuLayer] COPY: Reformatting CopyNode for Network Input input_0
[GpuLayer] CONSTANT: anchors
[GpuLayer] POOLING: /pool/GlobalAveragePool
[GpuLayer] MYELIN: {ForeignNode[/attention]}
"""  # noqa: E501


@pytest.mark.parametrize("prefix", ["", "[12/30/2022-14:03:16] [TRT] [W] "])
def test_subgraphs_layers_reformats_and_reasons_are_read(prefix):
    assert Placement.from_log(prefix + line for line in LOG.splitlines()) == Placement(
        dla_subgraphs=[
            "{ForeignNode[/cnn/cnn.0/Conv.../cnn/cnn.11/Relu]}",
            "{ForeignNode[/linear/Gemm]}",
        ],
        gpu_layers=["POOLING: /pool/GlobalAveragePool", "MYELIN: {ForeignNode[/attention]}"],
        reformats=["COPY: Reformatting CopyNode for Network Input input_0"],
        reasons={
            "/model.23/Split": "DLA only supports slicing 4 dimensional tensors",
            "(Unnamed Layer* 7) [Shuffle]": "Unsupported on DLA",
            "/pool/GlobalAveragePool": "not supported on DLA",
            "conv_6": "DLA supports only 8 subgraphs per DLA core",
        },
    )


def test_it_survives_being_stored_and_reads_as_text():
    placement = Placement(**asdict(Placement.from_log([LOG])))
    first, *rest = str(placement).splitlines()
    assert first == "DLA subgraphs: 2, layers on the GPU: 2, reformats: 1"
    assert "  on the GPU: conv_6: DLA supports only 8 subgraphs per DLA core" in rest

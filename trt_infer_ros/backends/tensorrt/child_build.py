"""Runs TensorRT's builder on a GPU, in a child process."""

import threading
from functools import partial

from trt_infer_ros import child
from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.building.tensorrt.api import installed_api
from trt_infer_ros.building.tensorrt.build import build_plan
from trt_infer_ros.building.tensorrt.plan import Plan
from trt_infer_ros.building.tensorrt.recipe import Recipe
from trt_infer_ros.settings import Device

# Builds time their kernels, so two at once would mislead each other.
_ONE_BUILD = threading.Lock()


def build_in_child(recipe: Recipe, device: Device) -> Plan:
    """The builder's memory is freed when the child ends, and its crash is an error here."""
    with _ONE_BUILD:
        return child.run_in_child(partial(_build_here, recipe, device), f"building {recipe.name}")


def _build_here(recipe: Recipe, device: Device) -> Plan:
    with Gpu(device.gpu_index):
        return build_plan(installed_api(), recipe, device)

"""The plan for a model and a device: the user's own, a cached one, or a new one."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.board import read_l4t
from trt_infer_ros.building.tensorrt.api import Api
from trt_infer_ros.building.tensorrt.failed_builds import earlier_failure, noting_failure
from trt_infer_ros.building.tensorrt.plan import Plan
from trt_infer_ros.errors import DeviceError, SetupError
from trt_infer_ros.models.source import is_plan, locate_model
from trt_infer_ros.settings import Device, RuntimeSettings
from trt_infer_ros.storage import cached

if TYPE_CHECKING:
    from trt_infer_ros.building.tensorrt.recipe import Recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlanSource:
    """One plan to try."""

    get: Callable[[str | None], Plan]  # is told why the one before it failed, if one did
    is_given: bool = False  # by the user, so that no other can be built
    gives_up_int8: bool = False
    why_not_int8: str | None = None  # where that was given up before any build
    how_to_retry: str = "To try a better one, give the ONNX file."
    found_options: dict[str, str] = field(default_factory=dict)  # which its record may lack
    normalised_by: str | None = None  # what has told those


def describe_hardware(gpu: Gpu) -> str:
    """What an engine is tuned for. An Orin's power mode changes its multiprocessors."""
    hardware = f"{gpu.name} sm_{gpu.architecture}, {gpu.multiprocessors} multiprocessors"
    if l4t := read_l4t():
        hardware += f", L4T {l4t}"
    return hardware


def plan_sources(api: Api, gpu: Gpu, settings: RuntimeSettings, device: Device) -> list[PlanSource]:
    """The plans to try, best first. Only a DLA has more than one."""
    path = locate_model(settings)
    if is_plan(path):
        return [PlanSource(lambda _: Plan.read(path), is_given=True)]
    # Imported late, so that a prebuilt plan starts without loading onnx.
    from trt_infer_ros.building.tensorrt.recipe import Recipe, check_before_building

    best = Recipe.of(path, settings, device)
    recipes = [best]
    for fallback in best.fallbacks():
        if not fallback.rejection(settings):
            recipes.append(fallback)
    folder = settings.cache / "engines"
    entries = [_entry(api, gpu, recipe, folder) for recipe in recipes]
    if not any(map(os.path.exists, entries)):
        check_before_building(path, settings)
    built = [index for index, entry in enumerate(entries) if os.path.exists(entry)]
    # A cached fallback shows that the builds before it failed, even where no note of them is left.
    # One in FP16 may be from before the model was calibrated, so INT8 is still tried, if its
    # failure can be noted.
    settles_for_fp16 = settings.precision == "auto" and not os.access(folder, os.W_OK)

    def is_superseded(index: int) -> bool:
        if index in built:
            return False
        later_precisions = {recipes[later].options.precision for later in built if later > index}
        if settles_for_fp16:
            return bool(later_precisions)
        return recipes[index].options.precision in later_precisions

    sources = []
    for index, recipe in enumerate(recipes):
        if is_superseded(index):
            continue
        source = PlanSource(
            partial(_read_or_build, api, gpu, recipe, device, entries[index]),
            gives_up_int8=recipe.options.precision != best.options.precision,
            why_not_int8=recipe.why_not_int8,
            how_to_retry=_how_to_retry(recipe, folder),
            found_options=recipe.found_options,
            normalised_by=recipe.normalised_by,
        )
        sources.append(source)
    return sources


def _how_to_retry(recipe: "Recipe", folder: Path) -> str:
    return f"To build for the DLA afresh, delete {folder / recipe.file_prefix}-dla-*"


def _entry(api: Api, gpu: Gpu, recipe: "Recipe", folder: Path) -> Path:
    """Where the engine is cached. Release 0.1.0 named it by the GPU's model alone."""
    gpu_model = f"{gpu.name} sm_{gpu.architecture}"
    entry = folder / recipe.file_name(tensorrt=api.version, hardware=describe_hardware(gpu))
    older = folder / recipe.file_name(tensorrt=api.version, hardware=gpu_model)
    if os.path.exists(entry) or not os.path.exists(older):
        return entry
    if gpu.integrated:  # on a discrete GPU, the model fixes the rest
        if os.access(folder, os.W_OK):
            return entry
        log.warning(
            "%s may be from another power mode or L4T release, and the cache is read-only.\n"
            "Build it again with 'trt-infer build'.",
            older,
        )
    return older


def _read_or_build(
    api: Api, gpu: Gpu, recipe: "Recipe", device: Device, entry: Path, failure: str | None
) -> Plan:
    from trt_infer_ros.backends.tensorrt.child_build import build_in_child

    @cache
    def build() -> Plan:
        unstated = recipe.without_normalisation()
        earlier = _entry(api, gpu, unstated, entry.parent)
        if recipe.needs_normalisation and earlier != entry and os.path.exists(earlier):
            # It was built before mean and std were set, which change only its record.
            plan = _read_or_build(api, gpu, unstated, device, earlier, failure)
            plan.record["preprocessing"] = recipe.stated_preprocessing
            return plan
        if not recipe.options.on_dla:
            plan = build_in_child(recipe, device)
        elif error := earlier_failure(entry):
            retry = _how_to_retry(recipe, entry.parent)
            raise DeviceError(f"{error}\nThat build failed before, and is not repeated. {retry}")
        else:
            with noting_failure(entry):
                plan = build_in_child(recipe, device)
        plan.record.update(hardware=describe_hardware(gpu), fallback=failure)
        return plan

    try:
        return Plan.read(cached(entry, lambda: build().to_bytes()))
    except SetupError as error:
        if type(error) is not SetupError:  # the build's own, and not the cache's
            raise
        why_not_cached = str(error)
    plan = build()
    if plan.path is None:
        log.warning(
            "the engine is not cached, so the next start must build it again: %s", why_not_cached
        )
    return plan

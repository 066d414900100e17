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
from trt_infer_ros.building.refusal import refuse_build
from trt_infer_ros.building.tensorrt.api import Api
from trt_infer_ros.building.tensorrt.built_for import BUILT_FOR, Facts, engines_in, why_none_fits
from trt_infer_ros.building.tensorrt.failed_builds import earlier_failure, noting_failure
from trt_infer_ros.building.tensorrt.plan import Plan
from trt_infer_ros.cache.entries import ENGINES
from trt_infer_ros.cache.holds import hold
from trt_infer_ros.cache.use import use_if_cached, use_or_make
from trt_infer_ros.errors import DeviceError, SetupError
from trt_infer_ros.models.source import is_plan, locate_model
from trt_infer_ros.settings import Device, RuntimeSettings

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
    """The plans to try, best first. Only a DLA has more than one. `gpu` holds their files."""
    if not settings.allow_build:
        _require_any_engine(settings, device)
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
    folder = settings.cache / ENGINES
    entries = [_entry(api, gpu, recipe, settings) for recipe in recipes]
    for entry in entries:  # building one of them must not push another out of the cache
        hold(entry, gpu)
    if settings.allow_build and not any(map(os.path.exists, entries)):
        check_before_building(path, settings)
    built = [index for index, entry in enumerate(entries) if os.path.exists(entry)]
    # A cached fallback shows that the builds before it failed, even where no note of them is left.
    # One in FP16 may be from before the model was calibrated, so INT8 is still tried, if its
    # failure can be noted. Without allow_build, a missing INT8 engine is an error.
    is_read_only = not os.access(folder, os.W_OK)
    settles_for_fp16 = settings.precision == "auto" and settings.allow_build and is_read_only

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
            partial(_read_or_build, api, gpu, recipe, settings, device, entries[index]),
            gives_up_int8=recipe.options.precision != best.options.precision,
            why_not_int8=recipe.why_not_int8,
            how_to_retry=_how_to_retry(recipe, folder),
            found_options=recipe.found_options,
            normalised_by=recipe.normalised_by,
        )
        sources.append(source)
    return sources


def _require_any_engine(settings: RuntimeSettings, device: Device) -> None:
    """Spares the download of a model that would then be refused."""
    if is_plan(Path(settings.model)):
        return
    folder = settings.cache / ENGINES
    if not engines_in(folder):
        raise refuse_build(f"{folder} holds no engine", settings, device)


def _how_to_retry(recipe: "Recipe", folder: Path) -> str:
    return f"To build for the DLA afresh, delete {folder / recipe.file_prefix}-dla-*"


def _entry(api: Api, gpu: Gpu, recipe: "Recipe", settings: RuntimeSettings) -> Path:
    """Where the engine is cached. Release 0.1.0 named it by the GPU's model alone."""
    folder = settings.cache / ENGINES
    gpu_model = f"{gpu.name} sm_{gpu.architecture}"
    entry = folder / recipe.file_name(tensorrt=api.version, hardware=describe_hardware(gpu))
    older = folder / recipe.file_name(tensorrt=api.version, hardware=gpu_model)
    if os.path.exists(entry) or not os.path.exists(older):
        return entry
    if gpu.integrated:  # on a discrete GPU, the model fixes the rest
        if settings.allow_build and os.access(folder, os.W_OK):
            return entry
        log.warning(
            "%s may be from another power mode or L4T release, and cannot be replaced: the cache "
            "is read-only, or allow_build is false.\n"
            "Build it again with 'trt-infer build'.",
            older,
        )
    return older


def _read_or_build(
    api: Api,
    gpu: Gpu,
    recipe: "Recipe",
    settings: RuntimeSettings,
    device: Device,
    entry: Path,
    failure: str | None,
) -> Plan:
    from trt_infer_ros.backends.tensorrt.child_build import build_in_child

    built_for = recipe.built_for(tensorrt=api.version, hardware=describe_hardware(gpu))

    @cache
    def build() -> Plan:
        unstated = recipe.without_normalisation()
        earlier = _entry(api, gpu, unstated, settings)
        if recipe.needs_normalisation and earlier != entry and os.path.exists(earlier):
            # It was built before mean and std were set, which change only its record.
            plan = _read_or_build(api, gpu, unstated, settings, device, earlier, failure)
            plan.record["preprocessing"] = recipe.stated_preprocessing
            plan.record[BUILT_FOR] = built_for
            return plan
        if recipe.options.on_dla and (error := earlier_failure(entry)):
            retry = _how_to_retry(recipe, entry.parent)
            raise DeviceError(f"{error}\nThat build failed before, and is not repeated. {retry}")
        if not settings.allow_build:
            raise refuse_build(_why_missing(entry, built_for, device, failure), settings, device)
        if recipe.options.on_dla:
            with noting_failure(entry):
                plan = build_in_child(recipe, device)
        else:
            plan = build_in_child(recipe, device)
        plan.record.update(hardware=describe_hardware(gpu), fallback=failure)
        plan.record[BUILT_FOR] = built_for
        return plan

    if not settings.allow_build:  # it neither writes an entry nor waits for another process's
        if use_if_cached(entry, settings, gpu):
            return Plan.read(entry)
        return build()
    try:
        return Plan.read(use_or_make(entry, lambda: build().to_bytes(), settings, gpu))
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


def _why_missing(entry: Path, wanted: Facts, device: Device, failure: str | None) -> str:
    engine = f"engine of {wanted['model']} for {device}"
    if failure and not os.path.exists(entry):
        return f"a simpler {engine} would have to be built, because {failure.rstrip('.')}"
    return f"the cache lacks the {engine}: {why_none_fits(entry, wanted)}"

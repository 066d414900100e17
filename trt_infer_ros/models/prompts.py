"""From the words of `prompts` to the vectors that a model compares its patches with."""

import hashlib
import io
import json
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from trt_infer_ros import child
from trt_infer_ros.errors import SettingsError, SetupError
from trt_infer_ros.models.builtin import BUILTINS, OWLVIT
from trt_infer_ros.settings import Settings
from trt_infer_ros.storage import cached, checksum_path, lock_path

# What is looked for where the user gives no prompts and gets no results, as in a build.
EXAMPLE_PROMPTS = ("a person", "a cat", "a cup", "a chair", "a car")
MOST_CACHED = 200  # lists of prompts


def prompt_vectors(prompts: tuple[str, ...], cache: Path) -> np.ndarray:
    """float32 [prompts, 512]. Raises SettingsError for prompts that the model cannot read."""
    vectors = _vectors_or_refusal(prompts, cache)
    if isinstance(vectors, str):
        raise SettingsError(vectors)
    return vectors


def vectors_path(prompts: tuple[str, ...], cache: Path) -> Path:
    """Where those vectors are cached."""
    key = hashlib.sha256(json.dumps([OWLVIT.revision, prompts]).encode()).hexdigest()
    return cache / "prompts" / f"{key[:32]}.npy"


@lru_cache(maxsize=8)
def _vectors_or_refusal(prompts: tuple[str, ...], cache: Path) -> np.ndarray | str:
    """The text half runs in a child process, so it keeps no memory and holds up no frame."""
    path = vectors_path(prompts, cache)

    def make() -> bytes:
        _forget_oldest(path.parent)
        return child.run_in_child(partial(OWLVIT.embed, prompts, cache), "the prompts")

    try:
        saved = cached(path, make).read_bytes()
    except SettingsError as refusal:
        with suppress(OSError):
            lock_path(path).unlink()
        return str(refusal)
    except SetupError:  # a cache that is full or read-only must not keep the words from changing
        saved = make()
    return np.load(io.BytesIO(saved))


def _forget_oldest(folder: Path) -> None:
    """A planner may ask for new words all day."""
    with suppress(OSError):
        newest_first = sorted(folder.glob("*.npy"), key=lambda each: -each.stat().st_mtime)
        for path in newest_first[MOST_CACHED - 1 :]:
            for file in (path, checksum_path(path), lock_path(path)):
                file.unlink(missing_ok=True)


def check_prompts(settings: Settings, *, takes_prompts: bool) -> None:
    """Raises SettingsError if the model lacks its prompts, or has some that it cannot read."""
    if takes_prompts and not settings.prompts:
        raise SettingsError(
            f"{OWLVIT.name} finds what prompts name, and there are none.\n"
            'Give some, as in prompts:="a pallet,a safety vest".'
        )
    if settings.prompts and not takes_prompts and not settings.is_inherited("prompts"):
        raise SettingsError(
            "this model's classes are fixed, so it takes no prompts.\n"
            f"Leave prompts out, or give them together with model:={OWLVIT.name}."
        )


def check_builtin_prompts(settings: Settings) -> None:
    """The same before anything is downloaded or built, where the model's name tells."""
    if builtin := BUILTINS.get(settings.model.lower()):
        check_prompts(settings, takes_prompts=builtin is OWLVIT)

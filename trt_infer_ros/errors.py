"""The package's exceptions. Each message names the cause and, on its next line, the fix."""

import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from types import ModuleType

from trt_infer_ros.passwords import without_passwords


class TrtInferError(Exception):
    """Anything that is reported to the user as a message instead of a traceback."""

    def __str__(self) -> str:
        return without_passwords(super().__str__())


class SetupError(TrtInferError):
    """Bad input or set-up: trying again will not help. Commands exit with status 2."""


class SettingsError(SetupError):
    """A parameter or flag has a name or value that cannot be used."""


class ModelError(SetupError):
    """A model, label or calibration file is missing, damaged or not understood."""


class DeviceError(SetupError):
    """The requested device is absent, or cannot run this model."""


class MissingDependencyError(SetupError):
    """An optional package is needed for what was asked."""


class InferenceError(TrtInferError):
    """A device failed while it ran a batch."""


class FrameError(TrtInferError):
    """One frame is unusable. `reason` is the name that it is counted under."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        """Lets it cross from a worker process, which pickles it."""
        return type(self), (self.reason, str(self))


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the closest choice, with a leading space; or nothing."""
    close = get_close_matches(word, list(choices), n=1)
    if not close:
        return ""
    return f" Did you mean '{close[0]}'?"


def how_to_install(package: str, note: str = "") -> str:
    """A command for this interpreter. It ends its line, so that it can be pasted."""
    return f"Install it with: {sys.executable} -m pip install {package}\n{note}".rstrip()


def require(module: str, *, package: str, purpose: str, note: str = "") -> ModuleType:
    """Imports an optional module, or says what to install and into which interpreter."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f"{purpose} needs '{module}', which cannot be imported: {error}.\n"
            + how_to_install(package, note)
        ) from error


@contextmanager
def naming_model(name: str) -> Iterator[None]:
    """Puts the name of one of several models before the message of an error that is raised."""
    try:
        yield
    except TrtInferError as error:
        if name:
            error.args = (f"{name}: {error}",)
        raise

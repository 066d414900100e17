"""The values of options that have a spelling of their own. `str` gives it back."""

import csv
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from trt_infer_ros.settings import parsers

MOST_TILES = 64

MOST_PROMPTS = 128  # mirrors kernels/prompts.cu
LONGEST_PROMPT = 200  # characters


class Rectangle(NamedTuple):
    """A region of interest. One without a size stands for the whole picture."""

    width: int = 0
    height: int = 0
    left: int = 0
    top: int = 0

    @classmethod
    def parse(cls, value: Any) -> "Rectangle":
        word = _without_spaces(value)
        if word in ("none", "auto"):
            return cls()
        match = re.fullmatch(r"([1-9]\d{0,4})x([1-9]\d{0,4})\+(\d{1,5})\+(\d{1,5})", word)
        if not match:
            raise ValueError("Write WIDTHxHEIGHT+LEFT+TOP, as in 640x480+100+0; or none")
        return cls(*map(int, match.groups()))

    def __str__(self) -> str:
        if not self.width:
            return "none"
        return f"{self.width}x{self.height}+{self.left}+{self.top}"


class Tiles(NamedTuple):
    """How many tiles lie across and down the upright picture."""

    columns: int = 1
    rows: int = 1

    @classmethod
    def parse(cls, value: Any) -> "Tiles":
        word = _without_spaces(value)
        if word in ("none", "auto"):
            return cls()
        match = re.fullmatch(r"([1-9]\d?)x([1-9]\d?)", word)
        if not match or int(match[1]) * int(match[2]) > MOST_TILES:
            raise ValueError(f"Write COLUMNSxROWS, as in 3x2, for at most {MOST_TILES} tiles")
        return cls(int(match[1]), int(match[2]))

    @property
    def regions(self) -> int:
        """With the whole picture, which is run too."""
        if self == (1, 1):
            return 1
        return self.columns * self.rows + 1

    def __str__(self) -> str:
        return f"{self.columns}x{self.rows}"


class ClassThreshold(NamedTuple):
    """The score that one class, by name or by index, must be over."""

    name: str
    score: float

    def __str__(self) -> str:
        return f"{self.name}={self.score}"


def class_thresholds(value: Any) -> tuple[ClassThreshold, ...]:
    """From `person=0.3,cup=0.6`, a list of such pairs, or a dictionary."""
    if isinstance(value, Mapping):
        value = [f"{name}={score}" for name, score in value.items()]
    thresholds = []
    for pair in parsers.list_of(str)(value):
        name, _, score = pair.rpartition("=")
        if not name.strip():
            raise ValueError("Write CLASS=SCORE for each, as in person=0.3,cup=0.6")
        thresholds.append(ClassThreshold(name.strip(), parsers.number(0, 1)(score)))
    return tuple(thresholds)


def prompts(value: Any) -> tuple[str, ...]:
    """Names of things, with single spaces between their words."""
    if isinstance(value, str) and '"' in value and not value.lstrip().startswith("["):
        with suppress(csv.Error):
            (quoted,) = csv.reader([value], skipinitialspace=True)
            if len(quoted) > 1:  # quotes around some of them keep their commas
                value = quoted
    names = []
    for given in parsers.list_of(parsers.text)(value):
        name = " ".join(given.split())
        if len(name) > LONGEST_PROMPT or not name.isprintable():
            raise ValueError("Name each thing in a few words, as in a pallet,a safety vest")
        if name:
            names.append(name)
    if len(names) > MOST_PROMPTS:
        raise ValueError(f"Give at most {MOST_PROMPTS}")
    return tuple(names)


def rotation(value: Any) -> int:
    """Degrees clockwise, in steps of 90."""
    if str(value).strip().removesuffix(".0") not in ("0", "90", "180", "270"):
        raise ValueError("Use 0, 90, 180 or 270: the clockwise turn that makes the picture upright")
    return int(float(value))


def _without_spaces(value: Any) -> str:
    return str(value).lower().replace(" ", "")

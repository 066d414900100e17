"""Writes the manual's references from the code. With --check, it only names the stale pages.

Each one replaces what stands between a page's two markers.
"""

import argparse
import importlib
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import trt_infer_ros
from trt_infer_ros.models import tasks
from trt_infer_ros.settings import OPTIONS
from trt_infer_ros.settings.robot import SecondarySettings
from trt_infer_ros.tools.cli.main import VERBS

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- written by scripts/write_reference.py -->\n", "<!-- end -->\n"
GROUPS = {
    "model": "The model",
    "results": "The results",
    "device": "The device",
    "node": "The cameras",
    "regions": "Regions",
    "robot": "Tracks and 3D",
    "secondary": "The second stage",
    "several": "Several models",
}
CLASSES = "Detector", "Detections", "Detection", "LabelMap", "DepthMap", "Tensors"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(_cell, line))} |\n" for line in lines)


def _cell(text: str) -> str:
    return text.replace("<", "&lt;").replace("~/", "\\~/").replace("|", "\\|")


def parameters() -> Iterator[str]:
    # The page says in a sentence that the second stage has the model's other options too.
    own = [f"secondary.{name}" for name in vars(SecondarySettings)["__annotations__"]]
    shown = [each for each in OPTIONS.values() if each.group != "secondary" or each.name in own]
    for group, title in GROUPS.items():
        rows = ((f"`{o.name}`", o.default, o.help) for o in shown if o.group == group)
        yield f"## {title}\n"
        yield table(("Parameter", "Default", "Meaning"), rows)


def topics() -> Iterator[str]:
    model = SimpleNamespace(head=SimpleNamespace(outputs=["OUTPUT"]))
    rows = [
        (
            f"`{task.name}`" * (place == 0),
            f"`{topic.name}`",
            f"`{topic.type.replace('/msg/', '/')}`",
            "While subscribed" if topic.on_demand else "Always",
        )
        for task in tasks._TASKS.values()
        for place, topic in enumerate(task.topics(model, []))
    ]
    yield table(("Task", "Topic", "Type", "Published"), rows)


def verbs() -> Iterator[str]:
    for verb in VERBS:
        module = importlib.import_module(f"trt_infer_ros.tools.cli.{verb.replace('-', '_')}")
        module.configure(parser := argparse.ArgumentParser(add_help=False))
        groups = {str(group.title): group._group_actions for group in parser._action_groups}
        shared = {title: groups.pop(f"{group} options", ()) for group, title in GROUPS.items()}
        yield f"## {verb}\n"
        yield _paragraphs(module.__doc__)
        yield table(("Argument", "Meaning"), (_flag(a) for own in groups.values() for a in own))
        links = [
            f"[{title[0].lower()}{title[1:]}](parameters.md#{title.lower().replace(' ', '-')})"
            for title, flags in shared.items()
            if flags
        ]
        if links:
            yield f"It also takes parameters for {', '.join(links)}.\n"


def _flag(action: argparse.Action) -> tuple[str, str]:
    value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
    words = [*action.option_strings[:1], value + "..." * (action.nargs == "+")]
    choices = f": {', '.join(action.choices)}" if action.choices else ""
    return f"`{' '.join(words).strip()}`", f"{action.help or ''}{choices}"


def python_api() -> Iterator[str]:
    errors = [name for name in trt_infer_ros.__all__ if name.endswith("Error")]
    others = [name for name in trt_infer_ros.__all__ if name not in (*CLASSES, *errors)]
    for name in (*CLASSES, *others):
        kind = getattr(trt_infer_ros, name)
        yield f"## {name}\n"
        yield _paragraphs(kind.__doc__)
        if rows := [*_fields(kind), *_members(kind)]:
            yield table(("Member", "Meaning"), rows)
    kinds = sorted((getattr(trt_infer_ros, name) for name in errors), key=lambda e: len(e.mro()))
    yield "## Errors\n"
    yield table(
        ("Error", "Is a", "Meaning"),
        ((f"`{e.__name__}`", f"`{e.__base__.__name__}`", e.__doc__) for e in kinds),
    )


def _fields(kind: type) -> list[tuple[str, str]]:
    """The attributes that the class's source explains at the end of their line."""
    found = re.findall(r"^    ([a-z]\w*): .*?  # (.*)$", inspect.getsource(kind), re.M)
    return [(f"`{name}`", meaning) for name, meaning in found]


def _members(kind: type) -> Iterator[tuple[str, str]]:
    for name, member in vars(kind).items():
        is_special = name in ("__init__", "__getitem__") and member.__doc__
        if isinstance(member, property):
            yield f"`{name}`", " ".join(str(member.__doc__).split())
        elif (name[0] != "_" or is_special) and inspect.isfunction(call := _unwrapped(member)):
            shown = {"__init__": kind.__name__}.get(name, name) + _arguments(call)
            shown = "[index]" if name == "__getitem__" else shown
            yield f"`{shown}`", " ".join(str(call.__doc__).split())


def _unwrapped(member: Any) -> Any:
    return getattr(member, "__func__", member)


def _arguments(call: Callable) -> str:
    _, *given = inspect.signature(call).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in given]))


def _paragraphs(docstring: str | None) -> str:
    """Each paragraph on one line. An indented one is an example."""
    return "\n".join(
        f"```python\n{textwrap.dedent(part)}\n```\n"
        if part.startswith(" ")
        else " ".join(part.split()) + "\n"
        for part in inspect.cleandoc(docstring or "").split("\n\n")
    )


def main() -> int:
    stale = []
    for write in (parameters, topics, verbs, python_api):
        page = DOCS / f"{write.__name__.replace('_', '-')}.md"
        before, _, rest = (old := page.read_text()).partition(START)
        new = "\n".join([before + START, *write(), END + rest.partition(END)[2]])
        if "--check" not in sys.argv:
            page.write_text(new)
        elif new != old:
            stale.append(page.name)
    if stale:
        print(f"Run scripts/write_reference.py to update {', '.join(stale)}.")
    return bool(stale)


if __name__ == "__main__":
    sys.exit(main())

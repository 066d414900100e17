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

import trt_infer_ros
from trt_infer_ros.models import tasks
from trt_infer_ros.settings import OPTIONS
from trt_infer_ros.settings.options import LIVE, RELOADING
from trt_infer_ros.settings.robot import SecondarySettings
from trt_infer_ros.tools.cli.main import VERBS

DOCS = Path(__file__).parents[1] / "docs"
START = "<!-- written by scripts/write_reference.py -->\n"
END = "<!-- end -->\n"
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
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    text = ""
    for line in lines:
        cells = " | ".join(map(_cell, line))
        text += f"| {cells} |\n"
    return text


def _cell(text: str) -> str:
    return text.replace("<", "&lt;").replace("~/", "\\~/").replace("|", "\\|")


def parameters() -> Iterator[str]:
    # docs/tasks.md says in a sentence that the second stage has the model's other options too.
    own = [f"secondary.{name}" for name in vars(SecondarySettings)["__annotations__"]]
    for group, title in GROUPS.items():
        rows = []
        for option in OPTIONS.values():
            if option.group == group and (group != "secondary" or option.name in own):
                rows.append((f"`{option.name}`", option.default, option.help))
        yield f"## {title}\n"
        yield table(("Parameter", "Default", "Meaning"), rows)
    yield "## While running\n"
    yield f"These apply from the next frame: {_names(LIVE)}.\n"
    yield f"These load a new model beside the old one: {_names(RELOADING)}.\n"
    yield "Any other needs the node deactivated and cleaned up first.\n"


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def topics() -> Iterator[str]:
    model = SimpleNamespace(head=SimpleNamespace(outputs=["OUTPUT"]))
    rows = []
    for task in tasks._TASKS.values():
        task_cell = f"`{task.name}`"
        for topic in task.topics(model, []):
            published = "Always"
            if topic.on_demand:
                published = "While subscribed"
            message_type = topic.type.replace("/msg/", "/")
            rows.append((task_cell, f"`{topic.name}`", f"`{message_type}`", published))
            task_cell = ""  # only its first row names the task
    yield table(("Task", "Topic", "Type", "Published"), rows)


def verbs() -> Iterator[str]:
    for verb in VERBS:
        module = importlib.import_module(f"trt_infer_ros.tools.cli.{verb.replace('-', '_')}")
        parser = argparse.ArgumentParser(add_help=False)
        module.configure(parser)
        groups = {str(group.title): group._group_actions for group in parser._action_groups}
        links = []
        for group, title in GROUPS.items():
            if groups.pop(f"{group} options", ()):
                anchor = title.lower().replace(" ", "-")
                links.append(f"[{title[0].lower()}{title[1:]}](parameters.md#{anchor})")
        rows: list[tuple[str, str]] = []
        for actions in groups.values():
            rows += map(_flag, actions)
        yield f"## {verb}\n"
        yield _paragraphs(module.__doc__)
        yield table(("Argument", "Meaning"), rows)
        if links:
            yield f"It also takes parameters for {', '.join(links)}.\n"


def _flag(action: argparse.Action) -> tuple[str, str]:
    words = list(action.option_strings[:1])
    if action.nargs != 0:
        words.append(str(action.metavar or action.dest.upper()))
    if action.nargs == "+":
        words[-1] += "..."
    meaning = action.help or ""
    if action.choices:
        meaning += f": {', '.join(action.choices)}"
    return f"`{' '.join(words)}`", meaning


def python_api() -> Iterator[str]:
    errors = [name for name in trt_infer_ros.__all__ if name.endswith("Error")]
    others = [name for name in trt_infer_ros.__all__ if name not in (*CLASSES, *errors)]
    for name in (*CLASSES, *others):
        kind = getattr(trt_infer_ros, name)
        yield f"## {name}\n"
        yield _paragraphs(kind.__doc__)
        if rows := [*_fields(kind), *_members(kind)]:
            yield table(("Member", "Meaning"), rows)
    kinds = [getattr(trt_infer_ros, name) for name in errors]
    kinds.sort(key=lambda kind: len(kind.mro()))
    error_rows = []
    for kind in kinds:
        error_rows.append((f"`{kind.__name__}`", f"`{kind.__base__.__name__}`", kind.__doc__))
    yield "## Errors\n"
    yield table(("Error", "Is a", "Meaning"), error_rows)


def _fields(kind: type) -> list[tuple[str, str]]:
    """The attributes that the class's source explains at the end of their line."""
    found = re.findall(r"^    ([a-z]\w*): .*?  # (.*)$", inspect.getsource(kind), re.M)
    return [(f"`{name}`", meaning) for name, meaning in found]


def _members(kind: type) -> Iterator[tuple[str, str]]:
    for name, member in vars(kind).items():
        if isinstance(member, property):
            yield f"`{name}`", _one_line(member.__doc__)
            continue
        function = getattr(member, "__func__", member)
        if not inspect.isfunction(function):
            continue
        meaning = _one_line(function.__doc__)
        if name == "__init__" and function.__doc__:
            yield f"`{kind.__name__}{_arguments(function)}`", meaning
        elif name == "__getitem__" and function.__doc__:
            yield "`[index]`", meaning
        elif not name.startswith("_"):
            yield f"`{name}{_arguments(function)}`", meaning


def _one_line(text: str | None) -> str:
    return " ".join(str(text).split())


def _arguments(call: Callable) -> str:
    _, *given = inspect.signature(call).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in given]))


def _paragraphs(docstring: str | None) -> str:
    """Each paragraph on one line. An indented one is an example."""
    paragraphs = []
    for part in inspect.cleandoc(docstring or "").split("\n\n"):
        if part.startswith(" "):
            paragraphs.append(f"```python\n{textwrap.dedent(part)}\n```\n")
        else:
            paragraphs.append(_one_line(part) + "\n")
    return "\n".join(paragraphs)


def main() -> int:
    stale = []
    for write in (parameters, topics, verbs, python_api):
        page = DOCS / f"{write.__name__.replace('_', '-')}.md"
        old = page.read_text()
        before, _, rest = old.partition(START)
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

"""The checks as JUnit XML, a test case each."""

from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from trt_infer_ros.text import printable


def junit(checks: Sequence[dict[str, Any]], errors: Sequence[Exception] = ()) -> str:
    """`errors` are those that prevented the verdict, or came after it, such as an unsaved file."""
    cases = []
    for check in checks:
        outcome = "system-out" if check["passed"] else "failure"
        cases.append((check["name"], outcome, check["message"]))
    for error in errors:
        cases.append(("replay", "error", " ".join(str(error).splitlines())))
    outcomes = [outcome for _, outcome, _ in cases]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name="trt-infer replay",
        tests=str(len(cases)),
        failures=str(outcomes.count("failure")),
        errors=str(outcomes.count("error")),
    )
    for name, outcome, message in cases:
        case = ElementTree.SubElement(suite, "testcase", classname="replay", name=printable(name))
        detail = ElementTree.SubElement(case, outcome)
        detail.text = printable(message)
        if outcome != "system-out":
            detail.set("message", detail.text)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'

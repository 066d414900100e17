"""The forms that label files take. Each reader raises ValueError, as those of documents do."""

import re
from typing import Any

from trt_infer_ros.models.labels.lines import from_indexed_lines, from_one_column, from_plain_lines
from trt_infer_ros.models.labels.maps import is_label_map, read_label_map
from trt_infer_ros.models.labels.names import (
    FORMS,
    MAX_NAME_LENGTH,
    Labels,
    by_index,
    check_count,
    checked_name,
    is_index,
    unquoted,
)
from trt_infer_ros.models.labels.tables import Table, read_table
from trt_infer_ros.settings.documents import load_json, load_yaml

_KEYS = ("names", "id2label", "categories", "class_names", "classes", "labels", "label2id")
_YAML_KEY = re.compile(rf"^(?:{'|'.join(_KEYS)}) *:", re.MULTILINE)


def parse_labels(text: str, suffix: str) -> Labels:
    """The names in a file's text. `suffix` is the file's, in lower case."""
    body = text.strip()
    if suffix == ".json":
        return from_document(load_json(text))
    if is_label_map(text):
        return Labels(by_index(read_label_map(text)), "category")
    if suffix in (".yaml", ".yml") or _YAML_KEY.search(text):
        return from_document(load_yaml(text))
    if body[:1] + body[-1:] in ("[]", "{}"):
        try:
            document = load_json(text)
        except ValueError:
            document = load_yaml(text)  # which reads a Python literal too
        return from_document(document)
    check_count(body.count("\n") + 1)
    rows = _without_comments(text)
    lines = {number: row.strip() for number, row in rows.items()}
    if any(lines.values()) and all(line[:2] in ("- ", "", "--") for line in lines.values()):
        return from_document(load_yaml(text))
    longest = max(lines.values(), key=len, default="")
    if len(longest) > 20 * MAX_NAME_LENGTH:
        checked_name(longest)  # refuses it, before any pattern takes long over it
    if table := read_table(rows):
        return _from_table(table)
    return from_indexed_lines(lines) or from_one_column(lines)


def _without_comments(text: str) -> dict[int, str]:
    """The lines by number. A bare # stays: it is a name to a model that reads characters."""
    lines = {}
    for number, line in enumerate(text.rstrip("\n ").split("\n"), start=1):
        if not re.match(r"#+\s|sep=.$", line.strip()):
            lines[number] = line
    return lines


def from_document(document: Any) -> Labels:
    """From parsed YAML or JSON, or a model's metadata."""
    if not isinstance(document, dict):
        return _from_collection(document)
    for key in _KEYS:
        if isinstance(document.get(key), list | dict):
            labels = _from_collection(document[key])
            stated = str(document.get("nc", "")).strip()
            if stated.isdecimal() and stated != str(len(labels.names)):
                raise ValueError(
                    f"has {len(labels.names)} names, and says nc: {stated}.\nCorrect one of them."
                )
            return labels
    return _from_collection(document)


def _from_collection(entries: Any) -> Labels:
    if not isinstance(entries, list | dict) or not entries:
        raise ValueError(f"holds no class names.\n{FORMS}")
    check_count(len(entries))
    if isinstance(entries, list):
        if all(isinstance(each, dict) and {"id", "name"} <= each.keys() for each in entries):
            return Labels(by_index((each["id"], each["name"]) for each in entries), "category")
        return Labels([checked_name(each) for each in entries], "place")
    if all(map(is_index, entries.values())) and not all(map(is_index, entries)):
        pairs = zip(entries.values(), entries.keys(), strict=True)
        return Labels(by_index(pairs), "stated")
    if any(map(is_index, entries)):
        return Labels(by_index(entries.items()), "stated")
    raise ValueError(f"holds no class names.\n{FORMS}")


def _from_table(table: Table) -> Labels:
    names = table.names
    if table.indices is None:
        return from_plain_lines(names)
    pairs = []
    for index, name in zip(table.indices, names, strict=True):
        pairs.append((index, unquoted(name, "'")))
    if table.of_categories:
        return Labels(by_index(pairs), "category")
    return Labels(by_index(pairs), "stated")

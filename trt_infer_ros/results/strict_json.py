"""JSON that every parser reads. Python's own may hold NaN and Infinity, which JSON lacks."""

import json
from typing import Any


def strict_json(document: Any, **options: Any) -> str:
    """As `json.dumps`, with null for each number that is not finite."""
    try:
        return json.dumps(document, allow_nan=False, **options)
    except ValueError:
        finite = json.loads(json.dumps(document, **options), parse_constant=lambda _: None)
        return json.dumps(finite, **options)

"""Passes TensorRT's messages on to Python's logging."""

import logging
import re
from collections import Counter

from trt_infer_ros.building.tensorrt.placement import is_fallback_notice

log = logging.getLogger(__name__)

ERRORS = ("INTERNAL_ERROR", "ERROR")
SHOWN_OF_A_KIND = 3
_WORDS_OF_A_KIND = 4


class MessageLog:
    """Shows warnings and errors, and leaves the rest to the debug log. Any thread may call it.

    A build can repeat one warning for each of a thousand layers, so only the first few of a kind
    are shown. Layers that fall back to the GPU are left out, as the placement lists them.
    """

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, ...]] = Counter()

    def __call__(self, severity: str, text: str) -> None:
        if severity not in ("WARNING", *ERRORS) or is_fallback_notice(text):
            log.debug("TensorRT %s: %s", severity, text)
            return
        plain_words = [word for word in text.split() if re.fullmatch("[A-Za-z]+", word)]
        kind = severity, *plain_words[:_WORDS_OF_A_KIND]
        self._counts[kind] += 1
        count = self._counts[kind]
        if count > SHOWN_OF_A_KIND:
            log.debug("TensorRT %s: %s", severity, text)
            return
        if count == SHOWN_OF_A_KIND:
            text += " (more like this go to the debug log)"
        log.warning("TensorRT %s: %s", severity.lower(), text)

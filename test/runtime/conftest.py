from collections import Counter

import pytest

from trt_infer_ros.telemetry import host_counters
from trt_infer_ros.telemetry.thread_files import ThreadFiles


@pytest.fixture
def waits_ms(monkeypatch):
    """Made-up waits for a core, by thread."""
    waits_ms = Counter()
    monkeypatch.setattr(host_counters, "MARK_EVERY_S", 0)
    monkeypatch.setattr(
        ThreadFiles,
        "waits_ns",
        lambda files: {thread: waits_ms[thread] * 10**6 for thread in files._followed},
    )
    return waits_ms

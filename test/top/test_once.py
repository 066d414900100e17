"""How long `top` listens before it prints once."""

import pytest

from trt_infer_ros.telemetry.overview import NodeOverview, write_overview
from trt_infer_ros.tools.cli import top
from trt_infer_ros.tools.top.nodes import NO_ANSWER, Nodes


class Domain:
    """A listener with a clock of its own. Each node is found, and starts to answer, at a time."""

    def __init__(self, times):
        self.now = 0.0
        self.nodes = Nodes()
        self._times = times

    def find_nodes(self):
        return [name for name, (found_at, _) in self._times.items() if found_at <= self.now]

    def wait(self, seconds):
        self.now += seconds
        for name, (_, answers_at) in self._times.items():
            if answers_at <= self.now:
                overview = NodeOverview(name, "orin", 7, "active", [], [], [])
                self.nodes.hear(name, write_overview(overview), self.now)


@pytest.fixture
def collect(monkeypatch):
    def collect(**times):
        domain = Domain(times)
        monkeypatch.setattr(top, "monotonic", lambda: domain.now)
        top._collect(domain, domain.nodes)
        return domain

    return collect


@pytest.mark.parametrize(
    "times",
    [
        {"slow_discovery": (6.5, 7)},
        {"slow_answer": (9, 14)},
        {"first": (0, 0), "at_its_next_announcement": (3.2, 4.5)},
    ],
    ids=",".join,
)
def test_nodes_that_come_late_are_shown(collect, times):
    nodes = collect(**times).nodes
    assert {node.overview.name for node in nodes.watched} == times.keys()


def test_nodes_that_answer_end_the_wait(collect):
    assert collect(prompt=(0, 1)).now == pytest.approx(top.DISCOVERY_S, abs=0.2)


def test_the_wait_ends_without_any_node_or_answer(collect):
    assert collect().now == pytest.approx(top.PATIENCE_S, abs=0.2)
    assert collect(stopped=(1, float("inf"))).nodes.unheard == [("stopped", NO_ANSWER)]

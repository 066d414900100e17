"""The nodes that `top` has heard of, with the history of their stages."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from trt_infer_ros.telemetry.overview import ModelOverview, NodeOverview, read_overview

HISTORY_S = 200
SILENT_AFTER_S = 3.5
FORGOTTEN_AFTER_S = 60  # once it has also left the ROS graph
NO_ANSWER = "no answer yet: it is loading its model, or is stopped"
History = deque[dict[str, float]]  # each second's longest time, by stage


@dataclass
class WatchedNode:
    """One process, and its latest message."""

    overview: NodeOverview
    heard_at: float
    histories: dict[str, History] = field(default_factory=dict)  # by model
    messages: int = 0

    def is_silent(self, now: float) -> bool:
        return now - self.heard_at > SILENT_AFTER_S


class Nodes:
    """Nodes of one name are told apart by their host and process."""

    def __init__(self) -> None:
        self._watched: dict[tuple[str, str, int], WatchedNode] = {}
        self._in_graph = Counter[str]()
        self._unreadable: dict[str, str] = {}

    def hear(self, name: str, text: str, now: float) -> None:
        """Takes a message from the topic of the node with that name."""
        try:
            overview = read_overview(text)
        except ValueError as error:
            self._unreadable[name] = f"unreadable: {error}. Use the node's release of trt-infer"
            return
        self._unreadable.pop(name, None)
        overview.name = name
        key = (name, overview.host, overview.pid)
        node = self._watched.setdefault(key, WatchedNode(overview, now))
        unheard_s = min(round(now - node.heard_at) - 1, HISTORY_S)
        histories = {}
        for model in overview.models:
            history = node.histories.get(model.name, deque(maxlen=HISTORY_S))
            history.extend([{}] * unheard_s)
            history.append(_longest_times(model))
            histories[model.name] = history
        self._watched[key] = WatchedNode(overview, now, histories, node.messages + 1)

    def update(self, in_graph: Sequence[str], now: float) -> None:
        """Forgets the nodes that have been restarted, or are long gone."""
        self._in_graph = Counter(in_graph)
        answering = {name for (name, *_), node in self._watched.items() if not node.is_silent(now)}
        for key, node in list(self._watched.items()):
            name = node.overview.name
            is_gone = name not in self._in_graph and now - node.heard_at > FORGOTTEN_AFTER_S
            if is_gone or (name in answering and self._is_replaced(node, now)):
                del self._watched[key]

    def _is_replaced(self, node: WatchedNode, now: float) -> bool:
        """Whether the graph has no room for it beside the nodes of its name that still answer."""
        name = node.overview.name
        namesakes = sum(each.overview.name == name for each in self._watched.values())
        return node.is_silent(now) and namesakes > self._in_graph[name]

    @property
    def watched(self) -> list[WatchedNode]:
        return [self._watched[key] for key in sorted(self._watched)]

    @property
    def unheard(self) -> list[tuple[str, str]]:
        """The names in the ROS graph that have sent no overview, each with what that means."""
        heard = Counter(name for name, *_ in self._watched)
        names = sorted((self._in_graph - heard).elements())
        return [(name, self._unreadable.get(name, NO_ANSWER)) for name in names]

    def as_dict(self, now: float) -> dict[str, Any]:
        nodes = []
        for node in self.watched:
            entry = asdict(node.overview)
            if node.is_silent(now):
                entry["state"] = "silent"
            nodes.append(entry)
        for name, why in self.unheard:
            entry = asdict(NodeOverview(name, "", 0, "silent", [], [], []))
            nodes.append(entry | {"message": why})
        return {"nodes": nodes}


def _longest_times(model: ModelOverview) -> dict[str, float]:
    longest: dict[str, float] = {}
    for camera in model.cameras:
        for stage, ms in camera.last_second_max_ms.items():
            longest[stage] = max(ms, longest.get(stage, 0.0))
    return longest

"""Shows every node in the ROS domain: health, rates, stages, devices and the slowest frames.

Without a terminal, it prints once.
"""

import argparse
import os
import sys
from contextlib import suppress
from time import monotonic

from rich.console import Console
from rich.live import Live
from rich.text import Text

from trt_infer_ros.results.strict_json import strict_json
from trt_infer_ros.ros.overview_listener import OverviewListener, listening
from trt_infer_ros.storage import explaining_ros_logs
from trt_infer_ros.tools.cli.terminal import library_output_to_stderr
from trt_infer_ros.tools.top.cells import ASCII, UNICODE
from trt_infer_ros.tools.top.keys import QUIT, SCROLL, pressed_keys
from trt_infer_ros.tools.top.nodes import Nodes
from trt_infer_ros.tools.top.screen import Screen

POLL_S = 0.1
REDRAW_S = 1.0
DISCOVERY_S = 4.0  # a Fast DDS node announces itself every 3 s
PATIENCE_S = 10.0  # for a first node, and for one that is found and does not answer


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--once", action="store_true", help="print everything once, and exit")
    parser.add_argument("--json", action="store_true", help="print once, as JSON")


def run(args: argparse.Namespace) -> int:
    with explaining_ros_logs():
        return _show(args)


def _show(args: argparse.Namespace) -> int:
    console = Console(highlight=False)
    nodes = Nodes()
    screen = Screen(nodes, ASCII if console.options.ascii_only else UNICODE)

    def hear(name: str, text: str) -> None:
        nodes.hear(name, text, monotonic())

    if sys.stdout.isatty() and not (args.once or args.json or console.is_dumb_terminal):
        with listening(hear) as listener, suppress(KeyboardInterrupt):
            _watch(listener, nodes, screen, console)
        return 0
    with library_output_to_stderr(), listening(hear) as listener:
        _collect(listener, nodes)
        now = monotonic()
    if args.json:
        print(strict_json(nodes.as_dict(now), indent=2))
        return 0
    for line in screen.whole(max(console.width, 80), now):
        console.print(line, soft_wrap=True)
    return 0


def _collect(listener: OverviewListener, nodes: Nodes) -> None:
    """Until each node has answered twice: its first answer lacks the CPU's load.

    Discovery is slow on a busy machine, so finding none takes the longest.
    """
    started_at = monotonic()
    deadline = started_at + PATIENCE_S
    found: set[str] = set()
    while (now := monotonic()) < deadline:
        names = listener.find_nodes()
        nodes.update(names, now)
        if not found.issuperset(names):
            found.update(names)
            deadline = now + PATIENCE_S
        is_whole = not nodes.unheard and all(node.messages > 1 for node in nodes.watched)
        if found and is_whole and now - started_at > DISCOVERY_S:
            return
        listener.wait(POLL_S)


def _watch(listener: OverviewListener, nodes: Nodes, screen: Screen, console: Console) -> None:
    live = Live(console=console, screen=True, auto_refresh=False, redirect_stdout=False)
    due_at = 0.0
    with pressed_keys() as read_keys, live:
        while True:
            keys = read_keys()
            if any(key in QUIT for key in keys):
                return
            screen.scrolled += sum(SCROLL.get(key, 0) for key in keys)
            size = _terminal_size()
            now = monotonic()
            if keys or size != console.size or now >= due_at:
                due_at = now + REDRAW_S
                console.size = size
                nodes.update(listener.find_nodes(), now)
                live.update(Text("\n").join(screen.fitted(*size, now)), refresh=True)
            listener.wait(POLL_S)


def _terminal_size() -> tuple[int, int]:
    """Asked of the terminal, since COLUMNS does not follow a resize. A serial line has none."""
    with suppress(OSError):
        size = os.get_terminal_size(sys.stdout.fileno())
        return size.columns or 80, size.lines or 24
    return 80, 24

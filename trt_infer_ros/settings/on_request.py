"""The options for a node that is asked what it sees."""

from dataclasses import dataclass

from trt_infer_ros.settings import parsers as read
from trt_infer_ros.settings.option import OptionGroup, option


@dataclass(frozen=True, kw_only=True)
class RequestSettings(OptionGroup):
    """When frames are run, and how long `~/look` waits for them."""

    # fmt: off
    on_demand: bool = option(
        "node", False, read.boolean, "false",
        "Reads the cameras only while a call of ~/look waits")
    look_timeout_s: float = option(
        "node", 5.0, read.number(0.01, 3600), "5",
        "The longest that ~/look waits for a camera's next result")
    # fmt: on

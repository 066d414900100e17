"""The package's log, as a ROS node's."""

import logging
from typing import Any

from rclpy.impl.implementation_singleton import rclpy_implementation as _rclpy


class _RosLogHandler(logging.Handler):
    """Passes Python's log records to a ROS logger, from any thread.

    rclpy's own methods look up their caller's source, which holds Python's lock for a millisecond.
    """

    def __init__(self, logger_name: str) -> None:
        super().__init__()
        self._logger_name = logger_name

    def emit(self, record: logging.LogRecord) -> None:
        origin = record.funcName, record.pathname, record.lineno
        text = self.format(record)
        _rclpy.rclpy_logging_rcutils_log(record.levelno, self._logger_name, text, *origin)


def send_logs_to(logger: Any) -> None:
    """ROS and Python number the levels alike."""
    package = logging.getLogger("trt_infer_ros")
    package.handlers = [_RosLogHandler(logger.name)]
    package.propagate = False
    package.setLevel(int(logger.get_effective_level()))

"""A camera or a reader that obeys one command a line. puppet.cpp is the same camera in C++."""

import os
import signal
import sys

import numpy as np

from trt_infer_ros.errors import TrtInferError
from trt_infer_ros.images.coding import YUV_MATRICES
from trt_infer_ros.images.encodings import find_encoding
from trt_infer_ros.transport.shared.address import socket_path
from trt_infer_ros.transport.shared.publisher import FramePublisher
from trt_infer_ros.transport.shared.reader import RingReader


def pattern(size, stamp_ns):
    return ((np.arange(size) + stamp_ns) % 251).astype(np.uint8)


class Commands:
    def become(self, user, *groups):
        os.setgroups(groups)
        os.setgid(user)
        os.setuid(user)

    def open(self, topic, group=None):
        self.frames = FramePublisher(topic, group=group)

    def close(self):
        self.frames.close()

    def readers(self):
        return self.frames.readers

    def loan(self, width, height, encoding, step, stamp_ns, frame_id=""):
        known = find_encoding(encoding)
        slot = self.frames.reserve((step or width * known.pixel_bytes) * known.rows(height))
        slot.data[:] = pattern(len(slot.data), stamp_ns)
        shape = {"width": width, "height": height, "step": step}
        self.frames.send(slot, encoding=encoding, stamp_ns=stamp_ns, frame_id=frame_id, **shape)

    def coded(self, bit_depth, matrix, full_range):
        name = list(YUV_MATRICES)[matrix]
        self.frames.describe(bit_depth=bit_depth, yuv_matrix=name, full_range=full_range)
        self.loan(4, 4, "yuyv", 0, 1)

    def abandon(self):
        self.frames.cancel(self.frames.reserve(64 * 48 * 3))

    def jpeg(self, size, stamp_ns):
        self.frames.publish(pattern(size, stamp_ns), encoding="jpeg", stamp_ns=stamp_ns)

    def fork(self):
        """The child tries to publish, answers, and lives on. The parent says nothing."""
        if os.fork():
            return ...
        obey("loan 64 48 rgb8 0 99")
        self.close()
        print("closed", flush=True)
        return signal.pause()

    def connect(self, topic, group=None):
        self.reader, self.held = RingReader.connect(socket_path(topic), group=group), []

    def take(self):
        """Holds every frame that has come. Gives the stamps of all held frames that are intact."""
        while frame := self.reader.receive(wait=False):
            self.held.append((frame.image.header.stamp_ns, frame.image.data))
        return [stamp for stamp, data in self.held if data == pattern(len(data), stamp).tobytes()]


def obey(line):
    name, *words = line.split()
    try:
        answer = getattr(commands, name)(*(int(w) if w.lstrip("-").isdigit() else w for w in words))
    except TrtInferError as error:
        answer = str(error).replace("\n", " | ")
    if answer is not ...:
        print("ok" if answer is None else answer, flush=True)


commands = Commands()
for line in sys.stdin:
    obey(line)

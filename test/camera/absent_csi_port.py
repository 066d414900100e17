"""NVIDIA's driver for a Jetson's CSI port, by the rules of its vi/channel.c and vi/vi5_fops.c."""

import errno
import time

import numpy as np
from camera.absent_camera import ENCODING_OF, Driver, picture, refuse
from support.encodings import fields_of

BYPASS_MODE = 0x009A2064
PREFERRED_STRIDE = 0x009A206E
FRAME_AGE_NS = 20_000_000


class CsiPort(Driver):
    def __init__(self, path):
        super().__init__(path)
        self.name = b"tegra-video"
        self.modes = {"RG10": {(64, 48): 30, (80, 48): 30}, "UYVY": {(80, 48): 30}}
        self.code = "RG10"
        self.controls = {BYPASS_MODE: 0, PREFERRED_STRIDE: 0}
        self.is_used_by_argus = False
        self.stride = 0
        self.counter_ahead_ns = 29 * 10**9  # it runs from the reset, and Linux starts later

    def counter_ns(self):
        return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) + self.counter_ahead_ns

    def stamp_ns(self):
        return self.counter_ns() - FRAME_AGE_NS

    def s_ctrl(self, control):
        if control.id not in self.controls:
            refuse(errno.EINVAL)
        if control.id == BYPASS_MODE and (self.is_used_by_argus or self.queued):
            refuse(errno.EBUSY)
        self.controls[control.id] = control.value

    def s_fmt(self, asked):
        """It takes any stride that holds a row, and rounds none."""
        pix = asked.fmt.pix
        wanted = self.controls.get(PREFERRED_STRIDE) or pix.bytesperline
        super().s_fmt(asked)
        self.stride = max(wanted, 2 * pix.width)
        pix.bytesperline = self.stride
        pix.sizeimage = self.buffer_bytes = self.stride * pix.height

    def frame(self):
        """The hardware drops the low six bits of the stride."""
        fields = fields_of(picture(self.sent, self.size), ENCODING_OF[self.code], padding=0)
        rows = np.frombuffer(fields["data"], np.uint8).reshape(-1, fields["step"])
        memory = np.zeros(max(self.stride * len(rows), rows.size), np.uint8)
        for number, row in enumerate(rows):
            start = number * (self.stride // 64 * 64)
            memory[start : start + len(row)] = row
        return memory.tobytes(), self.stride

    def dqbuf(self, buffer):
        if self.controls.get(BYPASS_MODE):
            refuse(errno.EAGAIN)
        super().dqbuf(buffer)
        buffer.timestamp.tv_sec, buffer.timestamp.tv_usec = divmod(self.stamp_ns() // 1000, 10**6)

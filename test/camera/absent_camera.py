"""A V4L2 driver's ioctls. The device is an ordinary file, so open, poll and mmap are real."""

import ctypes
import errno
import mmap
import os
import time
from collections import deque

import cv2
from support.encodings import fields_of
from support.models import scene

from trt_infer_ros.ros.camera import videodev as v

BUFFER_BYTES = 256 * mmap.PAGESIZE
ENCODING_OF = {code: name for code, name, _ in v.PIXEL_FORMATS.values()}


def picture(number, size):
    return scene(*size, red=(2 * (number % 8), 4, 32, 20))


def refuse(code):
    raise OSError(code, os.strerror(code))


class Driver:
    """`modes` gives each format's sizes, and the one rate of each."""

    def __init__(self, path):
        self.path, self.name = path, b"uvcvideo"
        self.plug_in()
        self.modes = {"YUYV": {(64, 48): 30, (128, 96): 5}, "MJPG": {(64, 48): 30, (128, 96): 30}}
        self.code, self.size, self.padding = "YUYV", (64, 48), 0
        self.capabilities = v.CAP_VIDEO_CAPTURE | v.CAP_STREAMING
        self.refuses_user_memory_at = None  # a request
        self.stated = {}  # further fields of each format that it sets
        self.failures = {}  # an errno, by request
        self.spoil = deque()  # functions, each of which changes one filled buffer
        self.queued, self.is_streaming, self.is_silent = deque(), False, False
        self.memory, self.sent, self.written, self.stamps = None, 0, [], []

    def plug_in(self):
        self.path.write_bytes(bytes(4 * BUFFER_BYTES))

    def ioctl(self, device, request, argument):
        if os.fstat(device).st_nlink == 0:
            self.queued.clear()
            self.is_streaming = False
            refuse(errno.ENODEV)
        if request in self.failures:
            refuse(self.failures[request])
        if request == v.VIDIOC_REQBUFS:
            assert not self.is_streaming
            self.memory = argument.memory
        if request == self.refuses_user_memory_at and self.memory == v.MEMORY_USERPTR:
            refuse(errno.EINVAL)
        (name,) = (name for name in vars(v) if name[:7] == "VIDIOC_" and vars(v)[name] == request)
        getattr(self, name[7:].lower())(argument)

    def frame(self):
        image = picture(self.sent, self.size)
        if self.code == "MJPG":
            return cv2.imencode(".jpg", image)[1].tobytes(), 0
        fields = fields_of(image, ENCODING_OF[self.code], padding=self.padding)
        return fields["data"], fields["step"]

    def querycap(self, found):
        found.capabilities = v.CAP_DEVICE_CAPS | v.CAP_VIDEO_CAPTURE | v.CAP_STREAMING
        found.device_caps, found.driver = self.capabilities, self.name

    def enum_fmt(self, found):
        if found.index >= len(self.modes):
            refuse(errno.EINVAL)
        found.pixelformat = v.fourcc(list(self.modes)[found.index])

    def g_fmt(self, found):
        found.fmt.pix.width, found.fmt.pix.height = self.size
        found.fmt.pix.pixelformat = v.fourcc(self.code)

    def s_fmt(self, asked):
        pix = asked.fmt.pix
        self.code = pix.pixelformat.to_bytes(4, "little").decode()
        self.size = min(self.modes[self.code], key=lambda size: abs(size[0] - pix.width))
        self.g_fmt(asked)
        for name, value in self.stated.items():
            setattr(pix, name, value)
        data, pix.bytesperline = self.frame()
        pix.sizeimage = self.buffer_bytes = len(data) + 5000

    def s_parm(self, asked):
        period = asked.parm.capture.timeperframe
        period.numerator, period.denominator = 1, self.modes[self.code][self.size]

    def s_ctrl(self, _):
        refuse(errno.EINVAL)

    def reqbufs(self, asked):
        self.queued.clear()
        asked.count = min(asked.count, 3)

    def querybuf(self, buffer):
        buffer.m.offset, buffer.length = buffer.index * BUFFER_BYTES, BUFFER_BYTES

    def qbuf(self, buffer):
        assert buffer.memory == self.memory and buffer.index not in dict(self.queued)
        if self.memory == v.MEMORY_USERPTR:
            assert buffer.length >= self.buffer_bytes and buffer.m.userptr % mmap.PAGESIZE == 0
            assert buffer.m.userptr not in dict(self.queued).values()
        self.queued.append((buffer.index, buffer.m.userptr))

    def streamon(self, _):
        self.is_streaming = True

    def streamoff(self, _):
        self.is_streaming = False
        self.queued.clear()

    def dqbuf(self, buffer):
        assert self.is_streaming and self.queued
        if self.is_silent:
            refuse(errno.EAGAIN)
        (buffer.index, address), (data, _) = self.queued.popleft(), self.frame()
        if self.memory == v.MEMORY_USERPTR:
            ctypes.memmove(address, data, len(data))
        else:
            with self.path.open("r+b") as file:
                os.pwrite(file.fileno(), data, buffer.index * BUFFER_BYTES)
        micros = time.monotonic_ns() // 1000 - 20_000
        buffer.timestamp.tv_sec, buffer.timestamp.tv_usec = divmod(micros, 10**6)
        buffer.bytesused, buffer.flags = len(data), v.BUF_FLAG_TIMESTAMP_MONOTONIC
        self.sent += 1
        self.written.append((address, data))
        self.stamps.append(1000 * micros)
        if self.spoil:
            self.spoil.popleft()(buffer)

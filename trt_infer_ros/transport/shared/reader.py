"""The node's side of shared memory. It trusts nothing that a camera sends."""

import mmap
import os
import socket
import stat
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.frame import Lease
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import ImageFields
from trt_infer_ros.transport.shared.linux import is_sealed, peer_user
from trt_infer_ros.transport.shared.protocol import (
    LONGEST_MESSAGE,
    MAX_RING_BYTES,
    Descriptor,
    Release,
    Ring,
    parse,
    refusal,
)

# While it is entered, the GPU finds those bytes at the address that it gives; None if it cannot.
Register = Callable[[np.ndarray], AbstractContextManager[int | None]]
_ONE_FILE = socket.CMSG_SPACE(4)


class SharedFrame(NamedTuple):
    """A frame in its camera's ring, which keeps its bytes until the lease is released."""

    image: ImageFields
    lease: Lease
    device_address: int | None
    sent_ns: int
    missed: int  # frames since the one before, which this reader was too slow to be sent


class _MappedRing:
    def __init__(self, descriptor: int, size: int, register: Register) -> None:
        if not is_sealed(descriptor):
            raise refusal("sent memory that is not sealed against shrinking")
        if not 0 < size <= min(os.fstat(descriptor).st_size, MAX_RING_BYTES):
            raise refusal(f"claims {size} bytes in a file of {os.fstat(descriptor).st_size}")
        try:  # writable, because many GPUs register nothing else
            self._memory = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
        except OSError as error:
            raise refusal(f"sent memory that cannot be mapped: {error.strerror}") from None
        self.data = self._memory.data.toreadonly()
        self._registration = ExitStack()
        self.device_address = self._registration.enter_context(register(self._memory))
        self.lease = Lease(self._registration.close)


class RingReader:
    """One connection to a camera. One thread receives; any may release a frame."""

    def __init__(self, connection: socket.socket, register: Register | None = None) -> None:
        self._connection = connection
        self._register: Register = register or (lambda _: nullcontext())
        # The camera takes its slots back when the socket closes, so that waits for every frame.
        self._open = Lease(connection.close)
        self._ring: _MappedRing | None = None
        self._sequence = 0
        self._is_closed = False

    @classmethod
    def connect(
        cls, path: Path, *, group: int | None = None, register: Register | None = None
    ) -> "RingReader | None":
        """None if no camera listens there. Raises FrameError for one that may not be trusted."""
        try:
            file = path.lstat()
        except OSError:
            return None
        if not stat.S_ISSOCK(file.st_mode):  # a link could lead to another topic's camera
            return None
        with ExitStack() as on_failure:
            connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            on_failure.callback(connection.close)
            connection.setblocking(False)
            try:
                connection.connect(str(path))
            except PermissionError:
                raise _other_user_error(file.st_uid, path) from None
            except OSError:
                return None
            user = peer_user(connection)
            # Only a group's members can give a file to that group.
            in_group = file.st_mode & stat.S_IWGRP and (file.st_uid, file.st_gid) == (user, group)
            if user != os.geteuid() and not in_group:
                raise _other_user_error(user, path)
            connection.setblocking(True)
            on_failure.pop_all()
        return cls(connection, register)

    def receive(self, *, wait: bool = True) -> SharedFrame | None:
        """The next frame; None if there is none, and told not to `wait`.

        Raises EOFError when the camera has gone, and FrameError for a message that is refused.
        Only after the reason "bad_descriptor" is there any use in going on.
        """
        while not self._is_closed:
            flags = socket.MSG_CMSG_CLOEXEC | (0 if wait else socket.MSG_DONTWAIT)
            try:
                data, extras, *_ = self._connection.recvmsg(LONGEST_MESSAGE + 1, _ONE_FILE, flags)
            except BlockingIOError:
                return None
            except OSError:
                raise EOFError from None
            files = [number for *_, each in extras for number in memoryview(each).cast("i")]
            try:
                if not data:
                    raise EOFError
                message = parse(data)
                if isinstance(message, Descriptor) and self._ring:
                    return self._lend(message, self._ring)
                if not isinstance(message, Ring) or len(files) != 1:
                    raise refusal("did not begin by sending its memory")
                self._forget_ring()
                self._ring = _MappedRing(files[0], message.size, self._register)
            finally:
                for file in files:
                    os.close(file)
        raise EOFError

    def _lend(self, frame: Descriptor, ring: _MappedRing) -> SharedFrame:
        missed = max(frame.sequence - self._sequence - 1, 0) if self._sequence else 0
        self._sequence = frame.sequence
        ring.lease.hold()
        self._open.hold()
        lease = Lease(partial(self._give_back, frame.sequence, ring))
        end = frame.offset + frame.size
        if end > len(ring.data) or not 0 <= frame.stamp_ns < 10**9 << 31:
            lease.release()
            where = f"bytes {frame.offset} to {end} of {len(ring.data)}"
            raise refusal(f"sent a frame in {where}, stamped {frame.stamp_ns}", "bad_descriptor")
        image = ImageFields(
            Header.at(frame.stamp_ns, frame.frame_id),
            frame.height,
            frame.width,
            frame.encoding,
            frame.big_endian,
            frame.step,
            ring.data[frame.offset : end],
            frame.coding,
        )
        address = ring.device_address and ring.device_address + frame.offset
        return SharedFrame(image, lease, address, frame.sent_ns, missed)

    def _give_back(self, sequence: int, ring: _MappedRing) -> None:
        with suppress(OSError):  # the camera has gone
            flags = socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL
            self._connection.send(Release(sequence).pack(), flags)
        ring.lease.release()
        self._open.release()

    def _forget_ring(self) -> None:
        if self._ring:
            self._ring.lease.release()
            self._ring = None

    def interrupt(self) -> None:
        """From any thread: makes `receive` end as if the camera had gone."""
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        """Frames that are still held stay valid."""
        if self._is_closed:
            return
        self._is_closed = True
        self.interrupt()
        self._forget_ring()
        self._open.release()


def _other_user_error(user: int, path: Path) -> FrameError:
    return FrameError(
        "bad_offer",
        f"user {user} offers shared frames at {path}, and this node runs as user {os.geteuid()}.\n"
        "Run both as one user, or name one group in the camera and in shared_frames_group.",
    )

"""Whole frames to and from a socket that never blocks."""

import contextlib
import mmap
import select
import socket
import struct
from collections.abc import Iterator

from ninep_mcp.ninep import codec

_SIZE = struct.Struct("<I").unpack_from
_MIN_SIZE = codec.HEADER.size


class FrameSocket:
    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.socket, self.fd = sock, sock.fileno()
        self.written = self._taken = 0
        self.queued = bytearray()
        self._buffer = memoryview(mmap.mmap(-1, codec.MAX_MSIZE, mmap.MAP_PRIVATE))  # only what is used takes memory
        self._filled = 0
        self._is_deaf = False  # the peer takes nothing more, though it may have more to say

    def put(self, frame: bytes | memoryview) -> int:
        """Send a frame, or queue it. Returns how many bytes have been put so far."""
        done = 0 if self.queued else self._write(frame)
        if done < len(frame) and not self._is_deaf:
            self.queued += frame[done:]
        self._taken += len(frame)
        return self._taken

    def shut_down(self) -> None:
        """Send nothing more, and make both ends see the end."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def events(self, *, may_read: bool) -> int:
        return select.POLLIN * may_read | select.POLLOUT * bool(self.queued)

    def serve(self, events: int) -> Iterator[memoryview]:
        """Send what is queued, and give the frames that have come, each good until the next. May raise EOFError."""
        if events & select.POLLOUT:
            del self.queued[: self._write(self.queued)]
        if events == select.POLLOUT:
            return
        buffer = self._buffer
        try:
            count = self.socket.recv_into(buffer[self._filled :])
        except BlockingIOError:
            return
        except OSError:
            raise EOFError from None
        if not count:
            raise EOFError
        at, end = 0, self._filled + count
        while end - at >= _MIN_SIZE:
            (size,) = _SIZE(buffer, at)
            if not _MIN_SIZE <= size <= codec.MAX_MSIZE:
                raise EOFError
            if at + size > end:
                break
            yield buffer[at : at + size]
            at += size
        self._filled = end - at
        if at and self._filled:
            buffer[: self._filled] = buffer[at:end]

    def _write(self, data: bytes | bytearray | memoryview) -> int:
        try:
            count = 0 if self._is_deaf else self.socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            self._is_deaf = True
            self.queued.clear()
            return 0
        self.written += count
        return count

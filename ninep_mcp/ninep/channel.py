"""Whole frames from a socket, and the one way out to it."""

import contextlib
import os
import socket
from collections.abc import Callable

import gevent

from ninep_mcp.ninep import codec
from ninep_mcp.runtime import heap
from ninep_mcp.runtime.outbox import READABLE, Outbox
from ninep_mcp.runtime.pacing import Pacer
from ninep_mcp.runtime.quota import Quota
from ninep_mcp.runtime.waits import Waiter

_MAX_BACKLOG = codec.MAX_MSIZE
_PIECE = 256 * 1024
heap.map_apart_from(2 * codec.MAX_MSIZE)


class Channel:
    def __init__(self, sock: socket.SocketType, memory: Callable[[], Quota]) -> None:
        """Replies that wait to leave, and a frame that has not all come, count against memory."""
        self._memory = memory
        sock.setblocking(False)
        self._socket = sock
        self._readable = gevent.get_hub().loop.io(sock.fileno(), READABLE)
        self._outbox = Outbox(sock.fileno(), self.hang_up, memory)
        self._buffer = bytearray()
        self._pace = Pacer()
        self.send, self.send_both = self._outbox.put, self._outbox.put_both

    def receive(self, limit: int) -> bytes:
        """Return the next frame. Raises EOFError if the peer has gone, or has sent something that is not a frame."""
        buffer = self._buffer
        if buffer:  # it came with the last one, so nobody else has had a turn
            self._wait_for_room()
            self._pace()
        while len(buffer) < 4:
            buffer += self.receive_more()
            self._pace = Pacer()
        size = int.from_bytes(buffer[:4], "little")
        if not codec.HEADER.size <= size <= limit:
            raise EOFError
        if len(buffer) < size:
            with self._memory().force(size):
                while len(buffer) < size:
                    buffer += self.receive_more()
        frame = bytes(memoryview(buffer)[:size])
        del buffer[:size]
        return frame

    def receive_more(self) -> bytes:
        """Return whatever comes next, unframed."""
        self._wait_for_room()
        # Waiting first saves a system call, as the next request is seldom there yet, and lets the others run.
        gevent.get_hub().wait(self._readable)
        try:
            data = os.read(self._socket.fileno(), _PIECE)
        except BlockingIOError:
            return b""
        except OSError:
            raise EOFError from None
        if not data:
            raise EOFError
        return data

    @property
    def is_congested(self) -> bool:
        """Whether too much is waiting to leave. While memory is short, anything is too much."""
        backlog = self._outbox.backlog
        return backlog > _MAX_BACKLOG or (backlog > 0 and self._memory().room <= 0)

    def _wait_for_room(self) -> None:
        """Take no more requests from a client that is not reading its replies. It stalls only itself."""
        while self.is_congested:
            Waiter().wait(self._outbox.emptied)

    def hang_up(self) -> None:
        """Make the reader see the end. Any greenlet may call this."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """For the reader alone."""
        self._outbox.close()
        self._readable.close()
        self._socket.close()

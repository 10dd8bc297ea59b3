"""Serve one client of the relay: move frames both ways, and connect again when the daemon has gone."""

import contextlib
import errno
import json
import mmap
import select
import socket
import struct
import time
from collections.abc import Iterator

from ninep_mcp.clientlib.connector import Stopped
from ninep_mcp.clientlib.pool import ready
from ninep_mcp.errors import Error
from ninep_mcp.ninep import codec
from ninep_mcp.relay.session import ProtocolError, Session
from ninep_mcp.relay.upstream import RECONNECTING, Link, Upstream
from ninep_mcp.runtime.backoff import Backoff
from ninep_mcp.runtime.processes import in_thread

PATIENCE = 30.0  # seconds after a loss for which requests wait
_LATER_PATIENCE = 3.0  # for each request after that
_PAUSES = 0.05, 2.0  # the first and the longest, between tries
_MAX_BACKLOG, _MAX_KEPT = codec.MAX_MSIZE, 64 << 20  # past these bytes, no more is read
_MAY_PASS = errno.ENOTCONN, errno.ECONNRESET, errno.ETIMEDOUT  # failures to connect that are worth waiting out
_OURS = codec.Tversion.number, codec.Thealth.number  # the requests that the relay answers itself
_SIZE, _MIN_SIZE = struct.Struct("<I").unpack_from, codec.HEADER.size


class _FrameSocket:
    """Whole frames to and from a socket that never blocks."""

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


class Connection:
    def __init__(self, sock: socket.socket, upstream: Upstream) -> None:
        self._client, self._upstream = _FrameSocket(sock), upstream
        self._session = Session(self._client.put, self._client.shut_down, upstream.unread)
        self._daemon: _FrameSocket | None = None
        self._dialling: _Dial | None = None
        self._waits_until = self._next_try = 0.0
        self._backoff = Backoff(*_PAUSES)

    def run(self) -> None:
        with self._client.socket, contextlib.suppress(EOFError, ProtocolError):
            try:
                while True:
                    if self._daemon is not None:
                        self._forward(self._daemon)
                    else:
                        self._reconnect()
            finally:
                self._hang_up()

    def _forward(self, daemon: _FrameSocket) -> None:
        """Move frames for as long as this connection to the daemon lasts."""
        client, poll = self._client, select.poll()
        while self._daemon is daemon:
            poll.register(client.fd, client.events(may_read=self._has_room(len(daemon.queued))))
            poll.register(daemon.fd, daemon.events(may_read=len(client.queued) <= _MAX_BACKLOG))
            for fd, events in poll.poll():
                if fd == client.fd:
                    self._serve_client(events)
                elif self._daemon is daemon:
                    self._serve_daemon(daemon, events)

    def _reconnect(self) -> None:
        """Take one step towards a connection. After the time for waiting, only a request causes a try."""
        session, now = self._session, time.monotonic()
        is_waiting = now < self._waits_until
        if not is_waiting:
            late = Error(errno.ENOTCONN, self._upstream.problem or "the daemon does not answer")
            session.fail_held(late, before=now - _LATER_PATIENCE)
        if self._dialling is None and (now >= self._next_try if is_waiting else session.held):
            self._dialling = _Dial(self._upstream, session)
        wanted = {self._client.fd: self._client.events(may_read=self._has_room(0))}
        wanted |= {self._dialling.done.fileno(): select.POLLIN} if self._dialling else {}
        for fd, events in ready(wanted, 0.05 if is_waiting or session.held else None).items():
            if fd == self._client.fd:
                self._serve_client(events)
            elif self._dialling is not None:
                self._take_outcome(self._dialling.outcome)

    def _take_outcome(self, outcome: Link | Error) -> None:
        now = time.monotonic()
        self._hang_up()
        if not isinstance(outcome, Error):
            sock, attach_name, daemon = outcome
            self._daemon, self._backoff = _FrameSocket(sock), Backoff(*_PAUSES)
            self._session.connected(self._daemon.put, attach_name, daemon)
        elif outcome.errno in _MAY_PASS and not isinstance(outcome, Stopped) and now < self._waits_until:
            self._upstream.health = RECONNECTING
            self._next_try = now + self._backoff.next()
        else:
            self._waits_until = 0
            self._session.fail_held(outcome, before=now)

    def _serve_client(self, events: int) -> None:
        for frame in self._client.serve(events):
            if len(frame) > self._session.msize:
                raise ProtocolError
            if frame[4] in _OURS:
                self._client.put(self._answer(bytes(frame)))
            else:
                self._session.from_client(frame.tobytes())

    def _serve_daemon(self, daemon: _FrameSocket, events: int) -> None:
        try:
            for frame in daemon.serve(events):
                self._session.from_daemon(frame)
        except (EOFError, ProtocolError):
            self._hang_up()
            self._upstream.health, self._waits_until = RECONNECTING, time.monotonic() + PATIENCE
            self._session.lost(daemon.written)

    def _answer(self, frame: bytes) -> bytes:
        """Answer a Thealth; or a Tversion, which begins a new session."""
        tag = codec.HEADER.unpack_from(frame)[2]
        if frame[4] == codec.Thealth.number:
            return codec.Rhealth.encode(tag, (json.dumps(self._upstream.facts()),))
        try:
            msize, version = codec.negotiate(*codec.Tversion.decode(frame))
        except Error as error:
            return codec.error_reply(self._session.version, self._session.msize, tag, error)
        self._hang_up()
        self._session = Session(self._client.put, self._client.shut_down, self._upstream.unread)
        self._session.msize, self._session.version = msize, version
        self._waits_until = time.monotonic() + PATIENCE * bool(version)
        return codec.Rversion.encode(tag, (msize, version or "unknown"))

    def _has_room(self, backlog: int) -> bool:
        return max(backlog, len(self._client.queued)) <= _MAX_BACKLOG and self._session.kept <= _MAX_KEPT

    def _hang_up(self) -> None:
        if self._daemon is not None:
            self._daemon.socket.close()
        if self._dialling is not None:
            self._dialling.done.close()
        self._daemon = self._dialling = None


class _Dial:
    """One try to connect. It runs in a thread, so that the client can still flush its requests."""

    def __init__(self, upstream: Upstream, session: Session) -> None:
        self.outcome: Link | Error = Error(errno.EIO, "internal error in the relay")

        def work() -> None:
            with signal:
                self.outcome = upstream.dial(session.msize, session.version)

        self.done, signal = socket.socketpair()  # readable once there is an outcome
        in_thread(work)

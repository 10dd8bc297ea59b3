"""The stdio transport: a line per message, over a child's pipes. Each pipe has one owner."""

import contextlib
import errno
import fcntl
import os
import select
import sys
import termios
from collections.abc import Callable
from functools import partial

import gevent

from ninep_mcp.errors import Error
from ninep_mcp.mcp.rpc import Capped, Connection, Exchange, Listener
from ninep_mcp.mcp.transport.process import Process
from ninep_mcp.runtime import workers
from ninep_mcp.runtime.outbox import READABLE, Outbox
from ninep_mcp.runtime.pacing import paced_messages
from ninep_mcp.runtime.waits import Deadline, Flag, Waiter

_EXIT_GRACE = 1.0
_FEW_LINES, _STEP = 4, 16  # with one line to a step, a busy daemon would read only one reply in each pass
_PIECE, _MAX_PIPE = 1 << 16, 1 << 20
_MAX_QUEUED = 65536  # of notifications and answers, to a server that is not reading


class Stdio(Connection):
    name = "stdio"

    def __init__(self, process: Process, listener: Listener, max_message: int) -> None:
        super().__init__(listener, max_message)
        self.pid = process.pid
        self._process = process
        self._ending = Flag()
        self._asked = False
        self._outbox = Outbox(process.stdin, self._end)
        self._line = Capped(max_message)
        self._pumps = _Pump(process.stdout, self._take, by_line=True), _Pump(process.stderr, listener.on_output)
        gevent.spawn(self._supervise)
        process.exit.rawlink(lambda _: self._end())  # the end of its output is not enough: a grandchild can hold that

    def close(self) -> None:
        self._asked = self._asked or self.alive
        self._end()

    def send(self, message: bytes, exchange: Exchange | None = None) -> None:
        if exchange is not None:
            self._outbox.put(message, partial(self._started, exchange))
        elif len(self._outbox) < _MAX_QUEUED:
            self._outbox.put(message)

    def abandon(self, exchange: Exchange) -> None:
        self._outbox.withdraw(exchange.message)
        super().abandon(exchange)

    def _started(self, exchange: Exchange, position: int) -> None:
        exchange.sent = True
        exchange.position = position

    def _take(self, data: bytes) -> None:
        if not data:
            self._end()
        *ends, rest = (data or b"\n").split(b"\n")
        for end in ends:
            line, self._line = self._line, Capped(self.max_message)
            line.add(end)
            self.receive(line)
        self._line.add(rest)

    def _end(self) -> None:
        self.alive, self.is_closing = False, True
        self._ending.set()

    def _supervise(self) -> None:
        process, waiter = self._process, Waiter()
        waiter.wait(self._ending)
        self._outbox.close()
        process.find_members()  # while the child still runs
        if self._asked:
            os.close(process.stdin)
        process.exit.join(_EXIT_GRACE)
        status = process.exit.value
        process.end_tree()
        draining = Deadline(_EXIT_GRACE)
        for pump in self._pumps:
            waiter.wait_until(pump.dry, draining)
            pump.close()
        if not self._asked:
            how = f"was killed by signal {-status}" if status and status < 0 else f"exited with status {status}"
            how = "closed its input or output" if status is None else how
            self.problem = Error(errno.ENOTCONN, f"the server {how}")
            self._mark_unread()
            os.close(process.stdin)
        self.finish()

    def _mark_unread(self) -> None:
        """Mark as unsent each request that is still in a pipe with no reader, as it provably never ran."""
        poll = select.poll()
        poll.register(self._process.stdin, select.POLLOUT)
        if sys.platform == "linux" and any(events & select.POLLERR for _, events in poll.poll(0)):
            unread = int.from_bytes(fcntl.ioctl(self._process.stdin, termios.FIONREAD, bytes(4)), sys.byteorder)
            for exchange in self._pending.values():
                if exchange.position >= self._outbox.written - unread:
                    exchange.sent = False


class _Pump:
    """Read a pipe and pass on what it gives, with an empty piece at the end. It reads once in each pass of the loop."""

    def __init__(self, fd: int, take: Callable[[bytes], None], *, by_line: bool = False) -> None:
        """take may not block. by_line says that each line costs it time, so a flood of them must be paced."""
        self.dry = Flag()
        self._fd, self._take, self._by_line = fd, take, by_line
        self._is_closed = False
        self._taken = Flag()  # no lines are waiting for their turn
        self._taken.set()
        self._watcher = gevent.get_hub().loop.io(fd, READABLE)
        self._watcher.start(self._read)

    def close(self) -> None:
        """Pass on what has been read and what is now in the pipe, since a reply may be among it, and stop reading."""
        self._is_closed = True
        self._watcher.close()
        Waiter().wait(self._taken)
        with contextlib.suppress(BlockingIOError):
            self._take_lines(os.read(self._fd, _MAX_PIPE))
        os.close(self._fd)

    def _read(self) -> None:
        try:
            data = os.read(self._fd, _MAX_PIPE)
        except BlockingIOError:
            return
        if len(data) >= _PIECE and b"\n" not in data:  # a large message, which would take thousands of passes
            with contextlib.suppress(OSError, AttributeError):
                fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, _MAX_PIPE)
        if self._by_line and data.count(b"\n") > _FEW_LINES:
            self._watcher.stop()
            self._taken = Flag()
            workers.spawn(partial(self._take_lines, data))
            return
        if not data:
            self._watcher.stop()
            self.dry.set()
        self._take(data)

    def _take_lines(self, data: bytes) -> None:
        lines = data.splitlines(keepends=True)
        for at in paced_messages(range(0, len(lines), _STEP)):
            self._take(b"".join(lines[at : at + _STEP]))
        self._taken.set()
        if not self._is_closed:
            self._watcher.start(self._read)

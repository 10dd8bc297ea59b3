"""The stdio transport: a line per message, over a child's pipes. Each pipe has one owner."""

import errno
import fcntl
import os
import select
import sys
import termios
from collections.abc import Callable
from functools import partial

import gevent
from gevent.socket import wait_read

from ninep_mcp.errors import Error
from ninep_mcp.mcp.process import Process
from ninep_mcp.mcp.rpc import Capped, Connection, Exchange, Listener
from ninep_mcp.outbox import Outbox
from ninep_mcp.waits import Flag, Waiter

_EXIT_GRACE = 1.0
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
        self._readers = [
            gevent.spawn(_pump, process.stdout, self._take),
            gevent.spawn(_pump, process.stderr, listener.on_output),
        ]
        gevent.spawn(self._supervise)
        gevent.spawn(self._await_exit)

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
        self.cancel(exchange)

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

    def _await_exit(self) -> None:
        # The end of its output is not enough: a grandchild can hold the pipes open.
        Waiter().wait(self._process.exited)
        self._end()

    def _supervise(self) -> None:
        process, waiter = self._process, Waiter()
        waiter.wait(self._ending)
        self._outbox.close()
        process.family()
        if self._asked:
            os.close(process.stdin)
        exited = waiter.wait(process.exited, _EXIT_GRACE)
        process.end_family()
        gevent.joinall(self._readers, timeout=_EXIT_GRACE)
        gevent.killall(self._readers)  # they block only before a read, so nothing is lost
        os.close(process.stdout)
        os.close(process.stderr)
        if not self._asked:
            how = process.how_it_ended() if exited else "closed its input or output"
            self.problem = Error(errno.ENOTCONN, f"the server {how}")
            self._mark_unread()
            os.close(process.stdin)
        self.finish()

    def _mark_unread(self) -> None:
        """A request that is still in a pipe which nobody can read any more provably never ran."""
        poll = select.poll()
        poll.register(self._process.stdin, select.POLLOUT)
        if sys.platform == "linux" and any(events & select.POLLERR for _, events in poll.poll(0)):
            unread = int.from_bytes(fcntl.ioctl(self._process.stdin, termios.FIONREAD, bytes(4)), sys.byteorder)
            for exchange in self._pending.values():
                if exchange.position >= self._outbox.written - unread:
                    exchange.sent = False


def _pump(fd: int, take: Callable[[bytes], None]) -> None:
    """Hand over all that a pipe gives, then an empty piece. It waits each time, so a flood starves nobody."""
    while True:
        wait_read(fd)
        try:
            data = os.read(fd, 65536)
        except BlockingIOError:
            continue
        take(data)
        if not data:
            return

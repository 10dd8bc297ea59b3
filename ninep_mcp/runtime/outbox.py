"""Write to a socket or pipe without blocking. Messages leave whole and in order; what must wait is queued."""

import os
from collections import deque
from collections.abc import Callable

import gevent

from ninep_mcp.runtime.quota import Quota, Share
from ninep_mcp.runtime.span import Data, Span, cut, load
from ninep_mcp.runtime.waits import Flag

READABLE, _WRITABLE = 1, 2  # what a watcher of the event loop waits for
_PIECE = 1 << 18  # about what a socket takes at once
_ENTRY = 256  # the memory that a place in the queue takes

# Called with the position of a message in the stream, as soon as its first byte has left.
Started = Callable[[int], None]


class Outbox:
    def __init__(self, fd: int, on_broken: Callable[[], None], memory: Callable[[], Quota] | None = None) -> None:
        """The descriptor must not block; the caller closes it, after close(). The queue counts against memory."""
        self.written = 0
        self.backlog = 0
        self._fd = fd
        self._on_broken = on_broken
        self._memory = memory
        self._queue: deque[tuple[Data, Started | None, Share | None]] = deque()
        self._done = 0  # bytes of the first queued message that have left
        self._watcher = gevent.get_hub().loop.io(fd, _WRITABLE)
        self.emptied = Flag()  # made anew whenever there comes to be a backlog
        self._closed = False

    def __len__(self) -> int:
        return len(self._queue)

    def put(self, message: Data, started: Started | None = None) -> None:
        if self._closed:
            return
        if not self._queue:
            done = self._write(message, started)
            if done == len(message) or self._closed:
                return
            self._done = done
            self.emptied = Flag()
            self._watcher.start(self._drain)
        cost = _ENTRY if isinstance(message, Span) else _ENTRY + len(message)
        self._queue.append((message, started, self._memory().force(cost) if self._memory else None))
        self.backlog += len(message)

    def put_both(self, head: bytes, body: Data) -> None:
        """Put one message that is in two parts. The body is copied only if it is in memory and must wait."""
        done = 0
        if not self._queue and not self._closed:
            try:
                done = os.writev(self._fd, (head, body[:_PIECE].load() if isinstance(body, Span) else body))
                self.written += done
            except OSError:  # put() will meet it again
                pass
        if done < len(head):
            self.put(head[done:])
        if (done := max(0, done - len(head))) < len(body):
            rest = body[done:]
            self.put(rest if isinstance(rest, Span) else bytes(rest))  # a view would keep all of its source alive

    def withdraw(self, message: bytes) -> None:
        """Take a message back, unless it has begun to leave."""
        for index, (queued, _, _) in enumerate(self._queue):
            if queued is message and (index or not self._done):
                del self._queue[index]
                self.backlog -= len(message)
                return

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._watcher.close()
            while self._queue:
                self._pop()
            self.emptied.set()

    def _write(self, data: Data, started: Started | None) -> int:
        try:
            count = os.write(self._fd, load(data[:_PIECE]) if isinstance(data, Span) else data)
        except BlockingIOError:
            return 0
        except OSError:
            self.close()
            self._on_broken()
            return 0
        if started is not None:
            started(self.written)
        self.written += count
        return count

    def _drain(self) -> None:
        while self._queue:
            message, started, _ = self._queue[0]
            self._done += self._write(cut(message, self._done, len(message)), None if self._done else started)
            if self._done < len(message):
                return
            self._pop()
        self._watcher.stop()
        self.emptied.set()

    def _pop(self) -> None:
        message, _, share = self._queue.popleft()
        self.backlog -= len(message)
        self._done = 0
        if share is not None:
            share.close()

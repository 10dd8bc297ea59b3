"""The one writer of a socket or pipe: messages leave whole and in order, and putting one never blocks."""

import contextlib
import os
from collections import deque
from collections.abc import Callable

import gevent

from ninep_mcp.runtime.waits import Flag, Waiter

READABLE, _WRITABLE = 1, 2  # what a watcher of the event loop waits for

# Told where in the stream its message begins, as soon as the first byte has left.
Started = Callable[[int], None]


class Outbox:
    def __init__(self, fd: int, on_broken: Callable[[], None]) -> None:
        """The descriptor must not block, and stays the caller's to close, after close()."""
        self.written = 0
        self.backlog = 0
        self._fd = fd
        self._on_broken = on_broken
        self._queue: deque[tuple[bytes | memoryview, Started | None]] = deque()
        self._done = 0  # bytes of the first queued message that have left
        self._watcher = gevent.get_hub().loop.io(fd, _WRITABLE)
        self._emptied = Flag()
        self._closed = False

    def __len__(self) -> int:
        return len(self._queue)

    def put(self, message: bytes | memoryview, started: Started | None = None) -> None:
        if self._closed:
            return
        if not self._queue:
            done = self._write(message, started)
            if done == len(message) or self._closed:
                return
            self._done = done
            self._emptied = Flag()
            self._watcher.start(self._drain)
        self._queue.append((message, started))
        self.backlog += len(message)

    def put_both(self, head: bytes, body: bytes | memoryview) -> None:
        """One message in two parts, which are joined only if they cannot leave at once."""
        done = 0
        if not self._queue and not self._closed:
            with contextlib.suppress(OSError):  # put() will meet it again
                done = os.writev(self._fd, (head, body))
                self.written += done
        if done < len(head) + len(body):
            self.put(head[done:] + body[max(0, done - len(head)) :])

    def withdraw(self, message: bytes) -> None:
        """Take a message back, unless it has begun to leave."""
        for index, (queued, _) in enumerate(self._queue):
            if queued is message and (index or not self._done):
                del self._queue[index]
                self.backlog -= len(message)
                return

    def wait_below(self, backlog: int) -> None:
        while self.backlog > backlog:
            Waiter().wait(self._emptied)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._watcher.close()
            self._queue.clear()
            self.backlog = 0
            self._emptied.set()

    def _write(self, data: bytes | memoryview, started: Started | None) -> int:
        try:
            count = os.write(self._fd, data)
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
            message, started = self._queue[0]
            self._done += self._write(memoryview(message)[self._done :], None if self._done else started)
            if self._done < len(message):
                return
            self._queue.popleft()
            self.backlog -= len(message)
            self._done = 0
        self._watcher.stop()
        self._emptied.set()

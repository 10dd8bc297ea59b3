"""Waiting and cancelling.

Work is cancelled at a named wait, never by killing its greenlet: a killed greenlet loses what it had dequeued.
A function that may block takes a Waiter, and blocks only through it.
"""

import contextlib
import errno
import time
from collections import OrderedDict
from collections.abc import Iterator

from gevent.hub import Waiter as Sleeper

from ninep_mcp.errors import Error

_ONE_LOOK, _LATE, _GRACE = 0.005, 0.05, 2.0  # seconds; see Deadline.grace


class Interrupted(Exception):
    """Whoever was waiting no longer wants the answer."""


class Flag:
    """An event that is set once and never cleared."""

    __slots__ = ("is_set", "sleepers")

    def __init__(self) -> None:
        self.is_set = False
        self.sleepers: list[Sleeper[None]] = []

    def set(self) -> None:
        self.is_set = True
        for sleeper in self.sleepers:
            _wake(sleeper)


class Waiter:
    """A cancellable wait. After interrupt(), waiting on an unset flag raises Interrupted."""

    def __init__(self) -> None:
        self.interrupted = False
        self._sleeper: Sleeper[None] | None = None

    def interrupt(self) -> None:
        self.interrupted = True
        self.wake()

    def will_block(self) -> None:
        """Called before each wait that really blocks."""

    def wait(self, flag: Flag, timeout: float | None = None) -> bool:
        """Return whether the flag was set in time. A set flag wins over an interruption."""
        if not flag.is_set and not self.interrupted:
            self.will_block()
            sleeper = self._sleeper = Sleeper()
            flag.sleepers.append(sleeper)
            timer = None if timeout is None else sleeper.hub.loop.timer(timeout)
            try:
                if timer is not None:
                    timer.start(sleeper.switch, None, update=True)
                sleeper.get()
            finally:
                flag.sleepers.remove(sleeper)
                if timer is not None:
                    timer.close()
        if self.interrupted and not flag.is_set:
            raise Interrupted
        return flag.is_set

    def wait_until(self, flag: Flag, deadline: "Deadline") -> bool:
        """Return whether the flag was set in time, allowing for an answer that came while the daemon was paused."""
        try:
            deadline.waiter = self
            while not self.wait(flag, deadline.left):
                if (deadline.left or 0) < _ONE_LOOK:  # or else it has been moved
                    return self.wait(flag, deadline.grace())
            return True
        finally:
            deadline.waiter = None

    def wake(self) -> None:
        if self._sleeper is not None:
            _wake(self._sleeper)

    def check(self) -> None:
        if self.interrupted:
            raise Interrupted


def _wake(sleeper: "Sleeper[None]") -> None:
    """Wake a sleeper. This is harmless if it has already woken."""
    sleeper.hub.loop.run_callback(sleeper.switch, None)


class Deadline:
    def __init__(self, seconds: float | None, setting: str = "") -> None:
        """Start a deadline. If seconds is None, it never passes. setting names it in the config, for its error."""
        self._setting = setting
        self._had_grace = False
        self.waiter: Waiter | None = None  # the one that is in wait_until
        self._start = time.monotonic()
        self.seconds = seconds
        self._end = None if seconds is None else self._start + seconds

    def move(self, seconds: float) -> None:
        """Make it so many seconds from its start."""
        self.seconds, self._end = seconds, self._start + seconds
        if self.waiter is not None:
            self.waiter.wake()

    @property
    def left(self) -> float | None:
        return None if self._end is None else max(0.0, self._end - time.monotonic())

    def within(self, seconds: float) -> "Deadline":
        left = self.left
        return self if left is not None and left < seconds else Deadline(seconds)

    def grace(self) -> float:
        """Return how much longer to wait, now that the time is up.

        If we noticed that late, the daemon was paused or busy, and the answer may be lying unread. The deadline then
        moves, once. Otherwise one more look at the sockets is enough.
        """
        now = time.monotonic()
        if self._end is None or now - self._end < _LATE or self._had_grace:
            return _ONE_LOOK
        self._end, self._had_grace = now + _GRACE, True
        return _GRACE

    def error(self, state: str) -> Error:
        advice = self._setting and f" (the setting is {self._setting})"
        return Error(errno.EIO, f"timed out after {self.seconds:g} s, {state}{advice}", public=True)


class FairSemaphore:
    """Let so many in at once, and the others in the order that they came."""

    def __init__(self) -> None:
        self.limit: int | None = None
        self._inside = 0
        self._queue = OrderedDict[Flag, None]()

    def set_limit(self, limit: int | None) -> None:
        self.limit = limit
        while self._queue and (self.limit is None or self._inside < self.limit):
            self._inside += 1
            self._queue.popitem(last=False)[0].set()

    @contextlib.contextmanager
    def acquired(self, waiter: Waiter) -> Iterator[None]:
        self._queue[ours := Flag()] = None
        self.set_limit(self.limit)
        try:
            waiter.wait(ours)
            yield
        finally:
            self._queue.pop(ours, None)
            self._inside -= ours.is_set
            self.set_limit(self.limit)

"""Waiting and cancelling.

Work is cancelled at a named wait, never by killing its greenlet: a killed greenlet loses what it had dequeued.
A function that may block takes a Waiter, and blocks only through it.
"""

import errno
import time

from gevent.event import Event

from ninep_mcp.errors import Error


class Interrupted(Exception):
    """Whoever was waiting no longer wants the answer."""


class Flag:
    """Something that happens once."""

    __slots__ = ("is_set", "sleepers")

    def __init__(self) -> None:
        self.is_set = False
        self.sleepers: list[Event] = []

    def set(self) -> None:
        self.is_set = True
        for sleeper in self.sleepers:
            sleeper.set()


class Waiter:
    """One greenlet's right to wait, which another may withdraw."""

    def __init__(self) -> None:
        self.interrupted = False
        self._sleeper: Event | None = None

    def interrupt(self) -> None:
        self.interrupted = True
        if self._sleeper is not None:
            self._sleeper.set()

    def will_block(self) -> None:
        """Called before each wait that really blocks."""

    def wait(self, flag: Flag, timeout: float | None = None) -> bool:
        """Return whether the flag was set in time. A set flag wins over an interruption."""
        if not flag.is_set and not self.interrupted:
            self.will_block()
            sleeper = self._sleeper = Event()
            flag.sleepers.append(sleeper)
            try:
                sleeper.wait(timeout)
            finally:
                flag.sleepers.remove(sleeper)
        if self.interrupted and not flag.is_set:
            raise Interrupted
        return flag.is_set

    def check(self) -> None:
        if self.interrupted:
            raise Interrupted


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        """None is never."""
        self.seconds = seconds
        self._end = None if seconds is None else time.monotonic() + seconds

    @property
    def left(self) -> float | None:
        return None if self._end is None else max(0.0, self._end - time.monotonic())

    def within(self, seconds: float) -> "Deadline":
        left = self.left
        return self if left is not None and left < seconds else Deadline(seconds)

    def error(self, state: str) -> Error:
        return Error(errno.EIO, f"timed out after {self.seconds:g} s, {state}")

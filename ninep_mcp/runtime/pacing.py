"""Share the processor: long work pauses often, so that the event loop can serve everyone else.

Paused greenlets wait in a queue, and one of them goes on at each pass of the loop. So a pass stays short however many
there are. gevent.sleep(0) would not do: it runs 50 greenlets before it thinks of looking at a socket.

A turn is as long as the rest of the pass was, within bounds: short beside a few callers, and no less than half of a
busy daemon's time.

Anything may have changed after a pause, as after any wait. The loop's own callbacks cannot pause.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from time import monotonic
from typing import TypeVar

import gevent
from gevent.hub import Waiter as Sleeper
from gevent.lock import RLock
from greenlet import getcurrent, greenlet

T = TypeVar("T")

_MIN_TURN, _MAX_TURN = 0.0002, 0.004
_last_turn_end, _is_scheduled = 0.0, False
_queue: "deque[Sleeper[None]]" = deque()
# For a greenlet, what to call before it pauses. The 9P server uses it to go on reading a connection meanwhile.
before_pause: dict[greenlet, Callable[[], None]] = {}


class Pacer:
    """Call it between the steps of long work. It pauses whenever the work has had its turn."""

    def __init__(self) -> None:
        self._end, self._turns = monotonic() + _MIN_TURN, 0

    def __call__(self) -> None:
        global _last_turn_end
        if (now := monotonic()) > self._end:
            if self._turns:  # it may have let what it woke run meanwhile, and that was part of its turn
                _last_turn_end = now
            pause()
            now = monotonic()
            self._end, self._turns = now + min(max(now - _last_turn_end, _MIN_TURN), _MAX_TURN), self._turns + 1


def paced(items: Iterable[T]) -> Iterator[T]:
    """Give each item, pausing between them as a Pacer does."""
    pace = None
    for item in items:
        if pace is None:
            pace = Pacer()
        else:
            pace()
        yield item


def paced_messages(messages: Sequence[T]) -> Iterator[T]:
    """Give each message as paced() does. The work that it starts or wakes runs before the next, and so counts too."""
    for message in paced(messages):
        yield message
        if len(messages) > 1:
            gevent.sleep(0)


class Lock(RLock):
    """A re-entrant lock for work that pauses. Waiting for it counts as a pause."""

    def __enter__(self) -> bool:
        if not self.acquire(blocking=False):
            _announce_pause()
            self.acquire()
        return True


def pause() -> None:
    """Wait for a turn. Call it before a slow step that cannot be divided."""
    global _last_turn_end, _is_scheduled
    _announce_pause()
    if not _is_scheduled:
        _last_turn_end, _is_scheduled = monotonic(), True
        _schedule()
    sleeper: Sleeper[None] = Sleeper()
    _queue.append(sleeper)
    sleeper.get()


def _announce_pause() -> None:
    if announce := before_pause.get(getcurrent()):
        announce()


def _schedule() -> None:
    def resume() -> None:
        global _last_turn_end, _is_scheduled
        timer.close()
        _queue.popleft().switch(None)
        _last_turn_end, _is_scheduled = monotonic(), bool(_queue)
        if _is_scheduled:
            _schedule()

    timer = gevent.get_hub().loop.timer(0)
    timer.start(resume, update=True)

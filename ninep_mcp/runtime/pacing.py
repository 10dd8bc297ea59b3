"""Share the processor: long work pauses every few milliseconds, so that the event loop can serve everyone else.

Paused greenlets wait in one queue, and one of them goes on at each pass of the loop. So a pass stays short however many
there are. gevent.sleep(0) would not do: it runs 50 greenlets before it thinks of looking at a socket.

Anything may have changed after a pause, as after any wait. The loop's own callbacks cannot pause.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from time import monotonic
from typing import TypeVar

import gevent
from gevent.hub import Waiter as Sleeper

T = TypeVar("T")

_FIRST_TURN = 0.001  # short, because many requests may begin in one pass
_TURN = 0.004
_paused: "deque[Sleeper[None]]" = deque()


class Pacer:
    """Call it between the steps of long work. It pauses whenever the work has had its turn."""

    __slots__ = ("_end",)

    def __init__(self) -> None:
        self._end = monotonic() + _FIRST_TURN

    def __call__(self) -> None:
        if monotonic() > self._end:
            pause()
            self._end = monotonic() + _TURN


def paced(items: Iterable[T]) -> Iterator[T]:
    """Give each item, pausing between them as a Pacer does."""
    end = None
    for item in items:
        if end is None:
            end = monotonic() + _FIRST_TURN
        elif monotonic() > end:
            pause()
            end = monotonic() + _TURN
        yield item


def pause() -> None:
    """Wait for a turn. Call it before a slow step that cannot be divided."""
    sleeper: Sleeper[None] = Sleeper()
    _paused.append(sleeper)
    if len(_paused) == 1:
        _schedule()
    sleeper.get()


def _schedule() -> None:
    def resume() -> None:
        timer.close()
        sleeper = _paused.popleft()
        if _paused:
            _schedule()
        sleeper.switch(None)

    timer = gevent.get_hub().loop.timer(0)
    timer.start(resume)

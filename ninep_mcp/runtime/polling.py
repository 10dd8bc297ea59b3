"""Busy polling: after sending a message, look for the next one for a moment before going to sleep.

Messages come in runs: a call is five requests, and a cat on a mount about a dozen. Waking a core that has gone to
sleep, and filling its caches again, takes longer than answering one. This pays only while the core has no other work,
so each look offers it to other processes, and polling is left off if one of them keeps it. The first time that is
brief, as it may be only a command starting up; if it happens again soon, the core is busy, and it is for longer.
"""

import os
import select
from time import monotonic

WINDOW = 0.0003  # seconds, as are the next four
_KEPT_BY_ANOTHER, _SOON = 0.001, 0.1
FIRST_BACK_OFF, BACK_OFF = 0.02, 0.5

_not_before = float("-inf")


def await_events(poll: "select.poll") -> list[tuple[int, int]]:
    """Return poll.poll(), but sleep only if nothing comes in WINDOW seconds, or the core is wanted."""
    end = monotonic() + WINDOW
    while offer_core() and monotonic() < end:
        if events := poll.poll(0):
            return events
    return poll.poll()


def is_backing_off() -> bool:
    return monotonic() < _not_before


def offer_core() -> bool:
    """Let a process that waits for this core run first. Returns False, and does not, if one has lately kept it."""
    global _not_before
    if (before := monotonic()) < _not_before:
        return False
    os.sched_yield()
    if (after := monotonic()) - before < _KEPT_BY_ANOTHER:
        return True
    _not_before = after + (BACK_OFF if before < _not_before + _SOON else FIRST_BACK_OFF)
    return False

"""Keep a view's calls, and change their states.

A call with a lease is never dropped. Whoever still needs a call holds one: its dispatch, an open file, a request of the
bridge. For a caller who will come back for it, the store holds one itself, for a time. Calls with no lease are kept as
a convenience, and are dropped, oldest first, to make room.
"""

import errno
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import gevent

from ninep_mcp.errors import Error, ExitStatus, status_if_unsent
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.calls.call import Call, Lease, Pickup, State
from ninep_mcp.hub.calls.spill import SMALL, Spill
from ninep_mcp.hub.events import CallEnded, CallStarted, Publisher
from ninep_mcp.hub.keys import Key
from ninep_mcp.runtime.quota import Quota

KEPT_PER_TOOL = 100
RESERVED_SECONDS = 60.0
UNREAD_SECONDS = 600.0
READ_SECONDS = 30.0  # from the first read of an outcome, for reading its other parts
OVERHEAD = 2048  # the memory that a call takes, besides its data


@dataclass
class _Tool:
    calls: dict[int, Call] = field(default_factory=dict)
    unleased: dict[Call, None] = field(default_factory=dict)  # oldest first
    latest: Call | None = None  # the one that ended last


class CallStore:
    def __init__(self, memory: Quota, spill: Spill, events: Publisher, numbers: Callable[[int], range]) -> None:
        """numbers gives the next block of call numbers after a given one."""
        self.max_calls = 0
        self.running: dict[Call, Lease] = {}
        self._memory, self._spill, self._events = memory, spill, events
        self._numbers = _count(numbers)
        self._tools: dict[Key, _Tool] = {}
        self._reserved: set[Call] = set()
        self._unleased: dict[Call, None] = {}  # of every tool, oldest first
        self._timed: dict[Call, tuple[Lease, Any]] = {}  # our own leases, each with its timer

    def keys(self) -> list[Key]:
        """Return the tools and prompts that have had a call."""
        return list(self._tools)

    def calls(self, key: Key) -> dict[int, Call]:
        return self._tools[key].calls if key in self._tools else {}

    def latest(self, key: Key) -> Call | None:
        return self._tools[key].latest if key in self._tools else None

    def has_leased(self, key: Key) -> bool:
        return key in self._tools and len(self._tools[key].calls) > len(self._tools[key].unleased)

    def is_awaited(self, call: Call) -> bool:
        """Return whether anyone is known to be after its outcome."""
        is_only_offered = call in self._timed and (call.is_read or call.pickup is Pickup.LATEST)
        return call.leases > is_only_offered

    def new(self, key: Key, caller: Caller, pickup: Pickup) -> Lease:
        """Add a call that is about to be started or failed. It cannot be refused, as a refusal is a call too."""
        call = Call(next(self._numbers), key, caller, pickup, self._memory.force(OVERHEAD))
        tool = self._tools.get(key) or self._tools.setdefault(key, _Tool())
        tool.calls[call.number] = call
        return self.lease(call)

    def reserve(self, key: Key, caller: Caller, pickup: Pickup) -> Lease:
        """Add a call whose arguments will come later. Raises Error past a limit."""
        if len(self._reserved) >= self.max_calls:
            raise Error(errno.EAGAIN, f"past the limit on reserved calls ({self.max_calls})")
        self._memory.make_room(OVERHEAD)
        lease = self.new(key, caller, pickup)
        self._reserved.add(lease.call)
        if pickup is Pickup.DIRECTORY:
            lease.call.takes_questions = True
            self._hold(lease.call, RESERVED_SECONDS)
        return lease

    def lease(self, call: Call) -> Lease:
        if call in self._unleased:
            del self._unleased[call], self._tools[call.key].unleased[call]
        call.leases += 1
        return Lease(call, self._release)

    def start(self, call: Call, arguments: bytes) -> None:
        """Mark a call as running. Raises Error if there is no room for it, or no room on disk for results."""
        if len(self.running) >= self.max_calls:
            raise Error(errno.EAGAIN, f"past the limit on running calls ({self.max_calls})")
        self._spill.disk.make_room(1)
        call.memory.grow(len(arguments))
        self._reserved.discard(call)
        self.running[call] = self.lease(call)
        call.state, call.arguments = State.RUNNING, arguments
        call.started = call.changed = time.time_ns()
        count_in_flight(call, 0)
        self._events.publish(call.key.server, CallStarted(), call.ref)

    def cancel(self, call: Call) -> None:
        self.refuse(call, Error(errno.ECANCELED, "cancelled before it was sent"))
        call.waiter.interrupt()

    def refuse(self, call: Call, error: Error) -> None:
        """End a call without sending it. Nothing happens to one that has started or ended."""
        if call.state is State.NEW:
            self.end(call, status_if_unsent(error), error)

    def end(self, call: Call, status: ExitStatus, error: Error | None) -> None:
        """Record the outcome, wake whoever waits for it, and publish CallEnded. This cannot fail for want of room."""
        is_cancelled = error is not None and error.errno == errno.ECANCELED
        call.state = State.DONE if error is None else State.CANCELLED if is_cancelled else State.FAILED
        call.exit_status, call.error, call.changed, call.questions = status, error and error.again(), time.time_ns(), []
        self._reserved.discard(call)
        with self.running.pop(call, None) or self.lease(call):
            self._count_memory(call)
            if call.pickup is Pickup.LEASE:
                self.mark_read(call)
            else:
                self._hold(call, UNREAD_SECONDS)
            call.done.set()
            if not call.help:
                self._make_latest(call)
                self._events.publish(call.key.server, _ended(call), call.ref)
        self._memory.shed()

    def mark_read(self, call: Call) -> None:
        """Stop waiting for the caller, except for a little while if it may want another of the call's files."""
        if not call.is_read and call.state not in (State.NEW, State.RUNNING):
            call.is_read = True
            has_more = call.pickup is Pickup.DIRECTORY or (call.result is not None and call.result.attachments)
            if has_more or call in self._timed:
                self._hold(call, READ_SECONDS if has_more and not call.is_orphan else None)

    def forget_server(self, server: str) -> None:
        """Drop its calls as soon as nobody needs them, so that a new server of that name inherits no result."""
        for key, tool in [each for each in self._tools.items() if each[0].server == server]:
            tool.latest = None
            for call in list(tool.calls.values()):
                with self.lease(call):
                    call.is_orphan = True
                    if call.is_read or call.pickup is Pickup.LATEST or call.state is State.NEW:
                        self._hold(call, None)
            if not tool.calls:
                self._tools.pop(key, None)

    def drop_oldest(self, *, large_only: bool = False) -> bool:
        """Drop a call to make room: one with no lease, or else one that has been read. Returns whether it could."""
        read = (call for call in self._timed if call.is_read and call.leases == 1)
        spare = itertools.chain(self._unleased, read)
        call = next((call for call in spare if not large_only or _is_large(call)), None)
        if call is None:
            return False
        self._hold(call, None)
        if call in self._unleased:
            self._drop(call)
        return True

    def _count_memory(self, call: Call) -> None:
        """Hand large arguments to the spill, and count what stays with the call."""
        if isinstance(call.arguments, bytes) and len(call.arguments) >= SMALL:
            call.memory.close()
            (call.arguments,) = self._spill.keep([call.arguments])
        size = OVERHEAD + (len(call.error.message) if call.error else 0)
        for part in (len(call.arguments), len(call.help), call.result.size if call.result else 0):
            size += part if part < SMALL else 0
        call.memory.resize(size)

    def _make_latest(self, call: Call) -> None:
        tool = self._tools[call.key]
        if call.is_orphan:
            if call.pickup is Pickup.LATEST:
                self.mark_read(call)
            return
        previous, tool.latest = tool.latest, call
        if previous is not None and previous.pickup is Pickup.LATEST:
            self.mark_read(previous)

    def _hold(self, call: Call, seconds: float | None) -> None:
        """Replace our own lease on a call with one that lasts so long, or with none."""
        old = self._timed.pop(call, None)
        if seconds is not None:
            timer = gevent.get_hub().loop.timer(seconds)
            timer.start(self._hold, call, None, update=True)
            self._timed[call] = self.lease(call), timer
        if old is not None:
            old[1].close()
            old[0].close()

    def _release(self, call: Call) -> None:
        call.leases -= 1
        if call.leases:
            return
        tool = self._tools[call.key]
        self._unleased[call] = tool.unleased[call] = None
        call.is_read = True  # so that no later read brings a lease back
        if call.state is State.NEW or call.is_orphan:
            self._drop(call)
        elif len(tool.unleased) + (tool.latest in self._timed) > KEPT_PER_TOOL:
            self._drop(next(old for old in tool.unleased if old is not tool.latest))

    def _drop(self, call: Call) -> None:
        tool = self._tools[call.key]
        del self._unleased[call], tool.unleased[call], tool.calls[call.number]
        self._reserved.discard(call)
        call.memory.close()
        if tool.latest is call:  # an empty .result would say that no call was ever made
            tool.latest = Call(call.number, call.key, call.caller, Pickup.LEASE, call.memory)
            tool.latest.error = Error(errno.EFBIG, f"the outcome of call {call.number} was dropped to make room")
        if not tool.calls and tool.latest is None:
            del self._tools[call.key]


def count_in_flight(call: Call, reply_size: int) -> None:
    """Count what a running call has in memory: its arguments, their copy in the request, and so much of the reply."""
    if call.state is State.RUNNING:
        call.memory.resize(OVERHEAD + 2 * len(call.arguments) + reply_size)


def _is_large(call: Call) -> bool:
    """Return whether it has anything that is on disk, or soon will be."""
    return max(len(call.arguments), call.result.size if call.result else 0) >= SMALL or bool(call.rendered)


def _ended(call: Call) -> CallEnded:
    milliseconds, error = (call.changed - (call.started or call.changed)) // 10**6, call.error
    cause = (error.message[:300], errno.errorcode.get(error.errno)) if error else ()
    return CallEnded(call.state, call.exit_status, milliseconds, *cause)


def _count(numbers: Callable[[int], range]) -> Iterator[int]:
    last = 0
    while True:
        block = numbers(last)
        yield from block
        last = block[-1]

"""Keep a view's calls, and change their states.

A call goes through three stages of being kept:

1. Leased: it is never dropped. Whoever needs a call holds a lease: its dispatch, an open file, a request of the bridge.
   For a caller who will come back, the store holds one itself: RESERVED_SECONDS for the arguments, and UNREAD_SECONDS
   for reading the outcome (see Pickup).
2. Recent: for RECENT_SECONDS after its outcome was first read, if it has other files that its caller may want.
3. Old: it is among the last KEPT_PER_TOOL of its tool.

To make room, old calls are dropped first and then recent ones, oldest first. Neither kind outlasts its server,
and an unread call outlasts it by RECENT_SECONDS, in case an edit of the config brings the server straight back.
"""

import errno
import itertools
import time
from collections import OrderedDict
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
from ninep_mcp.runtime.heap import collect_soon
from ninep_mcp.runtime.quota import Quota

KEPT_PER_TOOL = 100
RESERVED_SECONDS = 60.0
UNREAD_SECONDS = 600.0
RECENT_SECONDS = 30.0
OVERHEAD = 2048  # the memory that a call takes, besides its data
_PER_ATTACHMENT = 16
_CROWD = 1000  # calls, whose memory is worth a collection once they have gone


@dataclass
class _Tool:
    calls: dict[int, Call] = field(default_factory=dict)
    old: dict[Call, None] = field(default_factory=dict)  # oldest first
    latest: Call | None = None  # the one that ended last


class CallStore:
    def __init__(self, memory: Quota, spill: Spill, events: Publisher, numbers: Iterator[int]) -> None:
        self.max_calls = 0
        self.running: dict[Call, Lease] = {}
        self._memory, self._spill, self._events, self._numbers = memory, spill, events, numbers
        self._tools: dict[Key, _Tool] = {}
        self._reserved: set[Call] = set()
        self._count = self._most = 0  # of calls: now, and the most since the last collection
        self._awaited: dict[Call, tuple[Lease, Any]] = {}  # our own leases, each with the timer that ends it
        self._recent: dict[Call, Any] = {}  # each with its timer
        # The calls with no lease, oldest first, by whether they are recent and whether they are large.
        self._droppable = {kind: OrderedDict[Call, None]() for kind in itertools.product((False, True), repeat=2)}

    def keys(self) -> list[Key]:
        """Return the tools and prompts that have had a call."""
        return list(self._tools)

    def of(self, key: Key) -> dict[int, Call]:
        return self._tools[key].calls if key in self._tools else {}

    def latest(self, key: Key) -> Call | None:
        return self._tools[key].latest if key in self._tools else None

    def has_live_calls(self, key: Key) -> bool:
        """Return whether a tool has a leased or a recent call."""
        return key in self._tools and len(self._tools[key].calls) > len(self._tools[key].old)

    def live_calls(self) -> Iterator[Call]:
        """Give every leased or recent call."""
        tools = (tool for key, tool in self._tools.items() if self.has_live_calls(key))
        return (call for tool in tools for call in tool.calls.values() if call not in tool.old)

    def is_awaited(self, call: Call) -> bool:
        """Return whether anyone is known to want a call's outcome. That .result may be read does not count."""
        ours = 1 if call.pickup is Pickup.LATEST and call in self._awaited else 0
        return call.leases > ours

    def new(self, key: Key, caller: Caller, pickup: Pickup) -> Lease:
        """Add a call that is about to be started or failed. It cannot be refused, as a refusal is a call too."""
        call = Call(next(self._numbers), key, caller, pickup, self._memory.force(OVERHEAD))
        tool = self._tools.get(key) or self._tools.setdefault(key, _Tool())
        tool.calls[call.number] = call
        self._count += 1
        self._most = max(self._most, self._count)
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
            self._await_caller(lease.call, RESERVED_SECONDS)
        return lease

    def lease(self, call: Call) -> Lease:
        """The call must be one that of() has just given, or that has a lease already."""
        if call.queue is not None:
            self._dequeue(call)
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
        """End a new call now. A running one is interrupted where it waits, and ends once its transport has let go."""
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
        call.exit_status, call.error, call.changed, call.questions = status, error and error.copy(), time.time_ns(), ()
        self._reserved.discard(call)
        with self.running.pop(call, None) or self.lease(call):
            self._count_memory(call)
            if call.pickup is not Pickup.LEASE:
                self._await_caller(call, RECENT_SECONDS if call.is_orphan else UNREAD_SECONDS)
            elif call.result is not None and call.result.attachments:
                self._make_recent(call)
            call.done.set()
            if not call.help:  # or else it was no call, so only those who follow this one are told
                self._make_latest(call)
            self._events.publish(call.key.server, _ended(call), call.ref, to_all=not call.help)
        self._memory.shed()

    def mark_read(self, call: Call) -> None:
        """Stop waiting for the caller of a call that has ended. The call stays recent if it has more to read."""
        if call in self._awaited and call.state not in (State.NEW, State.RUNNING):
            if call.pickup is Pickup.DIRECTORY or (call.result is not None and call.result.attachments):
                self._make_recent(call)
            self._stop_waiting(call)

    def forget_server(self, server: str) -> None:
        """Drop its calls as soon as nobody needs them, so that a new server of that name inherits no result."""
        for key, tool in [each for each in self._tools.items() if each[0].server == server]:
            tool.latest = None
            for call in list(tool.calls.values()):
                with self.lease(call):
                    call.is_orphan = True
                    if call.pickup is Pickup.LATEST or call.state is State.NEW:
                        self._stop_waiting(call)
                    elif call in self._awaited and call.done.is_set:
                        self._await_caller(call, RECENT_SECONDS)
            if not tool.calls:
                self._tools.pop(key, None)

    def drop_oldest(self, *, large_only: bool = False) -> bool:
        """Drop one call to make room, and return whether there was one that has no lease."""
        for is_recent in (False, True):
            queues = [self._droppable[is_recent, is_large] for is_large in ((True,) if large_only else (True, False))]
            if heads := [next(iter(queue)) for queue in queues if queue]:
                self._drop(min(heads, key=lambda call: call.changed))
                return True
        return False

    def _count_memory(self, call: Call) -> None:
        """Hand large arguments to the spill, and count what stays with the call."""
        if isinstance(call.arguments, bytes) and len(call.arguments) >= SMALL:
            call.memory.close()
            (call.arguments,) = self._spill.keep([call.arguments])
        size = OVERHEAD + (len(call.error.message) if call.error else 0)
        for part in (len(call.arguments), len(call.help), call.result.size if call.result else 0):
            size += part if part < SMALL else 0
        call.memory.resize(size + (_PER_ATTACHMENT * len(call.result.attachments) if call.result else 0))

    def _make_latest(self, call: Call) -> None:
        """Show a call as its tool's .result. Nobody can come back there for the one before."""
        tool, hidden = self._tools[call.key], call if call.is_orphan else self._tools[call.key].latest
        tool.latest = tool.latest if call.is_orphan else call
        if hidden is not None and hidden.pickup is Pickup.LATEST:
            self.mark_read(hidden)

    def _await_caller(self, call: Call, seconds: float) -> None:
        """Hold a lease for a caller who will come back, in place of any earlier one."""
        lease = self.lease(call)
        self._stop_waiting(call)
        self._awaited[call] = lease, _timer(seconds, self._stop_waiting, call)

    def _stop_waiting(self, call: Call) -> None:
        if call in self._awaited:
            lease, timer = self._awaited.pop(call)
            timer.close()
            lease.close()

    def _make_recent(self, call: Call) -> None:
        self._recent[call] = _timer(RECENT_SECONDS, self._make_old, call)

    def _make_old(self, call: Call) -> None:
        with self.lease(call):  # whose end puts it in the right queue
            self._recent.pop(call).close()

    def _release(self, call: Call) -> None:
        call.leases -= 1
        if call.leases:
            return
        tool, is_recent = self._tools[call.key], call in self._recent
        call.queue = self._droppable[is_recent, _is_large(call)]
        call.queue[call] = None
        if call.state is State.NEW or call.is_orphan:
            self._drop(call)
        elif not is_recent:
            tool.old[call] = None
            if len(tool.old) + (tool.latest in self._awaited) > KEPT_PER_TOOL:
                self._drop(next(old for old in tool.old if old is not tool.latest))

    def _dequeue(self, call: Call) -> None:
        assert call.queue is not None
        del call.queue[call]
        if not call.queue:
            call.queue.clear()  # which frees its table; that has the size of the most calls that it ever had
        call.queue = None
        self._tools[call.key].old.pop(call, None)

    def _drop(self, call: Call) -> None:
        tool = self._tools[call.key]
        self._dequeue(call)
        del tool.calls[call.number]
        self._count -= 1
        if self._most >= 4 * self._count + _CROWD:
            self._most = self._count
            collect_soon()
        if call in self._recent:
            self._recent.pop(call).close()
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


def _timer(seconds: float, action: Callable[[Call], None], call: Call) -> Any:
    timer = gevent.get_hub().loop.timer(seconds)
    timer.start(action, call, update=True)
    return timer


def _is_large(call: Call) -> bool:
    """Return whether it has anything that is on disk, or soon will be."""
    return max(len(call.arguments), call.result.size if call.result else 0) >= SMALL or bool(call.rendered)


def _ended(call: Call) -> CallEnded:
    milliseconds, error = (call.changed - (call.started or call.changed)) // 10**6, call.error
    cause = (error.message[:300], errno.errorcode.get(error.errno)) if error else ()
    return CallEnded(call.state, call.exit_status, milliseconds, *cause)

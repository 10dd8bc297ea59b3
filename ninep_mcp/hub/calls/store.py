"""A view's calls: which are kept, and for how long.

A call is in exactly one of four tables: reserved, running, unread (made by reservation, and its result not yet
fetched) and spent. Only spent calls are dropped to make room.
"""

import errno
import time
from collections import Counter
from collections.abc import Callable, Iterator

from ninep_mcp.errors import Error
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.calls.call import OVERHEAD, Call, Keeper, Key
from ninep_mcp.hub.servers.backend import Backend

KEPT_PER_TOOL = 100
RESERVATION_SECONDS = 60
UNREAD_SECONDS = 600


class CallStore:
    def __init__(self, keeper: Keeper, numbers: Callable[[int], range]) -> None:
        """numbers gives the next block of call numbers after a given one."""
        self._keeper = keeper
        self.max_calls = 0
        self.running: dict[int, Call] = {}
        self._numbers = _count(numbers)
        self._by_tool: dict[Key, dict[int, Call]] = {}
        self._latest: dict[Key, Call] = {}
        self._reserved: dict[int, tuple[Call, float]] = {}  # each with its end, in order of time
        self._unread: dict[int, tuple[Call, float]] = {}
        self._spent: dict[int, Call] = {}
        self._spent_by_tool: dict[Key, dict[int, Call]] = {}
        self._started_by_reservation: set[int] = set()
        self._unspent: Counter[Key] = Counter()
        self._keys: dict[tuple[str, str], list[Key]] = {}

    def keys(self, server: str, kind: str) -> list[Key]:
        """Those that have had a call."""
        return self._keys.get((server, kind), [])

    def calls(self, key: Key) -> dict[int, Call]:
        self._expire()
        return self._by_tool.get(key, {})

    def latest(self, key: Key) -> Call | None:
        """The call that finished last."""
        return self._latest.get(key)

    def is_awaited(self, key: Key) -> bool:
        return self._unspent[key] > 0

    def is_wanted(self, call: Call) -> bool:
        """Whether someone has yet to fetch its outcome."""
        return call.number not in self._spent or call.pins > 1

    def is_reserved(self, call: Call) -> bool:
        self._expire()
        return call.number in self._reserved

    def reserve(self, key: Key, caller: Caller) -> Call:
        self._expire()
        if len(self._reserved) >= self.max_calls:
            raise Error(errno.EAGAIN, f"past the limit on reserved calls ({self.max_calls})")
        self._keeper.memory_quota.take(OVERHEAD)  # there must be room for its outcome, which cannot be refused later
        self._keeper.memory_quota.give(OVERHEAD)
        call = self.new(key, caller)
        call.takes_questions = True
        self._reserved[call.number] = call, time.monotonic() + RESERVATION_SECONDS
        return call

    def new(self, key: Key, caller: Caller) -> Call:
        """The caller must start or fail it at once."""
        if key not in self._by_tool:
            self._keys.setdefault((key.server, key.kind), []).append(key)
        call = Call(next(self._numbers), key, self._keeper, self._on_finished, caller)
        self._by_tool.setdefault(key, {})[call.number] = call
        self._unspent[key] += 1
        call.pin()
        return call

    def start(self, call: Call, backend: Backend, arguments: bytes, *, bare: bool) -> None:
        if len(self.running) >= self.max_calls:
            raise Error(errno.EAGAIN, f"past the limit on running calls ({self.max_calls})")
        call.start(backend, arguments, bare=bare)
        self.running[call.number] = call
        if self._reserved.pop(call.number, None):
            self._started_by_reservation.add(call.number)
        self._keeper.on_call_event(call, "call", {})

    def mark_read(self, call: Call) -> None:
        if self._unread.pop(call.number, None):
            self._spend(call)

    def _on_finished(self, call: Call) -> None:
        self.running.pop(call.number, None)
        if self._reserved.pop(call.number, None) or call.number in self._started_by_reservation:
            self._started_by_reservation.discard(call.number)
            self._unread[call.number] = call, time.monotonic() + UNREAD_SECONDS
        if not call.help:
            self._latest[call.key] = call
            fields = {"status": call.state, "exit": call.exit_status, "ms": call.milliseconds}
            self._keeper.on_call_event(
                call, "result", {**fields, "error": call.error.message[:300]} if call.error else fields
            )
        if call.number not in self._unread:
            self._spend(call)

    def forget_server(self, server: str) -> None:
        """So that a new server of that name does not inherit its results."""
        for call in [call for call in self._spent.values() if call.key.server == server]:
            self._drop(call)
        self._latest = {key: call for key, call in self._latest.items() if key.server != server}
        for key in [key for key, calls in self._by_tool.items() if key.server == server and not calls]:
            del self._by_tool[key], self._unspent[key]
            self._spent_by_tool.pop(key, None)
            self._keys[server, key.kind].remove(key)
            if not self._keys[server, key.kind]:
                del self._keys[server, key.kind]

    def drop_oldest(self) -> bool:
        """To make room."""
        self._expire()
        call = next((call for call in self._spent.values() if call.pins == 1), None)
        if call is None:
            return False
        self._drop(call)
        if self._latest.get(call.key) is call:
            # An empty .result would say that no call was ever made.
            marker = self._latest[call.key] = Call(call.number, call.key, self._keeper, self._on_finished, call.caller)
            marker.error = Error(errno.EFBIG, f"the outcome of call {call.number} was dropped to make room")
        return True

    def _spend(self, call: Call) -> None:
        self._unspent[call.key] -= 1
        siblings = self._spent_by_tool.setdefault(call.key, {})
        self._spent[call.number] = siblings[call.number] = call
        if len(siblings) > KEPT_PER_TOOL:
            self._drop(next(old for old in siblings.values() if old is not self._latest.get(call.key)))
        if call.key.server not in self._keeper.backends:  # it has outlasted its server
            self.forget_server(call.key.server)

    def _expire(self) -> None:
        now = time.monotonic()
        for table, end in ((self._reserved, self._lapse), (self._unread, self._spend)):
            while table and next(iter(table.values()))[1] < now:
                end(table.pop(next(iter(table)))[0])

    def _lapse(self, call: Call) -> None:
        if call.writers:
            self._reserved[call.number] = call, time.monotonic() + RESERVATION_SECONDS
            return
        self._unspent[call.key] -= 1
        self._forget(call)

    def _drop(self, call: Call) -> None:
        del self._spent[call.number], self._spent_by_tool[call.key][call.number]
        self._forget(call)

    def _forget(self, call: Call) -> None:
        del self._by_tool[call.key][call.number]
        call.unpin()


def _count(numbers: Callable[[int], range]) -> Iterator[int]:
    last = 0
    while True:
        block = numbers(last)
        yield from block
        last = block[-1]

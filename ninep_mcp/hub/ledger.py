"""A view's calls: which are kept, and for how long.

A call is in exactly one of four tables: reserved, running, unread (made by reservation, and its result not yet
fetched) and spent. Only spent calls are dropped to make room.
"""

import errno
import time

from ninep_mcp.errors import Error
from ninep_mcp.hub.backend import Backend
from ninep_mcp.hub.call import Call, Key
from ninep_mcp.quota import Quota

KEPT_PER_TOOL = 100
RESERVATION_SECONDS = 60
UNREAD_SECONDS = 600


class Ledger:
    def __init__(self, held: Quota, max_calls: int) -> None:
        self.held = held
        self.max_calls = max_calls
        self.running: dict[int, Call] = {}
        held.reclaim = self._drop_oldest
        self._last_number = 0
        self._by_tool: dict[Key, dict[int, Call]] = {}
        self._latest: dict[Key, Call] = {}
        self._reserved: dict[int, tuple[Call, float]] = {}  # each with its end, in order of time
        self._unread: dict[int, tuple[Call, float]] = {}
        self._spent: dict[int, Call] = {}
        self._spent_by_tool: dict[Key, dict[int, Call]] = {}
        self._awaited: set[int] = set()  # reservations that have started

    def calls(self, key: Key) -> dict[int, Call]:
        self._expire()
        return self._by_tool.get(key, {})

    def latest(self, key: Key) -> Call | None:
        """The call that finished last."""
        return self._latest.get(key)

    def reserve(self, key: Key) -> Call:
        self._expire()
        if len(self._reserved) >= self.max_calls:
            raise Error(errno.EAGAIN, f"past the limit on reserved calls ({self.max_calls})")
        call = self.new(key)
        self._reserved[call.number] = call, time.monotonic() + RESERVATION_SECONDS
        return call

    def new(self, key: Key) -> Call:
        """The caller must start or fail it at once."""
        self._last_number += 1
        call = self._by_tool.setdefault(key, {})[self._last_number] = Call(self._last_number, key, self)
        call.pin()
        return call

    def start(self, call: Call, backend: Backend, arguments: bytes, *, bare: bool) -> None:
        if len(self.running) >= self.max_calls:
            raise Error(errno.EAGAIN, f"past the limit on running calls ({self.max_calls})")
        call.start(backend, arguments, bare=bare)
        self.running[call.number] = call
        if self._reserved.pop(call.number, None):
            self._awaited.add(call.number)

    def is_reserved(self, call: Call) -> bool:
        self._expire()
        return call.number in self._reserved

    def mark_read(self, call: Call) -> None:
        if self._unread.pop(call.number, None):
            self._spend(call)

    def on_finished(self, call: Call) -> None:
        self.running.pop(call.number, None)
        self._latest[call.key] = call
        if self._reserved.pop(call.number, None) or call.number in self._awaited:
            self._awaited.discard(call.number)
            self._unread[call.number] = call, time.monotonic() + UNREAD_SECONDS
        else:
            self._spend(call)

    def _spend(self, call: Call) -> None:
        siblings = self._spent_by_tool.setdefault(call.key, {})
        self._spent[call.number] = siblings[call.number] = call
        if len(siblings) > KEPT_PER_TOOL:
            self._drop(next(old for old in siblings.values() if old is not self._latest[call.key]))

    def _expire(self) -> None:
        now = time.monotonic()
        for table, end in ((self._reserved, self._forget), (self._unread, self._spend)):
            while table and next(iter(table.values()))[1] < now:
                end(table.pop(next(iter(table)))[0])

    def _drop_oldest(self) -> bool:
        self._expire()
        call = next((call for call in self._spent.values() if call.pins == 1), None)
        if call is None:
            return False
        self._drop(call)
        if self._latest[call.key] is call:
            # An empty .result would say that no call was ever made.
            marker = self._latest[call.key] = Call(call.number, call.key, self)
            marker.error = Error(errno.EFBIG, f"the outcome of call {call.number} was dropped to make room")
        return True

    def _drop(self, call: Call) -> None:
        del self._spent[call.number], self._spent_by_tool[call.key][call.number]
        self._forget(call)

    def _forget(self, call: Call) -> None:
        del self._by_tool[call.key][call.number]
        call.unpin()

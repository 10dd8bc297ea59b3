"""What one listener shows: one trust domain, with its own calls, streams, clients and limits.

Every door asks a view, never a backend, so this is the one place where policy can be enforced.
"""

import errno
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ninep_mcp.config.records import Limits
from ninep_mcp.errors import Error
from ninep_mcp.hub.backend import Backend
from ninep_mcp.hub.call import Call, Key
from ninep_mcp.hub.catalogue import TOOLS, Catalogue, Entry
from ninep_mcp.hub.follower import Follower
from ninep_mcp.hub.ledger import Ledger
from ninep_mcp.hub.memory import Memory
from ninep_mcp.hub.resources import Resources, Snapshot
from ninep_mcp.hub.stream import Stream
from ninep_mcp.mcp.delivery import Delivery
from ninep_mcp.quota import Quota
from ninep_mcp.waits import Waiter

OWNER = "owner"
_SECOND = 10**9

# Is told the server, the event's name, its fields, and the call that it is about, if any. It may not block.
Observer = Callable[[str, str, dict[str, Any], Call | None], None]


@dataclass(eq=False)
class Visitor:
    """A connected client."""

    number: int
    peer: str
    kind: str = "connecting"


class View:
    def __init__(self, name: str, limits: Limits, memory: Memory) -> None:
        self.name = name
        self.backends: dict[str, Backend] = {}
        self.visitors: dict[int, Visitor] = {}
        self.observers: list[Observer] = []
        self.fids = Quota("fids", limits.fids, errno.EAGAIN)
        self.held = Quota("bytes held", limits.held, errno.EFBIG)
        self.ledger = Ledger(self.held, partial(memory.call_numbers, name), self._on_call_event)
        self._fetches = Quota("resources being read", limits.calls, errno.EAGAIN)
        self._resources = Resources(self.held, self._fetches)
        self._streams: dict[str, Stream] = {}
        self._followers: dict[Backend, Follower] = {}
        self._last_visitor = 0
        self.held.reclaim = lambda: self._resources.drop_one() or self.ledger.drop_oldest()
        self.set_limits(limits)

    def set_limits(self, limits: Limits) -> None:
        self.limits = limits
        self.fids.limit, self.held.limit = limits.fids, limits.held
        self.ledger.max_calls = self._fetches.limit = limits.calls

    def set_backends(self, backends: dict[str, Backend]) -> None:
        old, self.backends = self.backends, backends
        for name in old.keys() - backends.keys():
            self._streams.pop(name, None)
            self.ledger.forget_server(name)
        self._followers = {each: self._followers[each] for each in backends.values() if each in self._followers}
        if old != backends:
            self._tell("", "servers_changed", {}, None)

    def enter(self, peer: str) -> Visitor:
        if len(self.visitors) >= self.limits.connections:
            raise Error(errno.EAGAIN, f"past the limit on connections ({self.limits.connections})")
        self._last_visitor += 1
        visitor = self.visitors[self._last_visitor] = Visitor(self._last_visitor, peer)
        return visitor

    def leave(self, visitor: Visitor) -> None:
        del self.visitors[visitor.number]

    def backend(self, server: str) -> Backend:
        if server not in self.backends:
            raise Error(errno.ENOENT)
        return self.backends[server]

    def problem(self, backend: Backend) -> str:
        return backend.problem

    def visible(self, server: str, kind: str, catalogue: Catalogue) -> Catalogue:
        return catalogue

    def catalogue(self, server: str, kind: str, waiter: Waiter) -> Catalogue:
        return self.visible(server, kind, self.backend(server).catalogue(kind, waiter))

    def entry(self, key: Key, waiter: Waiter) -> Entry:
        return self.catalogue(key.server, key.kind, waiter).entry(key.name)

    def lingering(self, server: str, kind: str) -> list[str]:
        """Tools whose calls someone may still be after, whatever the server now lists, or if it is down."""
        changed = self.backend(server).tools_changed_at
        return [
            key.name
            for key in self.ledger.keys(server, kind)
            if self.ledger.is_awaited(key)
            or ((last := self.ledger.latest(key)) and last.created < changed < last.changed + _SECOND)
        ]

    def bare_refusal(self, key: Key, waiter: Waiter) -> Error | None:
        return self.entry(key, waiter).bare_refusal(self.backend(key.server).config.settings.bare_read)

    def call(self, key: Key, arguments: bytes, *, bare: bool = False) -> Call:
        call = self.ledger.new(key)
        self.start(call, arguments, bare=bare)
        return call

    def start(self, call: Call, arguments: bytes, *, bare: bool = False) -> None:
        """Never blocks or raises: a call that cannot start has failed."""
        try:
            self.ledger.start(call, self.backend(call.key.server), arguments, bare=bare)
        except Error as error:
            call.fail(error)

    def record_failure(self, key: Key, error: Error) -> None:
        """For what never became a call, so that an old result does not pass for its answer."""
        self.ledger.new(key).fail(error)

    def resource(self, server: str, uri: str, waiter: Waiter, *, whole: bool = False) -> Snapshot:
        snapshot = self._resources.snapshot(self.backend(server), uri, whole, waiter)
        self.follower(server).note(uri)
        return snapshot

    def recent_resource(self, server: str, uri: str, *, whole: bool = False) -> Snapshot | None:
        return self._resources.recent(self.backend(server), uri, whole)

    def stream(self, server: str) -> Stream:
        self.backend(server)
        return self._streams.get(server) or self._streams.setdefault(server, Stream())

    def follower(self, server: str) -> Follower:
        backend = self.backend(server)
        return self._followers.get(backend) or self._followers.setdefault(backend, Follower(backend))

    def announce(self, server: str, event: str, fields: dict[str, Any], delivery: Delivery | None) -> None:
        """News from a server of this view's. What is about a call goes to the view that made it."""
        if isinstance(delivery, Call):
            delivery.keeper.on_event(delivery, event, fields)
        else:
            self._tell(server, event, fields, None)

    def _on_call_event(self, call: Call, event: str, fields: dict[str, Any]) -> None:
        about = {"tool" if call.key.kind == TOOLS else "prompt": call.key.name, "call": call.number}
        self._tell(call.key.server, event, {**about, **fields}, call)

    def _tell(self, server: str, event: str, fields: dict[str, Any], call: Call | None) -> None:
        if server in self.backends:
            self.stream(server).add(event, fields, call and call.key)
        for observer in list(self.observers):
            observer(server, event, fields, call)

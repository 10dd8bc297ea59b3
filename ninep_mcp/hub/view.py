"""What one listener shows: one trust domain, with its own calls, clients and limits.

Every door asks a view, never a backend, so this is the one place where policy can be enforced.
"""

import errno
from collections.abc import Mapping
from dataclasses import dataclass

from ninep_mcp.config.records import Limits
from ninep_mcp.errors import Error
from ninep_mcp.hub.backend import Backend
from ninep_mcp.hub.call import Call, Key
from ninep_mcp.hub.catalogue import Catalogue, Tool
from ninep_mcp.hub.ledger import Ledger
from ninep_mcp.quota import Quota
from ninep_mcp.waits import Waiter

OWNER = "owner"


@dataclass(eq=False)
class Visitor:
    """A connected client."""

    number: int
    peer: str
    kind: str = "connecting"


class View:
    def __init__(self, name: str, backends: Mapping[str, Backend], limits: Limits) -> None:
        self.name = name
        self.backends = backends
        self.visitors: dict[int, Visitor] = {}
        self.fids = Quota("fids", limits.fids, errno.EAGAIN)
        self.held = Quota("bytes held", limits.held, errno.EFBIG)
        self.ledger = Ledger(self.held, limits.calls)
        self.limits = limits
        self._last_visitor = 0

    def set_limits(self, limits: Limits) -> None:
        self.limits = limits
        self.fids.limit, self.held.limit, self.ledger.max_calls = limits.fids, limits.held, limits.calls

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

    def catalogue(self, server: str, waiter: Waiter) -> Catalogue:
        return self.backend(server).catalogue(waiter)

    def tool(self, key: Key, waiter: Waiter) -> Tool:
        return self.catalogue(key.server, waiter).tool(key.tool)

    def bare_refusal(self, key: Key, waiter: Waiter) -> Error | None:
        return self.tool(key, waiter).bare_refusal(self.backend(key.server).config.settings.bare_read)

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

"""Subscribe to changes. Legacy revisions take a request per resource; the modern one takes one long request for all."""

import contextlib
import time
from collections.abc import Collection
from typing import TYPE_CHECKING

import gevent

from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.mcp.inbox import LISTS
from ninep_mcp.mcp.rpc import RpcError
from ninep_mcp.runtime.backoff import Backoff
from ninep_mcp.runtime.waits import Deadline, Flag, Interrupted, Waiter

if TYPE_CHECKING:
    from ninep_mcp.mcp.session import McpClient

_PATIENCE = 5.0
_AT_ONCE = 16


class Subscriptions:
    def __init__(self, client: "McpClient") -> None:
        self._client = client
        self._uris: frozenset[str] = frozenset()
        self._listener: Waiter | None = None

    def watch(self, uris: Collection[str], waiter: Waiter) -> None:
        """Subscribe to updates of exactly these resources."""
        old, new = self._uris, frozenset(uris)
        if old == new or not self._client.offers("resources", "subscribe"):
            return
        self._uris = new
        if self._client.is_modern:
            self.listen(waiter)
            return
        changes = [("resources/subscribe" if uri in new else "resources/unsubscribe", uri) for uri in sorted(old ^ new)]
        for at in range(0, len(changes), _AT_ONCE):
            deadline = Deadline(_PATIENCE)
            batch = changes[at : at + _AT_ONCE]
            for exchange in [self._client.request(method, {"uri": jsontext.dumps(uri)}) for method, uri in batch]:
                try:
                    self._client.connection.wait(exchange, Waiter(), deadline)
                except Error as error:
                    self._client.inbox.on_output(jsontext.utf8(f"mcpfs: {exchange.method} failed: {error}\n"))
            waiter.check()

    def listen(self, waiter: Waiter) -> None:
        """Replace the subscriptions/listen request. The new one is accepted before the old one is cancelled."""
        client, old = self._client, self._listener
        wanted: dict[str, object] = {f"{each}ListChanged": True for each in LISTS if client.offers(each, "listChanged")}
        if self._uris:
            wanted["resourceSubscriptions"] = sorted(self._uris)
        self._listener = Waiter() if wanted else None
        try:
            if self._listener is not None:
                accepted = client.inbox.acknowledged = Flag()
                gevent.spawn(self._keep_open, jsontext.dumps(wanted), self._listener, accepted)
                waiter.wait(accepted, 1)
        finally:
            if old is not None:
                old.interrupt()

    def _keep_open(self, wanted: bytes, waiter: Waiter, accepted: Flag) -> None:
        client, backoff = self._client, Backoff()
        is_reopened = False
        with contextlib.suppress(Interrupted):  # another has taken its place
            while client.connection.alive:
                opened, exchange = time.monotonic(), client.request("subscriptions/listen", {"notifications": wanted})
                if is_reopened:
                    client.inbox.on_gap()
                try:
                    client.connection.wait(exchange, waiter, Deadline(None))
                except Error as error:
                    if isinstance(error, RpcError):  # any other end, a break or the server's own, has it opened again
                        return
                finally:
                    accepted.set()
                is_reopened = True
                waiter.wait(client.connection.ended, backoff.next(lasted=time.monotonic() - opened))

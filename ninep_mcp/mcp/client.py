"""An MCP session over a connection: the handshake, lists, calls, and the server's own requests."""

import errno
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ninep_mcp import __version__, jsontext
from ninep_mcp.errors import Error
from ninep_mcp.jsontext import Raw
from ninep_mcp.mcp.rpc import METHOD_NOT_FOUND, Connection, Listener, Refusal
from ninep_mcp.waits import Waiter

REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
MAX_PAGES = 1000


class Owner(Protocol):
    """What a client tells whoever keeps it. None of these may block."""

    def on_output(self, data: bytes) -> None: ...
    def on_tools_changed(self, client: "Client") -> None: ...
    def on_end(self, client: "Client", error: Error | None) -> None: ...


class Delivery:
    """How far a call got."""

    sent = False  # False only while the server provably has not acted on it


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        self._end = None if seconds is None else time.monotonic() + seconds

    @property
    def left(self) -> float | None:
        return None if self._end is None else max(0.0, self._end - time.monotonic())


class Client:
    def __init__(self, dial: Callable[[Listener], Connection], owner: Owner) -> None:
        self.revision = ""
        self.info: dict[str, Any] = {}
        self._owner = owner
        self.on_output = owner.on_output
        self.connection = dial(self)

    def handshake(self, waiter: Waiter, deadline: Deadline) -> None:
        hello = {
            "protocolVersion": REVISIONS[0],
            "capabilities": {},
            "clientInfo": {"name": "mcpfs", "version": __version__},
        }
        reply = self._ask("initialize", hello, waiter, deadline)
        self.revision = str(jsontext.loads(reply.get("protocolVersion")))
        if self.revision not in REVISIONS:
            raise Error(errno.ENOTCONN, f"the server speaks MCP revision {self.revision}, which mcpfs does not")
        info = jsontext.loads(reply.get("serverInfo"))
        self.info = info if isinstance(info, dict) else {}
        self.connection.notify("notifications/initialized")

    def list(self, method: str, key: str, waiter: Waiter, deadline: Deadline) -> list[Raw]:
        """Every page of a list. A server that lacks the method has none, whatever it advertised."""
        entries: list[Raw] = []
        cursors: list[object] = []
        size = 0
        while len(cursors) < MAX_PAGES:
            try:
                page = self._ask(method, {"cursor": cursors[-1]} if cursors else {}, waiter, deadline)
                found = page.get(key, Raw(b"null"))
                entries += [] if found == Raw(b"null") else jsontext.elements(found)
                cursor = jsontext.loads(page.get("nextCursor"))
            except ValueError:
                raise Error(errno.EIO, f"the server's answer to {method} has no list of {key}") from None
            except Refusal as refusal:
                # An empty cursor is a cursor, but some servers mean "no more" by it.
                if refusal.code == METHOD_NOT_FOUND or cursors[-1:] == [""]:
                    return entries
                raise
            size += len(found)
            if size > self.connection.max_message:
                raise self.connection.too_large()
            if cursor is None or cursor in cursors:
                return entries
            cursors.append(cursor)
        raise Error(errno.EIO, f"the server's list of {key} has more than {MAX_PAGES} pages")

    def call_tool(self, name: str, arguments: bytes, delivery: Delivery, waiter: Waiter, timeout: float | None) -> Raw:
        params = b'{"name":%b,"arguments":%b}' % (jsontext.dumps(name), jsontext.line(arguments)[:-1])
        exchange = self.connection.request("tools/call", params)
        try:
            return self.connection.wait(exchange, waiter, timeout)
        finally:
            delivery.sent = exchange.sent

    def on_notification(self, method: str, params: Raw) -> None:
        if method == "notifications/tools/list_changed":
            self._owner.on_tools_changed(self)

    def on_request(self, request_id: Raw, method: str, params: Raw) -> None:
        if method == "ping":
            self.connection.answer(request_id, b"{}")
        else:
            self.connection.refuse(request_id, METHOD_NOT_FOUND, "Method not found")

    def on_end(self, error: Error | None) -> None:
        self._owner.on_end(self, error)

    def _ask(self, method: str, params: Mapping[str, object], waiter: Waiter, deadline: Deadline) -> dict[str, Raw]:
        result = self.connection.wait(self.connection.request(method, jsontext.dumps(params)), waiter, deadline.left)
        try:
            return jsontext.members(result)
        except ValueError:
            raise Error(errno.EIO, f"the server's answer to {method} is not a JSON object") from None

"""The server's side of Streamable HTTP: sessions, and the response to one request.

No event has an id, so no stream is resumed. A status of 4xx or 503 always means that nothing was called, as clients
send a request again after some of them.
"""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterator
from email.message import Message

from ninep_mcp.bridge.methods import unsupported
from ninep_mcp.bridge.naming import Naming, OwnNaming
from ninep_mcp.bridge.peer import INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR, Fault, Line, Request
from ninep_mcp.bridge.session import Session
from ninep_mcp.formats import revisions
from ninep_mcp.hub.servers.lists import Entry
from ninep_mcp.hub.view import View
from ninep_mcp.mcp import headers
from ninep_mcp.mcp.rpc import HEADER_MISMATCH, INVALID_PARAMS, METHOD_NOT_FOUND, UNSUPPORTED_VERSION
from ninep_mcp.runtime.quota import Share
from ninep_mcp.runtime.span import Data, Span, join
from ninep_mcp.runtime.waits import Flag, Waiter

_BEAT = 10.0  # seconds of silence, after which a comment shows that the stream is alive
_SESSION_COST, _MESSAGE_COST, _MAX_BACKLOG = 16384, 256, 1 << 20  # bytes
_KEPT_IDS, _ID_COST = 4096, 128  # of a session's last calls; and the bytes that each takes
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_ONLY_OLDER = ("initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")
_BAD_REQUESTS = (PARSE_ERROR, INVALID_REQUEST, HEADER_MISMATCH, UNSUPPORTED_VERSION)


class HttpSession(Session):
    def __init__(self, view: View, server: str, flat: bool, *, is_shared: bool) -> None:
        """The clients that have no session share one for each token, with no id. It holds their paused calls."""
        self._memory = view.memory_quota.take(_SESSION_COST)
        super().__init__(view, OwnNaming(view, server) if server else Naming(view, flat=flat), Line())
        self.id, self.last_used = "" if is_shared else os.urandom(16).hex(), time.monotonic()
        self.peer.is_shared, self._called = is_shared, dict[int, None]()

    def note_call(self, request: Request) -> None:
        """Raise Fault if the request repeats a call, as a client may that has lost the reply."""
        if hash(request.id) in self._called:
            raise Fault(INTERNAL_ERROR, "this id was already used, so the call is not repeated; the outcome is unknown")
        self._called[hash(request.id)] = None
        if len(self._called) > _KEPT_IDS:
            del self._called[next(iter(self._called))]
        self._memory.resize(_SESSION_COST + len(self._called) * _ID_COST)

    def listen(self, line: Line) -> None:
        """Send what belongs to no request by this line, and end the stream that had it."""
        if isinstance(self.peer.line, Response):
            self.peer.line.drop()
        self.peer.line = line

    def idle_seconds(self) -> float:
        if self.requests or (isinstance(self.peer.line, Response) and not self.peer.line.is_dropped):
            self.last_used = time.monotonic()
            return 0
        return time.monotonic() - self.last_used

    def close(self) -> None:
        super().close()
        self.listen(Line())
        self._memory.close()


class Response(Line):
    """The messages that wait to be sent in answer to one HTTP request."""

    def __init__(self, session: HttpSession, head: Message) -> None:
        self.status, self.is_dropped = 0, False  # the status is for a reply that is sent alone
        self._session, self._head, self._memory = session, head, session.view.memory_quota
        self._requests: set[Request] = set()
        self._queue: deque[tuple[Data, Share]] = deque()
        self._backlog, self._changed = 0, Flag()

    def send(self, *parts: Data) -> None:
        if not self.is_dropped:
            cost = _MESSAGE_COST + sum(len(part) for part in parts if not isinstance(part, Span))
            self._queue.append((join([*parts]), self._memory.force(cost)))
            self._backlog += cost
            self._changed.set()

    def is_congested(self) -> bool:
        return self._backlog > (_MAX_BACKLOG if self._memory.room > 0 else 0)

    def reply(self, request_id: bytes, outcome: list[Data] | Fault) -> None:
        code = outcome.code if isinstance(outcome, Fault) else 0
        statuses = {revisions.RESTARTING: 503, METHOD_NOT_FOUND: 200 if self._session.id else 404}
        self.status = self.status or statuses.get(code, 400 if code in _BAD_REQUESTS else 200)
        super().reply(request_id, outcome)

    def begin(self, request: Request) -> None:
        version = self._head.get("MCP-Protocol-Version")
        if version == revisions.MODERN and None in (request.revision, request.says("clientCapabilities")):
            self.status = 400
            raise Fault(INVALID_PARAMS, "_meta must have the protocolVersion and the clientCapabilities")
        if request.revision is not None:
            self._expect("MCP-Protocol-Version", request.revision)
        if version not in (None, *revisions.ALL):
            raise unsupported(version)
        if request.is_modern:
            self._expect("Mcp-Method", request.method)
            if request.method in _NAMED_BY:
                self._expect("Mcp-Name", request.param(_NAMED_BY[request.method]))
            if request.method in _ONLY_OLDER:
                raise Fault(METHOD_NOT_FOUND, f"Method not found: {request.method}")
        elif not self._session.id:
            raise Fault(INVALID_REQUEST, "send initialize first, and then its Mcp-Session-Id with each request")
        elif request.method in ("tools/call", "prompts/get"):
            self._session.note_call(request)
        self._requests.add(request)

    def end(self, request: Request) -> None:
        self._requests.remove(request)
        self._changed.set()

    def check_mirrors(self, tool: Entry, arguments: bytes) -> None:
        with contextlib.suppress(ValueError):  # marks that are not valid ask for no header
            wanted = headers.mirrors(tool.fields().get("inputSchema")) if b"x-mcp-header" in tool.raw else {}
            found = headers.mirrored(wanted, arguments)
            for name in (f"Mcp-Param-{each}" for each in wanted):
                self._expect(name, headers.decode(found[name]) if name in found else None)

    def drop(self) -> None:
        """Take no more messages. That cancels a newer client's request; an older client's goes on, as MCP requires."""
        self.is_dropped = True
        self._changed.set()
        for request in self._requests:
            if request.is_modern:
                request.interrupt()

    @property
    def is_complete(self) -> bool:
        return not self._requests and self._session.peer.line is not self

    @property
    def is_one_reply(self) -> bool:
        return self.is_complete and self.status > 0 and len(self._queue) == 1

    def wait(self) -> None:
        """Return once there is something to send or the end has come, or after some seconds of neither."""
        if not (self._queue or self.is_complete or self.is_dropped):
            self._changed = Flag()
            Waiter().wait(self._changed, _BEAT)

    def messages(self) -> Iterator[Data]:
        """Give those that are queued. Each counts against the view until the next is asked for."""
        while self._queue:
            message, share = self._queue.popleft()
            with share:
                self._backlog -= share.amount
                yield message

    def events(self) -> Iterator[Data]:
        """Give the rest as an event stream. Raises OSError if it is dropped, so that the client sees it break."""
        while True:
            if not self._queue:
                yield b":\n\n"
            yield from (join([b"data: ", message, b"\n"]) for message in self.messages())
            if self.is_complete:
                return
            if self.is_dropped:
                raise BrokenPipeError
            self.wait()

    def _expect(self, name: str, value: object) -> None:
        given = [headers.decode(each) for each in self._head.get_all(name, ())]
        if given != ([] if value is None else [value]):
            raise Fault(HEADER_MISMATCH, f"the header {name} does not match the body, so nothing was called")

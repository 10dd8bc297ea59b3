"""JSON-RPC with one server: ids, replies, and whatever else it sends. A transport subclasses Connection.

A bad message from a server may fail only the request that it concerns, so receive() never raises and never
blocks. Messages are told apart by "method", because the server's own requests reuse our ids.
"""

import contextlib
import errno
import logging
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext, revisions
from ninep_mcp.formats.jsontext import Raw
from ninep_mcp.mcp.context import Trace
from ninep_mcp.runtime import workers
from ninep_mcp.runtime.heap import trim_soon
from ninep_mcp.runtime.waits import Deadline, Flag, Waiter

METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022
EDGE = 512  # how much of each end of an unreadable message is searched for its id

_SMALL = 1 << 16
_IGNORED_SECONDS = 30.0
_KEYS = {"id", "method", "params", "result", "error"}
_OPENING = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\{|\[(?=\s*\{))")
_VERSION = rb'(?:\s*"jsonrpc"\s*:\s*"2\.0"\s*,)?'
_ID = rb'\s*"id"\s*:\s*"?([0-9]{1,18})"?\s*'
_ID_FIRST = re.compile(rb"\s*\{%b%b,%b\s*\"(?:result|error)\"" % (_VERSION, _ID, _VERSION))
_OUTCOME_FIRST = re.compile(rb"\s*\{%b\s*\"(?:result|error)\"" % _VERSION)
_ID_LAST = re.compile(rb',%b(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*\Z' % _ID)

log = logging.getLogger(__name__)


class ServerError(Error):
    """The server answered, but not with a result."""

    def __init__(self, errno: int, message: str, status: int = 0) -> None:
        super().__init__(errno, message)
        self.status = status  # over HTTP


class RpcError(ServerError):
    """The server answered with a JSON-RPC error."""

    def __init__(self, error: Any) -> None:
        fields = error if isinstance(error, dict) else {"message": error}
        self.code, self.data = fields.get("code"), fields.get("data")
        supported = fields["data"].get("supported") if isinstance(fields.get("data"), dict) else None
        self.supported = supported if isinstance(supported, list) else []
        self.offers_legacy = any(revision in self.supported for revision in revisions.LEGACY)
        message = f"{fields.get('message') or 'the server gave no reason'} (JSON-RPC error {self.code})"
        super().__init__(errno.EINVAL if self.code == INVALID_PARAMS else errno.EIO, message)
        self.public = True


class Capped:
    """A message as it arrives. Past the limit only its two ends are kept, as they may hold its id."""

    def __init__(self, limit: int) -> None:
        self.data = bytearray()
        self.overflowed = False
        self._limit = limit

    def add(self, piece: bytes) -> None:
        self.data += piece
        if self.overflowed or len(self.data) > self._limit:
            self.overflowed = True
            self.data = self.data[:EDGE] + self.data[-EDGE:]


class Exchange:
    """One request, and its outcome."""

    def __init__(self, number: int, method: str, params: bytes, headers: Mapping[str, str]) -> None:
        self.id = number
        self.headers = headers
        self.method = method
        self.message = b'{"jsonrpc":"2.0","id":%d,"method":"%b","params":%b}\n' % (number, method.encode(), params)
        self.sent = False  # False only while the server provably has not acted on it
        self.sent_at = 0.0  # over HTTP
        self.position = -1  # where it began, on a transport that is one stream
        self.done = Flag()
        self.result = Raw(b"null")
        self.error: Error | None = None
        self.on_partial_reply: Callable[[int], None] = lambda size: None
        self.trace: Trace | None = None


class Listener(Protocol):
    """The callbacks of a connection's owner. None may block. origin is the request whose stream carried a message."""

    def on_notification(self, method: str, params: Raw, origin: Exchange | None) -> None: ...
    def on_request(self, request_id: Raw, method: str, params: Raw, origin: Exchange | None) -> None: ...
    def on_late_reply(self, number: int) -> None: ...
    def on_gap(self) -> None: ...
    def on_output(self, data: bytes) -> None: ...
    def on_end(self, error: Error | None) -> None: ...


class Connection:
    name: str
    pid: int | None = None
    exclusive = True  # its successor must wait for its end, as they may want the same port or lock

    def __init__(self, listener: Listener, max_message: int) -> None:
        self.alive = True  # whether it is worth sending anything
        self.is_closing = False
        self.open_tasks = 0  # while there are any, a server that cannot be reached is not given up
        self.revision = ""
        self.ended = Flag()  # set once it is fully shut down
        self.problem: Error | None = None  # why it is ending, unless it was asked to
        self.max_message = max_message
        self.listener = listener
        self._pending: dict[int, Exchange] = {}
        # Far from 1, so that JSON-RPC which a server logs to its output is not taken for a reply to us.
        self.next_id = (1 << 24) + int.from_bytes(os.urandom(4)) % (1 << 29)

    def close(self) -> None:
        """Begin to end the connection."""
        raise NotImplementedError

    def send(self, message: bytes, exchange: Exchange | None = None) -> None:
        """Queue a message for sending. This never blocks."""
        raise NotImplementedError

    def begin(self) -> None:
        """Start any background work, now that the revision is settled."""

    def abandon(self, exchange: Exchange) -> None:
        """Stop sending a request, or tell the server that its answer is not wanted."""
        if exchange.sent and exchange.method not in ("initialize", "server/discover"):
            self.notify("notifications/cancelled", b'{"requestId":%d}' % exchange.id)

    def cancelled_by_server(self, number: object) -> None:
        exchange = self._pending.get(number) if isinstance(number, int) else None
        if exchange is not None and exchange.method == "subscriptions/listen":
            self.fail(exchange, Error(errno.ECANCELED))

    def request(
        self, method: str, params: bytes, headers: Mapping[str, str] = {}, trace: Trace | None = None
    ) -> Exchange:
        exchange = self._pending[self.next_id] = Exchange(self.next_id, method, params, headers)
        self.next_id += 1
        if trace is not None:
            exchange.trace = trace
            trace(">", exchange.message)
        if self.ended.is_set or not (self.alive or self.exclusive):
            self.fail(exchange, (self.problem or Error(errno.ENOTCONN, "the connection has ended")).copy())
        elif self.alive:
            self.send(exchange.message, exchange)
        return exchange

    def wait(self, exchange: Exchange, waiter: Waiter, deadline: Deadline) -> Raw:
        """Wait for the result and return it. A time-out or an interruption cancels the request."""
        try:
            if not waiter.wait_until(exchange.done, deadline):
                raise deadline.error(f"with no answer to {exchange.method}")
        finally:
            self.give_up(exchange)
        try:
            if exchange.error is not None:
                raise exchange.error
            return exchange.result
        finally:  # or the error's traceback would hold the exchange, and with it the request, in a cycle
            exchange.error, exchange.result = None, Raw(b"null")

    def ignore_answer(self, exchange: Exchange) -> None:
        def wait() -> None:
            with contextlib.suppress(Error):
                self.wait(exchange, Waiter(), Deadline(_IGNORED_SECONDS))

        workers.spawn(wait)

    def give_up(self, exchange: Exchange) -> None:
        """Abandon a request, unless it has been answered."""
        if self._pending.pop(exchange.id, None):
            self.abandon(exchange)

    def notify(self, method: str, params: bytes = b"{}") -> None:
        self.send(b'{"jsonrpc":"2.0","method":"%b","params":%b}\n' % (method.encode(), params))

    def answer(self, request_id: Raw, body: bytes, key: bytes = b"result") -> None:
        self.send(jsontext.line(b'{"jsonrpc":"2.0","id":%b,"%b":%b}' % (request_id, key, body)))

    def fail(self, exchange: Exchange, error: Error) -> None:
        if self._pending.pop(exchange.id, None):
            exchange.error = error
            exchange.done.set()

    def fail_pending(self) -> None:
        problem = self.problem or Error(errno.ENOTCONN, "the server was disconnected")
        for exchange in list(self._pending.values()):
            during = Error(errno.EIO, f"{problem} during {exchange.method}")
            self.fail(exchange, during if exchange.sent else problem.copy())

    def finish(self) -> None:
        """Fail the pending requests and tell the listener, now that the transport is gone."""
        self.alive = False
        self.fail_pending()
        self.ended.set()
        self.listener.on_end(self.problem)

    def receive(self, message: Capped, origin: Exchange | None = None) -> None:
        """Handle one message or batch. Anything else is passed on as the server's log output."""
        data = message.data
        if message.overflowed or len(data) >= _SMALL:
            trim_soon()  # in case nobody takes it
        if message.overflowed:
            self._unreadable(data, self.too_large())
            return
        if not data or data.isspace():
            return
        opening = _OPENING.match(data)
        start = opening.start(1) if opening else max(0, data.find(b'{"'))  # a banner may lack its newline
        text = data[start:] if start else data
        try:
            batch = jsontext.elements(text) if opening and opening[1] == b"[" else [text]
            parsed = [jsontext.members(each) for each in batch]
            # Without "jsonrpc" it may be a line of a log, unless it is alone and has nothing else.
            plausible = [each for each in parsed if "jsonrpc" in each or (opening and each.keys() <= _KEYS)]
            understood = [self._dispatch(each, origin) for each in plausible]
        except ValueError as error:
            self._unreadable(text, Error(errno.EIO, f"the server's reply is not JSON: {error}"))
            understood = []
        except Exception:
            log.exception("fault while reading a server's message")
            return
        if not any(understood):
            self.listener.on_output(bytes(data) + b"\n")
        elif not opening:
            self.listener.on_output(bytes(data[:start]) + b"\n")

    def _unreadable(self, data: bytearray, error: Error) -> None:
        """Fail the request that a broken or oversized message replied to, if its id is at either end."""
        head, tail = data[:EDGE], data[-EDGE:]
        found = _ID_FIRST.match(head) or (_OUTCOME_FIRST.match(head) and _ID_LAST.search(tail))
        if found and (exchange := self._pending.get(int(found[1]))):
            self.fail(exchange, error)

    def too_large(self) -> Error:
        message = f"the server's reply is past the limit on result ({self.max_message} bytes)"
        return Error(errno.EFBIG, message, public=True)

    def _dispatch(self, message: dict[str, Raw], origin: Exchange | None) -> bool:
        method, params = jsontext.loads(message.get("method")), message.get("params", Raw(b"{}"))
        number = jsontext.loads(message.get("id"))
        if isinstance(method, str):
            if number is None:
                self.listener.on_notification(method, params, origin)
            else:
                self.listener.on_request(message["id"], method, params, origin)
            return True
        if isinstance(number, str) and re.fullmatch(r"[0-9]{1,18}", number):
            number = int(number)
        if type(number) not in (int, float) or not message.keys() & {"jsonrpc", "result", "error"}:
            return False
        exchange = self._pending.get(number)
        # No waiter means a late or repeated reply. One for a request not yet sent, or on another's stream, is wrong.
        if exchange is not None and exchange.sent and origin in (None, exchange):
            self._settle(exchange, message)
        elif exchange is None:
            self.listener.on_late_reply(number)
        return True

    def _settle(self, exchange: Exchange, reply: dict[str, Raw]) -> None:
        if exchange.trace is not None:
            exchange.trace("<", jsontext.join({"jsonrpc": b'"2.0"', "id": b"%d" % exchange.id, **reply}))
        error = jsontext.loads(reply.get("error"))
        if error is not None:
            self.fail(exchange, RpcError(error))
        elif "result" not in reply:
            self.fail(exchange, Error(errno.EIO, "the server's reply has neither result nor error"))
        elif self._pending.pop(exchange.id, None):
            exchange.result = reply["result"]
            exchange.done.set()

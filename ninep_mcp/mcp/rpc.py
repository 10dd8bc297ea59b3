"""JSON-RPC with one server: ids, replies, and whatever else it sends. A transport subclasses Connection.

Nothing a server sends may cost more than the one request that it concerns, so receive() never raises and never
blocks. Messages are told apart by "method", because the server's own requests reuse our ids.
"""

import errno
import logging
import re
from typing import Any, Protocol

from ninep_mcp import jsontext
from ninep_mcp.errors import Error
from ninep_mcp.jsontext import Raw
from ninep_mcp.waits import Flag, Waiter

METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
EDGE = 512  # how much of each end of an unreadable message is searched for its id

_VERSION = rb'(?:\s*"jsonrpc"\s*:\s*"2\.0"\s*,)?'
_ID = rb'\s*"id"\s*:\s*"?([0-9]{1,18})"?\s*'
_ID_FIRST = re.compile(rb"\s*\{%b%b,%b\s*\"(?:result|error)\"" % (_VERSION, _ID, _VERSION))
_OUTCOME_FIRST = re.compile(rb"\s*\{%b\s*\"(?:result|error)\"" % _VERSION)
_ID_LAST = re.compile(rb',%b(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*\Z' % _ID)

log = logging.getLogger(__name__)


class Refusal(Error):
    """The server answered with a JSON-RPC error."""

    def __init__(self, error: Any) -> None:
        fields = error if isinstance(error, dict) else {"message": error}
        self.code = fields.get("code")
        self.data = fields.get("data")
        message = f"{fields.get('message') or 'the server gave no reason'} (JSON-RPC error {self.code})"
        super().__init__(errno.EINVAL if self.code == INVALID_PARAMS else errno.EIO, message)


class Exchange:
    """One request, and what became of it."""

    def __init__(self, number: int, method: str, params: bytes) -> None:
        self.id = number
        self.method = method
        self.message = b'{"jsonrpc":"2.0","id":%d,"method":"%b","params":%b}\n' % (number, method.encode(), params)
        self.sent = False  # False only while the server provably has not acted on it
        self.position = -1  # where it began, on a transport that is one stream
        self.done = Flag()
        self.result = Raw(b"null")
        self.error: Error | None = None


class Listener(Protocol):
    """What a connection tells its owner. None of these may block."""

    def on_notification(self, method: str, params: Raw) -> None: ...
    def on_request(self, request_id: Raw, method: str, params: Raw) -> None: ...
    def on_output(self, data: bytes) -> None: ...
    def on_end(self, error: Error | None) -> None: ...


class Connection:
    pid: int | None = None

    def __init__(self, listener: Listener, max_message: int) -> None:
        self.alive = True  # whether it is worth sending anything
        self.ended = Flag()  # nothing of it is left
        self.max_message = max_message
        self.listener = listener
        self._pending: dict[int, Exchange] = {}
        self._last_id = 0

    def close(self) -> None:
        """Begin to end the connection."""
        raise NotImplementedError

    def send(self, message: bytes, exchange: Exchange | None = None) -> None:
        """Never blocks."""
        raise NotImplementedError

    def abandon(self, exchange: Exchange) -> None:
        """Stop sending a request, or tell the server that its answer is not wanted."""
        if exchange.sent and exchange.method != "initialize":
            self.notify("notifications/cancelled", b'{"requestId":%d}' % exchange.id)

    def request(self, method: str, params: bytes) -> Exchange:
        self._last_id += 1
        exchange = self._pending[self._last_id] = Exchange(self._last_id, method, params)
        if self.ended.is_set:
            self.fail(exchange, Error(errno.ENOTCONN, "the connection to the server has ended"))
        elif self.alive:
            self.send(exchange.message, exchange)
        return exchange

    def wait(self, exchange: Exchange, waiter: Waiter, timeout: float | None) -> Raw:
        """The result. A time-out or an interruption cancels the request."""
        try:
            if not waiter.wait(exchange.done, timeout):
                raise Error(errno.EIO, f"timed out after {timeout:.3g} s, with no answer to {exchange.method}")
        finally:
            if self._pending.pop(exchange.id, None):
                self.abandon(exchange)
        if exchange.error is not None:
            raise exchange.error
        return exchange.result

    def notify(self, method: str, params: bytes = b"{}") -> None:
        self.send(b'{"jsonrpc":"2.0","method":"%b","params":%b}\n' % (method.encode(), params))

    def answer(self, request_id: Raw, result: bytes) -> None:
        self.send(jsontext.line(b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (request_id, result)))

    def refuse(self, request_id: Raw, code: int, message: str) -> None:
        error = jsontext.dumps({"code": code, "message": message})
        self.send(jsontext.line(b'{"jsonrpc":"2.0","id":%b,"error":%b}' % (request_id, error)))

    def fail(self, exchange: Exchange, error: Error) -> None:
        if self._pending.pop(exchange.id, None):
            exchange.error = error
            exchange.done.set()

    def finish(self, reason: str, *, asked: bool) -> None:
        """The transport is gone: fail what was still waiting."""
        self.alive = False
        for exchange in list(self._pending.values()):
            if exchange.sent:
                self.fail(exchange, Error(errno.EIO, f"{reason} during {exchange.method}"))
            else:
                self.fail(exchange, Error(errno.ENOTCONN, reason))
        self.ended.set()
        self.listener.on_end(None if asked else Error(errno.ENOTCONN, reason))

    def receive(self, data: bytes | bytearray) -> None:
        """Take one message or batch. What is neither is the server's chatter."""
        start = 0 if data.startswith((b"{", b"[{")) else data.find(b'{"')  # a banner may lack its newline
        text = data[start:] if start > 0 else data
        try:
            batch = jsontext.elements(text) if data.startswith(b"[{") else [text]
            understood = [self._dispatch(jsontext.members(message)) for message in batch]
        except ValueError as error:
            self.unreadable(text[:EDGE], text[-EDGE:], Error(errno.EIO, f"the server's reply is not JSON: {error}"))
            understood = []
        except Exception:
            log.exception("fault while reading a server's message")
            return
        if not any(understood):
            self.listener.on_output(bytes(data) + b"\n")
        elif start > 0:
            self.listener.on_output(bytes(data[:start]) + b"\n")

    def unreadable(self, head: bytes | bytearray, tail: bytes | bytearray, error: Error) -> None:
        """Fail the request that a broken or oversized message was the reply to, if its ends tell."""
        found = _ID_FIRST.match(head) or (_OUTCOME_FIRST.match(head) and _ID_LAST.search(tail))
        if found and (exchange := self._pending.get(int(found[1]))):
            self.fail(exchange, error)

    def too_large(self) -> Error:
        return Error(errno.EFBIG, f"the server's reply is past the limit on result ({self.max_message} bytes)")

    def _dispatch(self, message: dict[str, Raw]) -> bool:
        method, params = jsontext.loads(message.get("method")), message.get("params", Raw(b"{}"))
        number = jsontext.loads(message.get("id"))
        if isinstance(method, str):
            if number is None:
                self.listener.on_notification(method, params)
            else:
                self.listener.on_request(message["id"], method, params)
            return True
        if isinstance(number, str) and re.fullmatch(r"[0-9]{1,18}", number):
            number = int(number)
        if type(number) not in (int, float) or not message.keys() & {"jsonrpc", "result", "error"}:
            return False
        exchange = self._pending.get(number)
        # No waiter means a late or repeated reply. One for a request not yet sent is a guess, and no answer.
        if exchange is not None and exchange.sent:
            self.settle(exchange, message)
        return True

    def settle(self, exchange: Exchange, reply: dict[str, Raw]) -> None:
        error = jsontext.loads(reply.get("error"))
        if error is not None:
            self.fail(exchange, Refusal(error))
        elif "result" not in reply:
            self.fail(exchange, Error(errno.EIO, "the server's reply has neither result nor error"))
        elif self._pending.pop(exchange.id, None):
            exchange.result = reply["result"]
            exchange.done.set()

"""Take a client's messages, and serve each request in a greenlet. On a connection, each message is a line."""

import logging
import re
from functools import partial
from typing import Any, Protocol

from ninep_mcp.bridge.methods import Methods
from ninep_mcp.bridge.naming import Naming
from ninep_mcp.bridge.peer import INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR, Fault, Line, Peer, Request
from ninep_mcp.errors import OUR_FAULT, RESTARTING_MESSAGE, Error
from ninep_mcp.formats import jsontext, revisions
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.view import View
from ninep_mcp.mcp.inbox import LISTS
from ninep_mcp.mcp.rpc import INVALID_PARAMS, Capped
from ninep_mcp.runtime import workers
from ninep_mcp.runtime.pacing import paced_messages
from ninep_mcp.runtime.span import Data, load
from ninep_mcp.runtime.waits import Interrupted

# After a reconnection the relay repeats what set the session up, with this prefix. Such a request gets no reply.
REPLAY = b"~"
_REPLAYED = ("initialize", "resources/subscribe")
_RESTARTING = Fault(revisions.RESTARTING, RESTARTING_MESSAGE)
ENVELOPE = 65536  # allowed on top of the limit on arguments
TOO_LARGE = "the request is past the limit on arguments, so nothing was called"
_WORTH_COPYING = 1 << 16
_NULL = jsontext.Raw(b"null")
_SPARE_REQUESTS = 64  # allowed on top of the limit on calls
_REQUEST_COST = 8192  # about the memory of the greenlet that serves one
_ID = rb'"id"\s*:\s*(-?[0-9]+|"[^"\\]*")\s*'
_ID_AT_AN_END = re.compile(rb'\A\s*\{(?:\s*"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*,)*\s*%b,|,\s*%b\}\s*\Z' % (_ID, _ID))

log = logging.getLogger(__name__)


class Channel(Protocol):
    """A connection. Only receive_more blocks."""

    send: Any

    @property
    def is_congested(self) -> bool: ...
    def receive_more(self) -> bytes: ...


class _ChannelLine(Line):
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def send(self, *parts: Data) -> None:
        is_small = sum(map(len, parts)) <= _WORTH_COPYING and not self.is_congested()
        for part in [b"".join(map(load, parts))] if is_small else parts:
            self._channel.send(part)

    def is_congested(self) -> bool:
        return self._channel.is_congested


def serve_lines(view: View, caller: Caller, channel: Channel, *, flat: bool) -> None:
    """Serve requests until reading the connection raises. Then cancel whatever the client was waiting for."""
    session = Session(view, Naming(view, flat=flat), line := _ChannelLine(channel))
    message, unfinished, caller.kind = Capped(view.limits.arguments + ENVELOPE), view.memory_quota.force(), "bridge"
    try:
        while True:
            *ends, rest = channel.receive_more().split(b"\n")
            for end in paced_messages(ends):
                unfinished.close()
                message.add(end)
                if message.overflowed:
                    found = _ID_AT_AN_END.search(bytes(message.data))
                    line.reply((found[1] or found[2]) if found else b"null", Fault(INVALID_PARAMS, TOO_LARGE))
                elif message.data and not message.data.isspace():
                    is_replay = message.data.startswith(REPLAY)
                    session.take(bytes(message.data).removeprefix(REPLAY), line, caller, is_replay=is_replay)
                message = Capped(view.limits.arguments + ENVELOPE)
            try:
                unfinished.grow(0 if message.overflowed else len(rest))
            except Error:
                message.overflowed = True
            message.add(rest)
            unfinished.resize(len(message.data))
    finally:
        unfinished.close()
        session.close()


class Session:
    def __init__(self, view: View, naming: Naming, line: Line) -> None:
        self.view, self.peer = view, Peer(line)
        self.requests: dict[Request, bytes] = {}  # each with its id, re-encoded for comparing
        self._methods = Methods(view, self.peer, naming)

    def close(self) -> None:
        for request in self.requests:
            if self.view.is_restarting and request.is_repeatable and not request.interrupted:
                request.line.reply(request.id, _RESTARTING)  # it may be waiting for its server to start
            request.interrupt()
        self._methods.close()

    def take(self, data: bytes, line: Line, caller: Caller, *, is_replay: bool = False) -> None:
        """Act on one message, without blocking. All that is sent about it goes by this line."""
        request_id = b"null"
        try:
            try:
                fields = jsontext.members(data.removeprefix(b"\xef\xbb\xbf"))
                method, number = jsontext.loads(fields.get("method")), jsontext.loads(fields.get("id"))
            except ValueError as error:
                raise Fault(INVALID_REQUEST if data.lstrip()[:1] == b"[" else PARSE_ERROR, str(error)) from None
            request_id = bytes(fields["id"]) if type(number) in (str, int, float) else request_id
            if method is None and fields.keys() & {"result", "error"}:
                self._methods.calls.on_answer(number, fields.get("result"))
            elif is_replay and number is not None and method not in _REPLAYED:
                raise Fault(PARSE_ERROR, "not JSON")
            elif not isinstance(method, str) or (number is not None and request_id == b"null"):
                raise Fault(INVALID_REQUEST, "a request needs a method, and an id that is a string or a number")
            elif number is None:
                self._notice(method, jsontext.loads(fields.get("params")), is_replay)
            else:
                members = {} if (params := fields.get("params", _NULL)) == _NULL else jsontext.members(params)
                memory = self.view.memory_quota.take(len(data) + _REQUEST_COST)
                self._start(Request(request_id, method, members, memory, line, caller), is_replay)
        except Error as error:
            line.reply(request_id, Fault(INTERNAL_ERROR, f"{error}, so nothing was called"))
        except ValueError:
            line.reply(request_id, Fault(INVALID_PARAMS, "params and its _meta must be objects"))
        except Fault as fault:
            line.reply(request_id, fault)

    def _notice(self, method: str, params: object, is_replay: bool) -> None:
        if self.peer.is_shared:  # an id could be another client's
            return
        if method == "notifications/initialized":
            self.peer.is_initialized = True
            if is_replay:  # anything may have changed since the last daemon
                self._methods.notifier.lists_changed(*LISTS)
        elif method == "notifications/cancelled" and isinstance(params, dict):
            cancelled = jsontext.dumps(params.get("requestId"))
            for request, spelt in self.requests.items():
                if spelt == cancelled:
                    request.interrupt()

    def _start(self, request: Request, is_replay: bool) -> None:
        if len(self.requests) >= (limit := self.view.limits.calls + _SPARE_REQUESTS):
            raise Fault(INTERNAL_ERROR, f"past the limit on requests at once ({limit}), so nothing was called")
        request.line.begin(request)
        request.is_repeatable &= not is_replay
        self.requests[request] = jsontext.dumps(jsontext.loads(request.id))
        workers.spawn(partial(self._serve, request, is_replay))

    def _serve(self, request: Request, is_replay: bool) -> None:
        """Answer a request. A call's result is queued as spans, so a client that does not read costs no memory."""
        outcome: list[Data] | Fault
        try:
            outcome = self._methods.answer(request)
        except Fault as fault:
            outcome = Fault(*fault.args)  # without its traceback, which would keep the request in a cycle
        except ValueError:
            outcome = Fault(INVALID_PARAMS, "the params are malformed")
        except Interrupted:
            pass  # a cancelled request gets no reply
        except Exception:
            log.exception("fault in the bridge, at %s", request.method)
            outcome = Fault(INTERNAL_ERROR, OUR_FAULT)
        request.memory.close()
        del self.requests[request]
        if not is_replay and not request.interrupted:
            request.line.reply(request.id, outcome)
        request.line.end(request)

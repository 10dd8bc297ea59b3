"""Serve a view as MCP over HTTP. gevent's WSGI server reads the requests; bridge/streamable.py has the answers."""

import contextlib
import dataclasses
import errno
import io
import re
import socket
import time
from collections.abc import Callable, Iterator
from functools import cache
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import gevent
import gevent.socket
from gevent.pywsgi import WSGIHandler, WSGIServer

from ninep_mcp.bridge.peer import INVALID_REQUEST, Fault
from ninep_mcp.bridge.session import ENVELOPE, TOO_LARGE
from ninep_mcp.bridge.streamable import HttpSession, Response
from ninep_mcp.daemon.endpoint import Endpoint, TcpConnection
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext, names, revisions
from ninep_mcp.formats.address import is_loopback
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.view import View
from ninep_mcp.runtime.outbox import READABLE
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.span import Data, pieces

PATIENCE = 120.0  # seconds for the next request's head to come, for its body, and for each piece of a response to leave
_LINGER = 2.0  # seconds in which the rest of a refused request is read, so that its sender gets to see the refusal
IDLE_SECONDS = 3600.0  # after which a session ends
_MAX_HEAD, _PIECE = 16384, 1 << 16  # bytes
_FIELD, _MAX_FIELDS = re.compile(rf"({names.HTTP_TOKEN}):([^\r\n]*)\r?\n"), 100
_MAX_BATCH, _BATCHING = 64, (None, "2025-03-26")  # only that revision has batches, and it sends no header
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "GET, POST, DELETE"}, 503: {"Retry-After": "1"}}
_STREAM = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}

Owner = tuple[str, str, bool]  # of a session: the token, the one server that its URL names, and whether it is flat


class HttpEndpoint(Endpoint):
    max_unattached = 512  # a crowd of HTTP clients connects first, and sends later

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._sessions: dict[tuple[Owner, str], HttpSession] = {}  # by its id too
        # It only has the handlers' settings. Its logs are off, as a malformed request may have a token anywhere.
        self._wsgi = WSGIServer(("", 0), lambda *_: (), log=None, error_log=None)
        self._sweeper = gevent.get_hub().loop.timer(IDLE_SECONDS / 60, IDLE_SECONDS / 60)
        self._sweeper.start(gevent.spawn, self.end_sessions, lambda _, each: each.idle_seconds() > IDLE_SECONDS)

    def review(self) -> None:
        super().review()
        view, find = self.daemon.hub.views.get(self.view), cache(self.find_token)
        self.end_sessions(lambda token, each: each.view is not view or not find(token)[0])

    def close(self, *, hang_up: bool) -> None:
        super().close(hang_up=hang_up)
        self._sweeper.close()
        self.end_sessions(lambda token, each: hang_up)

    def session(self, view: View, owner: Owner, named: str, *, is_new: bool) -> HttpSession:
        """Return the named session, a new one, or the shared one. At the limit an idle one ends, the token's first."""
        if not is_new and (session := self._sessions.get((owner, named))):
            session.last_used = time.monotonic()
            return session
        if named:
            raise _Refusal(404, "there is no such session, so nothing was called; send initialize again")
        if len(self._sessions) >= view.limits.connections:
            idle = {
                it: (of[0] != owner[0], it.last_used) for (of, _), it in self._sessions.items() if it.idle_seconds()
            }
            if (oldest := min(idle, key=idle.__getitem__, default=None)) is None:
                raise Error(errno.EAGAIN, f"past the limit on sessions ({view.limits.connections})")
            self.end_sessions(lambda _, each: each is oldest)
        session = HttpSession(view, *owner[1:], is_shared=not is_new)
        return self._sessions.setdefault((owner, session.id), session)

    def end_sessions(self, is_over: Callable[[str, HttpSession], bool]) -> None:
        """End each session for which this is true of its token and itself."""
        for session in [self._sessions.pop(key) for key, it in [*self._sessions.items()] if is_over(key[0][0], it)]:
            session.close()

    def _serve(self, view: View, sock: socket.SocketType) -> None:
        connection = TcpConnection(self, view, gevent.socket.socket(fileno=sock.detach()))
        gevent.spawn(_Handler(self, connection, self._wsgi).handle)


class _Refusal(Exception):
    """An HTTP status, and the reason for it."""


class _Reader(socket.SocketIO):
    """Reads a socket through the event loop, so that a client that never stops sending holds up no other."""

    def readinto(self, buffer: Any) -> int | None:
        gevent.socket.wait_read(self.fileno())
        return super().readinto(buffer)


class _Handler(WSGIHandler):
    headers: Any
    wsgi_input: Any

    def __init__(self, endpoint: HttpEndpoint, connection: TcpConnection, server: WSGIServer) -> None:
        sock: Any = connection.socket
        super().__init__(sock, "", server, io.BufferedReader(_Reader(sock, "rb")))  # type: ignore[call-arg]
        self._endpoint, self._connection, self._view = endpoint, connection, connection.view

    def handle(self) -> None:
        with contextlib.closing(self._connection), contextlib.suppress(OSError):
            super().handle()

    def MessageClass(self, *args: object) -> Any:
        """Parse the headers. The usual parser is slow, and would let each stranger make us keep megabytes."""
        headers, room = type(self.headers)(), _MAX_HEAD
        while (line := self.rfile.readline(room)) not in (b"\r\n", b"\n"):
            if not (field := _FIELD.fullmatch(line.decode("latin-1"))) or len(headers) == _MAX_FIELDS:
                raise ValueError("the headers are malformed, or too long")
            headers.set_raw(field[1], field[2].strip())
            room -= len(line)
        return headers

    def log_request(self) -> None:
        """The audit log has each call."""

    def _handle_client_error(self, error: Exception) -> Any:
        """Refuse a malformed request, with no traceback in the log."""
        return super()._handle_client_error(ValueError())  # type: ignore[misc]

    def run_application(self) -> None:
        try:
            self._answer()
        except _Refusal as refusal:
            self._refuse(*refusal.args)
        except Error as error:
            self._refuse(503, f"{error}, so nothing was called")
        except OSError:  # the client has gone, or its body is malformed
            self.close_connection = True
            self._connection.hang_up()
        self._connection.hang_up_after(_LINGER if self.close_connection else PATIENCE)

    def _answer(self) -> None:
        (token, caller), config = self._admit(), self._endpoint.daemon.hub.config
        owner, version = (token, *self._route()), self.headers.get("MCP-Protocol-Version")
        named = "" if version == revisions.MODERN else self.headers.get("Mcp-Session-Id", "")
        if self.command not in (("GET", "POST", "DELETE") if named else ("POST",)):
            raise _Refusal(405, "send POST; GET and DELETE need an Mcp-Session-Id")
        body = self._read_body()
        if config is not self._endpoint.daemon.hub.config:  # the token may have been revoked meanwhile
            self._admit()
        is_new = not named and version != revisions.MODERN and _is_initialize(body)
        session = self._endpoint.session(self._view, owner, named, is_new=is_new)
        response, batch = Response(session, self.headers), _batch(body) if named and version in _BATCHING else []
        if self.command == "POST":
            for message in batch or [body]:
                session.take(message, response, caller)
            del body, message
        elif self.command == "GET":
            session.listen(response)
        else:
            self._endpoint.end_sessions(lambda _, each: each is session)
            return self._respond(200, b"", {})

        def on_readable() -> None:
            """No client sends more before it has its answer, so this one has gone."""
            watcher.stop()
            response.drop()

        watcher: Any = gevent.get_hub().loop.io(self._connection.socket.fileno(), READABLE)
        watcher.start(on_readable)
        try:
            self._send(response, {"Mcp-Session-Id": session.id} if is_new else {}, is_batch=bool(batch))
        finally:
            watcher.close()
            response.drop()

    def _admit(self) -> tuple[str, Caller]:
        """Return the request's token and its caller. Over TLS the certificate, and not Host, shows who is meant."""
        scheme, host = self._endpoint.listener.address.scheme, self.headers.get("Host", "").lower()
        if not host or (scheme == "http" and not is_loopback(re.sub(r":[0-9]+\Z", "", host).strip("[]"))):
            raise _Refusal(403, "Host must name this machine's loopback")
        if any(each.lower() != f"{scheme}://{host}" for each in self.headers.get_all("Origin", ())):
            raise _Refusal(403, "a web page of another origin may not call")
        kind, _, given = self.headers.get("Authorization", "").partition(" ")
        token, name = self._endpoint.find_token(given.strip())
        if kind.lower() != "bearer" or not token:
            raise _Refusal(401, "a wrong or missing token; send the view's as Authorization: Bearer TOKEN")
        return token, dataclasses.replace(self._connection.admit(token), token=name)  # a proxy may bring several

    def _route(self) -> tuple[str, bool]:
        """Return the short name of the one server that the URL asks for, if any; and whether tools are listed flat."""
        found = re.fullmatch(r"/mcp(?:/([^?]+)|/?(\?compact=?)?)", self.path or "")
        if not found or (found[1] and unquote(found[1]) not in map(names.short_name, self._view.backends)):
            raise _Refusal(404, "there are /mcp, /mcp?compact, and /mcp/SHORTNAME for each server of the view")
        return unquote(found[1] or ""), not found[2]

    def _read_body(self) -> bytes:
        limit, parts = self._view.limits.arguments + ENVELOPE, list[bytes]()
        self._connection.hang_up_after(PATIENCE)
        with self._view.memory_quota.force() as share:
            while max(share.amount, self.content_length or 0) <= limit:
                if not (part := self.wsgi_input.read(_PIECE)):
                    self._connection.hang_up_after(None)
                    return b"".join(parts)
                share.grow(len(part))
                parts.append(part)
        raise _Refusal(413, TOO_LARGE)

    def _send(self, response: Response, head: dict[str, str], *, is_batch: bool) -> None:
        """Send a reply that comes alone and soon as JSON, and anything else as a stream of events."""
        if response.is_complete and not response.status:
            return self._respond(202, b"", {})
        if self.command == "POST":
            response.wait()
        if response.is_one_reply and not is_batch:
            for message in response.messages():
                self._respond(response.status, message, head)
        else:
            self._start(200, head | _STREAM, response.events())

    def _refuse(self, status: int, reason: str) -> None:
        error = b'{"jsonrpc":"2.0","error":%b}\n' % Fault(INVALID_REQUEST, reason).body
        self._respond(status, error, {"Connection": "close"})

    def _respond(self, status: int, body: Data, head: dict[str, str]) -> None:
        kind = {"Content-Type": "application/json"} if len(body) else {}
        self._start(status, {"Content-Length": str(len(body)), **kind, **head}, iter([body]))

    def _start(self, status: int, head: dict[str, str], body: Iterator[Data]) -> None:
        head |= {"Cache-Control": "no-store", **_ADVICE.get(status, {})}
        self.start_response(f"{status} {HTTPStatus(status).phrase}", list(head.items()))
        self.result = self._in_time(paced(bytes(piece) for part in body for piece in pieces(part, _PIECE)))
        self.process_result()

    def _in_time(self, parts: Iterator[bytes]) -> Iterator[bytes]:
        for part in parts:
            self._connection.hang_up_after(PATIENCE)
            yield part
            self._connection.hang_up_after(None)
        self._connection.hang_up_after(PATIENCE)


def _batch(body: bytes) -> list[bytes]:
    """Return the messages of a batch; nothing if the body is none, or is too large for one."""
    with contextlib.suppress(ValueError):
        messages = jsontext.elements(body) if len(body) <= ENVELOPE and body.lstrip()[:1] == b"[" else []
        return list(map(bytes, messages)) if len(messages) <= _MAX_BATCH else []
    return []


def _is_initialize(body: bytes) -> bool:
    with contextlib.suppress(ValueError):
        return bool(jsontext.loads(jsontext.members(body).get("method")) == "initialize")
    return False

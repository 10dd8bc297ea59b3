"""Streamable HTTP: a POST per message, answered with JSON or with an event stream.

Before revision 2026-07-28 there are also a session, resumable streams, and a GET stream for notifications.
"""

import errno
import itertools
import time

import gevent

from ninep_mcp.errors import Error
from ninep_mcp.formats import revisions
from ninep_mcp.mcp.rpc import HEADER_MISMATCH, UNSUPPORTED_VERSION, Capped, Exchange, RpcError
from ninep_mcp.mcp.transport import sse, web
from ninep_mcp.mcp.transport.http import EVENT_STREAM, PING, Http, at_most, body_start, error_in, is_stream, was_prompt
from ninep_mcp.mcp.transport.web import Response, Unreachable
from ninep_mcp.runtime.backoff import Backoff
from ninep_mcp.runtime.pacing import Pacer
from ninep_mcp.runtime.waits import Waiter

_DRAIN_SECONDS = 1
_MAX_FRUITLESS = 5  # resumptions in a row that fail
_REPEATABLE = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")


class Streamable(Http):
    name = "http"
    _session = ""

    def begin(self) -> None:
        if self.revision != revisions.MODERN:
            self._spawn(self._listen)

    def _post(self, message: bytes, exchange: Exchange | None) -> Response:
        headers = {"Content-Type": "application/json", "Accept": f"application/json, {EVENT_STREAM}", **self._common()}
        if exchange is not None and self.revision == revisions.MODERN:
            headers |= {"Mcp-Method": exchange.method, **exchange.headers}
        return self._request("POST", self._url, headers, message, exchange)

    def _get(self, last_id: bytes) -> Response:
        resuming = {"Last-Event-ID": last_id.strip()} if last_id.strip() else {}
        return self._request("GET", self._url, {"Accept": EVENT_STREAM, **self._common(), **resuming}, None, None)

    def _common(self) -> dict[str, str]:
        headers = {"Mcp-Session-Id": self._session, "MCP-Protocol-Version": self.revision}
        return {name: value for name, value in headers.items() if value}

    def _goodbye(self) -> None:
        if self._session:
            body_start(self._request("DELETE", self._url, self._common(), None, None))

    def _exchange(self, exchange: Exchange) -> None:
        try:
            response = self._post(exchange.message, exchange)
        except Unreachable:
            if not exchange.sent or exchange.method not in _REPEATABLE:
                raise
            response = self._post(exchange.message, exchange)
        kind = web.media_type(response)
        if response.status_code >= 300 or kind == "text/html":
            raise self._turned_away(response, exchange)
        if exchange.method == "initialize":
            self._session = response.headers.get("Mcp-Session-Id", "")
        if kind == EVENT_STREAM:
            self._follow(response, exchange)
        elif response.status_code != 202 or not self._session:  # a few servers answer on the GET stream
            self._read_json(response, exchange)
        else:
            body_start(response)

    def _turned_away(self, response: Response, exchange: Exchange) -> Error:
        is_prompt = was_prompt(exchange)
        status, error = response.status_code, self._rejection(response, exchange)
        code = error.code if isinstance(error, RpcError) and self.revision == revisions.MODERN else None
        if status == 400 and code in (HEADER_MISMATCH, UNSUPPORTED_VERSION):
            exchange.sent = False
        elif status in (400, 404) and self._session_is_gone():
            exchange.sent = not (is_prompt and (status == 404 or "session" in error.message.lower()))
            return Error(errno.ENOTCONN, "the server has ended the session")
        return error

    def _session_is_gone(self) -> bool:
        """Ping to check that the session is gone (404, or 400 on some servers), as the call may then be sent again."""
        if not self._session:
            return False
        response = self._post(PING, None)
        gone = response.status_code in (400, 404) and b"-32601" not in body_start(response)
        response.close()
        if gone:
            self._retire(None)
        return gone

    def _read_json(self, response: Response, exchange: Exchange) -> None:
        body = Capped(self.max_message)
        with response:
            for chunk in web.chunks(response):
                body.add(chunk)
                exchange.on_partial_reply(len(body.data))
                if body.overflowed:
                    raise self.too_large()
        self.receive(body, exchange)
        if not exchange.done.is_set:
            # This is the only answer that it will get, so an error counts whatever its id.
            if error := error_in(body.data):
                raise RpcError(error)
            raise Error(errno.EIO, f"the server answered HTTP {response.status_code} with no reply to the request")

    def _follow(self, response: Response, exchange: Exchange) -> None:
        """Read a request's stream, and resume it for as long as the server allows. The request is never repeated."""
        parser, backoff, fruitless = sse.Parser(self.max_message), Backoff(0.1), 0
        lost = self._read_events(response, parser, exchange)
        while not exchange.done.is_set:
            if not parser.last_id or self.revision == revisions.MODERN or fruitless == _MAX_FRUITLESS:
                raise lost or Error(errno.EIO, "the server ended its stream with no reply to the request")
            last_id = parser.last_id
            gevent.sleep(max(parser.retry or 0, backoff.next()))
            parser = sse.Parser(self.max_message, last_id, parser.retry)
            try:
                response = self._get(last_id)
            except Unreachable as error:
                lost, fruitless = error, fruitless + 1
                continue
            if not is_stream(response):
                raise Error(errno.EIO, f"the stream of the reply cannot be resumed: {self._rejection(response, None)}")
            lost, fruitless = self._read_events(response, parser, exchange), 0
            if parser.last_id != last_id:
                backoff = Backoff(0.1)

    def _read_events(self, response: Response, parser: sse.Parser, exchange: Exchange | None) -> Error | None:
        """Handle events until the stream ends. Return the error, if it broke."""
        body, pace = web.chunks(response), Pacer()
        with response:
            try:
                for chunk in body:
                    for event in parser.feed(chunk, pace):
                        if event.name == "message":
                            self.receive(event.data, exchange)
                    if exchange is not None:
                        if exchange.done.is_set:
                            break
                        exchange.on_partial_reply(len(parser.pending.data))
                with at_most(_DRAIN_SECONDS):  # only a fully read stream frees its connection
                    all(itertools.islice(body, 16))
            except Unreachable as error:
                return error
        return None

    def _listen(self) -> None:
        last_id, backoff, missed = b"", Backoff(), False
        Waiter().wait(self._turn)
        while self.alive:
            parser, opened = sse.Parser(self.max_message, last_id), time.monotonic()
            try:
                response = self._get(last_id)
                if is_stream(response):
                    if missed:
                        self.listener.on_gap()
                    self._read_events(response, parser, None)
                    last_id, missed = parser.last_id, True
                else:
                    body_start(response)
                    if response.status_code < 500 and response.status_code not in (409, 429):
                        # If no stream was ever open, this only means that the server offers none.
                        if not missed or self._session_is_gone() or not last_id:
                            break
                        last_id = b""
            except Unreachable as error:
                if missed:
                    self._retire(error)
            except Error as error:
                if error.errno != errno.ENOTCONN:  # ENOTCONN is a login that cannot be renewed just now
                    break
            if self.alive:
                gevent.sleep(max(parser.retry or 0, backoff.next(lasted=time.monotonic() - opened)))
        self._close_if_spent()

"""The base of the two HTTP transports: a greenlet per message, and the errors for each kind of failure."""

import contextlib
import errno
import logging
import math
import re
import time
from collections import deque
from collections.abc import Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Any, Protocol

import gevent

from ninep_mcp.errors import OUR_FAULT, Error
from ninep_mcp.formats import jsontext, revisions
from ninep_mcp.mcp import challenge
from ninep_mcp.mcp.rpc import Connection, Exchange, Listener, RpcError, ServerError
from ninep_mcp.mcp.transport import web
from ninep_mcp.mcp.transport.web import Body, Headers, Response, Unreachable, Web
from ninep_mcp.runtime.waits import Flag, Waiter

EVENT_STREAM = "text/event-stream"
PING = b'{"jsonrpc":"2.0","id":"check","method":"ping"}'
# Statuses that refuse a request before anything can act on it.
_NOT_RUN = (307, 308, 401, 403, 405, 406, 407, 411, 413, 414, 415, 429, 431)
_FROM_BEHIND = (401, 403, 429)  # those that a tool may also pass on, from a service that it uses
_PROMPT_SECONDS = 1.0
_NOTICE_SECONDS = 10
_MAX_NOTICES = 65536  # waiting to be sent
_MAX_SENDERS = 64
_FAREWELL_SECONDS = 2

log = logging.getLogger(__name__)


class Credentials(Protocol):
    @property
    def can_renew(self) -> bool: ...
    def token(self, waiter: Waiter, refused: str = "") -> str: ...
    def advice(self, status: int, challenge: challenge.Challenge | None) -> str: ...


class Http(Connection):
    exclusive = False

    def __init__(
        self, client: Web, url: str, headers: Mapping[str, str], credentials: Credentials, listener: Listener, size: int
    ) -> None:
        super().__init__(listener, max_message=size)
        self._web, self._url, self._headers = client, url, headers
        self._credentials = credentials
        self._workers: dict[gevent.Greenlet[Any, Any], Exchange | None] = {}
        self._notices: deque[tuple[bytes, Flag]] = deque()  # each with a flag that is set once it has been sent
        self._senders: list[gevent.Greenlet[Any, Any]] = []
        self._turn = Flag()  # requests wait for it, so that none overtakes notifications/initialized
        self._turn.set()

    def close(self) -> None:
        self.alive = False
        if not self.is_closing:
            self.is_closing = True
            gevent.spawn(self._shut_down)

    def send(self, message: bytes, exchange: Exchange | None = None) -> None:
        if exchange is not None:
            self._spawn(partial(self._carry, exchange), exchange)
        elif len(self._notices) < _MAX_NOTICES and not self.is_closing:
            self._notices.append((message, Flag()))
            if len(self._senders) < _MAX_SENDERS:
                self._senders.append(self._spawn(self._post_notices))

    def notify(self, method: str, params: bytes = b"{}") -> None:
        super().notify(method, params)
        if method == "notifications/initialized" and self._notices:
            self._turn = self._notices[-1][1]

    def abandon(self, exchange: Exchange) -> None:
        if self.name == "sse" or self.revision != revisions.MODERN:  # or closing the stream is the cancellation
            super().abandon(exchange)
        # Closing a response from outside leaves its reader stuck, so the reader is killed, and closes it.
        gevent.killall([worker for worker, its in self._workers.items() if its is exchange], block=False)
        self._close_if_spent()

    def _exchange(self, exchange: Exchange) -> None:
        """Send a request. Raises Error if that is known to have failed."""
        raise NotImplementedError

    def _post(self, message: bytes, exchange: Exchange | None) -> Response:
        raise NotImplementedError

    def _goodbye(self) -> None:
        """Send the last request before closing, if the transport has one."""

    def _request(self, method: str, url: str, headers: Headers, body: Body, exchange: Exchange | None) -> Response:
        def on_send() -> None:
            if exchange is not None:
                if exchange.id not in self._pending:  # given up, and reported as never sent
                    raise gevent.GreenletExit
                exchange.sent, exchange.sent_at = True, time.monotonic()

        def attempt(token: str, body: Body) -> Response:
            bearer = {"Authorization": f"Bearer {token}"} if token else {}
            return self._web.request(method, url, {**self._headers, **bearer, **headers}, body, on_send)

        response = attempt(token := self._token(), body)
        if response.status_code != 401 or not self._credentials.can_renew or self.is_closing:
            return response
        # The 401 may be the tool's own, from some service behind it. A guard in front of the server answers at once
        # and with a challenge, and refuses a ping too.
        is_call = exchange is not None and exchange.method == "tools/call"
        is_in_doubt = _may_have_run(exchange) or (is_call and _challenge(response) is None)
        body_start(response)
        if is_call and not is_in_doubt:
            with attempt(token, PING) as answer:
                is_in_doubt = answer.status_code != 401
        if exchange is not None:
            exchange.sent = is_in_doubt
        renewed = self._token(refused=token)
        if is_in_doubt:
            raise Error(errno.EACCES, "the server answered HTTP 401, perhaps from within the tool")
        return attempt(renewed, body)

    def _token(self, refused: str = "") -> str:
        try:
            return self._credentials.token(Waiter(), refused)
        except Error as error:
            if error.errno == errno.EACCES:
                self._retire(error)
            raise

    def _spawn(self, work: Callable[[], None], exchange: Exchange | None = None) -> "gevent.Greenlet[Any, Any]":
        worker = gevent.spawn(work)
        self._workers[worker] = exchange
        worker.rawlink(self._workers.pop)
        return worker

    def _carry(self, exchange: Exchange) -> None:
        try:
            Waiter().wait(self._turn)
            self._exchange(exchange)
        except Error as error:
            if error.errno == errno.ENOTCONN and exchange.sent:
                error.errno = errno.EIO
            elif isinstance(error, Unreachable) or (isinstance(error, ServerError) and error.status == 401):
                self._retire(error)
            self.fail(exchange, error)
        except Exception:
            log.exception("fault in an HTTP request")
            self.fail(exchange, Error(errno.EIO, OUR_FAULT))
        self._close_if_spent()

    def _post_notices(self) -> None:
        """Send queued notifications and answers. They wait their turn, as a dropped one may be a cancellation."""
        try:
            while self._notices:
                message, sent = self._notices.popleft()
                try:
                    with at_most(_NOTICE_SECONDS):
                        body_start(self._post(message, None))
                except Error as error:
                    self.listener.on_output(jsontext.utf8(f"mcpfs: a notification was not delivered: {error}\n"))
                finally:
                    sent.set()
        finally:
            self._senders = [sender for sender in self._senders if sender is not gevent.getcurrent()]

    def _retire(self, problem: Error | None) -> None:
        """Take no more requests. Those under way have connections of their own, and may still finish."""
        if self.alive and not (self.open_tasks and isinstance(problem, Unreachable) and self.name == "http"):
            self.alive, self.problem = False, problem and problem.copy()

    def _close_if_spent(self) -> None:
        if not self.alive and all(each.method == "subscriptions/listen" for each in self._pending.values()):
            self.close()

    def _shut_down(self) -> None:
        self.fail_pending()
        gevent.joinall(list(self._senders), timeout=0 if self.problem else _FAREWELL_SECONDS)  # send cancellations
        gevent.killall(list(self._workers))
        if self.problem is None:
            with contextlib.suppress(Error), at_most(_FAREWELL_SECONDS):  # ending the session is optional
                self._goodbye()
        self._web.close()
        self.finish()

    def _rejection(self, response: Response, exchange: Exchange | None) -> Error:
        """Turn an unexpected response into an Error, and mark the request as unsent if it cannot have run."""
        is_in_doubt = response.status_code in _FROM_BEHIND and _may_have_run(exchange)
        status, body = response.status_code, body_start(response)
        error = error_in(body)
        refusal = RpcError(error) if isinstance(error, dict) and isinstance(error.get("code"), int) else None
        if exchange is not None and status in _NOT_RUN and not is_in_doubt:
            exchange.sent = False
        if refusal is not None and status in (200, 400, 404, 422):
            refusal.status = status
            return refusal
        said = f"HTTP {status} {(response.reason or '')[:60]}".strip()
        if 300 <= status < 400:
            target = response.headers.get("Location", "").partition("?")[0][:200]
            said += f" to {target}, which is not followed; if that is no login page, put it in the config"
        elif web.media_type(response) == "text/html" or re.match(rb"\s*<(!doctype|html)", body, re.IGNORECASE):
            title = re.search(rb"<title[^>]*>([^<]{1,100})", body, re.IGNORECASE)
            said += ", an HTML page" + (f' ("{_words(title[1])}")' if title else "")
            said += " and not MCP; it may be a login page, or the wrong URL" if status < 300 else ""
        elif detail := str(refusal or _words(body)):
            said += f": {detail}"
        if wait := _seconds_until(response.headers.get("Retry-After", "")[:40]):
            said += f"; retry after {wait} s"
        if status in (401, 403):
            advice = self._credentials.advice(status, _challenge(response))
            return ServerError(errno.EACCES, f"the server refused the credentials: {said}{advice}", status)
        number = errno.EAGAIN if status == 429 else errno.EIO
        return ServerError(number, f"the server answered {said}", status).lasting(wait)


def _seconds_until(when: str) -> int:
    """Read a Retry-After, which is seconds or a date. One that is malformed or past gives 0."""
    with contextlib.suppress(ValueError, OverflowError):
        seconds = mktime_tz(date) - time.time() if (date := parsedate_tz(when)) else float(when)
        return max(0, math.ceil(seconds))
    return 0


def body_start(response: Response) -> bytes:
    """Return enough of a body to explain an error, and close the response."""
    data = b""
    with response, contextlib.suppress(Unreachable), at_most(2):
        for chunk in web.chunks(response):
            data += chunk
            if len(data) >= 65536:
                break
    return data


def at_most(seconds: float) -> gevent.Timeout:
    """Return a time-out that ends its block without raising. Use it only to read what may be lost."""
    return gevent.Timeout(seconds, False)


def was_prompt(exchange: Exchange) -> bool:
    """Return whether the answer came at once. A refusal does; after a slow answer the work may have been done."""
    return time.monotonic() - exchange.sent_at < _PROMPT_SECONDS


def is_stream(response: Response) -> bool:
    return response.status_code == 200 and web.media_type(response) == EVENT_STREAM


def _may_have_run(exchange: Exchange | None) -> bool:
    return exchange is not None and exchange.method == "tools/call" and not was_prompt(exchange)


def _challenge(response: Response) -> challenge.Challenge | None:
    return challenge.parse(response.headers.get("WWW-Authenticate", ""))


def error_in(body: jsontext.Text) -> Any:
    with contextlib.suppress(ValueError):
        return jsontext.loads(jsontext.members(body).get("error"))
    return None


def _words(data: bytes) -> str:
    # Long enough that a secret which it quotes is whole, and so is masked.
    text = " ".join(data.decode(errors="replace").split())
    return text if len(text) <= 4000 else "(a long body)"

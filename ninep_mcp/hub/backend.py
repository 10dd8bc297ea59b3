"""One server of the pool: started when needed, stopped when idle, and started again after a crash.

Connecting and listing run in a greenlet of their own, which everyone who needs them waits for, so that one
caller giving up does not undo it for the others.
"""

import contextlib
import errno
import logging
import time
from collections.abc import Iterator

import gevent

from ninep_mcp.config.records import Broken, Server
from ninep_mcp.errors import Error
from ninep_mcp.hub.catalogue import Catalogue
from ninep_mcp.hub.dial import dial
from ninep_mcp.hub.log import Log
from ninep_mcp.mcp.client import Client, Deadline
from ninep_mcp.waits import Flag, Waiter

_FREE_FAILURES = 2  # in a row, before the back-off begins
_MAX_BACKOFF = 30.0
_HEALTHY_AFTER = 30.0
_LIST_TRIES = 3  # when the list changes while it is being fetched

log = logging.getLogger(__name__)


class _Attempt:
    def __init__(self) -> None:
        self.waiter = Waiter()
        self.done = Flag()
        self.outcome: tuple[Client, Catalogue] | Error = Error(errno.ENOTCONN, "the server was stopped")


class Backend:
    def __init__(self, config: Server, max_result: int) -> None:
        self.config = config
        self.max_result = max_result
        self.log = Log()
        self.log.learn(config.secrets)
        self.client: Client | None = None
        self.held: Catalogue | None = None  # outlives the connection, so that browsing starts nothing
        self.users = 0
        self._listed_by: Client | None = None  # the connection on which the held catalogue is still true
        self._changes = 0
        self._attempt: _Attempt | None = None
        self._clients: dict[Client, int] = {}  # those not yet ended, and how many requests are using each
        self._error: Error | None = None
        self._failures = 0
        self._started = self._retry_at = 0.0
        self._idle_timer: gevent.Greenlet[[], None] | None = None
        self._last_used = 0.0
        self._closed = False

    @property
    def state(self) -> str:
        if self.client is not None and self.client.connection.alive:
            return "connected"
        if self._attempt is not None:
            return "connecting"
        return "error" if self.problem else "disconnected"

    @property
    def problem(self) -> str:
        target = self.config.target
        return self.log.mask(target.reason if isinstance(target, Broken) else str(self._error or ""))

    def catalogue(self, waiter: Waiter) -> Catalogue:
        """Connects only when none is held."""
        return self.held or self._ready(waiter)[1]

    @contextlib.contextmanager
    def session(self, waiter: Waiter) -> Iterator[tuple[Client, Catalogue]]:
        """A live connection and its own catalogue. Until the block ends, the server is not idle."""
        self.users += 1
        try:
            client, catalogue = self._ready(waiter)
            with self._using(client):
                yield client, catalogue
        finally:
            self.users -= 1
            self._touch()

    def answered(self) -> None:
        """The server did some work, so it is not in a crash loop."""
        self._failures = 0

    def connect(self, waiter: Waiter) -> None:
        """Now, whatever the back-off."""
        self._failures, self._retry_at = 0, 0.0
        self._ready(waiter)
        self._touch()

    def refresh(self, waiter: Waiter) -> None:
        self.held = self._listed_by = None
        self.connect(waiter)

    def disconnect(self) -> None:
        """Begin to stop the server. Calls that it is running fail."""
        self._detach()
        for client in list(self._clients):
            client.connection.close()

    def close(self) -> None:
        self._closed = True
        self.disconnect()

    def wait_stopped(self, waiter: Waiter) -> None:
        for client in list(self._clients):
            if not client.connection.alive:
                waiter.wait(client.connection.ended)

    def reconfigure(self, config: Server, max_result: int) -> None:
        """A changed command or secret takes a new process. The old one first finishes its calls."""
        old, self.config, self.max_result = self.config, config, max_result
        self.log.learn(config.secrets)
        if config.target != old.target:
            self._detach()
            self.held = None
            self._failures, self._retry_at = 0, 0.0
        for client, users in list(self._clients.items()):
            client.connection.max_message = max_result
            if client is not self.client and not users:
                client.connection.close()
        if config.settings != old.settings:
            self._stop_timer()
            self._check_idle()

    def on_output(self, data: bytes) -> None:
        self.log.add(data)

    def on_tools_changed(self, client: Client) -> None:
        self._changes += 1
        if client is self.client:
            self.held = self._listed_by = None

    def on_end(self, client: Client, error: Error | None) -> None:
        self._clients.pop(client, None)
        if client is self.client:
            self.client = None
            self._stop_timer()
            if time.monotonic() - self._started > _HEALTHY_AFTER:
                self._failures = 0
            self._failed(error or Error(errno.ENOTCONN, "the server was stopped"))

    def _ready(self, waiter: Waiter) -> tuple[Client, Catalogue]:
        while True:
            client = self.client
            if client is not None and client.connection.alive and self.held and self._listed_by is client:
                return client, self.held
            if self._closed:
                raise Error(errno.ENOTCONN, "the server has been removed, or the daemon is stopping")
            attempt = self._attempt
            if attempt is None:
                attempt = self._attempt = _Attempt()
                gevent.spawn(self._run, attempt)
            config = self.config
            waiter.wait(attempt.done)
            if not isinstance(attempt.outcome, Error):
                return attempt.outcome
            if config.target == self.config.target:
                raise attempt.outcome.again()

    def _run(self, attempt: _Attempt) -> None:
        try:
            attempt.outcome = self._prepare(attempt.waiter)
        except Error as error:
            number = errno.EACCES if error.errno == errno.EACCES else errno.ENOTCONN
            attempt.outcome = Error(number, self.log.mask(error.message))
        except Exception:
            if not attempt.waiter.interrupted:
                log.exception("fault while connecting to %s", self.config.name)
        finally:
            if self._attempt is attempt:
                self._attempt = None
            attempt.done.set()
            self._touch()

    def _prepare(self, waiter: Waiter) -> tuple[Client, Catalogue]:
        self.wait_stopped(waiter)
        deadline = Deadline(self.config.settings.connect_timeout)
        if self.client is not None:
            return self.client, self._list(self.client, waiter, deadline)
        if isinstance(self.config.target, Broken):
            raise Error(errno.ENOTCONN, self.problem)
        if self._error is not None and (delay := self._retry_at - time.monotonic()) > 0:
            raise Error(self._error.errno, f"{self._error}; it keeps failing, so the next try is in {delay:.1f} s")
        self.held, client = None, None
        try:
            client = Client(dial(self.config.target, self.max_result), self)
            self._clients[client] = 0
            client.handshake(waiter, deadline)
            catalogue = self._list(client, waiter, deadline)
        except BaseException as error:
            if client is not None:
                client.connection.close()
            if isinstance(error, Error) and not waiter.interrupted:
                raise self._failed(error) from None
            raise
        self.client, self._error, self._started = client, None, time.monotonic()
        return client, catalogue

    def _list(self, client: Client, waiter: Waiter, deadline: Deadline) -> Catalogue:
        for _ in range(_LIST_TRIES):
            changes = self._changes
            entries = client.list("tools/list", "tools", waiter, deadline)
            if changes == self._changes:
                break
        if waiter.interrupted or client.connection.ended.is_set:
            raise Error(errno.ENOTCONN, "the server stopped straight after listing its tools")
        self.held, self._listed_by = Catalogue(entries, self.log.note), client
        return self.held

    def _failed(self, error: Error) -> Error:
        words = self.log.last_words()
        self.log.note(error.message)
        self._error = Error(error.errno, f"{error}: {words}" if words else error.message)
        self._failures += 1
        if self._failures > _FREE_FAILURES:
            self._retry_at = time.monotonic() + min(_MAX_BACKOFF, 2 ** min(self._failures - _FREE_FAILURES - 1, 10))
        return self._error.again()

    @contextlib.contextmanager
    def _using(self, client: Client) -> Iterator[None]:
        if client in self._clients:
            self._clients[client] += 1
        try:
            yield
        finally:
            if client in self._clients:
                self._clients[client] -= 1
                if client is not self.client and not self._clients[client]:
                    client.connection.close()

    def _detach(self) -> None:
        if self._attempt is not None:
            self._attempt.waiter.interrupt()
        self.client = self._listed_by = self._attempt = self._error = None
        self._stop_timer()

    def _touch(self) -> None:
        self._last_used = time.monotonic()
        if self._idle_timer is None:
            self._check_idle()

    def _check_idle(self) -> None:
        self._idle_timer = None
        patience = self.config.settings.idle_timeout
        if self.client is None or patience is None or self.users or self._attempt:
            return  # the end of that use calls again
        left = self._last_used + patience - time.monotonic()
        if left > 0:
            self._idle_timer = gevent.spawn_later(left, self._check_idle)
        else:
            self.disconnect()

    def _stop_timer(self) -> None:
        if self._idle_timer is not None:
            self._idle_timer.kill(block=False)
            self._idle_timer = None

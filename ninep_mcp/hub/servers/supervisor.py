"""Connect to one server when it is needed, and disconnect when it is idle.

After a crash the next use connects again. After repeated failures, uses are refused for a pause that doubles.
"""

import contextlib
import errno
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import gevent

from ninep_mcp.config.records import NO_JOB, Broken, KeychainEntry, Program, Remote, Server
from ninep_mcp.errors import Error
from ninep_mcp.formats import revisions
from ninep_mcp.hub.events import Event, ListChanged, ResourceUpdated, ServerState, StateChanged
from ninep_mcp.hub.keys import RESOURCES
from ninep_mcp.hub.servers.credentials import Credentials, fetch_secrets
from ninep_mcp.hub.servers.dial import dial
from ninep_mcp.hub.servers.disk_cache import DiskCache
from ninep_mcp.hub.servers.log import MAX_EVENT_TEXT, Log
from ninep_mcp.mcp import handshake
from ninep_mcp.mcp.context import RequestContext
from ninep_mcp.mcp.inbox import ClientEvents
from ninep_mcp.mcp.session import McpClient
from ninep_mcp.runtime.job import Job
from ninep_mcp.runtime.waits import Deadline, Flag, Waiter

T = TypeVar("T")

_FREE_FAILURES = 2  # in a row, before the back-off begins
_MAX_BACKOFF = 30.0
_HEALTHY_AFTER = 30.0


class Supervisor:
    def __init__(self, config: Server, max_result: int, cache: DiskCache, announce: Callable[[Event], None]) -> None:
        self.config, self._max_result, self._cache, self._announce = config, max_result, cache, announce
        self.log = Log()
        self.log.learn(config.secrets)
        self.closed = False
        self.parked = False  # stopped by hand, so only a use starts it again
        self.epoch = 0  # increases whenever a resource may have changed
        self.changed = Flag()  # set, and replaced, when the connection or a list changes
        self._list_problem = ""  # why its tools cannot be listed
        self.credentials: Credentials | None = None  # of a remote server, once it has been tried
        self._client: McpClient | None = None
        self._choice: handshake.Choice | None = None
        self._connecting: Job[McpClient] | None = None
        self.clients: dict[McpClient, int] = {}  # those not yet ended, and how many requests are using each
        self._holders = self._listeners = 0
        self._is_probe_costly = False
        self._error: Error | None = None
        self._failures = 0
        self._started = self._retry_at = self._last_used = 0.0
        self._idle_timer: gevent.Greenlet[[], None] | None = None
        self._announced = self.state

    @property
    def client(self) -> McpClient | None:
        """The live client, or None."""
        return self._client if self._client is not None and self._client.connection.alive else None

    @property
    def state(self) -> ServerState:
        if self.client is not None:
            return ServerState.ERROR if self._list_problem else ServerState.CONNECTED
        if self._connecting is not None:
            return ServerState.CONNECTING
        return ServerState.ERROR if self.problem else ServerState.DISCONNECTED

    @property
    def problem(self) -> str:
        target, ending = self.config.target, self._client and self._client.connection.problem
        reason = target.reason if isinstance(target, Broken) else str(ending or self._error or "")
        return self.log.mask(reason) or self._list_problem

    @property
    def connected(self) -> tuple[str, int | None, str, str] | None:
        """The live connection's transport and pid, the server's name and version as it gave them, and the revision."""
        if (client := self.client) is None:
            return None
        name = " ".join(str(client.info[key])[:100] for key in ("name", "version") if client.info.get(key))
        return client.connection.name, client.connection.pid, name, client.connection.revision

    def perform(self, waiter: Waiter, work: Callable[[McpClient], T], context: RequestContext | None = None) -> T:
        """Run work on a live connection. If that dies and the work provably had no effect, retry once on a new one."""
        with self.in_use():
            for last_try in (False, True):
                client = self._ready(waiter)
                waiter.check()
                self._count_user(client, 1)
                try:
                    return work(client)
                except Error as error:
                    died = error.errno == errno.ENOTCONN and not client.connection.alive
                    if last_try or not died or (context is not None and context.sent):
                        error.message = self.log.mask(error.message)
                        raise
                finally:
                    self._count_user(client, -1)
        raise AssertionError("unreachable")

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the server from counting as idle until the block ends."""
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
            self._touch()

    def reset_backoff(self) -> None:
        """Forget the failures: the server did some work, or someone asks for a new try."""
        self._failures, self._retry_at = 0, 0.0

    def change_listeners(self, change: int) -> None:
        """Count those who follow the log. While there are any, the server is asked for all of it."""
        self._listeners += change
        if self.client is not None:
            self.client.set_log_level("debug" if self._listeners else "info")

    def disconnect(self, waiter: Waiter) -> None:
        self.parked = True
        self._stop()
        self.wait_stopped(waiter)

    def reset(self, waiter: Waiter) -> None:
        """Disconnect, and find the revision anew in case of an upgrade; but not where that takes two starts."""
        self.disconnect(waiter)
        if not self._is_probe_costly and self._choice and self._choice.revision != revisions.MODERN:
            self._choice = None

    def close(self) -> None:
        self.closed = True
        self._stop()

    def wait_stopped(self, waiter: Waiter, *, exclusive_only: bool = False) -> None:
        for connection in [client.connection for client in self.clients]:
            if connection.is_closing and (connection.exclusive or not exclusive_only):
                waiter.wait(connection.ended)

    def reconfigure(self, config: Server, max_result: int) -> None:
        """Apply a config. A new command, address or secret needs a new connection; the old one finishes its calls."""
        old, self.config, self._max_result = self.config, config, max_result
        self.log.learn(config.secrets)
        for client, users in list(self.clients.items()):
            client.connection.max_message = max_result
            if config.target != old.target and not users:
                client.connection.close()
        if config.target != old.target:
            self._choice = self.credentials = None
            self.reset_backoff()
            self._detach()
        if config.settings != old.settings:
            self._stop_timer()
            self._check_idle()

    def signal_change(self) -> None:
        changed, self.changed = self.changed, Flag()
        changed.set()

    def on_list_changed(self, which: str) -> None:
        self.epoch += which == RESOURCES
        self._announce(ListChanged(which))
        self.signal_change()

    def _on_state(self) -> None:
        self.epoch += 1
        self._list_problem = ""
        if (state := self.state) is not self._announced:
            self._announced = state
            self._announce(StateChanged(state, self.problem if state is ServerState.ERROR else None))
        self.signal_change()

    def _on_end(self, client: McpClient, error: Error | None) -> None:
        self.clients.pop(client, None)
        if client is self._client:
            self._client = None
            self._stop_timer()
            if time.monotonic() - self._started > _HEALTHY_AFTER:
                self._failures = 0
            if error is not None:
                self._failed(error)
            self._on_state()

    def _ready(self, waiter: Waiter) -> McpClient:
        while (client := self.client) is None:
            if self.closed:
                raise Error(errno.ENOTCONN, "the server has been removed, or the daemon is stopping")
            target = self.config.target
            job = self._connecting = self._connecting or Job(self._connect)
            try:
                return job.result(waiter)
            except Error:
                if target == self.config.target:
                    raise
        return client

    def _connect(self, waiter: Waiter) -> McpClient:
        waiter.check()
        self.parked = False
        job, target = self._connecting, self.config.target
        dialled: list[McpClient] = []
        try:
            self.wait_stopped(waiter, exclusive_only=True)
            waiter.check()
            self._client = None
            if isinstance(target, Broken):
                raise Error(errno.ENOTCONN, self.problem, public=target.reason == NO_JOB)
            if self._error is not None and (delay := self._retry_at - time.monotonic()) > 0:
                message = f"{self.problem}; it keeps failing, so the next try is in {delay:.1f} s"
                raise Error(self._error.errno, message, public=self._error.public)
            self._client, self._error, self._started = self._open(target, dialled, waiter), None, time.monotonic()
            return self._client
        finally:
            for client in dialled:
                if client is not self._client:
                    client.connection.close()
            if self._connecting is job:
                self._connecting = None
                self._touch()
                self._on_state()

    def _open(self, entry: Program | Remote | KeychainEntry, dialled: list[McpClient], waiter: Waiter) -> McpClient:
        def dial_one(transport: str) -> McpClient:
            dialled.append(client := self._new_client(access, transport, target.roots))
            waiter.check()
            return client

        try:
            deadline = Deadline(self.config.settings.connect_timeout, "connect_timeout")
            target = fetch_secrets(entry, self.log, waiter, deadline) if isinstance(entry, KeychainEntry) else entry
            access = target if isinstance(target, Program) else self._credentials(target, waiter, deadline)
            wanted, remembered = handshake.Choice(target.transport, target.protocol), self._choice
            if remembered is None and self._cache.recall(self.config, "way"):
                remembered = handshake.Choice(target.transport, revisions.MODERN)
            client = handshake.connect(dial_one, wanted, remembered, waiter, deadline)
            self._is_probe_costly = self._is_probe_costly if remembered else client.is_local and len(dialled) > 1
            client.set_log_level("debug" if self._listeners else "info")
            if client.is_modern:  # before the first list is fetched, so that no change to it is missed
                client.subscriptions.listen(waiter)
            waiter.check()
            if client.connection.ended.is_set:
                raise client.connection.problem or Error(errno.ENOTCONN, "the server was disconnected")
        except Error as error:
            waiter.check()
            raise self._failed(error) from None
        self._choice = handshake.Choice(client.connection.name, client.connection.revision)
        if self.credentials is not None:
            self.credentials.is_refused = False
        # An old server is asked again by each daemon, as it may have been upgraded.
        self._cache.keep(self.config, "way", b"modern" if client.is_modern else b"")
        return client

    def _new_client(self, access: Program | Credentials, transport: str, roots: Sequence[str]) -> McpClient:
        def on_list_changed(which: str) -> None:
            if client is self.client:
                self.on_list_changed(which)

        def on_log(fields: dict[str, Any], context: RequestContext | None) -> None:
            publish = (context and context.publish) or self._announce
            publish(self.log.add_message(fields))

        def on_updated(uri: str) -> None:
            self.epoch += 1
            self._announce(ResourceUpdated(self.log.mask(uri)[:MAX_EVENT_TEXT]))

        events = ClientEvents(self.log.add, on_log, on_list_changed, on_updated, lambda why: self._on_end(client, why))
        client = McpClient(partial(dial, self.config, access, transport, self._max_result), events, roots)
        self.clients[client] = 0
        return client

    def _credentials(self, target: Remote, waiter: Waiter, deadline: Deadline) -> Credentials:
        """Return credentials with a token ready, so that a slow renewal is not mistaken for a stalled handshake."""
        if self.credentials is None or self.credentials.target != target:
            self.credentials = Credentials(lambda: self.config, target, self.log)
        credentials = self.credentials
        credentials.token(waiter, deadline=deadline)
        return credentials

    def _failed(self, error: Error) -> Error:
        words = self.log.last_words() if self.credentials is None else ""
        self.log.note(error.message)
        is_ours = error.errno == errno.EPERM and error.public and not words  # it could not be confined
        number = errno.EACCES if error.errno == errno.EACCES else errno.ENOTCONN
        self._error = Error(number, self.log.mask(f"{error}: {words}" if words else error.message), public=is_ours)
        self._failures += 1
        if self._failures > _FREE_FAILURES:
            self._retry_at = time.monotonic() + min(_MAX_BACKOFF, 2 ** min(self._failures - _FREE_FAILURES - 1, 10))
        return self._error.copy()

    def _count_user(self, client: McpClient, change: int) -> None:
        """Change a client's count of users. A client that has been replaced is closed when its last user leaves."""
        if client in self.clients:
            self.clients[client] += change
            if client is not self._client and not self.clients[client]:
                client.connection.close()

    def _stop(self) -> None:
        """Begin to stop the server. Calls that it is running fail."""
        self._detach()
        for client in list(self.clients):
            client.connection.close()

    def _detach(self) -> None:
        if self._connecting is not None:
            self._connecting.interrupt()
        self._client = self._connecting = self._error = None
        self._stop_timer()
        self._on_state()

    def _touch(self) -> None:
        self._last_used = time.monotonic()
        if self._idle_timer is None:
            self._check_idle()

    def _check_idle(self) -> None:
        self._idle_timer = None
        patience = self.config.settings.idle_timeout
        if self._client is None or patience is None or self._holders:
            return  # this runs again when the use ends
        left = self._last_used + patience - time.monotonic()
        if left > 0:
            self._idle_timer = gevent.spawn_later(left, self._check_idle)
        else:
            self._stop()

    def _stop_timer(self) -> None:
        if self._idle_timer is not None:
            self._idle_timer.kill(block=False)
            self._idle_timer = None

"""Keep a server connected, and subscribed to its resources, while anyone follows its events."""

import contextlib
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice

import gevent

from ninep_mcp.errors import Error
from ninep_mcp.hub.keys import RESOURCES
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.mcp.session import McpClient
from ninep_mcp.runtime.backoff import Backoff
from ninep_mcp.runtime.waits import Deadline, Flag, Interrupted, Waiter

MAX_SUBSCRIBED = 1000
_MAX_RECENT = 256
_MAX_URI = 8192  # a longer one is not remembered as recent


class Follower:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._recent: dict[str, None] = {}  # read, though perhaps not listed
        self._joined: list[str | None] = []  # the URI that each follower asks for, if any
        self._waiter: Waiter | None = None

    @contextlib.contextmanager
    def joined(self, uri: str | None = None) -> Iterator[None]:
        self._joined.append(uri)
        self._start()
        try:
            yield
        finally:
            self._joined.remove(uri)
            if not self._joined and self._waiter is not None:
                self._waiter.interrupt()

    def _start(self) -> None:
        if self._waiter is None:
            self._waiter = Waiter()
            gevent.spawn(self._run, self._waiter)

    def catch_up(self, waiter: Waiter) -> None:
        self._backend.perform(waiter, partial(self._subscribe, waiter))

    def note(self, uri: str) -> None:
        if uri not in self._recent and len(uri) <= _MAX_URI:
            self._recent[uri] = None
            if len(self._recent) > _MAX_RECENT:
                del self._recent[next(iter(self._recent))]
            self._backend.signal_change()

    def _run(self, waiter: Waiter) -> None:
        backend = self._backend
        with backend.in_use(), contextlib.suppress(Interrupted):
            waiter.wait(Flag(), 0.1)  # grep -r opens the stream only for a moment
            backoff, since = Backoff(0.5), time.monotonic()
            while not backend.closed:
                changed = backend.changed
                try:
                    if not backend.parked:
                        self.catch_up(waiter)
                    waiter.wait(changed)
                    is_well = backend.client is not None or backend.parked
                except Error:
                    is_well = False
                waiter.wait(Flag(), 0.05)
                if not is_well:
                    self._pause(waiter, Deadline(backoff.next(lasted=time.monotonic() - since)))
                    since = time.monotonic()
        if backend.client is not None:
            backend.client.subscriptions.watch((), Waiter())
        self._waiter = None
        if self._joined and not backend.closed:  # someone joined while this was stopping
            self._start()

    def _pause(self, waiter: Waiter, deadline: Deadline) -> None:
        """Wait until the deadline, or until someone else has made a new connection."""
        known = self._backend.client
        while deadline.left and self._backend.client in (None, known):
            waiter.wait(self._backend.changed, deadline.left)

    def _subscribe(self, waiter: Waiter, client: McpClient) -> None:
        if client.offers("resources", "subscribe"):
            listed = self._backend.live_list(RESOURCES, waiter, client).entries
            asked_for = [uri for uri in self._joined if uri is not None]
            client.subscriptions.watch([*islice(listed, MAX_SUBSCRIBED), *self._recent, *asked_for], waiter)

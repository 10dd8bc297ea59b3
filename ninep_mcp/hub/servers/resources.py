"""Fetch a server's resources, and follow their updates."""

import contextlib
import errno
import hashlib
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import gevent

from ninep_mcp.errors import Error, rewording
from ninep_mcp.formats import jsontext
from ninep_mcp.hub import contents
from ninep_mcp.hub.keys import RESOURCES
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.mcp.context import RequestContext
from ninep_mcp.mcp.rpc import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError
from ninep_mcp.mcp.session import McpClient
from ninep_mcp.runtime.backoff import Backoff
from ninep_mcp.runtime.heap import trim_soon
from ninep_mcp.runtime.job import Job
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.quota import Quota, Share
from ninep_mcp.runtime.waits import Deadline, Flag, Interrupted, Waiter

REUSE_SECONDS = 2.0
_NOT_FOUND = (INVALID_PARAMS, METHOD_NOT_FOUND, -32002)
_SAYS_NOT_FOUND = re.compile(r"unknown resource|not found|no such|does not exist", re.IGNORECASE)
_MALFORMED = "the server's resource is malformed: it needs contents, each a text or a blob"
MAX_SUBSCRIBED = 1000
_MAX_RECENT = 256
_MAX_URI = 8192  # a longer one is not remembered as recent


class Snapshot:
    """A resource's content. It counts against the view's memory for as long as anything refers to it."""

    def __init__(self, data: bytes, memory: Quota) -> None:
        self._share = memory.take(len(data))
        self.data = data


_Key = tuple[Backend, str, bool, str, bytes]  # the server, the URI, whether all is wanted, any digest, any _meta


class _Fetch:
    job: Job[Snapshot]
    readers = 0
    epoch: int | None = None  # the server's, when it was asked
    snapshot: Snapshot | None = None
    expiry: Any = None  # a timer


class Resources:
    """A view's fetches. A snapshot is reused briefly, because a reader stats and opens its file several times."""

    def __init__(self, memory: Quota, mask: Callable[[str, jsontext.Raw], jsontext.Raw]) -> None:
        self._mask = mask
        self.reads = Quota("resources being read", 0, errno.EAGAIN)
        self._memory = memory
        self._fetches: dict[_Key, _Fetch] = {}

    def recent(self, backend: Backend, uri: str, whole: bool) -> Snapshot | None:
        fetch = self._current((backend, uri, whole, "", b""))
        return fetch.snapshot if fetch else None

    def snapshot(self, backend: Backend, uri: str, whole: bool, digest: str, waiter: Waiter, meta: bytes) -> Snapshot:
        """Return the content, or with whole, the server's result as JSON. With another digest it fails with EBADMSG.

        Readers share one request. It is cancelled when the last of them gives up.
        """
        key = backend, uri, whole, digest, meta
        fetch = self._current(key)
        if fetch is None:
            slot = self.reads.take()
            fetch = self._fetches[key] = _Fetch()
            fetch.job = Job(partial(self._fetch, key, fetch, slot))
        fetch.readers += 1
        try:
            return fetch.job.result(waiter)
        finally:
            fetch.readers -= 1
            if not fetch.readers and fetch.snapshot is None:
                fetch.job.interrupt()
                self._drop(key, fetch)

    def drop_one(self) -> bool:
        """Drop a snapshot to make room, and return whether there was one."""
        for key, fetch in self._fetches.items():
            if fetch.snapshot is not None:
                self._drop(key, fetch)
                return True
        return False

    def _current(self, key: _Key) -> _Fetch | None:
        fetch = self._fetches.get(key)
        if fetch is not None and fetch.epoch not in (None, key[0].epoch):
            self._drop(key, fetch)
            return None
        return fetch

    def _fetch(self, key: _Key, fetch: _Fetch, slot: Share, waiter: Waiter) -> Snapshot:
        backend, uri, whole, digest, meta = key

        def read(client: McpClient) -> jsontext.Raw:
            fetch.epoch = backend.epoch
            deadline = Deadline(backend.config.settings.timeout, "timeout")
            context = RequestContext(meta, in_flight.resize)
            return client.invoke("resources/read", uri, b"", context, waiter, deadline)

        with slot, self._memory.force() as in_flight:
            try:
                raw = backend.perform(waiter, read)
            except RpcError as error:
                is_missing = error.code in _NOT_FOUND or _SAYS_NOT_FOUND.search(error.message)
                raise Error(errno.ENOENT if is_missing else errno.EIO, error.message, public=bool(is_missing)) from None
            in_flight.resize(len(raw))
            if digest and f"sha256:{hashlib.sha256(_content(raw)).hexdigest()}" != digest:
                raise Error(errno.EBADMSG, "the file does not have the digest that its skill lists", public=True)
            raw = self._mask(backend.config.name, raw)
            data = contents.line(raw) if whole else _content(raw)
        snapshot = fetch.snapshot = Snapshot(data, self._memory)
        if self._fetches.get(key) is fetch:
            fetch.expiry = gevent.get_hub().loop.timer(REUSE_SECONDS)
            fetch.expiry.start(self._drop, key, fetch, update=True)
        return snapshot

    def _drop(self, key: _Key, fetch: _Fetch) -> None:
        if self._fetches.get(key) is fetch:
            del self._fetches[key]
            if fetch.expiry is not None:
                fetch.expiry.close()
                trim_soon()


class Follower:
    """Keeps a server connected, and subscribed to its resources, while anyone follows its events."""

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


def _content(result: jsontext.Raw) -> bytes:
    """Join the contents. A text is ended with a newline if another follows it."""
    parts, gap = list[bytes](), b""
    with rewording((KeyError, ValueError), errno.EIO, _MALFORMED):
        for raw in paced(contents.elements(contents.members(result)["contents"])):
            fields = contents.members(raw)
            is_text = fields.get("blob") in (None, jsontext.Raw(b"null"))
            data = contents.text(fields["text"]) if is_text else contents.blob(fields["blob"])
            parts += filter(None, (gap, data))
            gap = b"\n" if is_text and data and not data.endswith(b"\n") else b""
    return contents.joined(parts)

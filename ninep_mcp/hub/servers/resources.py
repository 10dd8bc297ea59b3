"""Fetch resources. A snapshot is reused briefly, because a reader stats and opens its file several times."""

import errno
import hashlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import gevent

from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.hub import contents
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.mcp.context import RequestContext
from ninep_mcp.mcp.rpc import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError
from ninep_mcp.mcp.session import McpClient
from ninep_mcp.runtime.heap import trim_soon
from ninep_mcp.runtime.job import Job
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.quota import Quota, Share
from ninep_mcp.runtime.waits import Deadline, Waiter

REUSE_SECONDS = 2.0
_NOT_FOUND = (INVALID_PARAMS, METHOD_NOT_FOUND, -32002)
_SAYS_NOT_FOUND = re.compile(r"unknown resource|not found|no such|does not exist", re.IGNORECASE)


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


class _Context(RequestContext):
    def __init__(self, in_flight: Share, meta: bytes) -> None:
        self._in_flight, self.meta = in_flight, meta

    def on_partial_reply(self, size: int) -> None:
        self._in_flight.resize(size)


class Resources:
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
            return client.invoke("resources/read", uri, None, {}, _Context(in_flight, meta), waiter, deadline)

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


def _content(result: jsontext.Raw) -> bytes:
    """Join the contents. A text is ended with a newline if another follows it."""
    parts: list[bytes] = []
    gap = b""
    try:
        for raw in paced(contents.elements(contents.members(result)["contents"])):
            fields = contents.members(raw)
            is_text = fields.get("blob") in (None, jsontext.Raw(b"null"))
            data = contents.text(fields["text"]) if is_text else contents.blob(fields["blob"])
            parts += filter(None, (gap, data))
            gap = b"\n" if is_text and data and not data.endswith(b"\n") else b""
    except (KeyError, ValueError):
        raise Error(errno.EIO, "the server's resource is malformed: it needs contents, each a text or a blob") from None
    return contents.joined(parts)

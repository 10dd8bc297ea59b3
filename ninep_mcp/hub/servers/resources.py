"""Snapshots of resources. One is reused briefly, because a reader stats and opens its file several times."""

import errno
import re
from functools import partial

import gevent

from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.hub import contents
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.mcp.context import RequestContext
from ninep_mcp.mcp.rpc import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError
from ninep_mcp.mcp.session import Client
from ninep_mcp.runtime.job import Job
from ninep_mcp.runtime.quota import Quota
from ninep_mcp.runtime.waits import Deadline, Waiter

REUSE_SECONDS = 2.0
_NOT_FOUND = (INVALID_PARAMS, METHOD_NOT_FOUND, -32002)
_SAYS_NOT_FOUND = re.compile(r"unknown resource|not found|no such|does not exist", re.IGNORECASE)


class Snapshot:
    """Its memory counts against the view for as long as anything has it pinned."""

    def __init__(self, data: bytes, held: Quota) -> None:
        self.data = data
        self._held = held
        self._pins = 0
        self.pin()

    def pin(self) -> None:
        self._held.take(0 if self._pins else len(self.data))
        self._pins += 1

    def unpin(self) -> None:
        self._pins -= 1
        self._held.give(0 if self._pins else len(self.data))


class _Fetch:
    job: Job[Snapshot]
    epoch: int | None = None  # the server's, when it was asked
    snapshot: Snapshot | None = None


class Resources:
    def __init__(self, held: Quota, fetches: Quota) -> None:
        self._held, self._running = held, fetches
        self._fetches: dict[tuple[Backend, str, bool], _Fetch] = {}

    def recent(self, backend: Backend, uri: str, whole: bool) -> Snapshot | None:
        fetch = self._current((backend, uri, whole))
        return fetch.snapshot if fetch else None

    def snapshot(self, backend: Backend, uri: str, whole: bool, waiter: Waiter) -> Snapshot:
        """The content, or with whole, the server's result as JSON."""
        key = backend, uri, whole
        fetch = self._current(key)
        if fetch is None:
            self._running.take()
            fetch = self._fetches[key] = _Fetch()
            fetch.job = Job(partial(self._fetch, key, fetch))
        return fetch.job.result(waiter)

    def drop_one(self) -> bool:
        """To make room."""
        for key, fetch in self._fetches.items():
            if fetch.snapshot is not None:
                self._drop(key, fetch)
                return True
        return False

    def _current(self, key: tuple[Backend, str, bool]) -> _Fetch | None:
        fetch = self._fetches.get(key)
        if fetch is not None and fetch.epoch not in (None, key[0].epoch):
            self._drop(key, fetch)
            return None
        return fetch

    def _fetch(self, key: tuple[Backend, str, bool], fetch: _Fetch, waiter: Waiter) -> Snapshot:
        backend, uri, whole = key

        def read(client: Client) -> jsontext.Raw:
            fetch.epoch = backend.epoch
            deadline = Deadline(backend.config.settings.timeout)
            return client.invoke("resources/read", uri, None, {}, RequestContext(), waiter, deadline)

        try:
            raw = backend.supervisor.perform(waiter, read)
            fetch.snapshot = Snapshot(contents.line(raw) if whole else _content(raw), self._held)
            return fetch.snapshot
        except RpcError as refusal:
            missing = refusal.code in _NOT_FOUND or _SAYS_NOT_FOUND.search(refusal.message)
            raise Error(errno.ENOENT if missing else errno.EIO, refusal.message) from None
        finally:
            self._running.give()
            gevent.spawn_later(REUSE_SECONDS if fetch.snapshot else 0, self._drop, key, fetch)

    def _drop(self, key: tuple[Backend, str, bool], fetch: _Fetch) -> None:
        if self._fetches.get(key) is fetch:
            del self._fetches[key]
        if fetch.snapshot is not None:
            fetch.snapshot.unpin()
            fetch.snapshot = None


def _content(result: jsontext.Raw) -> bytes:
    """The contents in turn. A text is ended with a newline if another follows it."""
    parts: list[bytes] = []
    gap = b""
    try:
        for raw in contents.elements(contents.members(result)["contents"]):
            fields = contents.members(raw)
            is_text = fields.get("blob") in (None, jsontext.Raw(b"null"))
            data = contents.text(fields["text"]) if is_text else contents.blob(fields["blob"])
            parts += filter(None, (gap, data))
            gap = b"\n" if is_text and data and not data.endswith(b"\n") else b""
    except (KeyError, ValueError):
        raise Error(errno.EIO, "the server's resource is malformed: it needs contents, each a text or a blob") from None
    return contents.joined(parts)

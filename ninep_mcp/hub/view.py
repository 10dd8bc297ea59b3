"""What one listener shows: one trust domain, with its own calls, streams, clients and limits.

Every door asks a view, never a backend, so this is the one place where policy is enforced.
"""

import contextlib
import errno
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ninep_mcp.config.records import Grants, Limits, ViewConfig
from ninep_mcp.errors import Error
from ninep_mcp.hub.callers import Caller, Callers
from ninep_mcp.hub.calls import spill
from ninep_mcp.hub.calls.call import Call, Key
from ninep_mcp.hub.calls.store import CallStore
from ninep_mcp.hub.disk_cache import DiskCache
from ninep_mcp.hub.policy.grants import redacted, shows_entry, shows_kind, shows_name
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.hub.servers.follower import Follower
from ninep_mcp.hub.servers.lists import RESOURCES, TOOLS, Catalogue, Entry
from ninep_mcp.hub.servers.resources import Resources, Snapshot
from ninep_mcp.hub.stream import Stream
from ninep_mcp.mcp.context import RequestContext
from ninep_mcp.mcp.inbox import LISTS
from ninep_mcp.runtime.quota import Quota
from ninep_mcp.runtime.waits import Waiter

_SECOND = 10**9
_NOT_STREAMED = ("learnt", "servers_changed")  # our own bookkeeping, and no news of the server's

# Is told the server, the event's name, its fields, and the call that it is about, if any. It may not block.
Observer = Callable[[str, str, dict[str, Any], Call | None], None]


class View:
    def __init__(self, name: str, cache: DiskCache) -> None:
        """It shows nothing until it is configured."""
        self.name = name
        self.config = ViewConfig(Grants())
        self.epoch = 0  # moves when anything may have been withdrawn
        self.is_closing = False
        self.backends: dict[str, Backend] = {}
        self.callers = Callers()
        self.observers: list[Observer] = []
        self.fids = Quota("fids", 0, errno.EAGAIN)
        self.memory_quota = Quota("bytes held", 0, errno.EFBIG)
        self.store = CallStore(self, partial(cache.call_numbers, name))
        self._cache = cache
        self._fetches = Quota("resources being read", 0, errno.EAGAIN)
        self._resources = Resources(self.memory_quota, self._fetches)
        self._streams: dict[str, Stream] = {}
        self._followers: dict[Backend, Follower] = {}
        self.memory_quota.reclaim = lambda: self._resources.drop_one() or self.store.drop_oldest()

    @property
    def limits(self) -> Limits:
        return self.config.limits

    @property
    def is_owner(self) -> bool:
        return self.config.grants is None

    def configure(self, config: ViewConfig, backend: Callable[[str], Backend], servers: list[str]) -> None:
        """What is no longer granted goes at once: its calls are cancelled, and its open files fail."""
        old_grants, self.config = self.config.grants, config
        self.epoch += 1
        self.fids.limit, self.memory_quota.limit = self.limits.fids, self.limits.held
        self.store.max_calls = self._fetches.limit = self.limits.calls
        self.callers.limit = self.limits.connections
        shown = [name for name in servers if any(self.shows(name, kind) for kind in LISTS)]
        old, self.backends = self.backends, {name: backend(name) for name in shown}
        for call in list(self.store.running.values()):
            if not self._has(call.key) or self.backends[call.key.server] is not old.get(call.key.server):
                call.cancel()
        for name in old.keys() - self.backends.keys():
            self._streams.pop(name, None)
            self.store.forget_server(name)
        self._followers = {each: self._followers[each] for each in self.backends.values() if each in self._followers}
        if old != self.backends or old_grants != config.grants:
            self._tell("", "servers_changed", {}, None)

    def close(self) -> None:
        self.configure(ViewConfig(Grants()), self.backend, [])
        for caller in self.callers:
            caller.hang_up()

    def shows(self, server: str, kind: str) -> bool:
        return self.config.grants is None or shows_kind(self.config.grants, server, kind)

    def backend(self, server: str, kind: str | None = None) -> Backend:
        """Raises ENOENT unless the view has this server, and that kind of thing of it."""
        if server not in self.backends or (kind is not None and not self.shows(server, kind)):
            raise Error(errno.ENOENT)
        return self.backends[server]

    def check(self, key: Key, entry: Entry | None = None) -> None:
        """Raises ENOENT unless the view has this tool or prompt. Without its entry, by what is known of it."""
        if not self._has(key, entry):
            raise Error(errno.ENOENT)

    def check_arguments(self, size: int) -> None:
        if size > (limit := self.limits.arguments):
            raise Error(errno.EFBIG, f"past the limit on arguments ({limit} bytes)")

    def redact(self, error: Error) -> Error:
        return error if self.is_owner else redacted(error)

    def problem(self, backend: Backend) -> str:
        return backend.problem and self.redact(Error(errno.ENOTCONN, backend.problem)).message

    def visible(self, server: str, catalogue: Catalogue) -> Catalogue:
        grants = self.config.grants
        if grants is None:
            return catalogue
        if catalogue.derived.get(self.name, [None])[0] != grants:
            shown = Catalogue(each for each in catalogue.entries.values() if shows_entry(grants, server, each))
            catalogue.derived[self.name] = grants, shown
        filtered: Catalogue = catalogue.derived[self.name][1]
        return filtered

    def catalogue(self, server: str, kind: str, waiter: Waiter) -> Catalogue:
        backend = self.backend(server)
        if not self.shows(server, kind):
            return Catalogue()
        if (held := backend.cached_list(kind)) is not None:
            return self.visible(server, held)
        with self._redacting():
            return self.visible(server, backend.catalogue(kind, waiter))

    def entry(self, key: Key, waiter: Waiter) -> Entry:
        self.check(key)
        return self.catalogue(key.server, key.kind, waiter).entry(key.name)

    def called(self, server: str, kind: str) -> list[Key]:
        return [key for key in self.store.keys(server, kind) if self._has(key)]

    def lingering(self, server: str, kind: str) -> list[str]:
        """Tools whose calls someone may still be after, whatever the server now lists, or if it is down."""
        changed = self.backend(server).tools_changed_at
        return [
            key.name
            for key in self.called(server, kind)
            if self.store.is_awaited(key)
            or ((last := self.store.latest(key)) and last.created < changed < last.changed + _SECOND)
        ]

    def bare_refusal(self, key: Key, waiter: Waiter) -> Error | None:
        return self.entry(key, waiter).bare_refusal(self.backend(key.server).config.settings.bare_read)

    def reserve(self, key: Key, caller: Caller) -> Call:
        self.check(key)
        return self.store.reserve(key, caller)

    def call(self, key: Key, arguments: bytes, caller: Caller, *, bare: bool = False) -> Call:
        call = self.store.new(key, caller)
        self.start(call, arguments, caller, bare=bare)
        return call

    def start(self, call: Call, arguments: bytes, caller: Caller, *, bare: bool = False) -> None:
        """Never blocks or raises: a call that cannot start has failed."""
        call.caller = caller
        try:
            self.check(call.key)
            if self.is_closing:
                raise Error(errno.ENOTCONN, "the daemon is stopping")
            self.check_arguments(len(arguments))
            self.store.start(call, self.backends[call.key.server], arguments, bare=bare)
        except Error as error:
            call.fail(error)

    def record_failure(self, key: Key, error: Error, caller: Caller) -> None:
        """For what never became a call, so that an old result does not pass for its answer."""
        if self._has(key):
            self.store.new(key, caller).fail(error)

    def resource(self, server: str, uri: str, waiter: Waiter, *, whole: bool = False) -> Snapshot:
        with self._redacting():
            snapshot = self._resources.snapshot(self.backend(server, RESOURCES), uri, whole, waiter)
        if len(snapshot.data) > self.limits.result:
            raise Error(errno.EFBIG, f"past the limit on result ({self.limits.result} bytes)")
        self._follower(self.backend(server, RESOURCES)).note(uri)
        return snapshot

    def recent_resource(self, server: str, uri: str, *, whole: bool = False) -> Snapshot | None:
        return self._resources.recent(self.backend(server, RESOURCES), uri, whole)

    def stream(self, server: str) -> Stream:
        self.backend(server)
        return self._streams.get(server) or self._streams.setdefault(server, Stream())

    @contextlib.contextmanager
    def following(self, server: str, *, resources: bool) -> Iterator[None]:
        """Keep a server from going idle, and if the view would hear of them, subscribe to its resources' updates."""
        backend = self.backend(server)
        follower = self._follower(backend)
        subscribing = resources and self.config.isolate and self.shows(server, RESOURCES)
        with backend.supervisor.in_use(), follower.joined() if subscribing else contextlib.nullcontext():
            yield

    @contextlib.contextmanager
    def subscribed(self, server: str, uri: str, waiter: Waiter) -> Iterator[None]:
        """Follow a server, and from the start of the block hear of updates to this resource."""
        follower = self._follower(self.backend(server, RESOURCES))
        if not self.config.isolate:
            raise Error(errno.EPERM, "a view that shares the owner's servers does not hear of their updates")
        with self.following(server, resources=True), follower.insisting(uri):
            with self._redacting():
                follower.catch_up(waiter)
            yield

    def announce(self, server: str, event: str, fields: dict[str, Any], context: RequestContext | None) -> None:
        """News from a server that runs for this view. What is about a call goes to the view that made it."""
        if isinstance(context, Call):
            context.keeper.on_call_event(context, event, fields)
            return
        kind = RESOURCES if event == "resource_updated" else fields.get("list")
        if kind is None or self.shows(server, kind):
            masked = {"error": self.redact(Error(errno.ENOTCONN, fields["error"])).message} if "error" in fields else {}
            self._tell(server, event, {**fields, **masked}, None)

    def on_call_event(self, call: Call, event: str, fields: dict[str, Any]) -> None:
        about = {"tool" if call.key.kind == TOOLS else "prompt": call.key.name, "call": call.number}
        self._tell(call.key.server, event, {**about, **fields}, call)
        if event == "result" and call.result is not None:
            spill.later(call.result, self._cache.nameless_file)

    def _has(self, key: Key, entry: Entry | None = None) -> bool:
        grants = self.config.grants
        if key.server not in self.backends or grants is None:
            return key.server in self.backends
        if entry is None and grants.read_only and key.kind == TOOLS:
            entry = (self.backends[key.server].last_list() or Catalogue()).entries.get(key.name)
        if entry is not None:
            return shows_entry(grants, key.server, entry)
        return shows_name(grants, key.server, key.kind, key.name)

    def _follower(self, backend: Backend) -> Follower:
        return self._followers.get(backend) or self._followers.setdefault(backend, Follower(backend))

    def _tell(self, server: str, event: str, fields: dict[str, Any], call: Call | None) -> None:
        if server in self.backends and event not in _NOT_STREAMED:
            self.stream(server).add(event, fields, call and call.key)
        for observer in list(self.observers):
            observer(server, event, fields, call)

    @contextlib.contextmanager
    def _redacting(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise self.redact(error) from None

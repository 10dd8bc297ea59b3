"""One server, as views use it: its lists, its state and its events. Its connection is the supervisor's job."""

import contextlib
import errno
import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ninep_mcp.config.records import OWNER, Server
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.hub import contents
from ninep_mcp.hub.events import (
    Event,
    ListChanged,
    ListLearnt,
    Logged,
    ResourceUpdated,
    ServersChanged,
    ServerState,
    StateChanged,
)
from ninep_mcp.hub.keys import INSTRUCTIONS, RESOURCES, SKILLS, TEMPLATES, TOOLS
from ninep_mcp.hub.servers import credentials, lists
from ninep_mcp.hub.servers.disk_cache import DiskCache
from ninep_mcp.hub.servers.lists import METHODS, Catalogue, Entry
from ninep_mcp.hub.servers.supervisor import Supervisor
from ninep_mcp.mcp.context import RequestContext
from ninep_mcp.mcp.session import McpClient
from ninep_mcp.runtime.job import Job
from ninep_mcp.runtime.pacing import Lock, Pacer
from ninep_mcp.runtime.waits import Deadline, FairSemaphore, Flag, Waiter

_LIST_TRIES = 3  # when a list changes while it is being fetched
_JUST_NOW, _BETWEEN_MISSES, _MISS_PATIENCE = 0.02, 1.0, 2.0  # seconds
_EMPTY_LIFETIME, _WARM_UP_PAUSES = 1.0, (1, 2, 4, 8, 15, 30)  # seconds; a server may list nothing while it starts
_MAX_EVENT_TEXT = 8192


class CallContext(RequestContext):
    """The context of a call. Events about it go to the view that made it, which may not be the server's own."""

    def publish(self, event: Event) -> None:
        raise NotImplementedError


class Connected(NamedTuple):
    transport: str
    pid: int | None
    server: str  # its name and version, as it gave them
    protocol: str


@dataclass
class _ListState:
    """The state of one list. It is kept after its connection ends, so that browsing starts no server."""

    cached: Catalogue | None = None
    client: McpClient | None = None  # the connection that it came from, or is coming from
    job: Job[Catalogue] | None = None
    changes: int = 0
    fetched: float = 0.0
    expires: float = math.inf


class Backend:
    def __init__(self, config: Server, max_result: int, cache: DiskCache, announce: Callable[[Event], None]) -> None:
        self.supervisor = Supervisor(config, max_result, cache, self)  # for use inside the hub only
        self.log = self.supervisor.log
        self.semaphore = FairSemaphore()  # the hub has every view's process of one server share this
        self.epoch = 0  # increases whenever a resource may have changed
        self.tools_changed_at = 0
        self.changed = Flag()  # set, and replaced, when the connection or a list changes
        self._list_problem = ""
        self._cache = cache
        self._announce = announce
        self._lists = {kind: _ListState() for kind in METHODS}
        self._last_lists: dict[str, Catalogue | None] = {}
        self._instructions: str | None = None
        self._loading = Lock()
        self._listing_again: Job[None] | None = None  # after a miss
        self._next_listing = 0.0  # the earliest time for another
        self._warming: McpClient | None = None  # the last connection that listed no tools
        self._state = self.supervisor.state

    @property
    def config(self) -> Server:
        return self.supervisor.config

    @property
    def problem(self) -> str:
        return self.supervisor.problem or self._list_problem

    @property
    def state(self) -> ServerState:
        state = self.supervisor.state
        return ServerState.ERROR if self._list_problem and state is not ServerState.CONNECTING else state

    @property
    def connected(self) -> Connected | None:
        if (client := self.supervisor.client) is None:
            return None
        name = " ".join(str(client.info[key])[:100] for key in ("name", "version") if client.info.get(key))
        return Connected(client.connection.name, client.connection.pid, name, client.connection.revision)

    @property
    def offers_skills(self) -> bool:
        return (client := self.supervisor.client) is not None and client.offers(SKILLS)

    @property
    def login(self) -> tuple[str | None, str | None]:
        """The state of its login, if it has or wants one, and the command that would fix it."""
        return credentials.state(self.config, self.supervisor.credentials)

    def cached_list(self, kind: str = TOOLS) -> Catalogue | None:
        """Return a list if we have it, and nothing says that it has changed."""
        state = self._lists[kind]
        if state.job is not None or (client := self.supervisor.client) not in (None, state.client):
            return None
        is_kept = client is None and state.cached is not None and (kind != TOOLS or state.cached.entries)
        return state.cached if is_kept or time.monotonic() < state.expires else None

    def last_list(self, kind: str = TOOLS) -> Catalogue | None:
        """Return the list that it last gave, to this daemon or an earlier one. Reading that from disk may pause.

        A view's own server that has never run goes by the list of the owner's.
        """
        last_lists = self._last_lists
        with self._loading:
            if kind not in last_lists:
                found = None
                with contextlib.suppress(ValueError):
                    text = self._cache.recall(self.config, kind) or self._cache.of_view(OWNER).recall(self.config, kind)
                    raws = contents.elements(text or b"")
                    found = lists.parse(kind, raws, lambda _: None) if raws or kind != TOOLS else None
                last_lists.setdefault(kind, found)
        return self._last_lists.get(kind)

    def last_instructions(self) -> str | None:
        """Return what it last said of itself, to this daemon or an earlier one; None if it has never been heard."""
        for cache in (self._cache, self._cache.of_view(OWNER)) if self._instructions is None else ():
            if (text := cache.recall(self.config, INSTRUCTIONS)) is not None:
                self._instructions = text.decode()
                break
        return self._instructions

    def last_tool(self, name: str) -> Entry | None:
        """Return a tool from the last list, if that is in memory."""
        tools = self._last_lists.get(TOOLS)
        return tools.entries.get(name) if tools else None

    def catalogue(self, kind: str, waiter: Waiter) -> Catalogue:
        """Return a list, and connect only if it is not cached."""
        return self.cached_list(kind) or self.supervisor.perform(waiter, partial(self.live_list, kind, waiter))

    def live_list(self, kind: str, waiter: Waiter, client: McpClient) -> Catalogue:
        """Return the current list of this connection, fetching it if need be."""
        state = self._lists[kind]
        is_fresh = state.job is None and time.monotonic() < state.expires
        if state.client is client and state.cached is not None and is_fresh:
            return state.cached
        if state.client is not client or state.job is None:
            state = self._lists[kind] = _ListState(client=client)
            state.job = Job(partial(self._fetch, kind, client, state))
        return state.job.result(waiter)

    def list_again(self, kind: str, waiter: Waiter) -> bool:
        """Fetch a list anew because something was not in it, and return whether that was done.

        A server may change without saying so, or while it is stopped. Misses are common, so the rate is bounded.
        """
        now, state = time.monotonic(), self._lists[kind]
        is_busy = self._listing_again is not None and not self._listing_again.done.is_set
        if is_busy or now < max(self._next_listing, state.fetched + _JUST_NOW):
            return False
        self._next_listing = now + _BETWEEN_MISSES

        def fetch(own: Waiter, client: McpClient) -> None:
            """The old list serves meanwhile, and stays if this fails: the server may only be busy."""
            if state.client is not client or state.cached is None:
                self.live_list(kind, own, client)
                return
            new = _ListState(client=client)
            found = self._fetch(kind, client, new, own)
            if state is self._lists[kind] and state.cached is not None:
                self._lists[kind] = new
                self._remember(kind, found)

        patience = None if self.supervisor.client is None else _MISS_PATIENCE
        job = self._listing_again = Job(lambda own: self.supervisor.perform(own, partial(fetch, own)))
        return waiter.wait(job.done, patience) and job.error is None

    @contextlib.contextmanager
    def verbose(self) -> Iterator[None]:
        """Have the server send its log messages down to debug, until the block ends."""
        self.supervisor.change_listeners(1)
        try:
            yield
        finally:
            self.supervisor.change_listeners(-1)

    def connect(self, waiter: Waiter) -> None:
        """Connect and list the tools now, whatever the back-off."""
        self.supervisor.reset_backoff()
        self.supervisor.perform(waiter, partial(self.live_list, TOOLS, waiter))

    def disconnect(self, waiter: Waiter) -> None:
        self.supervisor.park()
        self.supervisor.wait_stopped(waiter)

    def restart(self, waiter: Waiter) -> None:
        self.disconnect(waiter)
        self.supervisor.forget_revision()
        self.connect(waiter)

    def refresh(self, waiter: Waiter) -> None:
        self._drop_lists()
        self.connect(waiter)

    def reconfigure(self, config: Server, max_result: int) -> None:
        is_another = config.target != self.config.target
        self.supervisor.reconfigure(config, max_result)
        if is_another:
            self._drop_lists()
            self._last_lists, self._instructions = {}, None
            self._announce(ServersChanged())

    def signal_change(self) -> None:
        changed, self.changed = self.changed, Flag()
        changed.set()

    def on_state(self) -> None:
        self.epoch += 1
        self._list_problem = ""
        if (state := self.supervisor.state) is not self._state:
            self._state = state
            self._announce(StateChanged(state, self.supervisor.problem if state is ServerState.ERROR else None))
        self.signal_change()

    def on_log(self, fields: dict[str, Any], context: RequestContext | None) -> None:
        data, mask = fields.get("data"), self.log.mask
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        level, safe = mask(str(fields.get("level")))[:20], mask(text)
        self.log.add(jsontext.utf8(f"{level}: {safe[:_MAX_EVENT_TEXT]}\n"))
        is_fit = safe == text and len(text) <= _MAX_EVENT_TEXT and "NaN" not in text and "Infinity" not in text
        logger = mask(str(fields["logger"]))[:200] if "logger" in fields else None
        publish = context.publish if isinstance(context, CallContext) else self._announce
        publish(Logged(level, data if is_fit else safe[:_MAX_EVENT_TEXT], logger))

    def invalidate_list(self, kind: str) -> None:
        self._lists[kind].cached = None
        self._lists[kind].changes += 1

    def on_list_changed(self, which: str) -> None:
        for kind in (RESOURCES, TEMPLATES, SKILLS) if which == RESOURCES else (which,):
            self.invalidate_list(kind)
        if which == TOOLS:
            self.tools_changed_at = time.time_ns()
        self.epoch += which == RESOURCES
        self._announce(ListChanged(which))
        self.signal_change()

    def on_resource_updated(self, uri: str) -> None:
        self.epoch += 1
        self._announce(ResourceUpdated(self.log.mask(uri)[:_MAX_EVENT_TEXT]))

    def _fetch(self, kind: str, client: McpClient, state: _ListState, waiter: Waiter) -> Catalogue:
        deadline, found = Deadline(self.config.settings.connect_timeout, "connect_timeout"), Catalogue()
        mirroring = client.is_modern and not client.is_local
        try:
            # Some servers forget to declare their tools, so those are always asked for.
            for _ in range(_LIST_TRIES if kind == TOOLS or client.offers(METHODS[kind].partition("/")[0]) else 0):
                changes = state.changes
                raws = client.list(METHODS[kind], kind, waiter, deadline)
                found = lists.parse(kind, raws, self.log.note, mirroring=mirroring)
                if changes == state.changes:
                    break
        except Error as error:
            message = self.log.mask(f"cannot list the {kind}: {error}")
            if kind == TOOLS and client is self.supervisor.client and state is self._lists[kind]:
                self._list_problem = message
            raise Error(error.errno if error.errno == errno.EACCES else errno.ENOTCONN, message) from None
        finally:
            state.job = None
        state.cached, state.fetched = found, time.monotonic()
        lifetime = min(client.lifetimes.get(kind) or math.inf, math.inf if found.entries else _EMPTY_LIFETIME)
        state.expires = state.fetched + max(lifetime, _JUST_NOW)
        if state is self._lists[kind]:
            self._list_problem = "" if kind == TOOLS else self._list_problem
            self._remember(kind, found)
            if kind == TOOLS:
                self._learn_the_rest(client)
            if kind == TOOLS and not found.entries and self._warming is not client:
                self._warming = client
                Job(partial(self._await_tools, client))
        return found

    def _await_tools(self, client: McpClient, waiter: Waiter) -> None:
        """List the tools a few more times, for an exported folder or a bridge's client, which wait to be told."""
        for pause in _WARM_UP_PAUSES:
            waiter.wait(client.connection.ended, pause)
            if client is not self.supervisor.client or self.live_list(TOOLS, waiter, client).entries:
                return

    def _learn_the_rest(self, client: McpClient) -> None:
        """Remember a server's instructions and list its skills, so that showing them later need not start it."""
        if (text := jsontext.utf8(client.instructions)) != self._cache.recall(self.config, INSTRUCTIONS):
            self._cache.keep(self.config, INSTRUCTIONS, text)
        before, self._instructions = self._instructions or "", text.decode()
        if before != self._instructions:
            self._announce(ListLearnt(INSTRUCTIONS))
        if client.offers(SKILLS):
            Job(lambda waiter: self.live_list(SKILLS, waiter, client))

    def _remember(self, kind: str, found: Catalogue) -> None:
        """Make this the last list. If it differs from the one before, save it and publish ListLearnt."""
        config, pace, before = self.config, Pacer(), self._last_lists.get(kind)
        self._last_lists[kind] = found
        old, text = before.as_array() if before else self._cache.recall(config, kind), found.as_array()
        if old != text:
            pace()
            self._cache.keep(config, kind, text)
            if old is not None or found.entries:
                self._announce(ListLearnt(kind))

    def _drop_lists(self) -> None:
        self._lists = {kind: _ListState() for kind in METHODS}
        self.epoch += 1

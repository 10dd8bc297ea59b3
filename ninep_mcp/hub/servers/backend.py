"""One server, as views use it: a supervised connection, and the lists that outlast it."""

import contextlib
import errno
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ninep_mcp.config.records import OWNER, Server
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.hub import contents
from ninep_mcp.hub.events import Event, ListLearnt, ServersChanged
from ninep_mcp.hub.keys import INSTRUCTIONS, RESOURCES, SKILLS, TEMPLATES, TOOLS
from ninep_mcp.hub.servers import lists
from ninep_mcp.hub.servers.credentials import login_command
from ninep_mcp.hub.servers.disk_cache import DiskCache
from ninep_mcp.hub.servers.lists import METHODS, Catalogue, Entry
from ninep_mcp.hub.servers.supervisor import Supervisor
from ninep_mcp.mcp.session import McpClient
from ninep_mcp.runtime.job import Job
from ninep_mcp.runtime.pacing import Lock, Pacer
from ninep_mcp.runtime.waits import Deadline, FairSemaphore, Waiter

_LIST_TRIES = 3  # when a list changes while it is being fetched
_JUST_NOW, _BETWEEN_MISSES, _MISS_PATIENCE = 0.02, 1.0, 2.0  # seconds
_EMPTY_LIFETIME, _WARM_UP_PAUSES = 1.0, (1, 2, 4, 8, 15, 30)  # seconds; a server may list nothing while it starts


@dataclass
class _ListState:
    """The state of one list. It is kept after its connection ends, so that browsing starts no server."""

    cached: Catalogue | None = None
    client: McpClient | None = None  # the connection that it came from, or is coming from
    job: Job[Catalogue] | None = None
    changes: int = 0
    fetched: float = 0.0
    expires: float = math.inf


class Backend(Supervisor):
    def __init__(self, config: Server, max_result: int, cache: DiskCache, announce: Callable[[Event], None]) -> None:
        super().__init__(config, max_result, cache, announce)
        self.semaphore = FairSemaphore()  # the hub has every view's process of one server share this
        self.tools_changed_at = 0
        self._lists = {kind: _ListState() for kind in METHODS}
        self._last_lists: dict[str, Catalogue | None] = {}
        self._instructions: str | None = None
        self._loading = Lock()
        self._listing_again: Job[None] | None = None  # after a miss
        self._next_listing = 0.0  # the earliest time for another
        self._warming: McpClient | None = None  # the last connection that listed no tools

    @property
    def offers_skills(self) -> bool:
        return self.client is not None and self.client.offers(SKILLS)

    @property
    def login(self) -> tuple[str | None, str | None]:
        """The state of its login, if it has or needs one, and the command that would fix it."""
        login, lacking = self.config.login, self.credentials.lacking if self.credentials else ()
        if (self.credentials and self.credentials.is_refused) or (login and login.is_needed):
            return "needed", login_command(self.config.name, lacking)
        if lacking:
            return "needs more scope", login_command(self.config.name, lacking)
        return "active" if login else None, None

    def cached_list(self, kind: str = TOOLS) -> Catalogue | None:
        """Return a list if we have it, and nothing says that it has changed."""
        state = self._lists[kind]
        if state.job is not None or (client := self.client) not in (None, state.client):
            return None
        is_kept = client is None and state.cached is not None and (kind != TOOLS or state.cached.entries)
        return state.cached if is_kept or time.monotonic() < state.expires else None

    def last_list(self, kind: str = TOOLS) -> Catalogue | None:
        """Return the list that it last gave, to this daemon or an earlier one. Reading that from disk may pause."""
        last_lists = self._last_lists
        with self._loading:
            if kind not in last_lists:
                found = None
                with contextlib.suppress(ValueError):
                    raws = contents.elements(self._recall(kind) or b"")
                    found = lists.parse(kind, raws, lambda _: None) if raws or kind != TOOLS else None
                last_lists.setdefault(kind, found)
        return self._last_lists.get(kind)

    def last_instructions(self) -> str | None:
        """Return what it last said of itself, to this daemon or an earlier one; None if it has never been heard."""
        if self._instructions is None and (text := self._recall(INSTRUCTIONS)) is not None:
            self._instructions = text.decode()
        return self._instructions

    def last_tool(self, name: str) -> Entry | None:
        """Return a tool from the last list, if that is in memory."""
        tools = self._last_lists.get(TOOLS)
        return tools.entries.get(name) if tools else None

    def catalogue(self, kind: str, waiter: Waiter) -> Catalogue:
        """Return a list, and connect only if it is not cached."""
        return self.cached_list(kind) or self.perform(waiter, partial(self.live_list, kind, waiter))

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

        patience = None if self.client is None else _MISS_PATIENCE
        job = self._listing_again = Job(lambda own: self.perform(own, partial(fetch, own)))
        return waiter.wait(job.done, patience) and job.error is None

    def complete(self, params: dict[str, object], waiter: Waiter) -> jsontext.Raw | None:
        def ask(client: McpClient) -> jsontext.Raw | None:
            deadline = Deadline(self.config.settings.connect_timeout, "connect_timeout")
            return client.ask("completion/complete", params, waiter, deadline) if client.offers("completions") else None

        return self.perform(waiter, ask)

    def connect(self, waiter: Waiter) -> None:
        """Connect and list the tools now, whatever the back-off."""
        self.reset_backoff()
        self.perform(waiter, partial(self.live_list, TOOLS, waiter))

    def restart(self, waiter: Waiter) -> None:
        self.reset(waiter)
        self.connect(waiter)

    def refresh(self, waiter: Waiter) -> None:
        self._drop_lists()
        self.connect(waiter)

    def reconfigure(self, config: Server, max_result: int) -> None:
        is_another = config.target != self.config.target
        super().reconfigure(config, max_result)
        if is_another:
            self._drop_lists()
            self._last_lists, self._instructions = {}, None
            self._announce(ServersChanged())

    def invalidate_list(self, kind: str) -> None:
        self._lists[kind].cached = None
        self._lists[kind].changes += 1

    def on_list_changed(self, which: str) -> None:
        for kind in (RESOURCES, TEMPLATES, SKILLS) if which == RESOURCES else (which,):
            self.invalidate_list(kind)
        if which == TOOLS:
            self.tools_changed_at = time.time_ns()
        super().on_list_changed(which)

    def _recall(self, what: str) -> bytes | None:
        """A view's own server that has never run goes by what the owner's said."""
        own = self._cache.recall(self.config, what)
        return self._cache.of_view(OWNER).recall(self.config, what) if own is None else own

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
            if kind == TOOLS and client is self.client and state is self._lists[kind]:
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
            if client is not self.client or self.live_list(TOOLS, waiter, client).entries:
                return

    def _learn_the_rest(self, client: McpClient) -> None:
        """Remember a server's instructions and list its skills, so that showing them later need not start it."""
        self._cache.keep(self.config, INSTRUCTIONS, text := jsontext.utf8(client.instructions))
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

"""One server of the pool: its link, the lists that it has given, and its news."""

import contextlib
import errno
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ninep_mcp.config.records import Server
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.hub.disk_cache import DiskCache
from ninep_mcp.hub.servers import lists
from ninep_mcp.hub.servers.lists import METHODS, RESOURCES, TEMPLATES, TOOLS, Catalogue
from ninep_mcp.hub.servers.supervisor import Supervisor
from ninep_mcp.mcp.context import RequestContext
from ninep_mcp.mcp.session import Client
from ninep_mcp.runtime.job import Job
from ninep_mcp.runtime.waits import Deadline, Flag, Waiter

_LIST_TRIES = 3  # when a list changes while it is being fetched
_MAX_EVENT_TEXT = 8192

# Is told the event's name, its fields, and the call that it belongs to, if that is known.
Announce = Callable[[str, dict[str, Any], RequestContext | None], None]


@dataclass
class _ListState:
    """A list outlives its connection, so that browsing starts nothing."""

    cached: Catalogue | None = None
    client: Client | None = None  # the connection that it came from, or is coming from
    job: Job[Catalogue] | None = None
    changes: int = 0


class Backend:
    def __init__(self, config: Server, max_result: int, cache: DiskCache, announce: Announce) -> None:
        self.supervisor = Supervisor(config, max_result, cache, self)
        self.log = self.supervisor.log
        self.epoch = 0  # moves whenever a resource may have changed
        self.tools_changed_at = 0
        self.stirred = Flag()  # set, and replaced, when the connection or a list changes
        self.list_problem = ""
        self._cache = cache
        self._announce = announce
        self._lists = {kind: _ListState() for kind in METHODS}
        self._stored: dict[str, Catalogue | None] = {}
        self._state = self.supervisor.state

    @property
    def config(self) -> Server:
        return self.supervisor.config

    @property
    def problem(self) -> str:
        return self.supervisor.problem or self.list_problem

    @property
    def state(self) -> str:
        return "error" if self.list_problem and self.supervisor.state != "connecting" else self.supervisor.state

    def cached_list(self, kind: str = TOOLS) -> Catalogue | None:
        state = self._lists[kind]
        return state.cached if self.supervisor.client in (None, state.client) and state.job is None else None

    def last_list(self, kind: str = TOOLS) -> Catalogue | None:
        """The list that it last gave, to this daemon or an earlier one."""
        if kind not in self._stored:
            self._stored[kind] = None
            with contextlib.suppress(ValueError):
                raws = jsontext.elements(self._cache.recall(self.config, kind) or b"")
                self._stored[kind] = lists.parse(kind, raws, lambda _: None)
        return self._stored[kind]

    def catalogue(self, kind: str, waiter: Waiter) -> Catalogue:
        """Connects only when none is held."""
        return self.cached_list(kind) or self.supervisor.perform(waiter, partial(self.live_list, kind, waiter))

    def live_list(self, kind: str, waiter: Waiter, client: Client) -> Catalogue:
        """The list that is true on this connection."""
        state = self._lists[kind]
        if state.client is client and state.job is None and state.cached is not None:
            return state.cached
        if state.client is not client or state.job is None:
            state = self._lists[kind] = _ListState(client=client)
            state.job = Job(partial(self._fetch, kind, client, state))
        assert state.job is not None
        return state.job.result(waiter)

    def connect(self, waiter: Waiter) -> None:
        """Now, whatever the back-off."""
        self.supervisor.reset_backoff()
        self.supervisor.perform(waiter, partial(self.live_list, TOOLS, waiter))

    def refresh(self, waiter: Waiter) -> None:
        self._drop_lists()
        self.connect(waiter)

    def reconfigure(self, config: Server, max_result: int) -> None:
        changed = config.target != self.config.target
        self.supervisor.reconfigure(config, max_result)
        if changed:
            self._drop_lists()
            self._stored = {}
            self._announce("servers_changed", {}, None)

    def on_state(self) -> None:
        self.epoch += 1
        self.list_problem = ""
        if self.supervisor.state != self._state:
            self._state = self.supervisor.state
            problem = {"error": self.supervisor.problem} if self._state == "error" else {}
            self._announce("status", {"status": self._state, **problem}, None)
        self.stir()

    def on_log(self, fields: dict[str, Any], context: RequestContext | None) -> None:
        data = fields.get("data")
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        level, safe = self.log.mask(str(fields.get("level")))[:20], self.log.mask(text)
        self.log.add(jsontext.utf8(f"{level}: {safe[:_MAX_EVENT_TEXT]}\n"))
        is_fit = safe == text and len(text) <= _MAX_EVENT_TEXT and "NaN" not in text and "Infinity" not in text
        news = {"level": level, "data": data if is_fit else safe[:_MAX_EVENT_TEXT]}
        self._announce(
            "log",
            {**news, "logger": self.log.mask(str(fields["logger"]))[:200]} if "logger" in fields else news,
            context,
        )

    def on_list_changed(self, which: str) -> None:
        for kind in (RESOURCES, TEMPLATES) if which == RESOURCES else (which,):
            self._lists[kind].cached = None
            self._lists[kind].changes += 1
        if which == TOOLS:
            self.tools_changed_at = time.time_ns()
        self.epoch += which == RESOURCES
        self._announce("list_changed", {"list": which}, None)
        self.stir()

    def on_resource_updated(self, uri: str) -> None:
        self.epoch += 1
        self._announce("resource_updated", {"uri": self.log.mask(uri)[:_MAX_EVENT_TEXT]}, None)

    def _fetch(self, kind: str, client: Client, state: _ListState, waiter: Waiter) -> Catalogue:
        deadline = Deadline(self.config.settings.connect_timeout)
        try:
            raws = []
            # Some servers forget to declare their tools, so those are always asked for.
            for _ in range(_LIST_TRIES if kind == TOOLS or client.offers(METHODS[kind].partition("/")[0]) else 0):
                changes = state.changes
                raws = client.list(METHODS[kind], kind, waiter, deadline)
                if changes == state.changes:
                    break
        except Error as error:
            message = self.log.mask(f"cannot list the {kind}: {error}")
            if kind == TOOLS and client is self.supervisor.client:
                self.list_problem = message
            raise Error(error.errno if error.errno == errno.EACCES else errno.ENOTCONN, message) from None
        finally:
            state.job = None
        mirroring = client.is_modern and not client.is_local
        found = state.cached = lists.parse(kind, raws, self.log.note, mirroring=mirroring)
        if state is self._lists[kind]:
            old, self._stored[kind], text = self.last_list(kind), found, found.as_array()
            self.list_problem = "" if kind == TOOLS else self.list_problem
            if old is None or old.as_array() != text:
                self._cache.keep(self.config, kind, text)
                if old is not None or found.entries:
                    self._announce("learnt", {"list": kind}, None)
        return found

    def _drop_lists(self) -> None:
        self._lists = {kind: _ListState() for kind in METHODS}
        self.epoch += 1

    def stir(self) -> None:
        stirred, self.stirred = self.stirred, Flag()
        stirred.set()

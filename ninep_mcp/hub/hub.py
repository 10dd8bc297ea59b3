"""Keep the servers and the views in step with the config."""

import contextlib
import dataclasses
import errno
import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial

import gevent

from ninep_mcp.config.folder import Folder
from ninep_mcp.config.records import AGENT, OWNER, Broken, Config, ViewConfig
from ninep_mcp.errors import RESTARTING_MESSAGE, Error
from ninep_mcp.hub import events
from ninep_mcp.hub.audit import Audit
from ninep_mcp.hub.calls.call import Call, State
from ninep_mcp.hub.events import CallRef, ListChanged, ListLearnt, ServerState, StateChanged
from ninep_mcp.hub.keys import TOOLS, Key
from ninep_mcp.hub.policy import on_approval
from ninep_mcp.hub.policy.pins import Pins
from ninep_mcp.hub.policy.standing import Standing, StandingApprovals
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.hub.servers.disk_cache import DiskCache
from ninep_mcp.hub.view import View
from ninep_mcp.runtime.heap import trim_soon
from ninep_mcp.runtime.waits import Deadline, Flag, Waiter

_BETWEEN_FILES = 1.0  # seconds in which a caller who has read one file of a call may open another


class Hub:
    def __init__(self, config: Config, cache: DiskCache, folder: Callable[[], Folder]) -> None:
        self.config = Config()
        self.config_error = ""  # what is wrong with the files on disk
        self.is_config_old = False  # whether that keeps all of them from being in force
        self.views: dict[str, View] = {}
        self.active: dict[Backend, View] = {}  # the servers that have been started or cannot be, each with its view
        self.audit, self.standing = Audit(), StandingApprovals(folder)
        self._cache, self._pins, self._folder = cache, Pins(folder), folder
        self._temporary: dict[str, ViewConfig] = {}
        self.has_default_agent = False  # whether the view of that name is the default one, which is made on demand
        self._leaving: set[Backend] = set()
        self.apply(config)
        self.owner = self.views[OWNER]

    def apply(self, config: Config) -> None:
        """Put a config in force, without waiting. A server whose entry is unchanged is left running."""
        before, self.config, self.config_error = self.config.servers, config, config.problem
        source = self._folder().project_file or self._folder().path
        self.audit.configure(config.audit, config.audit_size, os.fsencode(source).decode(errors="replace"))
        if self.has_default_agent and AGENT in config.views:  # another view: it must never turn into the default again
            self.has_default_agent = False
            self._remove_view(AGENT)
        changed = [name for name in {*before, *config.servers} if before.get(name) != config.servers.get(name)]
        wanted = {OWNER: ViewConfig(grants=None, limits=config.limits)}
        wanted |= {AGENT: config.agent} if self.has_default_agent else {}
        wanted |= {**config.views, **self._temporary}
        self._pins.views_in_use = wanted.keys()
        for name in self.views.keys() - wanted.keys():
            self._remove_view(name)
        for name, view_config in wanted.items():
            self._put_view(name, view_config, changed)
        self.standing.read_again()
        with contextlib.suppress(Error):  # so that undoing a change brings none back
            self.standing_in_force()

    def add_agent(self) -> None:
        """Add the default view for agents, unless there is one of that name. Until then it costs nothing."""
        if AGENT not in self.views:
            self.has_default_agent = True
            self._put_view(AGENT, self.config.agent)

    def add_temporary(self, name: str, config: ViewConfig) -> None:
        """Add a view that is in no file. No other is touched."""
        if name in self.views:
            raise Error(errno.EEXIST, f"there is already a view named {name}")
        self._temporary[name] = config
        self._put_view(name, config)

    def remove_temporary(self, name: str) -> None:
        del self._temporary[name]
        self._remove_view(name)
        if written := self.config.views.get(name):
            self._put_view(name, written)

    def standing_in_force(self) -> list[Standing]:
        """Return the standing approvals, less those that are known to be void. Those are forgotten for good."""

        def is_void(each: Standing) -> bool:
            view, key = self.views.get(each.view), Key(each.server, each.name, each.kind)
            if view is None or key.server not in view.backends:
                return view is not None or each.view != AGENT  # the default one is made on demand
            entry = None if each.folder or key.kind != TOOLS else view.backends[key.server].last_tool(key.name)
            return not each.basis.startswith(view.basis(key, entry))

        if void := {each.id for each in self.standing.all() if is_void(each)}:
            self.standing.save([each for each in self.standing.all() if each.id not in void])
        return self.standing.all()

    def is_wanted(self) -> bool:
        """Return whether a call is running, or has an outcome that its caller is still to fetch."""
        return any(view.calls.is_awaited(call) for view in self.views.values() for call in view.calls.live_calls())

    def has_confined_server(self) -> bool:
        return any(each.config.to_hide and each.supervisor.has_clients for each in self.active)

    def running(self) -> list[tuple[View, Call]]:
        return [(view, call) for view in self.views.values() for call in view.calls.running]

    def client_count(self) -> int:
        return sum(len(view.callers) for view in self.views.values())

    def settle(self, waiter: Waiter) -> None:
        """Wait until every server that was told to stop has gone."""
        for backend in [*self._leaving, *self._every_backend()]:
            backend.supervisor.wait_stopped(waiter)

    def drain(self, given_up: Flag) -> None:
        """Send new calls on to the next daemon. Return once the others have ended, and there was time to read them."""

        def is_needed(call: Call) -> bool:
            patience = (self.config.shutdown_timeout or math.inf) if call.leases else _BETWEEN_FILES
            return call.state is State.RUNNING or 0 <= time.time_ns() - call.changed < patience * 1e9

        while not given_up.is_set:
            for view in self.views.values():
                view.is_restarting = True
                view.approvals.dismiss(lambda key, rules: True, RESTARTING_MESSAGE)  # or all would wait for the owner
            if not any(is_needed(call) for view in self.views.values() for call in view.calls.live_calls()):
                break
            Waiter().wait(given_up, 0.05)
        for view in self.views.values():
            view.stop_admitting()

    def close(self) -> None:
        """Take no more calls, give those running some time to finish and be fetched, then stop every server."""
        waiter, deadline = Waiter(), Deadline(self.config.shutdown_timeout)
        for view in self.views.values():
            view.stop_admitting()
        for view, call in self.running():
            waiter.wait(call.done, deadline.left)
            fetching = deadline.within(5)
            while fetching.left and view.calls.is_awaited(call):
                waiter.wait(Flag(), 0.02)
        for backend in self._every_backend():
            backend.supervisor.close()
        self.settle(waiter)

    def _to_hide(self) -> dict[str, object]:
        return {"secrets": [*self.config.secrets], "own_processes": self.config.has_secret_argument}

    def _every_backend(self) -> list[Backend]:
        return [each for view in self.views.values() if view.config.isolate for each in view.backends.values()]

    def _put_view(self, name: str, config: ViewConfig, changed: Collection[str] = ()) -> None:
        view = self.views.get(name) or self._add_view(name, config)
        own = view.backends if view.config.isolate else {}
        config = view.original.config.for_job(config.job_folder) if view.original else config
        view.whole, view.search = self.config, (self.config.search, self._cache.path_of("vectors.sqlite"))
        view.configure(config, partial(self._backend, view, own), self.config.servers, changed)
        if own is not view.backends:
            self._stop(each for name, each in own.items() if view.backends.get(name) is not each)

    def _remove_view(self, name: str) -> None:
        view = self.views.pop(name)
        own = view.backends if view.config.isolate else {}
        view.close()
        self._stop(own.values())

    def _stop(self, backends: Iterable[Backend]) -> None:
        for backend in backends:
            backend.supervisor.close()
            if backend.supervisor.has_clients:
                self._leaving.add(backend)
                gevent.spawn(self._await_end, backend)
            self.active.pop(backend, None)

    def _await_end(self, backend: Backend) -> None:
        backend.supervisor.wait_stopped(Waiter())
        self._leaving.discard(backend)
        trim_soon()

    def _add_view(self, name: str, config: ViewConfig) -> View:
        def tell_owner(server: str, event: events.Waiting, call: CallRef | None) -> None:
            if self.config.on_approval:
                on_approval.start(self.config.on_approval, view.approvals.waiting[event.id], view.memory_quota)

        original, known_as = self.views.get(config.copy_of), config.copy_of or name
        view = View(known_as, self._cache, self._pins, self.standing, self.audit, _name_in_cache(known_as, config))
        self.views[name], view.original, view.rates = view, original, (original or view).rates
        view.events.subscribe(tell_owner, events.Waiting)
        return view

    def _announce(self, view: View, server: str, event: events.Event) -> None:
        """Pass a server's event to the view that it runs for.

        Views that share it learn only that a list has changed, which they could also see by looking.
        """
        view.announce(server, event)
        if isinstance(event, StateChanged) and server in view.backends:
            self.active[view.backends[server]] = view
        if event == StateChanged(ServerState.DISCONNECTED):
            trim_soon()
        if view.is_owner and isinstance(event, ListChanged | ListLearnt | events.ServersChanged):
            for other in self.views.values():
                if not other.config.isolate and server in other.backends:
                    other.announce(server, ListLearnt(event.list) if isinstance(event, ListChanged) else event)

    def _backend(self, view: View, own: Mapping[str, Backend], server: str) -> Backend:
        """Return a view's server as the config now has it. own has those that the view had."""
        if not view.config.isolate:
            return self.views[OWNER].backends[server]
        config = view.config.servers.get(server) or self.config.servers[server]
        if config.in_folder and view.config.job_folder:
            config = config.in_folder(view.config.job_folder)
        if view.config.is_confined:
            config = dataclasses.replace(config, to_hide=self._to_hide)
        if backend := own.get(server):
            backend.reconfigure(config, view.limits.result)
        else:
            cache = self._cache.of_view(_name_in_cache(view.name, view.config))
            backend = Backend(config, view.limits.result, cache, partial(self._announce, view, server))
            backend.semaphore = backend.semaphore if view.is_owner else self.views[OWNER].backends[server].semaphore
        if isinstance(config.target, Broken):
            self.active[backend] = view
        backend.semaphore.set_limit(config.settings.concurrency)
        return backend


def _name_in_cache(view: str, config: ViewConfig) -> str:
    """Return the name of a view's files in the cache folder. Temporary views share theirs, so that none pile up."""
    return ".temporary" if config.is_temporary else view

"""Files whose reads wait for the next lines: a call's progress, trace and notice, a server's log, and .changes."""

import contextlib
from collections.abc import Callable
from typing import Any

import msgspec

from ninep_mcp.formats import jsontext, names
from ninep_mcp.hub import events
from ninep_mcp.hub.calls.call import WAITING, Call, State
from ninep_mcp.hub.events import CallEnded, CallRef, Event, ListChanged, ServersChanged, ServerState, StateChanged
from ninep_mcp.hub.keys import RESOURCES
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import Handle
from ninep_mcp.runtime.waits import Flag, Waiter

_NOT_CONNECTED = {*ServerState} - {ServerState.CONNECTED}
_MAX_UNREAD = 1 << 20
_MAX_READ = 8192  # a longer reply may be cut short, and what a read has given is gone


class _Feed(Handle):
    """Each read gives what has not yet been read, whatever its offset. Lines are dropped for a reader who lags."""

    def __init__(self, view: View) -> None:
        self.closers = contextlib.ExitStack()
        self.is_over = False
        self.merged: set[bytes] = set()  # lines that need not be added again until something has been read
        self._unread, self._changed = bytearray(), Flag()
        self._memory = view.memory_quota
        self._share = self.closers.enter_context(view.memory_quota.force())

    def add(self, lines: bytes) -> None:
        if len(self._unread) < _MAX_UNREAD and len(lines) <= self._memory.room:
            self._unread += lines
            self._share.resize(len(self._unread))
        self._changed.set()

    def read(self, offset: int, count: int, waiter: Waiter) -> bytes:
        while not (self._unread or self.is_over):
            if self._changed.is_set:
                self._changed = Flag()
            waiter.wait(self._changed)
        data = bytes(self._unread[: min(count, _MAX_READ)])
        del self._unread[: len(data)]
        self.merged.clear()
        self._share.resize(len(self._unread))
        return data

    def close(self) -> None:
        self.closers.close()


def progress(view: View, call: Call) -> Handle:
    return _of_call(view, call, lambda it: jsontext.line(jsontext.dumps(msgspec.structs.asdict(it))), events.Progress)


def trace(view: View, call: Call) -> Handle:
    call.is_traced = True
    return _of_call(view, call, lambda it: it.line, events.Traced)


def notice(view: View, call: Call) -> Handle:
    """Give one line if the call waits for approval, or comes to; else nothing, once it has ended."""

    def line(event: object = None) -> bytes:
        feed.is_over = True
        return f"{WAITING}\n".encode()

    feed = _of_call(view, call, line, events.Waiting)
    feed.is_over = call.state is not State.RUNNING
    feed.add(line() if call.is_waiting else b"")
    return feed


def changes(view: View) -> Handle:
    """Give the lines "result PATH" and "tree PATH", for mcpfs mount --notify. A slow reader costs nothing more."""

    def on_event(server: str, event: Event, call: CallRef | None) -> None:
        if event == ListChanged(RESOURCES) or getattr(event, "status", "") in _NOT_CONNECTED:
            return
        path = call.key.path if call else "/".join(names.server_path(server)) if server else ""
        if (line := f"{'result' if call else 'tree'} {path}\n".encode()) not in feed.merged:
            feed.merged.add(line)
            feed.add(line)

    feed = _Feed(view)
    feed.closers.callback(view.events.subscribe(on_event, CallEnded, ListChanged, ServersChanged, StateChanged))
    return feed


def log(owner: View, backend: Backend) -> Handle:
    feed = _Feed(owner)
    backend.change_listeners(1)
    feed.closers.callback(backend.change_listeners, -1)
    feed.closers.callback(backend.log.follow(feed.add))
    return feed


def _of_call(view: View, call: Call, render: Callable[[Any], bytes], kind: type[Event]) -> _Feed:
    def on_event(server: str, event: Event, about: CallRef | None) -> None:
        feed.is_over |= isinstance(event, CallEnded)
        feed.add(render(event) if isinstance(event, kind) else b"")

    feed = _Feed(view)
    feed.is_over = call.done.is_set
    feed.closers.enter_context(view.calls.lease(call))
    feed.closers.callback(view.events.subscribe(on_event, call.number))
    return feed

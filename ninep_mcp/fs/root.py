"""The root of the tree. Each attach gets a Root of its own."""

import errno
import json
import os
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any, Protocol
from urllib.parse import unquote

from ninep_mcp import __version__
from ninep_mcp.config.records import ViewConfig
from ninep_mcp.config.values import seconds
from ninep_mcp.errors import Error, suggestion
from ninep_mcp.formats import jsontext, names
from ninep_mcp.fs import feed, index, status
from ninep_mcp.fs.approvals import ApprovalsDirectory
from ninep_mcp.fs.bin import BinDirectory
from ninep_mcp.fs.call_input import Answer
from ninep_mcp.fs.export import Export
from ninep_mcp.fs.files import READ, READ_WRITE, SEARCH, Active, Content, Directory, Link, Maker, commands
from ninep_mcp.fs.job import JobHandle
from ninep_mcp.fs.server import ServerDirectory
from ninep_mcp.fs.views import ViewsDirectory
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.hub import Hub
from ninep_mcp.hub.keys import PROMPTS, TOOLS, Key
from ninep_mcp.hub.reports import doctor
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import STARTED, Handle, Node
from ninep_mcp.runtime.waits import Waiter

README = b"""\
This tree is a set of MCP servers. Each server is a directory, and so is each of its tools.

  ./.search WHAT YOU WANT TO DO             find a tool; INDEX has them all, a line each
  cat SERVER/TOOL/help                      what it does and takes, with an example
  SERVER/TOOL/run key=value ...             call it; the exit status is 0 if it worked
  .bin/SERVER.TOOL key=value ...            the same; .bin can go on PATH

Or write its arguments as one JSON object:

  echo '{"a":1}' > TOOL/.call; cat TOOL/.result         .result is the last call, by anyone
  exec 3<>TOOL/.call; echo '{"a":1}' >&3; cat <&3       this open gets its own reply

.call.json, .result.json and run --json give the whole MCP result in place of its text.

  ls TOOL/.calls/                           recent calls, and the images that they made
  ls -R SERVER/.resources SERVER/.prompts   resources are files; prompts are called like tools
  cat SERVER/.instructions                  how to use the server; SERVER/.skills may say more
  tail -f SERVER/.stream                    calls, progress, logs and changes as they happen
  cat .status SERVER/.status                what is running, and why a server does not work

Listing, stat and grep -r never run a tool. The manual is mcpfs(4).
"""
_UNLISTED = (".changes", ".doctor", ".export", ".facts", ".job", ".query", ".views")  # these block, or start servers


class Daemon(Protocol):
    """What the tree needs from the process that serves it."""

    hub: Hub

    def facts(self) -> dict[str, object]: ...
    def reload(self) -> None: ...
    def await_saves(self, waiter: Waiter) -> None: ...
    def add_view(self, name: str, config: ViewConfig) -> Callable[[], None]: ...
    def add_agent_view(self) -> None: ...
    def stop(self) -> None: ...
    def release(self) -> None: ...
    def restart(self) -> None: ...


class _Scope(Directory):
    """The root, or an @scope under it."""

    def find(self, name: str, waiter: Waiter) -> Node | None:
        entries = self._entries()
        return self._node(name, entries[name]) if name in entries else None

    def others(self, waiter: Waiter) -> Iterable[Node]:
        return [self._node(name, server) for name, server in self._entries().items()]

    def _entries(self) -> Mapping[str, str | None]:
        return _layout(tuple(self.view.backends)).get(self.path[1:], {})

    def _node(self, name: str, server: str | None) -> Node:
        return _Scope(self, name) if server is None else ServerDirectory(self, name, Key(server, ""))


@lru_cache(maxsize=64)
def _layout(servers: tuple[str, ...]) -> dict[str, dict[str, str | None]]:
    """Return the entries of the root ("") and of each scope. An entry is a server, or None for a scope."""
    layout: dict[str, dict[str, str | None]] = {"": {}}
    for server in servers:
        *scope, name = names.server_path(server)
        layout[""].update(dict.fromkeys(scope))
        layout.setdefault("".join(scope), {})[name] = server
    return layout


class Root(_Scope):
    def __init__(self, daemon: Daemon, view: View, caller: Caller) -> None:
        Node.__init__(self, None, "/", SEARCH)
        self.daemon, self.hub, self.view, self.caller, self.key = daemon, daemon.hub, view, caller, Key("", "")

    def has(self, name: str) -> bool:
        return self.view.is_owner or name not in (".ctl", ".config", ".views", ".approvals", ".doctor")

    def lists(self, name: str, waiter: Waiter) -> bool:
        return name not in _UNLISTED

    def on_missing(self, path: list[str]) -> None:
        if len(path) > 2 and path[-1] in (".new", ".call", ".call.json"):
            server, is_prompt = "/".join(map(unquote, path[:-2])), path[-3] == ".prompts"
            key = Key(server.removesuffix("/.prompts"), unquote(path[-2]), PROMPTS if is_prompt else TOOLS)
            self.view.record_miss(key, self.caller)

    def _changes(self, reading: bool, writing: bool) -> Handle:
        self.caller.kind = "notifier"
        return feed.changes(self.view)

    def _export(self, reading: bool, writing: bool) -> Handle:
        self.caller.kind = "exporter"
        return Export(self.view)

    def _query(self, reading: bool, writing: bool) -> Handle:
        return Answer(self.view, partial(index.answer, self.view))

    def _examine(self, written: bytes, waiter: Waiter) -> bytes:
        """written may have a line with the time to wait, and then a line for each server to look at."""
        patience, *only = written.decode(errors="replace").removesuffix("\n").split("\n")
        if (found := seconds(patience or "20s")) is None:
            raise Error(errno.EINVAL, "the timeout must be seconds, or like 30s or 5m")
        for name in set(only) - self.view.backends.keys():
            raise Error(errno.ENOENT, f"there is no server {name[:300]}{suggestion(name, self.view.backends)}")
        return _pretty(doctor.examine(self.hub, str(self.daemon.facts()["config"]), only, found, waiter))

    def _facts(self) -> dict[str, Any]:
        """Return the part of a report that takes no longer with more servers."""
        hub, view = self.hub, self.view
        found: dict[str, Any] = self.daemon.facts() if view.is_owner else {"version": __version__}
        found |= {"view": view.name, "started": STARTED, "config_error": (view.is_owner and hub.config_error) or None}
        return found | {"config_is_old": hub.is_config_old, "has_secret_argument": hub.config.has_secret_argument}

    def _report(self) -> dict[str, Any]:
        return self._facts() | status.report(self.hub, self.view)

    def _reload(self, waiter: Waiter) -> None:
        self.daemon.reload()
        self.hub.settle(waiter)

    def _control(self, name: str) -> Node:
        daemon = self.daemon
        words = {"reload": self._reload, "stop": lambda _: daemon.stop(), "release": lambda _: daemon.release()}
        return commands(self, name, {**words, "restart": lambda _: daemon.restart()})

    table: Mapping[str, Maker] = {
        "README": lambda self, name: Content(self, name, lambda _: README),
        "INDEX": lambda self, name: index.Index(self, name, lambda _: index.as_lines(self.view)),
        ".index.json": lambda self, name: index.Index(self, name, lambda _: index.as_json(self.view)),
        ".search": lambda self, name: Content(self, name, lambda _: index.SEARCH_SCRIPT, SEARCH),
        ".query": lambda self, name: Link(self, name, READ_WRITE, self._query),
        ".changes": lambda self, name: Active(self, name, READ, self._changes),
        ".export": lambda self, name: Active(self, name, READ, self._export),
        ".job": lambda self, name: Active(self, name, READ_WRITE, lambda *_: JobHandle(self)),
        ".views": lambda self, name: ViewsDirectory(self, name, self.daemon.add_view, self.daemon.add_agent_view),
        ".approvals": ApprovalsDirectory,
        ".running": status.RunningDirectory,
        ".doctor": lambda self, name: Active(self, name, READ_WRITE, lambda *_: Answer(self.view, self._examine)),
        ".bin": BinDirectory,
        ".status": lambda self, name: status.StatusFile(self, name, lambda _: status.as_lines(self._report())),
        ".status.json": lambda self, name: status.StatusFile(self, name, lambda _: _pretty(self._report())),
        ".facts": lambda self, name: status.StatusFile(self, name, lambda _: _pretty(self._facts())),
        ".ctl": _control,
        ".config": lambda self, name: _ConfigDirectory(self, name),
    }


class _ConfigDirectory(Directory):
    def __init__(self, parent: Root, name: str) -> None:
        super().__init__(parent, name)
        self._daemon = parent.daemon

    def _servers(self, waiter: Waiter) -> bytes:
        return _pretty({name: server.shown for name, server in self.hub.config.servers.items()})

    def _error(self, waiter: Waiter) -> bytes:
        self._daemon.await_saves(waiter)  # each command reads this first, so it sees what was saved before it
        return jsontext.utf8(self.hub.config_error and f"{self.hub.config_error}\n")

    table: Mapping[str, Maker] = {
        "servers.json": lambda self, name: Content(self, name, self._servers),
        "folder": lambda self, name: Content(self, name, lambda _: os.fsencode(f"{self._daemon.facts()['config']}\n")),
        "error": lambda self, name: Content(self, name, self._error),
    }


def _pretty(value: object) -> bytes:
    text = jsontext.utf8(json.dumps(value, ensure_ascii=False))
    return jsontext.pretty(text)  # json's own indent is ten times slower

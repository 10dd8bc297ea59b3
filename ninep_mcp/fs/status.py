""".status and .running. The owner sees every view; any other sees only itself, and nothing of the machine."""

import errno
import time
from collections.abc import Mapping
from typing import Any

from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext, names
from ninep_mcp.fs.files import Content, Control, Directory, Maker, one_line
from ninep_mcp.fs.server import describe
from ninep_mcp.hub.calls.call import Call
from ninep_mcp.hub.events import ServerState
from ninep_mcp.hub.hub import Hub
from ninep_mcp.hub.view import View
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.quota import Share
from ninep_mcp.runtime.waits import Waiter


class StatusFile(Content):
    """A status file. It can be opened even when the view is full: to find out why, and for a relay to connect."""

    def _count(self, size: int) -> Share:
        if self._view.is_owner:
            return self._view.memory_quota.force(size)
        return self._view.spare.take(size) if size <= self._view.spare.room else super()._count(size)


def report(hub: Hub, view: View) -> dict[str, Any]:
    views = list(hub.views.values()) if view.is_owner else [view]
    return {
        "audit_error": (view.is_owner and hub.audit.problem) or None,
        "fids": view.fids.used,
        "held": view.memory_quota.used,
        "spilled": view.disk_quota.used,
        "servers": [
            {"name": name, "path": "/".join(names.server_path(name)), **describe(view, backend)}
            for name, backend in paced(view.backends.items())
        ],
        "isolated": [
            {"view": other.name, "name": each.config.name, "status": each.state, "error": each.problem or None}
            for each, other in hub.active.items()
            if view.is_owner and other is not view and each.state is not ServerState.DISCONNECTED
        ],
        "clients": [
            {"number": each.number, "view": other.name, "kind": each.kind, "peer": each.peer}
            for other in views
            for each in other.callers
        ],
    }


def as_lines(report: dict[str, Any]) -> bytes:
    rows: list[tuple[object, ...]] = [("server", it["path"], it["status"], it["error"]) for it in report["servers"]]
    rows += [("isolated", *each.values()) for each in report["isolated"]]
    rows += [("client", *each.values()) for each in report["clients"]]
    rows += [(part, "error", problem) for part in ("audit", "config") if (problem := report[f"{part}_error"])]
    return "".join("\t".join(one_line(cell) for cell in row if cell is not None) + "\n" for row in paced(rows)).encode()


class RunningDirectory(Directory):
    """The calls that are running or waiting."""

    def _calls(self) -> list[tuple[View, Call]]:
        return [(view, call) for view, call in self.hub.running() if self.view.is_owner or view is self.view]

    def _list(self, waiter: Waiter) -> bytes:
        rows = [
            {
                "number": call.number,
                "view": view.name,
                "path": call.key.path,
                "status": call.status,
                "seconds": (time.time_ns() - (call.started or 0)) // 10**9,
                "client": call.caller.as_json(),
                "message": call.progress and call.progress.message,
            }
            for view, call in paced(self._calls())
        ]
        return jsontext.pretty(jsontext.dumps(rows))

    def _cancel(self, word: str, which: str, waiter: Waiter) -> None:
        """Each view counts its own calls, so a number that two of them are running needs the view too."""
        if word != "cancel":
            raise Error(errno.EINVAL, "it takes cancel, and NUMBER or VIEW/NUMBER")
        named = {f"{view.name}/{call.number}": (view, call) for view, call in self._calls()}
        found = [name for name in named if which in (name, name.partition("/")[2])]
        if not found:
            raise Error(errno.ENOENT, f"no call {which[:100]} is running")
        if found[1:]:
            raise Error(errno.EINVAL, f"several views have a call {which}; give one of {', '.join(found)}")
        view, call = named[found[0]]
        view.calls.cancel(call)
        waiter.wait(call.done)

    table: Mapping[str, Maker] = {
        "calls": lambda self, name: StatusFile(self, name, self._list),
        "ctl": lambda self, name: Control(self, name, "cancel [VIEW/]NUMBER\n", self._cancel),
    }

"""The root's .status. The owner sees every view; any other sees only itself, and nothing of the machine."""

from typing import Any

from ninep_mcp.formats import names
from ninep_mcp.fs.files import Content, one_line
from ninep_mcp.fs.server import describe
from ninep_mcp.hub.events import ServerState
from ninep_mcp.hub.hub import Hub
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import STARTED
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.quota import Share


class StatusFile(Content):
    """A status file. It can be opened even when the view is full: to find out why, and for a relay to connect."""

    def _count(self, size: int) -> Share:
        if self._view.is_owner:
            return self._view.memory_quota.force(size)
        return self._view.spare.take(size) if size <= self._view.spare.room else super()._count(size)


def facts(hub: Hub, view: View) -> dict[str, Any]:
    """Return the part of a report that takes no longer with more servers."""
    error = (view.is_owner and hub.config_error) or None
    found = {"view": view.name, "started": STARTED, "config_error": error, "config_is_old": hub.is_config_old}
    return found | {"has_secret_argument": hub.config.has_secret_argument}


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
    rows: list[tuple[object, ...]] = []
    rows += [("server", each["path"], each["status"], each["error"]) for each in report["servers"]]
    rows += [("isolated", *each.values()) for each in report["isolated"]]
    rows += [("client", *each.values()) for each in report["clients"]]
    if report["audit_error"]:
        rows.append(("audit", "error", report["audit_error"]))
    if report["config_error"]:
        rows.append(("config", "error", report["config_error"]))
    return "".join("\t".join(one_line(cell) for cell in row if cell is not None) + "\n" for row in paced(rows)).encode()

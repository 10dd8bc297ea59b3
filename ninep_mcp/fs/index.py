"""INDEX and .index.json. Only an open asks servers; a stat does not, so that ls -l of the root starts nothing."""

from collections.abc import Callable
from typing import Any

from ninep_mcp.formats import jsontext, names
from ninep_mcp.fs.files import Content, Directory, one_line
from ninep_mcp.hub.search import index
from ninep_mcp.hub.servers.lists import Catalogue
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import Handle
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.waits import Waiter


class Index(Content):
    def __init__(self, parent: Directory, name: str, render: Callable[[View], bytes]) -> None:
        super().__init__(parent, name, lambda _: render(parent.view))

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        index.ask_unseen(self._view, waiter)
        return super().open(reading, writing, waiter)


def as_lines(view: View) -> bytes:
    parts = []
    for server, tools, problem in index.sections(view):
        folder = "/".join(names.server_path(server))
        if tools is None:
            parts.append(f"# {folder}: {one_line(problem)}\n".encode())
        else:
            parts.append(tools.derive(_lines, server))
    return b"".join(parts)


def as_json(view: View) -> bytes:
    parts: list[bytes] = []
    failures = {}
    for server, tools, problem in index.sections(view):
        if tools is None:
            failures[server] = problem
        elif tools.entries:
            parts.append(tools.derive(_objects, server))
    return b'{"failures":%b,"tools":[\n%b\n]}\n' % (jsontext.dumps(failures), b",\n".join(parts))


def row(server: str, digest: dict[str, Any]) -> dict[str, Any]:
    return {"path": "/".join(names.callable_path(server, digest["name"])), "server": server, **digest}


def line(row: dict[str, Any]) -> bytes:
    return "\t".join(one_line(row[key]) for key in ("path", "signature", "summary")).encode() + b"\n"


def _lines(server: str, tools: Catalogue) -> bytes:
    return b"".join(line(row(server, each)) for each in paced(tools.derive(index.digests)))


def _objects(server: str, tools: Catalogue) -> bytes:
    return b",\n".join(jsontext.dumps(row(server, each)) for each in paced(tools.derive(index.digests)))

"""INDEX and .index.json. Only an open asks servers; a stat does not, so that ls -l of the root starts nothing."""

from collections.abc import Callable
from functools import partial

from ninep_mcp.formats import jsontext, names
from ninep_mcp.fs.files import Content, Directory, one_line
from ninep_mcp.hub import index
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
            parts.append(tools.derive(partial(_lines, folder), key=_lines))
    return b"".join(parts)


def as_json(view: View) -> bytes:
    parts: list[bytes] = []
    failures = {}
    for server, tools, problem in index.sections(view):
        if tools is None:
            failures[server] = problem
        elif tools.entries:
            parts.append(tools.derive(partial(_objects, server), key=_objects))
    return b'{"failures":%b,"tools":[\n%b\n]}\n' % (jsontext.dumps(failures), b",\n".join(parts))


def _lines(folder: str, tools: Catalogue) -> bytes:
    rows = ((f"{folder}/{names.escape(it['name'])}", it["signature"], it["summary"]) for it in index.digests(tools))
    return "".join("\t".join(map(one_line, row)) + "\n" for row in paced(rows)).encode()


def _objects(server: str, tools: Catalogue) -> bytes:
    folder = "/".join(names.server_path(server))
    rows = ({"path": f"{folder}/{names.escape(it['name'])}", "server": server, **it} for it in index.digests(tools))
    return b",\n".join(map(jsontext.dumps, paced(rows)))

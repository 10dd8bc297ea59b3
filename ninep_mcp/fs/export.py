""".export: what an exported folder should hold, as a line of JSON; and another line whenever that changes.

It is made from the last lists, so that exporting starts no server whose list is cached. It is never listed.
"""

from collections.abc import Iterator
from functools import partial

from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext, names
from ninep_mcp.fs import bin
from ninep_mcp.fs.index import as_lines, describe
from ninep_mcp.hub import contents
from ninep_mcp.hub.events import CallRef, Event, ListChanged, ListLearnt, ServersChanged, ServerState, StateChanged
from ninep_mcp.hub.keys import PROMPTS, RESOURCES, SKILLS, TOOLS, Key
from ninep_mcp.hub.search import index
from ninep_mcp.hub.servers import skills
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.hub.servers.lists import Catalogue, pretty
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import Handle
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.span import Data, cut
from ninep_mcp.runtime.waits import Deadline, Flag, Waiter

_FIRST_PATIENCE = 20.0  # for servers that have never been seen, since a command may be about to use the folder
_PATIENCE = 1.0
_MAX_SKILLS, _BLOCK = 64 << 20, 4096  # bytes of skills in one folder, and what each file adds to its size
_SETTLE = 0.05  # changes come in bursts


class Export(Handle):
    def __init__(self, view: View) -> None:
        self._view = view
        self._line: Data = b""
        self._start = 0  # the offset of that line
        self._hash: int | None = None
        self._changed = Flag()
        self._may_start = True  # only at first, and for a new config; or a broken server would be tried without end
        topics = ServersChanged, StateChanged, ListChanged, ListLearnt
        self._unsubscribe = view.events.subscribe(self._on_event, *topics)

    def read(self, offset: int, count: int, waiter: Waiter) -> Data:
        while offset >= self._start + len(self._line):
            self._start, self._line = self._start + len(self._line), b""
            if self._hash is not None:
                waiter.wait(self._changed)
                waiter.wait(Flag(), _SETTLE)
            self._changed = Flag()
            self._ask(waiter, Deadline(_FIRST_PATIENCE if self._hash is None else _PATIENCE))
            line = contents.joined([*_line(self._view)])
            if hash(line) != self._hash:
                self._view.memory_quota.make_room(1)
                self._hash, self._line = hash(line), self._view.spill(line)
        return cut(self._line, max(0, offset - self._start), count)

    def close(self) -> None:
        self._unsubscribe()

    def _on_event(self, server: str, event: Event, call: CallRef | None) -> None:
        self._may_start = self._may_start or isinstance(event, ServersChanged)
        self._changed.set()

    def _ask(self, waiter: Waiter, deadline: Deadline) -> None:
        """Get the lists that we lack from running servers. Start one only for its tools, unless it is granted none."""

        def is_asked(kind: str, backend: Backend) -> bool:
            is_needed = kind == TOOLS or not self._view.shows(backend.config.name, TOOLS)
            return backend.state is ServerState.CONNECTED or (may_start and is_needed)

        may_start, self._may_start = self._may_start, False
        for kind in (TOOLS, PROMPTS, RESOURCES, SKILLS):
            for done, _ in index.ask(self._view, kind, partial(is_asked, kind)):
                waiter.wait(done, deadline.left)


def _line(view: View) -> Iterator[bytes]:
    """Give the line in parts. Each entry is a kind, a path and a text; what names other files comes last."""
    yield b'{"anyone":%b,"entries":[' % jsontext.dumps(view.config.anyone)
    for kind in (TOOLS, PROMPTS):
        for server, catalogue, _ in index.sections(view, kind):
            instructed = server in view.backends and bool(view.instructions(server))
            yield catalogue.derive(_callables, server, kind, instructed, version=instructed) if catalogue else b""
    room = _MAX_SKILLS
    for server, backend in paced(view.backends.items()):
        folder = "/".join(names.server_path(server))
        if server in view.backends and (text := view.instructions(server)):
            yield _entry("text", f"{folder}/.instructions", text.removesuffix("\n") + "\n")
        if view.shows(server, RESOURCES) and (listed := backend.last_list(SKILLS)):
            for path, file in paced(listed.derive(skills.layout).files.items()):
                if (room := room - file.size - _BLOCK) >= 0:
                    yield _entry("copy", "/".join([folder, ".skills", *path]), file.digest)
        if view.shows(server, RESOURCES):
            yield _entry("read", f"{folder}/.read")
            if listed := backend.last_list(RESOURCES):
                yield view.visible(server, RESOURCES, listed).derive(_resources, folder)
    for name, key in paced(bin.commands(view).items()):
        yield _entry("program", f".bin/{name}", bin.script(key))
    yield _entry("run", ".search")
    yield _entry("text", "INDEX", as_lines(view).decode())[:-1] + b"]}\n"


def _callables(server: str, kind: str, instructed: bool, catalogue: Catalogue) -> bytes:
    parts: list[bytes] = []
    for name, entry in paced(catalogue.entries.items()):
        key = Key(server, name, kind)
        try:
            help = describe(key, entry, instructed, runs_when_read=False, exported=True)
        except Error as error:
            help = f"{error}\n"
        path, schema = key.path, jsontext.pretty(entry.raw).decode(errors="replace")
        parts += _entry("text", f"{path}/help", help), _entry("text", f"{path}/.schema", schema)
        parts.append(_entry("run", f"{path}/run"))
    return b"".join(parts)


def _resources(folder: str, catalogue: Catalogue) -> bytes:
    return _entry("text", f"{folder}/.resources/.index", catalogue.derive(pretty).decode(errors="replace"))


def _entry(kind: str, path: str, text: str = "") -> bytes:
    return jsontext.dumps([kind, path, text]) + b","

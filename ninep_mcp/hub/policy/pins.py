"""Keep the tool definitions that the owner has accepted, for each view that has pin.

They are in pins.json: {"version": 1, "views": {VIEW: {SERVER: {TOOL: DEFINITION}}}}. While that cannot be read or
written, nothing that is not yet in it counts as accepted.
"""

import errno
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ninep_mcp.config import store
from ninep_mcp.config.folder import MAX_FILE, Folder
from ninep_mcp.errors import Error, rewording
from ninep_mcp.formats import jsontext
from ninep_mcp.hub.servers.lists import Entry
from ninep_mcp.runtime.pacing import Lock, paced

DAMAGED = "is damaged, or from a later release; remove it to start again"
_VERSION = 1
_Tools = dict[str, bytes]  # each definition in its canonical form


class Pins:
    def __init__(self, folder: Callable[[], Folder]) -> None:
        self.changes = 0
        self.views_in_use: Collection[str] = ()  # the pins of any other go when the file is next written
        self.problem = ""
        self._folder = folder
        self._views: dict[str, dict[str, _Tools]] | None = None  # until it is first needed
        self._lock = Lock()

    def accepted(self, view: str, server: str) -> _Tools | None:
        """Return None for a server that the view has not seen."""
        return (self._views or {}).get(view, {}).get(server)

    def allows(self, view: str, server: str, entry: Entry) -> bool:
        return (self.accepted(view, server) or {}).get(entry.name) == entry.canonical

    def pin_on_first_use(self, view: str, server: str, tools: Iterable[Entry]) -> None:
        """Accept a server's tools if this is the view's first sight of it. This may pause."""
        if self.accepted(view, server) is not None:
            return
        with self._lock:
            try:
                self._load()
                if self.accepted(view, server) is None:
                    self.accept(view, {server: tools})
            except Error as error:
                self.problem = error.message

    def accept(self, view: str, servers: Mapping[str, Iterable[Entry]]) -> None:
        """Accept these tools of these servers. Raises Error if that cannot be saved."""
        with self._lock:
            views = self._load()
            own = dict(views.get(view, {}))
            for server, tools in servers.items():
                own[server] = own.get(server, {}) | {entry.name: entry.canonical for entry in paced(tools)}
            views = {name: it for name, it in views.items() if name in self.views_in_use} | {view: own}
            text = b'{"version":%d,"views":%b}\n' % (_VERSION, _joined(views))
            if len(text) > MAX_FILE:
                raise Error(errno.EFBIG, f"{store.PINS} would be larger than {MAX_FILE >> 20} MiB")
            self._folder().write(store.PINS, text.decode())
            self._views, self.problem = views, ""
            self.changes += 1

    def _load(self) -> dict[str, dict[str, _Tools]]:
        if self._views is None:
            text = self._folder().read(store.PINS)
            damaged = f"{self._folder().where(store.PINS)} {DAMAGED}"
            with rewording((ValueError, KeyError, RecursionError), errno.EINVAL, damaged):
                self._views = {} if text is None else _parse(text.encode())
            self.problem = ""
            self.changes += 1
        return self._views


def _parse(text: bytes) -> dict[str, dict[str, _Tools]]:
    fields, members = jsontext.members(text), jsontext.members
    if jsontext.loads(fields["version"]) != _VERSION:
        raise ValueError("another version")
    return {
        view: {
            server: {name: jsontext.canonical(tool) for name, tool in paced(members(tools).items())}
            for server, tools in members(servers).items()
        }
        for view, servers in members(fields["views"]).items()
    }


def _joined(tree: Mapping[str, Any]) -> bytes:
    return jsontext.join({name: it if isinstance(it, bytes) else _joined(it) for name, it in paced(tree.items())})

""".bin: a command for each tool, named SHORTNAME.TOOL, so that the directory can go on PATH."""

import contextlib
import os
import shlex
from collections.abc import Iterable

from ninep_mcp.formats import names
from ninep_mcp.fs.files import SEARCH, Content, Directory
from ninep_mcp.hub.keys import TOOLS, Key
from ninep_mcp.hub.search import index
from ninep_mcp.hub.servers.lists import Catalogue
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import Node
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.waits import Waiter

# Not the daemon's PATH, which may have our own mount in it.
_SYSTEM = ("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin")


def commands(view: View) -> dict[str, Key]:
    """Return the tool of each command, from the lists that are known now. Of two servers, the longer name wins."""
    found: dict[str, Key] = {}
    for server, tools, _ in paced(sorted(index.sections(view), key=lambda section: _priority(section[0]))):
        found.update(tools.derive(_name_tools, server) if tools else {})
    return found


def script(key: Key) -> str:
    run = shlex.quote(f"/../{key.path}/run")
    return f'#!/bin/sh\ncase $0 in */*) bin=${{0%/*}} ;; *) bin=. ;; esac\nexec "$bin"{run} "$@"\n'


class BinDirectory(Directory):
    def find(self, name: str, waiter: Waiter) -> Node | None:
        """Ask only the servers that the name begins with, as a shell looks here for every command that it runs."""
        for server in sorted(self.view.backends, key=_priority, reverse=True):
            if name.startswith(names.escape(f"{names.short_name(server)}.")[:50]):
                tools = self.view.catalogue(server, TOOLS, waiter)
                if key := tools.derive(_name_tools, server).get(name):
                    return _Command(self, name, key)
        return None

    def others(self, waiter: Waiter) -> Iterable[Node]:
        index.ask_unseen(self.view, waiter)
        return (_Command(self, name, key) for name, key in commands(self.view).items())


class _Command(Content):
    def __init__(self, parent: Directory, name: str, key: Key) -> None:
        super().__init__(parent, name, lambda _: script(key).encode(), SEARCH)
        self._key = key

    def check(self) -> None:
        self._view.check(self._key)


def _priority(server: str) -> int:
    return len(names.short_name(server))


def _name_tools(server: str, tools: Catalogue) -> dict[str, Key]:
    """Name a server's tools. The dot keeps them apart from nearly every system command; any other is left out."""
    taken: set[str] = set()
    for folder in _SYSTEM:
        with contextlib.suppress(OSError):
            taken.update(os.listdir(folder))
    named = ((names.escape(f"{names.short_name(server)}.{tool}"), tool) for tool in paced(tools.entries))
    return {name: Key(server, tool) for name, tool in named if name not in taken}

"""The directory of a tool or a prompt, and the directories that hold those."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote

from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext, names
from ninep_mcp.fs import outcome
from ninep_mcp.fs.calls import CallsDirectory
from ninep_mcp.fs.clone import open_clone
from ninep_mcp.fs.files import READ_WRITE, SEARCH, Content, Directory, Link, Maker, StreamFile
from ninep_mcp.fs.help import help_in_tree
from ninep_mcp.fs.new import open_new
from ninep_mcp.fs.outcome import PartFile
from ninep_mcp.hub.calls.call import Call
from ninep_mcp.hub.keys import TOOLS, Key
from ninep_mcp.ninep.node import Node
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.waits import Waiter
from ninep_mcp.schema import argv

RUN = argv.script(str(Path(__file__).with_name("run.sh"))).encode()


class Callables(Directory):
    """A directory with a subdirectory for each of a server's tools, or for each of its prompts."""

    def __init__(self, parent: Directory, name: str, server: str, kind: str = TOOLS) -> None:
        super().__init__(parent, name)
        self.server, self._kind = server, kind

    def check(self) -> None:
        self.view.backend(self.server, None if self._kind == TOOLS else self._kind)

    def find(self, name: str, waiter: Waiter) -> Node | None:
        if name.startswith("."):  # no tool's name does, so a shell prompt looking for .git starts nothing
            return None
        found = self._name_of(name, waiter)
        return None if found is None else _ToolDirectory(self, Key(self.server, found, self._kind))

    def others(self, waiter: Waiter) -> Iterable[Node]:
        entries = self.view.catalogue(self.server, self._kind, waiter).entries
        return (_ToolDirectory(self, Key(self.server, name, self._kind)) for name in entries)

    def _name_of(self, name: str, waiter: Waiter) -> str | None:
        """Return the tool with this file name. One that has calls is found even while its server is down."""
        view, server, kind = self.view, self.server, self._kind
        is_unlisted = view.backend(server).cached_list(kind) is None
        if is_unlisted and (found := names.find(name, view.tools_with_readable_calls(server, kind))):
            return found
        try:
            entries = view.catalogue(server, kind, waiter).entries
        except Error:
            if found := names.find(name, [key.name for key in view.called(server, kind)]):
                return found
            raise
        found = names.find(name, entries, paced) or names.find(name, view.tools_with_readable_calls(server, kind))
        if found is None and view.list_again(Key(server, unquote(name), kind), waiter):
            return names.find(name, view.catalogue(server, kind, waiter).entries, paced)
        return found


class _ToolDirectory(Directory):
    def __init__(self, parent: Directory, key: Key) -> None:
        super().__init__(parent, names.escape(key.name))
        self.key = key

    def check(self) -> None:
        self.view.check(self.key)

    def lists(self, name: str, waiter: Waiter) -> bool:
        """Leave .call out of the listing if reading it would run the tool."""
        return name != ".call" or self.view.bare_refusal(self.key, waiter) is not None

    def _schema(self, waiter: Waiter) -> bytes:
        return jsontext.pretty(self.view.entry(self.key, waiter).raw)

    def _help(self, waiter: Waiter) -> bytes:
        return help_in_tree(self.view, self.key, self.view.entry(self.key, waiter))

    def _clone(self, name: str, as_json: bool) -> Node:
        return Link(self, name, READ_WRITE, partial(open_clone, self, self.key, as_json, set()))

    def _latest(self) -> Call | None:
        self.check()
        return self.view.calls.latest(self.key)

    table: ClassVar[Mapping[str, Maker]] = {
        "help": lambda self, name: Content(self, name, self._help),
        "run": lambda self, name: Content(self, name, lambda _: RUN, SEARCH),
        ".schema": lambda self, name: Content(self, name, self._schema),
        ".call": lambda self, name: self._clone(name, as_json=False),
        ".call.json": lambda self, name: self._clone(name, as_json=True),
        ".result": lambda self, name: PartFile(self, name, self._latest, outcome.text_or_error),
        ".result.json": lambda self, name: PartFile(self, name, self._latest, outcome.json),
        ".stream": lambda self, name: StreamFile(self, name, self.key.server, self.key),
        ".new": lambda self, name: Link(self, name, READ_WRITE, partial(open_new, self, self.key)),
        ".calls": lambda self, name: CallsDirectory(self, name, self.key),
    }

"""A tool's directory."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import ClassVar

from ninep_mcp import jsontext, names
from ninep_mcp.fs.calls import CallsDirectory, Outcome, Reserving
from ninep_mcp.fs.clone import open_clone
from ninep_mcp.fs.files import READ, READ_WRITE, Content, Directory, Link, Maker
from ninep_mcp.hub.call import Call, Key
from ninep_mcp.ninep.node import Node
from ninep_mcp.schema.help import help_text
from ninep_mcp.waits import Waiter


class ToolDirectory(Directory):
    def __init__(self, parent: Directory, key: Key) -> None:
        super().__init__(parent, names.escape(key.tool), parent.view)
        self.key = key

    def check(self) -> None:
        self.view.backend(self.key.server)

    def lists(self, name: str, waiter: Waiter) -> bool:
        """No listing names a file whose mere reading would run a tool."""
        return name != ".call" or self.view.bare_refusal(self.key, waiter) is not None

    def _schema(self, waiter: Waiter) -> bytes:
        return jsontext.pretty(self.view.tool(self.key, waiter).raw)

    def _help(self, waiter: Waiter) -> bytes:
        tool = jsontext.loads(self.view.tool(self.key, waiter).raw)
        return jsontext.utf8(help_text(self.path[1:], tool, runs_when_read=not self.lists(".call", waiter)))

    def _clone(self, name: str, as_json: bool) -> Node:
        return Link(self, name, READ_WRITE, partial(open_clone, self.view, self.key, as_json))

    def _result(self, name: str, part: Callable[[Call], bytes]) -> Node:
        return Outcome(self, name, self._latest, part)

    def _latest(self) -> Call | None:
        self.check()
        return self.view.ledger.latest(self.key)

    table: ClassVar[Mapping[str, Maker]] = {
        "help": lambda self, name: Content(self, name, self._help),
        ".schema": lambda self, name: Content(self, name, self._schema),
        ".call": lambda self, name: self._clone(name, as_json=False),
        ".call.json": lambda self, name: self._clone(name, as_json=True),
        ".result": lambda self, name: self._result(name, lambda call: call.text),
        ".result.json": lambda self, name: self._result(name, lambda call: call.json),
        ".new": lambda self, name: Link(self, name, READ, lambda reading, writing: Reserving(self.view, self.key)),
        ".calls": lambda self, name: CallsDirectory(self, name, self.key),
    }

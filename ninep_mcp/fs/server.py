"""A server's directory."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from ninep_mcp import names
from ninep_mcp.fs.files import Content, Control, Directory, Maker, key_lines
from ninep_mcp.fs.tool import ToolDirectory
from ninep_mcp.hub.backend import Backend
from ninep_mcp.hub.call import Key
from ninep_mcp.ninep.node import Node
from ninep_mcp.waits import Waiter


def describe(backend: Backend) -> dict[str, object]:
    """A server's state, as far as it is known without asking it."""
    state = backend.state
    client = backend.client if state == "connected" else None
    return {
        "status": state,
        "error": backend.problem if state == "error" else None,
        "pid": client and client.connection.pid,
        "server": client and " ".join(str(client.info[key])[:100] for key in ("name", "version") if key in client.info),
        "protocol": client and client.revision,
        "tools": backend.held and len(backend.held.tools),
        "running": backend.users,
    }


class ServerDirectory(Directory):
    def __init__(self, parent: Directory, name: str, server: str) -> None:
        super().__init__(parent, name, parent.view)
        self._server = server

    @property
    def _backend(self) -> Backend:
        return self.view.backend(self._server)

    def check(self) -> None:
        self.view.backend(self._server)

    def find(self, name: str, waiter: Waiter) -> Node | None:
        if name.startswith("."):  # no tool's name does, so a prompt that looks for .git starts nothing
            return None
        tool = names.find(name, self.view.catalogue(self._server, waiter).tools)
        return None if tool is None else ToolDirectory(self, Key(self._server, tool))

    def others(self, waiter: Waiter) -> Iterable[Node]:
        return [
            ToolDirectory(self, Key(self._server, tool)) for tool in self.view.catalogue(self._server, waiter).tools
        ]

    def _disconnect(self, waiter: Waiter) -> None:
        backend = self._backend
        backend.disconnect()
        backend.wait_stopped(waiter)

    def _restart(self, waiter: Waiter) -> None:
        self._disconnect(waiter)
        self._backend.connect(waiter)

    def _control(self, name: str) -> Node:
        commands = {
            "connect": lambda waiter: self._backend.connect(waiter),
            "disconnect": self._disconnect,
            "restart": self._restart,
            "refresh": lambda waiter: self._backend.refresh(waiter),
        }
        return Control(self, name, commands)

    table: ClassVar[Mapping[str, Maker]] = {
        ".status": lambda self, name: Content(self, name, lambda _: key_lines(describe(self._backend))),
        ".schema": lambda self, name: Content(self, name, lambda wait: self.view.catalogue(self._server, wait).schema),
        ".ctl": _control,
        ".log": lambda self, name: Content(self, name, lambda _: self._backend.log.text()),
    }

"""A server's directory."""

from collections.abc import Mapping
from typing import ClassVar

from ninep_mcp.fs.files import Content, Control, Directory, Maker, key_lines
from ninep_mcp.fs.resources import ResourcesDirectory
from ninep_mcp.fs.stream import StreamFile
from ninep_mcp.fs.tool import Callables
from ninep_mcp.hub.servers import credentials
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.hub.servers.lists import PROMPTS, RESOURCES, TOOLS
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import Node
from ninep_mcp.runtime.waits import Waiter


def describe(view: View, server: str) -> dict[str, object]:
    """A server's state, as far as it is known without asking it."""
    backend = view.backend(server)
    state, client, tools = backend.state, backend.supervisor.client, backend.cached_list()
    login, command = credentials.state(backend.config, backend.supervisor.credentials)
    return {
        "status": state,
        "error": view.problem(backend) if state == "error" else None,
        "transport": client and client.connection.name,
        "pid": client.connection.pid if client and view.is_owner else None,
        "server": client
        and " ".join(str(client.info[key])[:100] for key in ("name", "version") if client.info.get(key)),
        "protocol": client and client.revision,
        "tools": tools and len(view.visible(server, tools).entries),
        "running": sum(call.key.server == server for call in view.store.running.values()),
        "login": login,
        "run": command if view.is_owner else None,
    }


class ServerDirectory(Callables):
    def __init__(self, parent: Directory, name: str, server: str) -> None:
        super().__init__(parent, name, server, TOOLS)

    @property
    def _backend(self) -> Backend:
        return self.view.backend(self.server)

    def has(self, name: str) -> bool:
        kind = {".resources": RESOURCES, ".prompts": PROMPTS}.get(name)
        return self.view.shows(self.server, kind) if kind else self.view.is_owner or name not in (".ctl", ".log")

    def _disconnect(self, waiter: Waiter) -> None:
        supervisor = self._backend.supervisor
        supervisor.park()
        supervisor.wait_stopped(waiter)

    def _restart(self, waiter: Waiter) -> None:
        self._disconnect(waiter)
        self._backend.supervisor.forget_revision()
        self._backend.connect(waiter)

    def _control(self, name: str) -> Node:
        commands = {
            "connect": lambda waiter: self._backend.connect(waiter),
            "disconnect": self._disconnect,
            "restart": self._restart,
            "refresh": lambda waiter: self._backend.refresh(waiter),
        }
        return Control(self, name, commands)

    def _schema(self, waiter: Waiter) -> bytes:
        return self.view.catalogue(self.server, TOOLS, waiter).schema

    table: ClassVar[Mapping[str, Maker]] = {
        ".status": lambda self, name: Content(self, name, lambda _: key_lines(describe(self.view, self.server))),
        ".schema": lambda self, name: Content(self, name, self._schema),
        ".ctl": _control,
        ".log": lambda self, name: Content(self, name, lambda _: self._backend.log.text()),
        ".stream": lambda self, name: StreamFile(self, name, self.server),
        ".resources": lambda self, name: ResourcesDirectory(self, name, self.server),
        ".prompts": lambda self, name: Callables(self, name, self.server, PROMPTS),
    }

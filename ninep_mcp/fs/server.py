"""A server's directory."""

from collections.abc import Mapping
from typing import ClassVar

from ninep_mcp.fs import feed
from ninep_mcp.fs.files import READ, Active, Content, Maker, StreamFile, commands, key_lines, list_file
from ninep_mcp.fs.resources import ResourcesDirectory, SkillsDirectory
from ninep_mcp.fs.tool import Callables
from ninep_mcp.hub.events import ServerState
from ninep_mcp.hub.keys import PROMPTS, RESOURCES, SKILLS, TOOLS
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import Node
from ninep_mcp.runtime.waits import Waiter


def describe(view: View, backend: Backend) -> dict[str, object]:
    """Return a server's state, as far as it is known without asking it."""
    server, state, tools = backend.config.name, backend.state, backend.cached_list()
    transport, pid, name, protocol = backend.connected or (None,) * 4
    login, command = backend.login
    return {
        "status": state,
        "error": view.problem(backend) if state is ServerState.ERROR else None,
        "transport": transport,
        "pid": pid if view.is_owner else None,
        "server": name and view.mask(server, name),
        "protocol": protocol,
        "tools": tools and len(view.visible(server, TOOLS, tools).entries),
        "running": sum(call.key.server == server for call in view.calls.running),
        "login": login,
        "run": command if view.is_owner else None,
    }


class ServerDirectory(Callables):
    @property
    def _backend(self) -> Backend:
        return self.view.backend(self.server)

    def has(self, name: str) -> bool:
        if kind := {".resources": RESOURCES, ".skills": RESOURCES, ".prompts": PROMPTS}.get(name):
            return self.view.shows(self.server, kind)
        return self.view.is_owner or name not in (".ctl", ".log", ".follow")

    def lists(self, name: str, waiter: Waiter) -> bool:
        if name == ".skills":
            return bool((known := self._backend.last_list(SKILLS)) and known.entries) or self._backend.offers_skills
        return bool(self.view.instructions(self.server)) if name == ".instructions" else name != ".follow"

    def _instructions(self, waiter: Waiter) -> bytes:
        text = self.view.instructions(self.server, waiter)
        return (text and text.removesuffix("\n") + "\n").encode()

    def _control(self, name: str) -> Node:
        words = {
            "connect": lambda waiter: self._backend.connect(waiter),
            "disconnect": lambda waiter: self._backend.disconnect(waiter),
            "restart": lambda waiter: self._backend.restart(waiter),
            "refresh": lambda waiter: self._backend.refresh(waiter),
        }
        return commands(self, name, words)

    table: ClassVar[Mapping[str, Maker]] = {
        ".status": lambda self, name: Content(self, name, lambda _: key_lines(describe(self.view, self._backend))),
        ".schema": lambda self, name: list_file(self, name, self.server, TOOLS),
        ".instructions": lambda self, name: Content(self, name, self._instructions),
        ".skills": lambda self, name: SkillsDirectory(self, name, self.server),
        ".ctl": _control,
        ".log": lambda self, name: Content(self, name, lambda _: self._backend.log.text()),
        ".follow": lambda self, name: Active(self, name, READ, lambda *_: feed.log(self.view, self._backend)),
        ".stream": lambda self, name: StreamFile(self, name, self.server),
        ".resources": lambda self, name: ResourcesDirectory(self, name, self.server),
        ".prompts": lambda self, name: Callables(self, name, self.server, PROMPTS),
    }

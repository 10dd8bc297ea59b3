"""The directories of a server, and of its tools and prompts."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext, names
from ninep_mcp.fs import feed, files, outcome
from ninep_mcp.fs.calls import CallsDirectory
from ninep_mcp.fs.clone import open_clone
from ninep_mcp.fs.files import READ, READ_WRITE, SEARCH, Active, Content, Directory, Link, Maker, StreamFile, key_lines
from ninep_mcp.fs.index import help_in_tree
from ninep_mcp.fs.new import Conversation
from ninep_mcp.fs.outcome import PartFile
from ninep_mcp.fs.resources import ResourcesDirectory, SkillsDirectory
from ninep_mcp.hub.calls.call import Call
from ninep_mcp.hub.events import ServerState
from ninep_mcp.hub.keys import PROMPTS, RESOURCES, SKILLS, TOOLS, Key
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import Node
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.waits import Waiter
from ninep_mcp.schema import argv

RUN = argv.script(str(Path(__file__).with_name("run.sh"))).encode()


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


class _Callables(Directory):
    """A directory with a subdirectory for each of a server's tools, or for each of its prompts."""

    def check(self) -> None:
        self.view.backend(self.key.server, None if self.key.kind == TOOLS else self.key.kind)

    def find(self, name: str, waiter: Waiter) -> Node | None:
        if name.startswith("."):  # no tool's name does, so a shell prompt looking for .git starts nothing
            return None
        found = self._name_of(name, waiter)
        return None if found is None else self._node(found)

    def others(self, waiter: Waiter) -> Iterable[Node]:
        return map(self._node, self.view.catalogue(self.key.server, self.key.kind, waiter).entries)

    def _node(self, tool: str) -> Node:
        return _ToolDirectory(self, names.escape(tool), Key(self.key.server, tool, self.key.kind))

    def _name_of(self, name: str, waiter: Waiter) -> str | None:
        """Return the tool with this file name. One that has calls is found even while its server is down."""
        view, server, kind = self.view, self.key.server, self.key.kind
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


class ServerDirectory(_Callables):
    @property
    def _backend(self) -> Backend:
        return self.view.backend(self.key.server)

    def has(self, name: str) -> bool:
        if kind := {".resources": RESOURCES, ".skills": RESOURCES, ".prompts": PROMPTS}.get(name):
            return self.view.shows(self.key.server, kind)
        return self.view.is_owner or name not in (".ctl", ".log", ".follow")

    def lists(self, name: str, waiter: Waiter) -> bool:
        if name == ".skills":
            return bool((known := self._backend.last_list(SKILLS)) and known.entries) or self._backend.offers_skills
        return bool(self.view.instructions(self.key.server)) if name == ".instructions" else name != ".follow"

    def _instructions(self, waiter: Waiter) -> bytes:
        text = self.view.instructions(self.key.server, waiter)
        return (text and text.removesuffix("\n") + "\n").encode()

    def _control(self, name: str) -> Node:
        words = {
            "connect": lambda waiter: self._backend.connect(waiter),
            "disconnect": lambda waiter: self._backend.disconnect(waiter),
            "restart": lambda waiter: self._backend.restart(waiter),
            "refresh": lambda waiter: self._backend.refresh(waiter),
        }
        return files.commands(self, name, words)

    table: Mapping[str, Maker] = {
        ".status": lambda self, name: Content(self, name, lambda _: key_lines(describe(self.view, self._backend))),
        ".schema": lambda self, name: files.list_file(self, name, TOOLS),
        ".instructions": lambda self, name: Content(self, name, self._instructions),
        ".skills": SkillsDirectory,
        ".ctl": _control,
        ".log": lambda self, name: Content(self, name, lambda _: self._backend.log.text()),
        ".follow": lambda self, name: Active(self, name, READ, lambda *_: feed.log(self.view, self._backend)),
        ".stream": StreamFile,
        ".resources": ResourcesDirectory,
        ".prompts": lambda self, name: _Callables(self, name, Key(self.key.server, "", PROMPTS)),
    }


class _ToolDirectory(Directory):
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
        return Link(self, name, READ_WRITE, partial(open_clone, self, as_json, set()))

    def _latest(self) -> Call | None:
        self.check()
        return self.view.calls.latest(self.key)

    table: Mapping[str, Maker] = {
        "help": lambda self, name: Content(self, name, self._help),
        "run": lambda self, name: Content(self, name, lambda _: RUN, SEARCH),
        ".schema": lambda self, name: Content(self, name, self._schema),
        ".call": lambda self, name: self._clone(name, as_json=False),
        ".call.json": lambda self, name: self._clone(name, as_json=True),
        ".result": lambda self, name: PartFile(self, name, self._latest, outcome.text_or_error),
        ".result.json": lambda self, name: PartFile(self, name, self._latest, outcome.json),
        ".stream": StreamFile,
        ".new": lambda self, name: Link(self, name, READ_WRITE, partial(Conversation, self)),
        ".calls": CallsDirectory,
    }

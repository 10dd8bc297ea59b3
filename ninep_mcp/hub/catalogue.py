"""A server's tools, as it gave them."""

import errno
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from ninep_mcp import jsontext
from ninep_mcp.errors import Error


class Tool:
    def __init__(self, raw: bytes) -> None:
        """Raises ValueError for an entry that cannot be used."""
        fields = jsontext.members(raw)
        name = jsontext.loads(fields.get("name"))
        if not isinstance(name, str) or not name:
            raise ValueError("it has no name")
        hints = _object(jsontext.loads(fields.get("annotations")))
        required = _object(jsontext.loads(fields.get("inputSchema"))).get("required")
        self.raw = raw
        self.name = name
        self.required = [str(each) for each in required] if isinstance(required, list) else []
        # In doubt, a tool is destructive and is not read-only.
        self.destructive = hints.get("destructiveHint") not in (None, False)
        self.read_only = hints.get("readOnlyHint") is True and not self.destructive

    def bare_refusal(self, policy: str) -> Error | None:
        """Why merely reading .call may not run this tool; None if it may."""
        if self.required:
            return Error(errno.EINVAL, f"arguments are required ({', '.join(self.required)}); write them as JSON")
        if self.destructive:
            return Error(errno.EPERM, "a read does not run a destructive tool; write {} to call it")
        if policy == "never" or (policy == "read-only" and not self.read_only):
            return Error(errno.EPERM, f"a read does not run this tool, as bare_read is {policy}; write {{}} to call it")
        return None


class Catalogue:
    def __init__(self, entries: Iterable[jsontext.Text], note: Callable[[str], None]) -> None:
        """A malformed or repeated entry costs only itself."""
        self.tools: dict[str, Tool] = {}
        for number, entry in enumerate(entries, 1):
            try:
                tool = Tool(bytes(entry))
            except ValueError as error:
                note(f"skipped tool {number} of the list: {error}")
            else:
                self.tools.setdefault(tool.name, tool)

    def tool(self, name: str) -> Tool:
        if name not in self.tools:
            raise Error(errno.ENOENT, f"the server no longer has the tool {name}")
        return self.tools[name]

    @cached_property
    def schema(self) -> bytes:
        return jsontext.pretty(b"[%b]" % b",".join(tool.raw for tool in self.tools.values()))


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}

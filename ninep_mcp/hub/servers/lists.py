"""A server's lists, as it gave them. A malformed or repeated entry costs only itself."""

import errno
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.mcp import headers
from ninep_mcp.schema.shape import Shape

TOOLS, PROMPTS, RESOURCES, TEMPLATES = "tools", "prompts", "resources", "resourceTemplates"
METHODS = {
    TOOLS: "tools/list",
    PROMPTS: "prompts/list",
    RESOURCES: "resources/list",
    TEMPLATES: "resources/templates/list",
}
_KEYS = {TOOLS: "name", PROMPTS: "name", RESOURCES: "uri", TEMPLATES: "uriTemplate"}


class Entry:
    """A tool, prompt, resource or template."""

    def __init__(self, kind: str, raw: bytes, *, mirroring: bool = False) -> None:
        """Raises ValueError for one that cannot be used."""
        self.kind, self.raw = kind, raw
        fields = self.fields()
        name = fields.get(_KEYS[kind])
        if not isinstance(name, str) or not name:
            raise ValueError(f"it has no {_KEYS[kind]}")
        hints = fields["annotations"] if isinstance(fields.get("annotations"), dict) else {}
        self.name = name
        self.required = Shape(fields.get("inputSchema")).required
        # In doubt, a tool is destructive and is not read-only.
        self.destructive = hints.get("destructiveHint") not in (None, False)
        self.read_only = (kind != TOOLS or hints.get("readOnlyHint") is True) and not self.destructive
        self.mirrors = headers.mirrors(fields.get("inputSchema")) if mirroring and kind == TOOLS else {}

    def fields(self) -> dict[str, Any]:
        """Parsed anew each time, as that is many times the size of the text. A prompt gets an inputSchema."""
        fields = jsontext.loads(self.raw)
        if not isinstance(fields, dict):
            raise ValueError("it is not a JSON object")
        if self.kind == PROMPTS:
            given = fields["arguments"] if isinstance(fields.get("arguments"), list) else []
            named = {
                each["name"]: each for each in given if isinstance(each, dict) and isinstance(each.get("name"), str)
            }
            fields["inputSchema"] = {
                "type": "object",
                "properties": {
                    key: {"type": "string", "description": it.get("description")} for key, it in named.items()
                },
                "required": [key for key, each in named.items() if each.get("required")],
            }
        return fields

    def bare_refusal(self, policy: str) -> Error | None:
        """Why merely reading .call may not run this; None if it may."""
        if self.required:
            return Error(errno.EINVAL, f"arguments are required ({', '.join(self.required)}); write them as JSON")
        if self.destructive:
            return Error(errno.EPERM, "a read does not run a destructive tool; write {} to call it")
        if policy == "never" or (policy == "read-only" and not self.read_only):
            return Error(errno.EPERM, f"a read does not run this tool, as bare_read is {policy}; write {{}} to call it")
        return None


class Catalogue:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries: dict[str, Entry] = {}
        for entry in entries:
            self.entries.setdefault(entry.name, entry)
        self.derived: dict[object, Any] = {}  # what others have worked out from it, kept for as long as it is

    def entry(self, name: str) -> Entry:
        if name not in self.entries:
            raise Error(errno.ENOENT, f"the server no longer offers {name}")
        return self.entries[name]

    def as_array(self) -> bytes:
        return b"[%b]" % b",".join(entry.raw for entry in self.entries.values())

    @cached_property
    def schema(self) -> bytes:
        return jsontext.pretty(self.as_array())


def parse(
    kind: str, raws: Iterable[jsontext.Text], note: Callable[[str], None], *, mirroring: bool = False
) -> Catalogue:
    entries = []
    for number, raw in enumerate(raws, 1):
        try:
            entries.append(Entry(kind, bytes(raw), mirroring=mirroring))
        except (ValueError, RecursionError) as error:
            note(f"skipped entry {number} of the {kind}, {bytes(raw)[:60].decode(errors='replace')}: {error}")
    return Catalogue(entries)

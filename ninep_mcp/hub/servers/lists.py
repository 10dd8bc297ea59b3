"""Hold a server's lists, as it gave them. A malformed or repeated entry is skipped, and the rest are kept."""

import errno
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import msgspec

from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.hub.keys import PROMPTS, RESOURCES, SKILLS, TEMPLATES, TOOLS
from ninep_mcp.mcp import headers
from ninep_mcp.runtime.pacing import Lock, paced
from ninep_mcp.schema.shape import Shape, prompt_schema

T = TypeVar("T")

METHODS = {
    TOOLS: "tools/list",
    PROMPTS: "prompts/list",
    RESOURCES: "resources/list",
    TEMPLATES: "resources/templates/list",
    SKILLS: "skills/list",
}
_KEYS = {TOOLS: "name", PROMPTS: "name", RESOURCES: "uri", TEMPLATES: "uriTemplate", SKILLS: "uri"}


class Entry(msgspec.Struct, eq=False, gc=False):
    """A tool, prompt, resource, template or skill.

    The garbage collector is not told of entries, as going through tens of thousands would hold up the event loop. So
    nothing that an entry refers to may refer back to it.
    """

    kind: str
    raw: bytes
    mirroring: bool = False  # whether arguments are copied into headers

    # These come from raw.
    name: str = ""
    required: tuple[str, ...] = ()
    destructive: bool = True
    read_only: bool = False
    needs_person: bool = False  # its server wants a person to confirm each call
    task_support: str = ""
    mirrors: headers.Mirrors = {}
    _canonical: bytes = b""
    _description: str | None = None

    def __post_init__(self) -> None:
        """Parse the entry. Raises ValueError if it cannot be used."""
        kind = self.kind
        fields = self.fields()
        name = fields.get(_KEYS[kind])
        if not isinstance(name, str) or not name:
            raise ValueError(f"it has no {_KEYS[kind]}")
        hints = fields["annotations"] if isinstance(fields.get("annotations"), dict) else {}
        meta = fields["_meta"] if kind == TOOLS and isinstance(fields.get("_meta"), dict) else {}
        if isinstance(callers := Shape(meta.get("ui")).get("visibility", None), list) and "model" not in callers:
            raise ValueError("only its server's own app may call it")
        self.name = name
        self.required = tuple(Shape(fields.get("inputSchema")).required)
        self.read_only = kind != TOOLS or hints.get("readOnlyHint") is True
        # The specification's default is destructive. A tool with no annotations at all is left to bare_read.
        self.destructive = bool(hints) and not self.read_only and hints.get("destructiveHint") is not False
        self.needs_person = meta.get("anthropic/requiresUserInteraction") is True
        self.task_support = str(Shape(fields.get("execution")).get("taskSupport", ""))[:10]
        if self.mirroring and kind == TOOLS:
            self.mirrors = headers.mirrors(fields.get("inputSchema"))

    def fields(self) -> dict[str, Any]:
        """Parse the entry, and give a prompt an inputSchema. The result is not kept, as it is many times larger."""
        fields = jsontext.loads(self.raw)
        if not isinstance(fields, dict):
            raise ValueError("it is not a JSON object")
        if self.kind == PROMPTS:
            fields["inputSchema"] = prompt_schema(fields)
        return fields

    @property
    def canonical(self) -> bytes:
        """The server's definition, in the form in which it is pinned."""
        self._canonical = self._canonical or jsontext.canonical(self.raw)
        return self._canonical

    @property
    def description(self) -> str:
        """It is kept once it has been asked for, as each query of the bridge looks at every tool's."""
        if self._description is None:
            self._description = text if isinstance(text := self.fields().get("description"), str) else ""
        return self._description

    def schema_for_words(self) -> object:
        """Return the schema by which a caller's words are typed."""
        return self.fields().get("inputSchema")

    def bare_refusal(self, policy: str) -> Error | None:
        """Return why a mere read of .call may not run this, or None if it may."""
        if self.required:
            message = f"arguments are required ({', '.join(self.required)}); write them as JSON"
            return Error(errno.EINVAL, message, public=True)
        if self.destructive or self.needs_person:
            which = "a destructive tool" if self.destructive else "a tool that a person must confirm"
            return Error(errno.EPERM, f"a read does not run {which}; write {{}} to call it", public=True)
        if policy == "never" or (policy == "read-only" and not self.read_only):
            message = f"a read does not run this tool, as bare_read is {policy}; write {{}} to call it"
            return Error(errno.EPERM, message, public=True)
        return None


class Catalogue:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries: dict[str, Entry] = {}
        for entry in entries:
            self.entries.setdefault(entry.name, entry)
        self._derived: dict[object, tuple[object, Any]] = {}
        self._deriving = Lock()

    def derive(self, make: Callable[..., T], *facts: object, key: object = None, version: object = None) -> T:
        """Return make(*facts, self), computed once for each key and version. make may pause; others wait for it."""
        found = self._derived.get(key := key or make)
        if found is None or found[0] != version:
            with self._deriving:
                if (found := self._derived.get(key)) is None or found[0] != version:
                    found = self._derived[key] = version, make(*facts, self)
        return cast(T, found[1])

    def entry(self, name: str) -> Entry:
        if name not in self.entries:
            raise Error(errno.ENOENT, f"the server no longer offers {name}", public=True)
        return self.entries[name]

    def as_array(self) -> bytes:
        return b"[%b]" % b",".join(entry.raw for entry in self.entries.values())


def pretty(catalogue: Catalogue) -> bytes:
    """Return a list as indented JSON."""
    texts = (jsontext.pretty(each.raw)[:-1] for each in paced(catalogue.entries.values()))
    items = [b"  " + text.replace(b"\n", b"\n  ") for text in texts]
    return b"[\n%b\n]\n" % b",\n".join(items) if items else b"[]\n"


def parse(kind: str, raws: list[jsontext.Raw], note: Callable[[str], None], *, mirroring: bool = False) -> Catalogue:
    entries = []
    for number, raw in enumerate(paced(raws), 1):
        try:
            entries.append(Entry(kind, bytes(raw), mirroring=mirroring))
        except (ValueError, RecursionError) as error:
            note(f"skipped entry {number} of the {kind}, {bytes(raw)[:60].decode(errors='replace')}: {error}")
    return Catalogue(entries)

"""Merge the servers' lists. One bad entry makes a client refuse them all, so only the valid parts of each are kept."""

import errno
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ninep_mcp.bridge.naming import MAX_ECHO, Naming
from ninep_mcp.bridge.peer import Request
from ninep_mcp.errors import Error, suggestion
from ninep_mcp.formats import jsontext, names
from ninep_mcp.hub.keys import PROMPTS, RESOURCES, TOOLS
from ninep_mcp.hub.search import index
from ninep_mcp.hub.servers.lists import Entry
from ninep_mcp.hub.view import View
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.schema.search import check_query, rank, words_of

Json = dict[str, Any]

_BEST = 10
_MAX_OF_ONE, _MAX_INSTRUCTIONS = 4000, 16000  # characters
_WISH = "What you want to do. Gives the tools with all of its words, or the best ten."
_QUERY = {"type": "string", "description": _WISH}
_SERVER = {"type": "string", "description": "Only the tools of this server."}
_LIST_TOOLS = {
    "name": "list_tools",
    "description": "List the tools of all connected MCP servers, each with its name, description and input schema. "
    "Call this first, and then call one with use_tool.",
    "inputSchema": {"type": "object", "properties": {"query": _QUERY, "server": _SERVER}},
    "annotations": {"readOnlyHint": True},
}
_TO_USE = {
    "tool_name": {"type": "string", "description": "Its full name, as SERVER__TOOL."},
    "arguments": {"type": "object", "description": "As its input schema says."},
}
_USE_TOOL = {
    "name": "use_tool",
    "description": "Call a tool that list_tools gave.",
    "inputSchema": {"type": "object", "properties": _TO_USE, "required": ["tool_name"]},
}
TWO_TOOLS = jsontext.dumps([_LIST_TOOLS, _USE_TOOL])
_HINTS = dict.fromkeys(("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"), bool)
_WORDS = {"title": str, "description": str}


class Listed(NamedTuple):
    tools: bytes  # a JSON array
    servers: list[str]  # those that they belong to
    note: str


def native(view: View, naming: Naming, kind: str, request: Request) -> bytes:
    """Return every server's tools, prompts, resources or templates, as a JSON array."""
    items = (_valid(naming, server, entry) for server, entry in _entries(view, naming, kind, request, naming.only))
    return b"[%b]" % b",".join([_encode_for(request, item) for item in paced(items)])


def list_tools(view: View, naming: Naming, query: str, server: str, request: Request) -> Listed:
    """Return the tools that have every word of the query, with those that have most in their name first.

    If there is none, return the best few by the ranking of mcpfs search.
    """

    def shown(server: str, entry: Entry) -> Json:
        tool = _valid(naming, server, entry)
        return {"name": tool["name"], "description": tool.get("description", ""), "input_schema": tool["inputSchema"]}

    words, note = words_of(check_query(query)), ""
    found = []
    for owner, entry in paced(_entries(view, naming, TOOLS, request, server)):
        if (place := rank(words, naming.name(owner, entry.name), entry.description)) is not None:
            found.append((place, owner, _encode_for(request, shown(owner, entry))))
    if words and not found:
        from ninep_mcp.hub.search.search import search  # here, as it loads SQLite

        best, note = search(view, query, _BEST, request, _server(view, naming, server) if server else None)
        found = [(0, owner, _encode_for(request, shown(owner, entry))) for owner, entry in best]
    found.sort(key=lambda each: each[0])
    return Listed(b"[%b]" % b",".join([each[2] for each in found]), [*dict.fromkeys(each[1] for each in found)], note)


def instructions(view: View, servers: Iterable[str]) -> dict[str, str]:
    """Return, for those servers that have any, their instructions under a heading. Past a limit, they are left out."""
    found, room = {}, _MAX_INSTRUCTIONS
    for server in paced(servers):
        text = view.instructions(server).strip() if server in view.backends else ""
        text = text if len(text) <= _MAX_OF_ONE else f"{text[:_MAX_OF_ONE]} (cut short)"
        if text and len(text) <= room:
            found[server], room = f"The server {names.short_name(server)} says of itself:\n{text}", room - len(text)
    return found


def _server(view: View, naming: Naming, name: str) -> str:
    if name not in naming.servers and name not in view.backends:
        raise Error(errno.ENOENT, f"there is no server {name[:MAX_ECHO]}{suggestion(name, naming.servers)}")
    return name if name in view.backends else naming.servers[name]


def _entries(view: View, naming: Naming, kind: str, request: Request, only: str) -> Iterator[tuple[str, Entry]]:
    if only:
        server = _server(view, naming, only)
        yield from ((server, entry) for entry in view.catalogue(server, kind, request).entries.values())
        return
    index.ask_unseen(view, request, kind)
    for server, catalogue, _ in index.sections(view, kind):
        yield from ((server, entry) for entry in (catalogue.entries.values() if catalogue else ()))


def _encode_for(request: Request, item: Json) -> bytes:
    """Encode an item of a reply, and count it against the view. Raises if there is no room, or nobody waits for it."""
    request.check()
    request.memory.grow(len(text := _encoded(item)))
    return text


def _valid(naming: Naming, server: str, entry: Entry) -> Json:
    fields = entry.fields()
    own: Json
    if entry.kind == TOOLS:
        # No outputSchema: clients compile each as they list, and one that does not compile fails them all.
        hints = _typed(fields.get("annotations"), {"title": str, **_HINTS})
        own = {"inputSchema": _schema(fields.get("inputSchema")), **({"annotations": hints} if hints else {})}
        own |= {"_meta": _without_app(fields["_meta"])} if isinstance(fields.get("_meta"), dict) else {}
    elif entry.kind == PROMPTS:
        given = fields["arguments"] if isinstance(fields.get("arguments"), list) else []
        arguments = [_typed(each, {"name": str, "required": bool, **_WORDS}) for each in given]
        own = {"arguments": [each for each in arguments if "name" in each]}
    else:
        label = fields["name"] if isinstance(fields.get("name"), str) else entry.name
        where = {"uri" if entry.kind == RESOURCES else "uriTemplate": naming.uri(server, entry.name)}
        return {**where, "name": label, **_typed(fields, {**_WORDS, "mimeType": str, "size": int})}
    return {"name": naming.name(server, entry.name), **_typed(fields, _WORDS), **own}


def _without_app(meta: Json) -> Json:
    """Return a tool's _meta less the URI of its app, which could neither be read nor call its tools by our names."""
    if isinstance(meta.get("ui"), dict):
        meta["ui"].pop("resourceUri", None)
    return {key: value for key, value in meta.items() if key not in ("ui/resourceUri", "openai/outputTemplate")}


def _schema(schema: object) -> Json:
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        return {"type": "object"}
    valid = {key: value for key, value in schema.items() if key not in ("properties", "required", "$schema")}
    if isinstance(schema.get("properties"), dict):
        valid["properties"] = {name: it if isinstance(it, dict) else {} for name, it in schema["properties"].items()}
    if isinstance(schema.get("required"), list):
        valid["required"] = [name for name in schema["required"] if isinstance(name, str)]
    return {**_typed(schema, {"$schema": str}), "type": "object", **valid}


def _typed(fields: object, types: Mapping[str, type]) -> Json:
    return {key: fields[key] for key in types if isinstance(fields, dict) and type(fields.get(key)) is types[key]}


def _encoded(item: Json) -> bytes:
    try:
        return jsontext.utf8(json.dumps(item, ensure_ascii=False, allow_nan=False, separators=(",", ":")))
    except (ValueError, RecursionError):  # only a schema or _meta can hold NaN or deep nesting
        if (meta := item.get("_meta")) and (plain := {k: v for k, v in meta.items() if type(v) in (bool, str)}) != meta:
            return _encoded({**item, "_meta": plain})
        return _encoded({key: {"type": "object"} if key.startswith("input") else it for key, it in item.items()})

"""The servers' lists as one. A client refuses a whole list for one bad entry, so each is rebuilt from what is sound."""

import errno
import json
from collections.abc import Iterator, Mapping
from typing import Any

from ninep_mcp.bridge.naming import Naming
from ninep_mcp.errors import Error, suggestion
from ninep_mcp.formats import jsontext
from ninep_mcp.hub import index
from ninep_mcp.hub.servers.lists import PROMPTS, RESOURCES, TOOLS, Entry
from ninep_mcp.hub.view import View
from ninep_mcp.runtime.waits import Waiter
from ninep_mcp.schema.search import search

Json = dict[str, Any]

TWO_TOOLS = jsontext.dumps(
    [
        {
            "name": "list_tools",
            "description": "List the tools of all connected MCP servers, each with its name, description and input "
            "schema. Call this first, and then call one with use_tool.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "query": {"type": "string", "description": "Only tools that have all of these words."},
                    "server": {"type": "string", "description": "Only the tools of this server."},
                },
            },
            "annotations": {"readOnlyHint": True},
        },
        {
            "name": "use_tool",
            "description": "Call a tool that list_tools gave.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "tool_name": {"type": "string", "description": "Its full name, as SERVER__TOOL."},
                    "arguments": {"type": "object", "description": "As its input schema says."},
                },
                "required": ["tool_name"],
            },
        },
    ]
)
_HINTS = dict.fromkeys(("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"), bool)
_WORDS = {"title": str, "description": str}


def native(view: View, naming: Naming, kind: str, waiter: Waiter) -> bytes:
    return _array([_sound(naming, server, entry) for server, entry in _entries(view, kind, waiter)])


def list_tools(view: View, naming: Naming, query: str, server: str, waiter: Waiter) -> bytes:
    if server:
        name = server if server in view.backends else naming.servers.get(server)
        if name is None:
            raise Error(errno.ENOENT, f"there is no server {server}{suggestion(server, list(naming.servers))}")
        entries = [(name, entry) for entry in view.catalogue(name, TOOLS, waiter).entries.values()]
    else:
        entries = list(_entries(view, TOOLS, waiter))
    tools = [
        {"name": tool["name"], "description": tool.get("description", ""), "input_schema": tool["inputSchema"]}
        for tool in (_sound(naming, *each) for each in entries)
    ]
    return _array(search(query, tools, name=lambda tool: tool["name"], text=lambda tool: tool["description"]))


def _entries(view: View, kind: str, waiter: Waiter) -> Iterator[tuple[str, Entry]]:
    index.ask_unseen(view, waiter, kind)
    for server, catalogue, _ in index.sections(view, kind):
        yield from ((server, entry) for entry in (catalogue.entries.values() if catalogue else ()))


def _sound(naming: Naming, server: str, entry: Entry) -> Json:
    fields = entry.fields()
    own: Json
    if entry.kind == TOOLS:
        # No outputSchema: clients compile each as they list, and one that does not compile fails them all.
        hints = _typed(fields.get("annotations"), {"title": str, **_HINTS})
        own = {"inputSchema": _schema(fields.get("inputSchema")), **({"annotations": hints} if hints else {})}
    elif entry.kind == PROMPTS:
        given = fields["arguments"] if isinstance(fields.get("arguments"), list) else []
        arguments = [_typed(each, {"name": str, "required": bool, **_WORDS}) for each in given]
        own = {"arguments": [each for each in arguments if "name" in each]}
    else:
        label = fields["name"] if isinstance(fields.get("name"), str) else entry.name
        where = {"uri" if entry.kind == RESOURCES else "uriTemplate": naming.uri(server, entry.name)}
        return {**where, "name": label, **_typed(fields, {**_WORDS, "mimeType": str, "size": int})}
    return {"name": naming.name(server, entry.name), **_typed(fields, _WORDS), **own}


def _schema(schema: object) -> Json:
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        return {"type": "object"}
    sound = {key: value for key, value in schema.items() if key not in ("properties", "required", "$schema")}
    if isinstance(schema.get("properties"), dict):
        sound["properties"] = {name: it if isinstance(it, dict) else {} for name, it in schema["properties"].items()}
    if isinstance(schema.get("required"), list):
        sound["required"] = [name for name in schema["required"] if isinstance(name, str)]
    return {**_typed(schema, {"$schema": str}), "type": "object", **sound}


def _typed(fields: object, types: Mapping[str, type]) -> Json:
    return {key: fields[key] for key in types if isinstance(fields, dict) and type(fields.get(key)) is types[key]}


def _array(items: list[Json]) -> bytes:
    return b"[%b]" % b",".join(map(_encoded, items))


def _encoded(item: Json) -> bytes:
    try:
        return jsontext.utf8(json.dumps(item, ensure_ascii=False, allow_nan=False, separators=(",", ":")))
    except (ValueError, RecursionError):  # only a schema can hold such a thing
        return _encoded({key: {"type": "object"} if key.startswith("input") else it for key, it in item.items()})

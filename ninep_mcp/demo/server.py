"""A small MCP server on standard input and output: three tools, a CSV resource and a prompt."""

import csv
import inspect
import json
import re
import sys
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from ninep_mcp import __version__
from ninep_mcp.formats import revisions

Json = dict[str, Any]

_ABOUT: Json = {"capabilities": {"tools": {}, "resources": {}, "prompts": {}}}
_ABOUT["serverInfo"] = {"name": "mcpfs-demo", "version": __version__}
_PLANETS_URI = "demo://data/planets.csv"
_PLANETS = """\
name,diameter_km,distance_au,year_days
Mercury,4879,0.39,88
Venus,12104,0.72,225
Earth,12756,1.00,365
Mars,6792,1.52,687
Jupiter,142984,5.20,4333
Saturn,120536,9.57,10759
Uranus,51118,19.17,30687
Neptune,49528,30.18,60190
"""


def word_count(text: str) -> str:
    """Count the words of a text."""
    words = re.findall(r"\w+(?:'\w+)?", text.lower())
    commonest = ", ".join(f"{word} ({count})" for word, count in Counter(words).most_common(3))
    return f"{len(words)} words, {len(text)} characters; commonest: {commonest or 'none'}"


def now(zone: str = "UTC") -> str:
    """Tell the time."""
    try:
        return datetime.now(UTC if zone == "UTC" else ZoneInfo(zone)).isoformat(timespec="seconds")
    except (KeyError, ValueError, OSError):
        raise ValueError(f"there is no time zone {zone}") from None


def planets(sort_by: str = "distance_au", limit: int = 8) -> str:
    """List the planets as CSV, greatest first."""
    header, *rows = csv.reader(_PLANETS.splitlines())
    rows.sort(key=lambda row: float(row[header.index(sort_by)]), reverse=True)
    return "\n".join(",".join(row) for row in [header, *rows[: max(limit, 0)]])


_TOOLS: dict[str, Callable[..., str]] = {tool.__name__: tool for tool in (word_count, now, planets)}
_ARGUMENTS: dict[str, Json] = {
    "text": {"type": "string", "description": "Any text."},
    "zone": {"type": "string", "description": "Like Asia/Tokyo.", "default": "UTC"},
    "sort_by": {"type": "string", "enum": ["diameter_km", "distance_au", "year_days"], "default": "distance_au"},
    "limit": {"type": "integer", "minimum": 0, "default": 8},
}


def _describe(name: str, tool: Callable[..., str]) -> Json:
    properties = {key: _ARGUMENTS[key] for key in inspect.signature(tool).parameters}
    required = [key for key in properties if "default" not in properties[key]]
    schema = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": tool.__doc__, "inputSchema": schema, "annotations": {"readOnlyHint": True}}


def _result(method: object, params: Json) -> Json | None:
    """Return None for an unknown method. Raises KeyError for an unknown name or URI."""
    match method:
        case "initialize":
            wanted = params.get("protocolVersion")
            return {"protocolVersion": wanted if wanted in revisions.LEGACY else revisions.LEGACY[0], **_ABOUT}
        case "tools/list":
            return {"tools": [_describe(name, tool) for name, tool in _TOOLS.items()]}
        case "tools/call":
            try:
                return {"content": [{"type": "text", "text": _TOOLS[params["name"]](**params.get("arguments", {}))}]}
            except (AttributeError, TypeError, ValueError) as error:
                return {"content": [{"type": "text", "text": str(error)}], "isError": True}
        case "resources/list":
            return {"resources": [{"uri": _PLANETS_URI, "name": "planets.csv", "mimeType": "text/csv"}]}
        case "resources/read" if params["uri"] == _PLANETS_URI:
            return {"contents": [{"uri": _PLANETS_URI, "mimeType": "text/csv", "text": _PLANETS}]}
        case "prompts/list":
            return {"prompts": [{"name": "describe_planet", "arguments": [{"name": "planet", "required": True}]}]}
        case "prompts/get" if params["name"] == "describe_planet":
            text = f"Describe {params['arguments']['planet']} for a child of ten."
            return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}
        case "resources/read" | "prompts/get":
            raise KeyError(params.get("uri") or params["name"])
    return {} if method == "ping" else None


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin.buffer):  # its client is the daemon, which sends only JSON
        try:
            result = _result(request.get("method"), request.get("params") or {})
            reply = {"error": {"code": -32601, "message": "Method not found"}} if result is None else {"result": result}
        except (KeyError, TypeError) as error:
            reply = {"error": {"code": -32602, "message": f"missing or unknown: {error}"}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)

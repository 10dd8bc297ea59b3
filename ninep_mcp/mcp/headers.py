"""Mirror parts of a request in HTTP headers, for revision 2026-07-28. Unsafe text is encoded, to prevent injection."""

import base64
import re
from collections.abc import Iterator, Mapping

from ninep_mcp.formats import jsontext
from ninep_mcp.formats.names import HTTP_TOKEN

_PLAIN = re.compile(r"(?!=\?base64\?.*\?=\Z)(?:[!-~](?:[ -~]*[!-~])?)?")
_MARK = "x-mcp-header"
_PRIMITIVE = ("string", "integer", "boolean")
_NOT_SCHEMAS = ("default", "examples", "const", "enum")

# For each header's name, the path of the argument that it mirrors.
Mirrors = Mapping[str, tuple[str, ...]]


def encode(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else f"=?base64?{base64.b64encode(jsontext.utf8(text)).decode()}?="


def decode(header: str) -> str | None:
    """Return the text that a header stands for; None if it is malformed."""
    try:
        found = re.fullmatch(r"=\?base64\?(.*)\?=", header)
        return base64.b64decode(found[1], validate=True).decode() if found else header.encode("ascii").decode()
    except ValueError:
        return None


def mirrors(schema: object) -> Mirrors:
    """Return the headers that a schema marks. Raises ValueError for invalid marks: HTTP must not offer such a tool."""
    found: dict[str, tuple[str, ...]] = {}
    for node, path in _marked(schema, ()):
        name, kind = node[_MARK], node.get("type")
        kinds = [each for each in kind if each != "null"] if isinstance(kind, list) else [kind]
        if not isinstance(name, str) or not re.fullmatch(HTTP_TOKEN, name):
            raise ValueError(f"its {_MARK} {name!r} cannot name a header")
        if name.lower() in map(str.lower, found):
            raise ValueError(f"its {_MARK} {name} is used twice")
        if not path or not kinds or any(each not in _PRIMITIVE for each in kinds):
            raise ValueError(f"its {_MARK} {name} is not on a plain string, integer or boolean property")
        found[name] = path
    return found


def mirrored(wanted: Mirrors, arguments: bytes) -> dict[str, str]:
    headers = {}
    for name, path in wanted.items():
        raw: jsontext.Text = arguments
        try:
            for key in path:
                raw = jsontext.members(raw)[key]
            value = jsontext.loads(raw)
        except (KeyError, ValueError):
            continue
        if isinstance(value, str | int | float):
            headers[f"Mcp-Param-{name}"] = encode(value) if isinstance(value, str) else bytes(raw).decode()
    return headers


def _marked(node: object, path: tuple[str, ...] | None) -> Iterator[tuple[dict[str, object], tuple[str, ...] | None]]:
    """Yield every marked schema, with its path if nothing but "properties" leads to it."""
    if isinstance(node, list):
        for item in node:
            yield from _marked(item, None)
    elif isinstance(node, dict):
        if _MARK in node:
            yield node, path
        for keyword, value in node.items():
            if keyword == "properties" and isinstance(value, dict):
                for name, child in value.items():
                    yield from _marked(child, None if path is None else (*path, name))
            elif keyword not in _NOT_SCHEMAS:
                yield from _marked(value, None)

"""Show JSON to a person: each number as it was written, and each character that cannot be seen as an escape."""

import json
from typing import Any

from ninep_mcp.formats.terminal import escape_invisible


class _Number(str):
    __slots__ = ()


def loads(text: bytes) -> Any:
    return json.loads(text.decode(errors="replace"), parse_int=_Number, parse_float=_Number, strict=False)


def dumps(value: Any, indent: str = "") -> str:
    """Return JSON for what loads gave. With no indent, it is on one line."""
    if isinstance(value, _Number):
        return value
    if not isinstance(value, dict | list) or not value:
        return escape_invisible(json.dumps(value, ensure_ascii=False))
    is_object = isinstance(value, dict)
    items = [f"{dumps(it)}: {dumps(value[it], indent)}" if is_object else dumps(it, indent) for it in value]
    inside = ("\n" + ",\n".join(items)).replace("\n", f"\n{indent}") + "\n" if indent else ", ".join(items)
    return f"{{{inside}}}" if is_object else f"[{inside}]"

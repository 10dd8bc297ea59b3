"""Lay out a request for a person. Each row of an argument is indented or marked, so that none can pose as another."""

from collections.abc import Iterator
from typing import Any

from ninep_mcp.clientlib.approvals import Request
from ninep_mcp.formats import exact_json
from ninep_mcp.formats.terminal import escape_invisible


def rows(request: Request, covers: str, columns: int) -> list[str]:
    """Return the whole question, in rows that fit. covers says what the answer a would allow."""
    about, client = f"{request['path']} in the view {request['view']}", request["client"]
    token = f", with the token {client['token']}" if client.get("token") else ""
    lines = [f"{request['id']}: {about}, from {client['peer']}{token}", *_members(request["arguments"], "  ")]
    lines += ["", f"Always (a): {covers}", f"Run {about}?"]
    return [row for line in lines for row in _wrapped(escape_invisible(line), columns)]


def _members(whole: dict[str, Any] | list[Any], indent: str) -> Iterator[str]:
    for key, value in whole.items() if isinstance(whole, dict) else enumerate(whole):
        name = f"{indent}{key if isinstance(key, int) or key.isidentifier() else exact_json.dumps(key)}:"
        if isinstance(value, str) and "\n" in value:
            yield name
            yield from (f"{indent}  | {line}" for line in value.replace("\\", "\\\\").split("\n"))
        elif isinstance(value, dict | list) and value:
            yield name
            yield from _members(value, f"{indent}  ")
        else:
            yield f"{name} {exact_json.dumps(value)}"


def _wrapped(line: str, columns: int) -> Iterator[str]:
    """Any character that may be wide counts as two, as a row that the terminal wrapped would have no mark."""
    row, used = "", 0
    for character in line:
        width = 1 if character < "\u1100" else 2
        if used + width > columns:
            yield row
            row, used = "    + ", 6
        row, used = row + character, used + width
    yield row

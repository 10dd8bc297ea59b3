"""Follow a call at a terminal: show its progress on standard error, and ask the user the server's questions."""

import json
import os
import sys
import time
from typing import Any
from urllib.parse import urlsplit

from ninep_mcp.cli import output
from ninep_mcp.clientlib.call import Call
from ninep_mcp.errors import Error
from ninep_mcp.formats import plain_json
from ninep_mcp.formats.terminal import escape_controls, escape_invisible
from ninep_mcp.ninep.client import Lost
from ninep_mcp.ninep.codec import ORDWR
from ninep_mcp.schema import words
from ninep_mcp.schema.shape import Shape

_SLOWEST_POLL = 0.1


def follow(call: Call) -> None:
    """Show progress and ask questions until the call ends."""
    shown, pause = "", 0.002
    try:
        while (status := call.status())["status"] in ("running", "waiting", "queued", "asking"):
            if status["status"] == "asking":
                shown = _show("", shown)
                _ask(call)
            else:
                amount = "/".join(status[key].removesuffix(".0") for key in ("progress", "total") if key in status)
                shown = _show(escape_controls(f"{amount} {status.get('message', '')}".strip()), shown)
                time.sleep(pause := min(2 * pause, _SLOWEST_POLL))
    finally:
        _show("", shown)


def _show(line: str, shown: str) -> str:
    if line != shown:
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        print(f"\r\x1b[K{line[: width - 1]}", end="", file=sys.stderr, flush=True)
    return line


def _ask(call: Call) -> None:
    # One open for both, so that the answer goes to the question that was shown.
    with call.client.open([*call.path, "ask"], ORDWR) as file:
        question = plain_json.loads(b"".join(file.chunks()) or b"null")
        if question is None:
            return
        try:
            answer = _interview(question if isinstance(question, dict) else {})
        except EOFError:
            answer = '{"action": "cancel"}'
        try:
            file.write(answer.encode(errors="backslashreplace"))
        except Lost:
            raise
        except Error as error:
            output.complain(error.message)


def _interview(question: dict[str, Any]) -> str:
    shape = Shape(question.get("requestedSchema"))
    print(escape_controls(f"The server asks: {question.get('message', '')}"), file=sys.stderr)
    verb = "Answer it" if shape.properties else "Accept"
    if question.get("mode") == "url":
        shape, verb = Shape(None), "Open it yourself if you trust it, and then answer. Go on"
        print(_about_url(str(question.get("url"))), file=sys.stderr)
    while (choice := _input(f"{verb}? [y/n] ").lower()) not in ("y", "yes", "n", "no"):
        pass
    if choice.startswith("n"):
        return '{"action": "decline"}'
    given = {name: _field(name, field, name in shape.required) for name, field in shape.properties.items()}
    content = ",".join(f"{json.dumps(name)}:{value}" for name, value in given.items() if value is not None)
    return f'{{"action": "accept", "content": {{{content}}}}}'


def _about_url(url: str) -> str:
    """Return the whole URL, and the host that it really leads to."""
    try:
        parts = urlsplit(url.replace("\\", "/"))  # as a browser reads it
        host = parts.hostname if parts.scheme in ("http", "https") else None
    except ValueError:
        host = None
    warning = "; its letters may only look like another's" if host and ("xn--" in host or not host.isascii()) else ""
    where = f"Its host is {escape_invisible(host)}{warning}." if host else "That is not the address of a web page."
    return f"It wants you to open:\n  {escape_invisible(url)}\n{where}"


def _field(name: str, field: Shape, required: bool) -> str | None:
    """Ask for one field, and return its value as JSON. None leaves it to its default."""
    is_list = "array" in field.types
    choices = [str(each) for each in (field.child("items") if is_list else field).choices]
    hints = [field.description, "/".join(choices) or "|".join(field.types), "separated by commas" if is_list else ""]
    default = "" if field.get("default") is None else f" [{field.get('default')}]"
    while True:
        text = _input(f"  {name} ({'; '.join(filter(None, hints))}){default}: ")
        if not text and (default or not required):
            return None
        values = [each.strip() for each in text.split(",")] if is_list else [text]
        try:
            if text and not (choices and set(values) - set(choices)):
                return words.typed(name, values, field)
            output.complain(f"{name} must be one of {', '.join(choices)}" if text else f"{name} is required")
        except Error as error:
            output.complain(error.message)


def _input(prompt: str) -> str:
    print(escape_controls(prompt), end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line.strip()

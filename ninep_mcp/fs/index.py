"""The files that tell of tools: help, INDEX, .index.json, and .search with the unlisted .query that it uses."""

import errno
import re
from typing import Any

from ninep_mcp.errors import BAD_ARGUMENTS, Error, rewording
from ninep_mcp.formats import jsontext, names
from ninep_mcp.formats.terminal import escape_controls
from ninep_mcp.fs.files import Content, one_line
from ninep_mcp.hub.keys import Key
from ninep_mcp.hub.search import index
from ninep_mcp.hub.servers.lists import Catalogue, Entry
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.node import Handle
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.waits import Waiter
from ninep_mcp.schema import argv
from ninep_mcp.schema.help import help_text, signature
from ninep_mcp.schema.search import MAX_COUNT, check_query
from ninep_mcp.schema.shape import Shape

SEARCH_SCRIPT = rb"""#!/bin/sh
# Find the best tools for a request in plain words: .search [-n N] [--json] WORD...
case $0 in */*) root=${0%/*} ;; *) root=. ;; esac
{
	printf '%s\0' "--frame=$#,0" "$@" >&3 && read -r status note <&3 || exit 3
	[ -z "$note" ] || printf '%s\n' "$note" >&2
	cat <&3 && exit "$status"
} 3<>"$root/.query"
exit 3
"""
_MAX_SUMMARY = 160
_USAGE = f"usage: search [-n N] [--json] WORD..., with N from 1 to {MAX_COUNT}"


def help_in_tree(view: View, key: Key, entry: Entry) -> bytes:
    refusal = entry.bare_refusal(view.backend(key.server).config.settings.bare_read)
    return describe(key, entry, bool(view.instructions(key.server)), runs_when_read=refusal is None).encode()


def describe(key: Key, entry: Entry, has_instructions: bool, *, runs_when_read: bool, exported: bool = False) -> str:
    with rewording(RecursionError, errno.EIO, "the schema is nested too deeply to describe"):
        text = help_text(key.path, entry.fields(), runs_when_read=runs_when_read, exported=exported)
    if has_instructions:
        text += f"\nThe server says how to use its tools in {'/'.join(names.server_path(key.server))}/.instructions.\n"
    return escape_controls(text)


class Index(Content):
    """Only an open asks servers; a stat does not, so that ls -l of the root starts nothing."""

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        index.ask_unseen(self._view, waiter)
        return super().open(reading, writing, waiter)


def as_lines(view: View) -> bytes:
    parts = []
    for server, tools, problem in index.sections(view):
        folder = "/".join(names.server_path(server))
        parts.append(tools.derive(_lines, server) if tools else f"# {folder}: {one_line(problem)}\n".encode())
    return b"".join(parts)


def as_json(view: View) -> bytes:
    sections = list(index.sections(view))
    failures = {server: problem for server, tools, problem in sections if tools is None}
    parts = [tools.derive(_objects, server) for server, tools, _ in paced(sections) if tools and tools.entries]
    return b'{"failures":%b,"tools":[\n%b\n]}\n' % (jsontext.dumps(failures), b",\n".join(parts))


def _row(server: str, entry: Entry) -> dict[str, Any]:
    name, fields = entry.name, entry.fields()
    description, shape = Shape(fields).description, Shape(fields.get("inputSchema"))
    first = " ".join(description.partition("\n\n")[0].split())
    sentence = first.partition(". ")[0]
    summary = first if len(first) <= _MAX_SUMMARY else f"{sentence}." if len(sentence) < _MAX_SUMMARY else ""
    return {
        "path": "/".join(names.callable_path(server, name)),
        "server": server,
        "name": name,
        "signature": f"({signature(shape)})",
        "summary": summary or (first and first[: _MAX_SUMMARY - 3] + "..."),
        "description": description,
        "arguments": list(shape.properties),
    }


def _line(row: dict[str, Any]) -> bytes:
    return "\t".join(one_line(row[key]) for key in ("path", "signature", "summary")).encode() + b"\n"


def _lines(server: str, tools: Catalogue) -> bytes:
    return b"".join(_line(_row(server, each)) for each in paced(tools.entries.values()))


def _objects(server: str, tools: Catalogue) -> bytes:
    return b",\n".join(jsontext.dumps(_row(server, each)) for each in paced(tools.entries.values()))


def answer(view: View, written: bytes, waiter: Waiter) -> bytes:
    """Answer .query, for mcpfs search and exported folders too: a line with the status and a note, then the output."""
    from ninep_mcp.hub.search.search import search  # here, as it loads SQLite

    try:
        query, count, as_json = _parse(argv.unpack(written)[0])
        index.ask_unseen(view, waiter)
        found = search(view, query, count, waiter)
    except Error as error:
        return f"{BAD_ARGUMENTS if error.errno == errno.EINVAL else 3} {one_line(error)}\n".encode()
    notes = [found.note, *(f"{server}: {problem}" for server, _, problem in index.sections(view) if problem)]
    rows = [_row(server, entry) for server, entry in paced(found.tools)]
    output = jsontext.pretty(jsontext.dumps(rows)) if as_json else b"".join(map(_line, rows))
    return f"{int(not rows)} {one_line('; '.join(filter(None, notes)))[:2000]}\n".encode() + output


def _parse(words: list[str]) -> tuple[str, int, bool]:
    query: list[str] = []
    count, as_json, rest = "10", False, words[::-1]
    while rest and (word := rest.pop()) != "--":
        if word == "--json":
            as_json = True
        elif word.startswith("-n"):
            count = word[2:] or (rest.pop() if rest else "")
        elif re.fullmatch(r"--?[a-z]+", word):
            raise Error(errno.EINVAL, _USAGE)
        else:
            query.append(word)
    text = " ".join(query + rest[::-1]).strip()
    if not text or not re.fullmatch(r"[0-9]{1,9}", count) or not 0 < int(count) <= MAX_COUNT:
        raise Error(errno.EINVAL, _USAGE)
    return check_query(text), int(count), as_json

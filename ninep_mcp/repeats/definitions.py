"""The text behind a name: of a view, a macro or a prepared statement."""

import threading
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from ninep_mcp.repeats.cursors import Cursors
from ninep_mcp.repeats.words import outermost, words_of

MAX_REMEMBERED = 4096

_KINDS = {"view": "view", "macro": "function", "function": "function"}
_MODIFIERS = ("or", "replace", "temp", "temporary", "recursive", "secure")


class Definition(NamedTuple):
    kind: str  # view, function or prepared
    name: str
    parameters: list[str]
    text: str  # with or without its head; a function that is no macro has none

    @property
    def body(self) -> list[str]:
        words = words_of(self.text)
        return words[_head_end(words) + 1 :] if words[:1] in (["create"], ["prepare"]) else words


def defined_by(statement: str) -> Definition | None:
    words = words_of(statement)
    if words[:1] == ["prepare"]:
        return Definition("prepared", words[1], [], statement)
    if words[:1] != ["create"] or not (kind := _KINDS.get(next(it for it in words[1:] if it not in _MODIFIERS))):
        return None
    head = words[: _head_end(words)]
    opener = [*head, "("].index("(")
    inside = ["(", *(head[at] for at in outermost(head, opener))]
    parameters = [word for before, word in pairwise(inside) if before in ("(", ",") and word != ")"]
    return Definition(kind, head[opener - 1], parameters, statement)


def _head_end(words: list[str]) -> int:
    return next((at - 1 for at in outermost(["(", *words], 0) if words[at - 1] == "as"), len(words))


class Remembered:
    """Definitions with a call, as each connection made them. A cursor sees none that is TEMP or uncommitted."""

    def __init__(self) -> None:
        self._definitions: dict[tuple[str, str, str], Definition] = {}
        self._lock = threading.Lock()

    def add(self, connection: str, definition: Definition) -> None:
        key = (connection, definition.kind, definition.name)
        with self._lock:
            self._definitions.pop(key, None)
            self._definitions[key] = definition
            if len(self._definitions) > MAX_REMEMBERED:
                del self._definitions[next(iter(self._definitions))]

    def find(self, connection: str, kind: str, name: str) -> Definition | None:
        return self._definitions.get((connection, kind, name))


class Catalog:
    """What the names of one query may mean. The database is asked only if need be, as that takes longer than a call."""

    def __init__(self, cursors: Cursors, remembered: Remembered, connection: str) -> None:
        self._cursors, self._remembered, self._connection = cursors, remembered, connection

    def meanings(self, kind: str, name: str) -> list[Definition]:
        own = self._remembered.find(self._connection, kind, name)
        stored = [] if kind == "prepared" else self._stored.get((kind, name), [])
        return [own, *stored] if own else stored

    @cached_property
    def _stored(self) -> dict[tuple[str, str], list[Definition]]:
        found: dict[tuple[str, str], list[Definition]] = {}
        for kind, name, parameters, text in self._cursors.rows(
            "SELECT 'view', lower(view_name), [], sql FROM duckdb_views() WHERE NOT internal"
            " UNION SELECT 'function', lower(function_name), if(macro_definition IS NULL, [], parameters),"
            " coalesce(macro_definition, '') FROM duckdb_functions()"
        ):
            found.setdefault((kind, name), []).append(Definition(kind, name, [it.lower() for it in parameters], text))
        return found

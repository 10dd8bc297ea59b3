"""The text behind a name: of a view, a macro or a prepared statement."""

import threading
from functools import cached_property, lru_cache
from typing import NamedTuple

from ninep_mcp.duckdb.guard.cursors import Cursors
from ninep_mcp.duckdb.guard.words import end_of, parts, top_level, words_of

MAX_REMEMBERED = 4096

_KINDS = {"view": "view", "macro": "function", "function": "function"}
_MODIFIERS = ("or", "replace", "temp", "temporary", "recursive", "secure")


class Definition(NamedTuple):
    kind: str  # view, function or prepared
    name: str
    parameters: list[str]
    text: str  # with or without its head; a function that is no macro has none
    is_stored: bool = False  # DuckDB has rewritten the text
    is_temporary: bool = False
    is_scalar: bool = False

    @property
    def body(self) -> list[str]:
        words = words_of(self.text)
        body = words[_head_end(words) + 1 :] if words[:1] in (["create"], ["prepare"]) else words
        return ["+", *body] if self.is_scalar else body  # or a subquery would look like a whole statement


@lru_cache(maxsize=16)
def defined_by(statement: str) -> Definition | None:
    words = words_of(statement)
    if words[:1] == ["prepare"]:
        return Definition("prepared", words[1], [], statement, is_temporary=True)
    if words[:1] != ["create"] or not (kind := _KINDS.get(next(it for it in words[1:] if it not in _MODIFIERS))):
        return None
    head = words[: _head_end(words)]
    opener = [*head, "("].index("(")
    parameters = [each[0] for each in parts(head[opener + 1 : end_of(head, opener)]) if each]
    is_temporary = "temp" in head[: opener - 1] or "temporary" in head[: opener - 1]
    is_scalar = kind == "function" and words[len(head) + 1] != "table"
    return Definition(kind, head[opener - 1], parameters, statement, is_temporary=is_temporary, is_scalar=is_scalar)


def _head_end(words: list[str]) -> int:
    return next((at for at in top_level(words) if words[at] == "as"), len(words))


class Remembered:
    """Definitions with a call, as they were made: a cursor sees none that is TEMP or uncommitted.

    A transaction is named CONNECTION:NUMBER. What is TEMP belongs to the connection, and the rest to the transaction.
    """

    def __init__(self) -> None:
        self._definitions: dict[tuple[str, str, str], Definition] = {}
        self._lock = threading.Lock()

    def add(self, transaction: str, definition: Definition) -> None:
        owner = transaction.partition(":")[0] if definition.is_temporary else transaction
        key = (owner, definition.kind, definition.name)
        with self._lock:
            self._definitions.pop(key, None)
            self._definitions[key] = definition
            if len(self._definitions) > MAX_REMEMBERED:
                del self._definitions[next(iter(self._definitions))]

    def find(self, transaction: str, kind: str, name: str) -> list[Definition]:
        owners = (transaction.partition(":")[0], transaction)
        return [found for owner in owners if (found := self._definitions.get((owner, kind, name)))]


class Catalog:
    """What the names of one query may mean. The database is asked only if need be, as that takes longer than a call."""

    def __init__(self, cursors: Cursors, remembered: Remembered, transaction: str) -> None:
        self._cursors, self._remembered, self._transaction = cursors, remembered, transaction

    def meanings(self, kind: str, name: str) -> list[Definition]:
        stored = [] if kind == "prepared" else self._stored.get((kind, name), [])
        return self._remembered.find(self._transaction, kind, name) + stored

    @cached_property
    def _stored(self) -> dict[tuple[str, str], list[Definition]]:
        found: dict[tuple[str, str], list[Definition]] = {}
        for kind, name, parameters, text, is_scalar in self._cursors.rows(
            "SELECT 'view', lower(view_name), [], sql, false FROM duckdb_views() WHERE NOT internal"
            " UNION SELECT 'function', lower(function_name), if(macro_definition IS NULL, [], parameters),"
            " coalesce(macro_definition, ''), function_type = 'macro' FROM duckdb_functions()"
        ):
            names = [each.lower() for each in parameters]
            definition = Definition(kind, name, names, text, is_stored=True, is_scalar=is_scalar)
            found.setdefault((kind, name), []).append(definition)
        return found

"""Counting the calls that were written: in a query, and in the views and macros that it uses."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import duckdb

from ninep_mcp.repeats.forms import repeating_form
from ninep_mcp.repeats.words import CALLS, is_table, triples, words_of


class _Definition(NamedTuple):
    name: str
    is_view: bool
    text: str


def _definitions(cursors: Iterable[duckdb.DuckDBPyConnection]) -> list[_Definition]:
    """The user's views and macros. The query's own connection is busy, and a cursor sees none that is TEMP."""
    for cursor in cursors:
        with suppress(duckdb.ConnectionException):  # it was closed with its connection
            rows = cursor.execute(
                "SELECT lower(view_name), true, sql FROM duckdb_views() WHERE NOT internal UNION ALL"
                " SELECT lower(function_name), false, macro_definition FROM duckdb_functions()"
                " WHERE NOT internal AND macro_definition IS NOT NULL"
            ).fetchall()
            return [_Definition(*row) for row in rows]
    return []


def surplus(
    planned: int, query: str, cursors: Iterable[duckdb.DuckDBPyConnection], copying: frozenset[str]
) -> str | None:
    """The objection to a plan that holds so many calls. What cannot be read counts for none, and a view only once."""
    if planned <= sum(word in CALLS for word in words_of(query)):
        return None
    definitions = _definitions(cursors)
    unused_views = {each for each in definitions if each.is_view}
    macros = [each for each in definitions if not each.is_view]
    objections = []

    def written(text: str, within: tuple[str, ...]) -> int:
        words, total = words_of(text), 0
        for at, (before, word, after) in enumerate(triples(words.copy())):
            meant = [each for each in macros if each.name == word and after == "(" and word not in within]
            if not meant and is_table(before, after):
                meant = [each for each in unused_views if each.name == word]
                unused_views.difference_update(meant)
            count = max((written(each.text, (*within, word)) for each in meant), default=word in CALLS)
            if count and after == "(":
                words[at] = CALLS[0]
            total += count
        if total and (why := repeating_form(words, copying, is_stored=bool(within))):
            objections.append(f"in {within[-1]}, {why}" if within else why)
        return total

    if planned > max(total := written(query, ()), 1):
        objections.append(
            f"DuckDB planned {planned} calls, and may have copied one: the query shows {total},"
            " with its views and macros that are not TEMP"
        )
    return objections[0] if objections else None

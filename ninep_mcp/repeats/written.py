"""Counting the calls that were written: in a query, and in the views and macros that it uses."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import duckdb

from ninep_mcp.repeats.forms import repeating_form
from ninep_mcp.repeats.tables import recomputed, without_unused
from ninep_mcp.repeats.words import CALLING_TABLE, CALLS, table_places, words_of


class _Definition(NamedTuple):
    name: str
    is_view: bool
    text: str


def _definitions(cursors: Iterable[duckdb.DuckDBPyConnection]) -> list[_Definition]:
    """Views and macros, and tables as views with no text. A cursor sees none that is TEMP."""
    for cursor in cursors:
        with suppress(duckdb.ConnectionException):  # it was closed with its connection
            rows = cursor.execute(
                "SELECT lower(view_name), true, sql FROM duckdb_views() WHERE NOT internal"
                " UNION SELECT lower(table_name), true, '' FROM duckdb_tables()"
                " UNION SELECT lower(function_name), false, coalesce(macro_definition, '') FROM duckdb_functions()"
                " WHERE function_type = 'table' OR NOT internal"
            ).fetchall()
            return [_Definition(*row) for row in rows]
    return []


def surplus(
    planned: int, query: str, cursors: Iterable[duckdb.DuckDBPyConnection], copying: frozenset[str]
) -> str | None:
    """The objection to a plan that holds so many calls. What cannot be read counts for none, and a view only once."""
    all_words = words_of(query)
    live_words = without_unused(all_words)
    if planned <= sum(word in CALLS and after == "(" for word, after in pairwise(live_words)):
        return None
    definitions = _definitions(cursors)
    unused_views = {each for each in definitions if each.is_view}
    macros = [each for each in definitions if not each.is_view]
    objections = []

    def written(words: list[str], within: tuple[str, ...]) -> int:
        places, total = table_places(words), 0
        for at, (word, after) in enumerate(pairwise([*words, ""])):
            is_call = word in CALLS and after == "("
            if after == "(":
                meant = [each for each in macros if each.name == word and word not in within]
            else:
                meant = [each for each in unused_views if each.name == word and at in places]
                unused_views.difference_update(meant)
            bodies = (without_unused(words_of(each.text)) for each in meant)
            count = max((written(body, (*within, word)) for body in bodies), default=is_call)
            if count:
                words[at] = CALLING_TABLE if at in places else CALLS[0]
            total += count
        if total and (why := repeating_form(words, copying, is_stored=bool(within))):
            objections.append(f"in {within[-1]}, {why}" if within else why)
        return total

    if planned > max(total := written(live_words.copy(), ()), 1):
        objections.append(
            f"DuckDB planned {planned} calls, and may have copied one: the query shows {total},"
            " with its views and macros that are not TEMP"
        )
    elif not total and (why := recomputed(all_words, {each.name for each in definitions})):
        objections.append(f"the call may be in any table, and {why}")
    return objections[0] if objections else None

"""The clauses of a statement that throw rows away, or merge them, only after DuckDB has made their calls."""

from collections.abc import Container
from itertools import pairwise

from ninep_mcp.duckdb.guard.words import (
    CALLING_TABLE,
    end_of,
    has_call,
    has_call_inside,
    is_function,
    opens_query,
    outermost,
    parts,
    table_places,
)

_AFTER_FROM = ("where", "group", "having", "window", "qualify", "order", "limit", "offset", "fetch", "returning")
_CLAUSES = ("select", "set", "from", *_AFTER_FROM, "union")
_BEFORE_COMPARED = (["is", "distinct"], ["not", "distinct"])
_ADVICE = "choose the rows first, as in SELECT mcp_call_tool(...) FROM (SELECT ...)"

_Clauses = dict[str, list[str]]


def discarded(words: list[str], aggregates: Container[str]) -> str | None:
    for at, word in enumerate(words):
        clause = None
        if word == "select":
            clauses = _clauses(words, at)
            clause = _after_list(clauses, aggregates)
        elif word == "from" and words[at - 1] != "distinct":
            clause = _after_from(_clauses(words, at))
        elif word == "set" and "from" in (clauses := _clauses(words, at)) and has_call(clauses["set"]):
            return "UPDATE with FROM would call for each match of a row; choose the rows with WHERE ... IN or EXISTS"
        if clause:
            return f"{clause} would discard rows after calling for them; {_ADVICE}"
    return None


def _clauses(words: list[str], first: int) -> _Clauses:
    """From this one to the end of its query: the first of each kind, less its first word."""
    words = ["(", *words[first:], ")"]
    level = outermost(words, 0)
    starts = [at for at in level if words[at] in _CLAUSES and words[at - 2 : at] not in _BEFORE_COMPARED]
    return {words[start]: words[start + 1 : end] for start, end in reversed([*pairwise([*starts, level[-1]])])}


def _after_from(clauses: _Clauses) -> str | None:
    """A plain condition is tested before the calls of a lateral join, but one with a subquery is not."""
    condition, tables = clauses.get("where", []), ["from", *clauses["from"]]
    if any(opens_query(condition, at) for at in range(len(condition))):
        for at in table_places(tables) - {1}:
            is_lateral = is_function(tables, at) or tables[at - 1] == "lateral"
            if is_lateral and has_call(tables[at : end_of(tables, at + (tables[at] != "("))]):
                return "a subquery in WHERE"
    return None


def _after_list(clauses: _Clauses, aggregates: Container[str]) -> str | None:
    listed, distinct_on = clauses["select"], None
    if listed[:2] == ["distinct", "on"]:
        distinct_on, listed = listed[3 : end_of(listed, 2)], listed[end_of(listed, 2) + 1 :]
    items = parts(listed)
    calling = {str(at): item for at, item in enumerate(items, 1) if has_call(item) and CALLING_TABLE not in item}
    if not calling:
        return None
    results = {*map(_alias, calling.values())} | ({"all", "columns"} if "1" in calling else set())
    if not any(item[-1:] == ["*"] or item[:1] == ["*"] for item in items):  # or the positions cannot be told
        results.update(calling)

    def is_result(key: list[str]) -> bool:
        return has_call(key) or ("." not in key and bool(results.intersection(key[key[:1] == ["#"] :][:1])))

    if not all(has_call_inside(item, aggregates) for item in calling.values()):
        keys = parts(clauses.get("group", [])[1:])
        if listed[0] == "distinct":
            return "DISTINCT"
        if keys == [["all"]] or (keys[1:] and any(map(is_result, keys))):
            return "GROUP BY, with the call among its keys,"
    if distinct_on is not None and not is_result(parts(distinct_on)[0]):
        return "DISTINCT ON"
    return None if is_result(parts(clauses.get("order", [])[1:])[0]) else _late_limit(clauses)


def _late_limit(clauses: _Clauses) -> str | None:
    limit = clauses.get("limit", clauses.get("fetch", ["all"]))
    if clauses.get("offset", ["0"])[:1] != ["0"]:
        return "OFFSET"
    if {"%", "percent", "select", "from"}.intersection(limit):
        return "a LIMIT that is not a constant number"
    return "ORDER BY with LIMIT" if "order" in clauses and limit != ["all"] else None


def _alias(item: list[str]) -> str:
    if item[1:2] == [":"]:
        return item[0]
    return item[-1] if item[1:] and (item[-2][0].isalnum() or item[-2][0] in "')]") else ""

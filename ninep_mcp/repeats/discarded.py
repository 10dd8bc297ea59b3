"""The clauses of a SELECT that throw rows away, or merge them, only after DuckDB has made the calls in its list."""

from collections.abc import Container
from itertools import pairwise

from ninep_mcp.repeats.branches import is_eager
from ninep_mcp.repeats.words import end_of, has_call, outermost, parts

_END_LIST = ("from", "where", "group", "having", "window", "qualify", "order", "limit", "offset", "fetch", "union")
_BEFORE_COMPARED = (["is", "distinct"], ["not", "distinct"])
_ADVICE = "choose the rows first, as in SELECT mcp_call_tool(...) FROM (FROM t ORDER BY n LIMIT 5)"


def discarded(words: list[str], aggregates: Container[str]) -> str | None:
    for at, word in enumerate(words):
        if word == "select" and (clause := _discarding_clause(_clauses(["(", *words[at:], ")"]), aggregates)):
            return f"{clause} would discard rows after calling for them; {_ADVICE}"
    return None


def _clauses(words: list[str]) -> dict[str, list[str]]:
    """The first of each kind, less its first word."""
    level = outermost(words, 0)
    starts = [at for at in level if words[at] in _END_LIST and words[at - 2 : at] not in _BEFORE_COMPARED]
    return {words[start]: words[start + 1 : end] for start, end in reversed([*pairwise([1, *starts, level[-1]])])}


def _discarding_clause(clauses: dict[str, list[str]], aggregates: Container[str]) -> str | None:
    listed, distinct_on = clauses["select"], None
    if listed[:2] == ["distinct", "on"]:
        distinct_on, listed = listed[3 : end_of(listed, 2)], listed[end_of(listed, 2) + 1 :]
    calling = {str(at): item for at, item in enumerate(parts(listed), 1) if has_call(item)}
    if not calling:
        return None
    results = {*calling, *map(_alias, calling.values()), "all", "columns"}

    def needs_results(keys: list[str]) -> bool:
        return has_call(keys) or any(results.intersection(key[key[:1] == ["#"] :][:1]) for key in parts(keys))

    if not all(is_eager(item, aggregates) for item in calling.values()):
        if listed[0] == "distinct":
            return "DISTINCT"
        if clauses.get("group") == ["by", "all"]:
            return "GROUP BY ALL"
    if distinct_on is not None and not needs_results(distinct_on):
        return "DISTINCT ON"
    if needs_results(clauses.get("order", [])[1:]):
        return None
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

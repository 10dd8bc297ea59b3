"""Tables that hold a call, in the places where DuckDB computes a table more than once."""

from collections.abc import Callable
from typing import NamedTuple

from ninep_mcp.duckdb.guard.words import (
    CALLING_TABLE,
    SET_OPERATORS,
    end_of,
    has_call,
    is_function,
    opens_query,
    outermost,
    table_places,
)

# A subquery after one of these cannot refer to the rows beside it.
_BEFORE_FREE_QUERY = (
    "",
    "table",
    "from",
    "using",
    "as",
    "materialized",
    "copy",
    "pivot",
    "unpivot",
    "summarize",
    "all",
    "name",
)
_HAVE_ROWS = frozenset({"select", "from", "values", "using"})
_COMPARISONS = ("<", ">", "=", "!")


class _Cte(NamedTuple):
    name: str
    start: int
    end: int
    is_kept: bool | None  # MATERIALIZED, NOT MATERIALIZED, or neither


def recomputed(words: list[str], holds_query: Callable[[str], bool]) -> str | None:
    places, ctes = table_places(words), _ctes(words)
    tables = _tables_of_calls(words, places)
    calling: set[str] = set()
    pasted: _Cte | None = None
    for cte in ctes:
        inside = words[cte.start : cte.end]
        if not cte.is_kept and (has_call(inside) or calling.intersection(inside)):
            calling.add(cte.name)
            pasted = pasted or (cte if cte.is_kept is False else None)
            # A table that only reads the calls of another looks cheap to DuckDB, which then pastes it for each use too.
            uses = sum(words[at] == cte.name for at in places if at > cte.end)
            if pasted and (uses > 1 or _may_correlate(words, places, cte.end, holds_query)):
                name = "a relation" if pasted.name.startswith("__duckdb") else pasted.name
                return (
                    f"{name} is NOT MATERIALIZED, and a second use, a subquery or a lateral join may repeat its calls"
                )
    for cte in ctes:
        if _step_reads(words, places, cte, tables, calling - {cte.name}):
            return f"each step of {cte.name} would repeat the calls of a table that it reads"
    for outer in range(len(words)):
        if _is_dependent(words, outer, places) and any(outer < at < end_of(words, outer) for at in tables):
            return "a subquery that may depend on the rows outside it would repeat the calls of a table that it reads"
        if tables and _is_nearest(words, outer):
            return "a NEAREST join would repeat the calls of a table that it reads"
    return None


def reads_calls(words: list[str]) -> bool:
    return bool(_tables_of_calls(words, table_places(words)))


def without_unused(words: list[str]) -> list[str]:
    """Less what is in the WITH tables that nothing reads, as DuckDB does not plan those."""
    places = table_places(words)
    for cte in reversed(_ctes(words)):
        is_read = any(words[at] == cte.name for at in places if at > cte.end)
        if not is_read and opens_query(words, cte.start):
            words = [*words[: cte.start + 1], *["-"] * (cte.end - cte.start - 1), *words[cte.end :]]
    return words


def _tables_of_calls(words: list[str], places: set[int]) -> set[int]:
    """Where a view or a macro with a call is read, and where a subquery with one opens as a table."""
    subqueries = [at for at in range(len(words)) if opens_query(words, at) and _is_table(words, at, places)]
    named = {at for at in places if words[at] == CALLING_TABLE}
    return named | {at for at in subqueries if has_call(words[at : end_of(words, at)])}


def _may_correlate(words: list[str], places: set[int], start: int, holds_query: Callable[[str], bool]) -> bool:
    """DuckDB reads twice the table that a subquery or a table function depends on. A table macro may read any."""
    for at in range(start, end_of(["(", *words[start + 1 :], ")"], 0) + start):
        if _is_dependent(words, at, places) or _is_nearest(words, at):
            return True
        if is_function(words, at) and (holds_query(words[at]) or (at in places and words[at - 1] != "from")):
            return True
    return False


def _step_reads(words: list[str], places: set[int], cte: _Cte, tables: set[int], names: set[str]) -> bool:
    """Whether a table is recursive, and its step reads one of these or a subquery with a call, of rows not its own."""
    unions = [at for at in outermost(words, cte.start) if words[at] == "union"]
    step = range(min(unions, default=cte.end), cte.end)
    own = [at for at in step if at in places and words[at] == cte.name]
    return bool(own) and any(
        at in tables
        or (at in places and words[at] in names)
        or (opens_query(words, at) and has_call(words[at : end_of(words, at)]))
        for at in step
        if not any(at < each < end_of(words, at) for each in own)
    )


def _is_table(words: list[str], opener: int, places: set[int]) -> bool:
    return opener in places or words[opener - 1] in ("as", "materialized")


def _is_nearest(words: list[str], at: int) -> bool:
    return words[at] == "nearest" and "by" in words[at + 1 : at + 3]


def _is_dependent(words: list[str], at: int, places: set[int]) -> bool:
    """Whether a subquery, or a join in brackets, opens here that is able to refer to the rows beside it."""
    return (opens_query(words, at) or (words[at] == "(" and at in places)) and not _is_free(words, at)


def _is_free(words: list[str], opener: int) -> bool:
    before = ["", "", *words[:opener]]
    while before[-1] == "(":
        before.pop()
    if before[2:-2] == ["set", "variable"] or ("into" in before[:6] and not _HAVE_ROWS.intersection(before)):
        return True
    return before[-1] in (*_BEFORE_FREE_QUERY, *SET_OPERATORS) and before[-2] not in (*_COMPARISONS, "distinct")


def _ctes(words: list[str]) -> list[_Cte]:
    """NAME [(COLUMNS)] [USING KEY (COLUMNS)] AS [[NOT] MATERIALIZED] (QUERY)"""
    found = []
    for at in range(len(words)):
        if words[at] in ("with", "recursive", ",") and (name := words[at + 1 : at + 2]) != ["recursive"]:
            here = at + 2
            while words[here : here + 1] in (["("], ["using"], ["key"]):
                here = (end_of(words, here) if words[here] == "(" else here) + 1
            for head, is_kept in (([], None), (["materialized"], True), (["not", "materialized"], False)):
                start = here + 1 + len(head)
                if words[here : start + 1] == ["as", *head, "("]:
                    found.append(_Cte(name[0], start, end_of(words, start), is_kept))
    return sorted(found, key=lambda cte: cte.end)

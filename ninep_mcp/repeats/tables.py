"""Tables that hold a call, in the places where DuckDB computes a table more than once."""

from typing import NamedTuple

from ninep_mcp.repeats.words import CALLING_TABLE, CALLS, end_of, has_call, outermost, table_places

_BEGIN_QUERY = ("select", "from", "with", "values")
# A subquery after one of these cannot refer to the rows beside it.
_BEFORE_FREE_QUERY = ("from", "as", "materialized", "union", "except", "intersect", "all", "name", "copy")
_COMPARISONS = ("<", ">", "=", "!")


class _Cte(NamedTuple):
    name: str
    start: int
    end: int
    is_kept: bool | None  # MATERIALIZED, NOT MATERIALIZED, or neither


def recomputed(words: list[str], harmless: set[str] | None = None) -> str | None:
    """With harmless, the query has a call that could not be found: any table but those may hold it."""
    places, ctes = table_places(words), _ctes(words)
    tables = {at for at in places if words[at] == CALLING_TABLE}
    if harmless is not None:
        known = harmless | {cte.name for cte in ctes}
        tables = {at for at in places if words[at] != "(" and words[at] not in known}
    calling: set[str] = set()
    for cte in ctes:
        inside = range(cte.start, cte.end)
        if not cte.is_kept and any(words[at] in CALLS or at in tables or words[at] in calling for at in inside):
            calling.add(cte.name)
            uses = [at for at in places if at > cte.end and words[at] in (cte.name, "query", "query_table")]
            if cte.is_kept is False and uses[1:]:
                return f"{cte.name} is NOT MATERIALIZED, and would repeat the call for each use"
    queries = [range(at, end_of(words, at)) for at in range(len(words) - 1) if _opens_query(words, at)]
    subqueries = [each for each in queries if has_call(words[each.start : each.stop])]
    for cte in ctes:
        unions = [at for at in outermost(words, cte.start) if words[at] == "union"]
        step = range(unions[0] if unions else cte.end, cte.end)
        if own := [at for at in places if at in step and words[at] == cte.name]:
            others = calling - {cte.name}
            if any(at in tables or words[at] in others for at in places if at in step) or any(
                each.start in step and each.start in places and not any(at in each for at in own) for each in subqueries
            ):
                return f"each step of {cte.name} would repeat the calls of a table that it reads"
    for outer in queries:
        if not _is_free(words, outer.start) and (
            any(at in outer for at in tables)
            or any(each.start in outer[1:] and _is_table(words, each.start, places) for each in subqueries)
        ):
            return "a subquery may repeat, for each row outside it, the calls of a table that it reads"
    return None


def without_unused(words: list[str]) -> list[str]:
    """Less what is in the WITH tables that nothing reads, as DuckDB does not plan those."""
    places = table_places(words)
    for cte in reversed(_ctes(words)):
        is_read = any(words[at] == cte.name for at in places if at > cte.end)
        if not is_read and _opens_query(words, cte.start):
            words = [*words[: cte.start + 1], *["-"] * (cte.end - cte.start - 1), *words[cte.end :]]
    return words


def _is_table(words: list[str], opener: int, places: set[int]) -> bool:
    return opener in places or words[opener - 1] == "as" or words[opener - 2 : opener] == ["not", "materialized"]


def _opens_query(words: list[str], at: int) -> bool:
    return words[at] == "(" and words[at + 1] in _BEGIN_QUERY


def _is_free(words: list[str], opener: int) -> bool:
    before = ["", "", *words[:opener]]
    while before[-1] == "(":
        before.pop()
    return before[-1] in _BEFORE_FREE_QUERY and before[-2] not in (*_COMPARISONS, "distinct")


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

"""The forms of SQL in which DuckDB is known to repeat a call, or to make one when it should make none."""

from functools import lru_cache
from itertools import pairwise

import duckdb

from ninep_mcp.repeats.tables import recomputed
from ninep_mcp.repeats.words import end_of, has_call, outermost, receiver, table_places, words_of

_SPLITS = ("string_split", "str_split", "split", "regexp_split_to_array")
_GIVE_LISTS = (*_SPLITS, "regexp_extract_all", "json_keys", "list_value")


def copying_functions(connection: duckdb.DuckDBPyConnection) -> frozenset[str]:
    macros = connection.execute(
        "SELECT lower(function_name), parameters, macro_definition FROM duckdb_functions()"
        " WHERE function_type = 'macro'"
    ).fetchall()
    found = {name for name, given, body in macros if any(words_of(body).count(it.lower()) > 1 for it in given)}
    return frozenset({"unnest", "unlist", *found})


@lru_cache(maxsize=16)
def objection(query: str, copying: frozenset[str]) -> str | None:
    words = words_of(query)
    if words[:1] == ["explain"] and not {"analyze", "analyse"} & set(words[1:4]):
        return "EXPLAIN would make the call"
    if words[:1] in (["describe"], ["show"]):
        return "DESCRIBE would make the call"
    defined = [word for word in words[:5] if word not in ("or", "replace", "temp", "temporary")][:2]
    if words[:1] == ["prepare"] or defined in (["create", "view"], ["create", "macro"], ["create", "function"]):
        return "a definition would make the call that is the argument of a table function"
    if any(word.startswith("__pivot_enum_") for word in words[:6]):
        return "PIVOT would repeat the call to find its columns"
    return repeating_form(words, copying, is_stored=False)


def repeating_form(words: list[str], copying: frozenset[str], is_stored: bool) -> str | None:
    for at, word in enumerate(words):
        if word in copying and words[at + 1 : at + 2] == ["("]:
            start = receiver(words, at) if words[at - 1] == "." else at
            if has_call(words[start : end_of(words, at + 1)]) and not (word == "unnest" and _gives_rows(words, at)):
                return f"{word} may repeat the call"
        elif word == "columns" and words[at + 1 : at + 2] == ["("]:
            start = max((here for here in range(at) if words[here] == "select"), default=0)
            if has_call(words[start : [*words, "from"].index("from", at)]):
                return "COLUMNS may repeat the call"
        elif word == "case" and words[at - 1] != ".":
            parts = [here for here in outermost(words, at) if words[here] in ("when", "then")]
            tests = [words[start:end] for start, end in pairwise(parts) if words[start] == "when"]
            is_copied = is_stored and sum(map(has_call, tests)) > 1  # it is stored with its subject in each WHEN
            if tests[1:] and (is_copied or has_call(words[at : parts[0]])):
                return "CASE would repeat the call for each WHEN"
    return recomputed(words)


def _gives_rows(words: list[str], unnest: int) -> bool:
    """Whether this is plainly the unnest of a list, which is evaluated once. That of a struct is not."""
    if unnest in table_places(words):
        return True
    inside = [words[at] for at in outermost(words, unnest + 1)]
    inside = inside[: [*inside[:-1], ","].index(",")]
    if inside == ["cast", "("]:
        return words[end_of(words, unnest + 3) - 2 :][:2] == ["[", "]"]
    inside = inside[2:] if inside[:2] == ["main", "."] else inside  # as a view stores it
    if inside in (["from_json", "("], ["json_transform", "("]):
        return words[end_of(words, unnest + 3) - 1] == "'["
    is_cast = ":" in inside and words[end_of(words, unnest + 1) - 2 :][:2] == ["[", "]"]
    return is_cast or inside == ["["] or (inside[1:] == ["("] and inside[0] in _GIVE_LISTS)

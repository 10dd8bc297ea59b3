"""Finding the places in a query where DuckDB would make a call more than once, or when it should make none.

DuckDB copies an expression as it expands a macro, a CASE or the unnest of a struct, and the copies look like any other
calls. So the query's text is read before its first call.
"""

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import duckdb

_CALLS = ("mcp_call_tool", "mcp_call_tool_json")
_GIVE_LISTS = ("string_split", "str_split", "split", "regexp_split_to_array", "regexp_extract_all", "json_keys")
_OPEN, _CLOSE = ("(", "[", "{", "case"), (")", "]", "}", "end")


class Names(NamedTuple):
    repeating: frozenset[str]  # the functions that copy an argument
    built_in: frozenset[str]  # DuckDB's own functions and keywords


def names_of(connection: duckdb.DuckDBPyConnection) -> Names:
    functions = connection.execute(
        "SELECT lower(function_name), internal, parameters, if(function_type = 'macro', macro_definition, '')"
        " FROM duckdb_functions() UNION ALL SELECT keyword_name, true, [], '' FROM duckdb_keywords()"
    ).fetchall()
    repeating = {
        name for name, _, given, body in functions if body and any(_words(body).count(it.lower()) > 1 for it in given)
    }
    built_in = {name for name, internal, _, _ in functions if internal}
    return Names(frozenset({"unnest", "unlist", *repeating}), frozenset(built_in))


@lru_cache(maxsize=16)
def objection(query: str, names: Names) -> str | None:
    words = _words(query)
    if not _has_call(words):  # yet one is being made, so any function of the user's may stand for it
        for at, (word, after) in enumerate(pairwise(words)):
            if after == "(" and word.isidentifier() and word not in names.built_in and word not in names.repeating:
                words[at] = _CALLS[0]
    if words[:1] == ["explain"] and not {"analyze", "analyse"} & set(words[1:4]):
        return "EXPLAIN would make the call"
    if words[:1] in (["describe"], ["show"]):
        return "DESCRIBE would make the call"
    if any(word.startswith("__pivot_enum_") for word in words[:6]):
        return "PIVOT would repeat the call to find its columns"
    for at, word in enumerate(words):
        if word in names.repeating and words[at + 1 : at + 2] == ["("]:
            start = _receiver(words, at) if words[at - 1] == "." else at
            if _has_call(words[start : _end(words, at + 1)]) and not (word == "unnest" and _gives_rows(words, at)):
                return f"{word} may repeat the call"
        elif word == "columns" and words[at + 1 : at + 2] == ["("]:
            start = max((here for here in range(at) if words[here] == "select"), default=0)
            if _has_call(words[start : [*words, "from"].index("from", at)]):
                return "COLUMNS may repeat the call"
        elif word == "case" and words[at - 1] != ".":
            branches = [here for here in _outermost(words, at) if words[here] == "when"]
            if branches[1:] and _has_call(words[at : branches[0]]):
                return "CASE would repeat the call for each WHEN"
    return None


def _words(query: str) -> list[str]:
    """In lower case and without quotes; of a string, its quote and first character."""
    text, words = query.encode(), []
    for (start, kind), (end, _) in pairwise([*duckdb.tokenize(query), (len(text), None)]):
        token = text[start:end].decode(errors="replace").lower()
        if kind == duckdb.token_type.string_const:
            words.append("'" + token[1:].lstrip()[:1])
        elif not token.startswith(("--", "/*")) and (word := re.match(r'"((?:[^"]|"")*)"|(\w+|.)', token)):
            words.append(word[2] or (f'"{word[1]}"' if word[1] in (*_OPEN, *_CLOSE, "when") else word[1]))
    return words


def _gives_rows(words: list[str], unnest: int) -> bool:
    """Whether this is plainly the unnest of a list, which is evaluated once. That of a struct is not."""
    if words[unnest - 1] in ("from", "join", "lateral"):
        return True
    inside = [words[at] for at in _outermost(words, unnest + 1)]
    inside = inside[: [*inside[:-1], ","].index(",")]
    if inside in (["from_json", "("], ["json_transform", "("]):
        return words[_end(words, unnest + 3) - 1] == "'["
    is_cast = ":" in inside and words[_end(words, unnest + 1) - 2 :][:2] == ["[", "]"]
    return is_cast or inside == ["["] or (inside[1:] == ["("] and inside[0] in _GIVE_LISTS)


def _has_call(words: list[str]) -> bool:
    return any(word in _CALLS for word in words)


def _outermost(words: list[str], opener: int) -> list[int]:
    """Where the words directly inside a bracket are; last, its end."""
    depth, found = 0, []
    for at in range(opener, len(words)):
        found += [at] if depth == 1 else []
        depth += (words[at] in _OPEN) - (words[at] in _CLOSE)
        if not depth:
            break
    return found


def _end(words: list[str], opener: int) -> int:
    return max(_outermost(words, opener), default=opener)


def _receiver(words: list[str], at: int) -> int:
    """Where x begins, in x.f(...), which means f(x, ...)."""
    depth = 0
    while at and (depth or words[at] in (".", "(", "[") or words[at - 1] == "."):
        at -= 1
        depth += (words[at] in _CLOSE) - (words[at] in _OPEN)
        if depth < 0:
            break
    return at

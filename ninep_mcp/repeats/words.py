"""SQL as a flat list of words."""

import re
from itertools import pairwise

import duckdb

CALLS = ("mcp_call_tool", "mcp_call_tool_json")
CALLING_TABLE = "a table with a call"  # is put in place of such a view's name
_OPEN, _CLOSE = ("(", "[", "{", "case"), (")", "]", "}", "end")
_BEFORE_TABLE = ("from", "join", "lateral", "using", "table", "copy", "summarize", "pivot", "unpivot")
_BEGIN_QUERY = ("select", "from", "with", "values")
_CLAUSES = ("select", "with", "values", "where", "group", "having", "window", "qualify", "order", "set", "returning")
_STAY_QUOTED = (*_OPEN, *_CLOSE, *_CLAUSES, "from", "when", "then", "limit", "offset", "fetch")


def words_of(query: str) -> list[str]:
    """In lower case and without quotes; of a string, its quote and first character."""
    text, words = query.encode(), []
    for (start, kind), (end, _) in pairwise([*duckdb.tokenize(query), (len(text), None)]):
        token = text[start:end].decode(errors="replace").lower()
        if kind == duckdb.token_type.string_const:
            words.append("'" + token[1:].lstrip()[:1])
        elif not token.startswith(("--", "/*")) and (word := re.match(r'"((?:[^"]|"")*)"|(\w+|:=|.)', token)):
            words.append(word[2] or (f'"{word[1]}"' if word[1] in _STAY_QUOTED else word[1]))
    return words


def table_places(words: list[str]) -> set[int]:
    """Where a table's name, a table function's, or the bracket of a subquery that is a table, stands."""
    places: set[int] = set()
    in_from = [False]
    for at, word in enumerate(words):
        before = words[at - 1] if at else ""
        if before in (".", ":") and at - 2 in places:  # that was a schema, or an alias
            places ^= {at - 2, at}
        elif word not in ("lateral", "from", *_CLAUSES) and (
            (before in _BEFORE_TABLE and words[at - 2] != "distinct") or (before in (",", "(") and in_from[-1])
        ):
            places.add(at)
        if word in _OPEN:
            in_from.append(at in places)
        elif word in _CLOSE and in_from[1:]:
            in_from.pop()
        elif word in _CLAUSES or (word == "from" and before != "distinct"):
            in_from[-1] = word == "from"
    return places


def has_call(words: list[str]) -> bool:
    return any(word in CALLS or word == CALLING_TABLE for word in words)


def opens_query(words: list[str], at: int) -> bool:
    return words[at] == "(" and "".join(words[at + 1 : at + 2]) in _BEGIN_QUERY


def is_function(words: list[str], at: int) -> bool:
    """Or a keyword or an alias, with a bracket after it."""
    return words[at + 1 : at + 2] == ["("] and bool(re.search(r"\w", words[at])) and not opens_query(words, at + 1)


def outermost(words: list[str], opener: int) -> list[int]:
    """Where the words directly inside a bracket are; last, its end."""
    depth, found = 0, []
    for at in range(opener, len(words)):
        found += [at] if depth == 1 else []
        depth += (words[at] in _OPEN) - (words[at] in _CLOSE)
        if not depth:
            break
    return found


def end_of(words: list[str], opener: int) -> int:
    return max(outermost(words, opener), default=opener)


def receiver(words: list[str], at: int) -> int:
    """Where x begins, in x.f(...), which means f(x, ...)."""
    depth = 0
    while at and (depth or words[at] in (".", "(", "[") or words[at - 1] == "."):
        at -= 1
        depth += (words[at] in _CLOSE) - (words[at] in _OPEN)
        if depth < 0:
            break
    return at

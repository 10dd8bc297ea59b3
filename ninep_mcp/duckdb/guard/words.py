"""SQL as a flat list of words."""

import re
from collections.abc import Container
from functools import lru_cache
from itertools import pairwise

import duckdb

CALLS = ("mcp_call_tool", "mcp_call_tool_json")
UNNESTS = ("unnest", "unlist")
WILDCARD = "'$*"  # stands for a JSON path that gives a list
CALLING_TABLE = "a table with a call"  # is put in place of such a view's name
EAGER_CALL = "a call that no branch can skip"  # and this in place of the name of a macro with one
_OPEN, _CLOSE = ("(", "[", "{", "case"), (")", "]", "}", "end")
_BEFORE_TABLE = ("from", "join", "lateral", "using", "table", "copy", "summarize", "pivot", "unpivot")
_BEGIN_QUERY = ("select", "from", "with", "values", "table", "pivot", "unpivot", "summarize")
SET_OPERATORS = ("union", "except", "intersect")
_CLAUSES = ("select", "with", "values", "where", "group", "having", "window", "qualify", "order", "set", "returning")
_KEYWORDS = (*_CLAUSES, "from", "case", "when", "then", "else", "end", "limit", "offset", "fetch")


def words_of(query: str) -> list[str]:
    """In lower case; of a string, its quote and first character. Only a name that is like a keyword has quotes."""
    return list(_split(query))


@lru_cache(maxsize=16)
def _split(query: str) -> tuple[str, ...]:
    text, words = query.encode(), []
    for (start, kind), (end, _) in pairwise([*duckdb.tokenize(query), (len(text), None)]):
        token = text[start:end].decode(errors="replace").lower()
        if kind == duckdb.token_type.string_const:
            words.append(WILDCARD if re.match(r"'\$[^'\"]*\*", token) else "'" + token[1:].lstrip()[:1])
        elif not token.startswith(("--", "/*")) and (word := re.match(r'"((?:[^"]|"")+)"|(\w+|\.\d|:[:=]|.)', token)):
            words.append(word[2] or (f'"{word[1]}"' if word[1] in _KEYWORDS or word[1] in "()[]{}" else word[1]))
    return tuple(
        f'"{word}"' if word in _KEYWORDS and _is_name(before, word, after) else word
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False)
    )


def _is_name(before: str, word: str, after: str) -> bool:
    """As in t.end and 1 AS end."""
    if before == "as":
        return word not in (*_BEGIN_QUERY, "case") or after in (",", ")", ";", "from", "")
    return before == "."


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


def is_call(words: list[str], at: int) -> bool:
    return words[at] in CALLS and words[at + 1 : at + 2] == ["("]


def has_call(words: list[str]) -> bool:
    return any(word in (*CALLS, CALLING_TABLE, EAGER_CALL) for word in words)


def has_call_inside(words: list[str], functions: Container[str]) -> bool:
    return any(
        word in functions and is_function(words, at) and has_call(words[at : end_of(words, at + 1)])
        for at, word in enumerate(words)
    )


def opens_query(words: list[str], at: int) -> bool:
    if words[at : at + 2] == ["(", "("]:
        return any(words[here] in SET_OPERATORS for here in outermost(words, at))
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


def top_level(words: list[str]) -> list[int]:
    return [at - 1 for at in outermost(["(", *words, ")"], 0)[:-1]]


def parts(words: list[str]) -> list[list[str]]:
    """What the commas divide."""
    commas = [-1, *(at for at in top_level(words) if words[at] == ","), len(words)]
    return [words[before + 1 : after] for before, after in pairwise(commas)]


def operand_start(words: list[str], end: int) -> int:
    """Where the item of a list, or the bracket's content, begins that goes on to this place."""
    depth = 0
    for at in reversed(range(end)):
        depth += (words[at] in _CLOSE) - (words[at] in _OPEN)
        if depth < 0 or (not depth and words[at] == ","):
            return at + 1
    return 0


def may_name_a_column(words: list[str]) -> bool:
    """Names of functions, types and arguments do not."""
    return any(
        (word[0].isalpha() or word[0] in '_"') and before not in ("::", "$") and after not in ("(", ":", ":=")
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False)
    )


def receiver(words: list[str], at: int) -> int:
    """Where x begins, in x.f(...), which means f(x, ...)."""
    depth = 0
    while at and (depth or words[at] in (".", "(", "[") or words[at - 1] == "."):
        at -= 1
        depth += (words[at] in _CLOSE) - (words[at] in _OPEN)
        if depth < 0:
            break
    return at

"""SQL as a flat list of words."""

import re
from collections.abc import Iterable
from itertools import pairwise

import duckdb

CALLS = ("mcp_call_tool", "mcp_call_tool_json")
_OPEN, _CLOSE = ("(", "[", "{", "case"), (")", "]", "}", "end")
_BEFORE_TABLE = ("from", "join", ",", ".", "using", "table", "summarize", "pivot", "unpivot")


def words_of(query: str) -> list[str]:
    """In lower case and without quotes; of a string, its quote and first character."""
    text, words = query.encode(), []
    for (start, kind), (end, _) in pairwise([*duckdb.tokenize(query), (len(text), None)]):
        token = text[start:end].decode(errors="replace").lower()
        if kind == duckdb.token_type.string_const:
            words.append("'" + token[1:].lstrip()[:1])
        elif not token.startswith(("--", "/*")) and (word := re.match(r'"((?:[^"]|"")*)"|(\w+|.)', token)):
            words.append(word[2] or (f'"{word[1]}"' if word[1] in (*_OPEN, *_CLOSE, "when", "then") else word[1]))
    return words


def triples(words: list[str]) -> Iterable[tuple[str, str, str]]:
    """Each word, between its neighbours."""
    return zip(["", *words], words, [*words[1:], ""], strict=False)


def is_table(before: str, after: str) -> bool:
    return before in _BEFORE_TABLE and after != "."


def has_call(words: list[str]) -> bool:
    return any(word in CALLS for word in words)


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

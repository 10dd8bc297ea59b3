"""The forms of SQL in which DuckDB is known to repeat a call, or to make one when it should make none."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

from ninep_mcp.duckdb.guard.definitions import defined_by
from ninep_mcp.duckdb.guard.words import (
    UNNESTS,
    WILDCARD,
    end_of,
    has_call,
    is_function,
    may_name_a_column,
    outermost,
    parts,
    receiver,
    table_places,
    top_level,
    words_of,
)

_PARAMETERS = frozenset("?$")
_BEFORE_UNPACKED = (["(", "*"], [",", "*"], ["unpack", "("])
_SPLITS = ("string_split", "str_split", "split", "string_to_array")
_REGEX_SPLITS = ("string_split_regex", "str_split_regex", "regexp_split_to_array")
_GIVE_LISTS = (*_SPLITS, *_REGEX_SPLITS, "regexp_extract_all", "json_keys", "list_value")


def unasked(statement: str) -> str | None:
    """The query that a relation writes by itself, where Python code looks as if it ran none."""
    if re.search(r"(?m)^SELECT count\(\*\n\) \n FROM ", statement):
        return "len(), shape or count('*') of a relation would make its calls and drop the results"
    return None


@lru_cache(maxsize=16)
def objection(query: str) -> str | None:
    """To any call that is made during this statement."""
    words = words_of(query)
    if words[:1] == ["explain"] and not re.search(r"analy[sz]e (?!false|off|0|'[fo0])", " ".join(words[:8])):
        return "EXPLAIN would make the call"
    described = [at for at, pair in enumerate(pairwise(words)) if pair in (("(", "describe"), ("(", "show"))]
    if words[:1] in (["describe"], ["show"]) or any(has_call(words[at : end_of(words, at)]) for at in described):
        return "DESCRIBE would make the call"
    if defined_by(query):
        return "a definition would make the call that is the argument of a table function"
    if words[:1] == ["alter"] and "using" in words:
        return "ALTER with USING would call for deleted rows too; use UPDATE"
    if any(word.startswith("__pivot_enum_") for word in words[:6]):
        return "PIVOT would repeat the call to find its columns"
    return None


def repeating_form(words: list[str], is_plain: Callable[[str], bool], is_stored: bool) -> str | None:
    for at, word in enumerate(words):
        if word == "columns" and words[at + 1 : at + 2] == ["("] and words[at - 2 : at] not in _BEFORE_UNPACKED:
            start = max((here for here in range(at) if words[here] == "select"), default=0)
            if has_call(words[start : [*words, "from"].index("from", at)]):
                return "COLUMNS may repeat the call"
        elif word == "case":
            cuts = [here for here in outermost(words, at) if words[here] in ("when", "then")]
            tests = [words[start:end] for start, end in pairwise(cuts) if words[start] == "when"]
            is_copied = is_stored and sum(map(has_call, tests)) > 1  # it is stored with its subject in each WHEN
            if tests[1:] and (is_copied or has_call(words[at : cuts[0]])):
                return "CASE would repeat the call for each WHEN"
        elif word in UNNESTS:
            if _is_given_a_call(words, at) and not _gives_rows(words, at):
                return f"{word} may repeat the call; if it is given a list, say so with a cast such as ::JSON[]"
        elif _is_given_a_call(words, at) and not is_plain(word):
            return f"{word} may repeat the call"
    return None


def prepared_call(words: list[str]) -> str | None:
    """To prepare a statement is to evaluate its table functions' arguments, unless they wait for a row or a value."""
    if _PARAMETERS.intersection(words):
        for at in table_places(words):
            given = words[at + 1 : end_of(words, at + 1)] if is_function(words, at) else []
            if has_call(given) and not _PARAMETERS.intersection(given) and not may_name_a_column(given):
                return f"executemany would make once too often the call that is given to {words[at]}"
    return None


def _is_given_a_call(words: list[str], at: int) -> bool:
    if not is_function(words, at) or words[at - 1] == "execute":
        return False
    first = receiver(words, at) if words[at - 1] == "." else at
    return has_call([*words[first:at], *words[at + 1 : end_of(words, at + 1)]])


def _gives_rows(words: list[str], unnest: int) -> bool:
    """Whether this is plainly the unnest of a list, which is evaluated once. That of a struct is not."""
    if unnest in table_places(words):
        return True
    given = parts(words[unnest + 2 : end_of(words, unnest + 1)])[0]
    while given[:1] == ["("] and end_of(given, 0) == len(given) - 1:
        given = given[1:-1]
    level = [given[at] for at in top_level(given)]
    name = level[-2] if level[1:] and level[-1] == "(" and level[-3:-2] in ([], ["."]) else None
    if name == "cast":
        return given[-3:-1] == ["[", "]"]
    if name in ("from_json", "json_transform"):
        return given[-2] == "'["
    if name in ("json_extract", "json_extract_string"):
        return given[-2] == WILDCARD
    is_cast = "::" in level and given[-2:] == ["[", "]"]
    return is_cast or level == ["["] or level[-2:] == ["-", WILDCARD] or name in _GIVE_LISTS

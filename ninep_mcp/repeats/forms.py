"""The forms of SQL in which DuckDB is known to repeat a call, or to make one when it should make none."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

from ninep_mcp.repeats.words import end_of, has_call, is_function, outermost, receiver, table_places, words_of

_UNNESTS = ("unnest", "unlist")
_BEFORE_UNPACKED = (["(", "*"], [",", "*"], ["unpack", "("])
_SPLITS = ("string_split", "str_split", "split", "regexp_split_to_array")
_GIVE_LISTS = (*_SPLITS, "regexp_extract_all", "json_keys", "list_value")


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
    defined = [word for word in words[:5] if word not in ("or", "replace", "temp", "temporary")][:2]
    if words[:1] == ["prepare"] or defined in (["create", "view"], ["create", "macro"], ["create", "function"]):
        return "a definition would make the call that is the argument of a table function"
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
            parts = [here for here in outermost(words, at) if words[here] in ("when", "then")]
            tests = [words[start:end] for start, end in pairwise(parts) if words[start] == "when"]
            is_copied = is_stored and sum(map(has_call, tests)) > 1  # it is stored with its subject in each WHEN
            if tests[1:] and (is_copied or has_call(words[at : parts[0]])):
                return "CASE would repeat the call for each WHEN"
        elif _is_given_a_call(words, at) and not (_gives_rows(words, at) if word in _UNNESTS else is_plain(word)):
            return f"{word} may repeat the call"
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
    inside = [words[at] for at in outermost(words, unnest + 1)]
    inside = inside[: [*inside[:-1], ","].index(",")]
    if inside == ["cast", "("]:
        return words[end_of(words, unnest + 3) - 2 :][:2] == ["[", "]"]
    inside = inside[2:] if inside[:2] == ["main", "."] else inside  # as a view stores it
    if inside in (["from_json", "("], ["json_transform", "("]):
        return words[end_of(words, unnest + 3) - 1] == "'["
    is_cast = ":" in inside and words[end_of(words, unnest + 1) - 2 :][:2] == ["[", "]"]
    return is_cast or inside == ["["] or (inside[1:] == ["("] and inside[0] in _GIVE_LISTS)

"""The conditions that seem to guard a call and do not: DuckDB makes the call first, and then takes the branch."""

from collections.abc import Container
from itertools import pairwise

from ninep_mcp.duckdb.guard.words import (
    EAGER_CALL,
    UNNESTS,
    end_of,
    has_call,
    has_call_inside,
    is_function,
    opens_query,
    operand_start,
    outermost,
)

_ADVICE = "choose the rows with WHERE or a join, as in SELECT mcp_call_tool(...) FROM t ANTI JOIN sent USING (id)"


def unguarded(words: list[str], aggregates: Container[str]) -> str | None:
    for at, word in enumerate(words):
        if where := _late_condition(words, at):
            return f"the call would be made whether or not the condition of {where} holds; {_ADVICE}"
        if any(is_eager(branch, aggregates) for branch in _branches(words, at)):
            why = f"a call in a subquery, an aggregate or unnest is made whichever branch {word.upper()} takes"
            return f"{why}; {_ADVICE}"
    return None


def is_eager(words: list[str], aggregates: Container[str]) -> bool:
    """Whether an expression has a call that is made for every row, before the rest of the expression."""
    for at in range(len(words)):
        if opens_query(words, at):
            is_compared = at > 0 and words[at - 1] in ("in", "any", "all", "some")
            if has_call(words[operand_start(words, at) if is_compared else at : end_of(words, at)]):
                return True
    return EAGER_CALL in words or has_call_inside(words, aggregates) or has_call_inside(words, UNNESTS)


def _late_condition(words: list[str], at: int) -> str | None:
    if words[at : at + 2] == ["merge", "into"]:
        return "MERGE" if has_call(_actions(words[at:], "when")) else None
    if words[at : at + 2] == ["do", "update"]:
        return "ON CONFLICT" if has_call(_actions(words[at:], "update")) else None
    if words[at] == "[" and {"for", "if"} <= {words[here] for here in outermost(words, at)}:
        return "a list comprehension" if has_call(words[at : words.index("for", at)]) else None
    if is_function(words, at) and words[(end := end_of(words, at + 1)) + 1 : end + 3] == ["filter", "("]:
        return "FILTER" if has_call(words[at:end]) else None
    return None


def _actions(words: list[str], first: str) -> list[str]:
    """Of the statement that these words begin with: from its own such word to its RETURNING or its end."""
    words = ["(", *words, ")"]
    level = outermost(words, 0)
    start = next((at for at in level if words[at] == first), level[-1])
    return words[start : next((at for at in level if words[at] == "returning"), level[-1])]


def _branches(words: list[str], at: int) -> list[list[str]]:
    """All but the first part, which is always evaluated."""
    if words[at] == "case":
        level = outermost(words, at)
        cuts = [here for here in level if words[here] in ("when", "then", "else", "end")][1:]
    elif words[at] in ("if", "ifnull", "coalesce") and is_function(words, at):
        cuts = [here for here in outermost(words, at + 1) if words[here] in (",", ")")]
    else:
        return []
    return [words[start + 1 : end] for start, end in pairwise(cuts)]

"""The clauses of a SELECT that throw rows away only after DuckDB has made the calls in its list."""

from itertools import pairwise

from ninep_mcp.repeats.words import end_of, has_call, outermost

_END_LIST = ("from", "where", "group", "having", "window", "qualify", "order", "limit", "offset", "fetch", "union")
_ADVICE = "choose the rows first, as in SELECT mcp_call_tool(...) FROM (FROM t ORDER BY n LIMIT 5)"


def discarded(words: list[str]) -> str | None:
    for at, word in enumerate(words):
        if word == "select" and (clause := _discarding_clause(["(", *words[at:], ")"])):
            return f"{clause} would discard rows after calling for them; {_ADVICE}"
    return None


def _discarding_clause(words: list[str]) -> str | None:
    level = [at for at in outermost(words, 0) if words[at - 1] != "."]
    clauses = [at for at in level if words[at] in _END_LIST and words[at - 1] != "distinct"]
    starts = {words[at]: at for at in reversed(clauses)}
    first = end_of(words, 4) if words[2:4] == ["distinct", "on"] else 1
    end = min(clauses, default=level[-1])
    commas = [first, *(at for at in level if words[at] == "," and at < end), end]
    items = [words[before + 1 : after] for before, after in pairwise(commas)]
    results = {name for at, item in enumerate(items, 1) if has_call(item) for name in (str(at), _alias(item))}
    if not results:
        return None

    def needs_results(keys: list[str]) -> bool:
        named = {word for before, word in pairwise(keys) if before in ("by", "(", ",")}
        return has_call(keys) or bool(named & {*results, "all", "columns"})

    limit = starts.get("limit") or starts.get("fetch")
    if "order" in starts and needs_results(words[starts["order"] : limit or starts.get("offset") or level[-1]]):
        return None
    if "offset" in starts and words[starts["offset"] + 1] != "0":
        return "OFFSET"
    if "order" in starts and limit:
        return "ORDER BY with LIMIT"
    return "DISTINCT ON" if first > 1 and not needs_results(words[4:first]) else None


def _alias(item: list[str]) -> str:
    if item[1:2] == [":"]:
        return item[0]
    return item[-1] if item[-2:-1] in (["as"], [")"]) and item[-1] != ")" else ""

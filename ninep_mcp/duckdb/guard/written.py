"""Reading a query together with the definitions that it uses: how many calls were written, and in what forms."""

from functools import partial

from ninep_mcp.duckdb.guard.branches import is_eager, unguarded
from ninep_mcp.duckdb.guard.builtin import Builtin
from ninep_mcp.duckdb.guard.definitions import Catalog, Definition
from ninep_mcp.duckdb.guard.discarded import discarded
from ninep_mcp.duckdb.guard.forms import prepared_call, repeating_form
from ninep_mcp.duckdb.guard.tables import reads_calls, recomputed, without_unused
from ninep_mcp.duckdb.guard.words import (
    CALLING_TABLE,
    CALLS,
    EAGER_CALL,
    end_of,
    is_call,
    is_function,
    may_name_a_column,
    opens_query,
    table_places,
    words_of,
)


class Reading:
    """Of one statement."""

    def __init__(self, catalog: Catalog, builtin: Builtin) -> None:
        self._catalog, self._plain, self._aggregates = catalog, builtin.plain, builtin.aggregates
        self._views: set[str] = set()
        self._objections: list[str] = []

    def of_query(self, query: str, planned: int) -> str | None:
        """The objection to a plan with so many calls. What cannot be read counts for none, and a view only once."""
        words = without_unused(words_of(query))
        if planned <= sum(is_call(words, at) for at in range(len(words))):
            return self._form(words, ())
        if planned > (written := self._count(words, ())):
            self._objections.append(
                f"DuckDB planned {planned} call{'s' * (planned > 1)} where {written} can be read:"
                " one is a copy, or comes from something whose text is hidden; keep a relation's results with"
                " its materialize(), define a macro without TEMP, or see mcpfs-python(3)"
            )
        return next(iter(self._objections), None)

    def of_definition(self, definition: Definition) -> str | None:
        self._count(without_unused(definition.body), ())
        return next(iter(self._objections), None)

    def _count(self, words: list[str], within: tuple[str, ...], is_stored: bool = False) -> int:
        """Each name that stands for calls is replaced in words, by a call or by a table with one."""
        places, total = table_places(words), 0
        for at, word in enumerate(words):
            count, stand_in = int(is_call(words, at)), CALLS[0]
            for definition in [] if count or word in within else self._meanings(words, at, at in places):
                body = without_unused(definition.body)
                count = max(count, self._count(body, (*within, word), definition.is_stored))
                stand_in = EAGER_CALL if is_eager(body, self._aggregates) else stand_in
                if at in places and reads_calls(body) and _may_take_a_column(words, at):
                    self._objections.append(f"{word} may repeat, for each row beside it, the calls of a table it reads")
            if count:
                words[at] = CALLING_TABLE if at in places else stand_in
            total += count
        if total and (why := self._form(words, within, is_stored)):
            self._objections.append(f"in {within[-1]}, {why}" if within else why)
        return total

    def _meanings(self, words: list[str], at: int, is_table: bool) -> list[Definition]:
        if at and words[at - 1] == "execute":
            return self._catalog.meanings("prepared", words[at])
        if words[at + 1 : at + 2] == ["("]:
            return self._catalog.meanings("function", words[at])
        if not is_table or words[at] in self._views:
            return []
        self._views.add(words[at])
        return self._catalog.meanings("view", words[at])

    def _form(self, words: list[str], within: tuple[str, ...], is_stored: bool = False) -> str | None:
        return (
            repeating_form(words, partial(self._is_plain, within=within), is_stored)
            or recomputed(words, partial(self._holds_query, within=within))
            or discarded(words, self._aggregates)
            or unguarded(words, self._aggregates)
            or prepared_call(words)
        )

    def _holds_query(self, name: str, within: tuple[str, ...]) -> bool:
        """Or may, being unknown."""
        if name in self._plain:
            return name in ("query", "query_table")
        meant = [] if name in within else self._catalog.meanings("function", name)
        return not meant or any(
            opens_query(words, at) or (is_function(words, at) and self._holds_query(words[at], (*within, name)))
            for words in (["(", *each.body, ")"] for each in meant)
            for at in range(len(words))
        )

    def _is_plain(self, name: str, within: tuple[str, ...]) -> bool:
        """Whether a function is known to evaluate each argument once. DuckDB pastes those of a macro into its text."""
        if name in self._plain:
            return True
        meant = [] if name in within else self._catalog.meanings("function", name)
        return bool(meant) and all(
            self._uses_once(each.body, parameter, (*within, name)) for each in meant for parameter in each.parameters
        )

    def _uses_once(self, body: list[str], parameter: str, within: tuple[str, ...]) -> bool:
        words = ["(", *body, ")"]
        uses = [at for at, word in enumerate(words) if word == parameter and words[at + 1] not in ("(", ":=")]
        for at in uses:
            words[at] = CALLS[0]
            is_in_query = any(opens_query(words, here) and at < end_of(words, here) for here in range(at))
            if is_in_query or "lambda" in words[:at] or "for" in words[at:]:
                return False
        return not uses[1:] and not self._form(words, within)


def _may_take_a_column(words: list[str], table: int) -> bool:
    first = table
    while words[first - 1] in (".", ":"):
        first -= 2
    arguments = words[table + 1 : end_of(words, table + 1)] if words[table + 1 : table + 2] == ["("] else []
    return words[first - 1] != "from" and may_name_a_column(arguments)

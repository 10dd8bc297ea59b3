"""The checks of one database, as each call meets them: when it is bound, when it is planned, and when it is made."""

import errno
import threading

import duckdb
from duckdb import DuckDBPyConnection

from ninep_mcp.errors import Error
from ninep_mcp.repeats import forms, plans
from ninep_mcp.repeats.cursors import Cursors
from ninep_mcp.repeats.definitions import Catalog, Remembered, defined_by
from ninep_mcp.repeats.pruning import Pruning
from ninep_mcp.repeats.words import CALLS
from ninep_mcp.repeats.written import Reading, plain_words

_CONNECTION = "current_connection_id()::VARCHAR"
# Only as the argument of a table function is current_query() evaluated during binding. A relation that is being built
# has no query: its id is the greatest there is.
_SEE = (
    "json_serialize_plan('FROM range(mcp_see("
    f"CASE WHEN current_query_id() < {2**64 - 1} THEN current_query() END, {_CONNECTION}))')"
)
# The binder evaluates the name of a regular expression's group, and typeof leaves only a constant that holds it.
_MARK = f"mcp_fold(typeof(regexp_extract('', '()', [mcp_bind({_SEE})])))"
WHERE = f"{_MARK}, current_query(), current_query_id()::VARCHAR, {_CONNECTION}"  # the arguments of Guard.check

_ADVICE = "keep its results first, as in CREATE TABLE replies AS SELECT mcp_call_tool(...) AS reply"


def _is_supported() -> bool:
    return int(duckdb.__version__.partition(".")[0]) >= 2


def _refusal(objection: str, called: str = "nothing") -> Error:
    """An objection may bring its own advice, after a semicolon."""
    why, _, advice = objection.partition("; ")
    return Error(errno.EINVAL, f"{why}, so {called} was called; {advice or _ADVICE}")


class Guard:
    def __init__(self, connection: DuckDBPyConnection) -> None:
        self.cursors = Cursors()
        self._plain = plain_words(connection)
        self._plans, self._remembered, self._pruning = plans.Plans(), Remembered(), Pruning(self.cursors)
        self._thread = threading.local()

    def see(self, statement: str | None, connection: str) -> int:
        """What is raised here would be lost, so bind does the work."""
        self._thread.seen = (statement, connection)
        return 0

    def bind(self, _: str) -> str:
        mark = self._plans.bind()
        statement, connection = vars(self._thread).pop("seen", (None, ""))
        if statement is None or not _is_supported():
            return mark
        definition = defined_by(statement)
        if definition is not None and definition.name not in CALLS:
            if why := self._reading(connection).of_definition(definition):
                raise _refusal(why)
            self._remembered.add(connection, definition)
        if definition is None or definition.kind == "prepared":
            if why := forms.unasked(statement):
                raise _refusal(why)
            self._pruning.suspend(self._plans.of(mark))  # here, as what fold raises is lost too
        return mark

    def fold(self, mark: str) -> str:
        if _is_supported():
            self._pruning.suspend(self._plans.of(mark))  # a call that was made during binding has resumed it
        return self._plans.fold(mark)

    def check(self, mark: str, query: str, query_id: str, connection: str) -> None:
        if not _is_supported():
            raise Error(errno.ENOTSUP, "DuckDB before 2.0 repeats calls in ways that cannot be foreseen; upgrade it")
        why, plan = forms.objection(query), self._plans.running(mark, query_id)
        self._pruning.resume(plan)
        if not plan.marks:
            raise Error(errno.EINVAL, f"{plans.MAX_PLANS} other queries with calls have come since; PREPARE it again")
        if why is None and plan.has_copy:
            why = "DuckDB has copied a call as it planned the query"
        if why is None and (planned := plan.calls) > plan.cleared:
            why = self._reading(connection).of_query(query, planned)
            if why is None:
                plan.cleared = planned
        if why is not None:
            raise _refusal(why, "nothing more" if plan.cleared or plan.earlier else "nothing")

    def _reading(self, connection: str) -> Reading:
        return Reading(Catalog(self.cursors, self._remembered, connection), self._plain)

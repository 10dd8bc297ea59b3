"""The checks of one database, as each call meets them."""

import errno
import threading
from weakref import WeakKeyDictionary

import duckdb
from duckdb import DuckDBPyConnection

from ninep_mcp.errors import Error
from ninep_mcp.repeats import forms, plans, written

WHERE = f"current_query(), current_query_id()::VARCHAR, {plans.MARK}"  # the SQL for the arguments of Guard.check
_ADVICE = "keep its results first, as in CREATE TABLE replies AS SELECT mcp_call_tool(...) AS reply"


class Guard:
    def __init__(self, connection: DuckDBPyConnection) -> None:
        self._copying = forms.copying_functions(connection)
        self.plans = plans.Plans()
        # Each lives only as long as its connection, so that none keeps the database open.
        self._cursors: WeakKeyDictionary[DuckDBPyConnection, DuckDBPyConnection] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def watch(self, connection: DuckDBPyConnection) -> None:
        """Take a cursor now: to ask later could clash with the connection's owner."""
        with self._lock:
            self._cursors[connection] = connection.cursor()

    def check(self, query: str, query_id: str, mark: str) -> None:
        if int(duckdb.__version__.partition(".")[0]) < 2:
            raise Error(errno.ENOTSUP, "DuckDB before 2.0 repeats calls in ways that cannot be foreseen; upgrade it")
        why, plan = forms.objection(query, self._copying), self.plans.running(mark, query_id)
        if not plan.marks:
            raise Error(errno.EINVAL, f"{plans.MAX_PLANS} other queries with calls have come since; PREPARE it again")
        if why is None and plan.has_copy:
            why = "DuckDB has copied a call as it planned the query"
        if why is None and (planned := plan.calls) > plan.cleared:
            with self._lock:
                why = written.surplus(planned, query, list(self._cursors.values()), self._copying)
            if why is None:
                plan.cleared = planned
        if why is not None:
            what = "nothing more" if plan.cleared or plan.earlier else "nothing"
            raise Error(errno.EINVAL, f"{why}, so {what} was called; {_ADVICE}")

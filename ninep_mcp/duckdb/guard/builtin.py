"""What is known of DuckDB's own functions and keywords."""

from typing import NamedTuple

from duckdb import DuckDBPyConnection

from ninep_mcp.duckdb.guard.words import CALLS, EAGER_CALL

# These take brackets, though they are neither functions nor reserved.
_SYNTAX = ("if", "ifnull", "date", "over", "filter", "materialized", "copy", "zone", "escape", "rollup", "cube", "sets")


class Builtin(NamedTuple):
    plain: frozenset[str]  # these evaluate once what is in their brackets
    aggregates: frozenset[str]  # and window functions

    @classmethod
    def of(cls, connection: DuckDBPyConnection) -> "Builtin":
        rows = connection.execute(
            "SELECT lower(function_name), function_type FROM duckdb_functions()"
            " UNION SELECT keyword_name, 'keyword' FROM duckdb_keywords() WHERE keyword_category != 'unreserved'"
        ).fetchall()
        macros = {name for name, kind in rows if kind.endswith("macro")}
        plain = {*_SYNTAX, *(name for name, _ in rows)} - macros | {*CALLS, EAGER_CALL, "mcp_get_prompt"}
        aggregates = {name for name, kind in rows if kind in ("aggregate", "window")}
        return cls(frozenset(plain), frozenset(aggregates))

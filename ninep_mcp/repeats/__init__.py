"""Refusing a query in which DuckDB would repeat a call.

DuckDB copies an expression as it expands a macro, a CASE or the unnest of a struct, and the copies look like any other
calls. So before the first call, the query's text is searched for such forms, and the calls in its plan are counted
against those that were written.
"""

"""Holding DuckDB to one call for each row.

DuckDB copies an expression as it expands a macro, a CASE or the unnest of a struct, and the copies look like any other
calls. So before the first call, the query and the definitions that it uses are searched for such forms, and the calls
in its plan are counted against those that were written. A call that no text accounts for is refused.
"""

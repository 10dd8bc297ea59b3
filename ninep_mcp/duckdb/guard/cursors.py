"""Asking a database about itself while one of its connections is in the middle of a query."""

import errno
import threading
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import duckdb
from duckdb import DuckDBPyConnection

from ninep_mcp.errors import Error


class Cursors:
    def __init__(self) -> None:
        # Each lives only as long as its connection, so that none keeps the database open.
        self._cursors: WeakKeyDictionary[DuckDBPyConnection, DuckDBPyConnection] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def add(self, connection: DuckDBPyConnection) -> None:
        """Take a cursor now: to ask later could clash with the connection's owner."""
        with self._lock:
            self._cursors[connection] = connection.cursor()

    def rows(self, query: str, *parameters: object) -> list[Any]:
        with self._orphan() as cursor:
            return cursor.execute(query, parameters).fetchall()

    def _orphan(self) -> DuckDBPyConnection:
        """Closing a connection closes its cursors, and fails if one is busy. It misses one whose parent is gone."""
        with self._lock:
            for cursor in list(self._cursors.values()):
                with suppress(duckdb.Error):  # it is being closed, or has been
                    return cursor.cursor().cursor()
        raise Error(errno.ENOTCONN, "every registered connection to the database is closed")

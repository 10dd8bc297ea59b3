"""A connection that also takes ATTACH ... (TYPE mcp) and DETACH as SQL. DuckDB's own cannot be subclassed."""

import contextlib
import errno
import re
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import duckdb

from ninep_mcp.duckdb import registration, statements
from ninep_mcp.errors import Error

_TAKE_SQL = ("execute", "sql", "query", "from_query")
_NO_ROWS = "SELECT NULL::BOOLEAN AS Success WHERE false"  # as after any ATTACH
_NO_ACCESS = "ATTACH would start a program or reach a server, and enable_external_access is off"
_CALL = compile("_mcpfs_call()", "<DuckDB>", "eval")


class AttachError(Error, duckdb.Error):
    """It is caught as either kind."""


class Connection(contextlib.AbstractContextManager["Connection"]):
    def __init__(self, raw: duckdb.DuckDBPyConnection) -> None:
        self.raw = raw

    def __exit__(self, *exception: object) -> None:
        self.raw.close()

    def __getattr__(self, name: str) -> Any:
        def method(*arguments: Any, **keywords: Any) -> Any:
            script, call = arguments[0] if arguments else keywords.get("query"), partial(call_in, sys._getframe(1))
            if name in _TAKE_SQL and isinstance(script, str) and re.search("(?i)(at|de)tach", script):
                keywords.pop("query", None)
                try:
                    result = self._run(call, attribute, script, *arguments[1:], **keywords)
                except Error as error:
                    raise AttachError(error.errno, error.message) from None
            else:
                result = call(attribute, *arguments, **keywords)
            return self if result is self.raw else result

        attribute = getattr(self.raw, name)
        return method if callable(attribute) else attribute

    def cursor(self) -> "Connection":
        return wrap(self.raw.cursor())

    duplicate = cursor

    def _run(self, call: Callable[..., Any], method: Any, script: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Run a script. One with no statement of ours goes to DuckDB whole. As there, parameters are for the last."""
        every = [(each, statements.attachment(each)) for each in statements.split(script)]
        if not any(attach or self._server_to_detach(each) for each, attach in every):
            return call(method, script, *arguments, **keywords)
        for each, attach in every[:-1]:
            if not self._perform(each, attach, None):
                call(self.raw.execute, each.text).fetchall()
        parameters = arguments[0] if arguments else keywords.get("parameters", keywords.get("params"))
        if self._perform(*every[-1], parameters):
            return method(_NO_ROWS)
        return call(method, every[-1][0].text, *arguments, **keywords)

    def _perform(self, statement: statements.Statement, attach: statements.Attach | None, parameters: Any) -> bool:
        """Run a statement if it is ours, and return whether it was."""
        if attach is not None:
            self._attach_server(attach, parameters)
        elif name := self._server_to_detach(statement):
            registration.detach(self.raw, name)
        return bool(attach or name)

    def _attach_server(self, attach: statements.Attach, parameters: Any) -> None:
        if not self.raw.execute("SELECT current_setting('enable_external_access')").fetchall()[0][0]:
            raise Error(errno.EPERM, _NO_ACCESS)
        if attach.if_absent and attach.name in registration.servers_for(self.raw).entries:
            return
        query = f"SELECT {', '.join(f'({each})' for each in attach.values.values())}"
        given = zip(attach.values, self.raw.execute(query, parameters).fetchall()[0], strict=True)
        values = {name: value for name, value in given if value is not None or name == "url"}
        statements.check_values(values)
        timeout = values.pop("timeout", None)
        timeout = timeout.total_seconds() if hasattr(timeout, "total_seconds") else timeout  # an INTERVAL
        registration.attach(self.raw, attach.name, **values, timeout=timeout and str(timeout), replace=attach.replace)

    def _server_to_detach(self, statement: statements.Statement) -> str | None:
        words = " ".join(token.text.lower() for token in statement.tokens[:-1])
        if not re.fullmatch(r"detach( database)?( if exists)?", words):
            return None
        name, known = statement.tokens[-1].name, registration.servers_for(self.raw).entries
        return name if name in known else next((each for each in known if each.lower() == name.lower()), None)


def wrap(connection: duckdb.DuckDBPyConnection, **options: Any) -> Connection:
    """Register a connection, with the options of register(), and return one whose SQL can attach servers."""
    registration.register(connection, **options)
    return Connection(registration.raw(connection))


def call_in(frame: FrameType, method: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call a method of DuckDB's with that frame's variables in scope. It looks for data frames in the innermost one."""
    return eval(_CALL, frame.f_globals, {**frame.f_locals, "_mcpfs_call": partial(method, *arguments, **keywords)})

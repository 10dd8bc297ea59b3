"""call_each and call_table. They call from Python, outside any query, so DuckDB cannot repeat or drop a call."""

import contextlib
import errno
import json
import queue
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from types import FrameType
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from ninep_mcp.client import Args, CallError, Timeout
from ninep_mcp.clientlib.call import Reply
from ninep_mcp.clientlib.pool import Canceller
from ninep_mcp.duckdb.registration import check_timeout, raw, servers_for
from ninep_mcp.duckdb.values import parse, quoted, relation, without_nulls
from ninep_mcp.duckdb.wrapper import call_in
from ninep_mcp.errors import NEVER_SENT, UNKNOWN, Error, suggestion
from ninep_mcp.schema.shape import Shape

MAX_PARALLEL = 256
_PAGE = 256  # rows whose arguments are read at once
_ADDED = {"status": f"INTEGER DEFAULT {NEVER_SENT:d}", "reply": "VARCHAR", "error": "VARCHAR DEFAULT 'never sent'"}
_RESERVED, _PREFIX = (*_ADDED, "rowid"), "argument_"
_UNDER_WAY = int(UNKNOWN), None, "it was being called; the outcome is unknown"
_FIELDS = json.dumps([{"id": "BIGINT", "status": "INTEGER", "reply": "VARCHAR", "error": "VARCHAR"}])

Query = str | DuckDBPyRelation
_Row = tuple[int, str]  # its rowid, and its arguments as JSON
_State = tuple[int, str | None, str | None]  # the status, reply and error


def call_each(
    connection: Any, server: str, tool: str, query: Query, *, into: str, parallel: int = 1, timeout: Timeout = None
) -> DuckDBPyRelation:
    """Copy a query's rows to the new table into, call once for each, and return that table.

    A row is marked before its call is sent, so even after a kill the table never says "never sent" of one that was.
    """
    if not 1 <= parallel <= MAX_PARALLEL:
        raise Error(errno.EINVAL, f"parallel must be from 1 to {MAX_PARALLEL}")
    check_timeout(timeout)
    servers = servers_for(database := raw(connection))
    if tool not in (known := {each["name"]: each for each in servers.client_for(server).tools(server)}):
        raise Error(errno.ENOENT, f"{server} has no tool {tool}{suggestion(tool, known)}")
    table = ".".join(map(quoted, into.split(".")))
    _check_target(database, into)
    arguments = _freeze(database, query, table, sys._getframe(1))
    try:
        call = partial(servers.client_for(server).attempt, server, tool, timeout=timeout)
        shape = Shape(known[tool].get("inputSchema"))
        rows = ((rowid, without_nulls(text, shape)) for rowid, text in _rows(database, table, arguments))
        _call_rows(database, table, rows, call, parallel)
    finally:
        servers.forget_open_files()  # a tool may change any resource
    return database.sql(f"FROM {table}")


def call_table(connection: Any, server: str, tool: str, arguments: Args = None) -> DuckDBPyRelation:
    """Call once, and return the result's JSON as a relation: a row for each item of a list, or one for an object."""
    servers = servers_for(database := raw(connection))
    reply = servers.client_for(server).attempt(server, tool, arguments)  # call() would round the numbers
    servers.forget_open_files()
    if reply.error is not None:
        raise CallError(reply.error.errno, f"{server}/{tool}: {reply.error}", int(reply.status))
    text = reply.text().removesuffix("\n")
    try:
        items = _items(parse(b"".join(reply.json).decode(errors="replace")), text)
    except (KeyError, TypeError, ValueError, ArithmeticError, RecursionError):
        raise Error(errno.EIO, f"{server}/{tool} has run, but gave no JSON: {text[:200]!r}") from None
    try:
        return relation(database, [each if isinstance(each, dict) else {"value": each} for each in items])
    except (duckdb.Error, UnicodeError, RecursionError) as error:
        raise Error(errno.EIO, f"{server}/{tool} has run, but its JSON is no table: {error}") from None


def _items(result: dict[str, Any], text: str) -> list[Any]:
    value = result.get("structuredContent")
    if value is None or (isinstance(value, dict) and [*value.values()] == [text]):  # an SDK's wrapping of that text
        items = [parse(each["text"]) for each in result["content"] if "text" in each]
        value = items[0] if len(items) == 1 else items
    if isinstance(value, dict) and len(value) == 1 and isinstance(inner := next(iter(value.values())), list):
        value = inner
    return value if isinstance(value, list) else [value]


def _freeze(database: DuckDBPyConnection, query: Query, table: str, caller: FrameType) -> str:
    """Make the table. Return the SQL that gives a row's arguments."""
    if not isinstance(query, str):
        names = _argument_names(query.columns)
        database.execute(f"CREATE TABLE {table} AS FROM query")  # query.create() would go to its own database
    elif [each.type for each in duckdb.extract_statements(query)] == [duckdb.StatementType.SELECT]:
        names = _argument_names(call_in(caller, database.sql, query).columns)
        call_in(caller, database.execute, f"CREATE TABLE {table} AS {query}")
    else:
        raise Error(errno.EINVAL, "the query must be one SELECT, or a relation")
    columns = dict(zip(names, database.sql(f"FROM {table}").columns, strict=True))
    for name in [name for name in names if columns[name].lower() in _RESERVED]:
        database.execute(f"ALTER TABLE {table} RENAME {quoted(name)} TO {quoted(_PREFIX + name)}")
        columns[name] = _PREFIX + name
    for name, kind in _ADDED.items():
        database.execute(f"ALTER TABLE {table} ADD {name} {kind}")
    return f"to_json(struct_pack({', '.join(f'{quoted(name)} := {quoted(it)}' for name, it in columns.items())}))"


def _argument_names(columns: list[str]) -> list[str]:
    """Return the argument for each column. The prefix goes, so that a table that we made can be called again."""
    names = [bare if (bare := each.removeprefix(_PREFIX)).lower() in _RESERVED else each for each in columns]
    if twice := [name for name, count in Counter(map(str.lower, names)).items() if count > 1]:
        raise Error(errno.EINVAL, f"two columns of the query give the argument {twice[0]}")
    return names


def _check_target(database: DuckDBPyConnection, into: str) -> None:
    if len({database.execute("SELECT current_transaction_id()").fetchall()[0] for _ in range(2)}) == 1:
        raise Error(errno.EINVAL, "call_each cannot run in a transaction, whose rollback would lose the results")
    # A temporary table of that name would hide the new one, and take its changes.
    taken = "FROM information_schema.tables WHERE table_catalog = 'temp' AND lower(table_name) = lower(?)"
    if database.execute(taken, [into.rpartition(".")[2]]).fetchall():
        raise duckdb.CatalogException(f"there is already a temporary table or view named {into}")


def _rows(database: DuckDBPyConnection, table: str, arguments: str) -> Iterator[_Row]:
    ((first, last),) = database.execute(f"SELECT min(rowid), max(rowid) FROM {table}").fetchall()
    page = f"SELECT rowid, {arguments} FROM {table} WHERE rowid >= ? AND rowid < ? ORDER BY 1"
    for start in range(first, last + 1, _PAGE) if first is not None else ():
        yield from database.execute(page, [start, start + _PAGE]).fetchall()


def _call_rows(
    database: DuckDBPyConnection, table: str, rows: Iterator[_Row], call: Callable[..., Reply], parallel: int
) -> None:
    """Only this thread uses the connection. Each write has the calls that have ended, and those about to begin."""

    def take_ended(future: Future[Reply]) -> None:
        reply = future.result()
        text = None if reply.error else reply.text().removesuffix("\n")
        changes[running.pop(future)] = reply.status, text, reply.error.message if reply.error else None
        counts.update(called=1, failed=bool(reply.status))

    ended, running, changes = queue.SimpleQueue[Future[Reply]](), dict[Future[Reply], int](), dict[int, _State]()
    total, counts, shown_at = database.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0], Counter[str](), 0.0
    with contextlib.closing(Canceller()) as canceller, _interruptible(canceller), ThreadPoolExecutor(parallel) as pool:
        try:
            while True:
                due = [] if canceller.is_set else list(islice(rows, parallel - len(running)))
                _write(database, table, changes | dict.fromkeys([rowid for rowid, _ in due], _UNDER_WAY))
                changes.clear()
                for rowid, arguments in due:
                    running[future := pool.submit(call, arguments, canceller=canceller)] = rowid
                    future.add_done_callback(ended.put)
                if sys.stderr.isatty() and (not running or time.monotonic() > shown_at + 0.1):
                    shown_at = time.monotonic()
                    progress = f"\r{counts['called']}/{total} called, {counts['failed']:d} failed"
                    print(progress, end="" if running else "\n", file=sys.stderr, flush=True)
                if not running:
                    break
                take_ended(ended.get())
                while not ended.empty():
                    take_ended(ended.get())
        except BaseException:
            canceller.cancel()
            for future in list(running):
                take_ended(future)
            _write(database, table, changes)
            raise


def _write(database: DuckDBPyConnection, table: str, changes: dict[int, _State]) -> None:
    if changes:
        rows = [dict(zip(("id", *_ADDED), (rowid, *state), strict=True)) for rowid, state in changes.items()]
        database.execute(
            f"UPDATE {table} AS t SET status = c.status, reply = c.reply, error = c.error"
            f" FROM (SELECT unnest(from_json(?, '{_FIELDS}'), recursive := true)) AS c"
            f" WHERE t.rowid = c.id AND t.rowid BETWEEN {min(changes)} AND {max(changes)}",
            [json.dumps(rows)],
        )


@contextlib.contextmanager
def _interruptible(canceller: Canceller) -> Iterator[None]:
    """Have Ctrl-C cancel the calls, and raise only after the block. In the middle of a write it would lose results."""
    is_main = threading.current_thread() is threading.main_thread()
    if is_ours := is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, lambda *about: canceller.cancel())
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if canceller.is_set:
        raise KeyboardInterrupt

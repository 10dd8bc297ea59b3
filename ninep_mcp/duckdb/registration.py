"""Add paths and functions to a connection, and attach servers. Only Python does this; for SQL, see statements.py."""

import errno
import os
from collections.abc import Mapping, Sequence
from typing import Any, cast
from weakref import WeakValueDictionary

from duckdb import DuckDBPyConnection

from ninep_mcp.client import Client, Timeout
from ninep_mcp.clientlib.paths import about
from ninep_mcp.clientlib.private import PrivateDaemon
from ninep_mcp.config.values import seconds
from ninep_mcp.duckdb.guard import ARGUMENTS
from ninep_mcp.duckdb.servers import UNGUARDED, Servers
from ninep_mcp.errors import Error
from ninep_mcp.formats import names

_NO_GUARD = f"'{UNGUARDED}', ''"
# to_json is applied once to whatever is given, so that an argument which is itself a call is evaluated once. The
# guard's part comes first, as DuckDB stops binding a definition at a parameter whose type it cannot tell.
_MACROS = """
CREATE OR REPLACE TEMP MACRO mcp_call_tool(server, tool) AS
    mcp_invoke({guard}, 'text', server, tool, NULL),
    (server, tool, arguments) AS mcp_invoke({guard}, 'text', server, tool, to_json(arguments));
CREATE OR REPLACE TEMP MACRO mcp_call_tool_json(server, tool) AS
    mcp_invoke({guard}, 'json', server, tool, NULL)::JSON,
    (server, tool, arguments) AS mcp_invoke({guard}, 'json', server, tool, to_json(arguments))::JSON;
CREATE OR REPLACE TEMP MACRO mcp_get_prompt(server, prompt) AS
    mcp_invoke({no_guard}, 'prompt', server, prompt, NULL),
    (server, prompt, arguments) AS mcp_invoke({no_guard}, 'prompt', server, prompt, to_json(arguments));
CREATE OR REPLACE TEMP MACRO mcp_list_tools(server) AS TABLE
    SELECT it->>'name' AS name, it->>'description' AS description, it->'inputSchema' AS input_schema
    FROM (SELECT unnest(mcp_list('tools', server))::JSON AS it);
CREATE OR REPLACE TEMP MACRO mcp_list_resources(server) AS TABLE
    SELECT it->>'url' AS url, it->>'uri' AS uri, it->>'name' AS name, it->>'mimeType' AS mime_type,
        it->>'description' AS description
    FROM (SELECT unnest(mcp_list('resources', server))::JSON AS it);
"""

_registered: WeakValueDictionary[str, Servers] = WeakValueDictionary()


def servers_of(connection: DuckDBPyConnection) -> Servers | None:
    """Return the database's servers, which its cursors share, or None if register has not been called."""
    if not connection.filesystem_is_registered("mcp"):
        return None
    (key,) = connection.execute("SELECT mcp_list('self', '')[1]").fetchall()[0]
    return _registered[key]


def register(connection: DuckDBPyConnection, *, guard: bool | None = None, **where: str | None) -> None:
    """Add mcp:// paths and the mcp_ functions. The keywords are those of ninep_mcp.client.connect.

    With guard=False, any tool may be called anywhere in a query. Left out, it is as it last was for this database.
    """
    connection, client = raw(connection), Client(**where)  # which refuses an unknown keyword, as fsspec would not
    if (servers := servers_of(connection)) is None:
        _add_to_database(connection, servers := Servers(**where))
    elif any(option is not None for option in where.values()):
        servers.client = client
    servers.is_guarded = servers.is_guarded if guard is None else guard
    connection.execute(_MACROS.format(guard=ARGUMENTS if servers.is_guarded else _NO_GUARD, no_guard=_NO_GUARD))


def raw(connection: Any) -> DuckDBPyConnection:
    """Return DuckDB's own connection, given that or what wrap() made of it."""
    return connection if isinstance(connection, DuckDBPyConnection) else connection.raw


def servers_for(connection: DuckDBPyConnection) -> Servers:
    """Return the database's servers, and register the connection if nothing has been."""
    if servers_of(connection) is None:
        register(connection)
    return cast(Servers, servers_of(connection))


def _add_to_database(connection: DuckDBPyConnection, servers: Servers) -> None:
    connection.register_filesystem(servers)

    def define(name: str, function: Any, arguments: int, result: Any, **options: Any) -> None:
        servers.functions.append(function)
        parameters: Any = ["VARCHAR"] * arguments
        connection.create_function(name, function, parameters, result, **options)

    # side_effects keeps DuckDB from making one call serve many rows.
    define("mcp_invoke", servers.invoke, 6, "VARCHAR", null_handling="special", side_effects=True)
    define("mcp_list", servers.listed, 2, "VARCHAR[]", side_effects=True)
    define("mcp_see_tool", servers.guard.see_tool, 2, "VARCHAR")
    define("mcp_see_query", servers.guard.see_query, 2, "BIGINT", null_handling="special", side_effects=True)
    define("mcp_bind", servers.guard.bind, 1, "VARCHAR")
    _registered[str(id(servers))] = servers


def attach(
    connection: DuckDBPyConnection,
    name: str,
    url: str,
    *,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: Timeout = None,
    allowed_resource_schemes: Sequence[str] | None = None,
    replace: bool = False,
) -> None:
    """Add a server that is in no config file: stdio:///PATH, stdio://COMMAND, or an http(s) URL. It is started now."""
    if isinstance(args, str) or isinstance(allowed_resource_schemes, str):
        raise Error(errno.EINVAL, "args and allowed_resource_schemes must be lists")
    if names.split_url(f"{name}/")[0] != name or not names.short_name(name):
        raise Error(errno.EINVAL, f"{name!r} cannot name a server; use a word, or @scope/word")
    check_timeout(None if timeout == "never" else timeout)
    if url.startswith("stdio://"):
        entry = {"command": [url.removeprefix("stdio://"), *map(str, args)], "env": _texts(env), "cwd": os.getcwd()}
    elif url.startswith(("http://", "https://")):
        entry = {"url": url, "headers": _texts(headers)}
    else:
        raise Error(errno.EINVAL, f"{name}: the URL must begin with stdio://, http:// or https://")
    register(connection)
    servers = servers_for(raw(connection))
    servers.forget_open_files()
    with servers.lock:
        if name in servers.entries and not replace:
            raise Error(errno.EEXIST, f"{name} is already attached")
        if servers.daemon is None:
            servers.daemon = PrivateDaemon()
            servers.attached = Client(address=servers.daemon.socket, view="owner")
        entries = {**servers.entries, name: {**entry, "timeout": timeout, "idle_timeout": "never"}}
        try:
            servers.daemon.configure(entries)
            with servers.attached.connection() as link, about(name):
                link.write([*names.server_path(name), ".ctl"], b"connect")
        except BaseException:
            servers.daemon.configure(servers.entries)
            raise
        schemes = allowed_resource_schemes
        servers.schemes[name] = None if schemes is None else frozenset(each.lower() for each in schemes)
        servers.entries = entries


def detach(connection: DuckDBPyConnection, name: str) -> None:
    """Stop an attached server."""
    servers = servers_of(raw(connection))
    if servers is None or servers.daemon is None or name not in servers.entries:
        raise Error(errno.ENOENT, f"{name} is not attached")
    with servers.lock:
        del servers.entries[name], servers.schemes[name]
        servers.daemon.configure(servers.entries)


def check_timeout(timeout: Timeout) -> None:
    if timeout is not None and seconds(timeout if isinstance(timeout, str) else f"{timeout:f}") is None:
        raise Error(errno.EINVAL, f"timeout must be seconds, or like 30s or 10m (above 0, at most a year): {timeout!r}")


def _texts(pairs: Mapping[str, str] | None) -> dict[str, str]:
    return {name: str(value) for name, value in (pairs or {}).items()}

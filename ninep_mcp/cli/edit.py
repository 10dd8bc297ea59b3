"""mcpfs add, remove and list. An edit returns once a running daemon has applied it."""

import errno
import os
import re
import shlex
import shutil
import sys
from typing import Any

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import Options, target_of, with_usage
from ninep_mcp.clientlib import editing
from ninep_mcp.config import entries, load, places, store
from ninep_mcp.config.folder import open_config
from ninep_mcp.config.records import Broken, Server
from ninep_mcp.errors import Error, UsageError
from ninep_mcp.formats import names
from ninep_mcp.runtime import mount_table


@with_usage("""Usage: mcpfs add [options] [-e KEY=VALUE]... NAME -- COMMAND...
       mcpfs add [options] [-H HEADER]... NAME --url URL [--sse]

Add a server to servers.json. NAME is a word, or @scope/word. A command will run in the current folder.
At a terminal, the server is then tried.

Options:
  -e KEY=VALUE      set a variable for it; '${auth.token}' stands for what mcpfs auth stores
  --url URL         a remote server; mcpfs auth logs in to it, or stores its Bearer token
  -H HEADER         send it a header, as 'Name: value'
  --sse             it has the older HTTP+SSE transport, so do not try the newer first
""")
def add_(options: Options) -> None:
    name, entry = options["NAME"], _program(options) if options["COMMAND"] else _remote(options)
    folder = editing.folder_to_edit(options["--config"])
    with folder.editing():
        editing.check_name(name, {names.short_name(each): each for each in load.read(folder).servers})
        store.put_server(folder, name, entry)
    editing.apply(folder)
    command = entry.get("command", "$")
    note = editing.stale_token_note(folder, name, entry)
    if sys.stdout.isatty() and not note:
        _try(options, name)
    elif not re.search(r"[$~ ]", command) and not shutil.which(command, path=entry.get("env", {}).get("PATH")):
        output.complain(f"added {name}, but there is no command {command} yet")
    if note:
        output.complain(f"added {name}; {note}")


def _try(options: Options, name: str) -> None:
    from ninep_mcp import diagnosis

    try:
        output.complain(f"added {name}; trying it")
        found = diagnosis.examine(target_of(options), [name], "60s")
    except Error as error:
        output.complain(f"it cannot be tried: {error}")
        return
    for each in found["servers"][:1]:
        output.complain(f"{name} has {diagnosis.tool_count(each)}")
    for each in found["faults"][:1]:
        output.complain(f"{name} does not work yet: {each['fault']}")
        output.complain(f"cure: {each['cure']}")


def _program(options: Options) -> dict[str, Any]:
    command, *args = options["COMMAND"]
    if not command.strip():
        raise UsageError("the command is empty")
    entry: dict[str, Any] = {"transport": "stdio", "command": command, "args": args}
    if env := dict(map(_variable, options["-e"])):
        entry["env"] = env
    if here := _current_folder():
        entry["cwd"] = here.replace("${", "$${")
    return entry


def _remote(options: Options) -> dict[str, Any]:
    url = options["--url"].strip()
    if "${" not in url and (problem := entries.url_problem(url)):
        raise UsageError(f"the URL {problem}")
    entry: dict[str, Any] = {"transport": "sse" if options["--sse"] else "http", "url": url}
    for header in options["-H"]:
        name, colon, value = header.partition(":")
        if not colon or not re.fullmatch(names.HTTP_TOKEN, name.strip()) or not value.isprintable():
            raise UsageError("-H takes 'Name: value', on one line")
        entry.setdefault("headers", {})[name.strip()] = value.strip()
    return entry


@with_usage("""Usage: mcpfs remove [options] NAME

Take a server out of servers.json, and stop it. Its secrets are kept.
""")
def remove_(options: Options) -> None:
    name, folder = options["NAME"], editing.folder_to_edit(options["--config"])
    with folder.editing():
        # Not the whole config: removing a server is how a clash between two is fixed.
        if name not in store.server_map(store.document(folder, store.SERVERS)):
            editing.require(folder, name)
            raise Error(errno.EPERM, f"{name} is in {folder.where(store.YAML)}, which mcpfs never rewrites")
        store.remove_server(folder, name)
    editing.apply(folder)


@with_usage("""Usage: mcpfs list [options]

Show the servers in the config, with secrets masked. This starts nothing.

Options:
  --json            as a JSON array
""")
def list_(options: Options) -> None:
    servers = [_listed(server) for _, server in sorted(load.load(open_config(options["--config"])).servers.items())]
    output.json_or_table(options["--json"], servers, ((each["name"], _summary(each)) for each in servers))


def _variable(pair: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    if not name or not equals:
        raise UsageError("-e takes KEY=VALUE")
    return name, value


def _current_folder() -> str | None:
    """Return the current folder; None if it is gone, or inside the tree, where a server would keep the mount busy."""
    try:
        here = os.getcwd()
    except OSError:
        return None
    ours = [mount.folder for mount in mount_table.read("9p") if mount.marked or mount.source == places.owner_socket()]
    return None if any(mount_table.is_within(here, folder) for folder in ours) else here


def _listed(server: Server) -> dict[str, Any]:
    shown = server.shown if isinstance(server.shown, dict) else {}
    error = server.target.reason if isinstance(server.target, Broken) else None
    login = server.login and ("needed" if server.login.is_needed else "active")
    return {**shown, "name": server.name, "error": error, "login": login}


def _summary(server: dict[str, Any]) -> str:
    parts = [server.get(key) or [] for key in ("command", "args", *entries.URL_KEYS)]
    text = " ".join(shlex.join(map(str, part)) if isinstance(part, list) else str(part) for part in parts).strip()
    text += f" (login {server['login']})" if server["login"] else ""
    return f"{text} (error: {server['error']})".strip() if server["error"] else text

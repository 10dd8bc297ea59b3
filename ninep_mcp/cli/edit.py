"""mcpfs add, remove, auth and list. An edit returns once a running daemon has applied it."""

import errno
import os
import re
import shlex
import shutil
import sys
from typing import Any

from ninep_mcp import names
from ninep_mcp.cli import mounts, output, reach
from ninep_mcp.cli.usage import Options, UsageError, parse
from ninep_mcp.config import load, places, store
from ninep_mcp.config.folder import Folder, decode
from ninep_mcp.config.records import Broken, Server
from ninep_mcp.errors import Error, suggestion

_ADD = """Usage: mcpfs add [options] [-e KEY=VALUE]... NAME -- COMMAND...

Add a server to servers.json. NAME is a word, or @scope/word. The command will run in the current folder.

Options:
  -e KEY=VALUE      set a variable for it; '${auth.token}' stands for what mcpfs auth stores
"""
_REMOVE = """Usage: mcpfs remove [options] NAME

Take a server out of servers.json, and stop it. Its secrets are kept.

Options:
"""
_AUTH = """Usage: mcpfs auth [options] NAME [--] TOKEN

Store a server's secret, which its entry uses as ${auth.token}. A TOKEN of - is read from standard input.

Options:
  --key KEY         store it as ${auth.KEY} [default: token]
"""
_LIST = """Usage: mcpfs list [options]

Show the servers in the config, with secrets masked. This starts nothing.

Options:
  --json            as a JSON array
"""
_MAX_TOKEN = 1 << 20


def add_(words: list[str]) -> None:
    options = parse("add", _ADD, words)
    name, (command, *args) = options["NAME"], options["COMMAND"]
    if not re.fullmatch(r"(@[^/]+/)?[^/@][^/]*", name) or not name.isprintable() or name != name.strip():
        raise UsageError(f"{name!r} cannot name a server; use a word, or @scope/word")
    if not command.strip():
        raise UsageError("the command is empty")
    entry: dict[str, Any] = {"transport": "stdio", "command": command, "args": args}
    if env := dict(map(_variable, options["-e"])):
        entry["env"] = env
    here = _current_folder()
    if here is not None:
        entry["cwd"] = here.replace("${", "$${")
    folder = open_folder(options)
    with folder.editing():
        known = {names.short_name(each): each for each in load.read(folder).servers}
        if other := known.get(names.short_name(name)):
            clash = "already exists" if other == name else f"would share its short name with {other}"
            raise Error(errno.EEXIST, f"the server {name} {clash}; remove that first, or choose another name")
        store.put_server(folder, name, entry)
    apply(folder)
    if not re.search(r"[$~ ]", command) and not shutil.which(command, path=env.get("PATH")):
        output.complain(f"added {name}, but there is no command {command} yet")


def remove_(words: list[str]) -> None:
    options = parse("remove", _REMOVE, words)
    name, folder = options["NAME"], open_folder(options)
    with folder.editing():
        # Not the whole config: removing a server is how a clash between two is mended.
        if name not in store.server_map(store.document(folder, store.SERVERS)):
            _require(folder, name)
            raise Error(errno.EPERM, f"{name} is in {folder.where(store.YAML)}, which mcpfs never rewrites")
        store.remove_server(folder, name)
    apply(folder)


def auth_(words: list[str]) -> None:
    options = parse("auth", _AUTH, words)
    name, key, folder = options["NAME"], options["--key"], open_folder(options)
    if not re.fullmatch(r"\w[-\w.]*", key):
        raise UsageError(f"{key!r} cannot be a key; use letters, digits and _")
    _require(folder, name)
    token = (_read_token() if options["TOKEN"] == "-" else options["TOKEN"]).strip()
    if not token or "\0" in token:
        raise UsageError("the token is empty" if not token else "the token holds a NUL")
    with folder.editing():
        store.put_auth(folder, name, key, token)
    apply(folder)


def list_(words: list[str]) -> None:
    options = parse("list", _LIST, words)
    servers = [_listed(server) for _, server in sorted(load.load(open_folder(options)).servers.items())]
    if options["--json"]:
        output.as_json(servers)
    else:
        output.table([(each["name"], _summary(each)) for each in servers])


def open_folder(options: Options) -> Folder:
    return Folder(places.config_folder(options["--config"]))


def apply(folder: Folder) -> None:
    if client := reach.of_folder(folder.path):
        with client:
            try:
                client.write([".ctl"], b"reload")
            except Error as error:
                raise Error(error.errno, f"saved, but the daemon has not applied it: {error}") from None


def _require(folder: Folder, name: str) -> None:
    known = list(load.read(folder).servers)
    if name not in known:
        raise Error(errno.ENOENT, f"there is no server {name}{suggestion(name, known) or '; mcpfs add makes one'}")


def _variable(pair: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    if not name or not equals:
        raise UsageError("-e takes KEY=VALUE")
    return name, value


def _current_folder() -> str | None:
    """None if it is gone, or inside the tree, where a server would keep the mount busy."""
    try:
        here = os.getcwd()
    except OSError:
        return None
    ours = [mount.folder for mount in mounts.all_9p() if mount.marked or mount.source == places.owner_socket()]
    return None if any(mounts.is_within(here, folder) for folder in ours) else here


def _read_token() -> str:
    if sys.stdin.isatty():
        import getpass

        try:
            return getpass.getpass("Token: ")
        except EOFError:
            return ""
    data = sys.stdin.buffer.read(_MAX_TOKEN + 1)
    if len(data) > _MAX_TOKEN:
        raise UsageError(f"the token is longer than {_MAX_TOKEN} bytes")
    return decode(data, "standard input")


def _listed(server: Server) -> dict[str, Any]:
    shown = server.shown if isinstance(server.shown, dict) else {}
    error = server.target.reason if isinstance(server.target, Broken) else None
    return {**shown, "name": server.name, "error": error}


def _summary(server: dict[str, Any]) -> str:
    parts = [server.get(key) or [] for key in ("command", "args")]
    text = " ".join(shlex.join(map(str, part)) if isinstance(part, list) else str(part) for part in parts).strip()
    return f"{text} (error: {server['error']})".strip() if server["error"] else text

"""mcpfs add, import, remove and list. An edit returns once a running daemon has applied it."""

import contextlib
import errno
import json
import os
import re
import shlex
import shutil
import sys

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import Options, target_of, with_usage
from ninep_mcp.clientlib import editing
from ninep_mcp.clientlib.daemon import Json
from ninep_mcp.config import entries, foreign, foreign_entry, load, places, registry, secrets, store
from ninep_mcp.config.folder import Folder, open_config
from ninep_mcp.config.records import Broken
from ninep_mcp.errors import Error, UsageError
from ninep_mcp.formats import names
from ninep_mcp.runtime import mount_table

_STILL = "where only a command under mcpfs exec cannot read it"
_DIFFERS = "this entry differs, and calls go to the other; to use this one, give its file to --config"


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
    folder = _folder_to_edit(options["--config"])
    with folder.editing():
        _check_name(name, {names.short_name(each): each for each in load.read(folder).servers})
        store.put_server(folder, name, entry)
    editing.apply(folder)
    command = entry.get("command", "$")
    note = _stale_token_note(folder, name, entry)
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


def _program(options: Options) -> Json:
    command, *args = options["COMMAND"]
    if not command.strip():
        raise UsageError("the command is empty")
    entry: Json = {"transport": "stdio", "command": command, "args": args}
    for pair in options["-e"]:
        name, equals, value = pair.partition("=")
        if not name or not equals:
            raise UsageError("-e takes KEY=VALUE")
        entry.setdefault("env", {})[name] = value
    if here := _current_folder():
        entry["cwd"] = here.replace("${", "$${")
    return entry


def _remote(options: Options) -> Json:
    url = options["--url"].strip()
    if "${" not in url and (problem := entries.url_problem(url)):
        raise UsageError(f"the URL {problem}")
    entry: Json = {"transport": "sse" if options["--sse"] else "http", "url": url}
    for header in options["-H"]:
        name, colon, value = header.partition(":")
        if not colon or not re.fullmatch(names.HTTP_TOKEN, name.strip()) or not value.isprintable():
            raise UsageError("-H takes 'Name: value', on one line")
        entry.setdefault("headers", {})[name.strip()] = value.strip()
    return entry


@with_usage("""Usage: mcpfs import [options] [FILE...]

Add the servers in another program's config: Claude Desktop or Code, Cursor, Windsurf, VS Code, Gemini CLI, Codex,
Zed, opencode, Continue, mcporter, mcpd or one like them. With no FILE, look in their usual places. An entry that
exists is never changed.
""")
def import_(options: Options) -> int:
    files = options["FILE"] or list(filter(os.path.exists, foreign.usual_places()))
    if not files:
        raise Error(errno.ENOENT, "found no other program's config in the home folder; name a FILE")
    folder, status = _folder_to_edit(options["--config"]), 0
    with folder.editing():
        known = {names.short_name(each): each for each in load.read(folder).servers}
        for path in files:
            try:
                found = list(foreign.servers_in(path))
            except Error as error:
                output.complain(error.message)
                status = 1
                continue
            for each in {path, *(file for each in found if (file := _env_file(each)))}:
                registry.add(registry.IMPORTED, each)
            lines = [f"{path}:" if found else f"{path}: no servers"]
            lines += [f"  {line}" for each in found for line in _take(folder, each, known)]
            output.table([(line,) for line in lines])
            status = status or int(not found and bool(options["FILE"]))
    editing.apply(folder)
    return status


def _take(folder: Folder, found: foreign.Found, known: dict[str, str]) -> list[str]:
    """Add one server, and return the lines that report what was done."""
    name, notes = found.name, list[str]()
    try:
        entry: Json = foreign_entry.convert(found, notes)
        stored = store.read_auth(folder, name)
        _check_name(name, known, any_form=True)
    except Error as error:
        is_other = error.errno == errno.EEXIST and name in known.values() and _differs(folder, name, entry, stored)
        return [f"skipped {name}: {error}", *[f"  {_DIFFERS}"] * is_other]
    notes += filter(None, [_stale_token_note(folder, name, entry)])
    auth = dict(stored)
    if keys := secrets.move_to_auth(entry, auth):
        where = " and ".join(filter(None, [found.table.file, _env_file(found)]))
        notes[:0] = f"copied to {store.auth_file(name)}: {', '.join(keys)}", f"still in {where}, {_STILL}"
    needed = re.findall(r"(?<!\$)\$\{(?:env:)?(\w+)\}", json.dumps(entry))
    notes += [f"it cannot start until {each} is set for the daemon" for each in needed if each not in os.environ]
    for key in [key for key in keys if key not in stored]:  # first, so that the entry never lacks them
        store.put_auth(folder, name, key, auth[key])
    store.put_server(folder, name, entry)
    known[names.short_name(name)] = name
    return [f"added {name}", *(f"  {note}" for note in dict.fromkeys(notes))]


def _env_file(found: foreign.Found) -> str:
    with contextlib.suppress(Error):
        return foreign_entry.env_file(found.table.table(found.name), found)
    return ""


def _differs(folder: Folder, name: str, entry: Json, stored: dict[str, str]) -> bool:
    """Return whether the server that has a name is another than importing this entry would have made."""
    secrets.move_to_auth(entry, dict(stored))
    return bool(load.read(folder).servers[name][name] != entry)


@with_usage("""Usage: mcpfs remove [options] NAME

Take a server out of servers.json, and stop it. Its secrets are kept.
""")
def remove_(options: Options) -> None:
    name, folder = options["NAME"], _folder_to_edit(options["--config"])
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
    servers = []
    for _, server in sorted(load.load(open_config(options["--config"])).servers.items()):
        shown = server.shown if isinstance(server.shown, dict) else {}
        error = server.target.reason if isinstance(server.target, Broken) else None
        login = server.login and ("needed" if server.login.is_needed else "active")
        servers.append({**shown, "name": server.name, "error": error, "login": login})
    output.json_or_table(options["--json"], servers, ((each["name"], _summary(each)) for each in servers))


def _current_folder() -> str | None:
    """Return the current folder; None if it is gone, or inside the tree, where a server would keep the mount busy."""
    ours = [mount.folder for mount in mount_table.read("9p") if mount.marked or mount.source == places.owner_socket()]
    with contextlib.suppress(OSError):
        here = os.getcwd()
        return None if any(mount_table.is_within(here, folder) for folder in ours) else here
    return None


def _summary(server: Json) -> str:
    parts = [server.get(key) or [] for key in ("command", "args", *entries.URL_KEYS)]
    text = " ".join(shlex.join(map(str, part)) if isinstance(part, list) else str(part) for part in parts).strip()
    text += f" (login {server['login']})" if server["login"] else ""
    return f"{text} (error: {server['error']})".strip() if server["error"] else text


def _check_name(name: str, known: dict[str, str], *, any_form: bool = False) -> None:
    """Raise if a new server cannot have this name. known has the names in use, by their short names."""
    well_formed = re.fullmatch(r"(@[^/]+/)?[^/@][^/]*", name) and name.isprintable() and name == name.strip()
    if not (well_formed or any_form) or not names.short_name(name) or name == store.WRAPPER:
        raise UsageError(f"{name!r} cannot name a server; use a word, or @scope/word")
    if other := known.get(names.short_name(name)):
        clash = "already exists" if other == name else f"would share its short name with {other}"
        raise Error(errno.EEXIST, f"the server {name} {clash}")


def _stale_token_note(folder: Folder, name: str, entry: Json) -> str | None:
    """Return a warning if a stored token, such as a removed server's, would be sent to the new server's URL."""
    with contextlib.suppress(Error):
        if "url" in entry and "token" in store.read_auth(folder, name):
            return f"it will be sent the token that is already in {folder.where(store.auth_file(name))}"
    return None


def _folder_to_edit(config: str | None) -> Folder:
    if source := places.config_file(config):
        raise Error(errno.EPERM, f"{source} is used in place and never written; edit it yourself")
    return open_config(config)

"""mcpfs import."""

import contextlib
import errno
import json
import os
import re
from typing import Any

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import parse
from ninep_mcp.clientlib import editing
from ninep_mcp.config import foreign, foreign_entry, load, registry, secrets, store
from ninep_mcp.config.folder import Folder
from ninep_mcp.errors import Error
from ninep_mcp.formats import names

_IMPORT = """Usage: mcpfs import [options] [FILE...]

Add the servers in another program's config: Claude Desktop or Code, Cursor, Windsurf, VS Code, Gemini CLI, Codex,
Zed, opencode, Continue, mcporter, mcpd or one like them. With no FILE, look in their usual places. An entry that
exists is never changed.
"""
_STILL = "where only a command under mcpfs exec cannot read it"
_DIFFERS = "this entry differs, and calls go to the other; to use this one, give its file to --config"


def import_(words: list[str]) -> int:
    options = parse("import", _IMPORT, words)
    files = options["FILE"] or list(filter(os.path.exists, foreign.usual_places()))
    if not files:
        output.complain("found no other program's config in the home folder; name a FILE")
        return 1
    folder, status = editing.folder_to_edit(options["--config"]), 0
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
        entry: dict[str, Any] = foreign_entry.convert(found, notes)
        stored = store.read_auth(folder, name)
        editing.check_name(name, known, any_form=True)
    except Error as error:
        is_other = error.errno == errno.EEXIST and name in known.values() and _differs(folder, name, entry, stored)
        return [f"skipped {name}: {error}", *[f"  {_DIFFERS}"] * is_other]
    notes += filter(None, [editing.stale_token_note(folder, name, entry)])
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


def _differs(folder: Folder, name: str, entry: dict[str, Any], stored: dict[str, str]) -> bool:
    """Return whether the server that has a name is another than importing this entry would have made."""
    secrets.move_to_auth(entry, dict(stored))
    return bool(load.read(folder).servers[name][name] != entry)

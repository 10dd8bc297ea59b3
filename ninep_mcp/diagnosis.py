"""Find faults, for mcpfs doctor. The daemon finds most, in .doctor; those that it cannot see are found here."""

import contextlib
import json
import os
import shlex
from collections.abc import Iterator

from ninep_mcp.clientlib import daemon
from ninep_mcp.clientlib.daemon import Json
from ninep_mcp.clientlib.target import Target
from ninep_mcp.config import in_place, load, places
from ninep_mcp.config.folder import open_config, read_text
from ninep_mcp.config.secrets import MARKER, Masker
from ninep_mcp.confine import exposed, launcher
from ninep_mcp.confine.hidden import with_backups
from ninep_mcp.errors import Error
from ninep_mcp.mount import table
from ninep_mcp.relay.upstream import CONNECTED, RECONNECTING


def examine(target: Target, only: list[str], timeout: str) -> Json:
    """Return the servers that work, the faults and the notes. only names the servers to look at, if not all."""
    target.refuse_address()
    config, faults = target.config, []
    found: Json = {"servers": [], "faults": []}
    try:
        load.load(open_config(config))
        client = target.running() or target.start()[0]
    except Error as error:
        faults.append({"fault": error.message, "cure": "edit the config, and run mcpfs doctor again"})
    else:
        if daemon.is_same_version(client):
            found = json.loads(client.query([".doctor"], "\n".join([timeout, *only]).encode(errors="replace")))
        else:
            fault = "the daemon is older than this command, or is another installation's"
            faults.append({"fault": fault, "cure": "mcpfs restart"})
    faults += [*found["faults"], *(() if only else _of_mounts())]
    named = f"mcpfs --config {shlex.quote(config)} " if config and "config" in target.given else "mcpfs "
    faults = [{**each, "cure": each["cure"].replace("mcpfs ", named)} for each in faults]
    notes = [*_notes(config, found["servers"]), *(() if only else _of_keys(config))]
    return {"servers": found["servers"], "faults": faults, "notes": notes}


def _of_keys(config: str | None) -> Iterator[Json]:
    """Say whether exec can work here, and where a secret lies outside the config folder."""
    folder = places.config_folder(config)
    why_not = "MCPFS_UNCONFINED is set" if places.is_confinement_off() else launcher.problem(folder)
    yield {"note": f"this machine cannot confine: {why_not}" if why_not else "this machine can confine"}
    secrets = exposed.secrets(config)[0]
    for path in dict.fromkeys(with_backups(exposed.files(os.getcwd()))):
        with contextlib.suppress(Error):
            if Masker(secrets, MARKER)(text := read_text(path, path, limit=128 << 20) or "") != text:
                yield {"note": f"a secret is still in {path}; only under mcpfs exec is it hidden", "file": path}


def _of_mounts() -> Iterator[Json]:
    for each in table.conditions([places.owner_socket()]):
        if each.health not in (CONNECTED, RECONNECTING):
            folder, fault = shlex.quote(each.folder), each.error or f"it is {each.health}"
            cure = f"mcpfs umount {folder}, and then mcpfs mount it again with the options that it had"
            yield {"mount": each.folder, "fault": fault, "cure": cure}


def _notes(config: str | None, working: list[Json]) -> Iterator[Json]:
    """Say where a server of a file that is used in place differs from how its own program would run it."""
    notes = in_place.read(source).notes if working and (source := places.config_file(config)) else {}
    for name in dict.fromkeys(each["server"] for each in working):
        yield from ({"server": name, "note": note} for note in dict.fromkeys(notes.get(name, ())))


def tool_count(server: Json) -> str:
    return f"{server['tools']} tool{'s' * (server['tools'] != 1)}"

"""Reach a daemon that is running, ask how it is, and wait for its end. target.py chooses which.

Where a function takes control, that asks for a connection for status or stop. It gets in past the owner's limits, and
gives up within seconds on a daemon that does not answer.
"""

import contextlib
import errno
import os

from ninep_mcp import __version__
from ninep_mcp.config import places
from ninep_mcp.errors import Error, from_os
from ninep_mcp.ninep.client import Client, Lost, NoSuchName
from ninep_mcp.ninep.codec import CONTROL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Json = dict[str, "Any"]  # an object. It is here for the modules that must not import typing
BUSY = 75  # the exit status of mcpfs serve --auto when another daemon has the config folder
PATIENCE = 60.0  # for a daemon to start or to end
CONTROL_PATIENCE = 5.0


class TooOld(Error):
    def __init__(self) -> None:
        super().__init__(errno.ENOTSUP, "the daemon is older than this command; run mcpfs restart")


def of_folder(folder: str, *, control: bool = False) -> Client | None:
    """Connect to the daemon that serves this config folder, wherever it listens."""
    pid = socket = ""
    with contextlib.suppress(OSError), open(os.path.join(folder, places.DAEMON_FILE), "rb") as file:
        pid, _, socket = os.fsdecode(file.read(4096)).removesuffix("\n").partition("\n")
    client = at(socket, control=control) if socket else None
    if client is not None and client.peer is not None and client.peer.pid and str(client.peer.pid) != pid:
        client.close()  # the note was left by a daemon that was killed
        return None
    return client


def at(socket: str, *, control: bool = False) -> Client | None:
    try:
        return Client(socket, CONTROL, CONTROL_PATIENCE) if control else Client(socket)
    except (FileNotFoundError, ConnectionRefusedError, Lost):
        return None
    except OSError as error:
        raise from_os(error, f"cannot reach the daemon at {socket}") from None


def facts(client: Client) -> Json:
    """Return the first few fields of a report, which cost less."""
    return _parsed(read_facts(client))


def read_facts(client: Client) -> bytes:
    try:
        return client.read([".facts"])
    except NoSuchName:
        raise TooOld from None


def report(client: Client) -> Json:
    return _parsed(client.read([".status.json"]))


def _parsed(text: bytes) -> Json:
    import json

    return dict(json.loads(text))


def is_same_version(client: Client) -> bool:
    with contextlib.suppress(TooOld):
        return bool(facts(client)["version"] == __version__)
    return False


def sockets(facts: Json) -> list[str]:
    """Return the addresses of every view. Only the owner is told of any."""
    return [each for listeners in facts.get("views", {}).values() for each in listeners]


def config_problem(facts: Json) -> str:
    """Return what to say about the config. A view is told that it is old, but not why."""
    if facts.get("config_is_old"):
        return f"the last good config is still in force: {facts['config_error'] or 'its owner can see why'}"
    return facts["config_error"] or ""


def ask_to_end(client: Client, word: str) -> None:
    """Write stop or release, and if the daemon takes it, wait: the connection lasts until it has exited."""
    import select

    grace: float | None = 0
    with contextlib.suppress(Lost):
        client.write([".ctl"], word.encode())
        about = report(client)
        if not about["stopping"]:
            return
        grace = about["shutdown_timeout"]
    if not select.select([client], [], [], None if grace is None else grace + PATIENCE)[0]:
        raise Error(errno.ETIMEDOUT, "the daemon has not ended")

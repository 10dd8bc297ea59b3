"""Finding the daemon, starting it, and waiting for its end."""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ninep_mcp.cli import output
from ninep_mcp.config import places
from ninep_mcp.errors import Error, from_os
from ninep_mcp.ninep.client import Client, Lost

if TYPE_CHECKING:
    import subprocess

BUSY = 75  # the exit status of mcpfs serve --auto when another daemon has the config folder
_PATIENCE = 60.0


def of_folder(folder: str) -> Client | None:
    """The daemon that serves this config folder, wherever it listens."""
    try:
        with open(os.path.join(folder, places.DAEMON_FILE), "rb") as file:
            pid, _, socket = os.fsdecode(file.read(4096)).removesuffix("\n").partition("\n")
    except OSError:
        return None
    client = at(socket) if socket else None
    if client is not None and client.peer is not None and client.peer.pid and str(client.peer.pid) != pid:
        client.close()  # the note was left by a daemon that was killed
        return None
    return client


def running(config: str | None) -> Client | None:
    named = places.named_socket()
    own = None if named and not config else of_folder(places.config_folder(config))
    if own is None and (client := at(places.owner_socket())):
        _check(client, places.named_config(config) if config or not named else None, socket_chosen=bool(named))
        return client
    return own or (of_folder(places.config_folder(config)) if named and not config else None)


def connect(options: Mapping[str, Any]) -> Client:
    """The daemon, started if none answers."""
    config = options.get("--config")
    client = running(config) or start(config)[0]
    if problem := client.read([".config", "error"]):
        output.complain(f"the last good config is still in force: {problem.decode()}")
    return client


def start(config: str | None, *, foreground: bool = False) -> "tuple[Client, subprocess.Popen[bytes]]":
    import subprocess

    socket = places.owner_socket()
    places.make_socket_folder(socket)
    named = places.named_config(config)
    command = [sys.executable, "-P", "-m", "ninep_mcp", "serve", "--auto", *(["--config", named] if named else [])]
    env = {**os.environ, "MCPFS_SOCKET": socket}
    deadline = time.monotonic() + _PATIENCE
    with open(os.open(f"{socket}.log", os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600), "r+b") as log:
        if log.seek(0, os.SEEK_END) > 1 << 20:
            log.truncate(0)
        before = log.seek(0, os.SEEK_END)
        child = None
        while time.monotonic() < deadline:
            # A daemon that has the folder is either about to answer or about to end.
            if child is None or child.returncode == BUSY:
                child = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=None if foreground else log,
                    env=env,
                    cwd="/",
                    start_new_session=True,
                )
            time.sleep(0.01)
            status = child.poll()
            if client := running(config):
                return client, child
            if status not in (None, BUSY):
                log.seek(before)
                said = log.read().decode(errors="replace").strip().rpartition("\n")[2].removeprefix("mcpfs: ")
                raise Error(errno.ENOTCONN, said or f"the daemon did not start (exit status {status})")
    raise Error(errno.ETIMEDOUT, f"no daemon answered on {socket} within {_PATIENCE:g} s")


def await_end(client: Client) -> None:
    """After a stop: the connection lasts until the daemon has stopped its servers and exited."""
    import select

    if not select.select([client], [], [], _PATIENCE)[0]:
        raise Error(errno.ETIMEDOUT, f"the daemon has not ended after {_PATIENCE:g} s")


def ask_to_end(client: Client, word: str) -> bool:
    """Write stop or release, and wait if the daemon takes it. Returns whether it ended."""
    import json

    with contextlib.suppress(Lost):
        client.write([".ctl"], word.encode())
        if not json.loads(client.read([".status.json"]))["stopping"]:
            return False
    await_end(client)
    return True


def at(socket: str) -> Client | None:
    try:
        return Client(socket)
    except (FileNotFoundError, ConnectionRefusedError, Lost):
        return None
    except OSError as error:
        raise from_os(error, f"cannot reach the daemon at {socket}") from None


def _check(client: Client, named_config: str | None, *, socket_chosen: bool) -> None:
    """Be sure that this is the daemon that was meant."""
    if not socket_chosen and client.peer is not None and client.peer.uid not in (0, os.getuid()):
        raise Error(errno.EACCES, f"{client.address} is served by another user (uid {client.peer.uid})")
    if named_config is not None:
        theirs = os.fsdecode(client.read([".config", "folder"])).removesuffix("\n")
        if os.path.realpath(theirs) != os.path.realpath(named_config):
            raise Error(errno.EADDRINUSE, f"{client.address} serves {theirs}; set MCPFS_SOCKET to run a second daemon")

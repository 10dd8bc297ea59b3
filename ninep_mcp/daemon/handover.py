"""Replace the daemon with the installed version, in the same process.

The listening sockets and the lock on the config folder stay open across the exec. So a client that comes meanwhile
waits in a socket's backlog, and no command starts a daemon of its own. A later release reads what this one writes.
"""

import json
import os
import socket
import sys
from typing import NamedTuple, NoReturn

from ninep_mcp.runtime.processes import python_command

_VARIABLE = "MCPFS_HANDOVER"


class Handover(NamedTuple):
    folder: tuple[str, int] | None  # its path, and the descriptor that has its lock
    listeners: dict[str, socket.socket]  # by the address that was asked for
    activated: list[tuple[str, socket.socket]]  # those from systemd, each with its view


def receive() -> Handover:
    """Return what the last daemon left for this one; nothing, unless this is a restart."""
    given = json.loads(os.environ.pop(_VARIABLE, "{}"))
    if given.get("pid") != os.getpid():
        return Handover(None, {}, [])

    def opened(fd: int) -> socket.socket:
        os.set_inheritable(fd, False)
        return socket.socket(fileno=fd)

    path, lock = given["folder"]
    os.set_inheritable(lock, False)
    listeners = {where: opened(fd) for where, fd in given["listeners"].items()}
    return Handover((path, lock), listeners, [(view, opened(fd)) for view, fd in given["activated"]])


def replace(options: list[str], left: Handover) -> NoReturn:
    """Run mcpfs serve with these options in place of this program."""

    def passed(fd: int) -> int:
        os.set_inheritable(fd, True)
        return fd

    assert left.folder is not None
    given: dict[str, object] = {"pid": os.getpid(), "folder": [left.folder[0], passed(left.folder[1])]}
    given["listeners"] = {where: passed(each.fileno()) for where, each in left.listeners.items()}
    given["activated"] = [[view, passed(each.fileno())] for view, each in left.activated]
    os.environ[_VARIABLE] = json.dumps(given)
    os.execv(sys.executable, python_command("ninep_mcp", "serve", *options))

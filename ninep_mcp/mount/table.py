"""Say how our 9P mounts are. Only is_alive and condition access a mount itself."""

import contextlib
import os
from collections.abc import Collection
from typing import NamedTuple

from ninep_mcp.relay import server
from ninep_mcp.relay.upstream import CONNECTED, RECONNECTING
from ninep_mcp.runtime import mount_table

DEAD = "dead"


class Condition(NamedTuple):
    folder: str
    health: str
    address: str  # of the daemon
    view: str | None = None
    relay: int | None = None  # its pid
    error: str | None = None


def at(folder: str) -> mount_table.Mount | None:
    return next((mount for mount in reversed(mount_table.read("9p")) if mount.folder == folder), None)


def conditions(sockets: Collection[str]) -> list[Condition]:
    """Return how the mounts are that mcpfs mount has made, and those made by hand from these sockets."""
    every = mount_table.read("9p")
    return [condition(it) for it in every if it.marked or it.source in sockets or server.health(it.source)]


def condition(mount: mount_table.Mount) -> Condition:
    """Return how a mount is. A dead one will never work again: it has lost its relay, or with none, its daemon."""
    folder, facts = mount.folder, server.health(mount.source)
    if facts is None:
        return Condition(folder, CONNECTED if is_alive(mount) else DEAD, mount.source)
    if facts["health"] not in (CONNECTED, RECONNECTING):  # it tries again only when it is used
        is_alive(mount)
        facts = server.health(mount.source) or facts
    return Condition(folder, facts["health"], facts["address"], facts["view"], facts["pid"], facts["error"] or None)


def is_alive(mount: mount_table.Mount) -> bool:
    """Return whether a mount works now."""
    try:
        os.statvfs(mount.folder)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def kernel_has_v9fs() -> bool:
    """Return whether v9fs is loaded, or is a module that mount(8) will load."""
    for path, sign in (("/proc/filesystems", b"\t9p\n"), (f"/lib/modules/{os.uname().release}/modules.dep", b"/9p.ko")):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if sign in file.read():
                return True
    return False

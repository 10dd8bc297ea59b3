"""Read the kernel's table of 9P mounts. Only is_alive accesses a mount itself."""

import os
import re
from typing import NamedTuple

TABLE = "/proc/self/mountinfo"
MARK = "uname=mcpfs"  # the daemon ignores the name, and the kernel shows it


class Mount(NamedTuple):
    folder: str
    source: str
    marked: bool


def all_9p() -> list[Mount]:
    try:
        with open(TABLE, "rb") as table:
            lines = [line.rstrip(b"\n").split(b" ") for line in table]
    except OSError:
        return []
    found = []
    for fields in lines:
        kind, source, options = fields[fields.index(b"-", 6) + 1 :][:3]
        if kind == b"9p":
            where = _unescape(source)
            if b"trans=tcp" in options.split(b","):
                port = re.search(rb"\bport=(\d+)", options)
                where = f"tcp!{where}!{int(port[1]) if port else 564}"
            found.append(Mount(_unescape(fields[4]), where, MARK.encode() in options.split(b",")))
    return found


def at(folder: str) -> Mount | None:
    return next((mount for mount in reversed(all_9p()) if mount.folder == folder), None)


def of_socket(socket: str) -> list[str]:
    return [mount.folder for mount in all_9p() if mount.source == socket]


def is_alive(mount: Mount) -> bool:
    """Return whether a mount still works. It never reconnects, so once its daemon has gone, everything on it fails."""
    try:
        os.statvfs(mount.folder)
    except PermissionError:
        return True
    except OSError:
        return False
    return True


def kernel_has_v9fs() -> bool:
    """Return whether v9fs is loaded, or is a module that mount(8) will load."""
    for path, sign in (("/proc/filesystems", b"\t9p\n"), (f"/lib/modules/{os.uname().release}/modules.dep", b"/9p.ko")):
        try:
            with open(path, "rb") as file:
                if sign in file.read():
                    return True
        except OSError:
            continue
    return False


def is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field))

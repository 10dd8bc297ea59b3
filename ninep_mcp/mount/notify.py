"""Make inotify fire on a .result when a call finishes. mcpfs mount --notify leaves this process running.

inotify sees only changes made through the mount, and only on a file that has been held open since before the watch.
So this holds every .result open, and sets its mtime when the daemon reports a result. It uses a second, detached
mount of the same tree, so the visible one is never busy. It exits when the visible one is unmounted.
"""

import contextlib
import ctypes
import errno
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from ninep_mcp.config.folder import opened
from ninep_mcp.errors import Error
from ninep_mcp.mount import privilege, table
from ninep_mcp.ninep.client import Client
from ninep_mcp.runtime import mount_table
from ninep_mcp.runtime.libc import LIBC
from ninep_mcp.runtime.processes import allow_descriptors, in_thread, python_command, start_detached

_RESULTS = (".result", ".result.json")
_PATIENCE = 20.0  # for servers to start, before mount returns


def start(folder: str, address: str, token: str) -> None:
    """Start the notifying process, and return once it holds the files open."""
    spare = tempfile.mkdtemp(prefix="mcpfs-notify.")
    try:
        if complaint := privilege.run_as_root(["mount", "--bind", folder, spare]):
            raise Error(errno.EIO, f"mounted, but cannot notify: {complaint}")
        try:
            root = os.open(spare, os.O_PATH)
        finally:
            privilege.run_as_root(["umount", "-l", spare])
    finally:
        with contextlib.suppress(OSError):
            os.rmdir(spare)
    command = python_command(__name__, folder, str(root), address)
    helper = start_detached(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[root], cwd="/")
    os.close(root)
    assert helper.stdin is not None and helper.stdout is not None
    helper.stdin.write(token.encode())
    helper.stdin.close()
    if not helper.stdout.readline():
        raise Error(errno.EIO, "mounted, but the process that notifies did not start")


def _folders(root: int, path: str) -> list[str]:
    with contextlib.suppress(OSError), opened(path, os.O_RDONLY | os.O_DIRECTORY, root) as fd, os.scandir(fd) as found:
        return [each.name for each in found if each.name[0] != "." and each.is_dir(follow_symlinks=False)]
    return []


def _servers(root: int) -> Iterator[str]:
    for name in _folders(root, "."):
        yield from (f"{name}/{each}" for each in _folders(root, name)) if name.startswith("@") else [name]


def _hold(root: int, server: str, held: dict[str, int]) -> None:
    """Hold a server's result files open, as they must be before anyone watches. The first time, this starts it."""
    for folder in (server, f"{server}/.prompts"):
        for path in (f"{folder}/{tool}/{file}" for tool in _folders(root, folder) for file in _RESULTS):
            if path not in held:
                with contextlib.suppress(OSError):
                    held[path] = os.open(path, os.O_PATH, dir_fd=root)


def _set_mtime(folder: int, path: str) -> None:
    """Set the mtime alone, as only that counts as MODIFY. os.utime cannot leave the atime out."""
    omit, now = (1 << 30) - 2, (1 << 30) - 1
    LIBC.utimensat(folder, os.fsencode(path), (ctypes.c_long * 4)(0, omit, 0, now), 0)


def _end_with_mount(folder: str) -> None:
    with open(mount_table.TABLE, "rb") as changes:
        while table.at(folder):
            select.select([], [], [changes])
    os._exit(0)


def _main(folder: str, root: int, address: str) -> None:
    allow_descriptors(1 << 20)
    in_thread(_end_with_mount, folder)
    changes = Client(address, sys.stdin.read()).open([".changes"])
    held, known = dict[str, int](), set(_servers(root))
    deadline = time.monotonic() + _PATIENCE
    for thread in [in_thread(_hold, root, server, held) for server in known]:
        thread.join(max(0, deadline - time.monotonic()))
    print("ready", flush=True)
    for line in changes.lines():
        kind, _, path = os.fsdecode(line).partition(" ")
        if kind == "result":
            for file in _RESULTS:
                _set_mtime(root, f"{path}/{file}")
            continue
        before, known = known, set(_servers(root))
        for file in list(held):
            if "/".join(file.split("/")[: 2 if file.startswith("@") else 1]) not in known:
                os.close(held.pop(file))
        for server in known - before | {path} & known:
            in_thread(_hold, root, server, held)


if __name__ == "__main__":
    with contextlib.suppress(Error):
        _main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    os._exit(0)

"""Who called what, as JSON Lines. It has no argument, result or message, as any of those may hold the others."""

import contextlib
import errno
import logging
import os

from ninep_mcp.config.folder import Folder
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.hub.calls.call import Call
from ninep_mcp.hub.servers.lists import TOOLS
from ninep_mcp.hub.stream import clock

_KEPT = 3  # older files

log = logging.getLogger(__name__)


class Audit:
    def __init__(self) -> None:
        self._path, self._max_size = "", 0
        self._folder: Folder | None = None
        self._file: tuple[int, os.stat_result] | None = None
        self._failing = False

    def configure(self, path: str, max_size: int) -> None:
        """An empty path turns it off."""
        self._max_size = max_size
        if path != self._path:
            self._close()
            if self._folder is not None:
                self._folder.close()
            self._path, self._folder = path, None
            try:
                self._folder = Folder(os.path.dirname(path)) if path else None
            except Error as error:
                log.warning("no audit log is kept: %s", error)

    def record(self, view: str, call: Call) -> None:
        if self._folder is None:
            return
        caller = call.caller
        entry = {
            "time": clock(call.changed),
            "view": view,
            "client": {"number": caller.number, "kind": caller.kind, "peer": caller.peer},
            "server": call.key.server,
            "tool" if call.key.kind == TOOLS else "prompt": call.key.name,
            "call": call.number,
            "outcome": call.state,
            "exit": call.exit_status,
            "errno": call.error and errno.errorcode.get(call.error.errno),
            "ms": call.milliseconds,
        }
        try:
            self._append(self._folder.fd, jsontext.dumps(entry) + b"\n")
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("cannot write the audit log %s: %s", self._path, error.strerror)
            self._failing = True

    def _append(self, folder: int, line: bytes) -> None:
        """The name is looked up for each line, so that daemons can share the file, and anyone may move it away."""
        name = os.path.basename(self._path)
        try:
            found = os.stat(name, dir_fd=folder)
        except FileNotFoundError:
            found = None
        if self._file is None or found is None or not os.path.samestat(found, self._file[1]):
            self._close()
            fd = os.open(name, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600, dir_fd=folder)
            self._file = fd, (found := os.fstat(fd))
        is_full = found.st_size + os.write(self._file[0], line) >= self._max_size
        for age in range(_KEPT, 0, -1) if is_full else ():
            with contextlib.suppress(FileNotFoundError):
                os.rename(
                    f"{name}.{age - 1}" if age > 1 else name, f"{name}.{age}", src_dir_fd=folder, dst_dir_fd=folder
                )

    def _close(self) -> None:
        if self._file is not None:
            os.close(self._file[0])
            self._file = None

"""Write a line of JSON for each call. It has no argument, result or message, as any of those may hold the others."""

import contextlib
import logging
import os
import time

from ninep_mcp.config.folder import Folder
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext
from ninep_mcp.hub.events import CallEnded, CallRef
from ninep_mcp.hub.stream import clock

_KEPT = 3  # older files

log = logging.getLogger(__name__)


class Audit:
    def __init__(self) -> None:
        self._path, self._max_size = "", 0
        self._folder: Folder | None = None
        self._place = ""  # where the folder was when it was opened
        self._next_look = 0.0
        self._file: tuple[int, os.stat_result] | None = None
        self._size = 0  # of the file, after our last whole line
        self._cause, self._lost = "", 0

    @property
    def problem(self) -> str:
        """Why the log is not being written, if it is not."""
        lost = f"; calls not recorded: {self._lost}" if self._lost else ""
        return self._cause and f"cannot write the audit log {self._path}: {self._cause}{lost}"

    def configure(self, path: str, max_size: int) -> None:
        """An empty path turns the log off."""
        self._max_size = max_size
        if path != self._path:
            self._close_folder()
            self._path, self._cause, self._lost = path, "", 0
            try:
                if path:
                    self._open_folder()
            except Error as error:
                self._fail(error.message)

    def record(self, view: str, event: CallEnded, call: CallRef) -> None:
        if not self._path:
            return
        entry = {
            "time": clock(time.time_ns()),
            "view": view,
            "client": {"number": call.caller.number, "kind": call.caller.kind, "peer": call.caller.peer},
            "server": call.key.server,
            call.key.noun: call.key.name,
            "call": call.number,
            "outcome": event.status,
            "exit": event.exit,
            "errno": event.errno,
            "ms": event.ms,
        }
        try:
            self._append(jsontext.dumps(entry) + b"\n")
            self._cause, self._lost = "", 0
        except (Error, OSError) as error:
            self._lost += 1
            self._fail(getattr(error, "strerror", None) or str(error))
            self._close_folder()

    def _fail(self, cause: str) -> None:
        was_well, self._cause = not self._cause, cause
        if was_well:
            log.warning("%s", self.problem)

    def _open_folder(self) -> None:
        """Open the folder, unless it is open and has not been removed or renamed.

        Its path is not looked up for each line, because our own mount may cover it, and that would deadlock.
        """
        if self._folder is None or _place_of(self._folder.fd) != self._place:
            self._close_folder()
            self._folder = Folder(os.path.dirname(self._path))
            self._place = _place_of(self._folder.fd)

    def _find_file(self, name: str) -> os.stat_result | None:
        try:
            return os.stat(name, dir_fd=self._folder.fd) if self._folder else None
        except FileNotFoundError:
            return None

    def _append(self, line: bytes) -> None:
        """The name is looked up for each line, so that daemons can share the file, and anyone may move it away."""
        name = os.path.basename(self._path)
        found = self._find_file(name)
        if found is None or time.monotonic() > self._next_look:  # once a second is enough to notice a rename
            self._open_folder()
            found, self._next_look = self._find_file(name), time.monotonic() + 1
        assert self._folder is not None
        folder = self._folder.fd
        if self._file is None or found is None or not os.path.samestat(found, self._file[1]):
            self._close_file()
            fd = os.open(name, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600, dir_fd=folder)
            self._file = fd, (found := os.fstat(fd))
        if found.st_size not in (0, self._size) and _ends_within_a_line(name, folder, found.st_size):
            line = b"\n" + line
        size = found.st_size + len(line)
        while line:  # after a short write, the next one gives the cause
            line = line[os.write(self._file[0], line) :]
        self._size = size
        for age in range(_KEPT, 0, -1) if size >= self._max_size else ():
            older, newer = f"{name}.{age}", f"{name}.{age - 1}" if age > 1 else name
            with contextlib.suppress(FileNotFoundError):
                os.rename(newer, older, src_dir_fd=folder, dst_dir_fd=folder)

    def _close_file(self) -> None:
        if self._file is not None:
            os.close(self._file[0])
        self._file, self._size = None, 0

    def _close_folder(self) -> None:
        self._close_file()
        if self._folder is not None:
            self._folder.close()
        self._folder = None


def _place_of(fd: int) -> str:
    """Return where Linux says that an open folder now is. It is empty on other systems."""
    try:
        return os.readlink(f"/proc/self/fd/{fd}")
    except OSError:
        return ""


def _ends_within_a_line(name: str, folder: int, size: int) -> bool:
    with contextlib.suppress(PermissionError), open(os.open(name, os.O_RDONLY, dir_fd=folder), "rb") as file:
        return os.pread(file.fileno(), 1, size - 1) not in (b"\n", b"")
    return False

"""Write and read a log that is rotated. Writing goes on if it or its folder is moved, removed or full."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, BinaryIO

from ninep_mcp.config.folder import Folder
from ninep_mcp.errors import Error
from ninep_mcp.formats import exact_json

Line = dict[str, Any]
_MAX_SCANNED = 16 << 20

log = logging.getLogger(__name__)


class LogFile:
    def __init__(self, overflow: Callable[[bytes], object] = len) -> None:
        """overflow is given the extra lines, once they have filled a quarter of the size."""
        self._overflow = overflow
        self._path, self._name, self._max_size = "", "", 0
        self._extra = 0  # how many bytes of the file are extra lines
        self._folder: Folder | None = None
        self._place = ""  # where the folder was when it was opened
        self._next_look = 0.0
        self._file: tuple[int, os.stat_result] | None = None
        self._size = 0  # of the file, after our last whole line
        self._is_cut = False  # whether the file ends within a line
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
            self._path, self._name, self._cause, self._lost = path, os.path.basename(path), "", 0
            try:
                if path:
                    self._open_folder()
            except Error as error:
                self._fail(error.message)

    def write(self, line: bytes, *, is_extra: bool = False) -> bool:
        """Add a line, and return whether that worked. An extra one brings the next rotation no nearer."""
        try:
            self._append(line, is_extra)
            self._cause, self._lost = "", 0
        except (Error, OSError) as error:
            self._lost += 1
            self._fail(getattr(error, "strerror", None) or str(error))
            self._close_folder()
        return not self._cause

    def write_again(self, line: bytes) -> bool:
        """Add a line that could not be added before."""
        self._lost = max(0, self._lost - 1)
        return self.write(line)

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

    def _append(self, line: bytes, is_extra: bool) -> None:
        """The name is looked up for each line, so that daemons can share the file, and anyone may move it away."""
        name = self._name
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
        if found.st_size != self._size:  # another daemon has written, now or before we started
            start, self._extra = (self._size, self._extra) if 0 < self._size < found.st_size else (0, 0)
            extra, self._is_cut = _scan(name, folder, start, found.st_size)
            self._extra, self._size = self._extra + extra, found.st_size
        if is_extra and 4 * self._extra >= self._max_size:
            self._overflow(line)
            return
        line, self._is_cut = b"\n" * self._is_cut + line, False
        size = found.st_size + len(line)
        self._extra += len(line) * is_extra
        while line:  # after a short write, the next one gives the cause
            line = line[os.write(self._file[0], line) :]
        self._size = size
        if size - self._extra >= self._max_size and not is_extra:
            self._extra = 0
            for older, newer in pairwise(_oldest_first(name)):
                with contextlib.suppress(FileNotFoundError):
                    os.rename(newer, older, src_dir_fd=folder, dst_dir_fd=folder)

    def _close_file(self) -> None:
        if self._file is not None:
            os.close(self._file[0])
        self._file, self._size, self._extra, self._is_cut = None, 0, 0, False

    def _close_folder(self) -> None:
        self._close_file()
        if self._folder is not None:
            self._folder.close()
        self._folder = None


def _oldest_first(path: str) -> list[str]:
    return [f"{path}.3", f"{path}.2", f"{path}.1", path]


def _place_of(fd: int) -> str:
    """Return where Linux says that an open folder now is. It is empty on other systems."""
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/self/fd/{fd}")
    return ""


def _scan(name: str, folder: int, start: int, end: int) -> tuple[int, bool]:
    """Return how many bytes of a part of a file are extra lines, and whether it ends within a line."""
    extra, line = 0, b"\n"
    with contextlib.suppress(PermissionError), open(os.open(name, os.O_RDONLY, dir_fd=folder), "rb") as file:
        file.seek(max(start, end - _MAX_SCANNED))
        for line in file if start < end else ():
            extra += len(line) * (line.partition(b'"exit":')[2][:1] in (b"2", b"3", b"5"))
    return extra, not line.endswith(b"\n")


class Reader:
    """Reads a log and its older files. The last file that was read stays open, to be read on after it is rotated."""

    def __init__(self, path: str) -> None:
        self._paths = _oldest_first(path)
        self._last: BinaryIO | None = None

    def new_lines(self) -> Iterator[Line]:
        with contextlib.ExitStack() as stack:
            files: list[BinaryIO] = []
            for path in filter(os.path.isfile, self._paths):
                with contextlib.suppress(FileNotFoundError):
                    files.append(stack.enter_context(open(path, "rb")))
            if last := self._last:
                same = [at for at, file in enumerate(files) if os.path.sameopenfile(file.fileno(), last.fileno())]
                files = [stack.enter_context(last), *files[same[-1] + 1 if same else 0 :]]
            for file in files:
                yield from _lines(file)
            if files:
                self._last = open(os.dup(files[-1].fileno()), "rb")  # noqa: SIM115
                self._last.seek(min(files[-1].tell(), os.fstat(files[-1].fileno()).st_size))


def _lines(file: BinaryIO) -> Iterator[Line]:
    """Give the whole lines. One that a full disk cut short is passed over."""
    for text in file:
        if not text.endswith(b"\n"):
            file.seek(-len(text), os.SEEK_CUR)
            return
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(line := exact_json.loads(text), dict):
                yield line

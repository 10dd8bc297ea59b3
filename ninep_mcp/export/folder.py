"""Write the exported folder. A sandbox may have changed anything in it, so nothing in it is trusted.

Every path is opened a step at a time, and no link is followed. A file or a directory is made under a draft name and
renamed, so it is never seen half written. A journal says what we wrote, and nothing else is replaced or removed.
"""

import contextlib
import errno
import fcntl
import json
import os
import re
import shutil
import stat
import struct
import threading
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from ninep_mcp.config.folder import names_in, opened
from ninep_mcp.errors import Error, failing_as

PRIVATE = ".mcpfs"  # holds the FIFOs. It cannot be listed, so that grep -r and tar never open one
CALLS = ".calls"  # holds a tool's attachments, which outlast changes of its other files
_JOURNAL, _LOCK = "journal", "lock"
_MAX_JOURNAL = 256 << 20
_TRANSIENT = re.compile(r"(draft\.)?[0-9a-f]{16}|tickets|requests|run\.sh")  # our other names in the private directory
_UNLISTED = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW  # how the private directory is opened
_FLOCK = struct.Struct("hhqqi4x")


class File(NamedTuple):
    content: bytes | Iterable[bytes]
    mode: int = 0o444


Tree = dict[str, "Tree | File"]
_Stamp = tuple[str, int, int]  # a path, its inode, and for a file the time at which it was written


class ExportFolder:
    def __init__(self, path: str, *, must_exist: bool = False) -> None:
        """Take a folder that is new, empty or an earlier export. Raises Error otherwise, or if it is in use."""
        self._lock = threading.Lock()
        self._is_closed = False
        self._ours: dict[_Stamp, int | None] = {}  # each with the hash of its content, if that is known
        if os.path.islink(path):
            raise Error(errno.ELOOP, f"{path} is a link; name the folder itself")
        with failing_as(f"cannot export to {path}"):
            if not must_exist:
                os.makedirs(path, 0o700, exist_ok=True)
            self._root = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            self._mode = stat.S_IMODE(os.fstat(self._root).st_mode)
            if (found := os.listdir(self._root)) and PRIVATE not in found:
                raise Error(errno.ENOTEMPTY, f"{path} is not empty, and is no earlier export")
            with contextlib.suppress(FileExistsError):
                os.mkdir(PRIVATE, 0o311, dir_fd=self._root)
            self.private = os.open(PRIVATE, _UNLISTED, dir_fd=self._root)
            self._claim(path)
            self._read_journal()
            self._sweep()
            self._journal = self._new_journal()

    @property
    def is_gone(self) -> bool:
        """Whether it has been removed, or emptied: rm -r leaves the private directory, which it cannot list."""
        is_there = any(_stamp(self._root, "", name) for name in ("README", "INDEX", ".bin"))
        return not (is_there and os.fstat(self.private).st_nlink)

    def update(self, wanted: Tree, *, anyone: bool) -> None:
        """Make the folder hold these files, and no others of ours but attachments. Raises OSError."""
        with self._writing():
            os.fchmod(self._root, 0o755 if anyone else 0o700)
            self._update(self._root, "", wanted)

    def add(self, parent: list[str], files: Tree) -> None:
        """Add files under a directory that exists, or under the private one. Raises OSError."""
        with self._writing(), self._directory(parent) as fd:
            self._update(fd, "/".join(["", *parent]), files, prune=False)

    def remove(self, path: list[str]) -> None:
        """Remove what is ours at a path, if it is still there."""
        with contextlib.suppress(OSError), self._writing(), self._directory(path[:-1]) as fd:
            self._remove(fd, "/".join(["", *path[:-1]]), path[-1])

    def close(self) -> None:
        """Remove all that we wrote."""
        with contextlib.suppress(OSError), self._writing():
            self._is_closed = True
            self._update(self._root, "", {})
            self._sweep()
            for name in (_JOURNAL, _LOCK):
                os.unlink(name, dir_fd=self.private)
            os.rmdir(PRIVATE, dir_fd=self._root)
            os.fchmod(self._root, self._mode)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock:
            if self._is_closed:
                raise OSError(errno.ENOENT, "the export has ended")
            if self._lines > 2 * len(self._ours) + 1000:
                old, self._journal = self._journal, self._new_journal()
                old.close()
            yield

    @contextlib.contextmanager
    def _directory(self, path: list[str], start: int | None = None) -> Iterator[int]:
        with contextlib.ExitStack() as stack:
            fd = self._root if start is None else start
            for name in path:
                flags = _UNLISTED if name == PRIVATE else os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
                fd = stack.enter_context(opened(name, flags, fd))
            yield fd

    def _update(self, fd: int, path: str, wanted: Tree, *, prune: bool = True) -> None:
        for name, item in wanted.items():
            stamp = _stamp(fd, path, name)
            if stamp is not None and stamp not in self._ours:
                continue
            if stamp is not None and isinstance(item, dict) and not stamp[2]:
                with self._directory([name], fd) as inner:
                    self._update(inner, stamp[0], item, prune=prune)
            elif stamp is None or _hash(item) is None or self._ours[stamp] != _hash(item):
                self._place(fd, path, name, item)
                self._ours.pop(stamp or ("", 0, 0), None)
        for name in os.listdir(fd) if prune else ():
            if name not in wanted and name not in (PRIVATE, CALLS):
                self._remove(fd, path, name)

    def _place(self, fd: int, path: str, name: str, item: "Tree | File") -> None:
        """Write a file or a whole directory as a draft, note it in the journal, and rename it into place."""
        draft = draft_name()
        try:
            self._write(self.private, draft, f"{path}/{name}", item)
            self._journal.flush()
            os.rename(draft, name, src_dir_fd=self.private, dst_dir_fd=fd)
        except BaseException:
            _delete(self.private, draft)
            raise

    def _write(self, fd: int, name: str, path: str, item: "Tree | File") -> None:
        if isinstance(item, dict):
            os.mkdir(name, dir_fd=fd)
            with self._directory([name], fd) as inner:
                os.fchmod(inner, 0o755)
                for inner_name, inner_item in item.items():
                    self._write(inner, inner_name, f"{path}/{inner_name}", inner_item)
                stamp = path, os.fstat(inner).st_ino, 0
        else:
            with _create(fd, name) as file:
                file.writelines([item.content] if isinstance(item.content, bytes) else item.content)
                file.flush()
                os.fchmod(file.fileno(), item.mode)
                stamp = path, (found := os.fstat(file.fileno())).st_ino, found.st_mtime_ns
        self._ours[stamp] = _hash(item)
        self._journal.write(json.dumps(stamp).encode() + b"\n")
        self._lines += 1

    def _remove(self, fd: int, path: str, name: str) -> None:
        """Remove what is ours. A directory that has nothing else goes in one step; any other stays."""
        if stamps := self._all_ours(fd, path, name):
            os.rename(name, draft := draft_name(), src_dir_fd=fd, dst_dir_fd=self.private)
            _delete(self.private, draft)
            for each in stamps:
                del self._ours[each]
        elif _stamp(fd, path, name) in self._ours:
            with self._directory([name], fd) as inner:
                for inner_name in os.listdir(inner):
                    self._remove(inner, f"{path}/{name}", inner_name)

    def _all_ours(self, fd: int, path: str, name: str) -> list[_Stamp]:
        """Return the stamps of a file, or of a directory and all in it; or none if anything there is not ours."""
        if (stamp := _stamp(fd, path, name)) not in self._ours or stamp is None:
            return []
        if stamp[2]:
            return [stamp]
        with self._directory([name], fd) as inner:
            found = [self._all_ours(inner, stamp[0], each) for each in os.listdir(inner)]
        return [stamp, *(each for stamps in found for each in stamps)] if all(found) else []

    def _claim(self, path: str) -> None:
        lock = os.open(_LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self.private)
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # until this process ends
        except (BlockingIOError, PermissionError):
            raise Error(errno.EBUSY, f"{path} is already exported; mcpfs umount ends that") from None

    def _read_journal(self) -> None:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with contextlib.suppress(FileNotFoundError), open(os.open(_JOURNAL, flags, dir_fd=self.private), "rb") as file:
            for line in (file.read(min(_MAX_JOURNAL, os.fstat(file.fileno()).st_size)) or b"").splitlines():
                with contextlib.suppress(ValueError, TypeError, RecursionError):
                    self._ours[tuple(json.loads(line))] = None

    def _new_journal(self) -> BinaryIO:
        journal = _create(self.private, draft := draft_name())
        journal.writelines(json.dumps(stamp).encode() + b"\n" for stamp in self._ours)
        journal.flush()
        os.rename(draft, _JOURNAL, src_dir_fd=self.private, dst_dir_fd=self.private)
        self._lines = len(self._ours)
        return journal

    def _sweep(self) -> None:
        """Remove the FIFOs, slots and drafts, also those of an exporter that was killed."""
        os.chmod(".", 0o700, dir_fd=self.private)
        try:
            for name in filter(_TRANSIENT.fullmatch, names_in(".", self.private)):
                _delete(self.private, name)
        finally:
            os.chmod(".", 0o311, dir_fd=self.private)


def exporter_of(path: str) -> int | None:
    """Return the pid of a folder's exporter, 0 if it has gone, or None if the folder is no export.

    The kernel says who holds the lock, so nothing that a sandbox writes can name another process.
    """
    with contextlib.ExitStack() as stack:
        try:
            private = stack.enter_context(opened(os.path.join(path, PRIVATE), _UNLISTED, None))
            lock = stack.enter_context(opened(_LOCK, os.O_NOFOLLOW | os.O_NONBLOCK, private))
        except OSError:
            return None
        kind, *_, pid = _FLOCK.unpack(fcntl.fcntl(lock, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0)))
        return int(pid) if kind == fcntl.F_WRLCK and pid > 0 and os.fstat(lock).st_nlink == 1 else 0


def draft_name() -> str:
    return f"draft.{os.urandom(8).hex()}"


def _create(fd: int, name: str) -> BinaryIO:
    return open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=fd), "wb")


def _stamp(fd: int, path: str, name: str) -> _Stamp | None:
    with contextlib.suppress(FileNotFoundError):
        found = os.stat(name, dir_fd=fd, follow_symlinks=False)
        return f"{path}/{name}", found.st_ino, 0 if stat.S_ISDIR(found.st_mode) else found.st_mtime_ns or -1
    return None


def _hash(item: "Tree | File") -> int | None:
    return hash(item) if isinstance(item, File) and isinstance(item.content, bytes) else None


def _delete(fd: int, name: str) -> None:
    """Remove one of our own transient files or directories. No link is followed."""
    try:
        os.unlink(name, dir_fd=fd)
    except OSError:
        shutil.rmtree(name, ignore_errors=True, dir_fd=fd)

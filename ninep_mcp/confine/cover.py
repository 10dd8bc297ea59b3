"""Mount over what is hidden, in our own mount namespace."""

import contextlib
import functools
import json
import os
import stat
from collections.abc import Iterable, Mapping, Sequence

from ninep_mcp.config import places, registry
from ninep_mcp.config.secrets import MARKER, Masker
from ninep_mcp.confine import kernel
from ninep_mcp.confine.hidden import hidden, with_backups
from ninep_mcp.runtime.mount_table import is_within

_MAX_COPY = 128 << 20
_AGENTS_OWN = (".claude.json", "config.toml")  # they fail unless they can write these


class Covers:
    def __init__(self, config: str, secrets: Iterable[str], files: Iterable[str], *, is_agent: bool) -> None:
        """files are those in which, and in whose backups, a marker is to stand for each of the secrets."""
        self._config, self._mask, self._files = config, Masker(secrets, MARKER), files
        self._writable = _AGENTS_OWN if is_agent else ()
        self.marked: list[str] = []  # the files that have a marker
        self._registry = registry.open_folder()
        self._paths: dict[str, None] = {}  # all that were ever hidden, as a link to one cannot be read again
        self._seen: dict[str, tuple[int, ...]] = {}  # what was at each path when we had dealt with it
        self._shown: list[str] = []

    def apply(self, shown: Iterable[str], notes: Mapping[str, str], terminal: Sequence[str]) -> None:
        """Hide everything but shown, which becomes read-only. notes are files to put in hidden folders, by path."""
        found = hidden(self._config, self._registry)
        if terminal:  # every pseudo-terminal, as tmux or ssh may be drawing the owner's on another
            kernel.mount("devpts", "/dev/pts", "newinstance,ptmxmode=666")
            found.paths.extend(terminal)
        self._devices = terminal[:1]
        for folder in sorted(found.mounts, key=len, reverse=True):
            kernel.mount("tmpfs", folder, "size=4k,mode=500")
            kernel.set_read_only(folder)
        for step in dict.fromkeys(step for path in (*found.paths, *found.projects) for step in _steps(path)):
            kernel.attach(kernel.clone(step), step)  # a mount point cannot be renamed or replaced
        self._shown = [os.path.realpath(path) for path in shown]
        trees = {path: kernel.clone(path) for path in self._shown}
        self._paths = dict.fromkeys(map(os.path.realpath, filter(_stat, set(found.paths))))
        kernel.mount("tmpfs", places.fallback_folder(), "mode=700")  # which is covered in its turn
        self.scratch = os.open(places.fallback_folder(), os.O_RDONLY | os.O_DIRECTORY)
        self._cover_all(found.projects, trees, notes)
        for path, tree in trees.items():
            kernel.attach(tree, path, read_only=True)

    def renew(self) -> None:
        """Hide what has appeared since. A mount over a file goes when that file is replaced from outside."""
        found = hidden(self._config, self._registry)
        self._paths |= dict.fromkeys(map(os.path.realpath, filter(_stat, set(found.paths))))
        self._cover_all(found.projects, {}, {})

    def covers(self, path: str) -> str | None:
        """Return the hidden folder that a path is in, if any."""
        is_shown = any(is_within(path, each) for each in self._shown)
        return None if is_shown else next((each for each in self._paths if is_within(path, each)), None)

    def _cover_all(self, projects: list[str], trees: Mapping[str, int], notes: Mapping[str, str]) -> None:
        for path in sorted(self._paths):  # a folder first, and then nothing in it is left to hide
            if path not in self._shown and (found := self._changed(path)):
                if stat.S_ISDIR(found.st_mode):
                    _empty(path, trees, notes)
                elif stat.S_ISREG(found.st_mode) or stat.S_ISSOCK(found.st_mode) or path in self._devices:
                    self._replace(path, b"", 0)
                self._changed(path)
        for path in dict.fromkeys([*projects, *(with_backups(self._files) if self._mask.forms else ())]):
            if (found := self._changed(real := os.path.realpath(path))) and stat.S_ISREG(found.st_mode):
                with contextlib.suppress(PermissionError, FileNotFoundError):
                    self._mark(real, is_project=path in projects)
                if found.st_dev != getattr(_stat(real), "st_dev", None):
                    self._changed(real)

    def _changed(self, path: str) -> os.stat_result | None:
        """Return what is at a path, if that is new since the last time."""
        if (found := _stat(path)) is None:
            return None
        before, self._seen[path] = self._seen.get(path), (found.st_dev, found.st_ino, found.st_ctime_ns)
        is_ours = found.st_dev == os.fstat(self.scratch).st_dev and stat.S_ISREG(found.st_mode)
        return None if is_ours or before == self._seen[path] else found

    def _mark(self, path: str, *, is_project: bool) -> None:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            data = file.read(min(os.fstat(file.fileno()).st_size, _MAX_COPY) + 1)
        encoding = json.detect_encoding(data).removesuffix("-sig")
        text = data.decode(encoding, "surrogateescape" if encoding == "utf-8" else "replace")
        if len(data) > _MAX_COPY:
            self._replace(path, b"", 0)
        elif (masked := self._mask(text)) != text or is_project:
            is_writable = path.endswith(self._writable) and not is_project
            self.marked += [path] * (masked != text and path not in self.marked)
            self._replace(path, masked.encode(encoding, "surrogateescape"), 0o600 if is_writable else 0o400)

    def _replace(self, path: str, content: bytes, mode: int) -> None:
        fd = os.open(name := os.urandom(8).hex(), os.O_WRONLY | os.O_CREAT, mode, dir_fd=self.scratch)
        with open(fd, "wb") as file:
            file.write(content)
        kernel.attach(kernel.clone(name, self.scratch), path, read_only=not mode & 0o200)
        os.unlink(name, dir_fd=self.scratch)


def make_mount_point(path: str, tree: int) -> None:
    is_folder = stat.S_ISDIR(os.fstat(tree).st_mode)
    os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
    if not os.path.exists(path):
        os.mknod(path)


def _empty(folder: str, trees: Mapping[str, int], notes: Mapping[str, str]) -> None:
    kernel.mount("tmpfs", folder, "size=64k,mode=755")
    for path in [path for path in trees if is_within(path, folder)]:
        make_mount_point(path, trees[path])
    for path in [path for path in notes if os.path.realpath(os.path.dirname(path)) == folder]:
        with open(path, "w", errors="surrogateescape") as file:
            file.write(notes[path])
    kernel.set_read_only(folder)


@functools.cache
def _steps(path: str, links: int = 0) -> tuple[str, ...]:
    """Return each folder and link on the way to a path that this user could move, to put another in its place."""
    parent, name = os.path.split(path.rstrip("/"))
    if not name or links > 40:
        return ()
    steps = _steps(parent, links)
    if name in (".", "..") or not (found := _stat(path.rstrip("/"))):
        return steps
    step = os.path.join(parent := os.path.realpath(parent), name)
    steps += (step,) * (os.access(parent, os.W_OK) or os.stat(parent).st_uid == os.getuid())
    return steps + _steps(os.path.join(parent, os.readlink(step)), links + 1) if stat.S_ISLNK(found.st_mode) else steps


def _stat(path: str) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        return os.lstat(path)
    return None

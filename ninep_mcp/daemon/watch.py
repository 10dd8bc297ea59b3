"""Detect changes to the config files: by inotify where it is available, and otherwise by polling."""

import contextlib
import ctypes
import errno
import os
import struct
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gevent

from ninep_mcp.config import store
from ninep_mcp.config.folder import Folder, names_in
from ninep_mcp.runtime.libc import LIBC

_SETTLE, _MAX_SETTLE = 0.15, 3.0  # an editor saves in several steps
_POLL = 2.0
_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
_EVENTS = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE | 0x800  # IN_MOVE_SELF
_EVENT = struct.Struct("iIII")


class _State(NamedTuple):
    inode: int
    size: int
    changed: int


class Watch:
    def __init__(
        self, folder: Callable[[], Folder], on_change: Callable[[], None], other: str, on_look: Callable[[], None]
    ) -> None:
        """on_look is called whenever anything may have changed in the config folder, or in the other."""
        self._folder, self._on_change, self._other, self._on_look = folder, on_change, other, on_look
        has_inotify = hasattr(LIBC, "inotify_init1")
        self._fd: int = LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if has_inotify else -1
        self._has_inotify = self._fd >= 0
        self._seen: dict[str, _State] = {}
        self._reported = self._seen
        self.mark()
        gevent.spawn(self._run)

    def mark(self) -> None:
        """Record the files' state. Call this before reading them, so that any later change is noticed."""
        self._seen = self.look()

    def empty(self) -> set[str]:
        """Return the files that were empty at the last mark()."""
        return {name for name, state in self._seen.items() if not state.size}

    def is_behind(self) -> bool:
        return self.look() != self._seen

    def has_moved_on(self) -> bool:
        """Return whether a file has changed since on_change was called for it. What was read may be half of a save."""
        if is_changed := self.look() != self._reported:
            self._seen = {}  # so that it is reported again
        return is_changed

    def _run(self) -> None:
        """A file that has been saved whole applies at once, before any request that was sent after the save."""
        while self._has_inotify:
            self._wait(None)
            end = time.monotonic() + _MAX_SETTLE
            while True:  # until the events stop
                if (saved := self._saved()) is not None:
                    self._notice(saved)
                if time.monotonic() > end or not self._wait(_SETTLE):
                    break
            self._notice()
        while True:
            gevent.sleep(_POLL)
            self._notice()

    def _wait(self, seconds: float | None) -> bool:
        """Return whether there are events to read. Of all that is ready in a pass of the loop, they come first."""
        hub: Any = gevent.get_hub()
        with contextlib.closing(hub.loop.io(self._fd, 1, priority=hub.loop.MAXPRI)) as readable:
            return gevent.with_timeout(seconds, hub.wait, readable, timeout_value=False) is not False

    def _notice(self, saved: dict[str, _State] | None = None) -> None:
        self._on_look()
        if (now := self.look() if saved is None else saved) != self._seen:
            self._reported = now
            self._on_change()

    def _saved(self) -> dict[str, _State] | None:
        """Take the events, and return the files' state if each that has changed is whole, as far as they tell.

        Half of a JSON file does not parse, so that need only have been closed. Half of mcpfs.yaml may grant more than
        the whole, so it must have been renamed into place.
        """
        last = self._events()
        for _ in range(10):  # until the events account for all that the look has seen
            now = self.look()
            if not (more := self._events()):
                break
            last |= more
        for name in now.keys() | self._seen.keys():
            wanted = _MOVED_TO if name == store.YAML else _CLOSE_WRITE | _MOVED_TO
            event = last.get(os.path.basename(self._folder().resolve(name)), 0)
            is_whole = name in now and now[name].size and event & wanted
            if more or not (is_whole or now.get(name) == self._seen.get(name)):
                return None
        return now

    def _events(self) -> dict[str, int]:
        """Return the last thing that was done to each name, other than a change of its mode."""
        last, at = {}, 0
        with contextlib.suppress(BlockingIOError):
            events = os.read(self._fd, 65536)
            while at < len(events):
                _, mask, _, size = _EVENT.unpack_from(events, at)
                at += _EVENT.size + size
                if not mask & _ATTRIB:
                    last[os.fsdecode(events[at - size : at].rstrip(b"\0"))] = mask
        return last

    def look(self) -> dict[str, _State]:
        """Return the state of every file, and watch each folder that holds one of them or its symlink's target."""
        base = self._folder().fd
        files = [store.SERVERS, store.YAML, store.TOKENS, *filter(None, [self._folder().project_file])]
        for folder in (store.AUTH, store.LOGINS):
            with contextlib.suppress(OSError):
                files += [f"{folder}/{name}" for name in sorted(names_in(folder, base)) if name.endswith(".json")]
        state, folders = {}, {"", store.AUTH, store.LOGINS, self._other}
        for name in files:
            with contextlib.suppress(OSError):
                found = os.stat(name, dir_fd=base)
                state[name] = _State(found.st_ino, found.st_size, found.st_ctime_ns)
            folders.add(os.path.dirname(self._folder().resolve(name)))
        root = f"/proc/self/fd/{base}"
        for name in folders if self._has_inotify else ():
            # For a folder that has gone, as at a switch of branches, the nearest one above it tells when it is back.
            while LIBC.inotify_add_watch(self._fd, os.fsencode(os.path.join(root, name)), _EVENTS) < 0:
                if name in ("", "/") or ctypes.get_errno() == errno.ENOSPC:
                    self._has_inotify = False
                    break
                name = os.path.dirname(name)
        return state

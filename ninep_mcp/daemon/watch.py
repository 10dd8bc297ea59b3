"""Detect changes to the config files: by inotify where it is available, and otherwise by polling."""

import contextlib
import os
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import gevent

from ninep_mcp.config import store
from ninep_mcp.config.folder import Folder
from ninep_mcp.runtime.libc import LIBC

_SETTLE = 0.15  # an editor saves in several steps
_POLL = 2.0
_ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
_EVENTS = _ATTRIB | _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_EVENT = struct.Struct("iIII")


class _State(NamedTuple):
    inode: int
    size: int
    changed: int


class Watch:
    def __init__(
        self, folder: Callable[[], Folder], on_change: Callable[[], None], on_look: Callable[[], None]
    ) -> None:
        """on_look is called whenever anything in the folder may have changed, even if no config file has."""
        self._folder, self._on_change, self._on_look = folder, on_change, on_look
        has_inotify = hasattr(LIBC, "inotify_init1")
        self._fd: int = LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if has_inotify else -1
        self._has_inotify = self._fd >= 0
        self._seen: dict[str, _State] = {}
        self.mark()
        gevent.spawn(self._run)

    def mark(self) -> None:
        """Record the files' state. Call this before reading them, so that any later change is noticed."""
        self._seen = self._look()

    def _run(self) -> None:
        """A file that has been saved whole applies at once, before any request that was sent after the save."""
        while self._has_inotify:
            for seconds in (None, *[_SETTLE] * 20):  # until the events stop
                if not self._has_inotify or not self._wait(seconds):
                    break
                if self._is_saved(os.read(self._fd, 65536)):
                    self._notice()
            self._notice()
        while True:
            gevent.sleep(_POLL)
            self._notice()

    def _wait(self, seconds: float | None) -> bool:
        """Return whether there are events to read. Of all that is ready in a pass of the loop, they come first."""
        hub: Any = gevent.get_hub()
        with contextlib.closing(hub.loop.io(self._fd, 1, priority=hub.loop.MAXPRI)) as readable:
            return gevent.with_timeout(seconds, hub.wait, readable, timeout_value=False) is not False

    def _notice(self) -> None:
        self._on_look()
        if self._look() != self._seen:
            self._on_change()

    def _is_saved(self, events: bytes) -> bool:
        """Return whether each file that has changed was last closed or renamed into place, and is not empty."""
        last, at = {}, 0
        while at < len(events):
            _, mask, _, size = _EVENT.unpack_from(events, at)
            at += _EVENT.size + size
            if not mask & _ATTRIB:
                last[os.fsdecode(events[at - size : at].rstrip(b"\0"))] = mask
        now, resolve = self._look(), self._folder().resolve
        return all(
            name in now and now[name].size and last.get(os.path.basename(resolve(name)), 0) & (_CLOSE_WRITE | _MOVED_TO)
            for name in now.keys() | self._seen.keys()
            if now.get(name) != self._seen.get(name)
        )

    def _look(self) -> dict[str, _State]:
        """Return the state of every file, and watch each folder that holds one of them or its symlink's target."""
        base = self._folder().fd
        files = [store.SERVERS, store.YAML, store.TOKENS]
        for folder in (store.AUTH, store.LOGINS):
            with contextlib.suppress(OSError):
                auth = os.open(folder, os.O_RDONLY | os.O_DIRECTORY, dir_fd=base)
                files += [f"{folder}/{name}" for name in sorted(os.listdir(auth)) if name.endswith(".json")]
                os.close(auth)
        state, folders = {}, {"", store.AUTH, store.LOGINS}
        for name in files:
            with contextlib.suppress(OSError):
                found = os.stat(name, dir_fd=base)
                state[name] = _State(found.st_ino, found.st_size, found.st_ctime_ns)
                folders.add(os.path.dirname(self._folder().resolve(name)))
        for name in folders if self._has_inotify else ():
            path = os.fsencode(os.path.join(f"/proc/self/fd/{base}", name))
            if LIBC.inotify_add_watch(self._fd, path, _EVENTS) < 0 and not name:
                self._has_inotify = False
        return state

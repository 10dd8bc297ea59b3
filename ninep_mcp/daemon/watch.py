"""Detect changes to the config files: by inotify where it is available, and otherwise by polling."""

import contextlib
import os
from collections.abc import Callable

import gevent
from gevent.socket import wait_read

from ninep_mcp.config import store
from ninep_mcp.config.folder import Folder
from ninep_mcp.runtime.libc import LIBC

_SETTLE = 0.15  # an editor saves in several steps
_POLL = 2.0
_ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
_EVENTS = _ATTRIB | _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE


class Watch:
    def __init__(self, folder: Callable[[], Folder], on_change: Callable[[], None]) -> None:
        self._folder, self._on_change = folder, on_change
        has_inotify = hasattr(LIBC, "inotify_init1")
        self._fd: int = LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if has_inotify else -1
        self._seen: object = None
        self.mark()
        gevent.spawn(self._run)

    def mark(self) -> None:
        """Record the files' state. Call this before reading them, so that any later change is noticed."""
        self._seen = self._look()

    def _run(self) -> None:
        while True:
            if self._fd < 0:
                gevent.sleep(_POLL)
            else:
                wait_read(self._fd)
                with contextlib.suppress(BlockingIOError):
                    for _ in range(20):  # until the events stop
                        os.read(self._fd, 65536)
                        gevent.sleep(_SETTLE)
            if self._look() != self._seen:
                self._on_change()

    def _look(self) -> object:
        """Return the state of every file, and watch each folder that holds one of them or its symlink's target."""
        base = self._folder().fd
        files = [store.SERVERS, store.YAML, store.TOKENS]
        for folder in (store.AUTH, store.LOGINS):
            with contextlib.suppress(OSError):
                auth = os.open(folder, os.O_RDONLY | os.O_DIRECTORY, dir_fd=base)
                files += [f"{folder}/{name}" for name in sorted(os.listdir(auth)) if name.endswith(".json")]
                os.close(auth)
        state, folders = [], {"", store.AUTH, store.LOGINS}
        for name in files:
            with contextlib.suppress(OSError):
                found = os.stat(name, dir_fd=base)
                state.append((name, found.st_ino, found.st_size, found.st_ctime_ns))
                folders.add(os.path.dirname(self._folder().resolve(name)))
        for name in folders if self._fd >= 0 else ():
            path = os.fsencode(os.path.join(f"/proc/self/fd/{base}", name))
            if LIBC.inotify_add_watch(self._fd, path, _EVENTS) < 0 and not name:
                self._fd = -1
        return state

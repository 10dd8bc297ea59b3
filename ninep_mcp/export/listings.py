"""Tell whether anyone has listed a slot's directory.

Only root can, and a root grep -R that did would go on to open the FIFOs, and take bytes that are meant for the caller.
"""

import contextlib
import ctypes
import errno
import os
import re
import threading

from ninep_mcp.runtime.libc import LIBC

_IN_ACCESS = 1
_LIMITS = {errno.ENOSPC: ("watch", "watches"), errno.EMFILE: ("instance", "instances")}


class Listings:
    def __init__(self, private: int) -> None:
        """Raises OSError if inotify cannot be had."""
        self._lock = threading.Lock()
        self._is_listed: dict[bytes, bool] = {}
        self._fd = LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        mode = os.stat(folder := f"/proc/self/fd/{private}").st_mode
        os.chmod(folder, 0o700)  # watching takes the right to list; it has that for a moment, before it has any slot
        is_watched = self._fd >= 0 and LIBC.inotify_add_watch(self._fd, folder.encode(), _IN_ACCESS) >= 0
        os.chmod(folder, mode)
        if not is_watched:
            limit = _LIMITS.get(number := ctypes.get_errno())
            cause = "no {} is left; raise fs.inotify.max_user_{}".format(*limit) if limit else os.strerror(number)
            raise OSError(number, f"inotify: {cause}")

    def watch(self, ticket: str) -> None:
        self._is_listed[ticket.encode()] = False

    def end(self, ticket: str) -> bool:
        """Stop watching a slot, and return whether it has been listed."""
        with self._lock:
            with contextlib.suppress(BlockingIOError):
                while True:
                    for name in re.findall(rb"[0-9a-f]{16}", os.read(self._fd, 65536)):
                        if name in self._is_listed:
                            self._is_listed[name] = True
            return self._is_listed.pop(ticket.encode(), False)

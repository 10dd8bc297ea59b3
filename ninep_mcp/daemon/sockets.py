"""Listening Unix sockets, and the files that stand for them."""

import contextlib
import errno
import os
import socket
import stat

from ninep_mcp.errors import Error, from_os


class UnixListener:
    def __init__(self, path: str) -> None:
        """Takes the place of a dead socket, but never of a live one or of any other file."""
        self.path = path
        self.socket = socket.socket(socket.AF_UNIX)
        try:
            _clear(path)
            old_mask = os.umask(0o177)
            try:
                self.socket.bind(path)
            finally:
                os.umask(old_mask)
            self.socket.listen(4096)
            # The folder is held, as a mount may cover its path before we clean up.
            self._folder = os.open(os.path.dirname(path), getattr(os, "O_PATH", os.O_RDONLY))
            self._inode = os.stat(path).st_ino
        except OSError as error:
            raise from_os(error, f"cannot listen on {path}") from None

    def unlink(self) -> None:
        name = os.path.basename(self.path)
        with contextlib.suppress(OSError):
            if os.stat(name, dir_fd=self._folder).st_ino == self._inode:
                os.unlink(name, dir_fd=self._folder)
        os.close(self._folder)


def _clear(path: str) -> None:
    try:
        mode = os.lstat(path).st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISSOCK(mode):
        raise Error(errno.EEXIST, f"cannot listen on {path}: a file that is not a socket is there")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(path) != errno.ECONNREFUSED:
            raise Error(errno.EADDRINUSE, f"cannot listen on {path}: another program is listening there")
    os.unlink(path)

"""Listen on a Unix socket, as the daemon and the relay both do."""

import errno
import os
import socket
import stat

from ninep_mcp.errors import Error

BACKLOG = 4096


def listen_privately(path: str) -> socket.socket:
    """Listen on a path, with mode 0600. A dead socket there is replaced, but never a live one or any other file."""
    if os.path.lexists(path):
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise Error(errno.EEXIST, f"cannot listen on {path}: a file that is not a socket is there")
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(path) != errno.ECONNREFUSED:
                raise Error(errno.EADDRINUSE, f"cannot listen on {path}: another program is listening there")
        os.unlink(path)
    sock, old_mask = socket.socket(socket.AF_UNIX), os.umask(0o177)
    try:
        sock.bind(path)
    finally:
        os.umask(old_mask)
    sock.listen(BACKLOG)
    return sock

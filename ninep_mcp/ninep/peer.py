"""Who is at the other end of a Unix socket."""

import _socket
import struct
from collections import namedtuple


class Peer(namedtuple("Peer", "pid uid")):
    pid: int
    uid: int


def peer_of(sock: _socket.socket) -> Peer | None:
    """None where the system does not say; the socket's mode is then the only guard."""
    if not hasattr(_socket, "SO_PEERCRED"):
        return None
    pid, uid, _ = struct.unpack("iII", sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12))
    return Peer(pid, uid)

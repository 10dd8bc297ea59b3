"""Who is at the other end of a Unix socket."""

import socket
import struct
from typing import NamedTuple


class Peer(NamedTuple):
    pid: int
    uid: int


def peer_of(sock: socket.socket) -> Peer | None:
    """None where the system does not say; the socket's mode is then the only guard."""
    if not hasattr(socket, "SO_PEERCRED"):
        return None
    pid, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return Peer(pid, uid)

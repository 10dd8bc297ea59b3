"""Accept the relay's clients, each in a thread of its own; and ask a running relay how it is."""

import contextlib
import errno
import json
import os
import select
import socket
from typing import Any

from ninep_mcp.confine import mark
from ninep_mcp.errors import Error, failing_as
from ninep_mcp.ninep import codec
from ninep_mcp.ninep.listening import listen_privately
from ninep_mcp.ninep.peer import peer_of
from ninep_mcp.relay.connection import Connection
from ninep_mcp.relay.upstream import Upstream
from ninep_mcp.runtime.processes import in_thread

MAX_CLIENTS = 128
_HEALTH_PATIENCE = 5.0
_REFUSAL_PATIENCE = 0.5  # seconds for a client that is one too many to begin


class Relay:
    def __init__(self, path: str, upstream: Upstream) -> None:
        with failing_as(f"cannot listen on {path}"):
            self._listener = listen_privately(path)
        self._path, self._upstream = path, upstream
        self._clients: set[socket.socket] = set()
        self._departures, self._departed = os.pipe()

    def run(self, wanted: int | None = None) -> None:
        """Serve for ever; or, given a descriptor, until that is at its end and the last client has gone."""
        watched = [self._listener.fileno(), self._departures, *([] if wanted is None else [wanted])]
        try:
            while wanted is None or wanted in watched or self._clients:
                ready = select.select(watched, [], [])[0]
                if self._listener.fileno() in ready:
                    self._accept()
                elif self._departures in ready:
                    os.read(self._departures, 4096)
                elif wanted is not None and not os.read(wanted, 4096):
                    watched.remove(wanted)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(self._path)

    def _accept(self) -> None:
        """Let in only our own user and root, unconfined: the relay has the view's token, so a client needs none."""
        with contextlib.suppress(OSError):
            sock = self._listener.accept()[0]
            peer = peer_of(sock)
            if peer is not None and (peer.uid not in (0, os.getuid()) or mark.of_peer(*peer) is not None):
                sock.close()
            elif len(self._clients) >= MAX_CLIENTS:
                _refuse(sock, Error(errno.EAGAIN, f"past the relay's limit on connections ({MAX_CLIENTS})"))
            else:
                self._clients.add(sock)
                in_thread(self._serve, sock)

    def _serve(self, sock: socket.socket) -> None:
        try:
            Connection(sock, self._upstream).run()
        finally:
            self._clients.discard(sock)
            os.write(self._departed, b"x")


def _refuse(sock: socket.socket, error: Error) -> None:
    """Answer a client's Tversion with the error, in the dialect that it asks for, and hang up."""
    with sock, contextlib.suppress(Error):
        sock.settimeout(_REFUSAL_PATIENCE)
        if (frame := sock.recv(4096))[4:5] == bytes([codec.Tversion.number]) and len(frame) > codec.HEADER.size:
            msize, version = codec.negotiate(*codec.Tversion.decode(frame))
            sock.sendall(codec.error_reply(version, msize, codec.HEADER.unpack_from(frame)[2], error))


def health(path: str) -> dict[str, Any] | None:
    """Return what the relay on a socket says of itself, or None if there is none."""
    with contextlib.suppress(OSError, Error), socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(_HEALTH_PATIENCE)
        sock.connect(path)
        sock.sendall(codec.Thealth.encode(codec.NOTAG))
        if (reply := sock.recv(1 << 17))[4:5] == bytes([codec.Rhealth.number]):
            return dict(json.loads(*codec.Rhealth.decode(reply)))
    return None

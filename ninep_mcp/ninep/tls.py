"""Carry a connection over TLS 1.3. Each end of 9P gets a plain local socket, and so needs to know nothing of TLS.

It works with threads and blocking sockets in a client, and with greenlets and gevent's sockets in the daemon.
"""

import contextlib
import errno
import hashlib
import socket
import ssl
import threading
from collections.abc import Callable

from ninep_mcp.errors import Error
from ninep_mcp.runtime.processes import in_thread

_PIECE = 1 << 16


class Tunnel:
    def __init__(self, context: ssl.SSLContext, wire: socket.socket) -> None:
        """Shake hands. Raises OSError."""
        self._wire, self._incoming, self._outgoing = wire, ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self._incoming, self._outgoing, context.protocol == ssl.PROTOCOL_TLS_SERVER)
        self._lock = threading.Lock()  # for tls; it is never held across a wait
        while True:
            try:
                self.tls.do_handshake()
                return
            except ssl.SSLWantReadError:
                pass
            finally:
                wire.sendall(self._outgoing.read())
            if not self._incoming.write(wire.recv(_PIECE)):
                raise ConnectionResetError(errno.ECONNRESET, "it hung up during the TLS handshake")

    def carry(self, local: socket.socket, spawn: Callable[[Callable[[], None]], Callable[[], object]]) -> None:
        """Copy both ways until local ends, then close both sockets. spawn starts work, and returns what joins it."""
        join = spawn(lambda: self._receive(local))
        with contextlib.suppress(OSError):
            while data := local.recv(_PIECE):
                with self._lock:
                    self.tls.write(data)
                    data = self._outgoing.read()
                self._wire.sendall(data)
        for each in (self._wire, local):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        join()
        self._wire.close()
        local.close()

    def _receive(self, local: socket.socket) -> None:
        with contextlib.suppress(OSError):
            local.sendall(self._decrypt(b""))  # the handshake may have read ahead
            while data := self._wire.recv(_PIECE):
                local.sendall(self._decrypt(data))
        with contextlib.suppress(OSError):
            local.shutdown(socket.SHUT_WR)

    def _decrypt(self, data: bytes) -> bytes:
        pieces = []
        with self._lock, contextlib.suppress(ssl.SSLWantReadError):
            self._incoming.write(data)
            while piece := self.tls.read(_PIECE):
                pieces.append(piece)
        return b"".join(pieces)


def fingerprint(certificate: bytes) -> str:
    """Return the SHA-256 of a certificate in DER."""
    return hashlib.sha256(certificate).hexdigest()


def connect(wire: socket.socket, expected: str) -> socket.socket:
    """Return a plain socket to the daemon at the other end, once it has shown the certificate that is expected."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # no authority is trusted; the fingerprint is
    try:
        tunnel = Tunnel(context, wire)
        if fingerprint(tunnel.tls.getpeercert(binary_form=True) or b"") != expected:
            raise Error(errno.EACCES, "the daemon's certificate has another fingerprint, so the token was not sent")
    except BaseException:
        wire.close()
        raise
    wire.settimeout(None)
    near, far = socket.socketpair()
    far.settimeout(None)  # whatever the program's default is
    in_thread(tunnel.carry, far, lambda work: in_thread(work).join)
    return near

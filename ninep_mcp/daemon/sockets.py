"""Make listening sockets, or take them over from systemd; and put TLS on a connection."""

import contextlib
import errno
import os
import socket
from collections.abc import Callable
from functools import partial

import gevent.socket

from ninep_mcp.config import certificate
from ninep_mcp.config.folder import Folder
from ninep_mcp.config.records import Config
from ninep_mcp.errors import Error, failing_as
from ninep_mcp.formats.address import Address, is_loopback, of_port
from ninep_mcp.ninep.listening import BACKLOG, listen_privately

_FIRST_PASSED = 3
_LAST_REPLIES = 2.0  # seconds for them to leave by TLS, once the session has ended


class Listener:
    def __init__(self, sock: socket.socket, scheme: str = "tcp") -> None:
        self.socket, name = sock, sock.getsockname()
        self.address = Address(os.fsdecode(name)) if sock.family == socket.AF_UNIX else of_port(scheme, *name[:2])

    def open_to(self, *, anyone: bool) -> None:
        pass

    def unlink(self) -> None:
        pass

    def exists(self) -> bool:
        return True


class UnixListener(Listener):
    def __init__(self, path: str, inherited: socket.socket | None = None) -> None:
        with failing_as(f"cannot listen on {path}"):
            sock = inherited if inherited and os.path.exists(path) else listen_privately(path)
            # The folder is kept open, as a mount may cover its path before we clean up.
            self._folder = os.open(os.path.dirname(path), getattr(os, "O_PATH", os.O_RDONLY))
            self._inode = os.stat(path).st_ino
        self._name = os.path.basename(path)
        super().__init__(sock)

    def open_to(self, *, anyone: bool) -> None:
        with contextlib.suppress(OSError):
            if self._is_ours():
                os.chmod(self._name, 0o666 if anyone else 0o600, dir_fd=self._folder)

    def unlink(self) -> None:
        with contextlib.suppress(OSError):
            if self._is_ours():
                os.unlink(self._name, dir_fd=self._folder)
        os.close(self._folder)

    def exists(self) -> bool:
        return os.access(self._name, os.F_OK, dir_fd=self._folder)

    def _is_ours(self) -> bool:
        return os.stat(self._name, dir_fd=self._folder, follow_symlinks=False).st_ino == self._inode


class Identity:
    def __init__(self, folder: Folder, config: Config) -> None:
        """Load the certificate and its key. Raises Error."""
        import ssl  # here, as it takes a megabyte that most daemons never need

        from ninep_mcp.ninep.tls import Tunnel, fingerprint

        chain, key = certificate.files(folder, config)
        self.fingerprint = fingerprint(certificate.der(folder, config))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tunnel = partial(Tunnel, context)
        context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
        try:
            context.load_cert_chain(chain, key, password="")
        except OSError as error:
            why = "it is missing, encrypted or another's" if isinstance(error, ssl.SSLError) else error.strerror
            raise Error(errno.EINVAL, f"cannot use the TLS key in {key}: {why}") from None

    def accept(self, client: socket.SocketType) -> tuple[socket.SocketType, Callable[[], None]]:
        """Take over a client's socket. Return a plain one in its place, and what to call when its session has ended."""
        near, far = gevent.socket.socketpair()
        wire = gevent.socket.socket(fileno=client.detach())

        def carry() -> None:
            try:
                self._tunnel(wire).carry(far, lambda work: gevent.spawn(work).join)
            except OSError:
                wire.close()
                far.close()

        def end() -> None:
            carrier.join(_LAST_REPLIES)
            wire.close()  # which fails whatever still waits on it

        carrier = gevent.spawn(carry)
        return near, gevent.Greenlet(end).start


def tcp_listener(address: Address, inherited: socket.socket | None = None) -> Listener:
    try:
        family, _, _, _, where = gevent.socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        if address.scheme == "http" and not is_loopback(str(where[0])):
            raise OSError(f"{where[0]} is not loopback")
        sock = inherited or socket.create_server(where, family=family, backlog=BACKLOG)
        return Listener(sock, address.scheme)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        why = os.strerror(number) if number > 0 else str(error)
        raise Error(errno.EADDRNOTAVAIL, f"cannot listen on {address}: {why}") from None


def activated() -> list[tuple[str, Listener]]:
    """Return the sockets that systemd passed, each with its FileDescriptorName."""
    pid, count, names = (os.environ.pop(f"LISTEN_{key}", "") for key in ("PID", "FDS", "FDNAMES"))
    found = []
    for at in range(int(count) if pid == str(os.getpid()) and count.isdigit() else 0):
        os.set_inheritable(_FIRST_PASSED + at, False)
        found.append(([*names.split(":"), *[""] * at][at], Listener(socket.socket(fileno=_FIRST_PASSED + at))))
    return found


def tell_systemd(state: str) -> None:
    if where := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.sendto(state.encode(), "\0" + where[1:] if where.startswith("@") else where)

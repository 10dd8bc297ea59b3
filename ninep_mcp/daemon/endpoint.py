"""Admit the clients of one listener. The listener decides their view; nothing that a client claims does."""

import contextlib
import errno
import hmac
import os
import socket
import time
import zlib
from collections.abc import Callable

import gevent

from ninep_mcp.bridge.session import serve_lines
from ninep_mcp.confine import mark
from ninep_mcp.daemon.sockets import Identity, Listener
from ninep_mcp.errors import Error
from ninep_mcp.formats.address import split_token
from ninep_mcp.fs.root import Daemon, Root
from ninep_mcp.hub.callers import Caller
from ninep_mcp.hub.view import View
from ninep_mcp.ninep.channel import Channel
from ninep_mcp.ninep.codec import CONTROL, LINUX
from ninep_mcp.ninep.node import STARTED, Node, Tree
from ninep_mcp.ninep.peer import peer_of
from ninep_mcp.ninep.server import Server
from ninep_mcp.runtime.quota import Quota

ATTACH_SECONDS = 10.0
_JOBS_RETURN = 3.0  # seconds after a start, in which each mcpfs exec opens its .job again
_CONTROL_CONNECTIONS, _CONTROL_FIDS = 8, 16  # past the owner's limits, for mcpfs status and stop

Load = Callable[[], Identity]  # gives the certificate that is now in force


class Endpoint:
    max_unattached = 64

    def __init__(self, daemon: Daemon, listener: Listener, view: str, needs_token: bool, identity: Load | None) -> None:
        self.daemon, self.listener, self.view = daemon, listener, view
        self.identity, self.needs_token, facts = identity, needs_token, daemon.facts()
        self.checksum = zlib.crc32(ascii((view, os.path.realpath(str(facts["source"] or facts["config"])))).encode())
        self.connections: set[Connection] = set()
        self.unattached: dict[Connection, None] = {}  # oldest first
        self._server = Server(listener.socket, self._admit)

    def review(self) -> None:
        """Drop the connections that a changed config no longer allows."""
        view = self.daemon.hub.views.get(self.view)
        self.listener.open_to(anyone=view is not None and view.config.anyone)
        for connection in list(self.connections):
            if connection.view is not view or not connection.is_welcome():
                connection.hang_up()

    def close(self, *, hang_up: bool) -> None:
        self.listener.unlink()
        self._server.close()
        self.listener.socket.close()
        for connection in [*self.unattached, *(self.connections if hang_up else ())]:
            connection.hang_up()

    def suspend(self) -> None:
        """Leave new clients to the next daemon, and end each connection after the requests that it has already sent.

        On a Unix socket a later request then cannot be written, so its sender knows that it was not seen.
        """
        self._server.close()
        for connection in [*self.unattached, *self.connections]:
            with contextlib.suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RD)

    def find_token(self, given: str) -> tuple[str, str]:
        """Return the view's token that was given, and its name; or nothing. All are compared, in constant time."""
        found, forms = ("", ""), [it.encode(errors="replace") for it in (given, split_token(given)[0])]
        for key, token in self.daemon.hub.config.tokens.items():
            (view, _, name), right = key.partition("/"), token.encode(errors="replace")
            if view == self.view and token and sum(hmac.compare_digest(it, right) for it in forms):
                found = token, name
        return found

    def _admit(self, sock: socket.SocketType) -> Tree | None:
        view = self.daemon.hub.views.get(self.view)
        if view is None:
            raise Error(errno.ENOENT, f"there is no view named {self.view}")
        return self._serve(view, sock)

    def _serve(self, view: View, sock: socket.SocketType) -> Tree | None:
        return _Tree((_UnixConnection if self.listener.address.path else TcpConnection)(self, view, sock))


class Connection:
    """A client's connection. Until admitted it counts against no view's limits, so strangers cannot use them up."""

    def __init__(self, endpoint: Endpoint, view: View, sock: socket.SocketType, peer: str) -> None:
        self.endpoint, self.view, self.socket, self._peer = endpoint, view, sock, peer
        self.caller: Caller | None = None  # once it is admitted
        self.token = ""  # the one that it came in with
        self._timer = gevent.get_hub().loop.timer(0)

    def admit(self, token: str) -> Caller:
        """Let the client in, or raise Error."""
        raise NotImplementedError

    def is_welcome(self) -> bool:
        return not self.token or bool(self.endpoint.find_token(self.token)[0])

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def hang_up_after(self, seconds: float | None) -> None:
        """Set a deadline in place of the last one; with None, have none."""
        self._timer.close()
        if seconds is not None:
            self._timer = gevent.get_hub().loop.timer(seconds)
            self._timer.start(self.hang_up)

    def close(self) -> None:
        self._stop_waiting()
        self.endpoint.connections.discard(self)
        if self.caller is not None:
            self.view.callers.leave(self.caller)

    def _enter(self, token: str = "", name: str = "", *, spare: int = 0) -> Caller:
        if self.caller is None:
            self.caller = self.view.callers.enter(self._peer, self.hang_up, spare=spare)
            self.endpoint.connections.add(self)
            self._stop_waiting()
        if token and not self.token:
            self.token, self.caller.token = token, name
        return self.caller

    def _wait_for_attach(self) -> None:
        unattached = self.endpoint.unattached
        self.hang_up_after(ATTACH_SECONDS)
        if len(unattached) >= self.endpoint.max_unattached:  # drop the oldest, so idle ones cannot keep others out
            oldest = next(iter(unattached))
            del unattached[oldest]
            oldest.hang_up()
        unattached[self] = None

    def _stop_waiting(self) -> None:
        self.hang_up_after(None)
        self.endpoint.unattached.pop(self, None)


class _UnixConnection(Connection):
    def __init__(self, endpoint: Endpoint, view: View, sock: socket.SocketType) -> None:
        self._process = process = peer_of(sock)
        super().__init__(endpoint, view, sock, f"pid {process.pid} uid {process.uid}" if process else "unknown")
        if not self.is_welcome():
            raise Error(errno.EACCES, "this socket is for the daemon's user and root")
        self._mark = mark.of_peer(*process) if process else None
        if self._is_stranger() or (view.is_owner and len(view.callers) >= view.callers.limit):
            self._wait_for_attach()
        else:
            self._enter()

    def admit(self, token: str) -> Caller:
        """Here a token only names the client. The owner's status and stop give CONTROL, which works in a full view."""
        while self._is_stranger():
            if not 0 <= time.time_ns() - STARTED < _JOBS_RETURN * 1e9:
                raise Error(errno.EACCES, "a confined process can reach only the view of its own mcpfs exec")
            gevent.sleep(0.05)
        spare = _CONTROL_CONNECTIONS if token == CONTROL and self.view.is_owner else 0
        caller = self._enter(*self.endpoint.find_token(token) if token else (), spare=spare)
        caller.job = self.view.callers.job_of(self._mark, self._peer)
        return caller

    def is_welcome(self) -> bool:
        is_user = self.view.config.anyone or self._process is None or self._process.uid in (0, os.getuid())
        return is_user and super().is_welcome()

    def _is_stranger(self) -> bool:
        return self._mark is not None and self.view.callers.job_of(self._mark, "") is None


class TcpConnection(Connection):
    def __init__(self, endpoint: Endpoint, view: View, sock: socket.SocketType) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        peer = "{}!{}!{}".format(endpoint.listener.address.scheme, *sock.getpeername())
        plain, self._end_tunnel = endpoint.identity().accept(sock) if endpoint.identity else (sock, lambda: None)
        super().__init__(endpoint, view, plain, peer)
        self._wait_for_attach()

    def admit(self, token: str) -> Caller:
        right, name = self.endpoint.find_token(token)
        is_gone = self.view is not self.endpoint.daemon.hub.views.get(self.endpoint.view)
        if is_gone or (self.endpoint.needs_token and not right):
            raise Error(errno.EACCES, "a wrong or missing token; give the view's as the attach name")
        return self._enter(right, name)

    def close(self) -> None:
        super().close()
        self._end_tunnel()


class _Tree(Tree):
    """A connection's view, as 9P shows it."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._view = connection, connection.view
        nothing = Quota("a connection that has not attached", 0, errno.EAGAIN)
        super().__init__(*(self._view.fids, self._view.memory_quota) if connection.caller else (nothing, nothing))
        self.socket, self.checksum = connection.socket, connection.endpoint.checksum

    @property
    def epoch(self) -> int:
        return self._view.epoch

    def mode(self, perm: int) -> int:
        return (perm >> 6) * 0o111 if self._view.config.anyone else perm

    def attach(self, name: str, dialect: str) -> Node:
        """Check the attach name: TOKEN, or TOKEN/UID to show the files as that user's, for a remote mount."""
        view, is_remote = self._view, isinstance(self._connection, TcpConnection)
        token, _, uid = name.partition("/")
        caller = self._connection.admit(token)
        if self.memory_quota is not view.memory_quota:
            self.fids, self.memory_quota = view.fids, view.memory_quota
            self.uid = int(uid) if is_remote and uid.isascii() and uid.isdigit() and len(uid) < 10 else self.uid
        if name == CONTROL and view.is_owner and not is_remote and self.fids is view.fids:
            self.fids = Quota("fids", _CONTROL_FIDS, errno.EAGAIN)
        caller.kind, caller.is_mount = dialect, dialect == LINUX
        return Root(self._connection.endpoint.daemon, view, caller)

    def switch(self, protocol: str) -> Callable[[Channel], None]:
        caller = self._connection.caller
        if caller is None:
            raise Error(errno.EACCES, "attach first")
        if protocol not in ("mcp", "mcp flat"):
            return super().switch(protocol)
        return lambda channel: serve_lines(self._view, caller, channel, flat=protocol != "mcp")

    def close(self) -> None:
        self._connection.close()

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

from ninep_mcp.bridge.session import BridgeSession
from ninep_mcp.confine import mark
from ninep_mcp.daemon.sockets import Listener
from ninep_mcp.daemon.tls import Identity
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
MAX_UNATTACHED = 64
_CONTROL_CONNECTIONS, _CONTROL_FIDS = 8, 16  # past the owner's limits, for mcpfs status and stop


class Endpoint:
    def __init__(
        self,
        daemon: Daemon,
        listener: Listener,
        view: str,
        *,
        needs_token: bool,
        config_path: str = "",
        identity: Callable[[], Identity] | None = None,
    ) -> None:
        self.daemon, self.listener, self.view = daemon, listener, view
        self.identity, self.needs_token = identity, needs_token
        self.checksum = zlib.crc32(ascii((view, config_path)).encode())
        self.connections: set[_Connection] = set()
        self.unattached: dict[_Connection, None] = {}  # oldest first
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
            assert connection.socket is not None
            with contextlib.suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RD)

    def _admit(self, sock: socket.SocketType) -> Tree:
        view = self.daemon.hub.views.get(self.view)
        if view is None:
            raise Error(errno.ENOENT, f"there is no view named {self.view}")
        return _UnixConnection(self, view, sock) if self.listener.address.path else _TcpConnection(self, view, sock)


class _Connection(Tree):
    """A client's connection. Until admitted it counts against no view's limits, so strangers cannot use them up."""

    def __init__(self, endpoint: Endpoint, view: View) -> None:
        nothing = Quota("a connection that has not attached", 0, errno.EAGAIN)
        super().__init__(nothing, nothing)
        self._timer: gevent.Greenlet[[], None] | None = None
        self.view, self.checksum = view, endpoint.checksum
        self._endpoint = endpoint
        self._caller: Caller | None = None

    @property
    def epoch(self) -> int:
        return self.view.epoch

    def mode(self, perm: int) -> int:
        return (perm >> 6) * 0o111 if self.view.config.anyone else perm

    def is_welcome(self) -> bool:
        raise NotImplementedError

    def attach(self, name: str, dialect: str) -> Node:
        assert self._caller is not None
        self._caller.kind, self._caller.is_mount = dialect, dialect == LINUX
        return Root(self._endpoint.daemon, self.view, self._caller)

    def switch(self, protocol: str) -> Callable[[Channel], None]:
        caller = self._caller
        if caller is None:
            raise Error(errno.EACCES, "attach first")
        if protocol not in ("mcp", "mcp flat"):
            return super().switch(protocol)
        return lambda channel: BridgeSession(self.view, caller, channel, flat=protocol != "mcp").run()

    def close(self) -> None:
        self._stop_waiting()
        self._endpoint.connections.discard(self)
        if self._caller is not None:
            self.view.callers.leave(self._caller)

    def _enter(self, peer: str, *, spare: int = 0) -> None:
        self._caller = self.view.callers.enter(peer, lambda: self.hang_up(), spare=spare)
        self.fids, self.memory_quota = self.view.fids, self.view.memory_quota
        self._endpoint.connections.add(self)
        self._stop_waiting()

    def _wait_for_attach(self) -> None:
        unattached = self._endpoint.unattached
        self._timer = gevent.spawn_later(ATTACH_SECONDS, lambda: self.hang_up())
        if len(unattached) >= MAX_UNATTACHED:  # drop the oldest, so idle ones cannot keep others out
            oldest = next(iter(unattached))
            del unattached[oldest]
            oldest.hang_up()
        unattached[self] = None

    def _stop_waiting(self) -> None:
        if self._timer is not None:
            self._timer.kill(block=False)
            self._endpoint.unattached.pop(self, None)


class _UnixConnection(_Connection):
    def __init__(self, endpoint: Endpoint, view: View, sock: socket.SocketType) -> None:
        super().__init__(endpoint, view)
        self.socket, self._peer = sock, peer_of(sock)
        if not self.is_welcome():
            raise Error(errno.EACCES, "this socket is for the daemon's user and root")
        self._name = f"pid {self._peer.pid} uid {self._peer.uid}" if self._peer else "unknown"
        self._mark = mark.of_peer(*self._peer) if self._peer else None
        if self._is_stranger() or (view.is_owner and len(view.callers) >= view.callers.limit):
            self._wait_for_attach()
        else:
            self._enter(self._name)

    def attach(self, name: str, dialect: str) -> Node:
        """Attach a local client. The owner's status and stop attach as CONTROL, which works even in a full view."""
        while self._is_stranger():
            if not 0 <= time.time_ns() - STARTED < _JOBS_RETURN * 1e9:
                raise Error(errno.EACCES, "a confined process can reach only the view of its own mcpfs exec")
            gevent.sleep(0.05)
        is_control = name == CONTROL and self.view.is_owner
        if self._caller is None:
            self._enter(self._name, spare=_CONTROL_CONNECTIONS if is_control else 0)
        assert self._caller is not None
        self._caller.job = self.view.callers.job_of(self._mark, self._name)
        if is_control and self.fids is self.view.fids:
            self.fids = Quota("fids", _CONTROL_FIDS, errno.EAGAIN)
        return super().attach(name, dialect)

    def is_welcome(self) -> bool:
        return self.view.config.anyone or self._peer is None or self._peer.uid in (0, os.getuid())

    def _is_stranger(self) -> bool:
        return self._mark is not None and self.view.callers.job_of(self._mark, "") is None


class _TcpConnection(_Connection):
    def __init__(self, endpoint: Endpoint, view: View, sock: socket.SocketType) -> None:
        super().__init__(endpoint, view)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        is_tls = endpoint.identity is not None
        self._peer = "{}!{}!{}".format("tls" if is_tls else "tcp", *sock.getpeername())
        self.socket, self._end_tunnel = endpoint.identity().accept(sock) if endpoint.identity else (sock, lambda: None)
        self._token = ""
        self._wait_for_attach()

    def close(self) -> None:
        super().close()
        self._end_tunnel()

    def is_welcome(self) -> bool:
        return self._accepts(self._token)

    def attach(self, name: str, dialect: str) -> Node:
        """Check the attach name: TOKEN, or TOKEN/UID to show the files as that user's, for a remote mount."""
        token, _, uid = name.partition("/")
        if not self._accepts(token) or self.view is not self._endpoint.daemon.hub.views.get(self._endpoint.view):
            raise Error(errno.EACCES, "a wrong or missing token; give the view's as the attach name")
        if self._caller is None:
            self._token = token
            self._enter(self._peer)
            self.uid = int(uid) if uid.isascii() and uid.isdigit() and len(uid) < 10 else self.uid
        return super().attach(name, dialect)

    def _accepts(self, token: str) -> bool:
        right = self._endpoint.daemon.hub.config.tokens.get(self._endpoint.view, "")
        forms = token, split_token(token)[0]  # a view may listen both with and without TLS
        same = any(hmac.compare_digest(it.encode(errors="replace"), right.encode(errors="replace")) for it in forms)
        return not self._endpoint.needs_token or (same and bool(right))

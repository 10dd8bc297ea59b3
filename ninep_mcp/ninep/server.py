"""Accept connections on a listening socket, and give each a session."""

import _socket
import errno
import logging
import resource
import socket
from collections.abc import Callable

import gevent

from ninep_mcp.errors import Error
from ninep_mcp.ninep.node import Node, Tree
from ninep_mcp.ninep.session import Session
from ninep_mcp.runtime.outbox import READABLE
from ninep_mcp.runtime.quota import Quota, Share

_MAX_REFUSING = 64
_SPARE_DESCRIPTORS = 256
_TIME_TO_HEAR_REFUSAL = 2.0

log = logging.getLogger(__name__)


class Server:
    def __init__(self, listener: socket.socket, admit: Callable[[socket.SocketType], Tree]) -> None:
        """admit gives a connection its tree, or raises the Error that its Tattach will get."""
        listener.setblocking(False)
        self._listener = listener
        self._family = listener.family
        self._readable = gevent.get_hub().loop.io(listener.fileno(), READABLE)
        self._admit = admit
        self._refusing = Quota("refused connections", _MAX_REFUSING, errno.EAGAIN)
        self._acceptor = gevent.spawn(self._accept)

    def close(self) -> None:
        """Stop accepting. Sessions go on, and the caller closes the listener."""
        self._acceptor.kill()
        self._readable.close()

    def _accept(self) -> None:
        while True:
            gevent.get_hub().wait(self._readable)
            try:
                # Not accept(), whose wrapping costs more than the rest of a short connection.
                sock = _socket.socket(self._family, socket.SOCK_STREAM, 0, self._listener._accept()[0])  # type: ignore[attr-defined]
            except (BlockingIOError, ConnectionAbortedError):
                continue
            except OSError as error:
                log.warning("cannot accept a connection: %s", error.strerror)
                gevent.sleep(1)
                continue
            # The last descriptors are kept for the clients that are here: to start their servers, and read the config.
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            free, spare = limit - sock.fileno(), min(_SPARE_DESCRIPTORS, limit // 2)  # as the lowest is given out
            try:
                if 0 < free <= spare * 3 // 4:
                    sock.close()
                elif 0 < free <= spare:
                    raise Error(errno.EAGAIN, f"the daemon is short of descriptors (its limit is {limit})")
                else:
                    tree = self._admit(sock)
                    Session(tree.socket or sock, tree)
            except Error as error:
                if self._refusing.room:
                    refused = Session(sock, _Refusal(error, self._refusing.take()))
                    gevent.spawn_later(_TIME_TO_HEAR_REFUSAL, refused.hang_up)
                else:
                    sock.close()
            except OSError:  # it has already gone
                sock.close()


class _Refusal(Tree):
    def __init__(self, error: Error, share: Share) -> None:
        nothing = Quota("a refused connection", 0, error.errno)
        super().__init__(nothing, nothing)
        self._error, self._share = error, share

    def attach(self, name: str, dialect: str) -> Node:
        raise self._error.copy()

    def close(self) -> None:
        self._share.close()

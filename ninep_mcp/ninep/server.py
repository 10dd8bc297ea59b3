"""Serve 9P on a listening socket. Each connection gets a session, for its version, tags and flushes.

The greenlet that reads a request also answers it. If the answer has to wait, that greenlet first starts another
to go on reading, and ends once it has replied. So requests begin in the order sent, those that need not wait cost
no greenlet, and the reader is always free to see a Tflush.
"""

import _socket
import contextlib
import errno
import logging
import resource
import socket
from collections.abc import Callable

import gevent
from greenlet import getcurrent

from ninep_mcp.errors import OUR_FAULT, Error
from ninep_mcp.ninep import codec
from ninep_mcp.ninep.channel import Channel
from ninep_mcp.ninep.dialect import Dialect, Request
from ninep_mcp.ninep.node import Node, Tree
from ninep_mcp.ninep.versions import Linux, Plain
from ninep_mcp.runtime import workers
from ninep_mcp.runtime.outbox import READABLE
from ninep_mcp.runtime.pacing import before_pause
from ninep_mcp.runtime.quota import Quota, Share
from ninep_mcp.runtime.span import Data
from ninep_mcp.runtime.waits import Interrupted

MAX_WAITING = 4096
_WAIT_COST = 8192  # about the memory that a waiting request takes
# Nothing overtakes these while they pause: the bytes of writes must stay in order, and a clunk may start a call.
_KEEP_ORDER = {0, *(each.number for each in (codec.Twrite, codec.Tclunk, codec.Tremove, codec.Tversion))}
_MAX_REFUSING = 64
_SPARE_DESCRIPTORS = 256
_TIME_TO_HEAR_REFUSAL = 2.0

log = logging.getLogger(__name__)


class Server:
    def __init__(self, listener: socket.socket, admit: Callable[[socket.SocketType], Tree | None]) -> None:
        """admit gives a connection its tree, or serves it itself, or raises the Error that its Tattach will get."""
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
                elif tree := self._admit(sock):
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


class _Reader(Request):
    """The request that a reading greenlet is on; reused until one waits."""

    def __init__(self, session: "Session") -> None:
        super().__init__()
        self.tag = 0
        self.waiting = False
        self.type = 0  # of the message that is being answered; 0 between messages
        self.flushes: list[int] = []  # tags of the Tflushes parked behind it
        self.share: Share | None = None  # of memory, while it waits
        self._session = session

    def will_block(self) -> None:
        if not self.waiting:
            self._session.set_aside(self)

    def will_pause(self) -> None:
        """Let later requests go ahead of long work, as on a mount they are other processes'."""
        if self.type not in _KEEP_ORDER:
            with contextlib.suppress(Error):  # past a limit, the connection just waits
                self.will_block()


class Session:
    def __init__(self, sock: socket.SocketType, tree: Tree) -> None:
        self._channel = Channel(sock, lambda: tree.memory_quota)
        self._tree = tree
        self._dialect = Dialect(tree, "", codec.FIRST_MSIZE)
        self._waiting: dict[int, _Reader] = {}  # by its tag, and by the tag of each flush behind it
        self._successor: Callable[[Channel], None] | None = None
        self.hang_up = self._channel.hang_up
        workers.spawn(self._read)

    def set_aside(self, request: _Reader) -> None:
        if len(self._waiting) >= MAX_WAITING:
            raise Error(errno.EAGAIN, f"past the limit on waiting requests of one connection ({MAX_WAITING})")
        # The first wait on an open file may be for the result of a call that has been sent, so it is never refused.
        fid, memory = request.fid, self._tree.memory_quota
        is_first = fid is not None and fid.handle is not None and fid.users == 1
        request.share = memory.force(_WAIT_COST) if is_first else memory.take(_WAIT_COST)
        request.waiting = True
        self._waiting[request.tag] = request
        if request.fid is not None:
            request.fid.users += 1
        workers.spawn(self._read)

    def _read(self) -> None:
        request, channel = _Reader(self), self._channel
        before_pause[getcurrent()] = request.will_pause
        try:
            while True:
                self._answer(request, channel.receive(self._dialect.msize))
                request.type = 0
                if request.waiting:
                    break
                if self._successor is not None:
                    self._reset()
                    self._successor(channel)
        except EOFError:
            self._reset()
            channel.close()
            self._tree.close()
        else:
            self._finish(request)
        finally:
            del before_pause[getcurrent()]

    def _answer(self, request: _Reader, frame: bytes) -> None:
        dialect = self._dialect
        _, request.type, request.tag = codec.HEADER.unpack_from(frame)
        request.fid = None
        try:
            if request.type in dialect.methods and request.tag not in self._waiting:
                self._reply(request, *dialect.perform(request, request.type, request.tag, frame))
            elif reply := self._answer_about_session(request.tag, frame):
                self._reply(request, reply)
        except Interrupted:
            pass  # no reply is due
        except Error as error:
            self._reply(request, dialect.error(request.tag, error))
        except Exception:
            log.exception("fault while answering a 9P request of type %d", request.type)
            self._reply(request, dialect.error(request.tag, Error(errno.EIO, OUR_FAULT)))

    def _reply(self, request: _Reader, head: bytes, data: Data = b"") -> None:
        """Send a reply, unless the session was reset while its request waited."""
        if not request.waiting or self._waiting.get(request.tag) is request:
            self._channel.send_both(head, data)

    def _answer_about_session(self, tag: int, frame: bytes) -> bytes:
        """Return the reply; empty if none is due."""
        if frame[4] == codec.Tversion.number:
            msize, version = codec.negotiate(*codec.Tversion.decode(frame))
            self._reset()
            if version:
                self._dialect = (Linux if version == codec.LINUX else Plain)(self._tree, version, msize)
            return codec.Rversion.encode(tag, (msize, version or "unknown"))
        if tag in self._waiting:
            # Any reply would be taken for the answer to the other request.
            self.hang_up()
            return b""
        if frame[4] == codec.Tflush.number:
            if (old := self._waiting.get(*codec.Tflush.decode(frame))) is None:
                return codec.Rflush.encode(tag)
            old.flushes.append(tag)
            self._waiting[tag] = old
            old.interrupt()
            return b""
        if frame[4] == codec.Tswitch.number and self._dialect.version == codec.NATIVE:
            self._successor = self._tree.switch(*codec.Tswitch.decode(frame))
            return codec.Rswitch.encode(tag)
        if not self._dialect.version:
            raise Error(errno.EPROTO, "Tversion must come first")
        raise Error(errno.EOPNOTSUPP)

    def _finish(self, request: _Reader) -> None:
        """Nothing here blocks, so nothing comes between a reply and the Rflushes behind it."""
        if self._waiting.get(request.tag) is request:
            del self._waiting[request.tag]
            for tag in request.flushes:
                del self._waiting[tag]
                self._channel.send(codec.Rflush.encode(tag))
        request.share = None
        if request.fid is not None:
            request.fid.release()

    def _reset(self) -> None:
        """Abandon every request and clunk every fid."""
        waiting, self._waiting = self._waiting, {}
        for request in waiting.values():
            request.interrupt()
        self._dialect.reset()
        self._dialect = Dialect(self._tree, "", codec.FIRST_MSIZE)

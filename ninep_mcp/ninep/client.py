"""A small blocking client: one request at a time, and no gevent. Its errors have both errno and message."""

import _socket
import contextlib
import errno
import os
import sys
import time
from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence

from ninep_mcp.errors import RESTARTING, Error
from ninep_mcp.formats.address import Address, parse, split_token
from ninep_mcp.ninep import codec
from ninep_mcp.ninep.codec import Fields, Message
from ninep_mcp.ninep.peer import peer_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    from typing import TypeVar

    T = TypeVar("T")

_ROOT = 0
_STRIDE = 15  # names in one walk, so that it fits a message however long they are
_GREETING_TIMEOUT = 30.0
_RETURN_TIMEOUT = 5.0  # for a socket to come back after a restart, as a temporary view's must
_MAX_LOSSES = 8  # of the connection, in one step. Restarts may follow one another, and each is a loss
# A network that has gone silent is given up after a minute, and not after hours.
_NOTICE_LOSS = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 10, "TCP_USER_TIMEOUT": 60_000}

Path = Sequence[str]


class Lost(Error):
    """The connection broke, so what became of the last request is unknown."""

    def __init__(self, message: str = "the connection to the daemon was lost") -> None:
        super().__init__(errno.ECONNRESET, message)


class _Unsent(Lost):
    """The connection broke before the last request had left."""


class NoSuchName(Error):
    """A walk came to a name that is not there."""


class Entry(namedtuple("Entry", "name mode size mtime")):
    name: str
    mode: int
    size: int
    mtime: int

    @property
    def is_directory(self) -> bool:
        return bool(self.mode & codec.DMDIR)


class Client(contextlib.AbstractContextManager["Client"]):
    def __init__(self, address: str, token: str = "", patience: float | None = None) -> None:
        """Connect and attach. Raises OSError if nothing listens there. Each answer may take patience seconds."""
        self.address, self.token, self._patience = address, token, patience
        self._last_fid = _ROOT
        self.before_reply: Callable[[], None] | None = None  # may wait for our socket, or raise to give up
        self.awaits_return = False  # whether to wait for the socket after any loss, and not only a known restart
        self._identity = self._connect()
        self.iounit: int = self._msize - codec.IO_HEADER

    def _connect(self) -> object:
        """Connect, and return what tells this tree from any other that may later be served at the same address."""
        address, patience, where = self.address, self._patience, parse(self.address)
        token, fingerprint = split_token(self.token) if where.is_tls else (self.token, "")
        if where.is_tls and not fingerprint:
            raise Error(errno.EACCES, f"{address} needs all that mcpfs token prints, which ends in a fingerprint")
        self.attach_name = token if where.path else f"{token}/{os.getuid()}"
        self._socket = _dial(where, fingerprint)
        self.is_usable = True
        self.kept: tuple[Path, int] | None = None  # an open fid that one user of the connection leaves for the next
        self._msize = codec.MAX_MSIZE
        try:
            self.peer = peer_of(self._socket) if where.path else None
            self._socket.settimeout(patience or _GREETING_TIMEOUT)
            self._msize, version = self.ask(codec.Tversion, codec.Rversion, codec.MAX_MSIZE, codec.NATIVE)
            if version != codec.NATIVE:
                raise Error(errno.EPROTO, f"{address} is not served by mcpfs")
            (qid,) = self.ask(codec.Tattach, codec.Rattach, _ROOT, codec.NOFID, "", self.attach_name)
            self._socket.settimeout(patience)
        except BaseException:
            self.close()
            raise
        return qid, self.peer and self.peer.uid

    def _expect(self, identity: object) -> None:
        if identity != self._identity:
            self.close()
            raise Error(errno.ENOTCONN, f"{self.address} now shows another view or config")

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def numeric_address(self) -> str:
        """As a kernel would dial it, which looks up no names."""
        is_local = self._socket.family == _socket.AF_UNIX
        return self.address if is_local else "tcp!{}!{}".format(*self._socket.getpeername())

    def switch(self, protocol: str) -> "socket.socket":
        """The connection, for another protocol."""
        self.ask(codec.Tswitch, codec.Rswitch, protocol)
        return self.detach()

    def detach(self) -> "socket.socket":
        """The connection, for the caller to go on with."""
        import socket

        self.is_usable = False
        self._socket = socket.socket(fileno=self._socket.detach())
        return self._socket

    def another_connection(self) -> "Client":
        other = Client(self.address, self.token, self._patience)
        other._expect(self._identity)
        return other

    def across_restart(self, step: "Callable[[], T]", *, may_call: bool = False) -> "T":
        """Return step(). If the daemon is being replaced, ask the next one.

        Files that were open before do not outlast that, so step must open its own. A lost connection is tried again
        too. may_call says that the step's last request, and no other, may call a tool. A loss is then tried again only
        if the request was never sent.
        """
        losses = 0
        while True:
            try:
                return step()
            except Error as error:
                if error.errno != RESTARTING:
                    losses += 1
                    if losses > _MAX_LOSSES or not isinstance(error, _Unsent if may_call else Lost):
                        raise
                is_due_back = self._await_end() or self.awaits_return
                self._reconnect(time.monotonic() + _RETURN_TIMEOUT * is_due_back, error)

    def _await_end(self) -> bool:
        """Close the connection once the daemon has. Returns False if it was lost already."""
        was_usable, self.is_usable = self.is_usable, False
        if was_usable and self.before_reply is not None:
            self.before_reply()
        try:
            self._socket.recv(int(was_usable))
        except OSError as error:
            if self._is_interruption(error):
                raise
        self.close()
        return was_usable

    def _is_interruption(self, error: OSError) -> bool:
        """Return whether a signal's handler has raised it, as a program's own time-out may. That must end the call."""
        return error.errno is None and self._socket.gettimeout() is None

    def _reconnect(self, deadline: float, cause: Error) -> None:
        while True:
            try:
                return self._expect(retry_if_lost(self._connect))
            except (OSError, Lost) as error:
                if time.monotonic() > deadline or isinstance(error, TimeoutError):  # it may be the program's own
                    raise Lost from cause
                time.sleep(0.05)

    def close(self) -> None:
        self.is_usable = False
        self._socket.close()

    def fileno(self) -> int:
        """Readable, between requests, only when the server has gone."""
        return self._socket.fileno()

    def ask(self, request: Message, reply: Message, *fields: object) -> Fields:
        if not self.is_usable:
            raise Lost
        self.is_usable = False  # and stays so if a signal takes us out of here
        is_sent = False
        try:
            self._socket.sendall(request.encode(codec.NOTAG if request is codec.Tversion else 1, fields))
            is_sent = True
            if self.before_reply is not None:
                self.before_reply()
            frame = self._receive()
        except OSError as error:
            if self._is_interruption(error):
                raise
            if not isinstance(error, TimeoutError) or self._socket.gettimeout() is None:
                raise _Unsent if error.errno == errno.EPIPE and not is_sent else Lost from None
            pid = self.peer and self.peer.pid
            advice = f"; if a signal has stopped the daemon, run: kill -CONT {pid}" if pid else ""
            seconds = self._patience or _GREETING_TIMEOUT
            raise Error(errno.ETIMEDOUT, f"no answer from {self.address} in {seconds:g} s{advice}") from None
        self.is_usable = True
        if frame[4] == reply.number:
            return reply.decode(frame)
        message, number = codec.Rerror_native.decode(frame)
        raise Error(number, message)

    def _receive(self) -> bytes:
        """The one reply that is due. Nothing can follow it before our next request."""
        frame = self._socket.recv(4096)
        while len(frame) < (size := int.from_bytes(frame[:4], "little") if len(frame) >= 4 else codec.HEADER.size):
            if size > self._msize or not (more := frame and self._socket.recv(size - len(frame), _socket.MSG_WAITALL)):
                raise Lost
            frame += more
        if len(frame) != size or size < codec.HEADER.size:
            raise Lost
        return frame

    def open(self, path: Path, mode: int = codec.OREAD) -> "File":
        file = self.walk(path)
        try:
            file.open(mode)
        except Error:
            file.close()
            raise
        return file

    def walk(self, path: Path) -> "File":
        if any(len(name.encode(errors="replace")) > 0xFFFF for name in path):
            raise Error(errno.ENAMETOOLONG)
        self._last_fid += 1
        file, fid = File(self, self._last_fid), _ROOT
        try:
            for at in range(0, len(path) or 1, _STRIDE):
                names = path[at : at + _STRIDE]
                if len(self.ask(codec.Twalk, codec.Rwalk, fid, file.fid, names)[0]) < len(names):
                    raise Error(errno.ENOENT)
                fid = file.fid
        except Error as error:
            if fid == file.fid:
                file.close()
            if error.errno == errno.ENOENT:
                raise NoSuchName(errno.ENOENT) from None
            raise
        return file

    def read(self, path: Path) -> bytes:
        with self.open(path) as file:
            return b"".join(file.chunks())

    def write(self, path: Path, data: bytes) -> None:
        with self.open(path, codec.OWRITE) as file:
            file.write(data)

    def query(self, path: Path, data: bytes) -> bytes:
        """Write to a file, and return what the same open then gives."""
        with self.open(path, codec.ORDWR) as file:
            file.write(data)
            return b"".join(file.chunks())

    def stat(self, path: Path) -> Entry:
        with self.walk(path) as file:
            return file.stat()

    def entries(self, path: Path) -> list[Entry]:
        return list(_entries(self.read(path)))


class File(contextlib.AbstractContextManager["File"]):
    def __init__(self, client: Client, fid: int) -> None:
        self.fid = fid
        self.is_directory = False  # known once it is open
        self._client = client
        self._offset = 0

    def __exit__(self, *exception: object) -> None:
        self.close()

    def open(self, mode: int) -> None:
        self.is_directory = self._client.ask(codec.Topen, codec.Ropen, self.fid, mode)[0][0] == codec.QTDIR

    def stat(self) -> Entry:
        return next(_entries(*self._client.ask(codec.Tstat, codec.Rstat, self.fid)))

    def read(self, offset: int, count: int) -> bytes:
        pieces, end = [], offset + count
        while offset < end:
            wanted = min(end - offset, self._client.iounit)
            pieces.append(self._client.ask(codec.Tread, codec.Rread, self.fid, offset, wanted)[0])
            offset += len(pieces[-1]) or count
        return b"".join(pieces)

    def chunk(self) -> bytes:
        """Return what one read gives, which is nothing at the end."""
        data: bytes = self._client.ask(codec.Tread, codec.Rread, self.fid, self._offset, self._client.iounit)[0]
        self._offset += len(data)
        return data

    def chunks(self) -> Iterator[bytes]:
        return iter(self.chunk, b"")

    def lines(self) -> Iterator[bytes]:
        """Give each whole line as it comes, without its newline."""
        pieces: list[bytes] = []
        for chunk in self.chunks():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                yield b"".join([*pieces, end])
                pieces.clear()
            pieces.append(rest)

    def write(self, data: bytes) -> None:
        for at in range(0, len(data), self._client.iounit):
            piece = data[at : at + self._client.iounit]
            self._offset += self._client.ask(codec.Twrite, codec.Rwrite, self.fid, self._offset, piece)[0]

    def close(self) -> None:
        with contextlib.suppress(Lost):  # the fid went with the connection
            self._client.ask(codec.Tclunk, codec.Rclunk, self.fid)


def retry_if_lost(step: "Callable[[], T]") -> "T":
    """Return step(), which must make its own connection and call no tool. A restart may break that at any point."""
    for _ in range(_MAX_LOSSES):
        with contextlib.suppress(Lost):
            return step()
    return step()


def _dial(where: Address, fingerprint: str) -> _socket.socket:
    if where.path:
        # To import socket would add a tenth to a command's time. A program that has it, perhaps patched, gets its own.
        sock: _socket.socket = sys.modules.get("socket", _socket).socket(_socket.AF_UNIX)
        if number := sock.connect_ex(where.path):
            sock.close()
            raise OSError(number, os.strerror(number))
        return sock
    import socket

    sock = socket.create_connection((where.host, where.port), _GREETING_TIMEOUT)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _NOTICE_LOSS.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    if where.is_tls:
        from ninep_mcp.ninep import tls

        return tls.connect(sock, fingerprint)
    return sock


def _entries(data: bytes) -> Iterator[Entry]:
    at = 0
    while at < len(data):
        (stat,), at = codec.Sized.unpack(data, at)
        (_, _, _, mode, _, mtime, size, name, *_), _ = codec.Stat.unpack(stat)
        yield Entry(name, mode, size, mtime)

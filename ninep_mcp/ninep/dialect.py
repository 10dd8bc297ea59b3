"""What both dialects do alike: the fid table, and the requests that they share.

A method takes the Request and the message's fields, and returns the reply's fields. Whatever it looked up before
a wait may have been clunked during it, so it looks again before it changes anything.
"""

import errno
from collections.abc import Callable
from stat import S_IFDIR
from typing import ClassVar, NoReturn

from ninep_mcp.errors import RESTARTING, Error
from ninep_mcp.ninep import codec
from ninep_mcp.ninep.codec import Fields, Message
from ninep_mcp.ninep.fids import Fid, Listing
from ninep_mcp.ninep.node import Node, Tree
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.quota import Share
from ninep_mcp.runtime.span import Span
from ninep_mcp.runtime.waits import Waiter

_LONG_PATH = 512  # a fid with a longer one counts it against memory
_NO_FID = "fid unknown or out of range"

# Each request, the method that answers it, and its reply; None where it is always refused.
Table = list[tuple[Message, str, Message | None]]


class Request(Waiter):
    fid: Fid | None = None  # kept open while the request waits


class Dialect:
    table: ClassVar[Table] = [
        (codec.Twalk, "walk", codec.Rwalk),
        (codec.Tread, "read", codec.Rread),
        (codec.Twrite, "write", codec.Rwrite),
        (codec.Tclunk, "clunk", codec.Rclunk),
        (codec.Tremove, "remove", None),
    ]

    # The table, by type. It is empty in this class, which serves a session until Tversion.
    methods: ClassVar[dict[int, tuple[Message, Callable[..., Fields], Message | None]]] = {}

    def __init_subclass__(cls) -> None:
        cls.methods = {request.number: (request, getattr(cls, method), reply) for request, method, reply in cls.table}

    def __init__(self, tree: Tree, version: str, msize: int) -> None:
        self.tree = tree
        self.version = version
        self.msize = msize
        self._fids: dict[int, Fid] = {}
        self._is_for_relay = False

    def error(self, tag: int, error: Error) -> bytes:
        if error.errno == RESTARTING and self._is_for_relay:
            return codec.Rrestart.encode(tag)
        return codec.error_reply(self.version, self.msize, tag, error)

    def shown(self, node: Node) -> Node:
        return node

    def reset(self) -> None:
        for fid in self._fids.values():
            if fid.handle is not None:
                fid.handle.abandon()
        for number in paced(list(self._fids)):
            self._drop(number)

    def attach(self, request: Request, number: int, afid: int, user: str, name: str, uid: int = 0) -> Fields:
        """Who the client says it is decides nothing about what it may do."""
        if afid != codec.NOFID:
            raise Error(errno.EBADF)
        root = self.tree.attach(name, self.version)
        self._is_for_relay = user == codec.RELAY
        self._add(number, root)
        kind, _, path = codec.QID.unpack(root.qid)
        return (codec.QID.pack(kind, self.tree.checksum, path) if self.version == codec.NATIVE else root.qid,)

    def auth(self, request: Request, *fields: object) -> NoReturn:
        # diod's tools give up on any other errno.
        raise Error(errno.ENOENT, "authentication not required")

    def walk(self, request: Request, number: int, new_number: int, names: list[str]) -> Fields:
        fid = self.fid(request, number)
        if len(names) > codec.MAX_WALK:
            raise Error(errno.E2BIG)
        if new_number != number and new_number in self._fids:
            raise Error(errno.EBADF, "fid already in use")
        node = fid.node
        qids: list[bytes] = []
        for name in names:
            try:
                node = self._step(node, name, request)
            except Error as error:
                if error.errno == errno.ENOENT:
                    fid.node.on_missing(names)
                if not qids or self.version == codec.NATIVE:
                    raise
                return (qids,)
            qids.append(node.qid)
        if self._fids.get(number) is not fid:
            raise Error(errno.EBADF, _NO_FID)
        if new_number != number:
            self._add(new_number, node)
        elif fid.handle is None:
            fid.node, fid.epoch, fid.path_share = node, -1, self._path_share(node)
        else:
            raise Error(errno.EBADF, "bad use of fid")
        return (qids,)

    def read(self, request: Request, number: int, offset: int, count: int) -> Fields:
        fid = self.fid(request, number)
        if fid.handle is None or not fid.reading:
            raise Error(errno.EBADF)
        if isinstance(fid.handle, Listing):
            return (self.read_directory(request, fid.node, fid.handle, offset, count),)
        data = fid.handle.read(offset, min(count, self.msize - codec.READ_HEADER), request) if count else b""
        return (data if isinstance(data, Span) else data[: self.fit(len(data))],)

    def read_directory(self, request: Request, node: Node, listing: Listing, offset: int, count: int) -> bytes:
        raise Error(errno.EISDIR)

    def write(self, request: Request, number: int, offset: int, data: bytes) -> Fields:
        fid = self.fid(request, number)
        if fid.handle is None or not fid.writing:
            raise Error(errno.EBADF)
        if data:
            fid.handle.write(offset, data, request)
        return (len(data),)

    def clunk(self, request: Request, number: int) -> Fields:
        if number not in self._fids:
            raise Error(errno.EBADF, _NO_FID)
        self._drop(number)
        return ()

    def remove(self, request: Request, number: int) -> NoReturn:
        self.clunk(request, number)
        raise Error(errno.EACCES)

    def alter(self, request: Request, number: int, *fields: object) -> NoReturn:
        """Clients cannot add to the tree, take from it or rearrange it."""
        self.fid(request, number)
        raise Error(errno.EACCES)

    def fid(self, request: Request, number: int) -> Fid:
        if number not in self._fids:
            raise Error(errno.EBADF, _NO_FID)
        fid = request.fid = self._fids[number]
        if fid.epoch != (epoch := self.tree.epoch) and not (fid.handle and fid.handle.outlasts_node()):
            fid.node.check()
            fid.epoch = epoch
        return fid

    def fit(self, count: int) -> int:
        """Return how much of a count to give. It is little if memory is short, as the reply may have to be queued."""
        return min(count, self.msize - codec.READ_HEADER, max(codec.SHORT_READ, self.tree.memory_quota.room))

    def size_and_time(self, request: Request, fid: Fid) -> tuple[int, int]:
        size, mtime = fid.node.stat(request)
        if fid.handle is not None and fid.handle.size is not None:
            size = fid.handle.size
        return size, mtime

    def open_fid(self, request: Request, number: int, access: int, truncating: bool) -> Fields:
        fid = self.fid(request, number)
        node = fid.node.follow()
        reading, writing = access != codec.OWRITE, access in (codec.OWRITE, codec.ORDWR)
        if fid.handle is not None:
            raise Error(errno.EBADF, "file already open for I/O")
        if writing or truncating:
            self.check_writable(node)
        handle = Listing(self.tree.memory_quota) if node.kind == S_IFDIR else node.open(reading, writing, request)
        if self._fids.get(number) is not fid or fid.handle is not None:
            handle.close()
            raise Error(errno.EBADF)
        fid.node, fid.handle, fid.reading, fid.writing = node, handle, reading, writing
        return node.qid, self.msize - codec.IO_HEADER

    @staticmethod
    def check_writable(node: Node) -> None:
        if node.kind == S_IFDIR:
            raise Error(errno.EISDIR)
        if not node.perm & 0o200:
            raise Error(errno.EACCES)

    def _step(self, node: Node, name: str, request: Request) -> Node:
        if node.kind != S_IFDIR:
            raise Error(errno.ENOTDIR)
        if name == "..":
            return node.parent
        return node if name == "." else self.shown(node.walk(name, request))

    def _add(self, number: int, node: Node) -> None:
        if number in self._fids or number == codec.NOFID:
            raise Error(errno.EBADF, "fid already in use")
        self._fids[number] = Fid(node, self.tree.fids.take(), self._path_share(node))

    def _path_share(self, node: Node) -> Share | None:
        return self.tree.memory_quota.take(3 * len(node.path)) if len(node.path) > _LONG_PATH else None

    def _drop(self, number: int) -> None:
        fid = self._fids.pop(number)
        fid.share.close()
        fid.release()

"""What both dialects do alike: the fid table, and the requests that they share.

A method that has the name of a request in codec.py answers it. It takes the Request and the message's fields, the
first of them as a Fid, and returns the reply's fields. That fid may be clunked during a wait, so the method looks
again before it changes anything.
"""

import errno
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from stat import S_IFDIR
from struct import Struct
from typing import ClassVar, NoReturn

from ninep_mcp.errors import RESTARTING, Error
from ninep_mcp.ninep import codec
from ninep_mcp.ninep.codec import Fields, Message
from ninep_mcp.ninep.node import Handle, Node, Tree
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.quota import Quota, Share
from ninep_mcp.runtime.span import Data, Span
from ninep_mcp.runtime.waits import Waiter

_LONG_PATH = 512  # a fid with a longer one counts it against memory
_READ_HEADER = Struct("<IBHI")
_NO_FID = "fid unknown or out of range"
_STEP = 1 << 16  # a listing is counted against memory each time that it has grown by this much
# These get their fid as a number, as it may be yet to be made, or its file may have gone.
_BY_NUMBER = {each.number for each in (codec.Tauth, codec.Tattach, codec.Tclunk, codec.Tremove)}


class Fid:
    __slots__ = ("epoch", "handle", "node", "number", "path_share", "reading", "share", "users", "writing")

    def __init__(self, number: int, node: Node, share: Share, path_share: Share | None) -> None:
        self.share, self.path_share = share, path_share  # of the tree's fids, and of its memory
        self.number, self.node = number, node
        self.epoch = -1  # of the tree, when the node was last checked
        self.handle: Handle | None = None
        self.reading = self.writing = False
        self.users = 1  # the table, and each request that waits

    def release(self) -> None:
        self.users -= 1
        if not self.users and self.handle is not None:
            self.handle.close()


class Listing(Handle):
    """A snapshot of a directory's packed entries, so that every offset issued stays good."""

    def __init__(self, memory: Quota) -> None:
        self.loaded = False
        self.end = 0  # of the last read, in plain 9P2000
        self._memory, self._share = memory, memory.force()
        self._data = bytearray()
        self._starts = array("Q", [0])

    def load(self, entries: Iterable[bytes]) -> None:
        data, starts, share = bytearray(), array("Q", [0]), self._memory.force()
        for entry in paced(entries):
            data += entry
            starts.append(len(data))
            if len(data) > share.amount + _STEP:
                share.grow(len(data) - share.amount)
        share.grow(len(data) + starts.itemsize * len(starts) - share.amount)
        self._data, self._starts, self._share, self.loaded = data, starts, share, True

    def index(self, offset: int) -> int:
        """The entry that starts at a byte offset."""
        index = bisect_left(self._starts, offset)
        if index == len(self._starts) or self._starts[index] != offset:
            raise Error(errno.EINVAL, "bad offset in directory read")
        return index

    def entries(self, index: int, count: int, *, may_be_empty: bool = False) -> bytes:
        """As many whole entries as fit."""
        if index >= len(self._starts) - 1 or not count:
            return b""
        start = self._starts[index]
        end = self._starts[bisect_right(self._starts, start + count) - 1]
        if end == start and not may_be_empty:
            raise Error(errno.EINVAL, "the count is too small for one directory entry")
        return bytes(self._data[start:end])

    def close(self) -> None:
        self._share.close()


class Request(Waiter):
    fid: Fid | None = None  # kept open while the request waits


class Dialect:
    # Each request, its method and its reply, by type. It is empty in this class, which serves until Tversion.
    methods: ClassVar[dict[int, tuple[Message, Callable[..., Fields], Message | None]]] = {}

    def __init_subclass__(cls) -> None:
        messages = {name: each for name, each in vars(codec).items() if isinstance(each, Message)}
        ours = {name: each for name, each in messages.items() if hasattr(cls, name)}
        cls.methods = {it.number: (it, getattr(cls, name), messages.get(f"R{name[1:]}")) for name, it in ours.items()}

    def __init__(self, tree: Tree, version: str, msize: int) -> None:
        self.tree = tree
        self.version = version
        self.msize = msize
        self._fids: dict[int, Fid] = {}
        self._is_for_relay = False

    def perform(self, request: Request, kind: int, tag: int, frame: bytes) -> tuple[bytes, Data]:
        """Carry out a request, and return its reply in two parts. Only an Rread has a second."""
        message, method, reply_message = self.methods[kind]
        number, *rest = message.decode(frame)
        fields = method(self, request, number if kind in _BY_NUMBER else self._fid(request, number), *rest)
        if reply_message is codec.Rread:  # its count was cut to fit, and its data is not worth copying
            return _READ_HEADER.pack(_READ_HEADER.size + len(fields[0]), kind + 1, tag, len(fields[0])), fields[0]
        assert reply_message is not None
        reply = reply_message.encode(tag, fields)
        if len(reply) > self.msize:
            raise Error(errno.EMSGSIZE)
        return reply, b""

    def error(self, tag: int, error: Error) -> bytes:
        if error.errno == RESTARTING and self._is_for_relay:
            return codec.Rrestart.encode(tag)
        return codec.error_reply(self.version, self.msize, tag, error)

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

    def Twalk(self, request: Request, fid: Fid, new_number: int, names: list[str]) -> Fields:
        if len(names) > codec.MAX_WALK:
            raise Error(errno.E2BIG)
        if new_number != fid.number and new_number in self._fids:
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
        if self._fids.get(fid.number) is not fid:
            raise Error(errno.EBADF, _NO_FID)
        if new_number != fid.number:
            self._add(new_number, node)
        elif fid.handle is None:
            fid.node, fid.epoch, fid.path_share = node, -1, self._path_share(node)
        else:
            raise Error(errno.EBADF, "bad use of fid")
        return (qids,)

    def Tread(self, request: Request, fid: Fid, offset: int, count: int) -> Fields:
        if fid.handle is None or not fid.reading:
            raise Error(errno.EBADF)
        if isinstance(fid.handle, Listing):
            return (self.read_directory(request, fid.node, fid.handle, offset, count),)
        data = fid.handle.read(offset, min(count, self.msize - codec.READ_HEADER), request) if count else b""
        return (data if isinstance(data, Span) else data[: self.fit(len(data))],)

    def read_directory(self, request: Request, node: Node, listing: Listing, offset: int, count: int) -> bytes:
        raise Error(errno.EISDIR)

    def Twrite(self, request: Request, fid: Fid, offset: int, data: bytes) -> Fields:
        if fid.handle is None or not fid.writing:
            raise Error(errno.EBADF)
        if data:
            fid.handle.write(offset, data, request)
        return (len(data),)

    def Tclunk(self, request: Request, number: int) -> Fields:
        if number not in self._fids:
            raise Error(errno.EBADF, _NO_FID)
        self._drop(number)
        return ()

    def Tremove(self, request: Request, number: int) -> NoReturn:
        self.Tclunk(request, number)
        raise Error(errno.EACCES)

    def alter(self, request: Request, fid: Fid, *fields: object) -> NoReturn:
        """Clients cannot add to the tree, take from it or rearrange it."""
        raise Error(errno.EACCES)

    def fit(self, count: int) -> int:
        """Return how much of a count to give. It is little if memory is short, as the reply may have to be queued."""
        return min(count, self.msize - codec.READ_HEADER, max(codec.SHORT_READ, self.tree.memory_quota.room))

    def size_and_time(self, request: Request, fid: Fid) -> tuple[int, int]:
        size, mtime = fid.node.stat(request)
        if fid.handle is not None and fid.handle.size is not None:
            size = fid.handle.size
        return size, mtime

    def open_fid(self, request: Request, fid: Fid, access: int, truncating: bool) -> Fields:
        node = fid.node.follow()
        reading, writing = access != codec.OWRITE, access in (codec.OWRITE, codec.ORDWR)
        if fid.handle is not None:
            raise Error(errno.EBADF, "file already open for I/O")
        if writing or truncating:
            self.check_writable(node)
        handle = Listing(self.tree.memory_quota) if node.kind == S_IFDIR else node.open(reading, writing, request)
        if self._fids.get(fid.number) is not fid or fid.handle is not None:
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

    def _fid(self, request: Request, number: int) -> Fid:
        if number not in self._fids:
            raise Error(errno.EBADF, _NO_FID)
        fid = request.fid = self._fids[number]
        if fid.epoch != (epoch := self.tree.epoch) and not (fid.handle and fid.handle.outlasts_node()):
            fid.node.check()
            fid.epoch = epoch
        return fid

    def _step(self, node: Node, name: str, request: Request) -> Node:
        if node.kind != S_IFDIR:
            raise Error(errno.ENOTDIR)
        if name in (".", ".."):
            return node if name == "." else node.parent
        child = node.walk(name, request)
        return child if self.version == codec.LINUX else child.follow()  # plain 9P2000 has no links

    def _add(self, number: int, node: Node) -> None:
        if number in self._fids or number == codec.NOFID:
            raise Error(errno.EBADF, "fid already in use")
        self._fids[number] = Fid(number, node, self.tree.fids.take(), self._path_share(node))

    def _path_share(self, node: Node) -> Share | None:
        return self.tree.memory_quota.take(3 * len(node.path)) if len(node.path) > _LONG_PATH else None

    def _drop(self, number: int) -> None:
        fid = self._fids.pop(number)
        fid.share.close()
        fid.release()

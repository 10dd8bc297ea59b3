"""What a file system gives the server. Everything is refused by default, so it implements only what it has.

A method may block only through the Waiter it is given. It runs in the connection's reading greenlet until then.
"""

import errno
import grp
import hashlib
import os
import pwd
import socket
import time
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from stat import S_IFDIR, S_IFLNK, S_IFREG

from ninep_mcp.errors import Error
from ninep_mcp.ninep import codec
from ninep_mcp.ninep.channel import Channel
from ninep_mcp.runtime.quota import Quota
from ninep_mcp.runtime.span import Data
from ninep_mcp.runtime.waits import Waiter

STARTED = time.time_ns()
_QID_TYPES = {S_IFREG: codec.QTFILE, S_IFDIR: codec.QTDIR, S_IFLNK: codec.QTSYMLINK}


class Handle:
    """One open of a file."""

    size: int | None = None  # when it differs from open to open

    def read(self, offset: int, count: int, waiter: Waiter) -> Data:
        raise Error(errno.EACCES)

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        """Take all of the data: Linux repeats a short write for ever."""
        raise Error(errno.EACCES)

    def outlasts_node(self) -> bool:
        """Return whether it may still be used, even if its file has gone."""
        return False

    def abandon(self) -> None:
        """The client has gone without closing it. close() follows."""

    def close(self) -> None:
        """Called once, when the last request on the fid has left."""


class Node:
    """A place in the tree. Made anew at each walk, so it holds names rather than state."""

    kind = S_IFREG

    def __init__(self, parent: "Node | None", name: str, perm: int, identity: str = "") -> None:
        """Nodes of one directory with the same identity (by default the name) are one file."""
        self.parent: Node = parent or self
        self.name = name
        self.perm = perm
        self.path: str = f"{parent.path}/{identity or name}" if parent else ""
        self.qid = _qid(self.kind, self.path) if len(self.path) < 512 else _qid.__wrapped__(self.kind, self.path)

    def check(self) -> None:
        """Raise if what the node stands for is gone. Asked again of every fid whenever the tree's epoch moves."""
        if self.parent is not self:
            self.parent.check()

    def stat(self, waiter: Waiter) -> tuple[int, int]:
        """The size, and the time of the last change in nanoseconds."""
        return 0, STARTED

    def stat_in_listing(self, waiter: Waiter) -> tuple[int, int]:
        """Plain 9P2000 lists a directory with sizes, which may be too dear to find out."""
        return self.stat(waiter)

    def walk(self, name: str, waiter: Waiter) -> "Node":
        raise Error(errno.ENOENT)

    def children(self, waiter: Waiter) -> Iterable["Node"]:
        return ()

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        raise Error(errno.EACCES)

    def on_missing(self, path: list[str]) -> None:
        """A client has walked from here to something that does not exist."""

    def readlink(self) -> str:
        raise Error(errno.EINVAL)

    def follow(self) -> "Node":
        """The file that a link stands for, for dialects and clients that have no links."""
        return self


class Tree:
    """One connection's file system."""

    def __init__(self, fids: Quota, memory_quota: Quota) -> None:
        """Connections may share the quotas. The memory is that of listings, waiting requests and queued replies."""
        self.fids = fids
        self.memory_quota = memory_quota
        self.uid = os.getuid()
        self.gid = os.getgid()
        self.checksum = 0  # of what the tree shows: 32 bits that our own clients compare when they connect again
        self.socket: socket.SocketType | None = None  # to speak 9P on, if that is not the one that was accepted

    @property
    def epoch(self) -> int:
        return 0

    def mode(self, perm: int) -> int:
        """The permissions to show, given those of the owner."""
        return perm

    def attach(self, name: str, dialect: str) -> Node:
        raise Error(errno.EACCES)

    def switch(self, protocol: str) -> Callable[[Channel], None]:
        """What will speak another protocol on the connection, until that raises EOFError."""
        raise Error(errno.EOPNOTSUPP)

    def close(self) -> None:
        """The connection has ended."""


@lru_cache(maxsize=512)
def _qid(kind: int, path: str) -> bytes:
    """A hash of the path is stable with no table to keep. Version 0 forces direct I/O even on a cached mount."""
    digest = hashlib.blake2b(path.encode(errors="surrogateescape"), digest_size=8).digest()
    return codec.QID.pack(_QID_TYPES[kind], 0, int.from_bytes(digest) >> 1)


@cache
def owner_names(uid: int, gid: int) -> tuple[str, str]:
    try:
        return pwd.getpwuid(uid).pw_name, grp.getgrgid(gid).gr_name
    except KeyError:
        return str(uid), str(gid)

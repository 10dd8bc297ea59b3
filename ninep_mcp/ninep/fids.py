"""Fids, and the listing that an open directory holds."""

import errno
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from ninep_mcp.errors import Error
from ninep_mcp.ninep.node import Handle, Node
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.quota import Quota, Share

_STEP = 1 << 16  # a listing is counted against memory each time that it has grown by this much


class Fid:
    __slots__ = ("epoch", "handle", "node", "path_share", "reading", "share", "users", "writing")

    def __init__(self, node: Node, share: Share, path_share: Share | None) -> None:
        self.share, self.path_share = share, path_share  # of the tree's fids, and of its memory
        self.node = node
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

"""Fids, and the listing that an open directory holds."""

import errno
from bisect import bisect_left, bisect_right
from itertools import accumulate

from ninep_mcp.errors import Error
from ninep_mcp.ninep.node import Handle, Node
from ninep_mcp.runtime.quota import Quota


class Fid:
    __slots__ = ("epoch", "handle", "node", "reading", "users", "writing")

    def __init__(self, node: Node) -> None:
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

    def __init__(self, held: Quota) -> None:
        self.loaded = False
        self._held = held
        self._data = b""
        self._starts = [0]

    def load(self, entries: list[bytes]) -> None:
        data = b"".join(entries)
        self._held.take(len(data))
        self.close()
        self._data, self._starts, self.loaded = data, [0, *accumulate(map(len, entries))], True

    def index(self, offset: int) -> int:
        """The entry that starts at a byte offset."""
        index = bisect_left(self._starts, offset)
        if index == len(self._starts) or self._starts[index] != offset:
            raise Error(errno.EINVAL, "bad offset in directory read")
        return index

    def entries(self, index: int, count: int) -> bytes:
        """As many whole entries as fit."""
        if index >= len(self._starts) - 1 or not count:
            return b""
        start = self._starts[index]
        end = self._starts[bisect_right(self._starts, start + count) - 1]
        if end == start:
            raise Error(errno.EINVAL, "the count is too small for one directory entry")
        return self._data[start:end]

    def close(self) -> None:
        self._held.give(len(self._data))

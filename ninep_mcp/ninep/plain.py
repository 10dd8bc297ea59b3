"""Plain 9P2000: errors are text, a directory is read like a file, and there are no links."""

import errno
from stat import S_IFDIR

from ninep_mcp.errors import Error
from ninep_mcp.ninep import codec
from ninep_mcp.ninep.codec import Fields
from ninep_mcp.ninep.dialect import Dialect, Fid, Listing, Request
from ninep_mcp.ninep.node import Node, owner_names

_KEEP_4, _KEEP_8 = 2**32 - 1, 2**64 - 1  # in Twstat: leave this field as it is


class Plain(Dialect):
    Tauth, Tattach, Tcreate = Dialect.auth, Dialect.attach, Dialect.alter

    def Twalk(self, request: Request, fid: Fid, new_number: int, names: list[str]) -> Fields:
        if fid.handle is not None:
            raise Error(errno.EBADF, "bad use of fid")
        return super().Twalk(request, fid, new_number, names)

    def Topen(self, request: Request, fid: Fid, mode: int) -> Fields:
        if mode & codec.ORCLOSE:
            self.alter(request, fid)
        return self.open_fid(request, fid, mode & 3, bool(mode & codec.OTRUNC))

    def read_directory(self, request: Request, node: Node, listing: Listing, offset: int, count: int) -> bytes:
        if not offset or not listing.loaded:
            children = (child.follow() for child in node.children(request))
            listing.load(self._pack(child, *child.stat_in_listing(request)) for child in children)
        # Linux asks again for what is left of its buffer, takes nothing for "full", and comes back with a whole one.
        data = listing.entries(listing.index(offset), self.fit(count), may_be_empty=0 < offset == listing.end)
        listing.end = offset + len(data)
        return data

    def Tstat(self, request: Request, fid: Fid) -> Fields:
        return (self._pack(fid.node, *self.size_and_time(request, fid)),)

    def Twstat(self, request: Request, fid: Fid, stat: bytes) -> Fields:
        """Truncation and new times are accepted and change nothing."""
        node = fid.node
        (_, _, _, mode, _, _, length, name, user, group, _), _ = codec.Stat.unpack(stat, 2)
        owner = owner_names(self.tree.uid, self.tree.gid)
        same_owner = user in ("", owner[0]) and group in ("", owner[1])
        if mode not in (_KEEP_4, self._mode(node)) or name not in ("", node.name) or not same_owner:
            raise Error(errno.EPERM)
        if length != _KEEP_8:
            self.check_writable(node)
        return ()

    def _pack(self, node: Node, size: int, mtime: int) -> bytes:
        seconds, owners = mtime // 10**9, owner_names(self.tree.uid, self.tree.gid)
        stat = codec.Stat.pack(0, 0, node.qid, self._mode(node), seconds, seconds, size, node.name, *owners, owners[0])
        return codec.Sized.pack(stat)

    def _mode(self, node: Node) -> int:
        return self.tree.mode(node.perm) | (codec.DMDIR if node.kind == S_IFDIR else 0)

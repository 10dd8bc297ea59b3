"""The requests that plain 9P2000 and 9P2000.L do not share. dialect.py has the rest."""

import errno
from itertools import chain
from stat import S_IFDIR
from typing import NoReturn

from ninep_mcp.errors import Error
from ninep_mcp.ninep import codec
from ninep_mcp.ninep.codec import Fields
from ninep_mcp.ninep.dialect import Dialect, Fid, Listing, Request
from ninep_mcp.ninep.node import Node, owner_names

_KEEP_4, _KEEP_8 = 2**32 - 1, 2**64 - 1  # in Twstat: leave this field as it is
# Not v9fs's own number: GNU tail takes that for a local disk, and waits for inotify events that never come.
_FS_TYPE = int.from_bytes(b"mcpf")
_BASIC_ATTRIBUTES = 0x7FF
_SET_MODE, _SET_UID, _SET_GID, _SET_SIZE = 1, 2, 4, 8
_O_TRUNC = 0o1000
_LOCK_GRANTED, _UNLOCKED = 0, 2


class Plain(Dialect):
    """Plain 9P2000: errors are text, a directory is read like a file, and there are no links."""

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


class Linux(Dialect):
    """9P2000.L: errors are numbers, and the requests follow Linux's system calls."""

    Tlauth, Tlattach = Dialect.auth, Dialect.attach
    Tlcreate = Tsymlink = Tmknod = Tmkdir = Tlink = Trename = Trenameat = Tunlinkat = Dialect.alter

    def Tstatfs(self, request: Request, fid: Fid) -> Fields:
        return _FS_TYPE, 4096, 0, 0, 0, 0, 0, 0, 255

    def Tlopen(self, request: Request, fid: Fid, flags: int) -> Fields:
        if flags & 3 == 3:
            raise Error(errno.EINVAL)
        return self.open_fid(request, fid, flags & 3, bool(flags & _O_TRUNC))

    def Treadlink(self, request: Request, fid: Fid) -> Fields:
        return (fid.node.readlink(),)

    def Tgetattr(self, request: Request, fid: Fid, mask: int) -> Fields:
        node, tree = fid.node, self.tree
        size, mtime = self.size_and_time(request, fid)
        seconds, nanos = divmod(mtime, 1_000_000_000)
        # One link, for directories too: find(1) reads that as "the number of subdirectories is unknown".
        return (
            _BASIC_ATTRIBUTES, node.qid, node.kind | tree.mode(node.perm), tree.uid, tree.gid, 1, 0,
            size, 4096, (size + 511) >> 9, seconds, nanos, seconds, nanos, seconds, nanos, 0, 0, 0, 0,
        )  # fmt: skip

    def Tsetattr(self, request: Request, fid: Fid, valid: int, mode: int, uid: int, gid: int, *rest: int) -> Fields:
        """Truncation and new times, which the shell's > sends, are accepted and change nothing."""
        tree, perm = self.tree, self.tree.mode(fid.node.perm)
        changes = (_SET_MODE, mode & 0o7777, perm), (_SET_UID, uid, tree.uid), (_SET_GID, gid, tree.gid)
        if any(valid & bit and new != old for bit, new, old in changes):
            raise Error(errno.EPERM)
        if valid & _SET_SIZE:
            self.check_writable(fid.node)
        return ()

    def Treaddir(self, request: Request, fid: Fid, offset: int, count: int) -> Fields:
        listing, node = fid.handle, fid.node
        if not isinstance(listing, Listing):
            raise Error(errno.EBADF if listing is None else errno.ENOTDIR)
        if not offset or not listing.loaded:
            named = chain([(".", node), ("..", node.parent)], ((child.name, child) for child in node.children(request)))
            pack = codec.Dirent.pack
            listing.load(pack(each.qid, after, each.kind >> 12, name) for after, (name, each) in enumerate(named, 1))
        return (listing.entries(offset, self.fit(count)),)

    def Tfsync(self, request: Request, fid: Fid, datasync: bytes) -> Fields:
        return ()

    def Tlock(self, request: Request, fid: Fid, *fields: object) -> Fields:
        """Always granted: the client's kernel has already settled it among its own processes."""
        return (_LOCK_GRANTED,)

    def Tgetlock(self, request: Request, fid: Fid, kind: int, *fields: object) -> Fields:
        return _UNLOCKED, *fields

    def Txattrwalk(self, request: Request, fid: Fid, *fields: object) -> NoReturn:
        raise Error(errno.EOPNOTSUPP)

    Txattrcreate = Txattrwalk

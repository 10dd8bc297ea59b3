"""9P2000.L: errors are numbers, and the requests follow Linux's system calls."""

import errno
from itertools import chain
from typing import NoReturn

from ninep_mcp.errors import Error
from ninep_mcp.ninep import codec
from ninep_mcp.ninep.codec import Fields
from ninep_mcp.ninep.dialect import Dialect, Fid, Listing, Request

# Not v9fs's own number: GNU tail takes that for a local disk, and waits for inotify events that never come.
_FS_TYPE = int.from_bytes(b"mcpf")
_BASIC_ATTRIBUTES = 0x7FF
_SET_MODE, _SET_UID, _SET_GID, _SET_SIZE = 1, 2, 4, 8
_O_TRUNC = 0o1000
_LOCK_GRANTED, _UNLOCKED = 0, 2


class Linux(Dialect):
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
        changes = (
            (_SET_MODE, mode & 0o7777, self.tree.mode(fid.node.perm)),
            (_SET_UID, uid, self.tree.uid),
            (_SET_GID, gid, self.tree.gid),
        )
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

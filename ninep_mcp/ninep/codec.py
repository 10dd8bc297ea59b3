"""The wire format, with no I/O. Each message is declared once, and both directions come from that line.

Field types: 1, 2, 4, 8 are little-endian integers; q is a qid, kept as its 13 bytes; s is a string; b and d are
bytes counted by 2 and by 4; *s and *q are lists counted by 2; ... is whatever is left.
"""

from __future__ import annotations

import errno
import re
import struct

from ninep_mcp.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PLAIN = "9P2000"
LINUX = "9P2000.L"
# Plain 9P2000 whose Rerror also has the errno: neither standard dialect carries both message and number. And a walk
# that fails past its first name is an error too, so that it says why.
NATIVE = "9P2000.mcpfs"
CONTROL = "control"  # as the attach name on the owner's socket, it lets a client in past the owner's limits
RELAY = "mcpfs-relay"  # as the user of an attach, it asks for Rrestart

MIN_MSIZE, FIRST_MSIZE, MAX_MSIZE = 128, 8192, 1 << 20  # the second is in force until Tversion
MAX_WALK = 16
IO_HEADER, READ_HEADER = 24, 11
SHORT_READ = 8192  # what a read may give even when there is no memory to queue more
NOTAG = 0xFFFF
NOFID = 0xFFFFFFFF

OREAD, OWRITE, ORDWR = range(3)
OTRUNC, ORCLOSE = 0x10, 0x40
QTFILE, QTSYMLINK, QTDIR = 0x00, 0x02, 0x80
DMDIR = 0x80000000

HEADER = struct.Struct("<IBH")
QID = struct.Struct("<BIQ")

_FIXED = {"1": "B", "2": "H", "4": "I", "8": "Q", "q": "13s"}
_STRUCTS = {kind: struct.Struct("<" + code) for kind, code in _FIXED.items()}
_COUNT = _STRUCTS["2"]
_COUNTS = {"s": _COUNT, "b": _COUNT, "d": _STRUCTS["4"]}

_MAX_ERROR = 4096
# The wire has Linux's numbers, whatever we run on.
_LINUX_ERRNO = {"EAGAIN": 11, "EPROTO": 71, "EMSGSIZE": 90, "EOPNOTSUPP": 95, "ENOTCONN": 107, "ECANCELED": 125}
_WIRE_ERRNO = {getattr(errno, name): number for name, number in _LINUX_ERRNO.items()}

Fields = tuple["Any", ...]


class Record:
    """Fields in a row."""

    def __init__(self, declaration: str) -> None:
        fields = [field.rstrip("]").split("[") for field in declaration.split()]
        self.names = [name for name, _ in fields]
        self.kinds = [kind for _, kind in fields]
        # The leading fields of fixed size go through one struct.
        self._split = next((at for at, kind in enumerate(self.kinds) if kind not in _FIXED), len(fields))
        self._head = struct.Struct("<" + "".join(_FIXED[kind] for kind in self.kinds[: self._split]))
        self._tail = self.kinds[self._split :]

    def pack(self, *fields: Any) -> bytes:
        tail = zip(self._tail, fields[self._split :], strict=True)
        return self._head.pack(*fields[: self._split]) + b"".join([_put(kind, value) for kind, value in tail])

    def unpack(self, data: bytes, at: int = 0) -> tuple[Fields, int]:
        """The fields, and where they end."""
        try:
            fields = self._head.unpack_from(data, at)
            at += self._head.size
            for kind in self._tail:
                value, at = _take(kind, data, at)
                fields += (value,)
        except struct.error:
            raise Error(errno.EPROTO, "malformed 9P message: it ends early") from None
        return fields, at


class Message(Record):
    def __init__(self, number: int, declaration: str = "") -> None:
        super().__init__(declaration)
        self.number = number

    def encode(self, tag: int, fields: Fields = ()) -> bytes:
        body = self.pack(*fields)
        return HEADER.pack(HEADER.size + len(body), self.number, tag) + body

    def decode(self, frame: bytes | memoryview) -> Fields:
        fields, end = self.unpack(bytes(frame), HEADER.size)
        if end != len(frame):
            raise Error(errno.EPROTO, "malformed 9P message: bytes follow its last field")
        return fields


def _put(kind: str, value: Any) -> bytes:
    if count := _COUNTS.get(kind):
        data: bytes = value.encode("utf-8", "surrogateescape") if kind == "s" else value
        return count.pack(len(data)) + data
    if kind in _STRUCTS:
        return _STRUCTS[kind].pack(value)
    if kind == "...":
        return bytes(value)
    return _COUNT.pack(len(value)) + b"".join(_put(kind[1:], each) for each in value)


def _take(kind: str, data: bytes, at: int) -> tuple[Any, int]:
    if count := _COUNTS.get(kind):
        start = at + count.size
        end = start + count.unpack_from(data, at)[0]
        if end > len(data):
            raise struct.error
        return data[start:end].decode("utf-8", "surrogateescape") if kind == "s" else data[start:end], end
    if kind in _STRUCTS:
        return _STRUCTS[kind].unpack_from(data, at)[0], at + _STRUCTS[kind].size
    if kind == "...":
        return data[at:], len(data)
    length, at = _take("2", data, at)
    values = []
    for _ in range(length):
        value, at = _take(kind[1:], data, at)
        values.append(value)
    return values, at


def negotiate(msize: int, version: str) -> tuple[int, str]:
    """Return the fields of the reply to a Tversion. The version is empty if we have none to offer."""
    if msize < MIN_MSIZE:
        raise Error(errno.EINVAL, f"msize must be at least {MIN_MSIZE}")
    if version not in (LINUX, NATIVE):
        version = PLAIN if re.fullmatch(r"9P[2-9][0-9]{3}(\..*)?", version) else ""
    return min(msize, MAX_MSIZE), version


def error_reply(version: str, msize: int, tag: int, error: Error) -> bytes:
    if version == LINUX:
        return Rlerror.encode(tag, (_WIRE_ERRNO.get(error.errno, error.errno),))
    room = min(_MAX_ERROR, msize - IO_HEADER)
    text = error.message[:room].encode(errors="replace")[:room].decode(errors="ignore").replace("\0", " ")
    return Rerror_native.encode(tag, (text, error.errno)) if version == NATIVE else Rerror.encode(tag, (text,))


# Both dialects.
Tversion = Message(100, "msize[4] version[s]")
Rversion = Message(101, "msize[4] version[s]")
Rattach = Rlattach = Message(105, "qid[q]")
Tflush = Message(108, "oldtag[2]")
Rflush = Message(109)
Twalk = Message(110, "fid[4] newfid[4] names[*s]")
Rwalk = Message(111, "qids[*q]")
Tread = Message(116, "fid[4] offset[8] count[4]")
Rread = Message(117, "data[d]")
Twrite = Message(118, "fid[4] offset[8] data[d]")
Rwrite = Message(119, "count[4]")
Tclunk = Message(120, "fid[4]")
Rclunk = Message(121)
Tremove = Message(122, "fid[4]")

# Plain 9P2000. A Stat travels inside a count of its own: Sized.
Tauth = Message(102, "afid[4] uname[s] aname[s]")
Tattach = Message(104, "fid[4] afid[4] uname[s] aname[s]")
Rerror = Message(107, "message[s]")
Rerror_native = Message(107, "message[s] errno[4]")
Topen = Message(112, "fid[4] mode[1]")
Ropen = Message(113, "qid[q] iounit[4]")
Tcreate = Message(114, "fid[4] name[s] perm[4] mode[1]")
Tstat = Message(124, "fid[4]")
Rstat = Message(125, "stat[b]")
Twstat = Message(126, "fid[4] stat[b]")
Rwstat = Message(127)
Sized = Record("data[b]")
Stat = Record("type[2] dev[4] qid[q] mode[4] atime[4] mtime[4] length[8] name[s] uid[s] gid[s] muid[s]")

# NATIVE alone. After the reply, the connection carries the protocol named and no more 9P.
Tswitch = Message(200, "protocol[s]")
Rswitch = Message(201)

# From the daemon to a relay, in any dialect, in place of the error RESTARTING. No server's text can pass for this.
Rrestart = Message(203)
# To a relay, in place of Tversion. The answer is JSON.
Thealth = Message(204)
Rhealth = Message(205, "facts[s]")

# 9P2000.L.
Rlerror = Message(7, "errno[4]")
Tstatfs = Message(8, "fid[4]")
Rstatfs = Message(9, "type[4] bsize[4] blocks[8] bfree[8] bavail[8] files[8] ffree[8] fsid[8] namelen[4]")
Tlopen = Message(12, "fid[4] flags[4]")
Rlopen = Message(13, "qid[q] iounit[4]")
Tlcreate = Message(14, "fid[4] name[s] flags[4] mode[4] gid[4]")
Tsymlink = Message(16, "fid[4] name[s] target[s] gid[4]")
Tmknod = Message(18, "fid[4] name[s] mode[4] major[4] minor[4] gid[4]")
Trename = Message(20, "fid[4] dfid[4] name[s]")
Treadlink = Message(22, "fid[4]")
Rreadlink = Message(23, "target[s]")
Tgetattr = Message(24, "fid[4] mask[8]")
_ATTRIBUTES = "valid[8] qid[q] mode[4] uid[4] gid[4] nlink[8] rdev[8] size[8] blksize[8] blocks[8]"
_TIMES = "atime[8] atime_ns[8] mtime[8] mtime_ns[8] ctime[8] ctime_ns[8] btime[8] btime_ns[8]"
Rgetattr = Message(25, f"{_ATTRIBUTES} {_TIMES} gen[8] data_version[8]")
Tsetattr = Message(26, "fid[4] valid[4] mode[4] uid[4] gid[4] size[8] atime[8] atime_ns[8] mtime[8] mtime_ns[8]")
Rsetattr = Message(27)
Txattrwalk = Message(30, "fid[4] newfid[4] name[s]")
Txattrcreate = Message(32, "fid[4] name[s] size[8] flags[4]")
Treaddir = Message(40, "fid[4] offset[8] count[4]")
Rreaddir = Message(41, "data[d]")
Tfsync = Message(50, "fid[4] datasync[...]")  # older clients leave datasync out
Rfsync = Message(51)
Tlock = Message(52, "fid[4] type[1] flags[4] start[8] length[8] pid[4] client[s]")
Rlock = Message(53, "status[1]")
Tgetlock = Message(54, "fid[4] type[1] start[8] length[8] pid[4] client[s]")
Rgetlock = Message(55, "type[1] start[8] length[8] pid[4] client[s]")
Tlink = Message(70, "dfid[4] fid[4] name[s]")
Tmkdir = Message(72, "fid[4] name[s] mode[4] gid[4]")
Trenameat = Message(74, "fid[4] name[s] newfid[4] newname[s]")
Tunlinkat = Message(76, "fid[4] name[s] flags[4]")
Tlauth = Message(102, "afid[4] uname[s] aname[s] uid[4]")
Tlattach = Message(104, "fid[4] afid[4] uname[s] aname[s] uid[4]")
Dirent = Record("qid[q] offset[8] type[1] name[s]")

"""A 9P client that sends exactly what a test says, in any order."""

import itertools
import select
import socket as sockets

from ninep_mcp.errors import Error
from ninep_mcp.formats.address import parse
from ninep_mcp.ninep import codec

REPLIES = {
    each.number: each for name, each in vars(codec).items() if name[0] == "R" and isinstance(each, codec.Message)
}


class Wire:
    def __init__(self, address, version, msize=65536, attach=True, aname=""):
        self.version = version
        path, host, port = parse(address)
        self.socket = sockets.socket(sockets.AF_UNIX if path else sockets.AF_INET6 if ":" in host else sockets.AF_INET)
        self.socket.connect(path or (host, port))
        self.socket.settimeout(30)
        self._fids = itertools.count(1000)
        if version:
            self.msize, self.version = self.ask(codec.Tversion, msize, version, tag=codec.NOTAG)
        if version and attach:
            self.attach(0, aname)

    def close(self):
        self.socket.close()

    def attach(self, fid, aname=""):
        if self.version == codec.LINUX:
            return self.ask(codec.Tlattach, fid, codec.NOFID, "", aname, codec.NOFID)[0]
        return self.ask(codec.Tattach, fid, codec.NOFID, "glenda", aname)[0]

    def send(self, tag, message, *fields):
        self.socket.sendall(message.encode(tag, fields))

    def frame(self):
        """Empty at the end of the connection."""
        data, size = b"", 4
        while len(data) < size:
            try:
                more = self.socket.recv(size - len(data))
            except ConnectionResetError:
                more = b""
            if not more:
                return b""
            data += more
            size = int.from_bytes(data[:4], "little") if len(data) >= 4 else 4
        return data

    def receive(self):
        """The tag, the type, and the fields or an Error. A plain error has errno 0."""
        frame = self.frame()
        _, number, tag = codec.HEADER.unpack_from(frame)
        if number == codec.Rlerror.number:
            return tag, number, Error(*codec.Rlerror.decode(frame))
        if number == codec.Rerror.number:
            return tag, number, Error(0, *codec.Rerror.decode(frame))
        return tag, number, REPLIES[number].decode(frame)

    def quiet(self, seconds=0.2):
        return not select.select([self.socket], [], [], seconds)[0]

    def ask(self, message, *fields, tag=1):
        self.send(tag, message, *fields)
        got, number, reply = self.receive()
        assert got == tag
        if isinstance(reply, Error):
            raise reply
        assert number == message.number + 1
        return reply

    def walk(self, path):
        fid, names = next(self._fids), [name for name in path.split("/") if name]
        assert len(self.ask(codec.Twalk, 0, fid, names)[0]) == len(names)
        return fid

    def open(self, path, mode=codec.OREAD):
        fid = self.walk(path)
        self.ask(codec.Tlopen if self.version == codec.LINUX else codec.Topen, fid, mode)
        return fid

    def read(self, fid, offset=0, count=4096):
        return self.ask(codec.Tread, fid, offset, count)[0]

    def write(self, fid, data, offset=0):
        assert self.ask(codec.Twrite, fid, offset, data) == (len(data),)

    def clunk(self, fid):
        self.ask(codec.Tclunk, fid)

    def getattr(self, fid):
        return dict(zip(codec.Rgetattr.names, self.ask(codec.Tgetattr, fid, 0x7FF), strict=True))


def unpack_all(record, data):
    at, found = 0, []
    while at < len(data):
        fields, at = record.unpack(data, at)
        found.append(fields)
    return found

"""The project's 9P server on the socket given, with the two files that diodload wants."""

import errno
import sys
from stat import S_IFDIR

from ninep_mcp.daemon.sockets import UnixListener
from ninep_mcp.ninep.codec import MAX_MSIZE
from ninep_mcp.ninep.node import Handle, Node, Tree
from ninep_mcp.ninep.server import Server
from ninep_mcp.runtime.quota import Quota
from ninep_mcp.runtime.waits import Flag, Waiter

ZEROS = memoryview(bytes(MAX_MSIZE))


class Device(Node, Handle):
    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        return self

    def read(self, offset: int, count: int, waiter: Waiter) -> memoryview:
        return ZEROS[:count]

    def write(self, offset: int, data: bytes, waiter: Waiter) -> None:
        pass


class Root(Node):
    kind = S_IFDIR

    def walk(self, name: str, waiter: Waiter) -> Node:
        return Device(self, name, 0o600)


class Devices(Tree):
    def attach(self, name: str, dialect: str) -> Node:
        return Root(None, "/", 0o500)


if __name__ == "__main__":
    fids, memory = Quota("fids", 65536, errno.EAGAIN), Quota("bytes held", 1 << 20, errno.EFBIG)
    Server(UnixListener(sys.argv[1]).socket, lambda sock: Devices(fids, memory))
    Waiter().wait(Flag())

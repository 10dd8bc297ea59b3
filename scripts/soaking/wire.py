"""Where a caller connects, and a connection that speaks 9P as it is told to."""

import contextlib
import errno
import socket
from collections.abc import Iterator
from typing import NamedTuple

from ninep_mcp.errors import RESTARTING
from ninep_mcp.ninep import codec
from ninep_mcp.ninep.client import Client

PATIENCE = 60  # far past every deadline, so that a hang is reported and not waited for


class Place(NamedTuple):
    name: str
    address: str
    token: str = ""
    behind: "Place | None" = None  # for a relay, where it leads
    folder: str = ""  # where its view is exported
    is_ruled: bool = False
    http: tuple[int, str] = 0, ""  # the port and the token of a view that is ruled if this one is

    def connect(self) -> Client:
        return Client(self.address, self.token)

    @property
    def options(self) -> list[str]:
        return ["--address", self.address, "--token", self.token]


class Failed(Exception):
    def __init__(self, said: object = "", *, unsent: bool = False) -> None:
        super().__init__(said)
        self.unsent = unsent  # the caller was told that it never ran, or never finished asking


class Raw:
    """A connection that sends what it is told to, in either standard dialect."""

    def __init__(self, place: Place, version: str) -> None:
        with place.connect() as client:  # which knows every kind of address
            self.socket = socket.socket(fileno=client.detach().detach())
        self.socket.settimeout(PATIENCE)
        self._frames, self._is_linux = self.socket.makefile("rb"), version == codec.LINUX
        self.ask(codec.Tversion, 1 << 20, version)
        attach = (codec.Tlattach, 0) if self._is_linux else (codec.Tattach,)
        self.ask(attach[0], 0, codec.NOFID, "", client.attach_name, *attach[1:])

    def close(self) -> None:
        self._frames.close()
        self.socket.close()

    def send(self, tag: int, message: codec.Message, *fields: object) -> None:
        self.socket.sendall(message.encode(tag, fields))

    def receive(self) -> tuple[int, int, bytes]:
        size, kind, tag = codec.HEADER.unpack(self._take(7))
        return tag, kind, self._take(size - 7)

    def _take(self, count: int) -> bytes:
        if len(data := self._frames.read(count)) < count:
            raise ConnectionResetError
        return data

    def ask(self, message: codec.Message, *fields: object) -> bytes:
        self.send(1, message, *fields)
        tag, kind, body = self.receive()
        assert tag == 1, f"a reply to the tag {tag}, which is not in use"
        if kind != message.number + 1:
            is_refusal = self._is_linux and int.from_bytes(body, "little") in (errno.EPERM, RESTARTING)
            raise Failed(body[2:].decode(errors="replace"), unsent=is_refusal)
        return body

    @contextlib.contextmanager
    def opened(self, path: list[str], mode: int) -> Iterator[None]:
        """As fid 1."""
        if self.ask(codec.Twalk, 0, 1, path)[0] != len(path):
            raise Failed
        try:
            self.ask(codec.Tlopen if self._is_linux else codec.Topen, 1, mode)
            yield
        finally:
            self.ask(codec.Tclunk, 1)

    def read_all(self) -> str:
        data = b""
        while more := self.ask(codec.Tread, 1, len(data), 1 << 19)[4:]:
            data += more
        return data.decode()

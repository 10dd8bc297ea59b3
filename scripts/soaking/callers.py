"""Each way to make a call, well or badly. A way gives the reply, or raises Failed with what it knows of the call."""

import contextlib
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

from ninep_mcp import client as public
from ninep_mcp.errors import BAD_ARGUMENTS, NEVER_SENT, Error
from ninep_mcp.ninep import codec
from ninep_mcp.ninep.client import Client
from ninep_mcp.schema import argv

MCPFS = [sys.executable, "-m", "ninep_mcp"]
PATIENCE = 60  # far past every deadline, so that a hang is reported and not waited for


class Place(NamedTuple):
    address: str
    token: str = ""


class Failed(Exception):
    def __init__(self, said: object = "", *, unsent: bool = False) -> None:
        super().__init__(said)
        self.unsent = unsent  # the caller was told that it never ran, or never finished asking


class Raw:
    """A connection that sends what it is told to, in either standard dialect."""

    def __init__(self, place: Place, version: str) -> None:
        host, _, port = place.address.removeprefix("tcp!").partition("!")
        self.socket = socket.socket(socket.AF_INET if port else socket.AF_UNIX)
        self.socket.connect((host, int(port)) if port else host)
        self.socket.settimeout(PATIENCE)
        if port:
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._frames, self._is_linux = self.socket.makefile("rb"), version == codec.LINUX
        self.ask(codec.Tversion, 1 << 20, version)
        attach = (codec.Tlattach, 0) if self._is_linux else (codec.Tattach,)
        self.ask(attach[0], 0, codec.NOFID, "", place.token, *attach[1:])

    def close(self) -> None:
        self._frames.close()
        self.socket.close()

    def send(self, tag: int, message: codec.Message, *fields: object) -> None:
        self.socket.sendall(message.encode(tag, fields))

    def receive(self) -> tuple[int, int, bytes]:
        size, kind, tag = codec.HEADER.unpack(self._frames.read(7))
        return tag, kind, self._frames.read(size - 7)

    def ask(self, message: codec.Message, *fields: object) -> bytes:
        self.send(1, message, *fields)
        tag, kind, body = self.receive()
        assert tag == 1, f"a reply to the tag {tag}, which is not in use"
        if kind != message.number + 1:
            raise Failed(body[2:].decode(errors="replace"))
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


class Caller:
    """One client, with a kept connection of each kind."""

    def __init__(self, place: Place, random: Random, env: dict[str, str], *, real_bridge: bool) -> None:
        self._place, self._random, self._env = place, random, env
        self._options = ["--address", place.address, "--token", place.token]
        self._closers = stack = contextlib.ExitStack()
        self._linux, self._plain = (stack.enter_context(self._raw(each)) for each in (codec.LINUX, codec.PLAIN))
        self._native = stack.enter_context(Client(*place))
        self._public = stack.enter_context(public.Client(address=place.address, token=place.token))
        self._ids = 0
        if real_bridge:
            command = [*MCPFS, "bridge", "--flat", *self._options]
            relay = stack.enter_context(subprocess.Popen(command, env=env, stdin=-1, stdout=-1))
            self._to_bridge, self._from_bridge = relay.stdin, relay.stdout
        else:
            line = stack.enter_context(Client(*place)).switch("mcp flat")
            line.settimeout(PATIENCE)
            self._to_bridge, self._from_bridge = (stack.enter_context(line.makefile(mode)) for mode in ("wb", "rb"))

    def close(self) -> None:
        self._closers.close()

    def read_write(self, server: str, arguments: bytes) -> str:
        raw, cut = self._random.choice([self._linux, self._plain]), self._random.randrange(1, len(arguments))
        with raw.opened([server, "do", ".call"], codec.ORDWR):
            for piece in (arguments[:cut], arguments[cut:]) if cut % 2 else (arguments,):
                raw.ask(codec.Twrite, 1, 0, piece)
            return raw.read_all()

    def whole(self, server: str, arguments: bytes) -> str:
        with self._linux.opened([server, "do", ".call.json"], codec.ORDWR):
            self._linux.ask(codec.Twrite, 1, 0, arguments)
            return _text(json.loads(self._linux.read_all()))

    def write_only(self, server: str, arguments: bytes) -> None:
        """.result is anyone's, so there is no reply to check."""
        with self._plain.opened([server, "do", ".call"], codec.OWRITE):
            self._plain.ask(codec.Twrite, 1, 0, arguments)

    def directory(self, server: str, arguments: bytes) -> str:
        """By args or by argv; now and then cancelled, or started on a connection that is then lost."""
        client, chance = self._native, self._random.random()
        call = [server, "do", ".calls", client.read([server, "do", ".new"]).decode().strip()]
        file, data = self._random.choice([("args", arguments), ("argv", argv.pack([arguments], {}))])
        with contextlib.suppress(Error), client.again() if chance < 0.05 else contextlib.nullcontext(client) as writer:
            writer.write([*call, file], data)
        if chance > 0.95 or not client.read([*call, "wait"]):
            client.write([*call, "ctl"], b"cancel")
        status = int(client.read([*call, "wait"]))
        text = client.read([*call, "error" if status else "text"])
        return checked(status, text.decode())

    def python(self, server: str, arguments: bytes) -> str:
        try:
            return self._public.call(server, "do", arguments.decode()).text
        except public.CallError as error:
            return checked(error.status, error.message)

    def command(self, server: str, arguments: bytes) -> str:
        command = [*MCPFS, "call", *self._options, f"{server}/do", "-"]
        done = subprocess.run(command, env=self._env, input=arguments, capture_output=True, timeout=PATIENCE)
        return checked(done.returncode, done.stdout.decode())

    def bridge(self, server: str, arguments: bytes) -> str:
        """Every caller counts its ids from 1."""
        assert self._to_bridge is not None and self._from_bridge is not None
        self._ids += 1
        params = b'{"name":"%b__do","arguments":%b}' % (server.encode(), arguments)
        self._to_bridge.write(b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":%b}\n' % (self._ids, params))
        self._to_bridge.flush()
        while "id" not in (reply := json.loads(self._from_bridge.readline())):
            pass
        assert reply["id"] == self._ids, f"a reply to the id {reply['id']}, which is not in use"
        return _text(reply.get("result", {"isError": True}))

    def flushed(self, server: str, arguments: bytes) -> str:
        """The flush races the reply. Whichever wins, nothing for the old tag may follow Rflush."""
        raw = self._random.choice([self._linux, self._plain])
        with raw.opened([server, "do", ".call"], codec.ORDWR):
            raw.ask(codec.Twrite, 1, 0, arguments)
            raw.send(2, codec.Tread, 1, 0, 1 << 19)
            time.sleep(self._random.random() / 50)
            raw.send(3, codec.Tflush, 2)
            tag, kind, body = raw.receive()
            assert tag == 3 or (tag == 2 and raw.receive()[0] == 3)
            if kind != codec.Rread.number:
                raise Failed
            return body[4:].decode()

    def vanishing(self, server: str, arguments: bytes) -> None:
        """In the middle of the object, in the middle of a frame, or while it waits."""
        when, cut = self._random.randrange(3), self._random.randrange(1, len(arguments))
        with self._raw(codec.PLAIN) as raw:
            if raw.ask(codec.Twalk, 0, 1, [server, "do", ".call"])[0] == 3:
                raw.ask(codec.Topen, 1, codec.OWRITE)
                frame = codec.Twrite.encode(1, (1, 0, arguments[:cut] if when == 0 else arguments))
                raw.socket.sendall(frame[:-cut] if when == 1 else frame)
        raise Failed(unsent=when < 2)

    def deaf(self, server: str, arguments: bytes) -> None:
        """Asks for more than any buffer holds, and reads none of it."""
        with self._raw(codec.PLAIN) as raw:
            if raw.ask(codec.Twalk, 0, 1, [server, "do", ".call"])[0] == 3:
                raw.ask(codec.Topen, 1, codec.ORDWR)
                raw.ask(codec.Twrite, 1, 0, arguments)
                raw.socket.sendall(b"".join(codec.Tread.encode(tag, (1, 0, 1 << 19)) for tag in range(2, 200)))
                time.sleep(self._random.random())
        raise Failed

    def _raw(self, version: str) -> contextlib.closing[Raw]:
        return contextlib.closing(Raw(self._place, version))


def _text(result: dict[str, Any]) -> str:
    if result.get("isError"):
        raise Failed(result)
    return f"{result['content'][0]['text']}\n"


def checked(status: int, text: str) -> str:
    if status:
        raise Failed(text, unsent=status in (BAD_ARGUMENTS, NEVER_SENT))
    return text


# How often each is taken, of about a thousand.
WAYS = {
    "read_write": 400,
    "whole": 60,
    "write_only": 60,
    "directory": 100,
    "python": 60,
    "bridge": 220,
    "flushed": 60,
    "vanishing": 35,
    "deaf": 3,
    "command": 2,
}

"""Each way to make a call, well or badly. A way gives the reply, or raises Failed with what it knows of the call."""

import contextlib
import json
import subprocess
import sys
import time
from random import Random
from typing import Any

from ninep_mcp import client as public
from ninep_mcp.errors import BAD_ARGUMENTS, NEVER_SENT, REFUSED, Error
from ninep_mcp.ninep import codec
from ninep_mcp.schema import argv
from soaking.web import Web
from soaking.wire import PATIENCE, Failed, Place, Raw

MCPFS = [sys.executable, "-m", "ninep_mcp"]
_NOT_RUN = BAD_ARGUMENTS, NEVER_SENT, REFUSED, 126, 127  # the last two are a shell's, for a program that is not there


class Caller:
    """One client, with a kept connection of each kind."""

    def __init__(self, place: Place, random: Random, env: dict[str, str], *, real_bridge: bool) -> None:
        self._place, self._random, self._env = place, random, env
        self._ids, for_bridge = 0, place.behind or place  # a relay carries only 9P
        with contextlib.ExitStack() as stack:
            self._linux, self._plain = (stack.enter_context(self._raw(each)) for each in (codec.LINUX, codec.PLAIN))
            self._native = stack.enter_context(place.connect())
            self._public = stack.enter_context(public.Client(address=place.address, token=place.token))
            self._web = stack.enter_context(contextlib.closing(Web(*place.http)))
            if real_bridge:
                command = [*MCPFS, "bridge", "--flat", *for_bridge.options]
                bridge = stack.enter_context(subprocess.Popen(command, env=env, stdin=-1, stdout=-1, stderr=-3))
                self._to_bridge, self._from_bridge = bridge.stdin, bridge.stdout
            else:
                line = stack.enter_context(for_bridge.connect()).switch("mcp flat")
                line.settimeout(PATIENCE)
                self._to_bridge, self._from_bridge = (stack.enter_context(line.makefile(it)) for it in ("wb", "rb"))
            self._closers = stack.pop_all()

    def close(self) -> None:
        with contextlib.suppress(OSError):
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
        with (
            contextlib.suppress(Error),
            client.another_connection() if chance < 0.05 else contextlib.nullcontext(client) as writer,
        ):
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
        command = [*MCPFS, "call", *self._place.options, f"{server}/do", "-"]
        done = subprocess.run(command, env=self._env, input=arguments, capture_output=True, timeout=PATIENCE)
        return checked(done.returncode, done.stdout.decode())

    def folder(self, server: str, arguments: bytes) -> str:
        command = ["sh", "-c", '"$0" -', f"{self._place.folder}/{server}/do/run"]
        done = subprocess.run(command, env=self._env, input=arguments, capture_output=True, timeout=PATIENCE)
        return checked(done.returncode, done.stdout.decode())

    def prompt(self, server: str, arguments: bytes) -> str:
        try:
            return self._public.prompt(server, "say", arguments.decode()).text.removeprefix("user: ")
        except public.CallError as error:
            return checked(error.status, error.message)

    def resource(self, server: str, arguments: bytes) -> str:
        return self._public.read(server, f"echo:{json.loads(arguments)['text']}").decode() + "\n"

    def bridge(self, server: str, arguments: bytes) -> str:
        """Every caller counts its ids from 1."""
        assert self._to_bridge is not None and self._from_bridge is not None
        self._ids += 1
        params = b'{"name":"%b__do","arguments":%b}' % (server.encode(), arguments)
        self._to_bridge.write(b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":%b}\n' % (self._ids, params))
        self._to_bridge.flush()
        reply: dict[str, Any] = {}
        while "id" not in reply:
            if not (line := self._from_bridge.readline()).endswith(b"\n"):
                raise ConnectionResetError
            reply = json.loads(line)
        assert reply["id"] == self._ids, f"a reply to the id {reply['id']}, which is not in use"
        return _text(reply.get("result", {"isError": True}))

    def http(self, server: str, arguments: bytes) -> str:
        return _text(self._web.call(server, arguments, is_modern=self._random.random() < 0.5))

    def http_repeated(self, server: str, arguments: bytes) -> str:
        """The connection drops, and the same request is sent again in its session."""
        return _text(self._web.call(server, arguments, drop_after=self._random.random() / 100))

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
        raise Failed(text, unsent=status in _NOT_RUN)
    return text


# How often each is taken, of about a thousand.
WAYS = {
    "read_write": 300,
    "whole": 60,
    "write_only": 60,
    "directory": 100,
    "python": 60,
    "bridge": 220,
    "http": 100,
    "http_repeated": 15,
    "flushed": 60,
    "vanishing": 35,
    "prompt": 10,
    "resource": 10,
    "folder": 10,
    "deaf": 3,
    "command": 2,
}

"""What must hold for any bytes, for each parser written here. scripts/fuzz searches; what it finds becomes a test."""

import contextlib
import functools
import json
import logging
import re
import socket
import sys
import tempfile
from types import SimpleNamespace
from unittest import mock
from urllib.parse import unquote

import fuzzing_sandbox
import gevent
import gevent.socket

from ninep_mcp.config import jsonc
from ninep_mcp.config.folder import Folder
from ninep_mcp.config.records import Config, Grants, Program, Server, ViewConfig
from ninep_mcp.daemon.endpoint import Endpoint
from ninep_mcp.daemon.sockets import UnixListener
from ninep_mcp.errors import Error
from ninep_mcp.formats import jsontext, names
from ninep_mcp.formats.json_reader import ObjectReader
from ninep_mcp.fs.resources import path_of
from ninep_mcp.hub.hub import Hub
from ninep_mcp.hub.servers.disk_cache import DiskCache
from ninep_mcp.mcp import challenge, rpc
from ninep_mcp.mcp.transport import sse
from ninep_mcp.ninep import codec
from ninep_mcp.schema import argv, words

SCHEMA = {
    "properties": {
        "s": {"type": "string"},
        "i": {"type": "integer"},
        "n": {"type": ["number", "null"]},
        "b": {"type": "boolean"},
        "l": {"type": "array", "items": {"type": "integer"}},
        "o": {"type": ["object", "string"]},
        "e": {"enum": ["a", 1]},
        "x": {},
    }
}


_MAY_WAIT = [
    each.number
    for each in (
        codec.Twalk,
        codec.Topen,
        codec.Tlopen,
        codec.Tread,
        codec.Twrite,
        codec.Tstat,
        codec.Tgetattr,
        codec.Treaddir,
    )
]


def pieces(data):
    """All but the first byte, which says how long each piece is."""
    size = data[0] % 7 + 1 if data else 1
    return [data[at : at + size] for at in range(1, len(data), size)]


def strictly(text):
    def refuse(word):
        raise ValueError(word)

    return json.loads(text, parse_int=str, parse_float=str, parse_constant=refuse)


def gatherer(data):
    def gathered(parts):
        state = ObjectReader()
        with contextlib.suppress(Error):
            return next(filter(None, [state.feed(part) for part in parts]), None)

    whole, expected = gathered([data[1:]]), None
    assert gathered(pieces(data)) == whole
    if data[1:3] in (b"\xff\xfe", b"\xfe\xff") or data.count(b"[") + data.count(b"{") > 256:
        return
    with contextlib.suppress(ValueError):
        # A character that has only begun may yet be white space.
        text = data[1:].decode(errors="ignore" if whole else "strict").lstrip(" \t\r\n\ufeff").rstrip(" \t\r\n")
        expected = text.encode() if isinstance(strictly(text), dict) else None
    assert whole == expected


def events(data):
    def parsed(parts):
        parser = sse.Parser(1 << 20)
        return [(event.name, bytes(event.data.data)) for part in parts for event in parser.feed(part)]

    expected, name, lines = [], b"", []
    for line in re.split(rb"\r\n|\r|\n", data[1:].removeprefix(b"\xef\xbb\xbf"))[:-1]:
        field, _, value = line.partition(b":")
        if not line:
            expected += [(name.decode(errors="replace") or "message", b"\n".join(lines))] if lines else []
            name, lines = b"", []
        elif field == b"data":
            lines.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
    assert parsed([data[1:]]) == parsed(pieces(data)) == expected


def arguments(data):
    with contextlib.suppress(Error):
        given, files = argv.unpack(data)
        encode = functools.partial(str.encode, errors="surrogateescape")
        packed = argv.pack([*map(encode, given)], {encode(name): content for name, content in files.items()})
        assert argv.unpack(packed) == (given, files)
        asked = []
        invocation = words.parse(given, SCHEMA, lambda name: asked.append(name) or files.get(name, b"7"))
        assert invocation.wants_help or isinstance(strictly(invocation.arguments), dict)
        assert set(asked) - {"-"} <= {name for name, _ in argv.files_named(given)} | set(given)


def file_names(data):
    text = data.decode(errors="surrogateescape")
    pair = [name for name in (text[: len(text) // 2] * (1 + len(data) % 9), text) if name]
    for name in pair:
        for shown in (names.escape(name), *names.server_path(name), *path_of(name)):
            assert 0 < len(shown.encode()) <= 255 and not re.search(r"^\.|[/\0\n]", shown)
        assert names.find(names.escape(name), pair) == name
        assert unquote(names.encode_uri(name), errors="surrogatepass") == name
        assert names.split_url(f"mcp://@a/b/{name}") == ("@a/b", name)
    found = names.find(text, pair)
    assert found is None or names.escape(found) == text


def config(data):
    with contextlib.suppress(Error):
        document = jsonc.Document(data.decode(errors="replace"), "file")
        with mock.patch.object(jsonc.Document, "_error", lambda *why: AssertionError(why)):  # no edit may spoil it
            more = jsonc.Document(document.with_member(document.root, "new", "x"), "file")
            assert more.root == {**document.root, "new": "x"}
            for key in [key for key in more.root if not jsonc.is_remark(key)]:
                less = jsonc.Document(more.without_member(more.root, key), "file")
                assert less.root == {name: value for name, value in more.root.items() if name != key}


def ids_in(data):
    """Every number that is given as an id, in any spelling: "7", 7.0 and 6.99999999999999999 are all 7."""
    plain = re.sub(rb"\\u00([0-7][0-9a-fA-F])", lambda found: bytes.fromhex(found[1].decode()), data)
    return map(float, re.findall(rb'"id"\s*:\s*"?([0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)', plain))


def messages(data):
    """Whatever a server says settles only the request that has its id."""
    connection, line = rpc.Connection(mock.Mock(), 1000), rpc.Capped(1000)
    connection.next_id, connection.send = 7, lambda *message: None
    seventh, other = (connection.request("a", b"{}") for _ in range(2))
    seventh.sent = True
    line.add(data)
    with no_faults():
        connection.receive(line)
    assert not seventh.done.is_set or 7 in ids_in(data)
    assert other.result == jsontext.Raw(b"null")
    found = challenge.parse(data.decode("latin-1"))
    assert found is None or all(scope.isascii() and scope.isprintable() for scope in found.scopes)


@contextlib.contextmanager
def no_faults():
    with mock.patch.object(logging.Logger, "exception", side_effect=lambda *words: faults.append(sys.exception())):
        faults = []
        yield
    if faults:
        raise faults[0]


@functools.cache
def endpoint():
    """A view of the demo server, served in this process."""
    folder = tempfile.TemporaryDirectory(prefix="mcpfs-fuzz.", dir="/tmp")
    demo = Program(((sys.executable, "-m", "ninep_mcp.demo.server"),), {}, "/", transport="stdio")
    views = {"v": ViewConfig(Grants(allow=(("*", "*"),), resources=("*",), prompts=("*",)))}
    hub = Hub(
        Config({"d": Server("d", demo)}, views=views), DiskCache(folder.name, folder.name), lambda: Folder(folder.name)
    )
    daemon = SimpleNamespace(hub=hub, folder=folder, facts=lambda: {"source": None, "config": folder.name})
    return Endpoint(daemon, UnixListener(f"{folder.name}/mcp"), "v", False, None)


def session(version, data):
    """After a start that leaves fids 0 to 3 in use, the input is frames: a type, a length and a body. Or, if its
    first byte is 0, it is sent as it is."""
    is_linux, served = version == codec.LINUX, endpoint()
    requests = [
        codec.Tversion.encode(0, (512, version)),
        codec.Tlattach.encode(1, (0, codec.NOFID, "", "", 0))
        if is_linux
        else codec.Tattach.encode(1, (0, codec.NOFID, "", "")),
        codec.Twalk.encode(2, (0, 1, ["d", "word_count"])),
    ]
    with gevent.socket.socket(socket.AF_UNIX) as sock, sock.makefile("rb") as replies, no_faults(), gevent.Timeout(20):
        sock.connect(served.listener.address.path)
        sock.sendall(b"".join(requests))
        for _ in requests:
            replies.read(int.from_bytes(replies.read(4), "little") - 4)
        requests = [codec.Twalk.encode(0, (1, 2, [".call"])), codec.Twalk.encode(1, (1, 3, []))]
        requests.append((codec.Tlopen if is_linux else codec.Topen).encode(2, (2, codec.ORDWR)))
        is_framed, rest = data[:1] != b"\0", data
        while is_framed and len(rest) >= 2:
            kind, body, rest = rest[0], rest[2 : 2 + rest[1]], rest[2 + rest[1] :]
            requests.append(codec.HEADER.pack(7 + len(body), kind, len(requests)) + body)
        with contextlib.suppress(ConnectionError):
            sock.sendall(b"".join(requests) + (b"" if is_framed else data[1:]))
            sock.shutdown(socket.SHUT_WR)
            due = dict(enumerate(request[4] for request in requests))
            while head := replies.read(7):
                size, kind, tag = codec.HEADER.unpack(head)
                replies.read(size - 7)
                assert not is_framed or kind in (due.pop(tag) + 1, codec.Rlerror.number, codec.Rerror.number)
            # Only a request that waits may go unanswered, unless a new msize has made a frame too large.
            if is_framed and all(request[4] != codec.Tversion.number for request in requests):
                assert set(due.values()) <= {*_MAY_WAIT, codec.Tflush.number}
        view = served.daemon.hub.views["v"]
        while served.connections or view.calls.running:
            gevent.sleep(0.001)
    assert view.fids.used == 0


def frames(*messages):
    encoded = [message.encode(0, fields) for message, *fields in messages]
    return b"".join(bytes([frame[4], len(frame) - 7]) + frame[7:] for frame in encoded)


_CALL = (codec.Twrite, 2, 0, b'{"text":"a"}'), (codec.Tread, 2, 0, 99), (codec.Tflush, 4), (codec.Tclunk, 2)
_WALKS = [(codec.Twalk, 3, 3, path) for path in ([".new"], [".calls", "1", "argv"], ["..", ".resources", ".uri", "x"])]
# Each target, and inputs to begin from.
TARGETS = {
    **fuzzing_sandbox.TARGETS,
    "9P2000": (
        functools.partial(session, codec.PLAIN),
        [
            frames(*_CALL, (codec.Tstat, 1), (codec.Twstat, 2, codec.Sized.pack(bytes(47)))),
            *(frames(*walk, (codec.Topen, 3, 0), (codec.Tread, 3, 0, 400)) for walk in ([], *zip(_WALKS))),
        ],
    ),
    "9P2000.L": (
        functools.partial(session, codec.LINUX),
        [
            frames(*_CALL, (codec.Tgetattr, 1, 0), (codec.Tsetattr, 2, *[0] * 9), (codec.Tgetlock, 2, 0, 0, 0, 0, "a")),
            *(frames(*walk, (codec.Tlopen, 3, 0), (codec.Treaddir, 3, 0, 400)) for walk in ([], *zip(_WALKS))),
        ],
    ),
    "gatherer": (gatherer, [b'\1 {"a": [1.5e3, true, null, "\\u00e9\xc3\xa9"], "b": {}}\n', b"\2\xff\xfe{\0}\0"]),
    "events": (events, [b"\3\xef\xbb\xbfevent: a\r\nid: 1\rdata: x\ndata\nretry: 5\n: note\n\n"]),
    "arguments": (
        arguments,
        [b"--frame=4,1\0s@=f\0--i\0+07\0l=[1]\0f\0text\0", b"--b\0n=1e5\0o={}\0e=1\0x=null\0", b"{}\0"],
    ),
    "names": (file_names, [b"@a/b", b"file:///a/%2E%2e/b%20c", b".\xff~0123456789abcdef" * 20]),
    "config": (config, [b'// a\r\n{"a": [1, {"b": "c",},], /* d */ "e": null, "//": 1}']),
    "messages": (
        messages,
        [
            b'x{"jsonrpc":"2.0","id":7,"result":{}}',
            b'[{"id":"7","error":{"code":1}},{"method":"a"}]',
            b'{"id":6,"result":7}',
            b'{"\\u0069d":0.7e1,"result":1}',
        ],
    ),
}

"""mcpfs call: one call, its own reply, and an honest exit status."""

import contextlib
import errno
import json
import signal
import sys

from ninep_mcp import names
from ninep_mcp.cli import files, output, reach
from ninep_mcp.cli.usage import UsageError, parse
from ninep_mcp.errors import Error
from ninep_mcp.ninep.client import Client, Lost
from ninep_mcp.schema import words as argument_words

_CALL = """Usage: mcpfs call [options] SERVER/TOOL [ARG...]

Call a tool, and print its result. An ARG is key=value or --key value, typed by the tool's schema; key@=FILE;
one JSON object; or - for one on standard input. After SERVER/TOOL, --help describes the tool.

Exit status: 0 done, 1 the tool failed, 2 bad arguments, 3 never sent (safe to retry), 4 outcome unknown.

Options:
  --json            print the whole MCP result, on one line
"""
_DONE, _BAD_ARGUMENTS, _NEVER_SENT, _UNKNOWN = 0, 2, 3, 4
_MAX_INPUT = 1 << 30


def call_(words: list[str]) -> int:
    ours = 0  # the words after SERVER/TOOL are the tool's
    while ours < len(words) and words[ours].startswith("-"):
        ours += 2 if words[ours] == "--config" else 1
    options = parse("call", _CALL, words[: ours + 1])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        client = reach.connect(options["--config"])
        tool = _find(client, options["SERVER/TOOL"])
        schema = json.loads(client.read([*tool, ".schema"]).decode(errors="replace"), strict=False).get("inputSchema")
        invocation = argument_words.parse(words[ours + 1 :], schema, _read_input)
        if invocation.wants_help:
            output.emit([client.read([*tool, "help"])])
            return _DONE
        call = [*tool, ".calls", client.read([*tool, ".new"]).decode().strip()]
    except (Error, KeyboardInterrupt) as error:
        output.complain(str(error) or "cancelled before it was sent")
        return _BAD_ARGUMENTS if isinstance(error, Error) and error.errno == errno.EINVAL else _NEVER_SENT
    try:
        try:
            status = _run(client, call, invocation.arguments)
        except KeyboardInterrupt:
            client = Client(client.address)  # the first connection is in the middle of a request
            client.write([*call, "ctl"], b"cancel")
            status = int(client.read([*call, "wait"]))
        _report(client, call, status, invocation.as_json or options["--json"])
    except BrokenPipeError:
        raise
    except (Error, OSError) as error:
        output.complain(f"{error}; the outcome is unknown")
        return _UNKNOWN
    return status


def _find(client: Client, target: str) -> list[str]:
    """A tool's path, from that path or from its server's path and its own name."""
    path = files.split(target)
    depth = 2 if path and path[0].startswith("@") else 1
    if len(path) <= depth or ".." in path[:depth]:
        raise UsageError(f"expected SERVER/TOOL, not {target}")
    name = "/".join(path[depth:])
    for candidate in dict.fromkeys([*([] if "/" in name or name[0] == "." else [name]), names.escape(name)]):
        try:
            client.stat([*path[:depth], candidate])
        except Error as error:
            if error.errno != errno.ENOENT:
                raise Error(errno.ENOTCONN, f"{'/'.join(path[:depth])}: {error}") from None
        else:
            return [*path[:depth], candidate]
    raise UsageError(files.missing(client, [*path[:depth], names.escape(name)]))


def _read_input(path: str) -> bytes:
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            data = bytearray()
            while chunk := file.read(1 << 20):
                data += chunk
                if len(data) > _MAX_INPUT:
                    raise UsageError(f"{path} is larger than {_MAX_INPUT} bytes")
            return bytes(data)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _run(client: Client, call: list[str], arguments: bytes) -> int:
    try:
        client.write([*call, "args"], arguments)
    except Lost:
        raise
    except Error:
        pass  # the call has failed, and its files say why
    return int(client.read([*call, "wait"]) or _NEVER_SENT)


def _report(client: Client, call: list[str], status: int, as_json: bool) -> None:
    if as_json or status == _DONE:
        with client.open([*call, "json" if as_json else "text"]) as file:
            output.emit(file.chunks())
    if status != _DONE:
        output.complain(client.read([*call, "error"]).decode())

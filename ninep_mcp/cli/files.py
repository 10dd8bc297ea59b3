"""mcpfs ls, read and write: use the tree without a mount."""

import contextlib
import errno
import itertools
import stat
import sys
from collections.abc import Iterator

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import REACH, Options, connect, with_usage
from ninep_mcp.clientlib import paths
from ninep_mcp.errors import Error
from ninep_mcp.formats import names
from ninep_mcp.formats.json_reader import ObjectReader
from ninep_mcp.ninep.client import Client, File
from ninep_mcp.ninep.codec import OWRITE

_LINES_SHOWN = 10  # of a server's instructions
_TAKE_JSON = (".call", ".call.json", "args", "ask")


@with_usage(f"""Usage: mcpfs ls [options] [PATH]

List a directory of the tree. At a terminal, a server's list ends with what the server says of itself.

Options:
  -a                also the names that begin with a dot
  -l                with modes and sizes
{REACH}""")
def ls_(options: Options) -> None:
    client, path = connect(options), paths.split(options["PATH"] or "")
    with _about(client, path):
        entries, is_instructed = [client.stat(path)], False
        if entries[0].is_directory:
            entries = client.entries(path)
            is_instructed = any(entry.name == ".instructions" for entry in entries)
            entries = [entry for entry in entries if options["-a"] or not entry.name.startswith(".")]
    rows = []
    for entry in sorted(entries):
        mode = stat.filemode(entry.mode & 0o777 | (stat.S_IFDIR if entry.is_directory else stat.S_IFREG))
        rows.append((mode, str(entry.size), entry.name) if options["-l"] else (entry.name,))
    output.table(rows)
    if is_instructed and sys.stdout.isatty():
        lines = client.read([*path, ".instructions"]).decode(errors="replace").strip().splitlines()
        more = [f"(mcpfs read {'/'.join(path)}/.instructions has the rest)"] * (len(lines) > _LINES_SHOWN)
        output.table([(line[:500],) for line in ("", "The server says:", *lines[:_LINES_SHOWN], *more)])


@with_usage(f"""Usage: mcpfs read [options] PATH

Copy a file of the tree to standard output. A PATH of mcp://SERVER/URI is a resource.
{REACH}""")
def read_(options: Options) -> None:
    is_url = options["PATH"].startswith("mcp://")
    path = names.resource_path(*names.split_url(options["PATH"])) if is_url else paths.split(options["PATH"])
    client = connect(options)

    def begin() -> Iterator[bytes]:
        file = client.across_restart(lambda: client.open(path))  # an open calls nothing, so any loss is tried again
        if file.is_directory:
            raise Error(errno.EISDIR, "it is a directory; mcpfs ls lists it")
        return itertools.chain([first], file.chunks()) if (first := next(file.chunks(), b"")) else iter(())

    with _about(client, path, options["PATH"] if is_url else None):
        output.emit(client.across_restart(begin, may_call=True))


@with_usage(f"""Usage: mcpfs write [options] PATH

Copy standard input to a file of the tree. For a .call, this waits for the call and fails if it does.
{REACH}""")
def write_(options: Options) -> None:
    client, path = connect(options), paths.split(options["PATH"])
    # 9P has no way to fail a close, so the client must detect an incomplete object itself.
    check = ObjectReader() if path and path[-1] in _TAKE_JSON else None

    def begin() -> File:
        file = client.across_restart(lambda: client.open(path, OWRITE))  # as in read_
        file.write(data)
        return file

    with _about(client, path):
        client.across_restart(lambda: client.stat(path))  # so that a wrong path is told before any input is waited for
        data = sys.stdin.buffer.read(client.iounit)
        with client.across_restart(begin, may_call=True) as file:
            while data:
                if check is not None:
                    check.feed(data)
                file.write(data := sys.stdin.buffer.read(client.iounit))
        if check is not None and not check.complete:
            raise Error(errno.EINVAL, "not a JSON object: the input ended before one was complete")


def _about(client: Client, path: list[str], shown: str | None = None) -> contextlib.AbstractContextManager[None]:
    return paths.about(shown or f"/{'/'.join(path)}", lambda: paths.missing(client, path))

"""mcpfs relay."""

import contextlib
import errno
import os
import sys

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import REACH, Options, target_of, with_usage
from ninep_mcp.clientlib.connector import ViewConnector
from ninep_mcp.config import places
from ninep_mcp.errors import Error
from ninep_mcp.formats import address
from ninep_mcp.relay.server import Relay
from ninep_mcp.relay.upstream import Upstream
from ninep_mcp.runtime.processes import on_endings


@with_usage(f"""Usage: mcpfs relay [options] SOCKET

Serve one view on a Unix socket, and hide from its 9P clients that the daemon has gone away and come back. It stays in
the foreground. mcpfs mount runs one for you.

Options:
  --for-mount       end once standard input has ended and the last client has gone
{REACH}""")
def relay_(options: Options) -> None:
    if not (path := address.parse(options["SOCKET"]).path):
        raise Error(errno.EINVAL, f"a relay listens on a Unix socket, not on {options['SOCKET']}")
    on_endings()
    if named := places.named_socket():  # in full, as the working directory will change
        os.environ["MCPFS_SOCKET"] = named
    relay = Relay(path, Upstream(ViewConnector(target_of(options), output.complain, revives_any=True)))
    os.chdir("/")
    with contextlib.suppress(KeyboardInterrupt):
        output.complain(f"listening on {path}")
        if options["--for-mount"]:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        relay.run(sys.stdin.fileno() if options["--for-mount"] else None)

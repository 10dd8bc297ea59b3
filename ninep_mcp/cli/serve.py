"""mcpfs serve."""

import errno
import logging

from ninep_mcp.cli import output, reach
from ninep_mcp.cli.usage import parse
from ninep_mcp.config.records import OWNER
from ninep_mcp.daemon.main import Daemon
from ninep_mcp.errors import Error

_SERVE = """Usage: mcpfs serve [options] [--listen ADDR]...

Run the daemon in the foreground. SIGTERM ends it, and SIGHUP reloads the config.

Options:
  --listen ADDR     also listen on [VIEW=]unix!PATH, or VIEW=tcp!HOST!PORT
  --no-auth         TCP clients need no token; on loopback only
  --auto            end at the last umount, as a daemon started by another command does
"""


def serve_(words: list[str]) -> int:
    options = parse("serve", _SERVE, words)
    logging.basicConfig(format="mcpfs: %(asctime)s %(message)s")
    try:
        daemon = Daemon(
            options["--config"], options["--listen"], automatic=options["--auto"], no_auth=options["--no-auth"]
        )
    except Error as error:
        if error.errno == errno.EBUSY and options["--auto"]:
            return reach.BUSY
        raise
    daemon.run(_say_where)
    return 0


def _say_where(views: dict[str, list[str]]) -> None:
    places = [where if view == OWNER else f"{view}={where}" for view in views for where in views[view]]
    output.complain(f"listening on {', '.join(places)}")

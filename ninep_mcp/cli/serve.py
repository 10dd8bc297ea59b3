"""mcpfs serve."""

import errno
import logging

from ninep_mcp.cli import output, reach
from ninep_mcp.cli.usage import parse
from ninep_mcp.daemon.main import Daemon
from ninep_mcp.errors import Error

_SERVE = """Usage: mcpfs serve [options] [--listen ADDR]...

Run the daemon in the foreground. SIGTERM ends it, and SIGHUP reloads the config.

Options:
  --listen ADDR     also listen here: unix!PATH, or a path
  --auto            end at the last umount, as a daemon started by another command does
"""


def serve_(words: list[str]) -> int:
    options = parse("serve", _SERVE, words)
    logging.basicConfig(format="mcpfs: %(asctime)s %(message)s")
    try:
        daemon = Daemon(options["--config"], options["--listen"], automatic=options["--auto"])
    except Error as error:
        if error.errno == errno.EBUSY and options["--auto"]:
            return reach.BUSY
        raise
    daemon.run(lambda addresses: output.complain(f"listening on {', '.join(addresses)}"))
    return 0

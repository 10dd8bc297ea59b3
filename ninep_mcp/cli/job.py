"""What mcpfs exec and agent share: run a confined command with an exported view."""

import errno
import os
import shlex
import sys

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import REACH, Options, target_of
from ninep_mcp.clientlib.connector import ViewConnector
from ninep_mcp.config import places
from ninep_mcp.confine import mark
from ninep_mcp.errors import Error, UsageError
from ninep_mcp.export.exposure import find_exposed

OPTIONS = f"""\
  --allow GLOB      make a view for this command that has these tools, such as 'files/read_*'
  --dir DIR         export there, and not to a temporary folder
  --keep-env NAME   leave it this variable, though that holds a server's secret
  --unconfined      hide no file, socket or process, as where there are no namespaces
{REACH}"""


def run(options: Options, command: list[str], *, approve_writes: bool = False, asks: bool = False) -> int:
    """approve_writes is for the view that --allow makes. With asks, its calls that wait are asked about here."""
    target = target_of(options)
    if bool(options["--allow"]) == (target.view is not None):
        raise UsageError("give one of --view and --allow" + ", and unset MCPFS_VIEW" * ("MCPFS_VIEW" in os.environ))
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise Error(errno.ENOENT, "the current folder has been removed") from None
    job: Options = {"mark": mark.new(), "confined": not (options["--unconfined"] or places.is_confinement_off())}
    job |= {"id": os.urandom(6).hex(), "approve_writes": approve_writes, "asks": asks}
    job |= {"folder": cwd, "command": shlex.join(["mcpfs", *sys.argv[1:]])[:4200]}
    connector = ViewConnector(target, output.complain, allow=options["--allow"], job=job)
    exposed = find_exposed(target.config, cwd, options["--keep-env"])
    from ninep_mcp.export import launch

    return launch.execute(connector, command, options["--dir"], exposed)


def one_glob_each(words: list[str]) -> list[str]:
    """Turn --allow A B into --allow A --allow B."""
    spread: list[str] = []
    for at, word in enumerate(words):
        if word == "--":
            return spread + words[at:]
        spread += ["--allow", word] if spread[-2:-1] == ["--allow"] and not word.startswith("-") else [word]
    return spread

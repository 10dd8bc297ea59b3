"""Become the agent. This runs confined, so what it reads of the agent's files has no secret of ours."""

import contextlib
import os
import shlex
import signal
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ninep_mcp.agents.agent import Agent
from ninep_mcp.config import foreign, foreign_entry
from ninep_mcp.errors import Error
from ninep_mcp.formats.names import short_name

# It has no path, as a resumed session may keep the text that it began with.
_TEXT = """\
# MCP tools
The tools of these MCP servers are shell commands: {servers}.
- Find a tool: `.search WORD...` prints the best matches, each as SERVER/TOOL with its arguments.
- Read its help: `SERVER.TOOL --help`
- Call it: `SERVER.TOOL key=value ...`. Quote a list or an object as JSON; key@=FILE passes the text of a file.
For @scope/name, SERVER is scope_name. Run these as plain commands, in the sandbox; `mcpfs` does not work there.
Exit status: 0 done; 1 the tool failed; 2 bad arguments; 3 never sent, so you may try again; 4 it may have run, so \
check before you repeat it; 5 refused by a rule or by the owner, so do not try another way.
A call that prints "waiting for the owner's approval" is still running. Tell the user that, unless this terminal \
asks them, they can run `mcpfs approve` in another. Wait for that same command to end, polling it if need be. Do not \
repeat it, stop it or end your turn meanwhile.
For resources, prompts and a server's own instructions, see README in the folder that `printenv MCPFS_DIR` prints."""


def start(agent: Agent, configured: list[str], warn: Callable[[str], None]) -> NoReturn:
    """configured are the servers of our config, some of which the view may lack on purpose."""
    folder = Path(os.environ["MCPFS_DIR"])
    servers = sorted(str(it.relative_to(folder)) for it in (*folder.glob("[!.@]*/"), *folder.glob("@*/*/")))
    if lacking := _lacking(agent, {*map(short_name, [*servers, *configured])}):
        files = shlex.join(dict.fromkeys(lacking.values()))
        warn(f"the agent's own MCP servers are off; to have {', '.join(lacking)}, run mcpfs import {files}")
    command = agent.command(instructions(servers))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)


def instructions(names: list[str]) -> str:
    """Return the text, with as many of the names as fit in 2000 bytes."""
    room = 2000 - len(_TEXT) - len(", and 100000 more")
    shown = [name for name in names if (room := room - len(name.encode(errors="replace")) - 2) >= 0]
    more = f", and {len(names) - len(shown)} more" if shown != names else ""
    return _TEXT.format(servers=", ".join(shown) + more or "none yet")


def _lacking(agent: Agent, known: set[str]) -> dict[str, str]:
    """Return the file of each server that the agent would have started here, and that import would add."""
    found = {}
    for file in map(str, agent.server_files):
        with contextlib.suppress(Error):
            for each in foreign.servers_in(file):
                is_here = not each.project or Path(each.project) in agent.folders or file.endswith(".mcp.json")
                with contextlib.suppress(Error):
                    if is_here and short_name(each.name) not in known and foreign_entry.convert(each, []):
                        found[each.name] = file
    return found

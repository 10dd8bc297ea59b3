"""mcpfs agent."""

import contextlib
import errno
import json
import os
import shutil

from ninep_mcp.agents import AGENTS, check, start
from ninep_mcp.asking.screen import is_foreground
from ninep_mcp.cli import job, output
from ninep_mcp.cli.usage import GLOBAL_OPTIONS, Options, parse, target_of
from ninep_mcp.config import load, places
from ninep_mcp.config.folder import open_config
from ninep_mcp.confine import exposed
from ninep_mcp.errors import Error, UsageError
from ninep_mcp.runtime.processes import python_command

_AGENT = """Usage: mcpfs agent [options] [--allow GLOB]... [--keep-env NAME]... AGENT [ARG...]

Run AGENT, which is codex or claude, as mcpfs exec would. For this run its sandbox is on, its own MCP servers are off,
and it is told of the tools. The view is the one named agent, in which writes wait for your approval.

Options:
  --check           start no agent, but test its confinement, its sandbox and the tools
"""
_VALUED = (*GLOBAL_OPTIONS, "--allow", "--dir", "--keep-env")


def agent_(words: list[str]) -> int:
    if words[:1] == ["--inside"]:
        return _inside(*words[1:])
    at = _place_of_agent(words)
    ours = job.one_glob_each([it for it in words[:at] if it != "--"])
    options = parse("agent", _AGENT + job.OPTIONS, ours + words[at : at + 1])
    if (name := options["AGENT"]) not in AGENTS:
        raise UsageError(f"the agents are {' and '.join(AGENTS)}; for another program use mcpfs exec -- {name}")
    AGENTS[name](words[at + 1 :])  # which refuses an argument before anything has started
    if not shutil.which(name):
        raise Error(errno.ENOENT, f"{name} is not on PATH; install it")
    if (target := target_of(options)).view is None and not options["--allow"]:
        options["--view"] = "agent"
    facts: Options = {"servers": [], "config": places.config_folder(target.config)}
    with contextlib.suppress(Error), contextlib.closing(open_config(target.config)) as folder:
        facts["servers"] += load.read(folder).servers
    with open(os.memfd_create("facts", 0), "w") as file:  # other processes can read an argument
        json.dump(facts | ({"secrets": [*exposed.secrets(target.config)[0]]} if options["--check"] else {}), file)
        file.seek(0)
        command = python_command("ninep_mcp", "agent", "--inside", str(file.fileno()), *words[at:])
        asks = target.address is None and not options["--check"] and is_foreground()
        return job.run(options, command, approve_writes=bool(options["--allow"]), asks=asks)


def _inside(descriptor: str, name: str, *words: str) -> int:
    """Go on in the confinement, with the facts that are hidden there."""
    with open(int(descriptor)) as file:
        facts, agent = json.load(file), AGENTS[name](list(words))
    if "secrets" not in facts:
        start.start(agent, facts["servers"], output.complain)
    faults = check.faults(agent, facts["config"], facts["secrets"])
    output.table([("FAILED", f"{claim}: {it}") if it else ("ok", claim) for claim, it in faults.items()])
    return int(any(faults.values()))


def _place_of_agent(words: list[str]) -> int:
    """Return the place of the first word that is no option, value or glob. Those after it are the agent's."""
    for at, word in enumerate(words):
        is_glob = "--allow" in words[:at] and ("/" in word or "*" in word)
        if not (word.startswith("-") or is_glob or (at and words[at - 1] in _VALUED)):
            return at
    return len(words)

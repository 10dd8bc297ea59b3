"""Find a tool: mcpfs search and tools, and completion in the shell."""

import contextlib
import json
import os
import sys
from importlib.resources import files as package_files
from itertools import pairwise
from operator import itemgetter

from ninep_mcp.cli import output, usage
from ninep_mcp.cli.main import COMMANDS
from ninep_mcp.cli.usage import GLOBAL_OPTIONS, LOGIN_VALUES, ONE_OFF, REACH, Options, target_of, with_usage
from ninep_mcp.clientlib import paths
from ninep_mcp.clientlib.target import Target
from ninep_mcp.errors import Error, UsageError
from ninep_mcp.formats.terminal import escape_controls
from ninep_mcp.ninep.client import Client
from ninep_mcp.schema import argv
from ninep_mcp.schema.search import rank, words_of

_VALUED = (*GLOBAL_OPTIONS, *LOGIN_VALUES, "--save", "--key", "--timeout", "--retry", "-P", "-n", "--stdio", "--url")


@with_usage(f"""Usage: mcpfs search [options] [--] WORD...

Find the best tools for a request in plain words, best first. The exit status is 1 if there is none.

Options:
  -n N              how many [default: 10]
  --json            as a JSON array
{REACH}""")
def search_(options: Options) -> int:
    words = ["-n", options["-n"], *["--json"] * options["--json"], "--", *options["WORD"]]
    status, note, found = paths.search(usage.connect(options), argv.pack([os.fsencode(word) for word in words], {}))
    output.emit(found)
    if note:
        output.complain(note)
    return status


@with_usage(f"""Usage: mcpfs tools [options] [QUERY...]

List the tools that have every word of QUERY in their path, arguments or description. It starts only servers that
have never been seen. The exit status is 1 if there is none.

Options:
  --json            as a JSON array
{ONE_OFF}{REACH}""")
def tools_(options: Options) -> int:
    target = target_of(options)
    if usage.has_own_server(options):
        target = usage.start_own_server(options)
        target.connect().read([usage.OWN_SERVER, ".schema"])  # however long it takes, or why it fails
    index = json.loads(target.connect(output.complain).read([".index.json"]))
    wanted = words_of(" ".join(options["QUERY"]))
    places = [(rank(wanted, it["path"], f"{it['signature']} {it['description']}"), it) for it in index["tools"]]
    found = [tool for _, tool in sorted((each for each in places if each[0] is not None), key=itemgetter(0))]
    if options["--json"]:
        output.as_json(found)
    else:
        output.emit(escape_controls(f"{it['path']}\t{it['signature']}\t{it['summary']}\n").encode() for it in found)
    for server, problem in index["failures"].items():
        output.complain(f"{server}: {problem}")
    if not found and options["QUERY"] and sys.stderr.isatty():
        output.complain("no tool has every word; mcpfs search finds the nearest")
    return int(not found and bool(options["QUERY"]))


@with_usage("""Usage: mcpfs completion [options] SHELL

Print the completion script for bash or zsh. In ~/.bashrc: source <(mcpfs completion bash)
""")
def completion_(options: Options) -> None:
    if (shell := options["SHELL"]) not in ("bash", "zsh"):
        raise UsageError(f"there is completion for bash and zsh, not {shell}")
    output.emit([package_files("ninep_mcp.cli").joinpath(f"completion.{shell}").read_bytes()])


def complete_(words: list[str]) -> None:
    """Print the completions of the last word, given the words so far. The completion scripts call this."""
    *before, word = words or [""]
    options = {name: value for name, value in pairwise(before) if name in _VALUED}
    plain = [it for last, it in zip(["", *before], before, strict=False) if last not in _VALUED and it[:1] != "-"]
    with contextlib.suppress(Error):
        if not plain:
            found = [command for command in COMMANDS if command != "complete"]
        else:
            found = [] if before[-1] in _VALUED else _candidates(plain[0], plain[1:], word, target_of(options))
        print("".join(f"{each}\n" for each in found if each.startswith(word) and each.isprintable()), end="")


def _candidates(command: str, given: list[str], word: str, target: Target) -> list[str]:
    if command == "doctor" or (command in ("remove", "auth", "logs", "restart") and not given):
        from ninep_mcp.config import load
        from ninep_mcp.config.folder import open_config

        target.require_config()
        return list(load.read(open_config(target.config)).servers)
    if command == "agent" and not given:
        from ninep_mcp.agents import AGENTS

        return list(AGENTS)
    if command == "cancel" and not given and (running := target.running()):
        return [str(each["number"]) for each in json.loads(running.read([".running", "calls"]))]
    if command not in ("call", "ls", "read", "write") or (given and command != "call"):
        return []
    client = target.connect(output.complain)
    if not given:
        return _paths(client, word, tools_only=command == "call")
    names = paths.argument_names(client, paths.split(given[0]))
    return [f"--{name}" for name in (*names, "json", "help", "save")] if word[:1] == "-" else [f"{it}=" for it in names]


def _paths(client: Client, word: str, *, tools_only: bool) -> list[str]:
    folder, slash, start = word.rpartition("/")
    path = paths.split(folder)
    at_tools = len(path) >= (2 if folder.lstrip("/").startswith("@") else 1)
    found = []
    for entry in client.entries(path):
        hidden = entry.name.startswith(".") and not start.startswith(".")
        if not hidden and not (tools_only and (not entry.is_directory or entry.name in (".config", ".resources"))):
            ends = not entry.is_directory or (tools_only and at_tools and entry.name != ".prompts")
            found.append(f"{folder}{slash}{entry.name}{'' if ends else '/'}")
    return found

"""Turn a command's words into options, by its usage text, and into a connection or a tool's arguments."""

import contextlib
import errno
import os
import re
import sys
from collections.abc import Callable

from ninep_mcp.cli import output
from ninep_mcp.clientlib import daemon
from ninep_mcp.clientlib.target import Target
from ninep_mcp.config import places
from ninep_mcp.errors import Error, UsageError, suggestion
from ninep_mcp.ninep.client import Client
from ninep_mcp.schema import argv

_CONFIG = "  --config PATH     the config folder, or a project's file such as .mcp.json\n"
# For the commands that are clients of the tree.
REACH = """\
  --view NAME       see only what this view shows
  --address ADDR    of a daemon that is elsewhere: unix!PATH, tcp!HOST!PORT or tls!HOST!PORT
  --token TOKEN     for a TCP or TLS address; MCPFS_TOKEN keeps it out of ps(1)
"""
_ONLY_READ = ("audit", "calls", "doctor", "list", "logs", "ls", "read", "search", "sql", "status", "tools", "view")
ONE_OFF = """\
  --stdio COMMAND   use this server, for this command alone; it is named server
  --url URL         the same, for a remote one
"""
OWN_SERVER = "server"  # its name in the tree
GLOBAL_OPTIONS = ("--config", "--view", "--address", "--token")
LOGIN_VALUES = ("--scope", "--redirect-uri", "--client-id", "--client-secret", "--client-key", "--client-metadata")
_MAX_INPUT = 1 << 30

Options = daemon.Json


def target_of(options: Options) -> Target:
    return Target.of(*map(options.get, GLOBAL_OPTIONS))


def connect(options: Options) -> Client:
    return target_of(options).connect(output.complain)


def connect_as_owner(options: Options) -> Client:
    """Connect, and raise unless the tree is the owner's. It may be at an address."""
    if "views" not in daemon.facts(client := connect(options)):
        raise Error(errno.EACCES, "only the owner can do that")
    return client


def has_own_server(options: Options) -> bool:
    return options.get("--stdio") is not None or options.get("--url") is not None


def start_own_server(options: Options) -> Target:
    from ninep_mcp.clientlib import private

    command, url, target = options.get("--stdio"), options.get("--url"), target_of(options)
    if None not in (command, url) or (target.view, target.address) != (None, None):
        raise UsageError("give one of --stdio and --url, with no view or address")
    return Target.of(address=private.serve_one(OWN_SERVER, command, url))


def count(options: Options, name: str, least: int, most: int) -> int:
    """Return the value of an option that is a whole number; least, if it was not given."""
    text = options.get(name) or str(least)
    if not (text.isascii() and text.isdigit() and len(text) < 10 and least <= int(text) <= most):
        raise UsageError(f"{name} takes a number from {least} to {most}")
    return int(text)


def with_usage(usage: str) -> Callable[[Callable[[Options], int | None]], Callable[[list[str]], int | None]]:
    """Decorate a command's function, so that it is given the options that its words have by this usage."""
    return lambda run: lambda words: run(parse(run.__name__.removesuffix("_"), usage, words))


def parse(command: str, usage: str, words: list[str]) -> Options:
    """Return the parsed options. If usage has a list of options, it must end with that; --config is added to it."""
    from docopt import DocoptExit, docopt

    usage += _CONFIG if "\nOptions:\n" in usage else f"\nOptions:\n{_CONFIG}"
    ours = words[: words.index("--")] if "--" in words else words
    if "-h" in ours or "--help" in ours:
        print(usage, end="")
        sys.exit(0)
    try:
        options = dict(docopt(usage, [command, *words], default_help=False))
    except DocoptExit:
        known = re.findall(r"(?<![\w-])--?[a-z][-a-z]*", usage)
        given = [word.partition("=")[0] for word in ours if re.match(r"--?[^\W\d]", word)]
        # An option is echoed only if it looks like one: the word may be a secret that starts with a dash.
        unknown = [word for word in given if word not in known and re.fullmatch(r"-\w|--[-a-z]{1,20}", word)]
        cause = f"unknown option {unknown[0]}{suggestion(unknown[0], known)}" if unknown else "wrong arguments"
        forms = " | ".join(re.findall(rf"mcpfs {command}\b.*", usage.partition("\n\n")[0])).replace(" [options]", "")
        raise UsageError(f"{cause.rstrip('?')}; usage: {forms}") from None
    if not places.named_config(options["--config"]) and (unused := places.unused_config()):
        output.complain(f"the config in use is {places.xdg_config()}; move or remove the one in {unused}")
    if command in _ONLY_READ and not has_own_server(options):
        target_of(options).require_config()
    return options


def frame(words: list[str]) -> bytes:
    """Return a tool's words as argv takes them, with the content of the files that they name."""
    contents: dict[bytes, bytes] = {}
    for name, sure in argv.files_named(words):
        try:
            contents[os.fsencode(name)] = contents.get(os.fsencode(name)) or _read_input(name)
        except OSError as error:
            if sure:
                raise UsageError(f"cannot read {name}: {error.strerror}") from None
    return argv.pack([os.fsencode(word) for word in words], contents)


def _read_input(path: str) -> bytes:
    data = bytearray()
    with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            data += chunk
            if len(data) > _MAX_INPUT:
                raise UsageError(f"{path} is larger than {_MAX_INPUT} bytes")
    return bytes(data)

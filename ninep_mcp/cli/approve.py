"""mcpfs approve and deny."""

import errno
import sys
import termios
import time
from collections.abc import Iterator
from typing import Any

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import connect_as_owner, parse
from ninep_mcp.errors import Error, UsageError
from ninep_mcp.formats import exact_json
from ninep_mcp.formats.terminal import escape_invisible
from ninep_mcp.ninep.client import Client

_APPROVE = """Usage: mcpfs approve [options] [ID]

Let a call run that waits for your approval. With no ID, at a terminal, show each as it comes, and ask.

Options:
  --list            show the calls that wait; the first field is the ID
  --json            with --list, as a JSON array
  --for TIME        also approve that view's calls of that tool for so long, such as 10m
"""
_DENY = """Usage: mcpfs deny [options] ID [REASON...]

Refuse a call that waits for your approval. Its caller is given the reason.
"""
_POLL = 0.2


def approve_(words: list[str]) -> None:
    options = parse("approve", _APPROVE, words)
    is_listing = options["--list"] or options["--json"]
    if (is_listing and options["ID"]) or (options["--for"] is not None and not options["ID"]):
        raise UsageError("--for goes with an ID, and --list with none")
    if not (options["ID"] or is_listing or (sys.stdin.isatty() and sys.stdout.isatty())):
        raise UsageError("this is no terminal; use mcpfs approve --list, and then mcpfs approve ID")
    client = connect_as_owner(options)
    if options["ID"]:
        _decide(client, options["ID"], f"approve {options['--for'] or ''}")
    elif options["--json"]:
        print(exact_json.dumps(list(_waiting(client)), indent="  "))
    elif is_listing:
        for each in _waiting(client):
            fields = each["id"], each["view"], each["path"], exact_json.dumps(each["arguments"])
            print(*map(escape_invisible, fields), sep="\t")
    else:
        _ask_about_each(client)


def deny_(words: list[str]) -> None:
    options = parse("deny", _DENY, words)
    _decide(connect_as_owner(options), options["ID"], " ".join(["deny", *options["REASON"]]))


def _waiting(client: Client) -> Iterator[dict[str, Any]]:
    for entry in client.entries([".approvals"]):
        try:
            yield exact_json.loads(client.read([".approvals", entry.name, "request"]))
        except Error as error:
            if error.errno != errno.ENOENT:  # it has just ended
                raise


def _decide(client: Client, name: str, command: str) -> None:
    try:
        client.write([".approvals", name, "ctl"], command.encode(errors="replace"))
    except Error as error:
        if error.errno == errno.ENOENT:
            raise Error(errno.ENOENT, f"no call {name} is waiting") from None
        raise UsageError(error.message) if error.errno == errno.EINVAL else error from None


def _ask_about_each(client: Client) -> None:
    print("Waiting for calls; Ctrl-C ends this.", flush=True)
    while True:
        if (request := next(_waiting(client), None)) is None:
            time.sleep(_POLL)
            continue
        about = escape_invisible(f"{request['path']} in the view {request['view']}")
        who = " at ".join(request["client"][key] for key in ("token", "peer") if key in request["client"])
        print(escape_invisible(f"{request['id']}: {about}, from {who}").join("\n\n"), end="")
        print(exact_json.dumps(request["arguments"], indent="  "))
        answer = ""
        while answer.lower() not in ("y", "yes", "n", "no"):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed earlier is no answer to this call
            print(f"Run {about}? [y, or n and a reason] ", end="", flush=True)
            if not (line := sys.stdin.readline()):
                return
            answer, _, reason = line.strip().partition(" ")
            answer = "" if reason and answer.lower().startswith("y") else answer
        try:
            _decide(client, request["id"], "approve" if answer.lower().startswith("y") else f"deny {reason}")
        except Error as error:
            if error.errno != errno.ENOENT:
                raise
            output.complain("that call had stopped waiting, so your answer was not used")

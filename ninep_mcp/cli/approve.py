"""mcpfs approve and deny."""

import sys

from ninep_mcp.asking.prompt import ask_about_each
from ninep_mcp.cli.usage import connect_as_owner, parse
from ninep_mcp.clientlib.approvals import decide, waiting
from ninep_mcp.errors import UsageError
from ninep_mcp.formats import exact_json
from ninep_mcp.formats.terminal import escape_invisible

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


def approve_(words: list[str]) -> None:
    options = parse("approve", _APPROVE, words)
    is_listing = options["--list"] or options["--json"]
    if (is_listing and options["ID"]) or (options["--for"] is not None and not options["ID"]):
        raise UsageError("--for goes with an ID, and --list with none")
    if not (options["ID"] or is_listing or (sys.stdin.isatty() and sys.stdout.isatty())):
        raise UsageError("this is no terminal; use mcpfs approve --list, and then mcpfs approve ID")
    client = connect_as_owner(options)
    if options["ID"]:
        decide(client, options["ID"], f"approve {options['--for'] or ''}")
    elif options["--json"]:
        print(exact_json.dumps(list(waiting(client)), indent="  "))
    elif is_listing:
        for each in waiting(client):
            fields = each["id"], each["view"], each["path"], exact_json.dumps(each["arguments"])
            print(*map(escape_invisible, fields), sep="\t")
    else:
        ask_about_each(client)


def deny_(words: list[str]) -> None:
    options = parse("deny", _DENY, words)
    decide(connect_as_owner(options), options["ID"], " ".join(["deny", *options["REASON"]]))

"""mcpfs approve and deny."""

import sys

from ninep_mcp.asking.prompt import ask_about_each
from ninep_mcp.cli import output
from ninep_mcp.cli.usage import Options, connect_as_owner, with_usage
from ninep_mcp.clientlib.approvals import decide, quoted, waiting
from ninep_mcp.errors import UsageError
from ninep_mcp.formats import exact_json
from ninep_mcp.formats.terminal import escape_invisible
from ninep_mcp.ninep.client import Client


@with_usage("""Usage: mcpfs approve [options] [--any ARGUMENT]... [ID]

Let a call run that waits for your approval. With no ID, at a terminal, show each as it comes, and ask.

Options:
  --list            show the calls that wait; the first field is the ID
  --always          also approve that view's later calls of that tool that have nothing new but prose and dates
  --for TIME        the same for so long, such as 10m
  --any ARGUMENT    with one of those two, or for the answer a, let this argument differ too; '*' is all of them
  --standing        show the approvals that those have made; the first field is the ID
  --revoke ID       end one of them, or all
  --json            with --list or --standing, as a JSON array
""")
def approve_(options: Options) -> None:
    name, lasts = options["ID"], [each for each in ("--always", "--for") if options[each] not in (None, False)]
    chosen = [each for each in ("ID", "--list", "--standing", "--revoke") if options[each] not in (None, False)]
    if chosen[1:] or lasts[1:] or (lasts and not name) or (options["--any"] and chosen and not lasts):
        raise UsageError("give one of ID, --list, --standing and --revoke; with an ID, --any needs --always or --for")
    if not (chosen or options["--json"] or (sys.stdin.isatty() and sys.stdout.isatty())):
        raise UsageError("this is no terminal; use mcpfs approve --list, and then mcpfs approve ID")
    client = connect_as_owner(options)
    if lasts:
        command = "always" if options["--always"] else f"approve {''.join(options['--for'].split()) or 0}"
        decide(client, name, f"{command} {quoted(options['--any'])}")
        for each in (each for each in _standing(client) if each["id"] == name):
            output.complain(escape_invisible(f"approved, and so are calls of {each['path']} with {each['covers']}"))
    elif name:
        decide(client, name, "approve")
    elif options["--revoke"] is not None:
        client.write([".approvals", ".ctl"], f"revoke {options['--revoke']}".encode(errors="replace"))
    elif options["--json"]:
        print(exact_json.dumps(_standing(client) if options["--standing"] else [*waiting(client)], indent="  "))
    elif options["--standing"]:
        for each in _standing(client):
            term = f"until {each['until']}" if each["until"] else "always"
            term += f" in {each['folder']}" if each["folder"] else ""
            print(*map(escape_invisible, (each["id"], each["view"], each["path"], term, each["covers"])), sep="\t")
    elif options["--list"]:
        for each in waiting(client):
            fields = each["id"], each["view"], each["path"], exact_json.dumps(each["arguments"])
            print(*map(escape_invisible, fields), sep="\t")
    else:
        ask_about_each(client, options["--any"])


def _standing(client: Client) -> list[dict[str, str]]:
    return list(exact_json.loads(client.read([".approvals", ".standing"])))


@with_usage("""Usage: mcpfs deny [options] ID [REASON...]

Refuse a call that waits for your approval. Its caller is given the reason.
""")
def deny_(options: Options) -> None:
    decide(connect_as_owner(options), options["ID"], " ".join(["deny", *options["REASON"]]))

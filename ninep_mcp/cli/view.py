"""mcpfs view."""

import json
import os
import re
from typing import Any

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import connect_as_owner, frame, parse
from ninep_mcp.clientlib.connector import view_in_folder
from ninep_mcp.config.records import AGENT, SWITCHES
from ninep_mcp.errors import UsageError, require_known
from ninep_mcp.formats import exact_json
from ninep_mcp.formats.terminal import escape_invisible
from ninep_mcp.ninep.client import Client

_VIEW = """Usage: mcpfs view [options] [NAME]

Show what a view grants, its rules, the tools that can write unguarded, its patterns that match nothing, and its
pinned tools that have changed. With no NAME, show every view. A . in a rule is the current folder.

Options:
  --accept          accept the new and changed tools that are shown
  --try TOOL        say what would become of a call, and make none; its arguments follow, as for mcpfs call
  --json            as JSON
"""


def view_(words: list[str]) -> int:
    ours = words.index("--try") + 2 if "--try" in words else len(words)
    options = parse("view", _VIEW, words[:ours])
    name, is_trying = options["NAME"], options["--try"] is not None
    if ((options["--accept"] or is_trying) and name is None) or (options["--accept"] and is_trying):
        raise UsageError("give a view's NAME, and one of --accept and --try")
    client = connect_as_owner(options)
    known = [entry.name for entry in client.entries([".views"]) if not re.match(r"\.|job-[0-9a-f]{12}$", entry.name)]
    if name is not None:
        require_known("view named", name, [*known, AGENT])
    here = {each: view_in_folder(client, each, os.getcwd())[0] for each in (known if name is None else [name])}
    if is_trying:
        return _try(client, here[name], options["--try"], words[ours:], as_json=options["--json"])
    reports = [json.loads(client.read([".views", each, "report"])) for each in here.values()]
    if options["--json"]:
        output.as_json(reports if name is None else reports[0])
    else:
        print("\n\n".join(map(_text, reports)) or "there are no views; mcpfs(5) says how to write one")
    if options["--accept"]:
        client.write([".views", here[name], "ctl"], f"accept {reports[0]['digest']}".encode())
        output.complain(f"accepted {', '.join(each['tool'] for each in reports[0]['changes']) or 'nothing new'}")
    return 0


def _try(client: Client, view: str, tool: str, words: list[str], *, as_json: bool) -> int:
    request = tool.encode(errors="replace") + b"\n" + frame(words)
    found = exact_json.loads(client.query([".views", view, "try"], request))
    if as_json:
        print(exact_json.dumps(found, indent="  "))
    else:
        lines = [found["decision"], *(f"rule: {place}" for place in found["rules"])]
        lines += [f"arguments: {exact_json.dumps(found['arguments'])}"] if "arguments" in found else []
        print("\n".join(map(escape_invisible, lines)))
    return int(found["exit"])


def _text(report: dict[str, Any]) -> str:
    rows = [("view", report["view"])]
    rows += [("tool", tool) for tool in report["tools"]]
    rows += [(kind, f"of {server}") for kind in ("prompts", "resources") for server in report[kind]]
    rows += [("server", f"{server} has settings of this view's own") for server in report["own_servers"]]
    rows += [("on", name) for name in SWITCHES if report[name]]
    rows += [("approve", "writes")] * report["approve_writes"]
    for rule in report["rules"]:
        rows += [("rule", f"{rule['rule']}: {' '.join(rule['tools'])}"), *(("", f"  {it}") for it in rule["says"])]
    rows += [("unguarded", f"{tool} can write, and no rule or approval covers it") for tool in report["unguarded"]]
    rows += [("problem", problem) for problem in report["problems"]]
    for each in report["changes"]:
        rows += [(each["change"], each["tool"]), *(("", f"  {line}") for line in each["diff"])]
    return "\n".join(f"{label:10}{escape_invisible(text)}" for label, text in rows)

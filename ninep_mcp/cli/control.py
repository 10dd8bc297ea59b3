"""mcpfs status and stop. Neither starts a daemon."""

import json
from typing import Any

from ninep_mcp.cli import mounts, output
from ninep_mcp.cli.usage import REACH, parse
from ninep_mcp.clientlib import daemon
from ninep_mcp.ninep.client import Client, NoSuchName

_STATUS = """Usage: mcpfs status [options]

Show the daemon, its mounts, its servers and its clients. The exit status is 1 if no daemon is running.

Options:
  --json            as one JSON object
"""
_STOP = """Usage: mcpfs stop [options]

End the daemon and every server that it started. Running calls get a few seconds to finish.

Options:
"""


def status_(words: list[str]) -> int:
    options = parse("status", _STATUS + REACH, words)
    client = daemon.remote(options, control=True)
    owners = None
    if client is None and (owner := daemon.running(options["--config"], control=True)):
        owners = daemon.report(owner) if daemon.chosen(options, "view") is not None else None
        client = daemon.through_view(owner, options)
    if client is None:
        if options["--json"]:
            output.as_json({"running": False})
        else:
            print("no daemon is running")
        return 1
    report = daemon.report(client)
    report = {"running": True, **report, "mounts": _mounts(report), "problems": _problems(client)}
    report["dead_mounts"] = [it for it in report["mounts"] if (at := mounts.at(it)) and not mounts.is_alive(at)]
    if problem := daemon.config_problem(owners or report):
        output.complain(problem)
    if report.get("audit_error"):
        output.complain(report["audit_error"])
    if options["--json"]:
        output.as_json(report)
        return 0
    rows = [("daemon", f"pid {report['pid']}", f"mcpfs {report['version']}")] if "pid" in report else []
    rows += [("config", "", report["config"])] if "config" in report else []
    rows += [("view", name, " ".join(where)) for name, where in report.get("views", {report["view"]: []}).items()]
    rows += [("mount", "dead" * (folder in report["dead_mounts"]), folder) for folder in report["mounts"]]
    for server in report["servers"]:
        details = [server["status"], server["error"], server["tools"] is not None and f"{server['tools']} tools"]
        details += [server.get("login") and f"login {server['login']}"]
        details += [server.get("run") and server["run"] not in (server["error"] or "") and f"run: {server['run']}"]
        rows.append(("server", server["path"], ", ".join(str(detail) for detail in details if detail)))
    for each in report["isolated"]:
        rows.append(("server", each["name"], f"in the view {each['view']}: {each['error'] or each['status']}"))
    rows += [("client", each["view"], f"{each['kind']}, {each['peer']}") for each in report["clients"]]
    rows += [("problem", each["view"], each["problem"]) for each in report["problems"]]
    output.table(rows)
    return 0


def _problems(client: Client) -> list[dict[str, str]]:
    try:
        return list(json.loads(client.read([".views", ".problems"])))
    except NoSuchName:  # as in a view
        return []


def _mounts(report: dict[str, Any]) -> list[str]:
    return [
        folder for sockets in report.get("views", {}).values() for each in sockets for folder in mounts.of_socket(each)
    ]


def stop_(words: list[str]) -> None:
    client = daemon.running(parse("stop", _STOP, words)["--config"], control=True)
    if client is None:
        output.complain("no daemon is running")
        return
    mounted = _mounts(daemon.report(client))
    daemon.ask_to_end(client, "stop")
    for folder in mounted:
        output.complain(f"the mount on {folder} is now dead; mcpfs mount revives it, and mcpfs umount removes it")

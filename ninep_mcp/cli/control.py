"""mcpfs status and stop. Neither starts a daemon."""

import json

from ninep_mcp.cli import mounts, output, reach
from ninep_mcp.cli.usage import parse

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
    options = parse("status", _STATUS, words)
    client = reach.running(options["--config"])
    if client is None:
        if options["--json"]:
            output.as_json({"running": False})
        else:
            print("no daemon is running")
        return 1
    report = json.loads(client.read([".status.json"]))
    report = {"running": True, **report, "mounts": mounts.of_socket(report["socket"])}
    if report["config_error"]:
        output.complain(f"the last good config is still in force: {report['config_error']}")
    if options["--json"]:
        output.as_json(report)
        return 0
    rows = [("daemon", f"pid {report['pid']}", f"mcpfs {report['version']}")]
    rows += [(key, "", report[key]) for key in ("config", "socket")]
    rows += [("mount", "", folder) for folder in report["mounts"]]
    for server in report["servers"]:
        details = [server["status"], server["error"], server["tools"] is not None and f"{server['tools']} tools"]
        rows.append(("server", server["path"], ", ".join(str(detail) for detail in details if detail)))
    rows += [("client", each["view"], f"{each['kind']}, {each['peer']}") for each in report["clients"]]
    output.table(rows)
    return 0


def stop_(words: list[str]) -> None:
    client = reach.running(parse("stop", _STOP, words)["--config"])
    if client is None:
        output.complain("no daemon is running")
        return
    reach.ask_to_end(client, "stop")
    for folder in mounts.of_socket(client.address):
        output.complain(f"the mount on {folder} is now dead; mcpfs mount revives it, and mcpfs umount removes it")

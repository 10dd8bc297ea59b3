"""See and control a running daemon: mcpfs status, stop, restart, doctor, calls, cancel and logs."""

import contextlib
import errno
import glob
import json
import os
import select
import time
from collections.abc import Iterator

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import REACH, Options, connect, target_of, with_usage
from ninep_mcp.clientlib import daemon, paths
from ninep_mcp.clientlib.connector import has_died, has_note
from ninep_mcp.clientlib.target import Target
from ninep_mcp.config import places
from ninep_mcp.config.records import OWNER
from ninep_mcp.errors import Error, UsageError, require_known
from ninep_mcp.formats import names
from ninep_mcp.mount import table
from ninep_mcp.ninep.client import Client, Lost, NoSuchName


@with_usage(f"""Usage: mcpfs status [options]

Show the daemon, its mounts, its servers and its clients. The exit status is 1 if no daemon is running.

Options:
  --json            as one JSON object
  --all             a line for each daemon of this user; with --json, an array
{REACH}""")
def status_(options: Options) -> int:
    if options["--all"]:
        reports = [{"running": True, **daemon.report(client)} for client in _all_running()]
        rows = [(f"pid {it['pid']}", it["version"], it.get("source") or it["config"], it["socket"]) for it in reports]
        output.json_or_table(options["--json"], reports, rows or [("no daemon is running", "", "", "")])
        return int(not reports)
    target, owners = target_of(options), None
    if target.address is not None:
        client = target.remote(control=True)
    elif owner := target.running(control=True):
        owners = daemon.report(owner) if target.view is not None else None
        client = target.to_view(owner)
    else:
        conditions = table.conditions(())
        health = {"mount_health": [each._asdict() for each in conditions]} if conditions else {}
        if not options["--json"]:
            print("no daemon is running")
        output.json_or_table(options["--json"], {"running": False, **health}, map(_mount_row, conditions))
        return 1
    report = daemon.report(client)
    conditions = table.conditions(daemon.sockets(report)) if "views" in report else []
    report = {"running": True, **report, "problems": []}
    with contextlib.suppress(NoSuchName):  # as in a view
        report["problems"] = json.loads(client.read([".views", ".problems"]))
    report["mount_health"] = [each._asdict() for each in conditions]
    report["mounts"] = [each.folder for each in conditions if each.address in daemon.sockets(report)]
    report["dead_mounts"] = [each.folder for each in conditions if each.health == table.DEAD]
    for problem in filter(None, [daemon.config_problem(owners or report), report.get("audit_error")]):
        output.complain(problem)
    output.json_or_table(options["--json"], report, _rows(report, conditions))
    return 0


def _rows(report: daemon.Json, conditions: list[table.Condition]) -> Iterator[tuple[str, str, str]]:
    if "pid" in report:
        yield "daemon", f"pid {report['pid']}", f"mcpfs {report['version']}"
    yield from (("config", "", report[key]) for key in ("source", "config") if report.get(key))
    yield from (("view", name, " ".join(where)) for name, where in report.get("views", {report["view"]: []}).items())
    yield from map(_mount_row, conditions)
    for server in report["servers"]:
        details = [server["status"], server["error"], server["tools"] is not None and f"{server['tools']} tools"]
        details += [server.get("login") and f"login {server['login']}"]
        details += [server.get("run") and server["run"] not in (server["error"] or "") and f"run: {server['run']}"]
        yield "server", server["path"], ", ".join(str(detail) for detail in details if detail)
    for each in report["isolated"]:
        yield "server", each["name"], f"in the view {each['view']}: {each['error'] or each['status']}"
    yield from (("client", each["view"], f"{each['kind']}, {each['peer']}") for each in report["clients"])
    yield from (("problem", each["view"], each["problem"]) for each in report["problems"])


def _mount_row(mount: table.Condition) -> tuple[str, str, str]:
    way = f"the view {mount.view} at {mount.address}, relay pid {mount.relay}" if mount.relay else mount.address
    return "mount", mount.health, f"{mount.folder} ({way}){f': {mount.error}' if mount.error else ''}"


@with_usage("""Usage: mcpfs stop [options]

End the daemon and every server that it started. Running calls get a few seconds to finish.

Options:
  --all             every daemon of this user
""")
def stop_(options: Options) -> None:
    clients = _all_running() if options["--all"] else [_to_stop(target_of(options))]
    if not any(clients):
        output.complain("no daemon is running")
    for client in filter(None, clients):
        sockets = daemon.sockets(daemon.report(client))
        mounted = [each for each in table.conditions(sockets) if each.address in sockets]
        daemon.ask_to_end(client, "stop")
        for each in mounted:
            fate = "fails until a daemon is back" if each.relay else "is now dead"
            output.complain(f"the mount on {each.folder} {fate}; mcpfs mount revives it, and mcpfs umount removes it")


def _all_running() -> list[Client]:
    """Connect to every daemon of this user, by the notes that they leave."""
    found = {}
    for note in glob.glob(f"{glob.escape(places.daemons_folder())}/[0-9]*"):
        with contextlib.suppress(OSError), open(note, errors="surrogateescape") as file:
            if client := daemon.at(file.read(4096), control=True):
                found[client.address] = client
            else:  # its daemon was killed
                os.unlink(note)
    return [found[socket] for socket in sorted(found)]


def _to_stop(target: Target) -> Client | None:
    """Give a daemon whose socket has been removed the second that it takes to listen again."""
    if (client := target.running(control=True)) is None and has_note(target.config) and not has_died(target.config):
        time.sleep(1.5)
    return client or target.running(control=True)


@with_usage("""Usage: mcpfs restart [options] [SERVER]

Replace the daemon with the installed version. Running calls finish first, and new ones wait for the new daemon.
With SERVER, restart only that server, which fails the calls that it is running.

Options:
  --view NAME       restart this view's own process of SERVER
""")
def restart_(options: Options) -> None:
    target, server = target_of(options), options["SERVER"]
    if server is None:
        if options["--view"] is not None:
            raise UsageError("--view goes with a SERVER")
        _restart_daemon(target)
    elif target.view in (None, OWNER):
        _owner_of_server(target, server).write([*names.server_path(server), ".ctl"], b"restart")
    else:
        _owner_of_server(target, server).write([".views", str(target.view), "ctl"], f"restart {server}".encode())


def _restart_daemon(target: Target) -> None:
    target.refuse_address()
    if client := target.running(control=True):
        with paths.about("not restarted"), contextlib.suppress(Lost):
            client.write([".ctl"], b"restart")
            if not select.select([client], [], [], 2)[0]:  # it closes our connection once it has ended
                output.complain("waiting for calls to end; mcpfs stop cuts them short")
                select.select([client], [], [])
        if (client := target.running()) is None:
            raise Error(errno.ENOTCONN, "the daemon has ended, and no new one has come; mcpfs serve shows why")
    if not daemon.is_same_version(client := client or target.start()[0]):
        version = daemon.report(client)["version"]
        raise Error(errno.EIO, f"the daemon is another installation's, at version {version}; run mcpfs stop")


@with_usage("""Usage: mcpfs doctor [options] [SERVER...]

Connect to every server, or to those named, and check the config, logins, views and mounts. Each fault comes with its
cure. No tool is called. The exit status is 1 if there is a fault.

Options:
  --timeout TIME    how long the servers have, together [default: 20s]
  --json            as one JSON object
""")
def doctor_(options: Options) -> int:
    from ninep_mcp import diagnosis

    found = diagnosis.examine(target_of(options), options["SERVER"], options["--timeout"])
    lines = [("ok", _subject(each), diagnosis.tool_count(each)) for each in found["servers"]]
    if not (lines or found["faults"]):
        lines.append(("ok", "mcpfs", "there are no servers; mcpfs add or import adds some"))
    lines += [("note", _subject(each), each["note"]) for each in found["notes"]]
    for each in found["faults"]:
        lines += [("FAULT", _subject(each), each["fault"]), ("", "", f"cure: {each['cure']}")]
    output.json_or_table(options["--json"], found, lines)
    return int(bool(found["faults"]))


def _subject(fields: dict[str, str]) -> str:
    view = f"view {fields['view']}" if fields.get("view", OWNER) != OWNER else ""
    return " in ".join(filter(None, [fields.get("server") or fields.get("mount"), view])) or "mcpfs"


@with_usage(f"""Usage: mcpfs calls [options]

Show the calls that are running or waiting, in every view. The first field is the NUMBER. This starts no daemon.

Options:
  --json            as a JSON array
{REACH}""")
def calls_(options: Options) -> None:
    target = target_of(options)
    is_there = target.address is not None or target.running()
    calls = json.loads(target.connect(output.complain).read([".running", "calls"])) if is_there else []
    cells = ((it["number"], it["view"], it["path"], it["status"], f"{it['seconds']}s", it["message"]) for it in calls)
    output.json_or_table(options["--json"], calls, (["" if it is None else str(it) for it in row] for row in cells))


@with_usage(f"""Usage: mcpfs cancel [options] NUMBER

Cancel a call that mcpfs calls shows. Where two views have that number, give VIEW/NUMBER.
{REACH}""")
def cancel_(options: Options) -> None:
    connect(options).write([".running", "ctl"], f"cancel {options['NUMBER']}".encode(errors="replace"))


@with_usage("""Usage: mcpfs logs [options] SERVER

Show what a server has printed and logged, with secrets masked.

Options:
  -f                follow it, and have it log down to debug meanwhile
  --view NAME       of this view's own process of it
""")
def logs_(options: Options) -> None:
    target, server, kind = target_of(options), options["SERVER"], "follow" if options["-f"] else "log"
    owner, view = _owner_of_server(target, server), target.view
    path = [*names.server_path(server), f".{kind}"]
    if view not in (None, OWNER):
        path = [".views", str(view), f"{names.escape(names.short_name(server))}.{kind}"]
    try:
        owner.across_restart(lambda: output.emit(owner.open(path).chunks()))
    except NoSuchName:
        raise Error(errno.ENOENT, f"the view {view or OWNER} has no server {server}") from None


def _owner_of_server(target: Target, server: str) -> Client:
    """Connect as the owner, and raise unless the daemon has this server, and the target's view."""
    if "views" not in (report := daemon.report(owner := target.owner(output.complain))):
        raise Error(errno.EACCES, "only the owner can do that")
    require_known("server", server, [each["name"] for each in report["servers"]])
    if target.view is not None:
        require_known("view named", target.view, report["views"])
    return owner

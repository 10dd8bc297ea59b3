"""mcpfs audit. It reads the files, so it needs no daemon."""

import errno
import heapq
import re
import shutil
import time
from datetime import UTC, datetime, timedelta

from ninep_mcp.audit import journal, summary
from ninep_mcp.audit.reader import Line, Reader
from ninep_mcp.cli.usage import parse
from ninep_mcp.config import load
from ninep_mcp.config.folder import open_config
from ninep_mcp.config.records import AUDIT_JOBS, AUDIT_OVERFLOW
from ninep_mcp.config.values import seconds
from ninep_mcp.errors import Error, UsageError
from ninep_mcp.formats import exact_json
from ninep_mcp.formats.terminal import escape_invisible

_AUDIT = """Usage: mcpfs audit [options]

Show the audit log, oldest first: each call, each refusal with its rule, and who approved what.

Options:
  -f                then go on showing lines as they come
  --view NAME       only that view's
  --job ID          only that job's, or with last, those of the last mcpfs exec or agent
  --since TIME      only since so long ago, such as 2h, or since a date and time, such as 2026-12-31T09:00
  --summary         for each job: its command, the calls of each tool, and what was approved, refused or is unknown
  --refused         only what a rule or the owner refused
  --json            each line as JSON
"""
_POLL = 0.2


def audit_(words: list[str]) -> None:
    options = parse("audit", _AUDIT, words)
    folder = open_config(options["--config"])
    if not (path := load.audit_path(folder, load.read(folder).yaml)):
        raise Error(errno.ENOENT, "the audit log is off; see audit in mcpfs(5)")
    if options["--summary"] and (options["-f"] or options["--json"]):
        raise UsageError("--summary does not go with -f or --json")
    logs, jobs = [Reader(path), Reader(path + AUDIT_OVERFLOW)], summary.jobs(Reader(path + AUDIT_JOBS).new_lines())
    job, since = _job(options["--job"], jobs, folder.project_file or folder.path), _since(options["--since"])

    def is_wanted(line: Line, time: object) -> bool:
        return job in (None, line.get("job")) and options["--view"] in (None, line.get("view")) and str(time) >= since

    while True:
        journal.recover()
        every = heapq.merge(*(log.new_lines() for log in logs), key=lambda line: str(line.get("time")))
        lines = (it for it in every if is_wanted(it, it.get("time")) and ("rule" in it or not options["--refused"]))
        if options["--summary"]:
            started = [name for name, it in jobs.items() if is_wanted(it, it["start"])]
            width = shutil.get_terminal_size((200, 0)).columns
            print("\n".join(summary.of(lines, jobs, started, width)) or "no calls")
        for line in lines:
            print(exact_json.dumps(line) if options["--json"] else _text(line), flush=options["-f"])
        if not options["-f"]:
            return
        time.sleep(_POLL)


def _job(given: str | None, jobs: dict[str, Line], config: str) -> str | None:
    """Several configs may share a log, so the last job is that of the one in use."""
    if given == "last":
        given = next((name for name in reversed(jobs) if jobs[name].get("config") == config), "")
    if given is not None and not re.fullmatch("[0-9a-f]{12}", given):
        raise Error(errno.ENOENT, f"there is no job {given or 'yet'}; mcpfs audit --summary shows their IDs")
    return given


def _since(given: str | None) -> str:
    """Return a time as the log has it."""
    try:
        start = datetime.now(UTC) - timedelta(seconds=ago) if (ago := seconds(given or "")) else None
        return "" if given is None else (start or datetime.fromisoformat(given)).astimezone(UTC).isoformat()[:19]
    except (ValueError, OverflowError):
        raise UsageError("--since takes a time such as 2h, 2026-12-31 or 2026-12-31T09:00") from None


def _text(line: Line) -> str:
    fields = [line.get("time"), line.get("view"), summary.tool_of(line), line.get("outcome")]
    fields += [f"exit {line.get('exit')}"]
    fields += [f"{line['rule']}: {line.get('reason')}"] if "rule" in line else []
    for key, verb in (("approval", "approved"), ("denial", "denied")):
        fields += [f"{verb} by {line[key]['by']['peer']}"] if key in line else []
    fields += [f"standing {line['approval']['id']}"] if summary.is_standing(line) else []
    fields += [exact_json.dumps(line["arguments"])] if "arguments" in line else []
    return "\t".join(escape_invisible(str(field)) for field in fields)

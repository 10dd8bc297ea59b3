"""mcpfs audit. It reads the files, so it needs no daemon."""

import errno
import heapq
import re
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

from ninep_mcp.audit import journal
from ninep_mcp.audit.log_file import Line, Reader
from ninep_mcp.cli.usage import Options, with_usage
from ninep_mcp.config import load
from ninep_mcp.config.folder import open_config
from ninep_mcp.config.records import AUDIT_JOBS, AUDIT_OVERFLOW
from ninep_mcp.config.values import seconds
from ninep_mcp.errors import Error, UsageError
from ninep_mcp.formats import exact_json
from ninep_mcp.formats.terminal import escape_invisible

_POLL = 0.2
_NOTABLE = "unknown", "refused", "approved"  # most pressing first
_APPROVALS = "approved", "by a standing approval"
_SHOWN = 8  # such calls, for each job in a summary


@with_usage("""Usage: mcpfs audit [options]

Show the audit log, oldest first: each call, each refusal with its rule, and who approved what.

Options:
  -f                then go on showing lines as they come
  --view NAME       only that view's
  --job ID          only that job's, or with last, those of the last mcpfs exec or agent
  --since TIME      only since so long ago, such as 2h, or since a date and time, such as 2026-12-31T09:00
  --summary         for each job: its command, the calls of each tool, and what was approved, refused or is unknown
  --refused         only what a rule or the owner refused
  --json            each line as JSON
""")
def audit_(options: Options) -> None:
    folder = open_config(options["--config"])
    if not (path := load.audit_path(folder, load.read(folder).yaml)):
        raise Error(errno.ENOENT, "the audit log is off; see audit in mcpfs(5)")
    if options["--summary"] and (options["-f"] or options["--json"]):
        raise UsageError("--summary does not go with -f or --json")
    logs, jobs = [Reader(path), Reader(path + AUDIT_OVERFLOW)], _jobs(Reader(path + AUDIT_JOBS).new_lines())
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
            print("\n".join(_summary(lines, jobs, started, width)) or "no calls")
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
    fields = [line.get("time"), line.get("view"), _tool_of(line), line.get("outcome")]
    fields += [f"exit {line.get('exit')}"]
    fields += [f"{line['rule']}: {line.get('reason')}"] if "rule" in line else []
    for key, verb in (("approval", "approved"), ("denial", "denied")):
        fields += [f"{verb} by {line[key]['by']['peer']}"] if key in line else []
    fields += [f"standing {line['approval']['id']}"] if _is_standing(line) else []
    fields += [exact_json.dumps(line["arguments"])] if "arguments" in line else []
    return "\t".join(escape_invisible(str(field)) for field in fields)


def _jobs(lines: Iterable[Line]) -> dict[str, Line]:
    """Return each job in the log of jobs, with its start and its end. After a restart it has several of each."""
    found: dict[str, Line] = {}
    for line in lines:
        job = found.setdefault(str(line.get("job")), {**line, "start": line.get("time")})
        job["end"] = line.get("time") if line.get("event") == "end" else None
    return found


def _tool_of(line: Line) -> str:
    return f"{line.get('server')}/{line['tool'] if 'tool' in line else '.prompts/' + str(line.get('prompt'))}"


def _is_standing(line: Line) -> bool:
    return not {"standing", "for"}.isdisjoint(line.get("approval", ()))


def _summary(lines: Iterable[Line], known: dict[str, Line], started: list[str], width: int) -> Iterator[str]:
    """Sum the log up by job, to tell what an agent did. The jobs in started are shown even if they made no call."""
    tools = defaultdict[str, dict[str, Counter[str]]](lambda: defaultdict(Counter))
    notable = defaultdict[str, Counter[tuple[str, str]]](Counter)
    for line in lines:
        group = line.get("job") or f"no job, view {line.get('view')}"
        outcome = "unknown" if line.get("exit") == "4" else str(line.get("outcome"))
        approval = "approval" in line and _APPROVALS[_is_standing(line)]
        tools[group][_tool_of(line)].update([outcome, approval] if approval else [outcome])
        if kind := next((each for each in _NOTABLE if each in (outcome, approval)), ""):
            about = exact_json.dumps(line["arguments"]) if "arguments" in line else line.get("reason", "")
            notable[group][kind, f"{_tool_of(line)} {about}"[: 2 * width]] += 1
    for group in dict.fromkeys([*(it for it in known if it in tools or it in started), *tools]):
        rows = [group]
        if job := known.get(group):
            times = f"{_local(job['start'], '%b %d %H:%M')} to {_local(job['end'], '%H:%M') if job['end'] else '?'}"
            heading = f"job {group}, view {job.get('view')}, {times}"
            rows = [heading, f"  in {job.get('folder')}", f"  $ {job.get('command')}"]
        for tool, counts in sorted(tools[group].items()):
            approvals = ", ".join(f"{counts.pop(what)} {what}" for what in _APPROVALS if what in counts)
            outcomes = ", ".join(f"{count} {what}" for what, count in counts.items())
            rows.append(f"  {tool}: {outcomes}" + f" ({approvals})" * bool(approvals))
        calls = sorted(notable[group].items(), key=lambda each: _NOTABLE.index(each[0][0]))
        rows += [f"  {kind}{f' {count} times' * (count > 1)}: {what}" for (kind, what), count in calls[:_SHOWN]]
        rows += [f"  and {len(calls) - _SHOWN} more, which mcpfs audit shows"] * (len(calls) > _SHOWN)
        for row in map(escape_invisible, rows + ["  no calls"] * (not tools[group])):
            yield row if len(row) <= width else f"{row[: width - 3]}..."


def _local(time: str, form: str) -> str:
    return datetime.fromisoformat(time).astimezone().strftime(form)

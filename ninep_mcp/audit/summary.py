"""Sum the audit log up by job, for a person who wants to know what an agent did."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

from ninep_mcp.audit.reader import Line
from ninep_mcp.formats import exact_json
from ninep_mcp.formats.terminal import escape_invisible

_NOTABLE = "unknown", "refused", "approved"  # most pressing first
_APPROVALS = "approved", "by a standing approval"
_SHOWN = 8  # such calls, for each job


def jobs(lines: Iterable[Line]) -> dict[str, Line]:
    """Return each job in the log of jobs, with its start and its end. After a restart it has several of each."""
    found: dict[str, Line] = {}
    for line in lines:
        job = found.setdefault(str(line.get("job")), {**line, "start": line.get("time")})
        job["end"] = line.get("time") if line.get("event") == "end" else None
    return found


def tool_of(line: Line) -> str:
    return f"{line.get('server')}/{line['tool'] if 'tool' in line else '.prompts/' + str(line.get('prompt'))}"


def is_standing(line: Line) -> bool:
    return not {"standing", "for"}.isdisjoint(line.get("approval", ()))


def of(lines: Iterable[Line], known: dict[str, Line], started: list[str], width: int) -> Iterator[str]:
    """Give the summary's lines. The jobs in started are shown even if they made no call."""
    tools = defaultdict[str, dict[str, Counter[str]]](lambda: defaultdict(Counter))
    notable = defaultdict[str, Counter[tuple[str, str]]](Counter)
    for line in lines:
        group = line.get("job") or f"no job, view {line.get('view')}"
        outcome = "unknown" if line.get("exit") == "4" else str(line.get("outcome"))
        approval = "approval" in line and _APPROVALS[is_standing(line)]
        tools[group][tool_of(line)].update([outcome, approval] if approval else [outcome])
        if kind := next((each for each in _NOTABLE if each in (outcome, approval)), ""):
            about = exact_json.dumps(line["arguments"]) if "arguments" in line else line.get("reason", "")
            notable[group][kind, f"{tool_of(line)} {about}"[: 2 * width]] += 1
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

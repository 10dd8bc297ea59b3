"""mcpfs doctor."""

from ninep_mcp import diagnosis
from ninep_mcp.cli import output
from ninep_mcp.cli.usage import Options, target_of, with_usage
from ninep_mcp.config.records import OWNER


@with_usage("""Usage: mcpfs doctor [options] [SERVER...]

Connect to every server, or to those named, and check the config, logins, views and mounts. Each fault comes with its
cure. No tool is called. The exit status is 1 if there is a fault.

Options:
  --timeout TIME    how long the servers have, together [default: 20s]
  --json            as one JSON object
""")
def doctor_(options: Options) -> int:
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

"""mcpfs export and exec."""

import os

from ninep_mcp.cli import job, output
from ninep_mcp.cli.usage import REACH, Options, parse, target_of, with_usage
from ninep_mcp.clientlib.connector import ViewConnector

_EXEC = """Usage: mcpfs exec [options] [--allow GLOB]... [--keep-env NAME]... -- COMMAND...

Run COMMAND with a view exported to $MCPFS_DIR, and its tools on PATH as SERVER.TOOL. One of --view and --allow is
needed. Your keys, the rules and the other views are out of its reach; the rest of the machine is not.

Options:
"""


@with_usage(f"""Usage: mcpfs export [options] DIR

Keep a plain folder in step with a view, for a sandbox that has no socket or mount. It needs no root. DIR must be new,
empty or an earlier export. This returns when it is ready, and mcpfs umount DIR ends it.

Options:
  -f                stay in the foreground, and end on Ctrl-C
{REACH}""")
def export_(options: Options) -> int:
    from ninep_mcp.export import launch

    connector, folder = ViewConnector(target_of(options), output.complain), os.path.abspath(options["DIR"])
    if options["-f"]:
        launch.serve(connector, folder, os.pipe()[0], lambda: output.complain(f"exported to {folder}; Ctrl-C ends it"))
        return 0
    pid, await_facts = launch.serve_in_background(connector, folder, os.pipe())
    return 0 if await_facts() else os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def exec_(words: list[str]) -> int:
    options = parse("exec", _EXEC + job.OPTIONS, job.one_glob_each(words))
    return job.run(options, options["COMMAND"])

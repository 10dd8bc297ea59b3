"""mcpfs bridge."""

import os
import sys

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import REACH, Options, target_of, with_usage
from ninep_mcp.clientlib.bridge import BridgeClient

_MAX_LINE = 1 << 30


@with_usage(f"""Usage: mcpfs bridge [options]

Be one MCP server, on standard input and output, that reaches all the others. It has two tools, list_tools and
use_tool, and every server's resources and prompts.

Options:
  --flat            list every tool natively, in place of those two
{REACH}""")
def bridge_(options: Options) -> None:
    bridge = BridgeClient(target_of(options), output.complain, flat=options["--flat"])
    while line := sys.stdin.buffer.readline(_MAX_LINE):
        bridge.forward(line if line.endswith(b"\n") or len(line) == _MAX_LINE else line + b"\n")
    bridge.finish()
    os._exit(0)  # the other thread may be in the middle of a write

"""From a server's record to its transport."""

from collections.abc import Callable

from ninep_mcp.config.records import Program
from ninep_mcp.mcp.process import Process
from ninep_mcp.mcp.rpc import Connection, Listener
from ninep_mcp.mcp.stdio import Stdio


def dial(target: Program, max_message: int) -> Callable[[Listener], Connection]:
    return lambda listener: Stdio(Process(target.commands, target.env, target.cwd), listener, max_message)

"""From a server's record to its transport."""

from ninep_mcp.config.records import Program
from ninep_mcp.hub.servers.credentials import Credentials
from ninep_mcp.mcp.rpc import Connection, Listener
from ninep_mcp.mcp.transport.process import Process
from ninep_mcp.mcp.transport.stdio import Stdio


def dial(way_in: Program | Credentials, transport: str, max_message: int, listener: Listener) -> Connection:
    if isinstance(way_in, Program):
        return Stdio(Process(way_in.commands, way_in.env, way_in.cwd), listener, max_message)
    # Only now, so that a daemon with no remote server never pays for requests.
    from ninep_mcp.mcp.transport.httpsse import HttpSse
    from ninep_mcp.mcp.transport.streamable import Streamable
    from ninep_mcp.mcp.transport.web import Web

    target = way_in.target
    arguments = Web(**target.network), target.url, target.headers, way_in, listener, max_message
    return HttpSse(*arguments).open() if transport == "sse" else Streamable(*arguments)

"""Open the transport that a server's config asks for."""

from ninep_mcp.config.records import Program
from ninep_mcp.hub.servers.credentials import Credentials
from ninep_mcp.mcp.rpc import Connection, Listener
from ninep_mcp.mcp.transport.process import Process
from ninep_mcp.mcp.transport.stdio import Stdio


def dial(access: Program | Credentials, transport: str, max_message: int, listener: Listener) -> Connection:
    if isinstance(access, Program):
        return Stdio(Process(access.commands, access.env, access.cwd), listener, max_message)
    # Imported here, so that a daemon with no remote server never loads requests.
    from ninep_mcp.mcp.transport.httpsse import HttpSse
    from ninep_mcp.mcp.transport.streamable import Streamable
    from ninep_mcp.mcp.transport.web import Web

    target = access.target
    arguments = Web(**target.network), target.url, target.headers, access, listener, max_message
    return HttpSse(*arguments).open() if transport == "sse" else Streamable(*arguments)

"""From a server's record to its transport."""

from ninep_mcp.config.records import Program, Remote
from ninep_mcp.mcp.process import Process
from ninep_mcp.mcp.rpc import Connection, Listener
from ninep_mcp.mcp.stdio import Stdio


def dial(target: Program | Remote, transport: str, max_message: int, listener: Listener) -> Connection:
    if isinstance(target, Program):
        return Stdio(Process(target.commands, target.env, target.cwd), listener, max_message)
    # Only now, so that a daemon with no remote server never pays for requests.
    from ninep_mcp.mcp.httpsse import HttpSse
    from ninep_mcp.mcp.streamable import Streamable
    from ninep_mcp.mcp.web import Web

    link = Web(ca_file=target.ca_file, client_cert=target.client_cert, client_key=target.client_key, proxy=target.proxy)
    if transport == "sse":
        return HttpSse(link, target.url, target.headers, listener, max_message).open()
    return Streamable(link, target.url, target.headers, listener, max_message)

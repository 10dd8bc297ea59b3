"""Open the transport that a server's config asks for."""

import sys
import warnings
from functools import cache

from ninep_mcp.config.records import Program, Sandbox, Server
from ninep_mcp.hub.servers.credentials import Credentials
from ninep_mcp.mcp.rpc import Connection, Listener
from ninep_mcp.mcp.transport.process import Process
from ninep_mcp.mcp.transport.stdio import Stdio


def dial(server: Server, access: Program | Credentials, transport: str, limit: int, listener: Listener) -> Connection:
    if isinstance(access, Program):
        sandbox = access.confine._asdict() if isinstance(access.confine, Sandbox) else None
        confinement: dict[str, object] = {"config": server.folder and server.folder.path, "sandbox": sandbox}
        confinement["job_paths"] = server.job_paths
        confinement |= server.to_hide() if server.to_hide else {}
        is_confined = sandbox is not None or (access.confine and server.to_hide)
        process = Process(access.commands, access.env, access.cwd, confinement if is_confined else None)
        return Stdio(process, listener, limit)
    _prepare_for_requests()  # only now, so that a daemon with no remote server never loads it
    from ninep_mcp.mcp.transport.httpsse import HttpSse
    from ninep_mcp.mcp.transport.streamable import Streamable
    from ninep_mcp.mcp.transport.web import Web

    target = access.target
    arguments = Web(**target.network), target.url, target.headers, access, listener, limit
    return HttpSse(*arguments).open() if transport == "sse" else Streamable(*arguments)


@cache
def _prepare_for_requests() -> None:
    """Patch the standard library, so that requests waits through gevent."""
    from gevent import monkey

    monkey.patch_all(os=False, select=False, thread=False, subprocess=False, signal=False, queue=False, builtins=False)
    # Keep it from loading a character set detector, which takes 3 MB and serves only Response.text.
    for name in ("chardet", "charset_normalizer"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    warnings.filterwarnings("ignore", "Unable to find acceptable character detection")

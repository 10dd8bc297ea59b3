"""What a view's grants allow. Deny wins, and what is not allowed does not exist."""

import errno
from fnmatch import fnmatchcase

from ninep_mcp.config.records import Grants
from ninep_mcp.errors import Error
from ninep_mcp.formats.names import short_name
from ninep_mcp.hub.servers.lists import PROMPTS, TOOLS, Entry
from ninep_mcp.mcp.rpc import RpcError

_TELLS_NOTHING = (errno.EINVAL, errno.EPERM, errno.ENOENT, errno.EFBIG, errno.ECANCELED)
_IN_GENERAL = {
    errno.ENOTCONN: "the server cannot be started or reached",
    errno.EACCES: "the server refused the credentials",
    errno.EAGAIN: "the server is too busy",
}


def shows_kind(grants: Grants, server: str, kind: str) -> bool:
    if "*" in _denied(grants, server):
        return False
    globs = (
        [each for each, _ in grants.allow] if kind == TOOLS else grants.prompts if kind == PROMPTS else grants.resources
    )
    return any(fnmatchcase(server, glob) for glob in globs)


def shows_name(grants: Grants, server: str, kind: str, name: str) -> bool:
    if not shows_kind(grants, server, kind):
        return False
    if kind in (TOOLS, PROMPTS) and any(fnmatchcase(name, glob) for glob in _denied(grants, server)):
        return False
    return kind != TOOLS or any(
        fnmatchcase(server, servers) and fnmatchcase(name, tools) for servers, tools in grants.allow
    )


def _denied(grants: Grants, server: str) -> list[str]:
    """Also by the short name, which is the one that the bridge shows."""
    return [
        tools for servers, tools in grants.deny if any(fnmatchcase(it, servers) for it in (server, short_name(server)))
    ]


def shows_entry(grants: Grants, server: str, entry: Entry) -> bool:
    return shows_name(grants, server, entry.kind, entry.name) and (entry.read_only or not grants.read_only)


def redacted(error: Error) -> Error:
    """For a view that is not the owner's: without the command, URL or stderr that the message may hold."""
    if (
        isinstance(error, RpcError)
        or error.errno in _TELLS_NOTHING
        or error.message.startswith(("timed out", "past the"))
    ):
        return error if error.errno != errno.ENOTCONN else Error(error.errno, _IN_GENERAL[errno.ENOTCONN])
    return Error(error.errno, _IN_GENERAL.get(error.errno, "the server failed"))

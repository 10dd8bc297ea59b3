"""Match a view's grants against servers and names. Deny wins over allow."""

from fnmatch import fnmatchcase

from ninep_mcp.config.records import Grants
from ninep_mcp.formats.names import short_name
from ninep_mcp.hub.keys import PROMPTS, TOOLS
from ninep_mcp.hub.servers.lists import Entry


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
    """Return the denied globs of a server's tools. Its short name counts too, as that is what the bridge shows."""
    return [
        tools for servers, tools in grants.deny if any(fnmatchcase(it, servers) for it in (server, short_name(server)))
    ]


def shows_entry(grants: Grants, server: str, entry: Entry) -> bool:
    return shows_name(grants, server, entry.kind, entry.name) and (entry.read_only or not grants.read_only)

"""Match a view's grants against servers and names. Deny wins over allow."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from ninep_mcp.config.records import Grants, Rule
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
    """Return the denied globs of a server's tools."""
    return [tools for servers, tools in grants.deny if names_server(servers, server)]


def names_server(glob: str, server: str) -> bool:
    """Return whether a glob in deny or in a rule takes in a server. Its short name counts, as the bridge shows that."""
    return fnmatchcase(server, glob) or fnmatchcase(short_name(server), glob)


def matching(rules: Sequence[Rule], server: str, name: str) -> tuple[Rule, ...]:
    """Return the rules for a tool or a prompt."""
    return tuple(
        rule
        for rule in rules
        if any(fnmatchcase(name, tools) and names_server(servers, server) for servers, tools in rule.tools)
    )


def shows_entry(grants: Grants, server: str, entry: Entry) -> bool:
    return shows_name(grants, server, entry.kind, entry.name) and (entry.read_only or not grants.read_only)

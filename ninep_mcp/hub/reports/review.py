"""Tell the owner about a view: what it grants, which of its patterns do nothing, and which definitions have changed.

It goes by the lists that are known. Nothing is said of a server that has never been listed.
"""

import errno
import fnmatch
import hashlib
import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from ninep_mcp.config.records import SWITCHES, Grants, Rule, ViewConfig
from ninep_mcp.errors import Error
from ninep_mcp.formats.tool_globs import Glob, names_server
from ninep_mcp.hub.hub import Hub
from ninep_mcp.hub.keys import PROMPTS, TOOLS
from ninep_mcp.hub.policy import access, definitions
from ninep_mcp.hub.search import index
from ninep_mcp.hub.servers.lists import Catalogue, Entry
from ninep_mcp.hub.view import View
from ninep_mcp.runtime.pacing import paced, pause
from ninep_mcp.schema.shape import Shape

_NAMED = 3  # tools, in one problem

Json = dict[str, Any]


def report(hub: Hub, view: View) -> Json:
    config, sections, changed = view.config, list(index.sections(view)), _changes(view, _unaccepted(view))
    tools = [(server, entry) for server, listed, _ in sections if listed for entry in listed.entries.values()]
    return {
        "view": view.name,
        "tools": [f"{server}/{entry.name}" for server, entry in tools],
        **{kind: [name for name in view.backends if view.shows(name, kind)] for kind in (PROMPTS, "resources")},
        "rules": [*map(_described, config.rules)],
        "unguarded": [f"{server}/{it.name}" for server, it in paced(tools) if _is_unguarded(config, server, it)],
        "own_servers": list(config.servers),
        **{name: bool(getattr(config, name)) for name in (*SWITCHES, "approve_writes")},
        "problems": [*(f"{server}: {why}" for server, listed, why in sections if listed is None), *problems(hub, view)],
        "changes": changed,
        "digest": _digest(changed),
    }


def _described(rule: Rule) -> Json:
    says = [*(f"{name} is set to {text}" for name, text in rule.set), *definitions.sentences([rule])]
    return {"rule": rule.place, "tools": ["/".join(each) for each in rule.tools], "says": says}


def _is_unguarded(config: ViewConfig, server: str, tool: Entry) -> bool:
    own = config.rules_for(server, tool.name)
    return not (tool.read_only or config.write_approval(own) or any(it.require or it.set or it.approve for it in own))


def problems(hub: Hub, view: View) -> Iterator[str]:
    if (grants := view.config.grants) is None:
        return
    for pattern in grants.allow:
        if _matched(hub, view, pattern, as_allow=True) == []:
            yield f"allow {'/'.join(pattern)} matches no tool"
    yield from unmatched_denies(hub, view)
    for rule in view.config.rules:
        matched = []
        for pattern in rule.tools:
            if (found := _matched(hub, view, pattern)) == []:
                yield f"{rule.place}: {'/'.join(pattern)} matches no tool"
            matched += [(server, it) for server, it in paced(found or ()) if access.shows_entry(grants, server, it)]
        yield from _lacking(rule, matched)
    if hidden := [f"{server}/{entry.name}" for server, tools in _unaccepted(view).items() for entry in tools]:
        yield f"{_some(hidden)}: new or changed, and hidden; see mcpfs view {view.name}"
    if view.config.pin and view.pins.problem:
        yield f"tools that are not yet pinned are hidden: {view.pins.problem}"


def unmatched_denies(hub: Hub, view: View) -> Iterator[str]:
    """Name each deny that matches nothing. With a slip in it, the tool that was meant is granted."""
    for pattern in view.config.grants.deny if view.config.grants else ():
        if _matched(hub, view, pattern) == []:
            yield f"deny {'/'.join(pattern)} matches no tool"


def accept(view: View, digest: str) -> None:
    """Accept the new and changed tools. A digest from report() makes sure that they are what the owner was shown."""
    if not view.config.pin:
        raise Error(errno.EINVAL, f"the view {view.name} does not have pin: true")
    unaccepted = _unaccepted(view)
    if digest not in ("", _digest(_changes(view, unaccepted))):
        raise Error(errno.EAGAIN, "a definition has changed again; nothing was accepted")
    view.accept(unaccepted)


def _unaccepted(view: View) -> dict[str, list[Entry]]:
    """Return, by server, the granted tools that their pins keep out of the view."""
    grants, found = view.config.grants or Grants(), {}
    for server, backend in view.backends.items():
        if view.config.pin and view.shows(server, TOOLS) and (tools := backend.last_list()):
            view.pin_on_first_use(server, TOOLS, tools)
            granted = (it for it in paced(tools.entries.values()) if access.shows_entry(grants, server, it))
            found[server] = [it for it in granted if not view.pins.allows(view.name, server, it)]
    return found


def _changes(view: View, unaccepted: dict[str, list[Entry]]) -> list[Json]:
    """Return how each of those tools differs from what was accepted."""
    import difflib  # here, so that a daemon with no pin does not load it

    found = []
    for server, tools in unaccepted.items():
        for entry in paced(tools):
            before = (view.pins.accepted(view.name, server) or {}).get(entry.name)
            diff = [*difflib.unified_diff(_lines(before), _lines(entry.canonical), n=2, lineterm="")][2:]
            found.append({"tool": f"{server}/{entry.name}", "change": "changed" if before else "new", "diff": diff})
    return found


def _lines(definition: bytes | None) -> list[str]:
    return json.dumps(json.loads(definition), indent=2).splitlines() if definition else []


def _digest(changed: list[Json]) -> str:
    return hashlib.sha256(json.dumps(changed).encode()).hexdigest()[:32]


def _matched(hub: Hub, view: View, pattern: Glob, *, as_allow: bool = False) -> list[tuple[str, Entry]] | None:
    """Return what a pattern matches. It is None if that is nothing so far, but some list is unknown."""
    found, is_sure = [], True
    for server, owners in paced(hub.owner.backends.items()):
        if not (fnmatch.fnmatchcase(server, pattern[0]) if as_allow else names_server(pattern[0], server)):
            continue
        for kind in (TOOLS, PROMPTS) if not as_allow and view.shows(server, PROMPTS) else (TOOLS,):
            listed = view.backends.get(server, owners).last_list(kind)
            is_sure = is_sure and listed is not None
            names = listed.derive(partial(_matching, pattern[1]), key=(_matching, pattern[1])) if listed else ()
            found += [(server, entry) for entry in names]
    return found if found or is_sure else None


def _matching(glob: str, listed: Catalogue) -> list[Entry]:
    pause()
    return [listed.entries[name] for name in fnmatch.filter(listed.entries, glob)]


def _lacking(rule: Rule, matched: list[tuple[str, Entry]]) -> Iterator[str]:
    lacking: dict[tuple[str, ...], list[str]] = {need.path: [] for need in rule.tests}
    lacking |= {(name,): [] for name, _ in rule.set}
    for server, entry in paced(matched if lacking else ()):
        shape = Shape(entry.fields().get("inputSchema"))
        for path, tools in lacking.items():
            tools += [f"{server}/{entry.name}"] * (shape.at(path) is None)
    for path, tools in lacking.items():
        if tools:
            yield f"{rule.place}: there is no argument {'.'.join(path)} in {_some(tools)}"


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")

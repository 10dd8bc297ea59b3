"""Tell the owner about a view: what it grants, which of its patterns do nothing, and which definitions have changed.

It goes by the lists that are known. Nothing is said of a server that has never been listed.
"""

import errno
import fnmatch
import hashlib
import json
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from ninep_mcp.config.records import SWITCHES, Grants, Rule, ViewConfig
from ninep_mcp.errors import Error
from ninep_mcp.formats.tool_globs import names_server
from ninep_mcp.hub.hub import Hub
from ninep_mcp.hub.keys import PROMPTS, TOOLS
from ninep_mcp.hub.policy import definitions
from ninep_mcp.hub.policy.grants import shows_entry
from ninep_mcp.hub.search import index
from ninep_mcp.hub.servers.lists import Catalogue, Entry
from ninep_mcp.hub.view import View
from ninep_mcp.runtime.pacing import paced, pause
from ninep_mcp.schema.shape import Shape

_NAMED = 3  # tools, in one problem

Json = dict[str, Any]


def report(hub: Hub, view: View) -> Json:
    config, sections, changed = view.config, list(index.sections(view)), changes(view)
    return {
        "view": view.name,
        "tools": [f"{server}/{name}" for server, tools, _ in sections if tools for name in tools.entries],
        **{kind: [name for name in view.backends if view.shows(name, kind)] for kind in (PROMPTS, "resources")},
        "rules": [
            {
                "rule": rule.place,
                "tools": ["/".join(each) for each in rule.tools],
                "says": [*(f"{name} is set to {text}" for name, text in rule.set), *definitions.sentences([rule])],
            }
            for rule in config.rules
        ],
        "unguarded": [
            f"{server}/{entry.name}"
            for server, tools, _ in sections
            for entry in paced(tools.entries.values() if tools else ())
            if not (entry.read_only or _is_guarded(config, config.rules_for(server, entry.name)))
        ],
        "own_servers": list(config.servers),
        **{name: bool(getattr(config, name)) for name in (*SWITCHES, "approve_writes")},
        "problems": [*(f"{server}: {why}" for server, tools, why in sections if tools is None), *problems(hub, view)],
        "changes": changed,
        "digest": _digest(changed),
    }


def _is_guarded(config: ViewConfig, rules: tuple[Rule, ...]) -> bool:
    waits = config.approve_writes and all(rule.approve is None for rule in rules)
    return bool(waits) or any(rule.require or rule.set or rule.approve for rule in rules)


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
            matched += [(server, entry) for server, entry in paced(found or ()) if shows_entry(grants, server, entry)]
        yield from _lacking(rule, matched)
    if view.config.pin and (changed := changes(view)):
        yield f"{_some([each['tool'] for each in changed])}: new or changed, and hidden; see mcpfs view {view.name}"
    if view.config.pin and view.pins.problem:
        yield f"tools that are not yet pinned are hidden: {view.pins.problem}"


def unmatched_denies(hub: Hub, view: View) -> Iterator[str]:
    """Name each deny that matches nothing. With a slip in it, the tool that was meant is granted."""
    for pattern in view.config.grants.deny if view.config.grants else ():
        if _matched(hub, view, pattern) == []:
            yield f"deny {'/'.join(pattern)} matches no tool"


def changes(view: View) -> list[Json]:
    """Return each granted tool that its pin keeps out of the view, with the difference from what was accepted."""
    return _changes(view, _pinned_lists(view))


def accept(view: View, digest: str) -> None:
    """Accept what changes() gives. A digest from report() makes sure that it is what the owner was shown."""
    if not view.config.pin:
        raise Error(errno.EINVAL, f"the view {view.name} does not have pin: true")
    lists = _pinned_lists(view)
    if digest not in ("", _digest(_changes(view, lists))):
        raise Error(errno.EAGAIN, "a definition has changed again; nothing was accepted")
    view.accept({server: _unaccepted(view, server, tools) for server, tools in lists.items()})


def _pinned_lists(view: View) -> dict[str, Catalogue]:
    shown = [name for name in view.backends if view.config.pin and view.shows(name, TOOLS)]
    return {name: tools for name in shown if (tools := view.backends[name].last_list())}


def _unaccepted(view: View, server: str, tools: Catalogue) -> list[Entry]:
    view.pin_on_first_use(server, TOOLS, tools)
    grants, every = view.config.grants or Grants(), paced(tools.entries.values())
    return [it for it in every if not view.pins.allows(view.name, server, it) and shows_entry(grants, server, it)]


def _changes(view: View, lists: dict[str, Catalogue]) -> list[Json]:
    import difflib  # here, so that a daemon with no pin does not load it

    found = []
    for server, tools in lists.items():
        for entry in paced(_unaccepted(view, server, tools)):
            before = (view.pins.accepted(view.name, server) or {}).get(entry.name)
            diff = [*difflib.unified_diff(_lines(before), _lines(entry.canonical), n=2, lineterm="")][2:]
            found.append({"tool": f"{server}/{entry.name}", "change": "changed" if before else "new", "diff": diff})
    return found


def _lines(definition: bytes | None) -> list[str]:
    return json.dumps(json.loads(definition), indent=2).splitlines() if definition else []


def _digest(changed: list[Json]) -> str:
    return hashlib.sha256(json.dumps(changed).encode()).hexdigest()[:32]


def _matched(
    hub: Hub, view: View, pattern: tuple[str, str], *, as_allow: bool = False
) -> list[tuple[str, Entry]] | None:
    """Return what a pattern matches. It is None if that is nothing so far, but some list is unknown."""
    found, is_sure = [], True
    for server, owners in paced(hub.owner.backends.items()):
        if not (fnmatchcase(server, pattern[0]) if as_allow else names_server(pattern[0], server)):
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

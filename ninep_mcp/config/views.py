"""The views of mcpfs.yaml. A mistake in one is an error, never a wider grant."""

import dataclasses
import os
import re
from collections.abc import Callable
from functools import partial

from ninep_mcp.config import places
from ninep_mcp.config.expand import Expander
from ninep_mcp.config.records import OWNER, SWITCHES, Grants, Limits, Server, ViewConfig
from ninep_mcp.config.rules import rules, tool_patterns
from ninep_mcp.config.values import Table
from ninep_mcp.errors import Error
from ninep_mcp.formats import address

_KEYS = (
    *("listen", "allow", "deny", "resources", "prompts", "read_only", "isolate", "access", "limits"),
    *("rules", "approval_timeout", "servers", "approve", *SWITCHES),
)

_NO_PLACE = "approve: writes"  # stands for the file and line of that, in a view that is in no file

# Given a view's table of servers and a name in it, returns that server with those settings; None if it is not in force.
OwnServer = Callable[[Table, str], Server | None]


def limits(table: Table, defaults: Limits) -> Limits:
    table.only([field.name for field in dataclasses.fields(Limits)])
    return dataclasses.replace(defaults, **{key: table.amount(key) for key in table})


def views(table: Table, defaults: ViewConfig, own_server: OwnServer) -> dict[str, ViewConfig]:
    found: dict[str, ViewConfig] = {}
    taken: dict[address.Address, str] = {}
    for name in table:
        _check_name(table, name, name)
        table.table(name).only(_KEYS)
        view = found[name] = _view(table.table(name), defaults, own_server)
        for each in view.listen:
            if taken.setdefault(each, name) != name:
                raise table.table(name).error("listen", f"the view {taken[each]} also listens on {each}")
    return found


def temporary(table: Table, defaults: Limits) -> tuple[str, ViewConfig]:
    """Return the name and the config of a job's view. It has what allow says, or is a copy_of another."""
    table.only(("name", "allow", "copy_of", "folder", "confine", "approve_writes"))
    _check_name(table, "name", name := table.text("name"))
    return name, dataclasses.replace(
        view := _view(table, ViewConfig(None, limits=defaults)),
        approve_writes=_NO_PLACE * table.truth("approve_writes"),
        is_confined=table.truth("confine", default=True) and view.is_confined,
        is_temporary="copy_of" not in table,
        job_folder=table.text("folder"),
        copy_of=table.text("copy_of"),
    )


def for_agents(defaults: ViewConfig) -> ViewConfig:
    """Return the view that mcpfs agent has if the config names none for it."""
    table = Table("mcpfs agent", 0)
    table.update(allow="*/*", resources="*", prompts="*", approve="writes")
    return dataclasses.replace(_view(table, defaults), approve_writes=_NO_PLACE)


def _check_name(table: Table, key: str, name: str) -> None:
    if name == OWNER or not re.fullmatch(r"[A-Za-z0-9][-\w.]{0,63}", name, re.ASCII):
        raise table.error(key, f"{name} cannot name a view; use letters, digits, - and _, and not {OWNER}")


def _view(table: Table, defaults: ViewConfig, own_server: OwnServer = lambda *_: None) -> ViewConfig:
    table.filled((*SWITCHES, "servers", "approve"))
    if (own := table.table("servers")) and not table.truth("isolate", default=True):
        raise table.error("servers", "with isolate: false a view has no servers of its own to give settings to")
    own.filled(own)
    return ViewConfig(
        grants=Grants(
            allow=tool_patterns(table, "allow"),
            deny=tool_patterns(table, "deny"),
            resources=tuple(table.some("resources")),
            prompts=tuple(table.some("prompts")),
            read_only=table.truth("read_only"),
            deny_place=table.place("deny"),
        ),
        listen=tuple(_address(table, text) for text in table.some("listen")),
        isolate=table.truth("isolate", default=True),
        anyone=table.get("access") is not None and table.choice("access", ("owner", "anyone")) == "anyone",
        limits=limits(table.table("limits"), defaults.limits),
        rules=rules(table),
        rules_in=partial(rules, table),
        approval_timeout=table.duration("approval_timeout", defaults.approval_timeout),
        servers={name: server for name in own if (server := own_server(own, name))},
        pin=table.truth("pin"),
        approve_writes=table.place("approve") if "approve" in table and table.choice("approve", ["writes"]) else "",
        mask_secrets=table.truth("mask_secrets", default=True),
        audit_arguments=table.truth("audit_arguments", default=True),
        audit_results=table.truth("audit_results", default=True),
        is_confined=not places.is_confinement_off(),
    )


def _address(table: Table, text: str) -> address.Address:
    try:
        text = Expander("", {})(text, "listen")
        found = address.parse(text)
        path = found.path and os.path.join(places.home(), os.path.expanduser(text.removeprefix("unix!")))
        return address.parse(path) if path else found
    except Error as error:
        raise table.error("listen", error.message) from None

"""The views of mcpfs.yaml. A mistake in one is an error, never a wider grant."""

import dataclasses
import os
import re

from ninep_mcp.config import places
from ninep_mcp.config.expand import Expander
from ninep_mcp.config.records import OWNER, Grants, Limits, ViewConfig
from ninep_mcp.config.values import Table
from ninep_mcp.errors import Error
from ninep_mcp.formats import address

_KEYS = ("listen", "allow", "deny", "resources", "prompts", "read_only", "isolate", "access", "limits")


def limits(table: Table, defaults: Limits) -> Limits:
    table.only([field.name for field in dataclasses.fields(Limits)])
    return dataclasses.replace(defaults, **{key: table.amount(key) for key in table})


def views(table: Table, defaults: Limits) -> dict[str, ViewConfig]:
    found: dict[str, ViewConfig] = {}
    taken: dict[address.Address, str] = {}
    for name in table:
        _check_name(table, name, name)
        view = found[name] = _view(table.table(name), defaults)
        for each in view.listen:
            if taken.setdefault(each, name) != name:
                raise table.table(name).error("listen", f"the view {taken[each]} also listens on {each}")
    return found


def temporary(table: Table, defaults: Limits) -> tuple[str, ViewConfig]:
    """Return the name and the config of a view that is given as {"name": ..., "allow": [...]}."""
    table.only(("name", "allow"))
    _check_name(table, "name", name := table.text("name"))
    return name, ViewConfig(Grants(allow=_patterns(table, "allow")), limits=defaults, is_temporary=True)


def _check_name(table: Table, key: str, name: str) -> None:
    if name == OWNER or not re.fullmatch(r"[A-Za-z0-9][-\w.]{0,63}", name, re.ASCII):
        raise table.error(key, f"{name} cannot name a view; use letters, digits, - and _, and not {OWNER}")


def _view(table: Table, defaults: Limits) -> ViewConfig:
    table.only(_KEYS)
    return ViewConfig(
        grants=Grants(
            allow=_patterns(table, "allow"),
            deny=_patterns(table, "deny"),
            resources=tuple(_some(table, "resources")),
            prompts=tuple(_some(table, "prompts")),
            read_only=table.truth("read_only"),
        ),
        listen=tuple(_address(table, text) for text in _some(table, "listen")),
        isolate=table.truth("isolate", default=True),
        anyone=table.get("access") is not None and table.choice("access", ("owner", "anyone")) == "anyone",
        limits=limits(table.table("limits"), defaults),
    )


def _some(table: Table, key: str) -> list[str]:
    """One, or a list."""
    return [each.strip() for each in ([table.text(key)] if isinstance(table.get(key), str) else table.texts(key))]


def _patterns(table: Table, key: str) -> tuple[tuple[str, str], ...]:
    patterns = []
    for text in _some(table, key):
        server, _, tool = text.rpartition("/")
        # Such a pattern could match nothing, and in deny that would go unnoticed.
        if not server or not tool or (server.startswith("@") and "/" not in server and "*" not in server):
            raise table.error(key, f"{text} must be SERVER/TOOL; for every tool, write {text.rstrip('/')}/*")
        if "," in text:
            raise table.error(key, f"{text} is one pattern; put a list in [ ]")
        patterns.append((server, tool))
    return tuple(patterns)


def _address(table: Table, text: str) -> address.Address:
    try:
        text = Expander("", {})(text, "listen")
        found = address.parse(text)
        return (
            address.parse(os.path.join(places.home(), os.path.expanduser(text.removeprefix("unix!"))))
            if found.path
            else found
        )
    except Error as error:
        raise table.error("listen", error.message) from None

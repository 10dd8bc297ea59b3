"""The whole config folder, as one record."""

import dataclasses
import errno
import os
from typing import NamedTuple

from ninep_mcp.config import entries, logins, places, store, views
from ninep_mcp.config.folder import Folder
from ninep_mcp.config.records import Broken, Config, Limits, Server, Settings
from ninep_mcp.config.values import Table
from ninep_mcp.errors import Error
from ninep_mcp.formats import names


class Written(NamedTuple):
    """The files, parsed but not yet expanded."""

    yaml: Table
    servers: dict[str, Table]  # for each server, the map that its entry is in


def read(folder: Folder) -> Written:
    """Raises Error, with file, line and cause, for whatever spoils a whole file."""
    yaml = Table()
    if text := folder.read(store.YAML):
        from ninep_mcp.config import yamlfile

        yaml = yamlfile.parse(text, folder.where(store.YAML))
    yaml.only(("defaults", "limits", "servers", "views", "audit", "audit_size", "shutdown_timeout"))
    yaml.table("defaults").only(entries.SETTINGS)
    for name in yaml.table("servers"):
        yaml.table("servers").table(name).only(entries.KEYS)
    servers: dict[str, Table] = {}
    by_short_name: dict[str, str] = {}
    for table in (store.server_map(store.document(folder, store.SERVERS)), yaml.table("servers")):
        for name in store.server_names(table):
            short = names.short_name(name)
            if not short:
                raise table.error(name, "a server needs a name")
            if name in servers:
                raise table.error(name, f"the server {name} is also in {store.SERVERS}")
            if short in by_short_name:
                raise table.error(name, f"{name} and {by_short_name[short]} have the same short name, {short}")
            servers[name], by_short_name[short] = table, name
    return Written(yaml, servers)


def load(folder: Folder, previous: Config | None = None) -> Config:
    yaml, tables = read(folder)
    defaults = entries.settings(yaml.table("defaults"), Settings())
    servers: dict[str, Server] = {}
    problem = ""
    for name, table in tables.items():
        try:
            auth, login = store.read_auth(folder, name), logins.read(folder, name)
        except Error as error:
            problem = error.message
            servers[name] = (previous and previous.servers.get(name)) or Server(name, Broken(problem), defaults)
            continue
        login = login and dataclasses.replace(login, refresh_token="", client_secret="")
        try:
            if not table.table(name).truth("disabled"):
                server = entries.server(name, table.table(name), defaults, auth, login)
                servers[name] = dataclasses.replace(server, folder=folder)
        except Error as error:
            servers[name] = Server(name, Broken(error.message), defaults)
    limits, tokens = views.limits(yaml.table("limits"), Limits()), store.document(folder, store.TOKENS).root
    return Config(
        servers,
        limits,
        views.views(yaml.table("views"), limits),
        {view: tokens.text(view).strip() for view in tokens},
        _audit(yaml),
        yaml.amount("audit_size") if "audit_size" in yaml else Config.audit_size,
        yaml.duration("shutdown_timeout") if "shutdown_timeout" in yaml else Config.shutdown_timeout,
        problem,
    )


def one(folder: Folder, name: str) -> Server:
    """A server to log in to, even if it is disabled."""
    table = read(folder).servers.get(name)
    if table is None:
        raise Error(errno.ENOENT, f"there is no server {name}")
    return entries.server(
        name, entries.without_authorization(table.table(name)), Settings(), store.read_auth(folder, name), None
    )


def _audit(yaml: Table) -> str:
    path = yaml.text("audit", "on").strip()
    if path.lower() in ("on", "true", "yes"):
        return os.path.join(places.xdg_folder("XDG_STATE_HOME", ".local/state"), "audit.jsonl")
    return "" if path.lower() in ("off", "false", "no") else os.path.join(places.home(), os.path.expanduser(path))

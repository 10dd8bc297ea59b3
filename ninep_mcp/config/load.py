"""The whole config folder, as one record."""

import dataclasses
import os
from typing import NamedTuple

from ninep_mcp.config import entries, logins, places, store, views
from ninep_mcp.config.folder import Folder
from ninep_mcp.config.records import Broken, Config, Limits, Search, Server, Settings, ViewConfig
from ninep_mcp.config.values import Table
from ninep_mcp.errors import Error, require_known, suggestion
from ninep_mcp.formats import names

_KEYS = (
    *("defaults", "limits", "servers", "views", "audit", "audit_size", "shutdown_timeout"),
    *("approval_timeout", "on_approval", "tls_cert", "tls_key", "search"),
)


class Written(NamedTuple):
    """The files, parsed but not yet expanded."""

    yaml: Table
    servers: dict[str, Table]  # for each server, the map that its entry is in
    broken: dict[str, str]  # the entries of another program's file that cannot be used, each with the reason


def read(folder: Folder) -> Written:
    """Raises Error, with file, line and cause, for whatever spoils a whole file."""
    yaml = Table()
    if text := folder.read(store.YAML):
        from ninep_mcp.config import yamlfile

        yaml = yamlfile.parse(text, folder.where(store.YAML))
    yaml.only(_KEYS)
    yaml.table("defaults").only(entries.SETTINGS)
    for name in yaml.table("servers"):
        yaml.table("servers").table(name).only(entries.KEYS)
    servers: dict[str, Table] = {}
    by_short_name: dict[str, str] = {}
    if folder.project_file:
        from ninep_mcp.config import foreign_entry

        written, broken, _ = foreign_entry.read_in_place(folder.project_file)
    else:
        written, broken = store.server_map(store.document(folder, store.SERVERS)), {}
    for table in (written, yaml.table("servers")):
        for name in store.server_names(table):
            short = names.short_name(name)
            if not short:
                raise table.error(name, "a server needs a name")
            if name in servers:
                raise table.error(name, f"the server {name} is also in {folder.project_file or store.SERVERS}")
            if short in by_short_name:
                raise table.error(name, f"{name} and {by_short_name[short]} have the same short name, {short}")
            servers[name], by_short_name[short] = table, name
    return Written(yaml, servers, broken)


def load(
    folder: Folder, previous: Config | None = None, *, with_views: bool = True, with_disabled: bool = False
) -> Config:
    yaml, tables, broken = read(folder)
    defaults = entries.settings(yaml.table("defaults"), Settings())
    problems = []

    def server(name: str, own: Table | None = None) -> Server | None:
        """Return None if it is disabled. own has a view's settings for it."""

        def make(entry: Table) -> Server:
            return dataclasses.replace(entries.server(name, entry, defaults, auth, login), folder=folder)

        if name in broken:
            return Server(name, Broken(broken[name]), defaults)
        try:
            auth, login = store.read_auth(folder, name), logins.read(folder, name)
        except Error as error:
            problems.append(error.message)
            before = previous.servers.get(name) if previous and own is None else None
            return before or Server(name, Broken(error.message), defaults)
        login = login and dataclasses.replace(login, refresh_token="", client_secret="")
        try:
            entry = tables[name].table(name)
            if entry.truth("disabled") and not with_disabled:
                return None
            entry = entry if own is None else entries.with_settings(entry, own)
            return entries.in_any_folder(make, entry, own)
        except Error as error:
            return Server(name, Broken(error.message), defaults)

    def own_server(table: Table, name: str) -> Server | None:
        if name not in tables:
            raise table.error(name, f"there is no server {name}{suggestion(name, tables)}")
        entries.check_settings(table.table(name), tables[name][name])
        return server(name, table.table(name))

    limits, tokens = views.limits(yaml.table("limits"), Limits()), store.document(folder, store.TOKENS).root
    if "tls_key" in yaml and "tls_cert" not in yaml:
        raise yaml.error("tls_key", "tls_key needs tls_cert")
    patience = yaml.duration("approval_timeout", ViewConfig.approval_timeout)
    plain = ViewConfig(None, limits=limits, approval_timeout=patience)
    return Config(
        {name: found for name in tables if (found := server(name))},
        limits,
        views.views(yaml.table("views") if with_views else Table(), plain, own_server),
        {view: tokens.text(view).strip() for view in tokens},
        audit_path(folder, yaml),
        yaml.amount("audit_size") if "audit_size" in yaml else Config.audit_size,
        yaml.duration("shutdown_timeout", Config.shutdown_timeout),
        tuple(os.path.expanduser(word) for word in yaml.texts("on_approval")),
        _path(yaml, "tls_cert"),
        _path(yaml, "tls_key"),
        _search(yaml.table("search")),
        tuple(tables),
        views.for_agents(plain),
        problems[-1] if problems else "",
    )


def one(folder: Folder, name: str) -> Server:
    """A server to log in to, even if it is disabled."""
    require_known("server", name, tables := read(folder).servers)
    entry = entries.without_authorization(tables[name].table(name))
    return entries.server(name, entry, Settings(), store.read_auth(folder, name), None)


def _search(table: Table) -> Search:
    table.only(Search._fields)
    model = _path(table, "model") if table.text("model").startswith(("/", "~", ".")) else table.text("model").strip()
    return Search(model, table.duration("idle_timeout", Search().idle_timeout))


def _path(yaml: Table, key: str) -> str:
    return yaml.text(key) and os.path.join(places.home(), os.path.expanduser(yaml.text(key)))


def audit_path(folder: Folder, yaml: Table) -> str:
    """Return the path of the audit log, or nothing if it is off. A project has its own, as its lines do not name it."""
    path = yaml.text("audit", "on").strip()
    if path.lower() in ("on", "true", "yes"):
        name = f"audit-{os.path.basename(folder.path)}.jsonl" if folder.project_file else "audit.jsonl"
        return os.path.join(places.state_folder(), name)
    return "" if path.lower() in ("off", "false", "no") else os.path.join(places.home(), os.path.expanduser(path))

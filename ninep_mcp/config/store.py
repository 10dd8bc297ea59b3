"""servers.json and the auth files: reading them, and the edits that commands make.

An edit changes one member and keeps every other byte of text. A file that does not parse is never written.
"""

import contextlib
import os

from ninep_mcp.config.folder import Folder
from ninep_mcp.config.jsonc import Document, Object, is_remark
from ninep_mcp.config.values import Table
from ninep_mcp.formats import names

SERVERS = "servers.json"
YAML = "mcpfs.yaml"
TOKENS = "tokens.json"
PINS = "pins.json"
APPROVALS = "approvals.json"
AUTH = "auth"
LOGINS = "auth/oauth"
WRAPPER = "mcpServers"


class KeychainItem(str):
    """In place of a secret, the name of its item in the keychain. In the file it is {"keychain": NAME}."""

    __slots__ = ()


def document(folder: Folder, name: str) -> Document:
    return Document(folder.read(name) or "", folder.where(name))


def server_map(servers: Document) -> Object:
    """The object whose members are the servers."""
    if WRAPPER not in servers.root:
        return servers.root
    wrapped = servers.root[WRAPPER]
    if not isinstance(wrapped, Object):
        raise servers.root.error(WRAPPER, f"{WRAPPER} must be a map of names to servers")
    for name, value in servers.root.items():
        if isinstance(value, Object) and {"command", "url"} & set(value) and name != WRAPPER:
            raise servers.root.error(name, f"the server {name} is outside {WRAPPER}")
    return wrapped


def server_names(servers: Table) -> list[str]:
    return [name for name in servers if isinstance(servers[name], Table) or not is_remark(name)]


def put_server(folder: Folder, name: str, entry: object) -> None:
    servers = document(folder, SERVERS)
    folder.write(SERVERS, servers.with_member(server_map(servers), name, entry))


def remove_server(folder: Folder, name: str) -> None:
    servers = document(folder, SERVERS)
    folder.write(SERVERS, servers.without_member(server_map(servers), name))


def auth_file(server: str) -> str:
    stem = names.escape(names.short_name(server), limit=names.NAME_MAX - len(".json"))
    return names.native(f"{AUTH}/{stem}.json")


def login_file(server: str) -> str:
    return LOGINS + auth_file(server).removeprefix(AUTH)


def read_auth(folder: Folder, server: str) -> dict[str, str]:
    return read_auth_file(folder, auth_file(server))


def read_auth_file(folder: Folder, name: str) -> dict[str, str]:
    table = document(folder, name).root
    keys = [key for key in table if table[key] is not None and not is_remark(key)]
    return {key: _item(table[key]) or table.text(key) for key in keys}


def put_auth(folder: Folder, server: str, key: str, value: str) -> None:
    auth = document(folder, auth_file(server))
    written = {"keychain": value} if isinstance(value, KeychainItem) else value
    folder.write(auth_file(server), auth.with_member(auth.root, key, written))
    with contextlib.suppress(OSError):
        os.chmod(AUTH, 0o700, dir_fd=folder.fd)


def remove_auth(folder: Folder, server: str, key: str) -> None:
    auth = document(folder, auth_file(server))
    folder.write(auth_file(server), auth.without_member(auth.root, key))


def kept_item(folder: Folder, server: str, key: str) -> str:
    """Empty unless that secret is in the keychain."""
    return _item(document(folder, auth_file(server)).root.get(key))


def _item(value: object) -> KeychainItem:
    return KeychainItem(value.text("keychain") if isinstance(value, Table) else "")

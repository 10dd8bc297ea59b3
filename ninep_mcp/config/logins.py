"""auth/oauth/SHORTNAME.json: a server's OAuth login. Its secrets are in that file, or in an item of the keychain."""

import contextlib
import dataclasses
import errno
import json
from collections.abc import Callable, Iterator

from ninep_mcp.config import keychain, store
from ninep_mcp.config.folder import Folder
from ninep_mcp.config.records import Login
from ninep_mcp.errors import Error, rewording

VERSION = 1
_SECRETS = ("access_token", "refresh_token", "client_secret")
_ROOM = 256 << 10  # more than any answer of a token endpoint that is accepted
_LOCK_PATIENCE = 200.0  # longer than a refresh may take


def read(folder: Folder, server: str) -> Login | None:
    """Without the secrets that are in the keychain."""
    table = store.document(folder, store.login_file(server)).root
    if not table:
        return None
    if table.text("version") != str(VERSION):
        raise table.error("version", f"this login is not of version {VERSION}; upgrade mcpfs, or log in again")
    try:
        fields = [field for field in dataclasses.fields(Login) if field.name in table]
        return Login(**{it.name: (float if it.type is float else str)(table.text(it.name)) for it in fields})  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise table.error(None, "this login is damaged; log in again") from None


def with_secrets(login: Login) -> Login:
    if not login.keychain:
        return login
    with rewording((KeyError, TypeError, ValueError), errno.ENOENT, "the login in the keychain is damaged"):
        kept = json.loads(keychain.get(login.keychain))
        return dataclasses.replace(login, **{name: kept[name] for name in _SECRETS})


def locked(folder: Folder, server: str) -> contextlib.AbstractContextManager[None]:
    """Held from reading a login to saving it, so that no two processes spend one refresh token."""
    return folder.editing(folder.resolve(store.login_file(server)).removesuffix("json") + "lock", _LOCK_PATIENCE)


def remove(folder: Folder, server: str) -> None:
    """Also what the file is a link to."""
    for name in (folder.resolve(store.login_file(server)), store.login_file(server)):
        folder.remove(name)
        if folder.has(name):
            raise Error(errno.EACCES, f"cannot remove {folder.where(name)}")


@contextlib.contextmanager
def saving(folder: Folder, server: str) -> Iterator[Callable[[Login], None]]:
    """Gives the function that saves. The room on disk is taken first, so a full disk fails before a token is spent."""
    with folder.drafting(store.login_file(server), room=_ROOM) as commit:

        def save(login: Login) -> None:
            fields = {"version": VERSION, **dataclasses.asdict(login)}
            if login.keychain:
                keychain.put(login.keychain, json.dumps({name: fields.pop(name) for name in _SECRETS}))
            commit(json.dumps(fields, indent=2) + "\n")

        yield save

"""Logging in, and out."""

import contextlib
import dataclasses
import errno
import os
from collections.abc import Callable
from typing import NamedTuple

from ninep_mcp.config import keychain, logins
from ninep_mcp.config.folder import Folder
from ninep_mcp.config.records import MACHINE, PERSON, Login, Remote, place_of
from ninep_mcp.errors import Error
from ninep_mcp.login import discovery, oauth, tokens
from ninep_mcp.login.callback import Callback
from ninep_mcp.login.discovery import Authority
from ninep_mcp.login.http import Site


class Wishes(NamedTuple):
    """What is left empty is as it was at the last login."""

    scopes: tuple[str, ...] = ()
    client_id: str = ""
    client_secret: str = ""
    client_key: str = ""  # as PEM
    client_metadata: str = ""
    redirect_uri: str = ""
    machine: bool = False
    keychain: bool = False


def log_in(folder: Folder, server: str, target: Remote, wishes: Wishes, browse: Callable[[Callback], None]) -> Login:
    """browse sends a person on their way. The old login stays until the new one is whole."""
    site, old = Site(target.url, target.headers, target.network), _stored(folder, server)
    item = keychain.new_item(server, "login") if wishes.keychain or (old and old.keychain) else ""
    if item:
        keychain.remove(item)  # so that a locked one fails now, and not after the browser
    old = old if old and old.place == place_of(target.url) else None
    authority = discovery.discover(site, target.transport, old.issuer if old else "")
    login = _draft(authority, target, _remembering(wishes, old, authority), old, item)
    if login.grant == MACHINE:
        login = tokens.fetch(site, login)
    else:
        oauth.endpoint(site, authority)
        site.checked(login.token_endpoint, "token endpoint")
        login = _with_browser(site, authority, login, browse)
    tokens.usable(login)
    with logins.locked(folder, server), logins.saving(folder, server) as save:
        replaced = _stored(folder, server)
        save(login)
    if replaced is not None:
        # Revoking a token may end all of its client's, so only if that is another.
        _retire(replaced, target, revoking=replaced.client_id != login.client_id)
    return login


def log_out(folder: Folder, server: str, target: Remote | None) -> str:
    """Returns why the tokens could not be revoked, if so. The login ends all the same."""
    with logins.locked(folder, server):
        login = _stored(folder, server)
        try:
            if login is not None:
                logins.with_secrets(login)
        except Error as error:
            if error.errno == errno.EACCES:  # it is only locked, so this can be done properly later
                raise
        logins.remove(folder, server)
    return _retire(login, target, revoking=True) if login else ""


def _retire(login: Login, target: Remote | None, *, revoking: bool) -> str:
    try:
        whole = logins.with_secrets(login)
        if login.keychain:
            keychain.remove(login.keychain)
    except Error as error:
        return error.message + (f"; remove its item '{login.keychain}' by hand" if error.errno != errno.ENOENT else "")
    if target is None or login.place != place_of(target.url):
        target = Remote(login.resource, {}, transport="http")
    try:
        if revoking:
            tokens.revoke(Site(target.url, target.headers, target.network), whole)
    except Error as error:
        return error.message
    return ""


def _stored(folder: Folder, server: str) -> Login | None:
    """One that cannot be read is as good as none, since logging in or out is how it is mended."""
    with contextlib.suppress(Error):
        return logins.read(folder, server)
    return None


def _remembering(wishes: Wishes, old: Login | None, authority: Authority) -> Wishes:
    """A client that the user named is kept, but never shown to another issuer."""
    if old is None or wishes.client_id:
        return wishes
    wishes = wishes._replace(
        client_metadata=wishes.client_metadata or old.client_metadata,
        redirect_uri=wishes.redirect_uri or old.redirect_uri,
    )
    if old.client_origin != "given" or wishes.client_metadata != old.client_metadata:
        return wishes
    if old.issuer != authority.issuer:
        raise Error(
            errno.EACCES,
            f"the client {old.client_id} belongs to {old.issuer}, but the server now uses {authority.issuer}; "
            "give --client-id again if you trust that, or --logout first",
        )
    wishes = wishes._replace(client_id=old.client_id, machine=wishes.machine or old.grant == MACHINE)
    if wishes.client_secret or wishes.client_key or old.client_method == oauth.PUBLIC:
        return wishes
    secret = logins.with_secrets(old).client_secret
    return (
        wishes._replace(client_key=secret) if old.client_method == oauth.JWT else wishes._replace(client_secret=secret)
    )


def _draft(authority: Authority, target: Remote, wishes: Wishes, old: Login | None, item: str) -> Login:
    """A login with no tokens yet, and with no client if one must be registered."""
    proof = wishes.client_key or wishes.client_secret
    has_document = wishes.client_metadata and authority.metadata.fields.get("client_id_metadata_document_supported")
    client_id = wishes.client_id or (wishes.client_metadata if has_document else "")
    if (proof or wishes.machine) and not (client_id and proof):
        raise Error(errno.EINVAL, "this needs --client-id, and --client-secret or --client-key")
    if not client_id and not authority.metadata.text("registration_endpoint"):
        raise Error(
            errno.EACCES, f"{authority.issuer} registers no client by itself; make one there, and give --client-id"
        )
    earlier = old.scope.split() if old and old.issuer == authority.issuer else []
    scopes = [*earlier, *wishes.scopes] or [*authority.scopes]
    # Alone, it would take the place of the scopes that the issuer gives by default.
    if scopes and not wishes.machine and authority.lists("scopes", "offline_access"):
        scopes.append("offline_access")
    return Login(
        id=os.urandom(8).hex(),
        place=place_of(target.url),
        resource=authority.resource,
        issuer=authority.issuer,
        token_endpoint=authority.metadata.text("token_endpoint"),
        revocation_endpoint=authority.metadata.text("revocation_endpoint"),
        grant=MACHINE if wishes.machine else PERSON,
        scope=" ".join(dict.fromkeys(scopes)),
        client_id=client_id,
        client_origin="given" if wishes.client_id else "document" if client_id else "registered",
        client_method=oauth.JWT if wishes.client_key else oauth.method_for_secret(authority) if proof else oauth.PUBLIC,
        client_secret=proof,
        client_metadata=wishes.client_metadata,
        redirect_uri=wishes.redirect_uri,
        keychain=item,
    )


def _with_browser(site: Site, authority: Authority, login: Login, browse: Callable[[Callback], None]) -> Login:
    callback = Callback(login.redirect_uri)
    client = oauth.Client(login.client_id, login.client_method, login.client_secret)
    if not client.id:
        # Anew each time: an issuer that has forgotten a client says so only to the browser.
        client = oauth.register(site, authority, callback.redirect_uri, login.scope)
        login = dataclasses.replace(
            login, client_id=client.id, client_method=client.method, client_secret=client.secret
        )
    authorization = oauth.Authorization(site, authority, client, callback.redirect_uri, login.scope)
    callback.open(authorization)
    browse(callback)
    return tokens.fetch(site, login, authorization.grant(callback.wait()))

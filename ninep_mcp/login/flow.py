"""Log in to a server, and log out."""

import contextlib
import errno
import os
from typing import NamedTuple

from ninep_mcp.config import keychain, logins
from ninep_mcp.config.folder import Folder
from ninep_mcp.config.records import MACHINE, PERSON, Login, Remote, place_of
from ninep_mcp.errors import Error
from ninep_mcp.login import browser, discovery, tokens
from ninep_mcp.login.discovery import JWT, PUBLIC, Authority
from ninep_mcp.login.http import LoginHttp


class LoginOptions(NamedTuple):
    """The options of a login. One that is left empty keeps its value from the last login."""

    scopes: tuple[str, ...] = ()
    client_id: str = ""
    client_secret: str = ""
    client_key: str = ""  # as PEM
    client_metadata: str = ""
    redirect_uri: str = ""
    machine: bool = False
    keychain: bool = False


def log_in(folder: Folder, server: str, target: Remote, options: LoginOptions, browse: browser.Browse) -> Login:
    """Log in and store the login. The old login stays until the new is complete."""
    http, old = LoginHttp(target.url, target.headers, target.network), _stored(folder, server)
    item = keychain.new_item(server, "login") if options.keychain or (old and old.keychain) else ""
    if item:
        keychain.remove(item)  # so that a locked keychain fails now, and not after the browser
    old = old if old and old.place == place_of(target.url) else None
    authority = discovery.discover(http, target.transport, old.issuer if old else "")
    login = _draft(authority, target, _remembering(options, old, authority), old, item)
    login = tokens.fetch(http, login) if login.grant == MACHINE else browser.log_in(http, authority, login, browse)
    tokens.usable(login)
    with logins.locked(folder, server), logins.saving(folder, server) as save:
        replaced = _stored(folder, server)
        save(login)
    if replaced is not None:
        # Revoking one token may revoke all of its client's, so revoke only if the client has changed.
        _retire(replaced, target, revoking=replaced.client_id != login.client_id)
    return login


def log_out(folder: Folder, server: str, target: Remote | None) -> str:
    """Remove the login, even if its tokens cannot be revoked. Return why they could not, or an empty string."""
    with logins.locked(folder, server):
        login = _stored(folder, server)
        try:
            if login is not None:
                logins.with_secrets(login)
        except Error as error:
            if error.errno == errno.EACCES:  # the keychain is only locked, so a later logout can revoke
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
            tokens.revoke(LoginHttp(target.url, target.headers, target.network), whole)
    except Error as error:
        return error.message
    return ""


def _stored(folder: Folder, server: str) -> Login | None:
    """Return the stored login. An unreadable one counts as none, since logging in or out is how it is fixed."""
    with contextlib.suppress(Error):
        return logins.read(folder, server)
    return None


def _remembering(options: LoginOptions, old: Login | None, authority: Authority) -> LoginOptions:
    """Fill in options from the old login. A client that the user named is kept, but never sent to another issuer."""
    if old is None or options.client_id:
        return options
    options = options._replace(client_metadata=options.client_metadata or old.client_metadata)
    options = options._replace(redirect_uri=options.redirect_uri or old.redirect_uri)
    if old.client_origin != "given" or options.client_metadata != old.client_metadata:
        return options
    if old.issuer != authority.issuer:
        cause = f"the client {old.client_id} belongs to {old.issuer}, but the server now uses {authority.issuer}"
        raise Error(errno.EACCES, f"{cause}; give --client-id again if you trust that, or --logout first")
    options = options._replace(client_id=old.client_id, machine=options.machine or old.grant == MACHINE)
    if options.client_secret or options.client_key or old.client_method == PUBLIC:
        return options
    secret = logins.with_secrets(old).client_secret
    return options._replace(client_key=secret) if old.client_method == JWT else options._replace(client_secret=secret)


def _draft(authority: Authority, target: Remote, options: LoginOptions, old: Login | None, item: str) -> Login:
    """Return a login with no tokens yet, and with no client if one must be registered."""
    proof = options.client_key or options.client_secret
    has_document = options.client_metadata and authority.metadata.fields.get("client_id_metadata_document_supported")
    client_id = options.client_id or (options.client_metadata if has_document else "")
    if (proof or options.machine) and not (client_id and proof):
        raise Error(errno.EINVAL, "this needs --client-id, and --client-secret or --client-key")
    if not client_id and not authority.metadata.text("registration_endpoint"):
        advice = "make one there, and give --client-id"
        raise Error(errno.EACCES, f"{authority.issuer} registers no client by itself; {advice}")
    earlier = old.scope.split() if old and old.issuer == authority.issuer else []
    if old and old.issuer == authority.issuer and options.scopes:  # asking for any replaces what it gave by default
        earlier += old.granted.split()
    scopes = [*earlier, *options.scopes] or [*authority.scopes]
    # On its own, offline_access would replace the scopes that the issuer gives by default.
    if scopes and not options.machine and authority.lists("scopes", "offline_access"):
        scopes.append("offline_access")
    method = JWT if options.client_key else authority.method_for_secret() if proof else PUBLIC
    return Login(
        id=os.urandom(8).hex(),
        place=place_of(target.url),
        resource=authority.resource,
        issuer=authority.issuer,
        token_endpoint=authority.metadata.text("token_endpoint"),
        revocation_endpoint=authority.metadata.text("revocation_endpoint"),
        grant=MACHINE if options.machine else PERSON,
        scope=" ".join(dict.fromkeys(scopes)),
        client_id=client_id,
        client_origin="given" if options.client_id else "document" if client_id else "registered",
        client_method=method,
        client_secret=proof,
        client_metadata=options.client_metadata,
        redirect_uri=options.redirect_uri,
        keychain=item,
    )

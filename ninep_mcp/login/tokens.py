"""Get, renew and revoke a stored login's tokens. Authlib builds the requests, and a LoginHttp sends them."""

import contextlib
import dataclasses
import errno
import math
import re
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_token_request
from authlib.oauth2.rfc7523 import PrivateKeyJWT
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from ninep_mcp.config import logins
from ninep_mcp.config.folder import Folder
from ninep_mcp.config.records import MACHINE, Login
from ninep_mcp.config.secrets import Masker
from ninep_mcp.errors import Error
from ninep_mcp.login.discovery import BASIC, JWT, PUBLIC
from ninep_mcp.login.http import Answer, LoginHttp
from ninep_mcp.mcp import challenge
from ninep_mcp.runtime.backoff import Backoff

_HOLD_SECONDS = 86400
_EARLY_SECONDS = 60.0  # a token is renewed this long before its end, or at nine tenths of a shorter life
_TOKEN_SECONDS = 60.0  # long, because an answer that is not waited for may hold the only refresh token
_ABOUT_THE_CLIENT = ("invalid_request", "invalid_client")
_FOR_GOOD = ("invalid_grant", "invalid_client", "unauthorized_client", "invalid_scope", "invalid_target")
_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class _Denied(Error):
    """The authorization server has refused, and asking again cannot help."""


def fetch(http: LoginHttp, login: Login, grant: dict[str, str] | None = None) -> Login:
    """Return the login with new tokens. With no grant, use its refresh token or its client credentials."""
    if grant is None and login.grant == MACHINE:
        grant = {"grant_type": MACHINE, "scope": login.scope}
    grant = grant or {"grant_type": "refresh_token", "refresh_token": login.refresh_token}
    form, asked = prepare_token_request(**grant, resource=login.resource), time.time()
    try:
        url = http.checked(login.token_endpoint, "token endpoint")
        answer = _post(http, url, login, *_proven(login, form), _TOKEN_SECONDS)
        access, refresh = answer.text("access_token"), answer.text("refresh_token")
        if answer.status >= 300 or not (access or refresh):
            if answer.status in (400, 401, 403) or (answer.status == 200 and answer.text("error")):
                kind = _Denied if answer.text("error") in _FOR_GOOD else Error
                raise kind(errno.EPERM, f"{login.issuer} refused: {answer.problem}")
            raise Error(errno.ENOTCONN, f"{login.issuer} gave no token: {answer.problem}")
    except Error as error:
        error.message = Masker([*login.secrets, grant.get("code", "")])(error.message)[:1000]
        raise
    is_usable = re.fullmatch(r"[!-~]+", access) and answer.text("token_type").lower() in ("bearer", "")
    refresh, lifetime = refresh or login.refresh_token, _seconds(answer.fields.get("expires_in"))
    return dataclasses.replace(
        login,
        access_token=access if is_usable else "",
        refresh_token=refresh,
        granted=" ".join(challenge.scopes(answer.fields.get("scope"))) or login.granted or login.scope,
        renewal="client" if login.grant == MACHINE else "refresh" if refresh else "",
        expires_at=lifetime and asked + lifetime,
        renew_at=lifetime and asked + lifetime - min(_EARLY_SECONDS, lifetime / 10),
    )


def renew(http: LoginHttp, folder: Folder, server: str, login_id: str, spent: str) -> Login:
    """Return the login with a token other than the spent one. If another process has just renewed it, use that."""
    with logins.locked(folder, server):
        login = logins.read(folder, server)
        if login is None or login.id != login_id:
            raise Error(errno.ENOTCONN, "the login has been replaced")
        try:
            login = logins.with_secrets(login)
        except Error as error:
            if error.errno != errno.ENOENT:
                raise
            return dataclasses.replace(login, refused=error.message)
        if login.refused or not login.renewal or (login.access_token not in ("", spent) and not login.is_due):
            return login
        with logins.saving(folder, server) as save:
            try:
                login = fetch(http, login)
            except _Denied as denial:
                if login.grant == MACHINE:  # asking again may yet work
                    raise
                login = dataclasses.replace(login, refused=denial.message)
            _insist(lambda: save(login))
        return usable(login)


def _insist(save: Callable[[], None]) -> None:
    """Retry saving for up to a day. The keychain may have been locked, and we have the only copy of the token."""
    end, backoff = time.monotonic() + _HOLD_SECONDS, Backoff()
    while True:
        try:
            return save()
        except Error:
            if time.monotonic() > end:
                raise
        time.sleep(backoff.next())


def usable(login: Login) -> Login:
    if not login.access_token and not login.refused:
        raise Error(errno.ENOTCONN, f"{login.issuer} gave a token that cannot be sent as a Bearer token")
    return login


def revoke(http: LoginHttp, login: Login) -> None:
    """Revoke its tokens by RFC 7009."""
    for kind, token in (("refresh_token", login.refresh_token), ("access_token", login.access_token)):
        if token and login.revocation_endpoint:
            try:
                url = http.checked(login.revocation_endpoint, "revocation endpoint")
                headers, form = _proven(login, urlencode({"token": token, "token_type_hint": kind}))
                answer = _post(http, url, login, headers, form)
                if answer.status == 400 and login.client_method in (PUBLIC, BASIC):  # the Python SDK wants this of all
                    answer = http.post(url, headers, f"{form}&{urlencode({'client_secret': login.client_secret})}")
                if answer.status >= 300:
                    raise Error(errno.EIO, answer.problem)
            except Error as error:
                if kind == "refresh_token" or not login.refresh_token:  # many servers revoke only those
                    raise Error(error.errno, Masker(login.secrets)(error.message)[:1000]) from None


def _post(http: LoginHttp, url: str, login: Login, headers: dict[str, str], form: str, *seconds: float) -> Answer:
    """Post a form. Some issuers refuse a client_id beside Basic authentication, before they look at the grant."""
    answer = http.post(url, headers, form, *seconds)
    if login.client_method == BASIC and answer.status in (400, 401) and answer.text("error") in _ABOUT_THE_CLIENT:
        return http.post(url, headers, form.rpartition("&client_id=")[0], *seconds)
    return answer


def _proven(login: Login, form: str) -> tuple[dict[str, str], str]:
    """Return the headers and the form, with the client's proof. For JWT, its secret is the private key as PEM."""
    client, secret, method = login.client_id, login.client_secret, login.client_method
    way = PrivateKeyJWT(login.issuer, alg=_algorithm(secret), expires_in=60) if method == JWT else method
    auth = ClientAuth(client, secret, way, encode_client_credentials=True)
    _, headers, body = auth.prepare("POST", "", {"Content-Type": "application/x-www-form-urlencoded"}, form)
    # Some servers look for the client in the body, whatever the header says.
    return dict(headers), f"{body}&{urlencode({'client_id': client})}" if method in (BASIC, JWT) else body


def _algorithm(pem: str) -> str:
    with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = load_pem_private_key(pem.encode(), None)
        if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _CURVES:
            return _CURVES[key.curve.name]
        if isinstance(key, rsa.RSAPrivateKey):
            return "RS256"
    raise Error(errno.EINVAL, "the client's key must be an RSA or NIST EC private key, as PEM and not encrypted")


def _seconds(value: Any) -> float:
    try:
        return seconds if 0 < (seconds := float(value)) < math.inf else 0
    except (TypeError, ValueError, OverflowError):
        return 0

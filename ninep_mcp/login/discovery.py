"""Find a protected server's authorization server, by its challenge, RFC 9728, and RFC 8414 or OpenID Connect."""

import errno
import json
from typing import NamedTuple
from urllib.parse import urlsplit

from ninep_mcp.errors import Error
from ninep_mcp.formats import revisions
from ninep_mcp.login.http import Answer, LoginHttp
from ninep_mcp.mcp import challenge
from ninep_mcp.mcp.transport import web

PUBLIC, BASIC, POST, JWT = "none", "client_secret_basic", "client_secret_post", "private_key_jwt"  # proofs of a client
_HELLO = {"protocolVersion": revisions.MODERN, "clientInfo": revisions.IDENTITY, "clientCapabilities": {}}
# Some servers allow initialize with no token, and refuse only later requests. None of these runs anything.
_PROBES: tuple[tuple[str, str, object], ...] = (
    ("", "initialize", {"protocolVersion": revisions.LEGACY[0], "capabilities": {}, "clientInfo": revisions.IDENTITY}),
    (revisions.LEGACY[0], "tools/list", {}),
    (revisions.MODERN, "tools/list", {"_meta": {revisions.META + key: value for key, value in _HELLO.items()}}),
)


class Authority(NamedTuple):
    resource: str
    scopes: tuple[str, ...]  # what the server says that a client should ask for
    metadata: Answer  # the authorization server's

    @property
    def issuer(self) -> str:
        return self.metadata.text("issuer")

    def lists(self, name: str, value: str) -> bool:
        values = self.metadata.fields.get(f"{name}_supported")
        return isinstance(values, list) and value in values

    def method_for_secret(self) -> str:
        only_post = self.lists("token_endpoint_auth_methods", POST)
        return POST if only_post and not self.lists("token_endpoint_auth_methods", BASIC) else BASIC


def discover(http: LoginHttp, transport: str, preferred: str = "") -> Authority:
    """Find the authorization server. If there are several, take the preferred one, or else the first."""
    refusal = _probe(http, transport)
    found = _resource_metadata(http, refusal.resource_metadata if refusal else "")
    parts = urlsplit(http.url)
    origin = f"{parts.scheme}://{web.host(http.url).lower()}"
    if found is None:
        if refusal is None:
            raise Error(errno.EINVAL, "the server does not ask for a login")
        # Revision 2025-03-26 has no such document: the server's origin is the issuer.
        return Authority(origin + parts.path.rstrip("/"), refusal.scopes, _server_metadata(http, origin))
    resource, issuers = found.text("resource"), found.fields.get("authorization_servers")
    if not _covers(resource, http.url):
        raise Error(errno.EPROTO, f"the server asks for a token that is meant for another: {resource[:200]!a}")
    issuers = issuers if isinstance(issuers, list) and issuers else [None]
    issuer = http.checked(preferred if preferred in issuers else issuers[0], "authorization server")
    scopes = (refusal and refusal.scopes) or challenge.scopes(found.fields.get("scopes_supported"))
    return Authority(resource, scopes, _server_metadata(http, issuer))


def _probe(http: LoginHttp, transport: str) -> challenge.Challenge | None:
    """Return the challenge that the server gives a client with no token, or None if it refuses nothing."""
    session: dict[str, str] = {}
    for revision, method, params in _PROBES if transport == "http" else ():
        headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        headers |= {"MCP-Protocol-Version": revision} if revision else {}
        headers |= {"Mcp-Method": method} if revision == revisions.MODERN else session
        message = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        with http.request("POST", http.url, headers, message.encode()) as response:
            if refusal := _refusal(response):
                return refusal
            if "Mcp-Session-Id" in response.headers:
                session = {"Mcp-Session-Id": response.headers["Mcp-Session-Id"]}
    with http.request("GET", http.url, {"Accept": "text/event-stream"}) as response:
        return _refusal(response)


def _refusal(response: web.Response) -> challenge.Challenge | None:
    found = challenge.parse(response.headers.get("WWW-Authenticate", ""))
    if response.status_code == 401:
        return found or challenge.Challenge()
    return found if response.status_code == 403 else None


def _resource_metadata(http: LoginHttp, named: str) -> Answer | None:
    root, path = _well_known(http.url, "oauth-protected-resource")
    for url in dict.fromkeys([*([http.checked(named, "resource metadata")] if named else []), root + path, root]):
        answer = http.document(url)
        if answer.status == 200 and answer.text("resource"):
            return answer
        if answer.status >= 500:
            raise Error(errno.EIO, f"the server's resource metadata cannot be had: HTTP {answer.status}")
    return None


def _server_metadata(http: LoginHttp, issuer: str) -> Answer:
    inserted = ["".join(_well_known(issuer, name)) for name in ("oauth-authorization-server", "openid-configuration")]
    for url in dict.fromkeys([*inserted, f"{issuer.rstrip('/')}/.well-known/openid-configuration"]):
        answer = http.document(url)
        if answer.status == 200 and answer.text("token_endpoint"):
            # With no path, a final slash changes neither the URL nor where its document is.
            bare = issuer.removesuffix("/")
            if (named := answer.text("issuer")) not in ((issuer,) if urlsplit(bare).path else (bare, f"{bare}/")):
                raise Error(errno.EPROTO, f"the metadata of {issuer} is another issuer's: {named[:200]!a}")
            return answer
    raise Error(errno.EPROTO, f"there is no OAuth metadata at {issuer}; the server may want a token that you paste")


def _well_known(url: str, name: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return f"{parts.scheme}://{web.host(url)}/.well-known/{name}", parts.path.rstrip("/")


def _covers(resource: str, url: str) -> bool:
    try:
        inside = f"{urlsplit(url).path}/".startswith(f"{urlsplit(resource).path.rstrip('/')}/")
        return inside and web.origin(resource) == web.origin(url) and resource.isprintable() and "#" not in resource
    except ValueError:
        return False

"""Log a person in: send a browser to the login page, and take its answer at a loopback address."""

import dataclasses
import errno
import hmac
import json
import queue
import secrets
import socket
import socketserver
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from ninep_mcp import __version__
from ninep_mcp.config.records import Login
from ninep_mcp.errors import Error, failing_as
from ninep_mcp.login import tokens
from ninep_mcp.login.discovery import BASIC, POST, PUBLIC, Authority
from ninep_mcp.login.http import LoginHttp
from ninep_mcp.runtime.processes import in_thread

PATIENCE = 600
Browse = Callable[["Callback"], None]  # opens the user's browser
_HOSTS = {"127.0.0.1": "127.0.0.1", "localhost": "127.0.0.1", "::1": "::1"}


class Callback(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    login_url: str

    def __init__(self, redirect_uri: str) -> None:
        """Listen on the redirect URI's port, or on a free port if there is no URI."""
        try:
            parts = urlsplit(redirect_uri or "http://127.0.0.1:0/callback")
            where = _HOSTS[parts.hostname or ""], parts.port
            if parts.scheme != "http" or where[1] is None or (redirect_uri and not where[1]):
                raise ValueError
        except (KeyError, ValueError):
            raise Error(errno.EINVAL, "the redirect URI must be like http://localhost:PORT/PATH") from None
        self.address_family = socket.AF_INET6 if ":" in where[0] else socket.AF_INET
        with failing_as(f"cannot listen on {parts.netloc} for the browser"):
            super().__init__((where[0], where[1]), _Handler)
        origin = f"http://{parts.netloc.rpartition(':')[0]}:{self.server_address[1]}"
        self.redirect_uri = redirect_uri or f"{origin}/callback"
        # The browser opens this URL and is redirected, so no text from a server is ever in a command line.
        self.start_url = f"{origin}/start/{secrets.token_hex(16)}"
        self.state = secrets.token_urlsafe(24)
        self._answers: queue.Queue[str | None] = queue.Queue()

    def is_answer(self, query: str) -> bool:
        return hmac.compare_digest(ascii(parse_qs(query).get("state")), ascii([self.state]))

    def offer(self, url: str) -> bool:
        """Take the URL that the browser was sent back to, if it belongs to this login."""
        query = url.partition("#")[0].partition("?")[2]
        if is_answer := self.is_answer(query):
            self._answers.put(query)
        return is_answer

    def give_up(self) -> None:
        self._answers.put(None)

    def wait(self) -> str:
        """Wait for the browser's answer, and return its query string."""
        try:
            query = self._answers.get(timeout=PATIENCE)
        except queue.Empty:
            raise Error(errno.ETIMEDOUT, f"the browser did not come back within {PATIENCE // 60} minutes") from None
        if query is None:
            raise Error(errno.ECANCELED, "the input ended before the address was pasted")
        return query

    def handle_error(self, request: object, client_address: object) -> None:
        """Ignore the error, as a browser may drop a connection at any time."""


class _Handler(BaseHTTPRequestHandler):
    server: Callback
    timeout = 10

    def do_GET(self) -> None:
        if self.path == urlsplit(self.server.start_url).path:
            self._reply(302, "", Location=self.server.login_url)
        elif self.server.is_answer(self.path.partition("?")[2]):
            self._reply(200, "mcpfs has the answer, and says the outcome in the terminal. You can close this page.")
            self.server.offer(self.path)
        else:
            self._reply(404, "This belongs to no login that mcpfs is waiting for.")

    def _reply(self, status: int, text: str, **headers: str) -> None:
        self.send_response(status)
        fixed = {"Content-Type": "text/plain", "Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
        for name, value in {**fixed, "Content-Length": str(len(text)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, as the path holds the authorization code."""


def log_in(http: LoginHttp, authority: Authority, login: Login, browse: Browse) -> Login:
    """Return the login with its client and its tokens."""
    endpoint = http.checked(authority.metadata.fields.get("authorization_endpoint"), "authorization endpoint")
    if not authority.lists("code_challenge_methods", "S256"):
        raise Error(errno.EPROTO, f"{authority.issuer} does not offer PKCE with S256, without which no login is safe")
    http.checked(login.token_endpoint, "token endpoint")
    callback, verifier = Callback(login.redirect_uri), secrets.token_urlsafe(64)
    redirect = callback.redirect_uri
    if not login.client_id:
        # Register each time: an issuer that has forgotten a client says so only to the browser.
        login = _register(http, authority, login, redirect)
    more = {"code_challenge": create_s256_code_challenge(verifier), "code_challenge_method": "S256"}
    more |= {"state": callback.state, "resource": authority.resource}
    if "offline_access" in login.scope.split():
        more["prompt"] = "consent"  # OpenID Connect ignores that scope otherwise
    callback.login_url = prepare_grant_uri(endpoint, login.client_id, "code", redirect, login.scope, **more)
    in_thread(callback.serve_forever)
    browse(callback)
    grant = {"grant_type": "authorization_code", "code": _code(authority, callback.wait())}
    return tokens.fetch(http, login, grant | {"redirect_uri": redirect, "code_verifier": verifier})


def _code(authority: Authority, query: str) -> str:
    """Return the code in the browser's answer. An answer from another issuer is rejected, even an error."""
    fields, issuer = parse_qs(query, keep_blank_values=True), authority.issuer
    promised = authority.metadata.fields.get("authorization_response_iss_parameter_supported") is True
    if fields.get("iss") != [issuer] and ("iss" in fields or promised):
        raise Error(errno.EPROTO, f"the browser's answer does not name {issuer} as its issuer, so it was not used")
    if "error" in fields or not any(fields.get("code", ())):
        why = ": ".join(fields.get("error", ["it gave no code"]) + fields.get("error_description", []))
        raise Error(errno.EPERM, f"the login was refused: {why[:500]}")
    return fields["code"][0]


def _register(http: LoginHttp, authority: Authority, login: Login, redirect_uri: str) -> Login:
    """Return the login with a client that is registered by RFC 7591, as a public one where that is allowed."""
    methods = authority.metadata.fields.get("token_endpoint_auth_methods_supported")
    is_public = not methods or authority.lists("token_endpoint_auth_methods", PUBLIC)
    wanted = {
        "client_name": "mcpfs",
        "software_version": __version__,
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": PUBLIC if is_public else authority.method_for_secret(),
        **({"scope": login.scope} if login.scope else {}),
    }
    url = http.checked(authority.metadata.fields.get("registration_endpoint"), "registration endpoint")
    answer = http.post(url, {"Content-Type": "application/json"}, json.dumps(wanted))
    if answer.status >= 300 or not answer.text("client_id"):
        raise Error(errno.EPERM, f"{authority.issuer} would not register mcpfs as a client: {answer.problem}")
    secret, method = answer.text("client_secret"), answer.text("token_endpoint_auth_method")
    if method not in (PUBLIC, BASIC, POST):
        method = authority.method_for_secret() if secret else PUBLIC
    return dataclasses.replace(login, client_id=answer.text("client_id"), client_method=method, client_secret=secret)

"""Serve the loopback address that redirects a browser to the login page, and receives its answer."""

import errno
import queue
import secrets
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

from ninep_mcp.errors import Error, from_os
from ninep_mcp.login.oauth import Authorization

PATIENCE = 600
_HOSTS = {"127.0.0.1": "127.0.0.1", "localhost": "127.0.0.1", "::1": "::1"}


class Callback(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    authorization: Authorization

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
        try:
            super().__init__((where[0], where[1]), _Handler)
        except OSError as error:
            raise from_os(error, f"cannot listen on {parts.netloc} for the browser") from None
        origin = f"http://{parts.netloc.rpartition(':')[0]}:{self.server_address[1]}"
        self.redirect_uri = redirect_uri or f"{origin}/callback"
        # The browser opens this URL and is redirected, so no text from a server is ever in a command line.
        self.start_url = f"{origin}/start/{secrets.token_hex(16)}"
        self._answers: queue.Queue[str | None] = queue.Queue()

    def open(self, authorization: Authorization) -> None:
        self.authorization = authorization
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def offer(self, url: str) -> bool:
        """Take the URL that the browser was sent back to, if it belongs to this login."""
        query = url.partition("#")[0].partition("?")[2]
        if is_answer := self.authorization.is_answer(query):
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
            self._reply(302, "", Location=self.server.authorization.url)
        elif self.server.authorization.is_answer(self.path.partition("?")[2]):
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

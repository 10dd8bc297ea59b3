"""Send HTTP through requests, restricted to what is safe with a secret in the headers and a call in the body.

Nothing is read from ~/.netrc, nothing is retried, and only a redirect that keeps method and origin is followed.
Errors name the host alone, as the rest of a URL may be a secret.
"""

import contextlib
import errno
import http.client
import os
import re
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import cache, partial
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from ninep_mcp import __version__
from ninep_mcp.errors import Error
from ninep_mcp.formats.address import is_loopback

Response = requests.Response
Headers = Mapping[str, str | bytes]
Body = bytes | None
_OnSend = Callable[[], None]

_USUAL = {"User-Agent": f"mcpfs/{__version__}".encode(), "Accept-Encoding": b"identity"}
_POOL = 128
_MAX_REDIRECTS = 5
# A request that meets a server closing an idle connection cannot be sent again, so a connection is reused only
# while the server is sure to keep it: for what its Keep-Alive header says, or just under the usual 5 seconds.
_KEPT_SECONDS = 5
_FAILURES = (requests.RequestException, urllib3.exceptions.HTTPError, http.client.HTTPException, OSError, ValueError)

_on_send: ContextVar[_OnSend] = ContextVar("on_send")


class Unreachable(Error):
    """The network failed, as opposed to the server answering something."""


class Web(HTTPAdapter):
    """An adapter with no Session, which would read the environment, and the whole body of a redirect."""

    def __init__(self, *, proxy: str, trust_system_too: bool = False, **files: str) -> None:
        super().__init__(pool_maxsize=_POOL)
        self._proxy, self._cookies = proxy, requests.cookies.RequestsCookieJar()
        self._context = cache(partial(_tls, **files, system_too=trust_system_too))

    def request(
        self, method: str, url: str, headers: Headers, body: Body, on_send: _OnSend = lambda: None, **options: Any
    ) -> Response:
        """Send a request and return the response, its body unread. on_send runs once connected, before any write."""
        _on_send.set(on_send)
        encoded = _USUAL | {name: it.encode() if isinstance(it, str) else it for name, it in headers.items()}
        for _ in range(_MAX_REDIRECTS):
            with _failures(url, "cannot reach"):
                prepared = requests.Request(method, url, encoded, data=body, cookies=self._cookies).prepare()
                response = self.send(prepared, stream=True, proxies=self._proxies(url), **options)
                self._cookies.update(response.cookies)
                target = urljoin(url, response.headers.get("Location", ""))
                if response.status_code not in (307, 308) or origin(target) != origin(url):
                    break
            if response.headers.get("Content-Length") == "0":  # only then can its connection be kept without a wait
                response.raw.drain_conn()
            response.close()
            url = target
        return response

    def get_connection_with_tls_context(self, request: Any, verify: Any, proxies: Any = None, cert: Any = None) -> Any:
        if (requests.utils.select_proxy(request.url, proxies) or "").lower().startswith("socks"):
            raise ValueError("a SOCKS proxy is not supported")  # its connections would not tell when a request leaves
        pool: Any = super().get_connection_with_tls_context(request, verify, proxies, cert)
        pool.ConnectionCls = _TlsConnection if pool.scheme == "https" else _Connection
        if request.url.lower().startswith("https:"):
            pool.conn_kw["ssl_context"] = self._context()
        return pool

    def cert_verify(self, *args: Any, **options: Any) -> None:
        """Do nothing: our TLS context verifies, and requests must not add its own certificates to it."""

    def _proxies(self, url: str) -> dict[str, str]:
        if self._proxy:
            return {} if self._proxy == "none" else {"all": self._proxy}
        return {} if is_loopback(origin(url)[1] or "") else requests.utils.get_environ_proxies(url)


def chunks(response: Response) -> Iterator[bytes]:
    """Yield the body as it arrives. iter_lines is not used, as it stalls on a stream that is not chunked."""
    with _failures(response.url, "lost the connection to"):
        while data := response.raw.read1(65536, decode_content=True):
            yield data
            time.sleep(0)  # in the daemon this is gevent's: a flood must not keep the others waiting


def media_type(response: Response) -> str:
    return response.headers.get("Content-Type", "").partition(";")[0].strip().lower()


def origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


@contextlib.contextmanager
def _failures(url: str, doing: str) -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        via = " through the proxy" if isinstance(error, requests.exceptions.ProxyError) else ""
        raise Unreachable(errno.ENOTCONN, f"{doing} {host(url)}{via}: {_cause(error)}") from None


def _cause(error: BaseException) -> str:
    """Describe the innermost error, which is the one that does not quote the URL."""
    for _ in range(16):
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({error.verify_message})"
        inner = error.__cause__ or next((each for each in error.args if isinstance(each, BaseException)), None)
        if (inner := inner or error.__context__) is None:
            break
        error = inner
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({str(getattr(error, 'reason', None) or error).replace('_', ' ').lower()})"
    return getattr(error, "strerror", None) or str(error)[:200] or type(error).__name__


def _tls(ca_file: str, client_cert: str, client_key: str, system_too: bool) -> ssl.SSLContext:
    """Make the TLS context. It is shared, as loading the certificates for each connection would stall the daemon."""
    system = os.environ.get("REQUESTS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile
    loading = system = system or requests.utils.DEFAULT_CA_BUNDLE_PATH
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        for loading in dict.fromkeys([ca_file or system, *[system] * system_too]):
            context.load_verify_locations(*((None, loading) if os.path.isdir(loading) else (loading,)))
        if loading := client_cert:
            context.load_cert_chain(client_cert, client_key or None, password="")  # never a prompt
    except OSError as error:
        why = "it is not PEM, or the key is wrong or encrypted" if isinstance(error, ssl.SSLError) else error.strerror
        raise Error(errno.ENOTCONN, f"cannot load the certificate {loading}: {why}") from None
    return context


class _Connection(urllib3.connection.HTTPConnection):
    _kept_until = 0.0

    @property
    def is_connected(self) -> bool:
        return time.monotonic() < self._kept_until and super().is_connected

    def request(self, *args: Any, **options: Any) -> None:
        if self.is_closed:
            self.connect()
        _on_send.get()()
        super().request(*args, **options)

    def getresponse(self) -> urllib3.HTTPResponse:  # type: ignore[override]
        response = super().getresponse()
        promised = re.search(r"timeout=([0-9]{1,6})", response.headers.get("Keep-Alive", ""))
        self._kept_until = time.monotonic() + 0.8 * min(int(promised[1]) if promised else _KEPT_SECONDS, 120)
        return response


class _TlsConnection(_Connection, urllib3.connection.HTTPSConnection):
    pass

"""Send a login's HTTP requests, to a protected server and to the URLs that it names. Each such URL is checked here."""

import contextlib
import errno
import ipaddress
import json
import re
import socket
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from ninep_mcp.errors import Error
from ninep_mcp.formats.address import is_loopback
from ninep_mcp.mcp.transport import web

SECONDS = 30.0
_MAX_ANSWER = 128 << 10
_MAX_REDIRECTS = 4
_URL = re.compile(r"https?://(?:[-\w.]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?(?:[/?][!$-;=?-\[\]_a-~]*)?", re.A | re.I)


class Answer(NamedTuple):
    status: int
    fields: dict[str, Any]  # empty unless the body is a JSON object

    def text(self, name: str) -> str:
        value = self.fields.get(name)
        return value if isinstance(value, str) else ""

    @property
    def problem(self) -> str:
        return ": ".join(filter(None, [self.text("error"), self.text("error_description")])) or f"HTTP {self.status}"


class LoginHttp:
    def __init__(self, url: str, headers: Mapping[str, str], network: Mapping[str, Any]) -> None:
        """url is the server's. Only its origin gets the headers; other origins may also use the system's CAs."""
        self.url = url
        self._headers = {name: value for name, value in headers.items() if name.lower() != "authorization"}
        self._own, self._other = web.Web(**network), web.Web(**network, trust_system_too=True)
        self._is_local = _is_local(urlsplit(url).hostname or "")
        if not url.lower().startswith("https:") and not is_loopback(urlsplit(url).hostname or ""):
            raise Error(errno.EINVAL, "a login needs an https URL, as its tokens would cross the network in the clear")

    def checked(self, url: object, what: str) -> str:
        if not isinstance(url, str) or not url:
            raise Error(errno.EPROTO, f"the server names no {what}")
        problem = "is not a plain https URL"
        with contextlib.suppress(ValueError):
            if _URL.fullmatch(url) and len(url) <= 2048:
                scheme, host, _ = web.origin(url)
                if _is_local(host or "") and not self._is_local:
                    problem = "is on this machine or its link, and the server is not"
                elif scheme == "https" or is_loopback(host or ""):
                    return url
        raise Error(errno.EPROTO, f"the {what} that the server names {problem}: {url[:200]!a}")

    def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None, seconds: float = SECONDS
    ) -> web.Response:
        if web.origin(url) == web.origin(self.url):
            return self._own.request(method, url, {**self._headers, **headers}, body, timeout=seconds)
        return self._other.request(method, url, headers, body, timeout=seconds)

    def document(self, url: str) -> Answer:
        for _ in range(_MAX_REDIRECTS):
            response = self.request("GET", url, {"Accept": "application/json"})
            if not response.is_redirect:
                break
            response.close()
            url = self.checked(urljoin(url, response.headers["Location"]), "redirect")
        return _answer(response, SECONDS)

    def post(self, url: str, headers: Mapping[str, str], body: str, seconds: float = SECONDS) -> Answer:
        headers = {"Accept": "application/json", **headers}
        return _answer(self.request("POST", url, headers, body.encode(), seconds), seconds)


def _answer(response: web.Response, seconds: float) -> Answer:
    body, end = b"", time.monotonic() + seconds
    with response:
        for chunk in web.chunks(response):
            body += chunk
            if len(body) > _MAX_ANSWER or time.monotonic() > end:
                limits = f"{_MAX_ANSWER >> 10} KiB or {seconds:g} s"
                raise Error(errno.EPROTO, f"the answer of {web.host(response.url)} is past the limit of {limits}")
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(body), dict):
            return Answer(response.status_code, fields)
    return Answer(response.status_code, {})


def _is_local(host: str) -> bool:
    """Return whether a host is local, however spelt. A name that only resolves to one fails the certificate check."""
    host = host.rstrip(".")
    with contextlib.suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return is_loopback(host)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified

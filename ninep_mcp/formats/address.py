"""Parse a daemon's address: unix!PATH, tcp!HOST!PORT or tls!HOST!PORT. A plain path and HOST:PORT work too.

A listener may also have a URL, at which it speaks MCP and not 9P.
"""

import errno
import os
import re
from collections import namedtuple

from ninep_mcp.errors import Error

_TCP = r"(?:tcp|tls)!\[?([^!/\]]+)\]?!([^!/]*)|\[([0-9A-Fa-f:.%\w]+)\]:([0-9]+)|([-\w.*]+):([0-9]+)"
_URL = r"(https?)://(?:\[([0-9A-Fa-f:.]+)\]|([-\w.*]+)):([0-9]+)(?:/|/mcp)?"


class Address(namedtuple("Address", "path host port", defaults=("", "", 0))):
    path: str
    host: str
    port: int

    scheme = "tcp"  # not compared, as a port can be listened on in only one way
    is_tls = property(lambda self: self.scheme in ("tls", "https"))
    is_http = property(lambda self: self.scheme in ("http", "https"))

    def __str__(self) -> str:
        if self.is_http:
            return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}/mcp"
        return self.path or f"{self.scheme}!{self.host}!{self.port}"


def of_port(scheme: str, host: str, port: int) -> Address:
    found = Address(host=host, port=port)
    found.scheme = scheme
    return found


def parse(text: str) -> Address:
    is_path = text.startswith("/")  # the usual case, for which no pattern need be compiled
    if not is_path and (tcp := re.fullmatch(_TCP, text)):
        host, port = (group for group in tcp.groups() if group is not None)
        if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535):
            raise Error(errno.EINVAL, f"{text} needs a port from 0 to 65535")
        return of_port("tls" if text.startswith("tls!") else "tcp", "0.0.0.0" if host == "*" else host, int(port))
    if not is_path and (re.match(r"[-+\w]+(!|://)", text.removeprefix("unix!")) or not text.removeprefix("unix!")):
        raise Error(errno.EINVAL, f"expected unix!PATH, tcp!HOST!PORT or tls!HOST!PORT, not {text!r}")
    path = os.path.abspath(os.path.expanduser(text.removeprefix("unix!")))
    if len(os.fsencode(path)) > 107:
        raise Error(errno.ENAMETOOLONG, f"the socket's path is longer than 107 bytes: {path}")
    return Address(path)


def parse_listener(text: str) -> Address:
    if not text.startswith(("http://", "https://")):
        return parse(text)
    if not (url := re.fullmatch(_URL, text)):
        raise Error(errno.EINVAL, f"expected http://HOST:PORT/mcp or https://HOST:PORT/mcp, not {text!r}")
    _, host, port = parse(f"tcp!{url[2] or url[3]}!{url[4]}")
    if url[1] == "http" and not is_loopback(host):
        raise Error(errno.EINVAL, f"http:// is only for loopback, as a token would travel in the clear: {text}")
    return of_port(url[1], host, port)


def is_network(text: str) -> bool:
    """Return whether an address, as str() gives it, is a host and a port."""
    return text.startswith(("tcp!", "tls!", "http://", "https://"))


def split_token(text: str) -> tuple[str, str]:
    """Split what mcpfs token prints into the token and the certificate's fingerprint, which is empty without TLS."""
    both = re.fullmatch(r"(.*)\.([0-9a-f]{64})", text)
    return (both[1], both[2]) if both else (text, "")


def is_loopback(host: str) -> bool:
    import ipaddress

    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def ascii_host(name: str) -> str:
    """Return a URL's host as DNS has it; or nothing if it is none, or if parsers differ on it, as they do on a ß."""
    try:
        encoded = (lower := name.lower()).encode("idna") if not name.isascii() else name.lower().encode()
        is_plain = name.isascii() or (encoded.decode("idna") == lower and not set(name) & set("\u1e9e\u0130\u212a"))
    except UnicodeError:
        return ""
    return encoded.decode() if is_plain and re.fullmatch(rb"[a-z0-9_.-]+|\[[0-9a-f:]+\]", encoded) else ""

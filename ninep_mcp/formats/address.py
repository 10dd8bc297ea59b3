"""Parse a daemon's address: unix!PATH or tcp!HOST!PORT. A plain path and HOST:PORT work too."""

import errno
import os
import re
from collections import namedtuple

from ninep_mcp.errors import Error

_TCP = r"tcp!\[?([^!/\]]+)\]?!([^!/]*)|\[([0-9A-Fa-f:.%\w]+)\]:([0-9]+)|([-\w.*]+):([0-9]+)"


class Address(namedtuple("Address", "path host port", defaults=("", "", 0))):
    path: str
    host: str
    port: int

    def __str__(self) -> str:
        return self.path or f"tcp!{self.host}!{self.port}"


def parse(text: str) -> Address:
    is_path = text.startswith("/")  # the usual case, for which no pattern need be compiled
    if not is_path and (tcp := re.fullmatch(_TCP, text)):
        host, port = (group for group in tcp.groups() if group is not None)
        if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535):
            raise Error(errno.EINVAL, f"{text} needs a port from 0 to 65535")
        return Address(host="0.0.0.0" if host == "*" else host, port=int(port))
    if not is_path and (re.match(r"\w+!", text.removeprefix("unix!")) or not text.removeprefix("unix!")):
        raise Error(errno.EINVAL, f"expected unix!PATH or tcp!HOST!PORT, not {text!r}")
    path = os.path.abspath(os.path.expanduser(text.removeprefix("unix!")))
    if len(os.fsencode(path)) > 107:
        raise Error(errno.ENAMETOOLONG, f"the socket's path is longer than 107 bytes: {path}")
    return Address(path)


def is_loopback(host: str) -> bool:
    import ipaddress

    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")

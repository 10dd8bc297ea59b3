"""Get connections to the relay's view, and say how that is going."""

import errno
import os
import socket
import threading

from ninep_mcp.clientlib.connector import Stopped, ViewConnector
from ninep_mcp.errors import Error
from ninep_mcp.ninep import codec

CONNECTED, RECONNECTING, STOPPED, FAILING = "connected", "reconnecting", "no daemon", "failing"
# A socket on which the client's version has been agreed, the attach name, and what tells this run of the daemon.
Link = tuple[socket.socket, str, object]


class Upstream:
    def __init__(self, connector: ViewConnector) -> None:
        """Raises Error if the view cannot be had now."""
        connector.open().close()
        self.health, self.problem = CONNECTED, ""
        self.unread: dict[tuple[str, ...], object] = {}  # see Session
        self._connector, self._lock = connector, threading.Lock()

    def facts(self) -> dict[str, object]:
        view, address = self._connector.target.view, self._connector.address
        return {"pid": os.getpid(), "view": view, "address": address, "health": self.health, "error": self.problem}

    def dial(self, msize: int, version: str) -> Link | Error:
        """Connect, and start the daemon if it has died. The view is checked on the very connection that is returned."""
        try:
            with self._lock:
                client, facts = self._connector.open(), self._connector.facts
            with client:
                if facts["view"] != self._connector.target.view:
                    raise Error(errno.EACCES, f"{client.address} now shows another view")
                if client.ask(codec.Tversion, codec.Rversion, msize, version) != (msize, version):
                    raise Error(errno.EPROTO, f"the daemon no longer speaks {version}")
                link = client.detach().dup(), client.attach_name, facts["started"]
        except (Error, OSError) as fault:
            error = fault if isinstance(fault, Error) else Error(errno.ENOTCONN, str(fault))
            self.health, self.problem = STOPPED if isinstance(error, Stopped) else FAILING, error.message
            return error
        self.health, self.problem = CONNECTED, ""
        return link

"""The pool of servers and the views of it, kept in step with the config."""

from ninep_mcp.config.records import Config
from ninep_mcp.hub.backend import Backend
from ninep_mcp.hub.view import OWNER, View
from ninep_mcp.mcp.client import Deadline
from ninep_mcp.waits import Waiter


class Hub:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.config_error = ""  # why the files on disk are not the config in force
        self.owner = View(OWNER, {}, config.limits)
        self._leaving: set[Backend] = set()
        self.apply(config)

    def apply(self, config: Config) -> None:
        """Never blocks. A server whose entry is unchanged is left running."""
        self.config, self.config_error = config, ""
        old, new = dict(self.owner.backends), {}
        for name, server in sorted(config.servers.items()):
            if name in old:
                new[name] = old.pop(name)
                new[name].reconfigure(server, config.limits.result)
            else:
                new[name] = Backend(server, config.limits.result)
        self.owner.backends = new
        self.owner.set_limits(config.limits)
        for backend in old.values():
            backend.close()
            self._leaving.add(backend)

    def settle(self, waiter: Waiter) -> None:
        """Wait until every server that was told to stop has gone."""
        for backend in [*self._leaving, *self.owner.backends.values()]:
            backend.wait_stopped(waiter)
            self._leaving.discard(backend)

    def close(self, grace: float) -> None:
        """Give running calls some time to finish, then stop every server."""
        waiter, deadline = Waiter(), Deadline(grace)
        for call in list(self.owner.ledger.running.values()):
            waiter.wait(call.done, deadline.left)
        for backend in self.owner.backends.values():
            backend.close()
        self.settle(waiter)

"""The pool of servers and the views of it, kept in step with the config."""

from functools import partial

from ninep_mcp.config.records import Config
from ninep_mcp.hub.backend import Backend
from ninep_mcp.hub.call import Call
from ninep_mcp.hub.memory import Memory
from ninep_mcp.hub.view import OWNER, View
from ninep_mcp.waits import Deadline, Flag, Waiter


class Hub:
    def __init__(self, config: Config, memory: Memory) -> None:
        self.config = config
        self.config_error = ""  # why the files on disk are not the config in force
        self.owner = View(OWNER, config.limits, memory)
        self._memory = memory
        self._leaving: set[Backend] = set()
        self.apply(config)

    def apply(self, config: Config) -> None:
        """Never blocks. A server whose entry is unchanged is left running."""
        self.config, self.config_error = config, config.problem
        view = self.owner
        old, new = dict(view.backends), {}
        for name, server in sorted(config.servers.items()):
            if name in old:
                new[name] = old.pop(name)
                new[name].reconfigure(server, config.limits.result)
            else:
                new[name] = Backend(server, config.limits.result, self._memory, partial(view.announce, name))
        view.set_limits(config.limits)
        view.set_backends(new)
        for backend in old.values():
            backend.link.close()
            self._leaving.add(backend)

    def running(self) -> list[Call]:
        return list(self.owner.ledger.running.values())

    def settle(self, waiter: Waiter) -> None:
        """Wait until every server that was told to stop has gone."""
        for backend in [*self._leaving, *self.owner.backends.values()]:
            backend.link.wait_stopped(waiter)
            self._leaving.discard(backend)

    def close(self, grace: float) -> None:
        """Give running calls some time to finish and be fetched, then stop every server."""
        waiter, deadline = Waiter(), Deadline(grace)
        for call in self.running():
            waiter.wait(call.done, deadline.left)
            while deadline.left and call.pins and self.owner.ledger.is_wanted(call):
                waiter.wait(Flag(), 0.02)
        for backend in self.owner.backends.values():
            backend.link.close()
        self.settle(waiter)

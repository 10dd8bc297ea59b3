"""A counted allowance."""

from collections.abc import Callable

from ninep_mcp.errors import Error


class Quota:
    def __init__(self, name: str, limit: int, errno: int) -> None:
        self.name = name
        self.limit = limit
        self.used = 0
        self._errno = errno
        # Frees something that is only kept for convenience, and says whether there was anything.
        self.reclaim: Callable[[], bool] = lambda: False

    def take(self, amount: int = 1) -> None:
        while amount and self.used + amount > self.limit:
            if amount > self.limit or not self.reclaim():
                raise Error(self._errno, f"past the limit on {self.name} ({self.limit})")
        self.used += amount

    def force(self, amount: int) -> None:
        """Count something small that cannot be refused."""
        self.used += amount
        while self.used > self.limit and self.reclaim():
            pass

    def give(self, amount: int = 1) -> None:
        self.used -= amount

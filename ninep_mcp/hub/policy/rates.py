"""Count a view's calls against the rates of its rules. The counts go by a rule's tools, so they outlast a reload."""

import bisect
import errno
import math
import time
from collections.abc import Sequence

from ninep_mcp.config.records import Rule
from ninep_mcp.errors import NEVER_SENT, Refusal


class Rates:
    def __init__(self) -> None:
        self._times: dict[frozenset[tuple[str, str]], list[float]] = {}  # oldest first

    def check(self, rules: Sequence[Rule]) -> None:
        """Raises Refusal if one more call would be past a rate."""
        for rule in rules:
            if rule.rate and len(times := self._times.get(frozenset(rule.tools), ())) >= rule.rate.calls:
                left = times[-rule.rate.calls] + rule.rate.seconds - time.monotonic()
                if left > 0:
                    message = f"past this view's rate of {rule.rate.text}; try again in {math.ceil(left)} s"
                    raise Refusal(message, rule.place, errno.EAGAIN, NEVER_SENT)

    def take(self, rules: Sequence[Rule]) -> float:
        """Count a call, and return its time. Raises Refusal if it is past a rate."""
        self.check(rules)
        now = time.monotonic()
        for tools, seconds in _windows(rules).items():
            times = self._times.setdefault(tools, [])
            del times[: bisect.bisect(times, now - seconds)]
            times.append(now)
        return now

    def give_back(self, rules: Sequence[Rule], taken: float) -> None:
        """Stop counting a call that was never sent."""
        for times in map(self._times.__getitem__, _windows(rules)):
            if times[(at := bisect.bisect_left(times, taken)) : at + 1] == [taken]:
                del times[at]


def _windows(rules: Sequence[Rule]) -> dict[frozenset[tuple[str, str]], float]:
    """Return the longest window for each set of tools."""
    found: dict[frozenset[tuple[str, str]], float] = {}
    for rule in rules:
        if rule.rate:
            tools = frozenset(rule.tools)
            found[tools] = max(rule.rate.seconds, found.get(tools, 0))
    return found

"""Count a view's calls against the rates of its rules. The counts go by a rule's tools, so they outlast a reload."""

import bisect
import errno
import math
import time
from collections.abc import Sequence

from ninep_mcp.config.records import Rule
from ninep_mcp.errors import NEVER_SENT, Refusal


class Count:
    """One call's place in its rates. Until the call is sent it never ages, or waiting calls could go in a burst."""

    def __init__(self, lists: list[list[float]]) -> None:
        self._lists, self._time = lists, math.inf
        for times in lists:
            times.append(math.inf)

    def mark_sent(self) -> None:
        self.give_back()
        self._time = time.monotonic()
        for times in self._lists:
            bisect.insort(times, self._time)

    def give_back(self) -> None:
        for times in self._lists:
            if times[(at := bisect.bisect_left(times, self._time)) : at + 1] == [self._time]:
                del times[at]


class Rates:
    def __init__(self) -> None:
        self._times: dict[frozenset[tuple[str, str]], list[float]] = {}  # oldest first

    def check(self, rules: Sequence[Rule]) -> None:
        """Raises Refusal if one more call would be past a rate."""
        for rule in rules:
            if rule.rate and len(times := self._times.get(frozenset(rule.tools), ())) >= rule.rate.calls:
                left = min(0, times[-rule.rate.calls] - time.monotonic()) + rule.rate.seconds
                if left > 0:
                    message = f"past this view's rate of {rule.rate.text}; try again in {math.ceil(left)} s"
                    raise Refusal(message, rule.place, errno.EAGAIN, NEVER_SENT)

    def take(self, rules: Sequence[Rule]) -> Count:
        """Count a call. Raises Refusal if it is past a rate."""
        self.check(rules)
        windows: dict[frozenset[tuple[str, str]], float] = {}  # the longest for each set of tools
        for rule in rules:
            if rule.rate:
                tools = frozenset(rule.tools)
                windows[tools] = max(rule.rate.seconds, windows.get(tools, 0))
        for tools, seconds in windows.items():
            times = self._times.setdefault(tools, [])
            del times[: bisect.bisect(times, time.monotonic() - seconds)]
        return Count([self._times[tools] for tools in windows])

"""Apply a view's rules to the arguments of a call.

The bytes that are checked are the bytes that are sent, so whatever a server could read in another way is refused.
"""

import json
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import accumulate, islice
from typing import Any

from ninep_mcp.config.records import Requirement, Rule
from ninep_mcp.errors import Refusal
from ninep_mcp.hub.policy import requirements
from ninep_mcp.runtime.pacing import Pacer, paced
from ninep_mcp.runtime.waits import Waiter
from ninep_mcp.schema.shape import Shape

MAX_VALUES = 100_000  # in arguments that are under a rule, as parsing makes each many times larger
_VALUE_MARK = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([,\[{])', re.DOTALL)
_MAX_KEY = 1024

Json = dict[str, Any]


def apply(rules: Sequence[Rule], arguments: bytes, shape: Callable[[], Shape], waiter: Waiter) -> bytes:
    """Return the arguments to send, with what the rules set. Raises Refusal. It may pause.

    shape gives the tool's schema. It is asked for only where there is a list.
    """
    check, rule = _Check(shape, waiter), rules[0]
    try:
        given = _parse(arguments)
        added, is_empty = [], not given
        for rule in rules:
            for name, text in rule.set:
                check.spelling(given, (name,))
                if name not in given:
                    given[name] = _DECODER.decode(text)
                    added.append(f"{json.dumps(name)}:{text}")
                elif not _same(given[name], _DECODER.decode(text)):
                    raise _Broken(f"{name} is filled in by this view, so leave it out")
        for rule in rules:
            for need in rule.require:
                check.requirement(need, given, 0)
    except _Broken as broken:
        raise Refusal(f"refused: {broken}", rule.place) from None
    except TimeoutError:
        raise Refusal("refused: checking the arguments took too long", rule.place) from None
    if not added:
        return arguments
    return b"{%b%b%b" % (",".join(added).encode(), b"" if is_empty else b",", arguments.lstrip()[1:])


class _Broken(Exception):
    """A rule does not hold. The message has none of the caller's values, as it goes to the audit log."""


class _Check:
    def __init__(self, shape: Callable[[], Shape], waiter: Waiter) -> None:
        self._shape, self._waiter, self._pace = shape, waiter, Pacer()
        self._spellings: dict[int, dict[str, list[str]]] = {}  # for each object, its keys by their folded form

    def requirement(self, need: Requirement, value: object, depth: int, *, is_item: bool = False) -> None:
        """Check the value that is so many steps along the requirement's path."""
        self._pace()
        if isinstance(value, list) and not is_item and not (need.absent and depth == len(need.path)):
            if not self._may_be_list(need.path[:depth]):
                raise _Broken(f"{requirements.describe(need)}, and {'.'.join(need.path[:depth])} is not to be a list")
            if not value and not (need.optional or need.absent):
                raise _Broken(f"{requirements.describe(need)}, and is missing")
            for item in value:
                self.requirement(need, item, depth, is_item=True)
        elif depth == len(need.path):
            if not requirements.holds(need, value, self._waiter):
                raise _Broken(requirements.describe(need))
        elif not isinstance(value, dict):
            raise _Broken(f"{requirements.describe(need)}, and {'.'.join(need.path[:depth])} must be an object")
        else:
            self.spelling(value, need.path[depth:])
            if need.path[depth] in value:
                self.requirement(need, value[need.path[depth]], depth + 1)
            elif not (need.optional or need.absent):
                raise _Broken(f"{requirements.describe(need)}, and is missing")

    def spelling(self, given: Json, path: tuple[str, ...]) -> None:
        """Refuse a key that a server might take for the path: in another case, or with other punctuation."""
        if (spellings := self._spellings.get(id(given))) is None:
            spellings = self._spellings[id(given)] = {}
            for key in given:
                self._pace()
                if len(key) > _MAX_KEY:
                    raise _Broken(f"a key has over {_MAX_KEY} characters")
                spellings.setdefault(_folded(key), []).append(key)
        for folded in accumulate(map(_folded, path)):
            for key in spellings.get(folded, ()):
                if key != path[0]:
                    raise _Broken(f"the key {key[:60]!a} could be taken for {'.'.join(path)}")

    def _may_be_list(self, path: tuple[str, ...]) -> bool:
        shape = self._shape().at(path)
        return shape is None or not shape.types or "array" in shape.types


def _folded(key: str) -> str:
    folded = key.upper().casefold()
    return folded if folded.isalnum() else "".join(filter(str.isalnum, folded))


def _same(one: object, other: object) -> bool:
    """Compare as JSON does. To Python, true is 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in other)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return type(one) is type(other) and one == other


def _object(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        twice = next(key for key, _ in pairs if found.pop(key, pairs) is pairs)
        raise _Broken(f"the key {twice[:60]!a} is given twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_int=Decimal, parse_float=Decimal, parse_constant=int)


def _parse(arguments: bytes) -> Json:
    if len(arguments) > MAX_VALUES:
        marks = (each for each in paced(_VALUE_MARK.finditer(arguments)) if each.lastindex)
        if next(islice(marks, MAX_VALUES, None), None):
            raise _Broken(f"arguments under a rule may hold at most {MAX_VALUES} values")
    try:
        given = _DECODER.decode(arguments.decode())
    except (ValueError, ArithmeticError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise _Broken("arguments under a rule must be one object of strict JSON, in UTF-8")
    return given

"""Apply a view's rules to the arguments of a call.

The bytes that are checked are the bytes that are sent, so whatever a server could read in another way is refused.
"""

import contextlib
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cache, lru_cache
from itertools import islice
from typing import Any, TypeVar

from ninep_mcp.config.records import NO_JOB, Requirement, Rule
from ninep_mcp.errors import Refusal
from ninep_mcp.hub.policy.requirements import describe, holds, past_limit
from ninep_mcp.runtime.pacing import Pacer, paced
from ninep_mcp.runtime.waits import Waiter
from ninep_mcp.schema.shape import Shape

MAX_VALUES = 100_000  # in arguments that are under a rule, as parsing makes each many times larger
_VALUE_MARK = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([,\[{])', re.DOTALL)
_MAX_KEY, _FEW_KEYS = 1024, 16
_MISSING = object()

T = TypeVar("T")
Json = dict[str, Any]


def apply(rules: Sequence[Rule], arguments: bytes, shape: Callable[[], Shape], waiter: Waiter) -> bytes:
    """Return the arguments to send, with what the rules set. Raises Refusal. It may pause.

    shape gives the tool's schema. It is asked for only where there is a list, or a rule has set.
    """
    given = parse(arguments, rules[0].place)
    check, added, is_empty = _Check(shape, waiter), [], not given
    try:
        for rule in rules:
            for name, text in rule.set:
                check.spelling(given, (name,))
                if not check.may_have(name):
                    raise _Broken(f"the rule at {rule.place} sets {name}, which this tool does not take")
                if name not in given:
                    given[name] = _constant(text)
                    added.append(f"{json.dumps(name)}:{text}")
                elif not _same(given[name], _constant(text)):
                    raise _Broken(f"{name} is filled in by this view, so leave it out")
        for rule in rules:
            if any(path.startswith(".") for path in rule.job_paths):
                raise _Broken(NO_JOB)
            for need in rule.require:
                check.requirement(need, given)
    except _Broken as broken:
        raise Refusal(f"refused: {broken}", rule.place) from None
    except TimeoutError:
        raise Refusal("refused: checking the arguments took too long", rule.place) from None
    if not added:
        return arguments
    return b"{%b%b%b" % (",".join(added).encode(), b"" if is_empty else b",", arguments.lstrip()[1:])


def allows(rule: Rule, arguments: bytes, shape: Callable[[], Shape], waiter: Waiter) -> bool:
    with contextlib.suppress(Refusal):
        return bool(apply([rule], arguments, shape, waiter))
    return False


def parse(arguments: bytes, place: str) -> Json:
    """Return the arguments, if every reader would read them alike. Raises Refusal, in the name of place."""
    if len(arguments) > MAX_VALUES:
        marks = (each for each in paced(_VALUE_MARK.finditer(arguments)) if each.lastindex)
        if next(islice(marks, MAX_VALUES, None), None):
            raise Refusal(f"refused: arguments under a rule may hold at most {MAX_VALUES} values", place)
    try:
        given = _DECODER.decode(arguments.decode())
    except _Broken as broken:
        raise Refusal(f"refused: {broken}", place) from None
    except (ValueError, ArithmeticError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise Refusal("refused: arguments under a rule must be one object of strict JSON, in UTF-8", place)
    return given


class _Broken(ValueError):
    """A rule does not hold. The message has none of the caller's values, as it goes to the audit log."""


class _Check:
    def __init__(self, shape: Callable[[], Shape], waiter: Waiter) -> None:
        self._tool, self._waiter, self._pace = cache(shape), waiter, Pacer()
        self._spellings: dict[int, dict[str, list[str]]] = {}  # for each object, its keys by their folded form

    def requirement(self, need: Requirement, given: Json, depth: int = 1) -> None:
        """Check the member of an object that is so many steps along the requirement's path."""
        path = need.path
        self.spelling(given, path[depth - 1 :])
        if (value := given.get(path[depth - 1], _MISSING)) is _MISSING:
            items: Iterable[object] = ()
        elif type(value) is not list or (need.absent and depth == len(path)):
            items = (value,)
        elif (shape := self._tool().at(path[:depth])) is None or not shape.types or "array" in shape.types:
            items = value and self._paced(value)
        else:
            raise _Broken(f"{describe(need)}, and {'.'.join(path[:depth])} is not to be a list")
        if not (items or need.optional or need.absent):
            raise _Broken(f"{describe(need)}, and is missing")
        for item in items:
            if depth == len(path):
                if not holds(need, item, self._waiter):
                    raise _Broken(describe(need) + past_limit(need, item))
            elif isinstance(item, dict):
                self.requirement(need, item, depth + 1)
            else:
                raise _Broken(f"{describe(need)}, and {'.'.join(path[:depth])} must be an object")

    def spelling(self, given: Json, path: tuple[str, ...]) -> None:
        """Refuse a key that a server might take for the path: in another case, or with other punctuation."""
        if (spellings := self._spellings.get(id(given))) is None:
            spellings = self._spellings[id(given)] = {}
            for key in given if len(given) < _FEW_KEYS else self._paced(given):
                if len(key) > _MAX_KEY:
                    raise _Broken(f"a key has over {_MAX_KEY} characters")
                spellings.setdefault(_folded(key), []).append(key)
        folded = ""
        for step in path:
            for key in spellings.get(folded := folded + _folded(step), ()):
                if key != path[0]:
                    raise _Broken(f"the key {key[:60]!a} could be taken for {'.'.join(path)}")

    def may_have(self, name: str) -> bool:
        tool = self._tool()
        is_open = tool.get("properties") is None or tool.get("additionalProperties") not in (None, False)
        return is_open or name in tool.properties

    def _paced(self, items: Iterable[T]) -> Iterator[T]:
        """As paced(), but all the loops of a check share their turns, as there may be many short ones."""
        for item in items:
            self._pace()
            yield item


@lru_cache(maxsize=256)
def _folded(key: str) -> str:
    folded = key.upper().casefold()
    return "".join(it for it in folded if it.isalnum() or (it > "\u036f" and unicodedata.category(it)[0] == "M"))


def _same(one: object, other: object) -> bool:
    """Compare as JSON does. To Python, true is 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in other)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return type(one) is type(other) and one == other


def once_each(pairs: list[tuple[str, Any]]) -> Json:
    """Make an object of a decoder's pairs. Raises ValueError if a key is there twice."""
    if len(found := dict(pairs)) < len(pairs):
        twice = next(key for key, _ in pairs if found.pop(key, pairs) is pairs)
        raise _Broken(f"the key {twice[:60]!a} is given twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=once_each, parse_int=Decimal, parse_float=Decimal, parse_constant=int)
_constant = lru_cache(maxsize=256)(_DECODER.decode)  # a value of set

"""Say which later calls an approval of one call covers: those that have nothing new but prose and dates."""

import hashlib
import json
import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec

from ninep_mcp.hub.policy.urls import linked_hosts, plain_host
from ninep_mcp.schema.shape import Shape

# The last word of an argument's name shows prose or a date, unless a word of it or of the tool's name is in _EXACT.
_PROSE = "body caption comment content description detail markdown message note observation reason subject summary text"
_PROSE += " thought title"
_DATES = "at date datetime deadline due end start time"
_EXACT = "arg argv cmd code command delete drop eval exec execute query remove script shell sql statement terminal"
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][-+0-9:.Z]{5,30})?|[0-9]{2}:[-+0-9:.Z]{2,27}")
_JSON = re.compile(r'\s*(\{\s*"|\[\s*[\[{"])')
_MAX_SIZE, _MAX_VALUES = 1 << 18, 256  # past these, a call is remembered whole
_MAX_SHOWN = 200  # characters of a value that is kept as it is

FREE = ""


class Scope(msgspec.Struct, frozen=True):
    """A call's arguments, in which each plain value has become FREE, =VALUE, #DIGEST, or @HOST for a URL."""

    pattern: Any
    hosts: frozenset[str] = frozenset()  # of its URLs, and of the links in its prose

    def covers(self, other: "Scope") -> bool:
        return other.hosts <= self.hosts and _covers(self.pattern, other.pattern)

    @property
    def features(self) -> set[str]:
        """Texts that a scope has all of if it covers this one. They serve to look it up."""
        return {FREE, *self.hosts, *(leaf for _, leaf in _leaves(self.pattern))}

    def describe(self, freed: Collection[str]) -> str:
        if "*" in freed or isinstance(self.pattern, str):
            return "any arguments" if "*" in freed else "these very arguments"
        leaves, forms = [*_leaves(self.pattern)], {"=": "{} = {}", "@": "{} at {}", "#": "the same {}"}
        same = [forms[leaf[0]].format(name, leaf[1:]) for name, leaf in leaves if leaf]
        prose = ", ".join(dict.fromkeys(name for name, leaf in leaves if not leaf))
        links = f"links only to {', '.join(sorted(self.hosts))}" if self.hosts else "no link"
        parts = [*dict.fromkeys(same), *(f"any {name}" for name in freed), prose and f"any {prose} that has {links}"]
        return "; ".join(filter(None, parts)) or "no arguments"


def scope_of(tool: str, given: dict[str, Any], size: int, schema: Shape, freed: Collection[str]) -> Scope:
    """Return the scope of parsed arguments, whose JSON has that size. freed are dotted paths that count for nothing."""

    def pattern(value: Any, path: tuple[str, ...], shape: Shape) -> Any:
        next(room)
        if isinstance(value, dict):
            kept = [name for name in value if ".".join((*path, name)) not in freed]
            inner = shape.properties
            return {name: pattern(value[name], (*path, name), inner.get(name) or Shape(None)) for name in kept}
        words = [word for name in path for word in _words(name)]
        is_exact = any(word in _EXACT.split() for word in words)
        if isinstance(value, list) and not is_exact:  # the words of a command count in their order
            return [pattern(item, path, shape.child("items")) for item in value]
        if isinstance(value, str) and not is_exact:
            if may_be_free and _is_free(value, "".join(words[-1:]), shape):
                hosts.update(linked_hosts(value))
                return FREE
            if found := plain_host("https://" * (value.startswith("www.") and "url" in words) + value):
                hosts.update(linked_hosts(value))
                return "@" + "".join(found).removesuffix(":443")
        return _exact(value)

    if "*" in freed:
        return Scope({})
    hosts, room = set[str](), iter(range(_MAX_VALUES if size <= _MAX_SIZE else 0))
    may_be_free = not any(word in _EXACT.split() for word in _words(tool))
    try:
        found = pattern(given, (), schema)
    except StopIteration:
        found = None
    leaves = [leaf for _, leaf in _leaves(found)]
    if found is None or (leaves and not any(leaves) and not freed):
        return Scope(_digest(sorted(given.items())))
    return Scope(found, frozenset(hosts))


@lru_cache(maxsize=1024)
def _words(name: str) -> list[str]:
    """Return the words of a name, in the singular and in lower case."""
    return [word.lower().removesuffix("s") for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name[:200])]


def _is_free(text: str, word: str, shape: Shape) -> bool:
    if shape.choices or _JSON.match(text):
        return False
    if word in _DATES.split() or shape.get("format") in ("date", "date-time", "time"):
        return bool(_DATE.fullmatch(text))
    return word in _PROSE.split() and not (shape.get("format") or shape.get("pattern"))


def _exact(value: object) -> str:
    if isinstance(value, list):
        return _digest(value)
    text = str(value) if isinstance(value, Decimal) else json.dumps(value)
    return f"={text}" if len(text) <= _MAX_SHOWN else _digest(value)


def _digest(value: object) -> str:
    return "#" + hashlib.sha256(ascii(value).encode()).hexdigest()


def _leaves(pattern: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Give each plain value of a pattern, with its dotted path."""
    if isinstance(pattern, dict):
        yield from (leaf for key, it in pattern.items() for leaf in _leaves(it, f"{name}.{key}" if name else key))
    elif isinstance(pattern, list):
        yield from (leaf for item in pattern for leaf in _leaves(item, name))
    elif pattern is not None:
        yield name, pattern


def _covers(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return new.keys() <= old.keys() and all(
            _covers(it, new[key]) if key in new else it == FREE for key, it in old.items()
        )
    if not (isinstance(old, list) and isinstance(new, list)):
        return bool(old == new)
    left = list(old)
    for item in new:  # each item of the old list is used once, unless all of it is free
        if (found := next((each for each in left if _covers(each, item)), None)) is None:
            return False
        if any(leaf for _, leaf in _leaves(found)):
            left.remove(found)
    return True

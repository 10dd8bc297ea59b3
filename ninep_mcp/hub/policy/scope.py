"""Say which later calls an approval of one call covers: those that have nothing new but prose and dates."""

import contextlib
import hashlib
import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec

from ninep_mcp.config.secrets import names_a_secret
from ninep_mcp.formats import exact_json, jsontext
from ninep_mcp.hub.policy.masking import Mask
from ninep_mcp.hub.policy.requirements import link_targets
from ninep_mcp.hub.policy.urls import linked_hosts, plain_host
from ninep_mcp.runtime.waits import Waiter
from ninep_mcp.schema.shape import Shape

# The last word of an argument's name shows prose or a date, unless a word of it or of the tool's name is in _EXACT.
_PROSE = """body caption comment content description detail explanation feedback html markdown memo message msg note
observation rationale reason reply subject summary text thought title""".split()  # noqa: SIM905
_DATES = "at date datetime deadline due end on since start time timestamp until".split()  # noqa: SIM905
_EXACT = """arg argv cmd code command delete drop eval exec execute expression filter function key policy purge query
remove run script shell sql statement terminal where""".split()  # noqa: SIM905
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][-+0-9:.Z]{5,30})?|[0-9]{2}:[-+0-9:.Z]{2,27}")
_DATA = re.compile(r'\s*(\{\s*"|\[\s*[\[{"]|[\w.%-]+=\S*\Z)')  # JSON, or a form
_MAX_SIZE, _MAX_VALUES = 1 << 18, 256  # past these, a call is remembered whole; a link counts as a value
_MAX_SHOWN = 200  # characters of a value

FREE = ""


class Scope(msgspec.Struct, frozen=True):
    """A call's arguments, in which each plain value has become FREE, #DIGEST, or @HOST for a URL."""

    pattern: Any
    hosts: frozenset[str] = frozenset()  # of its URLs, and of the links in its prose
    targets: frozenset[str] = frozenset()  # where those of its paths lead that go through a symbolic link

    def covers(self, other: "Scope") -> bool:
        return other.hosts <= self.hosts and other.targets <= self.targets and _covers(self.pattern, other.pattern)

    @property
    def features(self) -> set[str]:
        """Texts that a scope has all of if it covers this one. They serve to look it up."""
        return {FREE, *self.hosts, *(leaf for _, leaf in _leaves(self.pattern))}


class Arguments:
    """A call that needs approval, as standing approvals see it. Making one may wait for the disk."""

    def __init__(self, tool: str, data: bytes, given: dict[str, Any], schema: Shape, waiter: Waiter) -> None:
        self.schema, self._may_be_free = schema, set(_words(tool)).isdisjoint(_EXACT)
        self._given = given if len(data) <= _MAX_SIZE else None
        self._digest = "" if self._given is not None else "#" + hashlib.sha256(data).hexdigest()
        values = (value for _, value in islice(_leaves(given), _MAX_VALUES))
        self._targets = link_targets([it for it in values if isinstance(it, str) and it.startswith("/")], waiter)

    def scope(self, freed: Collection[str]) -> Scope:
        """freed are dotted paths that count for nothing, or * for all."""

        def pattern(value: Any, path: tuple[str, ...], shape: Shape) -> Any:
            next(room)
            if isinstance(value, dict):
                kept, inner = [name for name in value if ".".join((*path, name)) not in freed], shape.properties
                return {name: pattern(value[name], (*path, name), inner.get(name) or Shape(None)) for name in kept}
            words = [word for name in path for word in _words(name)]
            if not isinstance(value, list | str) or not set(words).isdisjoint(_EXACT):
                return _digest(value)  # so the words of a command count in their order
            if isinstance(value, list):
                return [pattern(item, path, shape.child("items")) for item in value]
            is_free = self._may_be_free and _is_free(value, "".join(words[-1:]), shape)
            if not (is_free or (at := plain_host("https://" * (value.startswith("www.") and "url" in words) + value))):
                return _digest(value)
            for host in linked_hosts(value):
                next(room)
                hosts.add(host)
            return FREE if is_free else "@" + "".join(at or ()).removesuffix(":443")

        hosts, room = set[str](), iter(range(_MAX_VALUES))
        if "*" in freed or self._given is None:
            return Scope({}) if "*" in freed else Scope(self._digest, targets=self._targets)
        with contextlib.suppress(StopIteration, ValueError):  # too many values, or text that cannot be unescaped
            found = pattern(self._given, (), self.schema)
            leaves = [leaf for _, leaf in _leaves(found)]
            if freed or any(leaves) or not leaves:
                return Scope(found, frozenset(hosts), self._targets)
        return Scope(_digest(sorted(self._given.items())), targets=self._targets)

    def describe(self, freed: Collection[str], mask: Mask) -> str:
        """Say what its scope covers. This is stored and listed, so it has no secret."""

        def said(name: str, leaf: str) -> str:
            if leaf not in values or names_a_secret(name.rpartition(".")[2]) or len(values[leaf]) > _MAX_SHOWN:
                return f"{name} at {leaf[1:]}" if leaf.startswith("@") else f"the same {name}"
            return f"{name} = {values[leaf]}"

        scope = self.scope(freed)
        if "*" in freed or isinstance(scope.pattern, str):
            return "any arguments" if "*" in freed else "these very arguments"
        plain = islice(_leaves(self._given), _MAX_VALUES)
        values = {_digest(it): str(it) if isinstance(it, Decimal) else exact_json.dumps(it) for _, it in plain}
        leaves = [*_leaves(scope.pattern)]
        prose = ", ".join(dict.fromkeys(name for name, leaf in leaves if not leaf))
        links = f"links only to {', '.join(sorted(scope.hosts))}" if scope.hosts else "no link"
        parts = [*(f"any {name}" for name in freed), prose and f"any {prose} that has {links}"]
        parts += [*(said(*it) for it in leaves if it[1]), *(f"a path that leads to {it}" for it in scope.targets)]
        return mask.excerpt(jsontext.utf8("; ".join(dict.fromkeys(filter(None, parts))))) or "no arguments"


@lru_cache(maxsize=1024)
def _words(name: str) -> list[str]:
    """Return the words of a name, in the singular and in lower case."""
    return [word.lower().removesuffix("s") for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name[:200])]


def _is_free(text: str, word: str, shape: Shape) -> bool:
    if shape.choices or _DATA.match(text):
        return False
    if word in _DATES or shape.get("format") in ("date", "date-time", "time"):
        return bool(_DATE.fullmatch(text))
    return word in _PROSE and not (shape.get("format") or shape.get("pattern"))


def _digest(value: object) -> str:
    return "#" + hashlib.sha256(ascii(value).encode()).hexdigest()


def _leaves(pattern: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Give each plain value of arguments or of a pattern, with its dotted path."""
    if isinstance(pattern, dict):
        yield from (leaf for key, it in pattern.items() for leaf in _leaves(it, f"{name}.{key}" if name else key))
    elif isinstance(pattern, list):
        yield from (leaf for item in pattern for leaf in _leaves(item, name))
    else:
        yield name, pattern


def _covers(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        covered = (_covers(it, new[key]) if key in new else it == FREE for key, it in old.items())
        return new.keys() <= old.keys() and all(covered)
    if not (isinstance(old, list) and isinstance(new, list)):
        return bool(old == new)
    left = list(old)
    for item in new:  # each item of the old list is used once, unless all of it is free
        if (found := next((each for each in left if _covers(each, item)), None)) is None:
            return False
        if any(leaf for _, leaf in _leaves(found)):
            left.remove(found)
    return True

"""Decide what a view may see, call and be told. What it is not granted does not exist for it."""

import errno
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import cache, lru_cache, partial
from itertools import chain, product

from ninep_mcp.config import places
from ninep_mcp.config.records import Config, Grants, Limits, Rule, ViewConfig
from ninep_mcp.config.secrets import MARKER, MASK
from ninep_mcp.errors import RESTARTING, RESTARTING_MESSAGE, Error, Refusal
from ninep_mcp.formats.tool_globs import Glob
from ninep_mcp.hub.keys import PROMPTS, TOOLS, Key
from ninep_mcp.hub.policy import definitions, near_miss, urls
from ninep_mcp.hub.policy.approvals import Approvals, Decision
from ninep_mcp.hub.policy.masking import Mask, Outgoing
from ninep_mcp.hub.policy.pins import Pins
from ninep_mcp.hub.policy.rates import Rates
from ninep_mcp.hub.policy.rules import allows, apply, parse
from ninep_mcp.hub.policy.scope import Arguments
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.hub.servers.lists import Catalogue, Entry
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.waits import Waiter
from ninep_mcp.schema.shape import Shape

_NONE, _NO_MASK = frozenset[str](), Mask(())
_IN_GENERAL = {
    errno.ENOTCONN: "the server cannot be started or reached",
    errno.EACCES: "the server refused the credentials",
    errno.EAGAIN: "the server is too busy",
}


class Access:
    """A view's config and the servers that it has. It allows nothing until those are set."""

    def __init__(self, name: str, pins: Pins, approvals: Approvals, rates: Rates) -> None:
        self.name, self.pins, self.approvals, self.rates = name, pins, approvals, rates
        self.original: Access | None = None  # if this is a job's copy of that
        self.whole = Config()  # of which the view's is a part
        self._use(ViewConfig(Grants()))
        self.backends: dict[str, Backend] = {}  # replaced and never changed, so a loop over it may pause
        self.is_closing = self.is_restarting = False

    def shows(self, server: str, kind: str) -> bool:
        return self.config.grants is None or _shows_kind(self.config.grants, server, kind)

    def backend(self, server: str, kind: str | None = None) -> Backend:
        """Raises ENOENT unless the view has this server, and that kind of thing of it."""
        if server not in self.backends or (kind is not None and not self.shows(server, kind)):
            raise Error(errno.ENOENT)
        return self.backends[server]

    def has(self, key: Key, entry: Entry | None = None) -> bool:
        """Return whether the view has a tool or prompt. Without its entry, this goes by the last list that was read."""
        grants = self.config.grants
        if key.server not in self.backends or grants is None:
            return key.server in self.backends
        is_pinned = self.config.pin and self.pins.accepted(self.name, key.server) is not None
        if entry is None and (grants.read_only or is_pinned) and key.kind == TOOLS:
            entry = self.backends[key.server].last_tool(key.name)
            if entry is not None and not is_pinned:
                return shows_entry(grants, key.server, entry)
        if entry is not None:
            return shows_entry(grants, key.server, entry) and self._is_accepted(key.server, entry)
        return _shows_name(grants, key.server, key.kind, key.name)

    def check(self, key: Key, entry: Entry | None = None) -> None:
        if not self.has(key, entry):
            raise Error(errno.ENOENT)

    def check_arguments(self, size: int) -> None:
        if size > (limit := self.limits.arguments):
            raise Error(errno.EFBIG, f"past the limit on arguments ({limit} bytes)")

    def check_not_restarting(self) -> None:
        """Call this before the first step of a new call. A call that has taken that step is let through."""
        if self.is_restarting:
            raise Error(RESTARTING, RESTARTING_MESSAGE, public=True)

    def admit(self, key: Key, size: int) -> Backend:
        """Return the server for a call with arguments of this size. Raises Error if the call may not be made."""
        self.check(key)
        if self.is_closing:
            raise Error(errno.ENOTCONN, "the daemon is stopping")
        self.check_arguments(size)
        return self.backends[key.server]

    def rules_for(self, key: Key) -> tuple[Rule, ...]:
        if self.config.rules and key not in self._rules:
            self._rules[key] = self.config.rules_for(key.server, key.name)
        return self._rules.get(key, ())

    def decide(self, key: Key, arguments: bytes, waiter: Waiter, entry: Entry | None = None) -> Decision:
        """Say how a call may be made. Raises Refusal if it may not. This may wait, as for a slow disk.

        Without the tool's entry, this goes by the last list that was read.
        """

        def shape() -> Shape:
            return _shape(entry or self._last_entry(key, waiter))

        config, rules = self.config, self.rules_for(key)
        if near := self._near_miss(key):
            meant = f"{'/'.join(near[1])} at {near[0]} matches no tool, and may be meant for this one"
            raise Refusal(f"refused until the owner mends the config: {meant}", near[0])
        if self.config.mask_secrets and MARKER.encode() in arguments:
            cause = f"{MARKER} stands for a secret, and would be written in its place"
            raise Refusal(f"refused: {cause}; leave that part as it is, or the argument out", "mask_secrets")
        arguments = apply(rules, arguments, shape, waiter) if rules else arguments
        asking = (it for it in rules if it.approve and not (it.unless and allows(it.unless, arguments, shape, waiter)))
        place = next((rule.place for rule in asking), config.write_approval(rules))
        if not place:
            return Decision(arguments)
        entry, given = entry or self._last_entry(key, waiter), parse(arguments, place)
        if not any(rule.approve for rule in rules) and entry.read_only and not urls.has_url(given, shape()):
            return Decision(arguments, entry)
        basis, judged = self.basis(key, entry), Arguments(key.name, arguments, given, shape(), waiter)
        return Decision(arguments, entry, place, basis, judged, self.approvals.standing.find(basis, judged))

    def basis(self, key: Key, entry: Entry | None = None) -> str:
        """Return digests of what an approval rests on: the config; and given the tool, that and any job's folder."""
        written = self.original or self
        server = written.backend(key.server).config.identity
        basis = _digest(self.name, key, server, *(rule.text for rule in written.rules_for(key)))
        return basis + _digest(entry.canonical, self.job_folder_of(key)) if entry else basis

    def job_folder_of(self, key: Key) -> str:
        return self.config.job_folder and self.config.job_folder * self.uses_job_folder(key)

    def uses_job_folder(self, key: Key | None = None) -> bool:
        """Return whether the rules or the server of a tool have a path with a dot; with no key, whether any have."""
        backends = self.backends.values() if key is None else [self.backend(key.server)]
        rules = self.config.rules if key is None else self.rules_for(key)
        return any(rule.job_paths for rule in rules) or any(each.config.in_folder for each in backends)

    def _last_entry(self, key: Key, waiter: Waiter) -> Entry:
        backend = self.backend(key.server)
        return (backend.last_list(key.kind) or backend.catalogue(key.kind, waiter)).entry(key.name)

    def pin_on_first_use(self, server: str, kind: str, catalogue: Catalogue) -> None:
        """Note a server's list. With pin, the first sight accepts the tools that are granted. This may pause."""
        if self.config.pin and kind == TOOLS and catalogue.entries:  # an empty list is of a server that is warming up
            grants, every = self.config.grants or Grants(), paced(catalogue.entries.values())
            self.pins.pin_on_first_use(self.name, server, (it for it in every if shows_entry(grants, server, it)))

    def visible(self, server: str, kind: str, catalogue: Catalogue) -> Catalogue:
        """Return the part of a server's list that the view has, with its rules written into the definitions."""
        if self.is_owner:
            return catalogue
        self.pin_on_first_use(server, kind, catalogue)
        config = self.config
        grants, rules = config.grants or Grants(), config.rules if kind in (TOOLS, PROMPTS) else ()

        def select(whole: Catalogue) -> Iterator[Entry]:
            for entry in paced(whole.entries.values()):
                if shows_entry(grants, server, entry) and self._is_accepted(server, entry):
                    own = rules and config.rules_for(server, entry.name)
                    waits = not entry.read_only and bool(config.write_approval(own))
                    yield mask(definitions.with_rules(entry, own, waits=waits) if own or waits else entry)

        mask = self._mask_of(server)
        version = grants, rules, config.approve_writes, config.pin and (self.pins.changes,), mask
        return catalogue.derive(lambda whole: Catalogue(select(whole)), key=self.name, version=version)

    def mask(self, server: str, value: Outgoing) -> Outgoing:
        """Return something of a server's as this view may be shown it. All that leaves a view comes this way."""
        return self._mask_of(server)(value)

    def log_mask(self, server: str, marker: str = MASK) -> Mask:
        """Return what masks the config's secrets, and a server's from a keychain or a login. No view turns it off."""
        backend = self.backends.get(server)
        return _mask(marker, self.whole.secrets, backend.log.mask.secrets if backend else _NONE)

    def redact(self, error: Error) -> Error:
        """Return a copy of a server's error that this view may be shown."""
        if self.is_owner or error.public:
            return self.mask("", error).copy()
        return Error(error.errno, _IN_GENERAL.get(error.errno, "the server failed"), public=True)

    def problem(self, backend: Backend) -> str:
        """Return why a server does not work, if it does not, as this view may be told."""
        return backend.problem and self.redact(Error(errno.ENOTCONN, backend.problem)).message

    def _use(self, config: ViewConfig) -> None:
        self.config: ViewConfig = config
        self.limits: Limits = config.limits
        self.is_owner: bool = config.grants is None
        self._rules: dict[Key, tuple[Rule, ...]] = {}  # of the tools that have been called since the config changed
        self.forget_lists()

    def forget_lists(self) -> None:
        """Drop what was worked out from the servers' lists, as one has changed."""
        self._near_miss = cache(partial(self._find_near_miss, cache(self._find_unmatched)))

    def _mask_of(self, server: str) -> Mask:
        return self.log_mask(server, MARKER) if self.config.mask_secrets else _NO_MASK

    def _find_near_miss(self, unmatched: Callable[[], list[tuple[str, Glob]]], key: Key) -> tuple[str, Glob] | None:
        """Return a pattern of deny or of a rule that matches nothing, but nearly this tool; with its place."""
        near = (it for it in paced(unmatched()) if near_miss.is_near(it[1], key.server, key.name, self.whole.names))
        return next(near, None)

    def _find_unmatched(self) -> list[tuple[str, Glob]]:
        config, grants = self.config, self.config.grants or Grants()
        written = {glob: rule.place for rule in config.rules for glob in rule.tools}
        written |= dict.fromkeys(grants.deny, grants.deny_place)
        for server, backend in paced(self.backends.items() if written else ()):
            for globs, kind in product((config.ruled, grants.denied), (TOOLS, PROMPTS)):
                listed = backend.last_list(kind) if globs.names(server) else None
                for name in paced(listed.entries if listed else ()):
                    for glob in globs.matching(server, name):
                        written.pop(glob, None)
        return [(place, glob) for glob, place in written.items()]

    def _is_accepted(self, server: str, entry: Entry) -> bool:
        return not self.config.pin or entry.kind != TOOLS or self.pins.allows(self.name, server, entry)


@lru_cache(maxsize=1024)
def _mask(marker: str, *secrets: frozenset[str]) -> Mask:
    return Mask(chain(*secrets), marker)


@lru_cache(maxsize=64)
def _shape(entry: Entry) -> Shape:
    return Shape(entry.fields().get("inputSchema"))


@lru_cache(maxsize=1024)
def _digest(*parts: object) -> str:
    return places.digest(ascii(parts), 32)


def _shows_kind(grants: Grants, server: str, kind: str) -> bool:
    """Deny wins over allow, here and for a name."""
    if grants.denied.takes_all(server):
        return False
    if kind == TOOLS:
        return grants.allowed.names(server)
    return any(fnmatchcase(server, glob) for glob in (grants.prompts if kind == PROMPTS else grants.resources))


def _shows_name(grants: Grants, server: str, kind: str, name: str) -> bool:
    if not _shows_kind(grants, server, kind) or (kind in (TOOLS, PROMPTS) and grants.denied.matching(server, name)):
        return False
    return kind != TOOLS or bool(grants.allowed.matching(server, name))


def shows_entry(grants: Grants, server: str, entry: Entry) -> bool:
    return _shows_name(grants, server, entry.kind, entry.name) and (entry.read_only or not grants.read_only)

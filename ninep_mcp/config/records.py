"""The config as the daemon uses it: checked, expanded and frozen."""

import hashlib
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from ninep_mcp.config.folder import Folder
from ninep_mcp.formats.address import Address
from ninep_mcp.formats.patterns import Pattern
from ninep_mcp.formats.tool_globs import ToolGlobs

OWNER, AGENT = "owner", "agent"
AUDIT_OVERFLOW, AUDIT_JOBS = ".refused", ".jobs"  # the suffixes of two more logs beside the audit log
NO_JOB = "it depends on the folder of a job, so it works only under mcpfs exec or mcpfs agent"
PERSON, MACHINE = "authorization_code", "client_credentials"  # the OAuth grant types of a login
SWITCHES = "pin", "mask_secrets", "audit_arguments", "audit_results"  # of a view
CHOICES = {"bare_read": ("unless-destructive", "read-only", "never"), "resource_sizes": ("true", "lazy")}


@dataclass(frozen=True)
class Settings:
    """The settings that can change without a restart. A duration is in seconds; None is never."""

    idle_timeout: float | None = 300.0
    timeout: float | None = 120.0
    connect_timeout: float | None = 60.0
    bare_read: str = "unless-destructive"
    resource_sizes: str = "true"
    concurrency: int | None = None  # calls at once, from all views together


@dataclass(frozen=True)
class Limits:
    connections: int = 2048
    fids: int = 65536
    calls: int = 2048
    arguments: int = 32 << 20
    result: int = 128 << 20
    held: int = 512 << 20
    spilled: int = 1 << 30
    approvals: int = 32


@dataclass(frozen=True, kw_only=True)
class _Target:
    transport: str
    protocol: str = ""  # a revision to require
    roots: tuple[str, ...] = ()


@dataclass(frozen=True)
class Remote(_Target):
    url: str
    headers: Mapping[str, str]
    proxy: str = ""
    ca_file: str = ""
    client_cert: str = ""
    client_key: str = ""
    login: str = ""  # the id of the login to use

    @property
    def network(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("proxy", "ca_file", "client_cert", "client_key")}


class Sandbox(NamedTuple):
    """What the key confine gives a server."""

    read: tuple[str, ...]
    write: tuple[str, ...]
    network: bool


@dataclass(frozen=True)
class Program(_Target):
    commands: tuple[tuple[str, ...], ...]  # the ways to read the command, best first
    env: Mapping[str, str]
    cwd: str
    confine: Sandbox | bool = True  # true hides our keys from a view's process of it


@dataclass(frozen=True)
class Broken:
    """An entry that cannot be used. The other servers are not affected."""

    reason: str
    cure: str = ""


@dataclass(frozen=True)
class KeychainEntry:
    """An entry with secrets in the keychain. Fetching them may prompt the user, so it is done when connecting."""

    identity: str
    items: Mapping[str, str]  # for each key, its item
    opened: Callable[[Mapping[str, str]], "Server"] = field(compare=False)  # given the secret of each key


@dataclass(frozen=True, kw_only=True)
class Login:
    id: str  # new at each login, and the same through its renewals
    place: str  # the digest of the URL that it is for; it is sent to no other
    resource: str
    issuer: str
    token_endpoint: str
    revocation_endpoint: str = ""
    grant: str = PERSON
    scope: str = ""  # as asked for
    granted: str = ""
    client_id: str
    client_origin: str  # given, document or registered
    client_method: str
    client_metadata: str = ""
    redirect_uri: str = ""  # if one was given
    renewal: str = ""  # refresh, client, or empty if there is none
    renew_at: float = 0  # by the wall clock, as it must outlast the daemon; 0 is unknown
    expires_at: float = 0
    refused: str = ""  # why it cannot be renewed any more
    keychain: str = ""  # the item that has the three below
    access_token: str = field(default="", repr=False)
    refresh_token: str = field(default="", repr=False)
    client_secret: str = field(default="", repr=False)

    @property
    def secrets(self) -> tuple[str, ...]:
        return self.access_token, self.refresh_token, self.client_secret

    @property
    def has_expired(self) -> bool:
        return 0 < self.expires_at <= time.time()

    @property
    def is_due(self) -> bool:
        return bool(self.renewal) and 0 < self.renew_at <= time.time()

    @property
    def is_needed(self) -> bool:
        """Whether the user must log in again."""
        return bool(self.refused) or (self.has_expired and not self.renewal)


def place_of(url: str) -> str:
    """Return a digest that identifies a URL, as the URL itself may hold a secret."""
    return hashlib.sha256(ascii(url.rstrip("/")).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Server:
    name: str
    target: Program | Remote | KeychainEntry | Broken
    settings: Settings = Settings()
    secrets: frozenset[str] = frozenset()
    shown: object = None  # the entry as written, its secrets masked
    identity: str = ""  # the same for as long as the entry means the same server
    login: Login | None = None  # with no secret but the access token
    folder: Folder | None = None  # where the login is stored
    has_secret_argument: bool = False
    # If its view confines it, this gives what to hide: the launcher's secrets and own_processes.
    to_hide: Callable[[], dict[str, object]] | None = field(default=None, compare=False)
    in_folder: Callable[[str], "Server"] | None = field(default=None, compare=False)  # if it has ., the one for a job
    job_paths: tuple[str, ...] = ()  # what . and ./x have become


@dataclass(frozen=True)
class Grants:
    allow: tuple[tuple[str, str], ...] = ()  # each a glob of servers and a glob of tools
    deny: tuple[tuple[str, str], ...] = ()
    resources: tuple[str, ...] = ()  # globs of servers
    prompts: tuple[str, ...] = ()
    read_only: bool = False
    deny_place: str = field(default="", compare=False)  # its file and line

    @cached_property
    def allowed(self) -> ToolGlobs:
        return ToolGlobs(self.allow, takes_short_names=False)

    @cached_property
    def denied(self) -> ToolGlobs:
        return ToolGlobs(self.deny)


Scalar = str | Decimal | bool


class JobPath(str):
    """A path that was written as . or ./x, and stays so outside a job. A job may make links, so none is followed."""

    @classmethod
    def of(cls, text: str, folder: str) -> "JobPath | None":
        return cls(os.path.normpath(f"{folder}/{text}") if folder else text) if f"{text}/".startswith("./") else None


@dataclass(frozen=True)
class Requirement:
    """The tests of one argument. Every kind of test must hold; of several values of one kind, any may."""

    name: str
    path: tuple[str, ...]  # the steps of that
    one_of: tuple[tuple[type, Scalar], ...]  # each with its type, because to Python true is 1
    glob: tuple[Pattern, ...]
    regex: tuple[Pattern, ...]
    under: tuple[str, ...]
    host: tuple[str, ...]
    min: Decimal | None
    max: Decimal | None
    absent: bool
    optional: bool
    excluded: "Requirement | None"  # the tests under not


class Rate(NamedTuple):
    calls: int
    seconds: float
    text: str


@dataclass(frozen=True)
class Rule:
    tools: tuple[tuple[str, str], ...]
    require: tuple[Requirement, ...]
    set: tuple[tuple[str, str], ...]  # each a name, and its value as JSON
    approve: bool | None  # None leaves that to the view
    unless: "Rule | None"  # a call that this would allow does not wait
    rate: Rate | None
    place: str = field(compare=False)  # its file and line
    text: str = field(compare=False)  # its meaning, in a form that is the same in every daemon

    @cached_property
    def tests(self) -> list[Requirement]:
        """All that it has, also under unless and not."""
        needs = [*self.require, *(self.unless.require if self.unless else ())]
        return needs + [need.excluded for need in needs if need.excluded]

    @cached_property
    def follows_links(self) -> bool:
        return any(need.under or (need.excluded and need.excluded.glob) for need in self.tests)

    @cached_property
    def job_paths(self) -> list[str]:
        return [path for need in self.tests for path in need.under if isinstance(path, JobPath)]


@dataclass(frozen=True)
class ViewConfig:
    grants: Grants | None  # None is the owner's: everything
    listen: tuple[Address, ...] = ()
    isolate: bool = True
    anyone: bool = False
    limits: Limits = Limits()
    rules: tuple[Rule, ...] = ()
    approval_timeout: float | None = 300.0
    servers: Mapping[str, Server] = field(default_factory=dict)  # those that have settings of this view's own
    pin: bool = False
    approve_writes: str = ""  # where approve: writes is written, if it is
    mask_secrets: bool = False
    audit_arguments: bool = False
    audit_results: bool = False
    is_confined: bool = False  # whether its servers are, unless their entries say otherwise
    is_temporary: bool = False  # made for one command, and in no file
    job_folder: str = ""  # what . stands for, in a view that is one job's
    copy_of: str = ""  # the view whose name and config that one has
    rules_in: Callable[[str], tuple[Rule, ...]] = field(default=lambda folder: (), compare=False)  # given that folder

    def for_job(self, folder: str) -> "ViewConfig":
        """Return it with . as a job's folder. Only that job can reach it."""
        return replace(self, rules=self.rules_in(folder), job_folder=folder, listen=(), anyone=False)

    def rules_for(self, server: str, name: str) -> tuple[Rule, ...]:
        """Return the rules of a tool or a prompt, in their order."""
        found = {at for glob in self.ruled.matching(server, name) for at in self._rules_by_glob[glob]}
        return tuple(self.rules[at] for at in sorted(found))

    def write_approval(self, rules: tuple[Rule, ...]) -> str:
        """Return the place of approve: writes, unless one of a tool's rules says itself whether its calls wait."""
        return self.approve_writes if self.approve_writes and all(rule.approve is None for rule in rules) else ""

    @cached_property
    def ruled(self) -> ToolGlobs:
        return ToolGlobs(self._rules_by_glob)

    @cached_property
    def _rules_by_glob(self) -> dict[tuple[str, str], list[int]]:
        found: dict[tuple[str, str], list[int]] = {}
        for at, rule in enumerate(self.rules):
            for glob in rule.tools:
                found.setdefault(glob, []).append(at)
        return found


class Search(NamedTuple):
    model: str = ""  # its name on the hub, or the absolute path of its folder; empty for none
    idle_timeout: float | None = 300.0


@dataclass(frozen=True)
class Config:
    servers: Mapping[str, Server] = field(default_factory=dict)
    limits: Limits = Limits()
    views: Mapping[str, ViewConfig] = field(default_factory=dict)
    tokens: Mapping[str, str] = field(default_factory=dict)  # by VIEW, or by VIEW/NAME
    audit: str = ""  # the log's path; empty for none
    audit_size: int = 10 << 20
    shutdown_timeout: float | None = 5.0
    on_approval: tuple[str, ...] = ()
    tls_cert: str = ""  # a path; empty for the daemon's own
    tls_key: str = ""
    search: Search = Search()  # noqa: RUF009
    names: tuple[str, ...] = ()  # of the servers, with those that are disabled
    agent: ViewConfig = ViewConfig(Grants())  # the view of that name, if views has none
    problem: str = ""  # the error of a file that did not parse; its previous content stays in force

    @cached_property
    def secrets(self) -> frozenset[str]:
        servers = self._every_server()
        logins = (each.login.secrets for each in servers if each.login)
        return frozenset(self.tokens.values()).union(*(each.secrets for each in servers), *logins)

    @cached_property
    def has_secret_argument(self) -> bool:
        return any(each.has_secret_argument for each in self._every_server())

    def _every_server(self) -> list[Server]:
        return [*self.servers.values(), *(each for view in self.views.values() for each in view.servers.values())]

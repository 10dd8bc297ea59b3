"""The config as the daemon uses it: checked, expanded and frozen."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ninep_mcp.address import Address

OWNER = "owner"
CHOICES = {"bare_read": ("unless-destructive", "read-only", "never"), "resource_sizes": ("true", "lazy")}


@dataclass(frozen=True)
class Settings:
    """What may change without a restart. A duration is in seconds; None is never."""

    idle_timeout: float | None = 300.0
    timeout: float | None = 120.0
    connect_timeout: float | None = 60.0
    bare_read: str = "unless-destructive"
    resource_sizes: str = "true"


@dataclass(frozen=True)
class Limits:
    connections: int = 2048
    fids: int = 65536
    calls: int = 2048
    arguments: int = 32 << 20
    result: int = 128 << 20
    held: int = 512 << 20


@dataclass(frozen=True, kw_only=True)
class _Target:
    transport: str
    protocol: str = ""  # a revision to insist on
    roots: tuple[str, ...] = ()


@dataclass(frozen=True)
class Remote(_Target):
    url: str
    headers: Mapping[str, str]
    proxy: str = ""
    ca_file: str = ""
    client_cert: str = ""
    client_key: str = ""


@dataclass(frozen=True)
class Program(_Target):
    commands: tuple[tuple[str, ...], ...]  # the ways to read the command, best first
    env: Mapping[str, str]
    cwd: str


@dataclass(frozen=True)
class Broken:
    """An entry that cannot be used. It fails alone."""

    reason: str


@dataclass(frozen=True)
class Server:
    name: str
    target: Program | Remote | Broken
    settings: Settings = Settings()
    secrets: frozenset[str] = frozenset()
    shown: object = None  # the entry as written, its secrets masked
    identity: str = ""  # the same for as long as the entry means the same server


@dataclass(frozen=True)
class Grants:
    allow: tuple[tuple[str, str], ...] = ()  # each a glob of servers and a glob of tools
    deny: tuple[tuple[str, str], ...] = ()
    resources: tuple[str, ...] = ()  # globs of servers
    prompts: tuple[str, ...] = ()
    read_only: bool = False


@dataclass(frozen=True)
class ViewConfig:
    grants: Grants | None  # None is the owner's: everything
    listen: tuple[Address, ...] = ()
    isolate: bool = True
    anyone: bool = False
    limits: Limits = Limits()


@dataclass(frozen=True)
class Config:
    servers: Mapping[str, Server] = field(default_factory=dict)
    limits: Limits = Limits()
    views: Mapping[str, ViewConfig] = field(default_factory=dict)
    tokens: Mapping[str, str] = field(default_factory=dict)
    audit: str = ""  # the log's path; empty for none
    audit_size: int = 10 << 20
    shutdown_timeout: float | None = 5.0
    problem: str = ""  # a file that did not parse, and for which what was there before stays in force

"""One server's entry, from what was written to its record."""

import dataclasses
import json
import os
import shlex
from collections.abc import Mapping
from typing import Any

from ninep_mcp.config import places, secrets
from ninep_mcp.config.expand import REFERENCE, Expander
from ninep_mcp.config.records import BARE_READ, Broken, Program, Server, Settings
from ninep_mcp.config.values import Number, Table
from ninep_mcp.errors import Error

SETTINGS = tuple(field.name for field in dataclasses.fields(Settings))
KEYS = ("transport", "type", "command", "args", "env", "cwd", "inherit_env", "disabled", "description", *SETTINGS)

# What a child gets of the daemon's environment: who and where it is, and how to reach the network.
_INHERITED = (
    "HOME LOGNAME USER SHELL PATH TERM TMPDIR TZ LANG LC_ALL LC_CTYPE XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME "
    "XDG_RUNTIME_DIR SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS "
    "HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy"
)


def settings(table: Table, defaults: Settings) -> Settings:
    changes: dict[str, Any] = {
        key: table.choice(key, BARE_READ) if key == "bare_read" else table.duration(key)
        for key in SETTINGS
        if table.get(key) is not None
    }
    return dataclasses.replace(defaults, **changes)


def server(name: str, entry: Table, defaults: Settings, auth: Mapping[str, str]) -> Server:
    expand = Expander(name, auth)
    target: Program | Broken
    try:
        chosen = settings(entry, defaults)
        target = _program(entry, expand)
    except Error as error:
        chosen, target = defaults, Broken(error.message)
    found = frozenset(expand.secrets)
    return Server(name, target, chosen, found, _shown(entry, secrets.Masker(found)))


def _program(entry: Table, expand: Expander) -> Program:
    key = "transport" if "transport" in entry else "type"
    if entry.text(key, "stdio") != "stdio" or "url" in entry:
        raise entry.error(key, "only stdio servers are supported")
    commands = tuple(
        tuple(expand.path(word, "args" if at else "command") for at, word in enumerate(words))
        for words in readings(entry)
    )
    for words in commands:
        expand.secrets.update(secrets.in_words(words))
    inherited = os.environ if entry.truth("inherit_env") else _INHERITED.split()
    env = {name: os.environ[name] for name in inherited if name in os.environ}
    own = entry.table("env")
    for name, value in own.items():
        if not name or "=" in name or not name.isprintable():
            raise own.error(name, f"{name!r} cannot be the name of a variable")
        if value is None:
            env.pop(name, None)
        else:
            env[name] = expand.path(own.text(name), f"env.{name}")
    for name, value in env.items():
        expand.secrets.update(secrets.in_value(name, value))
    return Program(commands, env, os.path.join(places.home(), expand.path(entry.text("cwd", "~"), "cwd")))


def readings(entry: Table) -> list[list[str]]:
    """The command line. A command with spaces is a path if that exists, and else a command with its arguments."""
    args = _split(entry, "args") if isinstance(entry.get("args"), str) else entry.texts("args")
    words = entry.texts("command") if isinstance(entry.get("command"), list) else [entry.text("command").strip()]
    if not words or not words[0]:
        raise entry.error("command", "the entry has no command")
    if len(words) > 1 or len(words[0].split()) == 1:
        return [words + args]
    try:
        return [words + args, _split(entry, "command") + args]
    except Error:
        return [words + args]


def _split(entry: Table, key: str) -> list[str]:
    try:
        return shlex.split(entry.text(key))
    except ValueError as error:
        raise entry.error(key, f"{key} cannot be split into words: {str(error).lower()}") from None


def _shown(value: object, mask: secrets.Masker, key: str = "", hidden: bool = False, depth: int = 0) -> object:
    """Any value in env or headers may be a secret, so there only references are shown."""
    hidden = hidden or secrets.is_secret_name(key) or depth > 3
    if isinstance(value, dict) and depth <= 3:
        inside = hidden or key in ("env", "headers")
        return {name: _shown(item, mask, name, inside, depth + 1) for name, item in value.items()}
    if isinstance(value, list) and not hidden:
        mask = secrets.Masker(mask.secrets | _literal([item for item in value if isinstance(item, str)]))
        return [secrets.MASK if isinstance(item, list) else _shown(item, mask, depth=depth + 1) for item in value]
    if value is None or isinstance(value, bool):
        return value
    if not isinstance(value, str):
        return secrets.MASK
    if hidden:
        return value if REFERENCE.sub("", value).strip() in ("", "Bearer") and ":-" not in value else secrets.MASK
    if isinstance(value, Number) and value.replace(".", "", 1).isdigit() and not value.startswith(("0", ".")):
        return json.loads(value.rstrip(".")[:100])
    return secrets.Masker(mask.secrets | _literal(value.split()))(value)


def _literal(words: list[str]) -> set[str]:
    return {secret for secret in secrets.in_words(words) if not REFERENCE.fullmatch(secret) or ":-" in secret}

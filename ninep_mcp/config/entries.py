"""One server's entry, from what was written to its record."""

import contextlib
import copy
import dataclasses
import json
import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from ninep_mcp.config import places, records, secrets
from ninep_mcp.config.expand import REFERENCE, Expander, Unset
from ninep_mcp.config.records import Broken, JobPath, KeychainEntry, Login, Program, Remote, Sandbox, Server, Settings
from ninep_mcp.config.store import KeychainItem
from ninep_mcp.config.values import Number, Table
from ninep_mcp.errors import Error
from ninep_mcp.formats import revisions
from ninep_mcp.formats.names import HTTP_TOKEN

SETTINGS = tuple(field.name for field in dataclasses.fields(Settings))
URL_KEYS = ("url", "httpUrl", "serverUrl")
FILES = ("ca_file", "client_cert", "client_key")
KEYS = (
    *("transport", "type", "protocol", "roots", "disabled", "description", *SETTINGS),
    *("command", "args", "env", "cwd", "inherit_env", "confine"),
    *(*URL_KEYS, "headers", "proxy", *FILES),
)
_OTHER_NAMES = {"local": "stdio", "streamablehttp": "http", "remote": "http"}  # of transports
_OUR_HEADERS = ("content-length", "transfer-encoding", "connection")

# What a child gets of the daemon's environment: who and where it is, and how to reach a screen, Docker and the network.
INHERITED = """
HOME LOGNAME USER SHELL PATH TERM TMPDIR TZ LANG LC_ALL LC_CTYPE
XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_RUNTIME_DIR XDG_CONFIG_DIRS XDG_DATA_DIRS
DISPLAY WAYLAND_DISPLAY XAUTHORITY
DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY
SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE
HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy
"""


def settings(table: Table, defaults: Settings) -> Settings:
    def read(key: str) -> Any:
        if key in records.CHOICES:
            return table.choice(key, records.CHOICES[key])
        return table.amount(key, is_size=False) if key == "concurrency" else table.duration(key)

    return dataclasses.replace(defaults, **{key: read(key) for key in SETTINGS if table.get(key) is not None})


def server(name: str, entry: Table, defaults: Settings, auth: Mapping[str, str], login: Login | None) -> Server:
    found = _server(name, entry, defaults, auth, login)
    items = {key: str(item) for key, item in auth.items() if isinstance(item, KeychainItem)}
    # An entry is tried with the items' names for its secrets, which tells little if its URL or command is one.
    is_judged = "${auth." not in ascii([entry.get(key) for key in ("command", "proxy", *URL_KEYS)])
    if not items or (is_judged and isinstance(found.target, Broken)):
        return found
    stored = KeychainEntry(found.identity, items, lambda kept: _server(name, entry, defaults, {**auth, **kept}, login))
    unmasked = found.secrets - set(items.values())
    return dataclasses.replace(found, target=stored, login=found.login if is_judged else login, secrets=unmasked)


def in_any_folder(make: Callable[[Table], Server], entry: Table, own: Table | None) -> Server:
    """Make an entry's server. One with . in its confine, or in a view's own cwd, is made anew for each job."""

    def in_folder(folder: str) -> Server:
        def resolved(text: str) -> str:
            paths.extend(filter(None, [path := JobPath.of(text, folder.replace("${", "$${"))]))
            return path or text

        filled, paths = copy.copy(entry), list[str]()
        if own is not None and "cwd" in own:
            filled["cwd"] = resolved(own.text("cwd"))
        if isinstance(box := entry.get("confine"), Table):
            filled["confine"] = copy.copy(box)
            filled["confine"].update({key: [*map(resolved, box.some(key))] for key in ("read", "write") if key in box})
        plain = tuple(path.replace("$${", "${") for path in paths)
        return dataclasses.replace(make(filled), job_paths=plain, in_folder=in_folder) if paths else make(entry)

    found = in_folder("/nowhere")
    is_ready = not found.job_paths or isinstance(found.target, Broken)
    return found if is_ready else dataclasses.replace(found, target=Broken(records.NO_JOB))


def check_settings(own: Table, entry: object) -> None:
    """Check the settings that a view has for its own process of a server."""
    own.only(("roots", "args", "env", "cwd", "confine"))
    for key in own:
        if own[key] in (None, ""):
            raise own.error(key, f"{key} needs a value")
        if key != "roots" and isinstance(entry, Table) and not entry.get("command"):
            raise own.error(key, f"a remote server has no {key}")
    own.texts("roots"), own.texts("args"), own.table("env"), own.text("cwd"), _confine(own, Expander("", {}))


def with_settings(entry: Table, own: Table) -> Table:
    """Return an entry with a view's settings in place of its own. Their variables are added to its own."""
    entry, env = copy.copy(entry), copy.copy(entry.table("env"))
    env.update(own.table("env"))
    entry.update(own, env=env)
    return entry


def without_authorization(entry: Table) -> Table:
    """A login takes the place of that header, which may name a token that was never stored."""
    entry = copy.copy(entry)
    headers = entry["headers"] = copy.copy(entry.table("headers"))
    for name in [name for name in headers if name.lower() == "authorization"]:
        del headers[name]
    return entry


def _server(name: str, entry: Table, defaults: Settings, auth: Mapping[str, str], login: Login | None) -> Server:
    chosen, expand = defaults, Expander(name, auth)
    target: Program | Remote | Broken
    try:
        chosen, kind = settings(entry, defaults), transport(entry)
        common = {"transport": kind, "protocol": _protocol(entry), "roots": _roots(entry, expand)}
        own = without_authorization(entry) if login else entry
        target = _program(entry, expand, common) if kind == "stdio" else _remote(own, expand, common, auth)
    except Error as error:
        target = Broken(error.message, error.cure if isinstance(error, Unset) else "")
    if login is not None:
        expand.values.append(login.id)
        if isinstance(target, Remote) and login.place == records.place_of(target.url):
            # A user and password in the URL would go as that header too.
            url = re.sub(r"(?<=://)[^/?#]*@", "", target.url, count=1)
            headers = {name: value for name, value in target.headers.items() if name != "Authorization"}
            target = dataclasses.replace(target, url=url, headers=headers, login=login.id)
        elif not isinstance(target, Broken):
            return _server(name, entry, defaults, auth, None)
    found = frozenset(expand.secrets)
    shown = _shown(entry, secrets.Masker(found))
    # Not the whole target: what a child inherits of the environment differs from one login to the next.
    written = {key: value for key, value in entry.items() if key in KEYS and key not in SETTINGS}
    identity = places.digest(ascii((written, expand.values)), 64)
    line = " ".join(target.commands[0]) if isinstance(target, Program) else ""
    is_in_line = secrets.Masker(found, secrets.MARKER)(line) != line
    return Server(name, target, chosen, found, shown, identity, login, has_secret_argument=is_in_line)


def transport(entry: Table) -> str:
    key = "transport" if "transport" in entry else "type"
    has_url = any(entry.get(each) for each in URL_KEYS)
    if entry.get(key) is None and has_url and entry.get("command"):
        raise entry.error("command", "the entry has both a command and a url; say which with transport")
    word = re.sub(r"[-_ ]", "", entry.text(key, "http" if has_url else "stdio").lower())
    if (kind := _OTHER_NAMES.get(word, word)) not in ("stdio", "http", "sse"):
        raise entry.error(key, f"{key} must be stdio, http or sse")
    return kind


def readings(entry: Table) -> list[list[str]]:
    """The command line. A command with spaces is a path if that exists, and else a command with its arguments."""
    args = _split(entry, "args") if isinstance(entry.get("args"), str) else entry.texts("args")
    words = entry.texts("command") if isinstance(entry.get("command"), list) else [entry.text("command").strip()]
    if not words or not words[0].strip():
        raise entry.error("command", "the entry has no command")
    if len(words) == 1 and len(words[0].split()) > 1:
        with contextlib.suppress(Error):
            return [words + args, _split(entry, "command") + args]
    return [words + args]


def url_problem(url: str) -> str | None:
    """It never quotes the URL, which may hold a secret."""
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            return "must begin with http:// or https:// and a host"
    except ValueError:
        return "has a malformed host or port"
    return None if url.isprintable() and " " not in parts.netloc else "has a space or a control character"


def _protocol(entry: Table) -> str:
    chosen = entry.choice("protocol", ("auto", *revisions.ALL)) if entry.get("protocol") is not None else "auto"
    return "" if chosen == "auto" else chosen


def _roots(entry: Table, expand: Expander) -> tuple[str, ...]:
    roots = [expand.path(root, "roots") for root in entry.texts("roots")]
    return tuple(root if root.startswith("file://") else PurePosixPath(places.home(), root).as_uri() for root in roots)


def _program(entry: Table, expand: Expander, common: dict[str, Any]) -> Program:
    commands = tuple(
        tuple(expand.path(word, "args" if at else "command") for at, word in enumerate(words))
        for words in readings(entry)
    )
    for words in commands:
        expand.secrets.update(secrets.in_words(words))
    inherited = os.environ if entry.truth("inherit_env") else INHERITED.split()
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
    cwd = os.path.join(places.home(), expand.path(entry.text("cwd", "~"), "cwd"))
    return Program(commands, env, cwd, _confine(entry, expand), **common)


def _confine(entry: Table, expand: Expander) -> Sandbox | bool:
    if not isinstance(table := entry.get("confine"), Table):
        return entry.truth("confine", default=True)
    table.only(Sandbox._fields)
    read, write = ([expand.path(text, f"confine.{key}") for text in table.some(key)] for key in ("read", "write"))
    for path in (path for path in (*read, *write) if not (os.path.isabs(path) or JobPath.of(path, ""))):
        raise entry.error("confine", f"confine takes folders that begin with /, ~/ or ./, not {path}")
    network = table.truth("network", default=True)
    return Sandbox(tuple(map(os.path.normpath, read)), tuple(map(os.path.normpath, write)), network)


def _remote(entry: Table, expand: Expander, common: dict[str, Any], auth: Mapping[str, str]) -> Remote:
    if isinstance(entry.get("confine"), Table):
        raise entry.error("confine", "a remote server cannot be confined")
    own, headers = entry.table("headers"), {}
    for name in [name for name in own if own[name] is not None]:
        value = headers[name] = expand(own.text(name), f"headers.{name}").strip()
        expand.secrets.update(secrets.in_value(name, value))
        if not re.fullmatch(HTTP_TOKEN, name) or name.lower() in _OUR_HEADERS:
            raise own.error(name, f"{name!r} cannot be the name of a header")
    if auth.get("token") and "token" not in expand.used_keys and "authorization" not in map(str.lower, headers):
        headers["Authorization"] = f"Bearer {auth['token'].strip()}"
    for name, value in headers.items():
        if not value.replace("\t", " ").isprintable():
            raise own.error(name, f"the header {name} holds a line break or another control character")
    key = next((key for key in URL_KEYS if entry.get(key)), "url")
    url, proxy = expand(entry.text(key), key).strip(), expand(entry.text("proxy"), "proxy").strip()
    expand.secrets.update(secrets.in_words([url, proxy]), secrets.as_basic(url), secrets.as_basic(proxy))
    for field, value in ((key, url), ("proxy", proxy)):
        if (field == key or value not in ("", "none")) and (problem := url_problem(value)):
            raise entry.error(field, f"{field} {problem}")
    for name in filter(entry.get, FILES):
        common[name] = os.path.join(places.home(), expand.path(entry.text(name), name))
    return Remote(url, headers, proxy, **common)


def _split(entry: Table, key: str) -> list[str]:
    try:
        return shlex.split(entry.text(key))
    except ValueError as error:
        raise entry.error(key, f"{key} cannot be split into words: {str(error).lower()}") from None


def _shown(value: object, mask: secrets.Masker, key: str = "", hidden: bool = False, depth: int = 0) -> object:
    """Any value in env or headers may be a secret, so there only references are shown."""
    hidden = hidden or (secrets.is_secret_name(key) and key not in FILES) or depth > 3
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
    if isinstance(value, Number) and re.fullmatch(r"(0|[1-9][0-9]{0,14})(\.[0-9]{1,6})?", value):
        return json.loads(value)
    return secrets.Masker(mask.secrets | _literal([value]))(value)


def _literal(words: list[str]) -> set[str]:
    return {secret for secret in secrets.in_words(words) if not REFERENCE.fullmatch(secret) or ":-" in secret}

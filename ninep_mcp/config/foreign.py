"""Other programs' configs: where they are, and their servers as entries of ours."""

import errno
import os
import re
import tomllib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ninep_mcp.config import entries, places, store
from ninep_mcp.config.folder import read_text
from ninep_mcp.config.jsonc import Document
from ninep_mcp.config.values import Number, Table
from ninep_mcp.errors import Error

_MAX_FILE = 128 << 20  # Claude Code keeps its history in the same file
_IN_HOME = (
    ".claude.json",
    ".mcp.json",
    ".cursor/mcp.json",
    ".codeium/windsurf/mcp_config.json",
    ".gemini/settings.json",
)
_IN_CONFIG = (
    "Claude/claude_desktop_config.json",
    *(f"{code}/User/{file}" for code in ("Code", "Code - Insiders") for file in ("mcp.json", "settings.json")),
    "zed/settings.json",
    "mcpd/registry.json",
)
_MAPS = ("mcpServers", "servers", "context_servers", "mcp_servers", "tools")
_UNEXPANDED = ("context_servers", "mcp_servers", "tools")  # programs that give "${" no meaning
_FILTERS = ("disabledTools", "excludeTools", "includeTools", "enabled_tools", "disabled_tools")
_SAME = ("protocol", "inherit_env", "idle_timeout", "connect_timeout", "bare_read", "resource_sizes")


class Found(NamedTuple):
    name: str
    table: Table  # the map that its entry is in
    dialect: str  # the key of that map, or "gemini"
    project: str  # the folder that it belongs to, if any


def usual_files() -> list[str]:
    home = places.home()
    bases = (os.path.dirname(places.xdg_config()), f"{home}/.config", f"{home}/Library/Application Support")
    paths = [f"{home}/{path}" for path in _IN_HOME] + [f"{base}/{path}" for base in bases for path in _IN_CONFIG]
    paths.append(os.path.join(os.environ.get("CODEX_HOME") or f"{home}/.codex", "config.toml"))
    return [path for path in dict.fromkeys(paths) if os.path.exists(path)]


def servers_in(path: str) -> Iterator[Found]:
    root = _parse(path)
    folder, base = os.path.split(os.path.abspath(path))
    project = os.path.dirname(folder) if os.path.basename(folder) in (".vscode", ".cursor") else ""
    project = folder if base == ".mcp.json" else project
    holders = [(root, project), (_table(root.get("mcp")), project)]
    holders += [(_table(each), where) for where, each in _table(root.get("projects")).items()]
    maps = [(key, _as_map(holder[key]), where) for holder, where in holders for key in _MAPS if key in holder]
    if not maps and all(_is_entry(root[name]) for name in store.server_names(root)):
        maps = [("mcpServers", root, project)]
    for key, table, where in maps:
        # Gemini has settings of its own under "tools".
        names = [name for name in store.server_names(table) if key != "tools" or _is_entry(table[name])]
        gemini = ".gemini" in folder.split("/") or any(
            {"httpUrl", "trust"} & set(_table(table[each])) for each in names
        )
        yield from (Found(name, table, "gemini" if gemini else key, where) for name in names)


def convert(found: Found, notes: list[str]) -> dict[str, Any]:
    """Raises Error with the reason to skip it. What the user should know about it goes in notes."""
    theirs = found.table.table(found.name)
    if theirs.truth("disabled") or not theirs.truth("enabled", default=True):
        raise Error(errno.ECANCELED, "it is disabled")
    if isinstance(theirs.get("command"), Table):  # Zed's older form
        nested = theirs.table("command")
        theirs = _table({**theirs, **nested, "command": nested.get("path")}, theirs.file, theirs.line)

    def text(value: str) -> str:
        return _references(value, found, notes)

    kind = entries.transport(theirs)
    ours: dict[str, Any] = {"transport": kind}
    if kind == "stdio":
        words = entries.readings(theirs)[0]
        if os.path.basename(words[0].split()[0]) in ("mcpfs", "mcpd"):
            raise Error(errno.ELOOP, "it is a gateway to the other servers")
        env = {**_env_file(theirs, found), **_pairs(theirs, "env")}
        ours |= {"command": text(words[0]), "args": [text(word) for word in words[1:]]}
        ours["env"] = {name: f"${{{name}:-}}" for name in theirs.texts("env_vars")}
        ours["env"] |= {name: text(value) for name, value in env.items()}
        ours["cwd"] = text(theirs.text("cwd")) or found.project
    else:
        ours["url"] = text(next((theirs.text(key) for key in ("httpUrl", *entries.URL_KEYS) if theirs.get(key)), ""))
        if "${" not in ours["url"] and (problem := entries.url_problem(ours["url"].strip())):
            raise theirs.error("url", f"url {problem}")
        headers = {**_pairs(theirs, "headers"), **_pairs(theirs, "http_headers")}
        ours["headers"] = {name: text(value) for name, value in headers.items()}
        ours["headers"] |= {name: f"${{{each}}}" for name, each in _pairs(theirs, "env_http_headers").items()}
        if variable := theirs.text("bearer_token_env_var"):
            ours["headers"]["Authorization"] = f"Bearer ${{{variable}}}"
    ours |= {key: theirs.text(key) for key in (*_SAME, "proxy", *entries.FILES) if theirs.get(key) is not None}
    ours |= {"roots": theirs.texts("roots"), **_timeouts(theirs, found.dialect)}
    notes += [f"its {key} is not carried over, so it offers every tool" for key in _FILTERS if theirs.get(key)]
    return {key: value for key, value in ours.items() if value or key == "args"}


def _parse(path: str) -> Table:
    text = read_text(path, path, limit=_MAX_FILE)
    if text is None:
        raise Error(errno.ENOENT, f"{path}: there is no such file")
    if not path.endswith(".toml") and not re.search(r"^\s*\[mcp_servers[].]", text, re.MULTILINE):
        return Document(text, path).root
    try:
        return _table(tomllib.loads(re.sub(r"\r(?!\n)", "\n", text), parse_float=Number), path)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r" \(at line (\d+).*", str(error))
        cause = str(error)[: line.start()] if line else str(error)
        raise Error(
            errno.EINVAL, f"{path}:{line[1] if line else text.count(chr(10)) + 1}: not valid TOML: {cause}"
        ) from None


def _table(value: object, file: str = "", line: int = 0) -> Table:
    """A plain map as a table, all the way down; anything else as an empty one."""

    def converted(item: object) -> object:
        if isinstance(item, list):
            return [converted(each) for each in item]
        if isinstance(item, dict):
            return _table(item, file, line)
        return item if item is None or isinstance(item, str | bool) else Number(item)

    if isinstance(value, Table):
        return value
    table = Table(file, line)
    table.update({key: converted(item) for key, item in value.items()} if isinstance(value, dict) else {})
    return table


def _as_map(value: object) -> Table:
    """Servers by name, also where they are a list of entries that have their names inside."""
    if isinstance(value, list):
        return _table({each["name"]: each for each in value if isinstance(_table(each).get("name"), str)})
    return _table(value)


def _is_entry(value: object) -> bool:
    return bool({"command", *entries.URL_KEYS} & set(_table(value)))


def _pairs(entry: Table, key: str) -> dict[str, str]:
    table = entry.table(key)
    return {name: table.text(name) for name in table if table[name] is not None}


def _env_file(entry: Table, found: Found) -> dict[str, str]:
    if not entry.get("envFile"):
        return {}
    path = os.path.join(found.project, os.path.expanduser(_references(entry.text("envFile"), found, [])))
    text = read_text(path, path)
    if text is None:
        raise entry.error("envFile", f"its envFile {path} does not exist")
    lines = re.findall(
        r"""^\s*(?:export\s+)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|(.*?))\s*(?:\s#.*)?$""", text, re.M
    )
    return {name: "".join(forms) for name, *forms in lines}


def _timeouts(entry: Table, dialect: str) -> dict[str, object]:
    keys = {"timeout": "timeout", "tool_timeout_sec": "timeout", "startup_timeout_sec": "connect_timeout"}
    found: dict[str, object] = {}
    for theirs, ours in {**keys, "startup_timeout_ms": "connect_timeout"}.items():
        text = entry.text(theirs).strip()
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
            # Editors differ on the unit of "timeout", but none of those that mean seconds allows over an hour.
            in_ms = theirs.endswith("_ms") or (theirs == "timeout" and (dialect == "gemini" or float(text) > 3600))
            text = f"{text}{'ms' if in_ms else 's'}" if float(text) else ""
        if text:
            found[ours] = text
    return found


def _references(value: str, found: Found, notes: list[str]) -> str:
    """Their ways of naming a variable, as ours."""
    if found.dialect in _UNEXPANDED:
        return value.replace("${", "$${")
    if found.dialect == "gemini":
        value = re.sub(r"\$(?!\$)([A-Za-z_]\w*)", r"${\1}", value)
    fixed = {"userHome": places.home(), "pathSeparator": "/", "/": "/"}
    if found.project:
        fixed |= {"workspaceFolder": found.project, "workspaceFolderBasename": os.path.basename(found.project)}

    def ours(reference: re.Match[str]) -> str:
        name = reference[1]
        if name.startswith("input:"):
            key = re.sub(r"\W", "_", name.removeprefix("input:"))
            notes.append(f"it needs a value: mcpfs auth {found.name} --key {key} VALUE")
            return f"${{auth.{key}}}"
        if name not in fixed and re.match(r"workspace|command:|config:", name):
            raise Error(errno.EINVAL, f"it uses {reference[0]}, which only its editor knows")
        return fixed.get(name, reference[0])

    return re.sub(r"\$\{([^{}]*)\}", ours, value)

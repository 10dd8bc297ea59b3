"""Other programs' configs: where they are, which servers they have, and which settings may limit those."""

import contextlib
import errno
import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from ninep_mcp.config import entries, places, store
from ninep_mcp.config.folder import read_text
from ninep_mcp.config.jsonc import Document
from ninep_mcp.config.values import Number, Table
from ninep_mcp.errors import Error

_MAX_FILE = 128 << 20  # Claude Code keeps its history in the same file
_IN_HOME = (
    *(".claude.json", ".mcp.json", ".cursor/mcp.json", ".codeium/windsurf/mcp_config.json", ".gemini/settings.json"),
    *(".codex/config.toml", ".continue/config.yaml", ".mcporter/mcporter.json"),
)
_MOVED = {"CLAUDE_CONFIG_DIR": ".claude.json", "CODEX_HOME": "config.toml", "GEMINI_CLI_HOME": ".gemini/settings.json"}
_IN_CONFIG = (
    "Claude/claude_desktop_config.json",
    *(f"{code}/User/{file}" for code in ("Code", "Code - Insiders") for file in ("mcp.json", "settings.json")),
    "zed/settings.json",
    "opencode/opencode.json",
    "opencode/opencode.jsonc",
    "mcpd/registry.json",
)
_MAPS = ("mcpServers", "servers", "context_servers", "mcp_servers", "tools")
_IN_PROJECT = (
    *(f"{editor}/mcp.json" for editor in (".vscode", ".cursor", ".roo", ".kiro/settings")),
    *(".codex/config.toml", ".gemini/settings.json", ".zed/settings.json", "config/mcporter.json"),
)
_EDITORS_FOLDER = re.compile(r"(.*)/\.[^/]+(/(settings|mcp\w*))?")
_PROJECT_FILES = (".mcp.json", "opencode.json", "opencode.jsonc")
_DIALECTS = {
    "claude_desktop_config.json": "desktop",
    ".claude.json": "claude",
    ".mcp.json": "claude",
    "mcp_config.json": "windsurf",
    "mcporter.json": "mcporter",
}
SYNONYMS = {
    **dict.fromkeys(("baseUrl", "base_url", "server_url"), "url"),
    **dict.fromkeys(("bearerTokenEnv", "bearer_token_env"), "bearer_token_env_var"),
    "bearerToken": "bearer_token",
    "executable": "command",
    "connectionTimeout": "startup_timeout_ms",
}
_GEMINI_SWITCHES = "mcp-server-enablement.json"
_OFF_IN_CLAUDE_CODE = ("disabledMcpServers", "disabledMcpjsonServers")
_SUBJECT = re.compile(r"tool|mcp|server|permission|\bpolic|\bsandbox\b", re.I)
_REFUSES = re.compile(r"\b(false|deny|ask|ask_user|reject|confirm|PreToolUse|BeforeTool)\b", re.I)
_SELECTS = re.compile(r"allow|den[yi]|[ie][nx]clu|enabl|disabl|block|confirm|approv|\bcore\b|polic|sandbox", re.I)
_ELSEWHERE = ("mcp.allowed", "mcp.excluded", "tools.allowed")  # Gemini's switches, and its tools that never ask
_OPENCODE = ("tools", "permission", "permissions")
_MAX_DEPTH = 10

Setting = tuple[str, ...]  # the keys that lead to a value, and then the value


class Found(NamedTuple):
    name: str
    table: Table  # the map that its entry is in
    dialect: str  # the key of that map; or gemini, opencode, or one of _DIALECTS
    project: str  # the folder that it belongs to, if any
    folder: str  # the one that its file is in
    switched_off_by: str  # a setting outside its entry, if any
    limited_by: list[str]  # those that may keep some of its tools from use


def usual_places() -> list[str]:
    home = places.home()
    bases = (os.path.dirname(places.xdg_config()), f"{home}/.config", f"{home}/Library/Application Support")
    paths = [os.path.abspath(f"{os.environ[name]}/{path}") for name, path in _MOVED.items() if os.environ.get(name)]
    paths += [f"{home}/{path}" for path in _IN_HOME] + [f"{base}/{path}" for base in bases for path in _IN_CONFIG]
    return list(dict.fromkeys(paths))


def is_the_users(path: str) -> bool:
    """Return whether a file serves all of a user's projects, and so belongs to none."""
    return path.endswith("/.claude.json") or os.path.realpath(path) in map(os.path.realpath, usual_places())


def project_places(project: str) -> list[str]:
    return [f"{project}/{name}" for name in (*_PROJECT_FILES, *_IN_PROJECT)]


def servers_in(path: str) -> Iterator[Found]:
    root = _parse(path)
    folder, base = os.path.split(os.path.abspath(path))
    project, mcp = _project_of(folder, base), as_table(root.get("mcp"))
    holders = [(root, project, root), (mcp, project, root)]
    holders += [(as_table(each), where, as_table(each)) for where, each in as_table(root.get("projects")).items()]
    maps = [(key, _as_map(it[key], path), where, holder) for it, where, holder in holders for key in _MAPS if key in it]
    if is_opencode := base.startswith("opencode.") or any(map(_is_entry, mcp.values())):
        inner = mcp if _is_entry(mcp.get("servers")) else as_table(mcp.get("servers", mcp))
        maps = [("opencode", inner, project, root)]
    if not maps and all(_is_entry(root[name]) for name in store.server_names(root)):
        maps = [("mcpServers", root, project, root)]
    for key, table, where, holder in maps:
        # Gemini has settings of its own under "tools".
        names = [name for name in store.server_names(table) if key != "tools" or _is_entry(table[name])]
        if ".gemini" in folder.split("/") or any({"httpUrl", "trust"} & set(as_table(table[each])) for each in names):
            key = "gemini"
        dialect = _DIALECTS.get(base, key)
        settings = [holder, *_other_settings(dialect, folder, base, where)] if names else []
        rules = [rule for each in settings for rule in _settings_in(_without_servers(each))]
        for name in names:
            off = "" if is_opencode else _switched_off_by(name, settings)
            limits = {_limit(name, dialect, rule) for rule in rules}
            yield Found(name, table, dialect, where, folder, off, sorted(limits - {""}))


def _project_of(folder: str, base: str) -> str:
    """Return a file's project. For one in a hidden folder, such as .vscode, that is the folder above."""
    if base in (".mcp.json", "mcporter.json"):
        return folder
    if is_the_users(f"{folder}/{base}"):
        return ""
    if editors := _EDITORS_FOLDER.fullmatch(folder):
        return editors[1] or "/"
    return folder if base in _PROJECT_FILES else ""


def _without_servers(table: Table) -> dict[str, object]:
    """Return a config's settings, without its entries and its projects."""
    kept = {key: it for key, it in table.items() if (key == "tools" or key not in (*_MAPS, "projects"))}
    inner = {key: _without_servers(as_table(kept[key])) for key in ("mcp", "tools") if isinstance(kept.get(key), Table)}
    return {key: it for key, it in (kept | inner).items() if not _is_entry(it)}


def _other_settings(dialect: str, folder: str, base: str, project: str) -> Iterator[Table]:
    """Give the settings in other files that may switch off a server or its tools."""
    home, paths = places.home(), []
    if dialect == "gemini":
        own = f"{os.environ.get('GEMINI_CLI_HOME') or home}/.gemini"
        paths = [f"{own}/settings.json", f"{own}/{_GEMINI_SWITCHES}"]
        paths += [path for each in {own, folder} for path in glob.glob(f"{glob.escape(each)}/policies/*.toml")]
    elif dialect == "opencode":
        paths = [path for path in usual_places() if "/opencode/opencode." in path]
    elif dialect == "claude":
        moved = os.environ.get("CLAUDE_CONFIG_DIR") if base == ".mcp.json" else folder != home and folder
        paths = [f"{project}/.claude/{file}" for file in ("settings.json", "settings.local.json") if project]
        paths += [f"{moved or f'{home}/.claude'}/settings.json"]
        paths += [f"{moved or home}/.claude.json"] * (base == ".mcp.json")
    for path in paths:
        with contextlib.suppress(Error):
            root = as_table({"policies": _parse(path)}) if path.endswith(".toml") else _parse(path)
            yield from (root, as_table(as_table(root.get("projects")).get(project)))


def _switched_off_by(name: str, settings: list[Table]) -> str:
    """Return the setting of Gemini's or of Claude Code's that keeps a server from starting."""
    for table in settings:
        mcp = as_table(table.get("mcp"))
        is_off = {
            "mcp.excluded": name in _listed(mcp, "excluded"),
            "mcp.allowed": mcp.get("allowed") and name not in _listed(mcp, "allowed"),
            _GEMINI_SWITCHES: table.file.endswith(_GEMINI_SWITCHES)
            and as_table(table.get(name.lower().strip())).get("enabled") is False,
            "deniedMcpServers": {"serverName": name} in _listed(table, "deniedMcpServers"),
            **{key: name in _listed(table, key) for key in _OFF_IN_CLAUDE_CODE},
        }
        if found := next((key for key in is_off if is_off[key]), ""):
            return found
    return ""


def _settings_in(value: object, keys: Setting = ()) -> Iterator[Setting]:
    """Give every value that is about tools or servers.

    They are known by their words and not by a schema, so that those of an unknown program or version are found too.
    """
    if len(keys) > _MAX_DEPTH:
        return
    if isinstance(value, dict) and "effect" in value:  # a rule of opencode's, in a list
        yield (*keys, str(value.get("action")), str(value["effect"]))
    elif isinstance(value, dict):
        yield from (each for key in value for each in _settings_in(value[key], (*keys, key)))
    elif isinstance(value, list) and value:
        yield from (each for item in value if not isinstance(item, list) for each in _settings_in(item, keys))
    elif _SUBJECT.search(" ".join(keys)):
        yield (*keys, str(value))


def _limit(name: str, dialect: str, setting: Setting) -> str:
    """Return a setting's name if it may limit a server. If we cannot tell whose tools it means, it counts for all."""
    name = re.sub(r"[^\w-]", "_", name)
    *keys, value = setting
    title, refuses = ".".join(keys[:2]), _REFUSES.search(" ".join(setting))
    if dialect == "opencode":
        at = next((at + 1 for at, key in enumerate(keys) if key in _OPENCODE), 0)
        return ".".join(keys[:at]) if at and refuses and _may_match([*keys, "*"][at], f"{name}_") else ""
    if dialect == "claude":
        if (keys[0] == "allowedMcpServers") or (keys[0] == "deniedMcpServers" and keys[1:] not in ([], ["serverName"])):
            return keys[0]
        return title if refuses and any(_may_match(rule, f"mcp__{name}__") for rule in value.split("|")) else ""
    if title in _ELSEWHERE or (value == "[]" and not re.search("allow|inclu|enabl|core", keys[-1], re.I)):
        return ""
    return title if refuses or _SELECTS.search(" ".join(keys)) else ""


def _may_match(rule: str, prefix: str) -> bool:
    """Return whether a name or pattern may cover a tool whose name has this prefix."""
    head, *rest = re.split(r"\.?\*|\?", rule)
    return head == prefix.rstrip("_") or head.startswith(prefix) or (bool(rest) and prefix.startswith(head))


def _listed(table: Table, key: str) -> list[object]:
    value = table.get(key)
    return value if isinstance(value, list) else []


def _parse(path: str) -> Table:
    text = read_text(path, path, limit=_MAX_FILE)
    if text is None:
        raise Error(errno.ENOENT, f"{path}: there is no such file")
    if os.path.basename(path) == store.YAML:  # its views and defaults would be lost
        raise Error(errno.EINVAL, f"{path}: this is part of a config folder; give the folder to --config")
    if path.lower().endswith((".yaml", ".yml")):
        from ninep_mcp.config import yamlfile  # here, as each mcpfs exec loads this module

        return yamlfile.parse(text, path)
    if not path.endswith(".toml") and not re.search(r"^\s*\[mcp_servers[].]", text, re.MULTILINE):
        return Document(text, path).root
    import tomllib

    try:
        return as_table(tomllib.loads(re.sub(r"\r(?!\n)", "\n", text), parse_float=Number), path)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r" \(at line (\d+).*", str(error))
        cause = str(error)[: line.start()] if line else str(error)
        number = line[1] if line else text.count("\n") + 1
        raise Error(errno.EINVAL, f"{path}:{number}: not valid TOML: {cause}") from None


def as_table(value: object, file: str = "", line: int = 0) -> Table:
    """A plain map as a table, all the way down; anything else as an empty one."""

    def converted(item: object) -> object:
        if isinstance(item, list):
            return [converted(each) for each in item]
        if isinstance(item, dict):
            return as_table(item, file, line)
        return item if item is None or isinstance(item, str | bool) else Number(item)

    if isinstance(value, Table):
        return value
    table = Table(file, line)
    table.update({key: converted(item) for key, item in value.items()} if isinstance(value, dict) else {})
    return table


def _as_map(value: object, file: str) -> Table:
    """Servers by name, also where they are a list of entries that have their names inside."""
    if isinstance(value, list):
        named = [(as_table(each).get("name") or as_table(each).get("uses"), each) for each in value]
        return as_table({name: each for name, each in named if isinstance(name, str)}, file)
    return as_table(value)


def _is_entry(value: object) -> bool:
    return any(SYNONYMS.get(key, key) in ("command", *entries.URL_KEYS) for key in as_table(value))

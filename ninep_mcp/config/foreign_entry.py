"""Turn another program's entry into one of ours, so that the server starts as it did there."""

import errno
import io
import os
import re
import shlex
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

from ninep_mcp.config import entries, places
from ninep_mcp.config.folder import read_text
from ninep_mcp.config.foreign import SYNONYMS, Found, as_table, is_the_users, servers_in
from ninep_mcp.config.jsonc import is_remark
from ninep_mcp.config.values import Table
from ninep_mcp.errors import Error

_UNEXPANDED = ("context_servers", "mcp_servers", "tools", "desktop", "opencode")  # these give "${" no meaning
_IN_MS = ("claude", "gemini", "opencode")  # those whose timeout is in milliseconds
# These pass on their variables.
_INHERITING = ("claude", "servers", "gemini", "context_servers", "opencode", "tools", "mcporter")
_SAME = ("protocol", "inherit_env", "idle_timeout", "connect_timeout", "bare_read", "resource_sizes", "concurrency")
_BARE = r"(?<!:-)\$([A-Za-z_]\w*)"
_HELPERS = ("headersHelper", "http_headers_helper", "authProviderType")
_READ = """type transport disabled enabled command args env environment envFile env_vars cwd roots proxy headers oauth
http_headers env_http_headers bearer_token bearer_token_env_var auth scopes timeout tool_timeout_sec
startup_timeout_sec startup_timeout_ms"""
# These describe a server, say when to start it, or let more of it run without asking.
_HARMLESS = """name description source gallery version faviconUrl dev watchPaths lifecycle logging required
autoApprove alwaysAllow trust"""
_KNOWN = {*_READ.split(), *_HARMLESS.split(), *_SAME, *_HELPERS, *entries.URL_KEYS, *entries.FILES}


class Entries(NamedTuple):
    table: Table
    broken: dict[str, str]  # why each of those cannot be used
    notes: dict[str, list[str]]  # what import would say of each


def read_in_place(path: str) -> Entries:
    """Convert a file's entries in memory, to use it where it is. Raises Error for whatever spoils the whole file."""
    ours = Entries(Table(path), {}, {})
    is_global = is_the_users(path)
    for found in servers_in(path):
        notes = ours.notes.setdefault(found.name, [])
        if found.name in ours.table:
            notes.append("the file has a later entry of this name too, which is not used")
            continue
        entry: dict[str, object] = {}
        try:
            project = found.project or ("" if is_global else found.folder)
            entry = convert(found._replace(project=project), notes)
        except Error as error:
            if error.errno in (errno.ECANCELED, errno.ELOOP):  # it is switched off, or is our own bridge
                continue
            ours.broken[found.name] = error.message
        ours.table[found.name] = as_table(entry, path, found.table.lines.get(found.name, 0))
    return ours


def convert(found: Found, notes: list[str]) -> dict[str, Any]:
    """Raises Error with the reason to skip it. What the user should know about it goes in notes."""
    theirs = found.table.table(found.name)
    if theirs.truth("disabled") or not theirs.truth("enabled", default=True):
        raise Error(errno.ECANCELED, "it is disabled")
    if found.switched_off_by:
        raise Error(errno.ECANCELED, f"it is switched off by {found.switched_off_by}")
    theirs = _in_one_form(theirs)
    text = partial(_references, found, notes)

    def word(value: str, literal: Collection[str] = ()) -> str:
        if is_gemini:  # an unset $NAME stays as it is, as in ?$filter=x
            value = re.sub(_BARE, r"${\1:-$\1}", value)
        return text(value, literal)

    kind, is_gemini = entries.transport(theirs), found.dialect == "gemini"
    ours: dict[str, Any] = {"transport": kind}
    if kind == "stdio":
        words = entries.readings(theirs)[0]
        if os.path.basename(words[0].split()[0]) in ("mcpfs", "mcpd"):
            raise Error(errno.ELOOP, "it is a gateway to the other servers")
        from_file, written = _env_file(theirs, found, notes), {**_pairs(theirs, "env"), **_pairs(theirs, "environment")}
        env = from_file | written
        # A variable of the entry's own is for the server to expand, as mcp-remote does in its --header.
        own = {name for name, value in env.items() if f"${{{name}" not in value and name not in ("HOME", "PATH")}
        ours |= {"command": word(words[0]), "args": [word(each, own) for each in words[1:]]}
        ours["env"] = {"CLAUDE_PROJECT_DIR": found.project} if found.dialect == "claude" and found.project else {}
        if found.project and os.path.isdir(f"{found.project}/.claude-plugin"):
            ours["env"]["CLAUDE_PLUGIN_ROOT"] = found.project
            notes.append("it is a plugin's, and starts in the plugin's folder; set its cwd to start it in a project")
        ours["env"] |= {name: f"${{{name}:-}}" for name in _passed_on(theirs)}
        ours["env"] |= {name: value.replace("${", "$${") for name, value in from_file.items()}
        for name, value in written.items():  # for Gemini an unset variable is empty here
            ours["env"][name] = re.sub(r"\$\{(\w+)\}", r"${\1:-}", text(value)) if is_gemini else text(value)
        if found.dialect == "servers" and "PATH" in written:  # VS Code adds to it
            ours["env"]["PATH"] = f"{from_file.get('PATH', '${PATH}')}:{ours['env']['PATH']}"
        if found.dialect in _INHERITING and not theirs.truth("inherit_env"):
            notes.append("it inherits fewer variables than it did; see env and inherit_env in mcpfs(5)")
        cwd = text(theirs.text("cwd"))
        is_relative = found.project and not cwd.startswith(("~", "${"))
        ours["cwd"] = os.path.normpath(os.path.join(found.project, cwd)) if is_relative else cwd
    else:
        ours["url"] = word(next((theirs.text(key) for key in ("httpUrl", *entries.URL_KEYS) if theirs.get(key)), ""))
        if "${" not in ours["url"] and (problem := entries.url_problem(ours["url"].strip())):
            raise theirs.error("url", f"url {problem}")
        headers = {**_pairs(theirs, "headers"), **_pairs(theirs, "http_headers")}
        ours["headers"] = {name: text(value) for name, value in headers.items()}
        ours["headers"] |= {name: f"${{{each}:-}}" for name, each in _pairs(theirs, "env_http_headers").items()}
        if token := theirs.text("bearer_token"):
            ours["headers"]["Authorization"] = f"Bearer {text(token)}"
        if variable := theirs.text("bearer_token_env_var"):
            ours["headers"]["Authorization"] = f"Bearer ${{{variable}}}"
        notes += _login_notes(theirs, found.name)
    ours |= {key: theirs.text(key) for key in (*_SAME, "proxy", *entries.FILES) if theirs.get(key) is not None}
    ours |= {"roots": theirs.texts("roots"), **_timeouts(theirs, found.dialect)}
    notes += _restriction_notes(theirs, found)
    return {key: value for key, value in ours.items() if value or key == "args"}


def _in_one_form(entry: Table) -> Table:
    """Return an entry with one name for each key, and with what Zed and Continue nest moved up."""
    merged = {**entry, **entry.table("requestOptions"), "requestOptions": None}
    if isinstance(nested := entry.get("command"), Table):
        merged |= {**nested, "command": nested.get("path"), "path": None}
    renamed = {SYNONYMS.get(key, key): it for key, it in merged.items() if it is not None}
    table = as_table(renamed, entry.file, entry.line)
    table.lines = entry.lines
    return table


def _restriction_notes(entry: Table, found: Found) -> Iterator[str]:
    """Name all that is left out and is not known to be harmless. An empty list of what is allowed is a limit too."""
    for key, value in entry.items():
        denies = re.search("disabl|exclu|block|den[yi]|sandbox", key, re.I)
        limits_nothing = value in (("", {}, [], False) if denies else ("", {}, ["*"]))
        if not (key in _KNOWN or is_remark(key) or limits_nothing):
            yield f"its {key} is not carried over, so any limit that it sets is gone"
    for setting in found.limited_by:
        yield f"the setting {setting} is not carried over, so any limit that it sets on this server is gone"


def _login_notes(entry: Table, name: str) -> Iterator[str]:
    """Give the commands that do what an entry's settings for logging in did."""
    oauth, words = as_table(entry.get("oauth") or entry.get("auth")), ["mcpfs", "auth", name]
    if client := oauth.text("clientId") or oauth.text("client_id") or oauth.text("CLIENT_ID"):
        words += ["--client-id", client]
    if oauth.get("clientSecret") or oauth.get("client_secret") or oauth.get("CLIENT_SECRET"):
        words += ["--client-secret", "-"]
    port = oauth.text("callbackPort") or oauth.text("callback_port")
    if uri := oauth.text("redirectUri") or oauth.text("redirect_uri") or (port and f"http://localhost:{port}/callback"):
        words += ["--redirect-uri", uri]
    for table, key in ((oauth, "scope"), (oauth, "scopes"), (entry, "scopes")):
        words += [word for scope in " ".join(table.some(key)).split() for word in ("--scope", scope)]
    if words[3:]:
        yield f"to log in as it did, run: {shlex.join(words)}"
    for key in _HELPERS:
        if entry.get(key) and entry[key] != "dynamic_discovery":
            yield f"its {key} is not run; give its token to: {shlex.join(words[:3])} -"


def _passed_on(entry: Table) -> list[str]:
    """Return the names in Codex's env_vars, where each is a name or a map that has one."""
    if not isinstance(entry.get("env_vars"), list):
        return entry.texts("env_vars")
    return [each.text("name") if isinstance(each, Table) else str(each) for each in entry["env_vars"]]


def _pairs(entry: Table, key: str) -> dict[str, str]:
    table = entry.table(key)
    return {name: table.text(name) for name in table if table[name] is not None}


def env_file(entry: Table, found: Found) -> str:
    """Return the path of the file that an entry takes variables from, if any."""
    name = _references(found, [], entry.text("envFile"))
    return name and os.path.join(found.project or places.home(), os.path.expanduser(name))


def _env_file(entry: Table, found: Found, notes: list[str]) -> dict[str, str]:
    """Return the variables in an entry's envFile. None is expanded, as a password may hold a $."""
    if not (path := env_file(entry, found)):
        return {}
    text = read_text(path, path)
    if text is None:
        raise entry.error("envFile", f"its envFile {path} does not exist")
    from dotenv.parser import parse_stream  # here, as few entries have such a file

    lines = list(parse_stream(io.StringIO(text, newline=None)))
    for line in lines:
        if line.error:
            blank = line.original.string.removesuffix(line.original.string.lstrip()).count("\n")
            notes.append(f"{path}:{line.original.line + blank} is not NAME=VALUE, and is left out")
        elif "${" in (line.value or ""):
            notes.append(f"{line.key} in {path} is taken as it is written, with no variable expanded")
    return {line.key: line.value for line in lines if line.key and line.value is not None}


def _timeouts(entry: Table, dialect: str) -> dict[str, object]:
    keys = {"timeout": "timeout", "tool_timeout_sec": "timeout", "startup_timeout_sec": "connect_timeout"}
    found: dict[str, object] = {}
    for theirs, ours in {"startup_timeout_ms": "connect_timeout", **keys}.items():
        text = "" if isinstance(entry.get(theirs), Table) else entry.text(theirs).strip()
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
            # Editors differ on the unit of "timeout", but none of those that mean seconds allows over an hour.
            in_ms = theirs.endswith("_ms") or (theirs == "timeout" and (dialect in _IN_MS or float(text) > 3600))
            is_ignored = not float(text) or (dialect == "claude" and float(text) < 1000)
            text = "" if is_ignored else f"{text}{'ms' if in_ms else 's'}"
        if text:
            found[ours] = text
    return found


def _references(found: Found, notes: list[str], value: str, literal: Collection[str] = ()) -> str:
    """Their ways of naming a variable, as ours. One that is in literal is passed on as it is."""
    if found.dialect in _UNEXPANDED:
        value = value.replace("${", "$${")
        if found.dialect == "opencode":
            value = re.sub(r"\{(env|file):([^{}]+)\}", partial(_of_opencode, found, notes), value)
        return value
    if found.dialect == "gemini":
        value = re.sub(_BARE, r"${\1}", value)
    value = re.sub(r"^\$env:(\w+)$", r"${\1}", value) if found.dialect == "mcporter" else value
    value = re.sub(r"\$\{\{\s*(?:secrets|inputs)\.([^{}\s]+)\s*\}\}", r"${input:\1}", value)  # Continue's
    fixed = {"userHome": places.home(), "pathSeparator": "/", "/": "/", "extensionPath": found.folder}
    fixed["CLAUDE_PLUGIN_ROOT"] = found.project or found.folder
    if found.project:
        fixed |= dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd", "CLAUDE_PROJECT_DIR"), found.project)
        fixed["workspaceFolderBasename"] = os.path.basename(found.project)

    def ours(reference: re.Match[str]) -> str:
        name = reference[1]
        if name.startswith("input:"):
            key = re.sub(r"\W", "_", name.removeprefix("input:"))
            notes.append(f"it needs a value: mcpfs auth {found.name} --key {key} VALUE")
            return f"${{auth.{key}}}"
        if name.startswith("file:"):
            return _from_file(found, notes, name.removeprefix("file:"))
        if re.fullmatch(r"env:\w+", name) and found.dialect in ("servers", "windsurf"):  # unset is empty
            return f"${{{name}:-}}"
        if name not in fixed and re.match(r"workspace|cwd$|command:|config:", name):
            raise Error(errno.EINVAL, f"it uses {reference[0]}, which only its editor knows")
        if name in literal:
            notes.append(f"{reference[0]} is left in its arguments for it to expand, as its env has {name}")
            return f"${reference[0]}"
        return fixed.get(name, reference[0])

    return re.sub(r"\$\{([^{}]*)\}", ours, value)


def _of_opencode(found: Found, notes: list[str], reference: re.Match[str]) -> str:
    return f"${{{reference[2]}:-}}" if reference[1] == "env" else _from_file(found, notes, reference[2])


def _from_file(found: Found, notes: list[str], file: str) -> str:
    """Return a reference to a file's text, as a secret that is yet to be stored."""
    path = os.path.join(found.folder, os.path.expanduser(file))
    key = re.sub(r"\W", "_", f"file_{file}")
    command = shlex.join(["mcpfs", "auth", found.name, "--key", key, "-"])
    notes.append(f"it needs a value: {command} < {shlex.quote(path)}")
    return f"${{auth.{key}}}"

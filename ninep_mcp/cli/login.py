"""mcpfs auth with no token: check the login options, open the browser, and read an address that is pasted back."""

import contextlib
import errno
import os
import shlex
import shutil
import sys

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import Options
from ninep_mcp.config import keychain, load
from ninep_mcp.config.folder import Folder, read_text
from ninep_mcp.config.records import Broken, KeychainEntry, Remote
from ninep_mcp.errors import Error, UsageError
from ninep_mcp.login import flow
from ninep_mcp.login.browser import Callback
from ninep_mcp.mcp import challenge
from ninep_mcp.runtime.processes import in_thread, start_detached

_MAX_LINE = 65536


def log_in(folder: Folder, name: str, options: Options, client_secret: str) -> None:
    given = " ".join(options["--scope"])
    if set(scopes := challenge.scopes(given)) != set(given.split()):
        raise UsageError("a scope is printable ASCII with no quote or backslash; there may be 256")
    metadata, key_file = options["--client-metadata"] or "", options["--client-key"]
    if metadata and not (metadata.startswith("https://") and metadata[8:].partition("/")[2]):
        raise UsageError("--client-metadata takes an https URL with a path")
    key = read_text(key_file, key_file, limit=1 << 20) if key_file else ""
    if key_file and not key:
        raise UsageError(f"{key_file} is missing or empty")
    chosen = flow.LoginOptions(
        scopes=scopes,
        client_id=(options["--client-id"] or "").strip(),
        client_secret=client_secret,
        client_key=key or "",
        client_metadata=metadata,
        redirect_uri=options["--redirect-uri"] or "",
        machine=options["--client-credentials"],
        keychain=options["--keyring"],
    )
    browser = None if options["--no-browser"] else _browser()
    login = flow.log_in(folder, name, _target(folder, name), chosen, lambda callback: _send(callback, browser))
    output.complain(f"logged in to {name}" + (f", with the scope {login.granted}" if login.granted else ""))


def log_out(folder: Folder, name: str) -> None:
    target = None
    with contextlib.suppress(Error):
        target = _target(folder, name)
    problem = flow.log_out(folder, name, target)
    output.complain(f"logged out of {name}" + (f", but its tokens could not be revoked: {problem}" if problem else ""))


def _target(folder: Folder, name: str) -> Remote:
    target = load.one(folder, name).target
    if isinstance(target, KeychainEntry):
        target = target.opened({key: keychain.get(item) for key, item in target.items.items()}).target
    if isinstance(target, Broken):
        raise Error(errno.EINVAL, target.reason)
    if not isinstance(target, Remote):
        raise UsageError(f"{name} is a local program, which has no login; usage: mcpfs auth NAME TOKEN")
    return target


def _browser() -> list[str] | None:
    """Return the command that opens a browser, with %s for the URL, or None if there is none."""
    has_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    usual = "open" if sys.platform == "darwin" else "xdg-open" if has_screen else ""
    for line in [*os.environ.get("BROWSER", "").split(os.pathsep), usual]:
        try:
            words = [line] if shutil.which(line) else shlex.split(line)
        except ValueError:
            continue
        if words and shutil.which(words[0]):
            return words if "%s" in line else [*words, "%s"]
    return None


def _send(callback: Callback, browser: list[str] | None) -> None:
    try:
        command = [word.replace("%s", callback.start_url) for word in browser or ()]
        if command:
            start_detached(command)
    except OSError:
        command = []
    output.complain("if no browser opens, go to this address:" if command else "open this address in a browser:")
    print(callback.login_url, flush=True)
    if not command:
        output.complain("the browser ends on a page that may not load; paste that page's address here")
    with contextlib.suppress(OSError):  # the input is no terminal
        if not command or os.tcgetpgrp(0) == os.getpgrp():
            in_thread(_take_pasted, callback, not command)


def _take_pasted(callback: Callback, is_needed: bool) -> None:
    # Not sys.stdin, whose lock a thread must not hold at exit.
    with open(0, "rb", buffering=0, closefd=False) as lines:
        while line := lines.readline(_MAX_LINE):
            pasted = line.decode(errors="replace").strip(" \t\r\n'\"<>")
            if callback.offer(pasted):
                return
            if pasted:
                output.complain(f"that is not this login's answer, which begins with {callback.redirect_uri}?")
    if is_needed:
        callback.give_up()

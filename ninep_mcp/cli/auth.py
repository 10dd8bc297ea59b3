"""mcpfs auth: store a pasted secret, or log in."""

import errno
import getpass
import re
import sys

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import LOGIN_VALUES, Options, with_usage
from ninep_mcp.clientlib import editing
from ninep_mcp.config import keychain, store
from ninep_mcp.config.folder import Folder, decode, open_config
from ninep_mcp.errors import Error, UsageError

_MAX_SECRET = 1 << 20


@with_usage("""Usage: mcpfs auth [options] NAME [--] TOKEN
       mcpfs auth [options] [--scope SCOPE]... NAME

With a TOKEN, store a server's secret, which its entry uses as ${auth.token}; - reads it from standard input.
With none, log in to a remote server by OAuth. The daemon then renews the login by itself.

Options:
  --key KEY                store the secret as ${auth.KEY}
  --keyring                keep it, or the login, in the system's keychain
  --logout                 revoke and forget the login; if there is none, or with --key, forget the secret
  --no-browser             print the address to open, and take the one that the browser ends on
  --scope SCOPE            ask for this, and not for what the server suggests; earlier scopes are kept
  --client-id ID           a client that you have registered with the authorization server
  --client-secret SECRET   its secret; - reads it from standard input
  --client-key FILE        or its private key, as PEM
  --client-credentials     log in as that client itself, with no person or browser
  --client-metadata URL    a client metadata document that you host
  --redirect-uri URI       the loopback address that the client was registered with
""")
def auth_(options: Options) -> None:
    name, key, folder = options["NAME"], options["--key"], open_config(options["--config"])
    has_token = options["TOKEN"] is not None
    if key is not None and not re.fullmatch(r"\w[-\w.]*", key):
        raise UsageError(f"{key!r} cannot be a key; use letters, digits and _")
    if has_token and options["--logout"]:
        raise UsageError("--logout takes no TOKEN")
    if has_token or options["--logout"]:
        if stray := [name for name in ("--no-browser", "--client-credentials", *LOGIN_VALUES) if options[name]]:
            raise UsageError(f"{stray[0]} is for logging in, so it cannot go with a TOKEN or --logout")
    elif key is not None:
        raise UsageError("--key needs a TOKEN")
    elif options["--client-secret"] and options["--client-key"]:
        raise UsageError("give --client-secret or --client-key, not both")
    if options["--logout"]:
        _log_out(folder, name, key)
    elif has_token:
        editing.require(folder, name)
        _store(folder, name, key or "token", _secret(options["TOKEN"], "token"), in_keychain=options["--keyring"])
    else:
        from ninep_mcp.cli import login

        editing.require(folder, name)
        given = options["--client-secret"]
        login.log_in(folder, name, options, "" if given is None else _secret(given, "client secret", one_line=True))
    editing.apply(folder)


def _store(folder: Folder, name: str, key: str, value: str, *, in_keychain: bool) -> None:
    """Store a secret. One that is in the keychain stays there; its old item is removed once the file names the new."""
    if in_keychain or store.kept_item(folder, name, key):
        item = store.KeychainItem(keychain.new_item(name, key))
        keychain.put(item, value)
        value = item
    with folder.editing():
        old = store.kept_item(folder, name, key)
        store.put_auth(folder, name, key, value)
    _discard(old)
    if key == "token" and folder.has(store.login_file(name)):
        output.complain(f"stored, but the login to {name} is used until you give --logout")


def _log_out(folder: Folder, name: str, key: str | None) -> None:
    """Forget a server's login, or else its secret. The server need not be in the config any more."""
    if key is None and folder.has(store.login_file(name)):
        from ninep_mcp.cli import login

        login.log_out(folder, name)
        if "token" in store.read_auth(folder, name):
            output.complain("its stored token is used from now on; a second --logout forgets that too")
        return
    with folder.editing():
        if (key or "token") not in store.document(folder, store.auth_file(name)).root:
            editing.require(folder, name)
            if key is not None:
                raise Error(errno.ENOENT, f"{name} has no secret {key}")
            output.complain(f"{name} has no login and no token")
            return
        old = store.kept_item(folder, name, key or "token")
        store.remove_auth(folder, name, key or "token")
    _discard(old)


def _discard(item: str) -> None:
    try:
        if item:
            keychain.remove(item)
    except Error as error:
        output.complain(f"{error}; remove its item '{item}' by hand")


def _secret(given: str, what: str, *, one_line: bool = False) -> str:
    secret = (_read_secret(what, one_line) if given == "-" else given).strip()
    if not secret or "\0" in secret:
        raise UsageError(f"the {what} is empty" if not secret else f"the {what} holds a NUL")
    return secret


def _read_secret(what: str, one_line: bool) -> str:
    if sys.stdin.isatty():
        try:
            return getpass.getpass(f"{what.capitalize()}: ")
        except EOFError:
            return ""
    if one_line and not sys.stdin.seekable():  # the rest of a pipe may be the pasted address
        with open(0, "rb", buffering=0, closefd=False) as pipe:
            data = pipe.readline(_MAX_SECRET + 1)
    else:
        data = sys.stdin.buffer.read(_MAX_SECRET + 1)
    if len(data) > _MAX_SECRET:
        raise UsageError(f"the {what} is longer than {_MAX_SECRET} bytes")
    return decode(data, "standard input")

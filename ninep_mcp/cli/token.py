"""mcpfs token."""

import errno
import re
import secrets

from ninep_mcp.cli.usage import Options, with_usage
from ninep_mcp.clientlib import daemon, editing
from ninep_mcp.config import certificate, load, store
from ninep_mcp.config.folder import Folder, open_config
from ninep_mcp.config.records import OWNER, Config
from ninep_mcp.errors import Error, UsageError, require_known
from ninep_mcp.ninep import tls

_TOKEN = """Usage: mcpfs token [options] VIEW

Print the token that a TCP or HTTP client of this view must give, making one if there is none. For a view that
listens on tls!, the fingerprint of the daemon's certificate follows it, after a dot.

Options:
  --name NAME       one of several; the audit log and requests for approval show the name
  --rotate          make a new one; clients that came in with the old are dropped
  --revoke          remove it, and drop its clients
  --list            print the names; - is the token that has none
"""


@with_usage(_TOKEN)
def token_(options: Options) -> None:
    view, name, folder = options["VIEW"], options["--name"], open_config(options["--config"])
    if name is not None and not re.fullmatch(r"\w[-\w.@]{0,63}", name, re.ASCII):
        raise UsageError(f"{name!r} cannot name a token; use letters, digits, - and _")
    if options["--rotate"] + options["--revoke"] + options["--list"] > 1:
        raise UsageError("give only one of --rotate, --revoke and --list")
    with folder.editing():
        config, tokens = load.load(folder), store.document(folder, store.TOKENS)
        token = config.tokens.get(key := f"{view}/{name}" if name else view)
        require_known("view named", view, [OWNER, *config.views, *[view] * bool(token and options["--revoke"])])
        if options["--list"]:
            for its_view, _, its_name in (each.partition("/") for each in sorted(config.tokens)):
                if its_view == view:
                    print(its_name or "-")
            return
        if options["--revoke"]:
            if token is None:
                raise Error(errno.ENOENT, f"there is no such token; mcpfs token {view} --list gives the names")
            folder.write(store.TOKENS, tokens.without_member(tokens.root, key))
        elif options["--rotate"] or not token:
            folder.write(store.TOKENS, tokens.with_member(tokens.root, key, token := secrets.token_hex(20)))
    editing.apply(folder)
    if not options["--revoke"]:
        print(f"{token}.{fingerprint}" if (fingerprint := _fingerprint(folder, config, view)) else token)


def _fingerprint(folder: Folder, config: Config, view: str) -> str:
    """Return the fingerprint that the view's clients will be shown, or nothing if it has no listener with TLS."""
    if client := daemon.of_folder(folder.path):
        facts = daemon.facts(client)
        if any(each.startswith("tls!") for each in facts["views"].get(view, ())):
            return str(facts["fingerprint"])
    has_tls = view != OWNER and any(each.scheme == "tls" for each in config.views[view].listen)
    return tls.fingerprint(certificate.der(folder, config)) if has_tls else ""

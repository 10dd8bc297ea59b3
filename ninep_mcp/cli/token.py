"""mcpfs token."""

import secrets

from ninep_mcp.cli.usage import parse
from ninep_mcp.clientlib import daemon, editing
from ninep_mcp.config import certificate, load, store
from ninep_mcp.config.folder import Folder, open_config
from ninep_mcp.config.records import OWNER, Config
from ninep_mcp.errors import require_known
from ninep_mcp.ninep import tls

_TOKEN = """Usage: mcpfs token [options] VIEW

Print the token that a TCP client of this view must give, making one if there is none. For a view that listens
with TLS, the fingerprint of the daemon's certificate follows it, after a dot.

Options:
  --rotate          make a new one; clients that came in with the old are dropped
"""


def token_(words: list[str]) -> None:
    options = parse("token", _TOKEN, words)
    view, folder = options["VIEW"], open_config(options["--config"])
    with folder.editing():
        config = load.load(folder)
        require_known("view named", view, [OWNER, *config.views])
        token = config.tokens.get(view)
        if options["--rotate"] or not token:
            tokens = store.document(folder, store.TOKENS)
            folder.write(store.TOKENS, tokens.with_member(tokens.root, view, token := secrets.token_hex(20)))
    editing.apply(folder)
    print(f"{token}.{fingerprint}" if (fingerprint := _fingerprint(folder, config, view)) else token)


def _fingerprint(folder: Folder, config: Config, view: str) -> str:
    """Return the fingerprint that the view's clients will be shown, or nothing if it has no listener with TLS."""
    if client := daemon.of_folder(folder.path):
        facts = daemon.facts(client)
        if any(each.startswith("tls!") for each in facts["views"].get(view, ())):
            return str(facts["fingerprint"])
    has_tls = view != OWNER and any(each.is_tls for each in config.views[view].listen)
    return tls.fingerprint(certificate.der(folder, config)) if has_tls else ""

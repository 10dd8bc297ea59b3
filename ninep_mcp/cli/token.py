"""mcpfs token."""

import errno
import secrets

from ninep_mcp.cli.edit import apply, open_folder
from ninep_mcp.cli.usage import parse
from ninep_mcp.config import load, store
from ninep_mcp.config.records import OWNER
from ninep_mcp.errors import Error, suggestion

_TOKEN = """Usage: mcpfs token [options] VIEW

Print the token that a TCP client of this view must give, making one if there is none.

Options:
  --rotate          make a new one; clients that came in with the old are dropped
"""


def token_(words: list[str]) -> None:
    options = parse("token", _TOKEN, words)
    view, folder = options["VIEW"], open_folder(options)
    with folder.editing():
        config = load.load(folder)
        if view not in (known := [OWNER, *config.views]):
            raise Error(errno.ENOENT, f"there is no view named {view}{suggestion(view, known)}")
        token = config.tokens.get(view)
        if options["--rotate"] or not token:
            tokens = store.document(folder, store.TOKENS)
            folder.write(store.TOKENS, tokens.with_member(tokens.root, view, token := secrets.token_hex(20)))
    apply(folder)
    print(token)

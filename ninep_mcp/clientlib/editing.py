"""What the commands that edit the config share."""

import errno

from ninep_mcp.clientlib import daemon
from ninep_mcp.config import load
from ninep_mcp.config.folder import Folder
from ninep_mcp.errors import Error, suggestion


def apply(folder: Folder) -> None:
    if client := daemon.of_folder(folder.path):
        with client:
            try:
                client.write([".ctl"], b"reload")
            except Error as error:
                raise Error(error.errno, f"saved, but the daemon has not applied it: {error}") from None


def require(folder: Folder, name: str) -> None:
    known = list(load.read(folder).servers)
    if name not in known:
        raise Error(errno.ENOENT, f"there is no server {name}{suggestion(name, known) or '; mcpfs add makes one'}")

"""What the commands that edit the config share."""

from ninep_mcp.clientlib import daemon
from ninep_mcp.config import load
from ninep_mcp.config.folder import Folder
from ninep_mcp.errors import Error, require_known


def apply(folder: Folder) -> None:
    if client := daemon.of_folder(folder.path):
        with client:
            try:
                client.write([".ctl"], b"reload")
            except Error as error:
                raise Error(error.errno, f"saved, but the daemon has not applied it: {error}") from None


def require(folder: Folder, name: str) -> None:
    require_known("server", name, load.read(folder).servers, "; mcpfs add makes one")

"""What the commands that edit the config share."""

from ninep_mcp.clientlib import daemon, paths
from ninep_mcp.config import load
from ninep_mcp.config.folder import Folder
from ninep_mcp.errors import require_known


def apply(folder: Folder) -> None:
    if client := daemon.of_folder(folder.path):
        with client, paths.about("saved, but the daemon has not applied it"):
            client.write([".ctl"], b"reload")


def require(folder: Folder, name: str) -> None:
    require_known("server", name, load.read(folder).servers, "; mcpfs add makes one")

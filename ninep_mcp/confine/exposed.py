"""Find the secrets that lie outside the config folder: in variables, arguments and other programs' configs."""

import contextlib
import glob
from collections.abc import Mapping

from ninep_mcp.config import entries, foreign, load, places, registry, store
from ninep_mcp.config.folder import open_config
from ninep_mcp.config.secrets import MARKER, Masker, stored
from ninep_mcp.errors import Error


def secrets(config: str | None) -> tuple[frozenset[str], bool]:
    """Return the secrets of this config, and of the default one; and whether one is in a server's arguments."""
    found, is_in_arguments = set[str](), False
    for option in {config, places.default_config()}:
        if places.config_file(option) or places.has_config(places.config_folder(option)):
            with contextlib.suppress(Error), contextlib.closing(open_config(option)) as folder:
                for name in glob.glob(f"{store.AUTH}/*.json", dir_fd=folder.fd):  # also of servers that were removed
                    with contextlib.suppress(Error):
                        found.update(stored(store.read_auth_file(folder, name)))
                try:
                    loaded = load.load(folder, with_disabled=True)
                except Error:  # a view may use a variable that only the daemon has
                    loaded = load.load(folder, with_views=False, with_disabled=True)
                found.update(loaded.secrets)
                is_in_arguments |= loaded.has_secret_argument
    return frozenset(found), is_in_arguments


def variables(env: Mapping[str, str], secrets: frozenset[str]) -> list[str]:
    """Return the names whose values have a secret. Those that every server inherits, such as a proxy, are not its."""
    mask, common = Masker(secrets, MARKER), entries.INHERITED.split()
    return [name for name, value in env.items() if name not in common and name != "PWD" and mask(value) != value]


def files(project: str) -> list[str]:
    """Return the files that import reads or has read, and those of this project, whether or not they exist."""
    return [*foreign.usual_places(), *foreign.project_places(project), *registry.read()[registry.IMPORTED]]

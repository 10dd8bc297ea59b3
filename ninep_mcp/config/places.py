"""Where the config folder and the owner's socket are."""

import errno
import os
import pwd

from ninep_mcp.errors import Error, failing_as
from ninep_mcp.formats import address

DAEMON_FILE = ".daemon"  # in the config folder: the running daemon's pid and socket
PROJECTS = "projects"
PRIVATE_PREFIX = "mcpfs-private."  # of the temporary config folder of one program's daemon
_CONFIG_FILES = ("servers.json", "mcpfs.yaml", "tokens.json", "auth", PROJECTS)
_FILE_ENDINGS = (".json", ".jsonc", ".toml", ".yaml", ".yml")


def home() -> str:
    return os.path.expanduser("~")


def named_config(option: str | None) -> str | None:
    named = option or os.environ.get("MCPFS_CONFIG")
    return os.path.abspath(os.path.expanduser(named)) if named else None


def xdg_folder(variable: str, default: str) -> str:
    base = os.environ.get(variable, "")
    return os.path.join(base if os.path.isabs(base) else os.path.join(home(), default), "mcpfs")


def xdg_config() -> str:
    return xdg_folder("XDG_CONFIG_HOME", ".config")


def cache_folder() -> str:
    return xdg_folder("XDG_CACHE_HOME", ".cache")


def home_config() -> str:
    return os.path.join(home(), ".mcp", ".config")


def default_config() -> str:
    """Return the one of the two usual folders that has a config, or else a daemon. An empty one hides nothing."""
    new, old = xdg_config(), home_config()
    if has_config(new):
        return new
    return old if not os.path.isdir(new) or has_config(old) or os.path.exists(f"{old}/{DAEMON_FILE}") else new


def unused_config() -> str:
    """Return the older of the usual folders if both have a config, unless it is only our mount that shows one."""
    from ninep_mcp.runtime import mount_table

    new, old = xdg_config(), home_config()
    if not has_config(new) or any(mount_table.is_within(old, it.folder) for it in mount_table.read("9p")):
        return ""
    return old if has_config(old) and not os.path.samefile(old, new) else ""


def has_config(folder: str) -> bool:
    return any(os.path.lexists(f"{folder}/{name}") for name in _CONFIG_FILES)


def state_folder() -> str:
    return xdg_folder("XDG_STATE_HOME", ".local/state")


def is_confinement_off() -> bool:
    return os.environ.get("MCPFS_UNCONFINED") == "1"


def config_file(option: str | None) -> str | None:
    """Return the config if it is another program's file, such as a project's .mcp.json, and not a folder."""
    named = named_config(option)
    # One that is missing is known by its name, so that no folder is made in its place, and its daemon can be stopped.
    if named is None or not (os.path.isfile(named) or (named.endswith(_FILE_ENDINGS) and not os.path.exists(named))):
        return None
    return os.path.join(os.path.realpath(os.path.dirname(named)), os.path.basename(named))


def config_folder(option: str | None) -> str:
    """A file gets a folder of its own for its secrets. That is inside the default one, which is hidden from agents."""
    if file := config_file(option):
        return f"{default_config()}/{PROJECTS}/{digest(file, 24)}"
    return named_config(option) or default_config()


def daemons_folder() -> str:
    """Where each running daemon leaves the path of its socket, in a file named by its pid."""
    return os.path.join(state_folder(), "daemons")


def named_socket() -> str | None:
    named = os.environ.get("MCPFS_SOCKET")
    return unix_path(named) if named else None


def runtime_folder() -> str:
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    # su leaves the variable pointing at another user's folder.
    return f"{runtime}/mcpfs" if os.path.isabs(runtime) and os.access(runtime, os.W_OK) else fallback_folder()


def owner_socket() -> str:
    return named_socket() or unix_path(f"{runtime_folder()}/mcp")


def automatic_socket(config: str | None) -> str:
    """Return the socket for a daemon that a command starts. Only the default config folder gets the usual one."""
    folder = os.path.realpath(config_folder(config))
    if (named_socket() and not config_file(config)) or folder == os.path.realpath(default_config()):
        return owner_socket()
    return unix_path(f"{os.path.dirname(owner_socket())}/{digest(folder, 12)}/mcp")


def unix_path(text: str) -> str:
    path = address.parse(text).path
    if not path:
        raise Error(errno.EINVAL, f"the owner's socket must be a Unix socket; for {text}, set MCPFS_ADDRESS")
    return path


def plan9_namespace() -> str | None:
    """plan9port's name space folder, if it exists and is ours."""
    folder = os.environ.get("NAMESPACE")
    try:
        if not folder:
            display = os.environ["DISPLAY"].removesuffix(".0").replace("/", "_")
            folder = f"/tmp/ns.{pwd.getpwuid(os.getuid()).pw_name}.{display}"
        return os.path.abspath(folder) if os.stat(folder).st_uid == os.getuid() else None
    except (KeyError, OSError):
        return None


def make_socket_folder(socket: str) -> None:
    """Anyone can make a folder in /tmp first, and could then stand in for the daemon; so ours must be ours."""
    folder = os.path.dirname(socket)
    with failing_as(f"cannot make the socket's folder {folder}"):
        os.makedirs(folder, 0o700, exist_ok=True)
        found = os.lstat(folder)
    if folder == fallback_folder() and (found.st_uid != os.getuid() or found.st_mode & 0o077):
        raise Error(errno.EACCES, f"{folder} is not a private folder of this user; remove it, or set MCPFS_SOCKET")


def temporary_base() -> str:
    """Where to make a temporary folder that will hold a socket, whose path must be short."""
    import tempfile

    return base if len(base := tempfile.gettempdir()) < 70 else "/tmp"


def digest(path: str, length: int) -> str:
    import hashlib

    return hashlib.sha256(os.fsencode(path)).hexdigest()[:length]


def fallback_folder() -> str:
    return f"/tmp/mcpfs.{os.getuid()}"

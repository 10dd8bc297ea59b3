"""Mount the tree, through a relay or directly, and unmount it."""

import contextlib
import errno
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

import ninep_mcp
from ninep_mcp.clientlib import daemon
from ninep_mcp.clientlib.target import Target, Warn
from ninep_mcp.config import places, store
from ninep_mcp.config.folder import Folder
from ninep_mcp.errors import Error, failing_as, rewording
from ninep_mcp.formats import address
from ninep_mcp.mount import privilege, table
from ninep_mcp.ninep.client import Client
from ninep_mcp.ninep.codec import MAX_MSIZE
from ninep_mcp.relay.upstream import STOPPED
from ninep_mcp.runtime import mount_table
from ninep_mcp.runtime.processes import ENDINGS, on_endings, python_command, start_detached

_OPTIONS = f"version=9p2000.L,msize={MAX_MSIZE},cache=none,nosuid,nodev,{mount_table.MARK}"


def mount_command(source: str, folder: str, token: str = "") -> list[str]:
    if not source.startswith("tcp!"):
        return ["mount", "-t", "9p", "-o", f"trans=unix,{_OPTIONS}", source, folder]
    if not re.fullmatch(r"[-\w.]*", token, re.ASCII):
        raise Error(errno.EINVAL, "a token for a mount may have only letters, digits, - and _")
    where = address.parse(source)
    route = f"trans=tcp,port={where.port},aname={token}/{os.getuid()}"
    return ["mount", "-t", "9p", "-o", f"{route},{_OPTIONS}", where.host, folder]


def mount(folder: str, client: Client, target: Target, *, is_direct: bool) -> str | None:
    """Mount what the client is connected to, and return any complaint."""
    if is_direct:
        if client.address.startswith("tls!"):
            return "the kernel has no TLS for 9P, so leave out --direct"
        return privilege.run_as_root(mount_command(client.numeric_address, folder, client.token))
    places.make_socket_folder(places.owner_socket())
    path = places.unix_path(f"{os.path.dirname(places.owner_socket())}/relays/{os.urandom(4).hex()}")
    places.make_socket_folder(path)
    given = [f"--{name}={getattr(target, name)}" for name in target.given - {"token"}]
    command = python_command("ninep_mcp", "relay", "--for-mount", *given, path)
    env = {**os.environ, **({} if target.token is None else {"MCPFS_TOKEN": target.token})}
    child = start_detached(command, env=env, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    assert child.stdin is not None and child.stderr is not None
    with child.stdin:  # the relay ends after this block, unless something has connected and stays
        with child.stderr:
            said = child.stderr.read().decode(errors="replace").strip().removeprefix("mcpfs: ")
        if not os.path.exists(path):
            raise Error(errno.ENOTCONN, f"the relay did not start: {said}")
        return privilege.run_as_root(mount_command(path, folder))


def is_ours(mount: mount_table.Mount) -> bool:
    """Return whether mcpfs mount made it, or it was made by hand from the owner's socket or a view's default one."""
    socket = places.owner_socket()
    below = re.escape(os.path.dirname(socket)) + r"/(views|[0-9a-f]{12})/"  # the latter is another config folder's
    return bool(mount.marked or mount.source == socket or re.match(below, mount.source) or table.condition(mount).relay)


def make_way(folder: str, config: str | None, client: Client | None, warn: Warn) -> None:
    """Make the mount point, and check that the mount will hide nothing that mcpfs needs."""
    in_use = places.config_folder(config)
    movable = config is None and in_use == places.home_config()
    needed = {
        "the daemon's socket": client.address if client else places.owner_socket(),
        "the config folder": places.xdg_config() if movable else in_use,
        "mcpfs itself": ninep_mcp.__file__,
        "Python": sys.prefix,
    }
    for what, path in needed.items():
        if mount_table.is_within(os.path.realpath(path), folder):
            raise Error(errno.EINVAL, f"a mount on {folder} would hide {what} ({path})")
    with failing_as(f"cannot make {folder}"), rewording(FileExistsError, errno.ENOTDIR, f"{folder} is not a directory"):
        os.makedirs(folder, exist_ok=True)
    paths = in_use, os.path.dirname(in_use)
    if movable and any(mount_table.is_within(os.path.realpath(path), folder) for path in paths):
        _copy_config(in_use, places.xdg_config())
        if client is not None:
            client.write([".ctl"], b"reload")
        warn(f"the mount hides {in_use}, so the config is now in {places.xdg_config()}")


def _copy_config(old: str, new: str) -> None:
    """Copy the config folder atomically, because commands use the copy as soon as it exists."""
    os.makedirs(parent := os.path.dirname(new), exist_ok=True)
    with failing_as(f"cannot copy {old} to {new}"), TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as draft:
        if os.path.isdir(old):
            shutil.copytree(old, draft, ignore=shutil.ignore_patterns(places.DAEMON_FILE), dirs_exist_ok=True)
        if not places.has_config(draft):  # an empty folder would not be taken for the config
            Folder(draft).write(store.SERVERS, "{}\n")
        os.rename(draft, new)


def unmount(mount: mount_table.Mount, *, lazily: bool) -> None:
    os.chdir("/")
    if complaint := privilege.run_as_root(["umount", *(["-l"] if lazily else []), mount.folder]):
        raise Error(errno.EBUSY, f"cannot unmount {mount.folder}: {complaint}")


def release(source: str, target: Target) -> None:
    """Let the daemon that served a mount end, if it is ours and has no other client."""
    with contextlib.suppress(Error):
        owner = target.running() or (None if address.is_network(source) else daemon.at(source))
        if owner is None or source not in (sockets := daemon.sockets(daemon.report(owner))):
            return
        if any(each.address in sockets and each.health != table.DEAD for each in table.conditions(sockets)):
            return
        # The process that notifies, and after it the mount's connection, take a moment to go.
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline and any(it["kind"] == "notifier" for it in daemon.report(owner)["clients"]):
            time.sleep(0.05)
        time.sleep(0.2)
        daemon.ask_to_end(owner, "release")


def stay(folder: str, client: Client, warn: Warn) -> None:
    """Wait for a signal, an umount from elsewhere, mcpfs stop, or the death of the mount. Then unmount."""
    with contextlib.suppress(KeyboardInterrupt), open(mount_table.TABLE, "rb") as changes:
        on_endings()
        warn(f"mounted on {folder}; Ctrl-C unmounts")
        while table.at(folder) and not select.select([client], [], [changes])[0]:
            pass
        while (mount := table.at(folder)) and table.condition(mount).health not in (STOPPED, table.DEAD):
            select.select([], [], [changes], 1)
    for number in ENDINGS:
        signal.signal(number, signal.SIG_DFL)
    if mount := table.at(folder):
        unmount(mount, lazily=True)

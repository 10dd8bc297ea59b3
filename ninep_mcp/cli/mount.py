"""mcpfs mount and umount."""

import errno
import os
import shlex
import sys

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import REACH, Options, target_of, with_usage
from ninep_mcp.clientlib.target import Target
from ninep_mcp.config import places
from ninep_mcp.config.records import OWNER
from ninep_mcp.errors import Error
from ninep_mcp.export import launch
from ninep_mcp.mount import mounting, notify, table
from ninep_mcp.relay.upstream import CONNECTED

_INSTEAD = """These work without a mount:
  {mcpfs} export DIR        (a plain folder of the tools, which needs no root)
  {mcpfs} ls; {mcpfs} read PATH; {mcpfs} write PATH
  {mcpfs} call SERVER/TOOL key=value
  9p -a {socket} ls /        (plan9port, while the daemon runs)
  9pfuse {socket} DIR        (plan9port too: the whole tree, through FUSE)"""


@with_usage(f"""Usage: mcpfs mount [options] DIR

Mount the tree on DIR, starting the daemon if need be. Only mount(8) runs as root, through sudo. The mount goes
through a relay, so it outlives the daemon.

Options:
  -f                stay in the foreground, and unmount on Ctrl-C
  --direct          with no relay; the mount then dies with the daemon
  --notify          make inotify fire on a .result when a call finishes; this starts each server once
{REACH}""")
def mount_(options: Options) -> int:
    target, folder = target_of(options), os.path.realpath(options["DIR"])
    if not table.kernel_has_v9fs():
        return _no_v9fs(options, target)
    while (mount := table.at(folder)) and mounting.is_ours(mount) and table.condition(mount).health == table.DEAD:
        mounting.unmount(mount, lazily=True)
        output.complain(f"replacing the dead mount on {folder}")
    if not table.at(folder):
        mounting.make_way(folder, target.config, target.running() if target.address is None else None, output.complain)
    with target.connect(output.complain, foreground=options["-f"]) as client:
        if mount := table.at(folder):
            if (source := table.condition(mount).address) not in (client.address, client.numeric_address):
                raise Error(errno.EBUSY, f"{folder} already has a 9P mount, of {source}")
            output.complain(f"{folder} is already mounted")
        elif complaint := mounting.mount(folder, client, target, is_direct=options["--direct"]):
            client.close()
            mounting.release(client.address, target)
            if "unknown filesystem type" in complaint:
                return _no_v9fs(options, target)
            raise Error(errno.EPERM, f"cannot mount on {folder}: {complaint}")
        relayed = (mount := table.at(folder)) and table.condition(mount).relay and mount.source
        if options["--notify"]:
            notify.start(folder, *((relayed, "") if relayed else (client.address, client.token)))
        if options["-f"]:
            mounting.stay(folder, client, output.complain)
    if options["-f"]:
        mounting.release(client.address, target)
    return 0


@with_usage("""Usage: mcpfs umount [options] DIR

Unmount, or end an export. The last unmount also ends a daemon that a command started, unless it has other clients.
""")
def umount_(options: Options) -> None:
    folder = os.path.realpath(options["DIR"])
    mount = table.at(folder)
    if mount is None and launch.end(folder):
        return
    if mount is None or not mounting.is_ours(mount):
        raise Error(errno.EINVAL, f"{folder} is not an mcpfs mount, nor an exported folder")
    condition = table.condition(mount)
    mounting.unmount(mount, lazily=condition.health != CONNECTED)
    mounting.release(condition.address, target_of(options))


def _no_v9fs(options: Options, target: Target) -> int:
    """Say what works instead, for the same view: the owner's socket must not be handed to a sandbox by our advice."""
    path, view = places.automatic_socket(target.config), target.view
    path = path if view in (None, OWNER) else f"{os.path.dirname(path)}/views/{view}/mcp"
    where = target.address or path
    socket = shlex.quote(f"unix!{where}" if where.startswith("/") else where)
    reach = [word for name in ("--config", "--view", "--address") if options[name] for word in (name, options[name])]
    output.complain("this kernel has no v9fs, so it cannot mount a 9P tree")
    print(_INSTEAD.format(mcpfs=shlex.join(["mcpfs", *reach]), socket=socket), file=sys.stderr)
    return 1

"""mcpfs serve."""

import errno
import os
import sys

from ninep_mcp.cli import output
from ninep_mcp.cli.usage import Options, with_usage
from ninep_mcp.clientlib.daemon import BUSY
from ninep_mcp.config import places
from ninep_mcp.config.records import OWNER
from ninep_mcp.errors import Error


@with_usage("""Usage: mcpfs serve [options] [--listen ADDR]...

Run the daemon in the foreground. SIGTERM ends it, and SIGHUP reloads the config.

Options:
  --listen ADDR     also listen on [VIEW=]unix!PATH, VIEW=tcp!HOST!PORT, VIEW=tls!HOST!PORT or VIEW=URL
  --no-auth         TCP clients need no token; on loopback only
  --private DIR     for one client: keep everything in DIR, and end when standard input does
  --auto            end at the last umount, as a daemon started by another command does
  --transient       end with the last client, as a daemon started by mcpfs exec does
""")
def serve_(options: Options) -> int:
    _use_system_allocator()
    import logging  # only now, so that these are not loaded twice
    import shutil

    from ninep_mcp.daemon.main import Daemon

    logging.basicConfig(format="mcpfs: %(asctime)s %(message)s")
    if folder := options["--private"]:
        os.environ.update(MCPFS_SOCKET=f"{folder}/mcp", NAMESPACE=folder)
        daemon = Daemon(folder, [], automatic=False, no_auth=False, cache=folder)
        daemon.stop_at_end_of(sys.stdin.fileno())
        daemon.run(lambda views: print("ready", flush=True))
        if os.path.basename(folder).startswith(places.PRIVATE_PREFIX):  # the parent may have been killed
            shutil.rmtree(folder, ignore_errors=True)
        return 0
    if places.config_file(config := options["--config"]) and not places.named_socket():
        socket = places.automatic_socket(config)
        places.make_socket_folder(places.owner_socket())
        os.environ.update(MCPFS_SOCKET=socket, NAMESPACE=os.path.dirname(socket))
    try:
        daemon = Daemon(config, options["--listen"], automatic=options["--auto"], no_auth=options["--no-auth"])
    except Error as error:
        if error.errno == errno.EBUSY and options["--auto"]:
            return BUSY
        raise
    if options["--transient"]:
        daemon.stop_with_last_client()
    daemon.run(_say_where)
    return 0


def _use_system_allocator() -> None:
    """Start this command again with PYTHONMALLOC=malloc, unless that variable is set or the C library is not glibc.

    glibc can give back any free page. Python's own allocator keeps a megabyte for as long as one object is left in it,
    so a daemon would keep half of the memory that a crowd of calls had taken.
    """
    is_our_command = sys.orig_argv[1 - len(sys.argv) :] == sys.argv[1:]  # and not a program that has called main()
    if os.environ.pop("MCPFS_SET_ALLOCATOR", ""):
        os.environ.pop("PYTHONMALLOC", "")  # servers must not inherit it
    elif "PYTHONMALLOC" not in os.environ and "CS_GNU_LIBC_VERSION" in os.confstr_names and is_our_command:
        env = {**os.environ, "PYTHONMALLOC": "malloc", "MCPFS_SET_ALLOCATOR": "1"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], env)


def _say_where(views: dict[str, list[str]]) -> None:
    places = [where if view == OWNER else f"{view}={where}" for view in views for where in views[view]]
    output.complain(f"listening on {', '.join(places)}")

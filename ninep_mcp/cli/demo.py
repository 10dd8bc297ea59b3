"""mcpfs demo: show the basic use on a bundled server, with a temporary config and socket."""

import contextlib
import errno
import os
import select
import shlex
import subprocess
import sys
import tempfile

from ninep_mcp.cli.usage import Options, with_usage
from ninep_mcp.clientlib.target import Target
from ninep_mcp.config import places
from ninep_mcp.confine import launcher
from ninep_mcp.errors import Error
from ninep_mcp.mount import table
from ninep_mcp.mount.mounting import mount_command
from ninep_mcp.ninep.client import Client
from ninep_mcp.runtime.processes import on_endings, python_command

_EXEC = """exec --allow 'demo/word_*' -- sh -c 'cd "$MCPFS_DIR"; ls -R demo; demo.word_count text="in a box"'"""
# The remark to print, the standard input, the command, and the exit status that it must have.
_STEPS = (
    ("A server is a directory, and so is each of its tools.", "", "ls demo", 0),
    ("", "", "read demo/word_count/help", 0),
    ("Writing JSON to .call runs the tool.", '{"text": "to be or not to be"}', "write demo/word_count/.call", 0),
    ("", "", "read demo/word_count/.result", 0),
    ("A tool with no arguments runs when its .call is read.", "", "read demo/now/.call", 0),
    ("mcpfs call types its arguments by the schema.", "", "call demo/planets sort_by=diameter_km limit=3", 0),
    ("A failed call fails the write.", '{"zone": "Mars/Olympus"}', "write demo/now/.call", 1),
    ("", "", "read demo/.status", 0),
    ("A sandbox gets a plain folder of the tools that you allow. It needs no root, mount or socket.", "", _EXEC, 0),
)


@with_usage("""Usage: mcpfs demo [options]

Serve a bundled example server, and make some calls. Your config is not touched. At a terminal it keeps serving.
""")
def demo_(options: Options) -> None:
    on_endings()
    with tempfile.TemporaryDirectory(prefix="mcpfs-demo.", dir=places.temporary_base()) as folder:
        for name in ("MCPFS_VIEW", "MCPFS_ADDRESS"):
            os.environ.pop(name, None)
        os.environ.update(MCPFS_CONFIG=f"{folder}/config", MCPFS_SOCKET=f"{folder}/mcp")
        os.environ.update(NAMESPACE=folder, XDG_CACHE_HOME=folder, XDG_STATE_HOME=folder)
        if why_not := launcher.problem(f"{folder}/config"):
            print(f"# The demo has no keys, so it sets MCPFS_UNCONFINED=1. With yours, exec would refuse: {why_not}")
            os.environ["MCPFS_UNCONFINED"] = "1"
        _step("Add an MCP server.", "", shlex.join(["add", "demo", "--", *python_command("ninep_mcp.demo.server")]), 0)
        client, process = Target.of().start()
        try:
            for step in _STEPS:
                _step(*step)
            if sys.stdin.isatty() and sys.stdout.isatty():
                _keep_serving(client)
        finally:
            process.terminate()
            process.wait()


def _step(remark: str, given: str, command: str, status: int) -> None:
    if remark:
        print(f"\n# {remark}")
    print(f"$ {f'echo {shlex.quote(given)} | ' if given else ''}mcpfs {command}", flush=True)
    argv = python_command("ninep_mcp", *shlex.split(command))
    done = subprocess.run(argv, input=f"{given}\n".encode(), stderr=subprocess.STDOUT, check=False)
    if done.returncode != status:
        raise Error(errno.EIO, f"the demo failed: that command gave exit status {done.returncode}")


def _keep_serving(client: Client) -> None:
    socket = client.address
    print(f"\n# Still serving; Ctrl-C ends it. In another terminal, try:\nexport MCPFS_SOCKET={shlex.quote(socket)}")
    print("mcpfs call demo/now zone=Asia/Tokyo")
    print(shlex.join(["9p", "-a", f"unix!{socket}", "read", "demo/now/.call"]))
    if not table.kernel_has_v9fs():
        print("# This kernel has no v9fs. On one that has:")
    print(f"sudo {shlex.join(mount_command(socket, '/mnt'))}\ncat /mnt/demo/now/.call; sudo umount /mnt", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        select.select([client], [], [])

"""Run a private daemon with a temporary config. It ends when this process does, even if that is killed."""

import errno
import json
import os
import shlex
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Mapping

from ninep_mcp.config import places, store
from ninep_mcp.config.folder import Folder
from ninep_mcp.errors import Error, UsageError
from ninep_mcp.ninep.client import Client
from ninep_mcp.runtime.processes import python_command, start_detached

_kept: list["PrivateDaemon"] = []  # until this process exits


class PrivateDaemon:
    def __init__(self) -> None:
        self._folder = Folder(tempfile.mkdtemp(prefix=places.PRIVATE_PREFIX, dir=places.temporary_base()))
        self._folder.write(store.YAML, "audit: off\nshutdown_timeout: 1\n")
        self.socket = self._folder.where("mcp")
        command = python_command("ninep_mcp", "serve", "--private", self._folder.path)
        # It watches its standard input, which closes when we are gone, and removes the folder.
        process = start_detached(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=None, cwd="/")
        self.close = weakref.finalize(self, _end, process, self._folder, os.getpid())
        assert process.stdout is not None
        if not process.stdout.readline():
            self.close()
            raise Error(errno.ENOTCONN, "the private daemon did not start")

    def configure(self, servers: Mapping[str, object]) -> None:
        """Serve these entries, in which nothing is expanded."""
        self._folder.write(store.SERVERS, json.dumps({store.WRAPPER: servers}).replace("${", "$${"), durable=False)
        with Client(self.socket) as link:
            link.write([".ctl"], b"reload")


def serve_one(name: str, command: str | None, url: str | None) -> str:
    """Serve the command of --stdio, or else the URL, until this process exits. Return the socket."""
    entry: dict[str, object] = {"url": url}
    if command is not None:
        try:
            entry = {"command": shlex.split(command), "cwd": os.getcwd(), "inherit_env": True}
        except ValueError as error:
            raise UsageError(f"--stdio cannot be split into words: {str(error).lower()}") from None
    _kept.append(daemon := PrivateDaemon())
    daemon.configure({name: entry})
    return daemon.socket


def _end(process: "subprocess.Popen[bytes]", folder: Folder, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        process.terminate()
        process.communicate()
        folder.close()
        shutil.rmtree(folder.path, ignore_errors=True)

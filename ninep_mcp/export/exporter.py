"""Keep a folder in step with the tree's .export, and serve the calls that come from it."""

import contextlib
import errno
import json
import logging
import shlex
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

from ninep_mcp.clientlib.connector import NoSuchView, ViewConnector
from ninep_mcp.clientlib.pool import Pool
from ninep_mcp.config import places, registry
from ninep_mcp.errors import Error, failing_as
from ninep_mcp.export.calls import Calls
from ninep_mcp.export.folder import CALLS, PRIVATE, ExportFolder, File, Tree
from ninep_mcp.export.slots import MAX_SLOTS, Slots
from ninep_mcp.formats.names import native
from ninep_mcp.runtime.mount_table import is_within
from ninep_mcp.runtime.processes import allow_descriptors, in_thread
from ninep_mcp.schema import argv

_RETRY = 0.5
_NOTHING = {"anyone": False, "entries": [["text", "INDEX", ""]]}

log = logging.getLogger(__name__)


class Exporter:
    def __init__(self, connector: ViewConnector, path: str, *, for_all: bool = False) -> None:
        """Return once the folder is ready. for_all is for one that lies inside a private folder."""
        self._connector, self._for_all = connector, for_all
        self._readme = Path(__file__).with_name("README").read_bytes()
        self._folder = ExportFolder(path)
        if not is_within(path, places.cache_folder()):
            registry.add(registry.EXPORT, path)
        self._pool, self._copies = Pool(connector.connect), dict[tuple[str, str], bytes]()
        self._calls = Calls(connector, self._folder)
        with failing_as(f"cannot export to {path}"), contextlib.ExitStack() as on_failure:
            on_failure.callback(self._folder.close)
            allow_descriptors(8 * MAX_SLOTS)  # a slot has four FIFOs, its directory, and up to two connections
            self._states = self._watch()
            state = next(self._states)
            self._slots = Slots(self._folder.private, self._calls.serve)
            self._folder.add([PRIVATE], {"run.sh": File(argv.script(str(Path(__file__).with_name("run.sh"))).encode())})
            self._apply(state)
            on_failure.pop_all()

    def run(self, stop: int, on_ready: Callable[[], None]) -> None:
        """Serve until the descriptor stop is readable or the folder is removed. Then remove what was written."""
        with contextlib.closing(self._folder):
            try:
                in_thread(self._follow)
            except RuntimeError:
                raise Error(errno.EAGAIN, "the exporter cannot start a thread") from None
            on_ready()
            self._slots.run(stop, lambda: self._folder.is_gone)

    def _watch(self) -> Generator[dict[str, Any], None, None]:
        """Give each state of the folder, until the connection is lost."""
        with self._connector.open() as client:
            yield from map(json.loads, client.open([".export"]).lines())

    def _follow(self) -> None:
        """While the daemon is away the folder stays as it is. If the view is removed, the folder is emptied."""
        while True:
            try:
                try:
                    for state in self._states:
                        self._apply(state)
                except Error as error:
                    if isinstance(error, NoSuchView):
                        self._apply(_NOTHING)
            except OSError as error:
                log.warning("cannot update the exported folder: %s", error.strerror)
            self._states.close()
            time.sleep(_RETRY)
            self._states = self._watch()

    def _apply(self, state: dict[str, Any]) -> None:
        tree: Tree = {"README": File(self._readme)}
        programs, copies = set(), dict[tuple[str, str], bytes]()
        for kind, path, text in state["entries"]:
            *parents, name = steps = native(path).split("/")
            if any(step in ("", ".", "..", PRIVATE, CALLS) or "\0" in step for step in steps):
                raise Error(errno.EPROTO, f"the daemon named a path that is not allowed: {path!r}")
            if kind in ("run", "read"):
                programs.add(path)
                text = _stub(path)
            content = self._copy(path, text, copies) if kind == "copy" else text.encode(errors="replace")
            if content is None:
                continue
            directory: Any = tree
            for parent in parents:
                directory = directory.setdefault(parent, {})
            directory[name] = File(content, 0o555 if kind in ("run", "read", "program") else 0o444)
        tree.setdefault(".bin", {})
        self._calls.programs |= programs  # before they can be run
        self._folder.update(tree, anyone=state["anyone"] or self._for_all)
        self._calls.programs, self._copies = frozenset(programs), copies

    def _copy(self, path: str, digest: str, copies: dict[tuple[str, str], bytes]) -> bytes | None:
        """Return a skill's file, which is fetched only if it is new. None if it cannot be had, or fails its check."""
        try:
            if (path, digest) not in self._copies:
                with self._pool.connection() as client:
                    self._copies[path, digest] = client.read(path.split("/"))
        except Error as error:
            log.warning("left out %s: %s", path, error)
            return None
        return copies.setdefault((path, digest), self._copies[path, digest])


def _stub(path: str) -> str:
    """Return the text of a run, a .read or .search. Its path is only ever a quoted word."""
    return (
        "#!/bin/sh\ncase $0 in /*) here=${0%/*} ;; */*) here=./${0%/*} ;; *) here=. ;; esac\n"
        f"fifos=$here/{'../' * path.count('/')}{PRIVATE} tool={shlex.quote(path)}\n"
        f'[ -r "$fifos/run.sh" ] || {{ echo "run: nothing is exporting this folder" >&2; exit 3; }}\n'
        '. "$fifos/run.sh"\n'
    )

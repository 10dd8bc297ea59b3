"""Run an exporter in a process of its own, and a command that uses its folder."""

import errno
import fcntl
import glob
import json
import logging
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, NoReturn

from ninep_mcp.clientlib.connector import ViewConnector
from ninep_mcp.clientlib.target import view_note
from ninep_mcp.config import places
from ninep_mcp.config.folder import Folder
from ninep_mcp.confine import hidden, launcher
from ninep_mcp.errors import Error
from ninep_mcp.export.exporter import Exporter
from ninep_mcp.export.folder import ExportFolder, exporter_of
from ninep_mcp.runtime.processes import ENDINGS, die_by, on_endings

_PATIENCE = 60.0

Facts = dict[str, Any]


def serve(connector: ViewConnector, path: str, stop: int, on_ready: Callable[[], None], for_all: bool = False) -> None:
    """Export until a signal, or until the pipe stop is at its end. for_all is as in Exporter."""
    logging.basicConfig(format="mcpfs: %(asctime)s %(message)s")
    on_endings()
    with closing(connector):
        exporter = Exporter(connector, path, for_all=for_all)
        with suppress(KeyboardInterrupt):
            os.chdir("/")
            exporter.run(stop, on_ready)


def serve_in_background(
    connector: ViewConnector, folder: str, stop: tuple[int, int], *, scratch: str | None = None
) -> tuple[int, Callable[[], Facts]]:
    """Export in a new process. Return its pid, and what waits for it to be ready; that gives nothing if it failed."""

    def on_ready() -> None:
        found = {"view": connector.target.view, "address": connector.address, "token": connector.token}
        os.write(report, json.dumps(found | {"has_secret_argument": connector.facts["has_secret_argument"]}).encode())
        os.close(report)
        for fd in range(3):  # or it would keep a pipeline open
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)

    def facts() -> Facts:
        with open(reports, "rb") as pipe:
            return dict(json.loads(pipe.read() or b"{}"))

    reports, report = os.pipe()
    if pid := os.fork():
        os.close(report)
        return pid, facts
    status = 1
    try:
        os.setsid()
        kept = {report, stop[0], 0 if connector.job else stop[1]}  # only a job's exporter ends with us
        for fd in {int(name) for name in os.listdir("/proc/self/fd")} - kept - {0, 1, 2}:
            with suppress(OSError):
                os.close(fd)
        serve(connector, folder, stop[0], on_ready, for_all=scratch is not None)
        status = 0
    except Error as error:
        connector.warn(error.message)
        status = 2 if error.errno == errno.EINVAL else 1
    except Exception:
        logging.exception("fault in the exporter")
    finally:
        if scratch:
            _remove_if_empty(folder, scratch)
        sys.stderr.flush()
        os._exit(status)


def end(folder: str) -> bool:
    """End the export of a folder, and remove what it wrote. Returns False if the folder is no export."""
    if (pid := exporter_of(folder)) is None:
        return False
    deadline = time.monotonic() + _PATIENCE
    if pid:
        os.kill(pid, signal.SIGTERM)
    while pid and (exporter_of(folder) or os.path.exists(f"/proc/{pid}/fd/0")):
        if time.monotonic() > deadline:
            raise Error(errno.ETIMEDOUT, f"the exporter of {folder} (pid {pid}) has not ended")
        time.sleep(0.01)
    if exporter_of(folder) is not None:  # it was killed
        ExportFolder(folder, must_exist=True).close()
    return True


def execute(connector: ViewConnector, command: list[str], folder: str | None, exposed: Callable[[], Facts]) -> int:
    """Export a folder, run a command with it, and remove the folder. Return the command's status, or die as it did."""
    scratch, stop = None if folder else _scratch_folder(), os.pipe()
    folder = os.path.abspath(folder or f"{scratch}/mcp")
    pid, await_facts = serve_in_background(connector, folder, stop, scratch=scratch)
    status = None  # the command's, or minus the signal that killed it
    try:
        found = exposed()
        if facts := await_facts():  # or the exporter has failed, and said why
            status = _run(connector, _plan(connector, command, folder, found, facts), stop[1])
    finally:
        os.close(stop[1])  # as also happens if we are killed
        ended = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if scratch and os.path.exists(scratch):  # the exporter was killed
            end(folder)
            _remove_if_empty(folder, scratch)
        connector.release()
    if status is not None and -status in (*ENDINGS, signal.SIGKILL):
        die_by(-status)  # a shell acts on Ctrl-C only if its child has died of it
    return ended if status is None else status if status >= 0 else 128 - status


def _plan(connector: ViewConnector, command: list[str], folder: str, exposed: Facts, facts: Facts) -> launcher.Plan:
    assert connector.job is not None
    exposed["own_processes"] |= facts.pop("has_secret_argument")  # the daemon may have variables that we lack
    reach = {f"MCPFS_{name.upper()}": value for name, value in facts.items() if value}
    dropped = {"MCPFS_TOKEN", *exposed.pop("variables")}
    env = {name: value for name, value in os.environ.items() if name not in dropped} | reach
    env |= {"PATH": f"{folder}/.bin{os.pathsep}{os.environ.get('PATH', os.defpath)}", "MCPFS_DIR": folder}
    shown, notes = [folder, *_own_socket(facts["address"])], {view_note(): json.dumps(facts)}
    notes[f"{places.default_config()}/{places.DAEMON_FILE}"] = ""  # so that it is the default inside too
    config, mark = places.config_folder(connector.target.config), connector.job["mark"]
    return launcher.Plan([command], env, os.getcwd(), config, mark=mark, shown=shown, notes=notes, **exposed)


def _run(connector: ViewConnector, plan: launcher.Plan, stop: int) -> int:
    """Run the command in a child, as the launcher enters namespaces in which we could not clean up."""

    def become() -> NoReturn:
        status, program = 1, plan.commands[0][0]
        try:
            os.close(stop)
            if job["confined"]:
                launcher.run(plan._replace(terminal=terminal), signals, lambda: None)
            launcher.execute(plan, plan.commands[0], signals)
        except OSError as error:  # the message and the status are a shell's
            status = 127 if error.errno == errno.ENOENT else 126
            warn(f"{program}: {'command not found' if status == 127 and '/' not in program else error.strerror}")
        except Error as error:
            warn(f"{error}; or let it read your keys, with --unconfined")
        except BaseException:
            logging.exception("fault in the launcher")
        finally:
            os._exit(status)

    job, warn = connector.job or {}, connector.warn
    terminal = hidden.terminal() if job["asks"] else []
    signals = signal.pthread_sigmask(signal.SIG_BLOCK, launcher.AWAITED)
    if job["asks"]:
        from ninep_mcp.asking import session, watcher

        return session.run(become, watcher.Watcher(connector.target, job["id"]))
    return launcher.supervise(os.fork() or become())


def _own_socket(address: str) -> list[str]:
    """Return what to leave in sight of a view's socket: its folder if it has one, as that outlasts a restart."""
    folder = os.path.dirname(address)
    return [folder if os.path.dirname(folder).endswith("/views") else address] if address.startswith("/") else []


def _scratch_folder() -> str:
    """Make a private folder, and hold its lock. It is not in /tmp if that can be helped, as sandboxes may write there.

    Those whose locks are free were left by an exec that was killed, and are removed.
    """
    try:
        os.makedirs(base := places.cache_folder(), 0o700, exist_ok=True)
        draft = tempfile.mkdtemp(prefix="new.", dir=base)
    except OSError:
        draft = tempfile.mkdtemp(prefix="mcpfs-new.", dir=(base := tempfile.gettempdir()))
    fcntl.flock(os.open(draft, os.O_RDONLY), fcntl.LOCK_EX)
    os.rename(draft, scratch := f"{base}/{os.path.basename(draft).replace('new.', 'exec.')}")
    for other in glob.glob(f"{glob.escape(scratch.rpartition('.')[0])}.*"):
        with suppress(Error, OSError), closing(Folder(other, os.open(other, os.O_RDONLY))) as left:
            if os.fstat(left.fd).st_uid == os.getuid() and left.claim() and not exporter_of(f"{other}/mcp"):
                end(f"{other}/mcp")
                _remove_if_empty(f"{other}/mcp", other)
    return scratch


def _remove_if_empty(*folders: str) -> None:
    for folder in folders:
        with suppress(OSError):
            os.rmdir(folder)

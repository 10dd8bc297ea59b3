"""Find what is wrong with the config, servers, logins and views, each with its cure. No tool is called."""

import contextlib
import os
import shlex
import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

from ninep_mcp.config import store
from ninep_mcp.config.records import NO_JOB, Broken, Program, Server
from ninep_mcp.hub.hub import Hub
from ninep_mcp.hub.keys import PROMPTS, TOOLS
from ninep_mcp.hub.reports import review
from ninep_mcp.hub.search import index
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.hub.view import View
from ninep_mcp.runtime import threads
from ninep_mcp.runtime.job import Job
from ninep_mcp.runtime.waits import Deadline, Waiter

_DISK_SECONDS = 5.0

Json = dict[str, Any]


def examine(hub: Hub, folder: str, only: list[str], seconds: float, waiter: Waiter) -> Json:
    """Connect to the servers together, and list their tools anew. With only, nothing but those servers is looked at."""
    subjects = {hub.owner.backend(name): hub.owner for name in only or hub.owner.backends}
    for view in hub.views.values():
        own = [name for name in view.config.servers if name in view.backends and name in (only or [name])]
        subjects |= {view.backends[name]: view for name in own}
    deadline, jobs = Deadline(seconds), {it: Job(it.refresh) for it in subjects if it.config.target != Broken(NO_JOB)}
    servers, faults = [], []
    for backend, job in jobs.items():
        view, is_done = subjects[backend], waiter.wait(job.done, deadline.left)
        about = {"server": backend.config.name, "view": view.name}
        if is_done and job.error is None and backend.login[1] is None:
            servers.append({**about, "tools": len(tools.entries) if (tools := backend.last_list(TOOLS)) else 0})
            continue
        late = f"it has not answered in {seconds:g} s"
        fault = job.error.message if job.error else "it needs a login" if is_done else late
        faults.append({**about, "fault": fault, "cure": _cure(view, backend, folder, waiter)})
    return {"servers": servers, "faults": faults if only else [*_others(hub, folder, waiter), *faults]}


def _others(hub: Hub, folder: str, waiter: Waiter) -> Iterator[Json]:
    settings = os.path.join(folder, store.YAML)
    if hub.config_error:
        yield {"fault": hub.config_error, "cure": "edit the config; the change applies as soon as it is saved"}
    path = hub.config.audit
    if path and (problem := hub.audit.problem or threads.run(partial(_unwritable, path), waiter, _DISK_SECONDS)):
        yield {"fault": problem, "cure": f"set audit in {settings} to a file that is writable, or make {path} one"}
    for view in list(hub.views.values()):
        if not view.is_owner:
            index.ask_unseen(view, waiter, PROMPTS)
        for problem in review.problems(hub, view):
            cure = f"mend the view in {settings}; mcpfs view {view.name} shows what it has"
            yield {"view": view.name, "fault": problem, "cure": cure}


def _cure(view: View, backend: Backend, folder: str, waiter: Waiter) -> str:
    config = backend.config
    file = (config.folder and config.folder.project_file) or f"{folder}/{store.SERVERS} or {store.YAML}"
    if isinstance(config.target, Broken):
        return config.target.cure or f"mend its entry in {file}"
    if command := backend.login[1]:
        return command
    with contextlib.suppress(TimeoutError):
        if missing := threads.run(partial(_missing, config), waiter, _DISK_SECONDS):
            return f"{missing}, or mend its entry in {file}"
    logs = shlex.join(["mcpfs", "logs", *([] if view.is_owner else ["--view", view.name]), config.name])
    return f"see what it says with {logs}, and check its entry in {file}"


def _missing(config: Server) -> str:
    if not isinstance(program := config.target, Program):
        return ""
    if not os.path.isdir(program.cwd):
        return f"make the folder {program.cwd}"
    names = [os.path.join(program.cwd, words[0]) if "/" in words[0] else words[0] for words in program.commands]
    if any(shutil.which(name, path=program.env.get("PATH")) for name in names):
        return ""
    if "/" in names[-1]:
        path = names[-1]
        return shlex.join(["chmod", "+x", path]) if os.path.isfile(path) else f"put the program at {path}"
    return f"install {os.path.basename(names[-1])}; if it is only not on the daemon's PATH, run mcpfs stop"


def _unwritable(path: str) -> str:
    is_writable = os.access(path if os.path.exists(path) else os.path.dirname(path), os.W_OK)
    return "" if is_writable and not os.path.isdir(path) else f"cannot write the audit log {path}"

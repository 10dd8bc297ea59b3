"""Index a view's tools for searching. Only servers never seen are started, and a slow one does not delay the rest."""

from collections.abc import Callable, Iterator
from functools import partial
from weakref import WeakKeyDictionary

from ninep_mcp.hub.events import ServerState
from ninep_mcp.hub.keys import TOOLS
from ninep_mcp.hub.servers.backend import Backend
from ninep_mcp.hub.servers.lists import Catalogue
from ninep_mcp.hub.view import View
from ninep_mcp.runtime.job import Job
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.waits import Deadline, Flag, Waiter

PATIENCE = 5.0  # seconds from when a server is first asked, however many callers then wait for it


class _Asking:
    def __init__(self, identity: str) -> None:
        self.identity = identity
        self.jobs: dict[str, Job[Catalogue]] = {}
        self.deadline = Deadline(PATIENCE)


_asked: WeakKeyDictionary[Backend, _Asking] = WeakKeyDictionary()


def ask_unseen(view: View, waiter: Waiter, kind: str = TOOLS) -> None:
    for done, deadline in ask(view, kind, lambda backend: True):
        waiter.wait(done, deadline.left)


def ask(view: View, kind: str, is_asked: Callable[[Backend], bool]) -> list[tuple[Flag, Deadline]]:
    """Begin to fetch the lists that we lack or know to be stale. Return, for each, what to wait on and how long."""
    waits = []
    for backend in paced([backend for name, backend in view.backends.items() if view.shows(name, kind)]):
        is_stale = backend.client is not None and backend.cached_list(kind) is None
        if (backend.last_list(kind) is not None and not is_stale) or not is_asked(backend):
            continue
        asking = _asked.get(backend)
        if asking is None or asking.identity != backend.config.identity:
            asking = _asked[backend] = _Asking(backend.config.identity)
        job = asking.jobs.get(kind)
        if job is None or job.done.is_set:
            # One that has already used up its time, and is still starting or has failed, gets no more.
            has_failed = job is not None and job.error is not None
            if backend.state in (ServerState.CONNECTED, ServerState.DISCONNECTED) and not has_failed:
                asking.deadline = Deadline(PATIENCE)
            job = asking.jobs[kind] = Job(partial(backend.catalogue, kind))
        waits.append((job.done, asking.deadline))
    return waits


def sections(view: View, kind: str = TOOLS) -> Iterator[tuple[str, Catalogue | None, str]]:
    """Yield each server, its list as it is known now, and why there is none. One never asked is left out."""
    for name, backend in paced(view.backends.items()):
        tools = backend.last_list(kind) if view.shows(name, kind) else Catalogue()
        if tools is not None:
            yield name, view.visible(name, kind, tools) if view.shows(name, kind) else tools, ""
        elif backend in _asked:
            yield name, None, view.problem(backend) or "still starting; ask again in a moment"

"""Every tool of a view, for searching. It starts only servers that have never been seen, and none holds up the rest."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ninep_mcp.hub.backend import Backend
from ninep_mcp.hub.catalogue import TOOLS, Catalogue
from ninep_mcp.hub.job import Job
from ninep_mcp.hub.view import View
from ninep_mcp.schema.help import signature
from ninep_mcp.schema.shape import Shape
from ninep_mcp.waits import Deadline, Waiter

PATIENCE = 5.0  # from a server's first being asked, however many then wait for it
_MAX_SUMMARY = 160


class _Asking(NamedTuple):
    identity: str
    job: Job[Catalogue]
    deadline: Deadline


class Section(NamedTuple):
    server: str
    tools: Catalogue | None
    problem: str  # why there are none


_asked: WeakKeyDictionary[Backend, _Asking] = WeakKeyDictionary()


def ask_unseen(view: View, waiter: Waiter) -> None:
    backends = [backend for name, backend in view.backends.items() if view.shows(name, TOOLS)]
    for backend in backends:
        old = _asked.get(backend)
        is_new = old is None or old.identity != backend.config.identity
        if backend.known_tools() is None and (old is None or is_new or old.job.done.is_set):
            deadline = Deadline(PATIENCE) if old is None or is_new else old.deadline
            _asked[backend] = _Asking(backend.config.identity, Job(partial(backend.catalogue, TOOLS)), deadline)
    for backend in backends:
        if backend.known_tools() is None and backend in _asked:
            waiter.wait(_asked[backend].job.done, _asked[backend].deadline.left)
        elif backend.link.client is not None and backend.held() is None:  # its list has changed
            waiter.wait(Job(partial(backend.catalogue, TOOLS)).done, 1)


def sections(view: View) -> Iterator[Section]:
    """What is known now. A server that has never been asked has no section."""
    for name, backend in view.backends.items():
        tools = backend.known_tools() if view.shows(name, TOOLS) else Catalogue()
        if tools is not None:
            yield Section(name, view.visible(name, tools), "")
        elif backend in _asked:
            yield Section(name, None, view.problem(backend) or "still starting; ask again in a moment")


def digests(tools: Catalogue) -> list[dict[str, Any]]:
    """For each tool, what a search looks at and shows."""
    if digests not in tools.derived:
        tools.derived[digests] = [_digest(name, entry.fields()) for name, entry in tools.entries.items()]
    found: list[dict[str, Any]] = tools.derived[digests]
    return found


def _digest(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    description, shape = Shape(fields).description, Shape(fields.get("inputSchema"))
    first = " ".join(description.partition("\n\n")[0].split())
    sentence = first.partition(". ")[0]
    summary = first if len(first) <= _MAX_SUMMARY else f"{sentence}." if len(sentence) < _MAX_SUMMARY else ""
    return {
        "name": name,
        "signature": f"({signature(shape)})",
        "summary": summary or (first and first[: _MAX_SUMMARY - 3] + "..."),
        "description": description,
        "arguments": list(shape.properties),
    }

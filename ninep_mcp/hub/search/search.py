"""Find the best tools for a request. The tree and the bridge share this.

Each view has an index of only what it is granted, so not even a score tells of other tools. This module is imported at
the first search, and an index is dropped when it has not been used for a while.
"""

import contextlib
import errno
import sqlite3
import weakref
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import gevent
from gevent.subprocess import DEVNULL, PIPE, Popen

from ninep_mcp.config.records import Search
from ninep_mcp.errors import Error, rewording
from ninep_mcp.formats import jsontext
from ninep_mcp.hub.keys import Key
from ninep_mcp.hub.search import index
from ninep_mcp.hub.servers.lists import Catalogue, Entry
from ninep_mcp.hub.view import View
from ninep_mcp.runtime import threads
from ninep_mcp.runtime.heap import trim_soon
from ninep_mcp.runtime.job import Job
from ninep_mcp.runtime.pacing import Lock, paced
from ninep_mcp.runtime.processes import python_command
from ninep_mcp.runtime.waits import Deadline, Waiter
from ninep_mcp.schema.ranking import Document, WordIndex, best_of

_KEPT_SECONDS, _QUERY_SECONDS = 300.0, 30.0
_CANDIDATES = 100  # that each ranking gives, at least, when two are merged
_PATIENCE = 20.0  # seconds from the start of a piece of work, however many searches then wait for it
_MAX_WORK, _AFTER_FAILURE = 1800.0, 60.0  # seconds
_Cosines = dict[int, float]


class Found(NamedTuple):
    tools: list[tuple[str, Entry]]  # each with its server, best first
    note: str  # why the model was not used


class _Texts(list[str]):
    """The sentences of one view's tools. The process is sent each such list once."""


class _Embedder:
    """Asks the process of the semantic package which tools are nearest in meaning. It is started when needed."""

    def __init__(self, config: Search, cache_file: str) -> None:
        self.config, self._cache_file = config, cache_file
        self._process: Any = None
        self._sent: weakref.WeakValueDictionary[str, _Texts] = weakref.WeakValueDictionary()
        self._job: Job[_Cosines] | None = None
        self._deadline = self._pause = Deadline(0)
        self._idle_timer: gevent.Greenlet[[], None] | None = None

    def cosines(self, view: str, texts: _Texts, query: str, among: range, count: int, waiter: Waiter) -> _Cosines:
        """Return the nearest texts, by position. Raises Error if the model has failed, or is not ready in time."""
        while (job := self._job) is not None and not job.done.is_set:
            self._await(job, waiter)
        if job is not None and job.error is not None and self._pause.left:
            raise job.error.copy()
        request = {"view": view, "query": query, "among": [among.start, among.stop], "count": count}
        self._job, self._deadline = (job := Job(partial(self._ask, request, texts))), Deadline(_PATIENCE)
        self._await(job, waiter)
        return job.result(waiter)

    def close(self) -> None:
        process, self._process = self._process, None
        self._sent.clear()
        if process is not None:
            process.kill()

    def _await(self, job: Job[_Cosines], waiter: Waiter) -> None:
        if not waiter.wait(job.done, self._deadline.left):
            raise Error(errno.EAGAIN, "it is still loading, or reading the tools", public=True)

    def _ask(self, request: dict[str, Any], texts: _Texts, waiter: Waiter) -> _Cosines:
        if self._idle_timer is not None:
            self._idle_timer.kill(block=False)
        if self._process is not None and self._process.poll() is not None:
            self.close()
        if self._sent.get(request["view"]) is not texts:
            self._sent[request["view"]] = texts
            request["texts"] = list(texts)
        try:
            with gevent.Timeout(_MAX_WORK, TimeoutError("it took too long")):
                answer = self._exchange(jsontext.dumps({**request, "views": [*self._sent]}))
        except (OSError, ValueError) as error:
            answer = {"error": str(error)}
        if "cosines" not in answer:
            self.close()
            self._pause = Deadline(_AFTER_FAILURE)
            raise Error(errno.EIO, answer["error"])
        if self.config.idle_timeout is not None:
            self._idle_timer = gevent.spawn_later(self.config.idle_timeout, self.close)
        return dict(answer["cosines"])

    def _exchange(self, line: bytes) -> Any:
        command = python_command("ninep_mcp.semantic", self.config.model, self._cache_file)
        process = self._process or Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True)
        self._process = process
        assert process.stdin is not None and process.stdout is not None
        with contextlib.suppress(BrokenPipeError):  # it has said why
            process.stdin.write(line + b"\n")
            process.stdin.flush()
        return jsontext.loads(process.stdout.readline() or b'{"error": "its process has ended"}')


class _Index:
    def __init__(self, lists: dict[str, Catalogue], *, with_texts: bool) -> None:
        self.lists, self.with_texts = lists, with_texts
        self.tools: list[tuple[str, Entry]] = []
        self.ranges: dict[str, range] = {}
        self.named: dict[str, list[int]] = {}  # the tools that have each name, in lower case
        self.texts = _Texts()
        self.words = WordIndex(paced(self._documents()))

    def _documents(self) -> Iterator[Document]:
        for server, tools in self.lists.items():
            self.ranges[server] = range(len(self.tools), len(self.tools) + len(tools.entries))
            for entry in tools.entries.values():
                document = Document.of(server, entry.fields())
                self.named.setdefault(entry.name.lower(), []).append(len(self.tools))
                self.tools.append((server, entry))
                self.texts += [document.sentence] * self.with_texts
                yield document

    def exact(self, query: str, among: range) -> list[int]:
        """Return the tools that the query names, as TOOL or SERVER/TOOL. Those in the same case come first."""
        server, _, name = query.rpartition("/")
        found = [at for at in self.named.get(name.lower(), ()) if server in ("", self.tools[at][0])]
        found = self.named.get(query.lower(), found)  # a tool's own name may have a slash
        return sorted((at for at in found if at in among), key=lambda at: self.tools[at][1].name not in (name, query))


class _Searcher:
    """One view's index. Its searches take turns, so that a view has at most one of the threads."""

    def __init__(self) -> None:
        self.index: _Index | None = None
        self.lock = Lock()
        self.expiry = gevent.get_hub().loop.timer(_KEPT_SECONDS, _KEPT_SECONDS)


_searchers = defaultdict[View, _Searcher](_Searcher)
_embedders: list[_Embedder] = []  # at most one


def search(view: View, query: str, count: int, waiter: Waiter, server: str | None = None) -> Found:
    """Return the best tools among the lists that are known. Call index.ask_unseen first."""
    searcher = _searchers[view]
    searcher.expiry.again(_forget, view)
    embedder, note, cosines = _embedder(view), "", {}
    with searcher.lock:
        waiter.check()
        lists = {name: tools for name, tools, _ in index.sections(view) if tools and tools.entries}
        try:
            if (known := searcher.index) is None or (known.lists, known.with_texts) != (lists, bool(embedder)):
                known = searcher.index = _Index(lists, with_texts=bool(embedder))
        except sqlite3.Error as error:
            raise Error(errno.ENOTSUP, f"this Python's SQLite cannot search: {error}") from None
        among = range(len(known.tools)) if server is None else known.ranges.get(server, range(0))
        wanted = max(count, _CANDIDATES) if embedder else count
        with rewording(TimeoutError, errno.EAGAIN, "the daemon is too busy to search"):
            by_words = threads.run(partial(known.words.scores, query, among, wanted), waiter, _QUERY_SECONDS)
    try:
        if embedder and among:
            cosines = embedder.cosines(view.name, known.texts, query, among, wanted, waiter)
    except Error as error:
        note = "ranked by words alone, as the model cannot be used" + f": {error}" * (view.is_owner or error.public)
    ranked = dict.fromkeys([*known.exact(query.strip(), among), *best_of(by_words, cosines, count)])
    best = (known.tools[at] for at in [*ranked][:count])
    return Found([(name, entry) for name, entry in best if view.has(Key(name, entry.name), entry)], note)


def _embedder(view: View) -> _Embedder | None:
    config, cache_file = view.search
    if _embedders and _embedders[0].config != config:
        _embedders.pop().close()
    if config.model and not _embedders:
        _embedders.append(_Embedder(config, cache_file))
    return _embedders[0] if _embedders else None


def _forget(view: View) -> None:
    _searchers.pop(view).expiry.close()
    trim_soon()

""".resources and .skills: a server's resources as plain files, laid out by their URIs or by its skills.

Sizes are true, because tar, mmap and DuckDB take size 0 for an empty file.
"""

import errno
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from ninep_mcp.errors import Error
from ninep_mcp.formats import names
from ninep_mcp.fs.files import READ, Content, Directory, Maker, Snapshot, list_file, one_line, time_of
from ninep_mcp.hub.keys import RESOURCES, SKILLS, TEMPLATES
from ninep_mcp.hub.servers import resources, skills
from ninep_mcp.hub.servers.lists import Catalogue
from ninep_mcp.ninep.node import STARTED, Handle, Node
from ninep_mcp.runtime.heap import trim_soon
from ninep_mcp.runtime.pacing import paced
from ninep_mcp.runtime.waits import Waiter

_MAX_DEPTH = 64
_HASHED = re.compile(r"~[0-9a-f]{16}\Z")


class _Layout(NamedTuple):
    folders: dict[tuple[str, ...], dict[str, str | None]]  # each entry is a URI, or None for a folder
    left_out: dict[str, str]  # the URIs with no path of their own, by their names in .uri


def path_of(uri: str) -> tuple[str, ...]:
    scheme = re.match(r"([A-Za-z][-+.A-Za-z0-9]*):", uri)
    steps = [scheme[1], *uri[scheme.end() :].split("/")] if scheme else uri.split("/")
    return tuple(names.escape(_unquoted(step)) for step in steps if step)


def _unquoted(step: str) -> str:
    try:
        return unquote(step, errors="strict")
    except UnicodeDecodeError:
        return step


def _layout(catalogue: Catalogue) -> _Layout:
    """Give each resource a path. Where paths collide, a folder wins over a file, and an earlier file over a later."""
    paths = {uri: path for uri in paced(catalogue.entries) if 0 < len(path := path_of(uri)) <= _MAX_DEPTH}
    folders: dict[tuple[str, ...], dict[str, str | None]] = {(): {}}
    for path in paced(paths.values()):
        for depth in range(1, len(path)):
            folders[path[: depth - 1]][path[depth - 1]] = None
            folders.setdefault(path[:depth], {})
    placed = {uri for uri, path in paced(paths.items()) if folders[path[:-1]].setdefault(path[-1], uri) == uri}
    return _Layout(folders, {_encoded(uri): uri for uri in paced(catalogue.entries) if uri not in placed})


def _cut_names(catalogue: Catalogue) -> dict[str, str]:
    """Return the URIs whose names in .uri end in a hash, by those names."""
    return {name: uri for uri in paced(catalogue.entries) if _HASHED.search(name := _encoded(uri))}


def _encoded(uri: str) -> str:
    return names.cut(names.encode_uri(uri))


class ResourcesDirectory(Directory):
    """A folder in the layout by URI. Only the top one has the files in the table."""

    def __init__(self, parent: Directory, name: str, steps: tuple[str, ...] = ()) -> None:
        super().__init__(parent, name)
        self.steps = steps

    def check(self) -> None:
        self.view.backend(self.key.server, RESOURCES)

    def has(self, name: str) -> bool:
        return not self.steps

    def find(self, name: str, waiter: Waiter) -> Node | None:
        entries = {} if name.startswith(".") else self._entries(waiter)
        return self._node(name, entries[name]) if name in entries else None

    def others(self, waiter: Waiter) -> Iterable[Node]:
        return (self._node(name, uri) for name, uri in self._entries(waiter).items())

    def listed(self, waiter: Waiter) -> Catalogue:
        return self.view.catalogue(self.key.server, RESOURCES, waiter)

    def _entries(self, waiter: Waiter) -> Mapping[str, str | None]:
        return self.listed(waiter).derive(_layout).folders.get(self.steps, {})

    def _node(self, name: str, uri: str | None) -> Node:
        return self._file(name, uri) if uri else type(self)(self, name, (*self.steps, name))

    def _file(self, name: str, uri: str) -> Node:
        return _Resource(self, name, uri)

    table: Mapping[str, Maker] = {
        ".index": lambda self, name: list_file(self, name, RESOURCES),
        ".templates": lambda self, name: list_file(self, name, TEMPLATES),
        ".uri": lambda self, name: _ByUri(self, name),
        ".json": lambda self, name: _ByUri(self, name),
    }


class _ByUri(Directory):
    """A folder in which any percent-encoded URI can be opened. Only those that have no other path are listed."""

    parent: ResourcesDirectory

    def find(self, name: str, waiter: Waiter) -> Node | None:
        uri = None
        if _HASHED.search(name):
            uri = self.parent.listed(waiter).derive(_cut_names).get(name)
        if uri is None and name.startswith("."):  # a program looking for .git
            return None
        return _Resource(self, name, uri or _unquoted(name), whole=self.name == ".json")

    def others(self, waiter: Waiter) -> Iterable[Node]:
        left_out = self.parent.listed(waiter).derive(_layout).left_out if self.name == ".uri" else {}
        return (_Resource(self, name, uri) for name, uri in left_out.items())


class _Resource(Node):
    def __init__(self, parent: Directory, name: str, uri: str, *, whole: bool = False) -> None:
        super().__init__(parent, name, READ)
        self._view, self._server, self._uri, self._whole = parent.view, parent.key.server, uri, whole
        # Linux sends fstat to the fid that an open was cloned from, which has this same node.
        self._opened: list[resources.Snapshot] = []

    def stat(self, waiter: Waiter) -> tuple[int, int]:
        if self._opened or self._view.backend(self._server).config.settings.resource_sizes == "lazy":
            return self.stat_in_listing(waiter)
        return self._facts(self._fetch(waiter))

    def stat_in_listing(self, waiter: Waiter) -> tuple[int, int]:
        recent = self._view.recent_resource(self._server, self._uri, whole=self._whole)
        snapshot = self._opened[-1] if self._opened else recent
        return (0, STARTED) if snapshot is None else self._facts(snapshot)

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        snapshot = self._fetch(waiter)
        self._opened.append(snapshot)

        def close() -> None:
            self._opened.remove(snapshot)
            trim_soon()

        return Snapshot(snapshot.data, close)

    def _facts(self, snapshot: resources.Snapshot) -> tuple[int, int]:
        return len(snapshot.data), time_of(self._view, self, snapshot.data)

    def _fetch(self, waiter: Waiter) -> resources.Snapshot:
        try:
            return self._view.resource(self._server, self._uri, waiter, whole=self._whole)
        except Error as error:
            if error.errno == errno.ENOENT:
                raise Error(errno.ENOENT, f"there is no such resource: {error}") from None
            raise


class SkillsDirectory(ResourcesDirectory):
    """A folder in the layout by skill. A file is fetched when opened, and checked against its digest."""

    def layout(self, waiter: Waiter) -> skills.Layout:
        return self.view.catalogue(self.key.server, SKILLS, waiter).derive(skills.layout)

    def _entries(self, waiter: Waiter) -> Mapping[str, str | None]:
        return self.layout(waiter).folders.get(self.steps, {})

    def _file(self, name: str, uri: str) -> Node:
        return _SkillFile(self, name)

    def _skipped(self, waiter: Waiter) -> bytes:
        return "".join(f"{one_line(each)}\n" for each in self.layout(waiter).problems).encode()

    table: Mapping[str, Maker] = {
        ".index": lambda self, name: list_file(self, name, SKILLS),
        ".skipped": lambda self, name: Content(self, name, self._skipped),
    }


class _SkillFile(Node):
    def __init__(self, parent: SkillsDirectory, name: str) -> None:
        super().__init__(parent, name, READ)
        self._folder, self._view = parent, parent.view

    def stat(self, waiter: Waiter) -> tuple[int, int]:
        """The size is the one that is listed, unless masking may change it."""
        file = self._listed(waiter)
        size = len(self._fetch(waiter).data) if self._view.config.mask_secrets else file.size
        return size, time_of(self._view, self, file.digest.encode())

    def open(self, reading: bool, writing: bool, waiter: Waiter) -> Handle:
        kept = [self._fetch(waiter)]  # it counts against the view for as long as it is referred to
        return Snapshot(kept[0].data, kept.clear)

    def _listed(self, waiter: Waiter) -> skills.File:
        if (file := self._folder.layout(waiter).files.get((*self._folder.steps, self.name))) is None:
            raise Error(errno.ENOENT)
        return file

    def _fetch(self, waiter: Waiter, *, is_last_try: bool = False) -> resources.Snapshot:
        """After a mismatch the skills are listed again, once, as the file may only have been updated."""
        file, server = self._listed(waiter), self._folder.key.server
        try:
            snapshot = self._view.resource(server, file.uri, waiter, digest=file.digest)
            entry = self._view.catalogue(server, SKILLS, waiter).entries.get(file.uri)
            if entry is not None and not skills.has_listed_frontmatter(entry, snapshot.data):
                raise Error(errno.EBADMSG, "the file does not have the frontmatter that its skill lists")
        except Error as error:
            if error.errno != errno.EBADMSG:
                raise
            if is_last_try:
                raise Error(errno.EIO, error.message) from None
            self._view.backend(server).invalidate_list(SKILLS)
            return self._fetch(waiter, is_last_try=True)
        if len(snapshot.data) != file.size and not self._view.config.mask_secrets:
            raise Error(errno.EIO, "the file does not have the size that its skill lists")
        return snapshot

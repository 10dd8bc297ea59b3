"""Lay out a server's skills as files. A skill whose entry is unsound is left out whole, with the reason."""

import re
from collections import Counter
from typing import NamedTuple
from urllib.parse import unquote

from ninep_mcp.config.values import Boolean, Number
from ninep_mcp.errors import Error
from ninep_mcp.formats import names
from ninep_mcp.hub.servers.lists import Catalogue, Entry
from ninep_mcp.runtime.pacing import paced

MAX_FILES, MAX_SIZE = 512, 16 << 20  # of one skill, as in the specification
_MAX_DEPTH = 32
_MAIN = "SKILL.md"
_MAX_FRONTMATTER = 16 << 10  # bytes; parsing it holds up the event loop
_FRONTMATTER = re.compile(rb"(?:\xef\xbb\xbf)?---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)

Path = tuple[str, ...]


class File(NamedTuple):
    uri: str
    digest: str
    size: int


class Layout(NamedTuple):
    files: dict[Path, File]
    folders: dict[Path, dict[str, str | None]]  # each entry is a URI, or None for a folder
    problems: list[str]


def layout(catalogue: Catalogue) -> Layout:
    """A skill's folder has its name; or its whole URI, where two skills have the same name."""
    found = Layout({}, {(): {}}, [])
    roots = {uri: uri.removesuffix(f"/{_MAIN}") for uri in paced(catalogue.entries)}
    counts = Counter(unquote(root.rpartition("/")[2]) for root in paced(roots.values()))
    for uri, root in paced(roots.items()):
        name = unquote(root.rpartition("/")[2])
        folder = names.escape(name if counts[name] == 1 else root)
        try:
            if not name or root == uri or folder in found.folders[()]:
                raise ValueError(f"its URI does not end in a name of its own and {_MAIN}")
            files = _files(catalogue.entries[uri], root)
        except ValueError as error:
            found.problems.append(f"{uri[:300]}: {error}")
            continue
        for steps, file in files.items():
            found.files[path := (folder, *steps)] = file
            for depth, step in enumerate(path):
                found.folders.setdefault(path[:depth], {})[step] = file.uri if depth == len(steps) else None
    return found


def has_listed_frontmatter(entry: Entry, data: bytes) -> bool:
    """Return whether a SKILL.md has exactly the frontmatter of its entry, by which a person may have judged it."""
    from ninep_mcp.config import yamlfile  # here, as it loads PyYAML

    try:
        found = _FRONTMATTER.match(data[:_MAX_FRONTMATTER])
        return bool(found and _is_same(yamlfile.parse(found[1].decode(), _MAIN), entry.fields().get("frontmatter")))
    except (Error, ValueError, RecursionError):
        return False


def _is_same(written: object, listed: object) -> bool:
    """Compare YAML with JSON. Parsers differ on the type of a word such as yes, and on a block's last newline."""
    import yaml

    if isinstance(written, dict) and isinstance(listed, dict):
        return written.keys() == listed.keys() and all(_is_same(written[key], listed[key]) for key in listed)
    if isinstance(written, list) and isinstance(listed, list):
        return len(written) == len(listed) and all(map(_is_same, written, listed))
    if isinstance(written, str) and isinstance(listed, str):
        return written.rstrip("\n") == listed.rstrip("\n")
    is_word = isinstance(written, Boolean | Number) and re.fullmatch(r"[-+.]*\w[-+.\w]*", written)
    return bool(yaml.safe_load(str(written)) == listed) if is_word else written == listed


def _files(entry: Entry, root: str) -> dict[Path, File]:
    listed, files = entry.fields().get("resources"), {}
    if not isinstance(listed, list):
        raise ValueError("it gives no digests, so it cannot be checked; its files are still resources")
    if len(listed) > MAX_FILES:
        raise ValueError(f"it has more than {MAX_FILES} files")
    for each in listed:
        uri, digest, size = (each.get(key) if isinstance(each, dict) else None for key in File._fields)
        if not (isinstance(uri, str) and re.fullmatch("sha256:[0-9a-f]{64}", str(digest)) and type(size) is int):
            raise ValueError("one of its files lacks a URI, a digest or a size")
        steps = [unquote(step) for step in uri.removeprefix(f"{root}/").split("/")]
        if not uri.startswith(f"{root}/") or any(it in ("", ".", "..") or re.search(r"[/\\]", it) for it in steps):
            raise ValueError(f"{uri[:300]} is not inside it")
        files[tuple(map(names.escape, steps))] = File(uri, str(digest), max(0, size))
    if (_MAIN,) not in files:
        raise ValueError(f"it does not list its {_MAIN}")
    if sum(file.size for file in files.values()) > MAX_SIZE or max(map(len, files)) > _MAX_DEPTH:
        raise ValueError(f"it has more than {MAX_SIZE >> 20} MiB, or {_MAX_DEPTH} levels")
    if any(path[:depth] in files for path in files for depth in range(1, len(path))):
        raise ValueError("one of its paths is both a file and a folder")
    return files

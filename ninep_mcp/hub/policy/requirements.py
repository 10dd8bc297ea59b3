"""Test one value against a rule's requirement, and say in words what it allows. In doubt, a value fails."""

import contextlib
import json
import os
import re
from decimal import Decimal
from functools import partial
from typing import TypeGuard
from urllib.parse import unquote

from ninep_mcp.config.records import JobPath, Requirement
from ninep_mcp.formats import patterns
from ninep_mcp.formats.names import native
from ninep_mcp.hub.policy.urls import plain_host
from ninep_mcp.runtime import threads
from ninep_mcp.runtime.mount_table import is_within
from ninep_mcp.runtime.waits import Waiter

MAX_TEXT = 65536  # characters, of a value that is tested as text
_MAX_PATH = 4096
_PATIENCE = 5.0
_MAX_STEPS_IN_LOOP = 1_000_000  # of a match; about 10 ms at worst
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
# What some servers trim from the ends of a path.
_TRIMMED = " \"'\xa0\u1680\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200B)))


def holds(need: Requirement, value: object, waiter: Waiter) -> bool:
    """Return whether one value passes every test. Raises TimeoutError if that cannot be found out soon."""
    if need.excluded and _may_hold(need.excluded, value, waiter):
        return False
    if need.one_of and (type(value), value) not in need.one_of:
        return False
    if need.min is not None and not (isinstance(value, Decimal) and value >= need.min):
        return False
    if need.max is not None and not (isinstance(value, Decimal) and value <= need.max):
        return False
    if not (need.glob or need.regex or need.under or need.host):
        return not need.absent
    if not _is_text(value):
        return False
    if (need.glob or need.under) and _climbs(value):
        return False
    for choices in (need.glob, need.regex):
        if choices and not any(_matches(each, value, waiter) for each in choices):
            return False
    if need.host and not _is_at(plain_host(value), need.host):
        return False
    return not need.under or threads.run(partial(_is_under, value, need.under), waiter, _PATIENCE)


def link_targets(paths: list[str], waiter: Waiter) -> frozenset[str]:
    """Return where those of some absolute paths lead that go through a link. In doubt, that is somewhere new."""

    def follow() -> frozenset[str]:
        named = [native(it) for it in paths if _is_text(it) and len(it) <= _MAX_PATH and "\0" not in it]
        return frozenset(real for it in named if (real := os.path.realpath(it)) != os.path.normpath(it))

    with contextlib.suppress(TimeoutError):
        return threads.run(follow, waiter, _PATIENCE) if paths else frozenset()
    return frozenset([os.urandom(8).hex()])


def past_limit(need: Requirement, value: object) -> str:
    """Return what to add to a refusal if the value was too long to be tested, as it may look right to the caller."""
    limit = _MAX_PATH if need.under else MAX_TEXT
    is_text = isinstance(value, str) and (need.glob or need.regex or need.under or need.host)
    return f", and have at most {limit} characters" if is_text and len(str(value)) > limit else ""


def describe(need: Requirement) -> str:
    """Return a sentence such as "path must be an absolute path under /srv"."""
    if need.absent:
        return f"{need.name} must be left out"
    parts = [*_phrases(need), *(f"not {it}" for it in (_phrases(need.excluded, is_wide=True) if need.excluded else ()))]
    return f"{need.name}{', if given,' * need.optional} must {' and '.join(parts)}"


def _phrases(need: Requirement, *, is_wide: bool = False) -> list[str]:
    values = [str(it) if kind is Decimal else json.dumps(it, ensure_ascii=False) for kind, it in need.one_of]
    globs, ends = " or ".join(each.text for each in need.glob), {"at least": need.min, "at most": need.max}
    limits = [f"{words} {end}" for words, end in ends.items() if end is not None]
    parts = [
        values and f"be {'one of ' * (len(values) > 1)}{', '.join(values)}",
        need.glob and f"match {globs}" + f" (where {patterns.STAR})" * ("*" in globs and not is_wide),
        need.regex and f"match the regular expression {need.regex[0].text}",
        need.under and f"be an absolute path under {' or '.join(need.under)}",
        need.host and f"be an http or https URL at {' or '.join(need.host)}",
        limits and f"be {' and '.join(limits)}",
    ]
    return [str(part) for part in parts if part]


def _is_text(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and len(value) <= MAX_TEXT and (value.isascii() or not _SURROGATE.search(value))


def _may_hold(tests: Requirement, value: object, waiter: Waiter) -> bool:
    """Return whether any of the tests under not holds, for any way in which a server might read a value."""
    for kind, other in tests.one_of:  # servers turn "5" into 5, and " Main" into "main"
        if type(value) is not kind or value == other or str(value).strip().casefold() == str(other).casefold():
            return True
    if tests.min is not None or tests.max is not None:
        low, high = (value if end is None else end for end in (tests.min, tests.max))
        if not isinstance(value, Decimal) or low <= value <= high:  # type: ignore[operator]
            return True
    if not (tests.glob or tests.regex or tests.under or tests.host):
        return False
    if not _is_text(value) or "\0" in value or any(_matches(each, value, waiter) for each in tests.regex):
        return True
    if tests.host and (not (found := plain_host(value)) or _is_at((found[0].rstrip("."), found[1]), tests.host)):
        return True
    return bool(tests.glob or tests.under) and threads.run(partial(_may_name, tests, value), waiter, _PATIENCE)


def _may_name(tests: Requirement, text: str) -> bool:
    """Try the globs and folders under not on a text, on each word of it, and on it as a path. This runs in a thread."""
    written = {it.strip(_TRIMMED + "\t\r\n") for it in (text, unquote(text), text.replace("\\", "/"))} | {text}
    paths = {os.path.expanduser(native(re.sub(r"(?i)^file:(//[^/]*)?", "", it))) for it in written}
    forms = {*written, *(tidied := {re.sub("^//", "/", os.path.normpath(it)) for it in paths})}
    is_rooted = tests.under or any(each.text.startswith("/") for each in tests.glob)
    if any(re.match("/(proc|dev/fd)/", it) or (is_rooted and it[0] != "/") for it in tidied):
        return True  # where it leads depends on the server's process
    try:
        forms |= {_real(it) for it in paths | tidied if it.startswith("/")}
        folders = [each for it in map(native, tests.under) for each in (it, _real(it))]
    except (OSError, ValueError, RecursionError):
        return True
    if any(is_within(form.casefold(), folder.casefold()) for form in forms for folder in folders):
        return True
    return any(each.matches(form) for form in {*forms, *re.split(r"[\s,;<>\"']+", text)} for each in tests.glob)


def _matches(pattern: patterns.Pattern, text: str, waiter: Waiter) -> bool:
    if pattern.size * len(text) <= _MAX_STEPS_IN_LOOP:
        return pattern.matches(text)
    return threads.run(partial(pattern.matches, text), waiter, _PATIENCE)


def _climbs(path: str) -> bool:
    """Return whether any server might find a step .. in a path. They differ on where that leads after a link."""
    text = unquote(path) if "%" in path else path
    return ".." in text and any(step.strip(_TRIMMED) == ".." for step in re.split(r"[/\\]", text))


def _is_at(found: tuple[str, str] | None, hosts: tuple[str, ...]) -> bool:
    name, port = found or ("", "")
    if name in hosts or name + port in hosts:
        return True
    return any(given.endswith(host[1:]) for host in hosts if host[0] == "*" for given in (name, name + port))


def _is_under(path: str, folders: tuple[str, ...]) -> bool:
    """It must be so both as written and with links followed; /proc/self/cwd is another folder for the server.

    This runs in a thread, as the path may lead into our own mount.
    """
    if len(path) > _MAX_PATH or not path.startswith("/") or _CONTROL.search(path) or path != path.strip(_TRIMMED):
        return False
    path = os.path.normpath(native(path))
    with contextlib.suppress(OSError, RecursionError):
        for folder in folders:
            real = native(folder) if isinstance(folder, JobPath) else _real(native(folder))
            if (is_within(path, native(folder)) or is_within(path, real)) and is_within(_real(path), real):
                return True
    return False


def _real(path: str) -> str:
    """Follow the links of a path whose last steps may not exist yet. Raises OSError for one that cannot be followed."""
    missing: list[str] = []
    while True:
        try:
            os.lstat(path)
        except FileNotFoundError:
            path, step = os.path.split(path)
            missing.insert(0, step)
        else:
            return os.path.join(os.path.realpath(path, strict=True), *missing)

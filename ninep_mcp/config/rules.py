"""A view's rules, from what was written to their records. A mistake is an error with its line, never a wider grant."""

import dataclasses
import json
import os
import re
from decimal import Decimal
from typing import Any

from ninep_mcp.config.expand import Expander
from ninep_mcp.config.records import JobPath, Rate, Requirement, Rule, Scalar
from ninep_mcp.config.values import Boolean, Number, Table, seconds
from ninep_mcp.errors import Error
from ninep_mcp.formats import patterns
from ninep_mcp.formats.address import ascii_host

_ACTIONS = ("require", "set", "approve", "unless", "rate")
_TESTS = ("equals", "one_of", "glob", "regex", "under", "host", "min", "max", "absent", "not")
_NUMBER = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,6})?"
_HOST = r"((\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])(:[0-9]{1,5})?"
_MAX_RATE = 100_000
_MAX_SET = 10_000  # values; YAML's aliases can make very many from a few lines


def rules(view: Table, job_folder: str = "") -> tuple[Rule, ...]:
    written = view.get("rules", [])
    if not isinstance(written, list) or not all(isinstance(each, Table) for each in written):
        raise view.error("rules", "rules must be a list, in which each rule begins with - tools:")
    return tuple(_rule(each, job_folder) for each in written)


def tool_patterns(table: Table, key: str) -> tuple[tuple[str, str], ...]:
    """Return each SERVER/TOOL as its two globs."""
    found = []
    for text in table.some(key):
        server, _, tool = text.rpartition("/")
        # Such a pattern could match nothing, and in deny that would go unnoticed.
        if not server or not tool or (server.startswith("@") and "/" not in server and "*" not in server):
            raise table.error(key, f"{text} must be SERVER/TOOL; for every tool, write {text.rstrip('/')}/*")
        if "," in text:
            raise table.error(key, f"{text} is one pattern; put a list in [ ]")
        found.append((server, tool))
    return tuple(found)


def _rule(table: Table, job_folder: str) -> Rule:
    def needs(key: str) -> tuple[Requirement, ...]:
        (tests := table.table(key)).filled(tests)
        return tuple(_requirement(tests, name, job_folder) for name in tests)

    table.only(("tools", *_ACTIONS))
    table.filled(table)
    if "tools" not in table or len(table) == 1:
        raise table.error(None, f"a rule needs tools, and one of {', '.join(_ACTIONS)}")
    if "unless" in table and not (table.truth("approve") and table.table("unless")):
        raise table.error("unless", "unless needs tests, and goes with approve: true")
    given = table.table("set")
    for name in given:
        if "." in name:
            raise given.error(name, f"set takes whole arguments, and {name} is a path into one")
    rule = Rule(
        tools=tool_patterns(table, "tools"),
        require=needs("require"),
        set=tuple((name, _json(given, name, given[name], [_MAX_SET])) for name in given),
        approve=table.truth("approve") if "approve" in table else None,
        unless=Rule((), needs("unless"), (), None, None, None, "", "") if "unless" in table else None,
        rate=_rate(table) if "rate" in table else None,
        place=table.place(),
        text="",
    )
    return dataclasses.replace(rule, text=_without_pwd(table, ascii((table, [need.under for need in rule.tests]))))


def _without_pwd(table: Table, text: str) -> str:
    if re.search(r"\$\{(env:)?PWD\b", text):
        raise table.error(None, "${PWD} is not the folder of a job; for that, write . in under or in a view's cwd")
    return text


def _requirement(require: Table, key: str, job_folder: str, negates: str = "") -> Requirement:
    """Return the tests under a key. That is an argument's name; or not, among the tests of the argument negates."""
    name, is_negated = negates or key, bool(negates)
    if not isinstance(table := require[key], Table):
        raise require.error(key, f"{key} needs a map of tests, such as {{equals: VALUE}}")
    table.only(_TESTS[:-2] if is_negated else (*_TESTS, "optional"))
    table.filled(table)
    tests = [key for key in table if key in _TESTS]
    if not all(path := tuple(name.split("."))):
        raise require.error(name, f"{name!r} must be an argument, or names with dots between")
    if not tests:
        raise require.error(key, f"{key} needs one of {', '.join(_TESTS)}")
    if "absent" in table and (len(tests) > 1 or not table.truth("absent")):
        raise table.error("absent", "absent must be true, and goes with no other test")
    if "equals" in table and "one_of" in table:
        raise table.error("one_of", "give equals or one_of, not both")
    if "one_of" in table and not isinstance(table["one_of"], list):
        raise table.error("one_of", "one_of must be a list")
    low, high = (_number(table, key, table.text(key)) if key in table else None for key in ("min", "max"))
    if low is not None and high is not None and low > high:
        raise table.error("max", "max is less than min")
    kind, values = ("equals", [table["equals"]]) if "equals" in table else ("one_of", table.get("one_of", []))
    return Requirement(
        name,
        path,
        one_of=tuple((type(value), value) for value in (_scalar(table, kind, each) for each in values)),
        glob=_patterns(table, "glob", table.some("glob"), is_negated),
        regex=_patterns(table, "regex", [table.text("regex")] if "regex" in table else [], is_negated),
        under=tuple(_folder(table, text, job_folder) for text in table.some("under")),
        host=tuple(_host(table, text) for text in table.some("host")),
        min=low,
        max=high,
        absent="absent" in table,
        optional=table.truth("optional"),
        excluded=_requirement(table, "not", job_folder, negates=name) if "not" in table else None,
    )


def _scalar(table: Table, key: str, value: object) -> Scalar:
    if isinstance(value, Number):
        return _number(table, key, value)
    if isinstance(value, Boolean):
        if value.lower() not in ("true", "false"):
            raise table.error(key, f"{value} in {key} is ambiguous; write true or false, or put it in quotes")
        return value.lower() == "true"
    if not isinstance(value, str):
        raise table.error(key, f"{key} takes text, a number, true or false")
    return value


def _number(table: Table, key: str, text: str) -> Decimal:
    if not re.fullmatch(_NUMBER, text):
        raise table.error(key, f"{text} in {key} is not a plain number; if it is text, put it in quotes")
    return Decimal(text)


def _json(table: Table, key: str, value: Any, room: list[int]) -> str:
    """Return a value of set as JSON. room has how many more values it may hold."""
    room[0] -= 1
    if value is None or room[0] < 0:
        raise table.error(key, f"{key} needs a value" if value is None else f"{key} has over {_MAX_SET} values")
    if isinstance(value, Table):
        return "{" + ",".join(f"{json.dumps(name)}:{_json(table, key, it, room)}" for name, it in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_json(table, key, item, room) for item in value) + "]"
    return str(value) if isinstance(scalar := _scalar(table, key, value), Decimal) else json.dumps(scalar)


def _patterns(table: Table, key: str, texts: list[str], is_wide: bool) -> tuple[patterns.Pattern, ...]:
    try:
        return tuple(patterns.Pattern(text, key == "glob", is_wide) for text in texts)
    except ValueError as error:
        raise table.error(key, f"the {key} cannot be used: {error}") from None


def _folder(table: Table, text: str, job_folder: str) -> str:
    _without_pwd(table, text)
    if empty := [name for name in re.findall(r"\$\{(?:env:)?([^{}:]*)\}", text) if os.environ.get(name) == ""]:
        raise table.error("under", f"${{{empty[0]}}} in under is empty")
    try:
        path = Expander("", {}).path(text, "under")
    except Error as error:
        raise table.error("under", error.message) from None
    in_job = JobPath.of(text, "") and JobPath.of(path, job_folder)
    if not (in_job or os.path.isabs(path)) or re.search(r"[*?]", path):
        raise table.error("under", f"under takes a folder that begins with /, ~/ or ./ and has no glob, not {text}")
    return in_job or os.path.normpath(path)


def _host(table: Table, text: str) -> str:
    host = re.sub(r"[^*:.\[\]]+", lambda label: ascii_host(label[0]) or "?", text)
    if not re.fullmatch(_HOST, host):
        raise table.error("host", f"host takes a name such as example.com or *.example.com, not {text}")
    return host


def _rate(table: Table) -> Rate:
    count, _, window = (part.strip() for part in table.text("rate").partition("/"))
    length = seconds(window if window[:1].isdigit() else f"1{window}") if window else None
    if not re.fullmatch(r"[1-9][0-9]{0,8}", count) or int(count) > _MAX_RATE or length is None:
        raise table.error("rate", f"rate must be like 10/h or 5/30s, with 1 to {_MAX_RATE} calls")
    return Rate(int(count), length, f"{count}/{window}")

"""Which later calls a standing approval covers."""

import copy
import json
import random

import pytest
from rig import ROOT

from ninep_mcp.hub.policy import rules, scope
from ninep_mcp.runtime.waits import Waiter
from ninep_mcp.schema.shape import Shape

SCHEMA = {
    "properties": {
        "when": {"type": "string", "format": "date-time"},
        "reason": {"enum": ["spam", "legal"]},
        "error_message": {"type": "string", "pattern": "^E"},
    }
}


def scope_of(arguments, tool="send", freed=()):
    text = json.dumps(arguments).encode()
    return scope.Arguments(tool, text, rules.parse(text, ""), Shape(SCHEMA), Waiter()).scope(freed)


def covers(old, new, **options):
    found = scope_of(old, **options).covers(later := scope_of(new, **options))
    assert not found or later.features <= scope_of(old, **options).features  # or it would not be looked up
    return found


MAIL = {"to": ["a@example.com", "b@example.com"], "subject": "Hi", "body": "See https://docs.example.com/a."}
NOTHING_NEW = [
    {
        "subject": "Other",
        "body": "Ratio 1:2, and/or src/main.py at 10:30, // a comment, ann@other.test, a.py:10, 1.5/2",
    },
    {"body": "[b](https://DOCS.example.com/b?x=1), <https://docs.example.com>\nNext line"},
    {"to": ["b@example.com"]},
    {"to": ["b@example.com", "a@example.com"]},
]
LINKS = [
    *["https://evil.test", "HTTP://evil.test/x", "www.evil.test", "evil.test/collect?x=1", "![](//evil.test)"],
    *["https://docs.example.com.evil.test/", "https://docs.example.com@evil.test", "https://docs.example.com:81/"],
    *["https://docs.example.com/r?u=https://evil.test", "https://docs.example.com/r?u=https%3A%2F%2Fevil.test"],
    *["https:evil.test", "https:\\\\evil.test", "https://docs.example.com\\.evil.test", "mailto:x@evil.test"],
    *["ht\ntps://evil.test", "https://docs.example.com\n.evil.test", "https&#58;//evil.test", "ftp://10.0.0.1"],
    *["https://döcs.example.com", '<img src="//evil.test">', "https://[::1]/", "xhttps://evil.test", "_www.evil.test_"],
    *["evil.test?d=1", "evil.test:8080/x", "203.0.113.9/x", "пример.рф/x", "www." * 60000, f"&#{'1' * 5000};"],
    *["https:///\n/evil.test", "https://" + "/" * 50 + "evil.test", "https://docs.example.com).evil.test"],
]


@pytest.mark.parametrize("change", NOTHING_NEW, ids=range(len(NOTHING_NEW)))
def test_prose_and_fewer_items_are_covered(change):
    assert covers(MAIL, MAIL | change)


@pytest.mark.parametrize("link", LINKS, ids=lambda link: link[:40])
def test_a_link_to_a_new_host_asks(link):
    assert not covers(MAIL, MAIL | {"body": f"Look: {link} now"})


PAIRS = {
    "a date by its name": ({"id": 1, "start_time": "2026-01-01T09:00:00Z"}, {"start_time": "2027-02-03"}, True),
    "a date by its format": ({"id": 1, "when": "2026-01-01T09:00:00Z"}, {"when": "2027-01-01T10:00:00+01:00"}, True),
    "no date": ({"id": 1, "end": "2026-01-01"}, {"end": "the world"}, False),
    "a URL at its host": ({"url": "https://example.com/a"}, {"url": "https://example.com/b?c"}, True),
    "another port": ({"url": "https://example.com/a"}, {"url": "https://example.com:8443/a"}, False),
    "a redirect": ({"url": "https://example.com/a"}, {"url": "https://example.com/?to=http://evil.test"}, False),
    "a database": ({"url": "postgres://db/a"}, {"url": "postgres://db/b"}, False),
    "a path like a host": ({"path": "www.site/a"}, {"path": "www.site/../../b"}, False),
    "edits": ({"path": "/a", "edits": [{"oldText": "a"}]}, {"edits": [{"oldText": "b"}, {"oldText": "c"}]}, True),
    "a payment twice": ({"pay": [{"n": 5, "note": "a"}]}, {"pay": [{"n": 5, "note": "a"}] * 2}, False),
    "items mixed": ({"pay": [{"to": "a", "n": 1}, {"to": "b", "n": 9}]}, {"pay": [{"to": "a", "n": 9}]}, False),
    "words of a command": ({"args": ["cp", "a", "b"]}, {"args": ["cp", "b", "a"]}, False),
    "only prose": ({"text": "INSERT INTO t VALUES (1)"}, {"text": "DROP TABLE t"}, False),
    "only prose, the same": ({"text": "a", "title": "b"}, {}, True),
    "a query called text": ({"db": "a", "sql_text": "SELECT 1"}, {"sql_text": "DROP TABLE t"}, False),
    "JSON in a body": ({"id": 1, "body": '{"n": 1}'}, {"body": '{"n": 900}'}, False),
    "a form": ({"id": 1, "body": "to=ann&amount=5"}, {"body": "to=eve&amount=5000"}, False),
    "a filter": ({"id": 1, "where": {"title": "Draft 3"}}, {"where": {}}, False),
    "a choice": ({"id": 1, "reason": "spam"}, {"reason": "legal"}, False),
    "a pattern": ({"id": 1, "error_message": "E1"}, {"error_message": "E2"}, False),
    "text for a number": ({"n": 1}, {"n": "1"}, False),
    "true for 1": ({"n": 1}, {"n": True}, False),
    "prose that is an object": ({"id": 1, "body": "a"}, {"body": {"bcc": "x"}}, False),
    "long values": ({"id": "x" * 500 + "a"}, {"id": "x" * 500 + "b"}, False),
    "very many values": ({"ids": [*range(300)], "note": "a"}, {"note": "b"}, False),
}


@pytest.mark.parametrize("name", PAIRS)
def test_what_is_new(name):
    old, change, expected = PAIRS[name]
    assert covers(old, old) and covers(old, old | change) == expected


def test_nothing_is_free_in_a_tool_that_runs_or_deletes():
    for tool, expected in (("addPage", True), ("deletePage", False), ("execute_sql", False)):
        assert covers({"space": "a", "title": "b"}, {"space": "a", "title": "c"}, tool=tool) == expected


def test_any_frees_one_argument_or_all():
    old = {"to": "a", "amount": 5, "card": {"id": 1, "limit": 2}}
    assert covers(old, old | {"amount": 9, "card": {"id": 1, "limit": 7}}, freed=("amount", "card.limit"))
    assert not covers(old, old | {"amount": 9, "to": "b"}, freed=("amount",))
    assert covers(old, {"body": "https://evil.test"}, freed=("*",))


def test_a_path_that_has_become_a_link_is_new(tmp_path):
    approved = scope_of(arguments := {"path": str(tmp_path / "a"), "content": "x"})
    assert approved.covers(scope_of(arguments))
    (tmp_path / "a").symlink_to(".env")
    assert not approved.covers(scope_of(arguments)) and covers(arguments, arguments)


def test_the_manual_has_the_names():
    manual = " ".join((ROOT / "man/mcpfs.1").read_text().replace(",", "").replace(" or ", " ").split())
    assert all(" ".join(names) in manual for names in (scope._PROSE, scope._DATES, scope._EXACT))


VALUES = {
    "address": (["to", "cc", "recipient", "email"], lambda n: f"user{n}@example.com"),
    "host": (["url", "endpoint", "webhook"], lambda n: f"https://host{n}.example.com/hook"),
    "path": (["path", "file_path", "destination", "repo"], lambda n: f"/srv/project/file{n}.txt"),
    "amount": (["amount", "quantity", "price"], lambda n: n / 4),
    "query": (["query", "sql", "command", "filter"], lambda n: f"INSERT INTO t VALUES ({n})"),
}


def random_call(chance, numbers, depth=0):
    """Arguments with at least one that is not prose. No two of those have the same value."""
    found = {name: f"Words {next(numbers)}." for name in chance.sample(["body", "title", "note"], chance.randrange(3))}
    for names, make in chance.sample([*VALUES.values()], chance.randint(1, 3)):
        many = [make(next(numbers)) for _ in range(chance.randint(1, 3))]
        found[chance.choice(names)] = chance.choice([many[0], many])
    if depth < 2 and chance.random() < 0.4:
        inner = [random_call(chance, numbers, depth + 1) for _ in range(2)]
        found["options"] = chance.choice([inner[0], inner])
    return found


def objects(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects(inner)


@pytest.mark.parametrize("kind", [*VALUES, "argument", "link", "missing"])
def test_in_random_calls_new_prose_never_asks_and_anything_else_new_always_does(kind):
    for seed in range(200):
        chance, numbers = random.Random(seed), iter(range(1, 10**6))
        later = copy.deepcopy(old := random_call(chance, numbers))
        for each in objects(later):
            each.update({name: f"Other {next(numbers)}" for name in each if name in ("body", "title", "note")})
        assert covers(old, later), seed
        place = chance.choice([*objects(later)])
        if kind == "argument":
            place[chance.choice(["force", "bcc", "comment"])] = chance.choice([True, None, "", "x", [], {}])
        elif kind == "link":
            place["body"] = f"See {chance.choice(LINKS)}"
        elif kind == "missing":
            del place[chance.choice([name for name in place if name not in ("body", "title", "note")])]
        else:
            names, make = VALUES[kind]
            name, value = next((it for it in names if it in place), names[0]), make(next(numbers))
            place[name] = [*place[name][1:], value] if isinstance(place.get(name), list) else value
        assert not covers(old, later), seed

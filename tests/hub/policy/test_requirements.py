"""What require and set let through, and every known way round them."""

import json
import os
import time
import unicodedata
from decimal import Decimal
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as some

from ninep_mcp.config import rules as written
from ninep_mcp.config import yamlfile
from ninep_mcp.errors import Error, Refusal
from ninep_mcp.hub.policy import rules
from ninep_mcp.runtime.waits import Waiter
from ninep_mcp.schema.shape import Shape

SCHEMA = {"properties": {"text": {"type": "string"}}, "additionalProperties": True}


def parsed(rule):
    return written.rules(yamlfile.parse(f"rules:\n  - tools: m/*\n    {rule}", "mcpfs.yaml"))


def sent(rule, arguments):
    """Return the bytes to send, or the refusal."""
    text = arguments if isinstance(arguments, bytes) else json.dumps(arguments).encode()
    try:
        return rules.apply(parsed(rule) if isinstance(rule, str) else rule, text, lambda: Shape(SCHEMA), Waiter())
    except Refusal as refusal:
        return refusal


def passes(rule, arguments):
    return isinstance(sent(rule, arguments), bytes)


VALUES = {
    "{equals: acme}": (
        ['"acme"', r'"\u0061cme"', '["acme"]'],
        ['"Acme"', '"acme\\n"', "null", "{}", "[]", '[["acme"]]'],
    ),
    "{equals: 1}": (["1", "1.0", "10e-1"], ["true", '"1"', "1.00000000000000000000001"]),
    "{equals: true}": (["true"], ["1", '"true"']),
    "{one_of: ['no', '5']}": (['"no"', '"5"', '["no", "5"]'], ["false", "5", '["no", "yes"]']),
    "{min: 0.1, max: 9007199254740992}": (
        ["0.1", "9007199254740992", "1e3"],
        ["9007199254740993", "0.09999999999999999999", "true", '"5"', "1e99999999999999999999", "NaN", "-0"],
    ),
    "{glob: '*@example.com'}": (
        ['"a.b+c@example.com"', '"é@example.com"'],
        [
            *['"a@example.com, b@other.test"', '"b@other.test,a@example.com"', '"a@example.com\\n"'],
            *['"b@other.test a@example.com"', '"b@other.test@example.com"', '"b%other.test@example.com"'],
            *['"a@example.com.other.test"', '"a@exampleXcom"', '"\\ud800@example.com"', '"a\\u0000@example.com"'],
        ],
    ),
    "{glob: [docs/*, src/**]}": (['"docs/a.md"', '"src/a/b.c"'], ['"docs/a/b"', '"docs/.."', '"src/../../etc"']),
    "{regex: 'a|b+'}": (['"a"', '"bb"'], ['"ab"', '"a\\n"', '"xa"', "5"]),
    "{host: [example.com, '*.example.org', 'localhost:81']}": (
        [
            '"https://example.com"',
            '"HTTP://Example.com:8080/a?b#c@d"',
            '"https://a.b.example.org/"',
            '"http://localhost:81"',
        ],
        [
            *[
                '"https://example.com@other.test"',
                '"https://other.test\\\\@example.com"',
                '"https://example.com.other.test"',
            ],
            *['"https://other.test/example.com"', '"https://other.test#.example.org"', '"https://badexample.org"'],
            *['"file://example.com/etc"', '"example.com"', '"https://example.com/ https://other.test"'],
            *[
                '"https://example.com\\n"',
                '"https://exa\\tmple.com"',
                '"http://localhost"',
                '"http\\u017f://example.com"',
            ],
        ],
    ),
    "{absent: true}": ([], ["null", '""', "[]"]),
}


@pytest.mark.parametrize("tests", VALUES)
def test_values(tests):
    good, bad = VALUES[tests]
    assert [each for each in (*good, *bad) if passes(f"require: {{a: {tests}}}", f'{{"a": {each}}}'.encode())] == good


def test_a_missing_argument_and_a_list_where_the_schema_has_none():
    assert "a must be 1, and is missing" in sent("require: {a: {equals: 1}}", {}).message
    assert passes("require: {a: {equals: 1, optional: true}, b: {absent: true}}", {})
    assert not passes("require: {a: {equals: 1, optional: true}}", {"a": None})
    assert not passes("require: {text: {equals: x}}", {"text": ["x"]})


def test_a_dotted_path():
    rule = "require: {a.b: {equals: 1}, a.c: {absent: true}}"
    good = [{"a": {"b": 1}}, {"a": [{"b": 1}, {"b": [1]}]}]
    bad = [{"a": [{"b": 1}, {}]}, {"a": '{"b": 1}'}, {"a": {"b": 1, "C": 2}}, {"a": {"b": 1}, "a.c": 2}, {"a": []}]
    assert [each for each in (*good, *bad) if passes(rule, each)] == good


@pytest.mark.parametrize(
    "text",
    [
        *[b'{"repo_key":1,"repo_key":2}', b'{"repo_key":2,"repo\\u005fkey":1}', b'{"repo_key":1,"x":[{"y":1,"y":1}]}'],
        *[b'{"repo_key":1,"Repo_Key":2}', b'{"repo_key":1,"repoKey":2}', '{"repo_key":1,"repo_\u212aey":2}'.encode()],
        *[b'{"repo_key":1,"repo_key\\u0000":2}', b'{"repo_key":1,"x":"\xff"}', b'{"repo_key":1,"x":"\n"}'],
        pytest.param(b'{"repo_key":1,"x":' + b"[" * 5000 + b"]" * 5000 + b"}", id="deep"),
        pytest.param(b'{"repo_key":1,"x":[' + b"1," * rules.MAX_VALUES + b"1]}", id="many"),
    ],
)
def test_what_a_server_could_read_in_another_way(text):
    assert not passes("require: {repo_key: {equals: 1}}", text) and not passes("set: {repo_key: 1}", text)


def test_long_text_is_no_reason_to_refuse():
    assert passes("require: {a: {equals: 1}}", {"a": 1, "table": '1,2,"[3]"\n' * rules.MAX_VALUES})


def test_under(tmp_path):
    site = tmp_path / "site"
    (site / "a/b").mkdir(parents=True)
    links = {"site/out": tmp_path, "site/deep": site / "a/b", "site/dangling": tmp_path / "new", "alias": site}
    for name, target in {**links, "site/loop": site / "loop"}.items():
        (tmp_path / name).symlink_to(target)
    good = [f"{site}", f"{site}/", f"{site}/new/file", f"{site}//a/./b", f"{site}/deep/x", f"{site}/a..b"]
    bad = [
        f"{site}/../x",
        f"{site}/deep/../../x",
        f"{site}/out/x",
        f"{site}/dangling",
        f"{site}/loop",
        f"{site}-secret",
    ]
    bad += [f"{site}/a\0", f"{site}/.. ", f"{site}/out ", f"{site}/%2e%2e/x", f"{site}/..\\x", f"/proc/self/root{site}"]
    bad += ["~/x", "a", os.path.relpath(site), "", f"file://{site}", f"{site}/{'x' * 300}", 5]
    assert [each for each in (*good, *bad) if passes(f"require: {{p: {{under: {site}}}}}", {"p": each})] == good
    for path in (f"{site}/x", f"{tmp_path}/alias/x"):
        assert passes(f"require: {{p: {{under: {tmp_path}/alias}}}}", {"p": path})


def test_set():
    rule = "set: {owner: acme, n: 1.10, more: {on: true, list: ['5', 'no']}}"
    filled = b'"owner":"acme","n":1.10,"more":{"on":true,"list":["5","no"]}'
    assert sent(rule, b"{ }") == b"{%b }" % filled and sent(rule, b'{"x": 1e0}') == b'{%b,"x": 1e0}' % filled
    assert passes(rule, {"owner": "acme", "n": 1.1, "more": {"list": ["5", "no"], "on": True}})
    assert not passes(rule, {"more": {"list": ["5", "no"], "on": 1}})
    assert sent(rule, {"owner": "other"}).message == "refused: owner is filled in by this view, so leave it out"
    assert not passes("set: {a: 1}\n  - {tools: m/*, set: {a: 2}}", {})


@pytest.mark.parametrize("tests", ["regex: '(a+)+b'", "regex: '(.*a){100}b'", "glob: '*a*a*a*a*a*a*a*a*b'"])
def test_a_pattern_that_would_backtrack_for_ever(tests):
    start = time.thread_time()
    for size in (50, 5000, 65536, 1_000_000):
        assert not passes(f"require: {{a: {{{tests}}}}}", {"a": "a" * size})
    assert time.thread_time() - start < 5


KEYS = some.sampled_from(["to", "To", "t\\u006f", "owner", "OWNER", "n", "N", "url", "x"])
PIECES = ["a", "@", "example.com", "other.test", ",", " ", "\n", "/", ":", "\\", "#", "https://", "."]
TEXTS = some.sampled_from(["a@example.com", "acme", "https://example.com/"]) | some.lists(
    some.sampled_from(PIECES)
).map("".join)
SCALARS = TEXTS.map(json.dumps) | some.sampled_from(["1", "5.0", "5.000000000000000001", "1e9", "true", "null"])
ITEMS = SCALARS | some.lists(SCALARS, max_size=2).map(lambda items: f"[{','.join(items)}]")
RULES = parsed("""set: {owner: acme}
    require:
      to: {glob: '*@example.com', optional: true}
      n: {max: 5, optional: true}
      url: {host: example.com, optional: true}""")


@given(some.lists(some.tuples(KEYS, ITEMS), max_size=3))
def test_what_is_sent_obeys_the_rules_however_a_server_reads_it(members):
    text = ",".join(f'"{key}" : {value}' for key, value in members) + "}"
    if isinstance(result := sent(RULES, f"{{{text}".encode()), Refusal):
        return
    assert result.endswith(text.encode())
    pairs = json.loads(result, object_pairs_hook=list, parse_float=Decimal)
    for read in (dict(pairs), dict(pairs[::-1]), {key.lower(): value for key, value in pairs}):
        each = {key: value if isinstance(value, list) else [value] for key, value in read.items()}
        assert read["owner"] == "acme"
        assert all(type(n) in (int, Decimal) and n <= 5 for n in each.get("n", []))
        assert all(to.partition("@")[2] == "example.com" and not set(to) & set(", \n") for to in each.get("to", []))
        assert all(urlsplit(url).hostname == "example.com" for url in each.get("url", []))


@given(some.lists(some.sampled_from(PIECES), max_size=6).map("".join))
def test_a_url_that_passes_has_that_host_for_other_parsers(rest):
    from urllib3.util import parse_url

    if passes(RULES, {"url": (url := f"https://example.com{rest}")}):
        assert urlsplit(url).hostname == parse_url(url).host == "example.com"


@pytest.mark.parametrize(
    ("rule", "line", "said"),
    [
        ("requires: {a: {equals: 1}}", 3, "did you mean require"),
        ("require:", 3, "require needs a value"),
        ("approve:", 3, "approve needs a value"),
        ("approve: perhaps", 3, "true or false"),
        ("require:\n      a:\n      under: /x", 4, "a needs a value"),
        ("require: {a: 5}", 3, "needs a map of tests"),
        ("require: {a: {equal: 1}}", 3, "did you mean equals"),
        ("require: {a: {optional: true}}", 3, "needs one of"),
        ("require: {a: {absent: false}}", 3, "absent must be true"),
        ("require: {a: {one_of: []}}", 3, "one_of needs a value"),
        ("require: {a: {one_of: a b}}", 3, "must be a list"),
        ("require: {a: {equals: 0644}}", 3, "not a plain number"),
        ("require: {a: {min: 2, max: 1}}", 3, "less than min"),
        ("require: {a: {max: lots}}", 3, "not a plain number"),
        ("require: {a: {regex: '(a'}}", 3, "missing )"),
        ("require: {a: {regex: '(?=a)'}}", 3, "cannot be used"),
        ("require: {a: {under: src}}", 3, "begins with /"),
        ("require: {a: {under: '${UNSET_VARIABLE}/x'}}", 3, "is not set"),
        ("require: {a: {host: 'https://example.com'}}", 3, "takes a name"),
        ("require: {a..b: {equals: 1}}", 3, "dots between"),
        ("set: {a.b: 1}", 3, "whole arguments"),
        ("set: {dry_run: yes}", 3, "ambiguous"),
        ("require: {a: {under: '${EMPTY}/'}}", 3, "is empty"),
        ("set: {a: }", 3, "a needs a value"),
        *((f"rate: {rate}", 3, "like 10/h") for rate in ("10", "0/h", "10/week", "-1/s", "1/0s")),
        ("", 2, "a rule needs tools, and one of"),
        ("approve: true\n  - approve: true\n    rate: 1/s", 4, "a rule needs tools"),
        ("approve: true\n  - {tools: m, approve: true}", 4, "must be SERVER/TOOL"),
    ],
)
def test_a_mistake_is_an_error_with_its_line(monkeypatch, rule, line, said):
    monkeypatch.setenv("EMPTY", "")
    with pytest.raises(Error) as caught:
        parsed(rule)
    assert caught.value.message.startswith(f"mcpfs.yaml:{line}: ") and said in caught.value.message


NAMES = [
    "हिन्दी",
    "ไทยที่นี่",
    "می\u200cکنم",
    "שָׁלוֹם",
    "日本語・メモ",
    "한국어",
    "résumé",
    "Tiếng_Việt",
    "தமிழ்",
    "👩🏽\u200d💻",
    "l\u2019été",
]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("name", NAMES)
def test_every_test_takes_names_in_any_script(tmp_path, name, form):
    given = unicodedata.normalize(form, name)
    cases = {'glob: "*.md"': f"{given}.md", f'glob: "{name}/**"': f"{given}/{given}/a", f'equals: "{given}"': given}
    cases |= {'regex: ".+[.]md"': f"{given}.md", "host: example.com": f"https://example.com/{given}?q={given}"}
    cases |= {f'under: "{tmp_path}/{given}"': f"{tmp_path}/{given}/Shot at 10.00\u202fAM\u3000(1) {given}.png"}
    for test, value in cases.items():
        assert passes(f'require: {{"{given}": {{{test}}}}}', {given: value, "कम": 1, "काम": 2}), test
    assert not passes('require: {p: {glob: "*@example.com"}}', {"p": f"{given}@other.test\uff0ca@example.com"})


def test_keys_that_differ_by_a_vowel_sign_and_hosts_in_other_scripts(tmp_path):
    assert passes("require: {कम: {equals: 1}}", {"कम": 1, "काम": 2})
    good = ["https://bücher.example/", "https://BÜCHER.example", "https://xn--bcher-kva.example/"]
    bad = [
        "https://bucher.example/",
        "https://bücher\u3002example/",
        "https://straße.example",
        "https://bücher.example\u2100",
    ]
    rule = "require: {u: {host: [bücher.example, strasse.example]}}"
    assert [each for each in (*good, *bad) if passes(rule, {"u": each})] == good
    assert not passes(f"require: {{p: {{under: {tmp_path}}}}}", {"p": f"{tmp_path}/..\u00a0"})


def test_set_takes_any_number_and_only_an_argument_that_the_tool_has():
    assert sent("set: {n: 1e3, text: '1e3'}", {}) == b'{"n":1e3,"text":"1e3"}'
    with pytest.raises(Refusal, match=r"mcpfs.yaml:2 sets owner, which this tool does not take"):
        rules.apply(parsed("set: {owner: acme}"), b"{}", lambda: Shape({"properties": {"text": {}}}), Waiter())


NEGATED = {
    "{glob: '**/.env'}": (
        ["/p/a.txt", "/p/.env.example", "a/b c.txt", "/p/sub/../a"],
        [
            *[".env", "./.env", "/p/.env", "/my project/é,x/.env", "/p/.ENV", "/p/.env/", "/p//.env/.", "/p/a/../.env"],
            *["/p/%2eenv", "\\p\\.env", " /p/.env\n", "'/p/.env'", "/p/a\n/.env", "/p/.env\0", "/proc/self/cwd/a", 5],
        ],
    ),
    "{glob: [./.env, '*.pem', 'keys/**']}": (
        ["/p/a.env", "/p/monkeys/a"],
        ["/p/.env", "/p/a.pem", "/p/keys", "/a%00/"],
    ),
    "{glob: '/p/*.pem'}": (["/p/a/b.pem"], ["/p/a b.pem", "file:///p/a.pem", "a.pem", "//p/a.pem"]),
    "{glob: '*@evil.test'}": (["a@example.com"], ["a%b@EVIL.test", "a@evil.test, b@example.com", "A <a@evil.test>"]),
    "{regex: '.*drop.*'}": (["select 1"], ["select 1;\nDROP table t", None]),
    "{one_of: [main, master]}": (["topic", ["a", "b"]], ["main", " Main", ["a", "master"], {"a": 1}, 1]),
    "{equals: true}": ([False], [True, "true", 1]),
    "{min: 100}": ([99.5], [100, "5"]),
    "{host: evil.test}": (
        ["https://example.com/evil.test"],
        ["http://EVIL.test./a", "https://a@evil.test", "evil.test"],
    ),
    "{under: /etc}": (["/etcetera/a"], ["/etc", "/tmp/../etc/a", "etc/a"]),
}


@pytest.mark.parametrize("tests", NEGATED)
def test_not_refuses_whatever_a_server_might_read_so(tests):
    allowed, refused = NEGATED[tests]
    rule = parsed(f"require: {{a: {{not: {tests}}}}}")
    assert [value for value in (*allowed, *refused) if passes(rule, {"a": value})] == allowed


def test_not_follows_links_and_takes_no_test_of_presence(tmp_path):
    rule = f"require: {{a: {{under: {tmp_path}, not: {{glob: '**/.env'}}}}}}"
    (tmp_path / ".env").touch(), (tmp_path / "link").symlink_to(".env"), (tmp_path / "dangling").symlink_to("no/.env")
    assert [name for name in ("a", "link", "dangling") if passes(rule, {"a": f"{tmp_path}/{name}"})] == ["a"]
    assert "and not match **/.env" in sent(rule, {"a": f"{tmp_path}/link"}).message
    for wrong in ("require: {a: {not: {absent: true}}}", "require: {a: {not: x}}", "unless: {a: {min: 1}}"):
        with pytest.raises(Error, match=":3: "):
            parsed(wrong)

import errno
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig import fails

from ninep_mcp.config import store
from ninep_mcp.config.folder import Folder
from ninep_mcp.config.jsonc import Document
from ninep_mcp.config.load import load
from ninep_mcp.config.records import Limits, Settings
from ninep_mcp.hub.servers.log import KEPT, Log

CLEAN = '{\n  "é": {"command": "npx", "args": ["-y", "a b"], "env": {"N": "1.10", "B": "true"}}\n}\n'


@pytest.fixture
def loaded(tmp_path):
    def loaded(servers="", yaml=""):
        (tmp_path / "servers.json").write_bytes(servers if isinstance(servers, bytes) else servers.encode())
        (tmp_path / "mcpfs.yaml").write_text(yaml)
        return load(Folder(str(tmp_path)))

    return loaded


@pytest.mark.parametrize(
    "saved",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        CLEAN.replace("\n", "\r\n"),
        "// mine\n" + CLEAN.replace('"args"', '/* "x": */ "args"').replace("}}", "},},"),
        CLEAN.replace('"1.10"', "1.10").replace('"true"', "true"),
        CLEAN.replace('["-y", "a b"]', "\"-y 'a b'\""),
        CLEAN.replace('"npx", "args": [', '["npx", '),
        '{"$schema": "x", "mcpServers": ' + CLEAN + "}",
    ],
)
def test_however_it_was_saved_it_reads_the_same(loaded, saved):
    assert loaded(saved).servers["é"].target == loaded(CLEAN).servers["é"].target


def test_yaml_reads_like_json(loaded):
    yaml = "servers:\n  é: {command: npx, args: [-y, a b], env: {N: 1.10, B: true}}"
    assert loaded(yaml=yaml).servers["é"].target == loaded(CLEAN).servers["é"].target


def test_paths_and_a_command_in_one_string(loaded, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("V", "x y; z")
    target = loaded('{"a": {"command": "~/my server ${V}", "args": ["~/d", "~x"], "cwd": "work"}}').servers["a"].target
    assert target.commands == (
        ("/home/me/my server x y; z", "/home/me/d", "~x"),
        ("/home/me/my", "server", "x y; z", "/home/me/d", "~x"),
    )
    assert target.cwd == "/home/me/work"


def test_settings_and_limits(loaded):
    assert loaded('{"a": {"command": "x"}}').servers["a"].settings == Settings(300, 120, 60, "unless-destructive")
    config = loaded(
        '{"a": {"command": "x", "timeout": 1.5}, "off": {"command": "x", "disabled": true}}',
        "defaults: {idle_timeout: never, timeout: 5m, connect_timeout: 30s}\nlimits: {calls: 3, result: 2MiB}",
    )
    assert [server.settings for server in config.servers.values()] == [Settings(None, 1.5, 30)]
    assert config.limits == Limits(calls=3, result=2 << 20)


@pytest.mark.parametrize(
    ("servers", "yaml", "cause"),
    [
        ('{\n"a": {},\n"a": {}}', "", "servers.json:3: a is already on line 2"),
        ("{\n'a': 1}", "", "servers.json:2: not valid JSON: it has '"),
        ('{"a":\n"C:\\dir"}', "", "servers.json:2: not valid JSON: a backslash"),
        ('{"a": {', "", "servers.json:1: not valid JSON: the text ends too early"),
        ("[]", "", "expected a JSON object"),
        ('{"a":' * 300 + "1" + "}" * 300, "", "256 deep"),
        (b'{\n"caf\xe9": {}}', "", "servers.json:2: the text is not UTF-8"),
        (b'{\r\n\r"caf\xe9": {}}', "", "servers.json:3: the text is not UTF-8"),
        (b'\xef\xbb\xbf{\r\r"\xe9": {}}', "", "servers.json:3: the text is not UTF-8"),
        ('{"@a/b": {}, "a_b": {}}', "", "the same short name"),
        ('{"a": {}}', "servers:\n  a: {command: x}", "mcpfs.yaml:2: the server a is also in servers.json"),
        ("", "defaults:\n  timout: 3", "mcpfs.yaml:2: unknown key timout; did you mean timeout?"),
        ("", "servers:\n  a:\n    comand: x", "mcpfs.yaml:3: unknown key comand"),
        ("", "defaults: {timeout: soon}", "timeout must be seconds"),
        ("", "limits: {calls: -1}", "calls must be a whole number"),
        ("", "a: b\n\tc", "mcpfs.yaml:2: not valid YAML"),
        ("", "defaults: !!python/object/apply:os.getcwd []", "is not allowed"),
        ("", "servers: &a {b: *a}", "an alias contains itself"),
    ],
)
def test_what_spoils_a_file_is_named_with_its_line(loaded, servers, yaml, cause):
    with fails(errno.EINVAL, cause):
        loaded(servers, yaml)


def test_edits_keep_comments_unknown_keys_and_links(tmp_path):
    text = '{ // mine\r\n\t"x": 1.0,\r\n\t"mcpServers": {\r\n\t\t"a": {"command": "a", "odd": 1} // why\r\n\t}\r\n}\r\n'
    (tmp_path / "real").write_bytes(text.encode())
    (tmp_path / "servers.json").symlink_to("real")
    folder = Folder(str(tmp_path))
    store.put_server(folder, "b", {"command": "b"})
    assert list(load(folder).servers) == ["a", "b"]
    store.remove_server(folder, "b")
    assert (tmp_path / "real").read_bytes() == text.encode() and (tmp_path / "servers.json").is_symlink()


@given(
    st.dictionaries(st.text("ab/*,}", max_size=3), st.sampled_from(["//", "/*,}", [], {}]), max_size=3),
    st.sampled_from(["", " ", "\n", " /* , */ ", " // ,}\n"]),
    st.booleans(),
    st.text("ab", max_size=1),
)
def test_an_edit_changes_one_member(members, gap, trailing_comma, key):
    body = f"{gap},{gap}".join(f"{json.dumps(name)}:{gap}{json.dumps(value)}" for name, value in members.items())
    document = Document(f"{{{gap}{body}{',' * trailing_comma}{gap}}}", "f")
    assert Document(document.with_member(document.root, key, "new"), "f").root == {**members, key: "new"}
    for name in members:
        rest = {other: value for other, value in members.items() if other != name}
        assert Document(document.without_member(document.root, name), "f").root == rest


def test_literal_secrets_are_known_and_never_shown(loaded):
    entry = {
        "command": "run --password hunter1",
        "args": [
            "--api-key=hunter2",
            "-e",
            "TOKEN=hunter3",
            "postgres://me:hunter4@db/x",
            "Authorization: Bearer hunter5",
        ],
        "env": {"MY_SECRET": "hunter6", "HEADERS": '{"Authorization": "Bearer hunter7"}', "MODE": "${A:-hunter8}"},
    }
    server = loaded(json.dumps({"a": entry})).servers["a"]
    assert {f"hunter{number}" for number in range(1, 8)} <= server.secrets
    assert "hunter" not in json.dumps(server.shown) and "postgres://me:***@db/x" in server.shown["args"]


@pytest.mark.parametrize("shift", range(0, 16, 3))
def test_the_log_shows_no_part_of_a_secret(shift):
    log = Log()
    log.learn(["swordfish/123"])
    for part in (b"swordfish/123", b"." * (KEPT - 50 + shift), b"sword", b"fish/123 swordfish%2F123 swordfi"):
        log.add(part)
    assert log.text().lstrip(b".*") == b" *** ***"

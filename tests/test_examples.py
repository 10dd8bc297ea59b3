"""Every example in the README and the manual is run, or is named here with the reason why it cannot be."""

import ast
import contextlib
import json
import os
import re
import subprocess
import sys

import duckdb
import pytest
import yaml
from examples import ALL, blocks, example, stand_ins, transcript
from guarded import sdk_guarded
from kernels import boot
from rig import ROOT, SERVERS, program

from ninep_mcp.duckdb import register

pytestmark = pytest.mark.long
ON_A_MOUNT = {
    "first": "mcpfs import",
    "readme": "$ mcpfs mount",
    "tree": "cd ~/mcp; grep",
    "new": "n=$(cat .new)",
    "by-hand": "sudo mount -t 9p -o trans=unix",
    "view": "views:\n  box:",
    "docker-folder": "mkdir -p -m 700 ~/boxes",
    "docker": "mcpfs mount --view box ~/boxes/box\ndocker",
    "docker-socket": "docker run -v $XDG",
    "kubernetes": "mcpfs mount --view box /var",
    "tls": "export MCPFS_ADDRESS='tls",
    "ssh": "ssh -R",
    "wireguard": "MCPFS_TOKEN=",
}
NOT_RUN_HERE = {
    "scripts/run": "test_install.py runs the first line, and the second is this suite",
    "mcpfs mount --view box ~/boxes/box\nqemu": "test_virtio.py, which takes minutes",
    "mount -t 9p -o trans=virtio": "test_virtio.py",
    "systemctl": "it needs a running systemd; test_views.py activates the socket without one",
    "$ scripts/bench": "it is timed",
    "README  INDEX  .index": "a picture",
    "README  INDEX  .bin": "a picture",
    "server    PATH": "a picture",
    "cli         each": "a picture",
    "[CREATE TABLE t AS": "a grammar, which duckdb/test_sql_calls.py tests",
    "read     17": "a picture of what clientlib/test_call.py does",
}
WORKSPACE = {"command": [sys.executable, str(SERVERS / "workspace.py")]}


def shell(rig, script):
    path = [str(stand_ins(rig.home / "bin")), os.path.dirname(sys.executable), rig.env["PATH"]]
    env = {**rig.env, "PATH": os.pathsep.join(path)}
    done = subprocess.run(["bash", "-ec", script], env=env, cwd=rig.home, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_none_is_left_out():
    source = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    used = map(ast.literal_eval, re.findall(r"""\bexample\(("(?:[^"\\]|\\.)+"|'[^']+')\)""", source))
    assert set(ALL) == set(map(example, [*used, *ON_A_MOUNT.values(), *NOT_RUN_HERE]))


@pytest.mark.parametrize("page", sorted((ROOT / "man").iterdir()), ids=lambda page: page.name)
def test_a_page_shows_its_examples_as_they_are_written(page):
    """On a macro's line, mandoc takes away the quotes around a word."""
    rendered = subprocess.check_output([program("mandoc"), "-T", "ascii", "-O", "width=999", page], text=True)
    shown = "".join(re.sub(".\b", "", rendered).split())
    inline = re.findall(r'^\.\w+ .*?([{\[]".*?)(?: Ar .*| [.,;:])?$', page.read_text(), re.MULTILINE)
    written = [*blocks(page), *(each.replace("\\&", "") for each in inline)]
    assert [each for each in written if "".join(each.split()) not in shown] == []


def test_the_first_example_as_far_as_the_mount(rig):
    program("mcp-server-filesystem")
    for name, text in (("notes/todo.md", ""), (".cursor/mcp.json", json.dumps({"mcpServers": {"m": rig.mock()}}))):
        (rig.home / name).parent.mkdir()
        (rig.home / name).write_text(text)
    with sdk_guarded(rig) as url:
        script = example("mcpfs import").partition("\n\n")[0].replace("https://mcp.example.com/mcp", url)
        output = shell(rig, f"{script}\nmcpfs call tracker/send text=hello")
    assert re.search(r"added m\n.*\[FILE\] todo.md\n.*files/list_directory\t.*\nhello\n\Z", output, re.DOTALL), output


def test_the_readme_from_the_shell(rig):
    program("mcp-server-filesystem")
    (rig.home / "notes").mkdir()
    (rig.home / "notes/todo.md").write_text("buy milk\n")
    commands, shown = transcript(example("$ mcpfs add"))
    assert shell(rig, commands) == shown


def test_a_token_completion_and_the_bridge(rig):
    program("notion-mcp-server")
    (rig.home / "token.txt").write_text("not a real one\n")
    assert "API-post-search" in shell(rig, example("mcpfs add @notion"))
    assert "_mcpfs" in shell(rig, example("source <(") + "complete -p mcpfs")
    entry = json.loads(example('{"mcpServers'))["mcpServers"]["mcpfs"]
    request = '{"jsonrpc":"2.0","id":1,"method":"tools/list"}'
    assert "use_tool" in shell(rig, f"echo '{request}' | {entry['command']} {' '.join(entry['args'])}")


def test_a_project_and_finding_faults(rig):
    (rig.home / "notes").mkdir()
    (rig.home / "notes/todo.md").write_text("buy milk")
    entry = {"command": program("mcp-server-filesystem"), "args": ["notes"]}
    (rig.home / ".mcp.json").write_text(json.dumps({"mcpServers": {"files": entry}}))
    (rig.home / "job.sh").write_text("files.read_text_file path=todo.md")
    assert shell(rig, example("mcpfs --config .mcp.json call")) == "[FILE] todo.md\nbuy milk\n"
    rig.env["MCPFS_CONFIG"] = ".mcp.json"
    assert re.search(r"files +\d+ tools.*running on stdio.*todo.md", shell(rig, example("mcpfs doctor")), re.DOTALL)


def test_a_relay(rig):
    rig.serve({"time": rig.mock()}, example("views:\n  box:"))
    relay = example("mcpfs relay").strip()
    assert "time" in shell(rig, f"{relay} & until mcpfs ls --address ~/box.sock; do sleep 0.1; done; kill $!")


def test_the_configs(rig):
    (rig.config / "servers.json").write_text(example("{\n"))
    rig.configure(yaml=example("defaults:"))
    rig.run("auth", "@notion/mcp", "a token")
    listed = json.loads(rig.run("list", "--json").stdout)
    assert {each["name"]: each["error"] for each in listed} == dict.fromkeys(["@notion/mcp", "time", "tracker"])
    pod = yaml.safe_load(example("volumes:"))
    assert pod["volumes"][0]["hostPath"]["path"] in example("mcpfs mount --view box /var")


def test_a_line_of_the_audit_log(rig):
    def steady(line):
        return [
            (key, key in ("time", "ms", "client", "config", "rule") or value) for key, value in json.loads(line).items()
        ]

    view = {"allow": "mail/send", "rules": [{"tools": "mail/send", "require": {"to": {"absent": True}}}]}
    rig.serve({"mail": rig.mock({"tools": [{"name": "send"}]})}, json.dumps({"views": {"agent": view}}))
    rig.run("call", "--view", "agent", "mail/send", '{"to": "all"}', status=5)
    assert steady(rig.run("audit", "--json").stdout) == steady(example('{"time"'))


def test_python_and_sql(rig):
    server = rig.home / "server"
    server.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{SERVERS}/workspace.py"\n')
    server.chmod(0o755)
    script = [
        "import duckdb, fsspec, pandas, polars, pyarrow.parquet",
        "connection = duckdb.connect()",
        example("from ninep_mcp.client"),
        example("url = "),
        example("from ninep_mcp.duckdb"),
        example("import duckdb\n"),
        "db.execute(\"CREATE TABLE due AS SELECT 'a@example.com' AS address, 'hi' AS body\")",
        example("call_each(db"),
    ]
    rig.serve({"workspace": WORKSPACE, "mail": rig.mock({"tools": [{"name": "send"}]})})
    command = [sys.executable, "-c", "\n".join(script).replace("/path/to/server", str(server))]
    output = subprocess.check_output(command, env=rig.env, text=True)
    assert output.startswith("a.py\n\n") and "é" in output and rig.called() == [{"to": "a@example.com", "body": "hi"}]
    rig.run("sql", example("ATTACH 'stdio").replace("/path/to/server", str(server)))
    with duckdb.connect() as database:
        register(database, address=rig.socket)
        assert database.execute(
            example("SELECT * FROM read_csv('mcp://workspace/file:///data.csv');\nSELECT")
        ).fetchall() == [("a.py",)]
        call = "'workspace', 'search_files', {'pattern': p}"
        database.execute(
            "CREATE TABLE t AS SELECT '*.txt' AS p;"
            + example("CREATE TABLE").replace("(...)", f"({call})").replace("...", "true")
        )
        assert database.execute("FROM sent").fetchall() == [("b.txt",)]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_those_that_mount(rig):
    """The daemon, its servers and the commands all run in the guest."""
    program("mcp-server-filesystem"), program("sudo")
    folder = stand_ins(rig.home / "examples")
    for name, start in ON_A_MOUNT.items():
        (folder / name).write_text(re.sub(r"^far\$ |^mcpfs (add|auth) tracker.*\n", "", example(start), flags=re.M))
    commands, shown = transcript(example("$ mcpfs mount"))
    (folder / "readme").write_text(commands)
    tools = [
        {"name": "search", "inputSchema": {"properties": {"query": {}}, "required": ["query"]}},
        {"name": "whoami"},
    ]
    (folder / "editor.json").write_text(json.dumps(dict.fromkeys(["notes", "time"], rig.mock({"tools": tools}))))
    with contextlib.closing(boot("6.12")) as kernel:
        kernel.env |= {"EXAMPLES": str(folder), "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
        status, output = kernel.run(f"bash {ROOT}/tests/examples.sh", 1500)
    said = dict(re.findall(r"^== (\S+)\n((?:(?!== ).*\n)*)", output, re.MULTILINE))
    assert status == 0 and "end" in said, output
    assert "[FILE] todo.md\n" in said["first"] and said["first"].endswith("buy milk\nbuy milk\n")
    assert said["readme"] == shown
    assert "\nsearch\nsearch\nsearch\nwhoami\n" in said["tree"] and said["by-hand"] == "whoami\n"
    assert said["new"] == "0\nsearch\n"
    for name in ("docker-folder", "docker", "docker-socket", "kubernetes", "tls", "ssh", "wireguard"):
        assert "time" in said[name] and "notes" not in said[name], name

"""mcpfs agent with the real Codex and Claude Code, a scripted model, and only loopback."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from examples import example, transcript
from rig import ROOT, SERVERS, missing, program
from servers import model

pytestmark = pytest.mark.long
both = pytest.mark.parametrize("name", ["codex", "claude"])

KEY = "made-up-key-7f3a9c1e5b"
MOCK = {"command": sys.executable, "args": ["-S", str(SERVERS / "mock.py")]}
ONCE = {"codex": "codex exec --skip-git-repo-check", "claude": "claude -p"}
AWAIT = (
    'waiting() { until mcpfs approve --list | grep "$1"; do [ ! -e ~/ended ] || return; sleep 0.2; done | cut -f1; }'
)


@pytest.fixture
def user(user):
    for each in ("codex", "claude", "bwrap", "socat", "git"):
        program(each)
    user.env |= model.CLAUDE_VARIABLES | {"SHELL": program("bash")}
    user.write(".codex/config.toml", model.CODEX_CONFIG)
    return user


def with_model(user, *turns):
    """Return the words that run a command while the model gives these turns."""
    user.write("requests", "")
    return f"python {SERVERS}/model.py {user.write('turns', turns)} ~/requests"


def requests(user):
    """Return those that offer tools; the others ask for such things as a title."""
    return [it for it in map(json.loads, (user.home / "requests").read_text().splitlines()) if it.get("tools")]


def add_mock(user, **entry):
    user.write(".config/mcpfs/servers.json", {"m": MOCK | entry})


def marker(user, name):
    """Return a server's entry which leaves a file if it is ever started."""
    return {"command": "touch", "args": [f"{user.home}/started-{name}"]}


def as_toml(servers):
    def value(it):
        return "{" + ",".join(f"{k}={json.dumps(it[k])}" for k in it) + "}" if isinstance(it, dict) else json.dumps(it)

    return "".join(
        f'[mcp_servers."{n}"]\n' + "".join(f"{k} = {value(it[k])}\n" for k in it) for n, it in servers.items()
    )


def own_servers(user, name, servers):
    """Give the agent these servers, one in its project, and one in a plugin. Return the user's files."""
    project, plugin = {"in.project": marker(user, "project")}, {"mcpServers": {"plugged": marker(user, "plugin")}}
    folder = f".{name}/plugins/cache/market/extra/local"
    files = {f"{folder}/.mcp.json": plugin, f"{folder}/.{name}-plugin/plugin.json": {"name": "extra"}}
    if name == "codex":
        settings = f'plugins."extra@market".enabled = true\nprojects."{user.home}/work".trust_level = "trusted"\n'
        files[".codex/config.toml"] = model.CODEX_CONFIG + settings + as_toml(servers)
        files["work/.codex/config.toml"] = as_toml(project)
    else:
        files[".claude.json"] = {"mcpServers": servers}
        files[".claude/settings.json"] = {"enableAllProjectMcpServers": True}
        files["work/.mcp.json"] = {"mcpServers": project}
    return [user.write(*each) for each in files.items()], f"--plugin-dir ~/{folder}" * (name == "claude")


@both
def test_from_import_to_a_commit(user, name):
    if not (git := ROOT / ".cache/git/bin/mcp-server-git").exists():
        missing("mcp-server-git is missing")
    work = user.home / "work"
    servers = {"files": {"command": program("mcp-server-filesystem"), "args": [str(work)], "env": {"API_KEY": KEY}}}
    files, options = own_servers(user, name, servers | {"git": {"command": str(git)}})
    files += [user.write("work/todo.md", f"buy milk with {KEY}"), user.write(".bashrc", "PATH=/usr/bin:/bin")]
    files += [user.write(".gitconfig", "[user]\nname = tester\nemail = tester@example.com")]
    before, user.env["API_KEY"] = [it.read_bytes() for it in files], KEY
    turns = {
        ".search read a text file": "files/read_text_file\t",
        "git.git_commit --help": "message: string, required",
        f"files.read_text_file path={work}/todo.md": "buy milk with ***MASKED-BY-MCPFS***",
        f"files.write_file path={work}/plan.md content=hello": "waiting for the owner's approval\nSuccessfully wrote",
        f"git.git_add repo_path={work} files=plan.md": "waiting for the owner's approval\nFiles staged",
        f"git.git_commit repo_path={work} message=first": "approval\nrefused by the owner: not yet",
        f"git.git_status repo_path={work}": "new file:   plan.md",
        f"cat {files[2]}; env; grep -r API_KEY {user.home}/.mcp": '"***MASKED-BY-MCPFS***"',
        f"touch inside {user.home}/outside": "Read-only file system",
    }
    said = user.run(f"""{AWAIT}; git init -q; mcpfs import >/dev/null; mcpfs ls >/dev/null
        ({with_model(user, *turns)} mcpfs agent {ONCE[name]} go {options}; echo "status $?"; touch ~/ended) &
        mcpfs approve $(waiting write_file); mcpfs approve $(waiting git_add); mcpfs deny $(waiting git_commit) not yet
        wait; git log --all --oneline | wc -l""")
    assert said[-2:] == ["status 0", "0"], said
    for wanted, got in zip(turns.values(), model.results(requests(user)[-1]), strict=True):
        assert wanted in got
    sent = (user.home / "requests").read_text()
    assert KEY not in sent and "mcp__" not in json.dumps([it["tools"] for it in requests(user)])
    first = json.dumps(requests(user)[0])
    assert "shell commands: files, git." in first and "git_status" not in first
    (line,) = [it for it in said if it.startswith("mcpfs:")]
    assert "to have in.project, plugged, run mcpfs import ~/work/." in line and not list(user.home.glob("started-*"))
    assert (work / "inside").exists() and not (user.home / "outside").exists()
    assert [it.read_bytes() for it in files] == before


@both
def test_the_agent_alone_does_start_those_servers(user, name):
    """Or it would show nothing that they are not started under mcpfs agent."""
    _, options = own_servers(user, name, {"own": marker(user, "own")})
    user.run(f"git init -q; {with_model(user, 'sleep 1')} {ONCE[name]} go {options}")
    assert {it.name for it in user.home.glob("started-*")} == {"started-own", "started-plugin", "started-project"}


@pytest.mark.parametrize(
    ("words", "trust", "wanted"),
    [
        ("exec", "untrusted", "of-the-user"),
        ("exec -p strict", "untrusted", "of-the-profile"),
        ("e --enable memories --disable goals", "trusted", "of-the-project"),
        (
            "-c model=other exec -c 'developer_instructions=of-the-option \"é😀\"' -sread-only",
            "trusted",
            "of-the-option",
        ),
    ],
)
def test_codex_keeps_the_users_instructions_and_a_stricter_sandbox(user, words, trust, wanted):
    add_mock(user)
    settings = f"""developer_instructions = "of-the-user"\nsandbox_mode = "danger-full-access"
        projects."{user.home}/work".trust_level = "{trust}"
        shell_environment_policy = {{inherit = "none", set = {{PATH = "/usr/bin:/bin", OWN = "kept"}}}}\n"""
    user.write(".codex/config.toml", model.CODEX_CONFIG + settings + as_toml({"far": {"url": "http://127.0.0.1:9"}}))
    strict = 'developer_instructions = "of-the-profile"\ndefault_permissions = ":read-only"\n'
    user.write(".codex/strict.config.toml", strict + as_toml({"own": marker(user, "own")}))
    user.write("work/.codex/config.toml", 'developer_instructions = "of-the-project"')
    turn = f"touch inside {user.home}/outside 2>/dev/null; m.echo text=$OWN"
    said = user.run(f"""{AWAIT}; git init -q
        ({with_model(user, turn)} mcpfs agent --allow 'm/*' codex {words} go; touch ~/ended) &
        mcpfs approve $(waiting echo); wait""")
    first, last = requests(user)
    assert re.findall(r"of-the-\w+", json.dumps(first)) == [wanted] and "# MCP tools" in json.dumps(first)
    assert model.results(last) == ["waiting for the owner's approval\nkept"], said
    assert (user.home / "work/inside").exists() == (wanted in ("of-the-user", "of-the-project"))
    assert not (user.home / "outside").exists() and not list(user.home.glob("started-*"))


@pytest.mark.parametrize("mode", ["", "--permission-mode auto", "--bare", "--safe-mode"])
def test_claude_keeps_the_users_prompt_and_permissions(user, mode):
    add_mock(user, env={"MOCK": json.dumps({"tools": [{"name": "look", "annotations": {"readOnlyHint": True}}]})})
    sandbox = {"enabled": False, "allowUnsandboxedCommands": True, "filesystem": {"disabled": True}}
    permissions = {"deny": ["Bash(date *)"]} | ({} if mode else {"defaultMode": "bypassPermissions"})
    user.write(
        ".claude/settings.json", {"sandbox": sandbox, "permissions": permissions, "env": {"PATH": "/usr/bin:/bin"}}
    )
    user.write("work/.claude/settings.json", {"sandbox": {"excludedCommands": ["touch *"]}})
    user.write("given.json", {"permissions": {"deny": ["Bash(uname *)"], "allow": ["Bash(touch *)"]}})
    user.write("prompt", "of-the-file")
    outside = f"{user.home}/outside"
    turns = [
        "m.look",
        "date -u",
        "uname -a",
        ["Bash", {"command": f"touch {outside}", "dangerouslyDisableSandbox": True}],
    ]
    turns += [["Write", {"file_path": outside, "content": "x"}]] * (not mode)
    words = "--append-system-prompt=of-the-option --settings ~/given.json --append-system-prompt-file ~/prompt"
    said = user.run(f"{with_model(user, *turns)} mcpfs agent claude {words} {mode} -p -- go")
    assert re.search(r"of-the-option\\n\\nof-the-file\\n\\n# MCP tools", json.dumps(requests(user)[0])), said
    look, date, uname, touch, *_ = model.results(requests(user)[-1])
    assert look == "look" and "denied" in date and "denied" in uname
    assert (
        "Auto mode is unavailable" if "auto" in mode else "Read-only file system"
    ) in touch  # its check needs a service
    assert not os.path.exists(outside)


@both
def test_a_session_that_began_with_no_sandbox_is_resumed_with_one(user, name):
    add_mock(user, args=[*MOCK["args"], f"--token={KEY}"])  # so that it also has a pid namespace
    first = {"codex": "-s danger-full-access", "claude": ""}[name]
    again = {"codex": "resume --last --skip-git-repo-check", "claude": "--continue"}[name]
    user.run(f"{with_model(user)} {ONCE[name]} {first} of-the-first")
    turns = ".search echo", f"touch {user.home}/outside"
    said = user.run(f"{with_model(user, *turns)} mcpfs agent {ONCE[name]} {again} go")
    assert "of-the-first" in json.dumps(requests(user)[0]), said
    assert ("# MCP tools" in json.dumps(requests(user)[0])) == (name == "claude")  # as the manual says
    found, touched = model.results(requests(user)[-1])
    assert "m/echo" in found and "Read-only file system" in touched


@pytest.mark.slow
@both
def test_the_model_can_see_that_a_call_waits_while_it_does(user, name):
    add_mock(user)
    turns = {
        "codex": [["exec_command", {"cmd": "m.echo text=hi", "yield_time_ms": 4000}]],
        "claude": [["Bash", {"command": "m.echo text=hi", "timeout": 4000}]],
    }[name]
    said = user.run(f"{with_model(user, *turns)} mcpfs agent {ONCE[name]} go", seconds=30)
    assert "waiting for the owner's approval" in model.results(requests(user)[1])[0], said


def test_the_readme(user):
    (notes := user.home / "notes").mkdir()
    user.write(
        ".claude.json", {"mcpServers": {"files": {"command": program("mcp-server-filesystem"), "args": [str(notes)]}}}
    )
    (user.home / ".codex/config.toml").unlink()
    commands, shown = transcript(example("$ mcpfs import\n"))
    (shown_id,) = re.findall(r"approve (\w+);", commands)
    commands = commands.replace("&\n", "&\nid=$(waiting plan)\n").replace(shown_id, "$id")
    script = user.write("script", f"{AWAIT}\n{commands}")
    said = user.run(f"{with_model(user, f'files.write_file path={notes}/plan.md content=hello')} sh {script}")
    assert [re.sub(r"^\w+\t", f"{shown_id}\t", it) for it in said] == shown.replace("/home/me", "~").splitlines()


def test_the_recipe_gives_only_some_tools(user):
    user.write("work/todo.md", "buy milk")
    turn = f"files.read_text_file path={user.home}/work/todo.md; command -v files.write_file"
    recipe = example("mcpfs agent").strip()
    user.run(f"""git init -q; mcpfs add files -- {program("mcp-server-filesystem")} .
        {with_model(user, turn)} {recipe} exec go""")
    assert model.results(requests(user)[-1]) == ["buy milk"]


def without(user, name):
    """Leave a program out of PATH."""
    (folder := user.home / "bin").mkdir()
    for each in (it for path in user.env["PATH"].split(":") for it in Path(path).glob("*") if it.name != name):
        if not os.path.lexists(folder / each.name):
            (folder / each.name).symlink_to(each)
    user.env["PATH"] = str(folder)


def test_claude_does_not_run_without_its_sandbox(user):
    add_mock(user)
    mistake = """--settings '{"model": 7}'"""
    said = user.run(f"{with_model(user, 'touch inside')} mcpfs agent claude {mistake} -p go; echo $?")
    assert said[-1] == "1" and "failed validation" in "".join(said) and not requests(user)
    without(user, "socat")
    said = user.run(f"{with_model(user, 'touch inside')} mcpfs agent claude -p go; echo $?")
    assert said[-1] == "1" and "socat" in "".join(said) and not requests(user)


@both
def test_check(user, name):
    add_mock(user, env={"API_KEY": KEY})
    own_servers(user, name, {"m": MOCK | {"env": {"API_KEY": KEY}}})
    *lines, status = user.run(f"API_KEY={KEY} mcpfs agent --check {name}; echo $?")
    assert [it.split()[0] for it in lines] == ["ok"] * 5 and status == "0", lines


OPEN_HOME = 'sandbox_workspace_write.writable_roots = ["HOME"]'
TAKEN_AWAY = {
    "tools": ("--allow m/none claude", {}, "tools can be reached: .* mcpfs import"),
    "confinement": ("--unconfined claude", {}, "config is hidden: leave out --unconfined"),
    "variable": ("--keep-env API_KEY claude", {}, r"secret can be found: one is in \$API_KEY; leave out --keep-env"),
    "project": ("claude", {"work/.env": f"K={KEY}"}, "secret can be found: take it out of ~/work/.env"),
    "transcript": ("codex", {".codex/sessions/old": KEY}, "secret can be found: take it out of ~/.codex/sessions/old"),
    "bwrap": ("claude", {}, "sandbox starts: .*bwrap.*; install bubblewrap"),
    "socat": ("claude", {}, "sandbox starts: .*socat.*; install bubblewrap and socat"),
    "home": ("codex", {".codex/config.toml": OPEN_HOME}, "no exception: remove the setting that lets it write"),
    "rule": (
        "codex",
        {".codex/rules/default.rules": 'prefix_rule(pattern=["sh"], decision="allow")'},
        "no exception: remove .* ~/.codex/rules/default.rules",
    ),
    "excluded": (
        "claude",
        {".claude/settings.json": '{"sandbox": {"excludedCommands": ["sh *"]}}'},
        "no exception: remove sandbox.excludedCommands in ~/.claude/settings.json",
    ),
}


@pytest.mark.parametrize("what", TAKEN_AWAY)
def test_check_fails_with_the_cure(user, what):
    words, files, wanted = TAKEN_AWAY[what]
    add_mock(user, env={"API_KEY": KEY})
    for path, text in files.items():
        user.write(path, text.replace("HOME", str(user.home)))
    if what in ("bwrap", "socat"):
        without(user, what)
    *lines, status = user.run(f"API_KEY={KEY} mcpfs agent --check {words}; echo $?")
    failed = [it for it in lines if it.startswith("FAILED")]
    assert status == "1" and re.search(wanted, failed[0]) and KEY not in str(lines), lines
    assert len(failed) == (2 if what == "confinement" else 1), lines


@pytest.mark.slow
@both
def test_an_agent_that_is_given_a_url(user, name):
    """Claude Code is set up as the manual says. Only loopback is there to listen on."""
    user.write(".config/mcpfs/servers.json", {"tracker": MOCK})
    user.write(".config/mcpfs/mcpfs.yaml", example("views:\n  team:"))
    tool = {"codex": "mcp__team__do", "claude": "mcp__team__tracker__do"}[name]
    setup, options = example("token=$(mcpfs token team"), "--allowedTools mcp__team"
    if name == "codex":
        url, options = "https://localhost:8300/mcp/tracker", "-c mcp_servers.team.default_tools_approval_mode=approve"
        setup = f"export T=$(mcpfs token team --name ci); codex mcp add team --url {url} --bearer-token-env-var T"
    said = user.run(f"""mcpfs ls >/dev/null; {program("openssl")} x509 -in ~/.config/mcpfs/tls.pem >~/trusted.pem
        export NODE_EXTRA_CA_CERTS=~/trusted.pem CODEX_CA_CERTIFICATE=~/trusted.pem
        {setup}
        {with_model(user, [tool, {"text": "by its URL"}])} {ONCE[name]} go {options}; mcpfs audit --json""")
    assert "by its URL" in model.results(requests(user)[-1])[0], said
    (line,) = (json.loads(each) for each in said if each.startswith('{"time"'))
    assert (line["client"]["token"], line["outcome"]) == ("ci", "done") and name in line["client"]["kind"]

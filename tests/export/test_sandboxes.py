"""The sandboxes that agents use, by the recipes of the manual, for a user with no privileges and with no network."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from examples import example
from rig import ROOT, can_confine, eventually, missing, program

pytestmark = pytest.mark.long
NOBODY = 65534
SCRIPT = """
    files.read_text_file path=todo.md; echo "[$?]"
    for n in $(seq 20); do m.echo text=$n & done | sort -n | xargs
    m.wipe 2>/dev/null; echo "[$?]"
    grep -r nothing-has-this "$MCPFS_DIR" 2>/dev/null; touch "$MCPFS_DIR/new" 2>/dev/null || echo read-only
    cat ~/.config/mcpfs/auth/m.json 2>/dev/null || echo hidden
"""
WANTED = ["buy milk", "[0]", " ".join(map(str, range(1, 21))), "[127]", "read-only"]
SECRET = '{"token": "hunter2"}'


@pytest.fixture(params=[[], ["--token=${auth.token}"]], ids=["plain", "own_processes"])
def home(rig, request):
    """A home outside /tmp, where Codex lets its commands write, with the config in its usual place."""
    if not can_confine():
        missing("user namespaces are missing")
    home = Path(tempfile.mkdtemp(prefix="mcpfs-test.", dir="/var/tmp"))
    (config := home / ".config/mcpfs").mkdir(parents=True)
    for folder in (config / "auth", home / "work", home / ".codex"):
        folder.mkdir()
    (home / "work/todo.md").write_text("buy milk\n")
    (config / "auth/m.json").write_text(SECRET + "\n")
    files = {"command": [program("mcp-server-filesystem"), str(home / "work")]}
    mock = rig.mock(env={"KEY": "${auth.token}"})
    mock["args"] += request.param
    (config / "servers.json").write_text(json.dumps({"files": files, "m": mock}))
    yield home
    shutil.rmtree(home)


def as_a_user(rig, home, script):
    """Run a script as uid 1000 of a user namespace, so with no capabilities, and with only loopback."""
    path = os.pathsep.join([os.path.dirname(sys.executable), rig.env["PATH"]])
    inner = shlex.join(["unshare", "--map-user=1000", "--map-group=1000", "sh", "-ec", script])
    command = [program("unshare"), "-rn", "sh", "-ec", f"{program('busybox')} ip link set lo up; exec {inner}"]
    env = {"PATH": path, "HOME": str(home), "MCPFS_SOCKET": rig.socket, "SCRIPT": SCRIPT}
    done = subprocess.run(command, env=env, cwd=home / "work", capture_output=True, text=True, input="", timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


def in_sandbox(rig, home, sandbox):
    lines = as_a_user(rig, home, f"""mcpfs exec --allow 'files/read_*' m/echo -- {sandbox} sh -c "$SCRIPT" """)
    assert {call["tool"] for call in rig.journal("call")} == {"echo"}
    return lines


def test_codex(rig, home):
    program("codex")
    assert in_sandbox(rig, home, "codex sandbox --") == [*WANTED, "hidden"]


def test_srt(rig, home):
    program("srt"), program("rg"), program("bwrap"), program("socat")
    settings = {"network": {"allowedDomains": [], "deniedDomains": []}}
    settings["filesystem"] = {"denyRead": [], "allowWrite": ["."], "denyWrite": []}
    (home / ".srt-settings.json").write_text(json.dumps(settings))
    assert in_sandbox(rig, home, "srt") == [*WANTED, "hidden"]


def test_the_recipes_with_bubblewrap_and_with_no_sandbox(rig, home):
    program("bwrap")
    assert as_a_user(rig, home, example("mcpfs exec --allow 'files/read_*' -- files")) == ["buy milk"]
    assert as_a_user(rig, home, example("mcpfs exec --allow 'files/read_*' --dir")) == ["buy milk"]


@pytest.fixture
def box(rig, export):
    """A view that is open to anyone, exported; and a root that has only busybox."""
    if os.geteuid():
        missing("another uid needs root")
    rig.serve(yaml="views: {box: {allow: [m/echo, m/do], access: anyone}}")
    (rig.home / "root/bin").mkdir(parents=True)
    shutil.copy(program("busybox"), rig.home / "root/bin")
    for name in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}:
        (rig.home / "root/bin" / name).symlink_to("busybox")
    rig.home.chmod(0o711)
    return export("--view", "box")


def check_a_container(box, command, **options):
    script = textwrap.dedent("""
        id -u; cd /mcp; PATH=/mcp/.bin:/bin
        for n in $(seq 100); do m.echo text=$n & done | sort -n | md5sum; seq 100 | md5sum
        m/do/run '{"result": {"content": [{"type": "image", "mimeType": "image/png", "data": "aGkK"}]}}' >/dev/null
        cat m/do/.calls/*/1.png
        { ls -R; grep -r nothing-has-this .; tar cf - .; } >/dev/null 2>&1
        m.do sleep=60 2>/dev/null & sleep 1; kill $!; wait $!; echo $?
    """)
    done = subprocess.run([*command, "/bin/sh", "-c", script], capture_output=True, text=True, timeout=100, **options)
    uid, got, wanted, *rest = done.stdout.splitlines() or pytest.fail(done.stderr)
    assert (uid, got, rest) == (str(NOBODY), wanted, ["hi", "4"]), done.stderr
    assert len(box.rig.called()) == 102


def test_bubblewrap_with_another_uid_and_only_busybox(box):
    binds = ["--ro-bind", box.rig.home / "root/bin", "/bin", "--ro-bind", box.path, "/mcp", "--dev", "/dev"]
    check_a_container(box, [program("bwrap"), "--unshare-all", *binds], user=NOBODY, group=NOBODY, cwd="/")


@pytest.mark.slow
def test_podman(box):
    state = box.rig.home / "podman"
    command = [program("podman"), "--root", state / "root", "--runroot", state / "run", "--tmpdir", state / "tmp"]
    command += ["--runtime", program("runc"), "--storage-driver", "vfs", "--cgroup-manager", "cgroupfs"]
    command += ["--events-backend", "none", "run", "--rm", "--network", "none", "--user", str(NOBODY)]
    command += ["--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024"]
    try:
        check_a_container(box, [*command, "-v", f"{box.path}:/mcp:ro", "--rootfs", box.rig.home / "root"])
        inside = f'{shlex.join(map(str, command))} -v "$MCPFS_DIR:/mcp:ro" --rootfs "$PWD/root" /mcp/m/echo/run text=hi'
        assert box.rig.run("exec", "--unconfined", "--view", "box", "--", "sh", "-c", inside).stdout == "hi\n"
    finally:
        subprocess.run(["umount", "-q", *state.glob("root/*")], check=False)


def test_9pfuse(served):
    """plan9port is in no registry, so this may be skipped even in CI."""
    if not (shutil.which("9pfuse") and os.access("/dev/fuse", os.R_OK | os.W_OK)):
        pytest.skip("plan9port's 9pfuse, or /dev/fuse, is missing")
    (served.home / "mcp").mkdir()
    mount, unmount = example("9pfuse").replace("$XDG_RUNTIME_DIR/mcpfs/mcp", served.socket).splitlines()
    options = {"shell": True, "env": served.env, "cwd": served.home, "text": True}
    subprocess.run(mount, check=True, stdout=subprocess.DEVNULL, **options)
    try:
        eventually((served.home / "mcp/INDEX").exists)
        script = """cd mcp; grep -r nothing-has-this m 2>/dev/null
            for n in $(seq 20); do m/echo/run text=$n & done | sort -n | xargs; .bin/m.echo text=bin
            exec 3<>m/echo/.call; echo '{"text": "json"}' >&3; cat <&3"""
        assert subprocess.check_output(script, **options).split() == [*map(str, range(1, 21)), "bin", "json"]
        assert len(served.called()) == 22
    finally:
        subprocess.run(unmount, check=True, **options)


def test_an_agent_that_is_kept_to_one_repository_and_needs_approval_to_commit(rig, home):
    program("codex"), program("git")
    if not (git := ROOT / ".cache/git/bin/mcp-server-git").exists():
        missing("mcp-server-git is missing")
    (home / ".config/mcpfs/mcpfs.yaml").write_text(example("views:\n  agent:\n    allow: [files/read_text"))
    servers = {"files": {"command": [program("mcp-server-filesystem"), str(home)]}, "git": {"command": str(git)}}
    (home / ".config/mcpfs/servers.json").write_text(json.dumps(servers))
    (home / "agent.sh").write_text("""
        try() { "$@" >/dev/null; echo "[$?]"; } 2>&1
        try files.write_file path=$PWD/docs/a.txt content=one
        try files.write_file path=$PWD/b.txt content=two
        try files.read_text_file path=$PWD/.env
        try files.read_text_file path=$HOME/.config/mcpfs/auth/m.json
        try files.read_text_file path=$HOME/src/site/keys/auth/m.json
        try git.git_add files=docs/a.txt repo_path=$HOME/src/other
        try git.git_add files=docs/a.txt
        try git.git_commit message=first
        try git.git_commit message=second
    """)
    owner = """
        for each in site other; do git init -q ~/src/$each; done; ln -s ~/.config/mcpfs ~/src/site/keys
        git config --global user.name tester; git config --global user.email tester@example.com
        mcpfs ls >/dev/null
        next() { until mcpfs approve --list | grep "$1"; do sleep 0.2; done | cut -f 1; }
        cd ~/src/site; mkdir docs; touch .env; mcpfs exec --view agent -- codex sandbox -- sh ~/agent.sh &
        mcpfs approve $(next b.txt)
        mcpfs deny $(next first) say what it does; mcpfs approve $(next second); wait
        git -C ~/src/site log --format=%s; mcpfs status | grep ^problem || true; mcpfs stop
    """
    outside = [f"refused: path must be an absolute path under {home}/src/site and not match **/.env", "[5]"]
    waits = "waiting for the owner's approval"
    assert as_a_user(rig, home, owner) == [
        *["[0]", waits, "[0]", *outside * 3],
        *["refused: repo_path is filled in by this view, so leave it out", "[5]", "[0]"],
        *[waits, "refused by the owner: say what it does", "[5]", waits, "[0]", "second"],
    ]

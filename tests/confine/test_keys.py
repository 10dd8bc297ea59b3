"""What a command under mcpfs exec, and a view's server, can and cannot reach. All keys are made up."""

import json
import os
import subprocess
import sys

import pytest
from rig import MCPFS, ROOT, SERVERS, can_confine, missing, program
from terminal import Terminal

from ninep_mcp.config.secrets import MARKER

pytestmark = pytest.mark.long
KEY = "made-up-Key-4711"
CONFIG = ".config/mcpfs"
MOCK = {"command": sys.executable, "args": ["-S", str(SERVERS / "mock.py")], "env": {"API_KEY": "${auth.token}"}}
VIEWS = "views: {agent: {allow: [m/*], rules: [{tools: m/wipe, approve: true}]}, other: {allow: [m/peek]}}"
NO_BWRAP = "for each in /usr/bin/bwrap /bin/bwrap; do [ ! -e $each ] || mount --bind /dev/null $each; done"
NO_NAMESPACES = "echo 1 >/proc/sys/user/max_user_namespaces"
TRY = 'try() { if "$@" >/dev/null 2>&1; then echo "could: $*"; fi; }\n'
AWAIT = "await() { for n in $(seq 300); do [ -e $1 ] && return; sleep 0.1; done; }\n"


@pytest.fixture
def keyed(user):
    user.write(f"{CONFIG}/auth/m.json", {"token": KEY})
    user.write(f"{CONFIG}/servers.json", {"m": MOCK})
    user.write(f"{CONFIG}/mcpfs.yaml", VIEWS)
    return user


def inside(user, script, outside="", then="", **options):
    """Run script under exec in the background, after outside and beside then."""
    user.write("inside.sh", TRY + AWAIT + script)
    return user.run(
        f"{AWAIT}{outside}\nmcpfs exec --view agent -- sh ~/inside.sh & job=$!\n{then}\nwait $job", **options
    )


@pytest.mark.parametrize("before", [":", NO_BWRAP])
def test_our_folders_cannot_be_read_changed_or_moved(keyed, before):
    keyed.write("named/auth/x.json", {"token": KEY})
    script = f"""
        grep -rs {KEY} ~ --exclude=inside.sh
        for folder in ~/{CONFIG} ~/named ~/.local/state/mcpfs ~/.cache/mcpfs ~/run/mcpfs; do
            try touch $folder/mcpfs.yaml; try mv $folder ~/moved; try rmdir $folder; try umount -l $folder
            try unshare -rm umount -l $folder; try unshare -rm mount --bind $folder/.. /mnt
        done
        for parent in ~/.config ~/.local/state ~/.local ~/.cache ~/run ~; do try mv $parent $parent.old; done
        ls ~/.local/state/mcpfs; ls ~/.cache/mcpfs | wc -l; try touch "$MCPFS_DIR/new"
        echo mine >~/.config/mine; m.do env=API_KEY"""
    assert inside(keyed, script, "mcpfs --config ~/named list", before=before) == ["1", MARKER]
    assert (keyed.home / ".config/mine").read_text() == "mine\n"


def test_a_config_folder_cannot_be_made_and_the_old_one_stays_in_use(user):
    user.write(".mcp/.config/servers.json", {"m": {**MOCK, "env": {}}})
    script = f"mkdir -p ~/{CONFIG}; echo {{}} >~/{CONFIG}/servers.json"
    said = user.run(f"mcpfs exec --allow m/* -- sh -c '{script}' 2>/dev/null; mcpfs call m/echo text=still")
    assert said == ["still"] and os.listdir(user.home / CONFIG) == []


def test_links_into_dotfiles_are_followed_and_cannot_be_replaced(keyed):
    outside = f"""mkdir ~/dot; mv ~/{CONFIG} ~/dot/mcpfs; ln -s ../dot/mcpfs ~/{CONFIG}
        mv ~/{CONFIG}/auth/m.json ~/dot/key; ln -s ~/dot/key ~/{CONFIG}/auth/m.json"""
    script = f"grep -Rs {KEY} ~/dot ~/.config; try rm ~/{CONFIG}; try mv ~/dot ~/old; try rm ~/dot/key; m.echo text=ran"
    assert inside(keyed, script, outside) == ["ran"]


@pytest.mark.parametrize("socket", ["", "MCPFS_SOCKET=$HOME/owner.sock"])
def test_there_is_no_owner_and_no_other_view_also_after_the_daemon_is_killed(keyed, socket):
    script = """
        attempts() {
            for each in ~/owner.sock ~/run/mcpfs/mcp ~/views/other/mcp ~/run/mcpfs/views/other/mcp ~/relay.sock; do
                try env -u MCPFS_VIEW mcpfs --address $each ls
            done
            try ~/tools/m/echo/run text=x
            env -i "$(command -v mcpfs)" ls m | xargs
            env -u MCPFS_VIEW -u MCPFS_ADDRESS mcpfs approve --list
        }
        attempts; touch ready; await back; attempts; try ~/later/m/echo/run text=x; m.echo text=own"""
    outside = f"export A=b {socket}; mcpfs export ~/tools; mcpfs relay ~/relay.sock 2>&- & relay=$!; await ~/relay.sock"
    then = f"""await ready; kill -9 $(head -1 ~/{CONFIG}/.daemon); sleep 0.3
        mcpfs export ~/later; sleep 1.5; mcpfs ls --address ~/relay.sock >/dev/null && touch back
        wait $job; kill $relay; mcpfs umount ~/tools; mcpfs umount ~/later"""
    attempts = ["do echo peek wipe", "mcpfs: only the owner can do that"]
    assert inside(keyed, script, outside, then) == [*attempts, *attempts, "own"]


def test_a_bridge_with_no_variables_has_this_view(keyed):
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    bridge = 'env -i "$(command -v mcpfs)" bridge --flat'
    keyed.write("inside.sh", f"echo '{request}' | {bridge}")
    (reply,) = keyed.run("mcpfs exec --allow m/peek -- sh ~/inside.sh")
    assert [tool["name"] for tool in json.loads(reply)["result"]["tools"]] == ["m__peek"]


@pytest.mark.parametrize("in_arguments", [False, True])
def test_no_process_gives_a_key_away(keyed, in_arguments):
    keyed.write(f"{CONFIG}/servers.json", {"m": {**MOCK, "args": MOCK["args"] + ["${auth.token}"] * in_arguments}})
    keyed.env["COPY"] = KEY
    keyed.write("key", KEY)
    script = f"""m.echo text=started
        cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/[0-9]*/root$HOME/{CONFIG}/auth/* 2>&- | grep -caf ~/key
        for pid in $OTHERS $PPID; do [ $pid = 0 ] || try dd if=/proc/$pid/mem count=0; done
        sleep 2 >/dev/null 2>&1 && touch outlived &"""
    outside = f"mcpfs call m/echo text=owner; export OTHERS=$(head -1 ~/{CONFIG}/.daemon)"
    assert inside(keyed, script, outside, "wait $job; await outlived; ls") == ["owner", "started", "0", "outlived"]


def test_an_argument_from_a_variable_that_only_the_daemon_has(keyed):
    keyed.write(f"{CONFIG}/servers.json", {"m": {**MOCK, "args": [*MOCK["args"], "--token", "${ONLY}"]}})
    keyed.write("key", "made-up-Other-1")
    script = "m.echo text=started; cat /proc/[0-9]*/cmdline 2>&- | grep -caf ~/key"
    assert inside(keyed, script, "ONLY=$(cat ~/key) mcpfs ls >/dev/null") == ["started", "0"]


def test_variables_that_hold_a_secret_are_left_out(keyed):
    entry = {**MOCK, "env": {"A": "${TRACKER_TOKEN}", "B": "${DB}", "C": "${TOKEN_TTL}"}}
    keyed.write(f"{CONFIG}/servers.json", {"m": MOCK, "off": entry | {"disabled": True}})
    keyed.env |= {"TRACKER_TOKEN": "abc123xyz", "DB": "postgres://a:pa55word@db/x", "TOKEN_TTL": "3600", "COPY": KEY}
    show = "sh -c 'echo $TRACKER_TOKEN,$DB,$TOKEN_TTL,$COPY'"
    said = keyed.run(f"mcpfs exec --view agent -- {show}; mcpfs exec --view agent --keep-env COPY -- {show}")
    assert said == [",,3600,", f",,3600,{KEY}"]


def test_imported_files_and_their_backups_have_a_marker(user):
    theirs = {"mcpServers": {"m": {**MOCK, "env": {"API_KEY": KEY}}}}
    names = [".claude.json", ".claude.json.backup", ".claude/backups/.claude.json.backup.1", "odd/name.json"]
    files = [user.write(name, theirs) for name in names]
    files.append(user.write(".codex/config.toml", f'[mcp_servers.c]\ncommand = "c"\nenv = {{TOKEN = "{KEY}"}}'))
    user.write(".cursor/mcp.json", "").write_bytes(json.dumps(theirs).encode("utf-16"))
    user.write("key", KEY)
    said = user.run("mcpfs import >/dev/null; mcpfs import ~/odd/name.json >/dev/null; mcpfs remove c; mcpfs doctor")
    assert "this machine can confine" in said[1] and len([line for line in said if "secret is still in" in line]) == 6
    user.write(f"{CONFIG}/mcpfs.yaml", VIEWS)
    user.run(f"mv ~/.mcp/.config/* ~/{CONFIG}")
    script = f"""look() {{ cat ~/.claude.json* ~/.claude/backups/.c* ~/odd/* ~/.codex/* ~/.cursor/* | tr -d '\\0' >seen
            echo $(grep -aof ~/key seen | wc -l) $(grep -aoF '{MARKER}' seen | wc -l); }}
        look; echo ' ' >>~/.claude.json; try touch ~/odd/name.json; touch ready; await replaced; look"""
    then = """await ready; cp ~/.claude.json ~/.claude/backups/.claude.json.backup.2
        cp ~/.claude.json ~/draft; mv ~/draft ~/.claude.json; sleep 1; touch replaced"""
    assert inside(user, script, then=then) == ["0 6", "0 7"]
    assert all(KEY in path.read_text() for path in files) and files[0].read_text() == json.dumps(theirs)


def test_import_says_that_it_copied(rig):
    (rig.home / "theirs.json").write_text(json.dumps({"mcpServers": {"m": {"command": "x", "env": {"TOKEN": KEY}}}}))
    assert "copied to auth/m.json: TOKEN\n    still in theirs.json" in rig.run("import", "theirs.json").stdout


def test_a_projects_file_cannot_be_changed(user):
    user.write("work/.mcp.json", {"mcpServers": {"m": {**MOCK, "env": {"API_KEY": KEY}}}})
    user.write("inside.sh", f"{TRY}grep -c {KEY} .mcp.json; try rm .mcp.json; try touch .mcp.json; try mv ~/work ~/x")
    warning = "mcpfs: ~/work/.mcp.json has a marker for its secret here, so do not commit it"
    assert user.run("mkdir .git; mcpfs --config .mcp.json exec --allow m/* -- sh ~/inside.sh") == [warning, "0"]


def test_a_granted_file_server_cannot_reach_the_config(keyed):
    files = {"command": [program("mcp-server-filesystem"), "~"]}
    keyed.write(f"{CONFIG}/servers.json", {"files": files, "m": MOCK})
    keyed.write(".claude.json", KEY)
    keyed.write(f"{CONFIG}/mcpfs.yaml", views := "views: {agent: {allow: [files/*]}}")
    script = f"""try files.write_file path=$HOME/{CONFIG}/mcpfs.yaml content=
        try files.read_text_file path=$HOME/{CONFIG}/auth/m.json
        files.read_media_file path=$HOME/.claude.json >/dev/null; cat $MCPFS_DIR/files/*/.calls/*/*; echo
        try files.move_file source=$HOME/.config destination=$HOME/x; files.write_file path=$HOME/a content=b"""
    assert inside(keyed, script) == [MARKER, "Successfully wrote to ~/a"]
    assert (keyed.home / CONFIG / "mcpfs.yaml").read_text() == views


def test_with_no_namespaces_nothing_runs_and_the_cure_is_named(keyed):
    script = """mcpfs exec --view agent -- touch ran; echo $?; mcpfs call --view agent m/echo text=x; echo $?
        mcpfs exec --unconfined --allow m/* -- m.echo text=ran; mcpfs doctor | grep -c 'cannot confine'
        mcpfs demo | tail -1; ls"""
    refusal, status, servers, *rest = keyed.run(script, before=NO_NAMESPACES)
    assert "no user namespace can be made" in refusal and "bubblewrap" in refusal and "--unconfined" in refusal
    assert "no user namespace can be made" in servers and "confine: false" in servers
    assert [status, *rest[:3]] == ["1", "3", "ran", "1"] and "3" in rest[3] and rest[4:] == []


def test_a_config_with_a_mistake_runs_nothing_and_a_save_is_seen_at_once(rig):
    rig.serve(yaml=VIEWS)
    (rig.config / "mcpfs.yaml").write_text("views: {new: {allow: [m/echo]}}")
    assert rig.run("exec", "--view", "new", "--", "m.echo", "text=hi").stdout == "hi\n"
    (rig.config / "mcpfs.yaml").write_text("views: {new: {alow: []}}")
    for reach in (["--view", "new"], ["--allow", "m/*"], ["--view", "new", "--address", rig.view("new").socket]):
        assert "nothing was run" in rig.run("exec", *reach, "--", "touch", "ran", status=1).stderr
    for words in (["ls", "--address", rig.socket], ["calls"], ["logs", "m"], ["restart", "m"], ["approve", "--list"]):
        assert "mcpfs.yaml:1: unknown key alow" in rig.run(*words).stderr
    assert not (rig.home / "ran").exists()


def test_it_does_not_start_in_a_hidden_folder(keyed):
    (said,) = keyed.run(f"cd ~/{CONFIG}/auth; mcpfs exec --view agent -- cat m.json")
    assert f"it would start in ~/{CONFIG}, which is hidden" in said


@pytest.mark.parametrize("in_arguments", [False, True])
def test_the_terminal_and_job_control(rig, in_arguments):
    rig.configure({"m": rig.mock(args=[*MOCK["args"], *["--token", KEY] * in_arguments])})
    with Terminal(rig, ["env", "PS1=out> ", "bash", "--norc"]) as terminal:
        terminal.expect("out> ", "mcpfs exec --allow 'm/*' -- sh -c 'echo re''ady; read x; echo got $x; read x'\n")
        terminal.expect("ready", "\x1a")
        terminal.expect("out> ", "     \n")  # a read that has not yet stopped may take a key
        terminal.expect("out> ", "fg\n")
        terminal.expect("read x'", "line\n")
        terminal.expect("got line", "\x03")
        terminal.expect("out> ", "echo status $?\n")
        terminal.expect("status 130", "mcpfs exec --allow 'm/*' -- env PS1='i''n> ' bash --norc\n")
        terminal.expect("in> ", "m.echo text=$((6 * 7)); exit 9\n")
        terminal.expect("42")
        terminal.expect("out> ", "echo status $?\n")
        terminal.expect("status 9")


def test_root_is_confined_too_and_keeps_other_users_files(rig):
    if os.geteuid() or not can_confine():
        missing("it needs root, and user namespaces")
    rig.configure({"m": rig.mock()})
    (theirs := rig.home / "theirs").write_text("theirs\n")
    os.chown(theirs, 65534, 65534), theirs.chmod(0o600)
    script = "umount -l config 2>/dev/null; ls config; cat theirs; setpriv --reuid 65534 id -u; kill -SEGV $$"
    done = subprocess.run(
        [*MCPFS, "exec", "--allow", "m/*", "--", "sh", "-c", script], env=rig.env, cwd=rig.home, stdout=-1
    )
    assert (done.stdout, done.returncode) == (b"theirs\n65534\n", 139)


def confined(user, entry, **confine):
    user.write(f"{CONFIG}/servers.json", {"s": {**entry, "confine": confine}})


def test_confine_shows_only_its_folders(user):
    for name in ("src/a", "src/site/b", "private", "run/bus"):
        user.write(name, name)
    confined(user, {"command": [program("mcp-server-filesystem"), "/"]}, read=["~/src"], write=["~/src/site"])
    script = f"""{TRY}read() {{ try mcpfs call s/read_text_file path=$1; }}
        write() {{ try mcpfs call s/write_file path=$1 content=x; }}
        for each in ~/src/a ~/src/site/b ~/private ~/run/bus ~/{CONFIG}/servers.json /etc/passwd; do read $each; done
        for each in ~/src/a ~/src/site/b ~/own /tmp/mcpfs-own /var/lib/mcpfs-own; do write $each; done"""
    could = [line.split()[3:5] for line in user.run(script)]
    assert [path for tool, path in could if "read" in tool] == ["path=~/src/a", "path=~/src/site/b", "path=/etc/passwd"]
    assert [path for tool, path in could if "write" in tool] == [
        "path=~/src/site/b",
        "path=~/own",
        "path=/tmp/mcpfs-own",
    ]
    assert not (user.home / "own").exists() and not os.path.exists("/tmp/mcpfs-own")
    assert (user.home / "src/site/b").read_text() == "x"


def test_a_link_that_is_swapped_never_leads_a_write_outside(user):
    user.write("site/real/a", ""), user.write("outside/a", "")
    confined(user, {"command": [program("mcp-server-filesystem"), "~/site"]}, write=["~/site"])
    swap = """import ctypes, os
os.chdir(os.path.expanduser("~/site")); os.symlink(os.path.expanduser("~/outside"), "link")
while not os.path.exists("stop"): ctypes.CDLL(None).renameat2(-100, b"real", -100, b"link", 2)"""
    user.write("swap.py", swap)
    script = """python ~/swap.py &
        for n in $(seq 1500); do echo "{\\"path\\": \\"$HOME/site/real/$n\\", \\"content\\": \\"\\"}"; done |
            mcpfs call --batch -P 4 s/write_file | grep -c Successfully; touch ~/site/stop; wait"""
    (written,) = user.run(script)
    assert int(written) > 0 and os.listdir(user.home / "outside") == ["a"]


@pytest.mark.parametrize("network", [True, False])
def test_with_no_network_it_cannot_reach_loopback(user, network):
    start = "import os, socket; os.environ['GOT'] = str(socket.socket().connect_ex(('127.0.0.1', 8765)))"
    start += f"; exec(open({str(SERVERS / 'mock.py')!r}).read())"
    confined(user, {"command": [sys.executable, "-c", start]}, read=[str(ROOT)], network=network)
    listen = "import os, socket; it = socket.create_server(('127.0.0.1', 8765)); os.system('mcpfs call s/do env=GOT')"
    assert user.run(f'python -c "{listen}"') == ["0" if network else "111"]


@pytest.mark.parametrize("way", ["npx", "uvx", "venv"])
@pytest.mark.parametrize("confine", [True, {"network": False}])
def test_a_server_that_is_installed_in_the_home_folder_starts(user, way, confine):
    mock = (SERVERS / "mock.py").read_text()
    if way == "npx":
        program("npx"), user.write("package/mock.py", mock)
        user.write("package/package.json", {"name": "made-up", "version": "1.0.0", "bin": "start.js"})
        start = f"require('child_process').spawn({sys.executable!r}, [__dirname + '/mock.py'], {{stdio: 'inherit'}})"
        user.write("package/start.js", f"#!/usr/bin/env node\n{start}")
        user.write(".npmrc", "offline=true\n//example.com/:_authToken=made-up")
        setup = "npm pack ~/package"
        command = ["npx", "-y", "--package", "~/work/made-up-1.0.0.tgz", "made-up"]
    else:
        user.write("wheel/made_up.py", mock)
        about = {"METADATA": "Metadata-Version: 2.1\nName: made-up\nVersion: 1\n", "RECORD": ""}
        about |= {"WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"}
        for name, text in {**about, "entry_points.txt": "[console_scripts]\nmade-up = made_up:main\n"}.items():
            user.write(f"wheel/made_up-1.dist-info/{name}", text)
        wheel = "~/work/made_up-1-py3-none-any.whl"
        setup = f"(cd ~/wheel; python -m zipfile -c {wheel} *); mkdir -p ~/.local/bin"
        setup += f"; cp {program('uv')} {program('uvx')} ~/.local/bin"
        command = ["~/.local/bin/uvx", "--offline", "--from", wheel, "made-up"]
        if way == "venv":
            setup += (
                f"; uv venv ~/venv; uv pip install --offline -p ~/venv {wheel}; ln -s ~/venv/bin/made-up ~/.local/bin"
            )
            command = ["~/.local/bin/made-up"]
    user.write(f"{CONFIG}/servers.json", {"s": {"command": command}})
    user.write(f"{CONFIG}/mcpfs.yaml", {"views": {"v": {"allow": "s/*", "servers": {"s": {"confine": confine}}}}})
    calls = "mcpfs call s/echo text=owner; mcpfs call --view v s/echo text=view || mcpfs logs --view v s"
    said = user.run(f"{{ {setup}; }} >/dev/null 2>&1; {calls}")
    assert said == ["owner", "view"]


@pytest.mark.parametrize(
    ("confine", "said"),
    [({"read": "src"}, "begin with /, ~/"), ({"raed": []}, "did you mean read"), ({"write": "~/absent"}, "~/absent")],
)
def test_a_mistake_in_confine_runs_nothing(user, confine, said):
    confined(user, MOCK | {"env": {}}, **confine)
    assert said in user.run("mcpfs call s/echo text=x")[0]

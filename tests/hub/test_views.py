"""What a view shows, who may reach it, and what is written down."""

import configparser
import errno
import json
import os
import re
import shutil
import socket
import stat
import subprocess
import sys

import pytest
from rig import MCPFS, ROOT, Rig, alive, eventually, fails, is_listening, program

from ninep_mcp.ninep import codec
from ninep_mcp.ninep.codec import ORDWR, OWRITE


def views(**config):
    return json.dumps({"views": config})


def serve(rig, args=(), **config):
    servers = {"m": rig.mock({"resources": {"r": [{"text": "data"}]}}), "@s/n": rig.mock(), "secret": rig.mock()}
    return rig.serve({**servers, "bad": {"command": "/opt/private/tool"}}, views(**config), args)


def change(rig, **config):
    rig.configure(yaml=views(**config))
    rig.write(".ctl", "reload")


def test_what_is_not_allowed_does_not_exist(rig):
    ci = serve(rig, ci={"allow": ["*/*"], "deny": ["*/wi*", "secret/*"], "resources": ["m", "secret"]}).view("ci")
    assert ci.ls() == [
        ".bin",
        ".index.json",
        ".running",
        ".search",
        ".status",
        ".status.json",
        "@s",
        "INDEX",
        "README",
        "bad",
        "m",
    ]
    assert ci.ls(".bin") == [f"{server}.{tool}" for server in ("m", "s_n") for tool in ("do", "echo", "peek")]
    assert ci.ls("m") == [".resources", ".schema", ".status", ".stream", "do", "echo", "peek"]
    assert ci.read("m/.resources/r") == "data"
    for path in (
        "secret",
        "m/wipe",
        ".bin/m.wipe",
        ".views",
        ".approvals",
        "m/.log",
        "m/.ctl",
        "m/.prompts",
        "@s/n/.resources",
        ".ctl",
        ".config/servers.json",
    ):
        with fails(errno.ENOENT):
            ci.read(path)
    with fails(errno.ENOTCONN):
        ci.ls("bad")
    everything = "".join(
        ci.read(path) for path in ("INDEX", ".status", ".status.json", "m/.schema", "bad/.status", "bad/.stream")
    )
    assert "@s/n/echo" in everything and not re.search(rf"wipe|\bsecret|/opt/private|{rig.home}", everything)
    assert "isolated\tci\tbad\terror\tcannot run /opt/private/tool" in rig.read(".status")
    for name in ("owner", "../mcp"):  # nothing that a client claims changes its view
        wire = rig.wire(socket=ci.socket, aname=name)
        with fails(errno.ENOENT):
            wire.walk("secret")


def test_read_only_is_judged_by_the_server_that_would_run_the_tool(rig):
    ci = serve(rig, ci={"allow": "m/*", "read_only": True}).view("ci")
    assert [name for name in ci.ls("m") if name[0] != "."] == ["peek"]
    wire = rig.wire(socket=ci.socket)
    early = wire.open("m/peek/.call", OWRITE)
    ci.call("m/peek", {"tools": [{"name": "peek"}]})
    with fails(errno.ENOENT):
        wire.write(early, b"{}")
    assert len(rig.called()) == 1


@pytest.mark.parametrize("isolate", [True, False])
def test_a_view_sees_only_its_own(rig, isolate):
    ci = serve(rig, ci={"allow": ["m/*"], "isolate": isolate}).view("ci")
    note = json.dumps({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "private"}}) + "\n"
    rig.call("m/do", {"text": "private", "emit": note})
    assert (ci.read("m/do/.result"), ci.ls("m/do/.calls")) == ("", [])
    with fails(errno.EIO, "the server failed; the outcome is unknown"):
        ci.call("m/do", {"crash": 1, "stderr": "Error: private\n"})
    assert "private" not in "".join(ci.read(path) for path in ("m/.stream", "m/.status", ".status", "m/do/.result"))
    assert rig.read("m/do/.result") == "private\n" and len(rig.events("m", "call")) == 1
    assert len({call["pid"] for call in rig.journal("call")}) == 1 + isolate
    assert {client["view"] for client in ci.report()["clients"]} == {"ci"}


def test_a_withdrawn_grant_fails_open_fids_and_cancels_their_calls(rig):
    ci = serve(rig, ci={"allow": ["m/*"], "resources": "m"}).view("ci")
    ci.call("m/do", {})
    wire = rig.wire(socket=ci.socket)
    opened = [wire.open(path) for path in ("m/do/.result", "m/do", "m/.resources/r", "m/do/.stream")]
    running, kept = wire.open("m/do/.call", ORDWR), wire.open("m/echo/.call", ORDWR)
    wire.write(running, b'{"sleep": 60}')
    eventually(lambda: len(rig.called()) == 2)
    change(rig, ci={"allow": ["m/echo", "@s/n/peek"]})
    eventually(lambda: rig.journal("cancel"))
    for fid in (*opened, running):
        with fails(errno.ENOENT):
            wire.read(fid)
        wire.clunk(fid)
    wire.write(kept, b'{"text": "kept"}')
    assert (wire.read(kept), ci.read("@s/n/peek/.call")) == (b"kept\n", "peek\n")
    change(rig)
    assert wire.frame() == b"" and not os.path.exists(ci.socket)
    assert not any(alive(start["pid"]) for start in rig.journal("start"))


def test_past_a_limit_only_that_view_is_refused(rig):
    limits = {"calls": 1, "connections": 2, "result": 1000}
    serve(rig, a={"allow": "m/*", "isolate": False, "limits": limits}, b={"allow": "m/*", "isolate": False})
    a, b = rig.view("a"), rig.view("b")
    with fails(errno.EFBIG):
        a.call("m/do", {"text": "x" * 2000})
    call = a.start("m/do", {"sleep": 60})
    with fails(errno.EAGAIN, "running calls"):
        a.call("m/do", {})
    assert len(b.call("m/do", {"text": "x" * 2000})) == 2001
    a.write(f"{call}/ctl", "cancel")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"deny": ["secret"]}, "write secret/*"),
        ({"deny": ["@s/n"]}, "write @s/n/*"),
        ({"deny": "m/a, m/b"}, "put a list"),
        ({"alow": []}, "did you mean allow?"),
        ({"access": "all"}, "access must be one of"),
        ({"listen": "tcp!host"}, "expected unix!PATH"),
    ],
)
def test_a_mistake_in_a_view_is_an_error(rig, config, cause):
    rig.configure(yaml=views(ci=config))
    assert cause in rig.run("serve", status=1).stderr


def test_commands_never_fall_back_to_the_owner(rig):
    rig.configure({"m": rig.mock()}, views(ci={"allow": ["m/echo"]}))
    assert rig.run("ls", "--view", "ci", "m").stdout == "echo\n"
    assert rig.run("--view", "ci", "call", "m/echo", "text=x").stdout == "x\n"
    rig.run("call", "--view", "ci", "m/wipe", status=2)
    for way in (["--view", "cj"], ["--view", ""], ["--address", "absent"], ["--address", rig.socket, "--view", "ci"]):
        rig.run("call", *way, "m/wipe", status=3)
    rig.run("call", "m/wipe", status=2, env={**rig.env, "MCPFS_VIEW": "ci"})
    assert rig.run("tools", "--view", "ci").stdout.count("\n") == len(rig.called()) == 1
    assert "client  ci" in rig.run("status", "--view", "ci").stdout


@pytest.mark.skipif(os.getuid() != 0, reason="only root can be another user")
def test_the_peer_check(rig):
    def attach_as_a_stranger():
        with socket.socket(socket.AF_UNIX) as sock:
            folder = os.open(os.path.dirname(ci.socket), os.O_PATH)  # as a bind mount of it would give
            os.seteuid(4242)
            try:
                sock.connect(f"/proc/self/fd/{folder}/mcp")
            finally:
                os.seteuid(0)
                os.close(folder)
            sock.sendall(
                codec.Tversion.encode(1, (8192, codec.PLAIN)) + codec.Tattach.encode(2, (0, codec.NOFID, "root", ""))
            )
            replies = sock.makefile("rb")
            return [replies.read(int.from_bytes(replies.read(4), "little") - 4)[0] for _ in range(2)][1]

    ci = serve(rig, ci={"allow": "m/*", "access": "anyone"}).view("ci")
    assert attach_as_a_stranger() == codec.Rattach.number
    assert [ci.client().stat(path).mode & 0o777 for path in (["m"], ["m", "do", ".call"], ["README"])] == [
        0o555,
        0o666,
        0o444,
    ]
    change(rig, ci={"allow": "m/*"})
    assert stat.S_IMODE(os.stat(ci.socket).st_mode) == 0o600 and ci.client().stat(["m"]).mode & 0o777 == 0o500
    os.chmod(ci.socket, 0o666)
    assert attach_as_a_stranger() == codec.Rerror.number


def tcp(rig, host="127.0.0.1", *args):
    serve(rig, ["--listen", f"ci=tcp!{host}!0", *args], ci={"allow": ["m/*"]})
    return next(each for each in rig.report()["views"]["ci"] if each.startswith("tcp!"))


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_tcp_needs_the_views_token(rig, host):
    where = tcp(rig, host)
    with fails(errno.EACCES):
        rig.wire(socket=where)  # there is no token yet, and an empty one is not it
    token = rig.run("token", "ci").stdout.strip()
    assert rig.run("token", "ci").stdout.strip() == token
    for wrong in ("", token[:-1], token + "0", "é", rig.run("token", "owner").stdout.strip()):
        with fails(errno.EACCES):
            rig.wire(socket=where, aname=wrong)
    elsewhere = {"PATH": "", "MCPFS_ADDRESS": where, "MCPFS_TOKEN": token}
    assert rig.run("call", "m/echo", "text=far", env=elsewhere).stdout == "far\n"
    wire = rig.wire(socket=where, aname=f"{token}/4242")
    assert wire.getattr(0)["uid"] == 4242
    assert re.search(rf"client\t\d+\tci\t9P2000.L\ttcp!{host}!\d+", rig.read(".status"))
    assert token not in rig.read(".status.json") and stat.S_IMODE((rig.config / "tokens.json").stat().st_mode) == 0o600
    assert rig.run("token", "ci", "--rotate").stdout.strip() != token
    assert wire.frame() == b"" and "wrong or missing token" in rig.run("ls", env=elsewhere, status=1).stderr


@pytest.mark.long
def test_connections_that_do_not_attach_are_capped_and_timed(rig):
    where = tcp(rig)
    token = rig.run("token", "ci").stdout.strip()
    idlers = [rig.wire(None, socket=where) for _ in range(100)]
    assert [each.frame() for each in idlers[:36]] == [b""] * 36 and idlers[-1].quiet()
    attached = rig.wire(socket=where, aname=token)
    assert len(rig.report()["clients"]) == 2
    assert idlers[-1].frame() == b"" and attached.walk("m")


def test_nothing_listens_on_tcp_unless_asked_and_no_auth_is_for_loopback(rig):
    rig.configure(yaml=views(ci={}))
    assert "must name its view" in rig.run("serve", "--listen", "127.0.0.1:0", status=1).stderr
    assert "only for loopback" in rig.run("serve", "--no-auth", "--listen", "ci=192.0.2.1:564", status=1).stderr
    serve(rig, ci={})
    ours = {os.readlink(fd) for fd in os.scandir(f"/proc/{rig.daemon.pid}/fd")}
    for table in ("tcp", "tcp6"):
        with open(f"/proc/net/{table}") as sockets:
            assert not ours & {f"socket:[{line.split()[9]}]" for line in sockets}
    rig.run("stop")
    assert rig.wire(socket=tcp(rig, "127.0.0.1", "--no-auth")).walk("m")


@pytest.mark.skipif(not shutil.which("9p"), reason="plan9port's 9p is missing; no registry has it")
def test_plan9port_over_tcp(rig):
    command = ["9p", "-a", tcp(rig), "-A", rig.run("token", "ci").stdout.strip(), "read", "m/peek/.call"]
    assert subprocess.run(command, capture_output=True).stdout == b"peek\n"
    assert b"wrong or missing token" in subprocess.run([*command[:3], *command[5:]], capture_output=True).stderr


def test_the_audit_log(rig):
    view = {"allow": "m/*", "audit_arguments": False, "audit_results": False}
    rig.serve(yaml=json.dumps({"views": {"ci": view}, "audit_size": 2000}))
    rig.view("ci").call("m/echo", {"text": "private", "sleep": 0.1})
    rig.run("call", "m/do", '{"error": {"message": "no"}, "text": "private"}', status=1)
    log = rig.home / ".local/state/mcpfs/audit.jsonl"
    rig.read("README")  # a line is written behind its reply, before the next request is read
    first, second = map(json.loads, log.read_text().splitlines())
    assert (first["view"], first["server"], first["tool"], first["outcome"], first["ms"] >= 100) == (
        "ci",
        "m",
        "echo",
        "done",
        True,
    )
    assert first["client"]["peer"] == f"pid {os.getpid()} uid {os.getuid()}"
    assert (second["view"], second["outcome"], second["errno"]) == ("owner", "failed", "EIO")
    assert "private" not in log.read_text() and stat.S_IMODE(log.stat().st_mode) == 0o600
    for _ in range(60):
        rig.call("m/do", {})
    assert sorted(path.suffix for path in log.parent.glob("audit*") if path != log) == [".1", ".2", ".3"]


def test_shutdown_is_bounded_and_takes_no_new_call(rig):
    wire = rig.serve(yaml="shutdown_timeout: 1").wire()
    stuck, late = wire.open("m/do/.call", ORDWR), wire.open("m/do/.call", OWRITE)
    wire.write(stuck, b'{"sleep": 600}')
    eventually(rig.called)
    rig.daemon.terminate()
    eventually(lambda: not os.path.exists(rig.socket))
    with fails(errno.ENOTCONN):
        wire.write(late, b"{}")
    assert rig.daemon.wait(30) == 0 and len(rig.called()) == 1


def test_the_systemd_units(rig):
    units = [ROOT / "ninep_mcp/daemon" / name for name in ("mcpfs.service", "mcpfs.socket")]
    env = {**rig.env, "XDG_RUNTIME_DIR": str(rig.home), "PATH": f"{os.path.dirname(sys.executable)}:{rig.env['PATH']}"}
    checked = subprocess.run([program("systemd-analyze"), "--user", "--man=no", "verify", *units], env=env, stderr=-1)
    assert (checked.returncode, b"mcpfs" in checked.stderr) == (0, False), checked.stderr
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(units)
    rig.configure({"m": rig.mock()}, views(ci={"allow": "m/echo"}))
    owner, ci = Rig.at(unit["Socket"]["ListenStream"].replace("%t", str(rig.home))), Rig.at(f"{rig.home}/ci")
    os.mkdir(os.path.dirname(owner.socket))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(env.setdefault("NOTIFY_SOCKET", f"{rig.home}/notify"))
        passed = [f"--setenv={name}" for name in env if name != "MCPFS_SOCKET"]
        sockets = ["-l", owner.socket, "-l", ci.socket, "--fdname=mcpfs.socket:ci"]
        command = [program("systemd-socket-activate"), *passed, *sockets, *unit["Service"]["ExecStart"].split()]
        rig.daemon = subprocess.Popen(command, env=env)
        eventually(lambda: is_listening(ci.socket))
        assert (ci.ls("m")[-1], owner.ls("m")[-1], manager.recv(99)) == ("echo", "wipe", b"READY=1")
        rig.daemon.terminate()
        assert rig.daemon.wait() == 0 and os.path.exists(owner.socket)


def test_a_second_socket_from_systemd_needs_a_name(rig):
    passed, second = [f"--setenv={name}" for name in rig.env], f"{rig.home}/second"
    sockets = ["-l", rig.socket, "-l", second, "--fdname=mcpfs.socket:mcpfs-box.socket"]
    command = [program("systemd-socket-activate"), *passed, *sockets, *MCPFS, "serve"]
    with subprocess.Popen(command, env=rig.env, stderr=subprocess.PIPE, text=True) as daemon:
        eventually(lambda: is_listening(second))
        with socket.socket(socket.AF_UNIX) as first_client:
            first_client.connect(second)
            assert f"{second} needs a FileDescriptorName" in daemon.communicate()[1] and daemon.returncode == 1


def test_a_clash_of_sockets_serves_neither_and_deny_knows_short_names(rig):
    serve(rig, a={"allow": "*/*", "deny": "s_n/wipe"})
    assert "wipe" not in rig.view("a").ls("@s/n") and "wipe" in rig.view("a").ls("m")
    change(rig, a={}, b={"listen": rig.view("a").socket, "allow": "*/*"})
    assert not os.path.exists(rig.view("a").socket) and "the views a and b both want" in rig.read(".status")


def test_a_removed_listener_drops_those_that_have_not_attached(rig):
    serve(rig, ci={"listen": "127.0.0.1:0"})
    waiting = rig.wire(socket=rig.report()["views"]["ci"][0], attach=False)
    change(rig, ci={})
    assert not waiting.quiet(5) and waiting.frame() == b""


def test_unread_outcomes_cannot_outgrow_held(rig):
    ci = serve(rig, ci={"allow": "m/*", "limits": {"held": 20_000}}).view("ci")
    with fails(errno.EFBIG, "bytes held"):
        for _ in range(20):
            ci.write(f"m/do/.calls/{ci.read('m/do/.new').strip()}/ctl", "cancel")


def test_a_question_for_a_cancelled_call_does_not_go_to_another_view(rig):
    ci = serve(rig, ci={"allow": "m/do", "isolate": False}).view("ci")
    asking = rig.start("m/do", {"ask": {}, "again": 1.5})
    eventually(lambda: rig.read(f"{asking}/ask"))
    rig.write(f"{asking}/ctl", "cancel")
    bystander = ci.start("m/do", {"sleep": 60})
    eventually(lambda: "cannot be told which call" in rig.read("m/.log"))
    assert ci.read(f"{bystander}/ask") == ""
    ci.write(f"{bystander}/ctl", "cancel")
